/// A simulation between calls, and the two ways of running it.
#pragma once

#include "nbody/steps/adaptive.hpp"

namespace twinkern::jobs::nbody {

/// Divides a leg into steps of dt. The last may be shortened to land on `until`.
struct FixedSteps {
  FixedSteps(const char* operation, const Clock& clock, const Leg& leg);

  double dt_of(Index step) const { return step + 1 == count ? last_dt : start.dt; }
  /// Sets the clock to when so many are done.
  void note(Clock& clock, Index done) const;
  /// Sets it to the end of the leg. Wisdom-Holman may be shown there, a `remainder` after its last step.
  void finish(Clock& clock) const;

  Clock start;
  Index count;
  double last_dt;
  std::optional<double> landing;
  double remainder = 0;
};

/// The present clock, or that of a new epoch if the leg needs one.
Clock clock_for(const Clock& clock, Integrator integrator, const Leg& leg);

inline bool same_epoch(const Clock& a, const Clock& b) {
  return a.integrator == b.integrator && a.dt == b.dt && a.backwards == b.backwards;
}

/// For adaptive steps: the time from the epoch to the end of the leg.
inline double elapsed_at_end(const Clock& clock, const Leg& leg) {
  return leg.until ? abs(*leg.until - clock.epoch) : infinity;
}

/// Updates the clock after adaptive steps, which the integrator has already added to `elapsed`. `arrived`
/// says that the next would pass `until`.
void note_chosen_steps(Clock& clock, const Leg& leg, Index steps, bool arrived);

/// All arrays are in one place, but for the history of a regularised cluster, which is on the host.
struct Bodies {
  SimulationOptions options;
  DType precision;  ///< The caller's, which Euler and leapfrog work in.
  Clock clock;
  Array masses, softenings;
  Array positions, velocities;  ///< At the clock's time if `shown`. In float64 if there is a history.
  Array accelerations;          ///< Of Euler and leapfrog, if they are known.
  Array history;
  bool shown = true;
  Index sources = 0;           ///< How many have mass.
  std::vector<double> origin;  ///< The first six rows of Radau's history at the epoch, if they are known.

  Index count() const { return masses.view().size(); }
  Place place() const { return place_of(masses.view()); }

  /// Copies the arrays to the executor's device, and checks their values.
  void take(Executor& executor, const Context& context, const ConstArrayView& new_positions,
            const ConstArrayView& new_velocities, const ConstArrayView& new_masses);
  /// Gives it arrays of its own on the executor's device.
  void copy_to(Executor& executor, const Context& context);
  void move_to(Executor& executor, const Context& context);
  ParticleSet particle_set(Executor& executor) const;
  /// Whether the GPU could take many steps of a dt in one launch.
  bool may_be_resident() const;
  Workload resident_workload(double steps, int threads) const;
  Workload workload(const Clock& running, double steps) const;
};

inline bool is_hermite_or_radau(Integrator integrator) {
  return integrator == Integrator::hermite || integrator == Integrator::radau;
}

inline Index history_rows(const Clock& clock) {
  switch (clock.integrator) {
    case Integrator::hermite: return hermite_rows;
    case Integrator::radau: return radau_rows;
    case Integrator::leapfrog: return clock.dt == 0 ? leapfrog_rows : 0;
    default: return 0;
  }
}

inline bool keeps_history(const Clock& clock) { return history_rows(clock) > 0; }

/// On the executor's device.
Array new_array(Executor& executor, const Context& context, const Shape& shape, DType dtype);
Array copy_of(Executor& executor, const Context& context, const ConstArrayView& view, DType dtype);

/// Euler, and leapfrog with a dt.
void kick_and_drift(Executor& executor, const Context& context, Bodies& bodies, const FixedSteps& steps);

/// The integrators that keep a history. `start_history` makes one from the present positions and velocities,
/// `follow_history` runs a leg, and `synchronise` finds the positions and velocities at the clock's time.
Array start_history(Executor& executor, const Context& context, const Bodies& bodies, Clock clock);
void follow_history(Executor& executor, Bodies& bodies, const Leg& leg);
void synchronise(Executor& executor, const Context& context, Bodies& bodies);

}  // namespace twinkern::jobs::nbody

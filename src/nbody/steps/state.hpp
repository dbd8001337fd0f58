/// A simulation between calls, and the two ways of running it.
#pragma once

#include "nbody/steps/adaptive.hpp"

namespace twinkern::jobs::nbody {

/// The steps of dt in a leg.
struct FixedSteps {
  FixedSteps(const char* operation, const Clock& clock, const Leg& leg);

  double dt_of(Index step) const { return step + 1 == count ? last_dt : start.dt; }
  /// Sets the clock to when so many are done.
  void note(Clock& clock, Index done) const;

  Clock start;
  Index count;
  double last_dt;
  std::optional<double> landing;
};

/// All arrays are in one place.
struct Bodies {
  SimulationOptions options;
  DType precision;  ///< The caller's, which Euler and leapfrog work in.
  Clock clock;
  Array masses, softenings;
  Array positions, velocities;  ///< At the clock's time if `shown`. In float64 if there is a history.
  Array accelerations;          ///< Of Euler and leapfrog, if they are known.
  Array history;
  bool shown = true;

  Index count() const { return masses.view().size(); }
  Place place() const { return place_of(masses.view()); }

  void move_to(Executor& executor, const Context& context);
  Roster roster(Executor& executor) const;
  Workload workload(const Clock& running, double steps) const;
};

inline bool keeps_history(Integrator integrator) {
  return integrator == Integrator::hermite || integrator == Integrator::radau;
}

inline Index history_rows(Integrator integrator) {
  return integrator == Integrator::hermite ? hermite_rows : integrator == Integrator::radau ? radau_rows : 0;
}

/// On the executor's device.
Array new_array(Executor& executor, const Context& context, const Shape& shape, DType dtype);
Array copy_of(Executor& executor, const Context& context, const ConstArrayView& view, DType dtype);

/// Euler and leapfrog.
void kick_and_drift(Executor& executor, const Context& context, Bodies& bodies, const FixedSteps& steps);

/// Hermite and Radau. `start_history` returns one for the bodies as they are shown, and `show` finds the
/// positions and velocities at the clock's time.
Array start_history(Executor& executor, const Context& context, const Bodies& bodies, Clock clock);
void follow_history(Executor& executor, Bodies& bodies, const Leg& leg);
void show(Executor& executor, const Context& context, Bodies& bodies);

}  // namespace twinkern::jobs::nbody

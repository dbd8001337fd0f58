/// What the integrators that choose their steps have in common. They work in float64, and only forwards: a
/// run backwards in time is one with the velocities reversed.
#pragma once

#include "nbody/external.hpp"
#include "nbody/particle_set.hpp"

namespace twinkern::jobs::nbody {

/// An integrator's whole state: rows with a column for each body. The first six are positions and velocities.
template <class T>
struct Rows {
  static constexpr int position = 0, velocity = 3;

  T* values;
  Index count;

  TWINKERN_SHARED T& operator()(int row, Index body) const { return values[row * count + body]; }
};
using History = Rows<double>;

template <class T>
TWINKERN_SHARED Vector<T> vector_at(const Rows<T>& rows, int first, Index column) {
  return {rows(first, column), rows(first + 1, column), rows(first + 2, column)};
}

template <class T>
TWINKERN_SHARED void set_vector(const Rows<T>& rows, int first, Index column, const Vector<T>& to) {
  rows(first, column) = to.x;
  rows(first + 1, column) = to.y;
  rows(first + 2, column) = to.z;
}

/// Thrown by Radau at a whole step, when a tracer falls onto a body. An Ensemble can go on from there.
struct TracerCollapse {};

/// What an integrator works on. All is on the executor's device, and each step updates the clock.
struct IntegratorState {
  Executor& executor;
  ParticleSet particle_set;
  double step_factor;
  History history;
  Clock& clock;
  std::vector<External> external;   ///< Radau does not take them here.
  Executor* accelerator = nullptr;  ///< A GPU that sums forces for an executor on the host.

  /// N x 3.
  ArrayView rows_from(int row) const {
    return {history.values + row * particle_set.count,
            {particle_set.count, 3},
            {1, particle_set.count},
            executor.memory()};
  }

  [[noreturn]] void collapse(Index body) const;
};

class Adaptive {
 public:
  Adaptive() = default;
  Adaptive(const Adaptive&) = delete;
  Adaptive& operator=(const Adaptive&) = delete;
  virtual ~Adaptive() = default;

  /// Fills the history, which is zero but for positions and velocities.
  virtual void start() = 0;
  /// Takes the step that the integrator chooses, unless that would end after `limit` has elapsed.
  virtual bool step_within(double limit) = 0;
  /// Takes from one to `most` such steps, and returns how many.
  virtual Index steps_within(double limit, Index /*most*/) { return step_within(limit) ? 1 : 0; }
  /// One step for all bodies, which leaves no time elapsed.
  virtual void step_by(double dt) { synchronise(dt); }
  /// Dense output, for a copy of the history: brings all bodies to a time within the next step.
  virtual void synchronise(double elapsed) = 0;
};

constexpr int hermite_rows = 14;
constexpr int radau_rows = 36;
constexpr int leapfrog_rows = 11;

std::unique_ptr<Adaptive> make_hermite(const IntegratorState& integration);
/// Hermite with regularised groups, for an integration on the host without softening.
std::unique_ptr<Adaptive> make_cluster(const IntegratorState& integration);
/// Leapfrog with a step for each body. The forces are found in `precision`.
std::unique_ptr<Adaptive> make_leapfrog(const IntegratorState& integration, const ForceOptions& force_options,
                                        DType precision);
std::unique_ptr<Adaptive> make_radau(const IntegratorState& integration);

}  // namespace twinkern::jobs::nbody

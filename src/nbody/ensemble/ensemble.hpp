/// Systems that do not interact, each with its own clock, status and events. They live on the host, in
/// float64. The CPU steps a system in each SIMD lane and groups of them on each thread, and the GPU borrows
/// them for many steps at a time. A Simulation of one system uses an Ensemble too, for Wisdom-Holman, events
/// and relativity, and for Radau in an external potential.
#pragma once

#include "nbody/ensemble/stepping.hpp"
#include "nbody/steps/state.hpp"

namespace twinkern::jobs::nbody {

class Accelerator;

class Ensemble {
 public:
  /// Takes the values of the arrays in `options`. The executor is on the CPU, here and below, and a `device`
  /// is where the caller wants the steps taken.
  Ensemble(Executor& executor, const ConstArrayView& positions, const ConstArrayView& velocities,
           const ConstArrayView& masses, const SimulationOptions& options);
  /// Takes over a single system. Either it is under Radau, or its positions and velocities are up to date.
  Ensemble(Executor& executor, const Bodies& bodies);

  Index size() const { return std::ssize(systems_); }
  const std::vector<System>& systems() const { return systems_; }
  /// The clock of the running system that is furthest behind, but with the greatest count of steps.
  Clock clock() const;

  /// All systems have taken the same number of steps whenever it reports progress, but for those that have
  /// ended or arrived. It calls `changed` before each report. A run that ranks share counts only if it ends
  /// on all.
  void run(Executor& executor, Device device, const Leg& leg, const std::function<void()>& changed);
  void set(Executor& executor, const Changes& changes);

  /// `width` rows of the plain systems from `first` on, as S x N x width. Removed bodies get `absent`.
  std::vector<double> values(Executor& executor, int first, int width, double absent);
  /// Calls `f(stepping, plain system)` for each, on the executor's threads.
  void measure(Executor& executor, const std::function<void(const Stepping&, const System&)>& f);
  std::vector<double> megno(Executor& executor, Device device);

  /// The whole state but for the events, with a row for each system.
  Array record() const;
  void restore(Executor& executor, const ConstArrayView& record, const std::vector<Event>& events);

 private:
  struct Plan;

  /// Calls `f(stepping, begin, end)` for groups of `count` systems, on the executor's threads.
  void for_groups(Executor& executor, Index count,
                  const std::function<void(const Stepping&, Index, Index)>& f) const;
  const std::vector<System>& shown(Executor& executor);
  void check_start(Executor& executor, Integrator integrator, const Leg& leg);
  /// Each rank runs a block of the systems.
  bool is_own(const System& system) const { return system.index * ranks_.count / size() == ranks_.rank; }
  void run_own(Executor& executor, Device device, const Leg& leg, const std::function<void()>& changed);
  /// Gives every rank the systems of the others.
  void exchange(const char* operation);
  /// Takes the plans' steps in rounds.
  void follow(Executor& executor, Device device, std::vector<Plan>& plans,
              const std::function<void()>& changed);
  /// Plans that are better done on the CPU stay `waiting`. Returns false if the GPU took none.
  bool take_round_on_gpu(Executor& executor, Accelerator& accelerator, std::vector<Plan>& plans,
                         const std::function<void()>& changed) const;

  SimulationOptions options_;  ///< As for one system on one rank.
  Ranks ranks_;
  Physics physics_;
  Shape shape_;  ///< Of the caller's positions.
  Index bodies_;
  bool is_float32_;
  std::vector<System> systems_;
  std::vector<System> shown_;     ///< Plain copies, if they are up to date.
  std::vector<System> tangents_;  ///< Copies with tangent vectors, which `megno` has brought part of the way.
};

}  // namespace twinkern::jobs::nbody

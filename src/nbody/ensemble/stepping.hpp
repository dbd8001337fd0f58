/// Operations on a few systems, on one thread: starting an integrator, finding the positions and velocities
/// at the clock's time, and handling events.
#pragma once

#include "nbody/ensemble/system.hpp"
#include "nbody/measures.hpp"

namespace twinkern::jobs::nbody {

struct Stepping {
  Executor& executor;
  const SimulationOptions& options;
  const Physics& physics;

  /// Moves to the front those lanes that can share a task with the first, and returns them.
  std::span<Lane> first_batch(std::span<Lane> lanes) const;
  /// Returns the steps taken.
  Index perform(Task::Kind kind, std::span<Lane> batch, Index steps) const;

  /// Gives plain systems these clocks, and their integrators' rows.
  void start(const std::vector<System*>& systems, const std::vector<Clock>& clocks) const;
  /// Makes systems plain, at their clocks' times.
  void synchronise(const std::vector<System*>& systems) const;

  /// Removes and merges bodies, or ends the system, and lists the events.
  void resolve(System& system, const std::vector<Contact>& contacts) const;

  /// Of a plain system, by id.
  HostBodies bodies_of(const System& system) const;
  /// NaN if two bodies are at one point, or a position is not finite.
  Energy energy(const System& system) const;

 private:
  /// For any number of lanes, of any shapes.
  void perform_on_all(Task::Kind kind, std::vector<Lane> lanes) const;
};

}  // namespace twinkern::jobs::nbody

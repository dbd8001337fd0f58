#include "nbody/ensemble/stepping.hpp"

#include <algorithm>
#include <numeric>

#include "nbody/steps/radau.hpp"

namespace twinkern::jobs::nbody {
namespace {

/// Radau only runs forwards.
void reverse_for_radau(System& system) {
  if (system.clock.integrator != Integrator::radau || !system.clock.backwards) return;
  for (Index i = 0; i < system.count(); ++i)
    system.set(row::velocity, i, Vector<double>::zero() - system.vector(row::velocity, i));
}

}  // namespace

std::span<Lane> Stepping::first_batch(std::span<Lane> lanes) const {
  const auto shape = [](const Lane& lane) {
    return std::tuple(lane.clock.integrator, lane.system->count(), lane.system->sources, lane.dt == 0);
  };
  const auto width = static_cast<std::size_t>(lanes_for(executor.instruction_set()));
  std::size_t size = 1;
  for (std::size_t i = 1; i < lanes.size() && size < width; ++i) {
    if (shape(lanes[i]) == shape(lanes[0])) std::swap(lanes[size++], lanes[i]);
  }
  return lanes.first(size);
}

Index Stepping::perform(Task::Kind kind, std::span<Lane> batch, Index steps) const {
  const Task task{kind, physics, batch, steps, executor};
  switch (batch[0].clock.integrator) {
    case Integrator::wisdom_holman: return run_wisdom_holman(task);
    case Integrator::leapfrog: return run_leapfrog(task);
    default: return run_radau(task);
  }
}

void Stepping::perform_on_all(Task::Kind kind, std::vector<Lane> lanes) const {
  for (std::span<Lane> left = lanes; !left.empty();) {
    const std::span<Lane> batch = first_batch(left);
    // A lane whose step collapses holds up the others, so each then tries by itself.
    if (perform(kind, batch, 1) == 0 && kind == Task::Kind::step) {
      for (Lane& lane : batch) perform(kind, {&lane, 1}, 1);
    }
    left = left.subspan(batch.size());
  }
}

void Stepping::start(const std::vector<System*>& systems, const std::vector<Clock>& clocks) const {
  std::vector<Lane> mapped;
  for (std::size_t i = 0; i < systems.size(); ++i) {
    System& system = *systems[i];
    const Clock& clock = clocks[i];
    system.sort_by_id();
    for (Index slot = 0; slot < system.count(); ++slot) system.at(row::relativity, slot) = 0;
    if (const Index central = system.heaviest(); system.sources > 0) {
      system.at(row::relativity, central) =
          6 * physics.G * system.at(row::mass, central) / physics.light_speed / physics.light_speed;
    }
    if (clock.integrator == Integrator::wisdom_holman) {
      to_jacobi(system);
      mapped.push_back({&system, clock, clock.dt});
    }
    system.clock = clock;
    system.rows.resize(system_rows(clock.integrator) * system.count());
    reverse_for_radau(system);
  }
  perform_on_all(Task::Kind::enter, mapped);
}

void Stepping::synchronise(const std::vector<System*>& systems) const {
  std::vector<Lane> mapped;
  std::vector<Lane> mapped_again;
  std::vector<Lane> between_steps;
  for (System* system : systems) {
    const Clock& clock = system->clock;
    if (clock.integrator == Integrator::wisdom_holman) {
      mapped.push_back({system, clock, clock.dt});
      if (clock.shown != 0) mapped_again.push_back({system, clock, clock.shown});
    } else if (clock.integrator == Integrator::radau && clock.dt == 0 && clock.shown != clock.elapsed) {
      const double rest = radau::left_until(clock, clock.shown);
      if (rest != 0) between_steps.push_back({system, clock, rest});
    }
  }
  perform_on_all(Task::Kind::step, between_steps);
  perform_on_all(Task::Kind::leave, mapped);
  // A partial step is a map with another dt, so it needs its own corrector.
  for (const Task::Kind kind : {Task::Kind::enter, Task::Kind::step, Task::Kind::leave})
    perform_on_all(kind, mapped_again);
  for (System* system : systems) {
    if (system->clock.integrator == Integrator::wisdom_holman) from_jacobi(*system);
    reverse_for_radau(*system);
    system->clock = {.steps = system->clock.steps, .time = system->clock.time};
    system->rows.resize(row::plain * system->count());
    system->origin.clear();
  }
}

HostBodies Stepping::bodies_of(const System& system) const {
  std::vector<Index> slots(system.count());
  std::iota(slots.begin(), slots.end(), 0);
  std::ranges::sort(slots, {}, [&](Index slot) { return system.ids[slot]; });
  HostBodies bodies;
  for (const Index slot : slots) {
    bodies.masses.push_back(system.at(row::mass, slot));
    bodies.softenings.push_back(system.at(row::softening, slot));
    for (int k = 0; k < 3; ++k) {
      bodies.positions.push_back(system.at(row::position + k, slot));
      bodies.velocities.push_back(system.at(row::velocity + k, slot));
    }
  }
  return bodies;
}

Energy Stepping::energy(const System& system) const {
  try {
    return energy_of(executor, options, bodies_of(system));
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::value) throw;
    return {not_a_number, not_a_number};
  }
}

}  // namespace twinkern::jobs::nbody

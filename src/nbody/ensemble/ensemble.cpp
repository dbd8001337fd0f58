/// An ensemble's bodies, in and out.
#include "nbody/ensemble/ensemble.hpp"

#include <numeric>

#include "base/errors.hpp"
#include "nbody/options.hpp"

namespace twinkern::jobs::nbody {
namespace {

/// The arrays in options belong to the caller, and no system's sums are shared among ranks.
SimulationOptions for_one_system(SimulationOptions options) {
  options.ranks = {};
  options.softening.array.reset();
  if (options.radii) options.radii = 0.0;
  return options;
}

System blank_system(Index index, Index bodies, const Clock& clock) {
  System system{.index = index, .clock = clock};
  system.ids.resize(bodies);
  std::iota(system.ids.begin(), system.ids.end(), 0);
  system.rows.resize(system_rows(clock.integrator) * bodies);
  return system;
}

/// From S x N x width values. Those of removed bodies are not read.
void fill_rows(std::vector<System>& systems, Index bodies, int first, int width,
               const std::vector<double>& values) {
  for (System& system : systems) {
    for (Index slot = 0; slot < system.count(); ++slot) {
      for (int k = 0; k < width; ++k)
        system.at(first + k, slot) = values[(system.index * bodies + system.ids[slot]) * width + k];
    }
  }
}

void fill_vectors(Executor& executor, std::vector<System>& systems, const char* argument, int first,
                  const ConstArrayView& view) {
  fill_rows(systems, view.shape[view.rank() - 2], first, 3, executor.download_all<double>(view));
  for (const System& system : systems) {
    for (Index i = 0; i < 3 * system.count(); ++i) {
      const double value = system.at(first + static_cast<int>(i % 3), i / 3);
      if (is_finite(value)) continue;
      bad_value(executor.operation(), argument, "[",
                view.rank() == 3 ? std::to_string(system.index) + ", " : "", system.ids[i / 3], "] holds ",
                value, "; it must be finite");
    }
  }
}

}  // namespace

Ensemble::Ensemble(Executor& executor, const ConstArrayView& positions, const ConstArrayView& velocities,
                   const ConstArrayView& masses, const SimulationOptions& options)
    : options_(for_one_system(options)),
      ranks_(options.ranks),
      physics_(options),
      shape_(positions.shape),
      bodies_(shape_[shape_.size() - 2]),
      is_float32_(positions.dtype == DType::float32) {
  const Index count = positions.rank() == 3 ? shape_[0] : 1;
  executor.require(static_cast<double>(count) * (1000 + 600 * static_cast<double>(bodies_)));
  systems_.reserve(count);
  for (Index index = 0; index < count; ++index)
    systems_.push_back(blank_system(index, bodies_, {.time = options.time}));
  fill_rows(systems_, bodies_, row::softening, 1,
            for_each_body(executor, "softening", options.softening, count, bodies_));
  fill_rows(systems_, bodies_, row::radius, 1,
            for_each_body(executor, "radii", options.radii.value_or(0.0), count, bodies_));
  set(executor, {positions, velocities, masses});
}

Ensemble::Ensemble(Executor& executor, const Bodies& bodies)
    : options_(bodies.options),
      physics_(options_),
      shape_{bodies.count(), 3},
      bodies_(bodies.count()),
      is_float32_(bodies.precision == DType::float32) {
  const bool started = bodies.clock.integrator == Integrator::radau && bodies_ > 0;
  systems_ = {blank_system(
      0, bodies_, started ? bodies.clock : Clock{.steps = bodies.clock.steps, .time = bodies.clock.time})};
  System& system = systems_[0];
  const Values softening =
      bodies.softenings.view().data != nullptr ? Values(bodies.softenings) : options_.softening;
  fill_rows(systems_, bodies_, row::softening, 1,
            for_each_body(executor, "softening", softening, 1, bodies_));
  fill_rows(systems_, bodies_, row::mass, 1, executor.download_all<double>(bodies.masses));
  if (started) {
    executor.copy(bodies.history, {&system.at(row::position, 0), {radau_rows, bodies_}});
  } else {
    fill_vectors(executor, systems_, "positions", row::position, bodies.positions);
    fill_vectors(executor, systems_, "velocities", row::velocity, bodies.velocities);
  }
  system.sort_by_id();
  for (int number = 0; started && !bodies.origin.empty() && number < 6; ++number) {
    for (const Index id : system.ids) system.origin.push_back(bodies.origin[number * bodies_ + id]);
  }
}

Clock Ensemble::clock() const {
  if (systems_.empty()) return {.time = options_.time};
  // If all have ended, it is that of the last to end.
  const auto lag = [](const System& system) {
    const double ahead = system.clock.backwards ? -system.clock.time : system.clock.time;
    return system.status == Status::running ? std::pair(0, ahead) : std::pair(1, -ahead);
  };
  Clock clock = std::ranges::min_element(systems_, {}, lag)->clock;
  for (const System& system : systems_) clock.steps = max(clock.steps, system.clock.steps);
  return clock;
}

void Ensemble::for_groups(Executor& executor, Index count,
                          const std::function<void(const Stepping&, Index, Index)>& f) const {
  const Index width = lanes_for(executor.instruction_set());
  if (count <= width) return f({executor, options_, physics_}, 0, count);
  // Within a group, a lane that falls free is given to another system.
  const Index grain = min(round_up(ceil_div(count, 4 * executor.threads()), width), 8 * width);
  parallel_for(executor, count, executor.threads() == 1 ? 8 * width : grain, [&](Index begin, Index end) {
    Executor alone = executor.single_threaded();
    f({alone, options_, physics_}, begin, end);
  });
}

const std::vector<System>& Ensemble::shown(Executor& executor) {
  if (shown_.size() == systems_.size()) return shown_;
  const Executor::Stage preparing(executor);
  std::vector<System> copies(systems_.size());
  for_groups(executor, size(), [&](const Stepping& stepping, Index begin, Index end) {
    std::vector<System*> group;
    for (Index i = begin; i < end; ++i) group.push_back(&(copies[i] = systems_[i]));
    stepping.synchronise(group);
  });
  return shown_ = std::move(copies);
}

void Ensemble::set(Executor& executor, const Changes& changes) {
  std::vector<System> changed = shown(executor);
  if (changes.positions) fill_vectors(executor, changed, "positions", row::position, *changes.positions);
  if (changes.velocities) fill_vectors(executor, changed, "velocities", row::velocity, *changes.velocities);
  if (changes.masses)
    fill_rows(changed, bodies_, row::mass, 1,
              for_each_body(executor, "masses", *changes.masses, size(), bodies_));
  for (System& system : changed) {
    system.status = Status::running;
    system.sort_by_id();
  }
  systems_ = std::move(changed);
  shown_.clear();
  tangents_.clear();
}

std::vector<double> Ensemble::values(Executor& executor, int first, int width, double absent) {
  std::vector<double> all(size() * bodies_ * width, absent);
  for (const System& system : first < row::position ? systems_ : shown(executor)) {
    for (Index slot = 0; slot < system.count(); ++slot) {
      for (int k = 0; k < width; ++k)
        all[(system.index * bodies_ + system.ids[slot]) * width + k] = system.at(first + k, slot);
    }
  }
  return all;
}

void Ensemble::measure(Executor& executor, const std::function<void(const Stepping&, const System&)>& f) {
  const std::vector<System>& plain = shown(executor);
  for_groups(executor, size(), [&](const Stepping& stepping, Index begin, Index end) {
    for (Index i = begin; i < end; ++i) f(stepping, plain[i]);
  });
}

}  // namespace twinkern::jobs::nbody

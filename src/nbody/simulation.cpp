/// Makes, runs and changes a Simulation. One system of point masses stays on its device as Bodies. All else
/// is an Ensemble's.
#include "nbody/simulation.hpp"

#include "base/errors.hpp"
#include "cpu/cores.hpp"
#include "nbody/options.hpp"

namespace twinkern {

using namespace jobs::nbody;

HostBodies Simulation::State::on_host(Executor& executor, const Context& context) {
  synchronise(executor, context, *this);
  const bool each = softenings.view().data != nullptr;
  return {executor.download_all<double>(masses), executor.download_all<double>(positions),
          executor.download_all<double>(velocities),
          each ? executor.download_all<double>(softenings) : std::vector<double>(),
          options.softening.constant};
}

HostBodies Simulation::State::all_on_host(Executor& executor, const Context& context) {
  if (!ensemble) return on_host(executor, context);
  return {ensemble->values(executor, row::mass, 1, 0),
          ensemble->values(executor, row::position, 3, not_a_number),
          ensemble->values(executor, row::velocity, 3, not_a_number),
          ensemble->values(executor, row::softening, 1, 0), options.softening.constant};
}

void Simulation::State::hand_over(const char* operation, const Context& context) {
  const Context cpu = on_cpu(operation, context);
  Executor executor(operation, cpu, {place()});
  if (clock.integrator != Integrator::radau) synchronise(executor, cpu, *this);
  ensemble.emplace(executor, *this);
  static_cast<Bodies&>(*this) = {options, precision, ensemble->clock()};
}

/// A choice between Radau and Hermite stands until the bodies are set, or are given a dt.
Integrator Simulation::State::integrator_for(const char* operation, const Leg& leg, const Context& context) {
  if (options.integrator != Integrator::automatic) return options.integrator;
  if (leg.dt) return options.damping == 1 ? Integrator::leapfrog : Integrator::euler;
  if (options.method == GravityMethod::tree) return Integrator::leapfrog;
  if (is_hermite_or_radau(clock.integrator)) return clock.integrator;
  if (sources <= most_sources_for_radau) return Integrator::radau;
  const Context cpu = on_cpu(operation, context);
  Executor executor(operation, cpu, {place()}, Executor::Role::helper);
  return suits_radau(on_host(executor, cpu), options.G) ? Integrator::radau : Integrator::hermite;
}

void Simulation::State::start_epoch(Executor& executor, const Context& context, const Clock& next) {
  synchronise(executor, context, *this);
  Bodies started = *this;
  started.clock = next;
  started.history = keeps_history(next) ? start_history(executor, context, *this, next) : Array();
  if (keeps_history(next)) {
    started.accelerations = {};
  } else if (positions.view().dtype != precision) {
    started.positions = copy_of(executor, context, positions, precision);
    started.velocities = copy_of(executor, context, velocities, precision);
  }
  started.origin.clear();
  if (next.integrator == Integrator::radau)
    started.origin = executor.download_all<double>(slice(started.history.view(), 0, 0, 6));
  static_cast<Bodies&>(*this) = started;
}

void Simulation::State::advance(Executor& executor, const Context& context, const Leg& leg, const Clock& next,
                                Index steps) {
  const char* operation = executor.operation();
  if (count() == 0) {
    clock = next;
    if (leg.dt) FixedSteps(operation, next, leg).note(clock, steps);
    if (!leg.dt) clock.time = leg.until.value_or(clock.time);
    return;
  }
  const double each =
      is_hermite_or_radau(next.integrator)
          ? 28.0 * static_cast<double>(history_rows(next))
          : 100 + 8 * static_cast<double>(history_rows(next)) + ForceOptions::of(options).bytes_each();
  executor.require((each + (place() == executor.place() ? 0 : 100)) * static_cast<double>(count()));
  move_to(executor, context);
  if (!same_epoch(next, clock)) start_epoch(executor, context, next);
  if (!keeps_history(clock))
    return kick_and_drift(executor, context, *this, FixedSteps(operation, clock, leg));
  follow_history(executor, *this, leg);
  if (executor.on_gpu()) executor.gpu().wait();
}

void Simulation::State::run_on_device(const char* operation, const Leg& leg, const Clock& next,
                                      const Context& context) {
  const Index steps = leg.dt ? FixedSteps(operation, next, leg).count : leg.steps.value_or(10'000);
  Workload expected = workload(next, static_cast<double>(steps));
  if (!keeps_history(next) && may_be_resident())
    expected = resident_workload(static_cast<double>(steps),
                                 context.threads > 0 ? context.threads : cpu::default_threads());
  expected.came_from_host = came_from_host;
  execute(operation, context, expected, [&](Executor& executor) {
    try {
      advance(executor, context, leg, next, steps);
    } catch (...) {
      if (clock.steps != next.steps) executor.commit();
      throw;
    }
  });
}

void Simulation::State::run(const Leg& leg, const Context& given) {
  const char* operation = "run";
  const Access access(*this, operation, given, Turn::Nested::refused);
  const DefaultRounding rounding;
  check_leg(operation, options, leg, is_several());
  Leg rest = leg;
  if (!ensemble) {
    const Clock next = clock_for(clock, integrator_for(operation, leg, access.context), leg);
    try {
      if (next.integrator != Integrator::radau || options.external.empty())
        return run_on_device(operation, leg, next, access.context);
    } catch (const TracerCollapse&) {
      if (rest.steps) *rest.steps -= clock.steps - next.steps;
    }
    hand_over(operation, access.context);
  }
  const Context cpu = on_cpu(operation, access.context);
  Executor executor(operation, cpu, {});
  ensemble->run(executor, given.device, rest, [&] { clock = ensemble->clock(); });
}

void Simulation::State::set(const char* operation, const Changes& changes, const Context& context) {
  for (const auto& [argument, view] :
       {std::pair("positions", changes.positions), {"velocities", changes.velocities}}) {
    if (!view) continue;
    check_real(operation, argument, *view);
    check_same_shape(operation, argument, view->shape, "that of the simulation", shape);
  }
  if (changes.masses) check_for_each_body(operation, "masses", *changes.masses, shape);
  Executor executor(operation, context, {place()});
  const Executor::Stage preparing(executor);
  if (ensemble) {
    ensemble->set(executor, changes);
    clock = ensemble->clock();
    return;
  }
  synchronise(executor, context, *this);
  move_to(executor, context);
  Bodies changed{options, precision, {.steps = clock.steps, .time = clock.time}};
  changed.softenings = softenings;
  changed.take(executor, context, changes.positions.value_or(positions),
               changes.velocities.value_or(velocities), changes.masses.value_or(masses));
  static_cast<Bodies&>(*this) = changed;
}

Simulation::Simulation(const ConstArrayView& positions, const ConstArrayView& velocities,
                       const ConstArrayView& masses, const SimulationOptions& options, const Context& context)
    : state_(std::make_unique<State>()) {
  const char* operation = "Simulation";
  check_simulation(operation, positions, velocities, masses, options);
  State& state = *state_;
  state.options = options;
  state.options.softening.array.reset();
  state.options.radii.reset();
  state.precision = precision_of(positions);
  state.clock.time = options.time;
  state.came_from_host = positions.memory != Memory::gpu;
  state.shape = positions.shape;

  const bool on_cpu = state.is_several() || needs_ensemble(options) != nullptr;
  const Context own = on_cpu ? State::on_cpu(operation, context) : context;
  Executor executor(operation, own, {place_of(positions)});
  const Executor::Stage preparing(executor);
  if (on_cpu) {
    state.ensemble.emplace(executor, positions, velocities, masses, options);
  } else {
    state.take(executor, own, positions, velocities, masses);
    if (options.softening.array) {
      state.softenings = copy_of(executor, own, *options.softening.array, DType::float64);
      check_values(executor, "softening", state.softenings);
    }
  }
  state.publish();
}

Simulation::Simulation(std::unique_ptr<State> state) : state_(std::move(state)) {}
Simulation::Simulation(Simulation&& other) noexcept = default;
Simulation& Simulation::operator=(Simulation&& other) noexcept = default;
Simulation::~Simulation() = default;

void Simulation::run(const Leg& leg, const Context& context) { state_->run(leg, context); }

void Simulation::set(const Changes& changes, const Context& context) {
  const State::Access access(*state_, "set", context, Turn::Nested::refused);
  state_->set("set", changes, access.context);
}

void Simulation::move_to_centre_of_mass(const Context& context) {
  const char* operation = "move_to_centre_of_mass";
  State& state = *state_;
  const State::Access access(state, operation, context, Turn::Nested::refused);
  HostBodies all;
  {
    Executor executor(operation, access.context, {state.place()});
    all = state.all_on_host(executor, access.context);
    const Index bodies = state.shape_of_masses().back();
    for (Index first = 0; first < all.count(); first += bodies) {
      subtract_mean(&all.masses[first], &all.positions[3 * first], bodies);
      subtract_mean(&all.masses[first], &all.velocities[3 * first], bodies);
    }
  }
  state.set(
      operation,
      {ConstArrayView(all.positions.data(), state.shape), ConstArrayView(all.velocities.data(), state.shape)},
      access.context);
}

Clock Simulation::clock() const { return state_->published().clock; }

std::optional<int> Simulation::gpu() const { return state_->published().gpu; }

void Simulation::resume(const Clock& clock, const ConstArrayView& history, const Context& context) {
  const char* operation = "resume";
  State& state = *state_;
  const State::Access access(state, operation, context, Turn::Nested::refused);
  if (state.ensemble || clock.integrator == Integrator::wisdom_holman)
    bad_value(operation,
              "a clock and a history are not the whole of this simulation; give its systems and events");
  const Index rows = state.count() == 0 ? 0 : history_rows(clock);
  check_real(operation, "history", history);
  check_same_shape(operation, "history", history.shape, "that of this integrator", {rows, state.count()});
  if (!is_finite(clock.time + clock.epoch + clock.dt + clock.elapsed + clock.elapsed_low + clock.shown +
                 clock.last_step) ||
      clock.steps_in_epoch < 0 || clock.steps < clock.steps_in_epoch) {
    bad_value(operation, "the clock is not one that a simulation had");
  }
  Executor executor(operation, context, {state.place()});
  state.move_to(executor, context);
  const Array copy = rows == 0 ? Array() : copy_of(executor, context, history, DType::float64);
  if (rows > 0) check_values(executor, "history", copy);
  // The bodies must be up to date before the history that they follow is dropped.
  if (rows == 0 && state.count() > 0) state.start_epoch(executor, context, clock);
  state.history = copy;
  state.clock = clock;
  state.origin.clear();
  state.shown = rows == 0;
}

void Simulation::resume(const ConstArrayView& systems, const std::vector<Event>& events,
                        const Context& context) {
  const char* operation = "resume";
  State& state = *state_;
  const State::Access access(state, operation, context, Turn::Nested::refused);
  if (!state.ensemble) state.hand_over(operation, access.context);
  const Context cpu = State::on_cpu(operation, access.context);
  Executor executor(operation, cpu, {});
  state.ensemble->restore(executor, systems, events);
  state.clock = state.ensemble->clock();
}

}  // namespace twinkern

/// The calls that read a Simulation and leave it as it is.
#include <algorithm>

#include "base/errors.hpp"
#include "exec/destination.hpp"
#include "nbody/simulation.hpp"
#include "nbody/structure.hpp"

namespace twinkern {

using namespace jobs::nbody;

namespace {

/// Copies `view` to the caller's output. A view without data stands for an empty array of this shape.
void deliver(Executor& executor, const Context& context, const ConstArrayView& view, const Shape& shape,
             DType dtype, const Output& out) {
  const char* operation = executor.operation();
  executor.commit();
  const Destination result(operation, "out", out, dense_spec(operation, shape, dtype), {}, context);
  if (view.data != nullptr) executor.copy(view, result.view());
  // The next call may be on another stream.
  if (view.memory == Memory::gpu) executor.gpu().wait();
}

/// Positions, velocities or masses: `array` of the Bodies, or rows of an Ensemble from `first` on.
void export_rows(auto& state, const char* operation, Array Bodies::*array, int first, const Output& out,
                 const Context& given) {
  const bool vectors = first >= row::position;
  const Shape shape = vectors ? state.shape : state.shape_of_masses();
  const DType dtype = vectors ? state.precision : DType::float64;
  state.read(operation, given, [&](Executor& executor, const Context& context) {
    if (!state.ensemble && array != nullptr) {
      if (vectors) synchronise(executor, context, state);
      return deliver(executor, context, state.*array, shape, dtype, out);
    }
    const std::vector<double> values =
        state.ensemble ? state.ensemble->values(executor, first, vectors ? 3 : 1, vectors ? not_a_number : 0)
                       : std::vector<double>(state.count());
    deliver(executor, context, {values.data(), shape}, shape, dtype, out);
  });
}

/// `of_bodies(bodies)` for each system.
template <class F>
std::vector<std::array<double, 3>> moments(auto& state, const char* operation, const Context& given,
                                           const F& of_bodies) {
  return state.read(operation, given, [&](Executor& executor, const Context& context) {
    std::vector<std::array<double, 3>> found(state.systems());
    if (!state.ensemble) return found = {of_bodies(state.on_host(executor, context))};
    state.ensemble->measure(executor, [&](const Stepping& stepping, const System& system) {
      found[system.index] = of_bodies(stepping.bodies_of(system));
    });
    return found;
  });
}

/// `of_system(system)` for each of an Ensemble, and else `of_one()`.
template <class Each, class One>
auto for_systems(auto& state, const char* operation, const Context& given, const Each& of_system,
                 const One& of_one) {
  const typename std::decay_t<decltype(state)>::Access access(state, operation, given, Turn::Nested::allowed);
  std::vector<decltype(of_one())> found;
  if (!state.ensemble) return found = {of_one()};
  for (const System& system : state.ensemble->systems()) found.push_back(of_system(system));
  return found;
}

void require_one_system(const auto& state, const char* operation, const char* plural) {
  if (state.is_several()) bad_value(operation, "this is an ensemble; call ", plural);
}

void check_times(const char* operation, const std::vector<double>& times, double now) {
  const bool backwards = !times.empty() && times.back() < now;
  for (Index i = 0; i < std::ssize(times); ++i) {
    const double before = i == 0 ? now : times[i - 1];
    if (!is_finite(times[i])) bad_value(operation, "times[", i, "] holds ", times[i], "; it must be finite");
    if (backwards ? times[i] > before : times[i] < before) {
      bad_value(operation, "times[", i, "] is ", times[i], ", which turns back from ", before,
                "; the times must lead one way from the simulation's");
    }
  }
}

}  // namespace

void Simulation::positions(const Output& out, const Context& context) const {
  export_rows(*state_, "positions", &Bodies::positions, row::position, out, context);
}

void Simulation::velocities(const Output& out, const Context& context) const {
  export_rows(*state_, "velocities", &Bodies::velocities, row::velocity, out, context);
}

void Simulation::masses(const Output& out, const Context& context) const {
  export_rows(*state_, "masses", &Bodies::masses, row::mass, out, context);
}

void Simulation::radii(const Output& out, const Context& context) const {
  export_rows(*state_, "radii", nullptr, row::radius, out, context);
}

void Simulation::history(const Output& out, const Context& context) const {
  state_->read("history", context, [&](Executor& executor, const Context& own) {
    const ArrayView& view = state_->history.view();
    const Shape none{0, state_->shape_of_masses().back()};
    deliver(executor, own, view, view.data == nullptr ? none : view.shape, DType::float64, out);
  });
}

void Simulation::systems(const Output& out, const Context& context) const {
  state_->read("systems", context, [&](Executor& executor, const Context& own) {
    const Array record = state_->ensemble ? state_->ensemble->record() : Array({0, 0}, DType::float64);
    deliver(executor, own, record, record.view().shape, DType::float64, out);
  });
}

std::vector<Energy> Simulation::energies(const Context& context) const {
  State& state = *state_;
  const auto measure = [&](Executor& executor, const Context& own) {
    std::vector<Energy> found(state.systems());
    if (!state.ensemble) return found = {energy_of(executor, state.options, state.on_host(executor, own))};
    state.ensemble->measure(executor, [&](const Stepping& stepping, const System& system) {
      found[system.index] = stepping.energy(system);
    });
    return found;
  };
  return state.read("energy", context, measure, [&] {
    if (state.ensemble) return Workload{};
    return energy_approach(state.options, state.count())
        .workload(state.place(), state.sources, state.count(), 1);
  });
}

std::vector<std::array<double, 3>> Simulation::momenta(const Context& context) const {
  return moments(*state_, "momentum", context, momentum_of);
}

std::vector<std::array<double, 3>> Simulation::angular_momenta(const Context& context) const {
  return moments(*state_, "angular_momentum", context, angular_momentum_of);
}

Energy Simulation::energy(const Context& context) const {
  require_one_system(*state_, "energy", "energies");
  return energies(context)[0];
}

std::array<double, 3> Simulation::momentum(const Context& context) const {
  require_one_system(*state_, "momentum", "momenta");
  return momenta(context)[0];
}

std::array<double, 3> Simulation::angular_momentum(const Context& context) const {
  require_one_system(*state_, "angular_momentum", "angular_momenta");
  return angular_momenta(context)[0];
}

Structure Simulation::structure(const std::vector<double>& fractions, const Context& context) const {
  const char* operation = "structure";
  State& state = *state_;
  if (state.is_several())
    bad_value(operation, "this is an ensemble; make a Simulation of one of its systems");
  for (Index i = 0; i < std::ssize(fractions); ++i) {
    if (!(fractions[i] > 0 && fractions[i] <= 1))
      bad_value(operation, "fractions[", i, "] holds ", fractions[i], "; it must be above 0 and at most 1");
  }
  const HostBodies bodies = state.read(operation, context, [&](Executor& executor, const Context& own) {
    return state.all_on_host(executor, own);
  });
  const Context cpu = State::on_cpu(operation, context);
  Executor executor(operation, cpu, {}, Executor::Role::helper);
  return structure_of(executor, bodies, state.options.G, fractions);
}

std::vector<Status> Simulation::statuses(const Context& context) const {
  return for_systems(
      *state_, "status", context, [](const System& system) { return system.status; },
      [] { return Status::running; });
}

std::vector<double> Simulation::times(const Context& context) const {
  return for_systems(
      *state_, "times", context, [](const System& system) { return system.clock.time; },
      [&] { return state_->clock.time; });
}

std::vector<Event> Simulation::events(const Context& context) const {
  std::vector<Event> all;
  for (const std::vector<Event>& of_system : for_systems(
           *state_, "events", context, [](const System& system) { return system.events; },
           [] { return std::vector<Event>(); }))
    all.insert(all.end(), of_system.begin(), of_system.end());
  return all;
}

std::vector<double> Simulation::megno(const Context& context) const {
  const char* operation = "megno";
  State& state = *state_;
  const State::Access access(state, operation, context, Turn::Nested::refused);
  const Context cpu = State::on_cpu(operation, access.context);
  Executor executor(operation, cpu, {state.place()});
  const Integrator integrator = state.clock.integrator;
  if (integrator != Integrator::automatic && integrator != Integrator::radau &&
      integrator != Integrator::wisdom_holman)
    bad_value(operation, "this integrator has no variational equations; use wisdom-holman or radau");
  if (integrator == Integrator::radau && state.clock.dt != 0)
    bad_value(operation, "radau gives it only for the steps that it chooses; leave out dt");
  if (state.ensemble) return state.ensemble->megno(executor, context.device);
  if (integrator == Integrator::radau && state.origin.empty() && state.count() > 0) {
    bad_value(operation, "the checkpoint of one system under radau does not hold where its run began; ",
              "give the system as an ensemble of one, 1 x N x 3");
  }
  return Ensemble(executor, state).megno(executor, context.device);
}

Simulation Simulation::copy(const char* operation, const Context& context) const {
  auto made = std::make_unique<State>();
  state_->read(operation, context, [&](Executor& executor, const Context& own) {
    static_cast<Bodies&>(*made) = *state_;
    made->copy_to(executor, own);
    made->came_from_host = state_->came_from_host;
    made->shape = state_->shape;
    made->ensemble = state_->ensemble;
  });
  made->publish();
  return Simulation(std::move(made));
}

void Simulation::sample(const ConstArrayView& times, std::optional<double> dt, const Output& out,
                        const Context& context) const {
  const char* operation = "sample";
  check_real(operation, "times", times);
  if (times.rank() != 1) bad_value(operation, "times is ", describe(times.shape), "; it must have one axis");
  Simulation ahead = copy(operation, context);
  const Context cpu = State::on_cpu(operation, context);
  Executor executor(operation, cpu, {place_of(times)}, Executor::Role::helper);
  const std::vector<double> wanted = executor.download_all<double>(times);
  check_times(operation, wanted, ahead.time());
  if (!dt && ahead.clock().dt != 0) dt = ahead.clock().dt;
  // Stopping at a sample's time changes nothing for Wisdom-Holman or adaptive steps. Other integrators
  // shorten a step to get there, so they do that on a copy.
  const bool shortens = dt && ahead.state_->options.integrator != Integrator::wisdom_holman;

  Shape shape{times.shape[0]};
  for (const Index extent : ahead.state_->shape_of_masses()) shape.push_back(extent);
  const Index bodies = shape.back();
  shape.push_back(6);
  const DType dtype = ahead.state_->precision;
  const Index bytes = dense_bytes(operation, shape, DType::float64);
  executor.require(2 * static_cast<double>(bytes));
  std::vector<double> states;
  states.reserve(bytes / sizeof(double));
  Context within = context;
  within.progress = [&](double fraction) { executor.report(fraction); };
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    const Executor::Stage stage(executor, static_cast<double>(i), static_cast<double>(wanted.size()));
    executor.report(0);
    std::optional<Simulation> landed;
    if (wanted[i] != ahead.time()) ahead.run({.dt = dt, .until = wanted[i], .whole_steps = shortens}, within);
    if (shortens && wanted[i] != ahead.time()) {
      landed = ahead.copy(operation, within);
      landed->run({.dt = dt, .until = wanted[i]}, within);
    }
    const Simulation& there = landed ? *landed : ahead;
    const std::vector<double> reached = there.times(within);
    const HostBodies all = there.state_->read(operation, within, [&](Executor& by, const Context& own) {
      return there.state_->all_on_host(by, own);
    });
    for (Index body = 0; body < all.count(); ++body) {
      for (const std::vector<double>* vectors : {&all.positions, &all.velocities}) {
        for (int k = 0; k < 3; ++k)
          states.push_back(reached[body / bodies] == wanted[i] ? (*vectors)[3 * body + k] : not_a_number);
      }
    }
  }
  deliver(executor, cpu, {states.data(), shape}, shape, dtype, out);
}

}  // namespace twinkern

#include "twinkern/nbody.hpp"

#include "casters.hpp"

namespace twinkern::python {
namespace {

/// Rank, count, and a function of an address and a length, which the caller keeps alive.
using RanksTuple = std::tuple<int, int, nb::handle>;
/// Softening, G, method, theta, exact and ranks.
using LawTuple = std::tuple<ValuesTuple, double, int, double, bool, RanksTuple>;
using ClockTuple =
    std::tuple<int, std::int64_t, double, double, double, bool, std::int64_t, double, double, double, double>;

template <class Options>
Options options_of(const LawTuple& law) {
  const auto& [softening, G, method, theta, exact, ranks] = law;
  const auto add_up = [function = std::get<2>(ranks)](std::uint64_t* values, std::int64_t length) {
    const nb::gil_scoped_acquire gil;
    function(reinterpret_cast<std::uintptr_t>(values), length);
  };
  return {.softening = from_tuple(softening),
          .G = G,
          .method = static_cast<GravityMethod>(method),
          .theta = theta,
          .exact = exact,
          .ranks = {std::get<0>(ranks), std::get<1>(ranks), add_up}};
}

template <auto Member>
void export_array(const Simulation& self, const Target& out, const Context& context) {
  (self.*Member)(out.output.value(), context);
}

template <auto Member>
auto measure(const Simulation& self, const Context& context) {
  return (self.*Member)(context);
}

template <auto Make>
void make_model(std::int64_t count, std::uint64_t seed, const ArrayView& positions,
                const ArrayView& velocities, const ArrayView& masses) {
  const Model model = Make(count, seed);
  copy(model.positions, positions, {.device = Device::cpu});
  copy(model.velocities, velocities, {.device = Device::cpu});
  copy(model.masses, masses, {.device = Device::cpu});
}

void bind_simulation(nb::module_& module) {
  nb::class_<Simulation> simulation(module, "Simulation");
  define(
      simulation, "__init__",
      +[](Simulation* self, View positions, View velocities, View masses, const LawTuple& law, int integrator,
          double damping, double step_factor, double time, const Context& context) {
        auto options = options_of<SimulationOptions>(law);
        options.integrator = static_cast<Integrator>(integrator);
        options.damping = damping;
        options.step_factor = step_factor;
        options.time = time;
        new (self) Simulation(positions, velocities, masses, options, context);
      });
  define(
      simulation, "run",
      +[](Simulation& self, std::optional<std::int64_t> steps, std::optional<double> dt,
          std::optional<double> until, const Context& context) {
        self.run({steps, dt, until}, context);
      });
  define(simulation, "positions", export_array<&Simulation::positions>);
  define(simulation, "velocities", export_array<&Simulation::velocities>);
  define(simulation, "masses", export_array<&Simulation::masses>);
  define(simulation, "history", export_array<&Simulation::history>);
  define(simulation, "momentum", measure<&Simulation::momentum>);
  define(simulation, "angular_momentum", measure<&Simulation::angular_momentum>);
  define(
      simulation, "energy",
      +[](const Simulation& self, const Context& context) { return self.energy(context).total(); });
  simulation.def("clock", [](const Simulation& self) {
    const auto& [integrator, steps, time, epoch, dt, backwards, in_epoch, elapsed, low, shown, last] =
        self.clock();
    return ClockTuple{
        static_cast<int>(integrator), steps, time, epoch, dt, backwards, in_epoch, elapsed, low, shown, last};
  });
  define(
      simulation, "resume",
      +[](Simulation& self, const ClockTuple& clock, View history, const Context& context) {
        const auto make = [](int integrator, auto... rest) {
          return Clock{static_cast<Integrator>(integrator), rest...};
        };
        self.resume(std::apply(make, clock), history, context);
      });
}

}  // namespace

void bind_nbody(nb::module_& module) {
  define(
      module, "gravity",
      +[](View positions, View masses, MaybeView targets, const Target& out, const Target& potentials,
          const LawTuple& law, const Context& context) {
        auto options = options_of<GravityOptions>(law);
        options.targets = targets;
        options.potentials = potentials.output;
        gravity(positions, masses, out.output.value(), options, context);
      });
  define(module, "plummer_sphere", make_model<plummer_sphere>);
  define(module, "colliding_discs", make_model<colliding_discs>);
  module.attr("default_opening_angle") = default_opening_angle;
  module.attr("disc_softening") = disc_softening;
  bind_simulation(module);
}

}  // namespace twinkern::python

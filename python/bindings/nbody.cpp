#include "twinkern/nbody.hpp"

#include "arrays.hpp"
#include "call.hpp"

namespace twinkern::python {
namespace {

/// `add_up` gets an address and a length. This object keeps it alive, but the copies in options do not.
void make_ranks(Ranks* self, int rank, int count, nb::handle add_up) {
  new (self) Ranks{rank, count, [add_up](std::uint64_t* values, std::int64_t length) {
                     const nb::gil_scoped_acquire gil;
                     add_up(reinterpret_cast<std::uintptr_t>(values), length);
                   }};
}

/// Binds the fields that GravityOptions and SimulationOptions share.
template <class Options>
nb::class_<Options> bind_force_options(nb::module_& module, const char* name) {
  return bind_struct<Options>(module, name)
      .def_rw("softening", &Options::softening)
      .def_rw("G", &Options::G)
      .def_rw("method", &Options::method)
      .def_rw("theta", &Options::theta)
      .def_rw("exact", &Options::exact)
      .def_rw("ranks", &Options::ranks);
}

void bind_options(nb::module_& module) {
  nb::enum_<GravityMethod>(module, "GravityMethod")
      .value("direct", GravityMethod::direct)
      .value("tree", GravityMethod::tree);
  nb::enum_<Integrator>(module, "Integrator")
      .value("auto", Integrator::automatic)
      .value("euler", Integrator::euler)
      .value("leapfrog", Integrator::leapfrog)
      .value("hermite", Integrator::hermite)
      .value("radau", Integrator::radau);
  nb::class_<Ranks>(module, "Ranks").def("__init__", make_ranks, nb::keep_alive<1, 4>());
  bind_force_options<GravityOptions>(module, "GravityOptions").def_rw("targets", &GravityOptions::targets);
  bind_force_options<SimulationOptions>(module, "SimulationOptions")
      .def_rw("integrator", &SimulationOptions::integrator)
      .def_rw("damping", &SimulationOptions::damping)
      .def_rw("time", &SimulationOptions::time)
      .def_rw("step_factor", &SimulationOptions::step_factor);
  bind_struct<Leg>(module, "Leg")
      .def_rw("steps", &Leg::steps)
      .def_rw("dt", &Leg::dt)
      .def_rw("until", &Leg::until);
  bind_struct<Clock>(module, "Clock")
      .def_rw("integrator", &Clock::integrator)
      .def_rw("steps", &Clock::steps)
      .def_rw("time", &Clock::time)
      .def_rw("epoch", &Clock::epoch)
      .def_rw("dt", &Clock::dt)
      .def_rw("backwards", &Clock::backwards)
      .def_rw("steps_in_epoch", &Clock::steps_in_epoch)
      .def_rw("elapsed", &Clock::elapsed)
      .def_rw("elapsed_low", &Clock::elapsed_low)
      .def_rw("shown", &Clock::shown)
      .def_rw("last_step", &Clock::last_step);
}

nb::object call_gravity(Call& call, const ConstArrayView& masses, GravityOptions options, bool potential,
                        nb::handle out) {
  if (call.inferring()) {
    const auto specs = infer::gravity(call.first(), masses, options);
    return potential ? nb::make_tuple(specs.accelerations, specs.potentials) : nb::cast(specs.accelerations);
  }
  const Output accelerations = call.output(out);
  if (potential) options.potentials = call.output(nb::none(), 1);
  call.run([&](const Context& context) { gravity(call.first(), masses, accelerations, options, context); });
  return potential ? nb::make_tuple(call.result(), call.result(1)) : call.result();
}

template <auto Member>
nb::object copy_of(const Simulation& self, Call& call) {
  const Output output = call.output(nb::none());
  call.run([&](const Context& context) { (self.*Member)(output, context); });
  return call.result();
}

template <auto Member>
auto measure(const Simulation& self, Call& call) {
  std::invoke_result_t<decltype(Member), const Simulation&, const Context&> value{};
  call.run([&](const Context& context) { value = (self.*Member)(context); });
  return value;
}

/// Positions, velocities and masses, as NumPy's arrays.
template <auto Make>
nb::tuple make_model(std::int64_t count, std::uint64_t seed) {
  const Model model = [&] {
    const nb::gil_scoped_release released;
    return Make(count, seed);
  }();
  const auto to_numpy = [](const Array& array) {
    const ArrayView& view = array.view();
    nb::object made = empty_numpy(view.shape, view.dtype, view.strides);
    std::copy_n(array.data<double>(), view.size(),
                static_cast<double*>(const_cast<void*>(view_of(made).value().data)));
    return made;
  };
  return nb::make_tuple(to_numpy(model.positions), to_numpy(model.velocities), to_numpy(model.masses));
}

void bind_simulation(nb::module_& module) {
  nb::class_<Simulation> simulation(module, "Simulation");
  define(
      simulation, "__init__",
      [](Simulation* self, Call& call, const ConstArrayView& velocities, const ConstArrayView& masses,
         const SimulationOptions& options) {
        call.run([&](const Context& context) {
          new (self) Simulation(call.first(), velocities, masses, options, context);
        });
      },
      "call", "velocities", "masses", "options");
  define(
      simulation, "run",
      [](Simulation& self, Call& call, const Leg& leg) {
        call.run([&](const Context& context) { self.run(leg, context); });
      },
      "call", "leg");
  define(
      simulation, "resume",
      [](Simulation& self, Call& call, const Clock& clock, const ConstArrayView& history) {
        call.run([&](const Context& context) { self.resume(clock, history, context); });
      },
      "call", "clock", "history");
  define(simulation, "positions", &copy_of<&Simulation::positions>, "call");
  define(simulation, "velocities", &copy_of<&Simulation::velocities>, "call");
  define(simulation, "masses", &copy_of<&Simulation::masses>, "call");
  define(simulation, "history", &copy_of<&Simulation::history>, "call");
  define(simulation, "momentum", &measure<&Simulation::momentum>, "call");
  define(simulation, "angular_momentum", &measure<&Simulation::angular_momentum>, "call");
  define(
      simulation, "energy",
      [](const Simulation& self, Call& call) { return measure<&Simulation::energy>(self, call).total(); },
      "call");
  simulation.def("clock", [](const Simulation& self) -> Clock { return self.clock(); });
}

}  // namespace

void bind_nbody(nb::module_& module) {
  bind_options(module);
  bind_simulation(module);
  define(module, "gravity", call_gravity, "call", "masses", "options", "potential", "out");
  define(module, "plummer_sphere", &make_model<plummer_sphere>, "count", "seed");
  define(module, "colliding_discs", &make_model<colliding_discs>, "count", "seed");
  module.attr("default_opening_angle") = default_opening_angle;
  module.attr("disc_softening") = disc_softening;
}

}  // namespace twinkern::python

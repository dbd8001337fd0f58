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

void bind_options(nb::module_& module) {
  nb::enum_<GravityMethod>(module, "GravityMethod")
      .value("direct", GravityMethod::direct)
      .value("tree", GravityMethod::tree);
  nb::enum_<Integrator>(module, "Integrator")
      .value("auto", Integrator::automatic)
      .value("euler", Integrator::euler)
      .value("leapfrog", Integrator::leapfrog)
      .value("hermite", Integrator::hermite)
      .value("radau", Integrator::radau)
      .value("wisdom-holman", Integrator::wisdom_holman);
  nb::enum_<Collisions>(module, "Collisions")
      .value("merge", Collisions::merge)
      .value("stop", Collisions::stop);
  nb::enum_<Potential::Kind>(module, "PotentialKind")
      .value("point_mass", Potential::Kind::point_mass)
      .value("plummer", Potential::Kind::plummer)
      .value("hernquist", Potential::Kind::hernquist)
      .value("nfw", Potential::Kind::nfw)
      .value("miyamoto_nagai", Potential::Kind::miyamoto_nagai)
      .value("logarithmic", Potential::Kind::logarithmic);
  nb::enum_<Status>(module, "Status")
      .value("running", Status::running)
      .value("collision", Status::collision)
      .value("encounter", Status::encounter)
      .value("failure", Status::failure);
  nb::enum_<Event::Kind>(module, "EventKind")
      .value("collision", Event::Kind::collision)
      .value("merger", Event::Kind::merger)
      .value("escape", Event::Kind::escape)
      .value("encounter", Event::Kind::encounter)
      .value("failure", Event::Kind::failure);
  bind_struct<Potential>(module, "Potential")
      .def_rw("kind", &Potential::kind)
      .def_rw("mass", &Potential::mass)
      .def_rw("scale", &Potential::scale)
      .def_rw("height", &Potential::height)
      .def_rw("speed", &Potential::speed)
      .def_rw("flattening", &Potential::flattening)
      .def_rw("centre", &Potential::centre);
  bind_struct<Changes>(module, "Changes")
      .def_rw("positions", &Changes::positions)
      .def_rw("velocities", &Changes::velocities)
      .def_rw("masses", &Changes::masses);
  nb::class_<Ranks>(module, "Ranks").def("__init__", make_ranks, nb::keep_alive<1, 4>());
  bind_struct<SimulationOptions>(module, "SimulationOptions")
      .def_rw("softening", &SimulationOptions::softening)
      .def_rw("G", &SimulationOptions::G)
      .def_rw("method", &SimulationOptions::method)
      .def_rw("theta", &SimulationOptions::theta)
      .def_rw("exact", &SimulationOptions::exact)
      .def_rw("ranks", &SimulationOptions::ranks)
      .def_rw("integrator", &SimulationOptions::integrator)
      .def_rw("damping", &SimulationOptions::damping)
      .def_rw("time", &SimulationOptions::time)
      .def_rw("step_factor", &SimulationOptions::step_factor)
      .def_rw("radii", &SimulationOptions::radii)
      .def_rw("collisions", &SimulationOptions::collisions)
      .def_rw("escape", &SimulationOptions::escape)
      .def_rw("external", &SimulationOptions::external)
      .def_rw("relativity", &SimulationOptions::relativity);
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

nb::object call_gravity(Call& call, nb::handle given_masses, nb::handle targets,
                        const std::optional<Ranks>& ranks, bool potential, nb::handle out,
                        const Values& softening, double G, GravityMethod method, double theta, bool exact) {
  const ConstArrayView masses = call.view("masses", given_masses);
  GravityOptions options;
  options.softening = softening;
  options.G = G;
  options.method = method;
  options.theta = theta;
  options.exact = exact;
  options.targets = call.optional_view("targets", targets);
  options.ranks = ranks.value_or(Ranks{});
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

nb::tuple to_arrays(const Model& model) {
  return nb::make_tuple(to_numpy(model.positions), to_numpy(model.velocities), to_numpy(model.masses));
}

template <auto Make>
nb::tuple make_model(std::int64_t count, std::uint64_t seed) {
  return to_arrays([&] {
    const nb::gil_scoped_release released;
    return Make(count, seed);
  }());
}

nb::tuple call_from_elements(Call& call, const ConstArrayView& masses, double G, bool jacobi) {
  Model model;
  call.run([&](const Context& context) {
    model = from_elements(call.first(), masses, {G, jacobi}, context);
  });
  return to_arrays(model);
}

nb::object call_to_elements(Call& call, const ConstArrayView& velocities, const ConstArrayView& masses,
                            double G, bool jacobi) {
  Array found;
  call.run([&](const Context& context) {
    found = to_elements(call.first(), velocities, masses, {G, jacobi}, context);
  });
  return to_numpy(found);
}

/// The fields of twinkern.Event.
using EventFields = std::tuple<Event::Kind, double, std::int64_t, std::int64_t, std::int64_t, double>;

std::vector<EventFields> events_from(const Simulation& self, Call& call, std::size_t first) {
  const std::vector<Event> events = measure<&Simulation::events>(self, call);
  std::vector<EventFields> fields;
  for (std::size_t i = first; i < events.size(); ++i) {
    const Event& event = events[i];
    fields.emplace_back(event.kind, event.time, event.system, event.body, event.other, event.energy_lost);
  }
  return fields;
}

void resume_systems(Simulation& self, Call& call, const ConstArrayView& systems,
                    const std::vector<EventFields>& fields) {
  std::vector<Event> events;
  events.reserve(fields.size());
  for (const auto& [kind, time, system, body, other, lost] : fields)
    events.push_back({kind, system, body, other, time, lost});
  call.run([&](const Context& context) { self.resume(systems, events, context); });
}

nb::object sample(const Simulation& self, Call& call, const ConstArrayView& times, std::optional<double> dt) {
  const Output output = call.output(nb::none());
  call.run([&](const Context& context) { self.sample(times, dt, output, context); });
  return call.result();
}

std::vector<double> total_energies(const Simulation& self, Call& call) {
  std::vector<double> totals;
  for (const Energy& energy : measure<&Simulation::energies>(self, call)) totals.push_back(energy.total());
  return totals;
}

/// The fields of twinkern.Structure.
auto structure(const Simulation& self, Call& call, const std::vector<double>& fractions) {
  Structure found;
  call.run([&](const Context& context) { found = self.structure(fractions, context); });
  std::vector<std::tuple<std::int64_t, std::int64_t, double, double, double>> binaries;
  binaries.reserve(found.binaries.size());
  for (const auto& [first, second, a, e, hardness] : found.binaries)
    binaries.emplace_back(first, second, a, e, hardness);
  return std::tuple(found.centre, found.core_radius, found.lagrangian_radii, binaries);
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
  define(simulation, "radii", &copy_of<&Simulation::radii>, "call");
  define(simulation, "systems", &copy_of<&Simulation::systems>, "call");
  define(simulation, "momenta", &measure<&Simulation::momenta>, "call");
  define(simulation, "angular_momenta", &measure<&Simulation::angular_momenta>, "call");
  define(simulation, "energies", total_energies, "call");
  define(simulation, "megno", &measure<&Simulation::megno>, "call");
  define(simulation, "structure", structure, "call", "fractions");
  define(simulation, "statuses", &measure<&Simulation::statuses>, "call");
  define(simulation, "times", &measure<&Simulation::times>, "call");
  define(simulation, "events", events_from, "call", "first");
  define(simulation, "resume_systems", resume_systems, "call", "systems", "events");
  define(simulation, "sample", sample, "call", "times", "dt");
  define(
      simulation, "set",
      [](Simulation& self, Call& call, const Changes& changes) {
        call.run([&](const Context& context) { self.set(changes, context); });
      },
      "call", "changes");
  define(
      simulation, "move_to_centre_of_mass",
      [](Simulation& self, Call& call) {
        call.run([&](const Context& context) { self.move_to_centre_of_mass(context); });
      },
      "call");
  simulation.def("clock", [](const Simulation& self) -> Clock { return self.clock(); });
}

}  // namespace

void bind_nbody(nb::module_& module) {
  bind_options(module);
  bind_simulation(module);
  define(module, "gravity", call_gravity, "call", "masses", "targets", "ranks", "potential", "out",
         "softening", "G", "method", "theta", "exact");
  define(module, "from_elements", call_from_elements, "call", "masses", "G", "jacobi");
  define(module, "to_elements", call_to_elements, "call", "velocities", "masses", "G", "jacobi");
  define(module, "plummer_sphere", &make_model<plummer_sphere>, "count", "seed");
  define(module, "colliding_discs", &make_model<colliding_discs>, "count", "seed");
  module.attr("default_opening_angle") = default_opening_angle;
  module.attr("disc_softening") = disc_softening;
}

}  // namespace twinkern::python

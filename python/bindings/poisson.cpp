#include "twinkern/poisson.hpp"

#include "call.hpp"

namespace twinkern::python {
namespace {

/// What a solve gives, converged or not.
struct Outcome {
  nb::object potential;
  PoissonReport report;
  std::string failure;  ///< The message of NotConverged, if that was thrown.
};

template <class Solve>
Outcome outcome_of(Call& call, nb::handle out, const Solve& solve) {
  Outcome outcome;
  const Output potential = call.output(out);
  try {
    call.run([&](const Context& context) { outcome.report = solve(potential, context); });
  } catch (const NotConverged& failure) {
    outcome.report = failure.report;
    outcome.failure = failure.what();
  }
  outcome.potential = call.result();
  return outcome;
}

Outcome call_poisson(Call& call, const PoissonOptions& options, nb::handle out) {
  if (call.inferring()) return {nb::cast(infer::poisson(call.first(), options)), {}, {}};
  return outcome_of(call, out, [&](const Output& potential, const Context& context) {
    return poisson(call.first(), potential, options, context);
  });
}

nb::object call_field(Call& call, const PoissonOptions& options, nb::handle out) {
  return call.produce(
      out, [&] { return infer::electric_field(call.first(), options); },
      [&](const Output& field, const Context& context) {
        electric_field(call.first(), field, options, context);
      });
}

double call_energy(Call& call, const PoissonOptions& options) {
  double energy = 0;
  call.run([&](const Context& context) { energy = field_energy(call.first(), options, context); });
  return energy;
}

double call_charge(Call& call, const ConstArrayView& region, const PoissonOptions& options) {
  double charge = 0;
  call.run([&](const Context& context) { charge = enclosed_charge(call.first(), region, options, context); });
  return charge;
}

std::vector<double> call_wall_charges(Call& call, const std::optional<Values>& f,
                                      const PoissonOptions& options) {
  std::vector<double> charges;
  call.run([&](const Context& context) { charges = wall_charges(call.first(), f, options, context); });
  return charges;
}

void bind_options(nb::module_& module) {
  nb::enum_<PoissonGrid>(module, "PoissonGrid")
      .value("node", PoissonGrid::node)
      .value("cell", PoissonGrid::cell);
  nb::enum_<PoissonMethod>(module, "PoissonMethod")
      .value("auto", PoissonMethod::automatic)
      .value("direct", PoissonMethod::direct)
      .value("multigrid", PoissonMethod::multigrid)
      .value("jacobi", PoissonMethod::jacobi);
  nb::enum_<Boundary::Kind>(module, "BoundaryKind")
      .value("dirichlet", Boundary::Kind::dirichlet)
      .value("neumann", Boundary::Kind::neumann)
      .value("periodic", Boundary::Kind::periodic)
      .value("robin", Boundary::Kind::robin)
      .value("open", Boundary::Kind::open);
  nb::enum_<Coordinates>(module, "Coordinates")
      .value("cartesian", Coordinates::cartesian)
      .value("axisymmetric", Coordinates::axisymmetric);
  nb::class_<Boundary>(module, "Boundary")
      .def("__init__", [](Boundary* self, Boundary::Kind kind, const Values& values, double a, double b) {
        new (self) Boundary(Robin(a, b, values));
        self->kind = kind;
      });
  bind_struct<PoissonOptions>(module, "PoissonOptions")
      .def_rw("spacing", &PoissonOptions::spacing)
      .def_rw("boundary", &PoissonOptions::boundary)
      .def_rw("grid", &PoissonOptions::grid)
      .def_rw("permittivity", &PoissonOptions::permittivity)
      .def_rw("fixed", &PoissonOptions::fixed)
      .def_rw("method", &PoissonOptions::method)
      .def_rw("tol", &PoissonOptions::tol)
      .def_rw("max_iterations", &PoissonOptions::max_iterations)
      .def_rw("initial", &PoissonOptions::initial)
      .def_rw("remove_mean", &PoissonOptions::remove_mean)
      .def_rw("screening", &PoissonOptions::screening)
      .def_rw("face_permittivity", &PoissonOptions::face_permittivity)
      .def_rw("graded", &PoissonOptions::graded)
      .def_rw("coordinates", &PoissonOptions::coordinates)
      .def_rw("rank", &PoissonOptions::rank);
  nb::class_<PoissonReport>(module, "PoissonReport")
      .def_ro("converged", &PoissonReport::converged)
      .def_ro("iterations", &PoissonReport::iterations)
      .def_ro("residual", &PoissonReport::residual)
      .def_ro("at_rounding_floor", &PoissonReport::at_rounding_floor)
      .def_ro("imbalance", &PoissonReport::imbalance)
      .def_ro("error", &PoissonReport::error);
  nb::class_<Outcome>(module, "PoissonOutcome")
      .def_ro("potential", &Outcome::potential)
      .def_ro("report", &Outcome::report)
      .def_ro("failure", &Outcome::failure);
}

void bind_solver(nb::module_& module) {
  nb::class_<PoissonSolver> solver(module, "PoissonSolver");
  define(
      solver, "__init__",
      [](PoissonSolver* self, Call& call, const Shape& shape, const PoissonOptions& options) {
        call.run([&](const Context& context) { new (self) PoissonSolver(shape, options, context); });
      },
      "call", "shape", "options");
  define(
      solver, "solve",
      [](PoissonSolver& self, Call& call, const std::optional<ConstArrayView>& initial, nb::handle out) {
        return outcome_of(call, out, [&](const Output& potential, const Context& context) {
          return self.solve(call.first(), potential, initial, context);
        });
      },
      "call", "initial", "out");
}

}  // namespace

void bind_poisson(nb::module_& module) {
  bind_options(module);
  bind_solver(module);
  define(module, "poisson", call_poisson, "call", "options", "out");
  define(module, "electric_field", call_field, "call", "options", "out");
  define(module, "field_energy", call_energy, "call", "options");
  define(module, "wall_charges", call_wall_charges, "call", "f", "options");
  define(module, "enclosed_charge", call_charge, "call", "region", "options");
}

}  // namespace twinkern::python

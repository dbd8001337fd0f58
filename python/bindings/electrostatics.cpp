#include "twinkern/electrostatics.hpp"

#include <nanobind/stl/variant.h>

#include "arrays.hpp"
#include "call.hpp"

namespace twinkern::python {
namespace {

namespace es = electrostatics;

/// The result, or the message of NotConverged.
std::variant<es::Result, std::string> solve(Call& call, const es::Problem& problem,
                                            const es::Options& options) {
  es::Result result;
  try {
    call.run([&](const Context& context) { result = es::solve(problem, options, context); });
  } catch (const NotConverged& failure) {
    return failure.what();
  }
  return result;
}

void bind_problem(nb::module_& module) {
  nb::class_<es::Box>(module, "Box").def(nb::init<es::Point, es::Point>());
  nb::class_<es::Ball>(module, "Ball").def(nb::init<es::Point, double>());
  nb::class_<es::Cylinder>(module, "Cylinder").def(nb::init<es::Point, es::Point, double>());
  nb::class_<es::Polygon>(module, "Polygon")
      .def(nb::init<decltype(es::Polygon::vertices), decltype(es::Polygon::z)>(), nb::arg("vertices"),
           nb::arg("z").none());
  nb::class_<es::Distance>(module, "Distance").def(nb::init<ConstArrayView>());
  nb::class_<es::Surface>(module, "Surface").def(nb::init<ConstArrayView>());
  nb::class_<es::Mask>(module, "Mask").def(nb::init<ConstArrayView>());
  nb::class_<es::Region>(module, "Region").def(nb::init<decltype(es::Region::shape), bool>());
  bind_struct<es::Electrode>(module, "Electrode")
      .def_rw("regions", &es::Electrode::regions)
      .def_rw("potential", &es::Electrode::potential)
      .def_rw("charge", &es::Electrode::charge)
      .def_rw("name", &es::Electrode::name);
  nb::class_<es::Dielectric>(module, "Dielectric").def(nb::init<es::Region, double>());
  nb::class_<es::Charge>(module, "Charge").def(nb::init<es::Point, double>());
  nb::enum_<es::Face::Kind>(module, "FaceKind")
      .value("potential", es::Face::Kind::potential)
      .value("derivative", es::Face::Kind::derivative)
      .value("periodic", es::Face::Kind::periodic)
      .value("open", es::Face::Kind::open);
  nb::class_<es::Face>(module, "Face").def(nb::init<es::Face::Kind, double>());
  bind_struct<es::Problem>(module, "ElectrostaticsProblem")
      .def_rw("size", &es::Problem::size)
      .def_rw("origin", &es::Problem::origin)
      .def_rw("axisymmetric", &es::Problem::axisymmetric)
      .def_rw("faces", &es::Problem::faces)
      .def_rw("permittivity", &es::Problem::permittivity)
      .def_rw("epsilon0", &es::Problem::epsilon0)
      .def_rw("electrodes", &es::Problem::electrodes)
      .def_rw("dielectrics", &es::Problem::dielectrics)
      .def_rw("charges", &es::Problem::charges);
  bind_struct<es::Options>(module, "ElectrostaticsOptions")
      .def_rw("accuracy", &es::Options::accuracy)
      .def_rw("points", &es::Options::points)
      .def_rw("grid", &es::Options::grid)
      .def_rw("capacitance_matrix", &es::Options::capacitance_matrix)
      .def_rw("field", &es::Options::field)
      .def_rw("method", &es::Options::method)
      .def_rw("tol", &es::Options::tol)
      .def_rw("max_iterations", &es::Options::max_iterations)
      .def_rw("remove_mean", &es::Options::remove_mean);
}

}  // namespace

void bind_electrostatics(nb::module_& module) {
  bind_problem(module);
  nb::class_<es::Result>(module, "ElectrostaticsOutcome")
      .def_ro("coordinates", &es::Result::coordinates)
      .def("potential", [](const es::Result& result) { return to_numpy(result.potential); })
      .def("field",
           [](const es::Result& result) {
             return result.field.view().data != nullptr ? to_numpy(result.field) : nb::none();
           })
      .def_ro("potentials", &es::Result::potentials)
      .def_ro("charges", &es::Result::charges)
      .def_ro("wall_charges", &es::Result::wall_charges)
      .def_ro("energy", &es::Result::energy)
      .def_ro("capacitance", &es::Result::capacitance)
      .def_ro("impedance", &es::Result::impedance)
      .def_ro("capacitance_matrix", &es::Result::capacitance_matrix)
      .def_ro("peak_field", &es::Result::peak_field)
      .def_ro("peak_at", &es::Result::peak_at)
      .def_ro("error_estimate", &es::Result::error_estimate)
      .def_ro("peak_field_error", &es::Result::peak_field_error)
      .def_ro("notes", &es::Result::notes)
      .def_ro("report", &es::Result::report);
  define(module, "electrostatics", solve, "call", "problem", "options");
}

}  // namespace twinkern::python

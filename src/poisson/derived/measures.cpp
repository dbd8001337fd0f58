#include "poisson/derived/measures.hpp"

#include "exec/destination.hpp"
#include "poisson/arguments.hpp"
#include "poisson/operator/regular.hpp"

namespace twinkern {

using namespace jobs::poisson;

namespace {

void check_potential(const char* operation, const ConstArrayView& potential, const PoissonOptions& options) {
  check_real(operation, "potential", potential);
  check_options(operation, "potential", potential.shape, options);
}

/// The energy and the charge.
std::pair<double, double> integrate(const char* operation, const ConstArrayView& potential,
                                    const std::optional<ConstArrayView>& region, PoissonOptions options,
                                    const Context& context) {
  check_potential(operation, potential, options);
  if (region) check_on_grid(operation, "potential", potential.shape, "region", *region);
  Executor executor(operation, context, {place_of(potential)});
  options.fixed.reset();  // The potential holds them.
  RegularOperator problem(executor, potential.shape, options);
  executor.copy(potential, problem.potential());
  check_finite(executor, "potential", problem.potential());
  EnergyAndCharge pass{problem.equations(), problem.faces(), {}, problem.iterate()};
  if (region) pass.region = given(executor.input(*region));
  const Totals::Sums sums = problem.totals().of(executor, pass);
  return {sums[0] * problem.unit_charge() / 2, sums[1] * problem.unit_charge()};
}

}  // namespace

ArraySpec infer::electric_field(const ConstArrayView& potential, const PoissonOptions& options) {
  check_potential("field", potential, options);
  Shape shape = potential.shape;
  shape.push_back(potential.rank());
  return dense_spec("field", shape, floating_type(potential.dtype != DType::float32));
}

void electric_field(const ConstArrayView& potential, const Output& field, const PoissonOptions& options,
                    const Context& context) {
  const char* operation = "field";
  const Destination result(operation, "field", field, infer::electric_field(potential, options),
                           place_of(potential), context);
  const ConstArrayView written = result.view();
  check_apart(operation, "field", written, "potential", potential);
  const int rank = potential.rank();
  const bool is_double = written.dtype == DType::float64;
  Executor executor(
      operation, context,
      {.place = place_of(potential), .replay_obstacle = replay_obstacle({&potential, &written})});
  const ConstArrayView u = executor.input(potential);
  const ArrayView out = executor.output(result.view());
  for (int i = 0; i < rank; ++i) {
    const Executor::Stage component(executor, i, rank);
    map(executor, as_box(u.shape, 1),
        FieldAlong{given(u), u.shape[i], u.strides[i],
                   face_of(options, i, 0).kind == Boundary::Kind::periodic, i * axis_step(rank),
                   spacing_of(options, i), slice(out, rank, i, i + 1).data, is_double,
                   as_box(without_axis(out.strides, rank), 0)});
  }
  executor.finish();
}

double field_energy(const ConstArrayView& potential, const PoissonOptions& options, const Context& context) {
  return integrate("energy", potential, {}, options, context).first;
}

double enclosed_charge(const ConstArrayView& potential, const ConstArrayView& region,
                       const PoissonOptions& options, const Context& context) {
  return integrate("charge", potential, region, options, context).second;
}

}  // namespace twinkern

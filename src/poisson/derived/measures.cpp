#include "poisson/derived/measures.hpp"

#include "base/errors.hpp"
#include "exec/destination.hpp"
#include "poisson/arguments.hpp"
#include "poisson/operator/general/general.hpp"
#include "poisson/solver/iterative.hpp"

namespace twinkern {

using namespace jobs::poisson;

namespace {

void check_potential(const char* operation, const ConstArrayView& potential, const PoissonOptions& options) {
  check_real(operation, "potential", potential);
  if (grid_of(potential.shape, options) != potential.shape) {
    bad_value(
        operation, "the potential is a batch, ", describe(potential.shape),
        "; take one item of it, in Python by dataclasses.replace(result, potential=result.potential[i])");
  }
  check_options(operation, "potential", potential.shape, options);
}

/// Finds the energy and charges of a potential. With open faces it first solves for the potential outside the
/// box, with that inside held fixed.
class Integrals {
 public:
  Integrals(const char* operation, const ConstArrayView& potential, const PoissonOptions& options,
            const Context& context)
      : executor_(operation, context, {place_of(potential)}),
        staged_(executor_, potential.shape, options, true),
        u_(executor_.input(potential)) {
    check_finite(executor_, "potential", u_);
    if (!has_open_faces(options)) return;
    StagedMedium held = staged_;
    held.hold(u_);
    auto outside = std::make_unique<GeneralOperator>(executor_, potential.rank(), held);
    const ConstArrayView whole = outside->whole_potential();
    const ArrayView nothing = executor_.temporary(potential.shape, DType::float64);
    executor_.fill_bytes(static_cast<double*>(nothing.data), nothing.size(), 0);
    solver_.emplace(executor_, std::move(outside), Strategy({}));
    solver_->check_converged(operation, solver_->solve(executor_, nothing, {}, nothing));
    u_ = whole;
  }

  Totals::Sums find(const std::optional<ConstArrayView>& region = {}, const Coefficient& f = {},
                    int wall_axis = 0) {
    const Totals totals(executor_, staged_.medium.lattice, EnergyAndCharges::sums);
    const Given inside = region ? given(executor_.input(*region)) : Given{};
    return totals.of(executor_, EnergyAndCharges{staged_.medium, given(u_), inside, f, wall_axis});
  }

  Coefficient stage(const Values& values) {
    return {values.constant, values.array ? given(executor_.input(*values.array)) : Given{}};
  }

 private:
  Executor executor_;
  StagedMedium staged_;
  ConstArrayView u_;
  std::optional<IterativeSolver> solver_;
};

}  // namespace

ArraySpec infer::electric_field(const ConstArrayView& potential, const PoissonOptions& options) {
  check_real("field", "potential", potential);
  const Shape grid = grid_of(potential.shape, options);
  check_options("field", "potential", grid, options);
  Shape shape = potential.shape;
  shape.push_back(std::ssize(grid));
  return dense_spec("field", shape, floating_type(potential.dtype != DType::float32));
}

void electric_field(const ConstArrayView& potential, const Output& field, const PoissonOptions& options,
                    const Context& context) {
  const char* operation = "field";
  const Destination result(operation, "field", field, infer::electric_field(potential, options),
                           place_of(potential), context);
  const ConstArrayView written = result.view();
  check_apart(operation, "field", written, "potential", potential);
  const Shape grid = grid_of(potential.shape, options);
  const int rank = static_cast<int>(grid.size());
  Executor executor(operation, context, {place_of(potential)});
  const StagedMedium staged(executor, grid, options, false);
  const ConstArrayView u = executor.input(potential);
  const ArrayView out = executor.output(result.view());
  Shape batch = u.shape;
  std::fill(batch.end() - rank, batch.end(), 1);
  const Axes items = merged_axes(batch, {&u.strides, &out.strides});
  const Box from = as_box(grid_of(u.strides, options), 0);
  const Box to = as_box(grid_of(without_axis(out.strides, u.rank()), options), 0);
  for (Index part = 0, parts = count_positions(items) * rank; part < parts; ++part) {
    const Executor::Stage component(executor, static_cast<double>(part), static_cast<double>(parts));
    const int i = static_cast<int>(part % rank);
    const Axis::Strides offsets = offsets_at(items, part / rank);
    map(executor, as_box(grid, 1),
        FieldAlong{staged.medium, Given{advance(u.data, u.dtype, offsets[0]), u.dtype, from},
                   i * axis_step(rank), advance(out.data, out.dtype, offsets[1] + i * out.strides.back()),
                   written.dtype == DType::float64, to});
  }
  executor.finish();
}

double field_energy(const ConstArrayView& potential, const PoissonOptions& options, const Context& context) {
  check_potential("energy", potential, options);
  return Integrals("energy", potential, options, context).find()[EnergyAndCharges::twice_energy] / 2;
}

double enclosed_charge(const ConstArrayView& potential, const ConstArrayView& region,
                       const PoissonOptions& options, const Context& context) {
  check_potential("charge", potential, options);
  check_on_grid("charge", "potential", potential.shape, "region", region);
  return Integrals("charge", potential, options, context).find(region)[EnergyAndCharges::in_region];
}

std::vector<double> wall_charges(const ConstArrayView& potential, const std::optional<Values>& f,
                                 const PoissonOptions& options, const Context& context) {
  check_potential("wall_charges", potential, options);
  if (f && f->array) check_on_grid("wall_charges", "potential", potential.shape, "f", *f->array);
  for (int face = 0; !f && options.grid == PoissonGrid::node && face < 2 * potential.rank(); ++face) {
    const Boundary& wall = face_of(options, face / 2, face % 2);
    if (wall.kind == Boundary::Kind::dirichlet || (wall.kind == Boundary::Kind::robin && wall.b == 0)) {
      bad_value("wall_charges", "on a grid of nodes the source on a wall counts towards its charge; ",
                "give the f that was solved for, or 0");
    }
  }
  Integrals integrals("wall_charges", potential, options, context);
  const Coefficient source = integrals.stage(f.value_or(0.0));
  std::vector<double> charges;
  for (int i = 0; i < potential.rank(); ++i) {
    const Totals::Sums sums = integrals.find({}, source, i * axis_step(potential.rank()));
    charges.insert(charges.end(),
                   {sums[EnergyAndCharges::on_low_wall], sums[EnergyAndCharges::on_high_wall]});
  }
  return charges;
}

}  // namespace twinkern

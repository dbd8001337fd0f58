#include "poisson/solver/solver.hpp"

#include <cmath>

#include "base/errors.hpp"

namespace twinkern::jobs::poisson {
namespace {

/// The items along one axis of a batch, from an offset.
template <class Void>
BasicView<Void> items_of(const BasicView<Void>& view, int rank, Index offset, Index count, Index stride) {
  BasicView<Void> items{
      advance(view.data, view.dtype, offset), view.dtype, {count}, {stride}, view.memory, view.gpu};
  for (int axis = view.rank() - rank; axis < view.rank(); ++axis) {
    items.shape.push_back(view.shape[axis]);
    items.strides.push_back(view.strides[axis]);
  }
  return items;
}

}  // namespace

PoissonReport Solver::solve(Executor& executor, const ConstArrayView& source,
                            const std::optional<ConstArrayView>& guess, const ArrayView& potential) {
  // A view of a store cannot be cut into items.
  const auto loaded = [&](const ConstArrayView& view) {
    return view.memory == Memory::stored ? executor.input(view) : view;
  };
  const ConstArrayView f = loaded(source);
  const auto initial = guess ? std::optional(loaded(*guess)) : std::nullopt;
  PoissonReport worst{.converged = true};
  if (f.size() == 0) return worst;
  Shape batch = f.shape;
  for (int axis = f.rank() - rank_; axis < f.rank(); ++axis) batch[axis] = 1;
  // One item's potential must not replace an input that a later item needs, or that a later error would lose.
  const bool is_batch = f.rank() > rank_;
  const bool overlaps = is_batch && (overlap(potential, f) || (initial && overlap(potential, *initial)));
  const bool is_indirect = overlaps || potential.memory == Memory::stored;
  const ArrayView out = is_indirect ? executor.temporary(potential.shape, potential.dtype) : potential;

  Axes axes = merged_axes(batch, {&out.strides, &f.strides, initial ? &initial->strides : &f.strides});
  const Axis items = take_longest_axis(axes);
  const Index runs = count_positions(axes);
  for (Index run = 0; run < runs; ++run) {
    const Executor::Stage stage(executor, static_cast<double>(run), static_cast<double>(runs));
    const Axis::Strides offsets = offsets_at(axes, run);
    const auto part = [&](const auto& view, int array) {
      return items_of(view, rank_, offsets[array], items.extent, items.strides[array]);
    };
    solve_items(executor, part(f, 1), initial ? std::optional(part(*initial, 2)) : std::nullopt, part(out, 0),
                worst);
  }
  if (is_indirect) executor.copy(out, potential);
  return worst;
}

void Solver::include(PoissonReport& worst, const PoissonReport& report) {
  worst.converged = worst.converged && report.converged;
  worst.iterations = max(worst.iterations, report.iterations);
  worst.residual = max(worst.residual, report.residual);
  worst.at_rounding_floor = worst.converged && (worst.at_rounding_floor || report.at_rounding_floor);
  worst.imbalance = max(worst.imbalance, report.imbalance);
  worst.error = max(worst.error, report.error);
}

void Solver::check_balanced(const char* operation, double imbalance) const {
  if (!(imbalance >= tolerated_imbalance) || strategy_.remove_mean) return;
  bad_value(operation,
            "the source f does not balance the flux through the faces, in the box or in a part that "
            "insulators seal off: ",
            std::round(1000 * imbalance) / 10,
            "% of the total is left over, so there is no solution; prescribe a potential somewhere, or set "
            "remove_mean (--remove-mean) to subtract the excess from f");
}

void Solver::check_fits(const char* operation, double peak, DType dtype) {
  if (!is_finite(peak)) bad_value(operation, "the potential overflows; use smaller units");
  if (dtype == DType::float32 && !is_finite(static_cast<float>(peak)))
    bad_value(operation, "the potential overflows float32; use smaller units or float64");
}

void Solver::check_converged(const char* operation, const PoissonReport& report) const {
  if (report.converged || strategy_.max_iterations) return;
  if (strategy_.method == PoissonMethod::direct) {
    throw NotConverged(
        compose(operation, "rounding may have left an error of ", report.error,
                " of the largest |u|, with a residual of ", report.residual,
                ". If a very weak screening or Robin face is all that ties the potential down, ",
                "make it 0 or insulating; else use a larger tol"),
        report);
  }
  const bool stalled = report.iterations != iteration_limit();
  throw NotConverged(
      compose(operation, stalled ? "rounding stalled the residual at " : "the residual is still ",
              report.residual, " after ", report.iterations, " iterations, above tol = ", strategy_.tol,
              "; use a larger tol",
              strategy_.method == PoissonMethod::multigrid ? " or set max_iterations"
                                                           : " or the multigrid method"),
      report);
}

}  // namespace twinkern::jobs::poisson

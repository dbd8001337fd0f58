/// What the iterative methods share: the start, the rule for stopping, and the result.
#include "poisson/solver/iterative.hpp"

#include <cmath>

#include "base/errors.hpp"
#include "poisson/grid/given.hpp"

namespace twinkern::jobs::poisson {
namespace {

/// A correction this much smaller than the iterate no longer changes the answer, if its peak is small too.
constexpr double negligible_correction = 0x1p-44;

}  // namespace

IterativeSolver::IterativeSolver(Executor& executor, std::unique_ptr<Operator> equations,
                                 const Strategy& strategy, std::optional<Separation> uniform_problem)
    : Solver(equations->rank(), strategy),
      equations_(std::move(equations)),
      uniform_problem_(std::move(uniform_problem)) {
  const Executor::Stage preparing(executor);
  if (strategy.method != PoissonMethod::jacobi) {
    strategy_.method = PoissonMethod::multigrid;
    multigrid_ = uniform_problem_ ? make_uniform_medium(executor, *equations_, *uniform_problem_)
                                  : make_multigrid(executor, *equations_);
  }
  equations_->reserve_source(executor);
}

void IterativeSolver::solve_items(Executor& executor, const ConstArrayView& f,
                                  const std::optional<ConstArrayView>& initial, const ArrayView& potential,
                                  PoissonReport& worst) {
  for (Index item = 0; item < f.shape[0]; ++item) {
    const Executor::Stage stage(executor, static_cast<double>(item), static_cast<double>(f.shape[0]));
    const auto guess = initial ? std::optional(item_of(*initial, item)) : std::nullopt;
    include(worst, solve_one(executor, item_of(f, item), guess, item_of(potential, item)));
  }
}

PoissonReport IterativeSolver::solve_one(Executor& executor, const ConstArrayView& f,
                                         const std::optional<ConstArrayView>& initial,
                                         const ArrayView& potential) {
  std::optional<Executor::Stage> preparing(executor);
  const double source_scale = equations_->set_source(executor, f);
  const double imbalance = equations_->floating() ? equations_->balance_source(executor, source_scale) : 0;
  check_balanced(executor.operation(), imbalance);
  preparing.reset();
  PoissonReport report = multigrid_ ? iterate(executor, *multigrid_, source_scale, initial)
                                    : iterate(executor, *make_jacobi(executor, *equations_, potential.dtype),
                                              source_scale, initial);
  report.imbalance = imbalance;

  if (equations_->floating()) equations_->centre_iterate(executor);
  // No fixed potential exceeds the source_scale and, where the diagonal is 1, no free one exceeds the norm.
  const bool may_overflow = !equations_->is_uniform() || source_scale + 0x1p52 * norms_.floor > 1e37;
  if (potential.dtype == DType::float32 && may_overflow)
    check_fits(executor.operation(), greatest_magnitude_in(executor, equations_->potential()),
               potential.dtype);
  executor.copy(equations_->potential(), potential);
  return report;
}

Index IterativeSolver::most_iterations() const {
  if (strategy_.max_iterations) return *strategy_.max_iterations;
  if (multigrid_) return 1000;
  const Index side = min<Index>(std::ranges::max(equations_->lattice().n), 1 << 24);
  return 1000 * side * side;
}

PoissonReport IterativeSolver::iterate(Executor& executor, Method& method, double source_scale,
                                       const std::optional<ConstArrayView>& initial) {
  Scale scale(source_scale);
  const auto measure = [&](double size) {
    scale = Scale(size);
    norms_ = method.measure(executor, scale);
    if (!is_finite(norms_.residual))
      bad_value(executor.operation(), "the potential overflows; use smaller units");
  };
  const double tol = strategy_.tol;
  std::optional<Executor::Stage> preparing(executor);
  method.restart(executor);
  measure(source_scale);
  double reference = norms_.residual;
  // Where a zero guess is the solution, there is nothing for a residual to be relative to.
  if (initial && reference == 0 && tol > 0) {
    check_finite(executor, "initial", executor.stage(*initial).view);
  } else if (initial) {
    const Staged guess = executor.stage(*initial);
    const double largest = check_finite(executor, "initial", guess.view);
    equations_->set_guess(executor, guess.view);
    if (equations_->floating()) equations_->centre_iterate(executor);
    measure(max(source_scale, largest));
    if (reference == 0) reference = norms_.residual;
  }
  preparing.reset();

  const Index limit = most_iterations();
  PoissonReport report;
  double correction = infinity;
  Scale of_correction = scale;
  for (double previous = infinity;; previous = report.residual) {
    report.residual = norms_.residual == 0 ? 0 : norms_.residual / reference;
    const bool at_floor = norms_.residual <= norms_.floor;
    // Jacobi's corrections are far smaller than the error, so a negligible one proves nothing.
    const bool stalled = !multigrid_ && norms_.residual <= 16 * norms_.floor && !(report.residual < previous);
    const bool is_last = report.iterations == limit || (tol > 0 && stalled);
    const bool is_near = tol > 0 && (report.residual <= tol || correction <= max(tol, negligible_correction));
    report.error = norms_.residual == 0 ? 0 : infinity;
    if (norms_.residual > 0 && report.iterations > 0 && (is_near || is_last))
      report.error = method.error(executor, of_correction, report.residual);
    const bool is_settled = report.error <= tol || (at_floor && correction <= negligible_correction &&
                                                    report.error <= error_at_floor);
    const bool is_reached = report.residual <= tol && (!multigrid_ || report.error <= error_per_tol * tol);
    report.at_rounding_floor = tol > 0 && multigrid_ && !is_reached && is_settled;
    report.converged = is_reached || report.at_rounding_floor;
    if (is_last || (tol > 0 && report.converged)) return report;

    const int bits =
        at_floor ? 0 : exponent_of(norms_.residual) - exponent_of(max(tol * reference, norms_.floor));
    const Index count = min(method.check_interval(bits), limit - report.iterations);
    executor.report(max(static_cast<double>(report.iterations) / static_cast<double>(limit),
                        tol > 0 ? std::log(report.residual) / std::log(tol) : 0));
    const Executor::Stage round(executor);
    of_correction = scale;
    // Where coefficients vary, the residual may stay large on strong links after the error has gone.
    correction = method.iterate(executor, count, scale,
                                at_floor || (!equations_->is_uniform() && report.iterations >= 12));
    measure(max(norms_.residual, norms_.floor));
    report.iterations += count;
  }
}

}  // namespace twinkern::jobs::poisson

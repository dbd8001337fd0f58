/// What all methods share: the start, the rule for stopping, and the result.
#include "poisson/solver/solver.hpp"

#include <cmath>

#include "base/errors.hpp"
#include "poisson/grid/given.hpp"

namespace twinkern::jobs::poisson {
namespace {

constexpr double tolerated_imbalance = 0.01;
/// A correction this much smaller than the iterate, or a hundredth of `tol`, no longer changes the answer.
constexpr double negligible_correction = 0x1p-44;

}  // namespace

Solver::Solver(Executor& executor, std::unique_ptr<Operator> equations, const Strategy& strategy)
    : equations_(std::move(equations)), strategy_(strategy) {
  const Executor::Stage preparing(executor);
  if (strategy.method == PoissonMethod::multigrid) multigrid_ = make_multigrid(executor, *equations_);
  equations_->reserve_source(executor);
}

PoissonReport Solver::solve(Executor& executor, const ConstArrayView& f,
                            const std::optional<ConstArrayView>& initial, const ArrayView& potential) {
  std::optional<Executor::Stage> preparing(executor);
  const double source_scale = equations_->set_source(executor, f);
  const double imbalance = equations_->floating() ? balance(executor, source_scale) : 0;
  preparing.reset();
  PoissonReport report = multigrid_ ? iterate(executor, *multigrid_, source_scale, initial)
                                    : iterate(executor, *make_jacobi(executor, *equations_, potential.dtype),
                                              source_scale, initial);
  report.imbalance = imbalance;

  if (equations_->floating()) equations_->centre_iterate(executor);
  // No fixed potential exceeds the source_scale and, where the diagonal is 1, no free one exceeds the norm.
  const bool may_overflow = !equations_->is_uniform() || source_scale + 0x1p52 * norms_.floor > 1e37;
  if (potential.dtype == DType::float32 && may_overflow &&
      !is_finite(static_cast<float>(check_finite(executor, "the potential", equations_->potential())))) {
    bad_value(executor.operation(), "the potential overflows float32; use smaller units or float64");
  }
  executor.copy(equations_->potential(), potential);
  return report;
}

double Solver::balance(Executor& executor, double source_scale) {
  const double imbalance = source_scale == 0 ? 0 : equations_->balance_source(executor, source_scale);
  if (imbalance >= tolerated_imbalance && !strategy_.remove_mean) {
    bad_value(executor.operation(),
              "the source f does not balance the flux through the faces: ", std::round(1000 * imbalance) / 10,
              "% of the total is left over, so there is no solution; prescribe a potential somewhere, or set "
              "remove_mean (--remove-mean) to subtract the excess from f");
  }
  return imbalance;
}

Index Solver::iteration_limit() const {
  if (strategy_.max_iterations) return *strategy_.max_iterations;
  if (multigrid_) return 1000;
  const Index side = min<Index>(std::ranges::max(equations_->lattice().n), 1 << 24);
  return 1000 * side * side;
}

PoissonReport Solver::iterate(Executor& executor, Method& method, double source_scale,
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

  const Index limit = iteration_limit();
  PoissonReport report;
  double correction = infinity;
  for (double previous = infinity;; previous = report.residual) {
    report.residual = norms_.residual == 0 ? 0 : norms_.residual / reference;
    const bool at_floor = norms_.residual <= norms_.floor;
    report.at_rounding_floor =
        tol > 0 && report.residual > tol && at_floor && correction <= max(tol / 100, negligible_correction);
    report.converged = report.residual <= tol || report.at_rounding_floor;
    // Jacobi's corrections are far smaller than the error, so theirs being negligible proves nothing.
    const bool stalled = !multigrid_ && norms_.residual <= 16 * norms_.floor && !(report.residual < previous);
    if (report.iterations == limit || (tol > 0 && (report.converged || stalled))) return report;

    const int bits =
        at_floor ? 0 : exponent_of(norms_.residual) - exponent_of(max(tol * reference, norms_.floor));
    const Index count = min(method.check_interval(bits), limit - report.iterations);
    executor.report(max(static_cast<double>(report.iterations) / static_cast<double>(limit),
                        tol > 0 ? std::log(report.residual) / std::log(tol) : 0));
    const Executor::Stage round(executor);
    correction = method.iterate(executor, count, scale, at_floor);
    measure(max(norms_.residual, norms_.floor));
    report.iterations += count;
  }
}

void Solver::check_converged(const char* operation, const PoissonReport& report) const {
  if (report.converged || strategy_.max_iterations) return;
  const bool stalled = report.iterations < iteration_limit();
  throw NotConverged(
      compose(operation, stalled ? "rounding stalled the residual at " : "the residual is still ",
              report.residual, " after ", report.iterations, " iterations, above tol = ", strategy_.tol,
              "; use a larger tol", multigrid_ ? " or set max_iterations" : " or the multigrid method"),
      report);
}

}  // namespace twinkern::jobs::poisson

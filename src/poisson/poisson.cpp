#include "twinkern/poisson.hpp"

#include "core/errors.hpp"
#include "core/views.hpp"
#include "poisson/solver.hpp"

namespace twinkern {
namespace {

constexpr const char* operation = "poisson";

void check_arguments(const ConstArrayView& f, const PoissonOptions& options) {
  check_real(operation, "f", f);
  if (f.rank() != 2 || f.shape[0] < 2 || f.shape[1] < 2) {
    bad_value(operation, "f is ", describe(f.shape),
              "; it must be a 2D grid that includes its walls, 2x2 or larger");
  }
  if (options.spacing.empty() || options.spacing.size() > 2) {
    bad_value(operation, "spacing has ", options.spacing.size(), " values; give one, or one for each axis");
  }
  for (const double spacing : options.spacing) {
    if (!(spacing > 0) || !is_finite(spacing))
      bad_value(operation, "spacing is ", spacing, "; it must be positive and finite");
  }
  if (options.boundary.size() != 1 && options.boundary.size() != 4) {
    bad_value(operation, "boundary has ", options.boundary.size(),
              " walls; give one for all, or two for each axis");
  }
  for (int wall = 0; wall < 4; ++wall) {
    const auto& values = options.boundary[options.boundary.size() == 1 ? 0 : wall].values;
    if (!values) continue;
    check_real(operation, "boundary", *values);
    const std::string which =
        std::string(wall % 2 == 0 ? "the low" : "the high") + " wall of axis " + std::to_string(wall / 2);
    check_same_shape(operation, "the boundary array", values->shape, which.c_str(),
                     without_axis(f.shape, wall / 2));
  }
  if (!(options.tol >= 0) || !is_finite(options.tol))
    bad_value(operation, "tol is ", options.tol, "; it must be 0 or more");
  if (options.max_iterations.value_or(0) < 0) {
    bad_value(operation, "max_iterations is ", *options.max_iterations, "; it must be 0 or more");
  }
  if (options.tol == 0 && !options.max_iterations)
    bad_value(operation, "tol is 0, so max_iterations is needed");
  if (options.initial) {
    check_real(operation, "initial", *options.initial);
    check_same_shape(operation, "f", f.shape, "initial", options.initial->shape);
  }
}

Workload workload_of(const ConstArrayView& f, const PoissonOptions& options) {
  const auto side = static_cast<double>(lesser(f.shape[0], f.shape[1]));
  const double to_converge = options.tol == 0 ? infinity : 4 * side * side;
  const double sweeps = lesser(to_converge, static_cast<double>(options.max_iterations.value_or(INT64_MAX)));
  const auto nodes = static_cast<double>(f.size());
  return {f.memory, 2 * nodes * size_of(f.dtype), nodes * sweeps * 2e-10, sweeps / 50 + 4};
}

}  // namespace

PoissonReport poisson(const ConstArrayView& f, const Output& potential, const PoissonOptions& options,
                      const Context& context) {
  check_arguments(f, options);
  PoissonReport report;
  {
    const Destination result(operation, potential,
                             {"potential", f.shape, floating_type(f.dtype != DType::float32), f.memory, {}},
                             context);
    Executor executor(operation, context, workload_of(f, options));
    report = jobs::poisson::solve(executor, f, result.view(), options);
  }
  if (report.converged || options.max_iterations) return report;
  throw NotConverged(compose(operation, "rounding stalled the residual at ", report.residual, " after ",
                             report.iterations, " sweeps, above tol = ", options.tol, "; use a larger tol"),
                     report);
}

}  // namespace twinkern

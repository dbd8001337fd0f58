#include "poisson/operator/choice.hpp"

#include "base/errors.hpp"
#include "poisson/arguments.hpp"
#include "poisson/operator/general/general.hpp"
#include "poisson/operator/regular.hpp"

namespace twinkern::jobs::poisson {
namespace {

/// Up to this contrast geometric coarsening is the faster, and hides no error from the estimate.
constexpr double mild_contrast = 100;

std::unique_ptr<Operator> make_general(Executor& executor, const Shape& shape,
                                       const PoissonOptions& options) {
  Shape whole = continued_shape(shape, options);
  require_arrays(executor, whole, 14);
  whole.back() = round_up(whole.back(), 8);
  if (dense_bytes(executor.operation(), whole, DType::uint8) > INT32_MAX) {
    bad_value(executor.operation(), "the grid is ", describe(shape),
              "; with these options the limit is 2e9 points, those past open faces included");
  }
  return std::make_unique<GeneralOperator>(executor, std::ssize(shape),
                                           StagedMedium(executor, shape, options, true));
}

}  // namespace

void require_arrays(Executor& executor, const Shape& shape, double arrays) {
  executor.require(arrays * static_cast<double>(dense_bytes(executor.operation(), shape, DType::float64)));
}

std::unique_ptr<Operator> make_operator(Executor& executor, const Shape& shape,
                                        const PoissonOptions& options) {
  const Executor::Stage preparing(executor);
  if (needs_general_operator(options)) return make_general(executor, shape, options);
  const bool varies = options.permittivity.array || options.fixed;
  const bool is_jacobi = options.method == PoissonMethod::jacobi;
  require_arrays(executor, shape, is_jacobi ? (varies ? 6.3 : 5.2) : (varies ? 7.8 : 4.2));

  PoissonOptions here = options;
  Staged fixed;
  Staged permittivity;
  if (options.fixed) {
    fixed = executor.stage(*options.fixed);
    here.fixed = fixed.view;
    check_fixed(executor, fixed.view);
  }
  PermittivityRange range{options.permittivity.constant, options.permittivity.constant, false};
  if (options.permittivity.array) {
    permittivity = executor.stage(*options.permittivity.array);
    here.permittivity = permittivity.view;
    range = find_range_at_points(executor, permittivity.view, options.fixed ? given(fixed.view) : Given{});
  }
  const bool is_mild = range.greatest > 0 && (is_jacobi || range.greatest <= mild_contrast * range.least);
  if (range.has_zeros || !is_mild) return make_general(executor, shape, here);
  return std::make_unique<RegularOperator>(executor, shape, here, range);
}

}  // namespace twinkern::jobs::poisson

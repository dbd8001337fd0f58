#include "poisson/grid/given.hpp"

#include "base/errors.hpp"

namespace twinkern::jobs::poisson {
namespace {

Maxima<2> extremes_of(Executor& executor, const ConstArrayView& view) {
  return find_maxima(executor, as_box(view.shape, 1), Extremes{given(view)});
}

}  // namespace

Box as_box(const Shape& values, Index absent) {
  const std::size_t rank = values.size();
  return {rank > 1 ? values.front() : absent, rank > 2 ? values[1] : absent, values.back()};
}

Given given(const ConstArrayView& view) { return {view.data, view.dtype, as_box(view.strides, 0)}; }

double greatest_magnitude_in(Executor& executor, const ConstArrayView& view) {
  return bit_cast<double>(extremes_of(executor, view).keys[0]);
}

double check_finite(Executor& executor, const char* argument, const ConstArrayView& view) {
  const double largest = greatest_magnitude_in(executor, view);
  if (!is_finite(largest))
    bad_value(executor.operation(), argument, " holds ", largest, "; it must be finite");
  return largest;
}

void check_fixed(Executor& executor, const ConstArrayView& fixed) {
  if (!is_finite(bit_cast<double>(extremes_of(executor, fixed).keys[1])))
    bad_value(executor.operation(), "fixed holds inf; it must be finite at electrodes and NaN elsewhere");
}

}  // namespace twinkern::jobs::poisson

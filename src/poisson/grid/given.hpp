/// The caller's arrays, as passes read them.
#pragma once

#include "exec/map.hpp"
#include "poisson/grid/lattice.hpp"

namespace twinkern::jobs::poisson {

/// One of the caller's arrays, of any type and layout.
struct Given {
  const void* data = nullptr;
  DType dtype = DType::float64;
  Box strides;

  TWINKERN_SHARED double operator()(Index z, Index y, Index x) const {
    return read_as<double>(data, dtype, strides.offset(z, y, x));
  }
  TWINKERN_SHARED double operator()(const Site& site) const {
    return (*this)(site.i[0], site.i[1], site.i[2]);
  }
};

/// Finds max |value| twice: with NaN ranked above infinity, and with NaN left out.
struct Extremes {
  Given values;

  TWINKERN_SHARED Maxima<2> operator()(Index z, Index y, Index x) const {
    const double value = values(z, y, x);
    return {{abs_key(value), is_nan(value) ? 0 : abs_key(value)}};
  }
};

/// An array's shape or strides on the axes z, y and x.
Box as_box(const Shape& values, Index absent);
/// The array must be on the executor's device.
Given given(const ConstArrayView& view);

/// max |value|, which is infinite or NaN if any value is.
double greatest_magnitude_in(Executor& executor, const ConstArrayView& view);
/// Refuses values that are not finite, and returns max |value|.
double check_finite(Executor& executor, const char* argument, const ConstArrayView& view);

void check_fixed(Executor& executor, const ConstArrayView& fixed);

}  // namespace twinkern::jobs::poisson

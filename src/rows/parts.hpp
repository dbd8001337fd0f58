/// Complex rows as twice as many real ones.
#pragma once

#include "exec/map.hpp"

namespace twinkern::jobs::rows {

/// With a last axis for the two parts, if it is complex. Not for an array in a Store.
template <class Void>
BasicView<Void> in_parts(BasicView<Void> view) {
  if (!is_complex_type(view.dtype)) return view;
  view.dtype = floating_type(needs_double(view.dtype));
  for (Index& stride : view.strides) stride *= 2;
  view.shape.push_back(2);
  view.strides.push_back(1);
  return view;
}

/// Makes both parts of a sample NaN if either is.
struct SpreadGaps {
  void* data;
  bool is_double;
  Index pitch = 0, step = 2, imaginary = 1;  ///< In real numbers.

  template <class T>
  TWINKERN_SHARED void spread(T* real) const {
    if (is_nan(real[0]) || is_nan(real[imaginary])) real[0] = real[imaginary] = static_cast<T>(not_a_number);
  }

  TWINKERN_SHARED void operator()(Index /*z*/, Index y, Index x) const {
    const Index at = y * pitch + x * step;
    is_double ? spread(static_cast<double*>(data) + at) : spread(static_cast<float*>(data) + at);
  }
};

}  // namespace twinkern::jobs::rows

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

/// Makes both parts of a sample NaN if either is, in a dense array.
struct SpreadGaps {
  void* data;
  bool is_double;

  template <class T>
  static TWINKERN_SHARED void spread(Complex<T>& sample) {
    if (is_nan(sample)) sample.re = sample.im = static_cast<T>(not_a_number);
  }

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index i) const {
    is_double ? spread(static_cast<Complex<double>*>(data)[i]) : spread(static_cast<Complex<float>*>(data)[i]);
  }
};

}  // namespace twinkern::jobs::rows

/// The checked input of a call on rows.
#pragma once

#include "rows/passes.hpp"

namespace twinkern::jobs::rows {

/// Counted from 0. Refuses an axis that x does not have.
int checked_axis(const char* operation, const ConstArrayView& x, int axis);

struct Input {
  Input(const char* name, const ConstArrayView& view, int requested_axis, bool skipna);

  Index length() const { return x.shape[axis]; }
  DType floating() const { return floating_type(needs_double(x.dtype), is_complex_type(x.dtype)); }
  ArraySpec per_row(DType dtype) const;
  ArraySpec per_element() const { return dense_spec(operation, x.shape, floating(), x.strides); }
  Stretch stretch(const ArrayView& out) const { return {x, out, axis, 0, length(), skip_nan}; }

  /// Calls `compute` on all rows from `first` up to `last`, a block at a time. Either result may be absent.
  void in_blocks(Executor& executor, Index first, Index last, const ArrayView* out, const ArrayView* results,
                 const std::function<void(Pass&)>& compute) const;

  const char* operation;
  const ConstArrayView& x;
  int axis;
  bool skip_nan;
};

/// That of a call which reads `x` once.
Workload workload_of(const ConstArrayView& x, const ConstArrayView& out,
                     const ConstArrayView* means = nullptr);

}  // namespace twinkern::jobs::rows

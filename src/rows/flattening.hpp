/// Makes the axes of a reduction into one, whose elements are in C order whatever the layout in memory.
#pragma once

#include "exec/pipeline.hpp"
#include "twinkern/rows.hpp"

namespace twinkern::jobs::rows {

class Flattening {
 public:
  /// Checks x and the axes. If `any_order`, the result does not depend on the order of a row's elements, and
  /// they are taken in that of the memory.
  Flattening(const char* operation, const ConstArrayView& x, const RowOptions& options, bool any_order);

  Index row_length() const { return length_; }
  /// Of the rows in the view that `rows` gives.
  int axis() const { return reduced_.size() == 1 ? reduced_[0] : static_cast<int>(kept_.size()); }
  ArraySpec result(DType dtype) const;

  /// Whether no strides describe the rows, so that their elements must be copied.
  bool gathers() const { return gathers_; }
  /// x with one axis in place of the reduced ones. Rows that are gathered may come from `store`.
  ConstArrayView rows(Executor& executor, Store& store) const;
  /// The result without the reduced axes. One that is in a Store is written through `store`.
  ArrayView without_reduced(Executor& executor, const ArrayView& result, Store& store) const;

  /// The most that is gathered on the host at a time, which keeps it in the cache.
  static constexpr Index gathered_bytes = 4 << 20;

 private:
  Shape of_kept(const Shape& per_axis) const;
  void gather(Executor& executor, const Shape& start, const ArrayView& piece) const;

  const char* operation_;
  const ConstArrayView& x_;
  ReducedAxes::Numbers kept_, reduced_;
  Index length_ = 1, step_ = 1;
  bool keepdims_, gathers_ = false;
};

}  // namespace twinkern::jobs::rows

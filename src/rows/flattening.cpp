#include "rows/flattening.hpp"

#include <algorithm>

#include "base/errors.hpp"
#include "rows/input.hpp"

namespace twinkern::jobs::rows {

Flattening::Flattening(const char* operation, const ConstArrayView& x, const RowOptions& options,
                       bool any_order)
    : operation_(operation), x_(x), keepdims_(options.keepdims) {
  check_view(operation, "x", x);
  const auto& numbers = options.axis.numbers;
  SmallVector<char, 8> chosen(x.rank(), numbers ? 0 : 1);
  for (std::size_t i = 0; numbers && i < numbers->size(); ++i) {
    const int axis = checked_axis(operation, x, (*numbers)[i]);
    if (chosen[axis]++ != 0) bad_value(operation, "axis names axis ", axis, " twice; give each once");
  }
  for (int axis = 0; axis < x.rank(); ++axis) (chosen[axis] != 0 ? reduced_ : kept_).push_back(axis);
  if (any_order)
    std::ranges::sort(reduced_, std::greater(), [&](int axis) { return std::abs(x.strides[axis]); });

  for (auto axis = reduced_.rbegin(); axis != reduced_.rend(); ++axis) {
    if (x.shape[*axis] == 1) continue;
    if (length_ == 1) step_ = x.strides[*axis];
    gathers_ = gathers_ || x.strides[*axis] != step_ * length_;
    length_ *= x.shape[*axis];
  }
  if (x.memory == Memory::stored) gathers_ = reduced_.size() != 1;
}

Shape Flattening::of_kept(const Shape& per_axis) const {
  Shape values;
  for (const int axis : kept_) values.push_back(per_axis[axis]);
  return values;
}

ArraySpec Flattening::result(DType dtype) const {
  if (!keepdims_) return dense_spec(operation_, of_kept(x_.shape), dtype, of_kept(x_.strides));
  Shape shape = x_.shape;
  for (const int axis : reduced_) shape[axis] = 1;
  return dense_spec(operation_, shape, dtype, x_.strides);
}

/// A stretch of the rows is a few boxes of x: each time, the largest that starts where the last one ended.
void Flattening::gather(Executor& executor, const Shape& start, const ArrayView& piece) const {
  Region box{x_.shape, x_.shape};
  ArrayView to = piece;
  to.strides = x_.strides;
  for (std::size_t i = 0; i < kept_.size(); ++i) {
    box.start[kept_[i]] = start[i];
    box.shape[kept_[i]] = piece.shape[i];
    to.strides[kept_[i]] = piece.strides[i];
  }
  for (Index done = 0; done < piece.shape.back();) {
    const Index position = start.back() + done;
    const Index left = piece.shape.back() - done;
    Index weight = 1;  // Elements of a row in one step along the axis.
    Index size = 1;
    for (auto axis = reduced_.rbegin(); axis != reduced_.rend(); weight *= x_.shape[*axis++]) {
      box.start[*axis] = position / weight % x_.shape[*axis];
      box.shape[*axis] = size == weight ? min(left / weight, x_.shape[*axis] - box.start[*axis]) : 1;
      to.strides[*axis] = weight * piece.strides.back();
      size *= box.shape[*axis];
    }
    to.data = advance(piece.data, piece.dtype, done * piece.strides.back());
    to.shape = box.shape;
    read_region(executor, x_, box, to);
    done += size;
  }
}

ConstArrayView Flattening::rows(Executor& executor, Store& store) const {
  if (reduced_.size() == 1) return x_;
  ConstArrayView flat{x_.data, x_.dtype, of_kept(x_.shape), of_kept(x_.strides), x_.memory, x_.gpu};
  flat.shape.push_back(length_);
  flat.strides.push_back(step_);
  if (!gathers_) return flat;
  const bool small =
      !executor.on_gpu() && x_.memory == Memory::host && x_.size() * size_of(x_.dtype) <= gathered_bytes;
  if (small || x_.memory == Memory::gpu || x_.size() == 0) {
    const ArrayView whole = executor.temporary(flat.shape, flat.dtype, flat.strides);
    gather(executor, Shape(flat.rank(), 0), whole);
    return whole;
  }
  store.read = [this, &executor](const Shape& start, const ArrayView& piece) {
    gather(executor, start, piece);
  };
  store.chunks = of_kept(grain_of(x_));
  store.chunks.push_back(1);
  return {&store, flat.dtype, flat.shape, dense_strides(flat.shape, flat.strides), Memory::stored};
}

ArrayView Flattening::without_reduced(Executor& executor, const ArrayView& result, Store& store) const {
  if (!keepdims_) return result;
  ArrayView bare{result.data,   result.dtype, of_kept(result.shape), of_kept(result.strides),
                 result.memory, result.gpu};
  if (result.memory != Memory::stored) return bare;
  store.write = [this, &executor, &result](const Shape& start, const ConstArrayView& piece) {
    Shape first(result.rank(), 0);
    ConstArrayView padded{piece.data, piece.dtype, Shape(result.rank(), 1), first, piece.memory};
    for (std::size_t i = 0; i < kept_.size(); ++i) {
      first[kept_[i]] = start[i];
      padded.shape[kept_[i]] = piece.shape[i];
      padded.strides[kept_[i]] = piece.strides[i];
    }
    write_region(executor, padded, result, {first, padded.shape});
  };
  bare.data = &store;
  return bare;
}

}  // namespace twinkern::jobs::rows

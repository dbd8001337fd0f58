/// What dense and sparse products share: their vectors on the device, and their batch.
#pragma once

#include "reduce/product.hpp"
#include "reduce/row_blocks.hpp"
#include "twinkern/gemv.hpp"

namespace twinkern::jobs::gemv {

inline std::complex<double> beta_of(const GemvOptions& options) { return options.beta.value_or(0); }

/// The y that is to be read, or a view with no axes.
const ConstArrayView& added_vector(const GemvOptions& options);
/// Refuses an output that shares memory with x, or with y unless it is y.
void check_apart_from_vectors(const ConstArrayView& out, const ConstArrayView& x, const GemvOptions& options);

/// Widens `batch` to cover the axes of `view` before its last `own` ones. Returns whether they broadcast.
bool broadcast_into(Shape& batch, const ConstArrayView& view, int own);

template <class Void>
Shape batch_strides(const Shape& batch, const BasicView<Void>& view, int own) {
  Shape strides(batch.size(), 0);
  const int skipped = static_cast<int>(batch.size()) - (view.rank() - own);
  for (int axis = 0; axis < view.rank() - own; ++axis) {
    if (view.shape[axis] != 1) strides[skipped + axis] = view.strides[axis];
  }
  return strides;
}

/// On the device, and of that type: the view itself, or else `copy`.
const ConstArrayView& promoted(Executor& executor, const ConstArrayView& view, DType dtype,
                               std::optional<ConstArrayView>& copy);
/// The same, and laid out as Product wants x.
const ConstArrayView& as_weights(Executor& executor, const ConstArrayView& x, DType dtype,
                                 std::optional<ConstArrayView>& copy);

/// Checks the vectors against a's shape, and gives the result's shape and type.
ArraySpec product_spec(const ConstArrayView& a, const ConstArrayView& x, const GemvOptions& options);

/// The dense product. `y` has no axes if it is not to be read. `out` is on the device.
void multiply(Executor& executor, const ConstArrayView& a, const ConstArrayView& x, const ConstArrayView& y,
              const ArrayView& out, const GemvOptions& options, Carry* carry = nullptr);

/// Calls `f(RowSet, Product<T>)` until the batch is covered. All views are on the executor's device and hold
/// T. `y` has no axes if it is not to be read.
template <class T, class F>
void for_each_product(const ConstArrayView& a, const ConstArrayView& x, const ConstArrayView& y,
                      const ArrayView& out, const GemvOptions& options, const F& f) {
  const bool adds = y.rank() > 0;
  Axes axes;
  Axis outer;
  if (out.rank() > 1) {
    const Shape batch(out.shape.begin(), out.shape.end() - 1);
    const Shape strides[] = {batch_strides(batch, a, 2), batch_strides(batch, x, 1),
                             batch_strides(batch, y, 1), batch_strides(batch, out, 1)};
    axes = merged_axes(batch, {&strides[0], &strides[1], &strides[2], &strides[3]});
    outer = take_longest_axis(axes);
  }
  const Axis inner{out.shape.back(), {a.strides[a.rank() - 2]}};
  const Index length = a.shape.back();
  const RowSet rows{length, inner.extent, outer.extent, runs_across(inner, a.strides.back(), length)};
  const auto scalar = [](std::complex<double> z) {
    return convert<Unpacked<T>>(Complex<double>{z.real(), z.imag()});
  };

  for_each_position(axes, [&](const Axis::Strides& offsets) {
    f(rows, products::Product<T>{static_cast<const T*>(a.data) + offsets[0],
                                 {a.strides.back(), inner.strides[0], outer.strides[0]},
                                 static_cast<const T*>(x.data) + offsets[1],
                                 outer.strides[1],
                                 adds ? static_cast<const T*>(y.data) + offsets[2] : nullptr,
                                 {0, adds ? y.strides.back() : 0, outer.strides[2]},
                                 static_cast<T*>(out.data) + offsets[3],
                                 {0, out.strides.back(), outer.strides[3]},
                                 length == 0 ? Unpacked<T>{} : scalar(options.alpha),
                                 scalar(beta_of(options)),
                                 options.conjugate});
  });
}

}  // namespace twinkern::jobs::gemv

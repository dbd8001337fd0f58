#include "rows/input.hpp"

#include <numeric>

#include "base/errors.hpp"

namespace twinkern::jobs::rows {

int checked_axis(const char* operation, const ConstArrayView& x, int axis) {
  if (x.rank() == 0) bad_value(operation, "x is a scalar; it needs at least one axis");
  if (axis < -x.rank() || axis >= x.rank()) {
    bad_value(operation, "axis is ", axis, " but x is ", describe(x.shape), "; use ", -x.rank(), " to ",
              x.rank() - 1);
  }
  return axis < 0 ? axis + x.rank() : axis;
}

Input::Input(const char* name, const ConstArrayView& view, int requested_axis, bool skipna)
    : operation(name), x(view), skip_nan(skipna && !is_integer(view.dtype)) {
  check_view(operation, "x", x);
  axis = checked_axis(operation, x, requested_axis);
}

ArraySpec Input::per_row(DType dtype) const {
  return dense_spec(operation, without_axis(x.shape, axis), dtype, without_axis(x.strides, axis));
}

void Input::in_blocks(Executor& executor, Index first, Index last, const ArrayView* out,
                      const ArrayView* results, const std::function<void(Pass&)>& compute) const {
  std::vector<int> axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  std::vector<RowArray> arrays{{x, axes}};
  if (out != nullptr) arrays.push_back({*out, axes, true});
  axes.erase(axes.begin() + axis);
  if (results != nullptr) arrays.push_back({*results, axes, true});
  Shape shape = x.shape;
  shape[axis] = last - first;
  RowBlocks blocks(executor, shape, axis, first, arrays);
  blocks.for_each([&](const RowBlocks::Views& views) {
    Pass pass{views[0],
              axis,
              skip_nan,
              {},
              results != nullptr ? views.back() : ArrayView(),
              out != nullptr ? views[1] : ArrayView(),
              blocks.rows_are_whole() ? nullptr : &blocks};
    compute(pass);
  });
}

Workload workload_of(const ConstArrayView& x, const ConstArrayView& out, const ConstArrayView* means) {
  const double bytes = static_cast<double>(x.size()) * size_of(x.dtype);
  return {place_of(x), bytes, bytes / 1e10, 1, true, replay_obstacle({&x, &out, means})};
}

}  // namespace twinkern::jobs::rows

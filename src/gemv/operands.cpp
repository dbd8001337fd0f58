#include "gemv/operands.hpp"

namespace twinkern::jobs::gemv {

const ConstArrayView& added_vector(const GemvOptions& options) {
  static const ConstArrayView none;
  return options.y && beta_of(options) != 0.0 ? *options.y : none;
}

void check_apart_from_vectors(const ConstArrayView& out, const ConstArrayView& x,
                              const GemvOptions& options) {
  check_apart("gemv", "out", out, "x", x);
  if (options.y && !same_elements(out, *options.y)) check_apart("gemv", "out", out, "y", *options.y);
}

bool broadcast_into(Shape& batch, const ConstArrayView& view, int own) {
  const Shape leading(view.shape.begin(), view.shape.end() - own);
  if (leading.size() > batch.size()) batch.insert(batch.begin(), leading.size() - batch.size(), 1);
  auto extent = batch.end() - static_cast<std::ptrdiff_t>(leading.size());
  for (const Index wanted : leading) {
    if (*extent == 1) *extent = wanted;
    if (wanted != 1 && wanted != *extent) return false;
    ++extent;
  }
  return true;
}

const ConstArrayView& promoted(Executor& executor, const ConstArrayView& view, DType dtype,
                               std::optional<ConstArrayView>& copy) {
  if (view.dtype == dtype) return executor.holds(view) ? view : copy.emplace(executor.input(view));
  const ArrayView converted = executor.temporary(view.shape, dtype, view.strides);
  executor.copy(view, converted);
  return copy.emplace(converted);
}

const ConstArrayView& as_weights(Executor& executor, const ConstArrayView& x, DType dtype,
                                 std::optional<ConstArrayView>& copy) {
  bool ready = executor.holds(x) && x.dtype == dtype && x.strides.back() == 1;
  if (executor.on_gpu() && x.shape.back() > strands_per_chunk) {
    ready = ready && reinterpret_cast<std::uintptr_t>(x.data) % 16 == 0;
    for (int axis = 0; axis + 1 < x.rank(); ++axis) ready = ready && x.strides[axis] % 4 == 0;
  }
  if (ready) return x;
  Shape padded = x.shape;
  padded.back() = round_up(padded.back(), 4);
  ArrayView weights = executor.temporary(padded, dtype);
  weights.shape = x.shape;
  executor.copy(x, weights);
  return copy.emplace(weights);
}

}  // namespace twinkern::jobs::gemv

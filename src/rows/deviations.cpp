#include "rows/deviations.hpp"

#include "rows/cpu/planes.hpp"
#include "rows/parts.hpp"

namespace twinkern::jobs::rows {
namespace {

/// Calls `f(plane, offsets)` for planes that cover an array. The offsets are those of each plane's start in
/// the array, its working copy and its origins, and then the stride of the origins.
template <class F>
void for_each_plane(Executor& executor, const Shape& shape, int axis, const Shape& strides,
                    const Shape& of_copy, const Shape& of_origins, const F& f) {
  const Shape x = without_axis(strides, axis);
  const Shape copy = without_axis(of_copy, axis);
  Axes axes = merged_axes(without_axis(shape, axis), {&x, &copy, &of_origins});
  const Axis lines = take_axis(axes);
  const Index length = shape[axis];
  parallel_for(
      executor, count_positions(axes) * length,
      max<Index>(cpu::points_per_piece / lines.extent, chunk_length), [&](Index begin, Index end) {
        cpu::for_each_line(
            {1, count_positions(axes), length}, begin, end,
            [&](Index, Index position, Index first, Index last) {
              const Axis::Strides at = offsets_at(axes, position);
              f(Plane{lines.extent, last - first, lines.strides[0], strides[axis], lines.strides[1]},
                Axis::Strides{at[0] + first * strides[axis], at[1] + first, at[2], lines.strides[2]});
            });
      });
}

}  // namespace

double* numbers(Executor& executor, Index count) {
  return static_cast<double*>(executor.temporary({count}, DType::float64).data);
}

/// Rows start on cache lines, and an odd number of them apart, so that they fall into different sets of a
/// cache.
Vectors allocate_vectors(Executor& executor, Index sets, Index per_set, Index length) {
  const Index pitch = round_up(length, 8) | 8;
  return {numbers(executor, sets * per_set * pitch), pitch, per_set * pitch};
}

Deviations::Deviations(Executor& executor, const ConstArrayView& x, int axis, const ConstArrayView& origins,
                       bool skip_nan)
    : length(x.shape[axis]),
      count(in_parts(x).size() / length),
      rows(allocate_vectors(executor, count, 1, length)),
      axis_(axis),
      strides_(dense_strides(without_axis(x.shape, axis), without_axis(x.strides, axis))) {
  const bool complex = is_complex_type(x.dtype);
  for (Index& stride : strides_) stride *= rows.pitch * (complex ? 2 : 1);
  strides_.insert(strides_.begin() + axis, 1);
  if (complex) strides_.push_back(rows.pitch);
  const ConstArrayView real = in_parts(x);
  const AnySamples firsts{origins.data, real.dtype};
  Shape origin_strides = in_parts(origins).strides;

  if (executor.on_gpu() || firsts.are_long()) {
    origin_strides.insert(origin_strides.begin() + axis, 0);
    for_each_box(real.shape, {&real.strides, &origin_strides, &strides_},
                 [&](const Box& box, const BoxLayouts& at) {
                   map(executor, box,
                       LoadDeviations{{advance(real.data, real.dtype, at[0].offset), real.dtype},
                                      {advance(firsts.data, real.dtype, at[1].offset), real.dtype},
                                      at[0].strides,
                                      at[1].strides,
                                      rows.data + at[2].offset,
                                      at[2].strides});
                 });
  } else {
    const auto load = [&](const Plane& plane, const Axis::Strides& at) {
      widen(executor.instruction_set(), plane, advance(real.data, real.dtype, at[0]), real.dtype,
            rows.data + at[1]);
      cpu::with_instruction_set(executor.instruction_set(), [&]() TWINKERN_INLINED {
        for (Index line = 0; line < plane.lines; ++line) {
          const auto origin = bit_cast<double>(firsts.origin(at[2] + line * at[3]));
          double* values = rows.data + at[1] + line * plane.pitch;
          const Index samples = plane.count;
          TWINKERN_SIMD
          for (Index i = 0; i < samples; ++i) values[i] -= origin;
        }
      });
    };
    for_each_plane(executor, real.shape, axis, real.strides, strides_, origin_strides, load);
  }
  if (complex && skip_nan)
    map(executor, {1, count / 2, length}, SpreadGaps{rows.data, true, 2 * rows.pitch, 1, rows.pitch});
}

void Deviations::store(Executor& executor, const ArrayView& out) const {
  const ArrayView real = in_parts(out);
  if (executor.on_gpu())
    return executor.copy({rows.data, DType::float64, real.shape, strides_, Memory::gpu, real.gpu}, real);
  const Shape no_origins(real.rank() - 1, 0);
  for_each_plane(executor, real.shape, axis_, real.strides, strides_, no_origins,
                 [&](const Plane& plane, const Axis::Strides& at) {
                   narrow(executor.instruction_set(), plane, rows.data + at[1],
                          advance(real.data, real.dtype, at[0]), real.dtype == DType::float64);
                 });
}

}  // namespace twinkern::jobs::rows

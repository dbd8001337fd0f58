#include "rows/moving_mean.hpp"

#include "rows/kernels.hpp"
#include "rows/parts.hpp"
#include "rows/passes.hpp"

namespace twinkern::jobs::rows {

namespace {

/// Tiles start at multiples of group_length, and are at least 2 halos long, or 8 in the CPU's cache.
Tiles::Needs needs_of(Executor& executor, const Stretch& stretch, const Windows& windows, bool in_place,
                      bool copies) {
  const DType dtype = stretch.x.dtype;
  const bool cached = !executor.on_gpu() && stretch.x.memory == Memory::host;
  const Index length =
      in_place ? stretch.length() : (cached ? 8 : 2) * max<Index>(windows.halo(), group_length);
  // With its halo, a tile has up to twice its samples.
  const Index copied = copies ? 2 * size_of(dtype) : 0;
  if (executor.on_gpu() && executor.holds(stretch.x) && executor.holds(stretch.out))
    return {length, false, copied};
  const Index totals = Index{arrays_of_totals(needs_double(dtype), stretch.skip_nan)} * (windows.levels + 2);
  const Index bytes = copied + size_of(dtype) + (executor.on_gpu() ? 0 : 16) + totals;
  const bool across = axes_by_stride(stretch.x.strides).front() != stretch.axis;
  return {length, false, bytes, cached && across && length <= 1 << 21 ? 16 : 1};
}

}  // namespace

void remove_moving_mean(Executor& executor, const Stretch& stretch, Index window) {
  const int axis = stretch.axis;
  const Index length = stretch.length();
  // From this width on, every window covers the row.
  const Windows whole(min(window, 2 * length + 1), length, stretch.skip_nan && !is_integer(stretch.x.dtype));
  // In place, a tile would overwrite what its neighbours still have to read.
  const bool in_place = same_elements(stretch.x, stretch.out);
  const bool spreads = whole.skip_nan && is_complex_type(stretch.x.dtype);
  const Tiles tiles(executor, stretch, needs_of(executor, stretch, whole, in_place, in_place || spreads));

  const auto rewrite = [&](Executor& own, Index /*segment*/, const Region& tile) {
    Windows windows = whole;
    Region with_halo = tile;
    with_halo.start[axis] = windows.crop(tile.start[axis], tile.start[axis] + tile.shape[axis]);
    with_halo.shape[axis] = windows.length;
    const ArrayView copy = in_place || spreads ? tiles.copy(own, with_halo) : ArrayView();
    if (spreads) map(own, {1, 1, copy.size()}, SpreadGaps{copy.data, needs_double(copy.dtype)});
    const ConstArrayView x =
        in_parts(in_place || spreads ? ConstArrayView(copy) : tiles.read(own, with_halo));
    tiles.write(own, tile, [&](const ArrayView& out) {
      for_each_slab({x, axis, false, {}, {}, in_parts(out)}, length, 0, nullptr, [&](const auto& slab) {
        const AnyRows rows = any_rows(x.dtype, slab);
        on_device(
            own, [&](auto& e) { remove_moving_mean_on_cpu(e, rows, windows); },
            [&](auto& e) { remove_moving_mean_on_gpu(e, rows, windows); });
      });
    });
  };
  tiles.for_each_group(executor, [&](Executor& own, Index /*number*/, const Region& group) {
    tiles.for_each_segment(own, group, rewrite);
  });
}

}  // namespace twinkern::jobs::rows

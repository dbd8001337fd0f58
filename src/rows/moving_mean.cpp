#include "rows/cpu/moving_mean.hpp"

#include "rows/kernels.hpp"
#include "rows/passes.hpp"

namespace twinkern::jobs::rows {

namespace {

constexpr int lanes = 16;

/// The lanes are neighbouring rows or, where rows are few or lie along the memory, successive anchors. A last
/// set of lanes overlaps the one before, and writes the same results again.
template <class T>
TWINKERN_SHARED void rewrite_on_cpu(const MovingMeanRemoval<T> removal, const RowSet& rows) {
  const Index width = removal.width;
  const Index begin = removal.anchor_of(removal.first);
  const Index end = removal.anchor_of(removal.last - 1) + 1;
  // The anchors whose windows are all whole, and all in this tile.
  const Index whole_begin = max<Index>(ceil_div(removal.first + removal.after(), width), 1);
  const Index whole_end = min(ceil_div(removal.last - removal.before(), width), removal.length / width);
  const bool in_lanes = !is_complex<T> && !removal.skip_nan;
  const bool by_rows = in_lanes && rows.inner >= lanes && (rows.across || whole_end - whole_begin < lanes);
  const bool by_anchors = in_lanes && !by_rows && whole_end - whole_begin >= lanes;
  const RowStrides in = removal.samples.strides;
  const RowStrides out = removal.out.strides;

  for (Index outer = 0; outer < rows.outer; ++outer) {
    for (Index row = 0; row < rows.inner; row += by_rows ? lanes : 1) {
      for (Index number = begin; number < end;) {
        const bool whole = by_anchors && number >= whole_begin && number < whole_end;
        if (!by_rows && !whole) {
          removal.rewrite_one(outer, row, number++ * width);
        } else if constexpr (!is_complex<T>) {
          const Index inner = by_rows ? min(row, rows.inner - lanes) : row;
          number = whole ? min(number + lanes, whole_end) : number + 1;
          const Index anchor = (number - (whole ? lanes : 1)) * width;
          if (by_rows && in.inner == 1 && out.inner == 1) {
            removal.template rewrite<lanes, false>(outer, inner, anchor, 1, 1);
          } else {
            removal.template rewrite<lanes, false>(outer, inner, anchor, whole ? width * in.step : in.inner,
                                                   whole ? width * out.step : out.inner);
          }
        }
      }
    }
  }
}

/// Tiles that fill the lanes in one of those two ways.
Tiles::Needs needs_of(const Stretch& stretch, Index width, bool in_place, bool on_gpu) {
  const Index bytes =
      size_of(floating_type(true, is_complex_type(stretch.x.dtype))) + 2 * size_of(stretch.x.dtype);
  if (on_gpu) return {in_place ? stretch.length() : width, false, in_place ? size_of(stretch.x.dtype) : 0};
  if (stretch.x.memory != Memory::host) return {in_place ? stretch.length() : width, false, bytes};
  if (in_place) return {stretch.length(), false, bytes};
  const bool across = axes_by_stride(stretch.x.strides).front() != stretch.axis;
  const bool has_rows = stretch.x.size() / stretch.length() >= lanes;
  if (has_rows && (across || stretch.length() < (lanes + 2) * width)) return {width, false, bytes, lanes};
  return {width <= (1 << 14) ? (lanes + 1) * width : width, false, bytes};
}

}  // namespace

void remove_moving_mean(Executor& executor, const Stretch& stretch, Index window) {
  const int axis = stretch.axis;
  const Index length = stretch.length();
  const Index width = min(window, 2 * length + 1);  // From here on, every window covers the row.
  // In place, a tile would overwrite what its neighbours still have to read.
  const bool in_place = same_elements(stretch.x, stretch.out);
  const Tiles tiles(executor, stretch, needs_of(stretch, width, in_place, executor.on_gpu()));

  const auto rewrite = [&](Executor& own, Index /*segment*/, const Region& tile) {
    const Index first = tile.start[axis];
    const Index last = first + tile.shape[axis];
    Region with_halo = tile;
    with_halo.start[axis] = max<Index>(first - width, 0);
    with_halo.shape[axis] = min(last + width, length) - with_halo.start[axis];
    const ConstArrayView x =
        in_place ? ConstArrayView(tiles.copy(own, with_halo)) : tiles.read(own, with_halo);
    const Windows windows{width, length, with_halo.start[axis], first, last, stretch.skip_nan};
    tiles.write(own, tile, [&](const ArrayView& out) {
      for_each_slab({x, axis, stretch.skip_nan, {}, {}, out}, length, first, nullptr,
                    [&]<class T>(const Slab<T>& slab) {
                      const auto on_cpu = [&](Executor& e) {
                        const Index sums = min(out.size(), lanes * width);
                        const auto backward = e.scratch<Wide<T>>(sums + sums / group_length + 2 * lanes);
                        const MovingMeanRemoval<T> removal{windows, slab.samples, slab.out, backward.get(),
                                                           backward.get() + sums};
                        cpu::with_instruction_set(e.instruction_set(), [&]() TWINKERN_INLINED {
                          rewrite_on_cpu(removal, slab.rows);
                        });
                      };
                      on_device(own, on_cpu, [&](auto& e) {
                        remove_moving_mean_on_gpu(e, any_rows(x.dtype, slab), windows);
                      });
                    });
    });
  };
  tiles.for_each_group(executor, [&](Executor& own, Index /*number*/, const Region& group) {
    tiles.for_each_segment(own, group, rewrite);
  });
}

}  // namespace twinkern::jobs::rows

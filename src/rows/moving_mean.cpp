#include "rows/moving_mean.hpp"

#include "exec/map.hpp"
#include "rows/passes.hpp"

namespace twinkern::jobs::rows {

void remove_moving_mean(Executor& executor, const Stretch& stretch, Index window) {
  const int axis = stretch.axis;
  const Index length = stretch.length();
  const Index width = min(window, 2 * length + 1);  // From here on, every window covers the row.
  const DType wide = floating_type(true, is_complex_type(stretch.x.dtype));
  // In place, a tile would overwrite what its neighbours still have to read.
  const bool in_place = same_elements(stretch.x, stretch.out);
  const Tiles tiles(executor, stretch,
                    {in_place ? length : width, false, size_of(wide) + 2 * size_of(stretch.x.dtype)});

  const auto rewrite = [&](Executor& own, Index /*segment*/, const Region& tile) {
    const Index first = tile.start[axis];
    const Index last = first + tile.shape[axis];
    Region with_halo = tile;
    with_halo.start[axis] = max<Index>(first - width, 0);
    with_halo.shape[axis] = min(last + width, length) - with_halo.start[axis];
    const ConstArrayView x =
        in_place ? ConstArrayView(tiles.copy(own, with_halo)) : tiles.read(own, with_halo);
    const ArrayView sums = own.temporary(tile.shape, wide, x.strides);
    const ArrayView sums_by_row{sums.data, wide, without_axis(sums.shape, axis),
                                without_axis(sums.strides, axis), sums.memory};
    tiles.write(own, tile, [&](const ArrayView& out) {
      const Pass pass{x, axis, stretch.skip_nan, {}, sums_by_row, out};
      for_each_slab(pass, length, first, nullptr, [&]<class T>(const Slab<T>& slab) {
        const RowSet& rows = slab.rows;
        MovingMeanRemoval<T> removal{slab.samples,     with_halo.start[axis], first,    last,        width,
                                     stretch.skip_nan, rows.across,           slab.out, slab.results};
        removal.backward_sums.strides.step = sums.strides[axis];
        const Index anchors = removal.anchor_of(last - 1) - removal.anchor_of(first) + 1;
        map(own, rows.across ? Box{rows.outer, anchors, rows.inner} : Box{rows.outer, rows.inner, anchors},
            removal);
      });
    });
  };
  tiles.for_each_group(executor, [&](Executor& own, Index /*number*/, const Region& group) {
    tiles.for_each_segment(own, group, rewrite);
  });
}

}  // namespace twinkern::jobs::rows

#include "rows/tiles.hpp"

#include <algorithm>

#include "exec/parallel.hpp"

namespace twinkern::jobs::rows {
namespace {

/// In float64 they take a quarter of an L2 cache of 1 MiB.
constexpr Index cached_samples = 1 << 15;
/// Rows are cut to about this length before groups are narrowed, so that a tile's rows share what depends on
/// time.
constexpr Index cached_length = 1 << 13;
constexpr Index enough_on_gpu = 256 << 20;

void run_tasks(Executor& executor, Index count, bool side_by_side,
               const std::function<void(Executor&, Index)>& task) {
  if (side_by_side) {
    return parallel_for(executor, count, 1, [&](Index number, Index /*end*/) {
      Executor alone = executor.single_threaded();
      task(alone, number);
    });
  }
  for (Index number = 0; number < count; ++number) {
    const Executor::Stage stage(executor, static_cast<double>(number), static_cast<double>(count));
    const Executor::Scope temporaries(executor);
    executor.report(0);
    task(executor, number);
  }
}

}  // namespace

Tiles::Tiles(Executor& executor, const Stretch& stretch, const Needs& needs)
    : stretch_(stretch),
      segments_(1),
      cached_(!executor.on_gpu() && stretch.x.memory == Memory::host && stretch.out.memory == Memory::host) {
  const int axis = stretch.axis;
  const ConstArrayView out = stretch.out;
  groups_.whole = stretch.x.shape;
  groups_.whole[axis] = stretch.length();
  groups_.piece = groups_.whole;

  segment_length_ = stretch.length();
  if (needs.working_bytes == 0 && executor.holds(stretch.x) && executor.holds(out)) return;

  const Index bytes = needs.working_bytes + size_of(stretch.x.dtype) + size_of(out.dtype);
  const Index most =
      cached_ ? cached_samples : piece_budget(executor, {&stretch.x, &out}, enough_on_gpu) / bytes;
  const auto fits = [&](const Shape& piece) {
    return dense_bytes(executor.operation(), piece, DType::uint8) <= most;
  };
  const auto next = [&](const std::vector<int>& axes) -> std::size_t {
    const auto found = std::ranges::find(axes, axis);
    if (!cached_ || found == axes.end()) return 0;
    return groups_.piece[axis] > max(cached_length, 8 * needs.least_length) ? found - axes.begin() : 0;
  };
  const auto order = axes_by_stride(stretch.x.strides);
  // Whole chunks of a Store are tried first.
  for (Shape least : {grain_of(stretch.x), Shape(stretch.x.rank(), 1)}) {
    if (cached_ && least.size() > 1) least[order[order[0] == axis ? 1 : 0]] = needs.least_rows;
    least[axis] = needs.least_length;
    if (groups_.shrink(stretch.x.strides, least, needs.binary ? axis : -1, fits, next)) break;
  }
  segment_length_ = groups_.piece[axis];
  segments_ = ceil_div(stretch.length(), segment_length_);
  groups_.piece[axis] = stretch.length();
}

void Tiles::for_each_group(Executor& executor, const Work& work) const {
  const Index count = groups_.count();
  run_tasks(executor, count, cached_ && count > 1 && count >= segments_, [&](Executor& own, Index number) {
    Region group = groups_.region(number);
    group.start[stretch_.axis] = stretch_.first;
    work(own, number, group);
  });
}

void Tiles::for_each_segment(Executor& executor, const Region& group, const Work& work) const {
  run_tasks(executor, segments_, cached_ && segments_ > 1, [&](Executor& own, Index number) {
    Region tile = group;
    tile.start[stretch_.axis] += number * segment_length_;
    tile.shape[stretch_.axis] = min(segment_length_, stretch_.last - tile.start[stretch_.axis]);
    work(own, number, tile);
  });
}

ConstArrayView Tiles::read(Executor& executor, const Region& region) const {
  return executor.holds(stretch_.x) ? part_of(stretch_.x, region) : ConstArrayView(copy(executor, region));
}

ArrayView Tiles::copy(Executor& executor, const Region& region) const {
  ArrayView copied = executor.temporary(region.shape, stretch_.x.dtype, stretch_.x.strides);
  read_region(executor, stretch_.x, region, copied);
  return copied;
}

void Tiles::write(Executor& executor, const Region& region,
                  const std::function<void(const ArrayView&)>& fill) const {
  const ArrayView& out = stretch_.out;
  if (executor.holds(out)) return fill(executor.output(part_of(out, region)));
  const ArrayView staged = executor.temporary(region.shape, out.dtype, out.strides);
  fill(staged);
  executor.commit();
  write_region(executor, staged, out, region);
}

}  // namespace twinkern::jobs::rows

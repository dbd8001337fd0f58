#include "reduce/row_blocks.hpp"

#include <algorithm>

namespace twinkern {
namespace {

constexpr Index enough_on_gpu = 80 << 20;
/// A piece may be a strip of a file or of memory as long as it is read in runs of so many bytes.
constexpr Index least_run_bytes = 16 << 10;
/// For the sums and the origin of a row.
constexpr Index bytes_per_row = 32;

}  // namespace

RowBlocks::RowBlocks(Executor& executor, const Shape& shape, int axis, Index first,
                     std::vector<RowArray> arrays)
    : executor_(executor), axis_(axis), first_(first), arrays_(std::move(arrays)), blocks_{shape, shape} {
  plan(blocks_);
  segment_length_ = blocks_.piece[axis];
  if (segment_length_ == shape[axis]) return;
  Shape room = blocks_.piece;
  room[axis] += shape[axis] % segment_length_ <= strands_per_chunk && shape[axis] % segment_length_ > 0
                    ? strands_per_chunk
                    : 0;
  segments_.emplace(executor, flows(room, true));
  blocks_.piece[axis] = shape[axis];
}

void RowBlocks::plan(PieceGrid& grid) const {
  const RowArray& main = arrays_.front();
  const ConstArrayView* stored = &main.view;
  for (const RowArray& array : arrays_) stored = array.view.memory == Memory::stored ? &array.view : stored;
  const Index budget = piece_budget(executor_, {stored}, enough_on_gpu);
  const auto fits = [&](const Shape& piece) {
    Index bytes =
        dense_bytes(executor_.operation(), without_axis(piece, axis_), DType::uint8) * bytes_per_row;
    for (const RowArray& array : arrays_) {
      const Index elements =
          dense_bytes(executor_.operation(), region_in(array, {piece, piece}).shape, DType::uint8);
      bytes += elements * (size_of(array.view.dtype) + array.working_bytes);
    }
    return bytes <= budget;
  };
  Shape strides(grid.whole.size(), 0);
  Shape grain(grid.whole.size(), 1);
  for (int own = 0; own < main.view.rank(); ++own) {
    strides[main.axes[own]] = main.view.strides[own];
    grain[main.axes[own]] = grain_of(main.view)[own];
  }

  // Whole rows are read once, so they are tried first.
  Shape least = grain;
  const int fastest = main.axes[axes_by_stride(main.view.strides).front()];
  if (grain[fastest] == 1) least[fastest] = least_run_bytes / size_of(main.view.dtype);
  least[axis_] = grid.whole[axis_];
  if (grid.shrink(strides, least, axis_, fits)) return;
  grid.piece = grid.whole;
  grain[axis_] = power_of_two_above(max<Index>(grain[axis_], chunk_length));
  if (grid.shrink(strides, grain, axis_, fits)) return;
  std::ranges::fill(least, 1);
  least[axis_] = chunk_length;
  grid.shrink(strides, least, axis_, fits);
}

bool RowBlocks::lies_along(const RowArray& array) const { return std::ranges::count(array.axes, axis_) > 0; }

Region RowBlocks::region_in(const RowArray& array, const Region& region) const {
  Region own;
  for (int i = 0; i < array.view.rank(); ++i) {
    const bool broadcast = array.view.shape[i] == 1;
    own.start.push_back(broadcast ? 0 : region.start[array.axes[i]] + (array.axes[i] == axis_ ? first_ : 0));
    own.shape.push_back(broadcast ? 1 : region.shape[array.axes[i]]);
  }
  return own;
}

std::vector<Region> RowBlocks::regions(const Region& region, bool of_segments) const {
  std::vector<Region> found;
  for (const RowArray& array : arrays_) {
    if ((segment_length_ < blocks_.whole[axis_] && lies_along(array)) == of_segments)
      found.push_back(region_in(array, region));
  }
  return found;
}

std::vector<Flow> RowBlocks::flows(const Shape& room, bool of_segments) const {
  std::vector<Flow> found;
  for (const RowArray& array : arrays_) {
    if ((segment_length_ < blocks_.whole[axis_] && lies_along(array)) == of_segments)
      found.push_back({array.view, region_in(array, {room, room}).shape, array.written});
  }
  return found;
}

/// Puts the views from one of the two pipelines among those of the block.
RowBlocks::Views RowBlocks::joined(const Views& views, bool of_segments) const {
  Views all = views_;
  auto next = views.begin();
  for (std::size_t i = 0; i < arrays_.size(); ++i) {
    if ((segments_ && lies_along(arrays_[i])) == of_segments) all[i] = *next++;
  }
  return all;
}

void RowBlocks::for_each(const std::function<void(const Views&)>& work) {
  const auto regions_of = [&](Index number) { return regions(blocks_.region(number), false); };
  Pipeline(executor_, flows(blocks_.piece, false))
      .run(blocks_.count(), regions_of, [&](Index number, const Views& views) {
        block_ = blocks_.region(number);
        views_.clear();
        for (const RowArray& array : arrays_)
          views_.emplace_back(nullptr, array.view.dtype, region_in(array, block_).shape, array.view.strides,
                              executor_.memory());
        views_ = joined(views, false);
        work(views_);
      });
}

void RowBlocks::pass(bool rewrites, const Work& work) {
  if (!segments_) return work(views_, 0, nullptr);
  Carry carry;
  const Index length = blocks_.whole[axis_];
  const auto run = [&](Index count, Index last_end, bool finishing) {
    const auto regions_of = [&](Index number) {
      Region region = block_;
      region.start[axis_] = number * segment_length_;
      region.shape[axis_] = number + 1 == count ? last_end - region.start[axis_] : segment_length_;
      return regions(region, true);
    };
    const auto compute = [&](Index number, const Views& views) {
      finishing ? carry.start_finishing() : carry.start_segment(number, number + 1 == count);
      work(joined(views, true), number * segment_length_, &carry);
    };
    const Executor::Stage stage(executor_, finishing ? 1 : 0, rewrites || finishing ? 2 : 1);
    segments_->run(count, regions_of, compute, finishing && rewrites);
  };
  run(ceil_div(length, segment_length_), length, false);
  // The kernels that finish need more than 128 elements, so a shorter end joins the segment before it.
  rewrites ? run(ceil_div(length - strands_per_chunk, segment_length_), length, true)
           : run(1, chunk_length, true);
}

ConstArrayView RowBlocks::first_samples() const {
  const RowArray& main = arrays_.front();
  Region region = region_in(main, block_);
  region.shape[axis_] = 1;
  ArrayView samples = executor_.temporary(region.shape, main.view.dtype, main.view.strides);
  read_region(executor_, main.view, region, samples);
  return samples;
}

}  // namespace twinkern

#include "exec/pipeline.hpp"

#include <algorithm>

namespace twinkern {
namespace {

/// Up to this in each array, one copy of the whole is as fast as pieces.
constexpr Index least_streamed_bytes = 16 << 20;

const Store& store_of(const ConstArrayView& view) { return *static_cast<const Store*>(view.data); }

ArrayView writable(const ConstArrayView& view) {
  return {const_cast<void*>(view.data), view.dtype, view.shape, view.strides, view.memory, view.gpu};
}

bool any_stored(std::initializer_list<const ConstArrayView*> arrays) {
  return std::ranges::any_of(arrays,
                             [](const ConstArrayView* view) { return view->memory == Memory::stored; });
}

}  // namespace

void read_region(Executor& executor, const ConstArrayView& whole, const Region& region, const ArrayView& to) {
  if (to.size() == 0) return;
  for (int axis = 0; axis < whole.rank(); ++axis) {
    const Index extent = whole.shape[axis];
    if (region.start[axis] >= 0 && region.start[axis] + region.shape[axis] <= extent) continue;
    Region part = region;
    for (Index done = 0; done < region.shape[axis]; done += part.shape[axis]) {
      part.start[axis] = ((region.start[axis] + done) % extent + extent) % extent;
      part.shape[axis] = min(region.shape[axis] - done, extent - part.start[axis]);
      read_region(executor, whole, part, slice(to, axis, done, done + part.shape[axis]));
    }
    return;
  }
  if (whole.memory != Memory::stored) return executor.copy(part_of(whole, region), to);
  if (to.memory == Memory::host && to.dtype == whole.dtype) return store_of(whole).read(region.start, to);
  const Array between(region.shape, whole.dtype, Memory::host, {}, whole.strides);
  store_of(whole).read(region.start, between.view());
  executor.copy(between, to);
}

void write_region(Executor& executor, const ConstArrayView& from, const ArrayView& whole,
                  const Region& region) {
  if (whole.memory != Memory::stored) return executor.copy(from, part_of(whole, region));
  if (from.memory == Memory::host && from.dtype == whole.dtype)
    return store_of(whole).write(region.start, from);
  const Array between(region.shape, whole.dtype, Memory::host, {}, whole.strides);
  executor.copy(from, between.view());
  store_of(whole).write(region.start, between);
}

bool wants_pieces(Executor& executor, std::initializer_list<const ConstArrayView*> arrays) {
  const ConstArrayView& main = **arrays.begin();
  if ((main.memory == executor.memory() && !any_stored(arrays)) || main.size() == 0) return false;
  Index bytes = 0;
  for (const ConstArrayView* view : arrays) {
    if (view->memory != executor.memory()) bytes = max(bytes, view->size() * size_of(view->dtype));
  }
  return any_stored(arrays) ||
         (executor.on_gpu() &&
          bytes > min(least_streamed_bytes, executor.gpu().properties().memory_bytes / 16));
}

Index piece_budget(Executor& executor, std::initializer_list<const ConstArrayView*> arrays,
                   Index enough_on_gpu) {
  // There are two sets of buffers on the way to a card, and a Store may copy what it is given.
  const Index on_host =
      any_stored(arrays) ? executor.context().piece_bytes / (executor.on_gpu() ? 4 : 3) : INT64_MAX;
  return executor.on_gpu() ? std::min({on_host, enough_on_gpu, executor.gpu().properties().memory_bytes / 4})
                           : on_host;
}

Index PieceGrid::count() const {
  Index count = 1;
  for (std::size_t axis = 0; axis < whole.size(); ++axis) count *= ceil_div(whole[axis], piece[axis]);
  return count;
}

Region PieceGrid::region(Index number) const {
  Region region{whole, piece};
  for (std::size_t axis = whole.size(); axis-- > 0;) {
    const Index pieces = ceil_div(whole[axis], piece[axis]);
    region.start[axis] = number % pieces * piece[axis];
    region.shape[axis] = min(piece[axis], whole[axis] - region.start[axis]);
    number /= pieces;
  }
  return region;
}

bool PieceGrid::shrink(const Shape& strides, const Shape& least, int binary,
                       const std::function<bool(const Shape&)>& fits,
                       const std::function<std::size_t(const std::vector<int>&)>& next) {
  while (!fits(piece)) {
    std::vector<int> axes = axes_by_stride(strides);
    std::ranges::reverse(axes);
    std::erase_if(axes, [&](int axis) { return piece[axis] <= least[axis]; });
    if (axes.empty()) return false;
    const int axis = axes[next ? next(axes) : 0];
    piece[axis] = axis == binary ? power_of_two_below(piece[axis] - 1)
                                 : round_up(ceil_div(piece[axis], 2), least[axis]);
  }
  return true;
}

Shape grain_of(const ConstArrayView& view) {
  const bool chunked = view.memory == Memory::stored && store_of(view).chunks.size() == view.shape.size();
  return chunked ? store_of(view).chunks : Shape(view.rank(), 1);
}

Pipeline::Pipeline(Executor& executor, std::vector<Flow> flows)
    : executor_(executor), flows_(std::move(flows)) {
  for (const Flow& flow : flows_) {
    if (executor.holds(flow.whole) && flow.written) executor.commit();
    Index& bytes = flow.written ? out_bytes_ : in_bytes_;
    offsets_.push_back(bytes);
    if (!is_direct(flow))
      bytes += round_up(dense_bytes(executor.operation(), flow.room, flow.whole.dtype), 256);
  }
  if constexpr (gpu::built) {
    if (executor.on_gpu()) ring_ = std::make_shared<gpu::TransferRing>(executor.gpu(), in_bytes_, out_bytes_);
  }
  if (!ring_) buffer_ = executor.scratch<std::byte>(in_bytes_ + out_bytes_);
}

ArrayView Pipeline::view_in(std::byte* buffer, Memory memory, std::size_t flow, const Region& region) const {
  const ConstArrayView& whole = flows_[flow].whole;
  return {buffer + offsets_[flow], whole.dtype, region.shape, dense_strides(flows_[flow].room, whole.strides),
          memory};
}

void Pipeline::fill(std::byte* buffer, const std::vector<Region>& regions) const {
  const Executor::Stage moving(executor_);
  for (std::size_t i = 0; i < flows_.size(); ++i) {
    if (!flows_[i].written && !is_direct(flows_[i]))
      read_region(executor_, flows_[i].whole, regions[i], view_in(buffer, Memory::host, i, regions[i]));
  }
}

void Pipeline::empty(std::byte* buffer, const std::vector<Region>& regions) const {
  const Executor::Stage moving(executor_);
  for (std::size_t i = 0; i < flows_.size(); ++i) {
    if (!flows_[i].written || is_direct(flows_[i])) continue;
    executor_.commit();
    write_region(executor_, view_in(buffer, Memory::host, i, regions[i]), writable(flows_[i].whole),
                 regions[i]);
  }
}

std::vector<ArrayView> Pipeline::views(std::byte* in, std::byte* out,
                                       const std::vector<Region>& regions) const {
  std::vector<ArrayView> found;
  for (std::size_t i = 0; i < flows_.size(); ++i) {
    const Flow& flow = flows_[i];
    found.push_back(is_direct(flow) ? writable(part_of(flow.whole, regions[i]))
                                    : view_in(flow.written ? out : in, executor_.memory(), i, regions[i]));
  }
  return found;
}

void Pipeline::run(Index count, const Regions& regions, const Compute& compute, bool writing) {
  const auto compute_in = [&](Index piece, std::byte* in, std::byte* out) {
    const Executor::Stage stage(executor_, static_cast<double>(piece), static_cast<double>(count));
    const Executor::Scope temporaries(executor_);
    executor_.report(0);
    compute(piece, views(in, out, regions(piece)));
  };
  if constexpr (gpu::built) {
    // While the card works on one piece, the host fills the next and empties the last.
    for (Index piece = -1; ring_ && piece <= count; ++piece) {
      if (piece + 1 < count) {
        fill(ring_->to_fill(piece + 1), regions(piece + 1));
        ring_->send(piece + 1);
      }
      if (piece >= 0 && piece < count) {
        const auto [in, out] = ring_->arrive(piece);
        compute_in(piece, in, out);
        ring_->leave(piece, writing);
      }
      if (piece > 0 && writing) empty(ring_->to_empty(piece - 1), regions(piece - 1));
    }
  }
  for (Index piece = 0; !ring_ && piece < count; ++piece) {
    fill(buffer_.get(), regions(piece));
    compute_in(piece, buffer_.get(), buffer_.get() + in_bytes_);
    if (writing) empty(buffer_.get() + in_bytes_, regions(piece));
  }
}

}  // namespace twinkern

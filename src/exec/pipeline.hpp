/// Takes arrays through the device of a call a piece at a time: from a Store, or from the host to the GPU.
#pragma once

#include <functional>

#include "base/views.hpp"
#include "exec/executor.hpp"
#include "gpu/transfer_ring.hpp"

namespace twinkern {

/// A box within an array. Where an input's region reaches past an edge, it wraps round.
struct Region {
  Shape start, shape;
};

/// The part of a view in memory.
template <class Void>
BasicView<Void> part_of(BasicView<Void> view, const Region& region) {
  for (int axis = 0; axis < view.rank(); ++axis)
    view = slice(view, axis, region.start[axis], region.start[axis] + region.shape[axis]);
  return view;
}

/// Between any memories and a Store. The types are the same.
void read_region(Executor& executor, const ConstArrayView& whole, const Region& region, const ArrayView& to);
void write_region(Executor& executor, const ConstArrayView& from, const ArrayView& whole,
                  const Region& region);

/// Whether a call on these arrays, of which the first is the main input, is better done in pieces.
bool wants_pieces(Executor& executor, std::initializer_list<const ConstArrayView*> arrays);

/// The bytes that the buffers and the working memory of one piece may take.
Index piece_budget(Executor& executor, std::initializer_list<const ConstArrayView*> arrays,
                   Index enough_on_gpu);

/// Pieces of one shape that cover an array, the last on each axis cut short.
struct PieceGrid {
  Shape whole, piece;

  Index count() const;
  Region region(Index number) const;

  /// Halves `piece` until it `fits`, and says whether it does. `next` names the axis to halve among those
  /// that are above `least`, by its place in their list, which starts with the slowest in `strides`. Pieces
  /// stay whole multiples of `least`, and the `binary` axis, if there is one, becomes a power of two.
  bool shrink(const Shape& strides, const Shape& least, int binary,
              const std::function<bool(const Shape&)>& fits,
              const std::function<std::size_t(const std::vector<int>&)>& next = {});
};

/// The blocks that an array is best read in.
Shape grain_of(const ConstArrayView& view);

/// An array that goes through a Pipeline, as an input or, if `written`, as an output.
struct Flow {
  ConstArrayView whole;
  Shape room;  ///< The shape of the buffer, which holds the largest region.
  bool written;
  bool wraps = false;
};

class Pipeline {
 public:
  using Regions = std::function<std::vector<Region>(Index)>;
  using Compute = std::function<void(Index, const std::vector<ArrayView>&)>;

  Pipeline(Executor& executor, std::vector<Flow> flows);

  /// Calls `compute` with a view on the device for each flow. Unless `writing`, what it writes is not kept.
  void run(Index count, const Regions& regions, const Compute& compute, bool writing = true);

 private:
  bool is_direct(const Flow& flow) const { return flow.whole.memory == executor_.memory() && !flow.wraps; }
  ArrayView view_in(std::byte* buffer, Memory memory, std::size_t flow, const Region& region) const;
  void fill(std::byte* buffer, const std::vector<Region>& regions) const;
  void empty(std::byte* buffer, const std::vector<Region>& regions) const;
  std::vector<ArrayView> views(std::byte* in, std::byte* out, const std::vector<Region>& regions) const;

  Executor& executor_;
  std::vector<Flow> flows_;
  std::vector<Index> offsets_;
  Index in_bytes_ = 0, out_bytes_ = 0;
  std::shared_ptr<gpu::TransferRing> ring_;
  Scratch<std::byte> buffer_;
};

}  // namespace twinkern

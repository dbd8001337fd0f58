/// Cuts rows into tiles, for algorithms that make several passes over working copies of the samples.
///
/// A tile is a segment of a group of rows. On the CPU tiles fit the cache and each thread takes its own. On
/// the GPU, and for arrays in a Store, they are as large as memory allows and are taken in turn.
#pragma once

#include "exec/pipeline.hpp"

namespace twinkern::jobs::rows {

/// The samples from `first` up to `last` of every row, and where they are rewritten to. In any memory.
struct Stretch {
  ConstArrayView x;
  ArrayView out;
  int axis;
  Index first, last;
  bool skip_nan;

  Index length() const { return last - first; }
};

class Tiles {
 public:
  struct Needs {
    Index least_length;    ///< Segments are multiples of this.
    bool binary;           ///< Segments are a power of two long.
    Index working_bytes;   ///< For each sample.
    Index least_rows = 1;  ///< Side by side on the fastest other axis, in a tile for the cache.
  };
  /// Gets an executor, whose temporaries last until it returns, a number, and a region of x.
  using Work = std::function<void(Executor&, Index, const Region&)>;

  Tiles(Executor& executor, const Stretch& stretch, const Needs& needs);

  Index segments() const { return segments_; }
  /// Each region spans the whole stretch.
  void for_each_group(Executor& executor, const Work& work) const;
  void for_each_segment(Executor& executor, const Region& group, const Work& work) const;

  ConstArrayView read(Executor& executor, const Region& region) const;
  /// Always a copy.
  ArrayView copy(Executor& executor, const Region& region) const;
  /// Has `fill` write the region of the output, on the device.
  void write(Executor& executor, const Region& region,
             const std::function<void(const ArrayView&)>& fill) const;

 private:
  const Stretch& stretch_;
  PieceGrid groups_;
  Index segment_length_, segments_;
  bool cached_;
};

}  // namespace twinkern::jobs::rows

/// Loads a tile of labels into shared memory and renumbers them.
///
/// A label that occurs once in the tile adds nothing to any window's sum, since 1 log 1 = 0. The others are
/// numbered densely, so a histogram needs at most half as many bins as the tile has points, however many
/// labels there are. Each label gets a flag that says whether it repeats, and its bin is the number of raised
/// flags before its own. Where labels are too many for a flag each, a hash table hands the flags out.
#pragma once

#include "entropy/gpu/kernels.cuh"

namespace twinkern::jobs::entropy {

/// A renumbered label is the byte offset of its bin, or one of these.
constexpr unsigned lone_label = 0xfffe;
constexpr unsigned missing_label = 0xffff;
constexpr int most_tile_points = 32000;

struct TileShape {
  int z, y, x;         ///< With the halo; x is at least 2.
  unsigned slots = 0;  ///< Of the hash table, a prime; 0 if there is none.
  int flag_words_log2 = 0;

  TWINKERN_SHARED int plane() const { return y * x; }
  TWINKERN_SHARED int points() const { return z * y * x; }
  TWINKERN_SHARED int flag_words() const { return 1 << flag_words_log2; }
  /// The flags, the first bin of each word of them, and the hash table or else flags for the labels seen.
  TWINKERN_SHARED int table_words() const {
    return 2 * flag_words() + (slots > 0 ? static_cast<int>(slots) : flag_words());
  }
};

struct TileTotals {
  unsigned bins;
  unsigned any_missing;
};

/// What a block does together to load a tile.
class TileLoader {
 public:
  /// `limits` is how much of the tile lies within the labels.
  __device__ __forceinline__ TileLoader(const Slide& slide, const std::uint32_t* corner, const Box& limits,
                                        const TileShape& shape, unsigned* table)
      : slide_(slide),
        corner_(corner),
        limits_(limits),
        shape_(shape),
        repeated_(table),
        first_bins_(table + shape.flag_words()),
        seen_(table + 2 * shape.flag_words()) {}

  __device__ __forceinline__ void load(std::uint16_t* tile, TileTotals* totals) const {
    const bool hashed = shape_.slots > 0;
    for (int i = gpu::thread_index(); i < shape_.table_words(); i += threads()) repeated_[i] = 0;
    if (threadIdx.x == 0) *totals = {};
    __syncthreads();

    bool any_missing = false;
    const auto special = [&](std::uint32_t label) {
      any_missing |= label == slide_.missing;
      return label == slide_.missing ? missing_label : lone_label;
    };
    if (hashed) {
      for_each_label([&](int i, std::uint32_t label) {
        tile[i] = label < slide_.missing ? enter(label) : special(label);
      });
    } else {
      for_each_label([&](int /*i*/, std::uint32_t label) {
        if (label < slide_.missing && (atomicOr(seen_ + word(label), bit(label)) & bit(label)) != 0)
          atomicOr(repeated_ + word(label), bit(label));
      });
    }
    __syncthreads();
    for (int i = gpu::thread_index(); i < shape_.flag_words(); i += threads()) {
      if (repeated_[i] != 0) first_bins_[i] = atomicAdd(&totals->bins, __popc(repeated_[i]));
    }
    __syncthreads();
    if (hashed) {
#pragma unroll 4
      for (int i = gpu::thread_index(); i < shape_.points(); i += threads()) {
        if (tile[i] < lone_label) tile[i] = renumbered(tile[i]);
      }
    } else {
      for_each_label([&](int i, std::uint32_t label) {
        tile[i] = label < slide_.missing ? renumbered(label) : special(label);
      });
    }
    if (__any_sync(gpu::whole_warp, any_missing) && gpu::lane_index() == 0)
      atomicOr(&totals->any_missing, 1U);
    __syncthreads();
  }

 private:
  static __device__ __forceinline__ int threads() { return static_cast<int>(blockDim.x); }

  /// Neighbouring labels are in different words, so that a smooth image's atomics do not queue.
  __device__ __forceinline__ unsigned word(unsigned flag) const { return flag & (shape_.flag_words() - 1); }
  __device__ __forceinline__ unsigned bit(unsigned flag) const {
    return 1U << (flag >> shape_.flag_words_log2);
  }

  __device__ __forceinline__ unsigned renumbered(unsigned flag) const {
    const unsigned flags = repeated_[word(flag)];
    return (flags & bit(flag)) != 0 ? 4 * (first_bins_[word(flag)] + __popc(flags & (bit(flag) - 1)))
                                    : lone_label;
  }

  /// Returns the label's slot in the hash table, which is its flag.
  __device__ __forceinline__ unsigned enter(std::uint32_t label) const {
    const unsigned key = label + 1;
    const unsigned hop = 1 + __umulhi(key * 0x85ebca6bU, shape_.slots - 1);
    for (unsigned slot = __umulhi(key * 0x9e3779b1U, shape_.slots);;
         slot = min(slot + hop, slot + hop - shape_.slots)) {
      const unsigned found = atomicCAS(seen_ + slot, 0U, key);
      if (found == key) atomicOr(repeated_ + word(slot), bit(slot));
      if (found == key || found == 0) return slot;
    }
  }

  /// Calls `visit(point, label)`, with a label above the missing one for points beyond the limits.
  template <class Visit>
  __device__ __forceinline__ void for_each_label(const Visit& visit) const {
    constexpr int batch = 6;
    const unsigned per_plane = ~0U / shape_.plane() + 1;
    const unsigned per_line = ~0U / shape_.x + 1;
    const auto depth = static_cast<unsigned>(min<Index>(limits_.z, shape_.z));
    const auto height = static_cast<unsigned>(min<Index>(limits_.y, shape_.y));
    const auto width = static_cast<unsigned>(min<Index>(limits_.x, shape_.x));
#pragma unroll 1
    for (int first = gpu::thread_index(); first < shape_.points(); first += batch * threads()) {
      std::uint32_t labels[batch];
#pragma unroll
      for (int k = 0; k < batch; ++k) {
        const unsigned i = first + k * threads();
        const unsigned z = __umulhi(i, per_plane);
        const unsigned y = __umulhi(i - z * shape_.plane(), per_line);
        const unsigned x = i - z * shape_.plane() - y * shape_.x;
        const unsigned at =
            z * static_cast<unsigned>(slide_.strides.z) + y * static_cast<unsigned>(slide_.strides.y) + x;
        labels[k] = z < depth && y < height && x < width ? __ldg(corner_ + at) : ~0U;
      }
#pragma unroll
      for (int k = 0; k < batch; ++k) {
        if (first + k * threads() < shape_.points()) visit(first + k * threads(), labels[k]);
      }
    }
  }

  const Slide& slide_;
  const std::uint32_t* corner_;
  Box limits_;
  const TileShape& shape_;
  unsigned *repeated_, *first_bins_, *seen_;
};

}  // namespace twinkern::jobs::entropy

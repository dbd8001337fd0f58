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
constexpr unsigned lone_label = 0xfff8;
constexpr unsigned missing_label = lone_label + 4;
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
      fill(tile, [&](std::uint32_t label) { return label < slide_.missing ? enter(label) : special(label); });
    } else {
      for_each_batch([&](const Batch& each) { flag_repeats(each); });
    }
    __syncthreads();
    unsigned bins = 0;
    for (int i = gpu::thread_index(); i < shape_.flag_words(); i += threads()) {
      bins += __popc(repeated_[i]);
    }
    bins = atomicAdd(&totals->bins, bins);
    for (int i = gpu::thread_index(); i < shape_.flag_words(); i += threads())
      first_bins_[i] = std::exchange(bins, bins + __popc(repeated_[i]));
    __syncthreads();
    if (hashed) {
#pragma unroll 4
      for (int i = gpu::thread_index(); i < shape_.points(); i += threads()) {
        if (tile[i] < lone_label) tile[i] = renumbered(tile[i]);
      }
    } else {
      fill(tile, [&](std::uint32_t label) {
        const unsigned number = renumbered(label), otherwise = special(label);
        return label < slide_.missing ? number : otherwise;
      });
    }
    if (__any_sync(gpu::whole_warp, any_missing) && gpu::lane_index() == 0)
      atomicOr(&totals->any_missing, 1U);
    __syncthreads();
  }

 private:
  static constexpr int batch = 8;

  /// Points along z. Those beyond the limits have a label above the missing one.
  struct Batch {
    int first, count;  ///< The count may be more than there are.
    std::uint32_t labels[batch];
  };

  static __device__ __forceinline__ int threads() { return static_cast<int>(blockDim.x); }

  /// Neighbouring labels are in different words, so that a smooth image's atomics do not queue.
  __device__ __forceinline__ unsigned word(unsigned flag) const { return flag & (shape_.flag_words() - 1); }
  __device__ __forceinline__ unsigned bit(unsigned flag) const {
    return 1U << (flag >> shape_.flag_words_log2) % 32;
  }

  __device__ __forceinline__ unsigned renumbered(unsigned flag) const {
    const unsigned flags = repeated_[word(flag)],
                   bin = first_bins_[word(flag)] + __popc(flags & (bit(flag) - 1));
    return (flags & bit(flag)) != 0 ? 4 * bin : lone_label;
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

  template <class Visit>
  __device__ __forceinline__ void for_each_batch(const Visit& visit) const {
    const unsigned per_plane = ~0U / shape_.plane() + 1;
    const unsigned per_line = ~0U / shape_.x + 1;
    const auto depth = static_cast<unsigned>(min<Index>(limits_.z, shape_.z));
    const auto height = static_cast<unsigned>(min<Index>(limits_.y, shape_.y));
    const auto width = static_cast<unsigned>(min<Index>(limits_.x, shape_.x));
    const int batches = (shape_.z + batch - 1) / batch * shape_.plane();
    const auto load = [&](unsigned i) {
      const unsigned part = __umulhi(i, per_plane), z = part * batch, column = i - part * shape_.plane();
      const unsigned y = __umulhi(column, per_line), x = column - y * shape_.x;
      const auto along_z = static_cast<unsigned>(slide_.strides.z);
      const unsigned at = z * along_z + y * static_cast<unsigned>(slide_.strides.y) + x;
      const unsigned end = y < height && x < width ? depth : 0;
      Batch found{static_cast<int>(z * shape_.plane() + column), shape_.z - static_cast<int>(z)};
#pragma unroll
      for (int k = 0; k < batch; ++k)
        found.labels[k] = z + k < end ? __ldg(corner_ + (at + k * along_z)) : ~0U;
      return found;
    };
    // Each batch is loaded while the one before is visited.
    Batch next = load(gpu::thread_index());
#pragma unroll 1
    for (int i = gpu::thread_index(); i < batches; i += threads())
      visit(std::exchange(next, load(i + threads())));
  }

  /// Sets each point of the tile to `f(label)`.
  template <class F>
  __device__ __forceinline__ void fill(std::uint16_t* tile, const F& f) const {
    for_each_batch([&](const Batch& each) {
      unsigned found[batch];
#pragma unroll
      for (int k = 0; k < batch; ++k) found[k] = f(each.labels[k]);
#pragma unroll
      for (int k = 0; k < batch; ++k) {
        if (k < each.count) tile[each.first + k * shape_.plane()] = found[k];
      }
    });
  }

  /// A label that does not count raises no flag in a word of its lane's, so as not to branch.
  __device__ __forceinline__ void flag_repeats(const Batch& each) const {
    unsigned words[batch], again[batch];
#pragma unroll
    for (int k = 0; k < batch; ++k) {
      const std::uint32_t label = each.labels[k];
      const unsigned flag = label < slide_.missing ? bit(label) : 0;
      words[k] = label < slide_.missing ? word(label) : gpu::lane_index();
      again[k] = atomicOr(seen_ + words[k], flag) & flag;
    }
#pragma unroll
    for (int k = 0; k < batch; ++k) atomicOr(repeated_ + words[k], again[k]);
  }

  const Slide& slide_;
  const std::uint32_t* corner_;
  Box limits_;
  const TileShape& shape_;
  unsigned *repeated_, *first_bins_, *seen_;
};

}  // namespace twinkern::jobs::entropy

/// A warp slides neighbouring windows through a tile of renumbered labels, its lanes sharing out the runs.
///
/// The windows have most of their points in common, so their counts share a word and one atomic addition serves
/// all: four of 8 bits, or two of 16. It returns the old counts, which index a table of steps. Whatever order the
/// lanes' additions land in, those steps add up to the same change.
#pragma once

#include "entropy/gpu/tile_labels.cuh"

namespace twinkern::jobs::entropy {

/// A table has steps[c + 1] for what a point adds to a bin of c. steps[0] = steps[1] = 0 stands in for no change.
/// That for 8-bit counts ends with a step that no sum of a lane's true steps comes near.
constexpr int byte_steps = 257;
constexpr int overflow_step = 1 << 27;
constexpr int most_byte_rounds = 12;

/// A run of some of the windows, as byte offsets in the tile.
struct SharedMove {
  int leave, enter;
  unsigned increment;  ///< A 1 in the count of each window that has the run.
};

/// `address` is within shared memory.
template <class T>
__device__ __forceinline__ T& shared_at(unsigned address) {
  return *static_cast<T*>(__cvta_shared_to_generic(address));
}

/// What a warp works with. All but `spare` are the same in every lane.
struct WarpSpace {
  unsigned steps, counts;  ///< Addresses.
  int bins;
  unsigned spare;  ///< The offset of a bin to which a lane with nothing to count adds 0, so as not to branch.
  int plane_bytes, depth;
  bool any_missing;
};

template <int Windows, int Rounds>
class WarpWindows {
 public:
  struct Totals {
    Index sums[Windows];
    unsigned missing[Windows / 2];  ///< In 16 bits, of the even windows and then the odd ones if there are four.

    __device__ __forceinline__ int missing_in(int w) const {
      return static_cast<int>((Windows == 2 ? missing[0] >> 16 * w : missing[w % 2] >> 16 * (w / 2)) & 0xffff);
    }
  };

  /// `moves` has 32 for each round; idle lanes have a run of no length.
  __device__ __forceinline__ WarpWindows(const WarpSpace& space, const SharedMove* moves) : space_(space) {
#pragma unroll
    for (int r = 0; r < Rounds; ++r) moves_[r] = moves[r * gpu::warp_size + gpu::lane_index()];
  }

  /// Slides from the address `corner`, and calls `store(step, totals)` in some lane for each step. Returns how
  /// many it stored, which is fewer than `length` if a count outgrew 8 bits.
  template <class Store>
  __device__ __forceinline__ int slide(unsigned corner, int length, const Store& store) {
    const int lane = gpu::lane_index();
    __syncwarp();
    for (int i = 4 * lane; i < space_.bins; i += 4 * gpu::warp_size) shared_at<uint4>(space_.counts + 4 * i) = {};
    __syncwarp();

    unsigned leaving[Rounds];
    unsigned entering[Rounds];
#pragma unroll 1
    for (int offset = 0; offset < space_.depth * space_.plane_bytes; offset += space_.plane_bytes) {
#pragma unroll
      for (int r = 0; r < Rounds; ++r) {
        const SharedMove& move = moves_[r];
        entering[r] = move.leave + offset < move.enter ? label(corner + offset + move.leave) : lone_label;
      }
      if (!update<false>(leaving, entering)) return 0;
    }

    // Each lane keeps the result of one step in 32, and they are finished together.
    for (int done = 0; done < length; done += gpu::warp_size) {
      Totals kept;
      int count = min(length - done, gpu::warp_size);
      bool fits = true;
#pragma unroll 1
      for (int step = 0; step < count; ++step, corner += space_.plane_bytes) {
        if (step == lane) kept = totals_;
        if (done + step + 1 == length) break;
#pragma unroll
        for (int r = 0; r < Rounds; ++r) {
          leaving[r] = label(corner + moves_[r].leave);
          entering[r] = label(corner + moves_[r].enter);
        }
        fits = update<true>(leaving, entering);
        if (!fits) count = step + 1;
      }
      if (lane < count) store(done + lane, kept);
      if (!fits) return done + count;
    }
    return length;
  }

 private:
  static __device__ __forceinline__ unsigned label(unsigned address) {
    unsigned found = shared_at<std::uint16_t>(address);
    asm("" : "+r"(found));  // Keeps nvcc from comparing labels as 16 bits, which takes more instructions.
    return found;
  }

  /// The dot product takes out a window's count, and makes it an address.
  __device__ __forceinline__ int step(unsigned counts, int window, int beyond) const {
    const unsigned weights = 4U << 8 * window;
    return shared_at<int>(4 * beyond + (Windows == 4 ? __dp4a(counts, weights, space_.steps)
                                                     : __dp2a_lo(counts, weights, space_.steps)));
  }

  /// False if a count overflowed.
  template <bool Leaves>
  __device__ __forceinline__ bool update(const unsigned (&leaving)[Rounds], const unsigned (&entering)[Rounds]) {
    const auto add = [&](bool changes, unsigned label, unsigned increment) {
      const bool counted = changes && label < lone_label;
      return atomicAdd(&shared_at<unsigned>(space_.counts + (counted ? label : space_.spare)), counted ? increment : 0);
    };
    unsigned before_entering[Rounds];
    unsigned before_leaving[Rounds];
#pragma unroll
    for (int r = 0; r < Rounds; ++r) {
      const bool changes = !Leaves || entering[r] != leaving[r];
      before_entering[r] = add(changes, entering[r], moves_[r].increment);
      if (Leaves) before_leaving[r] = add(changes, leaving[r], 0 - moves_[r].increment);
    }
    int changes[Windows] = {};
#pragma unroll
    for (int r = 0; r < Rounds; ++r) {
      const unsigned owners = moves_[r].increment * (Windows == 4 ? 0xff : 0xffff);
#pragma unroll
      for (int w = 0; w < Windows; ++w) {
        changes[w] += step(before_entering[r] & owners, w, 1);
        if (Leaves) changes[w] -= step(before_leaving[r] & owners, w, 0);
      }
    }
    int greatest = 0;
#pragma unroll
    for (int w = 0; w < Windows; ++w) {
      totals_.sums[w] += Rounds <= (Windows == 4 ? most_byte_rounds : 8) ? sum_warp(changes[w]) : sum_warp_wide(changes[w]);
      greatest = max(greatest, changes[w]);
    }
    if (space_.any_missing) count_missing<Leaves>(leaving, entering);
    return Windows == 2 || __all_sync(gpu::whole_warp, greatest < overflow_step / 2) != 0;
  }

  template <bool Leaves>
  __device__ __forceinline__ void count_missing(const unsigned (&leaving)[Rounds], const unsigned (&entering)[Rounds]) {
    unsigned entered = 0, left = 0;
#pragma unroll
    for (int r = 0; r < Rounds; ++r) {
      if (entering[r] == missing_label) entered += moves_[r].increment;
      if (Leaves && leaving[r] == missing_label) left += moves_[r].increment;
    }
#pragma unroll
    for (int i = 0; i < Windows / 2; ++i)
      totals_.missing[i] += sum_warp(static_cast<int>((entered >> 8 * i & 0xff00ff) - (left >> 8 * i & 0xff00ff)));
  }

  const WarpSpace& space_;
  SharedMove moves_[Rounds];
  Totals totals_{};
};

}  // namespace twinkern::jobs::entropy

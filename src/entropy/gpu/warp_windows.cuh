/// A warp slides neighbouring windows through a tile of renumbered labels, its lanes sharing out the runs.
/// There are two ways to count: by the changes, and by the bins.
#pragma once

#include "entropy/gpu/tile_labels.cuh"

namespace twinkern::jobs::entropy {

/// A table has steps[c + 1] for what a point adds to a bin of c. steps[0] = steps[1] = 0 stands in for no
/// change. The table for 8-bit counts ends with `overflow_step`, far above any sum of a lane's true steps.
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

/// What a warp works with.
struct WarpSpace {
  unsigned byte_steps, steps, terms, counts;  ///< Addresses.
  int bins;
  int plane_bytes, depth;
  bool any_missing;
};

template <int Windows>
struct WindowTotals {
  Index sums[Windows];
  unsigned
      missing[Windows / 2];  ///< In 16 bits, of the even windows and then the odd ones if there are four.

  __device__ __forceinline__ int missing_in(int w) const {
    return static_cast<int>((Windows == 2 ? missing[0] >> 16 * w : missing[w % 2] >> 16 * (w / 2)) & 0xffff);
  }
};

/// What a lane takes part in: a run, or one of no length, in each round, and the labels at its ends.
template <int Rounds>
struct LaneRuns {
  SharedMove moves[Rounds];
  unsigned leaving[Rounds], entering[Rounds];
};

/// The windows have most of their points in common, so their counts share a word and one atomic addition
/// serves all: four of 8 bits, or two of 16. It returns the old counts, which index a table of steps.
/// Whatever order the lanes' additions land in, those steps add up to the same change.
template <int Windows, int Rounds>
class ChangeCounter {
 public:
  static constexpr int windows = Windows, rounds = Rounds;
  /// After the bins each lane has a spare one. With nothing to count it adds 0 to that, so as not to branch.
  static __device__ __forceinline__ int words_for(int bins) { return (bins + gpu::warp_size + 3) & -4; }

  __device__ __forceinline__ explicit ChangeCounter(const WarpSpace& space) : space_(space) {}

  /// False if a count overflowed.
  template <bool Leaves>
  __device__ __forceinline__ bool update(const LaneRuns<Rounds>& runs) {
    const auto add = [&](bool changes, unsigned label, unsigned increment) {
      const bool counted = changes && label < lone_label;
      const unsigned spare = 4 * (space_.bins + gpu::lane_index());
      return atomicAdd(&shared_at<unsigned>(space_.counts + (counted ? label : spare)),
                       counted ? increment : 0);
    };
    unsigned before_entering[Rounds];
    unsigned before_leaving[Rounds];
#pragma unroll
    for (int r = 0; r < Rounds; ++r) {
      const bool changes = !Leaves || runs.entering[r] != runs.leaving[r];
      before_entering[r] = add(changes, runs.entering[r], runs.moves[r].increment);
      if (Leaves) before_leaving[r] = add(changes, runs.leaving[r], 0 - runs.moves[r].increment);
    }
    int changes[Windows] = {};
#pragma unroll
    for (int r = 0; r < Rounds; ++r) {
      const unsigned owners = runs.moves[r].increment * (Windows == 4 ? 0xff : 0xffff);
#pragma unroll
      for (int w = 0; w < Windows; ++w) {
        changes[w] += step(before_entering[r] & owners, w, 1);
        if (Leaves) changes[w] -= step(before_leaving[r] & owners, w, 0);
      }
    }
    constexpr bool is_small = Rounds <= (Windows == 4 ? most_byte_rounds : 8);
    int greatest = 0;
#pragma unroll
    for (int w = 0; w < Windows; ++w) {
      totals_.sums[w] += is_small ? sum_warp(changes[w]) : sum_warp_wide(changes[w]);
      greatest = max(greatest, changes[w]);
    }
    if (space_.any_missing) count_missing<Leaves>(runs);
    return Windows == 2 || __all_sync(gpu::whole_warp, greatest < overflow_step / 2) != 0;
  }

  __device__ __forceinline__ WindowTotals<Windows> totals() const { return totals_; }

 private:
  /// The dot product takes out a window's count, and makes it an address.
  __device__ __forceinline__ int step(unsigned counts, int window, int beyond) const {
    const unsigned weights = 4U << 8 * window;
    return shared_at<int>(4 * beyond + (Windows == 4 ? __dp4a(counts, weights, space_.byte_steps)
                                                     : __dp2a_lo(counts, weights, space_.steps)));
  }

  template <bool Leaves>
  __device__ __forceinline__ void count_missing(const LaneRuns<Rounds>& runs) {
    unsigned entered = 0, left = 0;
#pragma unroll
    for (int r = 0; r < Rounds; ++r) {
      if (runs.entering[r] == missing_label) entered += runs.moves[r].increment;
      if (Leaves && runs.leaving[r] == missing_label) left += runs.moves[r].increment;
    }
#pragma unroll
    for (int i = 0; i < Windows / 2; ++i)
      totals_.missing[i] +=
          sum_warp(static_cast<int>((entered >> 8 * i & 0xff00ff) - (left >> 8 * i & 0xff00ff)));
  }

  const WarpSpace& space_;
  WindowTotals<Windows> totals_{};
};

/// For a tile of few labels, where additions to one bin would queue. Additions of 1 that return nothing do
/// not, so each bin has six counts that only rise: of the points that have entered and of those that have
/// left, for the first window alone, the second alone and both. The lanes then share out the bins.
template <int Rounds>
class BinCounter {
 public:
  static constexpr int windows = 2, rounds = Rounds;
  static __device__ __forceinline__ int words_for(int bins) { return 6 * pitch_for(bins); }

  __device__ __forceinline__ explicit BinCounter(const WarpSpace& space) : space_(space) {}

  template <bool Leaves>
  __device__ __forceinline__ bool update(const LaneRuns<Rounds>& runs) const {
    // The lone and the missing label go to the two bins after the last.
    const auto offset = [&](unsigned label) { return min(label, label - (lone_label - 4 * space_.bins)); };
#pragma unroll
    for (int r = 0; r < Rounds; ++r) {
      const unsigned increment = runs.moves[r].increment;
      const unsigned row = space_.counts + (increment == 1 ? 1 : increment == 1 << 16 ? 2 : 0) * pitch_;
      atomicAdd(&shared_at<unsigned>(row + offset(runs.entering[r])), 1U);
      if (Leaves) atomicAdd(&shared_at<unsigned>(row + 3 * pitch_ + offset(runs.leaving[r])), 1U);
    }
    return true;
  }

  __device__ __forceinline__ WindowTotals<2> totals() const {
    const auto counts_of = [&](int bin) {
      const auto held = [&](int row) {
        const unsigned at = space_.counts + 4 * bin + row * pitch_;
        return shared_at<unsigned>(at) - shared_at<unsigned>(at + 3 * pitch_);
      };
      const unsigned both = held(0);
      return uint2{both + held(1), both + held(2)};
    };
    __syncwarp();
    Index first = 0, second = 0;
#pragma unroll 2
    for (int bin = gpu::lane_index(); bin < space_.bins; bin += gpu::warp_size) {
      const uint2 counts = counts_of(bin);
      first += shared_at<Index>(space_.terms + 8 * counts.x);
      second += shared_at<Index>(space_.terms + 8 * counts.y);
    }
    const uint2 missing = space_.any_missing ? counts_of(space_.bins + 1) : uint2{};
    __syncwarp();
    return {{sum_warp_wide(first), sum_warp_wide(second)}, {missing.x | missing.y << 16}};
  }

 private:
  static __device__ __forceinline__ int pitch_for(int bins) { return (bins + 3) & -2; }

  const WarpSpace& space_;
  unsigned pitch_ = 4 * pitch_for(space_.bins);
};

/// Slides from the address `corner`, and calls `store(step, totals)` in some lane for each step. Returns how
/// many it stored, which is fewer than `length` if a count overflowed. `moves` has 32 for each round.
template <class Counter, class Store>
__device__ __forceinline__ int slide_warp(const WarpSpace& space, const SharedMove* moves, unsigned corner,
                                          int length, const Store& store) {
  constexpr int rounds = Counter::rounds;
  const auto label = [](unsigned address) {
    unsigned found = shared_at<std::uint16_t>(address);
    asm("" : "+r"(found));  // Keeps nvcc from comparing labels as 16 bits, which takes more instructions.
    return found;
  };
  const int lane = gpu::lane_index();
  LaneRuns<rounds> runs;
#pragma unroll
  for (int r = 0; r < rounds; ++r) runs.moves[r] = moves[r * gpu::warp_size + lane];
  __syncwarp();
  for (int i = 4 * lane; i < Counter::words_for(space.bins); i += 4 * gpu::warp_size)
    shared_at<uint4>(space.counts + 4 * i) = {};
  __syncwarp();

  Counter counter(space);
#pragma unroll 1
  for (int offset = 0; offset < space.depth * space.plane_bytes; offset += space.plane_bytes) {
#pragma unroll
    for (int r = 0; r < rounds; ++r) {
      const SharedMove& move = runs.moves[r];
      runs.entering[r] = move.leave + offset < move.enter ? label(corner + offset + move.leave) : lone_label;
    }
    if (!counter.template update<false>(runs)) return 0;
  }

  // Each lane keeps the result of one step in 32, and they are finished together.
  for (int done = 0; done < length; done += gpu::warp_size) {
    WindowTotals<Counter::windows> kept;
    int count = min(length - done, gpu::warp_size);
    bool fits = true;
#pragma unroll 1
    for (int step = 0; step < count; ++step, corner += space.plane_bytes) {
      const auto totals = counter.totals();
      if (step == lane) kept = totals;
      if (done + step + 1 == length) break;
#pragma unroll
      for (int r = 0; r < rounds; ++r) {
        runs.leaving[r] = label(corner + runs.moves[r].leave);
        runs.entering[r] = label(corner + runs.moves[r].enter);
      }
      fits = counter.template update<true>(runs);
      if (!fits) count = step + 1;
    }
    if (lane < count) store(done + lane, kept);
    if (!fits) return done + count;
  }
  return length;
}

}  // namespace twinkern::jobs::entropy

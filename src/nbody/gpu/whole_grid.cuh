/// Cooperative launches: all blocks run at once, so that they can wait for each other.
#pragma once

#include <cooperative_groups.h>

#include "gpu/launch.cuh"

namespace twinkern::gpu {

/// Of `most_blocks`, or of as many as the card holds. The kernel must end in good time by itself.
template <class Kernel>
Grid whole_grid(const Session& session, Kernel kernel, Index most_blocks, int threads) {
  int side_by_side = 0;
  session.check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&side_by_side, kernel, threads, 0));
  return {.blocks = min(most_blocks, Index{side_by_side} * session.properties().multiprocessors),
          .threads = threads,
          .cost = {},
          .cooperative = true};
}

struct Rounds {
  int count;
  double bytes;  ///< That each moves, on the high side.
};

/// Runs `kernel(0, first_round, last_round, argument)` over the rounds, in launches too short for a watchdog.
template <class Argument>
void launch_rounds(Session& session, void (*kernel)(Index, int, int, Argument), Index most_blocks,
                   int threads, const Rounds& rounds, const Argument& argument) {
  const double seconds = 1e-5 + rounds.bytes / session.properties().bytes_per_second;
  const auto at_once =
      static_cast<int>(std::clamp<double>(session.properties().launch_seconds / seconds, 1, rounds.count));
  const Grid grid = whole_grid(session, kernel, most_blocks, threads);
  for (int first = 0; first < rounds.count; first += at_once) {
    launch(session, kernel, grid, first, min(first + at_once, rounds.count), argument);
    session.pace(at_once * seconds, 0);
  }
}

/// The sum over the lanes before this one. `total` receives that over all.
template <class Integer>
__device__ __forceinline__ Integer sum_before(Integer value, Integer& total) {
  Integer sum = value;
#pragma unroll
  for (int by = 1; by < warp_size; by *= 2) {
    const Integer lower = __shfl_up_sync(whole_warp, sum, by);
    if (lane_index() >= by) sum += lower;
  }
  total = shuffle(sum, warp_size - 1);
  return sum - value;
}

/// A barrier for all threads of such a launch.
__device__ __forceinline__ void sync_grid() { cooperative_groups::this_grid().sync(); }

}  // namespace twinkern::gpu

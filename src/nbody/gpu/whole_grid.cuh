/// Kernels whose blocks all run at once, so that they can wait for each other.
#pragma once

#include <cooperative_groups.h>

#include "gpu/launch.cuh"

namespace twinkern::gpu {

/// Runs `kernel(arguments...)` on `most_blocks`, or on as many as the card holds. It must end in good time by
/// itself.
template <class... Arguments>
void launch_whole_grid(Session& session, void (*kernel)(Arguments...), Index most_blocks, int threads,
                       Arguments... arguments) {
  int side_by_side = 0;
  session.check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&side_by_side, kernel, threads, 0));
  const Index blocks = min(most_blocks, Index{side_by_side} * session.properties().multiprocessors);
  void* addresses[] = {&arguments...};
  session.check(cudaLaunchCooperativeKernel(kernel, dim3(static_cast<unsigned>(blocks)), dim3(threads),
                                            addresses, 0, static_cast<cudaStream_t>(session.stream())));
}

struct Rounds {
  int count;
  double bytes;  ///< That each moves, on the high side.
};

/// Runs `kernel(first_round, last_round, argument)` over the rounds, in slices that no watchdog minds.
template <class Argument>
void launch_rounds(Session& session, void (*kernel)(int, int, Argument), Index most_blocks, int threads,
                   const Rounds& rounds, const Argument& argument) {
  const double seconds = 1e-5 + rounds.bytes / session.properties().bytes_per_second;
  const auto at_once =
      static_cast<int>(std::clamp<double>(session.properties().launch_seconds / seconds, 1, rounds.count));
  for (int first = 0; first < rounds.count; first += at_once) {
    launch_whole_grid(session, kernel, most_blocks, threads, first, min(first + at_once, rounds.count),
                      argument);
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

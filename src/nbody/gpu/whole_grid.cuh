/// Kernels whose blocks all run at once, so that they can wait for each other.
#pragma once

#include <cooperative_groups.h>

#include "gpu/launch.cuh"

namespace twinkern::gpu {

/// Runs `kernel(argument)` on `most_blocks`, or on as many as the card holds. It must end in good time by
/// itself.
template <class Argument>
void launch_whole_grid(Session& session, void (*kernel)(Argument), Index most_blocks, int threads,
                       Argument argument) {
  int side_by_side = 0;
  session.check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&side_by_side, kernel, threads, 0));
  const Index blocks = min(most_blocks, Index{side_by_side} * session.properties().multiprocessors);
  void* arguments[] = {&argument};
  session.check(cudaLaunchCooperativeKernel(kernel, dim3(static_cast<unsigned>(blocks)), dim3(threads),
                                            arguments, 0, static_cast<cudaStream_t>(session.stream())));
}

/// A barrier for all threads of such a launch.
__device__ __forceinline__ void sync_grid() { cooperative_groups::this_grid().sync(); }

}  // namespace twinkern::gpu

/// The ways to slide on the GPU: by running sums, or else by who owns a histogram.
#pragma once

#include <optional>

#include "entropy/slide.hpp"
#include "exec/executor.hpp"
#include "gpu/launch.cuh"

namespace twinkern::jobs::entropy {

/// Running sums of every bin. Returns false unless the window is a box and they pay.
bool slide_by_boxes(Executor& executor, const Stencil& stencil, const Slide& slide);

/// A thread. For few labels; returns false if there are too many.
bool slide_by_threads(Executor& executor, const Stencil& stencil, const Slide& slide);

/// A warp, for any number of labels; returns false if the window does not fit in shared memory.
bool slide_by_warps(Executor& executor, const Stencil& stencil, const Slide& slide);
bool warps_can_slide(const gpu::DeviceProperties& device, const Stencil& stencil);

/// A block, for any window.
void slide_by_blocks(Executor& executor, const Stencil& stencil, const Slide& slide, Index spare_bytes);

/// How far each of `columns` histograms should slide at a stretch, when `slots` of them run at once and
/// starting one costs as much as `start_steps` steps.
inline Index best_stretch(Index depth, Index columns, Index slots, double start_steps, Index longest) {
  Index best = 1;
  double least = infinity;
  for (Index parts = ceil_div(depth, longest); parts <= depth; parts += 1 + parts / 8) {
    const Index stretch = ceil_div(depth, parts);
    const double time = static_cast<double>(ceil_div(columns * ceil_div(depth, stretch), slots)) *
                        (static_cast<double>(stretch) + start_steps);
    if (time < least) {
      least = time;
      best = stretch;
    }
  }
  return best;
}

__device__ __forceinline__ int sum_warp(int value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_add_sync(gpu::whole_warp, value);
#else
  for (int mask = 1; mask < gpu::warp_size; mask *= 2) value += gpu::shuffle_xor(value, mask);
  return value;
#endif
}

/// For values whose sum may not fit in 32 bits.
__device__ __forceinline__ Index sum_warp_wide(Index value) {
  return Index{sum_warp(static_cast<int>(value >> 24))} * (1 << 24) +
         sum_warp(static_cast<int>(value & 0xffffff));
}

}  // namespace twinkern::jobs::entropy

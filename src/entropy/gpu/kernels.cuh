/// The ways to slide on the GPU: by running sums, by comparing points, or with a histogram for each thread,
/// warp or block.
#pragma once

#include <optional>

#include "entropy/labels.hpp"
#include "entropy/slide.hpp"
#include "exec/executor.hpp"
#include "gpu/launch.cuh"

namespace twinkern::jobs::entropy {

/// 16-bit labels, in lines that start at multiples of four.
struct NarrowLabels {
  const std::uint16_t* data;
  Box strides;
};

/// Writes 16-bit labels to `pass.labels`. The pass must be one that `fits_in_words`.
NarrowLabels write_narrow_labels(Executor& executor, Box box, LabelPass pass, std::uint16_t missing);

/// Running sums of every bin. For a box; returns false if they do not pay, and else writes its labels.
bool slide_by_boxes(Executor& executor, const Stencil& stencil, Slide slide, const LabelPass& pass);

/// Comparing the points of a box of 3 by 3, for its entropy. Returns false for all else, and else writes its
/// labels.
bool slide_by_ranks(Executor& executor, const Stencil& stencil, const Slide& slide, const LabelPass& pass);

/// A histogram per thread. For few labels; returns false if there are too many.
bool slide_by_threads(Executor& executor, const Stencil& stencil, const Slide& slide);

/// A histogram per warp, for any number of labels. False if the window does not fit in shared memory.
bool slide_by_warps(Executor& executor, const Stencil& stencil, const Slide& slide);
bool warps_can_slide(const gpu::DeviceProperties& device, const Stencil& stencil);

/// A histogram per block, for any window.
void slide_by_blocks(Executor& executor, const Stencil& stencil, const Slide& slide, Index spare_bytes);

/// How far each of `columns` histograms should slide at a stretch, when `slots` of them run at once and
/// starting one costs as much as `start_steps` steps.
inline Index best_stretch(Index depth, Index columns, Index slots, double start_steps, Index longest) {
  Index best = 1;
  double least = infinity;
  // Fewer parts would leave slots idle.
  for (Index parts = max(ceil_div(depth, longest), min(slots / columns, depth)); parts <= depth;
       parts += 1 + parts / 8) {
    const double work = static_cast<double>(depth) + static_cast<double>(parts) * start_steps;
    if (work * static_cast<double>(columns) >= least * static_cast<double>(slots)) break;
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

/// What the GPU does of a V-cycle in one launch.
#pragma once

#include "poisson/operator/coarsest.hpp"
#include "poisson/operator/constant/sweeps.hpp"
#include "poisson/operator/constant/transfers.hpp"

namespace twinkern::jobs::poisson {

constexpr int smoothing_sweeps = 8;

/// The points from `top` and `left` up to `bottom` and `right`.
struct Rectangle {
  int top, bottom, left, right;

  int height() const { return bottom - top; }
  int width() const { return right - left; }
};

/// Sweeps in 2D that start from a correction, interpolated from a level that is halved in x. If there is an
/// iterate they end by adding to it.
struct Ascent {
  Transfer transfer;
  const float* coarse;
  double* iterate;
  double unscale;
};

void ascend_plane_on_gpu(Executor& executor, const Sweeps<float>& sweeps, const Ascent& ascent);

struct CycleLevel {
  UniformLevel<float> equations;
  Transfer down;
  float* source;
  Buffers<float> correction;
};

/// The end of a cycle, from the source of the first level to its current correction.
struct SmallLevels {
  static constexpr Index most_size = 512;
  /// Each is at most two thirds of the last, and the last has up to 32 points.
  static constexpr int most_levels = 12;

  CycleLevel levels[most_levels];
  int count;  ///< Of the levels before the coarsest, which follows them.
  SolveCoarsest coarsest;
  float weights[smoothing_sweeps];
};

void cycle_small_levels_on_gpu(Executor& executor, const SmallLevels& small);

}  // namespace twinkern::jobs::poisson

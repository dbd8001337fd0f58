/// What each device implements: the maps of a piece of labels.
#pragma once

#include <span>

#include "entropy/slide.hpp"
#include "entropy/texture/matrix.hpp"

namespace twinkern::jobs::entropy {

struct Direction {
  Box step;
  std::vector<Run> runs;  ///< Of the points whose partners are in the window too.

  int pairs() const {
    int count = 0;
    for (const Run& run : runs) count += run.length;
    return count;
  }
};

struct GlcmPiece {
  Box outputs, widths;
  const std::uint32_t* labels;  ///< Dense, with the halo. A label of `tables.levels` does not count.
  Box strides;
  GlcmTables tables;
  float* out;
  Box out_strides;
  Index feature_stride;
};

void glcm_on_cpu(InstructionSet set, const GlcmPiece& piece, std::span<const Direction> directions,
                 std::span<const GlcmFeature> features);

/// `spare_bytes` are for matrices that do not fit in shared memory.
void glcm_on_gpu(Executor& executor, const GlcmPiece& piece, std::span<const Direction> directions,
                 std::span<const GlcmFeature> features, Index spare_bytes);
/// False where the matrices or the windows are too large for a thread each.
bool gpu_takes_glcm(Executor& executor, const GlcmTables& tables, std::span<const Direction> directions,
                    Index spare_bytes);

}  // namespace twinkern::jobs::entropy

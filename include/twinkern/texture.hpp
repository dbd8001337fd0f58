/// Maps of grey-level co-occurrence (GLCM) features, by the IBSI's definitions. See docs/texture.md.
#pragma once

#include "twinkern/entropy.hpp"

namespace twinkern {

enum class GlcmFeature {
  joint_entropy,
  sum_entropy,
  difference_entropy,
  imc1,  ///< The first informational measure of correlation.
  imc2,
  joint_energy,
  contrast,
  inverse_difference_moment,
  correlation,
};

struct GlcmOptions {
  std::vector<GlcmFeature> features;  ///< All, in their order, if empty.
  /// The grey levels are these bins' numbers. Distinct bins take whole numbers as levels. Automatic ones do
  /// so if that makes at most 32, and else are 32 between the 0.5 and 99.5 percentiles.
  Bins bins;
  /// With automatic `bins`, makes them of this width. They start at `bins.range`, or else at a multiple of
  /// the width.
  std::optional<double> bin_width;
  std::optional<ConstArrayView> mask;  ///< A pair counts if it is neither zero nor NaN at both points.
  Border border = Border::crop;
  std::int64_t distance = 1;  ///< Between the points of a pair, on each axis that it moves along.
};

/// `out` is float32, with an axis of features before the image's. Each value is the mean over those of the 1,
/// 4 or 13 directions that have a pair in the window, and 0 if none has. Matrices or windows too large for
/// the GPU are done on the CPU, wherever the arrays are. Returns the grey levels, as edges.
TWINKERN_API Bins local_glcm(const ConstArrayView& image, const Window& window, const Output& out,
                             const GlcmOptions& options = {}, const Context& context = {});

namespace infer {

TWINKERN_API ArraySpec local_glcm(const ConstArrayView& image, const Window& window,
                                  const GlcmOptions& options = {});

}  // namespace infer
}  // namespace twinkern

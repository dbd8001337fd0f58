/// The co-occurrence matrix of one direction, as it slides along z.
///
/// Every feature follows from integer sums over the window's pairs, so a step costs only the pairs that enter
/// and leave, and the result does not depend on the way there. The symmetric matrix is held as its triangle.
#pragma once

#include <span>

#include "entropy/slide.hpp"
#include "twinkern/texture.hpp"

namespace twinkern::jobs::entropy {

constexpr int glcm_features = static_cast<int>(GlcmFeature::correlation) + 1;
/// The most for which the sums fit in 64 bits.
constexpr Index most_glcm_points = 1 << 18;

/// What all the threads share.
struct GlcmTables {
  GlcmTables(int levels, int points, std::span<const GlcmFeature> features, InstructionSet instruction_set);

  /// Two of the sums that need no histogram, or what a pair adds to them.
  using Moments = Index __attribute__((vector_size(16)));

  int levels;
  InstructionSet instruction_set;
  bool needs_joint = false, needs_marginal = false, needs_sums = false;
  std::vector<Index> terms, steps;     ///< c log2 c in fixed point, and its rise from c to c + 1.
  std::vector<Moments> of_sum;         ///< By i + j: that, and its square.
  std::vector<Moments> of_difference;  ///< By |i - j|: its square, and 1 / (1 + that) in fixed point.
  /// By a count of the triangle: what one more pair adds to the whole matrix's sums of c log2 c and c^2.
  std::vector<Moments> joint_steps, diagonal_steps;
};

/// A window's features, summed over the directions that have had a pair.
struct FeatureSums {
  double of[glcm_features] = {};
  int directions = 0;

  float mean(GlcmFeature feature) const {
    return static_cast<float>(of[static_cast<int>(feature)] / max(directions, 1));
  }
};

/// Windows from `z` on, in the column at `y` and `x`.
struct Segment {
  Index z, y, x, length;
};

class Cooccurrence {
 public:
  explicit Cooccurrence(const GlcmTables& tables);

  /// Pairs each label of a dense box with the one `step` further. A label of `levels` does not count. `runs`
  /// are those of the pairs' first points.
  void take_pairs(const std::vector<std::uint32_t>& labels, const Box& strides, const Box& step,
                  const std::vector<Run>& runs);

  /// Adds this direction's features to `sums`, which has one for each window of the segment.
  void slide(const Segment& segment, FeatureSums* sums);

 private:
  /// Its bin in each histogram. One that does not count has the bins after the last.
  struct Pair {
    std::uint32_t joint;
    std::uint16_t low, high, sum, difference;
  };
  /// A run, as offsets from the window's corner.
  struct Move {
    Index leave, enter;
  };
  template <bool NeedsAll>
  class Sums;

  template <bool NeedsAll>
  void slide_with(const Segment& segment, FeatureSums* out);

  const GlcmTables& tables_;
  std::vector<std::uint32_t> joint_, marginal_, by_sum_, by_difference_;
  std::vector<Pair> pairs_;
  std::vector<Move> moves_;
  Box strides_;
  Index window_pairs_ = 0;
};

}  // namespace twinkern::jobs::entropy

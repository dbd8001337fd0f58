/// The co-occurrence matrix of one direction in one window, and its features.
///
/// Every feature follows from integer sums over the window's pairs, so a step costs only the pairs that enter
/// and leave, and the result does not depend on the way there. The symmetric matrix is held as its triangle.
#pragma once

#include "base/elementary.hpp"
#include "cpu/instruction_sets.hpp"
#include "twinkern/texture.hpp"

namespace twinkern::jobs::entropy {

constexpr int glcm_features = static_cast<int>(GlcmFeature::correlation) + 1;
/// The most for which the sums fit in 64 bits.
constexpr Index most_glcm_points = 1 << 18;
/// In fixed point. It has twice the bits of the entropy maps, since imc2 is the square root of a difference
/// of entropies.
constexpr Index glcm_one = Index{1} << 38;

/// Two sums, or what a pair adds to them.
struct alignas(16) Moments {
  Index first, second;

  template <int Sign>
  TWINKERN_SHARED void add(const Moments& other) {
#ifdef __CUDACC__
    first += Sign * other.first;
    second += Sign * other.second;
#else
    using Both = Index __attribute__((vector_size(16)));
    *this = bit_cast<Moments>(bit_cast<Both>(*this) + Sign * bit_cast<Both>(other));
#endif
  }
};

/// The histograms of a matrix: of its triangle, of i and j together, of i + j and of |i - j|.
enum class Counted { joint, marginal, sum, difference };

/// A histogram's number of bins, including a last one for the pairs that do not count.
TWINKERN_SHARED int bins_of(Counted counted, int levels) {
  if (counted == Counted::joint) return levels * (levels + 1) / 2 + 1;
  return counted == Counted::sum ? 2 * levels : levels + 1;
}

/// A pair of grey levels, as its bin in each histogram.
template <class Bin>
struct Pair {
  /// A label of `levels` does not count.
  static TWINKERN_SHARED Pair of(std::uint32_t a, std::uint32_t b, std::uint32_t levels) {
    const std::uint32_t high = max(a, b), low = min(a, b);
    const bool counts = high < levels;
    return {high * (high + 1) / 2 + (counts ? low : 0), static_cast<Bin>(counts ? low : levels),
            static_cast<Bin>(high), static_cast<Bin>(counts ? low + high : 2 * levels - 1),
            static_cast<Bin>(counts ? high - low : levels)};
  }

  std::uint32_t joint;
  Bin low, high, sum, difference;
};

/// On the device of the call.
struct GlcmTables {
  int levels;
  bool needs_joint, needs_marginal, needs_sums;
  const Index *terms, *steps;    ///< c log2 c in fixed point, and its rise from c to c + 1.
  const Moments* of_sum;         ///< By i + j: that, and its square.
  const Moments* of_difference;  ///< By |i - j|: its square, and 1 / (1 + that) in fixed point.
  /// By a count of the triangle: what one more pair adds to the whole matrix's sums of c log2 c and c^2.
  const Moments *joint_steps, *diagonal_steps;

  TWINKERN_SHARED bool needs_all() const { return needs_marginal && needs_sums; }
};

/// The sums that the features are ratios of, over the pairs that count. Those of histograms that were not
/// needed mean nothing.
struct Totals {
  double pairs, covariance, variance, contrast, inverse_difference, squares;
  double of_differences, of_sums, joint, marginal, mutual;  ///< Information, in fixed point.

  /// Calls `add(feature, value)`, with 0 if there is no pair. It has no branch, so that the CPU can use SIMD.
  template <bool Correlations, class Add>
  TWINKERN_SHARED void add_features(const Add& add) const {
    using Feature = GlcmFeature;
    const double per_pair = 1 / max(pairs, 1.0), unit = per_pair / static_cast<double>(glcm_one);
    const double of_one_level = min(pairs, 1.0);
    const auto add_if_varied = [&](Feature feature, double value, double otherwise)
                                   TWINKERN_INLINED { add(feature, variance > 0 ? value : otherwise); };
    add_if_varied(Feature::correlation, covariance / max(variance, 1.0), of_one_level);
    add_if_varied(Feature::inverse_difference_moment, inverse_difference * unit, of_one_level);
    add_if_varied(Feature::joint_energy, squares * per_pair * per_pair / 4, of_one_level);
    add(Feature::contrast, contrast * per_pair);
    add(Feature::difference_entropy, of_differences * unit);
    add(Feature::sum_entropy, of_sums * unit);
    add_if_varied(Feature::joint_entropy, joint * unit / 2, 0);
    if constexpr (Correlations) {
      add_if_varied(Feature::imc1, -mutual / max(marginal, 1.0), 0);
      add_if_varied(Feature::imc2, square_root(1 - decay(mutual * unit)), 0);
    }
  }
};

/// The mean over the directions that have had a pair.
TWINKERN_SHARED float mean_feature(double sum, double directions) {
  return static_cast<float>(sum / max(directions, 1.0));
}

/// Over all the window's pairs, with those that do not count in bins of their own.
struct PairSums {
  Index of_marginal = 0, by_sum = 0, by_difference = 0;
  Moments of_joint{}, sums{}, differences{};

  TWINKERN_SHARED Totals totals(const Index* terms, Index window_pairs, Index missing) const {
    const Index pairs = window_pairs - missing;
    const auto real = [](Index value) { return static_cast<double>(value); };
    // The variances of i + j and of i - j, times the square of the number of pairs.
    const Index along = pairs * sums.second - sums.first * sums.first, across = pairs * differences.first;
    const Index joint = terms[2 * pairs] - (of_joint.first - 2 * terms[missing]);
    const Index marginal = terms[2 * pairs] - (of_marginal - terms[2 * missing]);
    return {.pairs = real(pairs),
            .covariance = real(along - across),
            .variance = real(along + across),
            .contrast = real(differences.first),
            .inverse_difference = real(differences.second),
            .squares = real(of_joint.second - 2 * missing * missing),
            .of_differences = real(terms[pairs] + terms[missing] - by_difference),
            .of_sums = real(terms[pairs] + terms[missing] - by_sum),
            .joint = real(joint),
            .marginal = real(marginal),
            .mutual = real(max<Index>(2 * marginal - joint, 0))};
  }
};

/// Keeps PairSums up to date. `Counts` has the histograms: `change<Sign>(counted, bin)` returns the smaller
/// of a bin's counts before and after, and `get` its count.
template <class Counts, bool NeedsAll>
class MatrixSums {
 public:
  TWINKERN_SHARED MatrixSums(const GlcmTables& tables, const Counts& counts)
      : tables_(tables), counts_(counts) {}

  template <int Sign, class Bin>
  TWINKERN_SHARED void count(const Pair<Bin>& pair) {
    const Index* steps = tables_.steps;
    if (NeedsAll || tables_.needs_joint) {
      const Moments* joint_steps = pair.difference == 0 ? tables_.diagonal_steps : tables_.joint_steps;
      all_.of_joint.add<Sign>(joint_steps[counts_.template change<Sign>(Counted::joint, pair.joint)]);
    }
    if (NeedsAll || tables_.needs_marginal) {
      all_.of_marginal += Sign * steps[counts_.template change<Sign>(Counted::marginal, pair.low)];
      all_.of_marginal += Sign * steps[counts_.template change<Sign>(Counted::marginal, pair.high)];
    }
    if (NeedsAll || tables_.needs_sums)
      all_.by_sum += Sign * steps[counts_.template change<Sign>(Counted::sum, pair.sum)];
    // This histogram also tells how many pairs do not count.
    all_.by_difference += Sign * steps[counts_.template change<Sign>(Counted::difference, pair.difference)];
    all_.sums.add<Sign>(tables_.of_sum[pair.sum]);
    all_.differences.add<Sign>(tables_.of_difference[pair.difference]);
  }

  TWINKERN_SHARED Totals totals(Index window_pairs) const {
    return all_.totals(tables_.terms, window_pairs, counts_.get(Counted::difference, tables_.levels));
  }

 private:
  // Copies, which no store to a histogram can alias.
  GlcmTables tables_;
  Counts counts_;
  PairSums all_;
};

}  // namespace twinkern::jobs::entropy

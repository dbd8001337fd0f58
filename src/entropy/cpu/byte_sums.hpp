/// The sums of a co-occurrence matrix of up to 32 levels and 127 pairs. Its three small histograms then fit
/// in SIMD registers, a byte for each bin, and a pair adds a row of a table to them.
#pragma once

#include "entropy/cpu/histograms.hpp"
#include "entropy/cpu/lines.hpp"
#include "entropy/texture/matrix.hpp"

namespace twinkern::jobs::entropy {

/// It has the interface of MatrixSums.
class ByteSums {
 public:
  static constexpr int most_levels = 32, most_pairs = 127;
  /// Where each histogram starts.
  static constexpr int marginal = 0, difference = most_levels, sum = 2 * most_levels, bins = 4 * most_levels;

  /// What a pair adds.
  struct alignas(32) Row {
    std::uint8_t counts[bins];
    Moments moments[2];
  };

  /// A row for each bin of the triangle.
  static std::vector<Row> rows_for(const GlcmTables& tables) {
    std::vector<Row> rows(bins_of(Counted::joint, tables.levels));
    for (int high = 0; high < tables.levels; ++high) {
      for (int low = 0; low <= high; ++low) {
        Row& row = rows[Pair<int>::of(low, high, tables.levels).joint];
        row = {.moments = {tables.of_sum[low + high], tables.of_difference[high - low]}};
        for (const int bin : {marginal + low, marginal + high, difference + high - low, sum + high + low})
          ++row.counts[bin];
      }
    }
    return rows;
  }

  /// The triangle's counts for an empty window. Diagonal ones are offset, so that they index
  /// `diagonal_steps`.
  static std::vector<std::uint32_t> empty_triangle(const GlcmTables& tables) {
    std::vector<std::uint32_t> counts(bins_of(Counted::joint, tables.levels));
    for (int i = 0; i < tables.levels; ++i)
      counts[Pair<int>::of(i, i, tables.levels).joint] = tables.diagonal_steps - tables.joint_steps;
    return counts;
  }

  TWINKERN_SHARED ByteSums(const GlcmTables& tables, const Row* rows, std::uint32_t* triangle)
      : terms_(tables.terms),
        steps_(tables.joint_steps),
        rows_(rows),
        triangle_(triangle),
        missing_(triangle + bins_of(Counted::joint, tables.levels) - 1) {}

  template <int Sign, class Bin>
  TWINKERN_SHARED void count(const Pair<Bin>& pair) {
    const Row& row = rows_[pair.joint];
    const auto add = [](auto& total, const void* from) TWINKERN_INLINED {
      const auto change = unaligned<std::remove_reference_t<decltype(total)>>(from);
      total = Sign > 0 ? total + change : total - change;
    };
    std::uint32_t& count = triangle_[pair.joint];
    add(joint_, steps_ + (Sign > 0 ? count++ : --count));
    add(moments_, row.moments);
    add(a_, row.counts);
    add(b_, row.counts + 32);
    add(c_, row.counts + 64);
    add(d_, row.counts + 96);
  }

  TWINKERN_SHARED Totals totals(Index window_pairs) const {
    const Bytes held[] = {a_, b_, c_, d_};
    // Volatile, since reading a byte back is quicker than taking it from its register.
    const volatile auto* counts = reinterpret_cast<const volatile std::uint8_t*>(held);
    const auto with_missing = [&](int from, int to, Index missing) TWINKERN_INLINED {
      Index even = terms_[missing], odd = 0;
#pragma GCC unroll 8
      for (int bin = from; bin < to; bin += 2) {
        even += terms_[counts[bin]];
        odd += terms_[counts[bin + 1]];
      }
      return even + odd;
    };
    const Index missing = *missing_;
    const PairSums sums{.of_marginal = with_missing(marginal, difference, 2 * missing),
                        .by_sum = with_missing(sum, bins, missing),
                        .by_difference = with_missing(difference, sum, missing),
                        .of_joint = {joint_[0], joint_[1]},
                        .sums = {moments_[0], moments_[1]},
                        .differences = {moments_[2], moments_[3]}};
    return sums.totals(terms_, window_pairs, missing);
  }

 private:
  using Bytes = Vector<std::uint8_t, 32>::Type;

  const Index* terms_;
  const Moments* steps_;
  const Row* rows_;
  std::uint32_t *triangle_, *missing_;
  Bytes a_{}, b_{}, c_{}, d_{};
  Vector<Index, 4>::Type moments_{};
  Vector<Index, 2>::Type joint_{};
};

}  // namespace twinkern::jobs::entropy

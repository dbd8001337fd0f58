#include "entropy/sums.hpp"

namespace twinkern::jobs::entropy {
namespace {

__extension__ using Wide = __int128;

/// The GPU gives a row or a column to one warp.
constexpr Index longest_gpu_line = 1 << 16;

Wide total(const TermSum& sum) {
  Wide all = 0;
  for (int i = 0; i < TermSum::limbs; ++i) all += Wide{sum.of_limb[i]} << i * TermSum::limb_bits;
  return all;
}

HistogramSums sum_on_host(const std::uint64_t* counts, Index rows, Index columns, bool with_marginals) {
  HistogramSums sums{sum_terms({counts, counts + rows * columns})};
  if (!with_marginals) return sums;
  std::vector<std::uint64_t> of_rows(rows), of_columns(columns);
  for (std::uint64_t& of_row : of_rows) {
    std::uint64_t sum = 0;
    for (std::uint64_t& of_column : of_columns) {
      sum += *counts;
      of_column += *counts++;
    }
    of_row = sum;
  }
  return {sums.joint, sum_terms(of_rows), sum_terms(of_columns)};
}

}  // namespace

TermSum sum_terms(std::span<const std::uint64_t> counts) {
  // Small counts repeat, and their logarithms are taken once. Consecutive counts use different tallies, so
  // that the increments are independent.
  constexpr std::uint64_t small = 256, tallies = 4;
  std::uint64_t times[small][tallies] = {};
  TermSum sum{};
  for (std::size_t i = 0; i < counts.size(); ++i) {
    if (counts[i] < small) {
      ++times[counts[i]][i % tallies];
    } else {
      sum.add(counts[i]);
    }
  }
  for (std::uint64_t count = 1; count < small; ++count) {
    const std::uint64_t all = times[count][0] + times[count][1] + times[count][2] + times[count][3];
    if (all > 0) sum.add(count, all);
  }
  return sum;
}

HistogramSums sum_counts(Executor& executor, std::uint64_t* counts, Index rows, Index columns,
                         bool with_marginals) {
  HistogramSums sums{};
  on_device(
      executor, [&](auto&) { sums = sum_on_host(counts, rows, columns, with_marginals); },
      [&](auto& e) {
        sums = with_marginals && max(rows, columns) > longest_gpu_line
                   ? sum_on_host(e.download(counts, rows * columns).data(), rows, columns, true)
                   : sum_on_gpu(e, counts, rows, columns, with_marginals);
      });
  return sums;
}

double measure_of(const HistogramSums& sums, Measure measure, double base) {
  const DefaultRounding rounding;
  TermSum whole{};
  whole.add(sums.joint.points);
  // N H = N log2 N - sum c log2 c
  const auto information = [&](const TermSum& sum) { return total(whole) - total(sum); };
  const Wide marginals = information(sums.first) + information(sums.second), joint = information(sums.joint);
  const Wide found = measure == Measure::entropy || measure == Measure::joint ? joint
                     : measure == Measure::conditional ? joint - information(sums.second)
                                                       : marginals - joint;
  if (found <= 0) return 0;
  if (measure == Measure::normalized)
    return min(2 * static_cast<double>(found) / static_cast<double>(marginals), 1.0);
  return static_cast<double>(found) * power_of_two(-TermSum::fraction_bits) /
         static_cast<double>(whole.points) / binary_logarithm(base);
}

}  // namespace twinkern::jobs::entropy

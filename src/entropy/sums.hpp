/// The sums of c log2 c over a whole histogram. They are integers, so no order of adding changes them.
#pragma once

#include <span>

#include "base/elementary.hpp"
#include "exec/executor.hpp"
#include "twinkern/entropy.hpp"

namespace twinkern::jobs::entropy {

/// For counts that total under 2^49.
struct TermSum {
  static constexpr int fraction_bits = 52, limb_bits = 15, limbs = 4;

  std::uint64_t points;
  std::uint64_t of_limb[limbs];  ///< Sums of c times each 15-bit limb of log2 c in fixed point.

  TWINKERN_SHARED void add(std::uint64_t count, std::uint64_t times = 1) {
    points += count * times;
    if (count < 2) return;
    const auto logarithm = static_cast<std::uint64_t>(
        static_cast<Index>(binary_logarithm(static_cast<double>(count)) * power_of_two(fraction_bits)));
    TWINKERN_UNROLL
    for (int i = 0; i < limbs; ++i)
      of_limb[i] += count * times * (logarithm >> i * limb_bits & ((1U << limb_bits) - 1));
  }
};

struct HistogramSums {
  TermSum joint, first, second;
};

TermSum sum_terms(std::span<const std::uint64_t> counts);

/// `counts` are on the executor's device, with a row for each bin of the first input, and zeroed
/// HistogramSums follow them. Only `joint` is summed unless `with_marginals`.
HistogramSums sum_counts(Executor& executor, std::uint64_t* counts, Index rows, Index columns,
                         bool with_marginals);
HistogramSums sum_on_gpu(Executor& executor, std::uint64_t* counts, Index rows, Index columns,
                         bool with_marginals);

/// The entropy of one input is read from `joint`.
double measure_of(const HistogramSums& sums, Measure measure, double base);

}  // namespace twinkern::jobs::entropy

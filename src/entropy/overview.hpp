/// What bins need to know of an input, found with one pass over it and one wait for both inputs.
///
/// Percentiles are selected as by Floyd and Rivest (1975): a sample gives a bound that almost surely lies
/// inside each of them, the pass keeps the 1% of the values that lie beyond it, and the percentile is
/// selected among those. It is exact. If the sample misled, the caller falls back on radix selection.
#pragma once

#include <span>

#include "entropy/tails.hpp"

namespace twinkern::jobs::entropy {

struct Overview {
  Findings all;
  std::optional<Findings> ends;  ///< The 0.5th and 99.5th percentiles, if they were found.
  Index distinct = 0;            ///< A lower bound on the number of distinct values.
  std::optional<Index> points;   ///< How many the mask admits, if all of them are finite.
};

/// An overview of each input whose bins need one and can have one. The arrays are on the executor's device.
/// `few` is as for `settle_bins`, or empty while it depends on the count of points. `ordered` is
/// whether the codes will be Codes::ordered.
std::array<std::optional<Overview>, 2> look_over(Executor& executor, std::span<const ConstArrayView> inputs,
                                                 const ConstArrayView& mask, const Bins (&bins)[2],
                                                 std::optional<Index> few, bool ordered);

/// The results of the pass over an input. Each array of two holds the low end, then the high end.
struct Sifted {
  enum Count { finite, not_a_number, infinite, fractional, ties, kept = ties + 2, kinds = kept + 2 };

  std::uint64_t bounds[2], not_extremes[2], percentiles[2];  ///< Keys; the extremes are complemented.
  std::uint64_t counts[kinds];                               ///< For `fractional`, only 0 or not 0 matters.
  std::uint64_t distinct;
};

struct Sieve {
  static constexpr int most_samples = 4096;
  /// Each sample sets one of 2^hash_bits bits. The number set is the lower bound on distinct values.
  static constexpr int hash_bits = 15;

  Box box;
  Source input, mask;
  int samples;
  Index room;  ///< Capacity of `keys` for each end.
  std::uint64_t* keys;
  Sifted* found;

  /// Keys rise from an end inwards.
  static TWINKERN_SHARED std::uint64_t key(int end, double value) {
    return ordered_key((end == 0 ? value : -value) + 0.0);
  }
  static TWINKERN_SHARED double value(int end, std::uint64_t key) {
    return (end == 0 ? from_ordered_key(key) : -from_ordered_key(key)) + 0.0;
  }

  /// The key of a stratified sample: one point from each of `samples` equal parts of the box. A point that is
  /// masked out or not finite gives the key of infinity.
  TWINKERN_SHARED std::uint64_t sample(int end, int number) const {
    const auto size = static_cast<std::uint32_t>(box.size()), width = static_cast<std::uint32_t>(box.x);
    const auto at = static_cast<std::uint32_t>(
        (std::uint64_t{size} * number + mixed(number) * size / (1ULL << 32)) / samples);
    const auto height = static_cast<std::uint32_t>(box.y);
    const Index z = at / width / height, y = at / width % height, x = at % width;
    const double read = input.value(input.strides.offset(z, y, x));
    return mask.admits(z, y, x) && is_finite(read) ? key(end, read) : ordered_key(infinity);
  }

  static TWINKERN_SHARED unsigned hash(std::uint64_t key) { return mixed(key) >> (32 - hash_bits); }

  /// The bound's rank among the samples: four standard deviations above the percentile's expected rank.
  static TWINKERN_SHARED int rank_of_bound(int counted) {
    const double expected = static_cast<double>(counted) / values_per_tail_value;
    return static_cast<int>(expected + 4 * square_root(expected)) + 3;
  }

  /// The percentile's rank among the kept keys, or -1 if it is not among them or they overflowed `room`.
  TWINKERN_SHARED Index rank_of_percentile(const Sifted& sifted, int end) const {
    const auto rank = static_cast<Index>(sifted.counts[Sifted::finite] / values_per_tail_value);
    const auto kept = static_cast<Index>(sifted.counts[Sifted::kept + end]);
    return rank < kept && kept <= room ? rank : -1;
  }
};

void sift_on_gpu(Executor& executor, std::span<const Sieve> sieves);

}  // namespace twinkern::jobs::entropy

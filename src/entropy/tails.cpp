#include "entropy/tails.hpp"

#include <algorithm>
#include <numeric>

#include "base/errors.hpp"
#include "entropy/bins.hpp"
#include "entropy/sweeps.hpp"

namespace twinkern::jobs::entropy {
namespace {

int digit_bits_of(const TailSearch& search) { return min(search.digit_bits, search.unknown_bits); }

/// Of a search whose last round has been counted.
Findings ends_of(TailSearch search, DType dtype) {
  take_digit(search);
  const auto key_of = [&](std::uint64_t prefix) {
    if (!is_single(dtype)) return prefix + findings_of_any(dtype).least_key;
    const auto key = static_cast<std::uint32_t>(prefix);
    return ordered_key(bit_cast<float>(key >> 31 != 0 ? key ^ 1U << 31 : ~key));
  };
  return findings_from(Findings{key_of(search.prefixes[0]), key_of(search.prefixes[1])}, dtype);
}

}  // namespace

TailSearch start_search(DType dtype, int digit_bits) {
  return {.unknown_bits = is_single(dtype) ? 32 : 8 * size_of(dtype), .digit_bits = digit_bits};
}

void count_digits(Executor& executor, const ConstArrayView& input, const ConstArrayView& mask,
                  TailSearch& search) {
  const int bits = digit_bits_of(search);
  const Index slots = Index{2} << bits;
  const auto counts = executor.scratch<std::uint64_t>(slots);
  executor.fill_bytes(counts.get(), slots, 0);
  for_each_source(input, mask, [&](const Box& box, const Source& values, const Source& admitted) {
    const NextDigit digit{values,
                          admitted,
                          findings_of_any(input.dtype).least_key,
                          search.unknown_bits,
                          bits,
                          search.prefixes[0],
                          search.prefixes[1]};
    tally(executor, box, digit, counts.get(), slots);
  });
  TailSearch part = search;
  part.counts = executor.download(counts.get(), slots);
  search.merge(part);
}

void take_digit(TailSearch& search) {
  const int bits = digit_bits_of(search);
  const Index digits = Index{1} << bits;
  search.counts.resize(2 * digits);
  const bool is_shared = search.prefixes[0] == search.prefixes[1];
  if (!search.has_ranks) {
    const std::uint64_t total = std::accumulate(search.counts.begin(), search.counts.end(), std::uint64_t{0});
    search.ranks[0] = total / values_per_tail_value;
    search.ranks[1] = max<std::uint64_t>(total, 1) - 1 - search.ranks[0];
    search.has_ranks = true;
  }
  for (int end = 0; end < 2; ++end) {
    const std::uint64_t* counts = search.counts.data() + (is_shared ? 0 : end * digits);
    Index digit = 0;
    for (; digit + 1 < digits && counts[digit] <= search.ranks[end]; ++digit)
      search.ranks[end] -= counts[digit];
    search.prefixes[end] = search.prefixes[end] << bits | digit;
  }
  search.unknown_bits -= bits;
  search.counts.clear();
}

Findings tail_ends(const char* operation, const ValueSummary& whole, DType dtype) {
  if (!whole.is_complete() || whole.tails.counts.empty()) {
    bad_value(operation, "the summary of the whole array is not complete; summarise the parts again ",
              "with it as Bins::whole until is_complete(), or give a count of bins");
  }
  return ends_of(whole.tails, dtype);
}

Findings find_tail_ends(Executor& executor, const ConstArrayView& input, const ConstArrayView& mask) {
  // Few points are quicker in more rounds, with fewer counts to clear and to read. So is a GPU, whose blocks
  // then count in shared memory.
  const bool has_short_rounds = input.size() < 1 << 18 || executor.on_gpu();
  TailSearch search = start_search(input.dtype, input.size() < 1 << 13 ? 8 : has_short_rounds ? 11 : 16);
  for (count_digits(executor, input, mask, search); !search.is_in_last_round();
       count_digits(executor, input, mask, search))
    take_digit(search);
  return ends_of(std::move(search), input.dtype);
}

}  // namespace twinkern::jobs::entropy

void twinkern::TailSearch::merge(const TailSearch& other) {
  if (counts.empty()) {
    if (other.unknown_bits > 0) *this = other;
  } else if (other.counts.size() == counts.size()) {
    std::ranges::transform(counts, other.counts, counts.begin(), std::plus());
  }
}

/// Exact order statistics by radix selection. Each round counts the next digit of the values whose earlier
/// digits are those of the one sought. Counts are integers, so no device or chunking changes the answer.
#pragma once

#include "entropy/equal_bins.hpp"
#include "twinkern/entropy.hpp"

namespace twinkern::jobs::entropy {

/// Automatic bins leave floor(n / 200) of the n values outside their range at each end.
constexpr Index values_per_tail_value = 200;

/// A classifier for `tally`: the next digit of the values that have one of two prefixes.
struct NextDigit {
  Source input, mask;
  std::uint64_t least_key;  ///< Of an integer type.
  int unknown_bits, digit_bits;
  std::uint64_t low_prefix, high_prefix;

  /// The high end's digits follow the low end's.
  template <class Key>
  TWINKERN_SHARED int slot_of(Key key) const {
    const Key leading = key >> (unknown_bits - digit_bits), prefix = leading >> digit_bits;
    const int digit = static_cast<int>(leading - (prefix << digit_bits));
    const int high = prefix == static_cast<Key>(high_prefix) ? digit + (1 << digit_bits) : -1;
    return prefix == static_cast<Key>(low_prefix) ? digit : high;
  }

  /// Of an integer of one or two bytes.
  TWINKERN_SHARED int slot_of_pattern(std::uint32_t bits) const {
    return slot_of(bits ^ static_cast<std::uint32_t>(0 - least_key));
  }

  TWINKERN_SHARED int slot_of_value(float value) const {
    const auto bits = bit_cast<std::uint32_t>(value);
    const int found = slot_of(bits >> 31 != 0 ? ~bits : bits | 1U << 31);
    return is_finite(value) ? found : -1;
  }

  TWINKERN_SHARED int slot_of_value(double value) const {
    const int found = slot_of(ordered_key(value));
    return is_finite(value) ? found : -1;
  }

  TWINKERN_SHARED int slot(Index z, Index y, Index x) const {
    if (!mask.admits(z, y, x)) return -1;
    const Index at = input.strides.offset(z, y, x);
    if (is_integer(input.dtype)) return slot_of(input.integer_key(at) - least_key);
    const double value = input.value(at);
    return is_single(input.dtype) ? slot_of_value(static_cast<float>(value)) : slot_of_value(value);
  }
};

/// The search before its first round. The 16-bit floats have the keys of float32.
TailSearch start_search(DType dtype, int digit_bits);
/// Adds the digits of arrays on the executor's device to the round's counts.
void count_digits(Executor& executor, const ConstArrayView& input, const ConstArrayView& mask,
                  TailSearch& search);
/// Ends a round: takes one more digit from its counts, and clears them.
void take_digit(TailSearch& search);

/// The two percentiles, from a summary. Refuses one that is not complete.
Findings tail_ends(const char* operation, const ValueSummary& whole, DType dtype);
/// All the rounds, for arrays on the executor's device.
Findings find_tail_ends(Executor& executor, const ConstArrayView& input, const ConstArrayView& mask);

}  // namespace twinkern::jobs::entropy

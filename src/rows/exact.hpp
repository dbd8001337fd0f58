/// Operations, in the sense of reduce/ordered_sum.hpp, that are exact and so need no order.
#pragma once

#include <limits>

#include "rows/samples.hpp"

namespace twinkern::jobs::rows {

/// What the integers of any row can be added in.
template <class T>
using AmpleSum = std::conditional_t<(sizeof(T) < 4), std::uint64_t, __uint128_t>;

/// The sum of integers or, if they have up to 32 bits, their mean.
template <class T, class Accumulator = AmpleSum<T>>
struct IntegerTotal : Samples<T> {
  using Row = char;
  using Sum = Accumulator;
  static constexpr bool any_order = true, rare = sizeof(Sum) > 8;

  Operand<void> results;
  int* overflowed;  ///< Null if the rows are too short to overflow.
  bool averages;
  Divisor count;

  static TWINKERN_SHARED Row row(Index /*outer*/, Index /*inner*/) { return {}; }
  static TWINKERN_SHARED Sum zero() { return 0; }
  static TWINKERN_SHARED Sum merge(Sum a, Sum b) { return a + b; }
  TWINKERN_SHARED Sum add(Sum sum, T x, Row /*row*/, double /*position*/) const {
    return sum + this->held(x);
  }

  TWINKERN_SHARED void finish(Index outer, Index inner, Row /*row*/, Sum total) const {
    using Signed = std::conditional_t<sizeof(Sum) == 4, std::int32_t, std::int64_t>;
    total -= Sum{this->sign_bit()} * static_cast<Sum>(this->length);
    const auto sum = static_cast<Signed>(total);
    if constexpr (sizeof(T) < 8) {
      if (averages) {
        results.at<Floating<T>>(outer, inner) = static_cast<Floating<T>>(mean_of(sum));
        return;
      }
    }
    results.at<std::int64_t>(outer, inner) = sum;
    if constexpr (sizeof(Sum) > 8) {
      if ((total + (this->is_signed ? Sum{1} << 63 : 0)) >> 64 != 0) raise_flag(overflowed);
    }
  }

 private:
  template <class Signed>
  TWINKERN_SHARED double mean_of(Signed sum) const {
    const double mean = static_cast<double>(sum) / count;
    if constexpr (sizeof(T) < 4) return mean;
    // A sum beyond 2^53 is rounded, but a constant row must still give its value.
    const auto nearest = static_cast<Index>(mean < 0 ? mean - 0.5 : mean + 0.5);
    return nearest * this->length == sum ? static_cast<double>(nearest) : mean;
  }
};

/// The least or the greatest real sample, as the least of integer keys. T is an unsigned integer as wide as
/// the samples, which are integers unless they `MayBeFloats`.
template <class T, bool MayBeFloats, class Key = std::make_signed_t<T>>
struct Extreme : Samples<T> {
  using Row = char;
  using Sum = Key;
  using Bits = std::make_signed_t<T>;
  static constexpr bool any_order = true;
  static constexpr Bits least = std::numeric_limits<Bits>::min(), most = std::numeric_limits<Bits>::max();

  Operand<void> results;
  Key magnitude = 0;  ///< The bits that are inverted in a negative sample.
  Key flipped;        ///< Those that are inverted in all: for unsigned samples, and for the greatest.
  Key rotation = 0;   ///< Is added, and wraps the NaNs at one end of the keys round to the other.

  Extreme(const Samples<T>& samples, const Operand<void>& out, DType dtype, bool greatest, bool skip_nan)
      : Samples<T>(samples),
        results(out),
        flipped(
            static_cast<Bits>((greatest ? -1 : 0) ^ (is_integer(dtype) && !samples.is_signed ? least : 0))) {
    if (is_integer(dtype)) return;
    const int fraction = sizeof(T) == 8 ? 52 : sizeof(T) == 4 ? 23 : dtype == DType::float16 ? 10 : 7;
    const Index nans = (Index{1} << fraction) - 1;
    magnitude = most;
    rotation = static_cast<Key>(skip_nan ? -nans : nans);
  }

  static TWINKERN_SHARED Row row(Index /*outer*/, Index /*inner*/) { return {}; }
  static TWINKERN_SHARED Sum zero() { return most; }
  static TWINKERN_SHARED Sum merge(Sum a, Sum b) { return min(a, b); }
  TWINKERN_SHARED Sum add(Sum sum, T x, Row /*row*/, double /*position*/) const {
    return min(sum, rotated(static_cast<Key>(ordered(static_cast<Bits>(x)) ^ flipped), rotation));
  }

  TWINKERN_SHARED void finish(Index outer, Index inner, Row /*row*/, Sum key) const {
    auto bits =
        static_cast<Bits>(ordered(static_cast<Key>(rotated(key, static_cast<Key>(-rotation)) ^ flipped)));
    if constexpr (MayBeFloats) {
      // -0 becomes +0, and every NaN the same quiet one.
      const auto infinite = static_cast<Bits>(most - (rotation < 0 ? -rotation : rotation));
      const auto nan = static_cast<Bits>(infinite | infinite >> 1);
      bits = static_cast<Bits>(bits & most) > infinite ? nan
             : (magnitude != 0) & (bits == least)      ? Bits{0}
                                                       : bits;
    }
    if constexpr (sizeof(T) == 1) bits = static_cast<Bits>(min<T>(bits, this->greatest_byte));
    results.at<Bits>(outer, inner) = bits;
  }

 private:
  /// Orders the bits of floating-point numbers as integers. Its own inverse.
  TWINKERN_SHARED Key ordered(Key bits) const {
    return MayBeFloats ? static_cast<Key>(bits ^ (bits >> (8 * sizeof(Key) - 1) & magnitude)) : bits;
  }
  static TWINKERN_SHARED Key rotated(Key key, Key by) {
    return MayBeFloats ? static_cast<Bits>(static_cast<T>(key) + static_cast<T>(by)) : key;
  }
};

/// The GPU's registers have 32 bits.
template <class T, bool MayBeFloats>
using GpuExtreme = Extreme<T, MayBeFloats, std::conditional_t<sizeof(T) == 8, std::int64_t, std::int32_t>>;

/// The least complex sample, or the greatest: the least of the samples reversed.
template <class T>
struct ComplexExtreme : Samples<T> {
  using Row = char;
  using Sum = T;
  static constexpr bool rare = true;

  Operand<void> results;
  bool greatest, skip_nan;

  static TWINKERN_SHARED Row row(Index /*outer*/, Index /*inner*/) { return {}; }

  TWINKERN_SHARED Sum zero() const {
    return convert<Sum>(Complex<double>{skip_nan ? not_a_number : infinity, infinity});
  }
  TWINKERN_SHARED Sum merge(Sum a, Sum b) const {
    if (is_nan(a) || is_nan(b)) return is_nan(a) != skip_nan ? a : b;
    return min(a, b);
  }
  /// Its own inverse.
  TWINKERN_SHARED Sum ordered(Sum x) const { return x * static_cast<RealOf<T>>(greatest ? -1 : 1); }
  TWINKERN_SHARED Sum add(Sum sum, T x, Row /*row*/, double /*position*/) const {
    return merge(sum, ordered(x));
  }

  TWINKERN_SHARED void finish(Index outer, Index inner, Row /*row*/, Sum least) const {
    const Sum value = ordered(least) + Sum{};
    // Which NaN came through depends on the device, and it has another part to show it.
    results.at<T>(outer, inner) =
        is_nan(value) ? convert<Sum>(Complex<double>{not_a_number, not_a_number}) : value;
  }
};

}  // namespace twinkern::jobs::rows

/// Operations, in the sense of reduce/ordered_sum.hpp, that give one number per row.
#pragma once

#include "rows/overflow.hpp"

namespace twinkern::jobs::rows {

enum class Statistic {
  sum,
  mean,
  centre,  ///< The mean rounded to the input's type, as the origin of another pass.
  variance,
  deviation,
};

/// The sum, the mean or the centre.
template <class T>
struct Total : CentredSamples<T> {
  using Row = typename CentredSamples<T>::Row;
  using Sum = Wide<T>;

  Operand<void> results;
  Statistic statistic;
  Divisor count;

  static TWINKERN_SHARED Sum zero() { return {}; }
  static TWINKERN_SHARED Sum merge(Sum a, Sum b) { return a + b; }
  TWINKERN_SHARED Sum add(Sum sum, T x, Row origin, double /*position*/) const {
    return sum + this->deviation(x, origin);
  }

  // For OverflowSafe.
  static TWINKERN_SHARED Sum& growing_part(Sum& sum) { return sum; }
  static TWINKERN_SHARED bool in_range(Sum total) { return is_finite(total); }
  static TWINKERN_SHARED bool needs_origin() { return false; }

  TWINKERN_SHARED void finish(Index outer, Index inner, Row origin, Sum total, double unit = 1) const {
    store(outer, inner, origin, total + Sum{}, count, unit);
  }

  TWINKERN_SHARED void store(Index outer, Index inner, Row origin, Sum total, Divisor by, double unit) const {
    if constexpr (std::is_same_v<RealOf<T>, double>) {
      if (statistic == Statistic::centre) {
        results.at<T>(outer, inner) = centre(origin, total / by, unit);
        return;
      }
    }
    const Sum value = statistic == Statistic::sum ? total : mean_from(this->value_of(origin), total, by);
    results.at<Floating<T>>(outer, inner) = convert<Floating<T>>(value * unit);
  }

  TWINKERN_SHARED T centre(Row origin, Sum offset, double unit) const {
    if constexpr (std::is_integral_v<T>) {
      const auto steps = static_cast<T>(min(abs(offset) + 0.5, 0x1.fffffffffffffp63));
      return (offset < 0 ? origin - min(steps, origin) : origin + min(steps, ~origin)) ^ this->sign_bit();
    } else {
      return (origin + offset) * unit;
    }
  }
};

template <class T>
struct Moments {
  Wide<T> deviations;
  double squares;
};

template <class T>
struct CountedMoments : Moments<T> {
  double count;
};

/// The variance or the standard deviation. With SkipNan also what Total gives, since that then needs a count
/// too.
template <class T, bool SkipNan>
struct Variance : Total<T> {
  using Row = typename Total<T>::Row;
  using Sum = std::conditional_t<SkipNan, CountedMoments<T>, Moments<T>>;

  double ddof;
  Divisor freedom;  ///< The row's length less ddof.
  /// If not null, a row whose squares overflow, or whose origin is so far out that over six bits cancel, gets
  /// the result -1, and this is raised.
  int* cancelled;
  bool only_cancelled;  ///< Leaves alone the results that are not -1.

  static TWINKERN_SHARED Sum zero() { return {}; }
  static TWINKERN_SHARED Sum merge(Sum a, Sum b) {
    a.deviations = a.deviations + b.deviations;
    a.squares += b.squares;
    if constexpr (SkipNan) a.count += b.count;
    return a;
  }
  TWINKERN_SHARED Sum add(Sum sum, T x, Row origin, double /*position*/) const {
    Wide<T> deviation = this->deviation(x, origin);
    if constexpr (SkipNan) {
      deviation = this->missing(x) ? Wide<T>{} : deviation;
      sum.count += this->missing(x) ? 0.0 : 1.0;
    }
    sum.deviations = sum.deviations + deviation;
    sum.squares = add_product(sum.squares, deviation, deviation);
    return sum;
  }

  static TWINKERN_SHARED Moments<T>& growing_part(Sum& sum) { return sum; }
  TWINKERN_SHARED bool in_range(Sum total) const {
    return needs_origin() ? is_finite(total.squares) : is_finite(total.deviations);
  }
  TWINKERN_SHARED bool needs_origin() const { return this->statistic >= Statistic::variance; }

  TWINKERN_SHARED void finish(Index outer, Index inner, Row origin, Sum total, double unit = 1) const {
    Divisor count = this->count;
    Divisor degrees = freedom;
    if constexpr (SkipNan) {
      count = Divisor::of(total.count);
      degrees = Divisor::of(total.count - ddof);
      if (this->statistic < Statistic::variance) {
        return this->store(outer, inner, origin, total.deviations + Wide<T>{}, count, unit);
      }
    }
    const double squares = add_product(total.squares, total.deviations / count, Wide<T>{} - total.deviations);
    const double variance = degrees.value > 0 ? (squares <= 0 ? 0 : squares) / degrees : not_a_number;
    auto& result = this->results.template at<RealOf<T>>(outer, inner);
    if constexpr (std::is_same_v<RealOf<T>, double>) {
      if (only_cancelled && result != -1) return;
      if (cancelled != nullptr && (64 * squares < total.squares || total.squares == infinity)) {
        result = -1;
        return raise_flag(cancelled);
      }
    }
    result = static_cast<RealOf<T>>(this->statistic == Statistic::deviation ? square_root(variance) * unit
                                                                            : variance * unit * unit);
  }
};

/// The exact sum of integers.
template <class T>
struct IntegerTotal : Samples<T> {
  using Row = char;
  using Sum = std::conditional_t<(sizeof(T) < 4), std::uint64_t, __uint128_t>;

  Operand<void> results;
  int* overflowed;  ///< Null if the rows are too short to overflow.

  static TWINKERN_SHARED Row row(Index /*outer*/, Index /*inner*/) { return {}; }
  static TWINKERN_SHARED Sum zero() { return 0; }
  static TWINKERN_SHARED Sum merge(Sum a, Sum b) { return a + b; }
  TWINKERN_SHARED Sum add(Sum sum, T x, Row /*row*/, double /*position*/) const {
    return sum + this->held(x);
  }

  TWINKERN_SHARED void finish(Index outer, Index inner, Row /*row*/, Sum total) const {
    total -= Sum{this->sign_bit()} * static_cast<std::uint64_t>(this->length);
    results.at<std::uint64_t>(outer, inner) = static_cast<std::uint64_t>(total);
    if constexpr (sizeof(Sum) > 8) {
      if ((total + (this->is_signed ? Sum{1} << 63 : 0)) >> 64 != 0) raise_flag(overflowed);
    }
  }
};

/// The least sample, or the greatest: the least of the samples reversed.
template <class T>
struct Extreme : Samples<T> {
  using Row = char;
  using Sum = std::conditional_t<std::is_integral_v<T> && sizeof(T) < 4, std::uint32_t, Unpacked<T>>;

  Operand<void> results;
  bool greatest, skip_nan;

  static TWINKERN_SHARED Row row(Index /*outer*/, Index /*inner*/) { return {}; }

  TWINKERN_SHARED Sum zero() const {
    if constexpr (std::is_integral_v<T>) {
      return ~Sum{0};
    } else {
      return convert<Sum>(Complex<double>{skip_nan ? not_a_number : infinity, infinity});
    }
  }

  TWINKERN_SHARED Sum merge(Sum a, Sum b) const {
    if constexpr (std::is_integral_v<T>) {
      return min(a, b);
    } else if constexpr (is_complex<T>) {
      if (is_nan(a) || is_nan(b)) return is_nan(a) != skip_nan ? a : b;
      return min(a, b);
    } else {
      return min_or_nan(a, b, skip_nan);
    }
  }

  /// Its own inverse.
  TWINKERN_SHARED Sum ordered(Sum x) const {
    if constexpr (std::is_integral_v<T>) {
      return x ^ static_cast<T>(greatest ? ~this->sign_bit() : this->sign_bit());
    } else {
      return x * static_cast<RealOf<T>>(greatest ? -1 : 1);
    }
  }

  TWINKERN_SHARED Sum add(Sum sum, T x, Row /*row*/, double /*position*/) const {
    return merge(sum, ordered(unpack(x)));
  }

  TWINKERN_SHARED void finish(Index outer, Index inner, Row /*row*/, Sum least) const {
    Sum value = ordered(least) + Sum{};
    // Which NaN came through depends on the device, and a complex one has another part to show it.
    if constexpr (is_complex<T>)
      value = is_nan(value) ? convert<Sum>(Complex<double>{not_a_number, not_a_number}) : value;
    if constexpr (sizeof(T) == 1) value = min<Sum>(value, this->greatest_byte);
    results.at<T>(outer, inner) = convert<T>(value);
  }
};

}  // namespace twinkern::jobs::rows

/// What lets the CPU vectorise the operations of rows/statistics.hpp and rows/trends.hpp. See
/// reduce/cpu.
#pragma once

#include <limits>

#include "rows/trends.hpp"

namespace twinkern::jobs::rows {

/// What Extreme gives for real samples, as the least of integer keys that are as wide as they are.
template <class T>
struct KeyedExtreme : Samples<T> {
  using Row = char;
  using Sum =
      std::conditional_t<sizeof(T) == 1, std::int8_t,
                         std::conditional_t<sizeof(T) == 2, std::int16_t,
                                            std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>>>;
  static constexpr bool any_order = true;
  static constexpr Sum least = std::numeric_limits<Sum>::min(), most = std::numeric_limits<Sum>::max();

  Operand<void> results;
  Sum flipped;  ///< The bits that are inverted, for unsigned samples and for the greatest.
  Sum nan_key;  ///< Both `least` and `most` turn back into a NaN.

  explicit KeyedExtreme(const Extreme<T>& op)
      : Samples<T>(op),
        results(op.results),
        flipped(
            static_cast<Sum>((op.greatest ? -1 : 0) ^ (std::is_integral_v<T> && !op.is_signed ? least : 0))),
        nan_key(op.skip_nan ? most : least) {}

  /// Orders the bits of floating-point numbers as integers. Its own inverse.
  static TWINKERN_SHARED Sum ordered(Sum bits) {
    return std::is_integral_v<T> ? bits : static_cast<Sum>(bits ^ (bits >> (8 * sizeof(T) - 1) & most));
  }

  static TWINKERN_SHARED Row row(Index /*outer*/, Index /*inner*/) { return {}; }
  static TWINKERN_SHARED Sum zero() { return most; }
  static TWINKERN_SHARED Sum merge(Sum a, Sum b) { return min(a, b); }
  TWINKERN_SHARED Sum add(Sum sum, T x, Row /*row*/, double /*position*/) const {
    const auto bits = bit_cast<Sum>(x);
    auto key = static_cast<Sum>(ordered(bits) ^ flipped);
    if constexpr (!std::is_integral_v<T>)
      key = static_cast<Sum>(bits & most) > bit_cast<Sum>(convert<T>(infinity)) ? nan_key : key;
    return min(sum, key);
  }

  TWINKERN_SHARED void finish(Index outer, Index inner, Row /*row*/, Sum key) const {
    Sum bits = ordered(static_cast<Sum>(key ^ flipped));
    if constexpr (!std::is_integral_v<T>) bits = bits == least ? 0 : bits;  // -0 becomes +0.
    if constexpr (sizeof(T) == 1) bits = static_cast<Sum>(min<T>(bits, this->greatest_byte));
    results.at<Sum>(outer, inner) = bits;
  }
};

/// IntegerTotal for rows that are short enough for a narrower sum.
template <class T>
struct NarrowTotal : IntegerTotal<T> {
  using Sum = std::conditional_t<(sizeof(T) < 4), std::uint32_t, std::uint64_t>;
  static constexpr bool any_order = true;
  static constexpr Index longest_row = Index{1} << (8 * (sizeof(Sum) - sizeof(T)) - 1);

  static TWINKERN_SHARED Sum zero() { return 0; }
  static TWINKERN_SHARED Sum merge(Sum a, Sum b) { return a + b; }
  TWINKERN_SHARED Sum add(Sum sum, T x, char /*row*/, double /*position*/) const {
    return sum + this->held(x);
  }
  TWINKERN_SHARED void finish(Index outer, Index inner, char /*row*/, Sum total) const {
    this->results.template at<std::uint64_t>(outer, inner) =
        total - std::uint64_t{this->sign_bit()} * static_cast<std::uint64_t>(this->length);
  }
};

/// What Variance gives for a sum or a mean, and GappedRemoval for a level, without the sums that those do not
/// use.
template <class Op>
struct GappedLevel : Op {
  using T = typename Op::Element;
  using Row = typename Op::Row;
  struct Sum {
    Wide<T> deviations;
    double count;
  };

  static TWINKERN_SHARED Sum zero() { return {}; }
  static TWINKERN_SHARED Sum merge(Sum a, Sum b) { return {a.deviations + b.deviations, a.count + b.count}; }
  TWINKERN_SHARED Sum add(Sum sum, T x, Row origin, double /*position*/) const {
    const Wide<T> deviation = this->deviation(x, origin);
    return merge(sum, {this->missing(x) ? Wide<T>{} : deviation, this->missing(x) ? 0.0 : 1.0});
  }

  static TWINKERN_SHARED bool in_range(Sum total) { return is_finite(total.deviations); }
  TWINKERN_SHARED void finish(Index outer, Index inner, Row origin, Sum total) const {
    Op::finish(outer, inner, origin, widened(total));
  }
  TWINKERN_SHARED auto fit(Row origin, Sum total) const requires Rewriting<Op> {
    return Op::fit(origin, widened(total));
  }

 private:
  static TWINKERN_SHARED typename Op::Sum widened(Sum total) {
    typename Op::Sum sum{};
    Op::growing_part(sum).deviations = total.deviations;
    sum.count = total.count;
    return sum;
  }
};

template <class Op>
concept HasPlainFinish = std::is_same_v<Op, KeyedExtreme<typename Op::Element>> ||
    std::is_same_v<Op, NarrowTotal<typename Op::Element>>;

template <HasPlainFinish Op, class F>
TWINKERN_SHARED bool with_constants(Op op, const F& f) {
  if (op.results.strides.inner != 1) return false;
  op.results.strides.inner = 1;
  f(op);
  return true;
}

template <class Op, class F>
requires(!is_complex<typename Op::Element>) TWINKERN_SHARED bool with_constant_rows(Op op, const F& f) {
  if (op.origins.data == nullptr || op.origins.strides.inner != 1) return false;
  op.origins.strides.inner = 1;
  f(op);
  return true;
}

template <Statistic Wanted, class Op, class F>
TWINKERN_SHARED bool with_statistic(Op op, const F& f) {
  if (op.statistic != Wanted || op.results.strides.inner != 1) return false;
  op.statistic = Wanted;
  op.results.strides.inner = 1;
  f(op);
  return true;
}

template <class Op, class F>
requires std::is_same_v<Op, Total<typename Op::Element>> TWINKERN_SHARED bool with_constants(const Op& op,
                                                                                             const F& f) {
  return with_statistic<Statistic::sum>(op, f) || with_statistic<Statistic::mean>(op, f);
}

template <class Op, class F>
requires std::is_same_v<Op, Variance<typename Op::Element, false>> TWINKERN_SHARED bool with_constants(
    Op op, const F& f) {
  if (op.cancelled != nullptr || op.only_cancelled) return false;
  op.cancelled = nullptr;
  op.only_cancelled = false;
  return with_statistic<Statistic::variance>(op, f) || with_statistic<Statistic::deviation>(op, f);
}

}  // namespace twinkern::jobs::rows

/// Operations, in the sense of reduce/ordered_sum.hpp, that subtract a fitted trend from each row.
#pragma once

#include "rows/statistics.hpp"

namespace twinkern::jobs::rows {

template <class T>
struct LevelRemoval : Total<T> {
  using Row = typename Total<T>::Row;
  using Rewritten = Floating<T>;
  /// The mean is left in two parts, whose sum would round away digits that the result can show.
  struct Fit {
    Row origin;
    Wide<T> level;
  };

  Rewritten* out;
  RowStrides out_strides;

  TWINKERN_SHARED void finish(Index outer, Index inner, Row origin, Wide<T> total, double unit = 1) const {
    if (this->results.data != nullptr) Total<T>::finish(outer, inner, origin, total, unit);
  }
  TWINKERN_SHARED Fit fit(Row origin, Wide<T> total) const {
    return {origin, (total + Wide<T>{}) / this->count};
  }
  TWINKERN_SHARED Rewritten rewrite(T x, Fit fit, double /*position*/) const {
    return convert<Rewritten>(this->deviation(x, fit.origin) - fit.level);
  }
};

template <class T>
struct LineRemoval : Total<T> {
  using Row = typename Total<T>::Row;
  using Rewritten = Floating<T>;
  struct Sum {
    Wide<T> deviations, moment;
  };
  struct Fit {
    Row origin;
    Wide<T> level, slope;
  };

  Rewritten* out;
  RowStrides out_strides;
  Divisor squared_positions;  ///< Their sum over a row.

  /// A single sample has no slope, and any divisor gives it 0.
  static TWINKERN_SHARED Divisor squared_positions_of(double n) {
    return Divisor::of(n > 1 ? fma(n, n, -1.0) * n / 12 : 1);
  }

  static TWINKERN_SHARED Sum zero() { return {}; }
  static TWINKERN_SHARED Sum merge(Sum a, Sum b) {
    return {a.deviations + b.deviations, a.moment + b.moment};
  }
  TWINKERN_SHARED Sum add(Sum sum, T x, Row origin, double position) const {
    const Wide<T> deviation = this->deviation(x, origin);
    return {sum.deviations + deviation, fma(deviation, position, sum.moment)};
  }

  static TWINKERN_SHARED Sum& growing_part(Sum& sum) { return sum; }
  static TWINKERN_SHARED bool in_range(Sum total) {
    return is_finite(total.deviations) && is_finite(total.moment);
  }

  static TWINKERN_SHARED void finish(Index /*outer*/, Index /*inner*/, Row /*origin*/, Sum /*total*/,
                                     double /*unit*/ = 1) {}
  TWINKERN_SHARED Fit fit(Row origin, Sum total) const {
    total = merge(total, zero());
    return {origin, total.deviations / this->count, total.moment / squared_positions};
  }
  TWINKERN_SHARED Rewritten rewrite(T x, Fit fit, double position) const {
    return convert<Rewritten>(fma(fit.slope, -position, this->deviation(x, fit.origin) - fit.level));
  }
};

/// Either trend in one set of kernels, for the rarer types.
template <class T>
struct EitherRemoval : LineRemoval<T> {
  using Line = LineRemoval<T>;
  using Row = typename Line::Row;
  using Sum = typename Line::Sum;

  double tilt;  ///< 1 for a line and 0 for a level. With a bool, the CPU's loops would not be vectorised.

  TWINKERN_SHARED bool in_range(Sum total) const {
    return tilt != 0 ? Line::in_range(total) : is_finite(total.deviations);
  }
  TWINKERN_SHARED void finish(Index outer, Index inner, Row origin, Sum total, double unit = 1) const {
    if (this->results.data != nullptr) Total<T>::finish(outer, inner, origin, total.deviations, unit);
  }
  TWINKERN_SHARED typename Line::Fit fit(Row origin, Sum total) const {
    auto line = Line::fit(origin, total);
    if (tilt == 0) line.slope = {};
    return line;
  }
  /// Without a slope, -0 is added, which changes nothing.
  TWINKERN_SHARED Floating<T> rewrite(T x, typename Line::Fit fit, double position) const {
    return Line::rewrite(x, fit, fma(position, tilt, 1 - tilt));
  }
};

/// Either trend, fitted to the samples that are not NaN.
template <class T>
struct GappedRemoval : LineRemoval<T> {
  using Line = LineRemoval<T>;
  using Row = typename Line::Row;
  using Fit = typename Line::Fit;
  struct Sum {
    typename Line::Sum line;
    double count, positions, squared_positions;
  };
  static constexpr bool rare = is_complex<T>;

  bool sloped;

  static TWINKERN_SHARED bool searches() { return true; }
  static TWINKERN_SHARED Sum zero() { return {}; }
  static TWINKERN_SHARED Sum merge(Sum a, Sum b) {
    return {Line::merge(a.line, b.line), a.count + b.count, a.positions + b.positions,
            a.squared_positions + b.squared_positions};
  }
  TWINKERN_SHARED Sum add(Sum sum, T x, Row origin, double position) const {
    if (this->missing(x)) return sum;
    return {Line::add(sum.line, x, origin, position), sum.count + 1, sum.positions + position,
            fma(position, position, sum.squared_positions)};
  }

  static TWINKERN_SHARED typename Line::Sum& growing_part(Sum& sum) { return sum.line; }
  TWINKERN_SHARED bool in_range(Sum total) const {
    return sloped ? Line::in_range(total.line) : is_finite(total.line.deviations);
  }

  TWINKERN_SHARED void finish(Index outer, Index inner, Row origin, Sum total, double unit = 1) const {
    if (this->results.data == nullptr) return;
    this->store(outer, inner, origin, total.line.deviations + Wide<T>{}, Divisor::of(total.count), unit);
  }

  TWINKERN_SHARED Fit fit(Row origin, Sum total) const {
    total = merge(total, zero());
    const Divisor count = Divisor::of(total.count);
    const Wide<T> mean = total.line.deviations / count;
    if (!sloped || total.count < 2) return {origin, mean, {}};
    // The sums of positions are exact, and so, with the product's rounding error put back, is their
    // difference.
    const double product = total.positions * total.positions;
    const double scatter = (fma(total.count, total.squared_positions, -product) -
                            fma(total.positions, total.positions, -product)) /
                           count;
    const Wide<T> slope = fma(mean, -total.positions, total.line.moment) / Divisor::of(scatter);
    return {origin, fma(slope, -(total.positions / count), mean), slope};
  }
};

}  // namespace twinkern::jobs::rows

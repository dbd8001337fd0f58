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

  static TWINKERN_SHARED Sum zero() { return negative_zero<T>(); }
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
        if constexpr (std::is_same_v<T, double>) {
          if (converts(*this)) {
            const double offset = total / by, steps = round_down(abs(offset) + 0.5);
            results.at<std::uint32_t>(outer, inner) =
                static_cast<std::uint32_t>(static_cast<Index>(offset < 0 ? origin - steps : origin + steps));
            return;
          }
        }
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

struct VarianceOptions {
  double ddof = 0;
  /// Gives the result -1 to a row whose squares overflow, or whose origin is so far out that over six bits
  /// cancel.
  bool marks = false;
  int* marked = nullptr;     ///< Raised if a row is marked. If null, the GPU recomputes them at once.
  bool only_marked = false;  ///< Leaves alone the results that are not -1.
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

/// The variance or the standard deviation. If it is `General`, it also gives what Total does, and may leave
/// out NaNs.
template <class T, bool General>
struct Variance : Total<T> {
  using Row = typename Total<T>::Row;
  using Sum = std::conditional_t<General, CountedMoments<T>, Moments<T>>;

  VarianceOptions options;
  Divisor freedom;  ///< The row's length less ddof.
  bool skip_nan;

  TWINKERN_SHARED bool searches() const requires General { return skip_nan; }
  static TWINKERN_SHARED Sum zero() {
    Sum sum{};
    sum.deviations = negative_zero<T>();
    return sum;
  }
  static TWINKERN_SHARED Sum merge(Sum a, Sum b) {
    a.deviations = a.deviations + b.deviations;
    a.squares += b.squares;
    if constexpr (General) a.count += b.count;
    return a;
  }
  TWINKERN_SHARED Sum add(Sum sum, T x, Row origin, double /*position*/) const {
    Wide<T> deviation = this->deviation(x, origin);
    if constexpr (General) {
      const bool skipped = skip_nan & this->missing(x);
      deviation = skipped ? Wide<T>{} : deviation;
      sum.count += skipped ? 0.0 : 1.0;
    }
    sum.deviations = sum.deviations + deviation;
    sum.squares = add_product(sum.squares, deviation, deviation);
    return sum;
  }

  static TWINKERN_SHARED Moments<T>& growing_part(Sum& sum) { return sum; }
  TWINKERN_SHARED bool in_range(Sum total) const {
    if (options.marks) return true;
    return needs_origin() ? is_finite(total.squares) : is_finite(total.deviations);
  }
  TWINKERN_SHARED bool needs_origin() const { return this->statistic >= Statistic::variance; }

  TWINKERN_SHARED void finish(Index outer, Index inner, Row origin, Sum total, double unit = 1) const {
    Divisor count = this->count;
    Divisor degrees = freedom;
    if constexpr (General) {
      count = Divisor::of(total.count);
      degrees = Divisor::of(total.count - options.ddof);
      if (this->statistic < Statistic::variance) {
        return this->store(outer, inner, origin, total.deviations + Wide<T>{}, count, unit);
      }
    }
    const double squares = add_product(total.squares, total.deviations / count, Wide<T>{} - total.deviations);
    const double variance = degrees.value > 0 ? (squares <= 0 ? 0 : squares) / degrees : not_a_number;
    auto& result = this->results.template at<RealOf<T>>(outer, inner);
    if constexpr (std::is_same_v<RealOf<T>, double>) {
      if (options.only_marked && result != -1) return;
      if (options.marks && (64 * squares < total.squares || total.squares == infinity)) {
        result = -1;
        if (options.marked != nullptr) raise_flag(options.marked);
        return;
      }
    }
    result = static_cast<RealOf<T>>(this->statistic == Statistic::deviation ? square_root(variance) * unit
                                                                            : variance * unit * unit);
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
    const Sum added = merge(sum, {this->deviation(x, origin), 1});
    return {this->missing(x) ? sum.deviations : added.deviations, this->missing(x) ? sum.count : added.count};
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

}  // namespace twinkern::jobs::rows

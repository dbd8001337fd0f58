/// Statistics and trends of float64 rows whose sums overflow although their results do not.
#pragma once

#include "rows/samples.hpp"

namespace twinkern::jobs::rows {

/// Narrower samples are accumulated in float64, which leaves them room.
template <class Op>
concept MayOverflow = std::is_same_v<typename Op::Element, Wide<typename Op::Element>> &&
    requires(const Op& op) {
  op.needs_origin();
};

/// Takes the sums of `Op` twice in one reading: of the samples, and of the samples times 2^-560. The second
/// are used only for a row whose first overflow, so every other row has the bits of `Op` itself.
///
/// `Op` supplies
///   growing_part(Sum&)   the members of its sum that are proportional to the samples or their squares
///   in_range(Sum)        whether those that its result depends on are finite
///   needs_origin()       whether it must subtract the origin; a mean is more exact without one so far out
///   finish(..., unit)    which multiplies the result by `unit`, or by its square
template <class Op>
struct OverflowSafeSums : Op {
  using Row = typename Op::Row;
  using Element = typename Op::Element;
  using Part = std::remove_cvref_t<decltype(Op::growing_part(std::declval<typename Op::Sum&>()))>;
  struct Sum {
    typename Op::Sum plain;
    Part scaled;
  };

  static constexpr bool rare = true;
  /// Keeps the sum of 2^63 squares finite.
  static constexpr double scale = 0x1p-560, unit = 0x1p560;

  static TWINKERN_SHARED Sum zero() { return {}; }
  static TWINKERN_SHARED Sum merge(Sum a, Sum b) {
    auto scaled = Op::merge(scaled_sum(a), scaled_sum(b));
    return {Op::merge(a.plain, b.plain), Op::growing_part(scaled)};
  }
  TWINKERN_SHARED Sum add(Sum sum, Element x, Row origin, double position) const {
    auto scaled = Op::add(scaled_sum(sum), x * scale, scaled_origin(origin), position);
    return {Op::add(sum.plain, x, origin, position), Op::growing_part(scaled)};
  }

  TWINKERN_SHARED void finish(Index outer, Index inner, Row origin, Sum total) const {
    const bool scaled = overflowed(total);
    Op::finish(outer, inner, scaled ? scaled_origin(origin) : origin,
               scaled ? scaled_sum(total) : total.plain, scaled ? unit : 1);
  }

  /// False also where the row holds an infinity or a NaN.
  TWINKERN_SHARED bool overflowed(Sum total) const {
    return !Op::in_range(total.plain) && Op::in_range(scaled_sum(total));
  }
  TWINKERN_SHARED Row scaled_origin(Row origin) const { return Op::needs_origin() ? origin * scale : Row{}; }
  static TWINKERN_SHARED typename Op::Sum scaled_sum(Sum sum) {
    Op::growing_part(sum.plain) = sum.scaled;
    return sum.plain;
  }
};

template <class Op>
struct OverflowSafe : OverflowSafeSums<Op> {};

template <Rewriting Op>
struct OverflowSafe<Op> : OverflowSafeSums<Op> {
  using Sums = OverflowSafeSums<Op>;
  struct Fit {
    typename Op::Fit fit;
    bool scaled;
  };

  TWINKERN_SHARED Fit fit(typename Op::Row origin, typename Sums::Sum total) const {
    const bool scaled = this->overflowed(total);
    return {Op::fit(scaled ? this->scaled_origin(origin) : origin,
                    scaled ? Sums::scaled_sum(total) : total.plain),
            scaled};
  }
  TWINKERN_SHARED typename Op::Rewritten rewrite(typename Op::Element x, Fit fit, double position) const {
    return Op::rewrite(x * (fit.scaled ? Sums::scale : 1), fit.fit, position) * (fit.scaled ? Sums::unit : 1);
  }
};

}  // namespace twinkern::jobs::rows

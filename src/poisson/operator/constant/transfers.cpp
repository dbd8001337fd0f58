#include "poisson/operator/constant/transfers.hpp"

namespace twinkern::jobs::poisson {

/// The axis is a chain of conductances, and each dropped point is eliminated from it exactly. Its volume goes
/// to its two neighbours in the shares by which it is interpolated from them.
void coarsen(GridAxis& axis, Shares (&shares)[slots]) {
  struct Dropped {
    double own = 0, next = 0;
    double lost = 0;  ///< The share of walls.
    double volume = 0;
  };
  const GridAxis fine = axis;
  const Halving halving = Halving::of(fine.n, fine.periodic);
  const auto dropped_after = [&](Index j) -> Dropped {
    if (!halving.drops_after(j)) return {};
    const AxisPoint& point = fine.at(after(halving.kept(j), fine.n));
    if (point.free == 0) return {.lost = 1};
    const double diagonal = point.low + point.high + point.sink;
    return {point.low / diagonal, point.high / diagonal, point.sink / diagonal, point.volume};
  };

  axis.n = halving.coarse;
  axis.coupling /= 4;
  for (Index j = 0; j < axis.n; ++j) {
    if (j == rim) j = max<Index>(j, axis.n - rim);
    const AxisPoint& kept = fine.at(halving.kept(j));
    const Index previous = before(j, axis.n);
    const Dropped left = dropped_after(previous);
    const Dropped right = dropped_after(j);
    const double volume = left.next * left.volume + kept.volume + right.own * right.volume;
    const double factor = 4 * kept.volume / volume;
    const double links = axis.n > 1 ? factor : 0;
    axis.points[slot_of(j, axis.n)] = {links * kept.low * (halving.drops_after(previous) ? left.own : 1),
                                       links * kept.high * (halving.drops_after(j) ? right.next : 1),
                                       factor * (kept.low * left.lost + kept.sink + kept.high * right.lost),
                                       volume / 2, kept.free};
    shares[slot_of(j, axis.n)] = {
        static_cast<float>(left.next * left.volume / volume),
        static_cast<float>(kept.volume / volume),
        static_cast<float>(right.own * right.volume / volume),
        {halving.drops_after(j) ? static_cast<float>(right.own) : 1, static_cast<float>(right.next)}};
  }
}

}  // namespace twinkern::jobs::poisson

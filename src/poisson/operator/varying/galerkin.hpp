/// The passes that halve one axis of a stencil. A dropped point is interpolated from its two neighbours on
/// that axis by the strength of its links to their planes, so it follows jumps in permittivity and ends at
/// electrodes, however thin. The coarse equations are then the fine ones for interpolated values: P^T A P.
#pragma once

#include "poisson/operator/varying/cycle.hpp"

namespace twinkern::jobs::poisson {

/// Calls `f(offset, link)` for each of a site's links that is not zero.
template <class F>
TWINKERN_SHARED void for_each_link(const Stencil& stencil, const Site& site, const F& f) {
  TWINKERN_UNROLL
  for (int number = 0; number < Offset::count; ++number) {
    const float* links = stencil.links[number];
    if (links == nullptr) continue;
    TWINKERN_UNROLL
    for (int sign = -1; sign <= 1; sign += 2) {
      const Offset ahead = Offset::of(number);
      const double link = links[sign > 0 ? site.at : site.at + ahead.from(site, -1)];
      if (link != 0) f(Offset{{sign * ahead.by[0], sign * ahead.by[1], sign * ahead.by[2]}}, link);
    }
  }
}

/// The finest equations as a stencil. Links to fixed points become sinks.
struct StoreFinest {
  Equations equations;
  Stencil stencil;

  TWINKERN_SHARED void operator()(Index z, Index y, Index x) const {
    const Site site = equations.lattice.site(z, y, x);
    const Row<double> row = equations.row<double, 3, true>(site);
    const double volume = row.free ? row.volume : 0;
    double sink = row.sink;
    TWINKERN_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      const double high = row.coupling[axis] * row.high[axis];
      const bool to_fixed = equations.resistivity[site.at + site.high[axis]] < 0;
      if (to_fixed) sink += high;
      if (equations.resistivity[site.at + site.low[axis]] < 0) sink += row.coupling[axis] * row.low[axis];
      float* links = stencil.links[Offset{{axis == 0, axis == 1, axis == 2}}.number()];
      if (links != nullptr) links[site.at] = to_fixed ? 0 : static_cast<float>(volume * high);
    }
    stencil.sink[site.at] = static_cast<float>(volume * sink);
  }
};

/// Zero where a point has no equation. The diagonal is raised where links are negative, so that the
/// eigenvalues which sweeps must damp stay below 2.
struct InvertDiagonal {
  Stencil stencil;

  TWINKERN_SHARED void operator()(Index z, Index y, Index x) const {
    const Site site = stencil.lattice.site(z, y, x);
    double diagonal = stencil.sink[site.at];
    double absolute = 0;
    for_each_link(stencil, site, [&](const Offset& /*offset*/, double link) TWINKERN_INLINED {
      diagonal += link;
      absolute += abs(link);
    });
    diagonal = max(diagonal, (diagonal + absolute) / 2);
    stencil.inverse[site.at] = diagonal > 0x1p-120 ? static_cast<float>(1 / diagonal) : 0;
  }
};

/// The site on the fine lattice that is `by` points along the axis from a coarse one's kept point.
TWINKERN_SHARED Site fine_site(const Interpolation& step, Index z, Index y, Index x, int by) {
  const Index kept = step.halving.kept(step.axis == 0 ? z : step.axis == 1 ? y : x);
  const Index i = by == 0 ? kept : by < 0 ? before(kept, step.halving.fine) : after(kept, step.halving.fine);
  return step.fine.site(step.axis == 0 ? i : z, step.axis == 1 ? i : y, step.axis == 2 ? i : x);
}

/// Over the coarse lattice.
struct FindShares {
  Stencil fine;
  Interpolation step;

  TWINKERN_SHARED void operator()(Index z, Index y, Index x) const {
    const Index at = step.coarse.offset(z, y, x);
    step.own[at] = 0;
    step.lost[at] = 1;
    if (!step.halving.drops_after(step.axis == 0 ? z : step.axis == 1 ? y : x)) return;
    const Site site = fine_site(step, z, y, x, 1);
    double low = 0;
    double high = 0;
    for_each_link(fine, site, [&](const Offset& offset, double link) TWINKERN_INLINED {
      low += offset.along(step.axis) < 0 ? link : 0;
      high += offset.along(step.axis) > 0 ? link : 0;
    });
    const double total = max(low, 0.0) + max(high, 0.0) + max<double>(fine.sink[site.at], 0);
    // A neighbour without an equation is an electrode.
    low = fine.inverse[site.at + site.low[step.axis]] == 0 ? 0 : max(low, 0.0);
    high = fine.inverse[site.at + site.high[step.axis]] == 0 ? 0 : max(high, 0.0);
    if (low + high == 0) return;
    step.own[at] = static_cast<float>(low / (low + high));
    step.lost[at] = static_cast<float>((total - (low + high)) / total);
  }
};

/// Over the coarse lattice.
struct GalerkinProduct {
  Stencil fine, coarse;
  Interpolation step;

  /// The shares in a fine point of the coarse points one before, at and one after some point of the axis.
  struct Makeup {
    double of[3];
    double lost;
  };

  /// For the fine point `by` along the axis, up to 2, from the point kept at `j`, on the coarse line that
  /// starts at `line`. Shares of points further away are not needed.
  TWINKERN_SHARED Makeup makeup(Index line, Index j, int by) const {
    const Index n = step.halving.coarse;
    const Index between = by < 0 ? before(j, n) : j;
    if (by == 0) return {{0, 1, 0}, 0};
    if (by == 2 || by == -2 || !step.halving.drops_after(between))
      return by < 0 ? Makeup{{1, 0, 0}, 0} : Makeup{{0, 0, 1}, 0};
    const Index at = line + between * step.coarse.stride(step.axis);
    const double lost = step.lost[at];
    const double own = (1 - lost) * step.own[at];
    const double next = (1 - lost) * (1.0 - step.own[at]);
    return by < 0 ? Makeup{{own, next, 0}, lost} : Makeup{{0, own, next}, lost};
  }

  TWINKERN_SHARED void operator()(Index z, Index y, Index x) const {
    const Site site = step.coarse.site(z, y, x);
    const int axis = step.axis;
    const Index j = site.i[axis];
    const Index line = site.at - j * step.coarse.stride(axis);
    double links[Offset::count] = {};
    double sink = 0;
    const int places = axis == 0 ? 9 : axis == 1 ? 3 : 1;  // Between the numbers of offsets along the axis.
    const auto add = [&](int number, const Makeup& makeup, double link) TWINKERN_INLINED {
      TWINKERN_UNROLL
      for (int side = 0; side < 3; ++side) {
        const int to = number + (step.halving.coarse == 1 ? 0 : (side - 1) * places);
        if (to >= 0) links[to] += link * makeup.of[side];
      }
    };
    for (int by = -1; by <= 1; ++by) {
      const Makeup child = makeup(line, j, by);
      const double share = child.of[1];
      if (share == 0) continue;
      const Site from = fine_site(step, z, y, x, by);
      double diagonal = fine.sink[from.at];
      // The coarse sink is what the fine equations make of an interpolated constant.
      sink += share * diagonal * (1 - child.lost);
      for_each_link(fine, from, [&](Offset offset, double link) TWINKERN_INLINED {
        const int reach = by + offset.along(axis);
        offset = {{axis == 0 ? 0 : offset.by[0], axis == 1 ? 0 : offset.by[1], axis == 2 ? 0 : offset.by[2]}};
        const Makeup neighbour = makeup(line + offset.from(site), j, reach);
        add(offset.number(), neighbour, share * link);
        sink += share * link * (neighbour.lost - child.lost);
        diagonal += link;
      });
      add(Offset{}.number(), child, -share * diagonal);
    }
    for (int number = 0; number < Offset::count; ++number) {
      if (coarse.links[number] != nullptr) coarse.links[number][site.at] = static_cast<float>(links[number]);
    }
    coarse.sink[site.at] = static_cast<float>(sink);
  }
};

}  // namespace twinkern::jobs::poisson

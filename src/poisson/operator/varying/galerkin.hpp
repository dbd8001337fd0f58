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
      float* links = stencil.links[Offset::toward(axis).number()];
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

/// Over the coarse lattice. A point's links are found three at a time, to each line along the axis.
class GalerkinProduct {
 public:
  GalerkinProduct(const Stencil& fine, const Stencil& coarse, const Interpolation& step)
      : step_(step), fine_sink_(fine.sink), coarse_sink_(coarse.sink) {
    // A point's own line comes last, when its diagonal is known.
    for (int number = Offset::count - 1; number >= -Offset::count - 1; --number) {
      const Offset offset = Offset::of(number);
      if (number != -1 && offset.along(step.axis) == 0) add_line(fine, coarse, offset);
    }
    add_line(fine, coarse, {});
  }

  TWINKERN_SHARED void operator()(Index z, Index y, Index x) const {
    const Site site = step_.coarse.site(z, y, x);
    const Site kept = fine_site(step_, z, y, x, 0);
    const int axis = step_.axis;
    const Index j = axis == 0 ? z : axis == 1 ? y : x;
    const Index i = step_.halving.kept(j), n = step_.halving.fine;
    const Index stride = step_.fine.stride(axis);
    const auto place = [&](Index along) TWINKERN_INLINED { return kept.at + (along - i) * stride; };
    const Index places[5] = {place(before(before(i, n), n)), place(before(i, n)), kept.at, place(after(i, n)),
                             place(after(after(i, n), n))};
    const Index previous = before(j, step_.halving.coarse);
    const Index previous_at = site.at + (previous - j) * step_.coarse.stride(axis);

    const Makeup low = makeup(previous_at, previous, true), high = makeup(site.at, j, false);
    const double shares[3] = {low.near, 1, high.near}, losses[3] = {low.lost, 0, high.lost};
    double diagonals[3];
    double sink = 0;
    TWINKERN_UNROLL
    for (int child = 0; child < 3; ++child) {
      diagonals[child] = fine_sink_[places[child + 1]];
      // The coarse sink is what the fine equations make of an interpolated constant.
      sink += shares[child] * diagonals[child] * (1 - losses[child]);
    }
    for (int k = 0; k < count_; ++k) {
      const Line& line = lines_[k];
      const Index aside = line.offset.from(kept), coarse_aside = line.offset.from(site);
      const Makeup before = makeup(previous_at + coarse_aside, previous, true);
      const Makeup after = makeup(site.at + coarse_aside, j, false);
      const double lost[5] = {0, before.lost, 0, after.lost, 0};
      double to[5] = {};  // The links to five fine points of the line.
      TWINKERN_UNROLL
      for (int side = 0; side < 3; ++side) {
        if (line.fine[side] == nullptr) continue;
        TWINKERN_UNROLL
        for (int child = 0; child < 3; ++child) {
          const double link =
              line.fine[side][line.is_behind[side] ? places[child + side] + aside : places[child + 1]];
          to[child + side] += shares[child] * link;
          sink += shares[child] * link * (lost[child + side] - losses[child]);
          diagonals[child] += link;
        }
      }
      if (k + 1 == count_) {
        TWINKERN_UNROLL
        for (int child = 0; child < 3; ++child) to[child + 1] -= shares[child] * diagonals[child];
      }
      const double links[3] = {to[0] + to[1] * before.far, to[1] * before.near + to[2] + to[3] * after.near,
                               to[3] * after.far + to[4]};
      TWINKERN_UNROLL
      for (int side = 0; side < 3; ++side) {
        const double of_one_point = side == 1 ? links[0] + links[1] + links[2] : 0;
        if (line.coarse[side] != nullptr)
          line.coarse[side][site.at] =
              static_cast<float>(step_.halving.coarse == 1 ? of_one_point : links[side]);
      }
    }
    coarse_sink_[site.at] = static_cast<float>(sink);
  }

 private:
  /// The links to the points before, beside and after a point, on one line.
  struct Line {
    Offset offset;
    bool is_behind[3];  ///< So that the link is stored at its other end.
    const float* fine[3];
    float* coarse[3];  ///< Null if behind.
  };

  /// Of the fine point next to a kept one: the shares of that and of the coarse point beyond.
  struct Makeup {
    double near, far, lost;
  };

  void add_line(const Stencil& fine, const Stencil& coarse, const Offset& offset) {
    Line line{offset};
    bool is_linked = offset.number() == -1;
    for (int side = 0; side < 3; ++side) {
      Offset to = offset;
      to.by[step_.axis] = side - 1;
      if (to.number() == -1) continue;
      line.is_behind[side] = to.number() < 0;
      const int stored = line.is_behind[side] ? -2 - to.number() : to.number();
      line.fine[side] = fine.links[stored];
      line.coarse[side] = line.is_behind[side] ? nullptr : coarse.links[stored];
      is_linked = is_linked || coarse.links[stored] != nullptr;
    }
    if (is_linked) lines_[count_++] = line;
  }

  /// For the fine point after coarse point `j`, which is at `at`.
  TWINKERN_SHARED Makeup makeup(Index at, Index j, bool is_before) const {
    const double lost = step_.lost[at];
    const double own = (1 - lost) * step_.own[at], next = (1 - lost) * (1.0 - step_.own[at]);
    if (!step_.halving.drops_after(j)) return {0, 1, 0};
    return is_before ? Makeup{next, own, lost} : Makeup{own, next, lost};
  }

  Interpolation step_;
  const float* fine_sink_;
  float* coarse_sink_;
  Line lines_[9]{};
  int count_ = 0;
};

}  // namespace twinkern::jobs::poisson

/// Between the levels of a uniform problem: linear interpolation along each halved axis, and its transpose.
#pragma once

#include "poisson/axes.hpp"
#include "poisson/visit.hpp"

namespace twinkern::jobs::poisson {

/// Of one coarse point of an axis.
struct Shares {
  float before = 0.25F, kept = 0.5F, after = 0.25F;  ///< Of three fine residuals in its source.
  float own = 0.5F, next = 0.5F;  ///< Of it and the next coarse point in the fine point between them.
};

struct TransferTables {
  Shares at[3][slots];
};

/// Halves an axis in place. Its coupling is left in the fine level's scale.
void coarsen(GridAxis& axis, Shares (&shares)[slots]);

struct Parents {
  Index first, second;
  float of_first, of_second;

  TWINKERN_SHARED float mix(float at_first, float at_second) const {
    return fma(of_first, at_first, of_second * at_second);
  }
};

struct Children {
  Index at[3];
  float share[3];

  template <class Read>
  TWINKERN_SHARED float gather(const Read& read) const {
    return fma(share[0], read(at[0]), fma(share[2], read(at[2]), share[1] * read(at[1])));
  }
};

struct Transfer {
  Lattice fine, coarse;
  Halving axes[3];
  float scale;  ///< Of the coarse equations over the fine ones.
  const TransferTables* tables;

  TWINKERN_SHARED bool halves(int axis) const { return axes[axis].coarse < axes[axis].fine; }

  TWINKERN_SHARED Parents parents(int axis, Index i) const {
    if (!halves(axis)) return {i, i, 1, 0};
    const Index place = axes[axis].place(i);
    const Index j = place >> 1;
    if (place % 2 == 0) return {j, j, 1, 0};
    const Shares& shares = tables->at[axis][slot_of(j, coarse.n[axis])];
    return {j, after(j, coarse.n[axis]), shares.own, shares.next};
  }

  /// Of a coarse site.
  TWINKERN_SHARED Children children(int axis, const Site& site, bool halved) const {
    const Index j = site.i[axis];
    if (!halved) return {{j, j, j}, {0, 1, 0}};
    const Shares& shares = tables->at[axis][site.slot[axis]];
    const bool inner = axis == 2 && site.inner;
    const Index i = inner ? 2 * j + axes[axis].shift : axes[axis].kept(j);
    return {{inner ? i - 1 : before(i, fine.n[axis]), i, inner ? i + 1 : after(i, fine.n[axis])},
            {shares.before, shares.kept, shares.after}};
  }

  /// At coarse column `x`, on the fine line that has these parents.
  template <int Rank>
  TWINKERN_SHARED float interpolate(const float* values, const Parents& z, const Parents& y, Index x) const {
    const auto in_plane = [&](Index plane) TWINKERN_INLINED {
      if constexpr (Rank == 2) {
        return values[plane * coarse.pitch + x];
      } else {
        return y.mix(values[coarse.offset(plane, y.first, x)], values[coarse.offset(plane, y.second, x)]);
      }
    };
    return z.mix(in_plane(z.first), in_plane(z.second));
  }
};

/// Over the coarse lattice.
template <int Rank, bool HalvesX>
struct Restrict {
  Transfer transfer;
  const float* fine;
  float* coarse;

  TWINKERN_SHARED float operator()(const Site& site) const {
    const Children z = transfer.children(0, site, transfer.halves(0));
    const Children y = transfer.children(1, site, Rank == 3 && transfer.halves(1));
    const Children x = transfer.children(2, site, HalvesX);
    return transfer.scale * z.gather([&](Index plane) TWINKERN_INLINED {
      const auto in_row = [&](Index row) TWINKERN_INLINED {
        const float* line = fine + transfer.fine.offset(plane, row, 0);
        return HalvesX ? x.gather([&](Index i) TWINKERN_INLINED { return line[i]; }) : line[x.at[1]];
      };
      return Rank == 2 ? in_row(0) : y.gather(in_row);
    });
  }
  TWINKERN_SHARED void store(const Site& site, float value) const { coarse[site.at] = value; }
};

/// Over the fine lines and the coarse columns: a site writes a kept point and the dropped one after it.
template <int Rank, bool HalvesX>
struct Prolong {
  struct Pair {
    float kept, dropped;
  };

  Transfer transfer;
  const float* coarse;
  float* fine;

  TWINKERN_SHARED Lattice lattice() const {
    return {{transfer.fine.n[0], transfer.fine.n[1], transfer.coarse.n[2]}, transfer.coarse.pitch};
  }

  TWINKERN_SHARED Pair operator()(const Site& site) const {
    const Parents z = transfer.parents(0, site.i[0]);
    const Parents y = Rank == 2 ? Parents{} : transfer.parents(1, site.i[1]);
    const float kept = transfer.interpolate<Rank>(coarse, z, y, site.i[2]);
    if constexpr (!HalvesX) return {kept, 0};
    const Shares& shares = transfer.tables->at[2][site.slot[2]];
    const float next = transfer.interpolate<Rank>(coarse, z, y, site.i[2] + site.high[2]);
    return {kept, Parents{0, 0, shares.own, shares.next}.mix(kept, next)};
  }

  TWINKERN_SHARED void store(const Site& site, const Pair& pair) const {
    float* line = fine + transfer.fine.offset(site.i[0], site.i[1], 0);
    const Halving& axis = transfer.axes[2];
    const Index j = site.i[2];
    if constexpr (!HalvesX) {
      line[j] = pair.kept;
    } else if (site.inner) {
      line[2 * j + axis.shift] = pair.kept;
      line[2 * j + axis.shift + 1] = pair.dropped;
    } else {
      line[axis.kept(j)] = pair.kept;
      if (axis.drops_after(j)) line[after(axis.kept(j), axis.fine)] = pair.dropped;
    }
  }
};

}  // namespace twinkern::jobs::poisson

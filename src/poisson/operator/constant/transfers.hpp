/// Between the levels of a uniform problem: linear interpolation along each halved axis, and its transpose.
#pragma once

#include "poisson/grid/axes.hpp"
#include "poisson/grid/visit.hpp"

namespace twinkern::jobs::poisson {

/// The shares of two neighbouring coarse points in a fine one.
struct Shared {
  float own = 0.5F, next = 0.5F;

  TWINKERN_SHARED float mix(float at_own, float at_next) const { return fma(own, at_own, next * at_next); }
};

/// Of one coarse point of an axis.
struct Shares {
  float before = 0.25F, kept = 0.5F, after = 0.25F;  ///< Of three fine residuals in its source.
  Shared dropped;  ///< In the fine point after it, or in itself if there is none.

  static TWINKERN_SHARED Shares unhalved() { return {0, 1, 0, {1, 0}}; }
};

struct TransferTables {
  Shares at[3][slots];
};

/// Halves an axis in place. Its coupling is left in the fine level's scale.
void coarsen(GridAxis& axis, Shares (&shares)[slots]);

/// The fine points before, at and after a coarse one. Where none is dropped after it, the third is the
/// second.
struct Children {
  Index at[3];
  float share[3];
  Shared third;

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

  /// The coarse point at or before a fine one.
  TWINKERN_SHARED int parent(int axis, int i) const { return halves(axis) ? axes[axis].place(i) >> 1 : i; }

  /// Of a fine point, whose parent may be known to be `inner`.
  TWINKERN_SHARED Shared shared(int axis, int i, bool inner) const {
    if (!halves(axis) || axes[axis].place(i) % 2 == 0) return {1, 0};
    return inner ? Shared{} : tables->at[axis][slot_of<Index>(parent(axis, i), coarse.n[axis])].dropped;
  }

  /// Of a coarse site.
  TWINKERN_SHARED Children children(int axis, const Site& site, bool halved) const {
    const Index j = site.i[axis];
    const Halving& halving = axes[axis];
    if (site.inner(axis)) {
      const Index i = halved ? 2 * j + halving.shift : j;
      const Shares shares = halved ? Shares{} : Shares::unhalved();
      return {{i - halved, i, i + halved}, {shares.before, shares.kept, shares.after}, shares.dropped};
    }
    const Shares& shares = tables->at[axis][site.slot[axis]];
    // Without branches, which would keep g++ from moving this out of a loop along x.
    const auto wrap = [&](Index i)
                          TWINKERN_INLINED { return i + ((i < 0) - (i == halving.fine)) * halving.fine; };
    const Index i = wrap((j << halved) + halving.shift);
    return {{wrap(i - halved), i, wrap(i + (halved & halving.drops_after(j)))},
            {shares.before, shares.kept, shares.after},
            {shares.dropped.own, shares.dropped.next}};
  }
};

/// Over the coarse lattice.
template <int Rank, bool HalvesX>
struct Restrict {
  static constexpr int rank = Rank;
  static constexpr int margin = rim;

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

/// Over the coarse lattice: a site writes its kept point and the dropped ones after it.
template <int Rank, bool HalvesX>
struct Prolong {
  static constexpr int rank = Rank;
  static constexpr int margin = rim;
  static constexpr int rows = Rank - 1;
  static constexpr int columns = HalvesX ? 2 : 1;
  struct Block {
    float at[2][rows][columns];
  };

  Transfer transfer;
  const float* coarse;
  float* fine;

  TWINKERN_SHARED Block operator()(const Site& site) const {
    const Shared z = transfer.children(0, site, transfer.halves(0)).third;
    const Shared y = transfer.children(1, site, Rank == 3 && transfer.halves(1)).third;
    const Shared x = transfer.children(2, site, HalvesX).third;
    Block block;
    TWINKERN_UNROLL
    for (int k = 0; k < columns; ++k) {
      TWINKERN_UNROLL
      for (int i = 0; i < 2; ++i) {
        const Index at = site.at + site.step(0, i) + site.step(2, k);
        block.at[i][0][k] = coarse[at];
        if constexpr (Rank == 3) block.at[i][1][k] = y.mix(coarse[at], coarse[at + site.high[1]]);
      }
      TWINKERN_UNROLL
      for (int j = 0; j < rows; ++j) block.at[1][j][k] = z.mix(block.at[0][j][k], block.at[1][j][k]);
    }
    if constexpr (HalvesX) {
      TWINKERN_UNROLL
      for (int line = 0; line < 2 * rows; ++line) {
        float(&pair)[2] = block.at[line / rows][line % rows];
        pair[1] = x.mix(pair[0], pair[1]);
      }
    }
    return block;
  }

  TWINKERN_SHARED void store(const Site& site, const Block& block) const {
    const Children z = transfer.children(0, site, transfer.halves(0));
    const Children y = transfer.children(1, site, Rank == 3 && transfer.halves(1));
    const Children x = transfer.children(2, site, HalvesX);
    TWINKERN_UNROLL
    for (int line = 0; line < 2 * rows; ++line) {
      float* to = fine + transfer.fine.offset(z.at[1 + line / rows], y.at[1 + line % rows], 0);
      TWINKERN_UNROLL
      for (int k = 0; k < columns; ++k) to[x.at[1 + k]] = block.at[line / rows][line % rows][k];
    }
  }
};

}  // namespace twinkern::jobs::poisson

/// The passes of a cycle on a regular grid where the permittivity varies or there are electrodes.
#pragma once

#include "poisson/operator/equations.hpp"
#include "poisson/operator/smoothing.hpp"

namespace twinkern::jobs::poisson {

/// Finds its coefficients from the resistivity each time. That is slower than storing them, but needs no
/// memory.
template <class T, int Rank>
struct FinestLevel {
  static constexpr int rank = Rank;
  using Real = T;

  Equations equations;

  TWINKERN_SHARED const Lattice& lattice() const { return equations.lattice; }

  struct Equation {
    Row<T> row;
    T inverse, volume;

    TWINKERN_SHARED T residual(const Site& site, const T* e, T source) const {
      return residual_of<Rank>(row, site, e, source);
    }
  };

  TWINKERN_SHARED Equation equation(const Site& site) const {
    Equation found{equations.row<T, Rank, true>(site), 0, 0};
    const T sum = diagonal<Rank>(found.row);
    const T inverse = reciprocal(sum);
    found.inverse = found.row.free & (sum > 0) ? inverse : 0;
    found.volume = found.row.free ? found.row.volume : 0;
    return found;
  }

  TWINKERN_SHARED Couplings couplings(const Site& site) const {
    const Row<float> row = equations.row<float, Rank, true>(site);
    Couplings found{row.volume, row.sink, {}};
    TWINKERN_UNROLL
    for (int axis = 0; axis < 3; axis += axis_step(Rank))
      found.high[axis] = row.coupling[axis] * row.high[axis];
    return found;
  }
};

/// A neighbour in the 3 x 3 x 3 box round a point. Numbers 0 to 12 lie ahead of it in C order, and each point
/// stores its links to those.
struct Offset {
  static constexpr int count = 13;

  int by[3];

  static TWINKERN_SHARED constexpr Offset of(int number) {
    return {{(number + 14) / 9 - 1, (number + 14) / 3 % 3 - 1, (number + 14) % 3 - 1}};
  }
  static TWINKERN_SHARED constexpr Offset toward(int axis) { return {{axis == 0, axis == 1, axis == 2}}; }
  /// For a neighbour behind, -2 less the number of its opposite.
  TWINKERN_SHARED constexpr int number() const { return 9 * by[0] + 3 * by[1] + by[2] - 1; }
  TWINKERN_SHARED int along(int axis) const { return axis == 0 ? by[0] : axis == 1 ? by[1] : by[2]; }

  TWINKERN_SHARED Index from(const Site& site, int sign = 1) const {
    return site.step(0, sign * by[0]) + site.step(1, sign * by[1]) + site.step(2, sign * by[2]);
  }
};

/// The equations sum_j link (e - e_j) + sink e = source. Storing the sink rather than the diagonal keeps a
/// floating region of high permittivity floating, whatever float32 does to its links.
struct Stencil {
  Lattice lattice;
  float* links[Offset::count];  ///< Null where there are none.
  float *sink, *inverse;
};

template <int Rank>
struct CoarseLevel {
  static constexpr int rank = Rank;
  using Real = float;

  Stencil stencil;

  TWINKERN_SHARED const Lattice& lattice() const { return stencil.lattice; }

  struct Equation {
    static constexpr float volume = 1;

    float ahead[Offset::count], behind[Offset::count];
    float sink, inverse;

    TWINKERN_SHARED float residual(const Site& site, const float* e, float source) const {
      const float here = e[site.at];
      float sum = fma(-sink, here, source);
      TWINKERN_UNROLL
      for (int number = 0; number < Offset::count; ++number) {
        const Offset offset = Offset::of(number);
        if (Rank == 2 && offset.by[1] != 0) continue;
        sum = fma(ahead[number], e[site.at + offset.from(site)] - here, sum);
        sum = fma(behind[number], e[site.at + offset.from(site, -1)] - here, sum);
      }
      return sum;
    }
  };

  TWINKERN_SHARED Equation equation(const Site& site) const {
    Equation found;
    TWINKERN_UNROLL
    for (int number = 0; number < Offset::count; ++number) {
      const Offset offset = Offset::of(number);
      if (Rank == 2 && offset.by[1] != 0) continue;
      found.ahead[number] = stencil.links[number][site.at];
      found.behind[number] = stencil.links[number][site.at + offset.from(site, -1)];
    }
    found.sink = stencil.sink[site.at];
    found.inverse = stencil.inverse[site.at];
    return found;
  }
};

/// How a dropped point is interpolated along one axis: (1 - lost) (own e + (1 - own) e_next), which keeps a
/// constant exactly where nothing is lost to electrodes or walls.
struct Interpolation {
  Lattice fine, coarse;
  int axis;
  Halving halving;
  float *own, *lost;  ///< On the coarse lattice, for the dropped point after each.

  /// Where a coarse site's kept point is on the fine lattice, and the points before and after it.
  struct Family {
    Index before, kept, after;
    Index previous, next;  ///< The coarse neighbours.
    bool drops_after;
  };

  template <bool AlongX>
  TWINKERN_SHARED Family family(const Site& site) const {
    const int along = AlongX ? 2 : axis;
    const auto pick = [&](const Index(&values)[3]) TWINKERN_INLINED {
      return AlongX ? values[2] : along == 0 ? values[0] : values[1];
    };
    const Index j = pick(site.i);
    const Index stride = AlongX ? 1 : along == 0 ? fine.stride(0) : fine.stride(1);
    const Index start = fine.offset(site.i[0], site.i[1], site.i[2]) - j * stride;
    const bool inner = AlongX ? site.inner(2) : site.inner(0) && along == 0;
    const Index i = inner ? 2 * j + halving.shift : halving.kept(j);
    return {start + (inner ? i - 1 : before(i, halving.fine)) * stride,
            start + i * stride,
            start + (inner ? i + 1 : after(i, halving.fine)) * stride,
            site.at + pick(site.low),
            site.at + pick(site.high),
            inner || halving.drops_after(j)};
  }
};

/// The transpose of ProlongAxis.
template <bool AlongX>
struct RestrictAxis {
  static constexpr bool repeatable = true;

  Interpolation step;
  const float* fine;
  float* coarse;

  TWINKERN_SHARED float operator()(const Site& site) const {
    const Interpolation::Family family = step.family<AlongX>(site);
    const float of_before = (1 - step.lost[family.previous]) * (1 - step.own[family.previous]);
    const float of_after = (1 - step.lost[site.at]) * step.own[site.at];
    return fma(of_before, fine[family.before], fma(of_after, fine[family.after], fine[family.kept]));
  }
  TWINKERN_SHARED void store(const Site& site, float value) const { coarse[site.at] = value; }
};

template <bool AlongX, bool Adding>
struct ProlongAxis {
  struct Pair {
    float kept, dropped;
  };

  Interpolation step;
  const float* coarse;
  float* fine;

  TWINKERN_SHARED Pair operator()(const Site& site) const {
    const Interpolation::Family family = step.family<AlongX>(site);
    const float kept = coarse[site.at];
    const float next = coarse[family.next];
    const float dropped = (1 - step.lost[site.at]) * fma(step.own[site.at], kept - next, next);
    if constexpr (!Adding) return {kept, dropped};
    return {fine[family.kept] + kept, fine[last_of(family)] + dropped};
  }
  /// Where nothing is dropped, the second store undoes the first.
  TWINKERN_SHARED void store(const Site& site, const Pair& pair) const {
    const Interpolation::Family family = step.family<AlongX>(site);
    fine[last_of(family)] = pair.dropped;
    fine[family.kept] = pair.kept;
  }

  static TWINKERN_SHARED Index last_of(const Interpolation::Family& family) {
    return family.drops_after ? family.after : family.kept;
  }
};

}  // namespace twinkern::jobs::poisson

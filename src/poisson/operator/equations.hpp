/// The discrete equations on the caller's grid, scaled so that their diagonal is about 1 at most, and the
/// passes that keep the float64 iterate.
#pragma once

#include "poisson/grid/axes.hpp"
#include "poisson/operator/corrections.hpp"
#include "poisson/operator/smoothing.hpp"

namespace twinkern::jobs::poisson {

/// The resistivity in an electrode. It is negligible, but has a sign.
constexpr double metal = 0x1p-100;

/// One point's equation.
template <class T>
struct Row {
  T coupling[3], low[3], high[3];
  T sink, volume;
  bool free;
};

struct Equations {
  Lattice lattice;
  double coupling[3];
  const AxisPoint* points;  ///< The slots of each axis in turn.
  /// max(permittivity) / permittivity at each point, negated where the potential is fixed. Null if the
  /// permittivity is uniform and there are no electrodes.
  const double* resistivity;

  TWINKERN_SHARED AxisPoint point(const Site& site, int axis) const {
    if (site.inner(axis)) return {};
    const AxisPoint& found = points[axis * slots + site.slot[axis]];
    // Field by field, since g++ does not vectorise a copy of the struct.
    return {found.low, found.high, found.sink, found.volume, found.free};
  }

  /// A face's permittivity is the harmonic mean of those of its two points, but never takes that of metal.
  template <class T, int Rank, bool Varying>
  TWINKERN_SHARED Row<T> row(const Site& site) const {
    const auto resistivity_at = [&](Index step) TWINKERN_INLINED {
      return static_cast<T>(abs(resistivity[site.at + step]));
    };
    const auto across = [&](Index step) TWINKERN_INLINED {
      const T own = resistivity_at(0);
      const T other = resistivity_at(step);
      return reciprocal(min(own, other) < T{0.5} ? 2 * max(max(own, other), T{1}) : own + other);
    };
    Row<T> row{{}, {}, {}, 0, 1, true};
    double free = 1;
    TWINKERN_UNROLL
    for (int axis = 0; axis < 3; axis += axis_step(Rank)) {
      const AxisPoint along = point(site, axis);
      row.coupling[axis] = static_cast<T>(coupling[axis]);
      row.low[axis] = static_cast<T>(along.low);
      row.high[axis] = static_cast<T>(along.high);
      if (!site.inner(axis)) row.sink += static_cast<T>(coupling[axis] * along.sink);
      row.volume *= static_cast<T>(along.volume);
      free *= along.free;
      if constexpr (Varying) {
        row.low[axis] = 2 * row.low[axis] * across(site.low[axis]);
        row.high[axis] = 2 * row.high[axis] * across(site.high[axis]);
      }
    }
    if constexpr (Varying) {
      if (site.inner_axes != (Rank == 2 ? 0b101 : 0b111))
        row.sink *= reciprocal(max(resistivity_at(0), T{1}));
      free = resistivity[site.at];
    }
    row.free = free > 0;
    return row;
  }

  /// For passes that are not the bottleneck.
  TWINKERN_SHARED Row<double> any_row(const Site& site) const {
    return resistivity != nullptr ? row<double, 3, true>(site) : row<double, 3, false>(site);
  }
};

/// `source` less the equation's left side. Differences come first, so a large constant costs no accuracy.
template <int Rank, class T>
TWINKERN_SHARED T residual_of(const Row<T>& row, const Site& site, const T* u, T source) {
  const T here = u[site.at];
  T sum = fma(-row.sink, here, source);
  TWINKERN_UNROLL
  for (int axis = 0; axis < 3; axis += axis_step(Rank)) {
    const T above = row.high[axis] * (u[site.at + site.high[axis]] - here);
    sum = fma(row.coupling[axis], fma(row.low[axis], u[site.at + site.low[axis]] - here, above), sum);
  }
  return sum;
}

template <int Rank, class T>
TWINKERN_SHARED T diagonal(const Row<T>& row) {
  T sum = row.sink;
  TWINKERN_UNROLL
  for (int axis = 0; axis < 3; axis += axis_step(Rank))
    sum = fma(row.coupling[axis], row.low[axis] + row.high[axis], sum);
  return sum;
}

/// Stores the residual times `scale`. Sums its squares, and those of the terms that cancel in it.
template <class T, int Rank, bool Varying>
struct Residual {
  static constexpr int rank = Rank;
  static constexpr int sums = 2;
  static constexpr bool repeatable = true;

  Equations equations;
  double scale;
  const double *source, *u;
  T* residual;
  double least_volume;  ///< 0 to store it times the volume, or 1. With a flag g++ would not vectorise.

  TWINKERN_SHARED Summed<T, sums> operator()(const Site& site) const {
    const Row<double> row = equations.row<double, Rank, Varying>(site);
    const double factor = row.free ? scale : 0;
    const double left = factor * residual_of<Rank>(row, site, u, source[site.at]);
    const double term = factor * (Varying ? diagonal<Rank>(row) * u[site.at] : u[site.at]);
    return {static_cast<T>(Varying ? max(row.volume, least_volume) * left : left),
            {left * left, term * term}};
  }
  TWINKERN_SHARED void store(const Site& site, T value) const { residual[site.at] = value; }
};

}  // namespace twinkern::jobs::poisson

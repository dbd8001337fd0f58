/// The equations sum_j link (u - u_j) + sink u = source with every coefficient stored, and the passes over
/// them.
///
/// They are symmetric, since each is integrated over its point's volume. A link to a prescribed potential is
/// part of the sink, so a point whose potential is prescribed has no equation at all, like an insulator.
#pragma once

#include "poisson/operator/medium.hpp"
#include "poisson/operator/smoothing.hpp"

namespace twinkern::jobs::poisson {

/// A coefficient as the sum of two floats, which holds 48 bits. Cycles read only the first.
struct SplitArray {
  float *leading, *trailing;

  template <class T>
  TWINKERN_SHARED T get(Index at) const {
    if constexpr (sizeof(T) == sizeof(float)) return leading[at];
    return static_cast<T>(leading[at]) + trailing[at];
  }
  TWINKERN_SHARED void set(Index at, double value) const {
    leading[at] = static_cast<float>(value);
    trailing[at] = static_cast<float>(value - static_cast<float>(value));
  }
};

struct GeneralStencil {
  Lattice lattice;
  bool periodic[3];
  SplitArray links[3];  ///< To the next point along each axis; null along y in 2D.
  SplitArray sink;
  double* inflow;  ///< From walls and electrodes. NaN where the potential is prescribed.

  int rank() const { return links[1].leading != nullptr ? 3 : 2; }
};

template <class T, int Rank>
struct GeneralLevel {
  static constexpr int rank = Rank;
  using Real = T;

  GeneralStencil stencil;

  TWINKERN_SHARED const Lattice& lattice() const { return stencil.lattice; }

  struct Equation {
    static constexpr T volume = 1;

    T low[3], high[3];
    T sink, diagonal, inverse;

    /// Differences come first, so the flux that leaves one point is exactly what enters the next.
    TWINKERN_SHARED T residual(const Site& site, const T* e, T source) const {
      const T here = e[site.at];
      T sum = fma(-sink, here, source);
      TWINKERN_UNROLL
      for (int axis = 0; axis < 3; axis += axis_step(Rank))
        sum += high[axis] * (e[site.at + site.high[axis]] - here) +
               low[axis] * (e[site.at + site.low[axis]] - here);
      return sum;
    }
  };

  TWINKERN_SHARED Equation equation(const Site& site) const {
    Equation found;
    found.diagonal = found.sink = stencil.sink.get<T>(site.at);
    TWINKERN_UNROLL
    for (int axis = 0; axis < 3; axis += axis_step(Rank)) {
      found.high[axis] = stencil.links[axis].template get<T>(site.at);
      found.low[axis] = stencil.links[axis].template get<T>(site.at + site.low[axis]);
      found.diagonal += found.high[axis] + found.low[axis];
    }
    const T inverse = reciprocal(found.diagonal);
    found.inverse = found.diagonal > 0 ? inverse : 0;
    return found;
  }

  TWINKERN_SHARED Couplings couplings(const Site& site) const {
    Couplings found{1, stencil.sink.leading[site.at], {}};
    TWINKERN_UNROLL
    for (int axis = 0; axis < 3; axis += axis_step(Rank))
      found.high[axis] = stencil.links[axis].leading[site.at];
    return found;
  }
};

/// `relax` and the pass of products, in float32.
void relax_stored(Executor& executor, const GeneralStencil& stencil, const float* source,
                  const std::vector<float>& weights, Buffers<float>& buffers, Start start);
const double* products_of_stored(Executor& executor, const GeneralStencil& stencil, const Totals& totals,
                                 const float* z, const float* p, const float* r);

/// Stores the coefficients times `scale`, and the zero guess. Counts the points that have a sink.
struct StoreStencil {
  static constexpr int sums = 1;
  static constexpr bool heavy = true;
  struct Point {
    double links[3], sink, inflow, u;
  };

  Medium medium;
  double scale;
  GeneralStencil stencil;
  double* u;

  TWINKERN_SHARED Summed<Point, sums> operator()(const Site& site) const {
    const Medium::Point here = medium.point(site.i[0], site.i[1], site.i[2]);
    if (const double held = medium.prescribed(here); !is_nan(held)) return {{{}, 0, not_a_number, held}, {0}};
    Point found{{}, scale * medium.screening(here.given) * medium.volume(here), 0, 0};
    TWINKERN_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      for (int side = 0; side < 2; ++side) {
        if (medium.has_wall(here, axis, side)) {
          const Medium::Contact contact = medium.contact(here, axis, side);
          found.sink += scale * contact.conductance;
          found.inflow += scale * contact.inflow;
        }
        if (!medium.has_neighbour(here, axis, side)) continue;
        // The link from a free point below is that point's to store.
        const bool may_be_held = medium.fixed.data != nullptr || (medium.on_nodes && site.i[axis] == 1);
        if (side == 0 && !may_be_held) continue;
        const Medium::Point there = medium.neighbour(here, axis, side);
        const double held = medium.prescribed(there);
        if (side == 0 && is_nan(held)) continue;
        const double link = scale * (side == 0 ? medium.conductance(there, here, axis)
                                               : medium.conductance(here, there, axis));
        if (is_nan(held)) {
          found.links[axis] = link;
        } else {
          found.sink += link;
          found.inflow += link * held;
        }
      }
    }
    return {found, {found.sink > 0 ? 1.0 : 0.0}};
  }

  TWINKERN_SHARED void store(const Site& site, const Point& point) const {
    TWINKERN_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      if (stencil.links[axis].leading != nullptr) stencil.links[axis].set(site.at, point.links[axis]);
    }
    stencil.sink.set(site.at, point.sink);
    stencil.inflow[site.at] = point.inflow;
    u[site.at] = point.u;
  }
};

/// The volume of each point, times the scale of the equations.
struct Volumes {
  const Interval* intervals[3];
  double scale;

  TWINKERN_SHARED double operator()(Index z, Index y, Index x) const {
    return scale * intervals[0][z].width * intervals[1][y].width * intervals[2][x].width;
  }
};

/// Writes the right side and the zero guess. Sums the magnitudes of all that drives the potential and,
/// separately, those of sources in insulators, where nothing can balance them.
template <int Rank>
struct StoreSource {
  static constexpr int sums = 2;
  static constexpr bool heavy = true;
  struct Point {
    double source, potential;
  };

  GeneralLevel<float, Rank> level;
  Window window;
  Volumes volumes;
  Given f;
  double *source, *u;

  TWINKERN_SHARED Summed<Point, sums> operator()(const Site& site) const {
    Index i[3];
    const double charge =
        window.locate(site.i, i) ? volumes(site.i[0], site.i[1], site.i[2]) * f(i[0], i[1], i[2]) : 0;
    const double inflow = level.stencil.inflow[site.at];
    // 0 * charge is NaN if the source is not finite, so that the sum shows it.
    if (is_nan(inflow)) return {{0, u[site.at]}, {0 * charge, 0}};
    if (level.equation(site).diagonal == 0) return {{0, 0}, {0 * charge, abs(charge + inflow)}};
    return {{charge + inflow, 0}, {abs(charge) + abs(inflow), 0}};
  }
  TWINKERN_SHARED void store(const Site& site, const Point& point) const {
    source[site.at] = point.source;
    u[site.at] = point.potential;
  }
};

/// Copies a guess to the points that have equations.
template <int Rank>
struct StoreGuess {
  static constexpr bool heavy = true;

  GeneralLevel<float, Rank> level;
  Window window;
  Given guess;
  double* u;

  TWINKERN_SHARED double operator()(const Site& site) const {
    Index i[3];
    return window.locate(site.i, i) && level.equation(site).diagonal > 0 ? guess(i[0], i[1], i[2])
                                                                         : u[site.at];
  }
  TWINKERN_SHARED void store(const Site& site, double value) const { u[site.at] = value; }
};

/// Stores the residual times `scale`. Sums its squares, and those of the terms that cancel in it.
template <class T, int Rank>
struct GeneralResidual {
  static constexpr int rank = Rank;
  static constexpr int sums = 2;
  static constexpr bool repeatable = true;

  GeneralLevel<double, Rank> level;
  double scale;
  const double *source, *u;
  T* residual;

  TWINKERN_SHARED Summed<T, sums> operator()(const Site& site) const {
    const double left = scale * level.equation(site).residual(site, u, source[site.at]);
    const double term = scale * level.equation(site).diagonal * u[site.at];
    return {static_cast<T>(left), {left * left, term * term}};
  }
  TWINKERN_SHARED void store(const Site& site, T value) const { residual[site.at] = value; }
};

}  // namespace twinkern::jobs::poisson

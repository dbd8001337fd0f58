/// The passes that turn the caller's arrays into equations.
#pragma once

#include "poisson/grid/given.hpp"
#include "poisson/operator/equations.hpp"

namespace twinkern::jobs::poisson {

struct Face {
  Boundary::Kind kind = Boundary::Kind::periodic;
  double constant = 0;
  const double* values = nullptr;  ///< In C order; null if constant.
};

struct Faces {
  Face at[3][2];
  double spacing[3];
  bool on_nodes;

  /// Calls `f(axis, kind, value)` for each face that a site touches.
  template <int Rank = 3, class F>
  TWINKERN_SHARED void for_each(const Lattice& lattice, const Site& site, const F& f) const {
    TWINKERN_UNROLL
    for (int axis = 0; axis < 3; axis += axis_step(Rank)) {
      if (site.slot[axis] == rim) continue;
      const int inner = axis == 2 ? 1 : 2;
      const Index place = site.i[axis == 0 ? 1 : 0] * lattice.n[inner] + site.i[inner];
      TWINKERN_UNROLL
      for (int side = 0; side < 2; ++side) {
        const Face& face = at[axis][side];
        if (face.kind == Boundary::Kind::periodic || site.i[axis] != side * (lattice.n[axis] - 1)) continue;
        f(axis, face.kind, face.values != nullptr ? face.values[place] : face.constant);
      }
    }
  }

  /// The mean of the Dirichlet faces that a node lies on, or NaN.
  template <int Rank = 3>
  TWINKERN_SHARED double potential(const Lattice& lattice, const Site& site) const {
    double sum = 0;
    double count = 0;
    for_each<Rank>(lattice, site, [&](int /*axis*/, Boundary::Kind kind, double value) {
      if (!on_nodes || kind != Boundary::Kind::dirichlet) return;
      sum += value;
      ++count;
    });
    return count == 0 ? not_a_number : sum / count;
  }

  struct Inflow {
    double net, absolute;
  };

  /// What the faces add to a point's source.
  template <int Rank = 3>
  TWINKERN_SHARED Inflow inflow(const Equations& equations, const Site& site) const {
    Inflow inflow{0, 0};
    for_each<Rank>(equations.lattice, site, [&](int axis, Boundary::Kind kind, double value) {
      const double weight = kind == Boundary::Kind::neumann ? (on_nodes ? 2 : 1) * spacing[axis]
                            : on_nodes                      ? 0
                                                            : 2;
      double term = equations.coupling[axis] * weight * value;
      if (equations.resistivity != nullptr) term /= abs(equations.resistivity[site.at]);
      inflow = {inflow.net + term, inflow.absolute + abs(term)};
    });
    return inflow;
  }
};

TWINKERN_SHARED double volume_of(const Equations& equations, const Site& site) {
  return equations.point(site, 0).volume * equations.point(site, 1).volume * equations.point(site, 2).volume;
}

/// Writes the resistivity and the fixed potentials. Counts the fixed points.
struct PlaceElectrodes {
  static constexpr int sums = 1;
  static constexpr bool heavy = true;
  struct Point {
    double resistivity, potential;
  };

  Lattice lattice;
  Faces faces;
  Given permittivity, fixed;
  double greatest_permittivity;
  double *resistivity, *u;

  TWINKERN_SHARED Summed<Point, sums> operator()(const Site& site) const {
    double potential = fixed.data != nullptr ? fixed(site) : not_a_number;
    if (!is_nan(potential)) return {{-metal, potential}, {1}};
    potential = faces.potential(lattice, site);
    const double ratio = permittivity.data != nullptr ? greatest_permittivity / permittivity(site) : 1;
    if (is_nan(potential)) return {{ratio, 0}, {0}};
    return {{-ratio, potential}, {1}};
  }
  TWINKERN_SHARED void store(const Site& site, const Point& point) const {
    resistivity[site.at] = point.resistivity;
    u[site.at] = point.potential;
  }
};

/// Writes the right side and the zero guess. Sums the magnitudes of all that drives the potential.
template <class F, int Rank, bool Varying>
struct Assemble {
  static constexpr int rank = Rank;
  static constexpr int sums = 1;
  struct Point {
    double source, potential;
  };

  Equations equations;
  Faces faces;
  double source_weight;
  const F* f;
  Box f_strides;
  double *source, *u;

  TWINKERN_SHARED Summed<Point, sums> operator()(const Site& site) const {
    const double density = source_weight * f[f_strides.offset(site.i[0], site.i[1], site.i[2])];
    const Faces::Inflow inflow = faces.inflow<Rank>(equations, site);
    const double potential = Varying ? u[site.at] : faces.potential<Rank>(equations.lattice, site);
    const bool fixed = Varying ? equations.resistivity[site.at] < 0 : !is_nan(potential);
    const double volume = equations.row<double, Rank, false>(site).volume;
    // 0 * density is NaN if the source is not finite, so that the sum shows it.
    const double held = abs(potential) + 0 * density;
    const double driven = volume * (abs(density) + inflow.absolute);
    return {{fixed ? 0 : density + inflow.net, fixed ? potential : 0}, {fixed ? held : driven}};
  }
  TWINKERN_SHARED void store(const Site& site, const Point& point) const {
    source[site.at] = point.source;
    u[site.at] = point.potential;
  }
};

/// Copies a guess to the free points.
struct TakeGuess {
  static constexpr bool heavy = true;

  Equations equations;
  Given guess;
  double* u;

  TWINKERN_SHARED double operator()(const Site& site) const {
    return equations.any_row(site).free ? guess(site) : u[site.at];
  }
  TWINKERN_SHARED void store(const Site& site, double value) const { u[site.at] = value; }
};

/// Subtracts a constant, and sums what is left over the volume.
struct Shift {
  static constexpr int sums = 1;

  Equations equations;
  double by;
  double* values;

  TWINKERN_SHARED Summed<double, sums> operator()(const Site& site) const {
    const double value = values[site.at] - by;
    return {value, {volume_of(equations, site) * value}};
  }
  TWINKERN_SHARED void store(const Site& site, double value) const { values[site.at] = value; }
};

}  // namespace twinkern::jobs::poisson

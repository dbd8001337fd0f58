/// The passes that derive the field, the energy and a charge from a potential.
#pragma once

#include "poisson/operator/assembly.hpp"

namespace twinkern::jobs::poisson {

/// One component, by differences of second order: central ones, and one-sided ones at walls.
struct FieldAlong {
  Given u;
  Index n, stride;
  bool periodic;
  int axis;
  double spacing;
  void* field;
  bool is_double;
  Box field_strides;

  TWINKERN_SHARED void operator()(Index z, Index y, Index x) const {
    const Index i = axis == 0 ? z : axis == 1 ? y : x;
    const auto at = [&](Index j) {
      return read_as<double>(u.data, u.dtype, u.strides.offset(z, y, x) + (j - i) * stride);
    };
    double fall = 0;
    if (periodic || (i > 0 && i < n - 1)) {
      fall = (at(before(i, n)) - at(after(i, n))) / 2;
    } else if (n == 2) {
      fall = at(0) - at(1);
    } else if (n > 2) {
      const Index inward = i == 0 ? 1 : -1;
      const double inward_fall = 2 * (at(i) - at(i + inward)) - (at(i) - at(i + 2 * inward)) / 2;
      fall = i == 0 ? inward_fall : 0 - inward_fall;
    }
    const Index to = field_strides.offset(z, y, x);
    if (is_double) {
      static_cast<double*>(field)[to] = fall / spacing;
    } else {
      static_cast<float*>(field)[to] = static_cast<float>(fall / spacing);
    }
  }
};

/// Sums twice the energy in the links to the next points and to walls outside the array, and the flux that
/// leaves the points of a region.
struct EnergyAndCharge {
  static constexpr int sums = 2;
  static constexpr bool heavy = true;

  Equations equations;
  Faces faces;
  Given region;
  const double* u;

  TWINKERN_SHARED Summed<char, sums> operator()(const Site& site) const {
    const Row<double> row = equations.any_row(site);
    const double here = u[site.at];
    double energy = 0;
    TWINKERN_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      const double rise = u[site.at + site.high[axis]] - here;
      energy += row.coupling[axis] * row.high[axis] * rise * rise;
    }
    faces.for_each(equations.lattice, site, [&](int axis, Boundary::Kind kind, double wall) {
      if (faces.on_nodes || kind != Boundary::Kind::dirichlet) return;
      const double resistivity = equations.resistivity != nullptr ? abs(equations.resistivity[site.at]) : 1;
      energy += 2 * row.coupling[axis] / resistivity * (wall - here) * (wall - here);
    });
    const bool counted = region.data != nullptr && is_inside(region(site));
    const double inflow = counted ? residual_of<3>(row, site, u, faces.inflow(equations, site).net) : 0;
    return {0, {row.volume * energy, -row.volume * inflow}};
  }
  static TWINKERN_SHARED void store(const Site& /*site*/, char /*value*/) {}
};

}  // namespace twinkern::jobs::poisson

/// The passes that derive the field, the energy and charges from a potential.
#pragma once

#include "poisson/grid/visit.hpp"
#include "poisson/operator/medium.hpp"

namespace twinkern::jobs::poisson {

/// One component of -grad u, to second order. What is averaged is the flux density on the links, which is
/// continuous where the permittivity jumps. At a wall or on an electrode it is extrapolated from one side.
struct FieldAlong {
  using Point = Medium::Point;
  /// On the link from a point to its neighbour.
  struct Flux {
    double density, length;
  };

  Medium medium;
  Given u;
  int axis;
  void* field;
  bool is_double;
  Box field_strides;

  /// With the permittivity on faces a point has none of its own, and the field itself is averaged.
  TWINKERN_SHARED bool by_flux() const { return medium.permittivity.array.data != nullptr; }

  TWINKERN_SHARED Flux flux(const Point& from, const Point& to, int side) const {
    const Point& low = side == 0 ? to : from;
    const Point& high = side == 0 ? from : to;
    const double length = medium.interval(low, axis).above + medium.interval(high, axis).below;
    const double fall = u(low.i[0], low.i[1], low.i[2]) - u(high.i[0], high.i[1], high.i[2]);
    const double link = medium.link_per_area(low, high, axis);
    return {by_flux() ? link * fall : link > 0 ? fall / length : 0, length};
  }

  /// The field at a point, from a flux density.
  TWINKERN_SHARED double in(const Point& at, double density) const {
    return !by_flux() ? density : at.permittivity > 0 ? density / at.permittivity : 0;
  }

  TWINKERN_SHARED double from_one_side(const Point& here, int side) const {
    const Point next = medium.neighbour(here, axis, side);
    const Flux near = flux(here, next, side);
    double density = near.density;
    if (is_nan(next.metal) && medium.has_neighbour(next, axis, side)) {
      const Flux far = flux(next, medium.neighbour(next, axis, side), side);
      density += (near.density - far.density) * (near.length / (near.length + far.length));
    }
    return in(is_nan(here.metal) ? here : next, density);
  }

  /// Across an axis of one cell, the mean of the fields at its two walls.
  TWINKERN_SHARED double between_walls(const Point& here) const {
    double sum = 0;
    for (int side = 0; side < 2; ++side) {
      const Medium::Contact contact = medium.contact(here, axis, side);
      const double inflow = contact.inflow - contact.conductance * u(here.i[0], here.i[1], here.i[2]);
      const double through = medium.wall_permittivity(here, axis, side) * medium.wall_area(here, axis, side);
      if (through > 0) sum += (side == 0 ? inflow : -inflow) / through;
    }
    return sum / 2;
  }

  TWINKERN_SHARED double at(const Point& here) const {
    const bool has_low = medium.has_neighbour(here, axis, 0);
    const bool has_high = medium.has_neighbour(here, axis, 1);
    if (is_nan(here.metal) && has_low && has_high) {
      const Flux low = flux(here, medium.neighbour(here, axis, 0), 0);
      const Flux high = flux(here, medium.neighbour(here, axis, 1), 1);
      return in(here, (low.density * high.length + high.density * low.length) / (low.length + high.length));
    }
    if (is_nan(here.metal) && !has_low && !has_high && !medium.periodic[axis]) return between_walls(here);
    // A plate one point thick has a field on each side. The stronger is returned.
    double strongest = 0;
    for (int side = 0; side < 2; ++side) {
      if (!(side == 0 ? has_low : has_high)) continue;
      const double found = from_one_side(here, side);
      if (abs(found) > abs(strongest)) strongest = found;
    }
    return strongest;
  }

  TWINKERN_SHARED void operator()(Index z, Index y, Index x) const {
    const double value = at(medium.point(z, y, x)) + 0.0;
    const Index to = field_strides.offset(z, y, x);
    if (is_double) {
      static_cast<double*>(field)[to] = value;
    } else {
      static_cast<float*>(field)[to] = static_cast<float>(value);
    }
  }
};

/// Four sums: twice the field's energy, the flux out of `region`, and the flux out of each wall of
/// `wall_axis`.
struct EnergyAndCharges {
  static constexpr int sums = 4;
  static constexpr bool heavy = true;
  enum Sum { twice_energy, in_region, on_low_wall, on_high_wall };

  Medium medium;
  Given u, region;
  Coefficient f;
  int wall_axis;

  TWINKERN_SHARED Summed<char, sums> operator()(const Site& site) const {
    const Medium::Point here = medium.point(site.i[0], site.i[1], site.i[2]);
    const double own = u(site);
    Summed<char, sums> found{0, {}};
    double outflow = 0;
    double holding_walls = 0;
    for (int face = 0; face < 6; ++face) {
      const int axis = face / 2;
      const int side = face % 2;
      if (medium.has_neighbour(here, axis, side)) {
        const Medium::Point there = medium.neighbour(here, axis, side);
        const double fall = own - u(there.i[0], there.i[1], there.i[2]);
        const double link =
            side == 0 ? medium.conductance(there, here, axis) : medium.conductance(here, there, axis);
        outflow += link * fall;
        if (side == 1) found.terms[twice_energy] += link * fall * fall;
      } else if (medium.has_wall(here, axis, side)) {
        const Medium::Contact contact = medium.contact(here, axis, side);
        const double inflow = contact.inflow - contact.conductance * own;
        outflow -= inflow;
        if (axis == wall_axis) found.terms[on_low_wall + side] = inflow;
        if (inflow != 0) {
          const double through =
              medium.wall_permittivity(here, axis, side) * medium.wall_area(here, axis, side);
          found.terms[twice_energy] += inflow * (inflow / through) * contact.length;
        }
        if (is_nan(here.metal) && medium.is_held_by(here, axis, side)) ++holding_walls;
      }
    }
    Index i[3];
    const bool is_in_box = medium.window.locate(site.i, i);
    // A wall supplies what leaves its nodes' cells, less the source in them. In a corner the walls share.
    for (int side = 0; side < 2 && holding_walls > 0; ++side) {
      if (!medium.is_held_by(here, wall_axis, side)) continue;
      const double source = ((is_in_box ? f(i) : 0) - medium.screening(i) * own) * medium.volume(here);
      found.terms[on_low_wall + side] = (outflow - source) / holding_walls;
    }
    if (region.data != nullptr && is_in_box && is_inside(region(i[0], i[1], i[2])))
      found.terms[in_region] = outflow;
    return found;
  }
  static TWINKERN_SHARED void store(const Site& /*site*/, char /*value*/) {}
};

}  // namespace twinkern::jobs::poisson

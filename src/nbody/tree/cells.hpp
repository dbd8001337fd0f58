/// The passes that put bodies in the tree's order and sum up its nodes.
#pragma once

#include "nbody/tree/shape.hpp"

namespace twinkern::jobs::nbody {

template <class T>
struct Reorder {
  Points<T> from;
  const int* order;
  Body<T>* bodies;
  T* spreads;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index i) const {
    bodies[i] = from.bodies[order[i]];
    if (spreads != nullptr) spreads[i] = from.spreads[order[i]];
  }
};

/// A node as the walk sees it.
template <class T>
struct alignas(16) Cell {
  Body<T> centre;            ///< Of mass.
  T reach_squared;           ///< Targets as near as this must open it. Negative if it has no mass.
  T spread;                  ///< The mean of its bodies', by mass.
  T xx, yy, zz, xy, xz, yz;  ///< Three times the second moments, over the mass.
};

/// A node, or a single body, while the tree is built.
struct Moments {
  double mass = 0, centre[3] = {}, spread = 0;
  double second[6] = {};  ///< In the order of Cell.
  double radius = 0;      ///< About the centre; no body is further.
  /// Of x, y, z and the spread.
  double least[4] = {infinity, infinity, infinity, infinity},
         greatest[4] = {-infinity, -infinity, -infinity, -infinity};

  /// `part(i)` gives each of the parts.
  template <class Part>
  static TWINKERN_SHARED Moments of(int count, const Part& part) {
    Moments whole;
    for (int i = 0; i < count; ++i) whole.add_first(part(i));
    if (!(whole.mass > 0)) return whole;
    double corner = 0;
    TWINKERN_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      double& centre = whole.centre[axis];
      centre = min(max(centre / whole.mass, whole.least[axis]), whole.greatest[axis]);
      const double furthest = max(centre - whole.least[axis], whole.greatest[axis] - centre);
      corner += furthest * furthest;
    }
    whole.spread /= whole.mass;
    for (int i = 0; i < count; ++i) whole.add_second(part(i));
    whole.radius = min(whole.radius, square_root(corner));
    return whole;
  }

  /// 1 for a ball or a cube, and 0 for a plane or a line.
  TWINKERN_SHARED double roundness() const {
    const double mean = (second[0] + second[1] + second[2]) / 3;
    if (!(mean > 0)) return 1;
    const double xx = second[0] / mean, yy = second[1] / mean, zz = second[2] / mean;
    const double xy = second[3] / mean, xz = second[4] / mean, yz = second[5] / mean;
    return xx * (yy * zz - yz * yz) - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz);
  }

  TWINKERN_SHARED void add_first(const Moments& part) {
    mass += part.mass;
    spread += part.mass * part.spread;
    TWINKERN_UNROLL
    for (int k = 0; k < 4; ++k) {
      if (k < 3) centre[k] += part.mass * part.centre[k];
      least[k] = min(least[k], part.least[k]);
      greatest[k] = max(greatest[k], part.greatest[k]);
    }
  }

  TWINKERN_SHARED void add_second(const Moments& part) {
    if (!(part.mass > 0)) return;
    const double x = part.centre[0] - centre[0];
    const double y = part.centre[1] - centre[1];
    const double z = part.centre[2] - centre[2];
    const double products[6] = {x * x, y * y, z * z, x * y, x * z, y * z};
    TWINKERN_UNROLL
    for (int k = 0; k < 6; ++k) second[k] += part.second[k] + part.mass * products[k];
    radius = max(radius, part.radius + square_root(products[0] + products[1] + products[2]));
  }
};

/// Over the nodes, for one level at a time from the deepest up.
template <class T>
struct SumUp {
  const Node* nodes;
  int level;
  Points<T> sorted;
  double theta;
  Moments* moments;
  Cell<T>* cells;

  TWINKERN_SHARED Moments of_leaf(int leaf) const {
    const int first = leaf * leaf_bodies;
    return Moments::of(min(static_cast<int>(sorted.count) - first, leaf_bodies), [&](int i) TWINKERN_INLINED {
      const auto [x, y, z, mass] = sorted.bodies[first + i];
      const double spread = sorted.spreads != nullptr ? sorted.spreads[first + i] : 0;
      return Moments{mass, {x, y, z}, spread, {}, 0, {x, y, z, spread}, {x, y, z, spread}};
    });
  }

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index j) const {
    const Index node = j + 1;
    if (nodes[node].level != level) return;
    const int cut = nodes[node].cut;
    const Moments whole = cut == 0
                              ? of_leaf(nodes[node].first)
                              : Moments::of(2, [&](int i) TWINKERN_INLINED { return moments[2 * cut + i]; });
    moments[node] = whole;
    // Unequal softenings blur a cell as its size does.
    const double size_squared = whole.radius * whole.radius + 2 * (whole.greatest[3] - whole.least[3]);
    // What the quadrupole leaves out adds up over the cells of a plane, where in a volume it mostly cancels,
    // and the few largest cells make most of the error. So those two kinds are opened from further away.
    const double share = static_cast<double>(nodes[node].last - nodes[node].first) / nodes[1].last;
    const double caution = (1 + 1.5 * max(1 - 4 * whole.roundness(), 0.0)) *
                           (1 + 1.25 * square_root(square_root(square_root(share))));
    const auto second = [&](int k) { return static_cast<T>(3 * whole.second[k] / whole.mass); };
    const bool uniform = whole.least[3] == whole.greatest[3];
    cells[node] = {{T(whole.centre[0]), T(whole.centre[1]), T(whole.centre[2]), T(whole.mass)},
                   whole.mass > 0 ? T(size_squared / (theta * theta) * caution * caution) : -1,
                   T(uniform ? whole.least[3] : whole.spread),
                   second(0),
                   second(1),
                   second(2),
                   second(3),
                   second(4),
                   second(5)};
  }
};

}  // namespace twinkern::jobs::nbody

/// The rules by which branches and leaves of targets accept cells or open them. The times and errors that
/// chose their constants are those of bench/tree_errors.py.
#pragma once

#include "nbody/tree/cells.hpp"

namespace twinkern::jobs::nbody {

/// A node that is near is summed body by body if a leaf finds it, and left to the leaves if a branch does.
enum class Verdict { empty, cell, near, opened };

TWINKERN_SHARED Verdict verdict_on(bool empty, bool far, bool opens) {
  return static_cast<Verdict>(empty ? 0 : 1 + !far + (!far & opens));
}

/// Of the coordinates and the softening terms of some targets.
template <class T>
struct Bounds {
  T least[4], greatest[4];
};

/// How a cell looks from a box. `V` is T, or a SIMD vector of cells.
template <class V>
struct Sight {
  template <class T>
  TWINKERN_SHARED Sight(const Bounds<T>& box, const Body<V>& centre, const V& reach_squared,
                        const V& softening_squared) {
    // Some of the softening counts as distance, so that a clump far smaller than it stays one cell.
    distance_squared = softening_squared * V(T(0x1p-8));
    const V at[3] = {centre.x, centre.y, centre.z};
    TWINKERN_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      const V gap = max(max(V(box.least[axis]) - at[axis], at[axis] - V(box.greatest[axis])), V(T(0)));
      distance_squared = fma(gap, gap, distance_squared);
    }
    const V per_square = V(T(1)) / distance_squared;
    angle = reach_squared * per_square;
    miss = centre.mass * per_square * angle;
  }

  V distance_squared;
  V angle;  ///< (reach / r)^2.
  V miss;   ///< That times m / r^2.
};

/// The square of m / r^2 (reach / r)^3, which goes as the first term that the quadrupole leaves out.
TWINKERN_SHARED double squared_error(double miss, double angle) { return miss * miss * angle; }

/// The targets that walk together.
template <class T>
struct Group {
  Bounds<T> box;
  int first, last;  ///< Their leaves, or none if they are no sources.

  TWINKERN_SHARED bool overlaps(const Node& node) const { return (first < node.last) & (last > node.first); }
};

template <class T>
TWINKERN_SHARED double squared_force(const Field<T>& field) {
  return double{field.x} * field.x + double{field.y} * field.y + double{field.z} * field.z;
}

/// The pull of a node that may be near, softened by its own size and by that of the targets' box. One that
/// may hold the target is left out, since a heavy body does not feel what its neighbours do. In place of
/// the potential it sums the magnitudes of all the pulls.
template <class T>
TWINKERN_SHARED void add_roughly(Field<T>& field, const Body<T>& target, const Bounds<T>& box,
                                 const Cell<T>& cell, T softening_squared) {
  T blur = cell.radius_squared + softening_squared;
  bool within = true;
  TWINKERN_UNROLL
  for (int axis = 0; axis < 3; ++axis) {
    const T half = (box.greatest[axis] - box.least[axis]) / 2;
    const T at = coordinate(cell.centre, axis);
    blur = fma(half, half, blur);
    within &= (at >= box.least[axis] - half) & (at <= box.greatest[axis] + half);
  }
  const Separation<T> apart(target, cell.centre, blur);
  apart.template pull_first<false>(field, within ? 0 : cell.centre.mass * inverse_cube<T>(apart.squared));
  field.potential += cell.centre.mass / apart.squared;
}

/// A leaf accepts a cell beyond its reach. It accepts one that is nearer if the error is small beside the
/// force, as in Gadget's relative criterion, but not one so near its radius that a body at its edge may be a
/// neighbour.
class LeafRule {
 public:
  /// No cell's squared error may be above `limit`. `force_squared` is a rough one for the leaf.
  TWINKERN_SHARED LeafRule(double theta, double limit, double force_squared) : limit_(limit) {
    const double ratio = theta / default_opening_angle;
    // A hundred such errors must stay within `allowed_estimate`, or most leaves would walk again.
    const double fraction = 0.025 * ratio * ratio * ratio;
    tolerated_ = is_finite(force_squared) ? min(fraction * fraction * force_squared, limit) : 0;
  }

  template <class T>
  TWINKERN_SHARED Verdict operator()(T distance_squared, T reach_squared, T radius_squared, double error,
                                     bool holds_targets, bool has_children) const {
    const bool beyond = (distance_squared > reach_squared) & !(error > limit_);
    const bool harmless = (distance_squared > T(1.5) * radius_squared) & (error < tolerated_);
    return verdict_on(reach_squared < 0, (beyond | harmless) & !holds_targets, has_children);
  }

 private:
  double limit_, tolerated_;
};

/// A branch accepts a cell where its local expansion holds. Cells cost it little, so it takes smaller ones
/// than a leaf would. Distances are from its centre.
template <class T>
class BranchRule {
 public:
  /// `softening_terms` is the range of its targets'. Unequal softenings make an error of the first order.
  TWINKERN_SHARED BranchRule(double theta, double radius_squared, double softening_terms)
      : near_squared_(static_cast<T>((radius_squared + 500 * softening_terms) * 4 / (theta * theta))),
        small_squared_(static_cast<T>(10 * radius_squared)),
        leaf_factor_(static_cast<T>(2 / (theta * theta))) {}

  TWINKERN_SHARED Verdict operator()(T distance_squared, T reach_squared, T radius_squared, double /*error*/,
                                     bool holds_targets, bool has_children) const {
    const bool outside = distance_squared > near_squared_;
    const bool narrow =
        distance_squared > (has_children ? T(2.5) * reach_squared : leaf_factor_ * radius_squared);
    const bool opens = has_children & (outside | (reach_squared > small_squared_));
    return verdict_on(reach_squared < 0, outside & narrow & !holds_targets, opens);
  }

 private:
  T near_squared_;   ///< The expansion holds for cells beyond this.
  T small_squared_;  ///< Nearer nodes of less reach are left to the leaves.
  T leaf_factor_;    ///< The least (r / radius)^2 for a leaf, whose reach allows for more than it needs.
};

}  // namespace twinkern::jobs::nbody

/// The targets of one leaf walk the tree together, and both devices do so in this order.
///
/// Up to 32 nodes are taken off the top of a stack, the lowest first. Those that are far enough pull as
/// cells, in sequence. Then the bodies of the leaves among the rest pull, in sequence. The others' children
/// go on the stack.
#pragma once

#include "nbody/tree/cells.hpp"

namespace twinkern::jobs::nbody {

constexpr int nodes_at_once = 32;
constexpr int most_on_stack = 640;

/// Near the top of the stack the walk goes depth first, which adds at most a node for each level.
TWINKERN_SHARED int nodes_to_take(int height) {
  return min(min(height, nodes_at_once), max(most_on_stack - most_levels - height, 1));
}

enum class Verdict { empty, cell, leaf, opened };

template <class T>
struct Group {
  T least[3], greatest[3];
  int own_leaf;  ///< Negative if the targets are no sources.
  double limit;  ///< On the squared error of one cell.

  TWINKERN_SHARED bool is_in(const Node& node) const {
    return (own_leaf >= node.first) & (own_leaf < node.last);
  }
};

/// How a cell looks from a group. `V` is T, or a SIMD vector of cells.
template <class V>
struct Sight {
  template <class T>
  TWINKERN_SHARED Sight(const Group<T>& group, const Body<V>& centre, const V& reach_squared,
                        const V& softening_squared) {
    // Some of the softening counts as distance, so that a clump far smaller than it stays one cell.
    V distance_squared = softening_squared * V(T(0x1p-8));
    const V at[3] = {centre.x, centre.y, centre.z};
    TWINKERN_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      const V gap = max(max(V(group.least[axis]) - at[axis], at[axis] - V(group.greatest[axis])), V(T(0)));
      distance_squared = fma(gap, gap, distance_squared);
    }
    const V per_square = V(T(1)) / distance_squared;
    margin = distance_squared - reach_squared;
    angle = reach_squared * per_square;
    miss = centre.mass * per_square * angle;
  }

  V margin;  ///< r^2 - reach^2.
  V angle;   ///< (reach / r)^2.
  V miss;    ///< That times m / r^2.
};

/// The square of m / r^2 (reach / r)^3, which goes as the first term that the quadrupole leaves out.
TWINKERN_SHARED double squared_error(double miss, double angle) { return miss * miss * angle; }

TWINKERN_SHARED bool is_far(double margin, double error, double limit) {
  return (margin > 0) & !(error > limit);
}

TWINKERN_SHARED Verdict verdict_on(bool empty, bool far, int cut) {
  return static_cast<Verdict>(empty ? 0 : 1 + !far + (!far & (cut != 0)));
}

/// The limit of a leaf that does not walk, and whose totals stay as they are.
constexpr double no_walk = -1;

template <class T>
struct Walk {
  Summation<T> sum;  ///< With its points in the order of their trees.
  const Node* nodes;
  const Cell<T>* cells;
  const int* target_order;
  double theta;
  const double* limits;  ///< For each leaf of targets.
  /// Receives each leaf's squared error. The i-th of the nodes taken at once adds to the i-th partial sum.
  /// The upper half of those is then added to the lower, until one is left.
  double* errors;

  TWINKERN_SHARED int own_leaf(int leaf) const { return sum.own_source == 0 ? leaf : -1; }

  /// `softening_squared` is the cell's own. A cell that is accepted adds its squared error to `error`.
  static TWINKERN_SHARED Verdict judge(const Group<T>& group, const Node& node, const Cell<T>& cell,
                                       T softening_squared, double& error) {
    const Sight<T> sight(group, cell.centre, cell.reach_squared, softening_squared);
    const bool holds_targets = group.is_in(node);
    const double squared = squared_error(sight.miss, sight.angle);
    const bool far = is_far(sight.margin, squared, group.limit) & !holds_targets;
    error += far & (cell.reach_squared >= 0) ? squared : 0;
    return verdict_on(cell.reach_squared < 0, far, node.cut);
  }
};

/// The softened field of a cell, to second order in its size. Nothing is raised to a higher power than r^-3.
template <bool Potential, class T, class V>
TWINKERN_SHARED void add_cell(Field<V>& field, const Body<V>& target, const Cell<T>& cell,
                              const V& softening_squared) {
  const Separation<V> apart(target, broadcast<V>(cell.centre), softening_squared);
  const V root = rough_inverse_root<T>(apart.squared);
  const V square = root * root;
  const V x = apart.x * square;
  const V y = apart.y * square;
  const V z = apart.z * square;
  const V bent_x = fma(V(cell.xx), x, fma(V(cell.xy), y, V(cell.xz) * z));
  const V bent_y = fma(V(cell.xy), x, fma(V(cell.yy), y, V(cell.yz) * z));
  const V bent_z = fma(V(cell.xz), x, fma(V(cell.yz), y, V(cell.zz) * z));
  const V along = fma(bent_x, x, fma(bent_y, y, bent_z * z));
  const V trace = V(cell.xx + cell.yy + cell.zz) * square;
  const V radial = fma(V(T(2.5)), along, fma(V(T(-0.5)), trace, V(T(1))));
  const V depth = V(cell.centre.mass) * root;
  const V weight = depth * square;
  field.x = fma(weight, fma(radial, apart.x, -bent_x), field.x);
  field.y = fma(weight, fma(radial, apart.y, -bent_y), field.y);
  field.z = fma(weight, fma(radial, apart.z, -bent_z), field.z);
  if constexpr (Potential)
    field.potential = fma(depth, fma(V(T(0.5)), along, fma(V(T(-1.0 / 6)), trace, V(T(1)))), field.potential);
}

template <class T>
void walk_on_cpu(Executor& executor, const Walk<T>& walk);
template <class T>
void walk_on_gpu(Executor& executor, const Walk<T>& walk);

}  // namespace twinkern::jobs::nbody

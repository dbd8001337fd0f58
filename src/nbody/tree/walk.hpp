/// The targets of a branch walk the tree together. Far cells act on them all through one local expansion, and
/// the near nodes are listed. The targets of each of its leaves then walk on from those.
///
/// Both devices walk in this order. Up to 32 nodes are taken off the top of a stack, the lowest first. Those
/// that are far enough pull as cells, in sequence. Then the bodies of the leaves among the rest pull, in
/// sequence, or a branch lists its near nodes. The others' children go on the stack.
///
/// A branch's cells are dealt to 32 partial sums in turn, and the i-th of the nodes taken at once adds its error
/// to the i-th of 32. The upper half of such sums is then added to the lower, until one is left.
#pragma once

#include "nbody/tree/errors.hpp"
#include "nbody/tree/local.hpp"

namespace twinkern::jobs::nbody {

inline long stats[12];
constexpr int nodes_at_once = 32;
constexpr int most_on_stack = 640;

/// Near the top of the stack the walk goes depth first, which adds at most a node for each level.
TWINKERN_SHARED int nodes_to_take(int height) {
  return min(min(height, nodes_at_once), max(most_on_stack - most_levels - height, 1));
}

/// A branch that would list more near nodes than either of these leaves the whole tree to its leaves.
constexpr int near_nodes_of_leaf = 128, most_near_nodes = 448;

enum class Verdict { empty, cell, near, opened };

TWINKERN_SHARED Verdict verdict_on(bool empty, bool far, bool opens) {
  return static_cast<Verdict>(empty ? 0 : 1 + !far + (!far & opens));
}

/// Of the coordinates and the spreads of some targets.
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

/// A leaf accepts a cell beyond its reach, or one that is nearer if its error is small beside the force.
template <class T>
struct LeafRule {
  double limit;      ///< On the squared error of any cell.
  double tolerated;  ///< The same within the reach.
  T widest;          ///< The most that (reach / r)^2 can then be.

  TWINKERN_SHARED Verdict operator()(T distance_squared, T reach_squared, T radius_squared, double error, bool holds_targets, bool has_children) const {
    const bool beyond = (distance_squared > reach_squared) & !(error > limit);
    const bool harmless = (distance_squared * widest > radius_squared) & (error < tolerated);
    return verdict_on(reach_squared < 0, (beyond | harmless) & !holds_targets, has_children);
  }
};

/// A branch accepts a cell where its expansion holds. Cells cost it little, so it takes smaller ones than a
/// leaf would. Distances are from its centre.
template <class T>
struct BranchRule {
  T near_squared;   ///< The expansion holds for cells beyond this.
  T small_squared;  ///< Nearer nodes of less reach are left to the leaves.
  T narrow, of_leaf;

  TWINKERN_SHARED Verdict operator()(T distance_squared, T reach_squared, T radius_squared, double /*error*/, bool holds_targets, bool has_children) const {
    const bool outside = distance_squared > near_squared;
    const bool far = outside & (distance_squared > (has_children ? narrow * reach_squared : of_leaf * radius_squared)) & !holds_targets;
    const bool opens = has_children & (outside | (reach_squared > small_squared));
    return verdict_on(reach_squared < 0, far, opens);
  }
};

template <class T>
TWINKERN_SHARED double squared_force(const Field<T>& field) {
  return double{field.x} * field.x + double{field.y} * field.y + double{field.z} * field.z;
}

template <class T>
TWINKERN_SHARED Field<T> operator+(const Field<T>& a, const Field<T>& b) {
  return {a.x + b.x, a.y + b.y, a.z + b.z, a.potential + b.potential};
}

/// The pull of a node that may be near, softened by its own size and by that of the targets' box.
template <class T>
TWINKERN_SHARED void add_roughly(Field<T>& field, const Body<T>& target, const Bounds<T>& box, const Cell<T>& cell,
                                 T softening_squared) {
  T blur = cell.radius_squared + softening_squared;
  TWINKERN_UNROLL
  for (int axis = 0; axis < 3; ++axis) {
    const T half = (box.greatest[axis] - box.least[axis]) / 2;
    blur = fma(half, half, blur);
  }
  const Separation<T> apart(target, cell.centre, blur);
  apart.template pull_first<false>(field, cell.centre.mass * inverse_cube<T>(apart.squared));
}

/// What the walk of a branch leaves for its leaves.
template <class T>
struct Branch {
  Local<T> local;
  T spread;      ///< In the middle of its targets'.
  int listed;    ///< Near nodes; negative if there are too many.
  double error;  ///< Squared.
};

template <class T>
struct Walk {
  Summation<T> sum;  ///< With its points in the order of their trees.
  const Node* nodes;
  const Cell<T>* cells;
  struct {
    const Node* nodes;
    const Links* links;
    const int* branches;
    const std::uint64_t* branch_count;
    const int* order;
  } targets;
  double theta;
  Branch<T>* branches;  ///< By their first leaves.
  int* near_nodes;      ///< The same, with `near_nodes_of_leaf` for each leaf.
  ErrorControl control;
  double tune[8] = {0.5, 10, 2.5, 0.025, 1, 1, 1, 4};

  TWINKERN_SHARED int* near_nodes_of(int first_leaf) const {
    return near_nodes + Index{first_leaf} * near_nodes_of_leaf;
  }

  static TWINKERN_SHARED int room_of(const Node& branch) {
    return min(branch.leaves() * near_nodes_of_leaf, most_near_nodes);
  }

  /// The first leaf of the branch that a leaf walks on from. Negative if it walks from the root.
  TWINKERN_SHARED int branch_of(int leaf) const {
    const int first = targets.links[leaf].branch;
    return control.walks == 0 && branches[first].listed >= 0 ? first : -1;
  }

  TWINKERN_SHARED Group<T> group(const Bounds<T>& box, int first, int last) const {
    return {box, first, sum.own_source == 0 ? last : 0};
  }

  /// Centres a branch in its box, and shrinks the box to that point.
  TWINKERN_SHARED BranchRule<T> centre(Branch<T>& branch, Bounds<T>& box) const {
    // Unequal softenings make an error of the first order.
    const double blur = 500 * (double{box.greatest[3]} - box.least[3]);
    double radius_squared = 0;
    TWINKERN_UNROLL
    for (int k = 0; k < 4; ++k) {
      const T half = (box.greatest[k] - box.least[k]) / 2;
      if (k < 3) radius_squared += double{half} * half;
      box.least[k] = box.greatest[k] = box.least[k] + half + 0;
    }
    branch.local.centre = {box.least[0], box.least[1], box.least[2], 0};
    branch.local.radius = static_cast<T>(square_root(radius_squared));
    branch.spread = box.least[3];
    const double angle = tune[0] * theta;
    return {static_cast<T>((radius_squared + blur) / (angle * angle)),
            static_cast<T>(tune[1] * radius_squared), T(tune[2]), T(tune[7])};
  }

  /// Of a branch whose cells have this squared error.
  TWINKERN_SHARED double error_of(const Local<T>& local, double of_cells) const {
    return of_cells + tune[5] * local.last_terms_squared();
  }

  /// `rough` is the field at the leaf's middle target, from its branch and `add_roughly`.
  TWINKERN_SHARED LeafRule<T> leaf_rule(double limit, const Field<T>& rough) const {
    const double ratio = theta / default_opening_angle;
    const double fraction = tune[3] * ratio * ratio * ratio;
    const double tolerated = fraction * fraction * squared_force(rough);
    return {limit, is_finite(tolerated) ? min(tolerated, limit) : 0, static_cast<T>(tune[4] * tune[4])};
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
void walk_branches_on_cpu(Executor& executor, const Walk<T>& walk);
template <class T>
void walk_branches_on_gpu(Executor& executor, const Walk<T>& walk);
template <class T>
void walk_on_cpu(Executor& executor, const Walk<T>& walk);
template <class T>
void walk_on_gpu(Executor& executor, const Walk<T>& walk);

}  // namespace twinkern::jobs::nbody

/// The targets of a branch walk the tree together. Far cells act on them all through one local expansion, and
/// the near nodes are listed. The targets of each of its leaves then walk on from those.
///
/// Both devices walk in this order. Up to 32 nodes are taken off the top of a stack, the lowest first. Those
/// that are far enough pull as cells, in sequence. Then the bodies of the leaves among the rest pull, in
/// sequence, or a branch lists its near nodes. The others' children go on the stack.
///
/// A leaf's sum may be split into strands, which take the nodes by their numbers. The first starts from the
/// local expansion. A branch's cells are dealt to 32 partial sums in turn, and the i-th of the nodes taken at
/// once adds its error to the i-th of 32. The upper half of such sums is then added to the lower, until one
/// is left.
#pragma once

#include "nbody/tree/errors.hpp"
#include "nbody/tree/local.hpp"
#include "nbody/tree/opening.hpp"

namespace twinkern::jobs::nbody {

constexpr int nodes_at_once = 32;
constexpr int most_on_stack = 640;

/// Near the top of the stack the walk goes depth first, which adds at most a node for each level.
TWINKERN_SHARED int nodes_to_take(int height) {
  return min(min(height, nodes_at_once), max(most_on_stack - most_levels - height, 1));
}

/// With few leaves, a GPU would wait for the longest walks if each had one warp.
constexpr int most_strands = 4;

/// A branch that would list more near nodes than either of these leaves the whole tree to its leaves.
constexpr int near_nodes_of_leaf = 128, most_near_nodes = 448;

/// What the walk of a branch leaves for its leaves.
template <class T>
struct Branch {
  Local<T> local;
  T softening_term;  ///< In the middle of its targets'.
  int listed;        ///< Near nodes; negative if there are too many.
  double error;      ///< Squared: that of its cells, and the last terms of the expansion.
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

  /// Of each leaf's sum. Few leaves walk in the second pass.
  int strands() const { return sum.targets.count <= (control.second ? 1 << 20 : 1 << 17) ? most_strands : 1; }

  TWINKERN_SHARED int* near_nodes_of(int first_leaf) const {
    return near_nodes + Index{first_leaf} * near_nodes_of_leaf;
  }

  static TWINKERN_SHARED int room_of(const Node& branch) {
    return min(branch.leaves() * near_nodes_of_leaf, most_near_nodes);
  }

  /// The first leaf of the branch that a leaf walks on from. Negative if it walks from the root.
  TWINKERN_SHARED int branch_of(int leaf, double limit) const {
    const int first = targets.links[leaf].branch;
    return limit == infinity && branches[first].listed >= 0 ? first : -1;
  }

  /// `rough` is from `add_roughly`. On from a branch, no cell may make most of the allowed error, which
  /// spares a cluster's outskirts a second walk. Where pulls cancel that must not hide the error of the
  /// expansion, so it is weighed against their magnitudes too.
  TWINKERN_SHARED LeafRule leaf_rule(bool from_branch, double limit, const Field<T>& rough) const {
    if (!control.relative) return {theta, limit, 0};
    const double pulls_squared = squared_force(rough) + double{rough.potential} * rough.potential;
    if (from_branch && pulls_squared > 0) limit = control.allowed * control.allowed / 2 * pulls_squared;
    return {theta, limit, squared_force(rough)};
  }

  TWINKERN_SHARED Group<T> group(const Bounds<T>& box, int first, int last) const {
    return {box, first, sum.own_source == 0 ? last : 0};
  }

  /// Centres a branch in its box, and shrinks the box to that point.
  TWINKERN_SHARED BranchRule<T> centre(Branch<T>& branch, Bounds<T>& box) const {
    const double softening_terms = double{box.greatest[3]} - box.least[3];
    double radius_squared = 0;
    TWINKERN_UNROLL
    for (int k = 0; k < 4; ++k) {
      const T half = (box.greatest[k] - box.least[k]) / 2;
      if (k < 3) radius_squared += double{half} * half;
      box.least[k] = box.greatest[k] = box.least[k] + half + 0;  // The sum makes -0 into 0.
    }
    branch.local.centre = {box.least[0], box.least[1], box.least[2], 0};
    branch.local.radius = static_cast<T>(square_root(radius_squared));
    branch.softening_term = box.least[3];
    return {theta, radius_squared, softening_terms};
  }
};

template <class T>
TWINKERN_SHARED Field<T> operator+(const Field<T>& a, const Field<T>& b) {
  return {a.x + b.x, a.y + b.y, a.z + b.z, a.potential + b.potential};
}

/// A source's mass as `scaled_inverse_cube` needs it.
template <class T>
TWINKERN_SHARED T scaled_mass(T mass) {
  return mass * static_cast<T>(cube_factor<T>(true));
}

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

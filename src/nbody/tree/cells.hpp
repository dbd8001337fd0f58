/// The passes that put bodies in the tree's order and sum up its nodes.
#pragma once

#include "nbody/tree/shape.hpp"

namespace twinkern::jobs::nbody {

template <class T>
struct Reorder {
  Points<T> from;
  const int* order;
  Body<T>* bodies;
  T* softening_terms;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index i) const {
    bodies[i] = from.bodies[order[i]];
    if (softening_terms != nullptr) softening_terms[i] = from.softening_terms[order[i]];
  }
};

/// From a leaf to the nodes.
struct alignas(16) Links {
  int leaf;    ///< Its own.
  int parent;  ///< The one that is cut before it.
  int branch;  ///< The first leaf of the one that it is in.
  int summed;  ///< How many children of `parent` have their moments.
};

/// Over the nodes.
struct Link {
  const Node* nodes;
  Links* links;
  int* branches;  ///< Receives their nodes, in any order.
  std::uint64_t* branch_count;

  TWINKERN_SHARED void note_if_branch(int number, const Node& node) const {
    if (node.leaves() > branch_leaves) return;
    branches[add_atomically(branch_count, 1)] = number;
    for (int leaf = node.first; leaf < node.last; ++leaf) links[leaf].branch = node.first;
  }

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index j) const {
    const auto number = static_cast<int>(j + 1);
    const Node node = nodes[number];
    if (number == 1) note_if_branch(1, node);
    if (node.cut == 0) {
      links[node.first].leaf = number;
      return;
    }
    links[node.cut].parent = number;
    links[node.cut].summed = 0;
    for (int side = 0; side < 2 && node.leaves() > branch_leaves; ++side)
      note_if_branch(2 * node.cut + side, node.child(side));
  }
};

/// A node as the walk sees it.
template <class T>
struct Cell {
  Body<T> centre;            ///< Of mass.
  T reach_squared;           ///< Targets as near as this must open it. Negative if it has no mass.
  T softening_term;          ///< The mean of its bodies', by mass.
  T xx, yy, zz, xy, xz, yz;  ///< Three times the second moments, over the mass.
  T radius_squared;          ///< No body is further from the centre.
};

/// A node, or a single body, while the tree is built.
struct alignas(16) Moments {
  double mass = 0, centre[3] = {}, softening_term = 0;
  double second[6] = {};  ///< In the order of Cell.
  double radius = 0;      ///< About the centre; no body is further.
  /// Of x, y, z and the softening term.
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
    whole.softening_term /= whole.mass;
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
    softening_term += part.mass * part.softening_term;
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

/// Counts an arrival, and says whether it is the second. That one sees what the first has written.
TWINKERN_SHARED bool arrives_second(int* arrivals) {
#ifdef __CUDA_ARCH__
  int before = 0;
  asm volatile("atom.acq_rel.gpu.add.s32 %0, [%1], 1;" : "=r"(before) : "l"(arrivals) : "memory");
  return before != 0;
#else
  return __atomic_fetch_add(arrivals, 1, __ATOMIC_ACQ_REL) != 0;
#endif
}

/// Over the leaves. Whichever finishes the second child of a node goes on to the node.
template <class T>
struct SumUp {
  Links* links;
  Points<T> sorted;
  Moments* moments;

  TWINKERN_SHARED Moments of_leaf(int leaf) const {
    const int first = leaf * leaf_bodies;
    return Moments::of(min(static_cast<int>(sorted.count) - first, leaf_bodies), [&](int i) TWINKERN_INLINED {
      const auto [x, y, z, mass] = sorted.bodies[first + i];
      const double softening_term = sorted.softening_terms != nullptr ? sorted.softening_terms[first + i] : 0;
      return Moments{
          mass, {x, y, z}, softening_term, {}, 0, {x, y, z, softening_term}, {x, y, z, softening_term}};
    });
  }

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index leaf) const {
    int node = links[leaf].leaf;
    moments[node] = of_leaf(static_cast<int>(leaf));
    while (node != 1) {
      const int cut = node / 2;
      node = links[cut].parent;
      if (!arrives_second(&links[cut].summed)) return;
      const Moments children[2] = {moments[2 * cut], moments[2 * cut + 1]};
      moments[node] = Moments::of(2, [&](int i) TWINKERN_INLINED { return children[i]; });
    }
  }
};

/// Over the nodes.
template <class T>
struct MakeCells {
  const Node* nodes;
  const Moments* moments;
  double theta;
  Cell<T>* cells;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index j) const {
    const Index node = j + 1;
    const Moments whole = moments[node];
    // Unequal softenings blur a cell as its size does.
    const double size_squared = whole.radius * whole.radius + 2 * (whole.greatest[3] - whole.least[3]);
    // What the quadrupole leaves out adds up over the cells of a plane, where in a volume it mostly cancels,
    // and the few largest cells make most of the error. So those two kinds are opened from further away.
    const double share = static_cast<double>(nodes[node].leaves()) / nodes[1].last;
    const double caution = (1 + 1.5 * max(1 - 4 * whole.roundness(), 0.0)) *
                           (1 + 1.25 * square_root(square_root(square_root(share))));
    const auto second = [&](int k) { return static_cast<T>(3 * whole.second[k] / whole.mass); };
    const bool uniform = whole.least[3] == whole.greatest[3];
    cells[node] = {{T(whole.centre[0]), T(whole.centre[1]), T(whole.centre[2]), T(whole.mass)},
                   whole.mass > 0 ? T(size_squared / (theta * theta) * caution * caution) : -1,
                   T(uniform ? whole.least[3] : whole.softening_term),
                   second(0),
                   second(1),
                   second(2),
                   second(3),
                   second(4),
                   second(5),
                   T(size_squared)};
  }
};

}  // namespace twinkern::jobs::nbody

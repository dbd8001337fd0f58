/// The tree is a k-d tree whose leaves are full. A node is cut near the middle of its longest side, at a
/// whole number of leaves. It is built from the order of the bodies along each axis, so it has no finest
/// grid, and a far outlier or a dense clump costs only a few levels.
#pragma once

#include "nbody/summation.hpp"

namespace twinkern::jobs::nbody {

constexpr int leaf_bodies = 32;
/// A branch is a node of at most so many leaves whose parent has more.
constexpr int branch_leaves = 32;
/// The most that a node outnumbers its smaller child by. From 8 to 1,000 the walk's time changed by a tenth.
constexpr int most_lopsided = 32;
constexpr Index most_tree_bodies = 700'000'000;

/// From this level on nodes are halved by count, which bounds the depth.
constexpr int balanced_level = 48;
constexpr int most_levels = balanced_level + 26;

/// The root is node 1. The children of a node that is cut before leaf k are 2 k and 2 k + 1.
struct alignas(16) Node {
  int first, last;  ///< Leaves.
  int cut;          ///< Zero in a leaf.
  int level;

  TWINKERN_SHARED int leaves() const { return last - first; }
  TWINKERN_SHARED Node child(int side) const {
    return {side == 0 ? first : cut, side == 0 ? cut : last, 0, level + 1};
  }
};

inline int count_leaves(Index bodies) { return static_cast<int>(ceil_div(bodies, leaf_bodies)); }

template <class T>
using SortKey = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;

template <class T>
TWINKERN_SHARED T coordinate(const Body<T>& body, int axis) {
  return axis == 0 ? body.x : axis == 1 ? body.y : body.z;
}

/// Bodies are ordered along an axis by this, and then by their numbers.
template <class T>
TWINKERN_SHARED SortKey<T> sort_key(T x) {
  constexpr auto sign = SortKey<T>{1} << (8 * sizeof(T) - 1);
  const auto bits = bit_cast<SortKey<T>>(x);
  return bits >= sign ? ~bits : bits | sign;
}

/// How to cut a node of two leaves or more: after the leaves whose middle body along `axis` is below
/// `middle`, but from leaf `earliest` to leaf `latest`.
template <class T>
struct Cutting {
  TWINKERN_SHARED Cutting(const Node& node, const SortKey<T> (&least)[3], const SortKey<T> (&greatest)[3]) {
    constexpr auto sign = SortKey<T>{1} << (8 * sizeof(T) - 1);
    const auto value = [](SortKey<T> key) { return bit_cast<T>(key >= sign ? key - sign : ~key); };
    T longest = 0;
    TWINKERN_UNROLL
    for (int each = 0; each < 3; ++each) {
      const T extent = value(greatest[each]) - value(least[each]);
      if (!(extent > longest)) continue;
      longest = extent;
      axis = each;
      middle = sort_key(value(least[each]) + extent / 2);
    }
    const int leaves = node.last - node.first;
    const int fewest =
        node.level >= balanced_level || longest == 0 ? leaves / 2 : max(leaves / most_lopsided, 1);
    earliest = node.first + fewest;
    latest = node.last - fewest;
  }

  int axis = 0, earliest, latest;
  SortKey<T> middle = 0;
};

/// Write the nodes, and the numbers of the bodies leaf by leaf and along x within a leaf.
template <class T>
void order_on_cpu(Executor& executor, const Points<T>& points, Node* nodes, int* order);
template <class T>
void order_on_gpu(Executor& executor, const Points<T>& points, Node* nodes, int* order);

}  // namespace twinkern::jobs::nbody

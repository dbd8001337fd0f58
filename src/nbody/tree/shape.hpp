/// The tree is a balanced k-d tree: each node is halved by count across its longest axis. Its depth therefore
/// depends on the number of bodies alone, however they cluster, coincide or stray.
#pragma once

#include "nbody/summation.hpp"

namespace twinkern::jobs::nbody {

constexpr int leaf_bodies = 32;
constexpr Index most_tree_bodies = 700'000'000;

/// Node j of level l has the number 2^l + j. A node of the last level holds one leaf, or none.
struct TreeShape {
  explicit TreeShape(Index bodies) : count(static_cast<int>(bodies)), leaves(static_cast<int>(ceil_div(bodies, leaf_bodies))) {
    while ((1 << depth) < leaves) ++depth;
  }

  TWINKERN_SHARED int first_leaf(int level, int j) const { return static_cast<int>(Index{j} * leaves >> level); }
  TWINKERN_SHARED int first_body(int level, int j) const { return lesser(first_leaf(level, j) * leaf_bodies, count); }
  /// The j of the node that holds a leaf.
  TWINKERN_SHARED int holder(int level, int leaf) const { return static_cast<int>(((Index{leaf + 1} << level) - 1) / leaves); }

  int count, leaves, depth = 0;
};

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

template <class T>
TWINKERN_SHARED int longest_axis(const SortKey<T> (&least)[3], const SortKey<T> (&greatest)[3]) {
  constexpr auto sign = SortKey<T>{1} << (8 * sizeof(T) - 1);
  const auto value = [](SortKey<T> key) { return bit_cast<T>(key >= sign ? key - sign : ~key); };
  const auto extent = [&](int axis) { return value(greatest[axis]) - value(least[axis]); };
  return extent(2) > greater(extent(0), extent(1)) ? 2 : extent(1) > extent(0) ? 1 : 0;
}

/// Write the numbers of the bodies leaf by leaf, and along x within a leaf.
template <class T>
void order_on_cpu(Executor& executor, const Body<T>* bodies, const TreeShape& shape, int* order);
template <class T>
void order_on_gpu(Executor& executor, const Body<T>* bodies, const TreeShape& shape, int* order);

}  // namespace twinkern::jobs::nbody

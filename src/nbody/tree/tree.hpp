/// Gravity from a k-d tree of quadrupole cells. Far cells act through local expansions (Dehnen, J. Comput.
/// Phys. 179, 2002), and nearer ones on each body (Barnes and Hut, Nature 324, 1986). shape.hpp describes the
/// tree, and walk.hpp the walk.
#pragma once

#include "nbody/tree/cells.hpp"

namespace twinkern::jobs::nbody {

/// Points in the order of their own tree.
template <class T>
struct SortedPoints {
  SortedPoints(Executor& executor, const Points<T>& unsorted);

  Scratch<Node> nodes;
  Scratch<Links> links;
  Scratch<int> branches;
  Scratch<std::uint64_t> branch_count;
  Scratch<int> order;
  Scratch<Body<T>> bodies;
  Scratch<T> softening_terms;
  Points<T> points{};
};

template <class T>
class Tree {
 public:
  /// There is at least one source.
  Tree(Executor& executor, const Points<T>& sources, double theta);

  /// Of the sources that the tree was made from. `wanted` is null, or marks the targets whose totals
  /// count. `refines` is whether the forces are held to a relative error, rather than the cells to an angle.
  void sum(Executor& executor, const Summation<T>& sum, const Ranks& ranks, const std::uint8_t* wanted,
           bool refines) const;

 private:
  double theta_;
  SortedPoints<T> sources_;
  Scratch<Cell<T>> cells_;
};

}  // namespace twinkern::jobs::nbody

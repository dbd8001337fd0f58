/// The second difference along one axis, as a chain of conductances.
#pragma once

#include "base/numbers.hpp"

namespace twinkern::jobs::poisson {

/// A point's share of the second difference along one axis, times its width, is
/// link_before (u - u_before) + link (u - u_after) + sink u.
struct ChainNode {
  double width;
  double link;  ///< The last point's leads to the first, and is 0 unless the axis is periodic.
  double sink;
};

/// The free points of an axis. With uniform spacing the interior points are all alike, so few are stored.
struct Chain {
  const ChainNode* nodes;
  Index stored, count;

  TWINKERN_SHARED const ChainNode& operator[](Index i) const {
    return nodes[i == count - 1 ? stored - 1 : min(i, stored - 2)];
  }
};

}  // namespace twinkern::jobs::poisson

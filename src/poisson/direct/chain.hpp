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

/// The free points of an axis. Those in the middle of an even axis are all alike, and few are stored.
struct Chain {
  const ChainNode* nodes;
  Index stored, count;

  TWINKERN_SHARED const ChainNode& operator[](Index i) const {
    return nodes[i == count - 1 ? stored - 1 : min(i, stored - 2)];
  }
};

/// The points of a chain from one on, found with 32-bit arithmetic.
struct ChainStretch {
  TWINKERN_SHARED ChainStretch(const Chain& chain, Index first) {
    constexpr Index far = 1 << 30;
    const Index start = max<Index>(min(first, chain.stored - 2), 0);
    nodes = chain.nodes + start;
    last = static_cast<int>(min(chain.count - 1 - first, far));
    last_stored = static_cast<int>(min(chain.stored - 1 - start, far));
  }

  TWINKERN_SHARED const ChainNode& operator[](int i) const { return nodes[i == last ? last_stored : min(i, last_stored - 1)]; }

  const ChainNode* nodes;
  int last, last_stored;
};

}  // namespace twinkern::jobs::poisson

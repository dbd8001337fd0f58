/// Holds the tree to its relative error where forces nearly cancel, as in a lattice or a uniform gas.
///
/// A walk estimates each leaf's absolute error from the cells that it accepted. A leaf whose error is far too
/// large beside the forces found walks again at once, and opens every cell whose own error is above a limit.
/// If the RMS over all is then too large, the worst leaves do so in a second pass. The device decides this by
/// itself, and the host does not wait.
#pragma once

#include "nbody/tree/cells.hpp"

namespace twinkern::jobs::nbody {

/// The most walks of one leaf. A force that is mostly error sets too high a limit, which the next walk mends.
constexpr int most_walks = 3;

/// The RMS of estimated error over force that is allowed. At the default angle the true error is up to 1/250
/// of the estimate where many bodies share in it; bench/tree_errors.py has the distributions. The estimate
/// goes as theta^1.5, so at other angles the same leaves walk again.
inline double allowed_estimate(double theta) {
  const double ratio = theta / default_opening_angle;
  return 0.2 * ratio * square_root(ratio);
}

/// Sums over targets. They are integers, so their order is free.
struct ErrorBudget {
  static constexpr double unit = 0x1p10;

  std::uint64_t spent;    ///< Squared relative errors, in `unit`s of the square of what is allowed.
  std::uint64_t targets;  ///< Of all ranks.
};

/// The limit of a leaf that does not walk, and whose totals stay as they are.
constexpr double no_walk = -1;

/// Of a leaf of targets.
struct LeafError {
  double limit;    ///< On the squared error of one cell in its last walk. Infinite in the first.
  double squared;  ///< The estimate from that walk.
  double excess;   ///< The sum over the leaf of the squares of the estimated relative error over the allowed.
  int walks;
};

struct ErrorControl {
  Index targets;
  LeafError* leaves;
  ErrorBudget* budget;
  double allowed;
  bool relative;        ///< Whether errors are weighed against the forces. Not if only the potentials count.
  bool second = false;  ///< Whether this is the second pass, and the budget is known.

  TWINKERN_SHARED int size(Index leaf) const {
    return static_cast<int>(min<Index>(targets - leaf * leaf_bodies, leaf_bodies));
  }

  /// For the leaf's next walk in this pass.
  TWINKERN_SHARED double limit(Index leaf, const LeafError& last) const {
    if (last.walks == 0) return last.limit;
    if (last.walks == most_walks || !relative) return no_walk;
    const auto allowance = static_cast<double>(budget->targets);
    // The estimate is less sure for one leaf than for many, so none may take a large part of the allowance.
    const bool overspent = last.excess > allowance / 32 ||
                           (second && static_cast<double>(budget->spent) > allowance * ErrorBudget::unit);
    const double excess = overspent ? last.excess / size(leaf) : 0;
    // Each of about 100 cells that matter gets an equal part of the square of the error.
    return excess > (last.walks == 1 ? 1 : 4) ? min(last.squared / 100, last.limit) / excess : no_walk;
  }

  /// One target's part of the excess.
  TWINKERN_SHARED double excess(double squared_error, double squared_force) const {
    if (!(squared_error > 0)) return 0;
    // Forces that cancel to rounding have no relative error to speak of.
    return squared_force > squared_error * 0x1p-40 ? squared_error / (squared_force * (allowed * allowed))
                                                   : 0x1p40;
  }

  /// After the leaf's last walk in this pass.
  TWINKERN_SHARED void note(Index leaf, const LeafError& found) const {
    if (second) return;
    leaves[leaf] = found;
    add_atomically(&budget->spent, static_cast<std::uint64_t>(min(found.excess, 0x1p28) * ErrorBudget::unit));
  }
};

/// Over the leaves: which walk first. Those with a wanted target are dealt to the ranks, a branch at a time.
struct ChooseLeaves {
  ErrorControl control;
  const Links* links;
  const int* order;
  const std::uint8_t* wanted;  ///< By target, with a budget that is zero; or null for all.
  int rank, ranks;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index leaf) const {
    bool any = wanted == nullptr;
    for (int i = 0; !any && i < control.size(leaf); ++i) any = wanted[order[leaf * leaf_bodies + i]] != 0;
    const bool own = links[leaf].branch / (branch_leaves / 2) % ranks == rank;
    control.leaves[leaf] = {any && own ? infinity : no_walk, 0, 0, 0};
    if (wanted == nullptr && leaf == 0) *control.budget = {0, static_cast<std::uint64_t>(control.targets)};
    if (wanted != nullptr && any) add_atomically(&control.budget->targets, control.size(leaf));
  }
};

}  // namespace twinkern::jobs::nbody

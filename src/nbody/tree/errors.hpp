/// Holds the tree to its relative error where forces nearly cancel, as in a lattice or a uniform gas.
///
/// A walk estimates each leaf's absolute error from the cells that it accepted. If the RMS of that over the
/// forces found is too large, the worst leaves walk again, and open every cell whose own error is above a
/// limit. The device decides this by itself, and the host does not wait.
#pragma once

#include "nbody/tree/walk.hpp"

namespace twinkern::jobs::nbody {

/// The most walks of one leaf. A force that is mostly error sets too high a limit, which the next walk mends.
constexpr int most_walks = 3;

/// The RMS of estimated error over force that is allowed. At the default angle the true error is up to 1/250
/// of the estimate where many bodies share in it; bench/tree_errors.py has the distributions. The estimate
/// goes as theta^1.5, so at other angles the same leaves walk again.
inline double allowed_estimate(double theta) {
  const double ratio = theta / default_opening_angle;
  return 0.24 * ratio * square_root(ratio);
}

/// Sums over targets. They are integers, so their order is free.
struct ErrorBudget {
  static constexpr double unit = 0x1p10;

  std::uint64_t spent;  ///< Squared relative errors, in `unit`s of the square of what is allowed.
  std::uint64_t targets;
};

/// What the passes over the leaves of targets share.
struct LeafErrors {
  Index targets;
  const int* order;
  const Field<double>* totals;
  const double* errors;
  double* limits;
  ErrorBudget* budget;
  double allowed;

  TWINKERN_SHARED int size(Index leaf) const {
    return static_cast<int>(min<Index>(targets - leaf * leaf_bodies, leaf_bodies));
  }

  /// The sum over the leaf of the squares of the estimated relative error over the allowed one.
  TWINKERN_SHARED double excess(Index leaf) const {
    double sum = 0;
    for (int i = 0; i < size(leaf) && errors[leaf] > 0; ++i) {
      const Field<double> force = totals[order[leaf * leaf_bodies + i]];
      const double squared = force.x * force.x + force.y * force.y + force.z * force.z;
      // Forces that cancel to rounding have no relative error to speak of.
      sum += squared > errors[leaf] * 0x1p-40 ? errors[leaf] / (squared * (allowed * allowed)) : 0x1p40;
    }
    return sum;
  }
};

/// Over the leaves: which walk first. Those with a wanted target are dealt to the ranks in turn.
struct ChooseLeaves {
  LeafErrors leaves;
  const std::uint8_t* wanted;  ///< By target; null for all.
  int rank, ranks;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index leaf) const {
    bool any = wanted == nullptr;
    for (int i = 0; !any && i < leaves.size(leaf); ++i)
      any = wanted[leaves.order[leaf * leaf_bodies + i]] != 0;
    leaves.limits[leaf] = any && leaf % ranks == rank ? infinity : no_walk;
  }
};

/// Over the leaves, after the first walk.
struct AddErrors {
  LeafErrors leaves;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index leaf) const {
    if (leaves.limits[leaf] == no_walk) return;
    const double spent = min(leaves.excess(leaf), 0x1p28) * ErrorBudget::unit;
    add_atomically(&leaves.budget->spent, static_cast<std::uint64_t>(spent));
    add_atomically(&leaves.budget->targets, leaves.size(leaf));
  }
};

/// Over the leaves: which walk again, and with what limit.
struct TightenLimits {
  LeafErrors leaves;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index leaf) const {
    double& limit = leaves.limits[leaf];
    if (limit == no_walk) return;
    const bool first = limit == infinity;
    const auto allowance = static_cast<double>(leaves.budget->targets);
    const double sum = leaves.excess(leaf);
    // The estimate is less sure for one leaf than for many, so none may take a large part of the allowance.
    const bool overspent =
        static_cast<double>(leaves.budget->spent) > allowance * ErrorBudget::unit || sum > allowance / 32;
    const double excess = overspent ? sum / leaves.size(leaf) : 0;
    // Each of about 100 cells that matter gets an equal part of the square of the error.
    limit = excess > (first ? 1 : 4) ? min(leaves.errors[leaf] / 100, limit) / excess : no_walk;
  }
};

}  // namespace twinkern::jobs::nbody

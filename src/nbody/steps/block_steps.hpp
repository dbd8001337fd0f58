/// The host's side of a Hermite block step: predict, find the acceleration and jerk, check, and correct.
#pragma once

#include "nbody/steps/hermite.hpp"

namespace twinkern::jobs::nbody::hermite {

class BlockSteps {
 public:
  explicit BlockSteps(const IntegratorState& integration);

  const Block& block() const { return block_; }

  /// Predicts all bodies to the time at which the next are due, and makes those active.
  ActiveSet predict_next();
  /// Predicts all bodies to a time, and makes all active.
  void predict_all(double now);
  /// Finds the acceleration and jerk of the first `active` in the block's list. An `accelerator` is a GPU
  /// that sums large blocks for an integration on the host.
  void pull(Index active, Executor* accelerator = nullptr);
  /// Throws if `correct` would leave a body whose step has collapsed.
  void check(double now, Index active, bool all);
  /// The only one of these that changes the history. It cannot be interrupted.
  void correct(double now, Index active, bool all);
  /// Has a GPU take up to `most` whole steps that end by `limit`. It cannot be interrupted.
  Batch::Outcome take_batch(double limit, Index most, bool regularised = false);

 private:
  /// A little over the count, so that the rows do not share their sets in the cache.
  Index row_length() const { return round_up(count_, strands) + 8; }
  void pull_on_accelerator(Executor& device, Index active);

  IntegratorState integration_;
  Executor& executor_;
  Index count_;
  Scratch<double> predicted_;
  Scratch<ActiveSet> due_;
  Scratch<Index> active_;
  Scratch<AccelerationAndJerk<double>> pulls_;
  Block block_;
};

}  // namespace twinkern::jobs::nbody::hermite

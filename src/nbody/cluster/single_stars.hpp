/// A GPU takes the block steps of a cluster in which only single stars are due, on a copy of the history.
#pragma once

#include "nbody/steps/block_steps.hpp"

namespace twinkern::jobs::nbody::cluster {

class SingleStars {
 public:
  /// The integration is that of the particles, on the host, and has an accelerator.
  explicit SingleStars(const IntegratorState& integration);

  /// Whether the host would take longer over so many steps than the copies to the GPU and back do.
  static bool repays(Index particles, double steps);

  /// No group is due by `limit`.
  hermite::Batch::Outcome take_steps(double limit, Index most);

 private:
  IntegratorState integration_on_gpu() const;

  IntegratorState host_;
  Executor& gpu_;
  Index count_;
  Scratch<double> history_, masses_, softenings_;
  Scratch<Index> bodies_;
  hermite::BlockSteps steps_;
};

}  // namespace twinkern::jobs::nbody::cluster

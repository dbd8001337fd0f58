/// A transform that is ready on a device, and the choice of the kernel that runs a pass with it.
#pragma once

#include "poisson/direct/in_place_plan.hpp"
#include "poisson/direct/lines.hpp"

namespace twinkern::jobs::poisson {

/// Both forms of a transform, on the host.
struct TransformPlan {
  explicit TransformPlan(FourierPlan given) : stockham(std::move(given)), in_place(plan_in_place(stockham)) {}

  FourierPlan stockham;
  InPlacePlan in_place;
};

class PlannedTransform {
 public:
  /// A convolution needs two buffers, and so Stockham's form.
  enum class Use { alone, in_convolution };

  PlannedTransform() = default;
  PlannedTransform(Executor& executor, std::shared_ptr<const TransformPlan> plan, Use use = Use::alone);

  /// Runs the pass with this transform.
  void run(Executor& executor, LinePass pass) const;
  /// The same for a pass with a spectrum.
  void convolve(Executor& executor, LinePass pass, const PlannedTransform& inverse) const;

 private:
  struct Tables {
    Transform transform;
    Scratch<FourierStep> steps;
    Scratch<Term> terms;
    Scratch<Twiddle> twiddles;
  };
  Tables stockham_on(Executor& executor) const;

  std::shared_ptr<const TransformPlan> plan_;
  Tables stockham_;  ///< On a GPU, only where it is sure to be needed.
  InPlaceTransform in_place_;
  Scratch<Twiddle> in_place_tables_;
};

}  // namespace twinkern::jobs::poisson

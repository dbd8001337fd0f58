#pragma once

#include "poisson/direct/fourier_plan.hpp"
#include "poisson/direct/in_place_transform.hpp"

namespace twinkern::jobs::poisson {

struct InPlacePlan {
  InPlaceTransform transform;  ///< Without its pointers.
  /// The numbers, the terms and the places, packed so that one transfer moves them all.
  std::vector<Twiddle> tables;
  Index first_term = 0, first_place = 0;

  InPlaceTransform pointing_to(const Twiddle* copy) const;
};

/// It has no steps if the plan has too many, or is too long for any GPU's shared memory.
InPlacePlan plan_in_place(const FourierPlan& plan);

}  // namespace twinkern::jobs::poisson

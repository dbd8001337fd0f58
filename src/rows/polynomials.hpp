#pragma once

#include "rows/polynomial_passes.hpp"
#include "rows/tiles.hpp"

namespace twinkern::jobs::rows {

/// Refuses times that are not finite. They are on the device.
void check_times(Executor& executor, const ConstArrayView& times);

/// `times`, if not null, are those of the whole row, on the device.
void remove_polynomial(Executor& executor, const Stretch& stretch, int order, const ConstArrayView* times);

}  // namespace twinkern::jobs::rows

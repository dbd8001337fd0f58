#pragma once

#include "rows/polynomial_basis.hpp"
#include "rows/tiles.hpp"

namespace twinkern::jobs::rows {

/// Refuses times that are not finite. They are on the device.
void check_times(Executor& executor, const ConstArrayView& times);

/// `times`, if not null, are those of the whole row, on the device.
void remove_polynomial(Executor& executor, const Stretch& stretch, int order, const ConstArrayView* times);

/// Takes short stretches between break points in one launch. All arrays are on the GPU.
void remove_listed_polynomials(Executor& executor, const Stretch& whole, const std::vector<Index>& bounds,
                               int order, const ConstArrayView* times);

/// For rows of which the stretch holds only an extent, on the CPU.
void remove_polynomial(Executor& executor, const Stretch& stretch, const ConstArrayView& origins,
                       const Extent& extent, int order, const Times& times);

}  // namespace twinkern::jobs::rows

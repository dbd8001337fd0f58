#pragma once

#include "core/executor.hpp"
#include "twinkern/poisson.hpp"

namespace twinkern::jobs::poisson {

/// The arguments' shapes are checked. `potential` may be in any memory.
PoissonReport solve(Executor& executor, const ConstArrayView& f, const ArrayView& potential,
                    const PoissonOptions& options);

}  // namespace twinkern::jobs::poisson

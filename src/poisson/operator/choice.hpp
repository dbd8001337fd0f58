#pragma once

#include "poisson/operator/operator.hpp"
#include "twinkern/poisson.hpp"

namespace twinkern::jobs::poisson {

/// The fastest operator that suits a problem. The choice depends on the problem alone. The shapes and the
/// options' numbers are checked already; this checks the values in their arrays, and that there is memory.
std::unique_ptr<Operator> make_operator(Executor& executor, const Shape& shape,
                                        const PoissonOptions& options);

/// Fails, saying how much is needed, unless the device has room for so many float64 arrays of this shape.
void require_arrays(Executor& executor, const Shape& shape, double arrays);

}  // namespace twinkern::jobs::poisson

#pragma once

#include "poisson/solver/solver.hpp"

namespace twinkern::jobs::poisson {

/// The direct solver of a problem that separates. A residual can be measured only at a point whose neighbours
/// are in the box, so an open axis of one or two points is first widened to three, with no source in them.
std::unique_ptr<Solver> make_widened_solver(Executor& executor, const Shape& shape,
                                            const PoissonOptions& options, const Strategy& strategy);

}  // namespace twinkern::jobs::poisson

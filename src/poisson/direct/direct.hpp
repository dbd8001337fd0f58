/// The fast direct solver for separable problems. inverse.hpp describes the method.
#pragma once

#include "poisson/direct/separation.hpp"
#include "poisson/solver/solver.hpp"

namespace twinkern::jobs::poisson {

std::unique_ptr<Solver> make_direct_solver(Executor& executor, Separation problem, const Strategy& strategy);

}  // namespace twinkern::jobs::poisson

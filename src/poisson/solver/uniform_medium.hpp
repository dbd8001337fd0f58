/// Where the permittivity varies little, a direct solve in a uniform medium preconditions conjugate gradients
/// (Concus and Golub, SIAM J. Numer. Anal. 10, 1973). Their steps then depend on the contrast alone.
#pragma once

#include "poisson/direct/separation.hpp"
#include "poisson/solver/method.hpp"

namespace twinkern::jobs::poisson {

/// The problem in a uniform medium, if preconditioning with it is faster than multigrid. `equations` were
/// made from the same shape and options.
std::optional<Separation> nearest_uniform_problem(Executor& executor, const Operator& equations,
                                                  const Shape& shape, const PoissonOptions& options);

std::unique_ptr<Method> make_uniform_medium(Executor& executor, Operator& equations,
                                            const Separation& uniform_problem);

}  // namespace twinkern::jobs::poisson

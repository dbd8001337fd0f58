/// Where the permittivity varies little, a direct solve in a uniform medium preconditions conjugate gradients
/// (Concus and Golub, SIAM J. Numer. Anal. 10, 1973). Their steps then depend on the contrast alone.
#pragma once

#include "poisson/direct/separation.hpp"
#include "poisson/solver/method.hpp"

namespace twinkern::jobs::poisson {

/// The uniform problem, if it beats multigrid. The operator was made from the shape and the options.
std::optional<Separation> uniform_likeness(Executor& executor, const Operator& equations, const Shape& shape,
                                           const PoissonOptions& options);

std::unique_ptr<Method> make_uniform_medium(Executor& executor, Operator& equations,
                                            const Separation& likeness);

}  // namespace twinkern::jobs::poisson

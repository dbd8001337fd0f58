/// The eigenvectors of the second difference along an even axis, as transforms, and its eigenvalues.
#pragma once

#include "poisson/direct/planned_transform.hpp"
#include "poisson/direct/separation.hpp"

namespace twinkern::jobs::poisson {

/// As many as the free points. An open axis is padded to twice its length or more, and taken as periodic.
Index count_modes(const SeparateAxis& axis);

/// The first eigenvalue is 0, with a constant eigenvector, unless a wall is grounded.
std::vector<double> eigenvalues_of(const SeparateAxis& axis);

/// Roughly, the CPU cycles for each free point.
double transform_cost(const SeparateAxis& axis);

struct Basis {
  PlannedTransform forward, inverse;
};

/// The forward transform has `outputs` outputs, of which those past the modes are 0.
Basis plan_basis(Executor& executor, const SeparateAxis& axis, Index outputs,
                 PlannedTransform::Use use = PlannedTransform::Use::alone);

}  // namespace twinkern::jobs::poisson

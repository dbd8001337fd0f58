#pragma once

#include <string>

#include "exec/executor.hpp"
#include "twinkern/poisson.hpp"

namespace twinkern::jobs::poisson {

/// Checks all but the values in arrays. `name` is the argument that has the grid's shape.
void check_options(const char* operation, const char* name, const Shape& shape,
                   const PoissonOptions& options);
void check_on_grid(const char* operation, const char* name, const Shape& shape, const char* argument,
                   const ConstArrayView& view);

inline double spacing_of(const PoissonOptions& options, int axis) {
  return options.spacing[options.spacing.size() == 1 ? 0 : axis];
}

inline const Boundary& face_of(const PoissonOptions& options, int axis, int side) {
  return options.boundary[options.boundary.size() == 1 ? 0 : 2 * axis + side];
}

/// "the low face of axis 0"
std::string name_of_face(int axis, int side);

}  // namespace twinkern::jobs::poisson

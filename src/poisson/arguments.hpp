#pragma once

#include <string>

#include "exec/executor.hpp"
#include "twinkern/poisson.hpp"

namespace twinkern::jobs::poisson {

/// The shape of one grid: `shape` without the leading axes of a batch.
Shape grid_of(const Shape& shape, const PoissonOptions& options);

/// Checks all but `initial` and the values in arrays. `name` is the argument that has the grid's shape.
void check_options(const char* operation, const char* name, const Shape& shape,
                   const PoissonOptions& options);
void check_on_grid(const char* operation, const char* name, const Shape& shape, const char* argument,
                   const ConstArrayView& view);

inline double spacing_of(const PoissonOptions& options, int axis) {
  return options.spacing[options.spacing.size() == 1 ? 0 : axis];
}

/// On an axisymmetric grid the face at r = 0 is Neumann, whatever was given for it.
const Boundary& face_of(const PoissonOptions& options, int axis, int side);
bool has_open_faces(const PoissonOptions& options);

inline bool is_open(const PoissonOptions& options, int axis, int side) {
  return face_of(options, axis, side).kind == Boundary::Kind::open;
}

inline bool is_graded(const PoissonOptions& options, int axis) {
  return !options.graded.empty() && !options.graded[axis].empty();
}

/// How many spacings an axis of `count` points has: one between each two nodes, or one for each cell.
inline Index count_steps(const PoissonOptions& options, int axis, Index count) {
  const bool has_ends = face_of(options, axis, 0).kind != Boundary::Kind::periodic;
  return options.grid == PoissonGrid::node && has_ends ? count - 1 : count;
}

/// Whether only the general operator can hold these options, whatever their arrays' values.
bool needs_general_operator(const PoissonOptions& options);

/// Refuses a `weight`, spacing^2 / permittivity, that is near the limits of float64.
void check_source_weight(const char* operation, double weight);

/// "the low face of axis 0"
std::string name_of_face(int axis, int side);

}  // namespace twinkern::jobs::poisson

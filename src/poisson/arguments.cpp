#include "poisson/arguments.hpp"

#include <algorithm>

#include "base/errors.hpp"
#include "base/views.hpp"

namespace twinkern::jobs::poisson {
namespace {

/// Beyond this the couplings leave the range of float32.
constexpr double greatest_aspect = 1e9;
/// The GPU counts planes, and the points in one, in 32 bits.
constexpr Index most_along = 1'000'000'000;
constexpr Index most_across = 2'000'000'000;

void check_positive(const char* operation, const char* argument, double value) {
  if (!(value > 0) || !is_finite(value))
    bad_value(operation, argument, " is ", value, "; it must be positive and finite");
}

void check_spacing(const char* operation, const Shape& shape, const std::vector<double>& spacing) {
  if (spacing.size() != 1 && spacing.size() != shape.size()) {
    bad_value(operation, "spacing has ", spacing.size(), " values; give one, or one for each of the ",
              shape.size(), " axes");
  }
  for (const double step : spacing) check_positive(operation, "spacing", step);
  if (const auto [least, greatest] = std::ranges::minmax(spacing); greatest / least > greatest_aspect) {
    bad_value(operation, "spacing runs from ", least, " to ", greatest, "; the limit is a ratio of ",
              greatest_aspect);
  }
}

void check_faces(const char* operation, const char* name, const Shape& shape, const PoissonOptions& options) {
  if (options.boundary.size() != 1 && options.boundary.size() != 2 * shape.size()) {
    bad_value(operation, "boundary has ", options.boundary.size(),
              " faces; give one for all, or two for each of the ", shape.size(), " axes");
  }
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    for (int side = 0; side < 2; ++side) {
      const auto& [kind, values, a, b] = face_of(options, axis, side);
      if (kind == Boundary::Kind::robin && (!is_finite(a + b) || a * b < 0 || (a == 0 && b == 0))) {
        bad_value(operation, "boundary is Robin with a = ", a, " and b = ", b, " on ",
                  name_of_face(axis, side), "; they must be finite, not both 0, and not of opposite signs");
      }
      if (kind == Boundary::Kind::periodic) {
        if (face_of(options, axis, 1 - side).kind == kind) continue;
        if (axis == 0 && options.coordinates == Coordinates::axisymmetric)
          bad_value(operation,
                    "boundary is periodic on axis 0, which is the radius; give it a wall or an open face");
        bad_value(operation, "boundary is periodic on ", name_of_face(axis, side), " but not on ",
                  name_of_face(axis, 1 - side), "; make both periodic or neither");
      }
      if (options.grid == PoissonGrid::node && shape[axis] < 2) {
        bad_value(operation, name, " is ", describe(shape),
                  ", but a grid of nodes includes both walls of axis ", axis,
                  "; give it 2 points or more, or use a grid of cells");
      }
      if (values.array) {
        check_real(operation, "boundary", *values.array);
        check_same_shape(operation, "the boundary array", values.array->shape,
                         name_of_face(axis, side).c_str(), without_axis(shape, axis));
      } else if (!is_finite(values.constant)) {
        bad_value(operation, "boundary holds ", values.constant, " on ", name_of_face(axis, side),
                  "; it must be finite");
      }
    }
  }
}

void check_graded(const char* operation, const Shape& shape, const PoissonOptions& options) {
  if (!options.graded.empty() && options.graded.size() != shape.size())
    bad_value(operation, "spacing is graded on ", options.graded.size(), " axes, but there are ",
              shape.size());
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (!is_graded(options, axis)) continue;
    if (const Index wanted = count_steps(options, axis, shape[axis]);
        std::ssize(options.graded[axis]) != wanted) {
      bad_value(operation, "spacing has ", options.graded[axis].size(), " values along axis ", axis,
                "; give ", wanted,
                options.grid == PoissonGrid::node ? ", one for each interval between nodes"
                                                  : ", one for each cell");
    }
    for (const double step : options.graded[axis]) check_positive(operation, "spacing", step);
  }
}

void check_face_permittivity(const char* operation, const Shape& shape, const PoissonOptions& options) {
  if (options.face_permittivity.size() != shape.size()) {
    bad_value(operation, "permittivity has faces for ", options.face_permittivity.size(),
              " axes; give an array for each of the ", shape.size());
  }
  if (options.permittivity.array || options.permittivity.constant != 1)
    bad_value(operation, "permittivity is given both at points and on faces; leave one out");
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const ConstArrayView& faces = options.face_permittivity[axis];
    check_real(operation, "permittivity", faces);
    const bool periodic = face_of(options, axis, 0).kind == Boundary::Kind::periodic;
    Shape links = shape;
    Shape with_walls = shape;
    links[axis] -= periodic ? 0 : 1;
    with_walls[axis] += 1;
    const bool takes_walls = !periodic && options.grid == PoissonGrid::cell;
    if (takes_walls && faces.shape == with_walls) continue;
    if (faces.shape == links) {
      // A wall takes the permittivity of the nearest face, and one cell has none.
      const auto insulates = [&](int side) {
        const Boundary& wall = face_of(options, axis, side);
        return wall.kind == Boundary::Kind::neumann && !wall.values.array && wall.values.constant == 0;
      };
      if (links[axis] > 0 || (insulates(0) && insulates(1))) continue;
      bad_value(operation, "permittivity has no faces along axis ", axis,
                ", which has one cell; give those of its two walls, as ", describe(with_walls));
    }
    bad_value(operation, "permittivity is ", describe(faces.shape), " on the faces along axis ", axis,
              "; it must be ", describe(links),
              takes_walls ? ", or with the walls " + describe(with_walls) : "");
  }
}

void check_equation(const char* operation, const char* name, const Shape& shape,
                    const PoissonOptions& options) {
  if (options.permittivity.array) {
    check_on_grid(operation, name, shape, "permittivity", *options.permittivity.array);
  } else {
    check_positive(operation, "permittivity", options.permittivity.constant);
  }
  if (!options.face_permittivity.empty()) check_face_permittivity(operation, shape, options);
  if (options.screening.array) {
    check_on_grid(operation, name, shape, "screening", *options.screening.array);
  } else if (!(options.screening.constant >= 0) || !is_finite(options.screening.constant)) {
    bad_value(operation, "screening is ", options.screening.constant, "; it must be finite and 0 or more");
  }
}

}  // namespace

const Boundary& face_of(const PoissonOptions& options, int axis, int side) {
  static const Neumann on_the_axis;
  if (options.coordinates == Coordinates::axisymmetric && axis == 0 && side == 0) return on_the_axis;
  return options.boundary[options.boundary.size() == 1 ? 0 : 2 * axis + side];
}

bool has_open_faces(const PoissonOptions& options) {
  return std::ranges::find(options.boundary, Boundary::Kind::open, &Boundary::kind) != options.boundary.end();
}

bool needs_general_operator(const PoissonOptions& options) {
  const auto is_plain = [](const Boundary& face) { return face.kind <= Boundary::Kind::periodic; };
  return !std::ranges::all_of(options.boundary, is_plain) || options.screening.array ||
         options.screening.constant != 0 || !options.face_permittivity.empty() ||
         !std::ranges::all_of(options.graded, &std::vector<double>::empty) ||
         options.coordinates != Coordinates::cartesian;
}

void check_source_weight(const char* operation, double weight) {
  if (!(weight > 0x1p-1000 && weight < 0x1p1000))
    bad_value(operation, "spacing squared over permittivity is ", weight,
              ", at the edge of float64; use other units");
}

std::string name_of_face(int axis, int side) {
  return std::string(side == 0 ? "the low" : "the high") + " face of axis " + std::to_string(axis);
}

void check_on_grid(const char* operation, const char* name, const Shape& shape, const char* argument,
                   const ConstArrayView& view) {
  check_real(operation, argument, view);
  check_same_shape(operation, name, shape, argument, view.shape);
}

Shape grid_of(const Shape& shape, const PoissonOptions& options) {
  const int rank = options.rank.value_or(0);
  if (rank < 2 || rank > 3) return shape;
  return {shape.end() - min<Index>(rank, std::ssize(shape)), shape.end()};
}

void check_options(const char* operation, const char* name, const Shape& shape,
                   const PoissonOptions& options) {
  if (shape.size() < 2 || shape.size() > 3 || std::ranges::min(shape) < 1)
    bad_value(operation, name, " is ", describe(shape), "; it must be a 2D or 3D grid that is not empty");
  dense_bytes(operation, shape, DType::complex128);
  if (shape[0] > most_along || (shape.size() == 3 ? shape[1] : 1) * round_up(shape.back(), 8) > most_across) {
    bad_value(operation, name, " is ", describe(shape),
              "; the limit is 1e9 points along axis 0 and 2e9 across it");
  }
  check_spacing(operation, shape, options.spacing);
  if (options.coordinates == Coordinates::axisymmetric && shape.size() != 2)
    bad_value(operation, name, " is ", describe(shape), ", but an axisymmetric grid is 2D: r and then z");
  check_faces(operation, name, shape, options);
  check_graded(operation, shape, options);
  check_equation(operation, name, shape, options);
  if (options.fixed) {
    check_on_grid(operation, name, shape, "fixed", *options.fixed);
    if (is_integer(options.fixed->dtype)) {
      bad_type(operation, "fixed is ", twinkern::name(options.fixed->dtype),
               ", which would fix every point; give floats, with NaN at the free points");
    }
  }
  if (options.rank && *options.rank != std::ssize(shape))
    bad_value(operation, name, " is ", describe(shape), ", but rank is ", *options.rank, "; leave it out");
  if (!(options.tol >= 0) || !is_finite(options.tol))
    bad_value(operation, "tol is ", options.tol, "; it must be 0 or more");
  if (options.max_iterations.value_or(0) < 0)
    bad_value(operation, "max_iterations is ", *options.max_iterations, "; it must be 0 or more");
  if (options.tol == 0 && !options.max_iterations)
    bad_value(operation, "tol is 0, so max_iterations is needed");
}

}  // namespace twinkern::jobs::poisson

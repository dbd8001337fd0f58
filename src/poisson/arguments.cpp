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
      const auto& [kind, values] = face_of(options, axis, side);
      if (kind == Boundary::Kind::periodic) {
        if (face_of(options, axis, 1 - side).kind == kind) continue;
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

}  // namespace

std::string name_of_face(int axis, int side) {
  return std::string(side == 0 ? "the low" : "the high") + " face of axis " + std::to_string(axis);
}

void check_on_grid(const char* operation, const char* name, const Shape& shape, const char* argument,
                   const ConstArrayView& view) {
  check_real(operation, argument, view);
  check_same_shape(operation, name, shape, argument, view.shape);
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
  check_faces(operation, name, shape, options);
  if (options.permittivity.array) {
    check_on_grid(operation, name, shape, "permittivity", *options.permittivity.array);
  } else {
    check_positive(operation, "permittivity", options.permittivity.constant);
  }
  if (options.fixed) {
    check_on_grid(operation, name, shape, "fixed", *options.fixed);
    if (is_integer(options.fixed->dtype)) {
      bad_type(operation, "fixed is ", twinkern::name(options.fixed->dtype),
               ", which would fix every point; give floats, with NaN at the free points");
    }
  }
  if (options.initial) check_on_grid(operation, name, shape, "initial", *options.initial);
  if (!(options.tol >= 0) || !is_finite(options.tol))
    bad_value(operation, "tol is ", options.tol, "; it must be 0 or more");
  if (options.max_iterations.value_or(0) < 0)
    bad_value(operation, "max_iterations is ", *options.max_iterations, "; it must be 0 or more");
  if (options.tol == 0 && !options.max_iterations)
    bad_value(operation, "tol is 0, so max_iterations is needed");
}

}  // namespace twinkern::jobs::poisson

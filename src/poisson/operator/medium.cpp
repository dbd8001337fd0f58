#include "poisson/operator/medium.hpp"

#include "base/errors.hpp"
#include "poisson/arguments.hpp"

namespace twinkern::jobs::poisson {
namespace {

/// Beyond this, rounding in the float32 cycles can keep an island of high permittivity from settling.
constexpr double greatest_contrast = 1e11;

}  // namespace

Wall wall_of(const Boundary& face) {
  if (face.kind == Boundary::Kind::dirichlet) return {1, 0, {face.values.constant, {}}};
  if (face.kind == Boundary::Kind::robin) return {face.a, face.b, {face.values.constant, {}}};
  return {0, 1, {face.kind == Boundary::Kind::neumann ? face.values.constant : 0, {}}};
}

bool is_grounded_far_away(const Shape& shape, const PoissonOptions& options) {
  const int rank = static_cast<int>(shape.size());
  int open_axes = options.coordinates == Coordinates::axisymmetric ? 1 : 0;
  for (int axis = 0; axis < rank; ++axis) {
    for (int side = 0; side < 2; ++side) {
      if (wall_of(face_of(options, axis, side)).a != 0) return false;
    }
    open_axes += is_open(options, axis, 0) || is_open(options, axis, 1) ? 1 : 0;
  }
  return open_axes == 3 || !options.fixed;
}

PermittivityRange find_range(Executor& executor, const char* argument, const ConstArrayView& values,
                             const Given& fixed) {
  const Maxima<4> found = find_maxima(executor, as_box(values.shape, 1), Range{given(values), fixed});
  if (const auto bad = bit_cast<double>(found.keys[3]); found.keys[3] != 0) {
    bad_value(executor.operation(), argument, " holds ", is_finite(bad) ? -bad : bad,
              "; it must be finite and 0 or more");
  }
  return {found.keys[1] == 0 ? infinity : bit_cast<double>(~found.keys[1]), bit_cast<double>(found.keys[0]),
          found.keys[2] != 0};
}

PermittivityRange find_range_at_points(Executor& executor, const ConstArrayView& permittivity,
                                       const Given& fixed) {
  const PermittivityRange range = find_range(executor, "permittivity", permittivity, fixed);
  if (range.greatest / range.least > greatest_contrast) {
    bad_value(executor.operation(), "permittivity runs from ", range.least, " to ", range.greatest,
              "; the limit is a ratio of ", greatest_contrast,
              ". Make conductors fixed and insulators 0 instead");
  }
  return range;
}

StagedMedium::StagedMedium(Executor& executor, const Shape& shape, const PoissonOptions& options,
                           bool continued) {
  const int rank = static_cast<int>(shape.size());
  for (int i = 0; i < rank; ++i)
    metrics[Index{i} * axis_step(rank)] = metric_of(options, i, shape, continued);
  medium.lattice = Lattice::of(std::ssize(metrics[0].intervals), std::ssize(metrics[1].intervals),
                               std::ssize(metrics[2].intervals));
  medium.on_nodes = options.grid == PoissonGrid::node;
  for (int axis = 0; axis < 3; ++axis) {
    intervals[axis] = executor.upload(metrics[axis].intervals);
    medium.intervals[axis] = intervals[axis].get();
    medium.window.first[axis] = metrics[axis].first;
    medium.window.count[axis] = metrics[axis].count;
    medium.periodic[axis] = metrics[axis].periodic;
  }
  take_walls(executor, shape, options);

  if (options.fixed) {
    medium.fixed = stage(executor, *options.fixed);
    check_fixed(executor, staged_.back().view);
  }
  medium.permittivity.constant = options.permittivity.constant;
  range = {options.permittivity.constant, options.permittivity.constant, false};
  if (options.permittivity.array) {
    medium.permittivity.array = stage(executor, *options.permittivity.array);
    range = find_range_at_points(executor, staged_.back().view, medium.fixed);
  }
  if (!options.face_permittivity.empty()) range = {infinity, 0, false};
  for (int i = 0; i < std::ssize(options.face_permittivity); ++i) {
    const int axis = i * axis_step(rank);
    const ConstArrayView& faces = options.face_permittivity[i];
    medium.face_count[axis] = faces.shape[i];
    medium.has_wall_faces[axis] = faces.shape[i] > shape[i];
    if (faces.size() == 0) continue;
    medium.on_faces[axis] = stage(executor, faces);
    const PermittivityRange own = find_range(executor, "permittivity", staged_.back().view, {});
    range = {min(range.least, own.least), max(range.greatest, own.greatest),
             range.has_zeros || own.has_zeros};
  }
  greatest_screening = medium.screening.constant = options.screening.constant;
  if (options.screening.array) {
    medium.screening.array = stage(executor, *options.screening.array);
    greatest_screening = find_range(executor, "screening", staged_.back().view, {}).greatest;
  }
}

Given StagedMedium::stage(Executor& executor, const ConstArrayView& view) {
  return given(staged_.emplace_back(executor.stage(view)).view);
}

void StagedMedium::take_walls(Executor& executor, const Shape& shape, const PoissonOptions& options) {
  const int rank = static_cast<int>(shape.size());
  for (int i = 0; i < rank; ++i) {
    for (int side = 0; side < 2; ++side) {
      const Boundary& face = face_of(options, i, side);
      const int axis = i * axis_step(rank);
      Wall& wall = medium.walls[axis][side] = wall_of(face);
      const bool is_far = face.kind == Boundary::Kind::open && medium.lattice.n[axis] > shape[i];
      if (is_far && is_grounded_far_away(shape, options)) wall = {1, 0, {}};
      if (!face.values.array) continue;
      ConstArrayView values = staged_.emplace_back(executor.stage(*face.values.array)).view;
      check_finite(executor, ("boundary, on " + name_of_face(i, side) + ",").c_str(), values);
      Shape strides;
      for (int each = 0; each < rank; ++each)
        strides.push_back(each == i ? 0 : values.strides[each - (each > i ? 1 : 0)]);
      wall.value.array = {values.data, values.dtype, as_box(strides, 0)};
    }
  }
}

}  // namespace twinkern::jobs::poisson

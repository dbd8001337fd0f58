/// The finite volumes of any problem, read straight from the caller's arrays. The general operator stores
/// what it finds here, and the field, the energy and charges are derived from it.
#pragma once

#include "poisson/grid/given.hpp"
#include "poisson/grid/metrics.hpp"
#include "poisson/operator/operator.hpp"

namespace twinkern::jobs::poisson {

/// A number, or an array.
struct Coefficient {
  double constant = 0;
  Given array;

  TWINKERN_SHARED double operator()(const Index (&i)[3]) const {
    return array.data != nullptr ? array(i[0], i[1], i[2]) : constant;
  }
};

/// a u + b du/dn = value.
struct Wall {
  double a = 0, b = 1;
  Coefficient value;
};

/// A face as a Robin condition, without its array of values. An open face counts as insulating.
Wall wall_of(const Boundary& face);

/// Whether the far end of the cells past open faces is grounded, rather than insulating. It is not if any
/// wall ties the potential. Otherwise it is in 3D open space, and in fewer dimensions only without
/// electrodes.
bool is_grounded_far_away(const Shape& shape, const PoissonOptions& options);

/// The caller's points within a lattice that may go on past open faces.
struct Window {
  Index first[3], count[3];

  /// Whether a point is one of them, and the indices of the nearest that is.
  TWINKERN_SHARED bool locate(const Index (&i)[3], Index (&nearest)[3]) const {
    bool inside = true;
    TWINKERN_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      nearest[axis] = min(max<Index>(i[axis] - first[axis], 0), count[axis] - 1);
      inside = inside && nearest[axis] == i[axis] - first[axis];
    }
    return inside;
  }
};

struct Medium {
  struct Point {
    Index i[3];
    Index given[3];  ///< In the caller's arrays, whose last values go on past an open face.
    double permittivity;
    double metal;  ///< The potential of an electrode, or NaN.
  };

  /// The flux into a point through a wall is `inflow - conductance u`, and runs through `length`.
  struct Contact {
    double conductance, inflow, length;
  };

  Lattice lattice;
  Window window;
  const Interval* intervals[3];
  bool periodic[3];
  bool on_nodes;
  Wall walls[3][2];
  Coefficient permittivity, screening;
  Given fixed;
  Given on_faces[3];    ///< Takes the place of `permittivity` where there is data.
  Index face_count[3];  ///< Along its own axis.
  bool has_wall_faces[3];

  TWINKERN_SHARED Point point(Index z, Index y, Index x) const {
    Point found{{z, y, x}, {}, 0, not_a_number};
    if (window.locate(found.i, found.given) && fixed.data != nullptr)
      found.metal = fixed(found.given[0], found.given[1], found.given[2]);
    found.permittivity = permittivity(found.given);
    return found;
  }

  /// `side` is 0 for the low one and 1 for the high.
  TWINKERN_SHARED bool has_neighbour(const Point& at, int axis, int side) const {
    return periodic[axis] ? lattice.n[axis] > 1 : at.i[axis] != side * (lattice.n[axis] - 1);
  }
  TWINKERN_SHARED bool has_wall(const Point& at, int axis, int side) const {
    return !periodic[axis] && !has_neighbour(at, axis, side);
  }

  TWINKERN_SHARED Point neighbour(const Point& at, int axis, int side) const {
    const Index i = side == 0 ? before(at.i[axis], lattice.n[axis]) : after(at.i[axis], lattice.n[axis]);
    return point(axis == 0 ? i : at.i[0], axis == 1 ? i : at.i[1], axis == 2 ? i : at.i[2]);
  }

  TWINKERN_SHARED const Interval& interval(const Point& at, int axis) const {
    return intervals[axis][at.i[axis]];
  }

  TWINKERN_SHARED double cross_section(const Point& at, int axis) const {
    return interval(at, (axis + 1) % 3).width * interval(at, (axis + 2) % 3).width;
  }
  TWINKERN_SHARED double volume(const Point& at) const {
    return interval(at, 0).width * cross_section(at, 0);
  }

  /// On the face above the point `index` of an axis, which may be -1.
  TWINKERN_SHARED double face_value(const Point& at, int axis, Index index) const {
    const Index place = index - window.first[axis] + (has_wall_faces[axis] ? 1 : 0);
    const Index face = min(max<Index>(place, 0), face_count[axis] - 1);
    return on_faces[axis](axis == 0 ? face : at.given[0], axis == 1 ? face : at.given[1],
                          axis == 2 ? face : at.given[2]);
  }

  /// The permittivity over the length of the link from `low` up to `high`: its two halves in series. A link
  /// into an electrode never takes the metal's permittivity.
  TWINKERN_SHARED double link_per_area(const Point& low, const Point& high, int axis) const {
    const double lower = interval(low, axis).above;
    const double upper = interval(high, axis).below;
    if (on_faces[axis].data != nullptr) return face_value(low, axis, low.i[axis]) / (lower + upper);
    if (is_nan(low.metal) != is_nan(high.metal))
      return (is_nan(low.metal) ? low.permittivity : high.permittivity) / (lower + upper);
    if (low.permittivity == high.permittivity) return low.permittivity / (lower + upper);
    if (min(low.permittivity, high.permittivity) == 0) return 0;
    return 1 / (lower / low.permittivity + upper / high.permittivity);
  }

  TWINKERN_SHARED double conductance(const Point& low, const Point& high, int axis) const {
    return link_per_area(low, high, axis) * (interval(low, axis).high_area * cross_section(low, axis));
  }

  /// Of a wall that the point has. A node on a wall of prescribed potential is held, and has no contact.
  TWINKERN_SHARED Contact contact(const Point& at, int axis, int side) const {
    const Wall& wall = walls[axis][side];
    const Interval& own = interval(at, axis);
    const double length = side == 0 ? own.below : own.above;
    if (wall.b == 0 && on_nodes) return {0, 0, 0};
    const double through =
        wall_permittivity(at, axis, side) * wall_area(at, axis, side) / (wall.b + wall.a * length);
    return {wall.a * through, wall.value(at.given) * through, length};
  }

  TWINKERN_SHARED double wall_permittivity(const Point& at, int axis, int side) const {
    return on_faces[axis].data != nullptr ? face_value(at, axis, at.i[axis] - 1 + side) : at.permittivity;
  }
  TWINKERN_SHARED double wall_area(const Point& at, int axis, int side) const {
    return (side == 0 ? interval(at, axis).low_area : interval(at, axis).high_area) * cross_section(at, axis);
  }

  TWINKERN_SHARED bool is_held_by(const Point& at, int axis, int side) const {
    return on_nodes && has_wall(at, axis, side) && walls[axis][side].b == 0;
  }

  /// That of an electrode, else the mean of the walls that hold the point, else NaN.
  TWINKERN_SHARED double prescribed(const Point& at) const {
    if (!is_nan(at.metal)) return at.metal;
    double sum = 0;
    double count = 0;
    for (int face = 0; face < 6; ++face) {
      if (!is_held_by(at, face / 2, face % 2)) continue;
      const Wall& wall = walls[face / 2][face % 2];
      sum += wall.value(at.given) / wall.a;
      ++count;
    }
    return count == 0 ? not_a_number : sum / count;
  }
};

/// A medium on the executor's device, with the memory that it points to. Making one checks the arrays'
/// values.
class StagedMedium {
 public:
  /// With `continued`, the lattice goes on past open faces.
  StagedMedium(Executor& executor, const Shape& shape, const PoissonOptions& options, bool continued);

  /// Holds the caller's points at these values, as if they were electrodes.
  void hold(const ConstArrayView& potential) { medium.fixed = given(potential); }

  Medium medium{};
  AxisMetric metrics[3];
  Scratch<Interval> intervals[3];
  PermittivityRange range{};
  double greatest_screening = 0;

 private:
  Given stage(Executor& executor, const ConstArrayView& view);
  void take_walls(Executor& executor, const Shape& shape, const PoissonOptions& options);

  std::vector<Staged> staged_;
};

/// Refuses values that are negative or not finite. The arrays are on the executor's device.
PermittivityRange find_range(Executor& executor, const char* argument, const ConstArrayView& values,
                             const Given& fixed);
/// The same for the permittivity at points, whose contrast has a limit.
PermittivityRange find_range_at_points(Executor& executor, const ConstArrayView& permittivity,
                                       const Given& fixed);

/// Four keys. Outside electrodes: the greatest value, the inverted bits of the least that is not zero, and
/// whether any is zero. Anywhere: the greatest magnitude of a value that is negative or not finite.
struct Range {
  Given values, fixed;

  TWINKERN_SHARED Maxima<4> operator()(Index z, Index y, Index x) const {
    const double value = values(z, y, x);
    if (!(value >= 0 && is_finite(value))) return {{0, 0, 0, abs_key(value)}};
    if (fixed.data != nullptr && !is_nan(fixed(z, y, x))) return {};
    return {{abs_key(value), value == 0 ? 0 : ~abs_key(value), value == 0 ? 1U : 0U, 0}};
  }
};

}  // namespace twinkern::jobs::poisson

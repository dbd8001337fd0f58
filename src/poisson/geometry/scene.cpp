#include "poisson/geometry/scene.hpp"

#include <algorithm>

#include "base/elementary.hpp"
#include "base/errors.hpp"

namespace twinkern::electrostatics {
namespace {

std::string face_name(int axis, int side) {
  return std::string(1, "xyz"[axis]) + (side == 0 ? "_low" : "_high");
}

void check_finite(const char* key, const std::string& item, double value) {
  if (!is_finite(value)) bad_value(operation, key, " of ", item, " is ", value, "; it must be finite");
}

Samples read_samples(Executor& executor, const std::string& item, const ConstArrayView& view, int rank) {
  check_real(operation, item.c_str(), view);
  if (view.rank() != rank || std::ranges::min(view.shape) < 2)
    bad_value(operation, "the array of ", item, " has the shape ", describe(view.shape), "; it needs ", rank,
              " axes of 2 or more points");
  Samples samples{.values = executor.download_all<double>(view)};
  for (int axis = 0; axis < rank; ++axis) samples.counts[axis] = view.shape[rank - 1 - axis];
  return samples;
}

std::vector<double> read_triangles(Executor& executor, const std::string& item, const ConstArrayView& view,
                                   int rank) {
  check_real(operation, item.c_str(), view);
  if (rank != 3) bad_value(operation, item, " is a surface of triangles in 2D; use a polygon");
  if (view.rank() != 3 || view.shape[0] < 1 || view.shape[1] != 3 || view.shape[2] != 3)
    bad_value(operation, "the triangles of ", item, " have the shape ", describe(view.shape),
              "; give N x 3 corners x 3 coordinates");
  return executor.download_all<double>(view);
}

std::unique_ptr<Solid> solid_of(Executor& executor, const std::string& item, const Region& region,
                                const Frame& frame, bool on_points) {
  return std::visit(
      [&]<class Kind>(const Kind& shape) {
        if constexpr (std::is_same_v<Kind, Mask>) {
          return make_mask(read_samples(executor, item, shape.values, frame.rank), frame, on_points);
        } else if constexpr (std::is_same_v<Kind, Distance>) {
          return make_distance(item, read_samples(executor, item, shape.values, frame.rank), frame);
        } else if constexpr (std::is_same_v<Kind, Surface>) {
          return make_surface(item, read_triangles(executor, item, shape.triangles, frame.rank), frame);
        } else {
          return make_solid(item, shape, frame);
        }
      },
      region.shape);
}

/// The disc, ball or cylinder that has the capacitance of one point, or a line of points, of a uniform grid.
std::unique_ptr<Solid> as_grid_points(const Wire& wire, const Frame& frame, const Options& options) {
  double spacing = infinity;
  for (int axis = 0; axis < frame.rank; ++axis) {
    const Index intervals = options.points[axis] - (frame.cells || frame.periodic[axis] ? 0 : 1);
    spacing = min(spacing, frame.box.extent(axis) / static_cast<double>(intervals));
  }
  const Point from(wire.from.begin(), wire.from.begin() + frame.rank), to(wire.to.begin(), wire.to.end());
  if (frame.rank == 2) return make_solid("", Ball{from, 0.1985 * spacing}, frame);
  if (wire.from == wire.to) return make_solid("", Ball{from, 0.315 * spacing}, frame);
  return make_solid("", Cylinder{from, to, 0.1985 * spacing}, frame);
}

/// The middle of the part of an edge that is within some bounds.
std::optional<Vec> middle_within(const Edge& edge, const Bounds& bounds, double tolerance) {
  double first = 0, last = 1;
  for (int axis = 0; axis < 3; ++axis) {
    const double from = edge.from[axis], run = edge.to[axis] - from;
    const double low = bounds.low[axis] - tolerance - from, high = bounds.high[axis] + tolerance - from;
    if (run == 0 && (low > 0 || high < 0)) return std::nullopt;
    if (run == 0) continue;
    first = max(first, min(low / run, high / run));
    last = min(last, max(low / run, high / run));
  }
  if (first > last) return std::nullopt;
  return edge.from + ((first + last) / 2) * (edge.to - edge.from);
}

}  // namespace

std::string describe_place(const Vec& point, int rank) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  for (int axis = 0; axis < rank; ++axis) text << (axis == 0 ? "(" : ", ") << point[axis];
  return text.str() + ")";
}

void Body::chords(int axis, const Vec& point, double slack, std::vector<Chord>& found) const {
  found.clear();
  for (const Vec& shift : shifts) {
    const std::size_t before = found.size();
    solid->chords(axis, point - shift, outside ? -slack : slack, found);
    for (Chord& chord : std::span(found).subspan(before)) chord.low += shift[axis], chord.high += shift[axis];
  }
  if (found.size() > 1) {
    std::ranges::stable_sort(found, {}, &Chord::low);
    std::size_t kept = 0;
    for (const Chord& chord : found) {
      if (chord.low > found[kept].high + slack) {
        found[++kept] = chord;
      } else if (chord.high > found[kept].high) {
        found[kept].high = chord.high;
        found[kept].high_normal = chord.high_normal;
      }
    }
    found.resize(kept + 1);
  }
  if (!outside) return;
  Chord rest{-infinity, infinity, unit_vector(axis), unit_vector(axis)};
  for (Chord& chord : found) {
    const Chord inside = chord;
    chord = {rest.low, inside.low, rest.low_normal, inside.low_normal};
    rest.low = inside.high;
    rest.low_normal = inside.high_normal;
  }
  found.push_back(rest);
  // An array says nothing of the box's faces themselves.
  if (solid->is_sampled) {
    std::erase_if(found, [&](const Chord& chord) {
      return chord.high <= solid->bounds.low[axis] || chord.low >= solid->bounds.high[axis];
    });
  }
}

bool Body::holds(const Vec& point, int axis, double slack, std::vector<Chord>& found) const {
  chords(axis, point, slack, found);
  return std::ranges::any_of(found, [&](const Chord& chord) {
    return point[axis] >= chord.low - slack && point[axis] <= chord.high + slack;
  });
}

Scene::Scene(Executor& executor, const Problem& problem, const Options& options, bool on_points) {
  set_box(problem, options);
  electrodes = static_cast<int>(problem.electrodes.size());
  for (const Dielectric& dielectric : problem.dielectrics) {
    const std::string name = "dielectric " + std::to_string(&dielectric - problem.dielectrics.data() + 1);
    if (!(dielectric.permittivity >= 0 && is_finite(dielectric.permittivity)))
      bad_value(operation, "the permittivity of ", name, " is ", dielectric.permittivity,
                "; it must be zero or a positive number");
  }
  for (const Electrode& electrode : problem.electrodes) {
    const std::string name =
        electrode.name.empty() ? "electrode " + std::to_string(names.size() + 1) : electrode.name;
    check_finite("the potential", name, electrode.potential.value_or(0));
    check_finite("the charge", name, electrode.charge);
    if (electrode.potential && electrode.charge != 0)
      bad_value(operation, name,
                " has both a potential and a charge; only one that floats can be given a charge");
    if (electrode.regions.empty()) bad_value(operation, name, " has no region; give it one or more");
    names.push_back(name);
    potentials.push_back(electrode.potential.value_or(not_a_number));
    floating_charges.push_back(electrode.charge / problem.epsilon0);
  }
  set_faces(problem, min(options.accuracy.value_or(1e-3), 1e-3));

  for (const Dielectric& dielectric : problem.dielectrics) {
    const std::string name = "dielectric " + std::to_string(&dielectric - problem.dielectrics.data() + 1);
    auto solid = solid_of(executor, name, dielectric.region, *this, false);
    if (solid->bounds.extent(0) == 0 || solid->bounds.extent(1) == 0 ||
        (rank == 3 && solid->bounds.extent(2) == 0))
      notes.push_back(name + " has no thickness, and so no effect");
    add_body(std::move(solid),
             {.outside = dielectric.region.outside, .permittivity = dielectric.permittivity, .name = name});
  }
  for (int conductor = 0; conductor < electrodes; ++conductor) {
    const std::string& name = names[conductor];
    for (const Region& region : problem.electrodes[conductor].regions) {
      auto solid = solid_of(executor, name, region, *this, on_points);
      const bool on_axis = axisymmetric && abs(solid->bounds.high[0]) <= tolerance;
      if (!region.outside && solid->wire && (solid->wire->radius == 0 || on_axis)) {
        if (options.points.empty() || on_axis)
          bad_value(operation, name,
                    " has no cross-section, so it would hold no charge; give it a radius or a width");
        solid = as_grid_points(*solid->wire, *this, options);
        notes.push_back(name + " has no cross-section, so it is taken to be as thick as a point of the grid");
      }
      add_body(std::move(solid), {.outside = region.outside, .conductor = conductor, .name = name});
    }
  }
  for (const Charge& charge : problem.charges) {
    const std::string name = "charge " + std::to_string(&charge - problem.charges.data() + 1);
    const Vec at = checked_point(name, "the place", charge.at, rank);
    check_finite("the charge", name, charge.charge);
    for (int axis = 0; axis < rank; ++axis) {
      const double slack = 1e-9 * box.extent(axis);
      if (at[axis] < box.low[axis] - slack || at[axis] > box.high[axis] + slack)
        bad_value(operation, name, " is at ", describe_place(at, rank), "; it must be inside the box");
    }
    if (const Body* body = body_at(at); body != nullptr && body->conducts())
      bad_value(operation, name, " lies inside an electrode, ", body->name, "; move it");
    if (charge.charge != 0) charges.emplace_back(at, charge.charge / problem.epsilon0);
  }
  check_crossings(executor);
  find_singularities(executor);
}

void Scene::set_box(const Problem& problem, const Options& options) {
  rank = static_cast<int>(problem.size.size());
  if (rank != 2 && rank != 3) bad_value(operation, "size has ", rank, " numbers; give 2 or 3");
  const Vec size = checked_point("the box", "size", problem.size, rank);
  box.low = problem.origin.empty() ? Vec{} : checked_point("the box", "origin", problem.origin, rank);
  box.high = box.low + size;
  for (int axis = 0; axis < rank; ++axis) {
    tolerance = max(tolerance, 1e-13 * max(abs(box.low[axis]), abs(box.high[axis])));
    if (!(size[axis] > 0)) bad_value(operation, "size holds ", size[axis], "; it must be positive");
  }
  for (int axis = 0; axis < rank; ++axis) {
    if (size[axis] < 1e4 * tolerance)
      bad_value(operation, "size holds ", size[axis],
                ", which is lost in the rounding of the box's corners; move the origin nearer to zero");
  }
  for (const auto& [key, value] :
       {std::pair("permittivity", problem.permittivity), {"epsilon0", problem.epsilon0}}) {
    if (!(value > 0 && is_finite(value)))
      bad_value(operation, key, " is ", value, "; it must be a positive number");
  }
  if (!options.points.empty() && (std::ssize(options.points) != rank || std::ranges::min(options.points) < 2))
    bad_value(operation, "points must be 2 or more for each of the ", rank, " axes");
  permittivity = problem.permittivity;
  cells = options.grid == PoissonGrid::cell;
  axisymmetric = problem.axisymmetric;
  if (axisymmetric && rank != 2) bad_value(operation, "an axisymmetric box has 3 sizes; give 2, for r and z");
  if (axisymmetric && box.low[0] < 0)
    bad_value(operation, "origin puts r at ", box.low[0],
              ", below 0; an axisymmetric box starts at r = 0 or above");
}

void Scene::set_faces(const Problem& problem, double accuracy) {
  if (problem.faces.size() != 1 && std::ssize(problem.faces) != 2 * rank)
    bad_value(operation, "there are ", problem.faces.size(), " faces; give one for all, or ", 2 * rank);
  int open_dimensions = 0;
  bool has_wall = false;
  for (int axis = 0; axis < 3; ++axis) {
    for (int side = 0; side < 2; ++side) {
      Face& face = faces[axis][side];
      const bool absent = axis >= rank || (axisymmetric && axis == 0 && side == 0 && box.low[0] == 0);
      face = absent ? Face{Face::Kind::derivative} : problem.faces[(2 * axis + side) % problem.faces.size()];
      check_finite("the value", face_name(axis, side), face.value);
      names.push_back(face_name(axis, side));
      potentials.push_back(is_wall(axis, side) ? face.value : 0);
      has_wall = has_wall || is_wall(axis, side);
    }
    periodic[axis] = faces[axis][1].kind == Face::Kind::periodic;
    if (periodic[axis] && axisymmetric && axis == 0)
      bad_value(operation, "r cannot be periodic; give x_high another condition");
    if (periodic[axis] != (faces[axis][0].kind == Face::Kind::periodic))
      bad_value(operation, "only one of ", face_name(axis, 0), " and ", face_name(axis, 1),
                " is periodic; make both so or neither");
    if (axisymmetric && axis == 0) {
      open_dimensions += is_open(0, 1) ? 2 : 0;
    } else if (is_open(axis, 0) || is_open(axis, 1)) {
      ++open_dimensions;
    }
  }
  names.emplace_back("infinity");
  potentials.push_back(0);
  reaches_infinity = open_dimensions == 3 && !has_wall;

  // What the far boundary gets wrong is a dipole's energy, which falls as distance^-2 in 2D and ^-3 in 3D.
  double far = 4;
  while ((open_dimensions == 3 ? far : 1) * far * far * accuracy < 30 && far < 1e4) far *= 2;
  far *= max(box.extent(0), max(box.extent(1), box.extent(2))) / 2;
  domain = box;
  for (int axis = 0; axis < rank; ++axis) {
    if (is_open(axis, 0)) domain.low[axis] -= far;
    if (is_open(axis, 1)) domain.high[axis] += far;
  }
  if (axisymmetric && is_open(0, 0)) {
    domain.low[0] = 0;
    faces[0][0] = {Face::Kind::derivative};
  }
}

void Scene::add_body(std::shared_ptr<const Solid> solid, Body body) {
  const Bounds& own = solid->bounds;
  if (axisymmetric && own.high[0] < 0)
    bad_value(operation, body.name, " lies at r = ", own.high[0], " and less, below 0; x is the radius here");
  std::vector<Vec> shifts(1);
  for (int axis = 0; axis < rank; ++axis) {
    const double slack = 1e-9 * box.extent(axis);
    if (own.low[axis] > domain.high[axis] + slack || own.high[axis] < domain.low[axis] - slack)
      bad_value(operation, body.name, " lies outside the box; move it, or enlarge the box");
    if (!periodic[axis] || solid->is_sampled || !is_finite(own.extent(axis))) continue;
    const double period = box.extent(axis);
    for (std::size_t i = 0, count = shifts.size(); i < count; ++i) {
      for (const double by : {-period, period}) {
        if (own.low[axis] + by <= box.high[axis] + period / 4 &&
            own.high[axis] + by >= box.low[axis] - period / 4)
          shifts.push_back(shifts[i] + by * unit_vector(axis));
      }
    }
  }
  body.solid = std::move(solid);
  if (body.outside) {
    body.shifts = shifts;
    bodies.push_back(std::move(body));
    return;
  }
  for (const Vec& shift : shifts) {
    body.shifts = {shift};
    body.bounds = {own.low + shift, own.high + shift};
    bodies.push_back(body);
  }
}

bool Scene::has_slanting_dielectrics() const {
  return std::ranges::any_of(bodies, [](const Body& body) {
    return !body.conducts() && is_finite(std::ranges::min(body.solid->curvature_radius));
  });
}

const Body* Scene::body_at(const Vec& point) const {
  std::vector<Chord> found;
  for (auto body = bodies.rbegin(); body != bodies.rend(); ++body) {
    if (body->bounds.meets({point, point}, rank, tolerance) && body->holds(point, 0, tolerance, found))
      return &*body;
  }
  return nullptr;
}

Scene Scene::emptied() const {
  Scene empty = *this;
  std::erase_if(empty.bodies, [](const Body& body) { return !body.conducts(); });
  empty.singularities.clear();
  empty.permittivity = 1;
  return empty;
}

/// Looks round a small circle. The field is infinite if more than half a turn is free of metal or, with no
/// metal, if the permittivity changes otherwise than across a straight line.
bool Scene::is_singular(const Vec& point, const Vec& along, double radius) const {
  constexpr int probes = 16;
  constexpr double metal = -1;
  const Vec u = abs(along[2]) > 0.9 ? cross(along, unit_vector(1)) : cross(along, unit_vector(2));
  const auto material = [&](double probe) {
    const double turns = probe / probes;
    Vec there = point + (radius / length(u)) *
                            (cosine_of_turns(turns) * u + cosine_of_turns(turns - 0.25) * cross(along, u));
    for (int axis = 0; axis < rank; ++axis) {
      for (int side = 0; side < 2 && !periodic[axis]; ++side) {
        const double face = side == 0 ? domain.low[axis] : domain.high[axis];
        const double beyond = side == 0 ? face - there[axis] : there[axis] - face;
        if (is_wall(axis, side) && beyond >= -tolerance) return metal;
        if (beyond > 0) there[axis] = 2 * face - there[axis];
      }
    }
    const Body* body = body_at(there);
    return body == nullptr ? permittivity : body->conducts() ? metal : body->permittivity;
  };
  std::array<double, probes> round{};
  for (int probe = 0; probe < probes; ++probe) round[probe] = material(probe);
  const Body* centre = body_at(point);
  if (std::ranges::count(round, metal) > 0 || (centre != nullptr && centre->conducts())) {
    for (int probe = 0, run = 0; probe < 2 * probes; ++probe) {
      run = round[probe % probes] == metal ? 0 : run + 1;
      if (run > probes / 2) return true;
    }
    return false;
  }
  for (int probe = 0; probe < probes; ++probe) round[probe] = material(probe + 0.37);
  std::vector<int> changes;
  for (int probe = 0; probe < probes; ++probe) {
    if (round[probe] != round[(probe + 1) % probes]) changes.push_back(probe);
  }
  return !changes.empty() && (changes.size() != 2 || changes[1] - changes[0] != probes / 2);
}

void Scene::find_singularities(Executor& executor) {
  for (Index index = std::ssize(bodies) - 1; index >= 0; --index) {
    const Body& body = bodies[index];
    double size = box.extent(0);
    for (int axis = 0; axis < rank; ++axis) {
      if (body.solid->bounds.extent(axis) > tolerance) size = min(size, body.solid->bounds.extent(axis));
    }
    for (Edge edge : body.solid->edges) {
      if (!is_finite(edge.from[2]))
        edge.from[2] = rank == 2 ? -1 : domain.low[2], edge.to[2] = rank == 2 ? 1 : domain.high[2];
      const Vec run = edge.to - edge.from;
      if (length(run) == 0) continue;
      auto middle = middle_within({edge.from + body.shifts[0], edge.to + body.shifts[0]}, domain, tolerance);
      if (!middle) continue;
      if (rank == 2) (*middle)[2] = 0;
      const Vec along = (1 / length(run)) * run;
      if (!is_singular(*middle, along, max(1e-5 * size, 100 * tolerance))) continue;
      singularities.push_back({*middle, along, static_cast<int>(index)});
      if (bodies.size() > few_bodies) return;
    }
    executor.report(0);
  }
}

}  // namespace twinkern::electrostatics

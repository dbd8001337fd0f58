/// A graded axis spreads its points evenly in the integral of 1/s, where the cell size s(x) is the least that
/// any feature asks for. At a distance d from a sharp edge s goes as d^(5/8), which gives second order even
/// at the rim of a plate, where the potential goes as d^(1/2). Away from a feature s grows as d.
#include "poisson/geometry/mesh.hpp"

#include <algorithm>

namespace twinkern::electrostatics {
namespace {

using Stretch = GradedMeshes::Stretch;

struct Feature {
  double low, high, size;
  bool sharp = false;

  bool operator==(const Feature&) const = default;
};

/// What one axis must resolve.
struct Demands {
  std::vector<double> planes;
  std::vector<Feature> features;
  double low = 0, high = 0, reach = 1;  ///< Cells grow faster beyond `reach` outside [low, high].
  double largest = infinity;            ///< Within [low, high].

  double cell_size(double x) const {
    const double beyond = max(0.0, max(low - x, x - high));
    double size = largest + beyond;
    for (const Feature& feature : features) {
      const double distance = max(0.0, max(feature.low - x, x - feature.high));
      if (distance >= size) continue;
      if (!feature.sharp) {
        size = min(size, feature.size + distance);
      } else if (distance >= feature.size) {
        size = distance;
      } else {
        const double root = square_root(max(distance / feature.size, 1e-8));
        size = min(size, feature.size * root * square_root(square_root(root)));
      }
    }
    return size * square_root(square_root(1 + beyond / reach));
  }

  void integrate(double from, double size_from, double to, double size_to, Stretch& stretch) const {
    const double middle = (from + to) / 2, least = min(size_from, size_to);
    const bool smooth = to - from < least / 4 && abs(size_to - size_from) < 0.03 * least;
    if (smooth || !(from < middle && middle < to)) {
      stretch.places.push_back(to);
      stretch.cells.push_back(stretch.cells.back() + 2 * (to - from) / (size_from + size_to));
      return;
    }
    const double size = cell_size(middle);
    integrate(from, size_from, middle, size, stretch);
    integrate(middle, size, to, size_to, stretch);
  }

  Stretch stretch(double from, double to) const {
    Stretch made{{from}, {0}};
    integrate(from, cell_size(from), to, cell_size(to), made);
    return made;
  }

  /// Sorts, and keeps each plane within the domain once.
  void tidy(double from, double to, double tolerance) {
    std::erase_if(planes, [&](double x) { return x <= from + tolerance || x >= to - tolerance; });
    planes.insert(planes.end(), {from, to});
    std::ranges::sort(planes);
    planes.erase(
        std::unique(planes.begin(), planes.end(), [&](double a, double b) { return b - a <= tolerance; }),
        planes.end());
    std::ranges::sort(features, {},
                      [](const Feature& f) { return std::tuple(f.low, f.high, f.size, f.sharp); });
    features.erase(std::unique(features.begin(), features.end()), features.end());
  }
};

/// Appends the points of a stretch but its last.
void divide(const Stretch& stretch, Index cells, std::vector<double>& points) {
  std::size_t j = 0;
  for (Index i = 0; i < cells; ++i) {
    const double goal = stretch.cells.back() * static_cast<double>(i) / static_cast<double>(cells);
    while (j + 2 < stretch.cells.size() && stretch.cells[j + 1] <= goal) ++j;
    const double part = (goal - stretch.cells[j]) / (stretch.cells[j + 1] - stretch.cells[j]);
    const double x = stretch.places[j] + part * (stretch.places[j + 1] - stretch.places[j]);
    if (points.empty() || x > points.back()) points.push_back(x);
  }
}

Index rounded_cells(double cells) { return max<Index>(1, static_cast<Index>(cells + 0.6)); }

Demands plain_demands(const Scene& scene, int axis) {
  const double reach = max(scene.box.extent(0), max(scene.box.extent(1), scene.box.extent(2))) / 2;
  return {.low = scene.box.low[axis], .high = scene.box.high[axis], .reach = reach};
}

/// Fills in the rest of a mesh whose axes have their points.
Mesh completed(Mesh mesh, const Scene& scene) {
  mesh.axisymmetric = scene.axisymmetric;
  double finest = infinity;
  for (int axis = 0; axis < scene.rank; ++axis) {
    Ruler& ruler = mesh.axes[axis];
    const std::vector<double>& x = ruler.points;
    ruler.period = scene.periodic[axis] ? scene.box.extent(axis) : 0;
    ruler.edges = {ruler.period > 0 ? (x.back() - ruler.period + x[0]) / 2 : scene.domain.low[axis]};
    for (std::size_t i = 1; i < x.size(); ++i) {
      ruler.edges.push_back((x[i - 1] + x[i]) / 2);
      finest = min(finest, x[i] - x[i - 1]);
    }
    ruler.edges.push_back(ruler.period > 0 ? ruler.edges[0] + ruler.period : scene.domain.high[axis]);
  }
  if (scene.rank == 2) mesh.axes[2] = {{0}, {-0.5, 0.5}, 0, {0}};
  mesh.slack = max(min(2 * scene.tolerance, finest / 8), 1e-7 * finest);
  return mesh;
}

Bounds outline_of(const Body& body, const Vec& shift) {
  const Bounds own = body.solid->outline.value_or(body.solid->bounds);
  return {own.low + shift, own.high + shift};
}

/// Whether an edge lies in one of its body's planes across an axis.
bool lies_in_plane(const Scene& scene, const Singularity& edge, int axis) {
  const Body& body = scene.bodies[edge.body];
  return abs(edge.along[axis]) < 1e-9 && std::ranges::any_of(body.solid->planes[axis], [&](double plane) {
           return abs(plane + body.shifts[0][axis] - edge.at[axis]) <= scene.tolerance;
         });
}

/// How far an edge is from the next thing: a side of its own body, another body, or a face.
double clearance(const Scene& scene, const Singularity& edge) {
  double least = max(scene.box.extent(0), scene.box.extent(1)) / 2;
  const auto consider = [&](double distance) {
    if (distance > 1e4 * scene.tolerance) least = min(least, distance);
  };
  for (int axis = 0; axis < scene.rank; ++axis) {
    consider(edge.at[axis] - scene.domain.low[axis]);
    consider(scene.domain.high[axis] - edge.at[axis]);
    consider(scene.bodies[edge.body].solid->bounds.extent(axis) / 2);
  }
  for (const Body& body : scene.bodies) {
    const Bounds bounds = outline_of(body, body.shifts[0]);
    Vec gap{};
    for (int axis = 0; axis < scene.rank; ++axis)
      gap[axis] = max(0.0, max(bounds.low[axis] - edge.at[axis], edge.at[axis] - bounds.high[axis]));
    consider(length(gap));
    for (int axis = 0; axis < scene.rank && length(gap) <= scene.tolerance; ++axis) {
      for (const double plane : body.solid->planes[axis])
        consider(abs(plane + body.shifts[0][axis] - edge.at[axis]));
    }
  }
  return least;
}

/// Where a ball nearly touches something, the field is strong over a width of sqrt(gap * radius).
void add_narrow_gaps(const Scene& scene, std::array<Demands, 3>& demands) {
  const auto centre_of = [&](const Body& ball) {
    const Vec centre = ball.solid->wire->from + ball.shifts[0];
    return Vec{centre[0], centre[1], scene.rank == 2 ? 0 : centre[2]};
  };
  for (const Body& ball : scene.bodies) {
    if (!ball.solid->is_ball) continue;
    const Vec centre = centre_of(ball);
    const double radius = ball.solid->wire->radius;
    const auto add = [&](const Vec& direction, double gap) {
      if (gap <= 1e-9 * radius || gap > radius) return;
      for (int axis = 0; axis < scene.rank; ++axis) {
        const double x = centre[axis] + radius * direction[axis];
        demands[axis].features.push_back({x, x, square_root(gap * radius) / 2});
      }
    };
    for (int axis = 0; axis < scene.rank; ++axis) {
      const auto add_plane = [&](double plane) {
        add((plane > centre[axis] ? 1 : -1) * unit_vector(axis), abs(plane - centre[axis]) - radius);
      };
      add_plane(scene.domain.low[axis]);
      add_plane(scene.domain.high[axis]);
      for (const Body& other : scene.bodies) {
        if (other.solid->is_sampled) continue;
        for (const double plane : other.solid->planes[axis]) add_plane(plane + other.shifts[0][axis]);
      }
    }
    for (const Body& other : scene.bodies) {
      if (!other.solid->is_ball) continue;
      const Vec apart = centre_of(other) - centre;
      const double distance = length(apart), other_radius = other.solid->wire->radius;
      if (distance == 0) continue;
      add((1 / distance) * apart, distance - radius - other_radius);
      add((-1 / distance) * apart, other_radius - distance - radius);
    }
  }
}

/// How much a graded grid resolves, from most to least. Scenes with too many parts get less.
enum class Detail { edges, planes, curves };

std::array<Demands, 3> graded_demands(const Scene& scene, Detail detail) {
  std::array<Demands, 3> demands;
  for (int axis = 0; axis < scene.rank; ++axis) {
    Demands& wanted = demands[axis] = plain_demands(scene, axis);
    const double extent = scene.box.extent(axis);
    wanted.largest = extent / (detail != Detail::edges ? (scene.rank == 2 ? 64 : 12)
                               : scene.rank == 2       ? 6
                                                       : 3);
    wanted.planes = {wanted.low, wanted.high};
    for (const Body& body : scene.bodies) {
      for (const Vec& shift : body.shifts) {
        const Bounds bounds = outline_of(body, shift);
        double size = body.solid->curvature_radius[axis] / 2;
        if (detail == Detail::curves) size = max(size, extent / (scene.rank == 2 ? 256 : 32));
        if (is_finite(size)) wanted.features.push_back({bounds.low[axis], bounds.high[axis], size});
        if (detail == Detail::curves) continue;
        for (const double plane : body.solid->planes[axis]) wanted.planes.push_back(plane + shift[axis]);
      }
    }
    // Round a cylinder about the axis the potential goes as log r.
    if (scene.axisymmetric && axis == 0) {
      for (const double r : wanted.planes) {
        if (r > scene.tolerance && r < 2 * wanted.largest) wanted.features.push_back({r, r, r / 2});
      }
    }
    for (int i = 0; i < probes_per_axis && !scene.charges.empty(); ++i)
      wanted.planes.push_back(probe_place(scene, axis, i));
    for (const auto& [at, charge] : scene.charges) {
      if (detail != Detail::edges) break;
      wanted.planes.push_back(at[axis]);
      wanted.features.push_back({at[axis], at[axis], wanted.largest / 4});
    }
  }
  if (detail == Detail::edges && scene.bodies.size() <= few_bodies) {
    add_narrow_gaps(scene, demands);
    for (const Singularity& edge : scene.singularities) {
      const Body& body = scene.bodies[edge.body];
      const double size = clearance(scene, edge);
      for (int axis = 0; axis < scene.rank; ++axis) {
        const double x = edge.at[axis];
        if (lies_in_plane(scene, edge, axis))
          demands[axis].features.push_back(body.conducts() ? Feature{x, x, size, true}
                                                           : Feature{x, x, size / 4});
      }
    }
  }
  for (int axis = 0; axis < scene.rank; ++axis)
    demands[axis].tidy(scene.domain.low[axis], scene.domain.high[axis], scene.tolerance);
  return demands;
}

/// The cells of an even grid are split where they are larger than this part of what a thin part asks for, and
/// grow by as much from one to the next beyond an open face.
double growth(const Scene& scene) { return scene.rank == 2 ? 0.1 : 0.2; }

/// The refinement for bodies that are under three cells across in two directions, or within three of the axis
/// of symmetry. Sharp edges of conductors get grid lines too, or the end of a plate would move to the nearest
/// one.
std::array<Demands, 3> thin_demands(const Scene& scene, const Vec& spacing) {
  std::array<Demands, 3> demands;
  for (const Singularity& edge : scene.singularities) {
    for (int axis = 0; axis < scene.rank; ++axis) {
      if (scene.bodies[edge.body].conducts() && lies_in_plane(scene, edge, axis))
        demands[axis].planes.push_back(edge.at[axis]);
    }
  }
  for (const Body& body : scene.bodies) {
    std::vector<int> thin;
    double size = 0;
    for (int axis = 0; axis < scene.rank; ++axis) {
      if (body.bounds.extent(axis) >= 3 * spacing[axis]) continue;
      thin.push_back(axis);
      size = max(size, body.bounds.extent(axis) / 2);
    }
    if (scene.axisymmetric && body.bounds.high[0] < 3 * spacing[0] && thin.size() < 2) {
      thin = {0};
      size = body.bounds.high[0];
    } else if (thin.size() < 2) {
      continue;
    }
    for (const int axis : thin) {
      if (size <= 0) break;
      demands[axis].features.push_back({body.bounds.low[axis], body.bounds.high[axis], size});
      for (const double plane : body.solid->planes[axis])
        demands[axis].planes.push_back(plane + body.shifts[0][axis]);
    }
  }
  return demands;
}

Ruler even_ruler(const Scene& scene, int axis, Index count, double spacing, Demands thin) {
  const double low = scene.box.low[axis], high = scene.box.high[axis];
  std::vector<double> given(count);
  for (Index i = 0; i < count; ++i)
    given[i] = low + spacing * (static_cast<double>(i) + (scene.cells ? 0.5 : 0));
  if (!scene.cells && !scene.periodic[axis]) given.back() = high;

  Demands wanted = plain_demands(scene, axis);
  wanted.largest = spacing / growth(scene);
  wanted.features = std::move(thin.features);
  const double from = scene.domain.low[axis] < low ? scene.domain.low[axis] : given[0];
  const double to = scene.periodic[axis]             ? given[0] + (high - low)
                    : scene.domain.high[axis] > high ? scene.domain.high[axis]
                                                     : given.back();
  std::erase_if(thin.planes, [&](double x) {
    const double index = (x - given[0]) / spacing;
    return abs(index - round_down(index + 0.5)) < 1e-7;
  });
  wanted.planes = given;
  wanted.planes.insert(wanted.planes.end(), thin.planes.begin(), thin.planes.end());
  wanted.tidy(from, to, scene.tolerance);

  Ruler ruler;
  for (std::size_t i = 0; i + 1 < wanted.planes.size(); ++i) {
    const Stretch stretch = wanted.stretch(wanted.planes[i], wanted.planes[i + 1]);
    divide(stretch, rounded_cells(stretch.cells.back() / growth(scene)), ruler.points);
  }
  if (!scene.periodic[axis]) ruler.points.push_back(to);
  for (const double x : given)
    ruler.shown.push_back(std::ranges::lower_bound(ruler.points, x - scene.tolerance) - ruler.points.begin());
  return ruler;
}

}  // namespace

Ruler::Bracket Ruler::bracket(double x) const {
  const Index above = std::ranges::upper_bound(points, x) - points.begin(), last = size() - 1;
  if (above > 0 && above <= last) return {{above - 1, above}, {points[above - 1], points[above]}};
  if (period > 0 && above == 0) return {{last, 0}, {points[last] - period, points[0]}};
  if (period > 0) return {{last, 0}, {points[last], points[0] + period}};
  const Index end = above == 0 ? 0 : last;
  return {{end, end}, {points[end], points[end]}};
}

Vec Mesh::place(Index node) const {
  Vec point{};
  for (int axis = 0; axis < 3; ++axis) point[axis] = axes[axis].points[index_along(axis, node)];
  return point;
}

double Mesh::interpolate(const double* values, const Vec& point, Index step) const {
  const std::array around = {axes[0].bracket(point[0]), axes[1].bracket(point[1]), axes[2].bracket(point[2])};
  double sum = 0;
  for (int corner = 0; corner < 8; ++corner) {
    double weight = 1;
    Index node = 0;
    for (int axis = 0; axis < 3; ++axis) {
      weight *= around[axis].weight(corner >> axis & 1, point[axis]);
      node += around[axis].index[corner >> axis & 1] * stride(axis);
    }
    sum += weight * values[node * step];
  }
  return sum;
}

Mesh even_mesh(const Scene& scene, const std::vector<Index>& points) {
  Vec spacing{};
  for (int axis = 0; axis < scene.rank; ++axis)
    spacing[axis] = scene.box.extent(axis) /
                    static_cast<double>(points[axis] - (scene.cells || scene.periodic[axis] ? 0 : 1));
  const auto made = [&](const std::array<Demands, 3>& thin) {
    Mesh mesh;
    for (int axis = 0; axis < scene.rank; ++axis)
      mesh.axes[axis] = even_ruler(scene, axis, points[axis], spacing[axis], thin[axis]);
    return completed(std::move(mesh), scene);
  };
  Mesh plain = made({});
  if (scene.domain.low == scene.box.low && scene.domain.high == scene.box.high && scene.bodies.empty())
    plain.spacing = spacing;
  if (scene.bodies.empty() || scene.bodies.size() > few_bodies) return plain;
  Mesh resolving = made(thin_demands(scene, spacing));
  return resolving.size() <= plain.size() * 3 / 2 + 1'000'000 ? resolving : plain;
}

GradedMeshes::GradedMeshes(const Scene& scene) : scene_(scene) {
  for (const Detail detail : {Detail::edges, Detail::planes, Detail::curves}) {
    const auto demands = graded_demands(scene, detail);
    // A cheap lower bound on the points, which saves integrating where there would be far too many.
    double least = 1;
    for (int axis = 0; axis < scene.rank; ++axis) {
      double cells = static_cast<double>(demands[axis].planes.size());
      for (const Feature& feature : demands[axis].features) {
        const double covered =
            min(feature.high, scene.domain.high[axis]) - max(feature.low, scene.domain.low[axis]);
        cells = max(cells, covered / feature.size);
      }
      least *= cells;
    }
    constexpr double most = 1.5e6;
    if (least > most && detail != Detail::curves) continue;
    for (int axis = 0; axis < scene.rank; ++axis) {
      const std::vector<double>& planes = demands[axis].planes;
      stretches_[axis].clear();
      for (std::size_t i = 0; i + 1 < planes.size(); ++i)
        stretches_[axis].push_back(demands[axis].stretch(planes[i], planes[i + 1]));
    }
    if (points(1) <= most && (detail != Detail::edges || points(4) <= 20 * most)) return;
  }
}

double GradedMeshes::points(Index splits) const {
  double product = 1;
  for (int axis = 0; axis < scene_.rank; ++axis) {
    double count = 1;
    for (const Stretch& stretch : stretches_[axis])
      count += static_cast<double>(splits) * static_cast<double>(rounded_cells(stretch.cells.back()));
    product *= count;
  }
  return product;
}

Mesh GradedMeshes::mesh(Index splits) const {
  Mesh made;
  for (int axis = 0; axis < scene_.rank; ++axis) {
    Ruler& ruler = made.axes[axis];
    for (const Stretch& stretch : stretches_[axis])
      divide(stretch, splits * rounded_cells(stretch.cells.back()), ruler.points);
    if (!scene_.periodic[axis]) ruler.points.push_back(scene_.domain.high[axis]);
    for (Index i = 0; i < ruler.size(); ++i) {
      const double x = ruler.points[i];
      if (x >= scene_.box.low[axis] - scene_.tolerance && x <= scene_.box.high[axis] + scene_.tolerance)
        ruler.shown.push_back(i);
    }
  }
  return completed(std::move(made), scene_);
}

}  // namespace twinkern::electrostatics

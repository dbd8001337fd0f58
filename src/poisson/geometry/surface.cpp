/// A solid that a closed surface of triangles bounds, as in an STL file.
#include <algorithm>
#include <map>

#include "base/errors.hpp"
#include "poisson/geometry/solid.hpp"

namespace twinkern::electrostatics {
namespace {

struct Facet {
  std::array<Vec, 3> corners;
  Vec normal;  ///< Of unit length, or zero if it has no area.
};

/// The facets that a line along one axis may meet, by the square of a grid across it.
class Buckets {
 public:
  Buckets(const std::vector<Facet>& facets, const Bounds& bounds, int axis)
      : across_{(axis + 1) % 3, (axis + 2) % 3},
        bounds_(bounds),
        side_(std::clamp(static_cast<Index>(square_root(static_cast<double>(facets.size()) / 4)), Index{1},
                         Index{128})),
        buckets_(side_ * side_) {
    for (const Facet& facet : facets) {
      const auto range = [&](int i) {
        const auto [low, high] =
            std::ranges::minmax(facet.corners, {}, [&](const Vec& v) { return v[across_[i]]; });
        return std::pair(index(i, low), index(i, high));
      };
      const auto rows = range(0), columns = range(1);
      for (Index row = rows.first; row <= rows.second; ++row) {
        for (Index column = columns.first; column <= columns.second; ++column)
          buckets_[row * side_ + column].push_back(&facet);
      }
    }
  }

  const std::vector<const Facet*>& at(const Vec& point) const {
    return buckets_[index(0, point) * side_ + index(1, point)];
  }

 private:
  Index index(int i, const Vec& point) const {
    const int axis = across_[i];
    const auto side = static_cast<double>(side_);
    return static_cast<Index>(
        std::clamp((point[axis] - bounds_.low[axis]) / bounds_.extent(axis) * side, 0.0, side - 1));
  }

  std::array<int, 2> across_;
  Bounds bounds_;
  Index side_;
  std::vector<std::vector<const Facet*>> buckets_;
};

/// The axis that a direction runs along, or -1 if it slants. STL files hold float32.
int axis_of(const Vec& direction) {
  for (int axis = 0; axis < 3; ++axis) {
    if (abs(direction[(axis + 1) % 3]) + abs(direction[(axis + 2) % 3]) < 1e-6 * abs(direction[axis]))
      return axis;
  }
  return -1;
}

class SurfaceSolid final : public Solid {
 public:
  SurfaceSolid(const std::string& item, std::vector<Facet> facets) : facets_(std::move(facets)) {
    bounds = {{infinity, infinity, infinity}, {-infinity, -infinity, -infinity}};
    double volume = 0, area = 0;
    std::array<bool, 3> slants = {};
    const Vec origin = facets_[0].corners[0];
    for (Facet& facet : facets_) {
      const auto& [a, b, c] = facet.corners;
      const Vec twice = cross(b - a, c - a);
      area += length(twice) / 2;
      volume += dot(a - origin, twice) / 6;
      facet.normal = length(twice) > 0 ? (1 / length(twice)) * twice : Vec{};
      for (int axis = 0; axis < 3; ++axis) {
        bounds.low[axis] = std::min({bounds.low[axis], a[axis], b[axis], c[axis]});
        bounds.high[axis] = std::max({bounds.high[axis], a[axis], b[axis], c[axis]});
        slants[axis] = slants[axis] || (axis_of(twice) < 0 && abs(facet.normal[axis]) > 1e-6);
      }
    }
    find_edges(item);
    const double size = max(bounds.extent(0), max(bounds.extent(1), bounds.extent(2)));
    if (!(abs(volume) > 1e-9 * area * size))
      bad_value(operation, "the surface of ", item, " encloses nothing; for a plate use a box or a polygon");
    for (int axis = 0; axis < 3; ++axis) {
      if (slants[axis]) curvature_radius[axis] = max(3 * abs(volume) / area, bounds.extent(axis) / 6);
      buckets_.emplace_back(facets_, bounds, axis);
    }
  }

  /// A line along a flat side is inside where it would be if moved any way or, with a negative slack, every
  /// way.
  void chords(int axis, const Vec& point, double slack, std::vector<Chord>& found) const override {
    const int u = (axis + 1) % 3, v = (axis + 2) % 3;
    const auto reaches = [&](int across) -> std::vector<double> {
      const auto plane = std::ranges::lower_bound(planes[across], point[across] - abs(slack));
      if (plane == planes[across].end() || *plane > point[across] + abs(slack)) return {point[across]};
      return {*plane - abs(slack), *plane + abs(slack)};
    };
    std::optional<std::vector<Chord>> common;
    for (const double at_u : reaches(u)) {
      for (const double at_v : reaches(v)) {
        Vec moved = point;
        moved[u] = at_u, moved[v] = at_v;
        const std::vector<Chord> inside = crossings(axis, moved);
        if (slack >= 0) found.insert(found.end(), inside.begin(), inside.end());
        common = common && slack < 0 ? overlaps(*common, inside) : inside;
      }
    }
    if (slack < 0 && common) found.insert(found.end(), common->begin(), common->end());
  }

 private:
  /// Also refuses a surface with a hole: each edge must be passed as often one way as the other.
  void find_edges(const std::string& item) {
    struct Shared {
      int balance = 0;
      Vec normal{};
      bool sharp = false;
    };
    std::map<std::pair<Vec, Vec>, Shared> all;
    for (const Facet& facet : facets_) {
      for (int i = 0; i < 3; ++i) {
        const Vec &from = facet.corners[i], &to = facet.corners[(i + 1) % 3];
        if (from == to) continue;
        Shared& shared = all[std::minmax(from, to)];
        shared.balance += from < to ? 1 : -1;
        if (length(facet.normal) == 0) continue;
        // A gentler bend is taken for part of a curve.
        shared.sharp = shared.sharp || (length(shared.normal) > 0 && dot(shared.normal, facet.normal) < 0.9);
        shared.normal = facet.normal;
      }
    }
    std::vector<Edge> slanting;
    for (const auto& [ends, shared] : all) {
      const auto& [from, to] = ends;
      if (shared.balance != 0) {
        bad_value(operation, "the surface of ", item, " is open, or its triangles face both ways, at (",
                  from[0], ", ", from[1], ", ", from[2], "); repair it so that it is watertight");
      }
      if (!shared.sharp) continue;
      (axis_of(to - from) >= 0 ? edges : slanting).push_back({from, to});
      for (int axis = 0; axis < 3; ++axis) {
        if (abs(to[axis] - from[axis]) <= 1e-7 * length(to - from)) planes[axis].push_back(from[axis]);
      }
    }
    for (std::size_t i = 0; i < slanting.size(); i += slanting.size() / 64 + 1) edges.push_back(slanting[i]);
    for (std::vector<double>& places : planes) {
      std::ranges::sort(places);
      places.erase(std::unique(places.begin(), places.end()), places.end());
    }
  }

  /// The chords in which the winding number is not zero. The two facets of an edge agree on which side of it
  /// the line passes, so no line slips between them.
  std::vector<Chord> crossings(int axis, const Vec& point) const {
    const int u = (axis + 1) % 3, v = (axis + 2) % 3;
    struct Crossing {
      double at;
      int sense;
      Vec normal;
    };
    std::vector<Crossing> met;
    for (const Facet* facet : buckets_[axis].at(point)) {
      double weights = 0, weighted = 0;
      int senses = 0;
      for (int i = 0; i < 3; ++i) {
        const Vec &a = facet->corners[i], &b = facet->corners[(i + 1) % 3];
        const double side = (a[u] - point[u]) * (b[v] - point[v]) - (a[v] - point[v]) * (b[u] - point[u]);
        // A line through an edge counts as moved a little along u, and less along v.
        const double decider = side != 0 ? side : a[v] != b[v] ? a[v] - b[v] : b[u] - a[u];
        senses += decider > 0 ? 1 : decider < 0 ? -1 : 0;
        weights += side;
        weighted += side * facet->corners[(i + 2) % 3][axis];
      }
      if (senses != 3 && senses != -3) continue;
      const auto& [a, b, c] = facet->corners;
      const bool is_level = weights == 0 || (a[axis] == b[axis] && b[axis] == c[axis]);
      met.push_back({is_level ? a[axis] : weighted / weights, senses / 3,
                     length(facet->normal) > 0 ? facet->normal : unit_vector(axis)});
    }
    std::ranges::stable_sort(met, {}, &Crossing::at);
    std::vector<Chord> inside;
    int winding = 0;
    for (const Crossing& crossing : met) {
      if (winding == 0) inside.push_back({crossing.at, crossing.at, crossing.normal, crossing.normal});
      winding += crossing.sense;
      inside.back().high = crossing.at;
      inside.back().high_normal = crossing.normal;
    }
    return inside;
  }

  std::vector<Facet> facets_;
  std::vector<Buckets> buckets_;
};

}  // namespace

std::unique_ptr<Solid> make_surface(const std::string& item, const std::vector<double>& corners,
                                    const Frame& frame) {
  std::vector<Facet> facets(corners.size() / 9);
  for (std::size_t i = 0; i < corners.size(); ++i) {
    if (!is_finite(corners[i]))
      bad_value(operation, "the triangles of ", item, " hold ", corners[i], "; they must be finite");
    facets[i / 9].corners[i / 3 % 3][i % 3] = corners[i];
  }
  auto solid = std::make_unique<SurfaceSolid>(item, std::move(facets));
  const Bounds& own = solid->bounds;
  for (int axis = 0; axis < 3; ++axis) {
    if (own.extent(axis) > 100 * max(frame.box.extent(0), max(frame.box.extent(1), frame.box.extent(2)))) {
      bad_value(operation, "the surface of ", item, " is ", own.extent(axis), " long, and the box ",
                frame.box.extent(axis), "; scale it to the box's units");
    }
  }
  return solid;
}

}  // namespace twinkern::electrostatics

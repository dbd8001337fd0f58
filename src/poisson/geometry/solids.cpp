/// Boxes, balls, cylinders and polygons.
#include <algorithm>
#include <numeric>

#include "base/elementary.hpp"
#include "base/errors.hpp"
#include "poisson/geometry/solid.hpp"

namespace twinkern::electrostatics {
namespace {

void check_radius(const std::string& item, double radius) {
  if (!(radius > 0 && is_finite(radius)))
    bad_value(operation, "the radius of ", item, " is ", radius, "; it must be a positive number");
}

bool within(double x, double low, double high, double slack) { return x >= low - slack && x <= high + slack; }

/// A rectangle's conformal radius, within 1%: a quarter of a strip's width, and 0.59 of a square's side.
double equivalent_radius(double width, double height) {
  const double sum = width + height;
  if (sum == 0) return 0;
  const double squareness = 4 * width * height / (sum * sum);
  return sum / 4 * (1 + 0.11 * square_root(squareness) + 0.07 * squareness);
}

/// The wire along the longest side of some bounds, or a sphere if no side is much the longest.
Wire wire_within(const Bounds& bounds) {
  int along = 2;
  for (int axis = 0; axis < 2; ++axis) {
    if (bounds.extent(axis) > bounds.extent(along)) along = axis;
  }
  const double width = bounds.extent((along + 1) % 3), height = bounds.extent((along + 2) % 3);
  Vec from = 0.5 * (bounds.low + bounds.high), to = from;
  if (bounds.extent(along) <= 3 * max(width, height))
    return {from, to, 0.22 * (bounds.extent(along) + width + height)};  // 0.66 of a cube's side
  from[along] = bounds.low[along];
  to[along] = bounds.high[along];
  return {from, to, equivalent_radius(width, height)};
}

class BoxSolid final : public Solid {
 public:
  BoxSolid(const Vec& from, const Vec& to, int rank) {
    for (int axis = 0; axis < rank; ++axis) {
      bounds.low[axis] = min(from[axis], to[axis]);
      bounds.high[axis] = max(from[axis], to[axis]);
      planes[axis] = {bounds.low[axis], bounds.high[axis]};
    }
    for (int along = rank == 2 ? 2 : 0; along < 3; ++along) {
      for (int corner = 0; corner < 4; ++corner) {
        Edge edge{bounds.low, bounds.high};
        const int a = (along + 1) % 3, b = (along + 2) % 3;
        edge.from[a] = edge.to[a] = planes[a][corner % 2];
        edge.from[b] = edge.to[b] = planes[b][corner / 2];
        edges.push_back(edge);
      }
    }
    wire = wire_within(bounds);
  }

  void chords(int axis, const Vec& point, double slack, std::vector<Chord>& found) const override {
    for (int other = 0; other < 3; ++other) {
      if (other != axis && !within(point[other], bounds.low[other], bounds.high[other], slack)) return;
    }
    found.push_back({bounds.low[axis], bounds.high[axis], unit_vector(axis), unit_vector(axis)});
  }
};

class BallSolid final : public Solid {
 public:
  BallSolid(const Vec& centre, double radius, int rank) : centre_(centre), radius_(radius) {
    wire = rods.emplace_back(Wire{centre, centre, radius});
    for (int axis = 0; axis < rank; ++axis) {
      bounds.low[axis] = centre[axis] - radius;
      bounds.high[axis] = centre[axis] + radius;
      curvature_radius[axis] = radius;
    }
    if (rank == 2) wire->from[2] = -infinity, wire->to[2] = infinity;
    is_ball = true;
  }

  void chords(int axis, const Vec& point, double /*slack*/, std::vector<Chord>& found) const override {
    Vec offset = point - centre_;
    offset[axis] = 0;
    const double square = radius_ * radius_ - dot(offset, offset);
    if (square < 0) return;
    const double half = square_root(square);
    const Vec reach = half * unit_vector(axis);
    found.push_back({centre_[axis] - half, centre_[axis] + half, (1 / radius_) * (offset - reach),
                     (1 / radius_) * (offset + reach)});
  }

 private:
  Vec centre_;
  double radius_;
};

class CylinderSolid final : public Solid {
 public:
  CylinderSolid(const Vec& from, const Vec& to, double radius)
      : from_(from), height_(length(to - from)), radius_(radius) {
    int least = 0;
    for (int axis = 0; axis < 3; ++axis) direction_[axis] = (to[axis] - from[axis]) / height_;
    for (int axis = 0; axis < 3; ++axis) {
      const double reach = radius * square_root(max(0.0, 1 - direction_[axis] * direction_[axis]));
      bounds.low[axis] = min(from[axis], to[axis]) - reach;
      bounds.high[axis] = max(from[axis], to[axis]) + reach;
      if (reach == 0) {
        planes[axis] = {bounds.low[axis], bounds.high[axis]};
      } else {
        curvature_radius[axis] = radius;
      }
      if (abs(direction_[axis]) < abs(direction_[least])) least = axis;
    }
    Vec u = cross(direction_, unit_vector(least));
    u = (1 / length(u)) * u;
    const Vec v = cross(direction_, u);
    for (const Vec& end : {from, to}) {
      for (int eighth = 0; eighth < 8; ++eighth) {
        const Vec out = cosine_of_turns(eighth / 8.0) * u + cosine_of_turns(eighth / 8.0 - 0.25) * v;
        const Vec on_rim = end + radius * out, tangent = (1e-3 * radius) * cross(direction_, out);
        edges.push_back({on_rim - tangent, on_rim + tangent});
      }
    }
    rods.push_back({from, to, radius});
    wire = height_ > 2 * radius ? Wire{from, to, radius} : wire_within(bounds);
  }

  void chords(int axis, const Vec& point, double slack, std::vector<Chord>& found) const override {
    Vec start = point - from_;
    start[axis] = 0;
    const double height = dot(start, direction_), climb = direction_[axis];
    const Vec offset = start - height * direction_, drift = unit_vector(axis) - climb * direction_;
    Chord chord{-infinity, infinity, direction_, direction_};
    if (climb != 0) {
      chord.low = min(-height / climb, (height_ - height) / climb);
      chord.high = max(-height / climb, (height_ - height) / climb);
    } else if (!within(height, 0, height_, slack)) {
      return;
    }
    const double speed = dot(drift, drift), nearest = speed > 0 ? -dot(offset, drift) / speed : 0;
    const Vec miss = offset + nearest * drift;
    const double square = radius_ * radius_ - dot(miss, miss);
    if (square < 0) return;
    if (speed > 0) {
      const double half = square_root(square / speed);
      if (nearest - half > chord.low)
        chord.low = nearest - half, chord.low_normal = (1 / radius_) * (miss - half * drift);
      if (nearest + half < chord.high)
        chord.high = nearest + half, chord.high_normal = (1 / radius_) * (miss + half * drift);
    }
    if (chord.low > chord.high) return;
    chord.low += from_[axis];
    chord.high += from_[axis];
    found.push_back(chord);
  }

 private:
  Vec from_, direction_{};
  double height_, radius_;
};

/// Twice the signed area of a triangle in x and y.
double turn(const Vec& a, const Vec& b, const Vec& c) { return cross(b - a, c - a)[2]; }

bool sides_meet(const Vec& a, const Vec& b, const Vec& c, const Vec& d) {
  for (int axis = 0; axis < 2; ++axis) {
    if (max(a[axis], b[axis]) < min(c[axis], d[axis]) || max(c[axis], d[axis]) < min(a[axis], b[axis]))
      return false;
  }
  const auto straddles = [](double p, double q) { return !(p > 0 && q > 0) && !(p < 0 && q < 0); };
  return straddles(turn(a, b, c), turn(a, b, d)) && straddles(turn(c, d, a), turn(c, d, b));
}

/// Sweeps the sides from left to right.
void check_simple(const std::string& item, const std::vector<Vec>& ring) {
  const Index count = std::ssize(ring);
  const auto end_of = [&](Index side) { return ring[(side + 1) % count]; };
  const auto left_of = [&](Index side) { return min(ring[side][0], end_of(side)[0]); };
  std::vector<Index> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, left_of);
  for (Index i = 0; i < count; ++i) {
    const Index a = order[i];
    for (Index j = i + 1; j < count && left_of(order[j]) <= max(ring[a][0], end_of(a)[0]); ++j) {
      const Index b = order[j];
      if ((a + 1) % count == b || (b + 1) % count == a || !sides_meet(ring[a], end_of(a), ring[b], end_of(b)))
        continue;
      bad_value(operation, "the polygon of ", item, " crosses itself: its sides from (", ring[a][0], ", ",
                ring[a][1], ") and from (", ring[b][0], ", ", ring[b][1],
                ") meet; list the vertices in order round the outline");
    }
  }
}

class PolygonSolid final : public Solid {
 public:
  PolygonSolid(std::vector<Vec> vertices, double bottom, double top) : ring_(std::move(vertices)) {
    bounds = {{infinity, infinity, bottom}, {-infinity, -infinity, top}};
    const Index count = std::ssize(ring_);
    double area = 0, perimeter = 0;
    bool slants = false;
    for (Index i = 0; i < count; ++i) {
      const Vec &here = ring_[i], &next = ring_[(i + 1) % count];
      const Vec in = here - ring_[(i + count - 1) % count], out = next - here;
      // A gentler bend is taken for part of a curve.
      const bool sharp = dot(in, out) < 0.9 * length(in) * length(out);
      for (int axis = 0; axis < 2; ++axis) {
        bounds.low[axis] = min(bounds.low[axis], here[axis]);
        bounds.high[axis] = max(bounds.high[axis], here[axis]);
        if (sharp || out[axis] == 0) planes[axis].push_back(here[axis]);
      }
      if (sharp) edges.push_back({{here[0], here[1], bottom}, {here[0], here[1], top}});
      for (const double z : {bottom, top}) {
        if (is_finite(z) && i % (count / 32 + 1) == 0)
          edges.push_back({{here[0], here[1], z}, {next[0], next[1], z}});
      }
      if (count <= 64) rods.push_back({here, next, 0});
      slants = slants || (out[0] != 0 && out[1] != 0);
      area += turn(ring_[0], here, next) / 2;
      perimeter += length(out);
    }
    for (int axis = 0; axis < 2; ++axis) {
      std::ranges::sort(planes[axis]);
      if (slants)
        curvature_radius[axis] = max(2 * abs(area) / perimeter, max(bounds.extent(0), bounds.extent(1)) / 6);
    }
    if (is_finite(bottom)) planes[2] = {bottom, top};
    wire = wire_within(bounds);
    if (wire->from[2] != wire->to[2]) wire->radius = max(perimeter / 8, square_root(abs(area) / pi));
  }

  void chords(int axis, const Vec& point, double slack, std::vector<Chord>& found) const override {
    if (axis == 2) {
      std::vector<Chord> across;
      in_plane(0, point[1], slack, across);
      if (std::ranges::any_of(across, [&](const Chord& c) { return within(point[0], c.low, c.high, slack); }))
        found.push_back({bounds.low[2], bounds.high[2], unit_vector(2), unit_vector(2)});
    } else if (within(point[2], bounds.low[2], bounds.high[2], slack)) {
      in_plane(axis, point[1 - axis], slack, found);
    }
  }

 private:
  /// By the even-odd rule, with vertices within `reach` of the line counted as above it or below it.
  std::vector<Chord> crossings(int axis, double level, double reach, bool as_above) const {
    const int other = 1 - axis;
    const auto above = [&](const Vec& v) {
      return abs(v[other] - level) <= reach ? as_above : v[other] > level;
    };
    std::vector<std::pair<double, Vec>> met;
    const Vec* a = &ring_.back();
    for (const Vec& b : ring_) {
      if (above(*a) != above(b)) {
        const Vec &from = above(b) ? *a : b, side = (above(b) ? b : *a) - from;
        const double part = std::clamp((level - from[other]) / side[other], 0.0, 1.0);
        met.emplace_back(from[axis] + part * side[axis], (1 / length(side)) * Vec{side[1], -side[0], 0});
      }
      a = &b;
    }
    std::ranges::sort(met);
    std::vector<Chord> inside;
    for (std::size_t i = 0; i + 1 < met.size(); i += 2)
      inside.push_back({met[i].first, met[i + 1].first, met[i].second, met[i + 1].second});
    return inside;
  }

  /// A line through vertices is inside where it would be if moved either way or, with a negative slack, both.
  void in_plane(int axis, double level, double slack, std::vector<Chord>& found) const {
    if (!within(level, bounds.low[1 - axis], bounds.high[1 - axis], slack)) return;
    const auto under = crossings(axis, level, abs(slack), true),
               over = crossings(axis, level, abs(slack), false);
    if (slack >= 0) {
      found.insert(found.end(), under.begin(), under.end());
      found.insert(found.end(), over.begin(), over.end());
      if (bounds.extent(1 - axis) == 0)
        found.push_back({bounds.low[axis], bounds.high[axis], unit_vector(axis), unit_vector(axis)});
      return;
    }
    for (const Chord& common : overlaps(under, over)) found.push_back(common);
  }

  std::vector<Vec> ring_;
};

}  // namespace

std::vector<Chord> overlaps(const std::vector<Chord>& first, const std::vector<Chord>& second) {
  std::vector<Chord> found;
  for (const Chord& a : first) {
    for (const Chord& b : second) {
      const Chord &late = a.low > b.low ? a : b, &early = a.high < b.high ? a : b;
      if (late.low < early.high) found.push_back({late.low, early.high, late.low_normal, early.high_normal});
    }
  }
  return found;
}

Vec checked_point(const std::string& item, const char* key, const Point& point, int rank) {
  if (std::ssize(point) != rank)
    bad_value(operation, key, " of ", item, " has ", point.size(), " numbers; give one for each of ", rank,
              " axes");
  Vec checked{};
  for (int axis = 0; axis < rank; ++axis) {
    if (!is_finite(point[axis]))
      bad_value(operation, key, " of ", item, " holds ", point[axis], "; it must be finite");
    checked[axis] = point[axis];
  }
  return checked;
}

std::unique_ptr<Solid> make_solid(const std::string& item, const Box& box, const Frame& frame) {
  const Vec from = checked_point(item, "the first corner", box.from, frame.rank);
  return std::make_unique<BoxSolid>(from, checked_point(item, "the second corner", box.to, frame.rank),
                                    frame.rank);
}

std::unique_ptr<Solid> make_solid(const std::string& item, const Ball& ball, const Frame& frame) {
  check_radius(item, ball.radius);
  return std::make_unique<BallSolid>(checked_point(item, "the centre", ball.centre, frame.rank), ball.radius,
                                     frame.rank);
}

std::unique_ptr<Solid> make_solid(const std::string& item, const Cylinder& cylinder, const Frame& frame) {
  if (frame.rank != 3) bad_value(operation, item, " is a cylinder in 2D; use a disc or a rectangle");
  check_radius(item, cylinder.radius);
  const Vec from = checked_point(item, "the first end", cylinder.from, 3);
  const Vec to = checked_point(item, "the second end", cylinder.to, 3);
  if (!(length(to - from) > 0))
    bad_value(operation, "the cylinder of ", item, " has no length; move one of its ends");
  return std::make_unique<CylinderSolid>(from, to, cylinder.radius);
}

std::unique_ptr<Solid> make_solid(const std::string& item, const Polygon& polygon, const Frame& frame) {
  std::vector<Vec> ring;
  for (const auto& [x, y] : polygon.vertices) {
    Vec vertex = checked_point(item, "a vertex", {x, y}, 2);
    // A side that misses an axis only by rounding follows it.
    for (int axis = 0; axis < 2 && !ring.empty(); ++axis) {
      for (const Vec& neighbour : {ring.front(), ring.back()}) {
        if (abs(vertex[axis] - neighbour[axis]) <= 1e-13 * length(vertex)) vertex[axis] = neighbour[axis];
      }
    }
    if (ring.empty() || vertex != ring.back()) ring.push_back(vertex);
  }
  if (ring.size() > 1 && ring.front() == ring.back()) ring.pop_back();
  if (ring.size() < 2)
    bad_value(operation, "the polygon of ", item, " has ", ring.size(),
              " different vertices; give 3 or more, or 2 for a plate");
  check_simple(item, ring);
  if (!polygon.z) return std::make_unique<PolygonSolid>(std::move(ring), -infinity, infinity);
  if (frame.rank != 3) bad_value(operation, "the polygon of ", item, " has z in 2D; leave that out");
  const Vec z = checked_point(item, "z", {(*polygon.z)[0], (*polygon.z)[1]}, 2);
  return std::make_unique<PolygonSolid>(std::move(ring), min(z[0], z[1]), max(z[0], z[1]));
}

}  // namespace twinkern::electrostatics

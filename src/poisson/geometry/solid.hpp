/// Shapes as the grid sees them: by where a line along an axis runs inside them.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/numbers.hpp"
#include "twinkern/electrostatics.hpp"

namespace twinkern::electrostatics {

constexpr const char* operation = "electrostatics";

/// x, y and z. In 2D z is 0, and every solid is endless along it.
using Vec = std::array<double, 3>;

inline Vec operator+(const Vec& a, const Vec& b) { return {a[0] + b[0], a[1] + b[1], a[2] + b[2]}; }
inline Vec operator-(const Vec& a, const Vec& b) { return {a[0] - b[0], a[1] - b[1], a[2] - b[2]}; }
inline Vec operator*(double a, const Vec& b) { return {a * b[0], a * b[1], a * b[2]}; }
inline double dot(const Vec& a, const Vec& b) { return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]; }
inline double length(const Vec& a) { return square_root(dot(a, a)); }
inline Vec cross(const Vec& a, const Vec& b) {
  return {a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]};
}
inline Vec unit_vector(int axis) {
  return {axis == 0 ? 1.0 : 0.0, axis == 1 ? 1.0 : 0.0, axis == 2 ? 1.0 : 0.0};
}

struct Bounds {
  Vec low = {-infinity, -infinity, -infinity}, high = {infinity, infinity, infinity};

  double extent(int axis) const { return high[axis] - low[axis]; }
  bool meets(const Bounds& other, int rank, double slack) const {
    for (int axis = 0; axis < rank; ++axis) {
      if (other.high[axis] < low[axis] - slack || other.low[axis] > high[axis] + slack) return false;
    }
    return true;
  }
};

/// A closed stretch of a line, with the surface's unit normal, of either sign, at each end.
struct Chord {
  double low, high;
  Vec low_normal, high_normal;
};

/// The stretches that are in a chord of each list.
std::vector<Chord> overlaps(const std::vector<Chord>& first, const std::vector<Chord>& second);

/// A straight piece of a sharp edge. In 2D it runs along z.
struct Edge {
  Vec from, to;
};

/// The round wire with the same capacitance as a solid, seen from afar. With no length it is a sphere.
struct Wire {
  Vec from, to;
  double radius;
};

class Solid {
 public:
  Solid() = default;
  Solid(const Solid&) = delete;
  Solid& operator=(const Solid&) = delete;
  virtual ~Solid() = default;

  /// Appends, in any order, the chords of the line through `point` along `axis`. A line within `slack` of a
  /// flat side runs inside; with a negative slack, outside.
  virtual void chords(int axis, const Vec& point, double slack, std::vector<Chord>& found) const = 0;

  Bounds bounds;
  std::optional<Bounds> outline;              ///< The bounds of its surface, if they are tighter.
  std::array<std::vector<double>, 3> planes;  ///< Sorted places of flat sides and corners, for grid lines.
  std::vector<Edge> edges;
  /// Along each axis, the length over which curved or slanting sides must be resolved.
  Vec curvature_radius = {infinity, infinity, infinity};
  std::optional<Wire> wire;
  /// The axis of a round solid or, with no radius and at z = 0, the sides of a polygon that has few.
  std::vector<Wire> rods;
  bool is_ball = false;
  bool is_sampled = false;  ///< An array over the box, which repeats with it.
  bool is_stepped = false;  ///< A mask with corners.
};

/// What a shape needs to know of the box.
struct Frame {
  int rank = 2;
  Bounds box;
  std::array<bool, 3> periodic = {};
  bool cells = false;  ///< Arrays lie on cells, not on nodes.
};

/// Refuses a list that is not one finite number for each axis.
Vec checked_point(const std::string& item, const char* key, const Point& point, int rank);

// `item` names the shape in messages.
std::unique_ptr<Solid> make_solid(const std::string& item, const Box& box, const Frame& frame);
std::unique_ptr<Solid> make_solid(const std::string& item, const Ball& ball, const Frame& frame);
std::unique_ptr<Solid> make_solid(const std::string& item, const Cylinder& cylinder, const Frame& frame);
std::unique_ptr<Solid> make_solid(const std::string& item, const Polygon& polygon, const Frame& frame);

/// `corners` holds x, y and z of the three of each triangle.
std::unique_ptr<Solid> make_surface(const std::string& item, const std::vector<double>& corners,
                                    const Frame& frame);

/// An array on the host, with x fastest.
struct Samples {
  std::array<Index, 3> counts = {1, 1, 1};
  std::vector<double> values;
};

std::unique_ptr<Solid> make_distance(const std::string& item, Samples samples, const Frame& frame);
/// Each marked point fills its cell or, with `through_points`, the surface runs through the outermost ones.
std::unique_ptr<Solid> make_mask(const Samples& samples, const Frame& frame, bool through_points);

}  // namespace twinkern::electrostatics

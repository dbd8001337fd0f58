/// A few stars that are close together, seen as nested two-body orbits.
#pragma once

#include <vector>

#include "nbody/dual.hpp"

namespace twinkern::jobs::nbody::cluster {

using Vec = Vector<double>;

constexpr int most_members = 12;

struct Point {
  double gm;  ///< G times the mass.
  Vec x, v;
};

/// Of two points, at least one of which has mass.
Point centre_of_mass(const Point& a, const Point& b);

struct Member : Point {
  Index place;
};

/// In the order of their places, about their centre of mass.
using Members = std::vector<Member>;

/// Moves the members' centre of mass to the origin, and returns where it was.
Point centre(Members& members);

/// The Kepler orbit that one point has round another at this moment.
struct TwoBody {
  TwoBody() = default;
  TwoBody(const Point& a, const Point& b);

  bool is_bound() const { return binding > 0; }
  /// The magnitude of the semi-major axis.
  double axis() const { return gm / abs(binding); }
  double eccentricity() const { return square_root(max(1 - momentum_squared / gm * (binding / gm), 0.0)); }
  double pericentre() const { return momentum_squared / (gm * (1 + eccentricity())); }
  double apocentre() const { return is_bound() ? axis() * (1 + eccentricity()) : infinity; }
  /// The shorter, roughly, of the fly-by time and the free-fall time.
  double time_scale() const { return distance / square_root(speed_squared + gm / distance); }

  double gm = 0, distance = 0, speed_squared = 0;
  double binding = 0;           ///< 2 gm / r - v^2.
  double momentum_squared = 0;  ///< |x cross v|^2.
  bool recedes = false;
};

/// A point that stands for one star or several.
struct Clump : Point {
  double extent = 0;  ///< About the greatest distance between its stars, now or soon.
};

Clump join(const Clump& a, const Clump& b);

/// The binary tree that comes of joining the two nearest clumps until one is left.
struct Hierarchy {
  struct Node : Clump {
    int children[2] = {-1, -1};
    int parent = -1;
    TwoBody orbit;  ///< Of the children round each other.
  };

  explicit Hierarchy(const Members& members);

  const Node& root() const { return nodes.back(); }
  const Node& child(const Node& node, int side) const { return nodes[node.children[side]]; }
  bool descends(int node, int ancestor) const;

  std::vector<Node> nodes;  ///< The members come first.
};

/// The cube of the distance within which a body's tidal force exceeds `least_tide` times the internal force
/// of a group of this size. A light body counts as half the group's mass, since the group perturbs it in
/// turn.
TWINKERN_SHARED double tidal_reach_cubed(double size, double gm, double other_gm, double least_tide) {
  return size * size * size * (1 / least_tide) * max(other_gm * (1 / gm), 0.5);
}

}  // namespace twinkern::jobs::nbody::cluster

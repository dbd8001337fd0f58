/// Subgrid models: point charges, and conductors that are too thin for cut links.
///
/// A wire's charge q is shared among the corners of its cell with bilinear weights w. The grid's own Green's
/// function G then gives corner i the potential q sum_j w_j G_ij, and the wire itself has that of a line
/// charge at its radius. The tie between them is w_i q over the difference (Peaceman, SPE Journal 18, 1978,
/// for a wire on a point). A small sphere is treated alike.
#include <algorithm>
#include <numbers>

#include "base/elementary.hpp"
#include "poisson/geometry/network.hpp"

namespace twinkern::electrostatics {
namespace {

double logarithm(double x) { return binary_logarithm(x) * std::numbers::ln2; }

/// The corners of the cell round a point, across some axes.
struct Cell {
  Cell(const Mesh& mesh, const Vec& point, const std::vector<int>& across, Index first_node)
      : corners(1 << across.size()) {
    weights.fill(1);
    nodes.fill(first_node);
    for (std::size_t bit = 0; bit < across.size(); ++bit) {
      const int axis = across[bit];
      const Ruler& ruler = mesh.axes[axis];
      const Ruler::Bracket around = ruler.bracket(point[axis]);
      const Index i = around.index[0];
      sides[bit] = around.width() > 0 ? around.width() : ruler.edges[i + 1] - ruler.edges[i];
      for (int corner = 0; corner < corners; ++corner) {
        weights[corner] *= around.weight(corner >> bit & 1, point[axis]);
        nodes[corner] += around.index[corner >> bit & 1] * mesh.stride(axis);
      }
    }
  }

  /// For unit charge and permittivity, how much higher the conductor's potential is than each corner's.
  std::array<double, 8> drops(double radius) const {
    std::array<double, 8> green{}, found{};  // By the axes along which two corners differ.
    double own = 0;
    if (corners == 4) {
      const double ratio = sides[0] / sides[1];
      own = logarithm(0.1403649 * length(sides) / radius) / (2 * pi);
      green = {0, -2 * turns_of(1, ratio), -2 * turns_of(ratio, 1), -1 / pi};
    } else {
      const double side = (sides[0] + sides[1] + sides[2]) / 3;
      own = 1 / (4 * pi * radius);
      green = {0.252731, 0.086064, 0.086064, 0.055191, 0.086064, 0.055191, 0.055191, 0.043578};
      for (double& value : green) value /= side;
    }
    for (int i = 0; i < corners; ++i) {
      found[i] = own;
      for (int j = 0; j < corners; ++j) found[i] -= weights[j] * green[i ^ j];
    }
    return found;
  }

  /// Whether the conductor stays clear of every corner that shares its charge.
  bool suits(double radius) const {
    const auto drop = drops(radius);
    const double least = corners == 4 ? 0.01 : 0.003 / sides[0];
    for (int i = 0; i < corners; ++i) {
      if (weights[i] > 1e-6 && drop[i] < least) return false;
    }
    return true;
  }

  int corners;
  Vec sides{};
  std::array<double, 8> weights{};
  std::array<Index, 8> nodes{};
};

/// A body's wire, with the axis that it most nearly follows.
struct Rod {
  Rod(const Scene& scene, const Wire& wire, const Vec& shift)
      : from(wire.from + shift), to(wire.to + shift), radius(wire.radius) {
    if (!is_finite(from[2]))
      from[2] = scene.rank == 2 ? -0.5 : scene.domain.low[2],
      to[2] = scene.rank == 2 ? 0.5 : scene.domain.high[2];
    const Vec run = to - from;
    for (int axis = 0; axis < 3; ++axis) {
      if (abs(run[axis]) > (along < 0 ? 0 : abs(run[along]))) along = axis;
    }
    for (int axis = 0; axis < 3; ++axis) {
      if (axis != along) across.push_back(axis);
    }
    if (along >= 0 && run[along] < 0) std::swap(from, to);
    stretch = along < 0 ? 1 : length(run) / abs(run[along]);
  }

  Vec at(double place) const {
    return from + ((place - from[along]) / (to[along] - from[along])) * (to - from);
  }

  Vec from, to;
  double radius, stretch = 1;
  int along = -1;  ///< None for a sphere.
  std::vector<int> across;
};

Vec clamped(Vec point, const Scene& scene) {
  for (int axis = 0; axis < scene.rank; ++axis)
    point[axis] = std::clamp(point[axis], scene.domain.low[axis], scene.domain.high[axis]);
  return point;
}

/// Shares a charge linearly between the grid points or metal surfaces on either side of it along `axis`, and
/// then recursively along the later axes.
void share(const Scene& scene, const Mesh& mesh, Network& network, const Vec& point, int axis, Index node,
           double charge) {
  if (axis == scene.rank) {
    const int owner = network.owners[node];
    if (owner == no_conductor) network.sources.emplace_back(node, charge);
    if (owner != no_conductor) network.absorbed[owner] += charge;
    return;
  }
  const double x = point[axis];
  Ruler::Bracket around = mesh.axes[axis].bracket(x);
  std::array<int, 2> metal = {no_conductor, no_conductor};
  if (const int side = x < around.place[0] ? 0 : 1; around.width() == 0 && scene.is_wall(axis, side)) {
    around.place[side] = side == 0 ? scene.domain.low[axis] : scene.domain.high[axis];
    metal[side] = scene.wall(axis, side);
  }
  std::vector<Chord> chords;
  for (std::size_t b = 0; b < scene.bodies.size(); ++b) {
    const Body& body = scene.bodies[b];
    if (!body.conducts() || network.modelled[b] != 0 || body.bounds.low[axis] > around.place[1] ||
        body.bounds.high[axis] < around.place[0])
      continue;
    body.chords(axis, point, mesh.slack, chords);
    for (const Chord& chord : chords) {
      if (chord.low <= x && chord.high >= around.place[0])
        around.place[0] = min(chord.high, x), metal[0] = body.conductor;
      if (chord.high >= x && chord.low <= around.place[1])
        around.place[1] = max(chord.low, x), metal[1] = body.conductor;
    }
  }
  for (int side = 0; side < 2; ++side) {
    const double part = charge * around.weight(side, x);
    Vec moved = point;
    moved[axis] = around.place[side];
    if (metal[side] != no_conductor) {
      network.absorbed[metal[side]] += part;
    } else if (part != 0) {
      share(scene, mesh, network, moved, axis + 1, node + around.index[side] * mesh.stride(axis), part);
    }
  }
}

}  // namespace

bool needs_model(const Scene& scene, const Mesh& mesh, const Body& body) {
  if (!body.conducts() || body.outside || !body.solid->wire) return false;
  const Rod rod(scene, *body.solid->wire, body.shifts[0]);
  const Cell cell(mesh, clamped(0.5 * (rod.from + rod.to), scene), rod.across, 0);
  for (std::size_t bit = 0; bit < rod.across.size(); ++bit) {
    const int axis = rod.across[bit];
    if (rod.stretch > 1) {
      if (rod.radius > cell.sides[bit] / 2) return false;
    } else if (body.bounds.extent(axis) >= 1.42 * cell.sides[bit]) {
      return false;
    }
    const auto is_on_grid = [&](double plane) {
      return std::ranges::binary_search(mesh.axes[axis].points, plane + body.shifts[0][axis]);
    };
    const std::vector<double>& planes = body.solid->planes[axis];
    if (body.bounds.extent(axis) > 0 && !planes.empty() && std::ranges::all_of(planes, is_on_grid))
      return false;
  }
  if (scene.axisymmetric && body.bounds.low[0] <= 0) return false;
  return rod.stretch > 1 || cell.suits(rod.radius);
}

std::vector<Contact> tie_filaments(const Scene& scene, const Mesh& mesh, Network& network) {
  std::vector<Contact> contacts;
  Scene around = scene;
  around.bodies.clear();
  for (std::size_t b = 0; b < scene.bodies.size(); ++b) {
    if (network.modelled[b] == 0) around.bodies.push_back(scene.bodies[b]);
  }
  for (std::size_t b = 0; b < scene.bodies.size(); ++b) {
    if (network.modelled[b] == 0) continue;
    const Body& body = scene.bodies[b];
    const Rod rod(scene, *body.solid->wire, body.shifts[0]);
    // `size` is a piece's length, or 1 for a sphere.
    const auto tie = [&](const Vec& point, Index first_node, double size) {
      for (const int axis : rod.across) {
        const bool is_beyond = scene.periodic[axis] ? point[axis] >= scene.domain.high[axis]
                                                    : point[axis] > scene.domain.high[axis];
        if (is_beyond || point[axis] < scene.domain.low[axis]) return;
      }
      const Body* host = around.body_at(point);
      if (host != nullptr && host->conducts())
        return contacts.push_back({host->conductor, body.conductor, point});
      size *= (host != nullptr ? host->permittivity : scene.permittivity) *
              (scene.axisymmetric ? 2 * pi * point[0] : 1);
      // On a face that mirrors it, half is inside.
      for (const int axis : rod.across) {
        if (!scene.periodic[axis] &&
            (point[axis] == scene.domain.low[axis] || point[axis] == scene.domain.high[axis]))
          size /= 2;
      }
      const Cell cell(mesh, point, rod.across, first_node);
      // A slanting wire meets the plane in an ellipse, whose conformal radius is the mean of its half-axes.
      auto drops = cell.drops(rod.radius * (1 + rod.stretch) / 2);
      if (rod.stretch > 1) {
        double mean = 0;
        for (int i = 0; i < cell.corners; ++i) mean += cell.weights[i] * drops[i];
        drops.fill(mean);
        // Rods at four angles had errors of 1% to 10%, the most where a third of a cell in radius.
        network.slanting_wires = {
            0.06, max(network.slanting_wires.finer, min(cell.sides[0], cell.sides[1]) / (2 * rod.radius))};
      }
      const std::size_t first = network.ties.size();
      for (int i = 0; i < cell.corners && size > 0; ++i) {
        if (cell.weights[i] <= 1e-6) continue;
        const double conductance =
            size * cell.weights[i] / (cell.corners == 4 ? max(drops[i], 0.01) : drops[i]);
        const int owner = network.owners[cell.nodes[i]];
        if (owner == no_conductor) network.ties.push_back({cell.nodes[i], body.conductor, conductance});
        if (owner != no_conductor && owner != body.conductor)
          network.bridges.push_back({owner, body.conductor, conductance});
      }
      const double surface = size * (rod.along < 0 ? 4 * pi * rod.radius : 2 * pi) * rod.radius;
      if (size > 0)
        network.filaments.push_back({static_cast<int>(b), first, network.ties.size(), surface, point});
    };
    if (rod.along < 0) {
      tie(rod.from, 0, 1);
      continue;
    }
    const Ruler& ruler = mesh.axes[rod.along];
    for (Index i = 0; i < ruler.size(); ++i) {
      const double low = max(ruler.edges[i], rod.from[rod.along]),
                   high = min(ruler.edges[i + 1], rod.to[rod.along]);
      if (low < high) tie(rod.at((low + high) / 2), i * mesh.stride(rod.along), (high - low) * rod.stretch);
    }
  }
  return contacts;
}

void deposit_charges(const Scene& scene, const Mesh& mesh, Network& network) {
  for (const auto& [at, charge] : scene.charges)
    share(scene, mesh, network, clamped(at, scene), 0, 0, charge);
}

}  // namespace twinkern::electrostatics

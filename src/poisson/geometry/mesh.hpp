/// Tensor-product grids: even ones, and families that are graded towards edges and thin parts.
#pragma once

#include "poisson/geometry/scene.hpp"

namespace twinkern::electrostatics {

/// One axis of a grid.
struct Ruler {
  std::vector<double> points;
  std::vector<double> edges;  ///< Of the points' control volumes: one more than points.
  double period = 0;          ///< Zero unless the axis is periodic.
  std::vector<Index> shown;   ///< The points that the result holds.

  Index size() const { return std::ssize(points); }
  /// Where lines along this axis start and end. A periodic one ends on the image of its first point.
  double start() const { return period > 0 ? points[0] : edges[0]; }
  double end() const { return period > 0 ? points[0] + period : edges.back(); }

  /// The points on either side of a place. Beyond the ends of an axis that is not periodic they are one.
  struct Bracket {
    std::array<Index, 2> index;
    std::array<double, 2> place;

    double width() const { return place[1] - place[0]; }
    double weight(int side, double x) const {
      return width() == 0 ? 1 - side : abs(place[1 - side] - x) / width();
    }
  };
  Bracket bracket(double x) const;
};

struct Mesh {
  std::array<Ruler, 3> axes;  ///< In 2D the last has one point, of unit width.
  bool axisymmetric = false;
  std::optional<Vec> spacing;  ///< If it is even throughout, and has no body on it.
  double slack = 0;            ///< A point so near a surface is on it.

  Index size() const { return axes[0].size() * axes[1].size() * axes[2].size(); }
  Index stride(int axis) const { return axis == 0 ? 1 : axes[0].size() * (axis == 1 ? 1 : axes[1].size()); }
  Index index_along(int axis, Index node) const { return node / stride(axis) % axes[axis].size(); }
  Vec place(Index node) const;
  /// The length of a stretch of an axis or, along r, the area of that ring.
  double measure(int axis, double low, double high) const {
    return (high - low) * (axisymmetric && axis == 0 ? pi * (low + high) : 1);
  }
  double width(int axis, Index i) const {
    return measure(axis, axes[axis].edges[i], axes[axis].edges[i + 1]);
  }
  /// Multilinear, of values that are `step` apart in memory.
  double interpolate(const double* values, const Vec& point, Index step = 1) const;
};

/// Where the link from a point to the next along an axis is, in an array of that axis's links. There are one
/// fewer of them than points along it, unless it is periodic.
inline Index link_index(const Mesh& mesh, int axis, Index node) {
  if (mesh.axes[axis].period > 0) return node;
  const Index stride = mesh.stride(axis);
  return node - node / (stride * mesh.axes[axis].size()) * stride;
}

/// Where the energy is infinite, convergence is judged by the potential at a lattice of probes.
constexpr int probes_per_axis = 4;
inline double probe_place(const Scene& scene, int axis, int i) {
  return scene.box.low[axis] + scene.box.extent(axis) * (i + 0.5) / probes_per_axis;
}

/// With points added beyond open faces and, if that costs little, round thin parts.
Mesh even_mesh(const Scene& scene, const std::vector<Index>& points);

/// Grids that differ only in how many cells each cell of the coarsest is split into along each axis, so that
/// their errors follow a power law.
class GradedMeshes {
 public:
  explicit GradedMeshes(const Scene& scene);

  double points(Index splits) const;
  Mesh mesh(Index splits) const;

  /// An interval between two required grid points. `cells[i]` counts the cells from its start to `places[i]`.
  struct Stretch {
    std::vector<double> places, cells;
  };

 private:
  const Scene& scene_;
  std::array<std::vector<Stretch>, 3> stretches_;
};

}  // namespace twinkern::electrostatics

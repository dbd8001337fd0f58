/// A problem whose equations are a sum of one second difference for each axis and a constant.
///
/// Lengths are in units of the finest spacing, and each equation is divided by the permittivity and its
/// point's volume. Only free points count: nodes on a Dirichlet wall enter through the right side.
#pragma once

#include <array>
#include <string>

#include "poisson/direct/chain.hpp"
#include "poisson/grid/given.hpp"
#include "twinkern/poisson.hpp"

namespace twinkern::jobs::poisson {

/// One of the two ends of an axis.
struct AxisEnd {
  double a = 0, b = 1;  ///< a u + b du/dn = value.
  bool open = false;
  bool holds_nodes = false;
  double weight = 0;  ///< Of the value, on the right side of the nearest free point.
  double constant = 0;
  std::vector<double> values;  ///< In C order; empty if constant.
  Box strides{0, 0, 0};        ///< Of those, in the order of Separation::axes.
  /// The cells that multigrid would add past an open face, outermost first. Empty unless the far end is
  /// grounded. Where the potential does not decay, they give it the same constant as multigrid does, which
  /// the charges and the energy rely on.
  std::vector<ChainNode> beyond;
};

struct SeparateAxis {
  int number = -1;  ///< The caller's, or -1 for the axis that a 2D grid lacks.
  Index points = 1;
  Index first = 0, count = 1;  ///< The free points.
  bool periodic = true, on_nodes = false;
  double spacing = 1;  ///< 0 if graded or radial.
  double length = 1;   ///< The sum of the free points' widths.
  std::array<AxisEnd, 2> ends;
  std::vector<ChainNode> nodes{{1, 0, 0}};

  Chain chain() const { return {nodes.data(), std::ssize(nodes), count}; }
  bool is_open() const { return ends[0].open || ends[1].open; }
};

struct Separation {
  /// The last is transformed first, along the rows of the work array. The others keep the caller's order.
  std::array<SeparateAxis, 3> axes;
  /// 0 or 1: the axis of the tridiagonal systems, or with `convolves` the one that is transformed last.
  int line_axis = 0;
  bool convolves = false;  ///< With the Green's function of two or three open axes.
  bool floating = false;   ///< No potential is prescribed anywhere.
  double screening = 0;
  double source_weight = 1;  ///< Of f, on the right side.
  double volume = 1;
  double least_eigenvalue = 0;  ///< Roughly, and apart from the 0 of a floating problem.
  double face_magnitude = 0;    ///< The sum over the volume of all that the faces add to the right side.
  double greatest_held = 0;     ///< Of the potentials of nodes on walls, in magnitude.

  Index free_points() const { return axes[0].count * axes[1].count * axes[2].count; }
};

inline Complex<double> inverse_of(Complex<double> z) {
  return Complex<double>{z.re, -z.im} * (1 / fma(z.re, z.re, z.im * z.im));
}

/// Per area, from a node to ground through `node` and what lies behind it, with the screening `s`.
Complex<double> admittance_through(const ChainNode& node, Complex<double> behind, Complex<double> s);
/// The same from the last point before an open face, through the cells beyond.
Complex<double> admittance_beyond(const AxisEnd& end, Complex<double> s);

/// Empty if the problem separates. The options are checked already.
std::string why_inseparable(const Shape& shape, const PoissonOptions& options);

/// Checks the values on the faces, and copies them to the host.
Separation separate(Executor& executor, const Shape& shape, const PoissonOptions& options);

}  // namespace twinkern::jobs::poisson

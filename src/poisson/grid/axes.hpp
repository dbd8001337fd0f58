/// The equations for a permittivity of 1, which are a sum of one second difference for each axis.
#pragma once

#include "poisson/grid/lattice.hpp"
#include "twinkern/poisson.hpp"

namespace twinkern::jobs::poisson {

/// One point of an axis, in units of the spacing. Its second difference is
/// low (u_low - u) + high (u_high - u) - sink u.
struct AxisPoint {
  double low = 1, high = 1;
  double sink = 0;    ///< Its weight on walls that lie outside the array.
  double volume = 1;  ///< Times this, the equations are symmetric.
  double free = 1;    ///< 0 on a wall of prescribed potential.
};

struct GridAxis {
  Index n = 1;
  bool periodic = false;
  double coupling = 0;  ///< The factor of its second difference.
  AxisPoint points[slots] = {{0, 0}};

  const AxisPoint& at(Index i) const { return points[slot_of(i, n)]; }
  /// The diagonal entry of an interior point, not yet multiplied by `coupling`.
  double usual_diagonal() const { return n > 1 ? 2 : points[0].sink; }
};

using GridAxes = std::array<GridAxis, 3>;

/// With a coupling of 1.
GridAxis make_axis(Index n, PoissonGrid grid, Boundary::Kind low, Boundary::Kind high);

/// Scales the couplings so that a point in the middle has a diagonal of 1, and returns the factor.
double normalise(GridAxes& axes);

inline Lattice lattice_of(const GridAxes& axes) { return Lattice::of(axes[0].n, axes[1].n, axes[2].n); }

}  // namespace twinkern::jobs::poisson

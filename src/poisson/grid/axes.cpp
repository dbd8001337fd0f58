#include "poisson/grid/axes.hpp"

namespace twinkern::jobs::poisson {

GridAxis make_axis(Index n, PoissonGrid grid, Boundary::Kind low, Boundary::Kind high) {
  GridAxis axis{n, low == Boundary::Kind::periodic, 1, {}};
  if (axis.periodic && n > 1) return axis;
  const auto end = [&](Index i, Boundary::Kind kind, double AxisPoint::*outward, double AxisPoint::*inward) {
    AxisPoint& point = axis.points[slot_of(i, n)];
    const bool held = kind == Boundary::Kind::dirichlet;
    point.*outward = 0;
    if (grid == PoissonGrid::cell || axis.periodic) {
      point.sink += held ? 2 : 0;
    } else {
      point.*inward = 2;
      point.volume = 0.5;
      point.free = held ? 0 : 1;
    }
  };
  end(0, low, &AxisPoint::low, &AxisPoint::high);
  end(n - 1, high, &AxisPoint::high, &AxisPoint::low);
  return axis;
}

double normalise(GridAxes& axes) {
  double diagonal = 0;
  for (const GridAxis& axis : axes) diagonal += axis.coupling * axis.usual_diagonal();
  if (diagonal == 0) return 1;
  for (GridAxis& axis : axes) axis.coupling /= diagonal;
  return 1 / diagonal;
}

}  // namespace twinkern::jobs::poisson

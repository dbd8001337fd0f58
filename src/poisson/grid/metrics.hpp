/// The lengths and areas of finite volumes on a grid that may be graded, radial or continued past open faces.
#pragma once

#include <vector>

#include "base/views.hpp"
#include "twinkern/poisson.hpp"

namespace twinkern::jobs::poisson {

/// One point's control volume along one axis. On a radial axis, width and areas are those of a whole ring.
struct Interval {
  double below = 0, above = 0;  ///< From the point to its two faces.
  double width = 1;
  double low_area = 1, high_area = 1;
};

struct AxisMetric {
  std::vector<Interval> intervals{{}};
  Index first = 0, count = 1;  ///< The caller's points among them. The rest lie beyond open faces.
  bool periodic = true;
};

/// `axis` is one of the caller's. With `continued`, cells that grow outwards follow each open face.
AxisMetric metric_of(const PoissonOptions& options, int axis, const Shape& shape, bool continued);

/// The growing cells past an open face, innermost first. `step` is the last spacing inside the box.
std::vector<Interval> continuation(double step, double distance);
/// The least distance that the cells past an open face cover.
double far_field_distance(const PoissonOptions& options, const Shape& shape);

/// The grid's shape with the cells past its open faces.
Shape continued_shape(const Shape& shape, const PoissonOptions& options);

}  // namespace twinkern::jobs::poisson

#include "poisson/grid/metrics.hpp"

#include <algorithm>
#include <numbers>
#include <numeric>

#include "poisson/arguments.hpp"

namespace twinkern::jobs::poisson {
namespace {

/// In sizes of the box, how far the grid goes on past an open face.
constexpr double far_field = 1e4;

/// Between nodes, or across cells.
std::vector<double> steps_of(const PoissonOptions& options, int axis, Index count) {
  if (is_graded(options, axis)) return options.graded[axis];
  std::vector<double> steps(count_steps(options, axis, count), spacing_of(options, axis));
  return steps;
}

}  // namespace

/// Link lengths and cell widths are alternate samples of one smoothly growing length. That leaves far less
/// error inside the box than widths from midpoint to midpoint would.
std::vector<Interval> continuation(double step, double distance) {
  std::vector<Interval> intervals;
  double growth = 1;
  const auto next = [&] { return step *= growth *= 1.01; };
  for (double reach = 0; reach < distance; reach += step) {
    Interval& interval = intervals.emplace_back();
    interval.below = step / 2;
    interval.width = next();
    interval.above = next() / 2;
  }
  return intervals;
}

double far_field_distance(const PoissonOptions& options, const Shape& shape) {
  double size = 0;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const std::vector<double> steps = steps_of(options, axis, shape[axis]);
    size = max(size, std::accumulate(steps.begin(), steps.end(), 0.0));
  }
  return far_field * size;
}

AxisMetric metric_of(const PoissonOptions& options, int axis, const Shape& shape, bool continued) {
  AxisMetric metric{{}, 0, shape[axis], face_of(options, axis, 0).kind == Boundary::Kind::periodic};
  const std::vector<double> steps = steps_of(options, axis, metric.count);
  const auto goes_on = [&](int side) { return continued && is_open(options, axis, side); };
  std::vector<Interval>& intervals = metric.intervals;
  if (goes_on(0)) {
    intervals = continuation(steps.front(), far_field_distance(options, shape));
    std::ranges::reverse(intervals);
    for (Interval& interval : intervals) std::swap(interval.below, interval.above);
    metric.first = std::ssize(intervals);
  }

  const bool on_nodes = options.grid == PoissonGrid::node;
  const double before_first = metric.periodic ? steps.back() : goes_on(0) ? steps.front() : 0;
  const double after_last = goes_on(1) ? steps.back() : 0;
  for (Index i = 0; i < metric.count; ++i) {
    Interval& interval = intervals.emplace_back();
    interval.above = (i < std::ssize(steps) ? steps[i] : after_last) / 2;
    interval.below = on_nodes ? (i > 0 ? steps[i - 1] : before_first) / 2 : interval.above;
    interval.width = interval.below + interval.above;
  }
  if (goes_on(1))
    std::ranges::copy(continuation(steps.back(), far_field_distance(options, shape)),
                      std::back_inserter(intervals));

  if (axis > 0 || options.coordinates != Coordinates::axisymmetric) return metric;
  double radius = 0;
  for (Interval& interval : intervals) {
    interval.low_area = 2 * std::numbers::pi * radius;
    radius += interval.width;
    interval.high_area = 2 * std::numbers::pi * radius;
    interval.width *= (interval.low_area + interval.high_area) / 2;
  }
  return metric;
}

Shape continued_shape(const Shape& shape, const PoissonOptions& options) {
  Shape whole = shape;
  for (int axis = 0; has_open_faces(options) && axis < std::ssize(shape); ++axis)
    whole[axis] = std::ssize(metric_of(options, axis, shape, true).intervals);
  return whole;
}

}  // namespace twinkern::jobs::poisson

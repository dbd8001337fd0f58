#include "poisson/grid/metrics.hpp"

#include <numbers>
#include <numeric>

#include "poisson/arguments.hpp"

namespace twinkern::jobs::poisson {
namespace {

/// In sizes of the box: cells grow gently up to the first distance, and ever faster up to the second.
constexpr double near_field = 3, far_field = 1e4;

/// Between nodes, or across cells.
std::vector<double> steps_of(const PoissonOptions& options, int axis, Index count) {
  if (is_graded(options, axis)) return options.graded[axis];
  std::vector<double> steps(count_steps(options, axis, count), spacing_of(options, axis));
  return steps;
}

/// The error of a graded grid goes with the square of its growth, so a finer grid grows more slowly.
std::vector<double> growing_steps(double last, double size) {
  double growth = 1 + std::clamp(1.5 * square_root(last / size), 0.04, 0.25);
  std::vector<double> steps;
  for (double reach = 0; reach < far_field * size; reach += last) {
    steps.push_back(last);
    last *= growth;
    if (reach > near_field * size) growth = min(1 + 1.3 * (growth - 1), 4.0);
  }
  return steps;
}

double size_of_box(const PoissonOptions& options, const Shape& shape) {
  double size = 0;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const std::vector<double> steps = steps_of(options, axis, shape[axis]);
    size = max(size, std::accumulate(steps.begin(), steps.end(), 0.0));
  }
  return size;
}

}  // namespace

AxisMetric metric_of(const PoissonOptions& options, int axis, const Shape& shape, bool continued) {
  AxisMetric metric{{}, 0, shape[axis], face_of(options, axis, 0).kind == Boundary::Kind::periodic};
  std::vector<double> steps = steps_of(options, axis, metric.count);
  for (int side = 0; continued && side < 2; ++side) {
    if (face_of(options, axis, side).kind != Boundary::Kind::open) continue;
    const auto more = growing_steps(side == 0 ? steps.front() : steps.back(), size_of_box(options, shape));
    if (side == 0) metric.first = std::ssize(more);
    side == 0 ? steps.insert(steps.begin(), more.rbegin(), more.rend())
              : steps.insert(steps.end(), more.begin(), more.end());
  }

  const bool on_nodes = options.grid == PoissonGrid::node;
  const Index last = std::ssize(steps);
  const bool is_radial = axis == 0 && options.coordinates == Coordinates::axisymmetric;
  double radius = 0;
  for (Index i = 0; i < last + (on_nodes && !metric.periodic ? 1 : 0); ++i) {
    Interval& interval = metric.intervals.emplace_back();
    interval.above = i < last ? steps[i] / 2 : 0;
    interval.below = !on_nodes         ? interval.above
                     : i > 0           ? steps[i - 1] / 2
                     : metric.periodic ? steps.back() / 2
                                       : 0;
    interval.width = interval.below + interval.above;
    if (!is_radial) continue;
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

#include "poisson/direct/sample.hpp"

#include "poisson/direct/lines.hpp"

namespace twinkern::jobs::poisson {
namespace {

/// The index at a `fraction` of an axis. Points at open faces are skipped: their equations reach outside.
Index point_at(const SeparateAxis& axis, double fraction) {
  const Index first = axis.ends[0].open ? 1 : 0, count = axis.count - first - (axis.ends[1].open ? 1 : 0);
  return first + min(static_cast<Index>(fraction * static_cast<double>(count)), count - 1);
}

}  // namespace

std::vector<SamplePoint> choose_sample(const Separation& problem) {
  const auto& axes = problem.axes;
  const Index lines = std::clamp<Index>(axes[0].count * axes[1].count / 64, 3, 16);
  const Index along = min(std::clamp<Index>(problem.free_points() / 256 / lines, 4, 16), axes[2].count);
  // Multiples of an irrational number, less their whole parts, are spread evenly.
  const auto spread = [](Index i, double step) {
    const double multiple = static_cast<double>(i) * step;
    return multiple - round_down(multiple);
  };
  std::vector<SamplePoint> points;
  for (Index line = 0; line < lines; ++line) {
    for (Index i = 0; i < along; ++i) {
      const double x = (static_cast<double>(i) + spread(line, 0.41421356)) / static_cast<double>(along);
      points.push_back({{point_at(axes[0], spread(line, 0.75487767)),
                         point_at(axes[1], spread(line, 0.61803399)), point_at(axes[2], x)}});
    }
  }
  return points;
}

std::vector<std::uint8_t> groups_round(const Separation& problem, const std::vector<SamplePoint>& points) {
  const Index outer = problem.axes[0].count, inner = problem.axes[1].count;
  std::vector<std::uint8_t> groups(ceil_div(outer * inner, lines_per_group));
  for (const SamplePoint& point : points) {
    const Index z = point.i[0], y = point.i[1];
    for (const Index line : {z * inner + y, before(z, outer) * inner + y, after(z, outer) * inner + y,
                             z * inner + before(y, inner), z * inner + after(y, inner)})
      groups[line / lines_per_group] = 1;
  }
  return groups;
}

}  // namespace twinkern::jobs::poisson

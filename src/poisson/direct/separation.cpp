#include "poisson/direct/separation.hpp"

#include <algorithm>

#include "base/errors.hpp"
#include "poisson/arguments.hpp"
#include "poisson/direct/basis.hpp"
#include "poisson/grid/metrics.hpp"
#include "poisson/operator/medium.hpp"

namespace twinkern::jobs::poisson {
namespace {

/// One block of the GPU transforms a line, and must not take long over it.
constexpr Index longest_transform = 1 << 20;

int count_open_faces(const PoissonOptions& options, int axis) {
  return (is_open(options, axis, 0) ? 1 : 0) + (is_open(options, axis, 1) ? 1 : 0);
}

bool has_many_open_axes(const Shape& shape, const PoissonOptions& options) {
  int count = 0;
  for (int axis = 0; axis < std::ssize(shape); ++axis) count += count_open_faces(options, axis) > 0 ? 1 : 0;
  return count > 1;
}

bool is_radial(const PoissonOptions& options, int axis) {
  return axis == 0 && options.coordinates == Coordinates::axisymmetric;
}

/// An array of equal steps counts as uniform spacing.
bool is_uneven(const PoissonOptions& options, int axis) {
  return is_graded(options, axis) &&
         std::ranges::min(options.graded[axis]) < std::ranges::max(options.graded[axis]);
}

/// Why the axis has no fast transform, or null.
const char* why_no_transform(const Shape& shape, const PoissonOptions& options, int axis) {
  if (is_radial(options, axis)) return "is radial";
  if (is_uneven(options, axis)) return "is graded";
  for (int side = 0; side < 2; ++side) {
    if (const Wall wall = wall_of(face_of(options, axis, side)); wall.a != 0 && wall.b != 0)
      return "has a Robin face";
  }
  const int open_faces = count_open_faces(options, axis);
  if (open_faces == 1 || (open_faces == 2 && !has_many_open_axes(shape, options))) return "has an open face";
  return shape[axis] > longest_transform ? "has over 1,048,576 points" : nullptr;
}

std::string why_not_open(const Shape& shape, const PoissonOptions& options, int axis) {
  const std::string name = "axis " + std::to_string(axis);
  if (count_open_faces(options, axis) > 0 && is_radial(options, axis)) return "the radial axis is open";
  if (count_open_faces(options, axis) > 0 && shape[axis] < 3 && is_uneven(options, axis))
    return name + " is open and graded, and has under 3 points";
  if (!has_many_open_axes(shape, options) && count_open_faces(options, axis) > 0) return "";
  for (int side = 0; side < 2; ++side) {
    const Values& values = face_of(options, axis, side).values;
    if (values.array || values.constant != 0)
      return name_of_face(axis, side) + " goes on past an open face, and its value is not 0";
  }
  if (!has_many_open_axes(shape, options)) return "";
  if (count_open_faces(options, axis) == 1) return "several axes are open, and " + name + " at one end only";
  const char* why = why_no_transform(shape, options, axis);
  return why == nullptr ? "" : "several axes are open, and " + name + " " + why;
}

/// The geometry alone, in units of `unit`. An even axis is cut down to its ends and a little of its middle.
AxisMetric short_metric(const Shape& shape, const PoissonOptions& options, int axis, double unit) {
  PoissonOptions scaled{
      .boundary = options.boundary, .grid = options.grid, .coordinates = options.coordinates};
  scaled.spacing = {(is_graded(options, axis) ? options.graded[axis][0] : spacing_of(options, axis)) / unit};
  Shape cut = shape;
  if (is_uneven(options, axis)) {
    scaled.graded.resize(shape.size());
    for (const double step : options.graded[axis]) scaled.graded[axis].push_back(step / unit);
  } else if (!is_radial(options, axis)) {
    cut[axis] = min<Index>(shape[axis], 6);
  }
  return metric_of(scaled, axis, cut, false);
}

SeparateAxis make_axis(const Shape& shape, const PoissonOptions& options, int number, double unit) {
  const AxisMetric metric = short_metric(shape, options, number, unit);
  const std::vector<Interval>& intervals = metric.intervals;
  const Index last = std::ssize(intervals) - 1;
  SeparateAxis axis{number,        shape[number],   0,
                    shape[number], metric.periodic, options.grid == PoissonGrid::node};
  const bool is_even = !is_uneven(options, number) && !is_radial(options, number);
  axis.spacing = is_even ? 2 * intervals[0].above : 0;
  axis.nodes.clear();
  for (Index i = 0; i <= last; ++i) {
    const double length = intervals[i].above + intervals[i == last ? 0 : i + 1].below;
    axis.nodes.push_back(
        {intervals[i].width, i < last || axis.periodic ? intervals[i].high_area / length : 0, 0});
  }
  if (axis.periodic) return axis;

  double inflow[2] = {};
  double sink[2] = {};
  for (int side = 0; side < 2; ++side) {
    const Wall wall = wall_of(face_of(options, number, side));
    const Interval& own = intervals[side * last];
    AxisEnd& end = axis.ends[side] = {wall.a, wall.b, is_open(options, number, side)};
    end.holds_nodes = axis.on_nodes && wall.b == 0;
    const double area = side == 0 ? own.low_area : own.high_area;
    const double length = side == 0 ? own.below : own.above;
    inflow[side] = end.holds_nodes ? axis.nodes[side * (last - 1)].link / wall.a
                                   : area / (wall.b / unit + wall.a * length);
    sink[side] = wall.a * inflow[side];
    // A node on an open face has a whole volume.
    if (end.open && axis.on_nodes) axis.nodes[side * last].width *= 2;
  }
  if (axis.ends[1].holds_nodes) axis.nodes.pop_back(), --axis.count;
  if (axis.ends[0].holds_nodes) axis.nodes.erase(axis.nodes.begin()), --axis.count, axis.first = 1;
  if (axis.count == 0) return axis;
  axis.nodes.back().link = 0;
  for (int side = 0; side < 2; ++side) {
    ChainNode& node = side == 0 ? axis.nodes.front() : axis.nodes.back();
    node.sink += sink[side];
    axis.ends[side].weight = inflow[side] / node.width;
  }
  return axis;
}

/// Tridiagonal systems go along an axis that has no transform, or else along the one whose transform costs
/// the most. Rows of a C array are the quickest to transform, and its planes to eliminate.
int choose_line_axis(const Shape& shape, const PoissonOptions& options,
                     const std::vector<SeparateAxis>& axes) {
  if (has_many_open_axes(shape, options)) return 0;
  int chosen = 0;
  double greatest = 0;
  for (const SeparateAxis& axis : axes) {
    if (why_no_transform(shape, options, axis.number) != nullptr) return axis.number;
    const double cost = transform_cost(axis) - (axis.number == 0                     ? 0
                                                : axis.number + 1 < std::ssize(axes) ? 2
                                                                                     : 12);
    if (axis.number == 0 || cost > greatest) chosen = axis.number, greatest = cost;
  }
  return chosen;
}

void put_in_order(std::vector<SeparateAxis> axes, int line_number, Separation& problem) {
  constexpr Index short_row = 16;
  int row = static_cast<int>(axes.size()) - 1;
  if (row == line_number) --row;
  for (int other = 0; other < std::ssize(axes); ++other) {
    if (other != line_number && axes[row].count < min(short_row, axes[other].count)) row = other;
  }
  problem.axes[2] = std::move(axes[row]);
  axes.erase(axes.begin() + row);
  std::ranges::move(axes, problem.axes.begin() + (axes.size() == 1 ? 1 : 0));
  problem.line_axis = problem.axes[0].number == line_number ? 0 : 1;
}

void take_face(Executor& executor, const Shape& shape, const Values& values, Separation& problem, int along,
               int side) {
  const int number = problem.axes[along].number;
  AxisEnd& end = problem.axes[along].ends[side];
  end.constant = values.constant;
  double peak = abs(end.constant);
  if (values.array) {
    end.values = executor.download_all<double>(*values.array);
    Executor on_host = executor.single_threaded();
    peak = check_finite(on_host, ("boundary, on " + name_of_face(number, side) + ",").c_str(),
                        {end.values.data(), values.array->shape});
  }
  if (end.holds_nodes) problem.greatest_held = max(problem.greatest_held, peak / abs(end.a));
  const Shape strides = row_major_strides(without_axis(shape, number));
  const auto stride = [&](int axis) {
    const int other = problem.axes[axis].number;
    return other < 0 || other == number ? 0 : strides[other - (other > number ? 1 : 0)];
  };
  end.strides = {stride(0), stride(1), stride(2)};
}

double length_of(const SeparateAxis& axis) {
  const auto unstored = static_cast<double>(axis.count - std::ssize(axis.nodes));
  double length = unstored * axis.spacing;
  for (const ChainNode& node : axis.nodes) length += node.width;
  return length;
}

double face_magnitude(const Separation& problem, int along, int side) {
  const SeparateAxis &axis = problem.axes[along], &u = problem.axes[(along + 1) % 3],
                     &v = problem.axes[(along + 2) % 3];
  const AxisEnd& end = axis.ends[side];
  const Index strides[3] = {end.strides.z, end.strides.y, end.strides.x};
  double sum = end.values.empty() ? abs(end.constant) * u.length * v.length : 0;
  for (Index i = 0; !end.values.empty() && i < u.count; ++i) {
    for (Index j = 0; j < v.count; ++j) {
      const Index at = (u.first + i) * strides[(along + 1) % 3] + (v.first + j) * strides[(along + 2) % 3];
      sum += abs(end.values[at]) * u.chain()[i].width * v.chain()[j].width;
    }
  }
  return sum * abs(end.weight) * axis.chain()[side * (axis.count - 1)].width;
}

/// An estimate. The least eigenvalue of one axis is a few times 1 / (length resistance).
double least_eigenvalue(const Separation& problem) {
  double of_grounded = problem.screening;
  double of_others = infinity;
  for (const SeparateAxis& axis : problem.axes) {
    double resistance = static_cast<double>(axis.count - std::ssize(axis.nodes)) * axis.spacing;
    for (const ChainNode& node : axis.nodes) resistance += node.link > 0 ? 1 / node.link : 0;
    double sinks = axis.nodes.front().sink + axis.nodes.back().sink;
    for (const AxisEnd& end : axis.ends) {
      if (!end.open) continue;
      sinks += problem.convolves       ? 1 / resistance
               : problem.screening > 0 ? square_root(problem.screening)
                                       : admittance_beyond(end, {}).re;
    }
    if (sinks > 0) {
      of_grounded += 1 / (axis.length * (resistance / 4 + 1 / sinks));
    } else if (resistance > 0) {
      of_others = min(of_others, 10 / (axis.length * resistance));
    }
  }
  return of_grounded > 0 ? of_grounded : of_others;
}

void continue_axis(SeparateAxis& axis, double distance) {
  for (int side = 0; side < 2; ++side) {
    if (!axis.ends[side].open) continue;
    const double step = axis.chain()[side * (axis.count - 1)].width;
    std::vector<ChainNode>& nodes = axis.ends[side].beyond;
    double inner = step / 2;
    for (const Interval& cell : continuation(step, distance)) {
      nodes.insert(nodes.begin(), {cell.width, 1 / (inner + cell.below), 0});
      inner = cell.above;
    }
    // On a grid of nodes the last one is the ground.
    const double to_ground = axis.on_nodes ? nodes[0].link : 1 / inner;
    if (axis.on_nodes) nodes.erase(nodes.begin());
    nodes[0].sink = to_ground;
  }
}

/// The least and the greatest.
std::pair<double, double> spacing_range(const Shape& shape, const PoissonOptions& options) {
  std::pair range{infinity, 0.0};
  const auto include = [&](double step) { range = {min(range.first, step), max(range.second, step)}; };
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (is_graded(options, axis)) {
      std::ranges::for_each(options.graded[axis], include);
    } else {
      include(spacing_of(options, axis));
    }
  }
  return range;
}

}  // namespace

Complex<double> admittance_through(const ChainNode& node, Complex<double> behind, Complex<double> s) {
  const Complex<double> shunt = fma(s, node.width, behind) + Complex<double>{node.sink, 0};
  return inverse_of(inverse_of(shunt) + Complex<double>{1 / node.link, 0});
}

Complex<double> admittance_beyond(const AxisEnd& end, Complex<double> s) {
  Complex<double> admittance{};
  for (const ChainNode& node : end.beyond) admittance = admittance_through(node, admittance, s);
  return admittance;
}

std::string why_inseparable(const Shape& shape, const PoissonOptions& options) {
  if (options.permittivity.array || !options.face_permittivity.empty()) return "permittivity is an array";
  if (options.screening.array) return "screening is an array";
  if (options.fixed) return "there are electrodes (fixed)";
  if (const auto [least, greatest] = spacing_range(shape, options); greatest > 1e15 * least)
    return "the spacings span a ratio of over 1e15";
  std::string first;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (std::string why = has_open_faces(options) ? why_not_open(shape, options, axis) : ""; !why.empty())
      return why;
    const char* why = why_no_transform(shape, options, axis);
    if (why == nullptr) continue;
    const std::string fault = "axis " + std::to_string(axis) + " " + why;
    if (!first.empty()) return first.append(" and ").append(fault).append(", and only one axis may be such");
    first = fault;
  }
  return "";
}

Separation separate(Executor& executor, const Shape& shape, const PoissonOptions& options) {
  const double unit = spacing_range(shape, options).first;
  Separation problem;
  problem.source_weight = unit * unit / options.permittivity.constant;
  check_source_weight(executor.operation(), problem.source_weight);
  problem.screening = options.screening.constant * problem.source_weight;
  if (!(problem.screening < 0x1p500)) {
    bad_value(executor.operation(), "screening times spacing squared over permittivity is ",
              problem.screening, "; the limit is 1e150, and the potential is f / screening long before that");
  }
  problem.convolves = has_many_open_axes(shape, options);

  std::vector<SeparateAxis> axes(shape.size());
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    axes[axis] = make_axis(shape, options, axis, unit);
    axes[axis].length = length_of(axes[axis]);
  }
  const int line_number = choose_line_axis(shape, options, axes);
  put_in_order(std::move(axes), line_number, problem);

  problem.floating = problem.screening == 0 && !has_open_faces(options);
  for (int along = 0; along < 3; ++along) {
    const SeparateAxis& axis = problem.axes[along];
    problem.volume *= axis.length;
    for (int side = 0; side < 2 && !axis.periodic; ++side) {
      take_face(executor, shape, face_of(options, axis.number, side).values, problem, along, side);
      problem.floating = problem.floating && axis.ends[side].a == 0;
      if (problem.free_points() > 0) problem.face_magnitude += face_magnitude(problem, along, side);
    }
  }
  if (has_open_faces(options) && is_grounded_far_away(shape, options)) {
    for (SeparateAxis& axis : problem.axes) continue_axis(axis, far_field_distance(options, shape) / unit);
  }
  if (problem.free_points() > 0) problem.least_eigenvalue = least_eigenvalue(problem);
  return problem;
}

}  // namespace twinkern::jobs::poisson

/// The field from differences along links, which never reach across a conductor or into another dielectric.
///
/// A link's difference is the slope at the face between two control volumes. That holds for a cut link too,
/// since its flux is what leaves through that face. Slopes are interpolated from there to the points and, by
/// a parabola, to the conductors' surfaces.
#include "poisson/geometry/field.hpp"

#include <algorithm>

namespace twinkern::electrostatics {
namespace {

struct Slope {
  double place = 0, value = 0;
  double permittivity = not_a_number;  ///< In series.
  bool uniform = false;                ///< It passes through one material.
  double cosine = 1;                   ///< The least between the line and the normal of an interface.
  double weakest = infinity;           ///< The least permittivity above zero.
};

/// The field where a line meets a conductor.
struct Sample {
  Index node;  ///< The point nearest to it.
  Vec at, outwards;
  int conductor;
  double slope, cosine;  ///< Along the line, away from the conductor, and of the line with the normal.
  double permittivity;
};

/// The field where a line meets an interface, extrapolated as E(node) + beyond (E(node) - E(behind)).
struct InterfaceSample {
  Index node, behind;
  double beyond;
  Vec at;
};

/// Where a line passes through a slanting layer that is under a cell and a half thick.
struct Sheet {
  Index node;  ///< The last before it.
  Vec normal;
  double excess;  ///< Of its permittivity over that round it, times the volume that this line stands for.
  double gain;    ///< Of the normal field in it over that at the point.
  double finer;
};

/// Lagrange extrapolation to x from at most `most` slopes, taken from `first` on in the direction `step` for
/// as long as they lie in one material.
double extrapolate(const std::vector<Slope>& slopes, const std::vector<Stop>& stops, Index first, int step,
                   int most, double x) {
  int count = 1;
  for (; count < most; ++count) {
    const Index next = first + count * step;
    if (next < 0 || next >= std::ssize(slopes) || stops[min(next, next - step)].node < 0) break;
    if (!slopes[first].uniform || !slopes[next].uniform ||
        slopes[next].permittivity != slopes[first].permittivity)
      break;
  }
  double sum = 0;
  for (int i = 0; i < count; ++i) {
    const Slope& known = slopes[first + i * step];
    double term = known.value;
    for (int j = 0; j < count; ++j) {
      if (j != i)
        term *= (x - slopes[first + j * step].place) / (known.place - slopes[first + j * step].place);
    }
    sum += term;
  }
  return sum;
}

/// Slope i lies before stop i; the first and the last are those at the faces.
std::vector<Slope> slopes_along(const Scene& scene, const Mesh& mesh, int axis,
                                const std::vector<Stop>& stops, const std::vector<Layer>& layers,
                                const State& state) {
  const Ruler& ruler = mesh.axes[axis];
  const auto potential = [&](const Stop& stop) {
    return stop.node >= 0 ? state.u[stop.node] : state.potentials[stop.conductor];
  };
  std::vector<Interval> intervals;
  for (std::size_t i = 1; i < stops.size(); ++i)
    intervals.push_back({stops[i - 1].high + mesh.slack, stops[i].low - mesh.slack});
  std::vector<double> means;
  in_series(layers, intervals, false, means);
  std::vector<Slope> slopes(stops.size() + 1);
  std::size_t layer = 0, edge = 0;
  for (std::size_t i = 1; i < stops.size(); ++i) {
    const Stop &a = stops[i - 1], &b = stops[i];
    const auto [low, high] = intervals[i - 1];
    if (a.node < 0 && b.node < 0 && b.low - a.high <= mesh.slack) continue;
    while (layers[layer].end <= low) ++layer;
    Slope& slope = slopes[i];
    slope.uniform = true;
    for (std::size_t j = layer;; ++j) {
      if (layers[j].permittivity > 0) slope.weakest = min(slope.weakest, layers[j].permittivity);
      if (layers[j].end >= high) break;
      if (layers[j + 1].permittivity != layers[j].permittivity)
        slope.uniform = false, slope.cosine = min(slope.cosine, abs(layers[j].normal[axis]));
    }
    const double middle = (a.high + b.low) / 2;
    while (edge < ruler.points.size() && ruler.points[edge] < middle) ++edge;
    slope.place = ruler.edges[edge];
    slope.value = (potential(b) - potential(a)) / (b.low - a.high);
    slope.permittivity =
        slope.uniform && layers[layer].permittivity >= 0 ? layers[layer].permittivity : means[i - 1];
  }
  if (stops.size() < 2) return slopes;
  for (int side = 0; side < 2; ++side) {
    Slope& beyond = side == 0 ? slopes.front() : slopes.back();
    const Face& face = scene.faces[axis][side];
    if ((side == 0 ? stops.front() : stops.back()).node < 0) continue;
    if (face.kind == Face::Kind::periodic) {
      beyond = slopes[side == 0 ? stops.size() - 1 : 1];
      beyond.place += side == 0 ? -ruler.period : ruler.period;
    } else if (face.kind == Face::Kind::derivative) {
      beyond = slopes[side == 0 ? 1 : stops.size() - 1];
      beyond.place = side == 0 ? ruler.start() : ruler.end();
      beyond.value = side == 0 ? -face.value : face.value;
    }
  }
  return slopes;
}

/// At stop i, where the permittivity is `own`.
double slope_at_point(const std::vector<Slope>& slopes, const std::vector<Stop>& stops, Index i, double own) {
  const Slope &before = slopes[i], &after = slopes[i + 1];
  const double x = stops[i].low;
  const auto is_alike = [&](const Slope& slope) { return slope.uniform && slope.permittivity == own; };
  if (is_alike(before) && is_alike(after))
    return before.value + (after.value - before.value) * ((x - before.place) / (after.place - before.place));
  if (is_alike(before)) return extrapolate(slopes, stops, i, -1, 2, x);
  if (is_alike(after)) return extrapolate(slopes, stops, i + 1, 1, 2, x);
  const Slope& only = is_nan(after.permittivity) ? before : after;
  if (!(own > 0) || is_nan(only.permittivity)) return 0;
  // The flux is continuous across an interface, and the slope along one.
  return only.cosine > 0.7 ? only.value * only.permittivity / own : (before.value + after.value) / 2;
}

void raise_peak(Field& field, double value, const Vec& at) {
  if (value > field.peak) field.peak = value, field.peak_at = at;
}

/// The errors of cut links alternate in sign along a curved surface, so the normal field there is fitted to
/// the slopes of all lines within a few cells, by weighted least squares.
double normal_field(const Mesh& mesh, int rank, const std::vector<Sample>& samples, const Sample& centre) {
  constexpr double radius = 2.5;  // cells
  constexpr Index reach = 3;
  Vec cell{1, 1, 1};
  std::array<Index, 3> first{}, last{};
  for (int axis = 0; axis < rank; ++axis) {
    const Ruler& ruler = mesh.axes[axis];
    const Index i = mesh.index_along(axis, centre.node);
    first[axis] = max<Index>(i - reach, 0);
    last[axis] = min(i + reach, ruler.size() - 1);
    cell[axis] = (ruler.points[last[axis]] - ruler.points[first[axis]]) /
                 static_cast<double>(last[axis] - first[axis]);
  }
  double sum = 0, weights = 0;
  for (Index k = first[2]; k <= last[2]; ++k) {
    for (Index j = first[1]; j <= last[1]; ++j) {
      const Index row = k * mesh.stride(2) + j * mesh.stride(1);
      auto near = std::ranges::lower_bound(samples, row + first[0], {}, &Sample::node);
      for (; near != samples.end() && near->node <= row + last[0]; ++near) {
        if (near->conductor != centre.conductor || near->permittivity != centre.permittivity ||
            dot(near->outwards, centre.outwards) < 0.5)
          continue;
        Vec apart = near->at - centre.at;
        for (int axis = 0; axis < rank; ++axis) apart[axis] /= radius * cell[axis];
        const double bell = max(0.0, 1 - dot(apart, apart)), weight = bell * bell * near->cosine;
        sum += weight * near->slope;
        weights += weight * near->cosine;
      }
    }
  }
  return abs(sum / weights);
}

void add_surface_peaks(const Mesh& mesh, int rank, std::vector<Sample> samples, Field& field) {
  std::ranges::stable_sort(samples, {}, &Sample::node);
  for (const Sample& sample : samples) {
    const double own = abs(sample.slope) / sample.cosine;
    if (sample.cosine > 0.57 && own > 0.95 * field.peak)
      raise_peak(field, normal_field(mesh, rank, samples, sample), sample.at);
  }
}

/// From each side towards the interfaces that a line meets squarely enough.
void add_interface_samples(const std::vector<Stop>& stops, const std::vector<Slope>& slopes,
                           const std::vector<Layer>& layers, int axis, Vec at, double slack,
                           std::vector<InterfaceSample>& on_interfaces) {
  for (std::size_t j = 0; j + 1 < layers.size(); ++j) {
    const double below = layers[j].permittivity, above = layers[j + 1].permittivity;
    if (below == above || min(below, above) < 0 || abs(layers[j].normal[axis]) < 0.57) continue;
    at[axis] = layers[j].end;
    for (const int step : {-1, 1}) {
      const Index near = std::ranges::lower_bound(stops, at[axis] + 2 * step * slack, {}, &Stop::low) -
                         stops.begin() - (step < 0 ? 1 : 0);
      const Index far = near + step;
      if (min(near, far) < 0 || max(near, far) >= std::ssize(stops) || stops[near].node < 0 ||
          stops[far].node < 0)
        continue;
      const Slope& between = slopes[max(near, far)];
      if (between.uniform && between.permittivity > 0 && between.permittivity == (step < 0 ? below : above))
        on_interfaces.push_back({stops[near].node, stops[far].node,
                                 (at[axis] - stops[near].low) / (stops[near].low - stops[far].low), at});
    }
  }
}

void add_sheets(const Mesh& mesh, int rank, int axis, const Lines::Line& line,
                const std::vector<Layer>& layers, std::vector<Sheet>& sheets) {
  const Ruler& ruler = mesh.axes[axis];
  for (std::size_t j = 1; j + 1 < layers.size(); ++j) {
    const Layer &before = layers[j - 1], &layer = layers[j];
    const double round = min(before.permittivity, layers[j + 1].permittivity),
                 cosine = abs(layer.normal[axis]);
    if (!(round >= 0 && layer.permittivity > 0)) continue;
    if (cosine < 0.4 || cosine == 1 || abs(dot(before.normal, layer.normal)) < 0.97) continue;
    if (before.end < ruler.start() || layer.end > ruler.end()) continue;
    const Ruler::Bracket around = ruler.bracket(before.end - mesh.slack);
    const Index node = line.node(around.index[0]);
    double cell = 0;
    for (int each = 0; each < rank; ++each) {
      const double* edge = &mesh.axes[each].edges[mesh.index_along(each, node)];
      cell = max(cell, abs(layer.normal[each]) * (edge[1] - edge[0]));
    }
    const double finer = 1.5 * cell / ((layer.end - before.end) * cosine);
    const double volume = line.area() * cosine * cosine * mesh.measure(axis, before.end, layer.end);
    const double excess = max(0.0, layer.permittivity - max(before.permittivity, layers[j + 1].permittivity));
    const double outside = std::ranges::lower_bound(layers, around.place[0], {}, &Layer::end)->permittivity;
    if (finer > 1 && volume > 0)
      sheets.push_back({node, layer.normal, excess * volume, outside / layer.permittivity, finer});
  }
}

}  // namespace

Field field_of(Executor& executor, const Scene& scene, const Mesh& mesh, const Network& network,
               const State& state) {
  const int rank = scene.rank;
  Field field{std::vector<double>(mesh.size() * rank)};
  std::vector<std::vector<InterfaceSample>> on_interfaces;
  std::vector<std::vector<Sample>> samples;
  std::vector<std::vector<Sheet>> sheets;
  for (int axis = 0; axis < rank; ++axis) {
    const Ruler& ruler = mesh.axes[axis];
    const Lines lines(scene, mesh, network.modelled, axis);
    samples.resize(max(std::ssize(samples), lines.pieces()));
    std::vector<Field> in_layers(lines.pieces());
    on_interfaces.resize(samples.size());
    sheets.resize(samples.size());
    lines.for_each(executor, [&](Lines::Line& line, Index piece) {
      if (line.wall() != no_conductor) return;
      const std::vector<Stop>& stops = line.stops(network.owners);
      const std::vector<Layer>& layers = line.layers(line.point());
      const std::vector<Slope> slopes = slopes_along(scene, mesh, axis, stops, layers, state);
      add_interface_samples(stops, slopes, layers, axis, line.point(), mesh.slack, on_interfaces[piece]);
      add_sheets(mesh, rank, axis, line, layers, sheets[piece]);
      std::size_t layer = 0;
      for (Index i = 0; i < std::ssize(stops); ++i) {
        const Stop& stop = stops[i];
        if (const Slope& link = slopes[i]; !link.uniform && link.cosine == 1 && link.permittivity > 0) {
          // A flat layer may hold no point.
          Vec at = line.point();
          at[axis] = link.place;
          raise_peak(in_layers[piece], abs(link.value) * link.permittivity / link.weakest, at);
        }
        if (stop.node >= 0) {
          const double x = min(stop.low + mesh.slack, ruler.end() - mesh.slack);
          while (layers[layer].end <= x) ++layer;
          const bool is_image = ruler.period > 0 && stop.low == ruler.end();
          if (!is_image)
            field.values[stop.node * rank + axis] =
                -slope_at_point(slopes, stops, i, layers[layer].permittivity);
          continue;
        }
        for (int side = 0; side < 2; ++side) {
          const Slope& nearest = slopes[i + side];
          if (!(nearest.permittivity > 0)) continue;
          Vec at = line.point();
          at[axis] = side == 0 ? stop.low : stop.high;
          const double cosine = side == 0 ? stop.low_cosine : stop.high_cosine;
          double slope = extrapolate(slopes, stops, i + side, 2 * side - 1, 3, at[axis]);
          const double beside = at[axis] + (2 * side - 1) * 2 * mesh.slack;
          const double own = nearest.uniform
                                 ? nearest.permittivity
                                 : std::ranges::lower_bound(layers, beside, {}, &Layer::end)->permittivity;
          if (own > 0) slope *= nearest.permittivity / own;
          const auto on = std::ranges::lower_bound(ruler.points, at[axis] - mesh.slack);
          if (cosine > 0.3) {
            const Layer& surface = *std::ranges::lower_bound(layers, at[axis] - mesh.slack, {}, &Layer::end);
            Vec outwards = surface.end <= at[axis] + mesh.slack ? surface.normal : unit_vector(axis);
            if ((outwards[axis] > 0) != (side == 1)) outwards = -1 * outwards;
            samples[piece].push_back({line.node(min(on - ruler.points.begin(), ruler.size() - 1)), at,
                                      outwards, stop.conductor, (2 * side - 1) * slope, cosine, own});
          }
          // A point on the surface has the field just outside; on a plate, the stronger of two.
          if (on == ruler.points.end() || *on > at[axis] + mesh.slack) continue;
          double& value = field.values[line.node(on - ruler.points.begin()) * rank + axis];
          if (abs(slope) > abs(value)) value = -slope;
        }
      }
    });
    for (const Field& found : in_layers) raise_peak(field, found.peak, found.peak_at);
  }
  add_surface_peaks(mesh, rank, joined(samples), field);
  const auto at = [&](Index node) {
    Vec value{};
    std::copy_n(&field.values[node * rank], rank, value.begin());
    return value;
  };
  for (Index node = 0; node < mesh.size(); ++node) {
    if (length(at(node)) > field.peak && network.owners[node] == no_conductor)
      raise_peak(field, length(at(node)), mesh.place(node));
  }
  for (const InterfaceSample& sample : joined(on_interfaces))
    raise_peak(field, length(at(sample.node) + sample.beyond * (at(sample.node) - at(sample.behind))),
               sample.at);
  for (const Sheet& sheet : joined(sheets)) {
    const Vec along = cross(at(sheet.node), sheet.normal);
    const double across = sheet.gain * dot(at(sheet.node), sheet.normal);
    raise_peak(field, square_root(across * across + dot(along, along)), mesh.place(sheet.node));
    const double energy = sheet.excess * dot(along, along);
    field.sheets.error += energy;
    if (energy > 0) field.sheets.finer += energy / field.sheets.error * (sheet.finer - field.sheets.finer);
  }
  for (const Filament& filament : network.filaments) {
    double charge = 0;
    for (std::size_t i = filament.first_tie; i < filament.last_tie; ++i) {
      const Tie& tie = network.ties[i];
      charge += tie.conductance * (state.potentials[tie.conductor] - state.u[tie.node]);
    }
    raise_peak(field, abs(charge) / filament.surface, filament.at);
  }
  return field;
}

}  // namespace twinkern::electrostatics

#include "poisson/geometry/lines.hpp"

#include <algorithm>
#include <numeric>

namespace twinkern::electrostatics {

void in_series(const std::vector<Layer>& layers, const std::vector<Interval>& intervals, bool radial,
               std::vector<double>& means) {
  means.clear();
  std::size_t first = 0;
  for (const auto [low, high] : intervals) {
    while (first + 1 < layers.size() && layers[first].end <= low) ++first;
    if (layers[first].end >= high) {
      means.push_back(layers[first].permittivity < 0 ? not_a_number : layers[first].permittivity);
      continue;
    }
    double total = 0, resistance = 0, from = low;
    for (std::size_t j = first; from < high; ++j) {
      const double to = min(layers[j].end, high), permittivity = layers[j].permittivity;
      const double part = radial ? (to - from) / (to + from) : to - from;
      if (permittivity >= 0 && to > from) total += part, resistance += part / permittivity;
      from = to;
    }
    means.push_back(total / resistance);
  }
}

Lines::Lines(const Scene& scene, const Mesh& mesh, const std::vector<char>& modelled, int axis)
    : scene_(scene), mesh_(mesh), axis_(axis), inner_(axis == 0 ? 1 : 0), outer_(axis == 2 ? 1 : 2) {
  const auto for_each_line_of = [&](const Body& body, const auto& visit) {
    const auto range = [&](int other) {
      const std::vector<double>& edges = mesh.axes[other].edges;
      const Index first =
          std::ranges::lower_bound(edges, body.bounds.low[other] - mesh.slack) - edges.begin();
      const Index last =
          std::ranges::upper_bound(edges, body.bounds.high[other] + mesh.slack) - edges.begin();
      return std::pair(max<Index>(first - 1, 0), min(last, mesh.axes[other].size()));
    };
    const auto [inner_first, inner_last] = range(inner_);
    const auto [outer_first, outer_last] = range(outer_);
    for (Index k = outer_first; k < outer_last; ++k) {
      for (Index j = inner_first; j < inner_last; ++j) visit(k * mesh.axes[inner_].size() + j);
    }
  };
  starts_.assign(count() + 1, 0);
  for (std::size_t b = 0; b < scene.bodies.size(); ++b) {
    if (modelled[b] == 0) for_each_line_of(scene.bodies[b], [&](Index line) { ++starts_[line + 1]; });
  }
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  bodies_.resize(starts_.back());
  std::vector<Index> next = starts_;
  for (std::size_t b = 0; b < scene.bodies.size(); ++b) {
    if (modelled[b] == 0)
      for_each_line_of(scene.bodies[b], [&](Index line) { bodies_[next[line]++] = static_cast<int>(b); });
  }
}

void Lines::Line::move_to(Index number) {
  const Mesh& mesh = lines_.mesh_;
  const Scene& scene = lines_.scene_;
  const Index row = mesh.axes[lines_.inner_].size();
  bodies_ = std::span(lines_.bodies_)
                .subspan(lines_.starts_[number], lines_.starts_[number + 1] - lines_.starts_[number]);
  stride_ = mesh.stride(lines_.axis_);
  first_ = 0;
  area_ = 1;
  wall_ = no_conductor;
  for (const auto& [other, i] : {std::pair(lines_.inner_, number % row), {lines_.outer_, number / row}}) {
    first_ += i * mesh.stride(other);
    point_[other] = mesh.axes[other].points[i];
    area_ *= mesh.width(other, i);
    if (scene.is_wall(other, 0) && point_[other] == scene.domain.low[other]) wall_ = scene.wall(other, 0);
    if (scene.is_wall(other, 1) && point_[other] == scene.domain.high[other]) wall_ = scene.wall(other, 1);
  }
}

bool Lines::Line::has_dielectrics() const {
  return !bodies_.empty() && !lines_.scene_.bodies[bodies_[0]].conducts();
}

const std::vector<Stop>& Lines::Line::metal(std::vector<Contact>* contacts) {
  const int axis = lines_.axis_;
  const Ruler& ruler = lines_.mesh_.axes[axis];
  const double slack = lines_.mesh_.slack, start = ruler.start(), end = ruler.end();
  metal_.clear();
  for (const int index : bodies_) {
    const Body& body = lines_.scene_.bodies[index];
    if (!body.conducts()) continue;
    body.chords(axis, point_, slack, chords_);
    for (const Chord& chord : chords_) {
      if (chord.high < start - slack || chord.low > end + slack) continue;
      metal_.push_back({std::clamp(chord.low, start, end), std::clamp(chord.high, start, end), -1,
                        body.conductor, abs(chord.low_normal[axis]), abs(chord.high_normal[axis])});
    }
  }
  if (metal_.size() < 2) return metal_;
  std::ranges::stable_sort(metal_, {}, &Stop::low);
  std::size_t kept = 0;
  for (std::size_t i = 1; i < metal_.size(); ++i) {
    Stop next = metal_[i];
    const Stop& last = metal_[kept];
    if (next.low <= last.high + slack) {
      if (contacts != nullptr && next.conductor != last.conductor) {
        contacts->push_back({last.conductor, next.conductor, point_});
        contacts->back().at[axis] = next.low;
      }
      if (next.high <= last.high) continue;
      next.low = last.high;
    }
    metal_[++kept] = next;
  }
  metal_.resize(kept + 1);
  return metal_;
}

const std::vector<Stop>& Lines::Line::stops(const std::vector<int>& owners) {
  const int axis = lines_.axis_;
  const Scene& scene = lines_.scene_;
  const Ruler& ruler = lines_.mesh_.axes[axis];
  const double slack = lines_.mesh_.slack;
  metal();
  stops_.clear();
  if (scene.is_wall(axis, 0)) stops_.push_back({ruler.start(), ruler.start(), -1, scene.wall(axis, 0)});
  auto next = metal_.begin();
  const Index count = ruler.size();
  for (Index i = 0; i < count + (ruler.period > 0 ? 1 : 0); ++i) {
    const double x = i < count ? ruler.points[i] : ruler.end();
    const Index here = node(i < count ? i : 0);
    for (; next != metal_.end() && next->low <= x + slack; ++next) stops_.push_back(*next);
    const int owner = owners[here];
    if (owner == no_conductor) {
      stops_.push_back({x, x, here, no_conductor});
    } else if (owner < scene.electrodes && (stops_.empty() || stops_.back().high < x - slack)) {
      stops_.push_back({x, x, -1, owner, 0, 0});  // Only a line along another axis touches it.
    }
  }
  stops_.insert(stops_.end(), next, metal_.end());
  if (scene.is_wall(axis, 1)) stops_.push_back({ruler.end(), ruler.end(), -1, scene.wall(axis, 1)});
  return stops_;
}

const std::vector<Layer>& Lines::Line::layers(const Vec& through) {
  const int axis = lines_.axis_;
  layers_.assign(1, {infinity, lines_.scene_.permittivity, unit_vector(axis)});
  for (const int index : bodies_) {
    const Body& body = lines_.scene_.bodies[index];
    Vec on_line = point_;
    for (const int across : {lines_.inner_, lines_.outer_}) {
      if (through[across] != point_[across] && varies_across(body, across)) on_line[across] = through[across];
    }
    body.chords(axis, on_line, body.conducts() ? 0 : lines_.scene_.tolerance, chords_);
    if (chords_.empty()) continue;
    spare_.clear();
    auto old = layers_.begin();
    for (const Chord& chord : chords_) {
      if (!(chord.low < chord.high)) continue;
      for (; old->end < chord.low; ++old) spare_.push_back(*old);
      spare_.push_back({chord.low, old->permittivity, chord.low_normal});
      spare_.push_back({chord.high, body.conducts() ? -1 : body.permittivity, chord.high_normal});
      while (old->end <= chord.high && old + 1 != layers_.end()) ++old;
    }
    spare_.insert(spare_.end(), old, layers_.end());
    layers_.swap(spare_);
  }
  return layers_;
}

Interval Lines::Line::face(int across) const {
  const double* edge = &lines_.mesh_.axes[across].edges[lines_.mesh_.index_along(across, first_)];
  return {edge[0], edge[1]};
}

bool Lines::Line::varies_across(const Body& body, int across) const {
  if (across >= lines_.scene_.rank) return false;
  const double low = face(across).low, high = face(across).high;
  if (body.bounds.extent(across) < 2 * (high - low)) return true;
  return std::ranges::any_of(body.shifts, [&](const Vec& shift) {
    const auto plane = std::ranges::lower_bound(body.solid->planes[across], low - shift[across]);
    return plane != body.solid->planes[across].end() && *plane + shift[across] < high;
  });
}

std::vector<Lines::Line::Strip> Lines::Line::strips(int across) const {
  const Mesh& mesh = lines_.mesh_;
  if (across >= lines_.scene_.rank) return {{0, 1}};
  const Interval whole = face(across);
  std::vector<double> breaks = {whole.low, whole.high};
  const auto add = [&](double x) {
    if (x > whole.low + mesh.slack && x < whole.high - mesh.slack) breaks.push_back(x);
  };
  int parts = 1;
  for (const int index : bodies_) {
    const Body& body = lines_.scene_.bodies[index];
    if (body.conducts() || !varies_across(body, across)) continue;
    const std::vector<double>& planes = body.solid->planes[across];
    for (const Vec& shift : body.shifts) {
      auto plane = std::ranges::lower_bound(planes, whole.low - shift[across]);
      for (; plane != planes.end() && *plane + shift[across] < whole.high; ++plane)
        add(*plane + shift[across]);
    }
    add(body.bounds.low[across]);
    add(body.bounds.high[across]);
    if (is_finite(body.solid->curvature_radius[across])) parts = 3;
  }
  std::ranges::sort(breaks);
  std::vector<Strip> found;
  for (std::size_t j = 0; j + 1 < breaks.size(); ++j) {
    const double step = (breaks[j + 1] - breaks[j]) / parts;
    for (int part = 0; part < parts && step > 0; ++part) {
      const double from = breaks[j] + part * step;
      found.push_back({from + step / 2, mesh.measure(across, from, from + step)});
    }
  }
  return found;
}

const std::vector<double>& Lines::Line::permittivities(const std::vector<Interval>& intervals) {
  const std::size_t count = intervals.size();
  if (!has_dielectrics()) return sums_.assign(count, lines_.scene_.permittivity), sums_;
  const bool radial = lines_.mesh_.axisymmetric && lines_.axis_ == 0;
  sums_.assign(count, 0);
  weights_.assign(count, 0);
  const std::vector<Strip> inner_strips = strips(lines_.inner_);
  for (const Strip& outer : strips(lines_.outer_)) {
    for (const Strip& inner : inner_strips) {
      Vec through{};
      through[lines_.inner_] = inner.middle;
      through[lines_.outer_] = outer.middle;
      in_series(layers(through), intervals, radial, means_);
      const double weight = inner.measure * outer.measure;
      for (std::size_t i = 0; i < count; ++i) {
        if (!is_nan(means_[i])) sums_[i] += weight * means_[i], weights_[i] += weight;
      }
    }
  }
  in_series(layers(point_), intervals, radial, means_);
  for (std::size_t i = 0; i < count; ++i)
    sums_[i] = weights_[i] > 0     ? sums_[i] / weights_[i]
               : is_nan(means_[i]) ? lines_.scene_.permittivity
                                   : means_[i];
  return sums_;
}

}  // namespace twinkern::electrostatics

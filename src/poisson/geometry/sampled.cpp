/// Solids that are given as arrays over the box: masks and signed distances.
#include <algorithm>

#include "base/errors.hpp"
#include "poisson/geometry/solid.hpp"

namespace twinkern::electrostatics {
namespace {

using Indices = std::array<Index, 3>;

class SampledSolid : public Solid {
 protected:
  SampledSolid(const Indices& counts, const Frame& frame) : counts_(counts), frame_(frame) {
    is_sampled = true;
    for (int axis = 0; axis < frame.rank; ++axis) {
      const bool ends_on_walls = !frame.cells && !frame.periodic[axis];
      step_[axis] = frame.box.extent(axis) / static_cast<double>(counts[axis] - (ends_on_walls ? 1 : 0));
      first_[axis] = frame.box.low[axis] + (frame.cells ? step_[axis] / 2 : 0);
      if (frame.periodic[axis]) continue;
      bounds.low[axis] = frame.box.low[axis];
      bounds.high[axis] = frame.box.high[axis];
    }
  }

  double place(int axis, double index) const { return first_[axis] + index * step_[axis]; }
  double index_at(int axis, double x) const { return (x - first_[axis]) / step_[axis]; }

  /// Indices beyond the array wrap or stop.
  Index offset(const Indices& at) const {
    Index flat = 0;
    for (int axis = 2; axis >= 0; --axis) {
      const Index n = counts_[axis], i = at[axis];
      const bool wraps = frame_.periodic[axis] && (i < 0 || i >= n);
      flat = flat * n + (wraps ? (i % n + n) % n : std::clamp<Index>(i, 0, n - 1));
    }
    return flat;
  }

  bool misses(int axis, const Vec& point, double slack) const {
    for (int other = 0; other < frame_.rank; ++other) {
      if (other != axis &&
          (point[other] < bounds.low[other] - abs(slack) || point[other] > bounds.high[other] + abs(slack)))
        return true;
    }
    return false;
  }

  template <class Visit>
  void for_each_sample(const Visit& visit) const {
    for (Indices at{}; at[2] < counts_[2]; ++at[2]) {
      for (at[1] = 0; at[1] < counts_[1]; ++at[1]) {
        for (at[0] = 0; at[0] < counts_[0]; ++at[0]) visit(at);
      }
    }
  }

  static Indices moved(Indices at, int axis, Index by) {
    at[axis] += by;
    return at;
  }

  Indices counts_;
  Frame frame_;
  Vec first_{}, step_{1, 1, 1};
};

class MaskSolid final : public SampledSolid {
 public:
  MaskSolid(const Samples& samples, const Frame& frame, bool through_points)
      : SampledSolid(samples.counts, frame), reach_(through_points ? 0 : 0.5) {
    for (const double value : samples.values) marked_.push_back(is_inside(value) ? 1 : 0);
    int varying = 0;
    for (int axis = 0; axis < frame.rank; ++axis) {
      std::vector<char> changes(counts_[axis]);
      for_each_sample([&](const Indices& at) {
        if (marked_[offset(at)] != marked_[offset(moved(at, axis, 1))]) changes[at[axis]] = 1;
      });
      for (Index i = 0; i < counts_[axis]; ++i) {
        if (changes[i] != 0) planes[axis].push_back(place(axis, static_cast<double>(i) + 0.5));
      }
      varying += planes[axis].empty() ? 0 : 1;
    }
    is_stepped = varying > 1;
  }

  void chords(int axis, const Vec& point, double slack, std::vector<Chord>& found) const override {
    if (misses(axis, point, slack)) return;
    // A line between two rows of whole cells sees both.
    std::vector<Indices> rows(1);
    for (int other = 0; other < frame_.rank; ++other) {
      if (other == axis) continue;
      const auto nearest = [&](double x) { return static_cast<Index>(round_down(index_at(other, x) + 0.5)); };
      const Index below = nearest(point[other] - abs(slack)), above = nearest(point[other] + abs(slack));
      for (std::size_t row = 0, count = rows.size(); row < count; ++row) {
        rows[row][other] = below;
        if (above != below && reach_ > 0) rows.push_back(moved(rows[row], other, 1));
      }
    }
    const Index margin = frame_.periodic[axis] ? 2 : 0, last = counts_[axis] - 1 + margin;
    const auto inside = [&](Index i) {
      const auto is_marked = [&](const Indices& row) { return marked_[offset(moved(row, axis, i))] != 0; };
      return slack >= 0 ? std::ranges::any_of(rows, is_marked) : std::ranges::all_of(rows, is_marked);
    };
    // The outside of a mask passes through its points if the mask itself reaches them.
    const double reach = slack < 0 ? 1 - reach_ : reach_;
    for (Index i = -margin; i <= last; ++i) {
      if (!inside(i)) continue;
      const Index start = i;
      while (i < last && inside(i + 1)) ++i;
      found.push_back({max(place(axis, static_cast<double>(start) - reach), bounds.low[axis]),
                       min(place(axis, static_cast<double>(i) + reach), bounds.high[axis]), unit_vector(axis),
                       unit_vector(axis)});
    }
  }

 private:
  std::vector<char> marked_;
  double reach_;
};

class DistanceSolid final : public SampledSolid {
 public:
  DistanceSolid(Samples samples, const Frame& frame)
      : SampledSolid(samples.counts, frame), values_(std::move(samples.values)) {
    // The radius of a ball with the same ratio of volume to surface, on the smaller side of the surface.
    double inside = 0, surface = 0;
    const double volume = step_[0] * step_[1] * step_[2];
    outline = {{infinity, infinity, infinity}, {-infinity, -infinity, -infinity}};
    for_each_sample([&](const Indices& at) {
      inside += value(at) <= 0 ? 1 : 0;
      for (int axis = 0; axis < frame.rank; ++axis) {
        if ((value(at) <= 0) == (value(moved(at, axis, 1)) <= 0)) continue;
        surface += volume / step_[axis];
        for (int each = 0; each < frame.rank; ++each) {
          outline->low[each] = min(outline->low[each], place(each, static_cast<double>(at[each])));
          outline->high[each] = max(outline->high[each], place(each, static_cast<double>(at[each] + 1)));
        }
      }
    });
    const double smaller = min(inside, static_cast<double>(values_.size()) - inside) * volume;
    for (int axis = 0; axis < frame.rank && surface > 0; ++axis)
      curvature_radius[axis] = max(step_[axis], 1.3 * frame.rank * smaller / surface);
  }

  void chords(int axis, const Vec& point, double slack, std::vector<Chord>& found) const override {
    if (misses(axis, point, slack)) return;
    const auto at = [&](double x) {
      Vec there = point;
      there[axis] = x;
      return there;
    };
    const auto inside = [&](double x) { return interpolate(at(x)) <= slack; };
    const auto along = [&](Index i) {
      return std::clamp(place(axis, static_cast<double>(i)), bounds.low[axis], bounds.high[axis]);
    };
    double before = along(-2);
    bool was_inside = inside(before);
    Chord chord{before, before, unit_vector(axis), unit_vector(axis)};
    for (Index i = -1; i <= counts_[axis] + 1; ++i) {
      const double here = along(i);
      if (inside(here) != was_inside) {
        double low = before, high = here;
        for (int halving = 0; halving < 44; ++halving) {
          const double middle = (low + high) / 2;
          (inside(middle) == was_inside ? low : high) = middle;
        }
        if (was_inside) {
          found.push_back({chord.low, low, chord.low_normal, normal(at(low), axis)});
        } else {
          chord.low = high;
          chord.low_normal = normal(at(high), axis);
        }
        was_inside = !was_inside;
      }
      before = here;
    }
    if (was_inside) found.push_back({chord.low, before, chord.low_normal, unit_vector(axis)});
  }

 private:
  double value(const Indices& at) const { return values_[offset(at)]; }

  /// Multilinear, less the smallest second difference along each axis: of third order, and quiet at kinks
  /// (Min and Gibou, J. Comput. Phys. 225, 2007).
  double interpolate(const Vec& point) const {
    Indices base{};
    Vec part{};
    for (int axis = 0; axis < frame_.rank; ++axis) {
      const double index = index_at(axis, point[axis]);
      base[axis] = static_cast<Index>(round_down(index));
      if (!frame_.periodic[axis]) base[axis] = std::clamp<Index>(base[axis], 0, counts_[axis] - 2);
      part[axis] = index - static_cast<double>(base[axis]);
    }
    const int corners = 1 << frame_.rank;
    const auto corner = [&](int c) {
      return Indices{base[0] + (c & 1), base[1] + (c >> 1 & 1), base[2] + (c >> 2)};
    };
    double sum = 0, least = infinity, greatest = -infinity;
    for (int c = 0; c < corners; ++c) {
      double weight = 1;
      for (int axis = 0; axis < frame_.rank; ++axis)
        weight *= (c >> axis & 1) != 0 ? part[axis] : 1 - part[axis];
      const double there = value(corner(c));
      sum += weight * there;
      least = min(least, there);
      greatest = max(greatest, there);
    }
    if (abs(sum) > greatest - least) return sum;
    for (int axis = 0; axis < frame_.rank; ++axis) {
      double low = infinity, high = -infinity;
      for (int c = 0; c < corners; ++c) {
        const Indices at = corner(c);
        if (!frame_.periodic[axis] && (at[axis] == 0 || at[axis] == counts_[axis] - 1)) continue;
        const double bend = value(moved(at, axis, -1)) - 2 * value(at) + value(moved(at, axis, 1));
        low = min(low, bend);
        high = max(high, bend);
      }
      if (low <= high) sum -= part[axis] * (1 - part[axis]) / 2 * std::clamp(0.0, low, high);
    }
    return sum;
  }

  Vec normal(const Vec& point, int line_axis) const {
    Vec gradient{};
    for (int axis = 0; axis < frame_.rank; ++axis) {
      const Vec half = (step_[axis] / 2) * unit_vector(axis);
      gradient[axis] = (interpolate(point + half) - interpolate(point - half)) / step_[axis];
    }
    return length(gradient) > 0 ? (1 / length(gradient)) * gradient : unit_vector(line_axis);
  }

  std::vector<double> values_;
};

}  // namespace

std::unique_ptr<Solid> make_distance(const std::string& item, Samples samples, const Frame& frame) {
  for (const double value : samples.values) {
    if (!is_finite(value))
      bad_value(operation, "the distances of ", item, " hold ", value, "; they must be finite");
  }
  return std::make_unique<DistanceSolid>(std::move(samples), frame);
}

std::unique_ptr<Solid> make_mask(const Samples& samples, const Frame& frame, bool through_points) {
  return std::make_unique<MaskSolid>(samples, frame, through_points);
}

}  // namespace twinkern::electrostatics

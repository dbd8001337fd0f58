/// Across a flat interface with normal n, the tangential gradient G and the normal flux are continuous. So
/// the flux through the face of a link along axis a is exactly
///
///   area (e_line du/dx_a + (e_face - e_line) G_a),
///
/// with e_line the harmonic mean of the permittivity along the link and e_face the arithmetic mean over the
/// face. The network carries the first term, and this file the second. Two things keep that of second order
/// at any contrast: G is taken on the side of the greater permittivity, and the flux within that side passes
/// between its own points, as if its slivers in other control volumes were merged with theirs.
#include "poisson/geometry/interfaces.hpp"

#include <algorithm>

namespace twinkern::electrostatics {
namespace {

/// Where a link meets an interface.
struct Crossing {
  Index node;  ///< The link's lower end.
  int axis;
  Vec at, normal;  ///< Towards the greater permittivity.
  double lesser, greater, in_series;
  bool is_simple;  ///< The only one on its link.

  Index end(const Mesh& mesh, bool on_greater) const {
    return node + ((normal[axis] > 0) == on_greater ? mesh.stride(axis) : 0);
  }
};

/// A link whose face a crossing's interface may cut.
struct Candidate {
  int axis;
  Index node;
  double distance;  ///< Negative for its own crossing.
  Index crossing;
};

/// The fraction of the square |s|, |t| <= 1/2 in which offset + p s + q t > 0.
double part_above(double offset, double p, double q) {
  const double wide = max(abs(p), abs(q)), narrow = min(abs(p), abs(q)),
               inside = (wide + narrow) / 2 - abs(offset);
  const double lesser = inside <= 0       ? 0
                        : inside < narrow ? inside * inside / (2 * wide * narrow)
                                          : (inside - narrow / 2) / wide;
  return offset > 0 ? 1 - lesser : lesser;
}

class Builder {
 public:
  Builder(Executor& executor, const Scene& scene, const Mesh& mesh, const std::vector<Lines>& lines,
          const std::vector<int>& owners)
      : mesh_(mesh), rank_(scene.rank), owners_(owners), crossed_(mesh.size()) {
    for (int axis = 0; axis < rank_; ++axis) {
      std::vector<std::vector<Crossing>> found(lines[axis].pieces());
      lines[axis].for_each(executor, [&](Lines::Line& line, Index piece) {
        if (line.has_dielectrics()) find_crossings(line, axis, found[piece]);
      });
      for (const auto& piece : found) crossings_.insert(crossings_.end(), piece.begin(), piece.end());
    }
    for (const Crossing& crossing : crossings_) {
      if (crossing.is_simple) parents_.emplace_back(crossing.end(mesh, false), &crossing);
    }
    std::ranges::stable_sort(parents_, [](const auto& a, const auto& b) {
      return std::pair(a.first, -abs(a.second->normal[a.second->axis])) <
             std::pair(b.first, -abs(b.second->normal[b.second->axis]));
    });
  }

  void correct_links(std::array<std::vector<double>, 3>& links) {
    const std::vector<Candidate> all = candidates();
    for (auto first = all.begin(); first != all.end();) {
      const Crossing& nearest = crossings_[first->crossing];
      // A curved interface may be normal to one line, so all the crossings near a link are looked at.
      bool slants = false, is_plain = true;
      auto last = first;
      for (; last != all.end() && last->axis == first->axis && last->node == first->node; ++last) {
        const Crossing& other = crossings_[last->crossing];
        slants = slants || abs(other.normal[other.axis]) < 1;
        is_plain = is_plain && other.is_simple && other.lesser == nearest.lesser &&
                   other.greater == nearest.greater && dot(other.normal, nearest.normal) > 0.5;
      }
      if (slants && is_plain)
        correct(first->axis, first->node, nearest,
                links[first->axis][link_index(mesh_, first->axis, first->node)]);
      first = last;
    }
  }

  std::vector<InterfaceFluxes::Term> terms;
  std::vector<std::pair<Index, double>> scales;

 private:
  void find_crossings(Lines::Line& line, int axis, std::vector<Crossing>& found) {
    const std::vector<double>& points = mesh_.axes[axis].points;
    const std::vector<Layer>& layers = line.layers(line.point());
    Index before = -1;
    for (std::size_t j = 0; j + 1 < layers.size(); ++j) {
      const double x = layers[j].end, below = layers[j].permittivity, above = layers[j + 1].permittivity;
      // A point on an interface counts as on its greater side.
      const Index i = std::ranges::upper_bound(points, x + (above > below ? -mesh_.slack : mesh_.slack)) -
                      points.begin() - 1;
      if (below == above || i < 0 || i + 1 >= std::ssize(points)) continue;
      crossed_[line.node(i)] |= 1 << axis;
      const double part = std::clamp((x - points[i]) / (points[i + 1] - points[i]), 0.0, 1.0);
      const double resistance = (part > 0 ? part / below : 0) + (part < 1 ? (1 - part) / above : 0);
      Crossing crossing{line.node(i),      axis,           line.point(), layers[j].normal, min(below, above),
                        max(below, above), 1 / resistance, i != before};
      crossing.at[axis] = x;
      if ((crossing.normal[axis] > 0) != (above > below)) crossing.normal = -1 * crossing.normal;
      if (crossing.normal[axis] == 0) crossing.is_simple = false;
      if (i == before) found.back().is_simple = false;
      if (crossing.lesser < 0) continue;
      found.push_back(crossing);
      before = i;
    }
  }

  /// Whether there is a link between free points from this one upwards or, with a step of -1, downwards.
  bool has_link(Index node, int axis, int step) const {
    const Index next = mesh_.index_along(axis, node) + step;
    return next >= 0 && next < mesh_.axes[axis].size() && owners_[node] == no_conductor &&
           owners_[node + step * mesh_.stride(axis)] == no_conductor;
  }

  bool has_uniform_link(Index node, int axis, int step) const {
    return has_link(node, axis, step) &&
           (crossed_[min(node, node + step * mesh_.stride(axis))] >> axis & 1) == 0;
  }

  Vec face_centre(int axis, Index node) const {
    Vec centre{};
    for (int each = 0; each < rank_; ++each) {
      const double* edge = &mesh_.axes[each].edges[mesh_.index_along(each, node)];
      centre[each] = each == axis ? edge[1] : (edge[0] + edge[1]) / 2;
    }
    return centre;
  }

  std::vector<Candidate> candidates() const {
    std::vector<Candidate> found;
    for (const Crossing& crossing : crossings_) {
      for (const Index end : {crossing.node, crossing.node + mesh_.stride(crossing.axis)}) {
        for (int axis = 0; axis < rank_; ++axis) {
          for (const int step : {-1, 1}) {
            if (!has_link(end, axis, step)) continue;
            const Index node = min(end, end + step * mesh_.stride(axis));
            const bool is_own = axis == crossing.axis && node == crossing.node;
            found.push_back({axis, node, is_own ? -1 : length(face_centre(axis, node) - crossing.at),
                             &crossing - crossings_.data()});
          }
        }
      }
    }
    std::ranges::sort(found, {},
                      [](const Candidate& c) { return std::tuple(c.axis, c.node, c.distance, c.crossing); });
    return found;
  }

  /// The neighbour on the greater side that a point on the lesser side faces most squarely, or -1.
  Index parent_of(Index node) const {
    const auto found =
        std::ranges::lower_bound(parents_, node, {}, &std::pair<Index, const Crossing*>::first);
    return found != parents_.end() && found->first == node ? found->second->end(mesh_, true) : -1;
  }

  /// The two points whose difference gives a derivative at a point or, failing that, further inside.
  std::optional<std::pair<Index, Index>> stencil(Index node, int axis, const Vec& normal) const {
    int inwards = axis == 0 ? 1 : 0;
    for (int other = 0; other < rank_; ++other) {
      if (other != axis && abs(normal[other]) > abs(normal[inwards])) inwards = other;
    }
    const int step = normal[inwards] > 0 ? 1 : -1;
    for (int tries = 0; tries < 2; ++tries, node += step * mesh_.stride(inwards)) {
      const Index low = node - (has_uniform_link(node, axis, -1) ? mesh_.stride(axis) : 0);
      const Index high = node + (has_uniform_link(node, axis, 1) ? mesh_.stride(axis) : 0);
      if (low != high) return std::pair(low, high);
      if (!has_uniform_link(node, inwards, step)) break;
    }
    return std::nullopt;
  }

  void correct(int axis, Index node, const Crossing& near, double& conductance) {
    const std::array ends = {node, node + mesh_.stride(axis)};
    const bool is_own = near.axis == axis && near.node == node;
    if (!is_own && !has_uniform_link(node, axis, 1)) return;
    std::array<Index, 2> anchors{};
    double on_line = near.in_series;
    if (is_own) {
      for (int e = 0; e < 2; ++e)
        anchors[e] = ends[e] == near.end(mesh_, true) ? ends[e] : parent_of(ends[e]);
    } else if (std::ranges::count(ends, near.end(mesh_, true)) > 0) {
      anchors = ends;
      on_line = near.greater;
    } else {
      anchors = {parent_of(ends[0]), parent_of(ends[1])};
      for (int e = 0; e < 2; ++e) anchors[e] = anchors[e] >= 0 ? anchors[e] : anchors[1 - e];
      on_line = near.lesser;
    }
    if (anchors[0] < 0 || anchors[1] < 0) return;

    const Vec centre = face_centre(axis, node);
    double area = mesh_.axisymmetric && axis == 0 ? 2 * pi * centre[0] : 1;
    std::array<double, 2> tilts{};
    for (int k = 0; k < 2; ++k) {
      const int other = (axis + 1 + k) % 3;
      const Index i = mesh_.index_along(other, node);
      area *= mesh_.width(other, i);
      tilts[k] = near.normal[other] * (mesh_.axes[other].edges[i + 1] - mesh_.axes[other].edges[i]);
    }
    const double part = part_above(dot(centre - near.at, near.normal), tilts[0], tilts[1]);
    const double span = mesh_.place(ends[1])[axis] - mesh_.place(ends[0])[axis];
    // The flux over G: between the link's own ends, and between the points of the greater side.
    double direct = area * (near.lesser - on_line), merged = area * part * (near.greater - near.lesser);
    if (anchors == ends) merged += std::exchange(direct, 0);
    if (anchors[0] == anchors[1]) merged = 0;

    const std::size_t before = terms.size();
    for (const Index anchor : anchors) {
      for (int along = 0; along < rank_ && (abs(direct) + abs(merged) > 1e-12 * area * near.lesser);
           ++along) {
        const auto pair = stencil(anchor, along, near.normal);
        if (!pair) return terms.resize(before);
        const auto [low, high] = *pair;
        const double projection = (along == axis ? 1 : 0) - near.normal[axis] * near.normal[along];
        const double weight = projection / (2 * (mesh_.place(high)[along] - mesh_.place(low)[along]));
        if (direct != 0) terms.push_back({low, high, ends[0], ends[1], weight * direct});
        if (merged != 0) terms.push_back({low, high, anchors[0], anchors[1], weight * merged});
      }
    }
    conductance = area * on_line / span;
    for (int e = 0; e < 2; ++e) {
      scales.emplace_back(ends[e], conductance);
      scales.emplace_back(anchors[e], area * near.greater / span);
    }
  }

  const Mesh& mesh_;
  int rank_;
  const std::vector<int>& owners_;
  std::vector<unsigned char> crossed_;  ///< A bit for each axis: whether the link upwards changes material.
  std::vector<Crossing> crossings_;
  std::vector<std::pair<Index, const Crossing*>> parents_;
};

}  // namespace

InterfaceFluxes::InterfaceFluxes(Executor& executor, const Scene& scene, const Mesh& mesh,
                                 const std::vector<Lines>& lines, const std::vector<int>& owners,
                                 std::array<std::vector<double>, 3>& links) {
  if (!scene.has_slanting_dielectrics()) return;
  Builder builder(executor, scene, mesh, lines, owners);
  builder.correct_links(links);
  std::ranges::sort(builder.scales);
  for (const auto& [node, scale] : builder.scales) {
    if (nodes.empty() || nodes.back() != node) nodes.push_back(node), scales.push_back(0);
    scales.back() += scale;
  }
  terms_ = std::move(builder.terms);
  for (Term& term : terms_) {
    for (Index* node : {&term.gains, &term.loses})
      *node = std::ranges::lower_bound(nodes, *node) - nodes.begin();
  }
}

std::vector<double> InterfaceFluxes::sources(const std::vector<double>& u) const {
  std::vector<double> found(nodes.size());
  for (const Term& term : terms_) {
    const double flux = term.factor * (u[term.high] - u[term.low]);
    found[term.gains] += flux;
    found[term.loses] -= flux;
  }
  for (std::size_t i = 0; i < found.size(); ++i) found[i] = scales[i] > 0 ? found[i] / scales[i] : 0;
  return found;
}

}  // namespace twinkern::electrostatics

/// Finite volumes with cut links (Gibou, Fedkiw, Cheng and Kang, J. Comput. Phys. 176, 2002): a link that
/// meets a conductor ends there, and has the conductance permittivity * area / (its own length). Threads take
/// whole lines, and what they find is joined in the lines' order.
#include "poisson/geometry/network.hpp"

#include <algorithm>

#include "base/errors.hpp"

namespace twinkern::electrostatics {

Network::Network(Executor& executor, const Scene& scene, const Mesh& mesh)
    : absorbed(scene.conductors()), exposed(scene.conductors()) {
  for (const Body& body : scene.bodies) modelled.push_back(needs_model(scene, mesh, body) ? 1 : 0);
  std::vector<Lines> lines;
  lines.reserve(scene.rank);
  for (int axis = 0; axis < scene.rank; ++axis) lines.emplace_back(scene, mesh, modelled, axis);
  find_owners(executor, scene, mesh, lines);
  for (int axis = 0; axis < scene.rank; ++axis) link(executor, scene, mesh, lines[axis], axis);
  interfaces = InterfaceFluxes(executor, scene, mesh, lines, owners, links);
  for (const Contact& contact : tie_filaments(scene, mesh, *this)) touch(scene, contact);
  deposit_charges(scene, mesh, *this);

  for (const Tie& tie : ties) exposed[tie.conductor] = 1;
  for (const Bridge& bridge : bridges) exposed[bridge.first] = exposed[bridge.second] = 1;
  // A wall that electrodes cover is no conductor.
  std::erase_if(contacts, [&](const auto& pair) {
    return pair.second >= scene.electrodes && exposed[pair.second] == 0;
  });
  join_walls(scene, mesh);
  for (const auto& [first, second] : contacts) {
    if (scene.floats(first))
      bad_value(operation, scene.names[first], " floats but touches the wall ", scene.names[second],
                "; move it, or give it a potential");
  }
}

void Network::touch(const Scene& scene, const Contact& contact) {
  const auto [first, second] = std::minmax(contact.first, contact.second);
  if (first == second) return;
  scene.check_may_touch(first, second, contact.at);
  contacts.emplace(first, second);
}

void Network::find_owners(Executor& executor, const Scene& scene, const Mesh& mesh,
                          const std::vector<Lines>& lines) {
  owners.assign(mesh.size(), no_conductor);
  for (int axis = 0; axis < scene.rank; ++axis) {
    const Ruler& ruler = mesh.axes[axis];
    std::vector<std::vector<Contact>> met(lines[axis].pieces());
    lines[axis].for_each(executor, [&](Lines::Line& line, Index piece) {
      for (const Stop& metal : line.metal(&met[piece])) {
        Index i = std::ranges::lower_bound(ruler.points, metal.low - mesh.slack) - ruler.points.begin();
        for (; i < ruler.size() && ruler.points[i] <= metal.high + mesh.slack; ++i)
          owners[line.node(i)] = metal.conductor;
        if (ruler.period > 0 && metal.high + mesh.slack >= ruler.end())
          owners[line.node(0)] = metal.conductor;
      }
      for (int side = 0; side < 2; ++side) {
        const Index i = side == 0 ? 0 : ruler.size() - 1;
        const bool on_face = ruler.points[i] == (side == 0 ? ruler.start() : ruler.end());
        int& owner = owners[line.node(i)];
        if (on_face && scene.is_wall(axis, side) && owner == no_conductor) owner = scene.wall(axis, side);
      }
    });
    for (const Contact& contact : joined(met)) touch(scene, contact);
  }
}

void Network::link(Executor& executor, const Scene& scene, const Mesh& mesh, const Lines& lines, int axis) {
  const Ruler& ruler = mesh.axes[axis];
  const Index count = ruler.size();
  const bool radial = mesh.axisymmetric && axis == 0;
  links[axis].assign(lines.count() * (ruler.period > 0 ? count : count - 1), 0);
  const Index pieces = lines.pieces();
  std::vector<std::vector<Tie>> new_ties(pieces);
  std::vector<std::vector<Bridge>> new_bridges(pieces);
  std::vector<std::vector<Contact>> met(pieces);
  std::vector<std::vector<std::pair<Index, double>>> fluxes(pieces);
  const Vec centre = scene.axisymmetric ? Vec{0, (scene.box.low[1] + scene.box.high[1]) / 2, 0}
                                        : 0.5 * (scene.box.low + scene.box.high);

  lines.for_each(executor, [&](Lines::Line& line, Index piece) {
    if (line.wall() != no_conductor) return;
    const std::vector<Stop>& stops = line.stops(owners);
    // The links, between a sliver at each face.
    std::vector<Interval> intervals;
    intervals.reserve(stops.size() + 1);
    intervals.push_back({ruler.start(), ruler.start() + 100 * mesh.slack});
    for (std::size_t i = 1; i < stops.size(); ++i) intervals.push_back({stops[i - 1].high, stops[i].low});
    intervals.push_back({ruler.end() - 100 * mesh.slack, ruler.end()});
    const std::vector<double>& permittivity = line.permittivities(intervals);
    const Index shift = link_index(mesh, axis, line.node(0)) - line.node(0);

    for (std::size_t i = 1; i < stops.size(); ++i) {
      const Stop &a = stops[i - 1], &b = stops[i];
      const double gap = b.low - a.high, area = line.area() * (radial ? pi * (a.high + b.low) : 1);
      const double conductance = permittivity[i] * area / max(gap, mesh.slack);
      if (a.node >= 0 && b.node >= 0) {
        links[axis][a.node + shift] = conductance;
      } else if (a.node >= 0 || b.node >= 0) {
        if (conductance > 0)
          new_ties[piece].push_back({max(a.node, b.node), max(a.conductor, b.conductor), conductance});
      } else if (a.conductor != b.conductor && gap <= mesh.slack) {
        met[piece].push_back({a.conductor, b.conductor, line.point()});
        met[piece].back().at[axis] = b.low;
      } else if (a.conductor != b.conductor && conductance > 0) {
        new_bridges[piece].push_back({a.conductor, b.conductor, conductance});
      }
    }
    for (int side = 0; side < 2; ++side) {
      const Face& face = scene.faces[axis][side];
      const Stop& outermost = side == 0 ? stops.front() : stops.back();
      Vec there = line.point();
      there[axis] = side == 0 ? ruler.start() : ruler.end();
      const double aperture =
          permittivity[side == 0 ? 0 : stops.size()] * line.area() * (radial ? 2 * pi * there[0] : 1);
      if (outermost.node < 0 || aperture == 0) continue;
      if (face.kind == Face::Kind::derivative && face.value != 0)
        fluxes[piece].emplace_back(outermost.node, aperture * face.value);
      if (face.kind == Face::Kind::open && scene.reaches_infinity) {
        // u falls as 1/r, so -du/dn = u (n . r) / r^2.
        const Vec r = there - centre;
        new_ties[piece].push_back({outermost.node, scene.far_away(), aperture * abs(r[axis]) / dot(r, r)});
      }
    }
  });
  for (const auto& found : new_ties) ties.insert(ties.end(), found.begin(), found.end());
  for (const auto& found : new_bridges) bridges.insert(bridges.end(), found.begin(), found.end());
  for (const auto& found : fluxes) sources.insert(sources.end(), found.begin(), found.end());
  for (const Contact& contact : joined(met)) touch(scene, contact);
}

/// Two walls touch unless electrodes cover their common edge.
void Network::join_walls(const Scene& scene, const Mesh& mesh) {
  for (int first = 0; first < 2 * scene.rank; ++first) {
    for (int second = first / 2 * 2 + 2; second < 2 * scene.rank; ++second) {
      if (exposed[scene.electrodes + first] == 0 || exposed[scene.electrodes + second] == 0) continue;
      Index corner = 0;
      for (const int face : {first, second})
        corner += face % 2 * (mesh.axes[face / 2].size() - 1) * mesh.stride(face / 2);
      const int along = 3 - first / 2 - second / 2;
      for (Index i = 0; i < mesh.axes[along].size(); ++i) {
        const int owner = owners[corner + i * mesh.stride(along)];
        if (owner == no_conductor || owner >= scene.electrodes)
          contacts.emplace(scene.electrodes + first, scene.electrodes + second);
      }
    }
  }
}

}  // namespace twinkern::electrostatics

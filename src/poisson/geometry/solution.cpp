#include "poisson/geometry/solution.hpp"

#include <algorithm>

namespace twinkern::electrostatics {
namespace {

std::string why_infinite_energy(const Scene& scene, const Network& network) {
  for (const auto& [first, second] : network.contacts) {
    if (scene.potentials[first] != scene.potentials[second])
      return scene.names[first] + " and " + scene.names[second] + " meet at different potentials";
  }
  return scene.charges.empty() ? "" : "a point charge has no size";
}

/// Whether a field is applied over all of an endless space.
bool is_driven_far_away(const Scene& scene, const Network& network) {
  std::set<double> potentials;
  for (int axis = 0; axis < scene.rank; ++axis) {
    bool is_endless = false;
    for (int other = 0; other < scene.rank; ++other)
      is_endless = is_endless || (other != axis && (scene.is_open(other, 0) || scene.is_open(other, 1)));
    for (int side = 0; side < 2; ++side) {
      const Face& face = scene.faces[axis][side];
      if (is_endless && network.exposed[scene.wall(axis, side)] != 0) potentials.insert(face.value);
      const bool is_flux = face.kind == Face::Kind::derivative && face.value != 0;
      if (is_flux && is_endless) return true;
    }
  }
  return potentials.size() > 1;
}

std::string why_infinite_field(const Scene& scene) {
  const auto at_edge = [](const Body& body) { return "at a sharp edge of " + body.name; };
  if (!scene.singularities.empty()) {
    const Singularity& edge = scene.singularities.front();
    return at_edge(scene.bodies[edge.body]) + ", such as " + describe_place(edge.at, scene.rank);
  }
  const auto stepped =
      std::ranges::find_if(scene.bodies, [](const Body& body) { return body.solid->is_stepped; });
  return stepped == scene.bodies.end() ? "" : at_edge(*stepped) + ", whose mask has steps";
}

std::optional<double> voltage_of(const Scene& scene, const Network& network) {
  if (!network.sources.empty() ||
      std::ranges::any_of(scene.floating_charges, [](double q) { return q != 0; }))
    return std::nullopt;
  std::set<double> potentials;
  for (int c = 0; c < scene.conductors(); ++c) {
    if (network.exposed[c] != 0 && !scene.floats(c)) potentials.insert(scene.potentials[c]);
  }
  return potentials.size() == 2 ? std::optional(*potentials.rbegin() - *potentials.begin()) : std::nullopt;
}

/// Leaves out the places near point charges.
std::vector<double> probe(const Scene& scene, const Mesh& mesh, const State& state) {
  constexpr int side = probes_per_axis;
  std::vector<double> found;
  for (int number = 0; number < side * side * (scene.rank == 3 ? side : 1); ++number) {
    Vec point{};
    for (int axis = 0, rest = number; axis < scene.rank; ++axis, rest /= side)
      point[axis] = probe_place(scene, axis, rest % side);
    const bool is_clear = std::ranges::all_of(scene.charges, [&](const auto& charge) {
      Vec apart = charge.first - point;
      for (int axis = 0; axis < scene.rank; ++axis) apart[axis] /= scene.box.extent(axis);
      return length(apart) > (scene.charges.size() > 8 ? 0.02 : 0.15);
    });
    if (is_clear) found.push_back(mesh.interpolate(state.u.data(), point));
  }
  return found;
}

/// A small dielectric hardly changes the energy, so the field at the middle of a curved one is watched too.
std::vector<double> fields_in_dielectrics(const Scene& scene, const Mesh& mesh, const Field& field) {
  std::vector<double> found;
  for (const Body& body : scene.bodies) {
    if (body.conducts() || !body.solid->is_ball || body.outside || found.size() >= 16) continue;
    Vec centre{}, value{};
    for (int axis = 0; axis < scene.rank; ++axis)
      centre[axis] = (body.bounds.low[axis] + body.bounds.high[axis]) / 2;
    bool is_in_box = true;
    for (int axis = 0; axis < scene.rank; ++axis)
      is_in_box = is_in_box && centre[axis] >= scene.box.low[axis] && centre[axis] <= scene.box.high[axis];
    if (!is_in_box || scene.body_at(centre) != &body || !scene.charges.empty()) continue;
    for (int axis = 0; axis < scene.rank; ++axis)
      value[axis] = mesh.interpolate(field.values.data() + axis, centre, scene.rank);
    found.push_back(length(value));
  }
  return found;
}

double largest_of(const std::vector<double>& values) {
  double largest = 0;
  for (const double value : values) largest = max(largest, abs(value));
  return largest;
}

double relative(double a, double b, double least_scale = 0) {
  return a == b ? 0 : abs(a - b) / max(least_scale, max(abs(a), abs(b)));
}

}  // namespace

Solution::Solution(Executor& executor, const Context& context, const Scene& scene, Mesh grid,
                   const Options& options)
    : mesh(std::move(grid)), electrodes(scene.electrodes) {
  Network network(executor, scene, mesh);
  for (int c = 0; c < electrodes; ++c) unseen.push_back(network.exposed[c] == 0 ? 1 : 0);
  for (const int owner : network.owners) {
    if (owner != no_conductor && owner < electrodes) unseen[owner] = 0;
  }
  for (const auto& [first, second] : network.contacts) {
    if (second < electrodes) unseen[first] = unseen[second] = 0;
  }
  infinite_energy = why_infinite_energy(scene, network);
  infinite_field = infinite_energy.empty() ? why_infinite_field(scene) : "because " + infinite_energy;
  energy_grows_with_space = is_driven_far_away(scene, network);
  const bool has_energy = infinite_energy.empty() && !energy_grows_with_space;
  if (has_energy) voltage = voltage_of(scene, network);
  {
    Circuit circuit(executor, context, scene, mesh, network, options);
    state = circuit.solve();
    figures = {.potentials = state.potentials, .charges = state.charges, .energy = circuit.energy(state)};
    if (options.capacitance_matrix == true) figures.matrix = circuit.capacitance_matrix(state);
  }
  for (int c = 0; c < electrodes; ++c) {
    if (scene.floats(c)) floating.push_back(c);
  }
  if (options.field || infinite_field.empty() || scene.has_slanting_dielectrics())
    field = field_of(executor, scene, mesh, network, state);
  unresolved = {figures.energy > 0 ? min(1.0, field.sheets.error / (2 * figures.energy)) : 0,
                field.sheets.finer};
  if (network.slanting_wires.error > unresolved.error) unresolved = network.slanting_wires;
  if (!has_energy) figures.probes = probe(scene, mesh, state);
  figures.fields = fields_in_dielectrics(scene, mesh, field);
  if (infinite_field.empty()) figures.fields.insert(figures.fields.begin(), field.peak);
}

void Solution::find_empty_energy(Executor& executor, const Context& context, const Scene& scene,
                                 const Options& options, bool may_solve) {
  if (!voltage || scene.rank != 2 || scene.axisymmetric || figures.empty_energy) return;
  if (!scene.has_dielectrics()) {
    figures.empty_energy = figures.energy / scene.permittivity;
  } else if (may_solve) {
    const Scene empty = scene.emptied();
    Network vacuum(executor, empty, mesh);
    Circuit circuit(executor, context, empty, mesh, vacuum, options);
    figures.empty_energy = circuit.energy(circuit.solve());
  }
}

Figures Figures::extrapolated(const Figures& coarser, double factor) const {
  Figures better = *this;
  const auto move = [&](double& value, double from) {
    if (is_finite(value) && is_finite(from)) value += factor * (value - from);
  };
  for (const auto list : {&Figures::potentials, &Figures::charges, &Figures::matrix, &Figures::probes}) {
    for (std::size_t i = 0; i < min((this->*list).size(), (coarser.*list).size()); ++i)
      move((better.*list)[i], (coarser.*list)[i]);
  }
  // Where there are probes the energy has no limit.
  if (probes.empty()) move(better.energy, coarser.energy);
  if (better.empty_energy && coarser.empty_energy) move(*better.empty_energy, *coarser.empty_energy);
  return better;
}

Difference Solution::difference(const Figures& a, const Figures& b) const {
  Difference found;
  const auto include = [&](double x, double y, double scale) {
    found.figures = max(found.figures, relative(x, y, scale));
  };
  if (infinite_energy.empty() && !energy_grows_with_space) include(a.energy, b.energy, 0);
  if (a.empty_energy && b.empty_energy) include(*a.empty_energy, *b.empty_energy, 0);
  for (const int c : floating) include(a.potentials[c], b.potentials[c], largest_of(a.potentials));
  for (std::size_t i = 0; i < min(a.probes.size(), b.probes.size()); ++i)
    include(a.probes[i], b.probes[i], largest_of(a.probes));
  // A weak coupling counts against a tenth of the strong ones.
  const auto diagonal = [&](std::size_t i) { return abs(a.matrix[i * electrodes + i]); };
  for (std::size_t i = 0; i < a.matrix.size(); ++i) {
    const double scale = square_root(diagonal(i / electrodes) * diagonal(i % electrodes)) / 10;
    if (is_finite(scale) && is_finite(b.matrix[i])) include(a.matrix[i], b.matrix[i], scale);
  }
  for (std::size_t i = 0; i < a.fields.size() && a.fields.size() == b.fields.size(); ++i) {
    const double change = relative(a.fields[i], b.fields[i], infinite_field.empty() ? a.fields[0] / 20 : 0);
    found.fields = max(found.fields, change);
    if (i == 0 && infinite_field.empty()) found.peak = change;
  }
  return found;
}

}  // namespace twinkern::electrostatics

#include "poisson/geometry/circuit.hpp"

#include <algorithm>
#include <numeric>

#include "base/errors.hpp"

namespace twinkern::electrostatics {
namespace {

void add_to(std::vector<double>& sum, double factor, const std::vector<double>& term) {
  for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += factor * term[i];
}

double inner(const std::vector<double>& a, const std::vector<double>& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

}  // namespace

Circuit::Circuit(Executor& executor, const Context& context, const Scene& scene, const Mesh& mesh,
                 Network& network, const Options& options)
    : executor_(executor),
      context_(context),
      scene_(scene),
      mesh_(mesh),
      network_(network),
      options_(options),
      is_uniform_(mesh.spacing && !mesh.axisymmetric) {
  if (context.progress) context_.progress = [&executor](double fraction) { executor.report(fraction); };
  PoissonOptions equations{.grid = PoissonGrid::cell,
                           .method = options.method,
                           .tol = options.tol.value_or(0),
                           .max_iterations = options.max_iterations,
                           .remove_mean = network.ties.empty()};
  equations.boundary.clear();
  for (int axis = scene.rank - 1; axis >= 0; --axis) {
    shape_.push_back(mesh.axes[axis].size());
    for (int side = 0; side < 2; ++side) {
      const bool is_grounded = is_uniform_ && scene.is_wall(axis, side);
      equations.boundary.push_back(scene.periodic[axis] ? Periodic()
                                   : is_grounded        ? Boundary(0.0)
                                                        : Neumann());
    }
  }
  std::vector<double> screening;
  if (mesh.spacing && is_uniform_) {
    equations.spacing.assign(mesh.spacing->rend() - scene.rank, mesh.spacing->rend());
    equations.grid = scene.cells ? PoissonGrid::cell : PoissonGrid::node;
    equations.permittivity = scene.permittivity;
  } else {
    for (int axis = scene.rank - 1; axis >= 0; --axis) {
      Shape faces = shape_;
      faces[scene.rank - 1 - axis] -= scene.periodic[axis] ? 0 : 1;
      equations.face_permittivity.emplace_back(network.links[axis].data(), faces);
    }
    screening.resize(mesh.size());
    for (const Tie& tie : network.ties) screening[tie.node] += tie.conductance;
    equations.screening = ConstArrayView(screening.data(), shape_);
  }
  solver_.emplace(shape_, equations, context_);
  network.links = {};
}

double Circuit::volume(Index node) const {
  double product = 1;
  for (int axis = 0; axis < scene_.rank; ++axis) product *= mesh_.width(axis, mesh_.index_along(axis, node));
  return product;
}

/// With no conductor, a uniform background cancels the net charge.
void Circuit::neutralise(std::vector<double>& f) {
  double net = 0, total = 0, space = 0;
  for (const auto& [node, charge] : network_.sources) net += charge, total += abs(charge);
  imbalance_ = total > 0 ? abs(net) / total : 0;
  if (imbalance_ < 1e-12) imbalance_ = 0;
  if (imbalance_ > 0.01 && !options_.remove_mean)
    bad_value(operation, "no potential is given anywhere, and the charges do not balance: ", 100 * imbalance_,
              "% of them is left over; add an electrode or a wall, or set remove_mean");
  for (Index node = 0; node < mesh_.size(); ++node) space += volume(node);
  for (Index node = 0; node < mesh_.size(); ++node) f[node] -= net * volume(node) / space;
}

void Circuit::solve_network(const std::vector<double>& f, State& state, bool is_guess) {
  const ArrayView u(state.u.data(), shape_);
  state.report = solver_->solve({f.data(), shape_}, u,
                                is_guess ? std::optional<ConstArrayView>(u) : std::nullopt, context_);
  if (state.report.converged || options_.tol == 0) return;
  throw NotConverged(compose(operation, "the residual is ", state.report.residual, " and the error about ",
                             state.report.error, " after ", state.report.iterations,
                             " iterations; raise max_iterations or tol"),
                     state.report);
}

/// A fixed-point iteration on the interfaces' sources, with Anderson acceleration (J. ACM 12, 1965). They
/// change the potential by 1% or less, so a few digits of them are enough.
void Circuit::correct_interfaces(std::vector<double>& f, State& state) {
  constexpr int most_steps = 12;
  const InterfaceFluxes& interfaces = network_.interfaces;
  const double tolerance = std::clamp(30 * square_root(options_.tol.value_or(0)), 1e-4, 0.02);
  std::vector<double> applied(interfaces.nodes.size()), last_wanted, last_residual;
  std::vector<std::vector<double>> residual_steps, wanted_steps;  // The first are orthonormal.
  for (int step = 0; step < most_steps; ++step) {
    const std::vector<double> wanted = interfaces.sources(state.u);
    std::vector<double> residual = wanted;
    add_to(residual, -1, applied);
    if (inner(residual, residual) <= tolerance * tolerance * inner(wanted, wanted)) return;
    if (step > 0) {
      add_to(last_residual, -1, residual);
      add_to(last_wanted, -1, wanted);
      for (std::size_t k = 0; k < residual_steps.size(); ++k) {
        const double overlap = inner(last_residual, residual_steps[k]);
        add_to(last_residual, -overlap, residual_steps[k]);
        add_to(last_wanted, -overlap, wanted_steps[k]);
      }
      const double norm = square_root(inner(last_residual, last_residual));
      if (!(norm > 0)) return;
      add_to(residual_steps.emplace_back(applied.size()), 1 / norm, last_residual);
      add_to(wanted_steps.emplace_back(applied.size()), 1 / norm, last_wanted);
    }
    std::vector<double> next = wanted;
    for (std::size_t k = 0; k < residual_steps.size(); ++k)
      add_to(next, -inner(residual, residual_steps[k]), wanted_steps[k]);
    for (std::size_t i = 0; i < next.size(); ++i)
      f[interfaces.nodes[i]] += (next[i] - applied[i]) * interfaces.scales[i];
    applied = std::move(next);
    last_wanted = wanted;
    last_residual = std::move(residual);
    solve_network(f, state, true);
  }
}

State Circuit::respond(std::vector<double> potentials, bool with_sources) {
  // Potentials are relative to the most strongly tied conductor, so that a common offset costs no digits.
  const auto strongest = std::ranges::max_element(network_.ties, {}, &Tie::conductance);
  const double offset = network_.ties.empty() ? 0 : potentials[strongest->conductor];
  std::vector<double> f(mesh_.size());
  for (const Tie& tie : network_.ties) f[tie.node] += tie.conductance * (potentials[tie.conductor] - offset);
  if (with_sources) {
    for (const auto& [node, charge] : network_.sources) f[node] += charge;
    if (network_.ties.empty()) neutralise(f);
  }
  for (Index node = 0; node < mesh_.size() && is_uniform_; ++node) {
    if (f[node] != 0) f[node] /= volume(node);
  }
  State state{std::vector<double>(mesh_.size()), std::move(potentials),
              std::vector<double>(scene_.conductors())};
  solve_network(f, state, false);
  if (!network_.interfaces.nodes.empty()) correct_interfaces(f, state);
  for (const Tie& tie : network_.ties)
    state.charges[tie.conductor] +=
        tie.conductance * ((state.potentials[tie.conductor] - offset) - state.u[tie.node]);
  for (const Bridge& bridge : network_.bridges) {
    const double flux =
        bridge.conductance * (state.potentials[bridge.first] - state.potentials[bridge.second]);
    state.charges[bridge.first] += flux;
    state.charges[bridge.second] -= flux;
  }
  if (with_sources) add_to(state.charges, -1, network_.absorbed);
  for (double& value : state.u) value += offset;
  return state;
}

/// Conjugate gradients on the floating conductors' potentials. Each step is one solve, and in exact
/// arithmetic there is at most one step for each such conductor.
void Circuit::float_conductors(State& state) {
  const int count = scene_.conductors();
  std::vector<double> residual(count), direction(count);
  bool is_grounded = false;
  double net = 0, total = 0;
  for (int c = 0; c < count; ++c) {
    is_grounded = is_grounded || (network_.exposed[c] != 0 && !scene_.floats(c));
    if (!scene_.floats(c)) continue;
    if (network_.exposed[c] == 0)
      bad_value(operation, scene_.names[c], " floats with no dielectric round it; give it a potential");
    net += scene_.floating_charges[c] - state.charges[c];
    total += abs(scene_.floating_charges[c]) + abs(state.charges[c]);
  }
  if (!is_grounded && abs(net) > 1e-6 * total)
    bad_value(operation,
              "every conductor floats, and the charges do not balance; give one a potential, or add a wall");

  const double tolerance = max(300 * options_.tol.value_or(0), 1e-9);
  double before = 0, first = 0;
  for (int step = 0; step < 2 * scene_.electrodes + 20; ++step) {
    double square = 0;
    for (int c = 0; c < scene_.electrodes; ++c) {
      residual[c] = scene_.floats(c) ? scene_.floating_charges[c] - state.charges[c] : 0;
      square += residual[c] * residual[c];
    }
    if (step == 0) first = max(square, total * total / scene_.electrodes);
    if (square <= tolerance * tolerance * first) return;
    for (int c = 0; c < scene_.electrodes; ++c)
      direction[c] = residual[c] + (step == 0 ? 0 : square / before) * direction[c];
    before = square;
    const State change = respond(direction, false);
    const double stiffness = inner(direction, change.charges);
    if (!(stiffness > 0)) break;
    add_to(state.u, square / stiffness, change.u);
    add_to(state.potentials, square / stiffness, change.potentials);
    add_to(state.charges, square / stiffness, change.charges);
  }
  if (options_.tol != 0 && before > 1e-10 * first)
    throw NotConverged(
        compose(operation,
                "the potentials of the floating electrodes did not converge; give one of them a potential"),
        state.report);
}

State Circuit::solve() {
  std::vector<double> potentials = scene_.potentials;
  std::ranges::replace_if(
      potentials, [](double value) { return is_nan(value); }, 0.0);
  State state = respond(std::move(potentials), true);
  state.report.imbalance = imbalance_;
  if (std::ranges::any_of(scene_.potentials, [](double value) { return is_nan(value); }))
    float_conductors(state);
  if (std::ranges::count(network_.exposed, 1) == 0) {
    double sum = 0, space = 0;
    for (Index node = 0; node < mesh_.size(); ++node)
      sum += volume(node) * state.u[node], space += volume(node);
    for (double& value : state.u) value -= sum / space;
  }
  for (Index node = 0; node < mesh_.size(); ++node) {
    const int owner = network_.owners[node];
    if (owner == no_conductor) continue;
    state.u[node] = state.potentials[owner];
    if (owner < scene_.electrodes) continue;
    // Where walls meet they average.
    double sum = 0, walls = 0;
    const Vec place = mesh_.place(node);
    for (int face = 0; face < 2 * scene_.rank; ++face) {
      const int axis = face / 2, side = face % 2;
      if (scene_.is_wall(axis, side) &&
          place[axis] == (side == 0 ? scene_.domain.low : scene_.domain.high)[axis])
        sum += scene_.faces[axis][side].value, ++walls;
    }
    state.u[node] = sum / walls;
  }
  return state;
}

double Circuit::energy(const State& state) const {
  // The free charge sums to zero, so any potential may be the reference.
  const auto reference = std::ranges::find(network_.exposed, 1);
  const double offset =
      reference == network_.exposed.end() ? 0 : state.potentials[reference - network_.exposed.begin()];
  double twice = 0;
  for (int c = 0; c < scene_.conductors(); ++c)
    twice += (state.charges[c] + network_.absorbed[c]) * (state.potentials[c] - offset);
  for (const auto& [node, charge] : network_.sources) twice += charge * (state.u[node] - offset);
  return twice / 2;
}

std::vector<double> Circuit::capacitance_matrix(const State& solved) {
  const Index count = scene_.electrodes;
  std::vector<int> live;
  for (int c = 0; c < scene_.conductors(); ++c) {
    if (network_.exposed[c] != 0) live.push_back(c);
  }
  const auto is_electrode = [&](int c) { return c < count; };
  const bool has_walls = !std::ranges::all_of(live, is_electrode);
  std::vector<std::vector<double>> columns(count);

  // Two columns can be had without a solve. With no sources, the charges of solve() are a combination of
  // columns, which gives the `implied` one. With no walls the columns sum to zero, which gives the `spared`
  // one. Potentials are relative to the walls or, with none, to the last electrode.
  const double ground = live.empty() ? 0 : solved.potentials[live.back()];
  const bool is_sum =
      scene_.charges.empty() && network_.sources.empty() &&
      std::ranges::all_of(live, [&](int c) { return is_electrode(c) || solved.potentials[c] == ground; });
  const int spared = has_walls || live.empty() ? no_conductor : live.back();
  int implied = no_conductor;
  double voltage = 0;
  for (const int c : live) {
    if (is_sum && abs(solved.potentials[c] - ground) > abs(voltage))
      implied = c, voltage = solved.potentials[c] - ground;
  }
  for (int c = 0; c < count; ++c) {
    std::vector<double> unit(scene_.conductors());
    if (c == implied || c == spared || network_.exposed[c] == 0) {
      columns[c] = unit;
    } else {
      unit[c] = 1;
      columns[c] = respond(std::move(unit), false).charges;
    }
  }
  if (implied != no_conductor) {
    add_to(columns[implied], 1 / voltage, solved.charges);
    for (int c = 0; c < count; ++c) {
      if (c != implied) add_to(columns[implied], (ground - solved.potentials[c]) / voltage, columns[c]);
    }
  }
  for (int c = 0; c < count && spared != no_conductor; ++c) {
    if (c != spared) add_to(columns[spared], -1, columns[c]);
  }

  std::vector<double> matrix(count * count);
  for (Index i = 0; i < count; ++i) {
    for (Index j = 0; j < count; ++j) matrix[i * count + j] = (columns[i][j] + columns[j][i]) / 2;
  }
  for (const auto& [first, second] : network_.contacts) {
    if (first < count) matrix[first * count + first] = infinity;
    if (second >= count) continue;
    matrix[second * count + second] = infinity;
    matrix[first * count + second] = matrix[second * count + first] = -infinity;
  }
  return matrix;
}

}  // namespace twinkern::electrostatics

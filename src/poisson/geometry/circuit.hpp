/// Solves a network for its potential, its conductors' charges and its capacitances.
#pragma once

#include "poisson/geometry/network.hpp"

namespace twinkern::electrostatics {

/// The potential at each point, and each conductor's potential and charge over epsilon0.
struct State {
  std::vector<double> u, potentials, charges;
  PoissonReport report;
};

class Circuit {
 public:
  /// Takes the network's links. `options` says how to solve, with its `tol` set.
  Circuit(Executor& executor, const Context& context, const Scene& scene, const Mesh& mesh, Network& network,
          const Options& options);

  /// With the scene's own potentials and charges, and the points in conductors filled in.
  State solve();
  /// Half the integral of permittivity |grad u|^2.
  double energy(const State& state) const;
  /// The Maxwell capacitance matrix, by rows, given the result of solve().
  std::vector<double> capacitance_matrix(const State& solved);

 private:
  /// Solves with all conductors held at these potentials.
  State respond(std::vector<double> potentials, bool with_sources);
  void solve_network(const std::vector<double>& f, State& state, bool is_guess);
  void correct_interfaces(std::vector<double>& f, State& state);
  void neutralise(std::vector<double>& f);
  void float_conductors(State& state);
  double volume(Index node) const;

  Executor& executor_;
  Context context_;
  const Scene& scene_;
  const Mesh& mesh_;
  const Network& network_;
  const Options& options_;
  Shape shape_;
  bool is_uniform_;  ///< The solver is given a uniform grid and charge densities, rather than the links.
  std::optional<PoissonSolver> solver_;
  double imbalance_ = 0;
};

}  // namespace twinkern::electrostatics

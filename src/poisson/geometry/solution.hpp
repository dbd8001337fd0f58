/// All that is found on one grid, and how solutions on different grids compare.
#pragma once

#include "poisson/geometry/field.hpp"

namespace twinkern::electrostatics {

/// The numbers that converge as the grid is refined. Charges and capacitances are over epsilon0.
struct Figures {
  std::vector<double> potentials, charges;  ///< Of each conductor.
  std::vector<double> matrix;
  double energy = 0;
  std::optional<double> empty_energy;  ///< Of a transmission line with its dielectrics removed.
  std::vector<double> probes;          ///< The potential at set places, if the energy is infinite.
  std::vector<double> fields;          ///< The peak if it is finite, and the magnitude within dielectrics.

  /// Richardson extrapolation: this + factor (this - coarser).
  Figures extrapolated(const Figures& coarser, double factor) const;
};

/// The largest relative differences.
struct Difference {
  double figures = 0, fields = 0, peak = 0;
};

struct Solution {
  /// `options` has its `tol` and `capacitance_matrix` set.
  Solution(Executor& executor, const Context& context, const Scene& scene, Mesh grid, const Options& options);

  /// Finds `figures.empty_energy` for a transmission line. Unless `may_solve`, only if that needs no solve.
  void find_empty_energy(Executor& executor, const Context& context, const Scene& scene,
                         const Options& options, bool may_solve = true);
  Difference difference(const Figures& a, const Figures& b) const;

  Mesh mesh;
  State state;
  Field field;
  Figures figures;
  std::vector<char> unseen;       ///< Whether each electrode has no point, no link and no contact.
  std::optional<double> voltage;  ///< Between the conductors, if two potentials alone drive a finite field.
  std::string infinite_energy, infinite_field;  ///< The reason, if any.
  bool energy_grows_with_space = false;
  Unresolved unresolved;
  int electrodes;
  std::vector<int> floating;
};

}  // namespace twinkern::electrostatics

/// A scene on a grid, as a symmetric network of capacitances over epsilon0.
#pragma once

#include <set>

#include "poisson/geometry/interfaces.hpp"

namespace twinkern::electrostatics {

/// A link from a free point to a conductor.
struct Tie {
  Index node;
  int conductor;
  double conductance;
};

/// A link between two conductors, with no point between them.
struct Bridge {
  int first, second;
  double conductance;
};

/// A piece of a conductor that is too thin for the grid. Its ties are a range of the network's.
struct Filament {
  int body;
  std::size_t first_tie, last_tie;
  double surface;  ///< Times the permittivity round it.
  Vec at;
};

/// A slanting part that is too thin for the grid. Comparing grids hides its error until they resolve it.
struct Unresolved {
  double error = 0;  ///< Relative.
  double finer = 1;  ///< How many times smaller the cells must be.
};

struct Network {
  Network(Executor& executor, const Scene& scene, const Mesh& mesh);

  std::vector<int> owners;                   ///< The conductor that holds each point.
  std::array<std::vector<double>, 3> links;  ///< Between free points, along each axis.
  InterfaceFluxes interfaces;
  std::vector<Tie> ties;
  std::vector<Bridge> bridges;
  std::vector<std::pair<Index, double>> sources;  ///< Charges on free points, and flux through faces.
  std::vector<double> absorbed;                   ///< The part of nearby charges that each conductor cancels.
  std::vector<char> exposed;                      ///< Whether each conductor has any link.
  std::set<std::pair<int, int>> contacts;         ///< Conductors that touch, the lesser first.

  std::vector<char> modelled;  ///< Whether each body is left out of the grid, for filaments to stand for it.
  std::vector<Filament> filaments;
  Unresolved slanting_wires;

 private:
  void find_owners(Executor& executor, const Scene& scene, const Mesh& mesh, const std::vector<Lines>& lines);
  void link(Executor& executor, const Scene& scene, const Mesh& mesh, const Lines& lines, int axis);
  void touch(const Scene& scene, const Contact& contact);
  void join_walls(const Scene& scene, const Mesh& mesh);
};

/// Whether a conductor is too thin for the grid to cut.
bool needs_model(const Scene& scene, const Mesh& mesh, const Body& body);
/// Ties the modelled bodies to the points round them. Returns where they touch other conductors.
std::vector<Contact> tie_filaments(const Scene& scene, const Mesh& mesh, Network& network);
/// Shares each point charge among the points and the surfaces round it.
void deposit_charges(const Scene& scene, const Mesh& mesh, Network& network);

}  // namespace twinkern::electrostatics

#pragma once

#include "poisson/geometry/circuit.hpp"

namespace twinkern::electrostatics {

struct Field {
  std::vector<double> values;  ///< -grad u at each point, with the components side by side.
  double peak = 0;             ///< The greatest magnitude there and on the conductors' surfaces.
  Vec peak_at{};
  /// Thin slanting layers, whose tangential flux the grid misses. The error is twice the missed energy.
  Unresolved sheets;
};

Field field_of(Executor& executor, const Scene& scene, const Mesh& mesh, const Network& network,
               const State& state);

}  // namespace twinkern::electrostatics

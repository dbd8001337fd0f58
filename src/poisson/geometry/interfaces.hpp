/// What a network misses at interfaces between dielectrics that slant across the grid.
#pragma once

#include "poisson/geometry/lines.hpp"

namespace twinkern::electrostatics {

/// A two-point flux is only of first order at such an interface. The rest of the flux depends on the
/// tangential field. It is found from the potential and added as sources: a deferred correction.
class InterfaceFluxes {
 public:
  InterfaceFluxes() = default;
  /// Gives the links that it corrects the permittivity along their own line.
  InterfaceFluxes(Executor& executor, const Scene& scene, const Mesh& mesh, const std::vector<Lines>& lines,
                  const std::vector<int>& owners, std::array<std::vector<double>, 3>& links);

  /// The points that get sources, and the size of source that raises the potential at each by about 1.
  std::vector<Index> nodes;
  std::vector<double> scales;

  /// At those points, over their scales. They sum to zero.
  std::vector<double> sources(const std::vector<double>& u) const;

  /// `factor` (u[high] - u[low]) is a source at `gains`, and a sink at `loses`.
  struct Term {
    Index low, high, gains, loses;
    double factor;
  };

 private:
  std::vector<Term> terms_;  ///< With `gains` and `loses` as places in `nodes`.
};

}  // namespace twinkern::electrostatics

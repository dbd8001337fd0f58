/// The Poisson problem -div grad u = f on a rectangle. See docs/poisson.md.
#pragma once

#include <optional>
#include <vector>

#include "twinkern/array.hpp"

namespace twinkern {

/// The potential on one wall.
struct Dirichlet {
  Dirichlet(double constant = 0) : value(constant) {}
  Dirichlet(ConstArrayView along_wall) : values(std::move(along_wall)) {}

  double value = 0;
  std::optional<ConstArrayView> values;
};

enum class PoissonMethod { jacobi };

struct PoissonOptions {
  std::vector<double> spacing = {1};  ///< One for all axes, or one for each.
  /// One for all walls, or the low and the high wall of each axis in turn. Where two meet they are averaged.
  std::vector<Dirichlet> boundary = {0.0};
  PoissonMethod method = PoissonMethod::jacobi;
  /// The residual's L2 norm to reach, relative to that of a zero guess. With 0, exactly `max_iterations` are
  /// run.
  double tol = 1e-10;
  /// If set, stopping short of `tol` is reported in the result rather than thrown.
  std::optional<std::int64_t> max_iterations;
  std::optional<ConstArrayView> initial;  ///< A starting guess.
};

struct PoissonReport {
  bool converged = false;
  std::int64_t iterations = 0;
  double residual = 0;  ///< Relative, as `tol` is.
};

/// Thrown after the last iterate has been written.
class TWINKERN_API NotConverged : public Error {
 public:
  NotConverged(const std::string& message, const PoissonReport& last)
      : Error(Kind::not_converged, message), report(last) {}

  PoissonReport report;
};

/// `f` holds the source density at the nodes, walls included. The potential has its shape, and is float32 if
/// `f` is, else float64.
TWINKERN_API PoissonReport poisson(const ConstArrayView& f, const Output& potential,
                                   const PoissonOptions& options = {}, const Context& context = {});

}  // namespace twinkern

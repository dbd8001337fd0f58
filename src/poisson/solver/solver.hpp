#pragma once

#include "poisson/solver/method.hpp"
#include "twinkern/poisson.hpp"

namespace twinkern::jobs::poisson {

/// The options that are left once a problem is set up.
struct Strategy {
  explicit Strategy(const PoissonOptions& options)
      : method(options.method),
        tol(options.tol),
        max_iterations(options.max_iterations),
        remove_mean(options.remove_mean) {}

  PoissonMethod method;
  double tol;
  std::optional<Index> max_iterations;
  bool remove_mean;
};

/// A problem and its set-up, on one device.
class Solver {
 public:
  Solver(Executor& executor, std::unique_ptr<Operator> equations, const Strategy& strategy);
  Solver(const Solver&) = delete;
  Solver& operator=(const Solver&) = delete;

  const Operator& equations() const { return *equations_; }

  /// The shapes are checked already. The arrays may be in any memory.
  PoissonReport solve(Executor& executor, const ConstArrayView& f,
                      const std::optional<ConstArrayView>& initial, const ArrayView& potential);

  /// Throws unless the solve converged or the caller chose when to stop.
  void check_converged(const char* operation, const PoissonReport& report) const;

 private:
  double balance(Executor& executor, double source_scale);
  PoissonReport iterate(Executor& executor, Method& method, double source_scale,
                        const std::optional<ConstArrayView>& initial);
  Index iteration_limit() const;

  std::unique_ptr<Operator> equations_;
  Strategy strategy_;
  Norms norms_{};  ///< Of the iterate.
  std::unique_ptr<Method> multigrid_;
};

}  // namespace twinkern::jobs::poisson

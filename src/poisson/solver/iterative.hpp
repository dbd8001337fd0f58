#pragma once

#include "poisson/solver/solver.hpp"
#include "poisson/solver/uniform_medium.hpp"

namespace twinkern::jobs::poisson {

/// Solves by multigrid, or by Jacobi sweeps if the strategy says so. Given a `uniform_problem`, a similar
/// problem in a uniform medium, it uses conjugate gradients with the direct solver of that as the
/// preconditioner.
class IterativeSolver final : public Solver {
 public:
  IterativeSolver(Executor& executor, std::unique_ptr<Operator> equations, const Strategy& strategy,
                  std::optional<Separation> uniform_problem = {});

  std::unique_ptr<Solver> moved_to(Executor& executor) const override {
    return std::make_unique<IterativeSolver>(executor, equations_->moved_to(executor), strategy_,
                                             uniform_problem_);
  }

 private:
  void solve_items(Executor& executor, const ConstArrayView& f, const std::optional<ConstArrayView>& initial,
                   const ArrayView& potential, PoissonReport& worst) override;
  std::optional<Index> iteration_limit() const override { return most_iterations(); }

  PoissonReport solve_one(Executor& executor, const ConstArrayView& f,
                          const std::optional<ConstArrayView>& initial, const ArrayView& potential);
  PoissonReport iterate(Executor& executor, Method& method, double source_scale,
                        const std::optional<ConstArrayView>& initial);
  Index most_iterations() const;

  std::unique_ptr<Operator> equations_;
  Norms norms_{};  ///< Of the iterate.
  std::optional<Separation> uniform_problem_;
  std::unique_ptr<Method> multigrid_;  ///< Or what takes its place. Null for Jacobi sweeps.
};

}  // namespace twinkern::jobs::poisson

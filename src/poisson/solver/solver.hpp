/// A problem and its set-up, on one device.
#pragma once

#include <memory>

#include "exec/executor.hpp"
#include "twinkern/poisson.hpp"

namespace twinkern::jobs::poisson {

/// A floating problem whose source and boundary flux are more unbalanced is refused, unless `remove_mean`.
constexpr double tolerated_imbalance = 0.01;
/// The default `tol` of 1e-10 stands for an error of 1e-8.
constexpr double error_per_tol = 100;
/// An answer whose error is under this has converged, however high rounding keeps its residual.
constexpr double error_at_floor = 1e-10;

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

class Solver {
 public:
  Solver(const Solver&) = delete;
  Solver& operator=(const Solver&) = delete;
  virtual ~Solver() = default;

  virtual std::unique_ptr<Solver> moved_to(Executor& executor) const = 0;

  /// The shapes are checked already, and axes before the grid's are a batch. The arrays may be in any memory.
  PoissonReport solve(Executor& executor, const ConstArrayView& source,
                      const std::optional<ConstArrayView>& guess, const ArrayView& potential);

  /// Throws unless the solve converged or the caller chose when to stop.
  void check_converged(const char* operation, const PoissonReport& report) const;

 protected:
  Solver(int rank, const Strategy& strategy) : rank_(rank), strategy_(strategy) {}

  /// The same with exactly one axis before the grid's. Takes each item's report into `worst`.
  virtual void solve_items(Executor& executor, const ConstArrayView& f,
                           const std::optional<ConstArrayView>& initial, const ArrayView& potential,
                           PoissonReport& worst) = 0;
  /// Empty for a method that no number of iterations would help.
  virtual std::optional<Index> iteration_limit() const { return {}; }

  static void include(PoissonReport& worst, const PoissonReport& report);
  void check_balanced(const char* operation, double imbalance) const;
  /// `peak` is the greatest magnitude in the potential.
  static void check_fits(const char* operation, double peak, DType dtype);

  int rank_;
  Strategy strategy_;
};

/// One item of an array whose first axis is a batch.
template <class Void>
BasicView<Void> item_of(const BasicView<Void>& view, Index item) {
  return {advance(view.data, view.dtype, item * view.strides[0]),
          view.dtype,
          without_axis(view.shape, 0),
          without_axis(view.strides, 0),
          view.memory,
          view.gpu};
}

}  // namespace twinkern::jobs::poisson

/// Defect correction. The iterate and its residual are found in float64; a round of sweeps, in the problem's
/// own precision, then solves for the correction. As Jacobi iteration is linear this is the same iteration,
/// sweep for sweep, but float32 sweeps no longer stall at float32's resolution.
#include "poisson/solver.hpp"

#include <algorithm>
#include <cmath>

#include "core/errors.hpp"
#include "core/reduce.hpp"
#include "poisson/passes.hpp"

namespace twinkern::jobs::poisson {
namespace {

/// Fixed by the grid, so that every device stops at the same sweep. A round costs about 60 sweeps of a large
/// grid.
Index sweeps_per_round(const Grid& grid) {
  return 240 * std::min<Index>(ceil_div(std::min(grid.rows, grid.columns), 256), 4);
}

template <class T>
class Solver {
 public:
  Solver(Executor& executor, const ConstArrayView& f, const PoissonOptions& options)
      : executor_(executor),
        options_(options),
        grid_{f.shape[0], f.shape[1], round_up(f.shape[1], 16)},
        u_(zeros<double>()),
        residual_(zeros<T>()),
        corrections_{zeros<T>(), executor.scratch<T>(grid_.size())},
        squares_(executor.scratch<double>(1)) {
    const double aspect = options.spacing.front() / options.spacing.back();
    vertical_ = 0.5 / fma(aspect, aspect, 1.0);
    horizontal_ = 0.5 / fma(1 / aspect, 1 / aspect, 1.0);
    const double finest = std::min(options.spacing.front(), options.spacing.back());
    source_weight_ = std::max(vertical_, horizontal_) * finest * finest;

    f_ = f;
    if (f.memory != executor.memory() || f.dtype != dtype_of<T>() || f.strides[1] != 1) {
      const ArrayView converted = executor.temporary(f.shape, dtype_of<T>());
      executor.copy(f, converted);
      f_ = converted;
    }
    largest_ = source_weight_ * checked_largest("f", f_);
    set_walls();
  }

  PoissonReport run() {
    std::optional<Executor::Stage> preparing(executor_);
    double reference = measure_residual();
    // With no source and grounded walls the solution is zero, and there is nothing for a residual to be
    // relative to.
    if (options_.initial && (reference > 0 || options_.tol == 0)) {
      const ConstArrayView guess = executor_.input(*options_.initial);
      largest_ = std::max(largest_, checked_largest("initial", guess));
      executor_.copy(interior(guess), interior(iterate()));
      const double first = measure_residual();
      if (reference == 0) reference = first;
    }
    preparing.reset();

    const Index limit = options_.max_iterations.value_or(INT64_MAX);
    PoissonReport report;
    for (double previous = infinity;; previous = report.residual) {
      report.residual = norm_ == 0 ? 0 : norm_ / reference;
      report.converged = report.residual <= options_.tol;
      // In exact arithmetic every sweep lowers the residual.
      const bool stalled = !(report.residual < previous);
      if (report.iterations == limit || (options_.tol > 0 && (report.converged || stalled))) return report;

      const Index count = std::min(sweeps_per_round(grid_), limit - report.iterations);
      {
        const double done =
            std::max(static_cast<double>(report.iterations) / static_cast<double>(limit),
                     options_.tol > 0 ? std::log(report.residual) / std::log(options_.tol) : 0);
        executor_.report(done);
        const Executor::Stage round(executor_);
        correct(count);
        measure_residual();
      }
      report.iterations += count;
    }
  }

  void check_range() const {
    if (sizeof(T) == 4 && !is_finite(static_cast<T>(checked_largest("the potential", iterate())))) {
      bad_value(executor_.operation(), "the potential overflows float32; use smaller units or float64");
    }
  }

  ArrayView iterate() const {
    return {u_.get(), {grid_.rows, grid_.columns}, {grid_.pitch, 1}, executor_.memory()};
  }

 private:
  template <class U>
  Scratch<U> zeros() const {
    auto array = executor_.scratch<U>(grid_.size());
    const Executor::Stage preparing(executor_);
    executor_.fill_bytes(array.get(), grid_.size(), 0);
    return array;
  }

  template <class Void>
  BasicView<Void> interior(const BasicView<Void>& view) const {
    return slice(slice(view, 0, 1, grid_.rows - 1), 1, 1, grid_.columns - 1);
  }

  double checked_largest(const char* argument, const ConstArrayView& view) const {
    const Executor::Stage preparing(executor_);
    double largest = 0;
    for_each_box(view.shape, {&view.strides}, [&](const Box& box, const BoxLayouts& layouts) {
      largest = bit_cast<double>(
          find_maxima(executor_, box, Largest{view.data, view.dtype, layouts[0].strides}).keys[0]);
    });
    if (!is_finite(largest))
      bad_value(executor_.operation(), argument, " holds ", largest, "; it must be finite");
    return largest;
  }

  void set_walls() {
    const Index length = std::max(grid_.rows, grid_.columns);
    std::vector<double> values(4 * length);
    for (int wall = 0; wall < 4; ++wall) {
      const Dirichlet& given = options_.boundary[options_.boundary.size() == 1 ? 0 : wall];
      const ArrayView to(values.data() + wall * length, {wall < 2 ? grid_.columns : grid_.rows});
      executor_.copy(given.values.value_or(ConstArrayView(&given.value, to.shape, {0})), to);
    }
    const auto walls = executor_.upload(values);
    const double* at = walls.get();
    largest_ = std::max(largest_, checked_largest("boundary", {at, {4 * length}, executor_.memory()}));
    map(executor_, {1, 2, length},
        SetWalls{grid_, {at, at + length, at + 2 * length, at + 3 * length}, u_.get()});
  }

  /// Residuals are scaled by a power of two to be about 1 at most, so that no units overflow the sweeps or
  /// the norm.
  double measure_residual() {
    exponent_ = std::clamp(exponent_of(largest_), -1022, 1022);
    map(executor_, {1, grid_.rows - 2, grid_.columns - 2},
        Residual<T>{grid_.pitch, f_.strides[0], vertical_, horizontal_, source_weight_,
                    power_of_two(-exponent_), static_cast<const T*>(f_.data), u_.get(), residual_.get()});
    reduce(executor_, {grid_.size()}, SumOfSquares<T>{residual_.get(), {1}, squares_.get()});
    norm_ = square_root(executor_.download(squares_.get())) * power_of_two(exponent_);
    if (!is_finite(norm_)) bad_value(executor_.operation(), "the potential overflows; use smaller units");
    return norm_;
  }

  void correct(Index count) {
    executor_.fill_bytes(corrections_[1].get(), grid_.size(), 0);
    Sweeps<T> sweeps{grid_,           static_cast<T>(vertical_), static_cast<T>(horizontal_),
                     residual_.get(), corrections_[1].get(),     nullptr};
    for (Index done = 0, pass = 0; done < count; ++pass) {
      sweeps.to = corrections_[pass % 2].get();
      on_device(
          executor_, [&](auto& e) { done += sweep_on_cpu(e, sweeps, count - done); },
          [&](auto& e) { done += sweep_on_gpu(e, sweeps, count - done); });
      sweeps.from = sweeps.to;
    }
    map(executor_, {1, 1, grid_.size()}, Correct<T>{power_of_two(exponent_), sweeps.from, u_.get()});
  }

  Executor& executor_;
  const PoissonOptions& options_;
  Grid grid_;
  Scratch<double> u_;
  Scratch<T> residual_, corrections_[2];
  Scratch<double> squares_;
  ConstArrayView f_;
  double vertical_ = 0, horizontal_ = 0, source_weight_ = 0;
  double largest_ = 0, norm_ = 0;
  int exponent_ = 0;
};

}  // namespace

PoissonReport solve(Executor& executor, const ConstArrayView& f, const ArrayView& potential,
                    const PoissonOptions& options) {
  return with_precision(potential.dtype, [&]<class T>(T) {
    Solver<T> solver(executor, f, options);
    const PoissonReport report = solver.run();
    solver.check_range();
    executor.copy(solver.iterate(), executor.output(potential));
    executor.finish();
    return report;
  });
}

}  // namespace twinkern::jobs::poisson

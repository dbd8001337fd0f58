/// A round of sweeps solves for the correction from zero. As Jacobi iteration is linear this is the same
/// iteration, sweep for sweep, but float32 sweeps no longer stall at float32's resolution.
#include "base/elementary.hpp"
#include "poisson/method.hpp"
#include "poisson/uniform/sweeps.hpp"
#include "poisson/varying/cycle.hpp"

namespace twinkern::jobs::poisson {
namespace {

template <class T>
class Jacobi : public Method {
 public:
  Jacobi(Executor& executor, Problem& problem)
      : problem_(problem),
        residual_(executor.scratch<T>(size())),
        corrections_{executor.scratch<T>(size()), executor.scratch<T>(size())},
        tables_(executor.upload(std::vector{sweep_tables<T>(problem.axes())})) {}

  Norms measure(Executor& executor, Scale scale) override {
    return problem_.find_residual(executor, residual_.get(), scale, true);
  }

  /// A measurement costs about 60 sweeps of a large grid.
  Index stride(int /*bits*/) const override {
    const Lattice& lattice = problem_.lattice();
    return 240 * min<Index>(ceil_div(min(lattice.n[0], lattice.n[2]), 256), 4);
  }

  double iterate(Executor& executor, Index count, Scale scale, bool /*sized*/) override {
    // Unweighted, the sweeps would never damp a floating problem's chequerboard.
    const std::vector<T> weights(count, static_cast<T>(problem_.floating() ? 0.8 : 1));
    Buffers<T> buffers{corrections_[0].get(), corrections_[1].get()};
    executor.fill_bytes(buffers.current, size(), 0);
    if (problem_.varying()) {
      with_rank(problem_.rank(), [&](auto rank) {
        relax(executor, FinestLevel<T, rank>{problem_.equations()}, residual_.get(), weights, buffers);
      });
    } else {
      sweep(executor, uniform_level(problem_.axes(), problem_.rank(), tables_.get()), residual_.get(),
            weights, buffers);
    }
    return problem_.correct(executor, buffers.current, scale, false);
  }

 private:
  Index size() const { return problem_.lattice().size(); }

  Problem& problem_;
  Scratch<T> residual_, corrections_[2];
  Scratch<SweepTables<T>> tables_;
};

}  // namespace

std::unique_ptr<Method> make_jacobi(Executor& executor, Problem& problem, DType precision) {
  return with_precision(precision, [&]<class T>(T) -> std::unique_ptr<Method> {
    return std::make_unique<Jacobi<T>>(executor, problem);
  });
}

std::vector<float> chebyshev_weights(int count, double least) {
  std::vector<float> weights(count);
  for (int i = 0; i < count; ++i) {
    const double root = 1 + least / 2 - (1 - least / 2) * cosine_of_turns((2 * i + 1) / (4.0 * count));
    weights[i] = static_cast<float>(1 / root);
  }
  return weights;
}

}  // namespace twinkern::jobs::poisson

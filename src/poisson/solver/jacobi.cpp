/// Jacobi iteration as iterative refinement: each round of sweeps solves for a correction from zero. The
/// iteration is linear, so that changes nothing sweep for sweep, but float32 sweeps do not stall at float32's
/// resolution.
#include "poisson/solver/method.hpp"

namespace twinkern::jobs::poisson {
namespace {

template <class T>
class Jacobi : public Method {
 public:
  Jacobi(Executor& executor, Operator& equations)
      : equations_(equations),
        residual_(executor.scratch<T>(size())),
        corrections_{executor.scratch<T>(size()), executor.scratch<T>(size())} {}

  Norms measure(Executor& executor, Scale scale) override {
    return equations_.find_residual(executor, residual_.get(), scale, true);
  }

  /// A measurement costs about 60 sweeps of a large grid.
  Index check_interval(int /*bits*/) const override {
    const Lattice& lattice = equations_.lattice();
    return 240 * min<Index>(ceil_div(min(lattice.n[0], lattice.n[2]), 256), 4);
  }

  double iterate(Executor& executor, Index count, Scale scale, bool /*sized*/) override {
    // Unweighted, the sweeps would never damp a floating problem's chequerboard.
    const std::vector<T> weights(count, static_cast<T>(equations_.floating() ? 0.8 : 1));
    Buffers<T> buffers{corrections_[0].get(), corrections_[1].get()};
    for (T* buffer : {buffers.current, buffers.spare}) executor.fill_bytes(buffer, size(), 0);
    equations_.smooth(executor, residual_.get(), weights, buffers);
    return equations_.correct(executor, buffers.current, scale, false);
  }

  /// Its corrections are far smaller than the error, so this goes by the condition number of a plain box.
  double error(Executor& /*executor*/, Scale /*scale*/, double residual) override {
    const auto side = static_cast<double>(std::ranges::max(equations_.lattice().n));
    return equations_.is_uniform() ? 0.4 * side * side * residual : residual == 0 ? 0 : infinity;
  }

 private:
  Index size() const { return equations_.lattice().size(); }

  Operator& equations_;
  Scratch<T> residual_, corrections_[2];
};

}  // namespace

std::unique_ptr<Method> make_jacobi(Executor& executor, Operator& equations, DType precision) {
  return with_precision(precision, [&]<class T>(T) -> std::unique_ptr<Method> {
    return std::make_unique<Jacobi<T>>(executor, equations);
  });
}

}  // namespace twinkern::jobs::poisson

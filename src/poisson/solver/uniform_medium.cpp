#include "poisson/solver/uniform_medium.hpp"

#include "poisson/arguments.hpp"
#include "poisson/direct/direct.hpp"
#include "poisson/operator/medium.hpp"

namespace twinkern::jobs::poisson {
namespace {

/// A contrast of 2 takes 14 steps and one of 5 takes 25. On a CPU, multigrid is as fast at a contrast of 3 to
/// 5, or of about 20 with permittivities on faces, where its cycles cost more.
constexpr double greatest_contrast = 3, greatest_on_faces = 8;
/// Under this, the lowest mode would leave no digits for the others in a float32 correction.
constexpr double least_eigenvalue = 1e-12;

class UniformMedium final : public Preconditioner {
 public:
  UniformMedium(Executor& executor, const Operator& equations, std::unique_ptr<Solver> direct)
      : equations_(equations),
        direct_(std::move(direct)),
        source_(executor.scratch<float>(equations.lattice().size())),
        correction_(executor.scratch<float>(equations.lattice().size())) {
    executor.fill_bytes(source_.get(), equations.lattice().size(), 0);
    executor.fill_bytes(correction_.get(), equations.lattice().size(), 0);
  }

  float* source() override { return source_.get(); }
  const float* correction() const override { return correction_.get(); }
  void apply(Executor& executor, int /*slow_steps*/) override {
    const Executor::Stage preparing(executor);
    direct_->solve(executor, equations_.view_of(source_.get()), {}, equations_.view_of(correction_.get()));
  }

 private:
  const Operator& equations_;
  std::unique_ptr<Solver> direct_;
  Scratch<float> source_, correction_;
};

}  // namespace

std::optional<Separation> nearest_uniform_problem(Executor& executor, const Operator& equations,
                                                  const Shape& shape, const PoissonOptions& options) {
  const PermittivityRange range = equations.permittivity_range();
  const double weight = equations.source_weight();
  const double limit = options.face_permittivity.empty() ? greatest_contrast : greatest_on_faces;
  if (options.fixed || options.screening.array || has_open_faces(options) || weight == 0 || range.has_zeros ||
      !(range.least <= range.greatest && range.greatest <= limit * range.least))
    return {};
  // With the least permittivity, a correction is no smaller than the error, which it also serves to estimate.
  PoissonOptions uniform{.spacing = options.spacing,
                         .boundary = options.boundary,
                         .grid = options.grid,
                         .permittivity = range.least * weight,
                         .screening = options.screening.constant * weight,
                         .graded = options.graded,
                         .coordinates = options.coordinates};
  for (Boundary& face : uniform.boundary) face.values = 0.0;
  if (!why_inseparable(shape, uniform).empty()) return {};
  Separation problem = separate(executor, shape, uniform);
  if (problem.least_eigenvalue < least_eigenvalue) return {};
  return problem;
}

std::unique_ptr<Method> make_uniform_medium(Executor& executor, Operator& equations,
                                            const Separation& uniform_problem) {
  auto direct = make_direct_solver(executor, uniform_problem, Strategy({.remove_mean = true}));
  return make_conjugate_gradients(executor, equations,
                                  std::make_unique<UniformMedium>(executor, equations, std::move(direct)));
}

}  // namespace twinkern::jobs::poisson

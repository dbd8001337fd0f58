/// Flexible preconditioned conjugate gradients, for any operator.
#include "poisson/operator/corrections.hpp"
#include "poisson/solver/method.hpp"

namespace twinkern::jobs::poisson {
namespace {

/// With z = M^-1 (b - A u), each step minimises the energy over the plane of z and the last step p, and the
/// residual is then recomputed in float64. In exact arithmetic that is the usual recurrence, and with a
/// float32 preconditioner it cannot drift.
class ConjugateGradients : public Method {
 public:
  ConjugateGradients(Executor& executor, Operator& equations, std::unique_ptr<Preconditioner> preconditioner)
      : equations_(equations),
        preconditioner_(std::move(preconditioner)),
        step_(executor.scratch<float>(equations.lattice().size())),
        multiples_(executor.scratch<double>(2)) {}

  void restart(Executor& executor) override {
    executor.fill_bytes(step_.get(), equations_.lattice().size(), 0);
    slow_steps_ = 0;
    gain_ = infinity;
    unit_ = 1;
    unit_of_step_ = 0;
  }

  Norms measure(Executor& executor, Scale scale) override {
    return equations_.find_residual(executor, preconditioner_->source(), scale, true);
  }

  Index check_interval(int /*bits*/) const override { return 1; }

  double iterate(Executor& executor, Index /*count*/, Scale scale, bool sized) override {
    // The last step's gain came with the measurement since.
    if (unit_of_step_ > 0) note_gain(equations_.totals().noted(), unit_of_step_);
    preconditioner_->apply(executor, slow_steps_);
    const float* z = preconditioner_->correction();
    const double* products = equations_.products(executor, z, step_.get(), preconditioner_->source());
    visit(executor, Lattice::of(1, 1, 1), ChooseStep{products, multiples_.get(), equations_.totals().note()});
    unit_of_step_ = scale.up;

    const Step pass{multiples_.get(), scale.down, scale.up, z, step_.get(), equations_.iterate()};
    return equations_.totals().ratio(executor, pass, sized);
  }

  /// The preconditioner's correction approximates the error before the step, even at weakly linked points.
  double error(Executor& executor, Scale scale, double /*residual*/) override {
    return equations_.relative_peak(executor, preconditioner_->correction(), step_.get(), scale);
  }

 private:
  /// A step is slow if it gains more than this share of the energy that the last one did.
  static constexpr double slow_gain = 0.06;

  /// The gain is in units of `unit` squared.
  void note_gain(double gain, double unit) {
    if (gain * (unit / unit_) * (unit / unit_) > slow_gain * gain_) ++slow_steps_;
    gain_ = gain;
    unit_ = unit;
  }

  Operator& equations_;
  std::unique_ptr<Preconditioner> preconditioner_;
  Scratch<float> step_;
  Scratch<double> multiples_;
  int slow_steps_ = 0;
  double gain_ = infinity, unit_ = 1, unit_of_step_ = 0;
};

}  // namespace

std::unique_ptr<Method> make_conjugate_gradients(Executor& executor, Operator& equations,
                                                 std::unique_ptr<Preconditioner> preconditioner) {
  return std::make_unique<ConjugateGradients>(executor, equations, std::move(preconditioner));
}

}  // namespace twinkern::jobs::poisson

/// One multigrid cycle over any levels, and the two ways of using it.
#include "poisson/operator/corrections.hpp"
#include "poisson/solver/method.hpp"

namespace twinkern::jobs::poisson {
namespace {

/// Finds a level's correction from its source.
void cycle(Executor& executor, Levels& levels, std::size_t level, Update* update = nullptr) {
  if (levels.solve_outright(executor, level)) return;
  levels.presmooth(executor, level);
  for (int left = levels.coarse_corrections(level); left > 0; --left) {
    levels.restrict_residual(executor, level);
    cycle(executor, levels, level + 1);
    levels.prolong_and_smooth(executor, level, left == 1 ? update : nullptr);
  }
}

class Multigrid : public Method {
 public:
  Multigrid(Operator& equations, std::unique_ptr<Levels> levels)
      : equations_(equations), levels_(std::move(levels)) {}

  Norms measure(Executor& executor, Scale scale) override {
    return equations_.find_residual(executor, levels_->source(), scale, true);
  }

 protected:
  Operator& equations_;
  std::unique_ptr<Levels> levels_;
};

/// u += cycle(b - A u).
class RepeatedCycles : public Multigrid {
 public:
  using Multigrid::Multigrid;

  /// A cycle gains nearly 5 bits, so these are all needed.
  Index check_interval(int bits) const override { return std::clamp((bits + 2) / 5, 1, 7); }

  double iterate(Executor& executor, Index count, Scale scale, bool sized) override {
    double size = infinity;
    for (Index i = 0; i < count; ++i) {
      if (i > 0) equations_.find_residual(executor, levels_->source(), scale, false);
      Update update{equations_.iterate(), scale.up};
      // The last correction is kept, for the estimate of the error.
      cycle(executor, *levels_, 0, i + 1 == count ? nullptr : &update);
      if (!update.done)
        size = equations_.correct(executor, levels_->correction(), scale, sized && i + 1 == count);
    }
    return size;
  }

  /// A cycle leaves at most a fifth of the error, which is a quarter of what it removes.
  double error(Executor& executor, Scale scale, double /*residual*/) override {
    return equations_.relative_peak(executor, levels_->correction(), levels_->correction(), scale) / 4;
  }
};

/// With z = cycle(b - A u), each step is the one of least energy in the plane of z and the last step p, and
/// the residual is then found anew in float64. In exact arithmetic that is the usual recurrence, and with
/// float32 cycles it cannot drift.
class ConjugateGradients : public Multigrid {
 public:
  ConjugateGradients(Executor& executor, Operator& equations, std::unique_ptr<Levels> levels)
      : Multigrid(equations, std::move(levels)), step_(executor.scratch<float>(equations.lattice().size())) {}

  void restart(Executor& executor) override {
    executor.fill_bytes(step_.get(), equations_.lattice().size(), 0);
    slow_steps_ = 0;
    gain_ = infinity;
    unit_ = 1;
  }

  Index check_interval(int /*bits*/) const override { return 1; }

  double iterate(Executor& executor, Index /*count*/, Scale scale, bool sized) override {
    levels_->adapt(slow_steps_);
    cycle(executor, *levels_, 0);
    const float* z = levels_->correction();
    const auto [z_z, z_p, p_p, z_residual, p_residual] =
        equations_.products(executor, z, step_.get(), levels_->source());
    // The part of z that is conjugate to p, and the best multiples of the two.
    const double along_p = p_p > 0 ? z_p / p_p : 0;
    const double energy = z_z - along_p * z_p;
    const double of_z = energy > 0x1p-30 * z_z ? (z_residual - along_p * p_residual) / energy : 0;
    const double of_p = (p_p > 0 ? p_residual / p_p : 0) - of_z * along_p;
    note_gain(of_z * z_residual + of_p * p_residual, scale.up);

    const Step pass{of_z, of_p, scale.down, scale.up, z, step_.get(), equations_.iterate()};
    return equations_.totals().ratio(executor, pass, sized);
  }

  /// The cycle's correction is about the error before the step, at weakly linked points as at any others.
  double error(Executor& executor, Scale scale, double /*residual*/) override {
    return equations_.relative_peak(executor, levels_->correction(), step_.get(), scale);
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

  Scratch<float> step_;
  int slow_steps_ = 0;
  double gain_ = infinity, unit_ = 1;
};

}  // namespace

std::unique_ptr<Method> make_multigrid(Executor& executor, Operator& equations) {
  std::unique_ptr<Levels> levels = equations.coarsen(executor);
  if (!levels->is_preconditioner()) return std::make_unique<RepeatedCycles>(equations, std::move(levels));
  return std::make_unique<ConjugateGradients>(executor, equations, std::move(levels));
}

}  // namespace twinkern::jobs::poisson

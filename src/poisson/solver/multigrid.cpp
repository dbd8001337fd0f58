/// The multigrid V- or W-cycle over any `Levels` (Trottenberg, Oosterlee and Schueller, Multigrid, 2001). It
/// is either repeated or used to precondition conjugate gradients.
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

/// u += cycle(b - A u).
class RepeatedCycles : public Method {
 public:
  RepeatedCycles(Operator& equations, std::unique_ptr<Levels> levels)
      : equations_(equations), levels_(std::move(levels)) {}

  Norms measure(Executor& executor, Scale scale) override {
    return equations_.find_residual(executor, levels_->source(), scale, true);
  }

  /// A cycle gains nearly 5 bits, so fewer cycles than this would not converge.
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

 private:
  Operator& equations_;
  std::unique_ptr<Levels> levels_;
};

class OneCycle final : public Preconditioner {
 public:
  explicit OneCycle(std::unique_ptr<Levels> levels) : levels_(std::move(levels)) {}

  float* source() override { return levels_->source(); }
  const float* correction() const override { return levels_->correction(); }
  void apply(Executor& executor, int slow_steps) override {
    levels_->adapt(slow_steps);
    cycle(executor, *levels_, 0);
  }

 private:
  std::unique_ptr<Levels> levels_;
};

}  // namespace

std::unique_ptr<Method> make_multigrid(Executor& executor, Operator& equations) {
  std::unique_ptr<Levels> levels = equations.coarsen(executor);
  if (!levels->is_preconditioner()) return std::make_unique<RepeatedCycles>(equations, std::move(levels));
  return make_conjugate_gradients(executor, equations, std::make_unique<OneCycle>(std::move(levels)));
}

}  // namespace twinkern::jobs::poisson

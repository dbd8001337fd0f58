/// Conjugate gradients, with a symmetric multigrid cycle for a preconditioner. They take care of the few
/// errors that no coarse level can show, such as one of a small floating region alone.
///
/// Each step is the best one in the plane of the cycle's correction and the last step, and the residual is
/// then found anew in float64. In exact arithmetic that is the usual recurrence, and with float32 cycles it
/// cannot drift.
#include "poisson/method.hpp"
#include "poisson/varying/hierarchy.hpp"

namespace twinkern::jobs::poisson {
namespace {

/// After so many steps that each leave more than `slow_gain` of the last one's gain in energy, V-cycles give
/// way to W-cycles. Those branch on the coarsest levels alone, which bounds the launches.
constexpr int patience = 2;
constexpr double slow_gain = 0.06;
constexpr std::size_t branching_levels = 4;
/// After twice as many, each level sweeps twice as often as the one above, up to this. Thin layers become
/// strongly anisotropic on coarse levels, and so take 20 cycles rather than 87 (513^2).
constexpr int most_coarse_sweeps = 32;

/// Chebyshev's weights for a power of two of sweeps, in Lebedev's order, which keeps rounding errors small.
std::vector<float> many_weights(int count) {
  const std::vector<float> sorted = chebyshev_weights(count, 1.8 / (count * count));
  std::vector<int> order{0};
  for (int size = 1; size < count; size *= 2) {
    std::vector<int> doubled;
    for (const int i : order) doubled.insert(doubled.end(), {i, 2 * size - 1 - i});
    order = doubled;
  }
  std::vector<float> weights(count);
  for (int i = 0; i < count; ++i) weights[i] = sorted[count - 1 - order[i]];
  return weights;
}

class VaryingMultigrid : public Method {
 public:
  VaryingMultigrid(Executor& executor, Problem& problem)
      : problem_(problem),
        hierarchy_(executor, problem),
        step_(executor.scratch<float>(problem.lattice().size())) {
    for (const VaryingLevel& level : hierarchy_.levels)
      problem.totals().reserve(executor, between(level).back());
  }

  void restart(Executor& executor) override {
    executor.fill_bytes(step_.get(), problem_.lattice().size(), 0);
    slow_steps_ = 0;
    gain_ = infinity;
    unit_ = 1;
  }

  Norms measure(Executor& executor, Scale scale) override {
    return problem_.find_residual(executor, finest().source, scale, true);
  }

  Index stride(int /*bits*/) const override { return 1; }

  double iterate(Executor& executor, Index /*count*/, Scale scale, bool sized) override {
    cycle(executor, 0);
    const float* z = finest().correction.current;
    const auto [z_z, z_p, p_p, z_residual, p_residual] = with_rank(problem_.rank(), [&](auto rank) {
      return problem_.totals().of(executor,
                                  Products<rank>{problem_.equations(), z, step_.get(), finest().source});
    });
    // The part of z that is conjugate to p, and the best multiples of the two.
    const double along_p = p_p > 0 ? z_p / p_p : 0;
    const double energy = z_z - along_p * z_p;
    const double of_z = energy > 0x1p-30 * z_z ? (z_residual - along_p * p_residual) / energy : 0;
    const double of_p = (p_p > 0 ? p_residual / p_p : 0) - of_z * along_p;
    note_gain(of_z * z_residual + of_p * p_residual, scale.up);

    const Step pass{of_z, of_p, scale.down, scale.up, z, step_.get(), problem_.iterate()};
    return problem_.totals().ratio(executor, pass, sized);
  }

 private:
  VaryingLevel& finest() { return hierarchy_.levels.front(); }

  /// The gain is in units of `unit` squared.
  void note_gain(double gain, double unit) {
    if (gain * (unit / unit_) * (unit / unit_) > slow_gain * gain_) ++slow_steps_;
    gain_ = gain;
    unit_ = unit;
  }

  /// Where the values between the halvings of a level start in borrowed memory, and where they end.
  static std::vector<Index> between(const VaryingLevel& level) {
    std::vector<Index> starts{0};
    for (std::size_t i = 1; i < level.down.size(); ++i)
      starts.push_back(starts.back() + level.down[i].fine.size());
    return starts;
  }

  void cycle(Executor& executor, std::size_t index) {
    VaryingLevel& level = hierarchy_.levels[index];
    const Lattice& lattice = level.stencil.lattice;
    if (level.down.empty()) {
      return visit(executor, lattice,
                   SolveCoarsest{lattice, hierarchy_.inverse.get(), level.source, level.correction.current});
    }
    const bool branches =
        slow_steps_ >= patience && index > 0 && index + branching_levels + 1 >= hierarchy_.levels.size();
    const int sweeps = slow_steps_ >= 2 * patience ? min(4 << min<int>(index, 8), most_coarse_sweeps) : 0;
    const std::vector<float> weights =
        sweeps > std::ssize(level.weights) ? many_weights(sweeps) : level.weights;
    const auto run = [&]<class Level>(const Level& equations) {
      executor.fill_bytes(level.correction.current, lattice.size(), 0);
      relax(executor, equations, level.source, weights, level.correction);
      for (int turn = 0; turn < (branches ? 2 : 1); ++turn) {
        visit(executor, lattice,
              Relax<Level>{equations, 0, level.source, level.correction.current, level.correction.spare});
        correct_from_below(executor, index);
        relax(executor, equations, level.source, weights, level.correction);
      }
    };
    with_rank(problem_.rank(), [&](auto rank) {
      index == 0 ? run(FinestLevel<float, rank>{problem_.equations()})
                 : run(CoarseLevel<rank>{level.stencil});
    });
  }

  /// The residual is in the level's spare buffer.
  void correct_from_below(Executor& executor, std::size_t index) {
    const VaryingLevel& level = hierarchy_.levels[index];
    const VaryingLevel& next = hierarchy_.levels[index + 1];
    const std::vector<Index> starts = between(level);
    const std::size_t steps = level.down.size();
    const auto values = [&](std::size_t step, float* fine, float* coarse) {
      return step == 0 ? fine : step == steps ? coarse : problem_.totals().lend() + starts[step - 1];
    };
    for (std::size_t i = 0; i < steps; ++i) {
      const Interpolation& step = level.down[i];
      with_flag(step.axis == 2, [&](auto x) {
        visit(
            executor, step.coarse,
            Gather<x>{step, values(i, level.correction.spare, nullptr), values(i + 1, nullptr, next.source)});
      });
    }
    cycle(executor, index + 1);
    for (std::size_t i = steps; i-- > 0;) {
      const Interpolation& step = level.down[i];
      with_flag(step.axis == 2, [&](auto x) {
        with_flag(i == 0, [&](auto adding) {
          visit(executor, step.coarse,
                ProlongAxis<x, adding>{step, values(i + 1, nullptr, next.correction.current),
                                       values(i, level.correction.current, nullptr)});
        });
      });
    }
  }

  Problem& problem_;
  Hierarchy hierarchy_;
  Scratch<float> step_;
  int slow_steps_ = 0;
  double gain_ = infinity, unit_ = 1;
};

}  // namespace

std::unique_ptr<Method> make_varying_multigrid(Executor& executor, Problem& problem) {
  return std::make_unique<VaryingMultigrid>(executor, problem);
}

}  // namespace twinkern::jobs::poisson

/// The levels of a regular grid with electrodes or a moderately varying permittivity. Interpolation follows
/// the coefficients, and coarse equations are Galerkin products (Alcouffe, Brandt, Dendy and Painter, SIAM J.
/// Sci. Stat. Comput. 2, 1981), here along one axis at a time.
#include "poisson/operator/varying/hierarchy.hpp"

namespace twinkern::jobs::poisson {
namespace {

/// After so many slow steps, V-cycles give way to W-cycles. Those branch on the coarsest levels alone, which
/// bounds the launches.
constexpr int patience = 2;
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

class VaryingLevels : public Levels {
 public:
  VaryingLevels(Executor& executor, RegularOperator& fine) : fine_(fine), hierarchy_(executor, fine) {
    fine.use_stored(hierarchy_.finest);
    for (const VaryingLevel& level : hierarchy_.levels)
      fine.totals().reserve(executor, between(level).back());
  }

  float* source() override { return hierarchy_.levels[0].source; }
  const float* correction() const override { return hierarchy_.levels[0].correction.current; }
  bool is_preconditioner() const override { return true; }
  void adapt(int slow_steps) override { slow_steps_ = slow_steps; }

  bool solve_outright(Executor& executor, std::size_t index) override {
    const VaryingLevel& level = hierarchy_.levels[index];
    if (!level.down.empty()) return false;
    const Lattice& lattice = level.stencil.lattice;
    visit(executor, lattice,
          SolveCoarsest{lattice, hierarchy_.inverse.get(), level.source, level.correction.current});
    return true;
  }

  void presmooth(Executor& executor, std::size_t index) override {
    sweep(executor, index, then_residual(weights(index)), Start::zero);
  }

  int coarse_corrections(std::size_t index) const override {
    const bool is_low = index > 0 && index + branching_levels + 1 >= hierarchy_.levels.size();
    return slow_steps_ >= patience && is_low ? 2 : 1;
  }

  void restrict_residual(Executor& executor, std::size_t index) override {
    const VaryingLevel& level = hierarchy_.levels[index];
    if (!level.has_residual) sweep(executor, index, {0}, Start::current);
    const std::vector<float*> values =
        stages(index, level.correction.spare, hierarchy_.levels[index + 1].source);
    for (std::size_t i = 0; i < level.down.size(); ++i) {
      const Interpolation& step = level.down[i];
      with_flag(step.axis == 2, [&](auto x) {
        visit(executor, step.coarse, RestrictAxis<x>{step, values[i], values[i + 1]});
      });
    }
  }

  void prolong_and_smooth(Executor& executor, std::size_t index, Update* /*update*/) override {
    const VaryingLevel& level = hierarchy_.levels[index];
    const std::vector<float*> values =
        stages(index, level.correction.current, hierarchy_.levels[index + 1].correction.current);
    for (std::size_t i = level.down.size(); i-- > 0;) {
      const Interpolation& step = level.down[i];
      with_flag(step.axis == 2, [&](auto x) {
        with_flag(i == 0, [&](auto adding) {
          visit(executor, step.coarse, ProlongAxis<x, adding>{step, values[i + 1], values[i]});
        });
      });
    }
    sweep(executor, index, weights(index), Start::current);
  }

 private:
  /// Where the values between the halvings of a level start in borrowed memory, and where they end.
  static std::vector<Index> between(const VaryingLevel& level) {
    std::vector<Index> starts{0};
    for (std::size_t i = 1; i < level.down.size(); ++i)
      starts.push_back(starts.back() + level.down[i].fine.size());
    return starts;
  }

  /// The values before each of a level's halvings, and those after the last.
  std::vector<float*> stages(std::size_t index, float* fine, float* coarse) const {
    std::vector<float*> values{fine};
    for (const Index start : between(hierarchy_.levels[index]))
      values.push_back(fine_.totals().lend() + start);
    values.back() = coarse;
    return values;
  }

  std::vector<float> weights(std::size_t index) const {
    const std::vector<float>& usual = hierarchy_.levels[index].weights;
    const int sweeps = slow_steps_ >= 2 * patience ? min(4 << min<int>(index, 8), most_coarse_sweeps) : 0;
    return sweeps > std::ssize(usual) ? many_weights(sweeps) : usual;
  }

  void sweep(Executor& executor, std::size_t index, const std::vector<float>& weights, Start start) {
    VaryingLevel& level = hierarchy_.levels[index];
    level.has_residual = weights.back() == 0;
    if (index == 0 && hierarchy_.finest)
      return relax_stored(executor, *hierarchy_.finest, level.source, weights, level.correction, start);
    with_rank(fine_.rank(), [&](auto rank) {
      const auto on = [&](const auto& equations) {
        relax(executor, equations, level.source, weights, level.correction, start);
      };
      index == 0 ? on(FinestLevel<float, rank>{fine_.equations()}) : on(CoarseLevel<rank>{level.stencil});
    });
  }

  RegularOperator& fine_;
  Hierarchy hierarchy_;
  int slow_steps_ = 0;
};

}  // namespace

std::unique_ptr<Levels> make_varying_levels(Executor& executor, RegularOperator& fine) {
  return std::make_unique<VaryingLevels>(executor, fine);
}

}  // namespace twinkern::jobs::poisson

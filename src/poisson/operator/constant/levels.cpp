/// The levels where the permittivity is uniform and there are no electrodes. The equations on every level are
/// a sum over the axes, so a level needs a small table and no array of coefficients.
///
/// A cycle restricts the residual all the way down, and does all its smoothing on the way up. That converges
/// as fast as smoothing both ways, and needs one pass over each level for the sweeps rather than two.
#include "poisson/operator/constant/cycle.hpp"
#include "poisson/operator/regular.hpp"

namespace twinkern::jobs::poisson {
namespace {

constexpr Index coarsest_points = 32;
// Took the fewest cycles in both 2D and 3D, of values from 0.08 to 0.4.
constexpr double least_smoothed_eigenvalue = 0.14;

struct Tables {
  SweepTables<float> sweeps;
  TransferTables down;
};

/// Halves the axes that are about as strongly coupled as any, since sweeps smooth along those alone.
Transfer coarsen_strong_axes(GridAxes& axes, TransferTables& tables) {
  double strongest = 0;
  for (const GridAxis& axis : axes) strongest = max(strongest, axis.n > 1 ? axis.coupling : 0);
  Transfer transfer{lattice_of(axes), {}, {}, 0, nullptr};
  for (int i = 0; i < 3; ++i) {
    GridAxis& axis = axes[i];
    const bool halved = axis.n > 1 && 2.1 * axis.coupling >= strongest;
    transfer.axes[i] = halved ? Halving::of(axis.n, axis.periodic) : Halving{axis.n, axis.n, 0};
    std::ranges::fill(tables.at[i], halved ? Shares{} : Shares::unhalved());
    if (halved) coarsen(axis, tables.at[i]);
  }
  transfer.coarse = lattice_of(axes);
  transfer.scale = static_cast<float>(normalise(axes));
  return transfer;
}

std::vector<double> invert(Executor& executor, const GridAxes& axes) {
  const Lattice lattice = lattice_of(axes);
  DenseEquations network(lattice);
  for_each_site(lattice, [&](const Site& site) {
    for (int axis = 0; axis < 3; ++axis) {
      if (axes[axis].at(site.i[axis]).free == 0) return;
    }
    for (int axis = 0; axis < 3; ++axis) {
      const AxisPoint& point = axes[axis].at(site.i[axis]);
      const double coupling = axes[axis].coupling;
      network.sink(site, coupling * point.sink);
      network.link(site, site.low[axis], coupling * point.low);
      network.link(site, site.high[axis], coupling * point.high);
    }
  });
  return std::move(network).inverse(executor);
}

class ConstantLevels : public Levels {
 public:
  ConstantLevels(Executor& executor, const RegularOperator& fine) : rank_(fine.rank()) {
    GridAxes axes = fine.axes();
    std::vector<Tables> tables;
    Index floats = 0;
    for (bool coarsest = false; !coarsest;) {
      tables.push_back({sweep_tables<float>(axes), {}});
      CycleLevel& level = levels_.emplace_back(CycleLevel{uniform_level<float>(axes, rank_, nullptr)});
      floats += 3 * room_for(level);
      coarsest = level.equations.lattice.points() <= coarsest_points;
      if (!coarsest) level.down = coarsen_strong_axes(axes, tables.back().down);
    }
    tables_ = executor.upload(tables);
    inverse_ = executor.upload(invert(executor, axes));
    values_ = executor.scratch<float>(floats);
    float* next = values_.get();
    for (std::size_t i = 0; i < levels_.size(); ++i) {
      CycleLevel& level = levels_[i];
      level.equations.tables = &tables_.get()[i].sweeps;
      level.down.tables = &tables_.get()[i].down;
      level.source = next;
      level.correction = {next + room_for(level), next + 2 * room_for(level)};
      next += 3 * room_for(level);
    }
  }

  float* source() override { return levels_[0].source; }
  const float* correction() const override { return levels_[0].correction.current; }
  bool is_preconditioner() const override { return false; }

  bool solve_outright(Executor& executor, std::size_t index) override {
    const Lattice& lattice = levels_[index].equations.lattice;
    if constexpr (gpu::built) {
      if (executor.on_gpu() && lattice.size() <= SmallLevels::most_size) {
        cycle_small_levels_on_gpu(executor, small_levels(index));
        return true;
      }
    }
    if (index + 1 < levels_.size()) return false;
    visit(executor, lattice, coarsest());
    return true;
  }

  /// With no sweeps on the way down, the residual is the source.
  void presmooth(Executor& /*executor*/, std::size_t /*index*/) override {}

  void restrict_residual(Executor& executor, std::size_t index) override {
    const CycleLevel& level = levels_[index];
    with_shape_of(level.down, [&](auto rank, auto x) {
      visit(executor, level.down.coarse,
            Restrict<rank, x>{level.down, level.source, levels_[index + 1].source});
    });
  }

  void prolong_and_smooth(Executor& executor, std::size_t index, Update* update) override {
    CycleLevel& level = levels_[index];
    const float* coarse = levels_[index + 1].correction.current;
    if constexpr (gpu::built) {
      if (executor.on_gpu() && rank_ == 2 && level.down.halves(2)) {
        const Update target = update != nullptr ? *update : Update{nullptr, 0};
        ascend_plane_on_gpu(executor,
                            first_sweeps<float>(level.equations, level.source, weights_, level.correction),
                            {level.down, coarse, target.iterate, target.unscale});
        level.correction.swap();
        if (update != nullptr) update->done = true;
        return;
      }
    }
    with_shape_of(level.down, [&](auto rank, auto x) {
      visit(executor, level.down.coarse, Prolong<rank, x>{level.down, coarse, level.correction.current});
    });
    sweep(executor, level.equations, level.source, weights_, level.correction);
  }

 private:
  static Index room_for(const CycleLevel& level) { return round_up(level.equations.lattice.size(), 32); }

  SolveCoarsest coarsest() const {
    const CycleLevel& level = levels_.back();
    return {level.equations.lattice, inverse_.get(), level.source, level.correction.current};
  }

  template <class F>
  void with_shape_of(const Transfer& transfer, const F& f) const {
    with_rank(rank_, [&](auto rank) { with_flag(transfer.halves(2), [&](auto x) { f(rank, x); }); });
  }

  SmallLevels small_levels(std::size_t first) const {
    SmallLevels small{{}, static_cast<int>(levels_.size() - 1 - first), coarsest(), {}};
    std::copy_n(&levels_[first], small.count + 1, small.levels);
    std::ranges::copy(weights_, small.weights);
    return small;
  }

  int rank_;
  std::vector<float> weights_ = chebyshev_weights(smoothing_sweeps, least_smoothed_eigenvalue);
  std::vector<CycleLevel> levels_;
  Scratch<Tables> tables_;
  Scratch<double> inverse_;
  Scratch<float> values_;
};

}  // namespace

std::unique_ptr<Levels> make_constant_levels(Executor& executor, const RegularOperator& fine) {
  return std::make_unique<ConstantLevels>(executor, fine);
}

}  // namespace twinkern::jobs::poisson

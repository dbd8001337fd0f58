/// Multigrid where the permittivity is uniform and there are no electrodes. The equations on every level are
/// a sum over the axes, so a level needs a small table and no array of coefficients.
///
/// A cycle restricts the residual all the way down, and does all its smoothing on the way up. That converges
/// as fast as smoothing both ways, and needs one pass over each level for the sweeps rather than two.
#include "poisson/method.hpp"
#include "poisson/uniform/cycle.hpp"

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

std::vector<double> invert(const GridAxes& axes) {
  const Lattice lattice = lattice_of(axes);
  Network network(lattice);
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
  return std::move(network).inverse();
}

class UniformMultigrid : public Method {
 public:
  UniformMultigrid(Executor& executor, Problem& problem) : problem_(problem) {
    GridAxes axes = problem.axes();
    std::vector<Tables> tables;
    Index floats = 0;
    for (bool coarsest = false; !coarsest;) {
      tables.push_back({sweep_tables<float>(axes), {}});
      CycleLevel& level =
          levels_.emplace_back(CycleLevel{uniform_level<float>(axes, problem.rank(), nullptr)});
      floats += 3 * room_for(level);
      coarsest = level.equations.lattice.points() <= coarsest_points;
      if (!coarsest) level.down = coarsen_strong_axes(axes, tables.back().down);
    }
    tables_ = executor.upload(tables);
    inverse_ = executor.upload(invert(axes));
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

  Norms measure(Executor& executor, Scale scale) override {
    return problem_.find_residual(executor, levels_[0].source, scale, true);
  }

  /// A cycle gains nearly 5 bits, so these are all needed.
  Index stride(int bits) const override { return std::clamp((bits + 2) / 5, 1, 7); }

  double iterate(Executor& executor, Index count, Scale scale, bool sized) override {
    double size = infinity;
    for (Index i = 0; i < count; ++i) {
      if (i > 0) problem_.find_residual(executor, levels_[0].source, scale, false);
      if (cycle(executor, 0, sized ? nullptr : problem_.iterate(), scale.up)) continue;
      size = problem_.correct(executor, levels_[0].correction.current, scale, sized);
    }
    return size;
  }

 private:
  static Index room_for(const CycleLevel& level) { return round_up(level.equations.lattice.size(), 32); }

  SolveCoarsest coarsest() const {
    const CycleLevel& level = levels_.back();
    return {level.equations.lattice, inverse_.get(), level.source, level.correction.current};
  }

  template <class F>
  void with_shape_of(const Transfer& transfer, const F& f) const {
    with_rank(problem_.rank(),
              [&](auto rank) { with_flag(transfer.halves(2), [&](auto x) { f(rank, x); }); });
  }

  SmallLevels small_levels(std::size_t first) const {
    SmallLevels small{{}, static_cast<int>(levels_.size() - 1 - first), coarsest(), {}};
    std::copy_n(&levels_[first], small.count + 1, small.levels);
    std::ranges::copy(weights_, small.weights);
    return small;
  }

  /// Finds a level's correction from its source. Returns true if it went straight into `iterate` instead.
  bool cycle(Executor& executor, std::size_t index, double* iterate = nullptr, double unscale = 0) {
    CycleLevel& level = levels_[index];
    if constexpr (gpu::built) {
      if (executor.on_gpu() && level.equations.lattice.size() <= SmallLevels::most_size) {
        cycle_small_levels_on_gpu(executor, small_levels(index));
        return false;
      }
    }
    if (index + 1 == levels_.size()) {
      visit(executor, level.equations.lattice, coarsest());
      return false;
    }

    const CycleLevel& next = levels_[index + 1];
    with_shape_of(level.down, [&](auto rank, auto x) {
      visit(executor, level.down.coarse, Restrict<rank, x>{level.down, level.source, next.source});
    });
    cycle(executor, index + 1);
    if constexpr (gpu::built) {
      if (executor.on_gpu() && problem_.rank() == 2 && level.down.halves(2)) {
        ascend_plane_on_gpu(executor,
                            first_sweeps<float>(level.equations, level.source, weights_, level.correction),
                            {level.down, next.correction.current, iterate, unscale});
        level.correction.swap();
        return iterate != nullptr;
      }
    }
    with_shape_of(level.down, [&](auto rank, auto x) {
      visit(executor, level.down.coarse,
            Prolong<rank, x>{level.down, next.correction.current, level.correction.current});
    });
    sweep(executor, level.equations, level.source, weights_, level.correction);
    return false;
  }

  Problem& problem_;
  std::vector<float> weights_ = chebyshev_weights(smoothing_sweeps, least_smoothed_eigenvalue);
  std::vector<CycleLevel> levels_;
  Scratch<Tables> tables_;
  Scratch<double> inverse_;
  Scratch<float> values_;
};

}  // namespace

std::unique_ptr<Method> make_uniform_multigrid(Executor& executor, Problem& problem) {
  return std::make_unique<UniformMultigrid>(executor, problem);
}

}  // namespace twinkern::jobs::poisson

/// Aggregation multigrid: coarse levels follow the strong links, whatever the grid, so islands, pores and
/// long cells need no more cycles than a plain box.
///
/// A correction that is constant on each aggregate has too much energy at their edges, and so comes out too
/// small. It is therefore scaled up (over-correction: Braess, Computing 55, 1995), and every level but the
/// finest is corrected twice (a W-cycle). Unlike a K-cycle, that needs no inner products, and treats weakly
/// linked regions just like the rest.
#include <numeric>

#include "poisson/operator/general/general.hpp"
#include "poisson/operator/general/matching.hpp"
#include "poisson/operator/general/steps.hpp"

namespace twinkern::jobs::poisson {
namespace {

constexpr Node coarsest_nodes = 64;

// The next three were the fastest on pores, discs, rings and graded grids, of 1 to 4 sweeps and gains
// from 1.3 to 1.9. From a gain of 2 the cycle is not positive, and 1.9 already failed on pores at a contrast
// of 1e8.
constexpr float correction_gain = 1.6F;
constexpr int fine_sweeps = 3, coarse_sweeps = 2;
constexpr double least_fine_eigenvalue = 0.26, least_coarse_eigenvalue = 0.42;

/// Cubes of 8 points cost 3. Where too few groups can merge, the limit rises in steps towards the second.
constexpr double usual_cost = 5, greatest_cost = 20;
/// A level this many times smaller than the one above is small enough.
constexpr double enough_coarsening = 3.3;

struct GraphLevel {
  SparseGraph graph{};  ///< On the finest level only its count.
  Aggregates down{};
  float* source = nullptr;
  Buffers<float> correction{};
};

class AggregatedLevels : public Levels {
 public:
  AggregatedLevels(Executor& executor, const GeneralOperator& fine) : fine_(fine) {
    const auto size = static_cast<Node>(fine.lattice().size());
    levels_.push_back({{size}});
    Scratch<std::uint32_t> keys;
    add_level(executor, LatticeGraph{fine.stencil(), size}, keys);
    while (levels_.back().graph.count > coarsest_nodes)
      add_level(executor, SparseGraph(levels_.back().graph), keys);
    invert_coarsest(executor);
    for (GraphLevel& level : levels_) {
      level.source = keep<float>(executor, level.graph.count);
      level.correction = {keep<float>(executor, level.graph.count), keep<float>(executor, level.graph.count)};
    }
  }

  float* source() override { return levels_[0].source; }
  const float* correction() const override { return levels_[0].correction.current; }
  bool is_preconditioner() const override { return true; }

  bool solve_outright(Executor& executor, std::size_t index) override {
    if (index + 1 < levels_.size()) return false;
    const GraphLevel& level = levels_[index];
    const Lattice line = Lattice::of(1, 1, level.graph.count);
    steps_.add(executor, level.graph.count,
               SolveGraph{{line, inverse_.get(), level.source, level.correction.current}});
    return true;
  }

  void presmooth(Executor& executor, std::size_t index) override {
    GraphLevel& level = levels_[index];
    if (index == 0) {
      steps_.clear();  // Of a cycle that was cancelled.
      return relax_stored(executor, fine_.stencil(), level.source, then_residual(fine_weights_),
                          level.correction, Start::zero);
    }
    steps_.add(executor, level.graph.count,
               RelaxGraph{level.graph, coarse_weights_[0], level.source, nullptr, level.correction.current});
    smooth(executor, index, 1);
  }

  /// Two corrections would make the work grow with depth where a level is hardly more than halved.
  int coarse_corrections(std::size_t index) const override {
    const bool shrinks = index > 0 && levels_[index - 1].graph.count >= 2.5 * levels_[index].graph.count;
    return shrinks && index + 2 < levels_.size() ? 2 : 1;
  }

  void restrict_residual(Executor& executor, std::size_t index) override {
    const GraphLevel& level = levels_[index];
    const GraphLevel& next = levels_[index + 1];
    // The finest level is corrected once in a cycle, so the residual that `presmooth` left still holds.
    if (index > 0) {
      steps_.add(executor, level.graph.count,
                 RelaxGraph{level.graph, 0, level.source, level.correction.current, level.correction.spare});
    }
    steps_.add(executor, next.graph.count,
               RestrictAggregates{level.down, level.correction.spare, next.source});
  }

  void prolong_and_smooth(Executor& executor, std::size_t index, Update* /*update*/) override {
    const GraphLevel& level = levels_[index];
    // Gains would multiply from level to level if no second correction took back the excess.
    const float gain = index == 0 || coarse_corrections(index) == 2 ? correction_gain : 1;
    steps_.add(executor, level.graph.count,
               ProlongAggregates{level.down.parent, gain, levels_[index + 1].correction.current,
                                 level.correction.current});
    smooth(executor, index, 0);
  }

 private:
  /// Zeroed, with room for one element even if there are none.
  template <class T>
  T* keep(Executor& executor, Index count) {
    const auto values = executor.scratch<T>(count + 1);
    executor.fill_bytes(values.get(), count + 1, 0);
    kept_.push_back(std::make_shared<Scratch<T>>(values));
    return values.get();
  }

  void smooth(Executor& executor, std::size_t index, int skipped) {
    GraphLevel& level = levels_[index];
    if (index == 0) {
      steps_.flush(executor);
      return fine_.smooth(executor, level.source, fine_weights_, level.correction);
    }
    for (std::size_t i = skipped; i < coarse_weights_.size(); ++i) {
      steps_.add(executor, level.graph.count,
                 RelaxGraph{level.graph, coarse_weights_[i], level.source, level.correction.current,
                            level.correction.spare});
      level.correction.swap();
    }
  }

  static Index sum_of(const std::vector<Index>& totals) { return std::reduce(totals.begin(), totals.end()); }

  static Scratch<Index> starts_of(Executor& executor, std::vector<Index> totals) {
    std::exclusive_scan(totals.begin(), totals.end(), totals.begin(), Index{0});
    return executor.upload(totals);
  }

  /// Adds the level under `graph`, which is the last so far. `keys` are those of its nodes, and become the
  /// next's.
  template <class Graph>
  void add_level(Executor& executor, const Graph& graph, Scratch<std::uint32_t>& keys) {
    const Box nodes{1, 1, graph.count};
    const auto choices = executor.scratch<Node>(graph.count);
    auto groups = executor.scratch<Group>(graph.count);
    const Groups all{keep<Node>(executor, graph.count), keep<Node>(executor, graph.count), choices.get(),
                     groups.get()};
    map(executor, nodes, StartGroups<Graph>{graph, all, fine_.lattice(), keys.get()});

    const Index blocks = ceil_div(graph.count, scan_block(graph.count));
    auto of_blocks = executor.scratch<Index>(blocks);
    std::vector<Index> totals;
    const auto count_groups = [&] {
      map(executor, {1, 1, blocks}, NumberRoots{all, graph.count, of_blocks.get(), nullptr, nullptr});
      totals = executor.download(of_blocks.get(), blocks);
      return sum_of(totals);
    };
    Index count = count_groups();
    const Index start = count;
    const int full_size = 1 << fine_.rank();
    ChoosePartner<Graph> choose{graph, all, usual_cost, full_size, false};
    while (count > coarsest_nodes / 2 && 5 * count * full_size > 6 * start) {
      executor.report(0);
      on_device(
          executor, [&](auto& e) { cpu::map(e, nodes, choose); },
          [&](auto& e) { choose_partners_on_gpu(e, choose, count); });
      map(executor, nodes, MergePartners{all});
      const Index before = std::exchange(count, count_groups());
      choose.is_retrying = 10 * (before - count) <= count;
      if (!choose.is_retrying) continue;
      const auto ratio = [&](Index above) { return static_cast<double>(above) / static_cast<double>(count); };
      if (ratio(start) >= enough_coarsening || (choose.most_cost > greatest_cost && ratio(graph.count) > 1.3))
        break;
      choose.most_cost *= 1.5;
      choose.most_size += full_size / 2;
    }

    SparseGraph coarse{static_cast<Node>(count), keep<Index>(executor, count), nullptr,
                       keep<float>(executor, count), keep<float>(executor, count)};
    Node* first = keep<Node>(executor, count);
    keys = executor.scratch<std::uint32_t>(count + 1);
    of_blocks = starts_of(executor, totals);
    map(executor, {1, 1, blocks}, NumberRoots{all, graph.count, of_blocks.get(), first, keys.get()});
    groups = {};
    if (count > 0) {
      const auto sum_aggregates = [&] {
        const SumAggregates<Graph> pass{graph, all, first, coarse};
        on_device(
            executor,
            [&](auto& e) {
              cpu::map(e, {1, 1, count}, pass);
            },
            [&](auto& e) { sum_aggregates_on_gpu(e, pass); });
      };
      const Box coarse_blocks{1, 1, ceil_div(count, scan_block(count))};
      of_blocks = executor.scratch<Index>(coarse_blocks.x);
      sum_aggregates();
      map(executor, coarse_blocks, ScanCounts{coarse.starts + 1, count, of_blocks.get(), false});
      totals = executor.download(of_blocks.get(), coarse_blocks.x);
      of_blocks = starts_of(executor, totals);
      map(executor, coarse_blocks, ScanCounts{coarse.starts + 1, count, of_blocks.get(), true});
      coarse.links = keep<Link>(executor, sum_of(totals));
      sum_aggregates();
    }
    map(executor, nodes, NameParents{all});
    levels_.back().down = {all.root, first, all.next};
    levels_.push_back({coarse});
  }

  void invert_coarsest(Executor& executor) {
    const SparseGraph& graph = levels_.back().graph;
    if (graph.count == 0) return;
    const std::vector<Index> starts = executor.download(graph.starts, graph.count + 1);
    const std::vector<Link> links = executor.download(graph.links, starts.back() + 1);
    const std::vector<float> sinks = executor.download(graph.sinks, graph.count);
    const Lattice line = Lattice::of(1, 1, graph.count);
    DenseEquations dense(line);
    for_each_site(line, [&](const Site& site) {
      dense.sink(site, sinks[site.at]);
      for (Index i = starts[site.at]; i < starts[site.at + 1]; ++i)
        dense.link(site, links[i].to - site.at, links[i].weight);
    });
    inverse_ = executor.upload(std::move(dense).inverse(executor));
  }

  const GeneralOperator& fine_;
  std::vector<float> fine_weights_ = chebyshev_weights(fine_sweeps, least_fine_eigenvalue);
  std::vector<float> coarse_weights_ = chebyshev_weights(coarse_sweeps, least_coarse_eigenvalue);
  std::vector<GraphLevel> levels_;
  Scratch<double> inverse_;
  StepQueue steps_;
  std::vector<std::shared_ptr<void>> kept_;
};

}  // namespace

std::unique_ptr<Levels> make_aggregated_levels(Executor& executor, const GeneralOperator& fine) {
  return std::make_unique<AggregatedLevels>(executor, fine);
}

}  // namespace twinkern::jobs::poisson

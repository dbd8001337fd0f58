/// A W-cycle comes to its smallest levels hundreds of times. On the GPU a launch for each pass there would
/// cost more than all the rest, so those passes are gathered, and one block does them in turn.
#pragma once

#include "exec/map.hpp"
#include "poisson/operator/coarsest.hpp"
#include "poisson/operator/general/graphs.hpp"

namespace twinkern::jobs::poisson {

/// SolveCoarsest as a pass over nodes.
struct SolveGraph {
  SolveCoarsest solve;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index node) const {
    const Site site = solve.lattice.site(0, 0, node);
    solve.store(site, solve(site));
  }
};

/// One pass over the nodes of a level.
struct GraphStep {
  enum class Kind : std::int32_t { relax, gather, prolong, solve };

  GraphStep() : relax{} {}
  GraphStep(Node nodes, const RelaxGraph& pass) : count(nodes), relax(pass) {}
  GraphStep(Node nodes, const RestrictAggregates& pass) : kind(Kind::gather), count(nodes), gather(pass) {}
  GraphStep(Node nodes, const ProlongAggregates& pass) : kind(Kind::prolong), count(nodes), prolong(pass) {}
  GraphStep(Node nodes, const SolveGraph& pass) : kind(Kind::solve), count(nodes), solve(pass) {}

  template <class F>
  TWINKERN_SHARED void with_pass(const F& f) const {
    if (kind == Kind::relax) f(relax);
    if (kind == Kind::gather) f(gather);
    if (kind == Kind::prolong) f(prolong);
    if (kind == Kind::solve) f(solve);
  }

  Kind kind = Kind::relax;
  Node count = 0;
  union {
    RelaxGraph relax;
    RestrictAggregates gather;
    ProlongAggregates prolong;
    SolveGraph solve;
  };
};

/// As many as fit in a kernel's arguments.
struct SmallSteps {
  static constexpr int room = 4000 / sizeof(GraphStep);

  GraphStep steps[room];
  int count = 0;
};

template <class Pass>
void step_on_gpu(Executor& executor, Node count, const Pass& pass);
void step_on_gpu(Executor& executor, const SmallSteps& small);

/// Runs steps in order, though perhaps not until `flush`.
class StepQueue {
 public:
  template <class Pass>
  void add(Executor& executor, Node count, const Pass& pass) {
    if (count == 0) return;
    if constexpr (gpu::built) {
      if (executor.on_gpu()) {
        if (count > most_nodes || small_.count == SmallSteps::room) flush(executor);
        if (count > most_nodes) return step_on_gpu(executor, count, pass);
        small_.steps[small_.count++] = {count, pass};
        return;
      }
    }
    cpu::map(executor, {1, 1, count}, pass);
  }

  void flush(Executor& executor) {
    if constexpr (gpu::built) {
      if (small_.count > 0) step_on_gpu(executor, small_);
    }
    clear();
  }

  void clear() { small_.count = 0; }

 private:
  /// One for each thread of the block. With 2,048, pores of 256^3 took a quarter longer on an H200.
  static constexpr Node most_nodes = 1024;

  SmallSteps small_;
};

}  // namespace twinkern::jobs::poisson

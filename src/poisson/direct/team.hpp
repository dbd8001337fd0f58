/// The threads of one GPU block, or one CPU thread in their place. Code that is written for a team is a
/// series of phases, and within a phase no item reads what another writes.
#pragma once

#include "exec/parallel.hpp"

namespace twinkern::jobs::poisson {

struct Team {
  int member = 0, size = 1;

  /// Calls `f(i)` for this member's share of the items. The order is downwards and that of the SIMD kernels
  /// upwards, so a phase that depends on its order gives other bits with each instruction set.
  template <class I, class F>
  TWINKERN_SHARED void share(I count, const F& f) const {
    for (I i = count - 1 - member; i >= 0; i -= size) f(i);
  }

  /// One phase.
  template <class I, class F>
  TWINKERN_SHARED void each(I count, const F& f) const {
    share(count, f);
#ifdef __CUDA_ARCH__
    __syncthreads();
#endif
  }

  template <class F>
  TWINKERN_SHARED void each(int outer, int inner, const F& f) const {
    each(outer * inner, [&](int i) TWINKERN_INLINED { f(i / inner, i % inner); });
  }
};

template <class Job>
void run_teams_on_gpu(Executor& executor, Index count, const Job& job);

/// Calls `job(team, i)` for each i from 0 up to `count`.
template <class Job>
void run_teams(Executor& executor, Index count, const Job& job) {
  const auto on_cpu = [&](Executor&) {
    parallel_for(executor, count, 16, [&](Index begin, Index end) {
      cpu::with_instruction_set(executor.instruction_set(), [&]() TWINKERN_INLINED {
        for (Index i = begin; i < end; ++i) job(Team{}, i);
      });
    });
  };
  on_device(executor, on_cpu, [&](auto& e) { run_teams_on_gpu(e, count, job); });
}

}  // namespace twinkern::jobs::poisson

/// The threads of one GPU block, or one CPU thread in their place. Code that is written for a team is a
/// series of phases, and within a phase no item reads what another writes.
#pragma once

#include <algorithm>
#include <vector>

#include "exec/parallel.hpp"
#ifdef __CUDACC__
#include "gpu/launch.cuh"
#endif

namespace twinkern::jobs::poisson {

/// An optimisation barrier. The GPU's compiler then recomputes what depends on the value, rather than keep
/// earlier results in registers.
template <class T>
TWINKERN_SHARED T opaque(T value) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<T, double>) {
    asm volatile("" : "+d"(value));
  } else if constexpr (sizeof(T) == 4) {
    asm volatile("" : "+r"(value));
  } else {
    asm volatile("" : "+l"(value));
  }
#endif
  return value;
}

#ifdef __CUDA_ARCH__
#define TWINKERN_ROLLED _Pragma("unroll 1")
#else
#define TWINKERN_ROLLED
#endif

/// Of a team that `run_teams` starts on the GPU.
constexpr int team_threads = 512;

struct Team {
  int member = 0, size = 1;

  /// Calls `f(i)` for this member's share of the items. It counts down while the SIMD kernels count up, so
  /// that a phase which wrongly depends on the order gives different bits on different instruction sets.
  template <class I, class F>
  TWINKERN_SHARED void share(I count, const F& f) const {
    for (I i = count - 1 - member; i >= 0; i -= size) f(i);
  }

  /// Calls `use(i, load(i))` for this member's share. It loads `Count` items before it uses the first, so
  /// that a GPU thread waits for memory once for them all.
  template <int Count, class I, class Load, class Use>
  TWINKERN_SHARED void share_in_batches(I count, const Load& load, const Use& use) const {
    TWINKERN_ROLLED
    for (I next = member; next < count; next += Count * size) {
      const I first = opaque(next);
      decltype(load(0)) loaded[Count];
      TWINKERN_UNROLL
      for (int i = 0; i < Count; ++i)
        loaded[i] = load(i == 0 || first + i * size >= count ? first : first + i * size);
      TWINKERN_UNROLL
      for (int i = 0; i < Count; ++i) {
        if (i == 0 || first + i * size < count) use(first + i * size, loaded[i]);
      }
    }
  }

  /// One phase.
  template <class I, class F>
  TWINKERN_SHARED void each(I count, const F& f) const {
    share(count, f);
    wait();
  }

  static TWINKERN_SHARED void wait() {
#ifdef __CUDA_ARCH__
    __syncthreads();
#endif
  }

  /// Two phases: all the items are found, and then stored by `write(i, value)`. A GPU's team has a member for
  /// each.
  template <class Find, class Write>
  TWINKERN_SHARED void exchange(int count, const Find& find, const Write& write) const {
#ifdef __CUDA_ARCH__
    decltype(find(0)) value{};
    if (member < count) value = find(member);
    wait();
    if (member < count) write(member, value);
#else
    std::vector<decltype(find(0))> values(count);
    for (int i = 0; i < count; ++i) values[i] = find(i);
    for (int i = 0; i < count; ++i) write(i, values[i]);
#endif
  }

  /// A phase of `run_teams` that gives all the team the sum of `term(i)`. Terms that are `team_threads` apart
  /// are added in order, and those sums in a binary tree.
  template <class F>
  TWINKERN_SHARED auto sum(Index count, const F& term) const {
    using T = decltype(term(0));
#ifdef __CUDA_ARCH__
    constexpr int warps = team_threads / gpu::warp_size;
    __shared__ std::uint64_t of_warps[warps][sizeof(T) / 8];
    T total{};
#pragma unroll 8
    for (Index i = member; i < count; i += team_threads) total = total + term(i);
    for (int mask = 1; mask < gpu::warp_size; mask *= 2) total = total + gpu::shuffle_xor(total, mask);
    if (gpu::lane_index() == 0) memcpy(of_warps[gpu::warp_index()], &total, sizeof(T));
    wait();
    memcpy(&total, of_warps[member % warps], sizeof(T));
    for (int mask = 1; mask < warps; mask *= 2) total = total + gpu::shuffle_xor(total, mask);
    wait();
    return total;
#else
    const int used = static_cast<int>(power_of_two_above(std::clamp<Index>(count, 1, team_threads)));
    T sums[team_threads];
    std::fill_n(sums, used, T{});
    for (Index i = 0; i < count; ++i) sums[i % team_threads] = sums[i % team_threads] + term(i);
    for (int left = used / 2; left > 0; left /= 2) {
      for (int i = 0; i < left; ++i) sums[i] = sums[2 * i] + sums[2 * i + 1];
    }
    return sums[0];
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

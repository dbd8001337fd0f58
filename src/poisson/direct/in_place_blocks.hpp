/// How the threads of a GPU share a pass whose FFTs work in place. A CPU without SIMD runs the same code, a
/// thread at a time.
#pragma once

#include "poisson/direct/in_place.hpp"

namespace twinkern::jobs::poisson {

constexpr int most_in_place_threads = 768;

/// A block has a team for each of its complex lines. Its threads go in runs of neighbours from one team, with
/// a run of each team in turn. `pairs` and `run` are powers of two.
struct InPlaceBlocks {
  int pairs_log2, run_log2, team_size;
  int pitch;       ///< Of the teams' buffers.
  Divisor per_item;  ///< Blocks.
  Divisor inner_lines;
  int ahead = -1, ahead_step = 8, most = 768;

  int threads() const { return team_size << pairs_log2; }
  int slots() const { return pitch << pairs_log2; }

  template <class From, bool Assembles>
  TWINKERN_SHARED void run_thread(const LinePass& pass, const InPlaceTransform& transform, int block, int thread,
                                  Slot* memory) const {
    const int item = per_item.into(block);
    if (pass.findings != nullptr && !pass.findings[item].accepted) return;
    const int run = thread >> run_log2, own = run & ((1 << pairs_log2) - 1);
    const Team team{(run >> pairs_log2 << run_log2) + (thread & ((1 << run_log2) - 1)), team_size};
    const int pair = ((block - item * per_item.value) << pairs_log2) + own;
#ifdef __CUDA_ARCH__
    if (ahead >= 0)
      InPlaceLine<From, Assembles>(pass, transform, inner_lines, team, item, pair + (ahead << pairs_log2), memory).prefetch(own, 1 << pairs_log2, ahead_step);
#endif
    InPlaceLine<From, Assembles>(pass, transform, inner_lines, team, item, pair, memory + own * pitch).run();
  }
};

/// Calls `f(From{}, std::bool_constant<Assembles>{})` with the arguments of the pass's InPlaceLine.
template <class F>
void with_kind_of_line(const LinePass& pass, const F& f) {
  if (pass.totals == nullptr) return f(double{}, std::false_type{});
  if (pass.from.dtype == DType::float32) return f(float{}, std::true_type{});
  f(double{}, std::true_type{});
}

template <class Pass>
void run_in_place_on_gpu(Executor& executor, const Pass& pass, const InPlaceTransform& transform,
                         const InPlaceBlocks& blocks);

}  // namespace twinkern::jobs::poisson

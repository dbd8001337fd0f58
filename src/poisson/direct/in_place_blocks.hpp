/// How the threads of a GPU share a pass whose FFTs work in place. A CPU without SIMD runs the same code, a
/// thread at a time.
#pragma once

#include <optional>

#include "poisson/direct/in_place_transform.hpp"
#include "poisson/direct/lines.hpp"

namespace twinkern::jobs::poisson {

constexpr int most_in_place_threads = 512;

/// A block has a team for each of its complex lines. Its threads go in runs of neighbours from one team, with
/// a run of each team in turn. `pairs` and `run` are powers of two.
struct InPlaceBlocks {
  int pairs_log2, run_log2, team_size;
  int pitch;         ///< Of the teams' buffers. In the first pass, each has its chunks' sums at its end.
  Divisor per_item;  ///< Blocks.
  Divisor inner_lines;
  bool prefetches = false;  ///< Whether a team asks for all of its lines before it reads the first value.

  int threads() const { return team_size << pairs_log2; }
  int slots() const { return pitch << pairs_log2; }
};

/// Empty if the pass cannot run in place on the executor's device.
std::optional<InPlaceBlocks> plan_blocks(Executor& executor, const LinePass& pass,
                                         const InPlaceTransform& transform);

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

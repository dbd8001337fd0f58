/// Few bodies are due at a time, so a block's threads are the strands of the sources. It takes several
/// bodies, which share the loads, once there are enough to fill the card.
#include "exec/executor.hpp"
#include "gpu/launch.cuh"
#include "nbody/steps/hermite.hpp"

namespace twinkern::jobs::nbody::hermite {
namespace {

using namespace gpu;

template <int Targets>
__global__ void __launch_bounds__(strands) pull_kernel(Index first_block, Block block, Index active) {
  __shared__ Pull<double> of_strands[Targets][strands];
  const Index first = (first_block + blockIdx.x) * Targets;
  Index places[Targets];
  double own[Targets][predicted_rows];
  Pull<double> pulls[Targets] = {};
#pragma unroll
  for (int r = 0; r < Targets; ++r) {
    places[r] = block.active[min(first + r, active - 1)];
#pragma unroll
    for (int row = 0; row < predicted_rows; ++row) own[r][row] = block.predicted(row, places[r]);
  }
  for (Index place = thread_index(); place < block.roster.massive; place += strands) {
    double source[predicted_rows];
#pragma unroll
    for (int row = 0; row < predicted_rows; ++row) source[row] = block.predicted(row, place);
#pragma unroll
    for (int r = 0; r < Targets; ++r)
      add_pull(pulls[r], own[r], source, [&](double value) { return place == places[r] ? 0 : value; });
  }
#pragma unroll
  for (int r = 0; r < Targets; ++r) of_strands[r][thread_index()] = pulls[r];
  __syncthreads();

  if (warp_index() >= Targets || first + warp_index() >= active) return;
  const auto join = [](Pull<double> a, const Pull<double>& b) {
#pragma unroll
    for (int k = 0; k < 6; ++k) a.sums[k] += b.sums[k];
    a.rate = max(a.rate, b.rate);
    return a;
  };
  const Pull<double>* strand = of_strands[warp_index()] + lane_index();
  Pull<double> total = join(join(strand[0], strand[64]), join(strand[32], strand[96]));
  for (int half = warp_size / 2; half > 0; half /= 2) total = join(total, shuffle_xor(total, half));
  if (lane_index() == 0) block.pulls[first + warp_index()] = join(total, {});
}

template <int Targets>
void pull_by(Executor& executor, const Block& block, Index active) {
  const double cycles =
      arithmetic_cycles<double>(executor.gpu().properties(), 40.0 * Targets * block.roster.massive);
  launch(executor.gpu(), pull_kernel<Targets>, {ceil_div(active, Targets), strands, {0, cycles}}, block,
         active);
}

}  // namespace

void pull_on_gpu(Executor& executor, const Block& block, Index active) {
  active >= 16 * executor.gpu().properties().multiprocessors ? pull_by<4>(executor, block, active)
                                                             : pull_by<1>(executor, block, active);
}

}  // namespace twinkern::jobs::nbody::hermite

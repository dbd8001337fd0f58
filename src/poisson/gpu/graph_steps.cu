#include "gpu/launch.cuh"
#include "poisson/operator/general/steps.hpp"

namespace twinkern::jobs::poisson {
namespace {

using namespace gpu;

constexpr int step_threads = 256, small_threads = 1024;

template <class Pass>
__global__ void __launch_bounds__(step_threads) step_kernel(Index first_block, Node count, Pass pass) {
  follow_previous();
  const Index node = (first_block + blockIdx.x) * step_threads + thread_index();
  if (node < count) pass(0, 0, node);
}

__global__ void __launch_bounds__(small_threads)
    small_steps_kernel(Index /*first_block*/, const __grid_constant__ SmallSteps small) {
  follow_previous();
#pragma unroll 1
  for (int i = 0; i < small.count; ++i) {
    const Node count = small.steps[i].count;
    small.steps[i].with_pass([&](const auto pass) {
#pragma unroll 1
      for (Node node = thread_index(); node < count; node += small_threads) pass(0, 0, node);
    });
    __syncthreads();
  }
}

}  // namespace

template <class Pass>
void step_on_gpu(Executor& executor, Node count, const Pass& pass) {
  launch(executor.gpu(), step_kernel<Pass>,
         {.blocks = ceil_div(count, step_threads),
          .threads = step_threads,
          .cost = {128 * step_threads, 0},
          .early = true},
         count, pass);
}

template void step_on_gpu(Executor&, Node, const RelaxGraph&);
template void step_on_gpu(Executor&, Node, const RestrictAggregates&);
template void step_on_gpu(Executor&, Node, const ProlongAggregates&);
template void step_on_gpu(Executor&, Node, const SolveGraph&);

void step_on_gpu(Executor& executor, const SmallSteps& small) {
  launch(executor.gpu(), small_steps_kernel,
         {.blocks = 1, .threads = small_threads, .cost = {0, 1e5}, .early = true}, small);
}

}  // namespace twinkern::jobs::poisson

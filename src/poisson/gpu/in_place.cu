/// The kernel of the direct solver's transforms, where a line fits in shared memory.
#include "gpu/launch.cuh"
#include "poisson/direct/in_place.hpp"

namespace twinkern::jobs::poisson {
namespace {

template <class From, bool Assembles>
__global__ void __launch_bounds__(most_in_place_threads)
    in_place_kernel(Index first_block, const __grid_constant__ LinePass pass,
                    const __grid_constant__ InPlaceTransform transform,
                    const __grid_constant__ InPlaceBlocks blocks) {
  gpu::follow_previous();
  InPlaceLine<From, Assembles>(pass, transform, blocks, static_cast<int>(first_block + blockIdx.x),
                               gpu::thread_index(), gpu::shared_memory<Slot>())
      .run();
}

}  // namespace

template <class Pass>
void run_in_place_on_gpu(Executor& executor, const Pass& pass, const InPlaceTransform& transform,
                         const InPlaceBlocks& blocks) {
  double operations = 20;
  for (int i = 0; i < transform.step_count; ++i) operations += 12 + transform.steps[i].radix;
  const int bytes = blocks.slots() * static_cast<int>(sizeof(Slot));
  const gpu::BlockCost cost{
      2.0 * bytes, gpu::arithmetic_cycles<double>(executor.gpu().properties(), operations * blocks.slots())};
  const gpu::Grid grid{.blocks = pass.items * blocks.per_item.value,
                       .threads = blocks.threads(),
                       .cost = cost,
                       .shared_bytes = bytes,
                       .early = true,
                       .side_by_side = most_in_place_threads / blocks.threads()};
  with_kind_of_line(pass, [&](auto from, auto assembles) {
    gpu::launch(executor.gpu(), in_place_kernel<decltype(from), decltype(assembles)::value>, grid, pass,
                transform, blocks);
  });
}

template void run_in_place_on_gpu(Executor&, const LinePass&, const InPlaceTransform&, const InPlaceBlocks&);

}  // namespace twinkern::jobs::poisson

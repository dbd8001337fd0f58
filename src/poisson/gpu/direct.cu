/// The direct solver's kernels. direct/line_blocks.hpp says how threads share the lines.
#include "exec/map.cuh"
#include "poisson/direct/checks.hpp"
#include "poisson/direct/green.hpp"
#include "poisson/direct/line_blocks.hpp"
#include "poisson/direct/modes.hpp"
#include "poisson/direct/tridiagonal.hpp"

namespace twinkern::jobs::poisson {
namespace {

constexpr int most_line_threads = 512;

template <class Job>
__global__ void __launch_bounds__(team_threads) team_kernel(Index first_block, Job job) {
  gpu::follow_previous();
  job(Team{gpu::thread_index(), team_threads}, first_block + blockIdx.x);
}

/// `spill` has the buffers of each block of the launch, or is null if they fit in shared memory.
__global__ void __launch_bounds__(most_line_threads)
    lines_kernel(Index first_block, Index first_of_launch, LinePass pass, LineBlocks blocks,
                 Complex<double>* spill) {
  const Index block = first_block + blockIdx.x;
  Complex<double>* memory =
      spill != nullptr ? spill + block * blocks.elements : gpu::shared_memory<Complex<double>>();
  blocks.run_thread(pass, first_of_launch + block, gpu::thread_index(), memory);
}

}  // namespace

template <class Job>
void run_teams_on_gpu(Executor& executor, Index count, const Job& job) {
  gpu::launch(executor.gpu(), team_kernel<Job>,
              {.blocks = count, .threads = team_threads, .cost = {0, 1e5}, .early = true}, job);
}

template <class Pass>
void run_lines_on_gpu(Executor& executor, const Pass& pass) {
  const gpu::DeviceProperties& device = executor.gpu().properties();
  const LineBlocks blocks(pass, device.shared_bytes, most_line_threads, most_line_threads);
  const Index count = pass.items * blocks.per_item;
  const Index bytes = blocks.elements * Index{sizeof(Complex<double>)};
  const bool spills = bytes > device.shared_bytes;
  // Spilled buffers take at most 256 MB, unless one block's are larger.
  const Index most =
      spills ? std::clamp<Index>((Index{1} << 28) / bytes, 1, min<Index>(count, 2 * device.multiprocessors))
             : count;
  const auto spill =
      spills ? executor.scratch<Complex<double>>(most * blocks.elements) : Scratch<Complex<double>>();
  const double steps = 2 + pass.transform.step_count + pass.inverse.step_count;
  const gpu::BlockCost cost{
      static_cast<double>(bytes) * (spills ? steps : 1),
      gpu::arithmetic_cycles<double>(device, 40 * steps * static_cast<double>(blocks.elements))};
  for (Index first = 0; first < count; first += most) {
    const gpu::Grid grid{min(most, count - first), blocks.threads(), cost,
                         spills ? 0 : static_cast<int>(bytes)};
    gpu::launch(executor.gpu(), lines_kernel, grid, first, pass, blocks, spill.get());
  }
}

template void run_lines_on_gpu(Executor&, const LinePass&);
template void run_teams_on_gpu(Executor&, Index, const JudgeSource&);
template void run_teams_on_gpu(Executor&, Index, const CentreSolution&);
template void run_teams_on_gpu(Executor&, Index, const MeasureResidual&);

}  // namespace twinkern::jobs::poisson

namespace twinkern::gpu {

using namespace jobs::poisson;

template void map(Executor&, const Box&, const OnAllWalls<CheckNode>&);
template void map(Executor&, const Box&, const OnAllWalls<HoldNode>&);
template void map(Executor&, const Box&, const TabulateModes&);
template void map(Executor&, const Box&, const ColumnByColumn<Condense<ReducedRing>>&);
template void map(Executor&, const Box&, const ColumnByColumn<Substitute<ReducedRing>>&);
template void map(Executor&, const Box&, const ColumnByColumn<SumProducts>&);

}  // namespace twinkern::gpu

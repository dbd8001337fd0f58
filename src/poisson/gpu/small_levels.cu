/// One block does the levels of a V-cycle that are too small to be worth a launch each. A thread keeps the
/// equation of one point in registers through a level's sweeps, whose values are in shared memory.
#include "exec/executor.hpp"
#include "gpu/launch.cuh"
#include "poisson/operator/constant/cycle.hpp"

namespace twinkern::jobs::poisson {
namespace {

using namespace gpu;

constexpr int threads = SmallLevels::most_size;

__device__ __forceinline__ Site site_at(const Lattice& lattice, int number) {
  const int line = number / static_cast<int>(lattice.n[2]);
  return lattice.site(line / static_cast<int>(lattice.n[1]), line % static_cast<int>(lattice.n[1]),
                      number % static_cast<int>(lattice.n[2]));
}

template <class Pass>
__device__ __forceinline__ void visit_in_block(const Lattice& lattice, const Pass& pass) {
  if (thread_index() < lattice.points()) {
    const Site site = site_at(lattice, thread_index());
    pass.store(site, pass(site));
  }
  __syncthreads();
}

template <int Rank>
__device__ __forceinline__ void smooth(const CycleLevel& level, const float* weights,
                                       float (&values)[2][SmallLevels::most_size]) {
  const UniformLevel<float>& equations = level.equations;
  const bool busy = thread_index() < equations.lattice.points();
  const Site site = site_at(equations.lattice, busy ? thread_index() : 0);
  const Star<float> star = equations.tables->star<Rank>(site.slot[0], site.slot[1], site.slot[2]);
  const float source = level.source[site.at];
#pragma unroll 1
  for (int sweep = 0; sweep < smoothing_sweeps; ++sweep) {
    if (busy) {
      const float* from = values[sweep % 2] + site.at;
      const float target =
          star.target<Rank>(from[site.low[0]], from[site.high[0]], from[site.low[1]], from[site.high[1]],
                            from[site.low[2]], from[site.high[2]], source);
      const float value = blend(weights[sweep], target, *from);
      values[1 - sweep % 2][site.at] = value;
      if (sweep + 1 == smoothing_sweeps) level.correction.current[site.at] = value;
    }
    __syncthreads();
  }
}

template <int Rank>
__global__ void __launch_bounds__(threads)
    small_levels_kernel(Index /*first_block*/, const __grid_constant__ SmallLevels small) {
  __shared__ float values[2][SmallLevels::most_size];
  follow_previous();
#pragma unroll 1
  for (int i = 0; i < small.count; ++i) {
    const CycleLevel& level = small.levels[i];
    float* coarse = small.levels[i + 1].source;
    if (level.down.halves(2)) {
      visit_in_block(level.down.coarse, Restrict<Rank, true>{level.down, level.source, coarse});
    } else {
      visit_in_block(level.down.coarse, Restrict<Rank, false>{level.down, level.source, coarse});
    }
  }
  visit_in_block(small.coarsest.lattice, small.coarsest);
#pragma unroll 1
  for (int i = small.count - 1; i >= 0; --i) {
    const CycleLevel& level = small.levels[i];
    const auto prolong = [&](const auto& pass) { visit_in_block(level.down.coarse, pass); };
    const float* coarse = small.levels[i + 1].correction.current;
    if (level.down.halves(2)) {
      prolong(Prolong<Rank, true>{level.down, coarse, values[0]});
    } else {
      prolong(Prolong<Rank, false>{level.down, coarse, values[0]});
    }
    smooth<Rank>(level, small.weights, values);
  }
}

}  // namespace

void cycle_small_levels_on_gpu(Executor& executor, const SmallLevels& small) {
  launch(executor.gpu(),
         small.levels[0].equations.rank == 2 ? small_levels_kernel<2> : small_levels_kernel<3>,
         {.blocks = 1, .threads = threads, .cost = {0, 1e5}, .early = true}, small);
}

}  // namespace twinkern::jobs::poisson

/// One block does the levels of a V-cycle that are too small to be worth a launch each. A thread keeps the
/// weights of its few points in registers through a level's sweeps, whose values are in shared memory.
#include "gpu/launch.cuh"
#include "poisson/uniform/cycle.hpp"

namespace twinkern::jobs::poisson {
namespace {

using namespace gpu;

constexpr int threads = 512;
constexpr int points_each = SmallLevels::most_size / threads;

__device__ __forceinline__ Site site_at(const Lattice& lattice, int number) {
  const int line = number / static_cast<int>(lattice.n[2]);
  return lattice.site(line / static_cast<int>(lattice.n[1]), line % static_cast<int>(lattice.n[1]),
                      number % static_cast<int>(lattice.n[2]));
}

template <class Pass>
__device__ __forceinline__ void visit_in_block(const Lattice& lattice, const Pass& pass) {
#pragma unroll 1
  for (int number = thread_index(); number < lattice.points(); number += threads) {
    const Site site = site_at(lattice, number);
    pass.store(site, pass(site));
  }
  __syncthreads();
}

template <int Rank>
__device__ __forceinline__ void smooth(const CycleLevel& level, const float* weights,
                                       float (&values)[2][SmallLevels::most_size]) {
  const UniformLevel<float>& equations = level.equations;
  struct Point {
    int at, low[3], high[3];
    Weights<float> weights[3];
    float source, inverse;
  } points[points_each];
  const auto for_each_point = [&](const auto& f) {
#pragma unroll
    for (int i = 0; i < points_each; ++i) {
      if (i * threads + thread_index() < equations.lattice.points()) f(points[i], i * threads + thread_index());
    }
  };
  for_each_point([&](Point& point, int number) {
    const Site site = site_at(equations.lattice, number);
    point.at = static_cast<int>(site.at);
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
      point.low[axis] = static_cast<int>(site.at + site.low[axis]);
      point.high[axis] = static_cast<int>(site.at + site.high[axis]);
      point.weights[axis] = equations.tables->at[axis][site.slot[axis]];
    }
    point.source = level.source[site.at];
    point.inverse = inverse_diagonal(point.weights[0].excess, point.weights[1].excess, point.weights[2].excess);
  });
#pragma unroll 1
  for (int sweep = 0; sweep < smoothing_sweeps; ++sweep) {
    const float* from = values[sweep % 2];
    float* to = sweep + 1 == smoothing_sweeps ? level.correction.current : values[1 - sweep % 2];
    for_each_point([&](const Point& point, int /*number*/) {
      const auto pull = [&](int axis) { return point.weights[axis].pull(from[point.low[axis]], from[point.high[axis]]); };
      const float gathered = equations.gather<Rank>(pull(0), Rank == 2 ? 0 : pull(1), pull(2), point.source);
      to[point.at] = blend(weights[sweep], point.inverse * gathered, from[point.at]);
    });
    __syncthreads();
  }
}

template <int Rank>
__global__ void __launch_bounds__(threads)
    small_levels_kernel(Index /*first_block*/, const __grid_constant__ SmallLevels small) {
  __shared__ float values[2][SmallLevels::most_size];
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
    const auto prolong = [&](const auto& pass) { visit_in_block(pass.lattice(), pass); };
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
  launch(executor, small.levels[0].equations.rank == 2 ? small_levels_kernel<2> : small_levels_kernel<3>,
         {1, threads, {0, 1e5}}, small);
}

}  // namespace twinkern::jobs::poisson

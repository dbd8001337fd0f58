/// A launch adds one slab of sources. A block takes 32 targets per register of a thread, and each of its
/// eight warps is one lane of the order in direct.hpp: it stages its own tiles in shared memory and needs no
/// other warp until the lanes are added up.
#include "gpu/launch.cuh"
#include "nbody/direct.hpp"

namespace twinkern::jobs::nbody {
namespace {

using namespace gpu;

template <class T, bool Potential, int Targets>
__global__ void __launch_bounds__(tile_lanes* warp_size, 2)
    direct_kernel(Index first_block, DirectSum<T> sum, Index slab) {
  constexpr int block_targets = Targets * warp_size;
  __shared__ union {
    Body<T> tiles[tile_lanes][tile_sources];
    Field<double> lanes[tile_lanes][block_targets];
  } shared;
  const Index first = (first_block + blockIdx.x) * block_targets;
  const auto softening_squared = static_cast<T>(sum.units.softening_squared());
  Body<T> targets[Targets];
#pragma unroll
  for (int r = 0; r < Targets; ++r)
    targets[r] = sum.targets[lesser(first + r * warp_size + lane_index(), sum.target_count - 1)];

  Field<double> of_lane[Targets] = {};
  Body<T>* sources = shared.tiles[warp_index()];
  const Index end = lesser(slab + slab_sources, sum.source_count);
  for (Index tile = slab + warp_index() * tile_sources; tile < end; tile += tile_lanes * tile_sources) {
    __syncwarp();
#pragma unroll
    for (int j = 0; j < tile_sources; j += warp_size)
      sources[j + lane_index()] = sum.sources[lesser(tile + j + lane_index(), end - 1)];
    __syncwarp();

    Field<T> of_tile[Targets] = {};
    const auto add = [&](int j, int own) {
#pragma unroll
      for (int r = 0; r < Targets; ++r) {
        add_source<Potential>(of_tile[r], targets[r].x, targets[r].y, targets[r].z, sources[j],
                              softening_squared, [&](T weight) { return own == r * warp_size ? 0 : weight; });
      }
    };
    const bool holds_targets =
        sum.targets == sum.sources && first + block_targets > tile && first < tile + tile_sources;
    if (holds_targets || tile + tile_sources > end) {
      const int count = static_cast<int>(lesser<Index>(end - tile, tile_sources));
      for (int j = 0; j < count; ++j)
        add(j, holds_targets ? static_cast<int>(tile - first) + j - lane_index() : -1);
    } else {
#pragma unroll 8
      for (int j = 0; j < tile_sources; ++j) add(j, -1);
    }
#pragma unroll
    for (int r = 0; r < Targets; ++r) add_field(of_lane[r], of_tile[r]);
  }

  __syncthreads();
#pragma unroll
  for (int r = 0; r < Targets; ++r) shared.lanes[warp_index()][r * warp_size + lane_index()] = of_lane[r];
  __syncthreads();
  const Index target = first + thread_index();
  if (thread_index() >= block_targets || target >= sum.target_count) return;
  Field<double> total = slab == 0 ? Field<double>{} : sum.totals[target];
  for (const auto& lane : shared.lanes) add_field(total, lane[thread_index()]);
  sum.totals[target] = total;
}

template <class T, int Targets>
void sum_by(Executor& executor, const DirectSum<T>& sum) {
  const Index slabs = greater<Index>(ceil_div(sum.source_count, slab_sources), 1);
  const auto pairs = static_cast<double>(lesser(sum.source_count, slab_sources) * Targets * warp_size);
  const Grid grid{ceil_div(sum.target_count, Targets * warp_size),
                  tile_lanes * warp_size,
                  {0, arithmetic_cycles<T>(executor.gpu().card(), (sizeof(T) == 4 ? 16 : 12) * pairs)}};
  for (Index slab = 0; slab < slabs; ++slab) {
    const Executor::Stage stage(executor, static_cast<double>(slab), static_cast<double>(slabs));
    launch(executor, sum.potential ? direct_kernel<T, true, Targets> : direct_kernel<T, false, Targets>, grid,
           sum, slab * slab_sources);
  }
}

}  // namespace

template <class T>
void sum_on_gpu(Executor& executor, const DirectSum<T>& sum) {
  // More targets in a thread share the load of each source, once there are enough to fill the card.
  constexpr int many = sizeof(T) == 4 ? 4 : 2;
  const bool fills = sum.target_count >= Index{4} * many * warp_size * executor.gpu().card().multiprocessors;
  fills ? sum_by<T, many>(executor, sum) : sum_by<T, 1>(executor, sum);
}

template void sum_on_gpu(Executor&, const DirectSum<float>&);
template void sum_on_gpu(Executor&, const DirectSum<double>&);

}  // namespace twinkern::jobs::nbody

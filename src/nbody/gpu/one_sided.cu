/// A launch adds one slab of sources. A block takes 32 targets per register of a thread. Each of its eight
/// warps is one lane of the order in direct/one_sided.hpp: it stages its own tiles in shared memory, and
/// needs no other warp until the lanes are added up.
#include "gpu/launch.cuh"
#include "nbody/direct/one_sided.hpp"

namespace twinkern::jobs::nbody {
namespace {

using namespace gpu;

template <class T, bool Full, bool Exact, int Targets>
__global__ void __launch_bounds__(tile_lanes* warp_size, 2)
    one_sided_kernel(Index first_block, Summation<T> sum, Index slab, const std::uint64_t* only_if) {
  if (only_if != nullptr && *only_if == 0) return;
  constexpr int block_targets = Targets * warp_size;
  __shared__ union {
    Body<T> tiles[tile_lanes][tile_sources];
    Field<double> lanes[tile_lanes][block_targets];
  } shared;
  const Index first = (first_block + blockIdx.x) * block_targets;
  __shared__ T softening_terms[tile_lanes][Full ? tile_sources : 1];
  const T common_softening = sum.common_softening();
  Body<T> targets[Targets];
  T target_softening_terms[Targets];
#pragma unroll
  for (int r = 0; r < Targets; ++r) {
    const Index i = min(first + r * warp_size + lane_index(), sum.targets.count - 1);
    targets[r] = sum.targets.bodies[i];
    if constexpr (Full) target_softening_terms[r] = sum.targets.softening_terms[i];
  }

  Field<double> of_lane[Targets] = {};
  Body<T>* sources = shared.tiles[warp_index()];
  const Index end = min(slab + slab_sources, sum.sources.count);
  for (Index tile = slab + warp_index() * tile_sources; tile < end; tile += tile_lanes * tile_sources) {
    __syncwarp();
#pragma unroll
    for (int j = lane_index(); j < tile_sources; j += warp_size) {
      sources[j] = sum.sources.bodies[min(tile + j, end - 1)];
      if constexpr (Full)
        softening_terms[warp_index()][j] = sum.share * sum.sources.softening_terms[min(tile + j, end - 1)];
    }
    __syncwarp();

    Field<T> of_tile[Targets] = {};
    const auto add = [&](int j, int own) {
#pragma unroll
      for (int r = 0; r < Targets; ++r) {
        const Separation<T> apart(
            targets[r], sources[j],
            Full ? target_softening_terms[r] + softening_terms[warp_index()][j] : common_softening);
        const T weight = sources[j].mass * inverse_cube<T, Exact>(apart.squared);
        apart.template pull_first<Full>(of_tile[r], own == r * warp_size ? 0 : weight);
      }
    };
    const Index first_own = sum.own_source + first;
    const bool holds_targets = first_own + block_targets > tile && first_own < tile + tile_sources;
    if (holds_targets || tile + tile_sources > end) {
      const int count = static_cast<int>(min<Index>(end - tile, tile_sources));
#pragma unroll 1
      for (int j = 0; j < count; ++j)
        add(j, holds_targets ? static_cast<int>(tile - first_own) + j - lane_index() : -1);
    } else {
#pragma unroll(Targets == 1 ? 8 : 4)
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
  if (thread_index() >= block_targets || target >= sum.targets.count) return;
  Field<double> total = slab == 0 ? Field<double>{} : sum.totals[target];
  for (const auto& lane : shared.lanes) add_field(total, lane[thread_index()]);
  sum.totals[target] = total;
}

constexpr int lane_targets = 8;
constexpr int tiles_in_lane = slab_sources / (tile_lanes * tile_sources);

/// A block takes one lane for a few targets, and a thread one tile for one of them.
template <class T, bool Full>
__global__ void __launch_bounds__(tiles_in_lane* lane_targets)
    lane_kernel(Index first_block, Summation<T> sum, LaneSums lanes) {
  __shared__ Field<T> of_tiles[tiles_in_lane * lane_targets];
  const auto [lane, group] = divide(first_block + blockIdx.x, ceil_div(lanes.targets, lane_targets));
  const Index target = min(group * lane_targets + thread_index() % lane_targets, lanes.targets - 1);
  const Index tile = lanes.first_source(lane) + thread_index() / lane_targets * tile_lanes * tile_sources;
  const auto within_tile = [&](Index source) {
    return static_cast<int>(min<Index>(max<Index>(source - tile, -1), tile_sources));
  };
  const int count = within_tile(sum.sources.count);
  const int itself = within_tile(sum.own_source + target);
  const Body<T> own = sum.targets.bodies[target];
  const T softening = Full ? sum.targets.softening_terms[target] : sum.common_softening();
  Field<T> field{};
#pragma unroll 8
  for (int j = 0; j < count; ++j) {
    const Body<T> source = sum.sources.bodies[tile + j];
    const Separation<T> apart(
        own, source, Full ? softening + sum.share * sum.sources.softening_terms[tile + j] : softening);
    const T weight = source.mass * inverse_cube<T>(apart.squared);
    apart.template pull_first<Full>(field, j == itself ? 0 : weight);
  }
  of_tiles[thread_index()] = field;
  __syncthreads();
  if (thread_index() >= lane_targets || group * lane_targets + thread_index() != target) return;
  Field<double> of_lane{};
#pragma unroll 4
  for (unsigned i = threadIdx.x; i < blockDim.x; i += lane_targets) add_field(of_lane, of_tiles[i]);
  lanes.sums[lane * lanes.targets + target] = of_lane;
}

template <class T>
BlockCost cost_of(Executor& executor, Index pairs) {
  return {0, arithmetic_cycles<T>(executor.gpu().properties(),
                                  (sizeof(T) == 4 ? 16 : 12) * static_cast<double>(pairs))};
}

template <class T, int Targets>
void sum_by(Executor& executor, const Summation<T>& sum, const std::uint64_t* only_if) {
  const Index slabs = max<Index>(ceil_div(sum.sources.count, slab_sources), 1);
  const Grid grid{ceil_div(sum.targets.count, Targets * warp_size), tile_lanes * warp_size,
                  cost_of<T>(executor, min(sum.sources.count, slab_sources) * Targets * warp_size)};
  for (Index slab = 0; slab < slabs; ++slab) {
    const Executor::Stage stage(executor, static_cast<double>(slab), static_cast<double>(slabs));
    with_variant(sum, [&](auto full, auto exact) {
      launch(executor.gpu(), one_sided_kernel<T, full, exact, Targets>, grid, sum, slab * slab_sources,
             only_if);
    });
  }
}

}  // namespace

template <class T>
void sum_one_sided_on_gpu(Executor& executor, const Summation<T>& sum, const std::uint64_t* only_if) {
  // More targets in a thread share the load of each source, once there are enough to fill the card.
  constexpr int many = sizeof(T) == 4 ? 4 : 2;
  const bool fills =
      sum.targets.count >= Index{4} * many * warp_size * executor.gpu().properties().multiprocessors;
  fills ? sum_by<T, many>(executor, sum, only_if) : sum_by<T, 1>(executor, sum, only_if);
}

template <class T>
void sum_lanes_on_gpu(Executor& executor, const Summation<T>& sum, const LaneSums& lanes) {
  const Index tiles = ceil_div(min(sum.sources.count, slab_sources), tile_lanes * tile_sources);
  const Index threads = round_up(tiles * lane_targets, warp_size);
  const Grid grid{lanes.count() * ceil_div(lanes.targets, lane_targets), static_cast<int>(threads),
                  cost_of<T>(executor, threads * tile_sources)};
  launch(executor.gpu(), sum.full() ? lane_kernel<T, true> : lane_kernel<T, false>, grid, sum, lanes);
}

template void sum_lanes_on_gpu(Executor&, const Summation<float>&, const LaneSums&);
template void sum_lanes_on_gpu(Executor&, const Summation<double>&, const LaneSums&);
template void sum_one_sided_on_gpu(Executor&, const Summation<float>&, const std::uint64_t*);
template void sum_one_sided_on_gpu(Executor&, const Summation<double>&, const std::uint64_t*);

}  // namespace twinkern::jobs::nbody

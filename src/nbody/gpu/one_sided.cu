/// A launch adds one slab of sources, or several side by side if there are few targets. A block takes 32
/// targets per register of a thread, and each of its eight warps is one lane of the order in
/// direct/one_sided.hpp: it stages its own tiles in shared memory and needs no other warp until the lanes are
/// added up.
#include "exec/map.cuh"
#include "nbody/direct/one_sided.hpp"

namespace twinkern::jobs::nbody {
namespace {

using namespace gpu;

/// Those of one launch.
struct Slabs {
  Index first;  ///< Source.
  Index blocks_each;
  Field<double>*
      lanes;  ///< By slab, lane and target. Null for one slab, whose kernel adds them to the totals.
};

/// Over the targets.
struct AddLanes {
  Slabs slabs;
  Index count, targets;
  Field<double>* totals;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index target) const {
    Field<double> total = slabs.first == 0 ? Field<double>{} : totals[target];
    for (Index slab = 0; slab < count; ++slab) {
      TWINKERN_UNROLL
      for (int lane = 0; lane < tile_lanes; ++lane)
        add_field(total, slabs.lanes[(slab * tile_lanes + lane) * targets + target]);
    }
    totals[target] = total;
  }
};

template <class T, bool Full, bool Exact, int Targets>
__global__ void __launch_bounds__(tile_lanes* warp_size, 2)
    one_sided_kernel(Index first_block, Summation<T> sum, Slabs slabs, const std::uint64_t* only_if) {
  if (only_if != nullptr && *only_if == 0) return;
  constexpr int block_targets = Targets * warp_size;
  __shared__ union {
    Body<T> tiles[tile_lanes][tile_sources];
    Field<double> lanes[tile_lanes][block_targets];
  } shared;
  const auto [number, block] = divide(first_block + blockIdx.x, slabs.blocks_each);
  const Index slab = slabs.first + number * slab_sources;
  const Index first = block * block_targets;
  __shared__ T spreads[tile_lanes][Full ? tile_sources : 1];
  const T common_softening = sum.common_softening();
  Body<T> targets[Targets];
  T target_spreads[Targets];
#pragma unroll
  for (int r = 0; r < Targets; ++r) {
    const Index i = min(first + r * warp_size + lane_index(), sum.targets.count - 1);
    targets[r] = sum.targets.bodies[i];
    if constexpr (Full) target_spreads[r] = sum.targets.spreads[i];
  }

  Field<double> of_lane[Targets] = {};
  Body<T>* sources = shared.tiles[warp_index()];
  const Index end = min(slab + slab_sources, sum.sources.count);
  for (Index tile = slab + warp_index() * tile_sources; tile < end; tile += tile_lanes * tile_sources) {
    __syncwarp();
#pragma unroll
    for (int j = lane_index(); j < tile_sources; j += warp_size) {
      sources[j] = sum.sources.bodies[min(tile + j, end - 1)];
      if constexpr (Full) spreads[warp_index()][j] = sum.share * sum.sources.spreads[min(tile + j, end - 1)];
    }
    __syncwarp();

    Field<T> of_tile[Targets] = {};
    const auto add = [&](int j, int own) {
#pragma unroll
      for (int r = 0; r < Targets; ++r) {
        const Separation<T> apart(targets[r], sources[j],
                                  Full ? target_spreads[r] + spreads[warp_index()][j] : common_softening);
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
#pragma unroll 4
      for (int j = 0; j < tile_sources; ++j) add(j, -1);
    }
#pragma unroll
    for (int r = 0; r < Targets; ++r) add_field(of_lane[r], of_tile[r]);
  }

  if (Targets == 1 && slabs.lanes != nullptr) {
    if (const Index target = first + lane_index(); target < sum.targets.count)
      slabs.lanes[(number * tile_lanes + warp_index()) * sum.targets.count + target] = of_lane[0];
    return;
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

template <class T, int Targets>
void sum_by(Executor& executor, const Summation<T>& sum, const std::uint64_t* only_if) {
  const Index slabs = max<Index>(ceil_div(sum.sources.count, slab_sources), 1);
  const auto pairs = static_cast<double>(min(sum.sources.count, slab_sources) * Targets * warp_size);
  const DeviceProperties& device = executor.gpu().properties();
  const Index blocks = ceil_div(sum.targets.count, Targets * warp_size);
  const Index together =
      Targets > 1 || only_if != nullptr
          ? 1
          : std::clamp<Index>(2 * device.multiprocessors / max<Index>(blocks, 1), 1, slabs);
  const auto lanes = together > 1 ? executor.scratch<Field<double>>(together * tile_lanes * sum.targets.count)
                                  : Scratch<Field<double>>();
  for (Index slab = 0; slab < slabs; slab += together) {
    const Executor::Stage stage(executor, static_cast<double>(slab) / static_cast<double>(together),
                                static_cast<double>(slabs) / static_cast<double>(together));
    const Index count = min(together, slabs - slab);
    const Slabs some{slab * slab_sources, blocks, lanes.get()};
    const Grid grid{count * blocks,
                    tile_lanes * warp_size,
                    {0, arithmetic_cycles<T>(device, (sizeof(T) == 4 ? 16 : 12) * pairs)}};
    with_variant(sum, [&](auto full, auto exact) {
      launch(executor.gpu(), one_sided_kernel<T, full, exact, Targets>, grid, sum, some, only_if);
    });
    if (together > 1)
      gpu::map(executor, {1, 1, sum.targets.count}, AddLanes{some, count, sum.targets.count, sum.totals});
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

template void sum_one_sided_on_gpu(Executor&, const Summation<float>&, const std::uint64_t*);
template void sum_one_sided_on_gpu(Executor&, const Summation<double>&, const std::uint64_t*);

}  // namespace twinkern::jobs::nbody

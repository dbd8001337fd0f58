/// The passes of exec/map.hpp on the GPU. A group of lanes, as wide as a warp if the box is, takes a stretch
/// of one line, so whatever a pass derives from z and y is found once for many points.
#pragma once

#include <bit>

#include "exec/map.hpp"
#include "gpu/launch.cuh"

namespace twinkern::gpu {

constexpr int map_threads = 256;

struct MapShape {
  MapShape(const Box& whole, const DeviceProperties& device)
      : box(whole),
        width_log2(std::countr_zero<std::uint64_t>(power_of_two_above(min<Index>(box.x, warp_size)))) {
    // Stretches are short where that is needed to fill the card.
    const Index points_per_lane =
        std::clamp<Index>(box.size() / (Index{device.multiprocessors} * 8192), 1, 16);
    stretches = max<Index>(ceil_div(box.x, points_per_lane << width_log2), 1);
    length = static_cast<int>(round_up(ceil_div(box.x, stretches), 1 << width_log2));
  }

  Grid grid(const DeviceProperties& device) const {
    constexpr double bytes = 32;
    const int groups = map_threads >> width_log2;
    const double points = groups * length;
    return {box.x == 0 ? 0 : ceil_div(box.z * box.y * stretches, groups),
            map_threads,
            {bytes * points, arithmetic_cycles<double>(device, 16 * points)}};
  }

  template <class Visit>
  __device__ __forceinline__ void visit_block(Index block, const Visit& visit) const {
    const auto [line, stretch] = divide((block * map_threads + thread_index()) >> width_log2, stretches);
    const auto [z, y] = divide(line, box.y);
    if (z >= box.z) return;
    const Index first = stretch * length;
    const int count = static_cast<int>(min<Index>(box.x - first, length));
#pragma unroll 2
    for (int i = thread_index() & ((1 << width_log2) - 1); i < count; i += 1 << width_log2)
      visit(z, y, first + i);
  }

  Box box;
  int width_log2, length;
  Index stretches;
};

template <class Pass>
__global__ void __launch_bounds__(map_threads) map_kernel(Index first_block, MapShape shape, Pass pass) {
  shape.visit_block(first_block + blockIdx.x, pass);
}

template <class Pass>
void map(Executor& executor, const Box& box, const Pass& pass) {
  const DeviceProperties& device = executor.gpu().properties();
  const MapShape shape(box, device);
  launch(executor.gpu(), map_kernel<Pass>, shape.grid(device), shape, pass);
}

template <class Pass>
__global__ void __launch_bounds__(map_threads)
    maxima_kernel(Index first_block, MapShape shape, Pass pass, MaximaOf<Pass>* maxima) {
  MaximaOf<Pass> found{};
  shape.visit_block(first_block + blockIdx.x,
                    [&](Index z, Index y, Index x) { found.include(pass(z, y, x)); });
  for (int mask = 1; mask < warp_size; mask *= 2) found.include(shuffle_xor(found, mask));
  if (lane_index() != 0) return;
#pragma unroll
  for (unsigned i = 0; i < sizeof(found) / 8; ++i) {
    // A stale value only costs an atomic that was not needed.
    auto* key = reinterpret_cast<unsigned long long*>(maxima->keys + i);
    if (found.keys[i] > *key) atomicMax(key, static_cast<unsigned long long>(found.keys[i]));
  }
}

template <class Pass>
void find_maxima(Executor& executor, const Box& box, const Pass& pass, MaximaOf<Pass>* maxima) {
  const DeviceProperties& device = executor.gpu().properties();
  const MapShape shape(box, device);
  launch(executor.gpu(), maxima_kernel<Pass>, shape.grid(device), shape, pass, maxima);
}

}  // namespace twinkern::gpu

/// Several sweeps of a plane in one launch. A thread keeps the equations of a few points in registers, and
/// the values of its block's tile are in shared memory. Each sweep spoils one more ring of a tile, so tiles
/// overlap.
#pragma once

#include "gpu/launch.cuh"
#include "poisson/operator/smoothing.hpp"

namespace twinkern::jobs::poisson {

struct TileSweeps {
  static constexpr int most = 3;
  static constexpr int width = 64, height = 32, rows_per_thread = 4;
  static constexpr int threads = width * height / rows_per_thread;
  static constexpr int kept_width = width - 2 * most, kept_height = height - 2 * most;

  float first_weight;  ///< Of a sweep from zero, which spoils nothing, if `from` is null.
  float weights[most];
  int count;
  const float *source, *from;
  float *to, *residual;  ///< The residual is what a weight of zero finds.
  unsigned across;
};

template <class Level>
__global__ void __launch_bounds__(TileSweeps::threads, 2)
    relax_tiles_kernel(Index first_block, const __grid_constant__ Level level,
                       const __grid_constant__ TileSweeps sweeps) {
  constexpr int rows = TileSweeps::rows_per_thread, halo = TileSweeps::most, pitch = TileSweeps::width;
  // The outermost ring reads beyond the tile, and what it finds is not used.
  __shared__ float values[2][(TileSweeps::height + 3) * pitch];
  const Lattice& lattice = level.lattice();
  const unsigned block = static_cast<unsigned>(first_block) + blockIdx.x;
  const int column = gpu::thread_index() % pitch, row = gpu::thread_index() / pitch * rows;
  const Index x = Index{block % sweeps.across} * TileSweeps::kept_width + column - halo;
  const Index z = Index{block / sweeps.across} * TileSweeps::kept_height + row - halo;
  const auto in_tile = [&](int i) {
    return Site{{}, (row + i + 1) * pitch + column + 1, {-pitch, 0, -1}, {pitch, 0, 1}, {}, 0};
  };
  const bool all_inner =
      __all_sync(gpu::whole_warp, z > 0 && z + rows < lattice.n[0] && x > 0 && x + 1 < lattice.n[2]);
  gpu::follow_previous();

  typename Level::Equation equations[rows];
  float sources[rows], found[rows];
  const auto load = [&](const auto& site_of) {
#pragma unroll
    for (int i = 0; i < rows; ++i) {
      const Site site = site_of(i);
      equations[i] = level.equation(site);
      sources[i] = sweeps.source[site.at];
      found[i] = sweeps.from != nullptr ? sweeps.from[site.at] : 0;
    }
  };
  if (all_inner) {
    const Site start = lattice.site(z, 0, x).inwards(2, 0, 1);
    load([&](int i) { return start.inwards(0, i, lattice.pitch); });
  } else {
    Index places[rows] = {wrapped(z, lattice.n[0])};
#pragma unroll
    for (int i = 1; i < rows; ++i) places[i] = after(places[i - 1], lattice.n[0]);
    const Index place = wrapped(x, lattice.n[2]);
    load([&](int i) { return lattice.site(places[i], 0, place); });
  }
  if (sweeps.from == nullptr) {
#pragma unroll
    for (int i = 0; i < rows; ++i)
      found[i] = relaxed_from_zero(equations[i], sweeps.first_weight, sources[i]);
  }

  const auto store = [&](float* to) {
    if (to == nullptr || column < halo || column >= pitch - halo || x >= lattice.n[2]) return;
#pragma unroll
    for (int i = 0; i < rows; ++i) {
      if (row + i >= halo && row + i < TileSweeps::height - halo && z + i < lattice.n[0])
        to[(z + i) * lattice.pitch + x] = found[i];
    }
  };
#pragma unroll 1
  for (int sweep = 0; sweep < sweeps.count; ++sweep) {
    const float weight = sweeps.weights[sweep];
    if (weight == 0) store(sweeps.to);
    float* tile = values[sweep % 2];
#pragma unroll
    for (int i = 0; i < rows; ++i) tile[in_tile(i).at] = found[i];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < rows; ++i) found[i] = relaxed(equations[i], weight, in_tile(i), tile, sources[i]);
  }
  store(sweeps.residual != nullptr ? sweeps.residual : sweeps.to);
}

template <class Level>
void relax_tiles_on_gpu(Executor& executor, const Level& level, const float* source,
                        std::span<const float> weights, Buffers<float>& buffers, Start start) {
  const Index across = ceil_div(level.lattice().n[2], TileSweeps::kept_width);
  constexpr double points = TileSweeps::width * TileSweeps::height;
  const gpu::Grid grid{.blocks = across * ceil_div(level.lattice().n[0], TileSweeps::kept_height),
                       .threads = TileSweeps::threads,
                       .cost = {48 * points, 5 * points},
                       .early = true};
  for (bool from_zero = start == Start::zero; !weights.empty(); from_zero = false) {
    TileSweeps sweeps{.first_weight = weights[0],
                      .source = source,
                      .from = from_zero ? nullptr : buffers.current,
                      .across = static_cast<unsigned>(across)};
    if (from_zero) weights = weights.subspan(1);
    sweeps.count = static_cast<int>(min<Index>(std::ssize(weights), TileSweeps::most));
    // Of two buffers, one cannot be read while both are written.
    if (!from_zero && sweeps.count > 1 && weights[sweeps.count - 1] == 0) --sweeps.count;
    std::copy_n(weights.begin(), sweeps.count, sweeps.weights);
    if (from_zero || weights[0] != 0) {
      buffers.swap();
      sweeps.to = buffers.current;
    }
    if (sweeps.count > 0 && weights[sweeps.count - 1] == 0) sweeps.residual = buffers.spare;
    gpu::launch(executor.gpu(), relax_tiles_kernel<Level>, grid, level, sweeps);
    weights = weights.subspan(sweeps.count);
  }
}

#define TWINKERN_TILES(...)                                                                             \
  template void relax_tiles_on_gpu(Executor&, const __VA_ARGS__&, const float*, std::span<const float>, \
                                   Buffers<float>&, Start)

}  // namespace twinkern::jobs::poisson

/// The passes of poisson/grid/visit.hpp on the GPU. A block is a tile across z, so that neighbours in y and x
/// come from its own cache, and each thread walks some way along z, a few sites at a time.
#pragma once

#include "exec/executor.hpp"
#include "gpu/launch.cuh"
#include "poisson/grid/visit.hpp"

namespace twinkern::jobs::poisson {

constexpr int visit_threads = 256;

struct Tiling {
  int width_log2, length;
  unsigned across, down;
  unsigned last;  ///< The last block if they go backwards, or else 0.
};

/// Passes go forwards and backwards in turn, so that each starts on what the one before has left in the
/// cache.
inline thread_local bool went_forwards = false;

template <class Pass>
constexpr int sites_at_once = Heavy<Pass> ? 1 : 4;

template <class Pass>
concept OverVolumes = Pass::rank == 3;

/// Visits `site(0)` up to `site(count - 1)`, which is a multiple of `Batch` unless `Ragged`.
template <int Batch, bool Ragged, class Pass, class SiteAt>
__device__ __forceinline__ void walk(const Pass& pass, int count, const SiteAt& site,
                                     double (&sums)[most_sums]) {
#pragma unroll 1
  for (int first = 0; first < count; first += Batch) {
    decltype(pass(Site{})) found[Batch];
#pragma unroll
    for (int i = 0; i < Batch; ++i) found[i] = pass(site(first, Ragged ? min(i, count - 1 - first) : i));
#pragma unroll
    for (int i = 0; i < Batch; ++i) {
      if (Ragged && first + i >= count) break;
      if constexpr (Summing<Pass>) {
        pass.store(site(first, i), found[i].value);
#pragma unroll
        for (int k = 0; k < Pass::sums; ++k) sums[k] += found[i].terms[k];
      } else {
        pass.store(site(first, i), found[i]);
      }
    }
  }
}

template <class Pass>
__global__ void __launch_bounds__(visit_threads, Heavy<Pass> ? 1 : 2)
    visit_kernel(Index first_block, Lattice lattice, Tiling tiling, const __grid_constant__ Pass pass,
                 double* partials) {
  const auto number = static_cast<unsigned>(first_block) + blockIdx.x;
  const unsigned block = tiling.last > 0 ? tiling.last - number : number;
  const unsigned row = block / tiling.across;
  const Index run = row / tiling.down;
  const Index x =
      (Index{block % tiling.across} << tiling.width_log2) + (threadIdx.x & ((1 << tiling.width_log2) - 1));
  const Index y = (Index{row % tiling.down} * visit_threads + threadIdx.x) >> tiling.width_log2;
  const Index z = run * tiling.length;
  const auto inner = [&](int axis, Index first, Index last) {
    return first >= margin_of<Pass>() && last + margin_of<Pass>() < lattice.n[axis];
  };
  const bool all_inner =
      __all_sync(gpu::whole_warp, !Heavy<Pass> && inner(0, z, z + tiling.length - 1) && inner(2, x, x) &&
                                      (!OverVolumes<Pass> || inner(1, y, y)));
  gpu::follow_previous();
  if (x >= lattice.n[2] || y >= lattice.n[1]) return;

  double sums[most_sums] = {};
  if (!Heavy<Pass> && all_inner) {
    Site start = lattice.site(z, y, x).inwards(2, 0, 1);
    if constexpr (OverVolumes<Pass>) start = start.inwards(1, 0, lattice.pitch);
    const Index stride = lattice.stride(0);
    walk<sites_at_once<Pass>, false>(
        pass, tiling.length,
        [&](int first, int i) { return start.inwards(0, first, stride).inwards(0, i, stride); }, sums);
  } else {
    walk<Heavy<Pass> ? 1 : 2, true>(
        pass, static_cast<int>(min<Index>(tiling.length, lattice.n[0] - z)),
        [&](int first, int i) { return lattice.site(z + first + i, y, x); }, sums);
  }
  if constexpr (Summing<Pass>) {
#pragma unroll
    for (int k = 0; k < Pass::sums; ++k)
      partials[k * count_runs(lattice) + (run * lattice.n[1] + y) * lattice.n[2] + x] = sums[k];
  }
}

template <class Pass>
void visit_on_gpu(Executor& executor, const Lattice& lattice, const Pass& pass, double* partials) {
  const gpu::DeviceProperties& device = executor.gpu().properties();
  // Walks are short where that is needed to fill the card.
  const bool small = lattice.points() < Index{device.multiprocessors} * 32768;
  const int length = small && !Summing<Pass> ? sites_at_once<Pass> : run_length;
  const int width_log2 = lattice.n[1] == 1 ? 8 : 5;
  const Index across = ceil_div(lattice.n[2], 1 << width_log2);
  const Index down = ceil_div(lattice.n[1], visit_threads >> width_log2);
  const double sites = visit_threads * length;
  const Index blocks = across * down * ceil_div(lattice.n[0], length);
  went_forwards = !went_forwards;
  gpu::launch(executor.gpu(), visit_kernel<Pass>,
              {.blocks = blocks,
               .threads = visit_threads,
               .cost = {64 * sites, gpu::arithmetic_cycles<double>(device, 60 * sites)},
               .early = true},
              lattice,
              Tiling{width_log2, length, static_cast<unsigned>(across), static_cast<unsigned>(down),
                     static_cast<unsigned>(went_forwards ? 0 : blocks - 1)},
              pass, partials);
}

#define TWINKERN_VISIT(...) template void visit_on_gpu(Executor&, const Lattice&, const __VA_ARGS__&, double*)

}  // namespace twinkern::jobs::poisson

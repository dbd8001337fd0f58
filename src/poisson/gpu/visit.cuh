/// The passes of poisson/visit.hpp on the GPU. A block is a tile across z, so that neighbours in y and x come
/// from its own cache, and each thread walks some way along z, a few sites at a time.
#pragma once

#include "gpu/launch.cuh"
#include "poisson/visit.hpp"

namespace twinkern::jobs::poisson {

constexpr int visit_threads = 256;

struct Tiling {
  int width_log2, length;
  unsigned across, down;
};

template <class Pass>
constexpr int sites_at_once = Heavy<Pass> ? 1 : 4;

template <class Pass>
__global__ void __launch_bounds__(visit_threads)
    visit_kernel(Index first_block, Lattice lattice, Tiling tiling, const __grid_constant__ Pass pass,
                 double* partials) {
  constexpr int batch = sites_at_once<Pass>;
  const auto block = static_cast<unsigned>(first_block) + blockIdx.x;
  const unsigned row = block / tiling.across;
  const Index run = row / tiling.down;
  const Index x = (Index{block % tiling.across} << tiling.width_log2) + (threadIdx.x & ((1 << tiling.width_log2) - 1));
  const Index y = (Index{row % tiling.down} * visit_threads + threadIdx.x) >> tiling.width_log2;
  if (x >= lattice.n[2] || y >= lattice.n[1]) return;

  const Index last = lesser((run + 1) * tiling.length, lattice.n[0]) - 1;
  [[maybe_unused]] double sums[most_sums] = {};
#pragma unroll 1
  for (Index z = run * tiling.length; z <= last; z += batch) {
    decltype(pass(Site{})) found[batch];
#pragma unroll
    for (int i = 0; i < batch; ++i) found[i] = pass(lattice.site(lesser(z + i, last), y, x));
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      if (z + i > last) break;
      if constexpr (Summing<Pass>) {
        pass.store(lattice.site(z + i, y, x), found[i].value);
#pragma unroll
        for (int k = 0; k < Pass::sums; ++k) sums[k] += found[i].terms[k];
      } else {
        pass.store(lattice.site(z + i, y, x), found[i]);
      }
    }
  }
  if constexpr (Summing<Pass>) {
#pragma unroll
    for (int k = 0; k < Pass::sums; ++k)
      partials[k * count_runs(lattice) + (run * lattice.n[1] + y) * lattice.n[2] + x] = sums[k];
  }
}

template <class Pass>
void visit_on_gpu(Executor& executor, const Lattice& lattice, const Pass& pass, double* partials) {
  const gpu::Card& card = executor.gpu().card();
  // Walks are short where that is needed to fill the card.
  const bool small = lattice.points() < Index{card.multiprocessors} * 32768;
  const int length = small && !Summing<Pass> ? sites_at_once<Pass> : run_length;
  const int width_log2 = lattice.n[1] == 1 ? 8 : 5;
  const Index across = ceil_div(lattice.n[2], 1 << width_log2);
  const Index down = ceil_div(lattice.n[1], visit_threads >> width_log2);
  const double sites = visit_threads * length;
  gpu::launch(executor, visit_kernel<Pass>,
              {across * down * ceil_div(lattice.n[0], length),
               visit_threads,
               {64 * sites, gpu::arithmetic_cycles<double>(card, 60 * sites)}},
              lattice, Tiling{width_log2, length, static_cast<unsigned>(across), static_cast<unsigned>(down)},
              pass, partials);
}

#define TWINKERN_VISIT(...) template void visit_on_gpu(Executor&, const Lattice&, const __VA_ARGS__&, double*)

}  // namespace twinkern::jobs::poisson

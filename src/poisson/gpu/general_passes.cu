#include "exec/map.cuh"
#include "poisson/gpu/relax_tiles.cuh"
#include "poisson/gpu/visit.cuh"
#include "poisson/gpu/warp_graph.cuh"
#include "poisson/operator/general/islands.hpp"
#include "poisson/operator/general/matching.hpp"

namespace twinkern::gpu {

using namespace jobs::poisson;

template void find_maxima(Executor&, const Box&, const Range&, Maxima<4>*);
template void find_maxima(Executor&, const Box&, const SumIslands&, Maxima<1>*);
template void map(Executor&, const Box&, const MarkLinks&);
template void map(Executor&, const Box&, const ShiftStretch&);
template void map(Executor&, const Box&, const StartGroups<LatticeGraph>&);
template void map(Executor&, const Box&, const StartGroups<SparseGraph>&);
template void map(Executor&, const Box&, const MergePartners&);
template void map(Executor&, const Box&, const NumberRoots&);
template void map(Executor&, const Box&, const ScanCounts&);
template void map(Executor&, const Box&, const NameParents&);

}  // namespace twinkern::gpu

namespace twinkern::jobs::poisson {
namespace {

constexpr int most_nodes_per_block = 2048;

/// Few nodes are roots that choose, so a block lists them first, and then every thread has one.
template <class Graph>
__global__ void __launch_bounds__(gpu::map_threads)
    partners_kernel(Index first_block, int span, ChoosePartner<Graph> pass) {
  __shared__ std::uint16_t listed[most_nodes_per_block];
  __shared__ int count;
  const auto first = static_cast<Node>((first_block + blockIdx.x) * span);
  if (gpu::thread_index() == 0) count = 0;
  __syncthreads();
  for (int i = gpu::thread_index(); i < min(span, pass.graph.count - first); i += gpu::map_threads) {
    if (pass.chooses(first + i)) listed[atomicAdd(&count, 1)] = static_cast<std::uint16_t>(i);
  }
  __syncthreads();
  for (int i = gpu::thread_index(); i < count; i += gpu::map_threads) pass(0, 0, first + listed[i]);
}

bool are_few(Executor& executor, Index groups) {
  return groups <= Index{1024} * executor.gpu().properties().multiprocessors;
}

}  // namespace

template <class Graph>
void choose_partners_on_gpu(Executor& executor, const ChoosePartner<Graph>& pass,
                            [[maybe_unused]] Index groups) {
  if constexpr (std::is_same_v<Graph, SparseGraph>) {
    if (are_few(executor, groups)) {
      return map_by_warps(
          executor, pass.graph.count,
          ChoosePartner<WarpGraph>{{pass.graph}, pass.all, pass.most_cost, pass.most_size, pass.is_retrying});
    }
  }
  const Index blocks_to_fill = 8 * executor.gpu().properties().multiprocessors;
  const Index span = std::clamp<Index>(power_of_two_above(ceil_div(pass.graph.count, blocks_to_fill)),
                                       gpu::warp_size, Index{most_nodes_per_block});
  gpu::launch(executor.gpu(), partners_kernel<Graph>,
              {.blocks = ceil_div(pass.graph.count, span),
               .threads = gpu::map_threads,
               .cost = {0, 50.0 * static_cast<double>(span)}},
              static_cast<int>(span), pass);
}

template <class Graph>
void sum_aggregates_on_gpu(Executor& executor, const SumAggregates<Graph>& pass) {
  if constexpr (std::is_same_v<Graph, SparseGraph>) {
    if (are_few(executor, pass.coarse.count))
      return map_by_warps(executor, pass.coarse.count,
                          SumAggregates<WarpGraph>{{pass.graph}, pass.all, pass.first, pass.coarse});
  }
  gpu::map(executor, {1, 1, pass.coarse.count}, pass);
}

template void choose_partners_on_gpu(Executor&, const ChoosePartner<LatticeGraph>&, Index);
template void choose_partners_on_gpu(Executor&, const ChoosePartner<SparseGraph>&, Index);
template void sum_aggregates_on_gpu(Executor&, const SumAggregates<LatticeGraph>&);
template void sum_aggregates_on_gpu(Executor&, const SumAggregates<SparseGraph>&);

TWINKERN_VISIT(StoreStencil);
TWINKERN_VISIT(StoreSource<2>);
TWINKERN_VISIT(StoreSource<3>);
TWINKERN_VISIT(StoreGuess<2>);
TWINKERN_VISIT(StoreGuess<3>);
TWINKERN_VISIT(GeneralResidual<float, 2>);
TWINKERN_VISIT(GeneralResidual<float, 3>);
TWINKERN_VISIT(GeneralResidual<double, 2>);
TWINKERN_VISIT(GeneralResidual<double, 3>);
TWINKERN_TILES(GeneralLevel<float, 2>);
TWINKERN_VISIT(Relax<GeneralLevel<float, 3>, true>);
TWINKERN_VISIT(Relax<GeneralLevel<float, 3>>);
TWINKERN_VISIT(Relax<GeneralLevel<double, 2>>);
TWINKERN_VISIT(Relax<GeneralLevel<double, 3>>);
TWINKERN_VISIT(Products<GeneralLevel<float, 2>>);
TWINKERN_VISIT(Products<GeneralLevel<float, 3>>);

}  // namespace twinkern::jobs::poisson

/// Recomputes the variances that are marked with -1, without synchronising with the host. One block takes a
/// whole row, since such rows are rare.
#pragma once

#include "reduce/gpu/along.cuh"
#include "rows/retaking.hpp"

namespace twinkern::jobs::rows {

constexpr int retaking_threads = gpu::block_warps * gpu::warp_size;

template <class Op>
struct Retaking {
  Op passes[2];
  RowSet rows;
  int rows_per_block;
};

/// Every thread gets the sum. Of each level's 32 subtrees, a lane keeps one.
template <class Op>
__device__ __forceinline__ typename Op::Sum sum_in_block(const Op& op, gpu::RowPosition row,
                                                         typename Op::Row origin, Index length) {
  using namespace gpu;
  __shared__ typename Op::Sum exchange[block_warps];
  const auto rounds = static_cast<int>(ceil_div(length, block_warps * chunk_length));
  auto low = op.zero(), high = op.zero();
#pragma unroll 1
  for (int round = 0; round < rounds; ++round) {
    ChunkShare<Op, false> share;
    share.load(op, row, round * block_warps + warp_index(), length);
    const auto sum = sum_warps(op, share.sum(op, row, origin), 0, block_warps, exchange);
    __syncthreads();
    if (lane_index() == round % warp_size) low = sum;
    if (round % warp_size < warp_size - 1 && round + 1 < rounds) continue;
    low = sum_lanes(op, low, warp_size);
    if (lane_index() == round / warp_size) high = low;
    low = op.zero();
  }
  return sum_lanes(op, high, warp_size);
}

template <class Op>
__global__ void __launch_bounds__(retaking_threads)
    retaking_kernel(Index first_block, const __grid_constant__ Retaking<Op> work) {
  using namespace gpu;
  follow_previous();
  const Index first = (first_block + blockIdx.x) * work.rows_per_block;
  const auto count = static_cast<int>(min<Index>(work.rows.count() - first, work.rows_per_block));
  const auto marked = [&](int i) {
    const auto [outer, inner] = locate(first + i, work.rows.inner);
    return work.passes[1].results.template at<double>(outer, inner) == -1;
  };
  bool any = false;
  for (int i = thread_index(); i < count; i += retaking_threads) any = any || marked(i);
  if (__syncthreads_or(any) == 0) return;
#pragma unroll 1
  for (int i = 0; i < count; ++i) {
    if (!marked(i)) continue;
    const RowPosition row = locate(first + i, work.rows.inner);
#pragma unroll 1
    for (const Op& op : work.passes) {
      const auto origin = find_row(op, row.outer, row.inner);
      const auto total = sum_in_block(op, row, origin, work.rows.length);
      if (thread_index() == 0) op.finish(row.outer, row.inner, origin, total);
      __syncthreads();
    }
  }
}

template <class Op>
void retake_rows_on_gpu(Executor& executor, const RowSet& rows, const Op& centre, const Op& variance) {
  const Index rows_per_block = ceil_div(rows.count(), executor.gpu().properties().multiprocessors);
  const Index elements = 2 * rows_per_block * rows.length;
  const gpu::Grid grid{.blocks = ceil_div(rows.count(), rows_per_block),
                       .threads = retaking_threads,
                       .cost = gpu::reduction_cost<Op>(executor.gpu().properties(), elements),
                       .early = true};
  gpu::launch_layers(executor, rows, retaking_kernel<Op>, grid,
                     Retaking<Op>{{centre, variance}, rows, static_cast<int>(rows_per_block)});
}

}  // namespace twinkern::jobs::rows

#pragma once

#include "reduce/gpu/across.cuh"
#include "reduce/gpu/along.cuh"
#include "reduce/gpu/short.cuh"

namespace twinkern::gpu {

/// Keeps the sums of the last few elements of long rows, a thread to a row.
template <class Op>
__global__ void __launch_bounds__(warp_size) tail_kernel(Index first_block, Op op, RowSet rows) {
  const Index row = (first_block + blockIdx.x) * warp_size + thread_index();
  if (row >= rows.count()) return;
  const auto [outer, inner] = locate(row, rows.inner);
  const auto context = op.row(outer, inner);
  SumTree<Op> tree(op);
#pragma unroll 1
  for (int i = 0; i < rows.length; ++i)
    tree.add(op.add(op.zero(), op.data[op.strides.offset(outer, inner) + i * op.strides.step], context,
                    op.weights(outer, 0)[i]));
  static_cast<typename Op::Sum*>(rows.relayed)[row] = tree.take_total();
}

template <class Op>
void Reduction<Op>::run(Executor& executor, const RowSet& rows, const Op& op) {
  if (rows.relay == Relay::keep && rows.length <= strands_per_chunk)
    return launch(executor.gpu(), tail_kernel<Op>, {ceil_div(rows.count(), warp_size), warp_size, {}}, op,
                  rows);
  bool contiguous = op.strides.step == 1;
  if constexpr (Rewriting<Op>) contiguous = contiguous && op.out_strides.step == 1;
  if (!rows.across && rows.length > strand_length && rows.length <= strands_per_chunk)
    return reduce_short(executor, rows, op);
  const bool along = contiguous && rows.length > strands_per_chunk;
  // Elements of 8 bytes coalesce better one at a time.
  if constexpr (sizeof(typename Op::Element) <= 4) {
    if (along && packs_along(rows, op)) return reduce_along<Op, true>(executor, rows, op);
    if (!along && packs_across(rows, op)) return reduce_across<Op, true>(executor, rows, op);
  }
  along ? reduce_along<Op, false>(executor, rows, op) : reduce_across<Op, false>(executor, rows, op);
}

}  // namespace twinkern::gpu

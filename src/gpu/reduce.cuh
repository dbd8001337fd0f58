#pragma once

#include "gpu/reduce_across.cuh"
#include "gpu/reduce_along.cuh"
#include "gpu/reduce_short.cuh"

namespace twinkern::gpu {

template <class Op>
void Reduction<Op>::run(Executor& executor, const RowSet& rows, const Op& op) {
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

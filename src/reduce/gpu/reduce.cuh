/// Chooses the kernel for a set of rows.
#pragma once

#include "reduce/gpu/across.cuh"
#include "reduce/gpu/along.cuh"
#include "reduce/gpu/medium.cuh"
#include "reduce/gpu/short.cuh"
#include "reduce/gpu/staged.cuh"

namespace twinkern::gpu {

/// Whether an operation also has kernels that move four aligned elements at a time. Wider elements coalesce
/// well one at a time, and trends of 32-bit integers are too rare to pay for them.
template <class Op>
constexpr bool packable = sizeof(typename Op::Element) <= 4 &&
                          !(Rewriting<Op> && std::is_same_v<typename Op::Element, std::uint32_t>);

template <class Op>
void Reduction<Op>::run(Executor& executor, const RowSet& rows, const Op& op) {
  constexpr Index bytes = sizeof(typename Op::Element);
  const bool side_by_side =
      rows.inner > 1 && op.strides.inner != 0 && std::abs(op.strides.inner) < std::abs(op.strides.step);
  if (rows.length <= strands_per_chunk) {
    if constexpr (packable<Op>) {
      if (rows.relay == Relay::none) {
        if (rows.length > strand_length && fills_short_blocks(rows, bytes) && packs_along(rows, op))
          return reduce_short(executor, rows, op);
        if (rows.inner >= warp_size && packs_across(rows, op)) return reduce_shallow(executor, rows, op);
      }
    }
    return reduce_staged(executor, rows, op);
  }
  if (rows.length <= chunk_length && rows.relay == Relay::none) {
    if constexpr (packable<Op> && weighted<Op>) {
      if (packs_along(rows, op)) return reduce_medium(executor, rows, op);
    }
    // The other kernels need most of a chunk to keep their threads busy. A tile must be two sectors wide, or
    // hold all the rows that are interleaved.
    const Index width = staged_rows(rows.length, slot_bytes<Op>(), most_staged_threads);
    const bool wide = width >= min<Index>(rows.inner, 64 / slot_bytes<Op>());
    if (side_by_side ? wide && (Rewriting<Op> || (bytes >= 4 && rows.length <= 320) || rows.inner < warp_size)
                     : !Rewriting<Op> && bytes >= 4 && rows.length <= 256)
      return reduce_staged(executor, rows, op);
  }
  if constexpr (packable<Op>) {
    if (packs_along(rows, op)) return reduce_along<Op, true>(executor, rows, op);
    if (packs_across(rows, op)) return reduce_across<Op, true>(executor, rows, op);
  }
  side_by_side ? reduce_across<Op, false>(executor, rows, op) : reduce_along<Op, false>(executor, rows, op);
}

}  // namespace twinkern::gpu

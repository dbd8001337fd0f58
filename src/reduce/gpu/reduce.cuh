/// Chooses the kernel for a set of rows.
#pragma once

#include "reduce/gpu/across.cuh"
#include "reduce/gpu/along.cuh"
#include "reduce/gpu/lone.cuh"
#include "reduce/gpu/medium.cuh"
#include "reduce/gpu/short.cuh"
#include "reduce/gpu/staged.cuh"

namespace twinkern::gpu {

/// Whether an operation also has kernels that move four aligned elements at a time. Wider elements coalesce
/// well one at a time.
template <class Op>
constexpr bool packable = sizeof(typename Op::Element) <= 4;

/// The same for elements that are stored in so many bytes, and converted.
template <class Op, int Bytes>
constexpr bool packable_from = false;

/// Stored is what packed kernels would load, or void if there are none.
template <class Op, class Stored>
void choose_kernel(Executor& executor, const RowSet& rows, const Op& op) {
  constexpr bool packs = !std::is_void_v<Stored>;
  const Index bytes = stored_bytes(op);
  const bool across = side_by_side(op.strides, rows.inner);
  if constexpr (has_lone_kernel<Op>) {
    bool packed = false;
    if constexpr (packs) packed = packs_along<Op, Stored>(rows, op) || packs_across<Op, Stored>(rows, op);
    if (suits_lone_threads(executor.gpu().properties(), rows, op, packed))
      return reduce_lone(executor, rows, op);
  }
  if (rows.length <= strands_per_chunk) {
    if constexpr (packs) {
      if (rows.relay == Relay::none) {
        if (rows.length > strand_length && fills_short_blocks(rows, bytes) &&
            packs_along<Op, Stored>(rows, op))
          return reduce_short<Op, Stored>(executor, rows, op);
        if (rows.inner >= warp_size && packs_across<Op, Stored>(rows, op))
          return reduce_shallow<Op, Stored>(executor, rows, op);
      }
    }
    return reduce_staged(executor, rows, op);
  }
  if (rows.length <= chunk_length && rows.relay == Relay::none) {
    if constexpr (packs && !Rewriting<Op> && sizeof(typename Op::Sum) <= 16) {
      if (packs_along<Op, Stored>(rows, op)) return reduce_medium<Op, Stored>(executor, rows, op);
    }
    // The other kernels need most of a chunk to keep their threads busy. A tile must be two sectors wide, or
    // hold all the rows that are interleaved.
    const Index width = staged_rows(rows.length, slot_bytes<Op>(), most_staged_threads);
    const bool wide = width >= min<Index>(rows.inner, 64 / slot_bytes<Op>());
    if (across ? wide && (Rewriting<Op> || (bytes >= 4 && rows.length <= 320) || rows.inner < warp_size)
               : !Rewriting<Op> && (bytes >= 4 ? rows.length <= 256 : !weighted<Op> && rows.length <= 384))
      return reduce_staged(executor, rows, op);
  }
  if constexpr (packs) {
    if (packs_along<Op, Stored>(rows, op)) return reduce_along<Op, true, Stored>(executor, rows, op);
    if (packs_across<Op, Stored>(rows, op)) return reduce_across<Op, true, Stored>(executor, rows, op);
  }
  across ? reduce_across<Op, false>(executor, rows, op) : reduce_along<Op, false>(executor, rows, op);
}

template <class Op>
void Reduction<Op>::run(Executor& executor, const RowSet& rows, const Op& op) {
  if constexpr (Converting<Op>) {
    if (converts(op)) {
      return with_unsigned_type(op.format.narrow_bytes, [&]<class Stored>(Stored) {
        choose_kernel<Op, std::conditional_t<packable_from<Op, sizeof(Stored)>, Stored, void>>(executor, rows,
                                                                                               op);
      });
    }
  }
  choose_kernel<Op, std::conditional_t<packable<Op>, typename Op::Element, void>>(executor, rows, op);
}

}  // namespace twinkern::gpu

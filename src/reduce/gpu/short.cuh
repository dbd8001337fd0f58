/// Aligned, contiguous rows of 12 to 128 elements, where each element is a strand.
///
/// A group of 4 to 32 lanes holds a row, four neighbours in each lane, and takes eight rows at once to keep
/// enough loads in flight. On the way up the tree its lanes trade sums, so that each ends with a different
/// row, and whatever is done once per row is done by one lane alone.
#pragma once

#include "reduce/gpu/along.cuh"

namespace twinkern::gpu {

constexpr int short_warps = 4;
constexpr int rows_per_group = 8;

template <class Op, class Stored>
__global__ void __launch_bounds__(short_warps* warp_size,
                                  resident_blocks<Op, Stored>(short_warps* warp_size,
                                                              sizeof(Stored) < 4 ? 16 : 40))
    short_kernel(Index first_block, Op op, RowSet rows, Index blocks_per_outer, int width_log2,
                 Index rows_ahead) {
  using Sum = typename Op::Sum;
  follow_previous();
  const int width = 1 << width_log2;
  const int groups = warp_size >> width_log2;
  const int member = lane_index() & (width - 1);
  const Division block = divide(first_block + blockIdx.x, blocks_per_outer);
  const Index outer = block.quotient;
  const Index warp_row = (block.remainder * short_warps + warp_index()) * groups * rows_per_group;
  const Index first_row = warp_row + (lane_index() >> width_log2);
  const int rows_left = static_cast<int>(min<Index>(rows.inner - first_row, warp_size * rows_per_group));
  const int count = static_cast<int>(rows.length) - 4 * member;
  const auto has = [&](int r) { return r * groups < rows_left && count > 0; };

  using Values = Four<Op, true, Stored>;
  Values values[rows_per_group] = {};
  const auto* from = stored_data<Stored>(op) + op.strides.offset(outer, first_row) + 4 * member;
#pragma unroll
  for (int r = 0; r < rows_per_group; ++r, from += groups * op.strides.inner) {
    // Not streamed, so that a row's first element is still in the L1 cache if op.row wants it.
    if (has(r)) values[r] = *reinterpret_cast<const Values*>(from);
  }

  if (const int held = groups * rows_per_group;
      rows_ahead > 0 && lane_index() == 0 && warp_row + rows_ahead + held <= rows.inner)
    prefetch(stored_data<Stored>(op) + op.strides.offset(outer, warp_row + rows_ahead),
             (held - 1) * static_cast<int>(op.strides.inner) + static_cast<int>(rows.length));

  // Or the compiler waits for the first loads before it issues the last.
  __syncwarp();

  // A lane owns two rows in a group of four lanes. In a wider one it owns one, and holds it twice.
  const int owners = min(width, rows_per_group);
  const int own = member & (owners - 1);
  const auto owner = [&](int r) { return lane_index() - member + (r & (owners - 1)); };
  const auto context_of = [&](int r) {
    return find_row(op, outer, min(first_row + r * groups, rows.inner - 1));
  };
  typename Op::Row contexts[2] = {};
  if (has_origins(op)) {
    contexts[0] = context_of(own);
    contexts[1] = width == 4 ? context_of(own + 4) : contexts[0];
  }

  const auto source = op.weights(outer, 4 * member);
  std::remove_cvref_t<decltype(source[0])> weights[4] = {};
#pragma unroll
  for (int k = 0; k < 4; ++k) {
    if (count > 0) weights[k] = source[k];
  }
  const auto share = [&](int r) {
    const auto context = has_origins(op) ? shuffle(contexts[r / 4], owner(r)) : contexts[0];
    Sum sums[4];
#pragma unroll
    for (int k = 0; k < 4; ++k) sums[k] = op.add(op.zero(), one_of(op, values[r], k), context, weights[k]);
    Sum sum = sum_registers(op, sums);
    if (count <= 0) sum = op.zero();
    return sum;
  };
  Sum totals[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const Sum first_pair = trade(op, share(4 * half), share(4 * half + 1), 1);
    totals[half] = trade(op, first_pair, trade(op, share(4 * half + 2), share(4 * half + 3), 1), 2);
  }
  if (width > 4) totals[0] = totals[1] = sum_lanes(op, trade(op, totals[0], totals[1], 4), width, 8);

  if constexpr (Rewriting<Op>) {
    typename Op::Fit fits[2];
    fits[0] = fits[1] = op.fit(contexts[0], totals[0]);
    if (width == 4) fits[1] = op.fit(contexts[1], totals[1]);
    auto* to = op.out + op.out_strides.offset(outer, first_row) + 4 * member;
#pragma unroll
    for (int r = 0; r < rows_per_group; ++r, to += groups * op.out_strides.inner) {
      const auto fit = shuffle(fits[r / 4], owner(r));
      forget_derived(values[r]);
      Quad<typename Op::Rewritten> quad;
#pragma unroll
      for (int k = 0; k < 4; ++k) quad.at[k] = op.rewrite(one_of(op, values[r], k), fit, weights[k]);
      if (has(r)) store_streaming(to, quad);
    }
  }
  if (member < owners && own * groups < rows_left)
    op.finish(outer, first_row + own * groups, contexts[0], totals[0]);
  if (width == 4 && (own + 4) * groups < rows_left)
    op.finish(outer, first_row + (own + 4) * groups, contexts[1], totals[1]);
}

/// A block stays within one outer position, so there must be many rows in each.
inline bool fills_short_blocks(const RowSet& rows, Index element_bytes) {
  return rows.outer == 1 || rows.inner * rows.length >= (element_bytes < 4 ? 1 : short_warps) * chunk_length;
}

template <class Op, class Stored = typename Op::Element>
void reduce_short(Executor& executor, const RowSet& rows, const Op& op) {
  const int width_log2 = std::countr_zero<std::uint64_t>(power_of_two_above(ceil_div(rows.length, 4)));
  const Index blocks_per_outer =
      ceil_div(rows.inner, Index{warp_size >> width_log2} * rows_per_group * short_warps);
  const Grid grid{blocks_per_outer * rows.outer,
                  short_warps * warp_size,
                  reduction_cost<Op>(executor.gpu().properties(), short_warps * chunk_length),
                  0,
                  1,
                  true};
  // Plain sums are faster without.
  const Index rows_ahead = sizeof(Stored) == 4 && has_origins(op) ? rows_to_prefetch(rows, op) / 2 : 0;
  launch_layers(executor, rows, short_kernel<Op, Stored>, grid, op, rows, blocks_per_outer, width_log2,
                rows_ahead);
}

}  // namespace twinkern::gpu

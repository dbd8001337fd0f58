/// Aligned, contiguous rows of more than 128 elements and up to a chunk.
///
/// So little is done with each that starting a warp for it would take most of the time. A warp takes up to 32
/// rows instead, as many at a time as make eight loads for each lane, and each lane finishes one of them.
#pragma once

#include "reduce/gpu/common.cuh"

namespace twinkern::gpu {

constexpr int medium_warps = 4;

/// Strands have up to `Depth` elements. In products, absent elements and weights are zero.
template <class Op, int Depth, class Stored>
__global__ void __launch_bounds__(medium_warps* warp_size,
                                  resident_blocks<Op, Stored>(medium_warps* warp_size, 28))
    medium_kernel(Index first_block, Op op, RowSet rows, Index warps_per_outer, int rows_per_warp) {
  using Sum = typename Op::Sum;
  using Element = typename Op::Element;
  constexpr int together = strand_length / Depth;
  const Division warp = divide((first_block + blockIdx.x) * medium_warps + warp_index(), warps_per_outer);
  const Index outer = min(warp.quotient, rows.outer - 1), first_row = warp.remainder * rows_per_warp;
  const int count =
      warp.quotient == outer ? static_cast<int>(min<Index>(rows.inner - first_row, rows_per_warp)) : 0;
  const int remaining = static_cast<int>(rows.length) - 4 * lane_index();
  const auto* from = stored_data<Stored>(op) + op.strides.offset(outer, first_row) + 4 * lane_index();
  const auto weights = op.weights(outer, 4 * lane_index());

  const auto element = [&](const Words<Stored>& words, int k) {
    return one_of(op, bit_cast<Four<Op, true, Stored>>(words), k);
  };

  follow_previous();
  Sum kept = op.zero();
  typename Op::Row own{};
#pragma unroll 1
  for (int done = 0; done < rows_per_warp; done += together) {
    // As words, or the compiler takes each load of 16-bit elements apart before it issues the next.
    Words<Stored> values[together][Depth] = {};
#pragma unroll
    for (int r = 0; r < together; ++r, from += op.strides.inner) {
#pragma unroll
      for (int j = 0; j < Depth; ++j) {
        if (done + r < count && j * strands_per_chunk < remaining)
          values[r][j].at[0] = __ldcs(reinterpret_cast<const Word<Stored>*>(from + j * strands_per_chunk));
      }
    }
    // Or the compiler waits for the first loads before it issues the last.
    __syncwarp();
    if (done == 0 && lane_index() < count) own = op.row(outer, first_row + lane_index());
    [[maybe_unused]] Words<Stored> fours[Depth] = {};
    if constexpr (weighted<Op>) {
#pragma unroll
      for (int j = 0; j < Depth; ++j) {
        if (j * strands_per_chunk < remaining)
          fours[j] = *reinterpret_cast<const Words<Element>*>(weights + j * strands_per_chunk);
      }
    }
    const auto weight = [&](int j, int k) {
      if constexpr (weighted<Op>) {
        return element(fours[j], k);
      } else {
        return weights[j * strands_per_chunk + k];
      }
    };
    Sum sums[together];
#pragma unroll
    for (int r = 0; r < together; ++r) {
      const auto context = shuffle(own, done + r);
      Sum strands[4] = {op.zero(), op.zero(), op.zero(), op.zero()};
#pragma unroll
      for (int j = 0; j < Depth; ++j) {
        if (!weighted<Op> && j > 0 && j * strands_per_chunk >= remaining) break;
#pragma unroll
        for (int k = 0; k < 4; ++k)
          strands[k] = op.add(strands[k], element(values[r][j], k), context, weight(j, k));
      }
      sums[r] = sum_registers(op, strands);
    }
    const Sum sum = sum_trees(op, sums);
    if ((lane_index() & -together) == done) kept = sum;
  }
  if (lane_index() < count) op.finish(outer, first_row + lane_index(), own, kept);
}

template <class Op, class Stored = typename Op::Element>
void reduce_medium(Executor& executor, const RowSet& rows, const Op& op) {
  const DeviceProperties& device = executor.gpu().properties();
  const int depth = static_cast<int>(power_of_two_above(ceil_div(rows.length, strands_per_chunk)));
  // About 8 KiB for a warp, as far as that leaves many waves of them.
  const Index wanted = min(8192 / (rows.length * Index{sizeof(Stored)}),
                           rows.count_in_all_layers() / (256 * device.multiprocessors));
  const Index count =
      std::clamp<Index>(power_of_two_below(min(wanted, rows.inner)), strand_length / depth, warp_size);
  const Index warps_per_outer = ceil_div(rows.inner, count);
  const Grid grid{.blocks = ceil_div(warps_per_outer * rows.outer, medium_warps),
                  .threads = medium_warps * warp_size,
                  .cost = reduction_cost<Op>(device, medium_warps * count * rows.length),
                  .early = true};
  launch_layers(executor, rows,
                depth == 2   ? medium_kernel<Op, 2, Stored>
                : depth == 4 ? medium_kernel<Op, 4, Stored>
                             : medium_kernel<Op, 8, Stored>,
                grid, op, rows, warps_per_outer, static_cast<int>(count));
}

}  // namespace twinkern::gpu

/// Many rows of up to a chunk that lie side by side, or that are very short. A thread takes a row alone,
/// eight strands at a time, and leaves it to the L1 cache to bring together what its neighbours read.
#pragma once

#include "reduce/gpu/common.cuh"

namespace twinkern::gpu {

constexpr int lone_threads = 128;

template <class Op>
__global__ void __launch_bounds__(lone_threads) lone_kernel(Index first_block, Op op, RowSet rows) {
  using Sum = typename Op::Sum;
  constexpr int together = 8, levels = 4;
  follow_previous();
  const Index number = (first_block + blockIdx.x) * lone_threads + thread_index();
  if (number >= rows.count()) return;
  const auto [outer, inner] = locate(number, rows.inner);
  const Index start = op.strides.offset(outer, inner);
  const int length = static_cast<int>(rows.length),
            units = (min(length, strands_per_chunk) + together - 1) / together;
  typename Op::Row context{};
  Sum earlier[levels], sum = op.zero();
  int depth = 0;
#pragma unroll 1
  for (int unit = 0; unit < units; ++unit) {
    Sum strands[together];
#pragma unroll
    for (Sum& strand : strands) strand = op.zero();
#pragma unroll 1
    for (int i = unit * together; i < length; i += strands_per_chunk) {
      const int left = length - i;
      Held<typename Op::Element, false> values[together / 4] = {};
      load_singly(op, values, [&, at = start + i * op.strides.step](const auto* from, auto& quads) {
        from += at;
        if (left >= together) {
#pragma unroll
          for (int k = 0; k < together; ++k) quads[k / 4].at[k % 4] = from[k * op.strides.step];
          return;
        }
#pragma unroll
        for (int k = 0; k < together - 1; ++k, from = stepped(from, op.strides.step)) {
          if (k < left) quads[k / 4].at[k % 4] = *from;
        }
      });
      if (i == 0 && has_origins(op)) context = find_row(op, outer, inner);
      const auto weights = op.weights(outer, i);
      const auto add = [&](int k) {
        strands[k] = op.add(strands[k], values[k / 4].at[k % 4], context, weights[k]);
      };
      if (left >= together) {
#pragma unroll
        for (int k = 0; k < together; ++k) add(k);
      } else {
#pragma unroll
        for (int k = 0; k < together - 1; ++k) {
          if (k >= left) break;
          add(k);
        }
      }
    }
    // As SumTree. The last unit gathers all that is left.
    sum = sum_registers(op, strands);
#pragma unroll 1
    for (int carry = unit + 1 < units ? unit : (1 << depth) - 1; (carry & 1) != 0; carry >>= 1)
      sum = op.merge(earlier[--depth], sum);
    if (unit + 1 < units) earlier[depth++] = sum;
  }
  op.finish(outer, inner, context, sum);
}

template <class Op>
constexpr bool has_lone_kernel =
    !Rewriting<Op> && !weighted<Op> && sizeof(typename Op::Sum) <= 16 &&
    (sizeof(typename Op::Sum) <= 8 ||
     !std::is_integral_v<typename Op::Element>)&&sizeof(typename Op::Element) <= 8;

/// Whether the other kernels would be slower. `packed` says if they could move four elements at a time.
template <class Op>
bool suits_lone_threads(const DeviceProperties& device, const RowSet& rows, const Op& op, bool packed) {
  if (rows.relay != Relay::none || rows.length <= 4 || rows.length > chunk_length) return false;
  const bool narrow = stored_bytes(op) < 4;
  if (!side_by_side(op.strides, rows.inner))
    return rows.length <= (packed ? strand_length : narrow ? 32 : stored_bytes(op) == 4 ? 16 : strand_length);
  const bool many = rows.count_in_all_layers() >= 512 * device.multiprocessors;
  if (rows.length <= strands_per_chunk) return many && narrow && !(packed && rows.inner >= warp_size);
  return many && rows.inner >= warp_size && (!packed || rows.length <= 3 * strands_per_chunk);
}

template <class Op>
void reduce_lone(Executor& executor, const RowSet& rows, const Op& op) {
  const Grid grid{
      .blocks = ceil_div(rows.count(), lone_threads),
      .threads = lone_threads,
      .cost = reduction_cost<Op>(executor.gpu().properties(), lone_threads * (rows.length + strand_length)),
      .early = true};
  launch_layers(executor, rows, lone_kernel<Op>, grid, op, rows);
}

}  // namespace twinkern::gpu

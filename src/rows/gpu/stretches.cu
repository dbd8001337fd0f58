/// Lines between many break points, in one launch. A warp takes a stretch of a row, and reads it again from
/// the cache if it is longer than a chunk.
#include "reduce/gpu/along.cuh"
#include "rows/kernels.hpp"
#include "rows/trends.hpp"

namespace twinkern::jobs::rows {
namespace {

using namespace gpu;

constexpr int warps = 4;

template <class Op>
__global__ void __launch_bounds__(warps* warp_size, resident_blocks<Op>(warps* warp_size, 40))
    stretches_kernel(Index first_block, Op op, RowSet rows, const Index* bounds, Index count) {
  const Index number = (first_block + blockIdx.x) * warps + warp_index();
  if (number >= rows.count() * count) return;
  const Division place = divide(number, rows.across ? rows.count() : count);
  const Index stretch = rows.across ? place.quotient : place.remainder;
  const RowPosition row = locate(rows.across ? place.remainder : place.quotient, rows.inner);
  const Index first = bounds[2 * stretch];
  const Index length = bounds[2 * stretch + 1] - first;
  op.data += first * op.strides.step;
  op.out += first * op.out_strides.step;
  op.length = length;
  op.count = Divisor::of(static_cast<double>(length));
  op.squared_positions = Op::squared_positions_of(op.count.value);

  op.origins = {op.data + op.strides.offset(row.outer, row.inner), {}};
  const auto origin = op.row(0, 0);

  const int chunks = static_cast<int>(ceil_div(length, chunk_length));
  ChunkShare<Op, false> share;
  auto total = op.zero();
#pragma unroll 1
  for (int chunk = 0; chunk < chunks; ++chunk) {
    share.load(op, row, chunk, length);
    const auto sum = share.sum(op, row, origin);
    if (chunks == 1 || lane_index() == chunk) total = sum;
  }
  if (chunks > 1) total = sum_lanes(op, total, warp_size);
  const auto fit = op.fit(origin, total);
#pragma unroll 1
  for (int chunk = chunks - 1; chunk >= 0; --chunk) {
    if (chunk < chunks - 1) share.load(op, row, chunk, length);
    share.rewrite(op, row, fit);
  }
}

}  // namespace

template <class Op>
void remove_lines_on_gpu(Executor& executor, const RowSet& rows, const Op& op, const Index* bounds,
                         Index count) {
  const Grid grid{ceil_div(rows.count() * count, warps), warps * warp_size,
                  reduction_cost<Op>(executor.gpu().properties(),
                                     warps * max<Index>(2 * rows.length / count, chunk_length))};
  launch(executor.gpu(), stretches_kernel<Op>, grid, op, rows, bounds, count);
}

#define TWINKERN_STRETCHES(...) \
  template void remove_lines_on_gpu(Executor&, const RowSet&, const __VA_ARGS__&, const Index*, Index)

TWINKERN_STRETCHES(LineRemoval<std::uint8_t>);
TWINKERN_STRETCHES(LineRemoval<std::uint16_t>);
TWINKERN_STRETCHES(LineRemoval<std::uint32_t>);
TWINKERN_STRETCHES(LineRemoval<Float16>);
TWINKERN_STRETCHES(LineRemoval<BFloat16>);
TWINKERN_STRETCHES(LineRemoval<float>);
TWINKERN_STRETCHES(OverflowSafe<LineRemoval<double>>);

}  // namespace twinkern::jobs::rows

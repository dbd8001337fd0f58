/// Lines between many break points, in one launch. A warp takes a stretch of a row, and reads it again from
/// the cache if it is longer than a chunk.
#include "reduce/gpu/along.cuh"
#include "rows/gpu/listed.cuh"
#include "rows/trends.hpp"

namespace twinkern::jobs::rows {
namespace {

using namespace gpu;

constexpr int threads = listed_warps * warp_size;

template <class Op>
__global__ void __launch_bounds__(threads, resident_blocks<Op>(threads, 40))
    stretches_kernel(Index first_block, Op op, RowSet rows, Listed listed) {
  const WarpStretch stretch(first_block, rows, listed);
  const auto [row, first, length] = stretch;
  if (length == 0) return;
  stretch.prefetch_ahead(rows, op.data, op.strides, sizeof(*op.data));
  op.data += first * op.strides.step;
  op.out += first * op.out_strides.step;
  op.length = length;
  op.count = Divisor::of(static_cast<double>(length));
  op.squared_positions = Op::squared_positions_of(op.count.value);

  const auto* samples = op.data + op.strides.offset(row.outer, row.inner);
  if constexpr (requires { op.sloped; })
    samples += op.strides.step *
               stretch.first_present([&](int i) { return op.missing(samples[i * op.strides.step]); });
  op.origins = {samples, {}};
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
void remove_lines_on_gpu(Executor& executor, const RowSet& rows, const Op& op, const Listed& listed) {
  const Index length =
      std::clamp<Index>(2 * rows.length / listed.count, chunk_length, 2 * longest_listed_stretch);
  const Grid grid{ceil_div(rows.count() * listed.count, listed_warps), threads,
                  reduction_cost<Op>(executor.gpu().properties(), listed_warps * length)};
  launch(executor.gpu(), stretches_kernel<Op>, grid, op, rows, listed);
}

#define TWINKERN_STRETCHES(...) \
  template void remove_lines_on_gpu(Executor&, const RowSet&, const __VA_ARGS__&, const Listed&)

TWINKERN_STRETCHES(LineRemoval<std::uint16_t>);
TWINKERN_STRETCHES(LineRemoval<std::uint64_t>);
TWINKERN_STRETCHES(LineRemoval<float>);
TWINKERN_STRETCHES(LineRemoval<Complex<float>>);
TWINKERN_STRETCHES(OverflowSafe<LineRemoval<double>>);
TWINKERN_STRETCHES(OverflowSafe<LineRemoval<Complex<double>>>);
TWINKERN_STRETCHES(GappedRemoval<float>);
TWINKERN_STRETCHES(GappedRemoval<Complex<float>>);
TWINKERN_STRETCHES(OverflowSafe<GappedRemoval<double>>);
TWINKERN_STRETCHES(OverflowSafe<GappedRemoval<Complex<double>>>);

}  // namespace twinkern::jobs::rows

/// What the kernels that follow reduce/ordered_sum.hpp share.
#pragma once

#include <bit>

#include "exec/executor.hpp"
#include "gpu/launch.cuh"
#include "reduce/gpu/loading.cuh"

namespace twinkern::gpu {

/// Rows that one block (or cluster) covers take the single phase `whole`. Longer ones are cut into segments:
/// `partial` sums those, merge_segments finishes the rows, and `rewrite` reads them again if they are
/// rewritten.
enum class Phase { whole, partial, rewrite };

template <class Op>
struct Segments {
  using Operation = Op;

  Phase phase = Phase::whole;
  Index count = 1;
  Index blocks = 0;
  typename Op::Sum* partials = nullptr;  ///< [row][segment]
  typename FitOf<Op>::Type* fits = nullptr;

  /// The second reading goes backwards, to begin with what is still in the L2 cache.
  __device__ __forceinline__ Index block(Index first_block) const {
    const Index number = first_block + blockIdx.x;
    return Rewriting<Op> && phase == Phase::rewrite ? blocks - 1 - number : number;
  }
};

/// Blocks per multiprocessor that leave a thread registers for its 32 elements and its sums, and `others`.
template <class Op, class Stored = typename Op::Element>
constexpr int resident_blocks(int threads, int others) {
  constexpr int held = 8 * max<int>(sizeof(Stored), 4) + sizeof(typename Op::Sum);
  return max(65536 / threads / static_cast<int>(round_up(held + others, 8)), 1);
}

/// How far ahead rows are prefetched. Worth five points of bandwidth on rows of 4,096 (H200, float32). At 24
/// MiB the L2 cache starts to lose them.
constexpr Index prefetched_bytes = 6 << 20;

/// Starts moving a run of elements into the L2 cache, on cards that can do so in one instruction.
template <class T>
__device__ __forceinline__ void prefetch([[maybe_unused]] const T* first, [[maybe_unused]] int count) {
#if __CUDA_ARCH__ >= 900
  const auto address = reinterpret_cast<std::uintptr_t>(first);
  const auto skipped = static_cast<int>(-address % 16);
  const int bytes = (count * static_cast<int>(sizeof(T)) - skipped) & -16;
  if (bytes > 0)
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address + skipped), "r"(bytes));
#endif
}

template <class T>
bool quad_aligned(const T* data, Index stride, Index other_stride) {
  return reinterpret_cast<std::uintptr_t>(data) % alignof(Quad<T>) == 0 && stride % 4 == 0 &&
         other_stride % 4 == 0;
}

/// The same for `stride` and the outer and layer strides.
template <class T>
bool quad_aligned(const T* data, Index stride, const RowStrides& strides) {
  return quad_aligned(data, stride, strides.outer) && strides.layer % 4 == 0;
}

/// Runs a kernel of these rows over all their layers.
template <class Kernel, class... Arguments>
void launch_layers(Executor& executor, const RowSet& rows, Kernel kernel, Grid grid,
                   const Arguments&... arguments) {
  grid.layers = rows.layers;
  launch(executor.gpu(), kernel, grid, arguments...);
}

/// Bytes that one element moves.
template <class Op>
constexpr double element_traffic() {
  if constexpr (Rewriting<Op>) return sizeof(typename Op::Element) + sizeof(typename Op::Rewritten);
  return sizeof(typename Op::Element);
}

template <class Op>
BlockCost reduction_cost(const DeviceProperties& device, Index elements) {
  const auto count = static_cast<double>(elements);
  const double cycles = sizeof(typename Op::Sum) == 4 ? arithmetic_cycles<float>(device, 4 * count)
                                                      : arithmetic_cycles<double>(device, 4 * count);
  return {count * element_traffic<Op>(), cycles};
}

/// The tree over each aligned group of `width` lanes, a power of two. Every lane gets its group's sum.
template <class Op>
__device__ __forceinline__ typename Op::Sum sum_lanes(const Op& op, typename Op::Sum sum, int width,
                                                      int from = 1) {
#pragma unroll
  for (int mask = from; mask < warp_size; mask *= 2) {
    if (mask < width) sum = op.merge(sum, shuffle_xor(sum, mask));
  }
  return sum;
}

/// One level of two trees at once: lanes without the bit `mask` go on with tree `a`, and the others with `b`.
template <class Op>
__device__ __forceinline__ typename Op::Sum trade(const Op& op, typename Op::Sum a, typename Op::Sum b,
                                                  int mask) {
  const auto first_tree = a;
  if ((lane_index() & mask) != 0) {
    a = b;
    b = first_tree;
  }
  return op.merge(a, shuffle_xor(b, mask));
}

/// The trees over the warp of `Count` sums, a power of two. Lane i gets that of sum i mod Count.
template <class Op, int Count>
__device__ __forceinline__ typename Op::Sum sum_trees(const Op& op, typename Op::Sum (&sums)[Count]) {
#pragma unroll
  for (int mask = 1; mask < Count; mask *= 2) {
#pragma unroll
    for (int i = 0; i < Count; i += 2 * mask) sums[i] = trade(op, sums[i], sums[i + mask], mask);
  }
  return sum_lanes(op, sums[0], warp_size, Count);
}

template <class Op, int Count>
__device__ __forceinline__ typename Op::Sum sum_registers(const Op& op, typename Op::Sum (&sums)[Count]) {
#pragma unroll
  for (int step = 1; step < Count; step *= 2) {
#pragma unroll
    for (int i = 0; i < Count; i += 2 * step) sums[i] = op.merge(sums[i], sums[i + step]);
  }
  return sums[0];
}

/// The tree over the `count` warps from `first` on, whose sums meet in `exchange`. Every lane gets the sum.
template <class Op>
__device__ __forceinline__ typename Op::Sum sum_warps(const Op& op, typename Op::Sum sum, int first,
                                                      int count, typename Op::Sum* exchange) {
  if (lane_index() == 0) exchange[warp_index()] = sum;
  __syncthreads();
  const int width = 1 << (32 - __clz(count - 1));
  const int which = lane_index() & (width - 1);
  return sum_lanes(op, which < count ? exchange[first + which] : op.zero(), width);
}

struct RowPosition {
  Index outer, inner;
};

__device__ __forceinline__ RowPosition locate(Index row, Index inner_count) {
  const auto [outer, inner] = divide(row, inner_count);
  return {outer, inner};
}

/// An operation that skips NaNs. It finds the origins of rows of up to 128 elements itself.
template <class Op>
concept Searching = requires(const Op& op) {
  op.searches();
};

/// `op.row` for the kernels that take such rows.
template <class Op>
__device__ __forceinline__ typename Op::Row find_row(const Op& op, Index outer, Index inner) {
  if constexpr (Searching<Op>) {
    if (op.searches()) return op.row_after_gaps(outer, inner);
  }
  return op.row(outer, inner);
}

constexpr int merge_threads = 256;
constexpr int merge_run = 8;

/// `width` threads merge up to `merge_run` partial sums each. Where that covers a row they finish it;
/// otherwise they leave a shorter row of partial sums in `merged`.
template <class Op>
__global__ void __launch_bounds__(merge_threads)
    merge_kernel(Index first_block, Op op, RowSet rows, Segments<Op> segments, int width, Index merged_count,
                 typename Op::Sum* merged) {
  using Sum = typename Op::Sum;
  __shared__ Sum exchange[merge_threads / warp_size];
  follow_previous();
  const Index group = ((first_block + blockIdx.x) * merge_threads + thread_index()) / width;
  const int member = thread_index() % width;
  const Index row = group / merged_count;
  const Index first = (group % merged_count * width + member) * merge_run;
  const bool live = row < rows.count();
  const Index number = rows.number(row);
  Sum sums[merge_run];
#pragma unroll
  for (int i = 0; i < merge_run; ++i) {
    sums[i] = live && first + i < segments.count ? segments.partials[number * segments.count + first + i]
                                                 : op.zero();
  }
  Sum sum = sum_lanes(op, sum_registers(op, sums), width);
  if (width > warp_size)
    sum = sum_warps(op, sum, (thread_index() - member) / warp_size, width / warp_size, exchange);
  if (!live || member != 0) return;
  if (merged != nullptr) {
    merged[rows.number(0) * merged_count + group] = sum;
    return;
  }
  const auto [outer, inner] = locate(row, rows.inner);
  const auto context = op.row(outer, inner);
  op.finish(outer, inner, context, sum);
  if constexpr (Rewriting<Op>) segments.fits[number] = op.fit(context, sum);
}

template <class Op>
void merge_segments(Executor& executor, const RowSet& rows, const Op& op, const Segments<Op>& segments) {
  using Sum = typename Op::Sum;
  const int width =
      static_cast<int>(min<Index>(power_of_two_above(ceil_div(segments.count, merge_run)), merge_threads));
  Segments<Op> rest = segments;
  rest.count = ceil_div(segments.count, width * merge_run);
  const auto merged =
      rest.count > 1 ? executor.scratch<Sum>(rows.count_in_all_layers() * rest.count) : Scratch<Sum>();
  rest.partials =
      rest.count == 1 && rows.relay == Relay::keep ? static_cast<Sum*>(rows.relayed) : merged.get();
  const Grid grid{.blocks = ceil_div(rows.count() * rest.count * width, merge_threads),
                  .threads = merge_threads,
                  .cost = {4.0 * merge_threads * merge_run * sizeof(Sum)},
                  .early = true};
  launch_layers(executor, rows, merge_kernel<Op>, grid, op, rows, segments, width, rest.count, rest.partials);
  if (rest.count > 1) merge_segments(executor, rows, op, rest);
}

/// Calls `sum(Segments)` for the partial sums, finishes the rows, and calls `rewrite(Segments)` if they are
/// rewritten.
template <class Op, class SumSegments, class Rewrite>
void sum_in_segments(Executor& executor, const RowSet& rows, const Op& op, Index count,
                     const SumSegments& sum, const Rewrite& rewrite) {
  using Fit = typename FitOf<Op>::Type;
  // One allocation, since each costs a small call a tenth of its time.
  const Index fit_bytes = Rewriting<Op> ? round_up(rows.count_in_all_layers() * Index{sizeof(Fit)}, 256) : 0;
  const auto scratch = executor.scratch<char>(fit_bytes + rows.count_in_all_layers() * count *
                                                              Index{sizeof(typename Op::Sum)});
  Segments<Op> segments{Phase::partial, count, 0,
                        reinterpret_cast<typename Op::Sum*>(scratch.get() + fit_bytes),
                        reinterpret_cast<Fit*>(scratch.get())};
  {
    const Executor::Stage stage(executor, 0, Rewriting<Op> ? 2 : 1);
    Segments<Op> summed = segments;
    if (rows.relay == Relay::give) {
      summed.count = 1;
      summed.partials = static_cast<typename Op::Sum*>(rows.relayed);
    } else {
      sum(segments);
    }
    merge_segments(executor, rows, op, summed);
  }
  if (rows.relay == Relay::keep) return;
  const Executor::Stage stage(executor, 1, 2);
  segments.phase = Phase::rewrite;
  if constexpr (Rewriting<Op>) rewrite(segments);
}

}  // namespace twinkern::gpu

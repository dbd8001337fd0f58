/// Rows whose own elements are neighbours in memory, or closer together than the rows are.
///
/// A warp sums a chunk, with four strands in each thread and all 32 of a thread's loads in flight together.
/// Aligned rows are `packed`: a thread's strands are neighbours and move 16 bytes at a time. In other rows
/// they are 32 apart, so that single loads and stores still coalesce. A row that is rewritten stays in the
/// registers of a block, or of a cluster of blocks, between being summed and being written.
#pragma once

#include "reduce/gpu/common.cuh"

namespace twinkern::gpu {

constexpr int block_warps = 8;
constexpr int most_row_warps = 16;

struct AlongLayout {
  int rows_per_block = 1;
  int warps_per_row = 1;
  int chunks_per_warp = 1;
  int rows_ahead = 0;  ///< To prefetch.
  Index row_groups = 1;
  unsigned per_row_reciprocal = 0;  ///< 2^16 / warps_per_row, rounded up.
};

/// One thread's share of a chunk.
template <class Op, bool Packed, class Stored = typename Op::Element>
struct ChunkShare {
  using Sum = typename Op::Sum;
  using Values = Four<Op, Packed, Stored>;

  static __device__ __forceinline__ constexpr int offset(int j, int k) {
    return j * strands_per_chunk + k * (Packed ? 1 : warp_size);
  }
  __device__ __forceinline__ bool has(int j, int k) const { return offset(j, Packed ? 0 : k) < remaining; }

  __device__ __forceinline__ void load(const Op& op, RowPosition row, Index chunk, Index length) {
    first = chunk * chunk_length + lane_index() * (Packed ? 4 : 1);
    remaining = static_cast<int>(max<Index>(min<Index>(length - first, chunk_length), 0));
    const Index start = op.strides.offset(row.outer, row.inner) + first * (Packed ? 1 : op.strides.step);
#pragma unroll
    for (int j = 0; j < strand_length; ++j) {
      values[j] = {};
      if constexpr (Packed) {
        if (has(j, 0))
          values[j] = load_streaming<Stored, Values>(stored_data<Stored>(op) + start + offset(j, 0));
      }
    }
    if constexpr (!Packed) {
      load_singly(op, values, [&](const auto* from, auto& quads) {
        from += start;
        // Not `has`, whose 32 answers the compiler would work out ahead for all branches, and spill.
        int count = (remaining + warp_size - 1) / warp_size;
        // Elements that stay until they are rewritten leave no registers for a second form of the loop.
        if (!Rewriting<Op> && op.strides.step == 1) {
          asm volatile("" : "+r"(count));
#pragma unroll
          for (int i = 0; i < 4 * strand_length; ++i) {
            if (i < count) quads[i / 4].at[i % 4] = from[i * warp_size];
          }
        } else {
          asm volatile("" : "+r"(count));
#pragma unroll
          for (int i = 0; i < 4 * strand_length; ++i, from = stepped(from, warp_size * op.strides.step)) {
            if (i < count) quads[i / 4].at[i % 4] = *from;
          }
        }
      });
    }
  }

  /// The whole chunk's sum, in every lane.
  __device__ __forceinline__ Sum sum(const Op& op, RowPosition row, typename Op::Row context) const {
    const auto weights = op.weights(row.outer, first);
    // A branch for every four elements, unless the elements must stay in the registers too.
    constexpr bool in_fours = !weighted<Op> && (Packed || !Rewriting<Op>);
    Sum sums[4] = {op.zero(), op.zero(), op.zero(), op.zero()};
#pragma unroll
    for (int j = 0; j < strand_length; ++j) {
      if constexpr (weighted<Op>) {
        // Absent elements and weights are zero. With no branch between them, all loads are in flight
        // together.
        Held<typename Op::Element, Packed> quad = {};
        if (Packed && has(j, 0)) quad = *reinterpret_cast<const decltype(quad)*>(weights + offset(j, 0));
#pragma unroll
        for (int k = 0; k < 4; ++k) {
          if (!Packed && has(j, k)) quad.at[k] = weights[offset(j, k)];
        }
#pragma unroll
        for (int k = 0; k < 4; ++k) sums[k] = op.add(sums[k], values[j].at[k], context, quad.at[k]);
      } else {
        // Branching here also keeps the compiler from converting all 32 elements before it adds the first.
        if (in_fours && !has(j, 3)) break;
#pragma unroll
        for (int k = 0; k < 4; ++k) {
          if (in_fours || has(j, k))
            sums[k] = op.add(sums[k], one_of(op, values[j], k), context, weights[offset(j, k)]);
        }
      }
    }
    // Four elements that the row's end cuts short are read again, since registers cannot be indexed.
    if (const int j = (remaining - 1) / strands_per_chunk; !Packed && in_fours && has(j, 0) && !has(j, 3)) {
      const Index start = op.strides.offset(row.outer, row.inner) + first * op.strides.step;
#pragma unroll
      for (int k = 0; k < 3; ++k) {
        if (!has(j, k)) continue;
        const auto value = element_of(op, start + offset(j, k) * op.strides.step);
        sums[k] = op.add(sums[k], value, context, weights[offset(j, k)]);
      }
    }
    if constexpr (Packed) return sum_lanes(op, sum_registers(op, sums), warp_size);

    // Four trees of 32 strands. Over the first two levels lanes trade sums until each carries one tree alone.
    const Sum mine = trade(op, trade(op, sums[0], sums[1], 1), trade(op, sums[2], sums[3], 1), 2);
    return sum_lanes(op, sum_lanes(op, mine, warp_size, 4), 4);
  }

  template <class Fit>
  __device__ __forceinline__ void rewrite(const Op& op, RowPosition row, const Fit fit) {
    const auto weights = op.weights(row.outer, first);
    auto* to =
        op.out + op.out_strides.offset(row.outer, row.inner) + first * (Packed ? 1 : op.out_strides.step);
#pragma unroll
    for (int j = 0; j < strand_length; ++j) {
      forget_derived(values[j]);
      Quad<typename Op::Rewritten> quad;
#pragma unroll
      for (int k = 0; k < 4; ++k)
        quad.at[k] = op.rewrite(one_of(op, values[j], k), fit, weights[offset(j, k)]);
      if constexpr (Packed) {
        if (has(j, 0)) store_streaming(to + offset(j, 0), quad);
      } else {
#pragma unroll
        for (int k = 0; k < 4; ++k, to = stepped(to, warp_size * op.out_strides.step)) {
          if (has(j, k)) *to = quad.at[k];
        }
      }
    }
  }

  Index first;
  int remaining;
  Values values[strand_length];
};

/// The tree over a cluster's blocks. The caller must call leave_cluster before it returns.
template <class Op>
__device__ __forceinline__ typename Op::Sum sum_cluster(const Op& op, typename Op::Sum sum, int blocks) {
#if __CUDA_ARCH__ >= 900
  __shared__ typename Op::Sum mine;
  if (thread_index() == 0) mine = sum;
  __cluster_barrier_arrive();
  __cluster_barrier_wait();
  const int rank = lane_index() % 16;
  sum = rank < blocks ? *static_cast<typename Op::Sum*>(__cluster_map_shared_rank(&mine, rank)) : op.zero();
  sum = sum_lanes(op, sum, 16);
  __cluster_barrier_arrive();
#endif
  return sum;
}

/// A block's shared memory must outlive the other blocks' reads of it.
__device__ __forceinline__ void leave_cluster() {
#if __CUDA_ARCH__ >= 900
  __cluster_barrier_wait();
#endif
}

/// A warp's place in the grid.
template <class Op>
struct WarpShare {
  __device__ __forceinline__ WarpShare(const RowSet& rows, const AlongLayout& layout, Index segment_count,
                                       Index block) {
    // Blocks that run together share weights, or a row.
    const auto [slow, fast] = locate(block, weighted<Op> ? layout.row_groups : segment_count);
    const int row_in_block = static_cast<int>(warp_index() * layout.per_row_reciprocal >> 16);
    segment = weighted<Op> ? slow : fast;
    part = warp_index() - row_in_block * layout.warps_per_row;
    number = (weighted<Op> ? fast : slow) * layout.rows_per_block + row_in_block;
    length = number < rows.count() ? rows.length : 0;
    row = locate(length > 0 ? number : 0, rows.inner);
    first_chunk = (segment * layout.warps_per_row + part) * layout.chunks_per_warp;
  }

  __device__ __forceinline__ bool leads() const { return length > 0 && part == 0 && lane_index() == 0; }

  /// Prefetches this warp's part of a later row, so that the loads overlap with computing and writing.
  __device__ __forceinline__ void prefetch_ahead(const Op& op, const RowSet& rows,
                                                 const AlongLayout& layout) const {
    const Index first = first_chunk * chunk_length;
    if (layout.rows_ahead == 0 || lane_index() != 0 || row.inner + layout.rows_ahead >= rows.inner ||
        first >= length)
      return;
    prefetch(address_of(op, op.strides.offset(row.outer, row.inner + layout.rows_ahead) + first),
             static_cast<int>(min<Index>(length - first, layout.chunks_per_warp * chunk_length)) *
                 stored_bytes(op));
  }

  Index segment, number, first_chunk;
  Index length;  ///< 0 for a warp beyond the last row.
  int part;
  RowPosition row;
};

/// Registers for a thread beyond its elements and its sum. With 24, three blocks of counted sums just fit.
template <class Op, bool Packed>
constexpr int spare_registers = weighted<Op>                               ? (Packed ? 28 : 44)
                                : Packed && sizeof(typename Op::Sum) == 24 ? 24
                                                                           : 32;

/// Sums whole rows or segments of them.
template <class Op, bool Packed, class Stored>
__global__ void __launch_bounds__(block_warps* warp_size,
                                  resident_blocks<Op, Stored>(block_warps* warp_size,
                                                              spare_registers<Op, Packed>))
    along_kernel(Index first_block, Op op, RowSet rows, AlongLayout layout, Segments<Op> segments) {
  using Sum = typename Op::Sum;
  __shared__ Sum exchange[block_warps];
  follow_previous();
  const WarpShare<Op> warp(rows, layout, segments.count, first_block + blockIdx.x);
  warp.prefetch_ahead(op, rows, layout);
  const auto context = op.row(warp.row.outer, warp.row.inner);
  const int chunks = layout.chunks_per_warp;
  Sum sum = op.zero();
#pragma unroll 1
  for (int chunk = 0; chunk < chunks; ++chunk) {
    ChunkShare<Op, Packed, Stored> share;
    share.load(op, warp.row, warp.first_chunk + chunk, warp.length);
    const Sum of_chunk = share.sum(op, warp.row, context);
    if ((lane_index() & (chunks - 1)) == chunk) sum = of_chunk;
  }
  sum = sum_lanes(op, sum, chunks);
  if (layout.warps_per_row > 1)
    sum = sum_warps(op, sum, warp_index() - warp.part, layout.warps_per_row, exchange);
  if (!Rewriting<Op> && !weighted<Op> && segments.phase == Phase::whole && segments.count > 1) {
    sum = sum_cluster(op, sum, static_cast<int>(segments.count));
    leave_cluster();
    if (warp.segment > 0) return;
  }
  if (!warp.leads()) return;
  if (Rewriting<Op> || segments.phase == Phase::partial) {
    segments.partials[rows.number(warp.number) * segments.count + warp.segment] = sum;
  } else {
    op.finish(warp.row.outer, warp.row.inner, context, sum);
  }
}

/// Rewrites rows, a chunk to a warp: from their fits or, if `Whole`, after summing them itself.
template <class Op, bool Packed, class Stored, bool Whole>
__global__ void __launch_bounds__(most_row_warps* warp_size,
                                  resident_blocks<Op>(most_row_warps* warp_size,
                                                      Whole&& Searching<Op> ? 40 : 16))
    rewrite_along_kernel(Index first_block, Op op, RowSet rows, AlongLayout layout, Segments<Op> segments) {
  follow_previous();
  const WarpShare<Op> warp(rows, layout, segments.count, segments.block(first_block));
  ChunkShare<Op, Packed, Stored> share;
  share.load(op, warp.row, warp.first_chunk, warp.length);
  if constexpr (Whole) {
    __shared__ typename Op::Sum exchange[most_row_warps];
    warp.prefetch_ahead(op, rows, layout);
    const auto context = warp.length > 0 ? op.row(warp.row.outer, warp.row.inner) : typename Op::Row{};
    auto sum = share.sum(op, warp.row, context);
    if (layout.warps_per_row > 1)
      sum = sum_warps(op, sum, warp_index() - warp.part, layout.warps_per_row, exchange);
    if (segments.count > 1) sum = sum_cluster(op, sum, static_cast<int>(segments.count));
    if (warp.leads() && warp.segment == 0) op.finish(warp.row.outer, warp.row.inner, context, sum);
    share.rewrite(op, warp.row, op.fit(context, sum));
    if (segments.count > 1) leave_cluster();
  } else {
    share.rewrite(op, warp.row, segments.fits[rows.number(warp.length > 0 ? warp.number : 0)]);
  }
}

/// Whether every row can be read, and written, in aligned quads.
template <class Op, class Stored = typename Op::Element>
bool packs_along(const RowSet& rows, const Op& op) {
  bool packs = rows.length % 4 == 0 && op.strides.step == 1 &&
               quad_aligned(stored_data<Stored>(op), op.strides.inner, op.strides);
  if constexpr (Rewriting<Op>) {
    packs = packs && op.out_strides.step == 1 && quad_aligned(op.out, op.out_strides.inner, op.out_strides);
  }
  return packs;
}

/// How many rows ahead of its own a warp prefetches. None where rows have gaps between them.
template <class Op>
int rows_to_prefetch(const RowSet& rows, const Op& op) {
  const bool dense = op.strides.step == 1 && op.strides.inner >= rows.length &&
                     op.strides.inner <= rows.length + rows.length / 8;
  const Index row_bytes = rows.length * stored_bytes(op);
  return dense && row_bytes <= prefetched_bytes ? static_cast<int>(prefetched_bytes / row_bytes) : 0;
}

/// Whether an operation has a kernel that keeps rows in the registers until they are rewritten.
template <class Op>
constexpr bool held_whole = true;

template <class Op, bool Packed, class Stored = typename Op::Element>
void reduce_along(Executor& executor, const RowSet& rows, const Op& op) {
  const DeviceProperties& device = executor.gpu().properties();
  const Index chunks = ceil_div(rows.length, chunk_length);
  const auto segments_of = [&](const AlongLayout& layout) {
    return ceil_div(chunks, Index{layout.warps_per_row} * layout.chunks_per_warp);
  };
  const auto run = [&](auto kernel, AlongLayout layout, Segments<Op> segments, bool clustered = false) {
    layout.row_groups = ceil_div(rows.count(), layout.rows_per_block);
    layout.per_row_reciprocal = static_cast<unsigned>(ceil_div(1 << 16, layout.warps_per_row));
    segments.count = segments_of(layout);
    segments.blocks = layout.row_groups * segments.count;
    const int warps = layout.rows_per_block * layout.warps_per_row;
    const int cluster = clustered ? static_cast<int>(segments.count) : 1;
    const Grid grid{segments.blocks,
                    warps * warp_size,
                    reduction_cost<Op>(device, Index{warps} * layout.chunks_per_warp * chunk_length),
                    0,
                    cluster,
                    cluster == 1};
    launch_layers(executor, rows, kernel, grid, op, rows, layout, segments);
  };

  if constexpr (Rewriting<Op> && held_whole<Op>) {
    auto* kernel = rewrite_along_kernel<Op, Packed, Stored, true>;
    const Index cluster = chunks > most_row_warps && chunks <= 16 * most_row_warps
                              ? largest_cluster(executor.gpu(), kernel, most_row_warps * warp_size)
                              : 1;
    if (chunks <= cluster * most_row_warps && rows.relay == Relay::none) {
      const int warps =
          static_cast<int>(min<Index>(chunks, chunks > cluster * block_warps ? most_row_warps : block_warps));
      return run(kernel, {max(2 / warps, 1), warps, 1, rows_to_prefetch(rows, op)}, {}, true);
    }
  }

  if constexpr (!Rewriting<Op> && !weighted<Op>) {
    // A few long rows take one launch rather than two if each has a cluster, of a size that all cards allow.
    constexpr int cluster_warps = 8 * block_warps;
    if (chunks > 4 * block_warps && chunks * max(stored_bytes(op), 4) <= 64 * cluster_warps &&
        rows.relay == Relay::none && rows.count_in_all_layers() * 8 <= device.multiprocessors &&
        device.clusters && compiled_for_hopper(executor.gpu(), along_kernel<Op, Packed, Stored>)) {
      const auto per_warp = static_cast<int>(power_of_two_above(ceil_div(chunks, cluster_warps)));
      return run(along_kernel<Op, Packed, Stored>, {1, block_warps, per_warp}, {}, true);
    }
  }

  // A warp takes several chunks, which spreads the cost of starting it, as far as that leaves many blocks.
  const Index chunks_per_slot =
      rows.count_in_all_layers() * chunks / (Index{device.multiprocessors} * block_warps * 32);
  AlongLayout layout{1, block_warps, static_cast<int>(min<Index>(power_of_two_below(chunks_per_slot), 8))};
  // On a small problem one launch rather than two is worth a few long blocks.
  const bool small = rows.count_in_all_layers() * chunks <= 80 * device.multiprocessors;
  if (chunks <= (small ? 16 : 4) * block_warps) {
    layout.chunks_per_warp = static_cast<int>(
        std::clamp<Index>(layout.chunks_per_warp, power_of_two_above(ceil_div(chunks, block_warps)),
                          power_of_two_above(chunks)));
    layout.warps_per_row = static_cast<int>(ceil_div(chunks, layout.chunks_per_warp));
    layout.rows_per_block = max((weighted<Op> ? block_warps : 4) / layout.warps_per_row, 1);
    // These warps have too few loads in flight to hide the latency, so they prefetch.
    if (weighted<Op> && sizeof(typename Op::Element) < 4 ? layout.chunks_per_warp == 1
                                                         : chunks == 1 && stored_bytes(op) > 4)
      layout.rows_ahead = rows_to_prefetch(rows, op);
  } else if (weighted<Op>) {
    // Weights this long do not stay in the L1 cache unless a block's warps use them at the same time.
    layout.rows_per_block = static_cast<int>(min<Index>(rows.count(), block_warps));
    layout.warps_per_row = static_cast<int>(power_of_two_below(block_warps / layout.rows_per_block));
  }
  const auto sum = [&](const Segments<Op>& segments) {
    run(along_kernel<Op, Packed, Stored>, layout, segments);
  };
  if (!Rewriting<Op> && segments_of(layout) == 1 && rows.relay == Relay::none) return sum({});
  sum_in_segments(executor, rows, op, segments_of(layout), sum, [&](auto segments) {
    run(rewrite_along_kernel<typename decltype(segments)::Operation, Packed, Stored, false>, {1, block_warps},
        segments);
  });
}

}  // namespace twinkern::gpu

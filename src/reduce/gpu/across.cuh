/// Rows that lie side by side in memory: the columns of a C-ordered matrix, or interleaved channels.
///
/// A thread takes four columns and, at a time, eight elements of each: one strand or, if the rows are
/// `shallow` (128 elements or fewer), eight whole strands. That is a unit. The units of a block meet in
/// shared memory, where their tree is summed. Aligned columns are `packed`, four neighbours in a thread;
/// otherwise a thread's columns are a tile's width apart, so that single loads coalesce.
#pragma once

#include "reduce/gpu/common.cuh"

namespace twinkern::gpu {

/// A block is `breadth` threads across and `height` down, and covers `height * rounds` units. Across, it
/// spans tiles of `tile_threads` threads, each within one outer position. All are powers of two.
struct AcrossLayout {
  int tile_threads, breadth, height, rounds;
  Index tiles_per_outer, column_blocks, segments;

  int threads() const { return breadth * height; }
  int units() const { return height * rounds; }
};

/// A thread's place in its block, and its four columns.
template <class Op, bool Packed, bool Shallow, class Stored = typename Op::Element>
struct ColumnShare {
  using Sum = typename Op::Sum;
  using Values = Four<Op, Packed, Stored>;
  static constexpr int gap = Shallow ? 1 : strands_per_chunk;

  struct Unit {
    Index first;
    int remaining;
    Values values[strand_length];

    __device__ __forceinline__ bool has(int j) const { return j * gap < remaining; }
  };

  __device__ __forceinline__ ColumnShare(const Op& of, const RowSet& set, const AcrossLayout& shape,
                                         Index block)
      : op(of), rows(set), layout(shape) {
    tile_log2 = __ffs(layout.tile_threads) - 1;
    const RowPosition place = locate(block, layout.column_blocks);
    segment = place.outer;
    first_tile = place.inner * (layout.breadth >> tile_log2);
    const int across = thread_index() & (layout.breadth - 1);
    const int in_tile = across & (layout.tile_threads - 1);
    down = thread_index() >> (__ffs(layout.breadth) - 1);
    spacing = Packed ? 1 : layout.tile_threads;
    column = Packed ? 4 * across : 4 * (across - in_tile) + in_tile;
    row = row_of(column);
    columns_left = static_cast<int>(min<Index>(rows.inner - row.inner, 1 << 20));
  }

  /// Which row of the set a column of the block is; `inner` is past the end if it is none.
  __device__ __forceinline__ RowPosition row_of(int block_column) const {
    const auto [outer, place] =
        locate(first_tile + (block_column >> (tile_log2 + 2)), layout.tiles_per_outer);
    if (outer >= rows.outer) return {0, rows.inner};
    return {outer, (place << (tile_log2 + 2)) + (block_column & (4 * layout.tile_threads - 1))};
  }

  __device__ __forceinline__ bool has(int k) const { return (Packed ? 0 : k * spacing) < columns_left; }
  __device__ __forceinline__ Index inner(int k) const { return row.inner + k * spacing; }
  /// Reading the last column again costs less than a branch, behind which each load would wait for the one
  /// before.
  __device__ __forceinline__ Index valid_inner(int k) const { return min(inner(k), rows.inner - 1); }

  __device__ __forceinline__ Unit load(int round) const {
    const Index number = (segment * layout.rounds + round) * layout.height + down;
    Unit unit{Shallow ? number * strand_length : (number >> 7) * chunk_length + (number & 127), 0, {}};
    if (has(0))
      unit.remaining = static_cast<int>(max<Index>(min<Index>(rows.length - unit.first, chunk_length), 0));
    const Index start = op.strides.offset(row.outer, row.inner) + unit.first * op.strides.step;
    if constexpr (Packed) {
      const auto* at = stored_data<Stored>(op) + start;
#pragma unroll
      for (int j = 0; j < strand_length; ++j, at += gap * op.strides.step) {
        if (unit.has(j)) unit.values[j] = load_streaming<Stored, Values>(at);
      }
    } else {
      load_singly(op, unit.values, [&](const auto* data, auto& quads) {
#pragma unroll
        for (int k = 0; k < 4; ++k) {
          const auto* at = data + start + (has(k) ? k * spacing * op.strides.inner : 0);
#pragma unroll
          for (int j = 0; j < strand_length; ++j, at += gap * op.strides.step) {
            if (unit.has(j)) quads[j].at[k] = *at;
          }
        }
      });
    }
    // Or the compiler waits for the first loads before it issues the last.
    if (Shallow) __syncwarp();
    return unit;
  }

  __device__ __forceinline__ void sum(const Unit& unit, const typename Op::Row (&contexts)[4],
                                      Sum (&sums)[4]) const {
    const auto source = op.weights(row.outer, unit.first);
    std::remove_cvref_t<decltype(source[0])> weights[strand_length] = {};
#pragma unroll
    for (int j = 0; j < strand_length; ++j) {
      if (!weighted<Op> || unit.has(j)) weights[j] = source[j * gap];
    }
    const auto sum_first = [&](const auto& present) {
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        Sum strands[Shallow ? strand_length : 1];
#pragma unroll
        for (int j = 0; j < strand_length; ++j) {
          Sum& strand = strands[Shallow ? j : 0];
          if (Shallow || j == 0) strand = op.zero();
          if (present(j)) strand = op.add(strand, one_of(op, unit.values[j], k), contexts[k], weights[j]);
        }
        sums[k] = sum_registers(op, strands);
      }
    };
    if (Packed && unit.has(strand_length - 1)) return sum_first([](int) { return true; });
    if constexpr (Shallow || weighted<Op>) {
      sum_first([&](int j) { return unit.has(j); });
    } else {
      // One branch for four elements, where the compiler would make one for each.
#pragma unroll
      for (Sum& sum : sums) sum = op.zero();
#pragma unroll
      for (int j = 0; j < strand_length; ++j) {
        if (!unit.has(j)) break;
#pragma unroll
        for (int k = 0; k < 4; ++k)
          sums[k] = op.add(sums[k], one_of(op, unit.values[j], k), contexts[k], weights[j]);
      }
    }
  }

  template <class Fit>
  __device__ __forceinline__ void rewrite(Unit& unit, const Fit (&fits)[4]) const {
    const auto weights = op.weights(row.outer, unit.first);
    auto* to = op.out + op.out_strides.offset(row.outer, row.inner) + unit.first * op.out_strides.step;
#pragma unroll
    for (int j = 0; j < strand_length; ++j, to += gap * op.out_strides.step) {
      if (!unit.has(j)) break;
      forget_derived(unit.values[j]);
      Quad<typename Op::Rewritten> quad;
      auto* at = to;
#pragma unroll
      for (int k = 0; k < 4; ++k, at += spacing * op.out_strides.inner) {
        quad.at[k] = op.rewrite(one_of(op, unit.values[j], k), fits[k], weights[j * gap]);
        if (!Packed && has(k)) *at = quad.at[k];
      }
      if (Packed) store_streaming(to, quad);
    }
  }

  /// Where the sums of a column of the block lie in a row of shared memory. A warp's accesses are neighbours
  /// there.
  __device__ __forceinline__ int slot(int block_column) const {
    return Packed ? (block_column & 3) * layout.breadth + (block_column >> 2) : block_column;
  }

  const Op& op;
  const RowSet& rows;
  const AcrossLayout& layout;
  int tile_log2, down, spacing, column, columns_left;
  Index segment, first_tile;
  RowPosition row;
};

/// Leaves each column's sum in the first of `count` rows of `units`. A pass does three levels of the tree.
template <class Op>
__device__ __forceinline__ void sum_units(const Op& op, typename Op::Sum* units, int count, int columns) {
  for (int step = 1; step < count; step *= 8) {
    __syncthreads();
    const int folds = max(count >> (__ffs(step) + 2), 1) * columns;
#pragma unroll 1
    for (int fold = thread_index(); fold < folds; fold += static_cast<int>(blockDim.x)) {
      auto* at = units + (fold & -columns) * 8 * step + (fold & (columns - 1));
      const auto pair = [&](int first) {
        return op.merge(at[first * step * columns], at[(first + 1) * step * columns]);
      };
      auto sum = pair(0);
      if (2 * step < count) sum = op.merge(sum, pair(2));
      if (4 * step < count) sum = op.merge(sum, op.merge(pair(4), pair(6)));
      at[0] = sum;
    }
  }
  __syncthreads();
}

template <class Op>
constexpr int across_threads = sizeof(typename Op::Sum) > 16 ? 128 : 256;

/// Small products take larger blocks, to be done in one launch.
template <class Op, bool Packed>
constexpr int most_across_threads = Packed&& weighted<Op> ? 1024 : across_threads<Op>;

template <class Op, bool Packed, bool Shallow, class Stored>
__global__ void __launch_bounds__(
    most_across_threads<Op, Packed>,
    resident_blocks<Op, Stored>(most_across_threads<Op, Packed>,
                                Rewriting<Op>&& Shallow && sizeof(typename Op::Sum) > 8 ? 44 : 28))
    across_kernel(Index first_block, Op op, RowSet rows, AcrossLayout layout, Segments<Op> segments) {
  using Sum = typename Op::Sum;
  constexpr bool rewrites = Rewriting<Op> && Shallow;
  follow_previous();
  const ColumnShare<Op, Packed, Shallow, Stored> share(op, rows, layout, first_block + blockIdx.x);
  const int columns = 4 * layout.breadth;
  const int unit_count = layout.height * layout.rounds;
  Sum* units = shared_memory<Sum>();

  decltype(share.load(0)) unit;
  typename Op::Row contexts[4] = {};
  const auto load_contexts = [&] {
    if (!has_origins(op)) return;
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      const Index outer = share.row.outer, inner = share.valid_inner(k);
      contexts[k] = Shallow ? find_row(op, outer, inner) : op.row(outer, inner);
    }
  };
  // The first elements are asked for before the origins are waited for, where the registers allow.
  constexpr bool elements_first = Packed && (Shallow || !Rewriting<Op>);
  if (!elements_first) load_contexts();
  Sum sums[4];
#pragma unroll 1
  for (int round = 0; round < (rewrites ? 1 : max(layout.rounds, 1)); ++round) {
    unit = share.load(round);
    if (elements_first && round == 0) load_contexts();
    share.sum(unit, contexts, sums);
    if (Shallow && unit_count == 1) break;
#pragma unroll
    for (int k = 0; k < 4; ++k)
      units[(round * layout.height + share.down) * columns + share.slot(share.column + k * share.spacing)] =
          sums[k];
  }

  if (!Shallow || unit_count > 1) sum_units(op, units, unit_count, columns);
  if constexpr (Shallow) {
    // These rows are never cut into segments, and are many: each thread finishes its own.
    typename FitOf<Op>::Type fits[4];
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      if (unit_count > 1) sums[k] = units[share.slot(share.column + k * share.spacing)];
      if (share.down == 0 && share.has(k)) op.finish(share.row.outer, share.inner(k), contexts[k], sums[k]);
      if constexpr (rewrites) fits[k] = op.fit(contexts[k], sums[k]);
    }
    if constexpr (rewrites) share.rewrite(unit, fits);
  } else {
#pragma unroll 1
    for (int column = thread_index(); column < columns; column += static_cast<int>(blockDim.x)) {
      const auto [outer, inner] = share.row_of(column);
      if (inner >= rows.inner) continue;
      if (Rewriting<Op> || segments.phase == Phase::partial) {
        segments.partials[rows.number(outer * rows.inner + inner) * segments.count + share.segment] =
            units[share.slot(column)];
      } else {
        op.finish(outer, inner, op.row(outer, inner), units[share.slot(column)]);
      }
    }
  }
}

template <class Op, bool Packed, class Stored>
__global__ void __launch_bounds__(across_threads<Op>, resident_blocks<Op>(across_threads<Op>, 28))
    rewrite_across_kernel(Index first_block, Op op, RowSet rows, AcrossLayout layout, Segments<Op> segments) {
  follow_previous();
  const ColumnShare<Op, Packed, false, Stored> share(op, rows, layout, segments.block(first_block));
  auto unit = share.load(0);
  typename Op::Fit fits[4];
#pragma unroll
  for (int k = 0; k < 4; ++k)
    fits[k] = segments.fits[rows.number(share.row.outer * rows.inner + share.valid_inner(k))];
  share.rewrite(unit, fits);
}

template <class Op, class Stored = typename Op::Element>
bool packs_across(const RowSet& rows, const Op& op) {
  bool packs = rows.inner % 4 == 0 && op.strides.inner == 1 &&
               quad_aligned(stored_data<Stored>(op), op.strides.step, op.strides);
  if constexpr (Rewriting<Op>) {
    packs = packs && op.out_strides.inner == 1 && quad_aligned(op.out, op.out_strides.step, op.out_strides);
  }
  return packs;
}

inline Index count_units(Index length) {
  if (length <= strands_per_chunk) return max<Index>(ceil_div(length, strand_length), 1);
  return length / chunk_length * strands_per_chunk + min<Index>(length % chunk_length, strands_per_chunk);
}

/// A layout of at most `rounds` rounds. Tiles are at most `widest` threads wide, unless the rows are so short
/// that threads would be idle.
inline AcrossLayout lay_out_across(const RowSet& rows, Index threads, Index widest, Index rounds) {
  const Index quads = ceil_div(rows.inner, 4);
  const Index units = count_units(rows.length);
  rounds = min(rounds, power_of_two_above(units));
  const Index height =
      min(power_of_two_above(units) / rounds, threads / min(power_of_two_above(quads), widest));
  const Index breadth = threads / height;
  const Index tile_threads = min(power_of_two_above(quads), breadth);
  const Index tiles = ceil_div(quads, tile_threads);
  return {static_cast<int>(tile_threads),
          static_cast<int>(breadth),
          static_cast<int>(height),
          static_cast<int>(rounds),
          tiles,
          ceil_div(tiles * rows.outer, breadth / tile_threads),
          ceil_div(units, height * rounds)};
}

/// The most rounds whose sums fit in shared memory.
template <class Op>
Index most_rounds(const DeviceProperties& device, Index threads) {
  const Index bytes = min(device.shared_bytes, 65536);
  return min<Index>(power_of_two_below(bytes / (4 * threads * Index{sizeof(typename Op::Sum)})), 8);
}

/// With the most rounds, which spread the cost of starting a block, that still leave many blocks.
inline AcrossLayout with_many_blocks(const DeviceProperties& device, const RowSet& rows, Index threads,
                                     Index widest, Index rounds) {
  for (;; rounds /= 2) {
    const AcrossLayout layout = lay_out_across(rows, threads, widest, rounds);
    if (rounds == 1 || layout.column_blocks * layout.segments * rows.layers >= 24 * device.multiprocessors)
      return layout;
  }
}

template <class Op>
Grid across_grid(const DeviceProperties& device, const AcrossLayout& layout, bool sums) {
  const Index count = Index{4} * layout.breadth * layout.units();
  return {layout.column_blocks * layout.segments,
          layout.threads(),
          reduction_cost<Op>(device, count * strand_length),
          sums ? static_cast<int>(count * sizeof(typename Op::Sum)) : 0,
          1,
          true};
}

/// For packed columns. Elements that are rewritten stay in the registers, so they take one round.
template <class Op, class Stored = typename Op::Element>
void reduce_shallow(Executor& executor, const RowSet& rows, const Op& op) {
  constexpr Index threads = across_threads<Op>;
  const DeviceProperties& device = executor.gpu().properties();
  const AcrossLayout layout = with_many_blocks(device, rows, threads, threads / 16,
                                               Rewriting<Op> ? 1 : most_rounds<Op>(device, threads));
  launch_layers(executor, rows, across_kernel<Op, true, true, Stored>,
                across_grid<Op>(device, layout, layout.units() > 1), op, rows, layout, Segments<Op>{});
}

template <class Op, bool Packed, class Stored = typename Op::Element>
void reduce_across(Executor& executor, const RowSet& rows, const Op& op) {
  constexpr Index threads = across_threads<Op>;
  const Index element_bytes = stored_bytes(op);
  const DeviceProperties& device = executor.gpu().properties();
  AcrossLayout layout =
      with_many_blocks(device, rows, threads, element_bytes < 4 || (element_bytes == 4 && !Packed) ? 32 : 16,
                       most_rounds<Op>(device, threads));
  if (!Rewriting<Op> &&
      rows.count_in_all_layers() * rows.length * element_bytes <= 1 << (Packed && weighted<Op> ? 27 : 25)) {
    // On a small problem one launch rather than two is worth narrow tiles, down to a sector.
    const Index large = most_rounds<Op>(device, most_across_threads<Op, Packed>) > 2
                            ? most_across_threads<Op, Packed>
                            : threads;
    for (Index widest = 32; widest * element_bytes >= 8; widest /= 2) {
      const Index block_threads =
          min(large, max(widest * power_of_two_above(count_units(rows.length)), threads));
      const Index rounds = ceil_div(count_units(rows.length) * widest, block_threads);
      if (rounds > most_rounds<Op>(device, block_threads)) continue;
      layout = lay_out_across(rows, block_threads, widest, power_of_two_above(rounds));
      if (layout.column_blocks * rows.layers * 10 >= device.multiprocessors * 9) break;
    }
  }
  const auto sum = [&](const Segments<Op>& segments) {
    launch_layers(executor, rows, across_kernel<Op, Packed, false, Stored>,
                  across_grid<Op>(device, layout, true), op, rows, layout, segments);
  };
  if (!Rewriting<Op> && layout.segments == 1 && rows.relay == Relay::none) return sum({});
  sum_in_segments(executor, rows, op, layout.segments, sum, [&](auto segments) {
    const AcrossLayout wide = lay_out_across(rows, threads, 32, 1);
    const Grid grid = across_grid<Op>(device, wide, false);
    segments.blocks = grid.blocks;
    launch_layers(executor, rows,
                  rewrite_across_kernel<typename decltype(segments)::Operation, Packed, Stored>, grid, op,
                  rows, wide, segments);
  });
}

}  // namespace twinkern::gpu

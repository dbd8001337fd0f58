/// Rows of up to a chunk, with any strides: middle axes, slices, batches of small matrices.
///
/// A block copies a tile of rows to shared memory, sums them there with neighbouring lanes on neighbouring
/// rows, rewrites them in place and copies them back. A thread takes a part of a row: up to four units of
/// eight strands.
#pragma once

#include "reduce/gpu/common.cuh"
#include "reduce/gpu/tile_walk.cuh"

namespace twinkern::gpu {

constexpr int most_staged_threads = 256;
constexpr int staged_bytes_per_thread = 144;
constexpr int unit_strands = 8;

/// What an element takes in shared memory: a bank at least, and room for what replaces it.
template <class Op>
constexpr int slot_bytes() {
  if constexpr (Rewriting<Op>) return sizeof(typename Op::Rewritten);
  return max<int>(sizeof(typename Op::Element), 4);
}

struct StagedLayout {
  SmallDivisor inner;  ///< Rows of a tile along that axis.
  int outer;
  Index tiles_across;
  int pitch, outer_pitch;     ///< The first is odd, which spreads rows over the banks.
  SmallDivisor side_by_side;  ///< Rows that are summed at a time.
  int threads, parts, part_strands;
  int first_slot;  ///< The parts' sums come before it.
  TileWalk in, out;
};

/// A row in shared memory, and a thread's part of it.
template <class Op>
struct StagedPart {
  using Sum = typename Op::Sum;
  using Slot = gpu::Slot<typename Op::Element, slot_bytes<Op>()>;

  __device__ __forceinline__ Sum sum_unit(int unit, typename Op::Row context) const {
    const auto weights = op.weights(outer, unit);
    const Slot* from = row + unit;
    const int left = length - unit;
    const auto strand = [&](int k) {
      Sum sum = op.zero();
      if (k < left) sum = op.add(sum, from[k].value, context, weights[k]);
      return sum;
    };
    const auto deep_strand = [&](int k) {
      Sum sum = op.zero();
#pragma unroll 1
      for (; k < left; k += strands_per_chunk) sum = op.add(sum, from[k].value, context, weights[k]);
      return sum;
    };
    const auto tree = [&](const auto& of) {
      const auto four = [&](int k) {
        return op.merge(op.merge(of(k), of(k + 1)), op.merge(of(k + 2), of(k + 3)));
      };
      const Sum sum = four(0);
      return left > 4 ? op.merge(sum, four(4)) : sum;
    };
    return left > strands_per_chunk ? tree(deep_strand) : tree(strand);
  }

  __device__ __forceinline__ Sum sum(typename Op::Row context) const {
    Sum total = op.zero();
#pragma unroll 1
    for (int pair = first; pair < last; pair += 2 * unit_strands) {
      Sum of_pair = op.zero();
#pragma unroll 1
      for (int unit = pair; unit < min(pair + 2 * unit_strands, last); unit += unit_strands)
        of_pair = op.merge(of_pair, sum_unit(unit, context));
      total = op.merge(total, of_pair);
    }
    return total;
  }

  template <class Fit>
  __device__ __forceinline__ void rewrite(const Fit& fit) const {
#pragma unroll 1
    for (int start = first; start < length; start += strands_per_chunk) {
      const auto weights = op.weights(outer, start);
      const int count = min(last - first, length - start);
#pragma unroll 4
      for (int k = 0; k < count; ++k)
        *reinterpret_cast<typename Op::Rewritten*>(row + start + k) =
            op.rewrite(row[start + k].value, fit, weights[k]);
    }
  }

  const Op& op;
  Slot* row;
  Index outer;
  int length, first, last;  ///< The last two are strands.
};

/// Starts to copy a tile to shared memory. `finish_copies` must follow.
template <class Op, class Slot>
__device__ __forceinline__ void stage_tile(const Op& op, const TileWalk& walk, int3 extents, Index corner,
                                           Slot* tile) {
  using Element = typename Op::Element;
  using Place = TileWalk::Place;
  if constexpr (Converting<Op>) {
    if (converts(op)) {
      const auto stage_as = [&]<class Stored>(Stored) {
        walk.gather<16>(
            extents, stored_data<Stored>(op) + corner, [](Place at) -> unsigned { return at.as<Stored>(); },
            [&](Place at, unsigned word) {
              tile[at.slot].value = op.format.template widened<Element, sizeof(Stored)>(word);
            });
      };
      if constexpr (sizeof(Element) == 8) {
        return stage_as(std::uint32_t{});
      } else {
        return op.format.narrow_bytes == 1 ? stage_as(std::uint8_t{}) : stage_as(std::uint16_t{});
      }
    }
  }
  walk.stage(extents, op.data + corner, tile);
}

template <class Op>
__global__ void __launch_bounds__(most_staged_threads, sizeof(typename Op::Sum) > 16 ? 2 : 4)
    staged_kernel(Index first_block, Op op, RowSet rows, StagedLayout layout) {
  using Sum = typename Op::Sum;
  using Slot = typename StagedPart<Op>::Slot;
  using Place = TileWalk::Place;
  follow_previous();
  Sum* exchange = shared_memory<Sum>();
  Slot* tile = shared_memory<Slot>() + layout.first_slot;
  const RowPosition place = locate(first_block + blockIdx.x, layout.tiles_across);
  const RowPosition corner{place.outer * layout.outer, place.inner * layout.inner.value};
  const int length = static_cast<int>(rows.length);
  const int3 extents{length, static_cast<int>(min<Index>(rows.inner - corner.inner, layout.inner.value)),
                     static_cast<int>(min<Index>(rows.outer - corner.outer, layout.outer))};

  stage_tile(op, layout.in, extents, op.strides.offset(corner.outer, corner.inner), tile);
  if constexpr (weighted<Op>) {
    const int sectors = static_cast<int>(ceil_div(length * sizeof(*op.data), 32));
    for (int i = thread_index(); i < (op.x_outer == 0 ? 1 : extents.z) * sectors; i += layout.threads)
      asm volatile("prefetch.global.L1 [%0];" ::"l"(
          op.weights(corner.outer + i / sectors, i % sectors * (32 / sizeof(*op.data)))));
  }
  finish_copies();

  const int width = layout.side_by_side.value;
  const int part = layout.side_by_side.quotient(thread_index());
  const int column = thread_index() - part * width;
#pragma unroll 1
  for (int done = 0; done < layout.inner.value * extents.z; done += width) {
    const int down = layout.inner.quotient(done + column);
    const int across = done + column - down * layout.inner.value;
    const bool live = part < layout.parts && down < extents.z && across < extents.y;
    const RowPosition row{corner.outer + (live ? down : 0), corner.inner + (live ? across : 0)};
    const int first = part * layout.part_strands;
    const StagedPart<Op> share{op,        tile + down * layout.outer_pitch + across * layout.pitch,
                               row.outer, length,
                               first,     live ? min(first + layout.part_strands, length) : 0};
    const auto context = find_row(op, row.outer, row.inner);
    Sum sum = share.sum(context);
    if (layout.parts > 1) {
      if (done > 0) __syncthreads();
      exchange[thread_index()] = sum;
#pragma unroll 1
      for (int step = 1; step < layout.parts; step *= 2) {
        __syncthreads();
        if ((part & (2 * step - 1)) == 0 && part + step < layout.parts)
          exchange[thread_index()] = sum = op.merge(sum, exchange[thread_index() + step * width]);
      }
      if constexpr (Rewriting<Op>) {
        __syncthreads();
        sum = exchange[column];
      }
    }
    if (!live) continue;
    if (rows.relay == Relay::keep) {
      if (part == 0) static_cast<Sum*>(rows.relayed)[row.outer * rows.inner + row.inner] = sum;
      continue;
    }
    if (part == 0) op.finish(row.outer, row.inner, context, sum);
    if constexpr (Rewriting<Op>) share.rewrite(op.fit(context, sum));
  }

  if constexpr (Rewriting<Op>) {
    if (rows.relay == Relay::keep) return;
    __syncthreads();
    layout.out.store(extents, op.out + op.out_strides.offset(corner.outer, corner.inner), [&](Place at) {
      return *reinterpret_cast<const typename Op::Rewritten*>(tile + at.slot);
    });
  }
}

/// How many rows of this length a tile can hold.
inline Index staged_rows(Index length, int slot_bytes, Index threads) {
  return max<Index>(threads * staged_bytes_per_thread / slot_bytes / (length | 1), 1);
}

inline StagedLayout lay_out_staged(const DeviceProperties& device, const RowSet& rows, int element_bytes,
                                   int slot_bytes, int sum_bytes, const RowStrides& in,
                                   const RowStrides& out) {
  // Rows that lie side by side take a larger tile where that makes it wider, if the sums leave room.
  const bool narrow = std::abs(in.inner) < std::abs(in.step) && rows.length * slot_bytes > 512;
  const int threads = most_staged_threads / (narrow && sum_bytes <= 48 ? 1 : 2);
  // A small problem is spread over the card.
  const Index spread =
      max(ceil_div(rows.count_in_all_layers(), 4 * device.multiprocessors), ceil_div(1024, rows.length | 1));
  const Index room = min(staged_rows(rows.length, slot_bytes, threads), round_up(spread, 8));
  const auto fitted = [&](Index extent, Index most) {
    return extent <= most ? extent : most >= threads ? most & -threads : power_of_two_below(most);
  };
  Index inner = fitted(rows.inner, room);
  Index outer = fitted(rows.outer, room / inner);
  // Rounds the tile to a multiple of the threads, which take a row each.
  if (outer < rows.outer && inner < warp_size && room >= threads)
    outer = min((room + threads / 3) / threads * threads / inner, rows.outer);
  if (in.outer != 0 && std::abs(in.outer) < std::abs(in.inner)) {
    outer = fitted(rows.outer, room);
    inner = fitted(rows.inner, room / outer);
  }
  const int pitch = static_cast<int>(rows.length | 1);
  const int outer_pitch = static_cast<int>(inner) * pitch;

  const Index units = max<Index>(ceil_div(min<Index>(rows.length, strands_per_chunk), unit_strands), 1);
  Index part_units = 4;
  while (part_units > 1 && inner * outer * ceil_div(units, part_units / 2) <= threads) part_units /= 2;
  const Index parts = ceil_div(units, part_units);
  const auto walk = [&](const RowStrides& strides, int bytes) {
    return TileWalk({{{rows.length, {strides.step, 1}},
                      {inner, {strides.inner, pitch}},
                      {outer, {strides.outer, outer_pitch}}}},
                    bytes, threads);
  };
  return {inner,
          static_cast<int>(outer),
          ceil_div(rows.inner, inner),
          pitch,
          outer_pitch,
          min(inner * outer, threads / parts),
          threads,
          static_cast<int>(parts),
          static_cast<int>(part_units * unit_strands),
          parts > 1 ? threads * sum_bytes / slot_bytes : 0,
          walk(in, element_bytes),
          walk(out, slot_bytes)};
}

template <class Op>
void reduce_staged(Executor& executor, const RowSet& rows, const Op& op) {
  const DeviceProperties& device = executor.gpu().properties();
  RowStrides out;
  if constexpr (Rewriting<Op>) out = op.out_strides;
  const StagedLayout layout = lay_out_staged(device, rows, stored_bytes(op), slot_bytes<Op>(),
                                             sizeof(typename Op::Sum), op.strides, out);
  const int slots = layout.inner.value * layout.pitch;
  const Grid grid{layout.tiles_across * ceil_div(rows.outer, layout.outer),
                  layout.threads,
                  reduction_cost<Op>(device, Index{slots} * layout.outer),
                  (layout.first_slot + slots * layout.outer) * slot_bytes<Op>(),
                  1,
                  true};
  launch_layers(executor, rows, staged_kernel<Op>, grid, op, rows, layout);
}

}  // namespace twinkern::gpu

/// Products in the order of reduce/ordered_sum.hpp, with the strands held in registers.
///
/// Along rows, four are taken together: they share the loads of x, give the memory four streams to fetch
/// ahead on, and fill each other's registers on the way up their trees. Of short rows as many are taken as a
/// register has lanes, from several matrices if need be. Rows whose elements are not neighbours are copied
/// first, unless they lie side by side.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reduce/cpu/products.cpp"
#include "reduce/cpu/products.hpp"

#include <utility>

#include "cpu/simd.hpp"
#include "reduce/cpu/product_columns.hpp"
#include "reduce/cpu/product_lanes.hpp"

HWY_BEFORE_NAMESPACE();
namespace twinkern::products::HWY_NAMESPACE {
#if TWINKERN_HAS_PACKS

constexpr Index small_elements = 1 << 16;

template <class T>
HWY_NOINLINE HWY_FLATTEN void finish(const Product<T>& op, Index outer, Index inner, Index count,
                                     const Unpacked<T>* sums) {
  cpu::finish_rows(op, outer, inner, count, sums);
}

/// The tree over `count` values, which are overwritten.
template <class P>
HWY_INLINE P sum_tree(P* values, int count) {
  for (int step = 1; step < count; step *= 2) {
    for (int i = 0; i + step < count; i += 2 * step) values[i] = values[i] + values[i + step];
  }
  return values[0];
}

/// The trees over the registers `leaf(First)` to `leaf(First + Rows - 1)`, as far as they go with that many.
template <int Rows, int First = 0, class Leaf>
HWY_INLINE auto sum_registers(const Leaf& leaf) {
  if constexpr (Rows == 1) {
    return leaf(First);
  } else {
    const auto low = sum_registers<Rows / 2, First>(leaf);
    return low.sum_neighbours(low, sum_registers<Rows / 2, First + Rows / 2>(leaf));
  }
}

template <class T>
struct RowBlock {
  using P = Pack<Unpacked<T>>;
  static constexpr int height = min(4, P::count);

  /// Two registers of strands from `first` on, with each row's sum in one of the first lanes. It prefetches
  /// from `next` on, in the order of the memory, so that the hardware can run ahead too.
  HWY_INLINE P sum_strands(int first, int length, Index& next) const {
    P low[height] = {};
    P high[height] = {};
    const auto add = [&](int i, const auto& load) TWINKERN_INLINED {
      const Weights<T> x_low(load(x, i), conjugate);
      const Weights<T> x_high(load(x, i + P::count), conjugate);
#pragma GCC unroll 4
      for (int r = 0; r < height; ++r) {
        __builtin_prefetch(rows[r] + next);
        if (sizeof(T) * P::count == 64) __builtin_prefetch(rows[r] + next + P::count);
        low[r] = x_low.add(low[r], load(rows[r], i));
        high[r] = x_high.add(high[r], load(rows[r], i + P::count));
      }
      next += 2 * P::count;
    };
    int i = first;
    for (; i + 2 * P::count <= length; i += strands_per_chunk) {
      add(i, [](const T* from, int at) TWINKERN_INLINED { return P::load(from + at); });
    }
    if (i < length)
      add(i, [&](const T* from, int at) TWINKERN_INLINED { return P::load_first(from + at, length - at); });
    P sums =
        sum_registers<height>([&](int r) TWINKERN_INLINED { return P::sum_neighbours(low[r], high[r]); });
    for (int per_row = P::count / height; per_row > 1; per_row /= 2) sums = P::sum_neighbours(sums, sums);
    return sums;
  }

  HWY_INLINE P sum_chunk(int length) const {
    constexpr int most_parts = strands_per_chunk / (2 * P::count);
    P parts[most_parts];
    int count = 0;
    for (Index next = ahead; count < most_parts && count * 2 * P::count < length; ++count)
      parts[count] = sum_strands(count * 2 * P::count, length, next);
    return sum_tree(parts, count);
  }

  const T* rows[height];
  const T* x;
  Index ahead;  ///< From a row's chunk to one that takes its place later.
  bool conjugate;
};

template <class T>
HWY_NOINLINE HWY_FLATTEN void sum_along(const Product<T>& op, const cpu::RowGroup& group,
                                        Unpacked<T>* totals) {
  constexpr int height = RowBlock<T>::height;
  const PackAddition<T> addition;
  SumTree tree(addition);
  T copied[height * chunk_length + Pack<Unpacked<T>>::count];
  const Index rows_ahead = height * ceil_div(256, group.end - group.begin);
  for (Index first = 0; first < group.count; first += height) {
    const T* top = op.data + op.strides.offset(group.outer, group.inner + first);
    const Index rows = min<Index>(group.count - first, height);
    for (Index i = group.begin; i < group.end; i += chunk_length) {
      const bool last = i + chunk_length >= group.end;
      RowBlock<T> block{{},
                        op.weights(group.outer, i),
                        last ? rows_ahead * op.strides.inner + group.begin - i : chunk_length,
                        op.conjugate};
      const Index length = min<Index>(group.end - i, chunk_length);
      const T* from = top + i * op.strides.step;
      Index pitch = op.strides.inner;
      if (op.strides.step != 1) {
        copy_rows(from, op.strides, rows, length, copied);
        from = copied, pitch = length, block.ahead = 0;
      }
      for (int r = 0; r < height; ++r) block.rows[r] = from + min<Index>(r, rows - 1) * pitch;
      tree.add(block.sum_chunk(static_cast<int>(length)));
    }
    // The lanes beyond the block's rows are overwritten by the next block, or lie in the room after the
    // totals.
    tree.take_total().store(totals + first);
  }
}

/// The sums of a register's worth of rows of up to 128 elements. `weights_of(r, load)` gives the weights of
/// row r.
template <class T, class RowOf, class WeightsOf>
HWY_INLINE Pack<Unpacked<T>> sum_short(int length, Index ahead, const RowOf& row_of,
                                       const WeightsOf& weights_of) {
  using P = Pack<Unpacked<T>>;
  P parts[strands_per_chunk / P::count];
  int count = 0;
  const auto add = [&](int i, const auto& load) TWINKERN_INLINED {
    parts[count++] = sum_registers<P::count>([&](int r) TWINKERN_INLINED {
      __builtin_prefetch(row_of(r) + i + ahead);
      return weights_of(r, load).add(P::zero(), load(row_of(r)));
    });
  };
  int i = 0;
  for (; i + P::count <= length; i += P::count)
    add(i, [i](const T* from) TWINKERN_INLINED { return P::load(from + i); });
  if (i < length)
    add(i, [&](const T* from)
               TWINKERN_INLINED { return P::load_first(from + i, min(length - i, P::count - 1)); });
  return sum_tree(parts, count);
}

/// As multiply_short, for rows so short and close that a register holds several, each in `width` lanes.
template <class T>
HWY_NOINLINE HWY_FLATTEN void multiply_tiny(const Product<T>& shared, const cpu::RowGroup& group,
                                            Index outers, int width) {
  using P = Pack<Unpacked<T>>;
  constexpr int most_held = 64;
  const Product<T> op = shared;
  const int length = static_cast<int>(group.end), pitch = static_cast<int>(op.strides.inner);
  const int shift = std::countr_zero<unsigned>(width), fold = P::count >> shift;
  const auto spread =
      P::table([&](int i) TWINKERN_INLINED { return (i >> shift) * pitch + (i & (width - 1)); });
  const auto repeat = P::table([&](int i) TWINKERN_INLINED { return i & (width - 1); });
  const auto present = hn::Lt(P::of(hn::Iota(typename P::V::Tag(), 0)).moved(repeat).lanes().raw,
                              typename P::V(length * P::parts).raw);

  // Small matrices are taken several at a time, and finished as one if their results follow each other.
  const Index height = min<Index>(group.count, most_held * fold),
              matrices = most_held / ceil_div(height, fold);
  const bool merge = op.result_strides.outer == group.count * op.result_strides.inner &&
                     (op.y == nullptr || op.y_strides.outer == group.count * op.y_strides.inner);
  P held[most_held + 1];
  Unpacked<T> merged[(most_held + 1) * P::count / 2 + P::count];
  for (Index outer = group.outer; outer < group.outer + outers; outer += matrices) {
    const Index count = min(matrices, group.outer + outers - outer);
    for (Index inner = group.inner; inner < group.inner + group.count; inner += height) {
      const Index rows = min(height, group.inner + group.count - inner);
      int registers = 0;
      for (Index i = outer; i < outer + count; ++i) {
        const Weights<T> weights(P::load_first(op.weights(i, 0), min(length, P::count - 1)).moved(repeat),
                                 op.conjugate);
        const T* from = op.data + op.strides.offset(i, inner);
        for (Index left = (rows - 1) * pitch + length; left > 0; left -= fold * pitch, from += fold * pitch) {
          __builtin_prefetch(from + 2048 / sizeof(T));
          const P a = P::load_first(from, left).moved(spread);
          held[registers++] = weights.add(P::zero(), P::of(hn::IfThenElseZero(present, a.lanes().raw)));
        }
      }
      for (int level = 0; level < shift; ++level, registers = (registers + 1) / 2) {
        held[registers] = P::zero();
        for (int i = 0; 2 * i < registers; ++i) held[i] = P::sum_neighbours(held[2 * i], held[2 * i + 1]);
      }
      const auto* sums = reinterpret_cast<const Unpacked<T>*>(held);
      const Index slots = (rows + fold - 1) & -fold;
      if (merge && count > 1 && slots != rows) {
        for (Index i = 0; i < count; ++i) {
          for (Index r = 0; r < rows; r += P::count / 2)
            std::memcpy(merged + i * rows + r, sums + i * slots + r, sizeof(P) / 2);
        }
        sums = merged;
      }
      for (Index i = 0; i < (merge ? 1 : count); ++i)
        finish(op, outer + i, inner, merge ? count * rows : rows, sums + i * slots);
    }
  }
}

/// The rows of `group` at each of `outers` positions from its own on.
template <class T>
HWY_NOINLINE HWY_FLATTEN void multiply_short(const Product<T>& shared, const cpu::RowGroup& group,
                                             Index outers) {
  using P = Pack<Unpacked<T>>;
  if (const Index pitch = shared.strides.inner; pitch >= group.end && pitch <= P::count / 2)
    return multiply_tiny(shared, group, outers, static_cast<int>(power_of_two_above(max<Index>(pitch, 2))));
  constexpr Index most_held = 256;
  const Product<T> op = shared;
  const int length = static_cast<int>(group.end);
  const Index ahead =
      ceil_div(4096 / sizeof(T), length) * (group.count < P::count ? length : op.strides.inner);
  Unpacked<T> sums[most_held];

  // Rows that are left over wait for those of the next matrices.
  const T* rows[P::count];
  const T* vectors[P::count];
  Index outer_of[P::count];
  Index inner_of[P::count];
  int waiting = 0;

  const Index end = group.inner + group.count;
  for (Index outer = group.outer; outer < group.outer + outers; ++outer) {
    const T* x = op.weights(outer, 0);
    Index inner = group.inner;
    while (end - inner >= P::count) {
      const Index held = min(most_held, (end - inner) / P::count * P::count);
      for (Index k = 0; k < held; k += P::count) {
        const T* top = op.data + op.strides.offset(outer, inner + k);
        sum_short<T>(
            length, ahead, [&](int r) TWINKERN_INLINED { return top + r * op.strides.inner; },
            [&](int /*r*/, const auto& load) TWINKERN_INLINED { return Weights<T>(load(x), op.conjugate); })
            .store(sums + k);
      }
      finish(op, outer, inner, held, sums);
      inner += held;
    }
    const bool last_matrix = outer + 1 == group.outer + outers;
    for (; inner < end; ++inner) {
      rows[waiting] = op.data + op.strides.offset(outer, inner);
      vectors[waiting] = x;
      outer_of[waiting] = outer;
      inner_of[waiting] = inner;
      if (++waiting < P::count && !(last_matrix && inner + 1 == end)) continue;
      std::fill(rows + waiting, rows + P::count, rows[0]);
      std::fill(vectors + waiting, vectors + P::count, x);
      sum_short<T>(
          length, ahead, [&](int r) TWINKERN_INLINED { return rows[r]; },
          [&](int r, const auto& load)
              TWINKERN_INLINED { return Weights<T>(load(vectors[r]), op.conjugate); })
          .store(sums);
      for (int r = 0; r < waiting; ++r) op.finish(outer_of[r], inner_of[r], {}, sums[r]);
      waiting = 0;
    }
  }
}

/// The same for rows whose elements are not neighbours.
template <class T>
void multiply_short_copies(const Product<T>& op, const cpu::RowGroup& group, Index outers) {
  constexpr Index room = 32768 / sizeof(T);
  T copied[room + 16];
  const Index length = group.end, height = min(room / length / 16 * 16, group.count);
  const Index matrices = op.strides.outer == 0 ? outers : room / (height * length);
  const bool dense =
      op.strides.outer != 0 && op.strides.outer == group.count * op.strides.inner && height == group.count;
  for (Index inner = group.inner; inner < group.inner + group.count; inner += height) {
    const Index rows = min(height, group.inner + group.count - inner);
    for (Index outer = group.outer; outer < group.outer + outers; outer += matrices) {
      const Index count = min(matrices, group.outer + outers - outer);
      for (Index i = 0; i < (dense || op.strides.outer == 0 ? 1 : count); ++i) {
        copy_rows(op.data + op.strides.offset(outer + i, inner), op.strides, dense ? rows * count : rows,
                  length, copied + i * rows * length);
      }
      Product<T> part = op;
      part.data = copied;
      part.strides = {1, length, op.strides.outer == 0 ? 0 : rows * length};
      part.x = op.weights(outer, 0);
      if (op.y != nullptr) part.y += op.y_strides.offset(outer, inner);
      part.results += op.result_strides.offset(outer, inner);
      multiply_short(part, {0, 0, rows, 0, length}, count);
    }
  }
}

/// `cached` says that the whole matrix is likely to be in the cache.
template <class T>
bool sum_group(const Product<T>& op, bool across, bool cached, const cpu::RowGroup& group,
               Unpacked<T>* totals) {
  if (group.begin == group.end || (across && op.strides.inner != 1)) return false;
  if (!across) {
    sum_along(op, group, totals);
  } else if (group.count > 1 && group.count == op.strides.step &&
             2 * group.count <= Pack<Unpacked<T>>::count && group.end - group.begin > 32) {
    sum_folded(op, group, totals);
  } else {
    sum_across(op, group, cached, totals);
  }
  return true;
}

/// A problem that is too small to be cut into tasks.
template <class T>
HWY_FLATTEN void multiply_small(const Product<T>& op, const RowSet& rows, bool across) {
  constexpr Index height = 2048 / sizeof(Unpacked<T>);
  HWY_ALIGN Unpacked<T> totals[std::bit_width<std::uint64_t>(small_elements) * height];
  for (Index outer = 0; outer < rows.outer; ++outer) {
    for (Index inner = 0; inner < rows.inner; inner += height) {
      const Index count = min(height, rows.inner - inner);
      sum_group(op, across, true, {outer, inner, count, 0, rows.length}, totals);
      finish(op, outer, inner, count, totals);
    }
  }
}

template <class T>
bool multiply_all(Executor& executor, const RowSet& rows, const Product<T>& op) {
  const bool across = rows.inner > 1 && op.strides.inner == 1 && op.strides.step != 1;
  const Index elements = rows.count() * rows.length;
  if (across || rows.length > strands_per_chunk) {
    if (elements > small_elements) return false;
    multiply_small(op, rows, across);
    return true;
  }
  const auto multiply = op.strides.step == 1 ? multiply_short<T> : multiply_short_copies<T>;
  constexpr Index cached_elements = 1 << 15;
  if (elements <= cached_elements) {
    multiply(op, {0, 0, rows.inner, 0, rows.length}, rows.outer);
    return true;
  }
  // A block of rows stays in the cache for all the vectors.
  const Index height = min(round_up(cached_elements / rows.length, 16), rows.inner);
  const Index outers = max<Index>(cached_elements / (height * rows.length), 1);
  const Index per_block = ceil_div(rows.outer, outers);
  parallel_for(executor, ceil_div(rows.inner, height) * per_block, rows.length < 32 ? 1 : 2,
               [&](Index begin, Index end) {
                 for (Index task = begin; task < end; ++task) {
                   const Index outer = task % per_block * outers;
                   const Index inner = task / per_block * height;
                   multiply(op, {outer, inner, min(height, rows.inner - inner), 0, rows.length},
                            min(outers, rows.outer - outer));
                 }
               });
  return true;
}

#else

template <class T>
bool sum_group(const Product<T>& /*op*/, bool /*across*/, bool /*cached*/, const cpu::RowGroup& /*group*/,
               Unpacked<T>* /*totals*/) {
  return false;
}

template <class T>
bool multiply_all(Executor& /*executor*/, const RowSet& /*rows*/, const Product<T>& /*op*/) {
  return false;
}

#endif
}  // namespace twinkern::products::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinkern::products {

template <class T>
bool sum_by_hand(InstructionSet set, const Product<T>& op, bool across, const cpu::RowGroup& group,
                 Unpacked<T>* totals) {
  return TWINKERN_FOR_INSTRUCTION_SET(set, sum_group<T>)(op, across, false, group, totals);
}

template <class T>
bool reduce_by_hand(Executor& executor, const RowSet& rows, const Product<T>& op) {
  return rows.length > 0 && rows.relay == Relay::none &&
         TWINKERN_FOR_INSTRUCTION_SET(executor.instruction_set(), multiply_all<T>)(executor, rows, op);
}

template bool sum_by_hand(InstructionSet, const Product<Float16>&, bool, const cpu::RowGroup&, float*);
template bool reduce_by_hand(Executor&, const RowSet&, const Product<Float16>&);
template bool sum_by_hand(InstructionSet, const Product<BFloat16>&, bool, const cpu::RowGroup&, float*);
template bool reduce_by_hand(Executor&, const RowSet&, const Product<BFloat16>&);
template bool sum_by_hand(InstructionSet, const Product<float>&, bool, const cpu::RowGroup&, float*);
template bool reduce_by_hand(Executor&, const RowSet&, const Product<float>&);
template bool sum_by_hand(InstructionSet, const Product<double>&, bool, const cpu::RowGroup&, double*);
template bool reduce_by_hand(Executor&, const RowSet&, const Product<double>&);
template bool sum_by_hand(InstructionSet, const Product<Complex<float>>&, bool, const cpu::RowGroup&,
                          Complex<float>*);
template bool reduce_by_hand(Executor&, const RowSet&, const Product<Complex<float>>&);
template bool sum_by_hand(InstructionSet, const Product<Complex<double>>&, bool, const cpu::RowGroup&,
                          Complex<double>*);
template bool reduce_by_hand(Executor&, const RowSet&, const Product<Complex<double>>&);

}  // namespace twinkern::products
#endif

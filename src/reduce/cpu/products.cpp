/// Products in the order of reduce/ordered_sum.hpp, with the strands held in registers.
///
/// Along rows, four are taken together: they share the loads of x, give the memory four streams to fetch
/// ahead on, and fill each other's registers on the way up their trees. Of short rows as many are taken as a
/// register has lanes, from several matrices if need be. Across rows, a strand's eight columns are read
/// together.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reduce/cpu/products.cpp"
#include "reduce/cpu/products.hpp"

#include <utility>

#include "cpu/simd.hpp"
#include "reduce/cpu/product_lanes.hpp"

HWY_BEFORE_NAMESPACE();
namespace twinkern::products::HWY_NAMESPACE {
#if TWINKERN_HAS_PACKS

/// Elements of x, ready to be multiplied by those of the matrix as Product::add does.
template <class T>
struct Weights {
  using P = Pack<Unpacked<T>>;

  HWY_INLINE Weights(const P& x, bool conjugate) : direct(x), crossed(x) {
    if constexpr (is_complex<T>) {
      const typename P::Real sign = conjugate ? -1 : 1;
      crossed = {P::template shuffled<[](int i) { return i ^ 1; }>(x, x).raw *
                 P::broadcast({-sign, sign}).raw};
    }
  }

  HWY_INLINE P add(const P& sum, const P& a) const {
    if constexpr (is_complex<T>) {
      const P re = P::template shuffled<[](int i) { return i & ~1; }>(a, a);
      const P im = P::template shuffled<[](int i) { return i | 1; }>(a, a);
      return P::of(fma(im.lanes(), crossed.lanes(), fma(re.lanes(), direct.lanes(), sum.lanes())));
    } else {
      return P::of(fma(a.lanes(), direct.lanes(), sum.lanes()));
    }
  }

  P direct, crossed;
};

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

  /// Two registers of strands from `first` on, with each row's sum in one of the first lanes.
  HWY_INLINE P sum_strands(int first, int length) const {
    P low[height] = {};
    P high[height] = {};
    const auto add = [&](int i, const auto& load) TWINKERN_INLINED {
      const Weights<T> x_low(load(x, i), conjugate);
      const Weights<T> x_high(load(x, i + P::count), conjugate);
#pragma GCC unroll 4
      for (int r = 0; r < height; ++r) {
        __builtin_prefetch(rows[r] + ahead + i);
        if (sizeof(P) == 64) __builtin_prefetch(rows[r] + ahead + i + P::count);
        low[r] = x_low.add(low[r], load(rows[r], i));
        high[r] = x_high.add(high[r], load(rows[r], i + P::count));
      }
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
    for (; count < most_parts && count * 2 * P::count < length; ++count)
      parts[count] = sum_strands(count * 2 * P::count, length);
    return sum_tree(parts, count);
  }

  const T* rows[height];
  const T* x;
  Index ahead;  ///< From a row's chunk to one that takes its place later.
  bool conjugate;
};

template <class T>
struct PackAddition {
  using Sum = Pack<Unpacked<T>>;
  static Sum zero() { return Sum::zero(); }
  static Sum merge(const Sum& a, const Sum& b) { return a + b; }
};

template <class T>
HWY_FLATTEN void sum_along(const Product<T>& op, const cpu::RowGroup& group, Unpacked<T>* totals) {
  constexpr int height = RowBlock<T>::height;
  const PackAddition<T> addition;
  SumTree tree(addition);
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
      for (int r = 0; r < height; ++r) block.rows[r] = top + min<Index>(r, rows - 1) * op.strides.inner + i;
      tree.add(block.sum_chunk(static_cast<int>(min<Index>(group.end - i, chunk_length))));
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

/// The rows of `group` at each of `outers` positions from its own on.
template <class T>
HWY_FLATTEN bool multiply_short(const Product<T>& shared, const cpu::RowGroup& group, Index outers) {
  using P = Pack<Unpacked<T>>;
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
      cpu::finish_rows(op, outer, inner, held, sums);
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
  return true;
}

/// Sums a unit of `Strands` strands, with `left` columns from its first to the end of the chunk, and merges
/// it with the top `merges` levels of a stack.
template <int Strands, class T>
HWY_INLINE void sum_unit(const Product<T>& op, const T* a, const T* x, int left, Index count,
                         Unpacked<T>* top, Index pitch, int merges, Index ahead) {
  using P = Pack<Unpacked<T>>;
  const Index step = op.strides.step;
  const bool conjugate = op.conjugate;
  const auto sum_at = [&](Index r, const auto& load) TWINKERN_INLINED {
    P sums[Strands] = {};
    const auto add = [&](int first, int columns) TWINKERN_INLINED {
      const T* column = a + first * step + r;
#pragma GCC unroll 8
      for (int s = 0; s < Strands; ++s, column += step) {
        if (s >= columns) break;
        __builtin_prefetch(column + ahead);
        sums[s] = Weights<T>(P::broadcast(unpack(x[first + s])), conjugate).add(sums[s], load(column));
      }
    };
    if (Strands == 1 && left > chunk_length - strands_per_chunk) {
#pragma GCC unroll 8
      for (int j = 0; j < chunk_length; j += strands_per_chunk) add(j, 1);
    } else {
      int j = 0;
      for (; j + Strands <= left; j += strands_per_chunk) add(j, Strands);
      if (j < left) add(j, left - j);
    }
    P sum = sums[0];
    if constexpr (Strands == 8)
      sum = ((sum + sums[1]) + (sums[2] + sums[3])) + ((sums[4] + sums[5]) + (sums[6] + sums[7]));
    Unpacked<T>* level = top + r;
    for (int merged = 0; merged < merges; ++merged) sum = sum + P::load(level -= pitch);
    sum.store(level);
  };
  Index r = 0;
  for (; r + P::count <= count; r += P::count)
    sum_at(r, [](const T* from) TWINKERN_INLINED { return P::load(from); });
  if (r < count)
    sum_at(r, [&](const T* from)
                  TWINKERN_INLINED { return P::load_first(from, min<Index>(count - r, P::count - 1)); });
}

template <int Strands, class T>
HWY_FLATTEN void sum_across(const Product<T>& op, const cpu::RowGroup& group, Unpacked<T>* totals) {
  const T* a = op.data + op.strides.offset(group.outer, group.inner);
  const Index pitch = round_up(group.count, 16);
  // A wide group is fetched ahead along its columns, and a narrow one on the columns of the next unit or
  // chunk.
  const Index ahead = op.strides.step * sizeof(T) <= 256 ? chunk_length * op.strides.step
                      : group.count * sizeof(T) <= 512   ? Strands * op.strides.step
                                                         : 1024 / sizeof(T);
  Index depth = 0;
  std::uint64_t units = 0;
  for (Index chunk = group.begin; chunk < group.end; chunk += chunk_length) {
    const Index end = min(chunk + strands_per_chunk, group.end);
    for (Index i = chunk; i < end; i += Strands) {
      const bool last = chunk + chunk_length >= group.end && i + Strands >= end;
      const int merges = last ? static_cast<int>(depth) : std::countr_one(units++);
      const int left = static_cast<int>(min(group.end, chunk + chunk_length) - i);
      sum_unit<Strands>(op, a + i * op.strides.step, op.weights(group.outer, i), left, group.count,
                        totals + depth * pitch, pitch, merges, ahead);
      depth += 1 - merges;
    }
  }
}

template <class T>
bool sum_group(const Product<T>& op, bool across, const cpu::RowGroup& group, Unpacked<T>* totals) {
  if (group.begin == group.end || (across ? op.strides.inner : op.strides.step) != 1) return false;
  if (!across) {
    sum_along(op, group, totals);
  } else if (group.end - group.begin <= strands_per_chunk || group.count * sizeof(T) <= 512) {
    // Eight strands at a time save work on the stack, but wide groups of long rows would read too many
    // streams.
    sum_across<8>(op, group, totals);
  } else {
    sum_across<1>(op, group, totals);
  }
  return true;
}

#else

template <class T>
bool sum_group(const Product<T>& /*op*/, bool /*across*/, const cpu::RowGroup& /*group*/,
               Unpacked<T>* /*totals*/) {
  return false;
}

template <class T>
bool multiply_short(const Product<T>& /*op*/, const cpu::RowGroup& /*group*/, Index /*outers*/) {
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
  return TWINKERN_FOR_INSTRUCTION_SET(set, sum_group<T>)(op, across, group, totals);
}

template <class T>
bool reduce_by_hand(Executor& executor, const RowSet& rows, const Product<T>& op) {
  if (rows.length == 0 || rows.length > strands_per_chunk || op.strides.step != 1 ||
      rows.relay != Relay::none)
    return false;
  const auto multiply = TWINKERN_FOR_INSTRUCTION_SET(executor.instruction_set(), multiply_short<T>);
  constexpr Index cached_elements = 1 << 15;
  if (rows.count() * rows.length <= cached_elements)
    return multiply(op, {0, 0, rows.inner, 0, rows.length}, rows.outer);
  if (!multiply(op, {0, 0, 0, 0, rows.length}, 0)) return false;  // Asks whether there is a kernel.
  // A block of rows stays in the cache for all the vectors.
  const Index height = min(round_up(cached_elements / rows.length, 16), rows.inner);
  const Index outers = max<Index>(cached_elements / (height * rows.length), 1);
  const Index per_block = ceil_div(rows.outer, outers);
  parallel_for(executor, ceil_div(rows.inner, height) * per_block, 4, [&](Index begin, Index end) {
    for (Index task = begin; task < end; ++task) {
      const Index outer = task % per_block * outers;
      const Index inner = task / per_block * height;
      multiply(op, {outer, inner, min(height, rows.inner - inner), 0, rows.length},
               min(outers, rows.outer - outer));
    }
  });
  return true;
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

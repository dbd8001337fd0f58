/// Products with rows that lie side by side, in the order of reduce/ordered_sum.hpp. Included once for each
/// instruction set, after cpu/simd.hpp.
#if defined(TWINKERN_PRODUCT_COLUMNS_DEFINED) == defined(HWY_TARGET_TOGGLE)
#ifdef TWINKERN_PRODUCT_COLUMNS_DEFINED
#undef TWINKERN_PRODUCT_COLUMNS_DEFINED
#else
#define TWINKERN_PRODUCT_COLUMNS_DEFINED
#endif

#include "reduce/cpu/product_lanes.hpp"
#include "reduce/cpu/products.hpp"

#if TWINKERN_HAS_PACKS
HWY_BEFORE_NAMESPACE();
namespace twinkern::products::HWY_NAMESPACE {

/// One, two or four neighbouring strands of rows that lie side by side.
template <class T>
struct ColumnUnit {
  using P = Pack<Unpacked<T>>;

  static HWY_INLINE P broadcast(const T& weight) {
    if constexpr (is_complex<T>) {
      return P::broadcast(weight);
    } else {
      return P::broadcast(unpack(weight));
    }
  }

  /// Sums `Count` registers of rows from `row` on, and merges them with the top levels of the stack.
  template <int Count, class Load>
  HWY_INLINE void sum(Index row, const Load& load) const {
    P sums[3][Count];
    const auto sum_strand = [&](int strand, P* to) TWINKERN_INLINED {
#pragma GCC unroll 4
      for (int k = 0; k < Count; ++k) to[k] = P::zero();
      const T* column = a + strand * step + row;
      for (int i = strand; i < left; i += strands_per_chunk, column += strands_per_chunk * step) {
        const Weights<T> weight(broadcast(x[i]), conjugate);
#pragma GCC unroll 4
        for (int k = 0; k < Count; ++k) to[k] = weight.add(to[k], load(column + k * P::count));
        if (ahead == 0) continue;
#pragma GCC unroll 4
        for (int k = 0; k < Count * P::count; k += 64 / sizeof(T)) __builtin_prefetch(column + ahead + k);
      }
    };
    const auto add = [](P* to, const P* others) TWINKERN_INLINED {
#pragma GCC unroll 4
      for (int k = 0; k < Count; ++k) to[k] = to[k] + others[k];
    };
    sum_strand(0, sums[0]);
    if (strands > 1) {
      sum_strand(1, sums[1]);
      add(sums[0], sums[1]);
    }
    if (strands > 2) {
      sum_strand(2, sums[1]);
      sum_strand(3, sums[2]);
      add(sums[1], sums[2]);
      add(sums[0], sums[1]);
    }
    Unpacked<T>* level = top + row;
    for (int merged = 0; merged < merges; ++merged) {
      level -= pitch;
#pragma GCC unroll 4
      for (int k = 0; k < Count; ++k) sums[0][k] = sums[0][k] + P::load(level + k * P::count);
    }
#pragma GCC unroll 4
    for (int k = 0; k < Count; ++k) sums[0][k].store(level + k * P::count);
  }

  const T *a, *x;
  Index step, ahead;
  bool conjugate;
  int strands, left;  ///< `left` counts the columns from the first to the end of the chunk.
  Unpacked<T>* top;
  Index pitch;
  int merges;
};

template <class T>
HWY_NOINLINE HWY_FLATTEN void sum_across(const Product<T>& op, const cpu::RowGroup& group, bool cached,
                                         Unpacked<T>* totals) {
  using P = Pack<Unpacked<T>>;
  const T* a = op.data + op.strides.offset(group.outer, group.inner);
  const T* x = op.weights(group.outer, 0);
  const Index step = op.strides.step, count = group.count, length = group.end - group.begin;
  const Index pitch = round_up(count, 16);
  const bool conjugate = op.conjugate, narrow = count * sizeof(T) <= 512;
  // More strands at a time save work on the stack, but wide groups of long rows would read too many streams.
  const int strands = narrow || cached || length <= 3 * strands_per_chunk ? 4
                      : length <= 5 * strands_per_chunk                   ? 2
                                                                          : 1;
  // A wide group is fetched ahead along its columns, and a narrow one on the columns of the next unit or
  // chunk.
  const Index ahead = cached                    ? 0
                      : step * sizeof(T) <= 256 ? chunk_length * step
                      : narrow                  ? strands * step
                                                : 1024 / sizeof(T);
  Index depth = 0;
  std::uint64_t units = 0;
  for (Index chunk = group.begin; chunk < group.end; chunk += chunk_length) {
    const Index end = min(chunk + strands_per_chunk, group.end);
    for (Index i = chunk; i < end; i += strands) {
      const bool last = chunk + chunk_length >= group.end && i + strands >= end;
      const int merges = last ? static_cast<int>(depth) : std::countr_one(units++);
      const int left = static_cast<int>(min(group.end, chunk + chunk_length) - i);
      const ColumnUnit<T> unit{a + i * step,           x + i, step,  ahead, conjugate, strands, left,
                               totals + depth * pitch, pitch, merges};
      const auto load = [](const T* from) TWINKERN_INLINED { return P::load(from); };
      Index row = 0;
      for (; row + 4 * P::count <= count; row += 4 * P::count) unit.template sum<4>(row, load);
      for (; row + P::count <= count; row += P::count) unit.template sum<1>(row, load);
      if (row < count) {
        const Index rest = max<Index>(min<Index>(count - row, P::count - 1), 1);
        unit.template sum<1>(row, [&](const T* from) TWINKERN_INLINED { return P::load_first(from, rest); });
      }
      depth += 1 - merges;
    }
  }
}

/// Across so few rows that a register holds several columns, as they lie in memory.
template <class T>
HWY_NOINLINE HWY_FLATTEN void sum_folded(const Product<T>& op, const cpu::RowGroup& group,
                                         Unpacked<T>* totals) {
  using P = Pack<Unpacked<T>>;
  const int height = static_cast<int>(group.count),
            fold = static_cast<int>(power_of_two_below(P::count / height));
  const auto column_of =
      P::table([inverse = 256 / height + 1](int i) TWINKERN_INLINED { return i * inverse >> 8; });
  const auto after = [&](int columns) TWINKERN_INLINED {
    return P::table([&](int i) TWINKERN_INLINED { return i + columns * height; });
  };
  const decltype(column_of) neighbours[] = {after(1), after(2), after(4)};
  const PackAddition<T> addition;
  SumTree tree(addition);
  const bool conjugate = op.conjugate;
  for (Index chunk = group.begin; chunk < group.end; chunk += chunk_length) {
    const T* a = op.data + op.strides.offset(group.outer, group.inner) + chunk * height;
    const T* x = op.weights(group.outer, chunk);
    const int length = static_cast<int>(min<Index>(group.end - chunk, chunk_length));
    const int whole = static_cast<int>(min<Index>(group.end - chunk - P::count, length - 1));
    const auto sum_strands = [&](int first) TWINKERN_INLINED {
      P sum = P::zero();
      int i = first;
      for (; i <= whole; i += strands_per_chunk) {
        __builtin_prefetch(a + (i + chunk_length) * height);
        __builtin_prefetch(x + i + chunk_length);
        sum = Weights<T>(P::load(x + i).moved(column_of), conjugate).add(sum, P::load(a + i * height));
      }
      if (i < length) {
        sum = Weights<T>(P::load_first(x + i, length - i).moved(column_of), conjugate)
                  .add(sum, P::load_first(a + i * height, (length - i) * height));
      }
#pragma GCC unroll 3
      for (int level = 0; level < 3; ++level) {
        if (1 << level < fold) sum = sum + sum.moved(neighbours[level]);
      }
      return sum;
    };
    for (int first = 0; first < min(length, strands_per_chunk); first += 2 * fold)
      tree.add(sum_strands(first) + sum_strands(first + fold));
  }
  tree.take_total().store(totals);
}

}  // namespace twinkern::products::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
#endif

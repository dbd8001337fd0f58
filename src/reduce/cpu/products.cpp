/// float32 and float64 products in the order of reduce/ordered_sum.hpp, with the strands held in registers.
///
/// Along rows, four are taken together: they share the loads of x, give the memory four streams to fetch
/// ahead on, and fill each other's registers on the way up their trees. Across rows, a strand's eight columns
/// are read together.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reduce/cpu/products.cpp"
#include "reduce/cpu/products.hpp"

#include "cpu/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace twinkern::products::HWY_NAMESPACE {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3

using cpu::HWY_NAMESPACE::Lanes;
namespace hn = hwy::HWY_NAMESPACE;

/// One level of the tree over the lanes of `low` and then those of `high`.
template <class T>
HWY_INLINE Lanes<T> sum_neighbours(const Lanes<T>& low, const Lanes<T>& high) {
  const typename Lanes<T>::Tag tag;
  return hn::Add(hn::ConcatEven(tag, high.raw, low.raw), hn::ConcatOdd(tag, high.raw, low.raw));
}

constexpr int block_rows = 4;

template <class T>
struct RowBlock {
  using V = Lanes<T>;

  /// Two registers of strands from `first` on, for each row, summed into one.
  HWY_INLINE void sum_strands(int first, int length, V (&sums)[block_rows]) const {
    V low[block_rows];
    V high[block_rows];
    const auto add = [&](int i, const auto& load) TWINKERN_INLINED {
      const V x_low = load(x, i);
      const V x_high = load(x, i + V::count);
#pragma GCC unroll 4
      for (int r = 0; r < block_rows; ++r) {
        __builtin_prefetch(rows[r] + ahead + i);
        if (sizeof(V) == 64) __builtin_prefetch(rows[r] + ahead + i + V::count);
        low[r] = fma(load(rows[r], i), x_low, low[r]);
        high[r] = fma(load(rows[r], i + V::count), x_high, high[r]);
      }
    };
    int i = first;
    for (; i + 2 * V::count <= length; i += strands_per_chunk) {
      add(i, [](const T* from, int at) TWINKERN_INLINED { return V::load(from + at); });
    }
    if (i < length)
      add(i, [&](const T* from, int at) TWINKERN_INLINED { return V::load_first(from + at, length - at); });
#pragma GCC unroll 4
    for (int r = 0; r < block_rows; ++r) sums[r] = sum_neighbours(low[r], high[r]);
  }

  /// The rows' sums over one chunk, in the first four lanes.
  HWY_INLINE V sum_chunk(int length) const {
    constexpr int most_parts = strands_per_chunk / (2 * V::count);
    V parts[most_parts];
    int count = 0;
    for (; count < most_parts && count * 2 * V::count < length; ++count) {
      V sums[block_rows];
      sum_strands(count * 2 * V::count, length, sums);
      parts[count] = sum_neighbours(sum_neighbours(sums[0], sums[1]), sum_neighbours(sums[2], sums[3]));
      for (int per_row = V::count / block_rows; per_row > 1; per_row /= 2)
        parts[count] = sum_neighbours(parts[count], parts[count]);
    }
    for (int step = 1; step < count; step *= 2) {
      for (int i = 0; i + step < count; i += 2 * step) parts[i] = parts[i] + parts[i + step];
    }
    return parts[0];
  }

  const T* rows[block_rows];
  const T* x;
  Index ahead;  ///< From a row's chunk to one that takes its place later.
};

template <class T>
struct VectorAddition {
  using Sum = Lanes<T>;
  static Sum zero() { return {}; }
  static Sum merge(const Sum& a, const Sum& b) { return a + b; }
};

/// The tree over one register of strands from each of `Rows` rows, as far as it goes with that many.
template <int Rows, class T>
HWY_INLINE Lanes<T> sum_registers(const T* row, Index stride, const Lanes<T>& x, Index length) {
  if constexpr (Rows == 1) {
    __builtin_prefetch(row + 64 * stride);
    return Lanes<T>::load_first(row, length) * x;
  } else {
    return sum_neighbours(sum_registers<Rows / 2>(row, stride, x, length),
                          sum_registers<Rows / 2>(row + Rows / 2 * stride, stride, x, length));
  }
}

/// Rows of up to two registers, as many at a time as a register has lanes. Returns how many it did.
template <class T>
HWY_FLATTEN Index sum_short(const Product<T>& op, const cpu::RowGroup& group, T* totals) {
  using V = Lanes<T>;
  const T* x = op.weights(group.outer, 0);
  const V x_low = V::load_first(x, group.end);
  const V x_high = V::load_first(x + V::count, group.end - V::count);
  Index first = 0;
  for (; first + V::count <= group.count; first += V::count) {
    const T* top = op.data + op.strides.offset(group.outer, group.inner + first);
    V sums = sum_registers<V::count>(top, op.strides.inner, x_low, group.end);
    if (group.end > V::count)
      sums = sums + sum_registers<V::count>(top + V::count, op.strides.inner, x_high, group.end - V::count);
    sums.store(totals + first);
  }
  return first;
}

template <class T>
HWY_FLATTEN void sum_along(const Product<T>& op, const cpu::RowGroup& group, T* totals) {
  const VectorAddition<T> addition;
  SumTree tree(addition);
  const Index rows_ahead = block_rows * ceil_div(256, group.end - group.begin);
  const Index done = group.end <= 2 * Lanes<T>::count ? sum_short(op, group, totals) : 0;
  for (Index first = done; first < group.count; first += block_rows) {
    const T* top = op.data + op.strides.offset(group.outer, group.inner + first);
    const Index rows = min<Index>(group.count - first, block_rows);
    for (Index i = group.begin; i < group.end; i += chunk_length) {
      const bool last = i + chunk_length >= group.end;
      RowBlock<T> block{{},
                        op.weights(group.outer, i),
                        last ? rows_ahead * op.strides.inner + group.begin - i : chunk_length};
      for (int r = 0; r < block_rows; ++r)
        block.rows[r] = top + min<Index>(r, rows - 1) * op.strides.inner + i;
      tree.add(block.sum_chunk(static_cast<int>(min<Index>(group.end - i, chunk_length))));
    }
    // The lanes beyond the block's rows are overwritten by the next block, or lie in the room after the
    // totals.
    tree.take_total().store(totals + first);
  }
}

/// Sums one unit, `length` columns that are `gap` apart, and merges it with the top `merges` levels of a
/// stack. A `Shallow` unit is eight strands of one element; any other is one strand.
template <bool Shallow, class T>
HWY_INLINE void sum_unit(const T* a, Index stride, const T* x, int length, Index count, T* top, Index pitch,
                         int merges, Index ahead) {
  using V = Lanes<T>;
  V weights[strand_length];
  const T* columns[strand_length];
#pragma GCC unroll 8
  for (int j = 0; j < strand_length; ++j) {
    columns[j] = a + j * stride;
    if (j < length) weights[j] = V(x[j * (Shallow ? 1 : strands_per_chunk)]);
  }
  const auto sum_at = [&](Index r, const auto& load) TWINKERN_INLINED {
    V sums[strand_length];
#pragma GCC unroll 8
    for (int j = 0; j < strand_length; ++j) {
      V& sum = sums[Shallow ? j : 0];
      if (j >= length) continue;
      __builtin_prefetch(columns[j] + r + ahead);
      sum = fma(load(columns[j] + r), weights[j], sum);
    }
    V sum = Shallow
                ? ((sums[0] + sums[1]) + (sums[2] + sums[3])) + ((sums[4] + sums[5]) + (sums[6] + sums[7]))
                : sums[0];
    T* level = top + r;
    for (int merged = 0; merged < merges; ++merged) sum = sum + V::load(level -= pitch);
    sum.store(level);
  };
  Index r = 0;
  for (; r + V::count <= count; r += V::count)
    sum_at(r, [](const T* from) TWINKERN_INLINED { return V::load(from); });
  if (r < count) sum_at(r, [&](const T* from) TWINKERN_INLINED { return V::load_first(from, count - r); });
}

template <bool Shallow, class T>
HWY_FLATTEN void sum_across(const Product<T>& op, const cpu::RowGroup& group, T* totals) {
  constexpr int gap = Shallow ? 1 : strands_per_chunk;
  const T* a = op.data + op.strides.offset(group.outer, group.inner);
  const Index pitch = round_up(group.count, 16);
  // Columns that are not much longer than the group follow each other, and make one stream with the next
  // chunk's.
  const Index ahead = op.strides.step * sizeof(T) <= 256 ? chunk_length * op.strides.step : 1024 / sizeof(T);
  Index depth = 0;
  std::uint64_t units = 0;
  for (Index chunk = group.begin; chunk < group.end; chunk += chunk_length) {
    const Index end = min(chunk + strands_per_chunk, group.end);
    for (Index i = chunk; i < end; i += Shallow ? strand_length : 1) {
      const bool last = chunk + chunk_length >= group.end && i + (Shallow ? strand_length : 1) >= end;
      const int merges = last ? static_cast<int>(depth) : std::countr_one(units++);
      const int length = static_cast<int>(min<Index>(ceil_div(group.end - i, gap), strand_length));
      sum_unit<Shallow>(a + i * op.strides.step, gap * op.strides.step, op.weights(group.outer, i), length,
                        group.count, totals + depth * pitch, pitch, merges, ahead);
      depth += 1 - merges;
    }
  }
}

template <class T>
bool sum_group(const Product<T>& op, bool across, const cpu::RowGroup& group, T* totals) {
  if (group.begin == group.end || (!across && op.strides.step != 1)) return false;
  if (!across) {
    sum_along(op, group, totals);
  } else if (group.end - group.begin <= strands_per_chunk) {
    sum_across<true>(op, group, totals);
  } else {
    sum_across<false>(op, group, totals);
  }
  return true;
}

#else

template <class T>
bool sum_group(const Product<T>& /*op*/, bool /*across*/, const cpu::RowGroup& /*group*/, T* /*totals*/) {
  return false;
}

#endif
}  // namespace twinkern::products::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinkern::products {

bool sum_by_hand(InstructionSet set, const Product<float>& op, bool across, const cpu::RowGroup& group,
                 float* totals) {
  return TWINKERN_FOR_INSTRUCTION_SET(set, sum_group<float>)(op, across, group, totals);
}

bool sum_by_hand(InstructionSet set, const Product<double>& op, bool across, const cpu::RowGroup& group,
                 double* totals) {
  return TWINKERN_FOR_INSTRUCTION_SET(set, sum_group<double>)(op, across, group, totals);
}

}  // namespace twinkern::products
#endif

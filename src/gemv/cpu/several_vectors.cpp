/// One matrix times several vectors, each summed in the order of reduce/ordered_sum.hpp.
///
/// As in Goto and van de Geijn, "Anatomy of high-performance matrix multiplication" (2008), a slice of the
/// matrix is packed into the L1 cache, whatever its layout, and multiplied by a few vectors at a time. Lanes
/// are rows, so the trees need no shuffles. A slice is 16 strands of a panel of rows. Each of its columns
/// takes two registers: twice the lanes in real rows, or the real and the imaginary parts of complex ones.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gemv/cpu/several_vectors.cpp"
#include "gemv/cpu/several_vectors.hpp"

#include <utility>

#include "cpu/simd.hpp"
#include "reduce/cpu/product_lanes.hpp"
#include "reduce/cpu/products.hpp"

HWY_BEFORE_NAMESPACE();
namespace twinkern::products::HWY_NAMESPACE {
#if TWINKERN_HAS_PACKS

constexpr int slice_strands = 16, unit_strands = 4;
constexpr int tile_vectors = HWY_TARGET == HWY_AVX3 ? 4 : 2, most_vectors = 32;
constexpr Index most_segment_length = 1 << 16;
constexpr int tree_levels = 12;  ///< Of a segment's units.

/// A packed slice and its partial sums, for all element types that are summed as `Sum`.
template <class Sum>
struct Panel {
  using Real = typename Pack<Sum>::Real;
  using P = Pack<Real>;
  static constexpr int parts = Pack<Sum>::parts;
  static constexpr int height = 2 * P::count / parts;

  /// A column, or one vector's sums.
  struct Pair {
    HWY_INLINE Pair operator+(const Pair& other) const { return {low + other.low, high + other.high}; }

    HWY_INLINE Pair plus_product(const Pair& a, const Sum& x) const {
      if constexpr (is_complex<Sum>) {
        const typename P::V re(x.re);
        const typename P::V im(x.im);
        return {P::of(fnma(a.high.lanes(), im, fma(a.low.lanes(), re, low.lanes()))),
                P::of(fma(a.high.lanes(), re, fma(a.low.lanes(), im, high.lanes())))};
      } else {
        const typename P::V weight(x);
        return {P::of(fma(a.low.lanes(), weight, low.lanes())),
                P::of(fma(a.high.lanes(), weight, high.lanes()))};
      }
    }

    /// With the numbers in the order of their rows.
    HWY_INLINE Pair in_order() const {
      if constexpr (is_complex<Sum>) {
        return {P::template shuffled<[](int i) { return i % 2 * P::count + i / 2; }>(low, high),
                P::template shuffled<[](int i) { return i % 2 * P::count + (i + P::count) / 2; }>(low, high)};
      } else {
        return *this;
      }
    }

    P low, high;
  };

  /// Multiplies the slice by `Vectors` vectors and adds it to their trees, which have `units` so far. `left`
  /// counts the columns from the slice's first to the end of its chunk.
  template <int Vectors>
  HWY_INLINE void multiply(const Sum* x, Index x_outer, int left, std::uint64_t units,
                           Pair (*levels)[tile_vectors]) const {
    for (int unit = 0; unit < min(left, slice_strands); unit += unit_strands, ++units) {
      Pair sums[3][Vectors];
      const auto sum_strand = [&](int strand, Pair* to) TWINKERN_INLINED {
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; ++v) to[v] = {P::zero(), P::zero()};
        const Pair* column = &columns[0][strand];
        for (int i = strand; i < left; i += strands_per_chunk, column += slice_strands) {
          const Pair a = *column;
#pragma GCC unroll 4
          for (int v = 0; v < Vectors; ++v) to[v] = to[v].plus_product(a, x[v * x_outer + i]);
        }
      };
      const auto add = [](Pair* to, const Pair* others) TWINKERN_INLINED {
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; ++v) to[v] = to[v] + others[v];
      };
      sum_strand(unit, sums[0]);
      sum_strand(unit + 1, sums[1]);
      add(sums[0], sums[1]);
      sum_strand(unit + 2, sums[1]);
      sum_strand(unit + 3, sums[2]);
      add(sums[1], sums[2]);
      add(sums[0], sums[1]);
      auto* level = levels;
      for (std::uint64_t carry = units; carry % 2 == 1; carry /= 2) add(sums[0], *level++);
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) (*level)[v] = sums[0][v];
    }
  }

  HWY_NOINLINE HWY_FLATTEN void multiply(const Sum* x, Index x_outer, int vectors, int left,
                                         std::uint64_t units) {
    auto* tree = trees;
    for (; vectors >= tile_vectors; vectors -= tile_vectors, x += tile_vectors * x_outer)
      multiply<tile_vectors>(x, x_outer, left, units, *tree++);
    for (int v = 0; v < vectors; ++v)
      multiply<1>(x + v * x_outer, x_outer, left, units,
                  reinterpret_cast<Pair(*)[tile_vectors]>(&(*tree)[0][v]));
  }

  HWY_INLINE Pair total(int vector, std::uint64_t units) const {
    Pair sum{P::zero(), P::zero()};
    for (; units != 0; units &= units - 1)
      sum = sum + trees[vector / tile_vectors][std::countr_zero(units)][vector % tile_vectors];
    return sum.in_order();
  }

  Pair columns[strand_length][slice_strands];
  Pair trees[most_vectors / tile_vectors][tree_levels][tile_vectors];
};

template <class P>
HWY_INLINE void transpose(P (&lines)[P::count]) {
#pragma GCC unroll 4
  for (int size = 1; size < P::count; size *= 2) {
    P moved[P::count];
#pragma GCC unroll 8
    for (int i = 0; i < P::count / 2; ++i) {
      moved[i] = P::template alternate<0>(lines[2 * i], lines[2 * i + 1]);
      moved[i + P::count / 2] = P::template alternate<1>(lines[2 * i], lines[2 * i + 1]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < P::count; ++i) lines[i] = moved[i];
  }
}

/// Packs `count` neighbouring columns of `rows` rows. It prefetches what lies `ahead` of what it reads.
template <class T>
HWY_NOINLINE HWY_FLATTEN void pack(const T* a, RowStrides strides, int rows, int count, Index ahead,
                                   bool conjugate, typename Panel<Unpacked<T>>::Pair* to) {
  using Shape = Panel<Unpacked<T>>;
  using P = typename Shape::P;
  using Part = std::conditional_t<is_complex<T>, typename Shape::Real, T>;
  constexpr int parts = Shape::parts;
  if (strides.inner == 1) {
    for (int column = 0; column < count; ++column) {
      const auto* from = reinterpret_cast<const Part*>(a + column * strides.step);
      for (const int line : {0, P::count, 2 * P::count - 1})
        __builtin_prefetch(from + ahead * parts + line, 0, 2);
      const P low = P::load_first(from, rows * parts);
      const P high = P::load_first(from + P::count, rows * parts - P::count);
      to[column] = {low, high};
      if (is_complex<T>)
        to[column] = {P::template alternate<0>(low, high), P::template alternate<1>(low, high)};
    }
  } else {
    T gathered[(Shape::height + 1) * slice_strands];
    if (strides.step != 1) {
      for (int r = 0; r < rows; ++r) {
        for (const int i : {0, count / 2})
          __builtin_prefetch(a + r * strides.inner + i * strides.step + ahead, 0, 2);
      }
      copy_rows(a, strides, rows, count, gathered);
      a = gathered, strides.inner = count, ahead = 0;
    }
    for (int top = 0; top < Shape::height; top += P::count) {
      for (int first = 0; first < count * parts; first += P::count) {
        P lines[P::count];
        const auto load = [&](const auto& read) TWINKERN_INLINED {
          const auto* from = reinterpret_cast<const Part*>(a + min(top, rows - 1) * strides.inner) + first;
#pragma GCC unroll 16
          for (int r = 0; r < P::count; ++r) {
            __builtin_prefetch(from + ahead * parts, 0, 2);
            lines[r] = read(from);
            if (top + r + 1 < rows) from += strides.inner * parts;
          }
        };
        if (const int left = count * parts - first; left >= P::count) {
          load([](const Part* from) TWINKERN_INLINED { return P::load(from); });
        } else {
          load([&](const Part* from)
                   TWINKERN_INLINED { return P::load_first(from, max(min(left, P::count - 1), 1)); });
        }
        transpose(lines);
        P* registers = reinterpret_cast<P*>(to + first / parts) + top / P::count;
#pragma GCC unroll 16
        for (int i = 0; i < P::count; ++i) registers[i * 2 / parts] = lines[i];
      }
    }
  }
  if (!is_complex<T> || !conjugate) return;
  for (int column = 0; column < count; ++column) to[column].high = P::of(-to[column].high.lanes());
}

/// A panel's rows over one segment, for `vectors` vectors. Finishes them, unless it is to leave `partials`.
template <class T>
HWY_FLATTEN void multiply_panel(const Product<T>& op, const Unpacked<T>* x, Index x_outer,
                                const cpu::RowGroup& group, int vectors, Unpacked<T>* partials) {
  using Sum = Unpacked<T>;
  constexpr int height = Panel<Sum>::height;
  Panel<Sum> panel;
  const T* a = op.data + group.inner * op.strides.inner;
  const Index step = op.strides.step, next_panel = height * op.strides.inner;
  const bool across = std::abs(op.strides.inner) < std::abs(step);
  std::uint64_t units = 0;
  for (Index chunk = group.begin; chunk < group.end; chunk += chunk_length) {
    const int length = static_cast<int>(min<Index>(group.end - chunk, chunk_length));
    // Along rows, the next chunk is prefetched in the order of the memory. Across them, the next slice is.
    Index next = chunk + length < group.end ? (chunk + length) * step : group.begin * step + next_panel;
    for (int strand = 0; strand < min(length, strands_per_chunk); strand += slice_strands) {
      for (int i = strand; i < length; i += strands_per_chunk, next += slice_strands * step) {
        const Index at = (chunk + i) * step;
        const Index ahead = !across                                       ? next - at
                            : group.end - group.begin <= chunk_length / 4 ? 2 * next_panel
                            : strand + slice_strands < strands_per_chunk  ? slice_strands * step
                                                                          : (chunk_length - strand) * step;
        pack(a + at, op.strides, static_cast<int>(group.count), min(length - i, slice_strands), ahead,
             op.conjugate, panel.columns[i / strands_per_chunk]);
      }
      panel.multiply(x + group.outer * x_outer + chunk + strand, x_outer, vectors, length - strand, units);
      units += ceil_div(min(length - strand, slice_strands), unit_strands);
    }
  }
  const bool plain = std::is_same_v<T, Sum> && group.count == height && op.y == nullptr &&
                     op.alpha == convert<Sum>(1) && op.result_strides.inner == 1;
  for (int v = 0; v < vectors; ++v) {
    const auto sums = panel.total(v, units);
    if (partials != nullptr) {
      std::memcpy(partials + v * height, &sums, sizeof(sums));
    } else if (plain) {
      std::memcpy(op.results + op.result_strides.offset(group.outer + v, group.inner), &sums, sizeof(sums));
    } else {
      cpu::finish_rows(op, group.outer + v, group.inner, group.count, reinterpret_cast<const Sum*>(&sums));
    }
  }
}

template <class T>
bool multiply_several(Executor& executor, const RowSet& rows, const Product<T>& op) {
  using Sum = Unpacked<T>;
  constexpr Index height = Panel<Sum>::height;
  if (rows.inner * rows.outer < 3 * height || 3 * rows.inner < height) return false;
  const Executor::Scope scope(executor);
  const auto* x = reinterpret_cast<const Sum*>(op.x);
  Index x_outer = op.x_outer;
  if constexpr (!std::is_same_v<T, Sum>) {
    const ArrayView widened = executor.temporary({rows.outer, rows.length}, DType::float32);
    executor.copy({op.x, {rows.outer, rows.length}, {op.x_outer, 1}}, widened);
    x = static_cast<const Sum*>(widened.data), x_outer = rows.length;
  }

  const Index panels = ceil_div(rows.inner, height), batches = ceil_div(rows.outer, most_vectors);
  const Index vectors = min<Index>(rows.outer, most_vectors);
  const Index shares = executor.threads() == 1 ? 1 : ceil_div(4 * executor.threads(), panels * batches);
  const Index length =
      std::clamp<Index>(power_of_two_above(ceil_div(rows.length, shares)), chunk_length, most_segment_length);
  const Index segments = ceil_div(rows.length, length), tiles = panels * batches;
  const Scratch<Sum> partials =
      segments > 1 ? executor.scratch<Sum>(tiles * segments * vectors * height) : Scratch<Sum>();
  const auto group_of = [&](Index tile, Index segment) {
    const Index inner = tile / batches * height;
    return cpu::RowGroup{tile % batches * most_vectors, inner, min(height, rows.inner - inner),
                         segment * length, min((segment + 1) * length, rows.length)};
  };
  const Index work = (min(length, rows.length) + 8) * (vectors + 8);
  parallel_for(executor, tiles * segments, ceil_div(1 << 14, work), [&](Index begin, Index end) {
    for (Index task = begin; task < end; ++task) {
      const cpu::RowGroup group = segments == 1 ? group_of(task, 0) : group_of(task % tiles, task / tiles);
      multiply_panel(op, x, x_outer, group, static_cast<int>(min(vectors, rows.outer - group.outer)),
                     segments > 1 ? partials.get() + task * vectors * height : nullptr);
    }
  });
  if (segments == 1) return true;
  parallel_for(executor, tiles, ceil_div(512, segments * vectors), [&](Index begin, Index end) {
    const Addition<Sum> addition;
    SumTree tree(addition);
    for (Index tile = begin; tile < end; ++tile) {
      const cpu::RowGroup group = group_of(tile, 0);
      for (Index v = 0; v < min(vectors, rows.outer - group.outer); ++v) {
        for (Index r = 0; r < group.count; ++r) {
          for (Index segment = 0; segment < segments; ++segment)
            tree.add(partials.get()[((segment * tiles + tile) * vectors + v) * height + r]);
          op.finish(group.outer + v, group.inner + r, {}, tree.take_total());
        }
      }
    }
  });
  return true;
}

#else

template <class T>
bool multiply_several(Executor& /*executor*/, const RowSet& /*rows*/, const Product<T>& /*op*/) {
  return false;
}

#endif
}  // namespace twinkern::products::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinkern::products {

template <class T>
bool multiply_several_on_cpu(Executor& executor, const RowSet& rows, const Product<T>& op) {
  // With fewer vectors than this, packing costs more than it saves.
  const Index least = op.strides.step == 1 && rows.length > 8         ? 4
                      : op.strides.step == 1 || op.strides.inner == 1 ? 7
                                                                      : 2;
  if (rows.outer < least || op.strides.outer != 0 || rows.length == 0 || rows.relay != Relay::none)
    return false;
  return TWINKERN_FOR_INSTRUCTION_SET(executor.instruction_set(), multiply_several<T>)(executor, rows, op);
}

template bool multiply_several_on_cpu(Executor&, const RowSet&, const Product<Float16>&);
template bool multiply_several_on_cpu(Executor&, const RowSet&, const Product<BFloat16>&);
template bool multiply_several_on_cpu(Executor&, const RowSet&, const Product<float>&);
template bool multiply_several_on_cpu(Executor&, const RowSet&, const Product<double>&);
template bool multiply_several_on_cpu(Executor&, const RowSet&, const Product<Complex<float>>&);
template bool multiply_several_on_cpu(Executor&, const RowSet&, const Product<Complex<double>>&);

}  // namespace twinkern::products
#endif

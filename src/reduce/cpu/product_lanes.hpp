/// Registers of the numbers that products are summed in. Included once for each instruction set, after
/// cpu/simd.hpp.
#if defined(TWINKERN_PRODUCT_LANES_DEFINED) == defined(HWY_TARGET_TOGGLE)
#ifdef TWINKERN_PRODUCT_LANES_DEFINED
#undef TWINKERN_PRODUCT_LANES_DEFINED
#else
#define TWINKERN_PRODUCT_LANES_DEFINED
#endif

// A register must hold a sum of each of four rows, which NEON cannot in float64.
#undef TWINKERN_HAS_PACKS
#define TWINKERN_HAS_PACKS (HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3)

#if TWINKERN_HAS_PACKS
HWY_BEFORE_NAMESPACE();
namespace twinkern::products::HWY_NAMESPACE {

using cpu::HWY_NAMESPACE::Lanes;
namespace hn = hwy::HWY_NAMESPACE;

/// A register of real or complex numbers. Unlike Lanes it starts uninitialised, so that arrays of it are
/// free.
template <class T>
struct Pack {
  using Real = std::conditional_t<sizeof(T) == (is_complex<T> ? 16 : 8), double, float>;
  using V = Lanes<Real>;
  using HalfBits = hn::Rebind<std::uint16_t, typename V::Tag>;
  static constexpr int parts = is_complex<T> ? 2 : 1;
  static constexpr int count = V::count / parts;

  static HWY_INLINE Pack of(const V& lanes) { return {lanes.raw.raw}; }
  HWY_INLINE V lanes() const { return decltype(V::raw){raw}; }

  static HWY_INLINE Pack zero() { return of(V()); }
  static HWY_INLINE Pack load(const T* from) { return of(V::load(reinterpret_cast<const Real*>(from))); }
  static HWY_INLINE Pack load_first(const T* from, Index first) {
    return of(V::load_first(reinterpret_cast<const Real*>(from), first * parts));
  }
  template <class Half>
  requires(sizeof(Half) == 2) static HWY_INLINE Pack load(const Half* from) {
    return widened<Half>(hn::LoadU(HalfBits(), reinterpret_cast<const std::uint16_t*>(from)));
  }
  template <class Half>
  requires(sizeof(Half) == 2) static HWY_INLINE Pack load_first(const Half* from, Index first) {
    if (first >= count) return load(from);
    first = max<Index>(first, 0);
#if HWY_TARGET == HWY_AVX3
    return widened<Half>(hn::MaskedLoad(hn::FirstN(HalfBits(), first), HalfBits(),
                                        reinterpret_cast<const std::uint16_t*>(from)));
#else
    Half padded[count] = {};  // AVX2 has no masked load of 16 bits.
    std::copy_n(from, first, padded);
    return load(padded);
#endif
  }
  template <class Half>
  static HWY_INLINE Pack widened(hn::Vec<HalfBits> bits) {
    using Format = std::conditional_t<std::is_same_v<Half, Float16>, hwy::float16_t, hwy::bfloat16_t>;
    return of(hn::PromoteTo(typename V::Tag(), hn::BitCast(hn::Rebind<Format, HalfBits>(), bits)));
  }
  static HWY_INLINE Pack broadcast(const T& value) {
    if constexpr (is_complex<T> && sizeof(T) == 8) {
      return of(hn::BitCast(typename V::Tag(), Lanes<double>(bit_cast<double>(value)).raw));
    } else if constexpr (is_complex<T>) {
      return of(hn::LoadDup128(typename V::Tag(), &value.re));
    } else {
      return of(V(value));
    }
  }
  HWY_INLINE void store(T* to) const { lanes().store(reinterpret_cast<Real*>(to)); }
  HWY_INLINE Pack operator+(const Pack& other) const { return {raw + other.raw}; }

  /// Lane i of the result is lane `Source(i)` of the two together.
  template <auto Source>
  static HWY_INLINE Pack shuffled(const Pack& low, const Pack& high) {
    return shuffled<Source>(low, high, std::make_integer_sequence<int, V::count>());
  }
  template <auto Source, int... Lane>
  static HWY_INLINE Pack shuffled(const Pack& low, const Pack& high,
                                  std::integer_sequence<int, Lane...> /*lanes*/) {
    return {__builtin_shufflevector(low.raw, high.raw, Source(Lane)...)};
  }

  /// For `moved`: number i is to come from number `source(i)`, modulo the count.
  template <class Source>
  static HWY_INLINE auto table(const Source& source) {
    hwy::MakeSigned<Real> from[V::count];
#pragma omp simd
    for (int i = 0; i < V::count; ++i) from[i] = (source(i / parts) & (count - 1)) * parts + i % parts;
    return hn::SetTableIndices(typename V::Tag(), from);
  }
  template <class Table>
  HWY_INLINE Pack moved(const Table& by) const {
    return of(hn::TableLookupLanes(lanes().raw, by));
  }

  /// Every other number of `low` and then of `high`, from number `First` on.
  template <int First>
  static HWY_INLINE Pack alternate(const Pack& low, const Pack& high) {
    return shuffled<[](int i) { return 2 * i - i % parts + First * parts; }>(low, high);
  }

  /// One level of the tree over the numbers of `low` and then those of `high`.
  static HWY_INLINE Pack sum_neighbours(const Pack& low, const Pack& high) {
    return alternate<0>(low, high) + alternate<1>(low, high);
  }

  decltype(decltype(V::raw)::raw) raw;
};

/// Elements of x, ready to be multiplied by those of the matrix as Product::add does.
template <class T>
struct Weights {
  using P = Pack<Unpacked<T>>;

  HWY_INLINE Weights(const P& x, bool conjugate) : direct(x), crossed(x) {
    if constexpr (is_complex<T>) {
      const P swapped = P::template shuffled<[](int i) { return i ^ 1; }>(x, x);
      crossed = {swapped.raw * (conjugate ? P::broadcast({1, -1}) : P::broadcast({-1, 1})).raw};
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

template <class T>
struct PackAddition {
  using Sum = Pack<Unpacked<T>>;
  static Sum zero() { return Sum::zero(); }
  static Sum merge(const Sum& a, const Sum& b) { return a + b; }
};

/// Copies rows so that they follow each other without gaps. It may write a register's worth beyond them.
template <class T>
HWY_NOINLINE HWY_FLATTEN void copy_rows(const T* from, const RowStrides& strides, Index rows, Index length,
                                        T* to) {
  const Index step = strides.step, pitch = strides.inner;
  if (pitch == length * step) length *= std::exchange(rows, 1);
  for (Index r = 0; r < rows; ++r, from += pitch, to += length) {
    if constexpr (sizeof(T) >= 4) {
      // One of two channels, or one part of complex numbers.
      using P = Pack<T>;
      if (step == 2) {
        for (Index i = 0, left = 2 * length - 1; i < length; i += P::count, left -= 2 * P::count) {
          P::template alternate<0>(P::load_first(from + 2 * i, left),
                                   P::load_first(from + 2 * i + P::count, left - P::count))
              .store(to + i);
        }
        continue;
      }
    }
#pragma GCC unroll 4
    for (Index i = 0; i < length; ++i) to[i] = from[i * step];
  }
}

}  // namespace twinkern::products::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
#endif

/// For kernels that are vectorised by hand, with Highway. A kernel file defines HWY_TARGET_INCLUDE as its own
/// path and includes this, and is then compiled once for each instruction set.
///
/// Only Highway's headers are used, so the target is chosen here rather than by its library.
#include <hwy/foreach_target.h>
// foreach_target.h must come first.
#include <hwy/highway.h>

#ifndef TWINKERN_FOR_INSTRUCTION_SET
#include "cpu/instruction_sets.hpp"

/// Whether the target being compiled has vector registers and a fused multiply-add: AVX2, AVX-512 or NEON.
#define TWINKERN_HAS_SIMD (HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128)

/// The version of the function `name` for an instruction set.
#define TWINKERN_FOR_INSTRUCTION_SET(set, name) \
  ::twinkern::cpu::choose(set, &HWY_STATIC_DISPATCH(name), HWY_CHOOSE_AVX2(name), HWY_CHOOSE_AVX3(name))

namespace twinkern::cpu {

/// A version is null where the compiler's own baseline covers it.
template <class F>
F* choose(InstructionSet set, F* portable, std::type_identity_t<F*> avx2, std::type_identity_t<F*> avx512) {
  F* wanted = set == InstructionSet::avx512 ? avx512 : set == InstructionSet::avx2 ? avx2 : nullptr;
  return wanted != nullptr ? wanted : portable;
}

}  // namespace twinkern::cpu
#endif

#if defined(TWINKERN_SIMD_DEFINED) == defined(HWY_TARGET_TOGGLE)
#ifdef TWINKERN_SIMD_DEFINED
#undef TWINKERN_SIMD_DEFINED
#else
#define TWINKERN_SIMD_DEFINED
#endif

HWY_BEFORE_NAMESPACE();
namespace twinkern::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// The result of comparing Lanes.
template <class T>
struct LaneMask {
  LaneMask operator!() const { return {hn::Not(raw)}; }
  LaneMask operator&(const LaneMask& other) const { return {hn::And(raw, other.raw)}; }

  hn::Mask<hn::ScalableTag<T>> raw;
};

/// A SIMD register that reads as a number, so that the arithmetic which the GPU uses can be used as it is.
template <class T>
struct Lanes {
  using Tag = hn::ScalableTag<T>;
  using Bits = hn::RebindToUnsigned<Tag>;
  static constexpr int count = static_cast<int>(hn::MaxLanes(Tag{}));

  Lanes() : raw(hn::Zero(Tag{})) {}
  explicit Lanes(T value) : raw(hn::Set(Tag{}, value)) {}
  Lanes(hn::Vec<Tag> vector) : raw(vector) {}

  static Lanes load(const T* from) { return hn::LoadU(Tag{}, from); }
  /// Zero after the first `count`, which are all that is read.
  static Lanes load_first(const T* from, Index count) {
    if (count >= Lanes::count) return load(from);  // Masked loads that miss the cache are slow.
    return count <= 0 ? Lanes() : Lanes(hn::MaskedLoad(hn::FirstN(Tag{}, count), Tag{}, from));
  }
  void store(T* to) const { hn::StoreU(raw, Tag{}, to); }

  Lanes operator-() const { return hn::Neg(raw); }
  Lanes operator+(const Lanes& other) const { return hn::Add(raw, other.raw); }
  Lanes operator-(const Lanes& other) const { return hn::Sub(raw, other.raw); }
  Lanes operator*(const Lanes& other) const { return hn::Mul(raw, other.raw); }
  Lanes operator/(const Lanes& other) const { return hn::Div(raw, other.raw); }
  LaneMask<T> operator<(const Lanes& other) const { return {hn::Lt(raw, other.raw)}; }
  LaneMask<T> operator<=(const Lanes& other) const { return {hn::Le(raw, other.raw)}; }

  hn::Vec<Tag> raw;
};

template <class T>
Lanes<T> fma(const Lanes<T>& a, const Lanes<T>& b, const Lanes<T>& c) {
#if TWINKERN_HAS_SIMD
  return hn::MulAdd(a.raw, b.raw, c.raw);
#else
  // Elsewhere MulAdd rounds twice.
  T values[3][Lanes<T>::count];
  a.store(values[0]);
  b.store(values[1]);
  c.store(values[2]);
  for (int i = 0; i < Lanes<T>::count; ++i)
    values[0][i] = twinkern::fma(values[0][i], values[1][i], values[2][i]);
  return Lanes<T>::load(values[0]);
#endif
}

#if TWINKERN_HAS_SIMD
template <class T>
Lanes<T> fnma(const Lanes<T>& a, const Lanes<T>& b, const Lanes<T>& c) {
  return hn::NegMulAdd(a.raw, b.raw, c.raw);
}
#endif

template <class T>
Lanes<T> abs(const Lanes<T>& x) {
  return hn::Abs(x.raw);
}

template <class T>
Lanes<T> max(const Lanes<T>& a, const Lanes<T>& b) {
  return hn::Max(a.raw, b.raw);
}

template <class T>
Lanes<T> min(const Lanes<T>& a, const Lanes<T>& b) {
  return hn::Min(a.raw, b.raw);
}

template <class T>
Lanes<T> select(const LaneMask<T>& condition, const Lanes<T>& yes, const Lanes<T>& no) {
  return hn::IfThenElse(condition.raw, yes.raw, no.raw);
}

/// Bit i is set if the condition holds in lane i. For up to eight lanes.
template <class T>
unsigned lanes_of(const LaneMask<T>& condition) {
  static_assert(Lanes<T>::count <= 8);
  std::uint8_t bits[8] = {};
  hn::StoreMaskBits(typename Lanes<T>::Tag{}, condition.raw, bits);
  return bits[0];
}

template <class T, class F>
Lanes<T> in_each_lane(const Lanes<T>& x, const F& f) {
  T values[Lanes<T>::count];
  x.store(values);
  for (T& value : values) value = f(value);
  return Lanes<T>::load(values);
}

inline Lanes<double> square_root(const Lanes<double>& x) {
#if TWINKERN_HAS_SIMD
  return hn::Sqrt(x.raw);
#else
  return in_each_lane(x, [](double value) { return twinkern::square_root(value); });
#endif
}

/// The number whose bits are `minuend` less half those of `x`.
template <class T, class Unsigned>
Lanes<T> less_half_bits(Unsigned minuend, const Lanes<T>& x) {
  const typename Lanes<T>::Bits bits;
  return hn::BitCast(typename Lanes<T>::Tag{},
                     hn::Sub(hn::Set(bits, minuend), hn::ShiftRight<1>(hn::BitCast(bits, x.raw))));
}

}  // namespace twinkern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

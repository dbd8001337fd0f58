/// The attraction between two bodies. `V` is a float, a double, or a SIMD vector of either.
#pragma once

#include "base/numbers.hpp"

namespace twinkern::jobs::nbody {

/// Halving a number's bits halves its exponent, so subtracting them from these gives a y with x y^2 between
/// 3/4 and 27/32: the narrowest range that any constant gives.
template <class T>
constexpr auto guess_bits = std::uint64_t{0x5fe4000000000000};
template <>
inline constexpr auto guess_bits<float> = std::uint32_t{0x5f200000};
constexpr double guess_middle = 0.796875;

template <class T, class Unsigned>
TWINKERN_SHARED std::enable_if_t<std::is_floating_point_v<T>, T> less_half_bits(Unsigned minuend, T x) {
  return bit_cast<T>(minuend - (bit_cast<Unsigned>(x) >> 1));
}

/// x^(-1/2) to 3e-6. The polynomials here are minimax fits over the range of the guess.
template <class T, bool Exact = true, class V>
TWINKERN_SHARED V rough_inverse_root(const V& x) {
#ifdef __CUDA_ARCH__
  if constexpr (!Exact) {
    V root;
    if constexpr (sizeof(T) == 4) asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(root) : "f"(x));
    if constexpr (sizeof(T) == 8) asm("rsqrt.approx.ftz.f64 %0, %1;" : "=d"(root) : "d"(x));
    return root;
  }
#endif
  const V guess = less_half_bits(guess_bits<T>, x);
  const V off = fma(-x, guess * guess, V(T(guess_middle)));
  const V upper = fma(V(T(0.6941170180635211)), off, V(T(0.663213037437992)));
  return guess * fma(fma(upper, off, V(T(0.7028844762539456))), off, V(T(1.120223607176683)));
}

/// In float64, to the last bit or so.
template <class V>
TWINKERN_SHARED V inverse_root(const V& x) {
  const V root = rough_inverse_root<double>(x);
  const V error = fma(-x, root * root, V(1.0));
  return fma(root, error * fma(error, V(0.375), V(0.5)), root);
}

/// x^(-3/2), to 2.9e-7 in float32 and 5e-16 in float64. The GPU's own rsqrt cannot be repeated on a CPU, and
/// a square root and a division take twice as long.
template <class T, bool Exact = true, class V>
TWINKERN_SHARED V inverse_cube(const V& x) {
  if constexpr (sizeof(T) == 4 && Exact) {
    const V guess = less_half_bits(guess_bits<T>, x);
    const V square = guess * guess;
    const V off = fma(-x, square, V(T(guess_middle)));
    const V upper = fma(fma(V(8.616897F), off, V(6.10969F)), off, V(4.1508265F));
    return square * guess * fma(fma(upper, off, V(2.6461399F)), off, V(1.4057714F));
  } else {
    const V root = rough_inverse_root<T, Exact>(x);
    const V square = root * root;
    const V cube = square * root;
    if constexpr (sizeof(T) == 4) return cube;
    const V error = fma(-x, square, V(T(1)));
    return fma(cube, error * fma(error, V(T(1.875)), V(T(1.5))), cube);
  }
}

/// What `scaled_inverse_cube` leaves out, for the caller to apply once to a whole sum.
template <class T>
TWINKERN_SHARED double cube_factor(bool exact) {
  return !exact ? 1 : sizeof(T) == 4 ? 8.616905446892757 : 0.1455559974377595;
}

/// x^(-3/2) / cube_factor, to 3.3e-7 in float32 and 6e-16 in float64. Each polynomial is that of
/// `inverse_cube`, divided by its leading coefficient and moved to where the next is zero, which saves it an
/// operation.
template <class T, bool Exact, class V>
TWINKERN_SHARED V scaled_inverse_cube(const V& x) {
  if constexpr (!Exact) {
    return inverse_cube<T, false>(x);
  } else if constexpr (sizeof(T) == 4) {
    const V guess = less_half_bits(guess_bits<T>, x);
    const V square = guess * guess;
    const V off = fma(-x, square, V(0.97413385F));
    const V even = fma(off, off, V(0.14659134F));
    return square * guess * fma(even, even, fma(V(0.18087015F), off, V(0.099391975F)));
  } else {
    const V guess = less_half_bits(guess_bits<T>, x);
    const V off = fma(-x, guess * guess, V(1.1153674252341261));
    const V root = guess * fma(fma(off, off, V(0.7083188204851577)), off, V(1.3559816999830772));
    const V square = root * root;
    const V error = fma(-x, square, V(2.905779496));
    return square * root * fma(error, error, V(1.608296091309336));
  }
}

/// In units that keep every power of a distance within range; see Units.
template <class V>
struct alignas(max<std::size_t>(16, alignof(V))) Body {
  V x, y, z, mass;
};

template <class V, class T>
TWINKERN_SHARED Body<V> broadcast(const Body<T>& body) {
  return {V(body.x), V(body.y), V(body.z), V(body.mass)};
}

/// Sums of m d / r^3 and of m / r.
template <class V>
struct Field {
  V x, y, z, potential;
};

template <class T>
TWINKERN_SHARED void add_field(Field<double>& total, const Field<T>& part) {
  total = {total.x + part.x, total.y + part.y, total.z + part.z, total.potential + part.potential};
}

/// From one body to another.
template <class V>
struct Separation {
  TWINKERN_SHARED Separation(const Body<V>& from, const Body<V>& to, const V& softening_squared)
      : x(to.x - from.x),
        y(to.y - from.y),
        z(to.z - from.z),
        squared(fma(x, x, fma(y, y, fma(z, z, softening_squared)))) {}

  /// `weight` is the other body's mass over the distance cubed.
  template <bool Potential>
  TWINKERN_SHARED void pull_first(Field<V>& field, const V& weight) const {
    field = {fma(weight, x, field.x), fma(weight, y, field.y), fma(weight, z, field.z),
             Potential ? fma(weight, squared, field.potential) : field.potential};
  }

  template <bool Potential>
  TWINKERN_SHARED void pull_second(Field<V>& field, const V& weight) const {
    field = {fma(-weight, x, field.x), fma(-weight, y, field.y), fma(-weight, z, field.z),
             Potential ? fma(weight, squared, field.potential) : field.potential};
  }

  V x, y, z, squared;
};

}  // namespace twinkern::jobs::nbody

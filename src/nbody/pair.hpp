/// The attraction between two bodies. `V` is a float, a double, or a SIMD vector of either.
#pragma once

#include "core/numbers.hpp"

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

/// x^(-3/2), to 2.9e-7 in float32 and 5e-16 in float64. The GPU's own rsqrt cannot be repeated on a CPU, and
/// a square root and a division take twice as long. The polynomials are minimax fits over the range of the
/// guess.
template <class T, class V>
TWINKERN_SHARED V inverse_cube(const V& x) {
  const V guess = less_half_bits(guess_bits<T>, x);
  const V square = guess * guess;
  const V off = fma(-x, square, V(static_cast<T>(guess_middle)));
  if constexpr (sizeof(T) == 4) {
    const V upper = fma(fma(V(8.616897F), off, V(6.10969F)), off, V(4.1508265F));
    return square * guess * fma(fma(upper, off, V(2.6461399F)), off, V(1.4057714F));
  } else {
    const V upper = fma(V(0.6941170180635211), off, V(0.663213037437992));
    const V root = guess * fma(fma(upper, off, V(0.7028844762539456)), off, V(1.120223607176683));
    const V root_square = root * root;
    const V error = fma(-x, root_square, V(1.0));
    const V cube = root_square * root;
    return fma(cube, error * fma(error, V(1.875), V(1.5)), cube);
  }
}

/// In units that keep every power of a distance within range; see Units.
template <class T>
struct alignas(16) Body {
  T x, y, z, mass;
};

/// Sums of m d / r^3 and of m / r.
template <class V>
struct Field {
  V x, y, z, potential;
};

template <class T>
TWINKERN_SHARED void add_field(Field<double>& total, const Field<T>& part) {
  total = {total.x + part.x, total.y + part.y, total.z + part.z, total.potential + part.potential};
}

/// Adds one source's field at a point. `keep` passes a value through, or makes it zero for a body and itself.
template <bool Potential, class T, class V, class Keep>
TWINKERN_SHARED void add_source(Field<V>& field, const V& x, const V& y, const V& z, const Body<T>& source,
                                const V& softening_squared, const Keep& keep) {
  const V dx = V(source.x) - x;
  const V dy = V(source.y) - y;
  const V dz = V(source.z) - z;
  const V distance_squared = fma(dx, dx, fma(dy, dy, fma(dz, dz, softening_squared)));
  const V weight = keep(V(source.mass) * inverse_cube<T>(distance_squared));
  field.x = fma(weight, dx, field.x);
  field.y = fma(weight, dy, field.y);
  field.z = fma(weight, dz, field.z);
  if constexpr (Potential) field.potential = fma(weight, distance_squared, field.potential);
}

}  // namespace twinkern::jobs::nbody

/// Dual numbers, for forward-mode automatic differentiation, and helpers that let one formula serve duals,
/// doubles and SIMD lanes alike. The value of a dual result has the bits of the plain one.
#pragma once

#include "nbody/pair.hpp"

namespace twinkern::jobs::nbody {

TWINKERN_SHARED double select(bool condition, double yes, double no) { return condition ? yes : no; }
/// Bit i is set if the condition holds in lane i.
TWINKERN_SHARED unsigned lanes_of(bool condition) { return condition ? 1 : 0; }
template <class F>
TWINKERN_SHARED double in_each_lane(double x, const F& f) {
  return f(x);
}

template <class V>
struct Dual {
  V value, slope;

  Dual() = default;
  TWINKERN_SHARED Dual(const V& at, const V& rising) : value(at), slope(rising) {}
  template <class Constant>
  TWINKERN_SHARED explicit Dual(const Constant& constant) : value(constant), slope(0.0) {}

  TWINKERN_SHARED Dual operator-() const { return {-value, -slope}; }
  TWINKERN_SHARED Dual operator+(const Dual& b) const { return {value + b.value, slope + b.slope}; }
  TWINKERN_SHARED Dual operator-(const Dual& b) const { return {value - b.value, slope - b.slope}; }
  TWINKERN_SHARED Dual operator*(const Dual& b) const {
    return {value * b.value, fma(value, b.slope, slope * b.value)};
  }
  TWINKERN_SHARED Dual operator/(const Dual& b) const {
    const V quotient = value / b.value;
    return {quotient, fma(-quotient, b.slope, slope) / b.value};
  }
  friend TWINKERN_SHARED Dual fma(const Dual& a, const Dual& b, const Dual& c) {
    return {fma(a.value, b.value, c.value), fma(a.value, b.slope, fma(a.slope, b.value, c.slope))};
  }
  friend TWINKERN_SHARED Dual square_root(const Dual& a) {
    const V root = square_root(a.value);
    return {root, a.slope / (root + root)};
  }
};

template <class T>
constexpr bool is_dual = false;
template <class V>
inline constexpr bool is_dual<Dual<V>> = true;

template <class Mask, class V>
TWINKERN_SHARED Dual<V> select(const Mask& condition, const Dual<V>& yes, const Dual<V>& no) {
  return {select(condition, yes.value, no.value), select(condition, yes.slope, no.slope)};
}

template <class T>
TWINKERN_SHARED const auto& value_of(const T& x) {
  if constexpr (is_dual<T>) {
    return x.value;
  } else {
    return x;
  }
}

template <class T>
using ValueOf = std::decay_t<decltype(value_of(std::declval<T>()))>;

/// r^-3 from r^2.
template <class T>
TWINKERN_SHARED T per_cube(const T& squared) {
  if constexpr (is_dual<T>) {
    const auto cube = inverse_cube<double>(squared.value);
    return {cube, ValueOf<T>(-1.5) * cube * squared.slope / squared.value};
  } else {
    return inverse_cube<double>(squared);
  }
}

template <class T>
struct Vector {
  T x, y, z;

  TWINKERN_SHARED Vector operator+(const Vector& b) const { return {x + b.x, y + b.y, z + b.z}; }
  TWINKERN_SHARED Vector operator-(const Vector& b) const { return {x - b.x, y - b.y, z - b.z}; }
  TWINKERN_SHARED Vector operator*(const T& factor) const { return {x * factor, y * factor, z * factor}; }
  /// this + factor b.
  TWINKERN_SHARED Vector plus(const T& factor, const Vector& b) const {
    return {fma(factor, b.x, x), fma(factor, b.y, y), fma(factor, b.z, z)};
  }
  TWINKERN_SHARED T dot(const Vector& b) const { return fma(x, b.x, fma(y, b.y, z * b.z)); }
  TWINKERN_SHARED T squared() const { return dot(*this); }
  TWINKERN_SHARED Vector cross(const Vector& b) const {
    return {y * b.z - z * b.y, z * b.x - x * b.z, x * b.y - y * b.x};
  }
  TWINKERN_SHARED Vector<ValueOf<T>> values() const { return {value_of(x), value_of(y), value_of(z)}; }
  static TWINKERN_SHARED Vector zero() { return {T(0.0), T(0.0), T(0.0)}; }
};

}  // namespace twinkern::jobs::nbody

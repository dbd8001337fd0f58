/// Fixed potentials that are added to the bodies' own gravity. docs/nbody.md has their formulas.
#pragma once

#include "base/elementary.hpp"
#include "nbody/dual.hpp"
#include "twinkern/nbody.hpp"

namespace twinkern::jobs::nbody {

constexpr double ln_2 = 0.6931471805599453;

/// ln(1 + u), for u of 0 or more.
TWINKERN_SHARED double logarithm_of_one_plus(double u) {
  const double s = u / (2 + u);
  return s <= 0.2 ? 2 * odd_series(s, s * s) : ln_2 * binary_logarithm(1 + u);
}

/// ln(1 + u) - u / (1 + u): the mass within u scale radii of an NFW halo.
struct NfwMass {
  TWINKERN_SHARED double operator()(double u) const {
    const double s = u / (2 + u);
    if (!(s <= 0.2)) return logarithm_of_one_plus(u) - u / (1 + u);
    // The terms of first order cancel, so they are left out.
    double tail = 0;
    for (int odd = 25; odd > 1; odd -= 2) tail = (tail + 1.0 / odd) * (s * s);
    return 2 * s * (tail + s / (1 + s));
  }
};

/// A Potential as kernels take it.
struct External {
  using Kind = Potential::Kind;

  External(const Potential& given, double G)
      : kind(given.kind),
        strength(kind == Kind::logarithmic ? given.speed * given.speed : G * given.mass),
        scale(given.scale),
        height(given.height),
        stretch(1 / (given.flattening * given.flattening)),
        centre{given.centre[0], given.centre[1], given.centre[2]} {}

  Kind kind;
  double strength, scale, height, stretch;
  Vector<double> centre;

  /// The acceleration is -(planar x, planar y, vertical z).
  template <class T>
  struct Stiffness {
    T planar, vertical;
  };

  TWINKERN_SHARED bool has_cusp() const { return kind == Kind::hernquist || kind == Kind::nfw; }

  template <class T>
  TWINKERN_SHARED Vector<T> offset(const Vector<T>& at) const {
    return at - Vector<T>{T(centre.x), T(centre.y), T(centre.z)};
  }

  template <class T>
  TWINKERN_SHARED Stiffness<T> stiffness(const Vector<T>& d) const {
    const T planar = fma(d.x, d.x, d.y * d.y);
    if (kind == Kind::logarithmic) {
      const T weight = T(strength) / fma(d.z * T(stretch), d.z, planar + T(scale * scale));
      return {weight, weight * T(stretch)};
    }
    if (kind == Kind::miyamoto_nagai) {
      const T thickness = square_root(fma(d.z, d.z, T(height * height)));
      const T depth = T(scale) + thickness;
      const T weight = T(strength) * per_cube(fma(depth, depth, planar));
      return {weight, weight * depth / thickness};
    }
    // A body at the very centre of a cusp feels no force, rather than 0 / 0.
    const T squared = fma(d.z, d.z, planar + T(scale * scale * (has_cusp() ? 0x1p-200 : 1)));
    if (!has_cusp()) {
      const T weight = T(strength) * per_cube(squared);
      return {weight, weight};
    }
    const T u = square_root(squared) / T(scale);
    const T beyond = T(1.0) + u;
    T within = u * u / (beyond * beyond);
    if (kind == Kind::nfw) {
      within = T(in_each_lane(value_of(u), NfwMass{}));
      if constexpr (is_dual<T>) within.slope = u.slope * u.value / (beyond.value * beyond.value);
    }
    const T weight = T(strength) * within * per_cube(squared);
    return {weight, weight};
  }

  /// Returns `sum` plus the acceleration at a point.
  template <class T>
  TWINKERN_SHARED Vector<T> accelerate(const Vector<T>& at, const Vector<T>& sum) const {
    const Vector<T> d = offset(at);
    const Stiffness<T> k = stiffness(d);
    return {fma(-k.planar, d.x, sum.x), fma(-k.planar, d.y, sum.y), fma(-k.vertical, d.z, sum.z)};
  }

  /// 1 / t^2, where t is the time scale on which the force on a body changes. It limits the step.
  template <class V>
  TWINKERN_SHARED V rate(const Vector<V>& at, const Vector<V>& velocity) const {
    const Vector<V> d = offset(at);
    const Stiffness<V> k = stiffness(d);
    // A cusp has no core. Steps stop shrinking at a billionth of its scale, so that bodies can cross it.
    const double core = has_cusp() ? scale * 0x1p-30 : kind == Kind::miyamoto_nagai ? height : scale;
    const V size = d.squared() + V(core * core);
    V passing = velocity.squared() / size;
    if (kind == Kind::miyamoto_nagai)
      passing = max(passing, velocity.z * velocity.z / fma(d.z, d.z, V(core * core)));
    if (kind == Kind::logarithmic) passing = passing * V(max(stretch, 1 / stretch));
    const V falling = max(abs(k.planar), abs(k.vertical));
    return max(passing, has_cusp() ? falling * d.squared() / size : falling);
  }

  /// Per unit mass.
  double potential(const Vector<double>& at) const {
    const Vector<double> d = offset(at);
    const double planar = fma(d.x, d.x, d.y * d.y);
    const double r = square_root(d.squared());
    switch (kind) {
      case Kind::hernquist: return -strength / (r + scale);
      case Kind::nfw: return r == 0 ? -strength / scale : -strength * logarithm_of_one_plus(r / scale) / r;
      case Kind::logarithmic:
        return strength / 2 * ln_2 * binary_logarithm(fma(d.z * stretch, d.z, planar + scale * scale));
      default: {
        const double depth = kind == Kind::miyamoto_nagai ? scale + square_root(d.z * d.z + height * height)
                                                          : square_root(d.z * d.z + scale * scale);
        return -strength / square_root(fma(depth, depth, planar));
      }
    }
  }
};

inline std::vector<External> externals_of(const SimulationOptions& options) {
  std::vector<External> all;
  all.reserve(options.external.size());
  for (const Potential& potential : options.external) all.emplace_back(potential, options.G);
  return all;
}

/// Over the bodies of dense N x 3 arrays.
template <class T>
struct AddExternal {
  External external;
  const T* positions;
  T* accelerations;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index body) const {
    const T* x = positions + 3 * body;
    T* a = accelerations + 3 * body;
    const Vector<double> sum = external.accelerate<double>({x[0], x[1], x[2]}, {a[0], a[1], a[2]});
    a[0] = static_cast<T>(sum.x);
    a[1] = static_cast<T>(sum.y);
    a[2] = static_cast<T>(sum.z);
  }
};

}  // namespace twinkern::jobs::nbody

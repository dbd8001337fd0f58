/// What the Wisdom-Holman map does for one body, beside its Kepler drift. Both devices' kernels are made of
/// these.
#pragma once

#include "nbody/ensemble/watching.hpp"
#include "nbody/orbits/kepler.hpp"

namespace twinkern::jobs::nbody {

/// Whether a body has just drifted past a pericentre within `reach`. `approach` is x.v dt before the drift.
template <class V>
TWINKERN_SHARED auto passed_within(const V& reach, const V& approach, const V& mu, const V& dt,
                                   const Vector<V>& x, const Vector<V>& v) {
  const auto orbit = kepler::Orbit<V>::of(mu, x, v);
  // The angular momentum of an orbit of this energy that grazes the body.
  const V grazing = reach * fma(-orbit.beta, reach, orbit.mu + orbit.mu);
  return (approach < V(0.0)) & (V(0.0) <= orbit.eta * dt) & (x.cross(v).squared() < grazing);
}

/// A body's position relative to the central body, with r^2 and r^-3.
template <class T>
struct Place {
  TWINKERN_SHARED explicit Place(const Vector<T>& at)
      : x(at), squared(at.squared()), cube(per_cube(squared)) {}

  TWINKERN_SHARED ValueOf<T> distance() const {
    return value_of(squared) * (value_of(squared) * value_of(cube));
  }
  /// What the potential -3 (G m / c r)^2 adds to `cube` in the central body's pull.
  TWINKERN_SHARED T relativistic(const T& strength) const { return strength * cube * (cube * squared); }

  Vector<T> x;
  T squared, cube;
};

/// The central body's pull on a source. It never holds -0, so sums that start from it do not depend on which
/// body of a pair the separation is taken from.
template <class T>
TWINKERN_SHARED Vector<T> pull_on_source(const Vector<T>& x, const T& weight) {
  return {fma(x.x, -weight, T(0.0)), fma(x.y, -weight, T(0.0)), fma(x.z, -weight, T(0.0))};
}

/// The Kepler force, which the drift has applied already, is this times -x.
template <class T>
TWINKERN_SHARED T kepler_weight(const T& mu, const Vector<T>& x) {
  return mu * per_cube(x.squared());
}

/// The central body's pull on a tracer, less the Kepler force. They cancel exactly if it orbits that body
/// alone.
template <class T>
TWINKERN_SHARED Vector<T> pull_on_tracer(const Vector<T>& x, const T& weight, const T& mu,
                                         const Vector<T>& jacobi) {
  return jacobi * kepler_weight(mu, jacobi) - x * weight;
}

/// The range of distances from the central body that a body has swept in a step, widened by its reach.
template <class V>
struct Shell {
  V lowest, highest;

  static TWINKERN_SHARED Shell of(const V& before, const V& now, const V& reach) {
    return {min(now, before) - reach, max(now, before) + reach};
  }
  /// Two bodies can meet only if their shells overlap, which is rare and quick to test.
  TWINKERN_SHARED auto overlaps(const Shell& other) const {
    return (lowest <= other.highest) & (other.lowest <= highest);
  }
};

/// Where a body was at the last kick and is at this one, from the central body.
template <class V>
struct Path {
  Vector<V> before, now;
  V hill, radius;

  /// Calls `report(condition, kind)`. Two bodies have an encounter if one enters the other's Hill sphere.
  template <class Report>
  TWINKERN_SHARED void meet(const Path& other, const Report& report) const {
    const V closest = closest_approach(before - other.before, now - other.now);
    const V touch = radius + other.radius;
    const V sphere = max(hill, other.hill);
    report(closest < touch * touch, Contact::Kind::collision);
    report(closest < sphere * sphere, Contact::Kind::encounter);
  }
};

}  // namespace twinkern::jobs::nbody

/// The steps that take one body at a time. Positions, velocities and accelerations are dense N x 3 arrays.
#pragma once

#include "nbody/direct.hpp"

namespace twinkern::jobs::nbody {

/// A key for `find_maxima` that picks out the first of the marked indices.
TWINKERN_SHARED std::uint64_t first_key(bool marked, Index index) {
  return marked ? ~static_cast<std::uint64_t>(index) : 0;
}
inline Index index_of(std::uint64_t key) { return static_cast<Index>(~key); }

/// Finds the first value that is not finite, the first negative one, and the greatest magnitude.
template <class T>
struct Inspect {
  enum Key { not_finite, negative, largest };

  const T* values;

  TWINKERN_SHARED Maxima<3> operator()(Index /*z*/, Index /*y*/, Index i) const {
    return {{first_key(!is_finite(values[i]), i), first_key(values[i] < 0, i), magnitude_key(values[i])}};
  }
};

template <class T>
struct Extent {
  const T* coordinates;

  TWINKERN_SHARED Maxima<1> operator()(Index /*z*/, Index /*y*/, Index i) const {
    return {{magnitude_key(coordinates[i])}};
  }
};

template <class T>
struct Pack {
  const T* positions;
  const double* masses;  ///< Null for targets.
  double per_mass;
  Units units;
  Body<T>* bodies;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index i) const {
    const double scale = units.per_length();
    const T* at = positions + 3 * i;
    bodies[i] = {static_cast<T>(at[0] * scale), static_cast<T>(at[1] * scale), static_cast<T>(at[2] * scale),
                 static_cast<T>(masses == nullptr ? 0 : masses[i] * per_mass)};
  }
};

/// Returns to the caller's units, and finds the first point whose result is not finite.
template <class T>
struct Unpack {
  const Field<double>* totals;
  double G, mass_unit;
  Units units;
  T* accelerations;
  T* potentials;  ///< Optional.

  TWINKERN_SHARED Maxima<1> operator()(Index /*z*/, Index /*y*/, Index i) const {
    const double per_length = units.per_length();
    const double potential_unit = G * (mass_unit * per_length);
    const Field<double> total = totals[i];
    const T x = static_cast<T>(total.x * potential_unit * per_length);
    const T y = static_cast<T>(total.y * potential_unit * per_length);
    const T z = static_cast<T>(total.z * potential_unit * per_length);
    const T potential = static_cast<T>(0 - total.potential * potential_unit);
    accelerations[3 * i] = x;
    accelerations[3 * i + 1] = y;
    accelerations[3 * i + 2] = z;
    if (potentials != nullptr) potentials[i] = potential;
    return {{first_key(!is_finite(x) || !is_finite(y) || !is_finite(z) || !is_finite(potential), i)}};
  }
};

/// Kicks, damps and drifts one coordinate, and finds the first body that leaves the range of T.
template <class T>
struct Advance {
  double kick, damping, drift;
  const T* accelerations;
  T* velocities;
  T* positions;

  TWINKERN_SHARED Maxima<1> operator()(Index /*z*/, Index /*y*/, Index i) const {
    velocities[i] = static_cast<T>(fma(kick, double{accelerations[i]}, double{velocities[i]}) * damping);
    positions[i] = static_cast<T>(fma(drift, double{velocities[i]}, double{positions[i]}));
    return {{first_key(!is_finite(positions[i]), i / 3)}};
  }
};

}  // namespace twinkern::jobs::nbody

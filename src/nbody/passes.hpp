/// The steps that take one body at a time. Positions, velocities and accelerations are dense N x 3 arrays.
#pragma once

#include "nbody/particle_set.hpp"
#include "nbody/summation.hpp"

namespace twinkern::jobs::nbody {

/// Over the places of the bodies, and then the targets.
template <class T>
struct Pack {
  ParticleSet particle_set;
  const T *positions, *targets;
  double per_mass;
  Units units;
  Body<T>* bodies;
  T* softening_terms;  ///< Optional.

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index place) const {
    const double scale = units.per_length();
    const bool target = place >= particle_set.count;
    const Index i = target ? place - particle_set.count : particle_set.body_at(place);
    const T* at = (target ? targets : positions) + 3 * i;
    bodies[place] = {static_cast<T>(at[0] * scale), static_cast<T>(at[1] * scale),
                     static_cast<T>(at[2] * scale),
                     static_cast<T>(target ? 0 : particle_set.masses[i] * per_mass)};
    if (softening_terms != nullptr)
      softening_terms[place] = target ? 0 : units.squared<T>(particle_set.softening(i)) / 2;
  }
};

/// Some of the bodies, by place. The arrays are on the device.
struct Subset {
  /// So few are summed directly in less time than a tree takes to build.
  static constexpr Index most_listed = 384;

  const std::uint8_t* marks = nullptr;  ///< Null for all bodies.
  const Index* places = nullptr;        ///< In any order, if there are at most `most_listed`.
  Index count = 0;
};

/// Over a listed subset.
template <class T>
struct GatherSubset {
  const Index* places;
  Points<T> all;
  Body<T>* bodies;
  T* softening_terms;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index i) const {
    bodies[i] = all.bodies[places[i]];
    if (all.softening_terms != nullptr) softening_terms[i] = all.softening_terms[places[i]];
  }
};

struct ScatterSubset {
  const Index* places;
  const Field<double>* found;
  Field<double>* totals;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index i) const { totals[places[i]] = found[i]; }
};

/// Returns to the caller's units, and finds the first point whose result is not finite.
template <class T>
struct Unpack {
  const Field<double>* totals;
  const Index* bodies;  ///< In each place; null if they are in order.
  double G, mass_unit;
  Units units;
  T* accelerations;
  T* potentials;  ///< Optional.

  TWINKERN_SHARED double potential_unit() const { return G * (mass_unit * units.per_length()); }
  TWINKERN_SHARED T acceleration(double total) const {
    return static_cast<T>(total * potential_unit() * units.per_length());
  }

  TWINKERN_SHARED Maxima<1> operator()(Index /*z*/, Index /*y*/, Index place) const {
    const Index i = bodies != nullptr ? bodies[place] : place;
    const Field<double> total = totals[place];
    const T x = acceleration(total.x);
    const T y = acceleration(total.y);
    const T z = acceleration(total.z);
    const T potential = static_cast<T>(0 - total.potential * potential_unit());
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

/// Direct summation, and the order that both devices do it in.
///
/// Sources come in tiles of 128, each summed in sequence in the bodies' precision. The tiles of a slab of
/// 32,768 sources are dealt to eight lanes, each summed in sequence in float64. The lanes of each slab are
/// then added to the total in turn.
#pragma once

#include "core/executor.hpp"
#include "core/map.hpp"
#include "nbody/pair.hpp"

namespace twinkern::jobs::nbody {

constexpr int tile_sources = 128;
constexpr int tile_lanes = 8;
constexpr Index slab_sources = 32768;

/// Lengths are scaled by a power of two, which changes no digit, so that the largest is about 2^16. Float32
/// then holds r^-3 down to 2^-58 of that, and the pull of masses down to 2^-70 of the largest.
struct Units {
  const Maxima<1>* extent;  ///< The greatest coordinate, on the device.
  double softening;

  TWINKERN_SHARED int length_exponent() const {
    return greater(exponent_of(greater(bit_cast<double>(extent->keys[0]), softening)) - 16, -1000);
  }
  TWINKERN_SHARED double per_length() const { return power_of_two(-length_exponent()); }
  TWINKERN_SHARED double softening_squared() const {
    return softening * per_length() * (softening * per_length());
  }
};

template <class T>
struct DirectSum {
  const Body<T>* sources;
  Index source_count;
  const Body<T>* targets;  ///< If they are the sources, each skips itself.
  Index target_count;
  Units units;
  bool potential;
  Field<double>* totals;
};

template <class T>
void sum_on_cpu(Executor& executor, const DirectSum<T>& sum);
template <class T>
void sum_on_gpu(Executor& executor, const DirectSum<T>& sum);

}  // namespace twinkern::jobs::nbody

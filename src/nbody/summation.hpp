/// What the methods are given: the field of some sources is wanted at some targets.
#pragma once

#include "exec/map.hpp"
#include "nbody/pair.hpp"
#include "twinkern/nbody.hpp"

namespace twinkern::jobs::nbody {

/// Lengths are scaled by a power of two, which changes no digit, so that the largest is about 2^16, and
/// masses so that the largest is about 1. Float32 then holds r^-3 down to 2^-58 of that length, and the pull
/// of masses down to 2^-70 of that mass.
struct Units {
  static constexpr int length_bits = 16;

  const Maxima<1>* extent;  ///< The greatest coordinate, on the device.
  double softening;         ///< The greatest.

  TWINKERN_SHARED double per_length() const {
    const int exponent = exponent_of(max(bit_cast<double>(extent->keys[0]), softening));
    return power_of_two(-max(exponent - length_bits, -1000));
  }
  template <class T>
  TWINKERN_SHARED T squared(double length) const {
    return static_cast<T>(length * per_length() * (length * per_length()));
  }
};

TWINKERN_SHARED double mass_unit_for(double largest) {
  return power_of_two(max(exponent_of(largest), -1000));
}

template <class T>
struct Points {
  const Body<T>* bodies;
  const T* softening_terms;  ///< Half of each one's softening squared. Null unless the summation is full.
  Index count;

  Points part(Index first, Index last) const {
    return {bodies + first, softening_terms != nullptr ? softening_terms + first : nullptr, last - first};
  }
};

template <class T>
struct Summation {
  Points<T> sources, targets;
  Index own_source;  ///< The source that the first target is, or `not_a_source`. A body skips itself.
  /// A pair's softening squared is the target's softening term and this times the source's. Targets that are
  /// no bodies have no softening term, and take the source's twice.
  T share;
  Units units;
  bool exact;
  Field<double>* totals;

  static constexpr Index not_a_source = -(Index{1} << 60);

  /// With potentials and a softening for each body. Kernels are compiled with both or with neither.
  bool full() const { return sources.softening_terms != nullptr; }
  TWINKERN_SHARED T common_softening() const { return units.squared<T>(units.softening); }
};

/// Fewer pairs than a million take less time than ranks do to talk.
template <class T>
bool is_worth_sharing(const Ranks& ranks, const Summation<T>& sum) {
  return ranks.count > 1 &&
         static_cast<double>(sum.targets.count) * static_cast<double>(sum.sources.count) >= 1e6;
}

/// Replaces values on the executor's device by their sums over all ranks.
void add_over_ranks(Executor& executor, const Ranks& ranks, std::uint64_t* values, Index length);

template <class T>
void sum_directly(Executor& executor, const Summation<T>& sum, const Ranks& ranks);

/// Calls `f(full, exact)` with constants.
template <class T, class F>
void with_variant(const Summation<T>& sum, const F& f) {
  with_flag(sum.full(), [&](auto full) { with_flag(sum.exact, [&](auto exact) { f(full, exact); }); });
}

}  // namespace twinkern::jobs::nbody

/// The bodies' masses and softenings, the options for summing forces, and checks of the caller's arrays.
#pragma once

#include <string>

#include "exec/map.hpp"
#include "twinkern/nbody.hpp"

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
    return {{first_key(!is_finite(values[i]), i), first_key(values[i] < 0, i), abs_key(values[i])}};
  }
};

/// The greatest magnitude, which is not finite if any is not.
template <class T>
struct Extent {
  const T* coordinates;

  TWINKERN_SHARED Maxima<1> operator()(Index /*z*/, Index /*y*/, Index i) const {
    return {{abs_key(coordinates[i])}};
  }
};

/// The bits of the greatest mass, less one. Those of a zero, a negative mass or NaN come out greater still.
struct Heaviest {
  const double* masses;

  TWINKERN_SHARED Maxima<1> operator()(Index /*z*/, Index /*y*/, Index i) const {
    return {{bit_cast<std::uint64_t>(masses[i]) - 1}};
  }
};

/// `find_maxima` along a line, vectorised on the CPU.
template <class Pass>
void raise_key(Executor& executor, Index count, const Pass& pass, Maxima<1>* greatest) {
  const auto of_piece = [&](Index begin, Index end) {
    cpu::with_instruction_set(executor.instruction_set(), [&]() TWINKERN_INLINED {
      const Pass own = pass;  // Only a loop over copies is vectorised.
      const Index first = begin, last = end;
      std::uint64_t key = 0;
#pragma omp simd reduction(max : key)
      for (Index i = first; i < last; ++i) key = max(key, own(0, 0, i).keys[0]);
      cpu::raise_atomically(greatest->keys[0], key);
    });
  };
  on_device(
      executor, [&](auto& e) { parallel_for(e, count, 4 * cpu::points_per_piece, of_piece); },
      [&](auto& e) {
        gpu::find_maxima(e, {1, 1, count}, pass, greatest);
      });
}

/// What passes over the bodies find. The keys lie together, so that one wait for a GPU serves all.
struct Survey {
  Maxima<1> heaviest, extent;
  Maxima<1> failure;  ///< A `first_key`, which is not 0 once a result was not finite.

  /// On the device, with all keys 0.
  static Scratch<Survey> start(Executor& executor);
};

/// The masses and softenings, on the device of a call. A body's place is its index in an order that has the
/// bodies with mass first, so that massless tracers cost nothing as sources.
struct ParticleSet {
  Index count, massive;
  const double* masses;
  const double* softenings;  ///< Null if all have the same.
  const Index* bodies;       ///< In each place; null if all have mass.
  double largest_mass, largest_softening, G;

  TWINKERN_SHARED Index body_at(Index place) const { return bodies != nullptr ? bodies[place] : place; }
  TWINKERN_SHARED double softening(Index body) const {
    return softenings != nullptr ? softenings[body] : largest_softening;
  }
  /// softening^2 / 2. A pair's softening squared is the sum of its two terms.
  TWINKERN_SHARED double softening_term(Index body) const { return softening(body) * softening(body) / 2; }
};

/// How forces are summed.
struct ForceOptions {
  GravityMethod method = GravityMethod::direct;
  double theta = default_opening_angle;
  bool exact = true;
  Ranks ranks;
  bool refines = true;  ///< Whether the tree holds the forces to their relative error where they cancel.

  template <class Options>
  static ForceOptions of(const Options& options) {
    return {options.method, options.theta, options.exact, options.ranks};
  }

  Workload workload(const Place& place, Index sources, Index targets, double evaluations) const;
  /// Of one evaluation, for each body or target.
  double bytes_each() const { return method == GravityMethod::tree ? 300 : 260; }
};

void check_vectors(const char* operation, const char* argument, const ConstArrayView& view);
/// All but the values in arrays.
void check_bodies(const char* operation, const ConstArrayView& positions, const ConstArrayView& masses,
                  const Values& softening, double G, const ForceOptions& force_options);

inline DType precision_of(const ConstArrayView& positions) {
  return floating_type(positions.dtype != DType::float32);
}

/// `view` as a dense array of `dtype` on the executor's device.
ConstArrayView dense_input(Executor& executor, const ConstArrayView& view, DType dtype);

/// Refuses values that are not finite or, if the array has one axis, negative. Returns what Inspect found.
Maxima<3> check_values(Executor& executor, const char* argument, const ConstArrayView& dense);

/// Checks the values. It is valid as long as the executor and the arrays.
ParticleSet make_particle_set(Executor& executor, const ConstArrayView& masses, const Values& softening,
                              double G);
/// The same in a survey that has begun. `found` receives all its keys.
ParticleSet make_particle_set(Executor& executor, const ConstArrayView& masses, const Values& softening,
                              double G, Survey* survey, Survey& found);

/// Throws an error about a point, or about body `itself` if that is not negative, and the body with mass that
/// is nearest to it. If they are not at one point, the error has the `trouble` and the `remedy`.
[[noreturn]] void blame_nearest(Executor& executor, const ParticleSet& particle_set,
                                const ConstArrayView& positions, const std::string& who,
                                const ConstArrayView& point, Index itself, const std::string& trouble,
                                const char* remedy);

}  // namespace twinkern::jobs::nbody

/// What does not change about the bodies, and the checks on what does.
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

/// Finds the first value that is not finite, the first negative one, the first zero, and the greatest
/// magnitude.
template <class T>
struct Inspect {
  enum Key { not_finite, negative, zero, largest };

  const T* values;

  TWINKERN_SHARED Maxima<4> operator()(Index /*z*/, Index /*y*/, Index i) const {
    return {{first_key(!is_finite(values[i]), i), first_key(values[i] < 0, i), first_key(values[i] == 0, i),
             abs_key(values[i])}};
  }
};

/// On the device of a call. Places list the bodies that have mass first, so that tracers cost nothing as
/// sources.
struct Roster {
  Index count, massive;
  const double* masses;
  const double* softenings;  ///< Null if all have the same.
  const Index* bodies;       ///< In each place; null if all have mass.
  double largest_mass, largest_softening, G;

  TWINKERN_SHARED Index body_at(Index place) const { return bodies != nullptr ? bodies[place] : place; }
  TWINKERN_SHARED double softening(Index body) const {
    return softenings != nullptr ? softenings[body] : largest_softening;
  }
  TWINKERN_SHARED double spread(Index body) const { return softening(body) * softening(body) / 2; }
};

/// How forces are summed.
struct Approach {
  GravityMethod method = GravityMethod::direct;
  double theta = default_opening_angle;
  bool exact = true;
  Ranks ranks;
  bool refines = true;  ///< Whether the tree holds the forces to their relative error where they cancel.

  template <class Options>
  static Approach of(const Options& options) {
    return {options.method, options.theta, options.exact, options.ranks};
  }

  Workload workload(const Place& place, Index sources, Index targets, double evaluations) const;
  /// Of one evaluation, for each body or target.
  double bytes_each() const { return method == GravityMethod::tree ? 300 : 260; }
};

void check_vectors(const char* operation, const char* argument, const ConstArrayView& view);
/// All but the values in arrays.
void check_bodies(const char* operation, const ConstArrayView& positions, const ConstArrayView& masses,
                  const Values& softening, double G, const Approach& approach);

inline DType precision_of(const ConstArrayView& positions) {
  return floating_type(positions.dtype != DType::float32);
}

/// `view` as a dense array of `dtype` on the executor's device.
ConstArrayView dense_input(Executor& executor, const ConstArrayView& view, DType dtype);

/// Starts to look through a dense array, so that one wait for a GPU can serve several.
class Inspection {
 public:
  Inspection(Executor& executor, const char* argument, const ConstArrayView& dense);
  /// Refuses values that are not finite or, if the array has one axis, negative. Returns what Inspect found.
  Maxima<4> check() const;

 private:
  Executor& executor_;
  const char* argument_;
  ConstArrayView dense_;
  Scratch<Maxima<4>> found_;
};

inline Maxima<4> check_values(Executor& executor, const char* argument, const ConstArrayView& dense) {
  return Inspection(executor, argument, dense).check();
}

/// Checks the values. It is valid as long as the executor and the arrays.
Roster enrol(Executor& executor, const ConstArrayView& masses, const Values& softening, double G);

/// Throws an error about a point, or about body `itself` if that is not negative, and the body with mass that
/// is nearest to it. If they are not at one point, the error has the `trouble` and the `remedy`.
[[noreturn]] void blame_nearest(Executor& executor, const Roster& roster, const ConstArrayView& positions,
                                const std::string& who, const ConstArrayView& point, Index itself,
                                const std::string& trouble, const char* remedy);

}  // namespace twinkern::jobs::nbody

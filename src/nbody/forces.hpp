/// What gravity and Simulation share: checking bodies, and evaluating their field.
#pragma once

#include "core/views.hpp"
#include "nbody/passes.hpp"

namespace twinkern::jobs::nbody {

void check_vectors(const char* operation, const char* argument, const ConstArrayView& view);
void check_bodies(const char* operation, const ConstArrayView& positions, const ConstArrayView& masses,
                  double softening, double G);

inline DType precision_of(const ConstArrayView& positions) {
  return floating_type(positions.dtype != DType::float32);
}
Workload workload_of(Memory memory, Index sources, Index targets, double evaluations);

/// `view` as a dense array of `dtype` on the executor's device.
ConstArrayView dense_input(Executor& executor, const ConstArrayView& view, DType dtype);
/// Refuses values of a dense array that are not finite, and masses that are negative. Returns the greatest
/// magnitude.
double check_values(Executor& executor, const char* argument, const ConstArrayView& dense);

/// Dense arrays on the executor's device.
template <class T>
struct Bodies {
  Index count;
  const T* positions;
  const double* masses;
  double largest_mass, softening, G;
};

template <class T>
class Forces {
 public:
  /// `targets` is null to evaluate at the bodies. The arrays may change between evaluations.
  Forces(Executor& executor, const Bodies<T>& bodies, const T* targets = nullptr, Index target_count = 0);

  /// Does not wait for the device, and leaves a failure in `failure()`.
  void evaluate(T* accelerations, T* potentials = nullptr) const;
  /// The same, but waits, and throws an error that names the bodies if a result is not finite.
  void evaluate_checked(T* accelerations, T* potentials = nullptr) const;

  /// On the device: a `first_key`, which is not 0 once anything was not finite.
  Maxima<1>* failure() const { return maxima_.get(); }
  void clear_failure() const { executor_.fill_bytes(failure(), 1, 0); }

 private:
  [[noreturn]] void explain(Index target) const;

  Executor& executor_;
  Bodies<T> bodies_;
  const T* targets_;
  Index target_count_;
  Scratch<Body<T>> packed_;
  Scratch<Field<double>> totals_;
  Scratch<Maxima<1>> maxima_;
};

}  // namespace twinkern::jobs::nbody

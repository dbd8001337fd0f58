/// Direct summation on the GPU for so few bodies that a block's shared memory holds them all. One launch then
/// does the work of a dozen, or of many steps, with the same bits.
///
/// It serves the usual case only: all bodies have mass and one softening, and no potentials are wanted. It
/// gives up at a massless body and at anything that is not finite, and the caller must then go the general
/// way.
#pragma once

#include "nbody/passes.hpp"

namespace twinkern::jobs::nbody {

/// The arrays are on the device, and all but the masses are dense.
template <class T>
struct Resident {
  const void* masses;
  DType mass_dtype = DType::float64;  ///< That or float32.
  Index mass_stride = 1;
  Index count;
  double G, softening;
  const T* positions = nullptr;
  const T* targets = nullptr;  ///< Null to evaluate at the bodies.
  Index target_count;
  T* accelerations;
};

/// Of Euler or leapfrog. They start from the accelerations that are there, and leave the new ones.
template <class T>
struct ResidentSteps {
  Index count;
  double dt, last_dt, damping;
  bool leapfrog;
  T *positions, *velocities;
};

/// With more, the waits of the general way hardly count, and its kernel is quicker.
constexpr Index most_resident_pairs = 10240 * 32768;
/// With more it is quicker to visit each pair once. A step of 8,192 takes 66 us against 91, and one of 12,288
/// takes 141 against 126 (H100, float32).
constexpr Index most_resident_bodies = 10240;

inline bool may_be_resident(const ForceOptions& force_options, bool one_softening, Index bodies,
                            Index targets) {
  return force_options.method == GravityMethod::direct && force_options.ranks.count == 1 && one_softening &&
         bodies > 0 && bodies <= most_resident_bodies &&
         targets <= most_resident_pairs / max<Index>(bodies, 64);
}

/// Waits until the results are known to be finite. Returns false if the bodies do not fit, or it has given
/// up.
template <class T>
bool accelerate_resident(Executor& executor, const Resident<T>& bodies);

/// How many steps a launch may take; 0 if the bodies do not fit.
template <class T>
Index resident_steps_per_launch(Executor& executor, const Resident<T>& bodies);
/// Waits for the device. If it gives up it returns false, and has changed nothing.
template <class T>
bool step_resident(Executor& executor, const Resident<T>& bodies, const ResidentSteps<T>& steps);

}  // namespace twinkern::jobs::nbody

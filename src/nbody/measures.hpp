/// The energy and momenta of one system, in float64.
#pragma once

#include "nbody/dual.hpp"
#include "nbody/particle_set.hpp"

namespace twinkern::jobs::nbody {

/// Dense arrays on the host.
struct HostBodies {
  std::vector<double> masses, positions, velocities;
  std::vector<double> softenings;  ///< Empty if all have the common one.
  double common_softening = 0;

  Index count() const { return std::ssize(masses); }
  Vector<double> position(Index i) const {
    return {positions[3 * i], positions[3 * i + 1], positions[3 * i + 2]};
  }
  Vector<double> velocity(Index i) const {
    return {velocities[3 * i], velocities[3 * i + 1], velocities[3 * i + 2]};
  }
  double softening(Index i) const { return softenings.empty() ? common_softening : softenings[i]; }
};

/// How the bodies' potentials are summed for the energy.
ForceOptions energy_approach(const SimulationOptions& options, Index count);

/// Includes external potentials and relativity. The executor sums the bodies' mutual potential.
Energy energy_of(Executor& executor, const SimulationOptions& options, const HostBodies& bodies);
std::array<double, 3> momentum_of(const HostBodies& bodies);
std::array<double, 3> angular_momentum_of(const HostBodies& bodies);

/// Subtracts the mean by mass from `count` vectors. Those without mass, which may be NaN, do not count.
void subtract_mean(const double* masses, double* vectors, Index count);

}  // namespace twinkern::jobs::nbody

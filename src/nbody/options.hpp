/// Checks of a simulation's arguments, and the choices that follow from them.
#pragma once

#include "nbody/measures.hpp"

namespace twinkern::jobs::nbody {

/// All but the values in arrays.
void check_simulation(const char* operation, const ConstArrayView& positions,
                      const ConstArrayView& velocities, const ConstArrayView& masses,
                      const SimulationOptions& options);
/// `view` must have one number for each body of a system, or for each of all systems.
void check_for_each_body(const char* operation, const char* argument, const ConstArrayView& view,
                         const Shape& positions);
/// `several` is whether the positions are S x N x 3.
void check_leg(const char* operation, const SimulationOptions& options, const Leg& leg, bool several);

/// The first option that only an Ensemble can serve, or null.
const char* needs_ensemble(const SimulationOptions& options);

/// Any system with at most so many sources gets Radau.
constexpr Index most_sources_for_radau = 12;

/// Whether Integrator::automatic gives Radau to these bodies, rather than Hermite. Tracers play no part.
bool suits_radau(const HostBodies& bodies, double G);

/// The values of an array with one for each body, for each of so many systems. Refuses any that is negative
/// or not finite.
std::vector<double> for_each_body(Executor& executor, const char* argument, const Values& values,
                                  Index systems, Index bodies);

}  // namespace twinkern::jobs::nbody

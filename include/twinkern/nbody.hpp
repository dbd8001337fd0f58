/// Newtonian gravity between all pairs of bodies, and their motion. See docs/nbody.md.
///
/// Positions and velocities are N x 3 and masses have length N. The precision is float32 if the positions
/// are, else float64.
#pragma once

#include <memory>
#include <optional>

#include "twinkern/array.hpp"

namespace twinkern {

struct GravityOptions {
  double softening = 0;  ///< A Plummer length.
  double G = 1;
  std::optional<ConstArrayView> targets;  ///< Points at which to evaluate, rather than at the bodies.
  std::optional<Output> potentials;       ///< Receives the potential per unit mass.
};

TWINKERN_API void gravity(const ConstArrayView& positions, const ConstArrayView& masses,
                          const Output& accelerations, const GravityOptions& options = {},
                          const Context& context = {});

enum class Integrator {
  automatic,  ///< Leapfrog, or Euler if there is damping.
  euler,      ///< Kick, damp, drift.
  leapfrog,   ///< Kick, drift, kick.
};

struct SimulationOptions {
  double softening = 0;
  double G = 1;
  Integrator integrator = Integrator::automatic;
  double damping = 1;  ///< Multiplies the velocities in each Euler step.
  double time = 0;     ///< At the start.
};

struct Energy {
  double kinetic = 0, potential = 0;

  double total() const { return kinetic + potential; }
};

/// Bodies that stay on the device between steps. If a run fails or is stopped, they are left at a whole step.
class TWINKERN_API Simulation {
 public:
  /// Copies the arrays.
  Simulation(const ConstArrayView& positions, const ConstArrayView& velocities, const ConstArrayView& masses,
             const SimulationOptions& options = {}, const Context& context = {});
  Simulation(Simulation&& other) noexcept;
  Simulation& operator=(Simulation&& other) noexcept;
  ~Simulation();

  void run(std::int64_t steps, double dt, const Context& context = {});
  /// Steps of `dt`, the last one shortened to end at `time` exactly.
  void run_until(double time, double dt, const Context& context = {});

  void positions(const Output& out, const Context& context = {}) const;
  void velocities(const Output& out, const Context& context = {}) const;
  void masses(const Output& out, const Context& context = {}) const;

  /// In float64, with the softening that the forces use.
  Energy energy(const Context& context = {}) const;

  double time() const;
  /// With the integrator in use, and the present time: a Simulation made from these and the arrays above
  /// continues with the same bits.
  const SimulationOptions& options() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace twinkern

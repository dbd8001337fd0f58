/// Newtonian gravity between bodies, and their motion. See docs/nbody.md.
///
/// Positions and velocities are N x 3 and masses have length N. The precision is float32 if the positions
/// are, else float64.
#pragma once

#include <array>
#include <memory>
#include <optional>

#include "twinkern/array.hpp"

namespace twinkern {

enum class GravityMethod {
  direct,  ///< Every pair.
  tree,    ///< Barnes-Hut with quadrupoles.
};

constexpr double default_opening_angle = 0.7;

/// Processes that share direct summation. Each makes the same calls with the same arguments, and gets the
/// bits that one process alone would.
struct Ranks {
  int rank = 0, count = 1;
  /// Replaces values on the host by their sums over all ranks, as MPI_Allreduce does with MPI_UINT64_T.
  std::function<void(std::uint64_t* values, std::int64_t length)> add_up;
};

struct GravityOptions {
  Values softening = 0.0;  ///< A Plummer length. That of a pair is the root mean square of its bodies'.
  double G = 1;
  std::optional<ConstArrayView> targets;  ///< Points at which to evaluate, rather than at the bodies.
  std::optional<Output> potentials;       ///< Receives the potential per unit mass.
  GravityMethod method = GravityMethod::direct;
  double theta = default_opening_angle;  ///< The tree's opening angle. Less is slower and more accurate.
  bool exact = true;  ///< If false, direct summation may use the GPU's rsqrt, whose bits a CPU cannot repeat.
  Ranks ranks;
};

TWINKERN_API void gravity(const ConstArrayView& positions, const ConstArrayView& masses,
                          const Output& accelerations, const GravityOptions& options = {},
                          const Context& context = {});

enum class Integrator {
  automatic,  ///< With dt, leapfrog, or Euler if there is damping. Without, Radau up to 48 bodies, else
              ///< Hermite.
  euler,      ///< Kick, damp, drift.
  leapfrog,   ///< Kick, drift, kick.
  hermite,    ///< Fourth order, with a step for each body.
  radau,      ///< Gauss-Radau of 15th order.
};

struct SimulationOptions {
  Values softening = 0.0;
  double G = 1;
  Integrator integrator = Integrator::automatic;
  double damping = 1;  ///< Multiplies the velocities in each Euler step.
  double time = 0;     ///< At the start.
  GravityMethod method = GravityMethod::direct;
  double theta = default_opening_angle;
  bool exact = true;
  double step_factor = 1;  ///< Multiplies the steps that Hermite and Radau choose.
  Ranks ranks;
};

/// How far to run: until the first of `steps` and `until` that is given and reached.
struct Leg {
  std::optional<std::int64_t> steps;
  std::optional<double> dt;  ///< Hermite and Radau choose their own without it.
  std::optional<double> until;
};

/// Where an integrator has got to. A change of integrator, of dt or of direction starts a new epoch.
struct Clock {
  Integrator integrator = Integrator::automatic;  ///< Automatic before the first run.
  std::int64_t steps = 0;                         ///< Since the simulation was made.
  double time = 0, epoch = 0;
  double dt = 0;  ///< Zero for steps that the integrator chooses.
  bool backwards = false;
  std::int64_t steps_in_epoch = 0;
  /// Of chosen steps, from the epoch: the time covered, what rounding left out of that, and the time at which
  /// the bodies are shown.
  double elapsed = 0, elapsed_low = 0, shown = 0;
  double last_step = 0;
};

struct Energy {
  double kinetic = 0, potential = 0;

  double total() const { return kinetic + potential; }
};

/// Bodies that stay on the device between steps. If a run fails or is stopped, they are left at a whole step.
/// Calls from several threads take turns. A run's own progress callback may read the bodies but not change
/// them.
class TWINKERN_API Simulation {
 public:
  /// Copies the arrays.
  Simulation(const ConstArrayView& positions, const ConstArrayView& velocities, const ConstArrayView& masses,
             const SimulationOptions& options = {}, const Context& context = {});
  Simulation(Simulation&& other) noexcept;
  Simulation& operator=(Simulation&& other) noexcept;
  ~Simulation();

  /// Lands on `until` exactly. With dt that may shorten the last step. Without, it changes nothing that
  /// follows.
  void run(const Leg& leg, const Context& context = {});
  void run(std::int64_t steps, double dt, const Context& context = {}) { run({steps, dt, {}}, context); }

  void positions(const Output& out, const Context& context = {}) const;
  void velocities(const Output& out, const Context& context = {}) const;
  void masses(const Output& out, const Context& context = {}) const;

  /// In float64, with the softening that the forces use.
  Energy energy(const Context& context = {}) const;
  std::array<double, 3> momentum(const Context& context = {}) const;
  /// About the origin.
  std::array<double, 3> angular_momentum(const Context& context = {}) const;

  double time() const { return clock().time; }
  /// The GPU that the bodies are on; empty on the host. They stay there unless a context names another.
  std::optional<int> gpu() const;

  /// A Simulation made from the same options and the arrays above, and then given the clock and the history,
  /// continues with the same bits. The history is float64 with a column for each body, and may have no rows.
  /// During a run, another thread gets the clock of the latest progress report without waiting.
  Clock clock() const;
  void history(const Output& out, const Context& context = {}) const;
  void resume(const Clock& clock, const ConstArrayView& history, const Context& context = {});

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Initial conditions for G = 1, on the host and in float64, at rest about the origin and with a total mass
/// of 1.
struct Model {
  Array positions, velocities, masses;
};

/// In equilibrium, with an energy of about -1/4.
TWINKERN_API Model plummer_sphere(std::int64_t count, std::uint64_t seed = 0);

constexpr double disc_softening = 0.05;
/// Two discs round heavy cores, which pass each other at about time 9. Run them with `disc_softening`.
TWINKERN_API Model colliding_discs(std::int64_t count, std::uint64_t seed = 0);

struct GravitySpecs {
  ArraySpec accelerations, potentials;
};

namespace infer {

TWINKERN_API GravitySpecs gravity(const ConstArrayView& positions, const ConstArrayView& masses,
                                  const GravityOptions& options = {});

}  // namespace infer
}  // namespace twinkern

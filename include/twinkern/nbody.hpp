/// Newtonian gravity between bodies, and their motion. See docs/nbody.md.
///
/// Positions and velocities are N x 3 and masses have length N. The precision is float32 if the positions
/// are, else float64. A Simulation also takes S x N x 3: an ensemble of S systems that do not interact. See
/// docs/planets.md.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "twinkern/array.hpp"

namespace twinkern {

enum class GravityMethod {
  direct,  ///< Every pair.
  tree,    ///< A tree of quadrupoles, with local expansions for far cells.
};

constexpr double default_opening_angle = 0.7;

/// Processes that share the forces, or the systems of an ensemble. Each makes the same calls with the
/// same arguments, and gets the bits that one process alone would.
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
  automatic,  ///< With dt, leapfrog, or Euler if there is damping. Without, leapfrog for the tree,
              ///< Hermite for a cluster, else Radau.
  euler,      ///< Kick, damp, drift.
  leapfrog,   ///< Kick, drift, kick. With the tree and no dt, each body has its own step.
  hermite,    ///< Fourth order, with a step for each body. Without softening, close groups are regularised.
  radau,      ///< Gauss-Radau of 15th order.
  wisdom_holman,  ///< Kepler drifts and kicks in Jacobi coordinates, with a symplectic corrector.
};

/// A fixed potential. Its kind decides which of the numbers it uses.
struct Potential {
  enum class Kind { point_mass, plummer, hernquist, nfw, miyamoto_nagai, logarithmic };

  Kind kind = Kind::point_mass;
  double mass = 0;        ///< For NFW, 4 pi times the scale density times the scale radius cubed.
  double scale = 0;       ///< The scale radius, a disc's scale length, or the logarithmic potential's core.
  double height = 0;      ///< A disc's scale height.
  double speed = 0;       ///< The logarithmic potential's circular speed, far from its core.
  double flattening = 1;  ///< Its ratio of the z axis to the others.
  std::array<double, 3> centre = {};
};

/// What becomes of two bodies with mass that touch.
enum class Collisions { merge, stop };

struct SimulationOptions {
  Values softening = 0.0;
  double G = 1;
  Integrator integrator = Integrator::automatic;
  double damping = 1;  ///< Multiplies the velocities in each Euler step.
  double time = 0;     ///< At the start.
  GravityMethod method = GravityMethod::direct;
  double theta = default_opening_angle;
  bool exact = true;
  double step_factor = 1;  ///< Multiplies the steps that an integrator chooses.
  Ranks ranks;
  std::optional<Values> radii;           ///< Without them bodies do not collide.
  std::optional<Collisions> collisions;  ///< Needs radii. By default bodies merge.
  /// Bodies are removed beyond this distance from the centre of mass or, with external potentials, the
  /// origin.
  std::optional<double> escape;
  std::vector<Potential> external;
  std::optional<double> relativity;  ///< The speed of light, for the precession round the heaviest body.
};

/// How far to run: until the first of `steps` and `until` that is given and reached.
struct Leg {
  std::optional<std::int64_t> steps;
  std::optional<double> dt;  ///< Hermite, Radau and the tree choose their own without it.
  std::optional<double> until;
  bool whole_steps = false;  ///< With dt, stop at the last whole step rather than land on `until`.
};

/// An integrator's time and step count. A change of integrator, of dt or of direction starts a new epoch.
struct Clock {
  Integrator integrator = Integrator::automatic;  ///< Automatic before the first run.
  std::int64_t steps = 0;                         ///< Since the simulation was made.
  double time = 0, epoch = 0;
  double dt = 0;  ///< Zero for steps that the integrator chooses.
  bool backwards = false;
  std::int64_t steps_in_epoch = 0;
  /// Of chosen steps, from the epoch: the time covered, what rounding left out of that, and the time at which
  /// the bodies are shown. For Wisdom-Holman `shown` is the time from the last whole step.
  double elapsed = 0, elapsed_low = 0, shown = 0;
  double last_step = 0;
};

/// Whether a system goes on, or why it has ended.
enum class Status { running, collision, encounter, failure };

struct Event {
  enum class Kind {
    collision,  ///< A tracer is removed. Between bodies with mass it ends the system.
    merger,     ///< `body` has become part of `other`.
    escape,
    encounter,  ///< Too close for Wisdom-Holman. It ends a tracer or a system as a collision does.
    failure,    ///< A step has shrunk to nothing, or a position is not finite. It ends them too.
  };

  Kind kind = Kind::collision;
  std::int64_t system = 0, body = 0, other = -1;
  double time = 0;
  double energy_lost = 0;  ///< By the system, in a merger or an escape.
};

/// The arrays that Simulation::set replaces. Masses may be N or S x N.
struct Changes {
  std::optional<ConstArrayView> positions, velocities, masses;
};

struct Energy {
  double kinetic = 0, potential = 0;

  double total() const { return kinetic + potential; }
};

struct Binary {
  std::int64_t first = 0, second = 0;
  double a = 0, e = 0;  ///< The semi-major axis and the eccentricity.
  double hardness = 0;  ///< The binding energy over kT, 2/3 of the mean kinetic energy.
};

/// The structure of a star cluster. docs/clusters.md has the definitions.
struct Structure {
  std::array<double, 3> centre = {};  ///< The density centre.
  double core_radius = 0;
  std::vector<double> lagrangian_radii;
  std::vector<Binary> binaries;  ///< The hardest first.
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
  void radii(const Output& out, const Context& context = {}) const;

  /// The integrator starts afresh, and systems that had ended go on. Removed bodies stay removed.
  void set(const Changes& changes, const Context& context = {});
  /// Puts each system's centre of mass at rest at the origin.
  void move_to_centre_of_mass(const Context& context = {});

  /// Positions and velocities at each time, T x N x 6 or T x S x N x 6, from a run of a copy. The times lead
  /// away from the present one. Without `dt` it takes that of the last run. Systems that have ended by then
  /// give NaN.
  void sample(const ConstArrayView& times, std::optional<double> dt, const Output& out,
              const Context& context = {}) const;

  /// In float64, with the softening that the forces use.
  Energy energy(const Context& context = {}) const;
  std::array<double, 3> momentum(const Context& context = {}) const;
  /// About the origin.
  std::array<double, 3> angular_momentum(const Context& context = {}) const;

  /// One value for each system. An ensemble needs these: the three calls above refuse it.
  std::vector<Energy> energies(const Context& context = {}) const;
  std::vector<std::array<double, 3>> momenta(const Context& context = {}) const;
  std::vector<std::array<double, 3>> angular_momenta(const Context& context = {}) const;

  /// Of one system, with a Lagrangian radius for each of the fractions of its mass.
  Structure structure(const std::vector<double>& fractions = {0.1, 0.5, 0.9},
                      const Context& context = {}) const;

  /// For each system, the mean exponential growth factor of nearby orbits since the epoch. It is NaN before
  /// the first step and after an event. It runs the steps again with the variational equations, from where
  /// the last call left off.
  std::vector<double> megno(const Context& context = {}) const;
  std::vector<Status> statuses(const Context& context = {}) const;
  /// An ended system stays at the time of its end.
  std::vector<double> times(const Context& context = {}) const;
  /// By system, and then in the order that they happened. A removed body has no mass, and NaN for its
  /// position and velocity.
  std::vector<Event> events(const Context& context = {}) const;

  /// For an ensemble, the time of the running system that is furthest behind.
  double time() const { return clock().time; }
  /// The GPU that the bodies are on; empty on the host. They stay there unless a context names another.
  std::optional<int> gpu() const;

  /// A Simulation made from the same options and the arrays above, and then given the clock and the history,
  /// continues with the same bits. The history is float64 with a column for each body, and may have no rows.
  /// During a run, another thread gets the clock of the latest progress report without waiting.
  Clock clock() const;
  void history(const Output& out, const Context& context = {}) const;
  void resume(const Clock& clock, const ConstArrayView& history, const Context& context = {});
  /// The state of each system, one to a row. If there are any rows, resume from them and the events, and
  /// not from the clock and the history.
  void systems(const Output& out, const Context& context = {}) const;
  void resume(const ConstArrayView& systems, const std::vector<Event>& events, const Context& context = {});

 private:
  struct State;
  explicit Simulation(std::unique_ptr<State> state);
  Simulation copy(const char* operation, const Context& context) const;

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

/// Orbital elements are (N - 1) x 6 or S x (N - 1) x 6, for the bodies after the first: the semi-major axis,
/// which is negative for a hyperbola, the eccentricity, the inclination, the longitude of the ascending node,
/// the argument of pericentre and the mean anomaly. Angles are in radians.
struct ElementOptions {
  double G = 1;
  bool jacobi = false;  ///< Each orbit is round all the bodies before it, rather than round the first.
};

/// Bodies on those orbits, on the host and in float64, with their centre of mass at rest at the origin.
TWINKERN_API Model from_elements(const ConstArrayView& elements, const ConstArrayView& masses,
                                 const ElementOptions& options = {}, const Context& context = {});
TWINKERN_API Array to_elements(const ConstArrayView& positions, const ConstArrayView& velocities,
                               const ConstArrayView& masses, const ElementOptions& options = {},
                               const Context& context = {});

struct GravitySpecs {
  ArraySpec accelerations, potentials;
};

namespace infer {

TWINKERN_API GravitySpecs gravity(const ConstArrayView& positions, const ConstArrayView& masses,
                                  const GravityOptions& options = {});

}  // namespace infer
}  // namespace twinkern

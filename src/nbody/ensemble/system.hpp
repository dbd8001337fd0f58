/// One system of an ensemble, on the host and in float64, and the work that kernels do on several at a time.
#pragma once

#include <span>

#include "nbody/external.hpp"
#include "nbody/steps/adaptive.hpp"

namespace twinkern::jobs::nbody {

/// The rows of a system. `hierarchy` and `relativity` are derived from the others when an integrator starts.
namespace row {
constexpr int mass = 0, radius = 1, softening = 2;
/// Wisdom-Holman's. For a source, its Hill radius over its distance. For a tracer, the slot of the outermost
/// source that it orbits.
constexpr int hierarchy = 3;
constexpr int relativity = 4;  ///< 6 G m / c^2 for the heaviest body, and 0 for the others.
/// From here on the rows are the integrator's, and start with positions and velocities.
constexpr int position = 5, velocity = 8, plain = 11;
}  // namespace row

constexpr int system_rows(Integrator integrator) {
  return integrator == Integrator::radau ? row::position + radau_rows : row::plain;
}

/// The sums behind MEGNO, the mean exponential growth factor of nearby orbits (Cincotta and Simo, A&AS 147,
/// 2000). With d the length of the tangent vector, Y(t) = (2 / t) int s d(ln d), and MEGNO is the mean of Y
/// over time.
struct Growth {
  /// Notes a step, after which the tangent's positions and velocities have these squared lengths. Returns
  /// what the tangent must be multiplied by to stay in range.
  TWINKERN_SHARED double add(double step, double of_positions, double of_velocities) {
    const double now = binary_logarithm(weights[0] * of_positions + weights[1] * of_velocities);
    weighted += (now - log2_squared) * (ln_2 / 2) * (time + step / 2);
    time += step;
    integral += 2 * weighted / time * step;
    log2_squared = now < 128 ? now : now - 128;
    return now < 128 ? 1 : 0x1p-64;
  }

  double weights[2] = {};  ///< Of squared positions and velocities in d^2.
  double time = 0, log2_squared = 0, weighted = 0, integral = 0;
};

/// A system is plain while its clock names no integrator: its rows then hold the caller's coordinates.
struct System {
  Index index = 0;  ///< In the ensemble.
  Clock clock;
  Status status = Status::running;
  std::vector<Index> ids;    ///< Of the body in each slot. Removed bodies have none.
  Index sources = 0;         ///< The bodies with mass, which take the first slots.
  std::vector<double> rows;  ///< With a column for each slot.
  /// The integrator's positions and velocities at the epoch. Empty once a body has been removed since.
  std::vector<double> origin;
  std::vector<Event> events;
  std::vector<double> tangent;  ///< Laid out as the integrator's rows. Empty unless MEGNO is being found.
  Growth growth;

  Index count() const { return std::ssize(ids); }
  double& at(int number, Index slot) { return rows[number * count() + slot]; }
  double at(int number, Index slot) const { return rows[number * count() + slot]; }
  Vector<double> vector(int first, Index slot) const {
    return {at(first, slot), at(first + 1, slot), at(first + 2, slot)};
  }
  void set(int first, Index slot, const Vector<double>& to) {
    at(first, slot) = to.x;
    at(first + 1, slot) = to.y;
    at(first + 2, slot) = to.z;
  }

  /// Keeps these slots, in this order. Those with mass must come first.
  void keep(const std::vector<Index>& slots);
  /// Of a plain system: sources and then tracers, each by id, as a ParticleSet has them.
  void sort_by_id();
  /// The slot of the first of the heaviest bodies.
  Index heaviest() const;
};

/// What all systems of an ensemble share.
struct Laws {
  TWINKERN_SHARED bool is_relativistic() const { return light_speed < infinity; }

  double G, step_factor, escape, light_speed;
  bool has_radii, merges;
};

struct Physics : Laws {
  explicit Physics(const SimulationOptions& options)
      : Laws{options.G,
             options.step_factor,
             options.escape.value_or(infinity),
             options.relativity.value_or(infinity),
             options.radii.has_value(),
             options.collisions != Collisions::stop},
        external(externals_of(options)) {}

  std::vector<External> external;
};

/// Something that a kernel saw and stopped for. Bodies are given by their slots.
struct Contact {
  enum class Kind {
    collision,
    encounter,
    astray,    ///< The body is beyond the escape distance, or its position is not finite.
    collapse,  ///< Its step has shrunk to nothing.
  };

  Kind kind;
  Index body, other = -1;
  Index age = 0;    ///< Steps taken since. On the GPU, Wisdom-Holman leaves a tracer behind and goes on.
  double time = 0;  ///< Filled in by the host.
};

/// A system's place in a SIMD register, or in a launch.
struct Lane {
  System* system;
  Clock clock;              ///< A copy, in which Radau counts the time.
  double dt;                ///< Zero for steps that Radau chooses.
  double limit = infinity;  ///< Chosen steps end before this elapsed time.
  bool arrived = false;     ///< Set if the next step would pass `limit`.
  Index steps = 0;          ///< Before a task the most to take, and afterwards the number taken.
  std::vector<Contact> contacts;
};

/// Systems with one integrator and equal numbers of sources and of tracers. Either all or none have a dt, and
/// a tangent vector.
struct Task {
  enum class Kind {
    run,    ///< Takes steps until any lane has arrived or has a contact.
    step,   ///< The same without looking for contacts.
    enter,  ///< From Jacobi coordinates to those of the Wisdom-Holman map.
    leave,  ///< And back.
  };

  Kind kind;
  const Physics& physics;
  std::span<Lane> lanes;
  Index steps;         ///< At most.
  Executor& executor;  ///< Its threads share the bodies of a large system.
};

/// How many systems a task may have.
int lanes_for(InstructionSet set);

/// Each returns the number of steps taken. No system's bits depend on the others, or on how many there are.
Index run_wisdom_holman(const Task& task);
Index run_leapfrog(const Task& task);
Index run_radau(const Task& task);

double cube_root(double x);

/// Orders the sources of a plain system outwards from the heaviest, and goes to Jacobi coordinates: slot 0
/// has the centre of mass, and each body is relative to the centre of mass of the sources inside it.
void to_jacobi(System& system);
void from_jacobi(System& system);

}  // namespace twinkern::jobs::nbody

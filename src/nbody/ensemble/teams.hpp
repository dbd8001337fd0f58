/// Systems as the GPU holds them. A team of threads steps each, with a thread for a body, and a block holds
/// as many teams as fit. Under Wisdom-Holman a system with many tracers is several teams, each with the same
/// sources and a slice of the tracers.
#pragma once

#include "nbody/ensemble/system.hpp"

namespace twinkern::jobs::nbody {

/// A Lane on the device.
struct Team {
  Clock clock;
  Growth growth;
  double dt, limit;
  Index steps, done;  ///< At most, and so far.
  int sources, count;
  bool arrived, stopped;
  bool repeats;  ///< Whether another team has the same sources, and reports their contacts.
};

/// A Contact on the device, with columns for slots.
struct Sighting {
  Index team, step;
  Contact::Kind kind;
  int body, other;
};

/// What the host reads after each launch.
struct Tally {
  std::uint64_t sightings;  ///< Counts those that overflowed the buffer too.
  int unfinished;
};

struct TeamPhysics : Laws {
  std::span<const External> external;
};

/// All pointers are to the device.
struct Teams {
  /// The most bodies in one, but for the central body of Wisdom-Holman, which has no thread.
  static constexpr int most_threads = 256;

  TWINKERN_SHARED int state_rows() const { return system_rows(integrator) - row::position; }
  /// The rows before row::position.
  TWINKERN_SHARED Rows<double> properties_of(Index team) const {
    return {properties + team * row::position * columns, columns};
  }
  /// The integrator's rows, followed by those of the tangent if there is one.
  TWINKERN_SHARED Rows<double> state_of(Index team) const {
    return {states + team * state_rows() * (has_tangents ? 2 : 1) * columns, columns};
  }

  TWINKERN_SHARED void report(const Sighting& sighting) const {
    const auto place = static_cast<Index>(add_atomically(&tally->sightings, 1));
    if (place < room) sightings[place] = sighting;
  }

  Integrator integrator;
  bool has_tangents;
  int sources, columns;  ///< The most of any team.
  Index count = 0;
  TeamPhysics physics = {};
  Team* teams = nullptr;
  double *properties = nullptr, *states = nullptr;
  Tally* tally = nullptr;
  Sighting* sightings = nullptr;
  Index room = 0;  ///< For sightings.
};

/// A launch takes each team up to `steps` further. `cycles` is what a step costs for one team.
struct Stint {
  Index steps;
  double cycles;

  double cycles_for(int teams) const { return cycles * static_cast<double>(steps) * teams; }
};

/// Whether a block can hold a team of this shape.
bool fits_wisdom_holman(const gpu::DeviceProperties& device, const Teams& teams);
bool fits_leapfrog_or_radau(const gpu::DeviceProperties& device, const Teams& teams);

void launch_wisdom_holman(Executor& executor, const Teams& teams, const Stint& stint);
void launch_leapfrog_or_radau(Executor& executor, const Teams& teams, const Stint& stint);

}  // namespace twinkern::jobs::nbody

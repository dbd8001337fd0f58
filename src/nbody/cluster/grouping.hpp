/// Decides when particles become a group and when a group breaks up. Every rule is a ratio of the particles'
/// own distances and speeds, so there is no scale to choose.
#pragma once

#include "nbody/cluster/neighbours.hpp"

namespace twinkern::jobs::nbody::cluster {

struct Verdict {
  enum class Kind { keep, unite, split };

  Kind kind = Kind::keep;
  std::vector<Index> places;  ///< To be united, or the one to be split between the children of its root.
  Clump whole{};              ///< Of those.
};

/// Unites a particle with its nearest neighbour if they are a binary, or in a strong encounter, and clear of
/// the rest. It may instead split a softer group that is in their way.
Verdict seek_partner(Neighbours& neighbours, const Particles& particles, Index place);

/// Whether a group must take in an intruder or break up.
Verdict review_group(Neighbours& neighbours, const Particles& particles, Index place);

/// Whether two clumps are too near each other for both to be groups.
bool clash(const Clump& a, const Clump& b);
/// Whether the first is the less tightly bound.
bool is_softer(const Clump& a, const Clump& b);

/// The longest step of a group's centre in which neither its members nor an intruder can come too near the
/// other.
double longest_step(Neighbours& neighbours, const Particles& particles, Index place, double step_factor);

/// The size that sets the reach of a group's tides. It is constant while its orbits are.
double tidal_size(const Members& members);

}  // namespace twinkern::jobs::nbody::cluster

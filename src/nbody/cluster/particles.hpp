/// The particles that Hermite moves: single bodies, and the centres of mass of groups.
///
/// A group's centre takes the column of its first member, the leader. The column of each other member, a
/// follower, holds its position and velocity relative to the leader, the leader's number in place of an
/// acceleration, and a step that never falls due. So the history alone is the whole state.
#pragma once

#include <map>

#include "nbody/cluster/group.hpp"
#include "nbody/steps/hermite.hpp"

namespace twinkern::jobs::nbody::cluster {

/// Particles are indexed by their places in the ParticleSet. The integration is on the host.
class Particles {
 public:
  /// Reads the groups from the history.
  explicit Particles(const IntegratorState& integration);
  Particles(const Particles&) = delete;
  Particles& operator=(const Particles&) = delete;

  /// A leader has its group's mass here. A follower has none, and a softening so large that it feels nothing.
  ParticleSet particle_set() const;

  double& history(int row, Index place) const { return history_(row, bodies_.body_at(place)); }
  Vec vector(int row, Index place) const { return vector_at(history_, row, bodies_.body_at(place)); }
  void set(int row, Index place, const Vec& value) const {
    set_vector(history_, row, bodies_.body_at(place), value);
  }

  bool is_follower(Index place) const { return history(hermite::step, place) == never; }
  bool is_group(Index place) const { return extents_[place] > 0; }
  /// Zero for a single body.
  const std::vector<double>& extents() const { return extents_; }
  Index size(Index place) const { return is_group(place) ? 1 + std::ssize(followers_.at(place)) : 1; }

  /// Of a group, or the one of a single body.
  Members members(Index place) const;
  /// Writes a group's members back to the history, relative to their leader.
  void store(const Members& members);

  /// Makes the particle's members single bodies at its time, and returns them as they then are.
  Members dissolve(Index place);
  /// Makes one particle of single bodies that are all at one time, and returns its place.
  Index unite(Members members);

 private:
  static constexpr double never = 0x1p1000;

  void enter(Index leader, std::vector<Index> followers);

  ParticleSet bodies_;
  History history_;
  std::map<Index, std::vector<Index>> followers_;
  std::vector<double> masses_, softenings_;  ///< By body.
  std::vector<double> extents_;
};

}  // namespace twinkern::jobs::nbody::cluster

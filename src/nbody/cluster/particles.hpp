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

inline Vec vector_at(const History& rows, int first, Index column) {
  return {rows(first, column), rows(first + 1, column), rows(first + 2, column)};
}

inline void set_vector(const History& rows, int first, Index column, const Vec& value) {
  rows(first, column) = value.x;
  rows(first + 1, column) = value.y;
  rows(first + 2, column) = value.z;
}

/// All are named by their places. The course is on the host.
class Particles {
 public:
  /// Reads the groups from the history.
  explicit Particles(const Course& course);
  Particles(const Particles&) = delete;
  Particles& operator=(const Particles&) = delete;

  /// In which a leader has its group's mass, and a follower has none and is softened out of all sight.
  Roster roster() const;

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
  /// After they have moved.
  void store(const Members& members);

  /// Makes the particle's members single bodies at its time, and returns them as they then are.
  Members dissolve(Index place);
  /// Makes one particle of single bodies that are all at one time, and returns its place.
  Index unite(Members members);

 private:
  static constexpr double never = 0x1p1000;

  void enter(Index leader, std::vector<Index> followers);

  Roster bodies_;
  History history_;
  std::map<Index, std::vector<Index>> followers_;
  std::vector<double> masses_, softenings_;  ///< By body.
  std::vector<double> extents_;
};

}  // namespace twinkern::jobs::nbody::cluster

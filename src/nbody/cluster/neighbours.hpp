/// Searches among the particles as they are predicted for the time of a block.
#pragma once

#include "nbody/cluster/inner_motion.hpp"
#include "nbody/cluster/particles.hpp"

namespace twinkern::jobs::nbody::cluster {

/// How far a particle intrudes on a clump, as the sixth power of a ratio of distances. It is 1 for a single
/// star at `clearance` extents. A heavier one must keep further off, and so must another group, because the
/// tides leave out what two groups' quadrupoles do to each other.
TWINKERN_SHARED double crowding_of(const Clump& clump, double clearance, double distance_squared,
                                   double other_gm, double other_extent) {
  const double scale = clearance * clearance * clump.extent / distance_squared;
  const double own = scale * clump.extent;
  const double mutual = scale * 32 * other_extent;
  const double weight = max(other_gm * (1 / clump.gm), 1.0);
  return max(own * own * own * weight * weight, mutual * mutual * mutual);
}

class Neighbours {
 public:
  /// The particle for which some measure is greatest. The place is negative if there is none.
  struct Found {
    Index place;
    double measure;
  };

  Neighbours(const IntegratorState& integration, const Particles& particles, const hermite::Block& block,
             double least_tide);

  Clump clump(Index place) const;

  /// The nearest other particle with mass, or -1.
  Index nearest(Index place) const;
  /// What intrudes most on a clump of these particles. An external potential has no place.
  Found intruder(const Clump& clump, double clearance, std::span<const Index> places);
  /// The depth of the potential that all but two particles make at the first.
  double depth(Index place, Index partner) const;
  /// The shortest time in which a tracer could reach a particle.
  double tracer_time(Index place) const;

  double reach_cubed(double size, double gm, double other_gm) const {
    return tidal_reach_cubed(size, gm, other_gm, least_tide_);
  }
  /// The particles that may have come within the tidal reach of a point of this size in the last `duration`.
  std::vector<Index> within_reach(const Point& point, double size, double duration) const;
  /// On a group, over its step up to `now`.
  Tides tides(Index place, double size, double now) const;

 private:
  template <class Measure>
  Found greatest(Index count, const Vec& from, const Measure& measure) const;
  Path<double> path(Index place, double now, double duration) const;

  const Particles& particles_;
  History predicted_;
  Index count_, massive_;
  std::span<const External> external_;
  InstructionSet set_;
  double least_tide_;
};

}  // namespace twinkern::jobs::nbody::cluster

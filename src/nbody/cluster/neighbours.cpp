#include "nbody/cluster/neighbours.hpp"

namespace twinkern::jobs::nbody::cluster {
namespace {

using hermite::gm;
using hermite::softening_term;

/// Includes the softening, which is huge for a follower so that no search finds one.
TWINKERN_SHARED double distance_squared(const History& predicted, Index place, const Vec& from) {
  const double x = predicted(hermite::x, place) - from.x;
  const double y = predicted(hermite::y, place) - from.y;
  const double z = predicted(hermite::z, place) - from.z;
  return x * x + y * y + z * z + predicted(softening_term, place);
}

}  // namespace

Neighbours::Neighbours(const IntegratorState& integration, const Particles& particles,
                       const hermite::Block& block, double least_tide)
    : particles_(particles),
      predicted_(block.predicted),
      count_(integration.particle_set.count),
      massive_(integration.particle_set.massive),
      external_(integration.external),
      set_(integration.executor.instruction_set()),
      least_tide_(least_tide) {}

Clump Neighbours::clump(Index place) const {
  return {{predicted_(gm, place), vector_at(predicted_, hermite::x, place),
           vector_at(predicted_, hermite::vx, place)},
          particles_.extents()[place]};
}

/// `measure(place, distance squared)` is 0 or more. Only 20 bits of its fraction are compared, since the low
/// half of the key holds the place.
template <class Measure>
Neighbours::Found Neighbours::greatest(Index count, const Vec& from, const Measure& measure) const {
  constexpr Index low = 0xffffffff;
  Index found = 0;
  cpu::with_instruction_set(set_, [&]() TWINKERN_INLINED {
    const History predicted = predicted_;
    const Measure own = measure;
    const Vec point = from;
    Index key = 0;
#pragma omp simd reduction(max : key)
    for (Index place = 0; place < count; ++place) {
      const Index bits = bit_cast<Index>(own(place, distance_squared(predicted, place, point)));
      key = max(key, (bits & ~low) | place);
    }
    found = key;
  });
  const double value = bit_cast<double>(found & ~low);
  return {value > 0 ? found & low : -1, value};
}

Index Neighbours::nearest(Index place) const {
  const Found found = greatest(massive_, clump(place).x,
                               [place](Index other, double squared)
                                   TWINKERN_INLINED { return other == place ? 0 : 1 / squared; });
  return found.place >= 0 && particles_.is_follower(found.place) ? -1 : found.place;
}

Neighbours::Found Neighbours::intruder(const Clump& clump, double clearance, std::span<const Index> places) {
  for (const Index place : places) predicted_(softening_term, place) = infinity;
  Found found = greatest(
      count_, clump.x,
      [clump, clearance, masses = &predicted_(gm, 0), extents = particles_.extents().data()](Index other,
                                                                                             double squared)
          TWINKERN_INLINED { return crowding_of(clump, clearance, squared, masses[other], extents[other]); });
  for (const Index place : places) predicted_(softening_term, place) = 0;
  for (const External& external : external_) {
    const double squared = external.offset(clump.x).squared();
    const double enclosed = external.rate(clump.x, Vec::zero()) * squared * square_root(squared);
    const double crowding = squared > 0 ? crowding_of(clump, clearance, squared, enclosed, 0) : infinity;
    if (crowding > found.measure) found = {-1, crowding};
  }
  return found;
}

double Neighbours::depth(Index place, Index partner) const {
  const Vec from = clump(place).x;
  double sum = 0;
  for (Index other = 0; other < massive_; ++other) {
    if (other != place && other != partner)
      sum += predicted_(gm, other) / square_root(distance_squared(predicted_, other, from));
  }
  return sum;
}

double Neighbours::tracer_time(Index place) const {
  const Clump group = clump(place);
  double least = infinity;
  for (Index tracer = massive_; tracer < count_; ++tracer) {
    if (!particles_.is_follower(tracer)) least = min(least, TwoBody(group, clump(tracer)).time_scale());
  }
  return least;
}

std::vector<Index> Neighbours::within_reach(const Point& point, double size, double duration) const {
  std::vector<Index> places;
  constexpr Index at_once = 64;
  cpu::with_instruction_set(set_, [&]() TWINKERN_INLINED {
    const History predicted = predicted_;
    const Point from = point;
    const double least_tide = least_tide_;
    // The rows are padded, and the padding is passed over below.
    for (Index first = 0; first < count_; first += at_once) {
      Index within[at_once];
      Index any = 0;
#pragma omp simd reduction(| : any)
      for (Index i = 0; i < at_once; ++i) {
        const Index place = first + i;
        const double x = predicted(hermite::vx, place) - from.v.x;
        const double y = predicted(hermite::vy, place) - from.v.y;
        const double z = predicted(hermite::vz, place) - from.v.z;
        const double gap = square_root(distance_squared(predicted, place, from.x)) -
                           1.25 * duration * square_root(x * x + y * y + z * z);
        within[i] =
            gap * gap * gap < tidal_reach_cubed(size, from.gm, predicted(gm, place), least_tide) ? 1 : 0;
        any |= within[i];
      }
      for (Index i = 0; any != 0 && i < min(at_once, count_ - first); ++i) {
        if (within[i] != 0 && predicted(softening_term, first + i) == 0) places.push_back(first + i);
      }
    }
  });
  return places;
}

Path<double> Neighbours::path(Index place, double now, double duration) const {
  const Clump end = clump(place);
  const Vec jerk = particles_.vector(hermite::jerk, place);
  const Vec acceleration = particles_.vector(hermite::acceleration, place) +
                           jerk * (now - particles_.history(hermite::time, place));
  // The Taylor series of a particle in its own close encounter does not hold so far back: use a line.
  if (jerk.squared() * duration * duration > acceleration.squared()) return {{end.x, end.v}};
  return {{end.x, end.v, acceleration * 0.5, jerk * (1.0 / 6)}};
}

Tides Neighbours::tides(Index place, double size, double now) const {
  const double duration = now - particles_.history(hermite::time, place);
  const Clump group = clump(place);
  Tides tides{.centre = path(place, now, duration)};
  for (const Index other : within_reach(group, size, duration)) {
    if (other == place) continue;
    Path<double> relative = path(other, now, duration);
    for (int n = 0; n < 4; ++n) relative.terms[n] = relative.terms[n] - tides.centre.terms[n];
    const double other_gm = predicted_(gm, other);
    tides.perturbers.push_back({other, other_gm, reach_cubed(size, group.gm, other_gm), relative});
  }
  for (const External& external : external_) {
    if (external.rate(group.x, Vec::zero()) * size * size * size > least_tide_ / 64 * group.gm)
      tides.external = external_;
  }
  return tides;
}

}  // namespace twinkern::jobs::nbody::cluster

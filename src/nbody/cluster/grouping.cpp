#include "nbody/cluster/grouping.hpp"

#include <algorithm>

namespace twinkern::jobs::nbody::cluster {
namespace {

/// How far away all other particles must be, in units of a group's extent, for it to form and to stay.
/// Hermite would lose much energy on a hard group, so that stays until an intruder almost touches it.
constexpr double clearance_to_form = 4.5, clearance_to_stay = 3, clearance_if_hard = 1.5;
constexpr std::size_t most_particles_to_unite = 4;

/// Adds intruders to a clump until it is clear of all others. Empty if it grows too large first, as in a
/// crowd.
std::optional<Verdict> grow(Neighbours& neighbours, const Particles& particles, std::vector<Index> places,
                            Clump whole, double clearance) {
  for (;;) {
    Index members = 0;
    for (const Index place : places) members += particles.size(place);
    if (members > most_members) return {};
    const auto [intruder, crowding] = neighbours.intruder(whole, clearance, places);
    if (crowding <= 1) return Verdict{Verdict::Kind::unite, places, whole};
    if (intruder < 0 || places.size() == most_particles_to_unite) return {};
    places.push_back(intruder);
    whole = join(whole, neighbours.clump(intruder));
  }
}

/// Within two semi-major axes. That is all of an ellipse, and the part of a hyperbola where the speed of
/// escape is above the speed at infinity.
bool is_strong(const TwoBody& orbit, double margin) { return orbit.distance <= margin * 2 * orbit.axis(); }

double size_of(const TwoBody& orbit) {
  // An orbit near a parabola has no size of its own.
  return std::clamp((orbit.is_bound() ? 2 : 4) * orbit.axis(), orbit.distance, 0x1p20 * orbit.distance);
}

/// Whether two clumps would cost too much as one group, where all the perturbers of their wide orbit are
/// summed at the step of the quickest inner orbit. `most` bounds the perturbers times the inner orbits in an
/// outer one.
bool is_wasteful(const Neighbours& neighbours, const Point& centre, const Clump& a, const Clump& b,
                 double most) {
  const TwoBody orbit(a, b);
  const double size = size_of(orbit);
  const double nearest = orbit.pericentre() / 2;
  const auto inner_orbits = [&](const Clump& own, const Clump& other) {
    // An unperturbed binary sets no pace.
    if (nearest * nearest * nearest >= neighbours.reach_cubed(2 * own.extent, own.gm, other.gm)) return 0.0;
    return own.extent > 0 ? size / own.extent * square_root(size / own.extent * own.gm / orbit.gm) : 0;
  };
  const double orbits = max(inner_orbits(a, b), inner_orbits(b, a));
  if (orbits == 0) return false;
  // A few perturbers fit in the SIMD lanes, and cost no more than one.
  return (static_cast<double>(neighbours.within_reach(centre, size, 0).size()) - 16) * orbits > most;
}

/// A power of two within a factor of two below x^(1/n).
double rough_root(double x, int n) {
  return power_of_two(static_cast<int>(round_down(static_cast<double>(exponent_of(x)) / n)));
}

}  // namespace

Verdict seek_partner(Neighbours& neighbours, const Particles& particles, Index place) {
  const Index partner = neighbours.nearest(place);
  if (partner < 0) return {};
  const Clump own = neighbours.clump(place);
  const Clump other = neighbours.clump(partner);
  const TwoBody orbit(own, other);
  // A head-on collision cannot be continued, and is left for Hermite to report.
  if (!is_strong(orbit, 1) || !(orbit.pericentre() > 0x1p-60 * orbit.distance)) return {};
  // A wide pair is no trouble to Hermite, and would have the whole cluster for perturbers.
  const double depth = neighbours.depth(place, partner);
  if (3 * orbit.gm / orbit.distance < depth) return {};
  const Clump pair = join(own, other);
  if (is_wasteful(neighbours, pair, own, other, 2000)) return {};
  const std::vector<Index> places{place, partner};
  if (const auto grown = grow(neighbours, particles, places, pair, clearance_to_form)) return *grown;

  // A softer group is split for a hard pair, if its stars would be far enough away as single stars.
  const Index intruder = neighbours.intruder(pair, clearance_to_form, places).place;
  if (pair.gm / pair.extent < depth || intruder < 0 || !particles.is_group(intruder)) return {};
  const Clump group = neighbours.clump(intruder);
  const bool is_far =
      crowding_of(pair, 2 * clearance_to_form, (group.x - pair.x).squared(), group.gm, 0) <= 1;
  return is_far && is_softer(group, pair) ? Verdict{Verdict::Kind::split, {intruder}, group} : Verdict{};
}

Verdict review_group(Neighbours& neighbours, const Particles& particles, Index place) {
  const Clump whole = neighbours.clump(place);
  const Hierarchy tree(particles.members(place));
  const TwoBody& orbit = tree.root().orbit;
  const auto is_clear = [&](int side) {
    const Clump& own = tree.child(tree.root(), side);
    const Clump& other = tree.child(tree.root(), 1 - side);
    return own.extent == 0 ||
           crowding_of(own, clearance_to_form, orbit.distance * orbit.distance, other.gm, other.extent) <= 1;
  };
  Verdict split{Verdict::Kind::split, {place}, whole};
  if (is_clear(0) && is_clear(1)) {
    if (orbit.recedes && !is_strong(orbit, 2)) return split;
    if (is_wasteful(neighbours, whole, tree.child(tree.root(), 0), tree.child(tree.root(), 1), 8000))
      return split;
  }
  if (const auto grown = grow(neighbours, particles, {place}, whole, clearance_to_stay))
    return grown->places.size() > 1 ? *grown : seek_partner(neighbours, particles, place);

  if (whole.gm / whole.extent < neighbours.depth(place, place) / 2) return split;
  // Of two groups that are too near each other, the softer gives way.
  const Index intruder = neighbours.intruder(whole, clearance_to_stay, {&place, 1}).place;
  if (intruder >= 0 && particles.is_group(intruder) && is_softer(whole, neighbours.clump(intruder)))
    return split;
  const auto grown = grow(neighbours, particles, {place}, whole, clearance_if_hard);
  return !grown ? split : grown->places.size() > 1 ? *grown : Verdict{};
}

bool clash(const Clump& a, const Clump& b) {
  return a.extent > 0 && b.extent > 0 &&
         crowding_of(a, clearance_to_stay, (a.x - b.x).squared(), 0, b.extent) > 1;
}

bool is_softer(const Clump& a, const Clump& b) { return a.gm * (a.gm / a.extent) < b.gm * (b.gm / b.extent); }

double longest_step(Neighbours& neighbours, const Particles& particles, Index place, double step_factor) {
  const Clump whole = neighbours.clump(place);
  const Hierarchy tree(particles.members(place));
  const TwoBody& orbit = tree.root().orbit;
  const auto [intruder, crowding] = neighbours.intruder(whole, clearance_to_stay, {&place, 1});
  const double room = max(1 / crowding, 1.0);
  double longest = neighbours.tracer_time(place) / 4;
  if (intruder >= 0 && !particles.is_follower(intruder)) {
    const double passing = TwoBody(whole, neighbours.clump(intruder)).time_scale();
    longest = min(longest, step_factor * passing / 32 * rough_root(room, 12));
  }
  const auto time_to_reach = [&](double size) {
    return size / square_root(max(-orbit.binding, 0.0) + 2 * orbit.gm / size);
  };
  double allowed = whole.extent * rough_root(room, 6);
  if (!orbit.is_bound()) allowed = min(allowed, 2 * tidal_size(particles.members(place)));
  if (orbit.apocentre() > allowed) longest = min(longest, time_to_reach(allowed) / 4);
  // Three or more may throw one out at any time.
  if (particles.size(place) > 2) longest = min(longest, 2 * time_to_reach(whole.extent));
  return longest;
}

double tidal_size(const Members& members) {
  const Hierarchy tree(members);
  return max(size_of(tree.root().orbit), members.size() > 2 ? tree.root().extent : 0);
}

}  // namespace twinkern::jobs::nbody::cluster

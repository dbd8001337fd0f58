#include "nbody/cluster/particles.hpp"

#include <algorithm>

#include "base/errors.hpp"

namespace twinkern::jobs::nbody::cluster {

using hermite::acceleration;
using hermite::jerk;

Particles::Particles(const IntegratorState& integration)
    : bodies_(integration.particle_set),
      history_(integration.history),
      masses_(bodies_.masses, bodies_.masses + bodies_.count),
      softenings_(bodies_.count),
      extents_(bodies_.count) {
  std::map<double, std::vector<Index>> by_leader;
  for (Index place = 0; place < bodies_.count; ++place) {
    if (is_follower(place)) by_leader[history(acceleration, place)].push_back(place);
  }
  for (Index place = 0; place < bodies_.massive && !by_leader.empty(); ++place) {
    const auto found = by_leader.find(static_cast<double>(bodies_.body_at(place)));
    if (found == by_leader.end() || is_follower(place) || found->second.size() >= most_members) continue;
    enter(place, found->second);
    extents_[place] = Hierarchy(members(place)).root().extent;
    by_leader.erase(found);
  }
  if (!by_leader.empty())
    bad_value(integration.executor.operation(), "the history is not one that a simulation had: body ",
              bodies_.body_at(by_leader.begin()->second[0]), " is in a group that cannot be");
}

ParticleSet Particles::particle_set() const {
  ParticleSet seen = bodies_;
  seen.masses = masses_.data();
  seen.softenings = softenings_.data();
  return seen;
}

void Particles::enter(Index leader, std::vector<Index> followers) {
  for (const Index place : followers) {
    masses_[bodies_.body_at(leader)] += std::exchange(masses_[bodies_.body_at(place)], 0);
    softenings_[bodies_.body_at(place)] = 0x1p300;
  }
  followers_[leader] = std::move(followers);
}

Members Particles::members(Index place) const {
  const auto gm = [&](Index of) { return bodies_.G * bodies_.masses[bodies_.body_at(of)]; };
  Members all{{{gm(place), Vec::zero(), Vec::zero()}, place}};
  const auto group = followers_.find(place);
  if (group == followers_.end()) return all;
  for (const Index follower : group->second) {
    all.push_back(
        {{gm(follower), vector(History::position, follower), vector(History::velocity, follower)}, follower});
  }
  centre(all);
  return all;
}

void Particles::store(const Members& moved) {
  const Member& leader = moved[0];
  for (std::size_t i = 1; i < moved.size(); ++i) {
    set(History::position, moved[i].place, moved[i].x - leader.x);
    set(History::velocity, moved[i].place, moved[i].v - leader.v);
  }
  // From what is stored, so that a restart finds the same.
  extents_[leader.place] = Hierarchy(members(leader.place)).root().extent;
}

Members Particles::dissolve(Index place) {
  Members all = members(place);
  const Vec x = vector(History::position, place);
  const Vec v = vector(History::velocity, place);
  for (Member& member : all) {
    set(History::position, member.place, member.x = member.x + x);
    set(History::velocity, member.place, member.v = member.v + v);
    history(hermite::time, member.place) = history(hermite::time, place);
    history(hermite::step, member.place) = 0;
    const Index body = bodies_.body_at(member.place);
    masses_[body] = bodies_.masses[body];
    softenings_[body] = 0;
  }
  followers_.erase(place);
  extents_[place] = 0;
  return all;
}

Index Particles::unite(Members members) {
  std::ranges::sort(members, {}, &Member::place);
  const Index leader = members[0].place;
  if (members.size() == 1) return leader;
  const Point whole = centre(members);
  set(History::position, leader, whole.x);
  set(History::velocity, leader, whole.v);
  std::vector<Index> followers;
  for (std::size_t i = 1; i < members.size(); ++i) {
    const Index place = followers.emplace_back(members[i].place);
    set(acceleration, place, {static_cast<double>(bodies_.body_at(leader)), 0, 0});
    set(jerk, place, Vec::zero());
    history(hermite::step, place) = never;
  }
  enter(leader, std::move(followers));
  store(members);
  return leader;
}

}  // namespace twinkern::jobs::nbody::cluster

/// Turns what a kernel saw into events. They are taken in the order of their steps, their kinds and
/// the bodies' ids, never in that of their discovery.
#include <algorithm>
#include <set>

#include "nbody/ensemble/stepping.hpp"

namespace twinkern::jobs::nbody {
namespace {

using Kind = Event::Kind;

bool has_finite_state(const System& system, Index slot) {
  return is_finite(system.vector(row::position, slot).squared() +
                   system.vector(row::velocity, slot).squared());
}

/// The id of the source that is nearest to a body under Radau, or -1 if the centre of a potential is nearer.
Index nearest_to(const System& system, const Physics& physics, Index slot) {
  const Vector<double> x = system.vector(row::position, slot);
  double least = infinity;
  for (const External& external : physics.external) least = min(least, external.offset(x).squared());
  Index nearest = -1;
  for (Index other = 0; other < system.sources; ++other) {
    const double squared = (system.vector(row::position, other) - x).squared();
    if (other == slot || !(squared < least)) continue;
    least = squared;
    nearest = system.ids[other];
  }
  return nearest;
}

Event event_of(const System& system, const Physics& physics, const Contact& contact) {
  const bool tracer = contact.body >= system.sources;
  Event event{Kind::failure, system.index, system.ids[contact.body],
              contact.other < 0 ? -1 : system.ids[contact.other], contact.time};
  switch (contact.kind) {
    case Contact::Kind::collision:
      event.kind = !tracer && physics.merges ? Kind::merger : Kind::collision;
      break;
    case Contact::Kind::encounter: event.kind = Kind::encounter; break;
    case Contact::Kind::astray:
      if (physics.escape < infinity && has_finite_state(system, contact.body)) event.kind = Kind::escape;
      break;
    case Contact::Kind::collapse:
      if (tracer) event.kind = Kind::collision;
      event.other = nearest_to(system, physics, contact.body);
      break;
  }
  if (!tracer && event.other > event.body) std::swap(event.body, event.other);
  return event;
}

Index slot_of(const System& system, Index id) {
  return std::ranges::find(system.ids, id) - system.ids.begin();
}

void remove(System& system, const std::set<Index>& ids) {
  std::vector<Index> kept;
  for (Index slot = 0; slot < system.count(); ++slot) {
    if (!ids.contains(system.ids[slot])) kept.push_back(slot);
  }
  system.keep(kept);
}

/// The heavier body of a plain system takes the mass, momentum and volume of the other, which becomes
/// `event.body`.
void merge(System& system, Event& event) {
  Index from = slot_of(system, event.body);
  Index into = slot_of(system, event.other);
  if (system.at(row::mass, from) > system.at(row::mass, into)) {
    std::swap(from, into);
    std::swap(event.body, event.other);
  }
  system.at(row::mass, into) += system.at(row::mass, from);
  const double share = system.at(row::mass, from) / system.at(row::mass, into);
  for (const int first : {row::position, row::velocity}) {
    const Vector<double> own = system.vector(first, into);
    system.set(first, into, own.plus(share, system.vector(first, from) - own));
  }
  const auto volume = [&](Index slot) {
    return system.at(row::radius, slot) * system.at(row::radius, slot) * system.at(row::radius, slot);
  };
  system.at(row::radius, into) = cube_root(volume(from) + volume(into));
}

Status status_after(Kind kind) {
  return kind == Kind::collision   ? Status::collision
         : kind == Kind::encounter ? Status::encounter
                                   : Status::failure;
}

}  // namespace

void Stepping::resolve(System& system, const std::vector<Contact>& contacts) const {
  system.origin.clear();
  Index failed = 0;
  while (failed < system.sources && has_finite_state(system, failed)) ++failed;
  const bool fails = failed < system.sources;

  std::vector<std::pair<Index, Event>> of_tracers;
  std::vector<Event> of_sources;
  for (const Contact& contact : contacts) {
    if (fails && contact.age == 0) continue;
    const Event event = event_of(system, physics, contact);
    contact.body < system.sources ? of_sources.push_back(event) : of_tracers.push_back({contact.age, event});
  }
  const auto order = [](const Event& event) { return std::tuple(event.kind, event.body, event.other); };
  std::ranges::sort(of_tracers, {},
                    [&](const auto& each) { return std::pair(-each.first, order(each.second)); });
  std::ranges::sort(of_sources, {}, order);

  // The other bodies do not notice that a tracer has gone.
  std::set<Index> gone;
  for (const auto& [age, event] : of_tracers) {
    if (gone.insert(event.body).second) system.events.push_back(event);
  }
  remove(system, gone);
  if (fails) {
    system.events.push_back({Kind::failure, system.index, system.ids[failed], -1, system.clock.time});
    system.status = Status::failure;
    return;
  }

  Clock clock = system.clock;
  for (Event event : of_sources) {
    if (gone.contains(event.body) || gone.contains(event.other)) continue;
    if (event.kind != Kind::merger && event.kind != Kind::escape) {
      system.events.push_back(event);
      system.status = status_after(event.kind);
      break;
    }
    synchronise({&system});
    const double before = energy(system).total();
    if (event.kind == Kind::merger) merge(system, event);
    gone.insert(event.body);
    remove(system, gone);
    event.energy_lost = before - energy(system).total();
    system.events.push_back(event);
  }
  // The integrator starts afresh, within its epoch.
  clock.last_step = 0;
  if (system.clock.integrator == Integrator::automatic) start({&system}, {clock});
}

}  // namespace twinkern::jobs::nbody

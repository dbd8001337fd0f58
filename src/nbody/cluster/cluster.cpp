/// A star cluster without softening, by Hermite block steps with regularised groups (Aarseth, Gravitational
/// N-Body Simulations, 2003). Close pairs and small groups move as one particle each, and inner_motion.hpp
/// moves their members. It runs on the host. A GPU takes the steps in which no group is due, and sums the
/// forces of large blocks in the others.
#include <algorithm>
#include <cmath>
#include <set>

#include "base/errors.hpp"
#include "nbody/cluster/grouping.hpp"
#include "nbody/cluster/single_stars.hpp"

namespace twinkern::jobs::nbody {
namespace {

using namespace cluster;
using hermite::block_step;

/// The error of an encounter goes as the step to the fourth power, times the share of the energy that its
/// stars hold. So steps are shorter where fewer than 4,096 stars matter, counted as (sum m)^2 / sum m^2.
double step_factor_for(const ParticleSet& particle_set) {
  double sum = 0;
  double squares = 0;
  for (Index place = 0; place < particle_set.massive; ++place) {
    const double mass = particle_set.masses[particle_set.body_at(place)] / particle_set.largest_mass;
    sum += mass;
    squares += mass * mass;
  }
  const double stars = squares > 0 ? sum * sum / squares : 0;
  return square_root(square_root(std::clamp(stars, 64.0, 4096.0) / 4096));
}

IntegratorState integration_of_particles(IntegratorState integration, const Particles& particles,
                                         double step_factor) {
  integration.particle_set = particles.particle_set();
  integration.step_factor = step_factor;
  return integration;
}

class Cluster : public Adaptive {
 public:
  explicit Cluster(const IntegratorState& integration)
      : integration_(integration),
        executor_(integration.executor),
        count_(integration.particle_set.count),
        accuracy_(integration.step_factor * step_factor_for(integration.particle_set)),
        particles_(integration),
        steps_(integration_of_particles(integration, particles_, accuracy_.step_factor)),
        block_(steps_.block()),
        neighbours_(integration_, particles_, block_, accuracy_.least_tide) {}

  void start() override {
    // Each round can add a level to a hierarchy.
    for (int round = 0; round < most_members; ++round) {
      steps_.predict_all(0);
      std::vector<Verdict> verdicts;
      std::set<Index> taken;
      for (const Index place : all_particles()) {
        executor_.report(0);
        if (!taken.contains(place)) accept(seek_partner(neighbours_, particles_, place), verdicts, taken);
      }
      for (const Verdict& verdict : verdicts) carry_out(verdict);
      if (verdicts.empty()) break;
    }
    const std::vector<Index> all = all_particles();
    steps_.predict_all(0);
    pull(all, integration_.accelerator);
    steps_.check(0, std::ssize(all), true);
    steps_.correct(0, std::ssize(all), true);
    for (const Index place : all) shorten_step(place, 0);
  }

  bool step_within(double limit) override {
    const hermite::ActiveSet due = steps_.predict_next();
    const double now = due.time();
    if (now > limit) return false;
    std::vector<Index> active(block_.active, block_.active + due.count);
    std::ranges::sort(active);
    advance(now, active, false, integration_.accelerator);
    integration_.clock.elapsed = now;
    // The step has been taken, so what follows must not be stopped, nor depend on a GPU that might fail.
    const Executor::Uninterrupted whole(executor_);
    for (const Index place : active) shorten_step(place, now);
    regroup(now, active);
    return true;
  }

  Index steps_within(double limit, Index most) override {
    if (integration_.accelerator == nullptr || std::exchange(hindered_, false))
      return Adaptive::steps_within(limit, most);
    double shortest = infinity;
    double before_groups = limit;
    for (Index place = 0; place < count_; ++place) {
      shortest = min(shortest, step_of(place));
      if (particles_.is_group(place))
        before_groups = min(before_groups, std::nextafter(time_of(place) + step_of(place), 0.0));
    }
    const double steps =
        min((before_groups - integration_.clock.elapsed) / shortest, static_cast<double>(most));
    if (!SingleStars::repays(count_, steps)) return Adaptive::steps_within(limit, most);
    if (!on_gpu_) on_gpu_.emplace(integration_of_particles(integration_, particles_, accuracy_.step_factor));
    const hermite::Batch::Outcome batch = on_gpu_->take_steps(before_groups, most);
    if (batch.steps == 0) return Adaptive::steps_within(limit, most);
    hindered_ = batch.hindered != 0;
    integration_.clock.elapsed = batch.elapsed;
    return batch.steps;
  }

  void synchronise(double elapsed) override {
    const std::vector<Index> all = all_particles();
    steps_.predict_all(elapsed);
    advance(elapsed, all, true, integration_.accelerator);
    for (const Index place : all) {
      if (particles_.is_group(place)) particles_.dissolve(place);
    }
  }

 private:
  /// A group at the end of a step that has not yet been made final.
  struct Moved {
    Members members;
    Tides tides;
    bool sound = true;
  };

  std::vector<Index> all_particles() const {
    std::vector<Index> places;
    for (Index place = 0; place < count_; ++place) {
      if (!particles_.is_follower(place)) places.push_back(place);
    }
    return places;
  }

  double& time_of(Index place) const { return particles_.history(hermite::time, place); }
  double& step_of(Index place) const { return particles_.history(hermite::step, place); }

  void pull(const std::vector<Index>& places, Executor* accelerator) {
    std::ranges::copy(places, block_.active);
    steps_.pull(std::ssize(places), accelerator);
  }

  std::vector<Moved> move_groups(double now, const std::vector<Index>& places) const {
    std::vector<Moved> groups;
    for (const Index place : places) {
      if (particles_.is_group(place) && time_of(place) < now) groups.push_back({particles_.members(place)});
    }
    parallel_for(executor_, std::ssize(groups), 8, [&](Index begin, Index end) {
      for (Index i = begin; i < end; ++i) {
        auto& [members, tides, sound] = groups[i];
        const Index place = members[0].place;
        tides = neighbours_.tides(place, tidal_size(members), now);
        sound = advance_members(executor_.instruction_set(), members, tides, now - time_of(place), accuracy_);
      }
    });
    for (const Moved& group : groups) {
      if (group.sound) continue;
      bad_value(executor_.operation(), "the step of the group with body ",
                integration_.particle_set.body_at(group.members[0].place), " and body ",
                integration_.particle_set.body_at(group.members[1].place), " collapses at time ",
                integration_.clock.time, "; give a softening if the bodies collide");
    }
    return groups;
  }

  template <class F>
  static void for_each_impulse(const std::vector<Moved>& groups, const F& f) {
    for (const Moved& group : groups) {
      if (!group.tides.empty()) f(group.members[0].place, group.tides.on_centre);
      for (const Perturber& perturber : group.tides.perturbers) f(perturber.place, perturber.impulse);
    }
  }

  /// Corrects predicted particles at `now`. The history changes only after the last thing that can fail. A
  /// `forced` step is one that the particles did not choose, and their next step is then not checked for
  /// collapse.
  void advance(double now, const std::vector<Index>& places, bool forced, Executor* accelerator) {
    const std::vector<Moved> groups = move_groups(now, places);
    for_each_impulse(groups, [&](Index place, const Impulse& impulse) {
      const Clump predicted = neighbours_.clump(place);
      set_vector(block_.predicted, hermite::x, place, predicted.x + impulse.x);
      set_vector(block_.predicted, hermite::vx, place, predicted.v + impulse.v);
    });
    pull(places, accelerator);
    steps_.check(now, std::ssize(places), forced);
    // A particle may be within a step, so an impulse goes to the start of it, traced back in a straight line.
    for_each_impulse(groups, [&](Index place, const Impulse& impulse) {
      const Vec shift = impulse.x - impulse.v * (now - time_of(place));
      particles_.set(History::position, place, particles_.vector(History::position, place) + shift);
      particles_.set(History::velocity, place, particles_.vector(History::velocity, place) + impulse.v);
    });
    for (const Moved& group : groups) particles_.store(group.members);
    steps_.correct(now, std::ssize(places), false);
  }

  /// Makes the step that Hermite has chosen a block step, and one that suits a group.
  void shorten_step(Index place, double now) {
    double wanted = step_of(place);
    if (particles_.is_group(place)) {
      const double longest = longest_step(neighbours_, particles_, place, accuracy_.step_factor);
      wanted = min(wanted, max(longest, now * 0x1p-48));
    }
    step_of(place) = block_step(now, wanted);
  }

  /// Adds a verdict, unless another has taken one of its particles, or makes a group too near this one.
  static void accept(const Verdict& verdict, std::vector<Verdict>& verdicts, std::set<Index>& taken) {
    if (verdict.kind == Verdict::Kind::keep) return;
    if (std::ranges::any_of(verdict.places, [&](Index place) { return taken.contains(place); })) return;
    for (const Verdict& other : verdicts) {
      const bool both_unite = verdict.kind == Verdict::Kind::unite && other.kind == Verdict::Kind::unite;
      if (both_unite && clash(verdict.whole, other.whole)) return;
    }
    taken.insert(verdict.places.begin(), verdict.places.end());
    verdicts.push_back(verdict);
  }

  /// Returns the particles that it has made.
  std::vector<Index> carry_out(const Verdict& verdict) {
    Members all;
    for (const Index place : verdict.places)
      std::ranges::copy(particles_.dissolve(place), std::back_inserter(all));
    if (verdict.kind == Verdict::Kind::unite) return {particles_.unite(all)};
    const Hierarchy tree(all);
    Members sides[2];
    for (int i = 0; i < std::ssize(all); ++i)
      sides[tree.descends(i, tree.root().children[0]) ? 0 : 1].push_back(all[i]);
    const Clump& first = tree.child(tree.root(), 0);
    const Clump& second = tree.child(tree.root(), 1);
    if (!clash(first, second)) return {particles_.unite(sides[0]), particles_.unite(sides[1])};
    const int softer = is_softer(first, second) ? 0 : 1;
    std::vector<Index> made{particles_.unite(sides[1 - softer])};
    for (const Member& member : sides[softer]) made.push_back(member.place);
    return made;
  }

  void regroup(double now, const std::vector<Index>& active) {
    std::vector<Verdict> verdicts;
    std::set<Index> taken;
    for (Index slot = 0; slot < std::ssize(active); ++slot) {
      const Index place = active[slot];
      if (particles_.is_group(place)) {
        accept(review_group(neighbours_, particles_, place), verdicts, taken);
      } else if (seeks_partner(block_.pulls[slot], now, step_of(place))) {
        accept(seek_partner(neighbours_, particles_, place), verdicts, taken);
      }
    }
    if (verdicts.empty()) return;

    // The force on a neighbour jumps when a group forms or parts, so its step must end here too.
    std::map<Index, double> due_times;
    for (const Verdict& verdict : verdicts) {
      for (const Index place : neighbours_.within_reach(verdict.whole, verdict.whole.extent, 0))
        due_times[place] = time_of(place) + step_of(place);
    }
    for (const Index place : taken) due_times[place] = now;
    std::vector<Index> places;
    for (const auto& [place, due] : due_times) {
      if (time_of(place) < now) places.push_back(place);
    }
    steps_.predict_all(now);
    advance(now, places, true, nullptr);

    for (const Index place : taken) due_times.erase(place);
    for (const Verdict& verdict : verdicts) {
      for (const Index place : carry_out(verdict)) due_times[place] = now;
    }
    places.clear();
    for (const auto& [place, due] : due_times) places.push_back(place);
    steps_.predict_all(now);
    pull(places, nullptr);
    steps_.correct(now, std::ssize(places), false);
    for (const auto& [place, due] : due_times) {
      // A neighbour finishes its interrupted step, if the rest is within Hermite's upper bound, which is 16
      // times a starting step. It then need not work its way up from a short one.
      const bool finishes = due > now && due - now <= 16 * step_of(place);
      if (due > now) step_of(place) = finishes ? due - now : block_step(now, 8 * step_of(place));
      if (!finishes) shorten_step(place, now);
    }
  }

  IntegratorState integration_;
  Executor& executor_;
  Index count_;
  Accuracy accuracy_;
  Particles particles_;
  hermite::BlockSteps steps_;
  const hermite::Block& block_;
  Neighbours neighbours_;
  std::optional<SingleStars> on_gpu_;
  bool hindered_ = false;  ///< The GPU has found that it cannot take the next step.
};

}  // namespace

std::unique_ptr<Adaptive> make_cluster(const IntegratorState& integration) {
  return std::make_unique<Cluster>(integration);
}

}  // namespace twinkern::jobs::nbody

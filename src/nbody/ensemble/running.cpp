/// Runs an ensemble in rounds, between which it can be stopped. In a round each system takes the same number
/// of steps. That number follows the speed of the machine, and changes no result.
#include <algorithm>
#include <chrono>

#include "base/errors.hpp"
#include "nbody/direct/one_sided.hpp"
#include "nbody/ensemble/accelerator.hpp"
#include "nbody/ensemble/ensemble.hpp"
#include "nbody/options.hpp"

namespace twinkern::jobs::nbody {
namespace {

/// In seconds. A round on the GPU takes the systems there and back, so it is longer.
constexpr double round_on_cpu = 0.25, round_on_gpu = 0.6;
/// A round copies its systems. Where the copies are slow, it lasts this many times as long as they do.
constexpr double round_over_copies = 4;

/// A system's copy at its epoch, with a tangent vector whose direction is arbitrary but always the same.
System with_tangent(const System& system) {
  const Clock& now = system.clock;
  System copy = system;
  copy.clock = {.integrator = now.integrator,
                .time = now.epoch,
                .epoch = now.epoch,
                .dt = now.dt,
                .backwards = now.backwards};
  const Index count = system.count();
  copy.rows.resize(row::position * count);
  copy.rows.insert(copy.rows.end(), system.origin.begin(), system.origin.end());
  copy.rows.resize(system.rows.size());

  Growth& growth = copy.growth;
  copy.tangent.resize(copy.rows.size() - row::position * count);
  // The centre of mass, which has the first slot in Jacobi coordinates, takes no part.
  const Index first = now.integrator == Integrator::wisdom_holman ? 1 : 0;
  double length = 0;
  std::uint64_t random = 0;
  for (int half = 0; half < 2; ++half) {
    double scale = 0;
    for (Index slot = first; slot < count; ++slot)
      scale += copy.vector(row::position + 3 * half, slot).squared();
    if (scale == 0) scale = 1;
    growth.weights[half] = 1 / scale;
    for (Index i = 3 * first; i < 3 * count; ++i) {
      random = random * 6364136223846793005U + 1442695040888963407U;
      const double direction = static_cast<double>(random >> 40) * 0x1p-24 - 0.5;
      copy.tangent[(3 * half + i % 3) * count + i / 3] = direction * square_root(scale);
      length += direction * direction;
    }
  }
  growth.log2_squared = binary_logarithm(length);
  return copy;
}

}  // namespace

/// One system's part of a leg.
struct Ensemble::Plan {
  Plan(const char* operation, System& of, const Clock& clock, const Leg& given)
      : system(&of), leg(given), start(clock), most(leg.steps.value_or(INT64_MAX)) {
    if (!leg.dt) return;
    fixed.emplace(operation, clock, leg);
    most = fixed->count;
  }

  Lane lane() const {
    Lane lane{.system = system, .clock = system->clock, .dt = 0, .steps = steps_alike()};
    if (!fixed) lane.limit = elapsed_at_end(start, leg);
    if (fixed) lane.dt = start.integrator == Integrator::radau ? abs(fixed->dt_of(done)) : fixed->dt_of(done);
    return lane;
  }

  /// How many steps of that lane's dt are left in this round.
  Index steps_alike() const {
    const bool ends_short = fixed && fixed->last_dt != start.dt && done + 1 < most;
    return min(end_of_round, ends_short ? most - 1 : most) - done;
  }

  /// Returns whether it has more to do in this round.
  bool note(const Stepping& stepping, Lane& lane) {
    done += lane.steps;
    Clock& clock = system->clock = lane.clock;
    fixed ? fixed->note(clock, done) : note_chosen_steps(clock, leg, lane.steps, lane.arrived);
    if (!lane.contacts.empty()) {
      for (Contact& contact : lane.contacts) {
        Clock then = contact.age == 0 ? clock : lane.clock;
        if (fixed && contact.age > 0) fixed->note(then, done - contact.age);
        contact.time = then.time;
      }
      const Executor::Uninterrupted whole(stepping.executor);
      const Index sources = system->sources;
      stepping.resolve(*system, lane.contacts);
      finished = system->status != Status::running;
      // After a merger or an escape the sources are checked for contacts again.
      if (finished || system->sources != sources) return !finished;
    }
    finished = lane.arrived || done == most;
    if (finished && fixed) fixed->finish(clock);
    return !finished && done < end_of_round;
  }

  double fraction() const {
    if (finished) return 1;
    const double of_time =
        (system->clock.elapsed - start.elapsed) / (elapsed_at_end(start, leg) - start.elapsed);
    return max(static_cast<double>(done) / static_cast<double>(most), fixed ? 0 : of_time);
  }

  /// Of chosen steps this is a guess, from those so far.
  double steps_left() const {
    if (fixed) return static_cast<double>(most - done);
    return fraction() > 0 ? static_cast<double>(done) * (1 / fraction() - 1) : 0;
  }

  System* system;
  Leg leg;
  Clock start;
  std::optional<FixedSteps> fixed;
  Index most, done = 0, end_of_round = 0;
  bool finished = false, waiting = false;
};

bool Ensemble::take_round_on_gpu(Executor& executor, Accelerator& accelerator, std::vector<Plan>& plans,
                                 const std::function<void()>& changed) const {
  std::vector<Plan*> waiting;
  waiting.reserve(plans.size());
  for (Plan& plan : plans) waiting.push_back(&plan);
  std::vector<Lane> lanes;
  bool has_begun = false;
  while (!waiting.empty()) {
    lanes.resize(waiting.size());
    parallel_for(executor, std::ssize(lanes), 1024, [&](Index begin, Index end) {
      for (Index i = begin; i < end; ++i) lanes[i] = waiting[i]->lane();
    });
    const Index taken = accelerator.run(lanes);
    if (taken == 0) return has_begun;
    has_begun = true;
    for_groups(executor, taken, [&](const Stepping& stepping, Index begin, Index end) {
      for (Index i = begin; i < end; ++i) waiting[i]->waiting = waiting[i]->note(stepping, lanes[i]);
    });
    std::erase_if(waiting, [](const Plan* plan) { return !plan->waiting; });
    if (!waiting.empty()) changed();  // The GPU may fail in the next pass.
  }
  return true;
}

void Ensemble::follow(Executor& executor, Device device, std::vector<Plan>& plans,
                      const std::function<void()>& changed) {
  const auto take_round = [&](const Stepping& stepping, Index begin, Index end) {
    std::vector<Plan*> waiting;
    for (Index i = begin; i < end; ++i) {
      if (plans[i].waiting) waiting.push_back(&plans[i]);
    }
    while (!waiting.empty()) {
      std::vector<Lane> lanes;
      lanes.reserve(waiting.size());
      for (const Plan* plan : waiting) lanes.push_back(plan->lane());
      const std::span<Lane> batch = stepping.first_batch(lanes);
      const auto plan_of = [&](const Lane& lane) {
        return std::ranges::find(waiting, lane.system, &Plan::system);
      };
      Index steps = INT64_MAX;
      for (const Lane& lane : batch) steps = min(steps, lane.steps);
      steps = stepping.perform(Task::Kind::run, batch, steps);
      for (Lane& lane : batch) {
        lane.steps = steps;
        if (const auto plan = plan_of(lane); !(*plan)->note(stepping, lane)) waiting.erase(plan);
      }
      // One system can be stopped within a round, and must then be found as it is.
      if (size() == 1) changed();
    }
  };

  const auto total = static_cast<double>(plans.size());
  Accelerator accelerator(executor, device, physics_);
  double seconds = round_on_cpu;
  for (Index steps = 1; !plans.empty();) {
    if (!accelerator.is_open()) {
      Effort left;
      for (const Plan& plan : plans) left.add(physics_, *plan.system, plan.steps_left());
      accelerator.open(left);
      if (accelerator.is_open()) {
        seconds = max(round_on_gpu, round_over_copies * left.transfer_seconds());
        steps = accelerator.steps_within(seconds, left);
        executor.report(0);  // The first report only starts the clock for the others.
      }
    }
    const auto began = std::chrono::steady_clock::now();
    for (Plan& plan : plans) {
      plan.end_of_round = plan.done + steps;
      plan.waiting = true;
    }
    {
      const Executor::Stage within(executor);
      std::optional<Executor::Uninterrupted> whole;
      if (size() > 1 || accelerator.is_open()) whole.emplace(executor);
      if (accelerator.is_open() && !take_round_on_gpu(executor, accelerator, plans, changed)) {
        accelerator.close();
        seconds = round_on_cpu;
        steps = 1;
        continue;
      }
      for_groups(executor, std::ssize(plans), take_round);
    }
    changed();
    std::erase_if(plans, [](const Plan& plan) { return plan.finished; });
    double left = 0;
    for (const Plan& plan : plans) left += 1 - plan.fraction();
    if (!plans.empty()) executor.report(1 - left / total);

    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - began;
    if (size() == 1 && steps == 1 && !accelerator.is_open())
      seconds = max(round_on_cpu, round_over_copies * taken.count());
    const double growth = min(seconds / taken.count(), 16.0);
    steps = max<Index>(static_cast<Index>(static_cast<double>(steps) * growth), 1);
  }
}

void Ensemble::check_start(Executor& executor, Integrator integrator, const Leg& leg) {
  const char* operation = executor.operation();
  // Whether a system by itself would run without an Ensemble. It must get the same bits here.
  const bool could_run_alone = shape_.size() == 3 && needs_ensemble(options_) == nullptr;
  if (integrator == Integrator::leapfrog && could_run_alone && is_float32_)
    bad_value(operation, "positions is float32, but leapfrog runs an ensemble in float64; give float64");
  for (const System& system : systems_) {
    if (system.status != Status::running ||
        same_epoch(system.clock, clock_for(system.clock, integrator, leg)))
      continue;
    const std::string which = shape_.size() == 3 ? "system " + std::to_string(system.index) : "the system";
    if (integrator == Integrator::wisdom_holman && system.sources == 0)
      bad_value(operation, which, " has no mass for wisdom-holman's orbits to go round; use radau");
    if (!could_run_alone || system.sources <= most_sources_for_radau) continue;
    if (integrator == Integrator::leapfrog && system.sources >= least_for_pairs) {
      bad_value(operation, which, " has ", system.sources, " bodies with mass, and leapfrog takes under ",
                least_for_pairs, " in an ensemble; run such systems one at a time");
    }
    if (options_.integrator == Integrator::automatic && integrator == Integrator::radau &&
        system.clock.integrator != Integrator::radau &&
        !suits_radau(Stepping{executor, options_, physics_}.bodies_of(shown(executor)[system.index]),
                     options_.G)) {
      bad_value(operation, which,
                " is a cluster, which 'auto' gives to hermite, and that takes no ensemble; ",
                "name radau, or give dt");
    }
  }
}

void Ensemble::run(Executor& executor, Device device, const Leg& leg, const std::function<void()>& changed) {
  if (ranks_.count == 1) return run_own(executor, device, leg, changed);
  std::vector<System> before = systems_;
  try {
    run_own(executor, device, leg, changed);
    exchange(executor.operation());
  } catch (...) {
    systems_ = std::move(before);
    shown_.clear();
    changed();
    throw;
  }
  shown_.clear();
  changed();
}

void Ensemble::run_own(Executor& executor, Device device, const Leg& leg,
                       const std::function<void()>& changed) {
  Integrator integrator = options_.integrator;
  if (integrator == Integrator::automatic) integrator = leg.dt ? Integrator::leapfrog : Integrator::radau;
  check_start(executor, integrator, leg);
  std::vector<Plan> plans;
  plans.reserve(systems_.size());
  for (System& system : systems_) {
    if (system.status != Status::running) continue;
    // Every rank makes every plan, so that all refuse a leg if one does.
    plans.emplace_back(executor.operation(), system, clock_for(system.clock, integrator, leg), leg);
    if (!is_own(system)) plans.pop_back();
  }
  const auto begins_epoch = [](const Plan& plan) { return !same_epoch(plan.system->clock, plan.start); };
  if (std::ranges::any_of(plans, begins_epoch)) {
    const Executor::Uninterrupted whole(executor);
    tangents_.clear();
    for_groups(executor, std::ssize(plans), [&](const Stepping& stepping, Index begin, Index end) {
      std::vector<System*> group;
      std::vector<Clock> clocks;
      for (Index i = begin; i < end; ++i) {
        if (!begins_epoch(plans[i])) continue;
        group.push_back(plans[i].system);
        clocks.push_back(plans[i].start);
      }
      stepping.synchronise(group);
      stepping.start(group, clocks);
      for (System* system : group) {
        const auto first = system->rows.begin() + row::position * system->count();
        system->origin.assign(first, first + 6 * system->count());
      }
    });
  }
  const auto note_change = [&] {
    shown_.clear();
    changed();
  };
  note_change();
  follow(executor, device, plans, note_change);
}

std::vector<double> Ensemble::megno(Executor& executor, Device device) {
  // They are kept only if all get as far as they should.
  std::vector<System> tangents = std::move(tangents_);
  tangents_.clear();
  tangents.resize(systems_.size());
  std::vector<Plan> plans;
  for (const System& system : systems_) {
    System& copy = tangents[system.index];
    // A step that was shortened to land cannot be taken again.
    const bool shortens = system.clock.dt != 0 && system.clock.integrator != Integrator::wisdom_holman;
    if (!is_own(system) || system.origin.empty() || shortens) {
      copy = {};
      continue;
    }
    if (copy.ids.empty()) copy = with_tangent(system);
    Leg leg{.steps = system.clock.steps_in_epoch - copy.clock.steps_in_epoch};
    if (system.clock.dt != 0) leg.dt = system.clock.dt;
    plans.emplace_back(executor.operation(), copy, copy.clock, leg);
  }
  follow(executor, device, plans, [] {});
  std::vector<double> found(tangents.size());
  for (const System& system : systems_) {
    const Growth& growth = tangents[system.index].growth;
    if (is_own(system)) found[system.index] = growth.time > 0 ? growth.integral / growth.time : not_a_number;
  }
  tangents_ = std::move(tangents);
  // Each rank's bits are added to the others' zeros.
  if (ranks_.count > 1) ranks_.add_up(reinterpret_cast<std::uint64_t*>(found.data()), size());
  return found;
}

}  // namespace twinkern::jobs::nbody

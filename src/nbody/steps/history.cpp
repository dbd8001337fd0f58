/// Runs the integrators that keep a history. They never shorten a step that they chose: output between steps
/// comes from a partial step on a copy. So when a run stops, and how often, changes nothing that follows.
#include "base/errors.hpp"
#include "nbody/steps/state.hpp"

namespace twinkern::jobs::nbody {
namespace {

/// Where an integrator works: on the call's device or, if it regularises, on the host.
class Site {
 public:
  Site(Executor& executor, const Bodies& bodies, Clock& clock)
      : caller_(executor), bodies_(bodies), clock_(clock), particle_set_(bodies.particle_set(executor)) {
    if (!regularises() || !executor.on_gpu()) return;
    context_ = executor.context();
    context_.device = Device::cpu;
    context_.progress = [&executor](double fraction) { executor.report(fraction); };
    host_.emplace(executor.operation(), context_, Workload{bodies.place()}, Executor::Role::helper);
    particle_set_ = bodies.particle_set(*host_);
  }
  Site(const Site&) = delete;
  Site& operator=(const Site&) = delete;

  Executor& executor() { return host_ ? *host_ : caller_; }

  IntegratorState integration(const ArrayView& history) {
    return {executor(),
            particle_set_,
            bodies_.options.step_factor,
            {static_cast<double*>(history.data), bodies_.count()},
            clock_,
            externals_of(bodies_.options),
            host_ ? &caller_ : nullptr};
  }

  std::unique_ptr<Adaptive> integrator(const IntegratorState& integration, const Ranks& ranks) const {
    if (clock_.integrator == Integrator::leapfrog) {
      ForceOptions force_options = ForceOptions::of(bodies_.options);
      force_options.ranks = ranks;
      return make_leapfrog(integration, force_options, bodies_.precision);
    }
    if (regularises()) return make_cluster(integration);
    return clock_.integrator == Integrator::hermite ? make_hermite(integration) : make_radau(integration);
  }

 private:
  bool regularises() const {
    return clock_.integrator == Integrator::hermite && clock_.dt == 0 &&
           particle_set_.largest_softening == 0 && particle_set_.G > 0;
  }

  Executor& caller_;
  const Bodies& bodies_;
  Clock& clock_;
  ParticleSet particle_set_;
  Context context_;
  std::optional<Executor> host_;
};

void copy_velocities(Executor& executor, const ConstArrayView& from, const ArrayView& to, bool reversed) {
  if (!reversed) return executor.copy(from, to);
  std::vector<double> values = executor.download_all<double>(from);
  for (double& value : values) value = 0 - value;
  executor.copy({values.data(), from.shape}, to);
}

}  // namespace

void IntegratorState::collapse(Index body) const {
  const ArrayView positions = rows_from(History::position);
  const std::string who = "body " + std::to_string(body);
  std::ostringstream trouble;
  trouble << "the step of " << who << " collapses at time " << clock.time;
  blame_nearest(executor, particle_set, positions, who, slice(positions, 0, body, body + 1), body,
                trouble.str(), "give a softening if the bodies collide");
}

Array start_history(Executor& executor, const Context& context, const Bodies& bodies, Clock clock) {
  const Executor::Stage preparing(executor);
  Site site(executor, bodies, clock);
  Array history = new_array(site.executor(), context, {history_rows(clock), bodies.count()}, DType::float64);
  site.executor().fill_bytes(history.data<double>(), history.view().size(), 0);
  const IntegratorState integration = site.integration(history.view());
  executor.copy(bodies.positions, integration.rows_from(History::position));
  copy_velocities(executor, bodies.velocities, integration.rows_from(History::velocity), clock.backwards);
  site.integrator(integration, bodies.options.ranks)->start();
  return history;
}

void follow_history(Executor& executor, Bodies& bodies, const Leg& leg) {
  Clock& clock = bodies.clock;
  Site site(executor, bodies, clock);
  if (bodies.history.view().memory != site.executor().memory())
    bodies.history = copy_of(site.executor(), executor.context(), bodies.history, DType::float64);
  const auto integrator = site.integrator(site.integration(bodies.history.view()), bodies.options.ranks);
  if (leg.dt) {
    const FixedSteps steps(executor.operation(), clock, leg);
    for (Index i = 0; i < steps.count; steps.note(clock, ++i)) {
      const Executor::Stage stage(executor, static_cast<double>(i), static_cast<double>(steps.count));
      executor.report(0);
      integrator->step_by(abs(steps.dt_of(i)));
      bodies.shown = false;
    }
    return steps.note(clock, steps.count);
  }

  const double limit = elapsed_at_end(clock, leg);
  const double from = clock.elapsed;
  const Index most = leg.steps.value_or(INT64_MAX);
  for (Index done = 0; done < most;) {
    executor.report(
        max(static_cast<double>(done) / static_cast<double>(most), (clock.elapsed - from) / (limit - from)));
    const Executor::Stage within(executor);
    const Index taken = integrator->steps_within(limit, most - done);
    note_chosen_steps(clock, leg, taken, taken == 0);
    bodies.shown = false;
    if (taken == 0) return;
    done += taken;
  }
}

void synchronise(Executor& executor, const Context& context, Bodies& bodies) {
  if (bodies.shown) return;
  const Executor::Stage preparing(executor);
  bodies.move_to(executor, context);
  Clock clock = bodies.clock;
  // Frees the outdated positions and velocities, since the tree needs the memory.
  if (clock.integrator == Integrator::leapfrog) bodies.positions = bodies.velocities = {};
  Site site(executor, bodies, clock);
  const ArrayView history = site.executor().temporary(bodies.history.view().shape, DType::float64);
  executor.copy(bodies.history, history);
  const IntegratorState integration = site.integration(history);
  // One rank may look at the bodies without the others.
  if (clock.dt == 0) site.integrator(integration, {})->synchronise(clock.shown);
  const Array positions =
      copy_of(executor, context, integration.rows_from(History::position), DType::float64);
  const Array velocities = new_array(executor, context, positions.view().shape, DType::float64);
  copy_velocities(executor, integration.rows_from(History::velocity), velocities.view(), clock.backwards);
  check_values(executor, "positions", positions);
  bodies.positions = positions;
  bodies.velocities = velocities;
  bodies.shown = true;
}

}  // namespace twinkern::jobs::nbody

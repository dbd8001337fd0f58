#include "nbody/steps/state.hpp"

#include <algorithm>
#include <cmath>

#include "base/errors.hpp"
#include "exec/destination.hpp"
#include "nbody/direct/resident.hpp"

namespace twinkern::jobs::nbody {

/// Steps are counted from the epoch, so that where a run is split changes nothing.
FixedSteps::FixedSteps(const char* operation, const Clock& clock, const Leg& leg)
    : start(clock), count(leg.steps.value_or(INT64_MAX)), last_dt(clock.dt) {
  if (!leg.until) return;
  const double until = *leg.until;
  const double span = (until - clock.epoch) / clock.dt;
  // A span that is a whole number of steps but for rounding is run as that.
  const double slack = 0x1p-50 * (abs(until) + abs(clock.epoch)) / abs(clock.dt);
  const auto done = static_cast<double>(clock.steps_in_epoch);
  if (!(span >= done - slack && span < 0x1p53))
    bad_value(operation, "until is ", until, ", which steps of ", clock.dt, " do not reach from time ",
              clock.time);
  const double steps = max(std::ceil(span - slack), done);
  if (steps - done > static_cast<double>(count)) return;
  count = static_cast<Index>(steps - done);
  landing = until;
  if (steps - span <= slack) return;
  const double rest = until - fma(steps - 1, clock.dt, clock.epoch);
  if (!leg.whole_steps && clock.integrator != Integrator::wisdom_holman) {
    last_dt = rest;
  } else if (count > 0) {
    --count;
    remainder = rest;
    if (leg.whole_steps) landing.reset();
  }
}

void FixedSteps::note(Clock& clock, Index done) const {
  clock.steps = start.steps + done;
  clock.steps_in_epoch = start.steps_in_epoch + done;
  if (done > 0) clock.time = fma(static_cast<double>(clock.steps_in_epoch), start.dt, start.epoch);
  if (done > 0) clock.shown = 0;
  if (done < count || !landing || remainder != 0) return;
  clock.time = *landing;
  if (last_dt == start.dt) return;
  clock.epoch = clock.time;
  clock.steps_in_epoch = 0;
}

void FixedSteps::finish(Clock& clock) const {
  note(clock, count);
  if (!landing) return;
  clock.time = *landing;
  clock.shown = remainder;
}

Clock clock_for(const Clock& clock, Integrator integrator, const Leg& leg) {
  const double dt = leg.dt.value_or(0);
  const double until = leg.until.value_or(clock.time);
  const bool backwards = leg.dt ? dt < 0 : until == clock.time ? clock.backwards : until < clock.time;
  const Clock next{.integrator = integrator,
                   .steps = clock.steps,
                   .time = clock.time,
                   .epoch = clock.time,
                   .dt = dt,
                   .backwards = backwards};
  return same_epoch(next, clock) ? clock : next;
}

void note_chosen_steps(Clock& clock, const Leg& leg, Index steps, bool arrived) {
  clock.steps += steps;
  clock.steps_in_epoch += steps;
  if (arrived) {
    clock.shown = elapsed_at_end(clock, leg);
    clock.time = leg.until.value_or(clock.time);
  } else if (steps > 0) {
    clock.shown = clock.elapsed;
    // Rounding must not carry the time past `until`, or the next leg would seem to turn back.
    clock.time = clock.backwards ? max(clock.epoch - clock.elapsed, leg.until.value_or(-infinity))
                                 : min(clock.epoch + clock.elapsed, leg.until.value_or(infinity));
  }
}

Array new_array(Executor& executor, const Context& context, const Shape& shape, DType dtype) {
  return array_at(executor.place(), {shape, dtype}, context);
}

Array copy_of(Executor& executor, const Context& context, const ConstArrayView& view, DType dtype) {
  Array copy = new_array(executor, context, view.shape, dtype);
  executor.copy(view, copy.view());
  return copy;
}

void Bodies::take(Executor& executor, const Context& context, const ConstArrayView& new_positions,
                  const ConstArrayView& new_velocities, const ConstArrayView& new_masses) {
  positions = copy_of(executor, context, new_positions, precision);
  check_values(executor, "positions", positions);
  velocities = copy_of(executor, context, new_velocities, precision);
  check_values(executor, "velocities", velocities);
  masses = copy_of(executor, context, new_masses, DType::float64);
  sources = make_particle_set(executor, masses, 0.0, options.G).massive;
}

void Bodies::move_to(Executor& executor, const Context& context) {
  if (place() != executor.place()) copy_to(executor, context);
}

void Bodies::copy_to(Executor& executor, const Context& context) {
  const Executor::Stage preparing(executor);
  Bodies moved = *this;
  for (Array* array : {&moved.masses, &moved.softenings, &moved.positions, &moved.velocities,
                       &moved.accelerations, &moved.history}) {
    if (array->view().data != nullptr) *array = copy_of(executor, context, *array, array->view().dtype);
  }
  *this = moved;
}

ParticleSet Bodies::particle_set(Executor& executor) const {
  return make_particle_set(executor, masses,
                           softenings.view().data != nullptr ? Values(softenings) : options.softening,
                           options.G);
}

bool Bodies::may_be_resident() const {
  return sources == count() && options.external.empty() &&
         nbody::may_be_resident(ForceOptions::of(options), softenings.view().data == nullptr, sources,
                                sources);
}

/// A CPU thread takes at least 2^17 pairs, so a small system leaves threads idle. Their time counts too.
Workload Bodies::resident_workload(double steps, int threads) const {
  Workload work = ForceOptions::of(options).workload(place(), sources, sources, steps);
  work.cpu_seconds *=
      std::clamp<double>(0x1p17 * threads / static_cast<double>(sources * sources), 1, threads);
  work.waits = 2 + 0.03 * steps;
  return work;
}

Workload Bodies::workload(const Clock& running, double steps) const {
  const auto force_options = ForceOptions::of(options);
  if (running.integrator == Integrator::radau)
    return force_options.workload(place(), 8 * sources, count(), 20 * steps);
  if (running.integrator != Integrator::hermite)
    return force_options.workload(place(), sources, count(), steps);
  Workload work =
      force_options.workload(place(), 3 * sources, running.dt == 0 ? count() / 30 : count(), steps);
  work.waits = running.dt == 0 ? 4 + steps / 4 : work.waits + steps;
  return work;
}

}  // namespace twinkern::jobs::nbody

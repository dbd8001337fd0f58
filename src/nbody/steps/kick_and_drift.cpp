/// Steps are taken in batches on a copy, without waiting for the device, and a batch counts once it is known
/// to be sound. One that is not is taken again a step at a time, to find what went wrong.
#include <algorithm>

#include "base/errors.hpp"
#include "nbody/direct/resident.hpp"
#include "nbody/forces.hpp"
#include "nbody/steps/state.hpp"

namespace twinkern::jobs::nbody {
namespace {

struct Phase {
  ArrayView positions, velocities, accelerations;
};

template <class T>
class Stepper {
 public:
  Stepper(Executor& executor, Bodies& bodies)
      : executor_(executor),
        bodies_(bodies),
        work_{like_positions(), like_positions(), like_positions()},
        forces_(executor, bodies.roster(executor), Approach::of(bodies.options),
                static_cast<const T*>(work_.positions.data)) {}

  void run(const Context& context, const FixedSteps& steps) {
    if (bodies_.accelerations.view().data == nullptr) {
      const Executor::Stage preparing(executor_);
      executor_.copy(bodies_.positions, work_.positions);
      accelerate(true);
      bodies_.accelerations = copy_of(executor_, context, work_.accelerations, dtype_of<T>());
    }
    const Phase kept{bodies_.positions.view(), bodies_.velocities.view(), bodies_.accelerations.view()};
    assign(kept, work_);
    // Ranks must agree on the batches, whatever their devices.
    const Index pairs = executor_.on_gpu() && bodies_.options.ranks.count == 1 ? 10'000'000'000 : 100'000'000;
    Index batch = std::clamp<Index>(pairs / bodies_.count() / (bodies_.sources + 1), 1, 256);
    Index per_launch = resident_steps();
    for (Index done = 0; done < steps.count;) {
      const Index end = done + min(per_launch > 0 ? per_launch : batch, steps.count - done);
      if (per_launch > 0) step_in_one_launch(end - done, steps.dt_of(done), steps.dt_of(end - 1));
      for (Index i = done; per_launch == 0 && i < end; ++i) {
        const Executor::Stage stage(executor_, static_cast<double>(i), static_cast<double>(steps.count));
        step(steps.dt_of(i), batch == 1);
      }
      if (executor_.download(forces_.failure()).keys[0] != 0) {
        forces_.clear_failure();
        assign(kept, work_);
        if (per_launch == 0) batch = 1;
        per_launch = 0;
        continue;
      }
      assign(work_, kept);
      done = end;
      steps.note(bodies_.clock, done);
      if (done < steps.count) executor_.report(static_cast<double>(done) / static_cast<double>(steps.count));
    }
  }

 private:
  ArrayView like_positions() const { return executor_.temporary({bodies_.count(), 3}, dtype_of<T>()); }

  void assign(const Phase& from, const Phase& to) const {
    const Executor::Uninterrupted whole(executor_);
    for (const auto array : {&Phase::positions, &Phase::velocities, &Phase::accelerations})
      executor_.copy(from.*array, to.*array);
    if (executor_.on_gpu()) executor_.gpu().wait();
  }

  Resident<T> resident() const {
    return {bodies_.masses.view().data, DType::float64, 1, bodies_.count(), bodies_.options.G,
            bodies_.options.softening.constant, nullptr, nullptr, bodies_.count(),
            static_cast<T*>(work_.accelerations.data)};
  }

  /// How many steps one launch can take; 0 if these bodies need several for each.
  Index resident_steps() const {
    if constexpr (gpu::built) {
      if (executor_.on_gpu() && bodies_.may_be_resident()) return resident_steps_per_launch(executor_, resident());
    }
    return 0;
  }

  void step_in_one_launch(Index count, double dt, double last_dt) const {
    if constexpr (gpu::built) {
      step_resident<T>(executor_, resident(),
                       {count, dt, last_dt, bodies_.options.damping, bodies_.clock.integrator == Integrator::leapfrog,
                        static_cast<T*>(work_.positions.data), static_cast<T*>(work_.velocities.data), forces_.failure()});
    }
  }

  /// Needs the accelerations at the present positions, and leaves those at the new ones. If `checked`, waits
  /// for each stage and throws at one that fails.
  void step(double dt, bool checked) const {
    const bool leapfrog = bodies_.clock.integrator == Integrator::leapfrog;
    advance(leapfrog ? dt / 2 : dt, dt, checked);
    accelerate(checked);
    if (leapfrog) advance(dt / 2, 0, checked);
  }

  void accelerate(bool checked) const {
    auto* accelerations = static_cast<T*>(work_.accelerations.data);
    checked ? forces_.evaluate_checked(accelerations) : forces_.evaluate(accelerations);
    for (const Potential& potential : bodies_.options.external) {
      map(executor_, {1, 1, bodies_.count()},
          AddExternal<T>{
              {potential, bodies_.options.G}, static_cast<const T*>(work_.positions.data), accelerations});
    }
  }

  void advance(double kick, double drift, bool checked) const {
    const Advance<T> pass{kick,
                          bodies_.options.damping,
                          drift,
                          static_cast<const T*>(work_.accelerations.data),
                          static_cast<T*>(work_.velocities.data),
                          static_cast<T*>(work_.positions.data)};
    find_maxima(executor_, {1, 1, work_.positions.size()}, pass, forces_.failure());
    if (!checked) return;
    if (const std::uint64_t key = executor_.download(forces_.failure()).keys[0]; key != 0) {
      bad_value(executor_.operation(), "body ", index_of(key), " leaves the range of ", name(dtype_of<T>()),
                " after time ", bodies_.clock.time, "; use a smaller dt or a softening");
    }
  }

  Executor& executor_;
  Bodies& bodies_;
  Phase work_;
  Forces<T> forces_;
};

}  // namespace

void kick_and_drift(Executor& executor, const Context& context, Bodies& bodies, const FixedSteps& steps) {
  if (steps.count == 0) return steps.note(bodies.clock, 0);
  with_precision(bodies.precision, [&]<class T>(T) { Stepper<T>(executor, bodies).run(context, steps); });
}

}  // namespace twinkern::jobs::nbody

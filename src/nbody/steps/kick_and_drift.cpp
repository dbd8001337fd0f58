/// Kick-drift-kick leapfrog and semi-implicit Euler, with a fixed step for all bodies.
///
/// Steps are taken in batches on a copy, without waiting for the device, and a batch is kept once all its
/// values are known to be finite. One that fails is taken again a step at a time, to find what went wrong.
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
        forces_(executor, bodies.particle_set(executor), ForceOptions::of(bodies.options),
                static_cast<const T*>(work_.positions.data)) {}

  void find_accelerations(const Context& context) {
    const Executor::Stage preparing(executor_);
    executor_.copy(bodies_.positions, work_.positions);
    accelerate(true);
    bodies_.accelerations = copy_of(executor_, context, work_.accelerations, dtype_of<T>());
  }

  /// Takes the steps that follow those that are `done`.
  void run(const FixedSteps& steps, Index done) {
    const Phase kept{bodies_.positions.view(), bodies_.velocities.view(), bodies_.accelerations.view()};
    assign(kept, work_);
    // Ranks must agree on the batches, whatever their devices.
    const Index pairs = executor_.on_gpu() && bodies_.options.ranks.count == 1 ? 10'000'000'000 : 100'000'000;
    Index batch = std::clamp<Index>(pairs / bodies_.count() / (bodies_.sources + 1), 1, 256);
    while (done < steps.count) {
      const Index end = done + min(batch, steps.count - done);
      for (Index i = done; i < end; ++i) {
        const Executor::Stage stage(executor_, static_cast<double>(i), static_cast<double>(steps.count));
        step(steps.dt_of(i), batch == 1);
      }
      if (executor_.download(forces_.failure()).keys[0] != 0) {
        forces_.clear_failure();
        assign(kept, work_);
        batch = 1;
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

/// Takes steps with the kernel of direct/resident.hpp until it gives up, and returns how many.
template <class T>
Index run_resident(Executor& executor, Bodies& bodies, const FixedSteps& steps) {
  Index done = 0;
  if constexpr (gpu::built) {
    if (!executor.on_gpu() || !bodies.may_be_resident()) return 0;
    const Resident<T> all{.masses = bodies.masses.view().data,
                          .count = bodies.count(),
                          .G = bodies.options.G,
                          .softening = bodies.options.softening.constant,
                          .target_count = bodies.count(),
                          .accelerations = bodies.accelerations.data<T>()};
    const Index per_launch = resident_steps_per_launch(executor, all);
    while (per_launch > 0 && done < steps.count) {
      const Index count = min(per_launch, steps.count - done);
      const ResidentSteps<T> some{count,
                                  steps.dt_of(done),
                                  steps.dt_of(done + count - 1),
                                  bodies.options.damping,
                                  bodies.clock.integrator == Integrator::leapfrog,
                                  bodies.positions.data<T>(),
                                  bodies.velocities.data<T>()};
      {
        // The clock must follow any steps that are queued.
        const Executor::Uninterrupted whole(executor);
        if (!step_resident(executor, all, some)) break;
      }
      steps.note(bodies.clock, done += count);
      if (done < steps.count) executor.report(static_cast<double>(done) / static_cast<double>(steps.count));
    }
  }
  return done;
}

}  // namespace

void kick_and_drift(Executor& executor, const Context& context, Bodies& bodies, const FixedSteps& steps) {
  if (steps.count == 0) return steps.note(bodies.clock, 0);
  with_precision(bodies.precision, [&]<class T>(T) {
    if (bodies.accelerations.view().data == nullptr) Stepper<T>(executor, bodies).find_accelerations(context);
    const Index done = run_resident<T>(executor, bodies, steps);
    if (done < steps.count) Stepper<T>(executor, bodies).run(steps, done);
  });
}

}  // namespace twinkern::jobs::nbody

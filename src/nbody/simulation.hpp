/// What a Simulation holds, and how its calls take turns with that.
#pragma once

#include "exec/turns.hpp"
#include "nbody/ensemble/ensemble.hpp"

namespace twinkern {

struct Simulation::State : jobs::nbody::Bodies {
  Turns turns;
  void* stream = nullptr;  ///< Of the call whose turn it is.
  bool came_from_host = false;
  Shape shape;                                    ///< Of the caller's positions.
  std::optional<jobs::nbody::Ensemble> ensemble;  ///< Once it has taken over, the arrays of Bodies are empty.
  /// What any thread may read at any time.
  struct Published {
    Clock clock;
    std::optional<int> gpu;
  };

  Published published() {
    const std::lock_guard lock(publishing_);
    return published_;
  }

  void publish() {
    const std::lock_guard lock(publishing_);
    published_ = {clock, place().gpu};
  }

  /// For work that only the CPU does. To ask for a GPU is still an error where there is none.
  static Context on_cpu(const char* operation, Context context) {
    if (context.device == Device::gpu) Executor(operation, context, {}, Executor::Role::helper).gpu();
    context.device = Device::cpu;
    return context;
  }

  /// Locks the state for one call, and publishes it when the call reports progress and when it ends.
  struct Access {
    Access(State& of, const char* operation, const Context& given, Turn::Nested nested)
        : state(of), turn(of.turns, operation, given, nested), context(given) {
      context.progress = [&of, &given](double fraction) {
        of.publish();
        if (given.progress) given.progress(fraction);
      };
      if (!turn.is_nested()) {
        state.stream = given.stream;
        if (state.ensemble) context = on_cpu(operation, context);
        return;
      }
      // The run that is reporting has pointers into the arrays, so they must not move, and may have work
      // queued on its stream.
      context.stream = state.stream;
      const Place place = state.place();
      context.device = place.memory == Memory::gpu ? Device::gpu : Device::cpu;
      context.gpu = place.gpu ? place.gpu : given.gpu;
      context.progress = {};
    }
    Access(const Access&) = delete;
    Access& operator=(const Access&) = delete;
    ~Access() { state.publish(); }

    State& state;
    Turn turn;
    Context context;
  };

  /// Returns `work(executor, context)`, for a call that leaves the bodies' values as they are.
  template <class Work>
  auto read(const char* operation, const Context& given, const Work& work,
            const std::function<Workload()>& workload = {}) {
    const Access access(*this, operation, given, Turn::Nested::allowed);
    Workload expected = workload ? workload() : Workload{place()};
    expected.came_from_host = came_from_host;
    return execute(operation, access.context, expected, [&](Executor& executor) {
      if (executor.on_gpu() && place().memory == Memory::gpu) move_to(executor, access.context);
      return work(executor, access.context);
    });
  }

  bool is_several() const { return shape.size() == 3; }
  Index systems() const { return is_several() ? shape[0] : 1; }
  Shape shape_of_masses() const { return without_axis(shape, static_cast<int>(shape.size()) - 1); }

  /// At the clock's time, for one system without an Ensemble.
  jobs::nbody::HostBodies on_host(Executor& executor, const Context& context);
  /// The positions, velocities and masses of all systems at the clock's time.
  jobs::nbody::HostBodies all_on_host(Executor& executor, const Context& context);
  /// Moves the bodies into an Ensemble, which runs them from now on.
  void hand_over(const char* operation, const Context& context);
  /// Brings the bodies up to date, and starts the integrator of `next` from them.
  void start_epoch(Executor& executor, const Context& context, const Clock& next);
  void run(const Leg& leg, const Context& given);
  /// For a call whose turn it is.
  void set(const char* operation, const Changes& changes, const Context& context);

 private:
  Integrator integrator_for(const char* operation, const Leg& leg, const Context& context);
  void run_on_device(const char* operation, const Leg& leg, const Clock& next, const Context& context);
  void advance(Executor& executor, const Context& context, const Leg& leg, const Clock& next, Index steps);

  std::mutex publishing_;
  Published published_;
};

}  // namespace twinkern

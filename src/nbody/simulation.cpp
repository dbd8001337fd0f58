#include "base/errors.hpp"
#include "exec/destination.hpp"
#include "exec/turns.hpp"
#include "nbody/forces.hpp"
#include "nbody/steps/state.hpp"
#include "reduce/ordered_sum.hpp"

namespace twinkern {

using namespace jobs::nbody;

namespace {

constexpr Index most_for_radau = 48;
/// Above this, a simulation by the tree finds its energy by the tree.
constexpr Index most_for_direct_energy = 65536;

/// The tree of reduce/ordered_sum.hpp for plain numbers.
struct Addition {
  using Sum = double;
  static Sum zero() { return 0; }
  static Sum merge(Sum a, Sum b) { return a + b; }
};

template <class Term>
double sum_over(Index count, const Term& term) {
  const Addition addition;
  SumTree sum(addition);
  for (Index i = 0; i < count; ++i) sum.add(term(i));
  return sum.take_total();
}

void check_options(const char* operation, const SimulationOptions& options) {
  if (!(options.damping >= 0 && options.damping <= 1))
    bad_value(operation, "damping is ", options.damping, "; use 0 to 1, where 1 is none");
  if (options.damping != 1 && options.integrator != Integrator::automatic &&
      options.integrator != Integrator::euler)
    bad_value(operation, "damping is ", options.damping, ", which this integrator cannot apply; use euler");
  if (keeps_history(options.integrator) && options.method == GravityMethod::tree)
    bad_value(operation,
              "the tree is too rough for hermite and radau; use leapfrog with dt, or the direct method");
  if (keeps_history(options.integrator) && options.ranks.count > 1)
    bad_value(operation, "hermite and radau are not shared among ranks; use leapfrog with dt, or one rank");
  if (!is_finite(options.time)) bad_value(operation, "time is ", options.time, "; it must be finite");
  if (!(options.step_factor > 0 && options.step_factor <= 4))
    bad_value(operation, "step_factor is ", options.step_factor, "; it must be above 0 and at most 4");
}

void check_leg(const char* operation, const SimulationOptions& options, const Leg& leg) {
  if (!leg.steps && !leg.until) bad_value(operation, "give steps or until");
  if (leg.steps.value_or(0) < 0)
    bad_value(operation, "steps is ", leg.steps.value_or(0), "; it must be 0 or more");
  if (!is_finite(leg.until.value_or(0)))
    bad_value(operation, "until is ", leg.until.value_or(0), "; it must be finite");
  if (leg.dt) {
    if (*leg.dt == 0 || !is_finite(*leg.dt))
      bad_value(operation, "dt is ", *leg.dt, "; it must be finite and not 0");
    return;
  }
  const char* needy = options.method == GravityMethod::tree        ? "the tree"
                      : options.damping != 1                       ? "damping"
                      : options.integrator == Integrator::euler    ? "euler"
                      : options.integrator == Integrator::leapfrog ? "leapfrog"
                      : options.ranks.count > 1                    ? "a run on several ranks"
                                                                   : nullptr;
  if (needy != nullptr) bad_value(operation, needy, " needs a time step; give dt");
}

}  // namespace

struct Simulation::State : Bodies {
  Turns turns;
  void* stream = nullptr;  ///< Of the call whose turn it is.
  bool came_from_host = false;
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

  /// A call's turn with the bodies. It publishes their state when it reports progress and when it ends.
  struct Access {
    Access(State& of, const char* operation, const Context& given, Turn::Nested nested)
        : state(of), turn(of.turns, operation, given, nested), context(given) {
      context.progress = [&of, &given](double fraction) {
        of.publish();
        if (given.progress) given.progress(fraction);
      };
      if (!turn.is_nested()) {
        state.stream = given.stream;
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

  /// The present clock, or that of a new epoch if the leg needs one.
  Clock clock_for(const Leg& leg) const {
    Integrator integrator = options.integrator;
    if (integrator == Integrator::automatic && leg.dt)
      integrator = options.damping == 1 ? Integrator::leapfrog : Integrator::euler;
    if (integrator == Integrator::automatic)
      integrator = count() <= most_for_radau ? Integrator::radau : Integrator::hermite;
    const double dt = leg.dt.value_or(0);
    const double until = leg.until.value_or(clock.time);
    const bool backwards = leg.dt ? dt < 0 : until == clock.time ? clock.backwards : until < clock.time;
    if (integrator == clock.integrator && dt == clock.dt && backwards == clock.backwards) return clock;
    return {.integrator = integrator,
            .steps = clock.steps,
            .time = clock.time,
            .epoch = clock.time,
            .dt = dt,
            .backwards = backwards};
  }

  void start_epoch(Executor& executor, const Context& context, const Clock& next) {
    show(executor, context, *this);
    Bodies started = *this;
    started.clock = next;
    started.history =
        keeps_history(next.integrator) ? start_history(executor, context, *this, next) : Array();
    if (keeps_history(next.integrator)) {
      started.accelerations = {};
    } else if (positions.view().dtype != precision) {
      started.positions = copy_of(executor, context, positions, precision);
      started.velocities = copy_of(executor, context, velocities, precision);
    }
    static_cast<Bodies&>(*this) = started;
  }

  void run(const Leg& leg, const Context& given) {
    const char* operation = "run";
    const Access access(*this, operation, given, Turn::Nested::refused);
    const DefaultRounding rounding;
    check_leg(operation, options, leg);
    const Clock next = clock_for(leg);
    const Index steps = leg.dt ? FixedSteps(operation, next, leg).count : leg.steps.value_or(10'000);
    Workload expected = workload(next, static_cast<double>(steps));
    expected.came_from_host = came_from_host;
    execute(operation, access.context, expected, [&](Executor& executor) {
      try {
        advance(executor, access.context, leg, next, steps);
      } catch (...) {
        if (clock.steps != next.steps) executor.commit();
        throw;
      }
    });
  }

  void advance(Executor& executor, const Context& context, const Leg& leg, const Clock& next, Index steps) {
    const char* operation = executor.operation();
    if (count() == 0) {
      clock = next;
      if (leg.dt) FixedSteps(operation, next, leg).note(clock, steps);
      if (!leg.dt) clock.time = leg.until.value_or(clock.time);
      return;
    }
    const double each = keeps_history(next.integrator)
                            ? 28.0 * static_cast<double>(history_rows(next.integrator))
                            : 100 + Approach::of(options).bytes_each();
    executor.require((each + (place() == executor.place() ? 0 : 100)) * static_cast<double>(count()));
    move_to(executor, context);
    if (next.integrator != clock.integrator || next.dt != clock.dt || next.backwards != clock.backwards)
      start_epoch(executor, context, next);
    if (!keeps_history(clock.integrator))
      return kick_and_drift(executor, context, *this, FixedSteps(operation, clock, leg));
    follow_history(executor, *this, leg);
    if (executor.on_gpu()) executor.gpu().wait();
  }

  void export_array(const char* operation, Array Bodies::*array, DType dtype, const Output& out,
                    const Context& given) {
    read(operation, given, [&](Executor& executor, const Context& context) {
      if (array == &Bodies::positions || array == &Bodies::velocities) show(executor, context, *this);
      const ArrayView& view = (this->*array).view();
      const bool absent = view.data == nullptr;
      executor.commit();
      const Destination result(operation, "out", out,
                               dense_spec(operation, absent ? Shape{0, count()} : view.shape, dtype), {},
                               context);
      if (!absent) executor.copy(view, result.view());
      // The next call may be on another stream.
      if (view.memory == Memory::gpu) executor.gpu().wait();
    });
  }

  /// For each axis, the sum of `term(position, velocity, axis)` times the mass.
  template <class Term>
  std::array<double, 3> moment(Executor& executor, const Context& context, const Term& term) {
    show(executor, context, *this);
    const auto m = executor.download_all<double>(masses);
    const auto x = executor.download_all<double>(positions);
    const auto v = executor.download_all<double>(velocities);
    const auto along = [&](int k) {
      return sum_over(count(), [&](Index i) { return m[i] * term(&x[3 * i], &v[3 * i], k); });
    };
    return {along(0), along(1), along(2)};
  }

 private:
  std::mutex publishing_;
  Published published_;
};

Simulation::Simulation(const ConstArrayView& positions, const ConstArrayView& velocities,
                       const ConstArrayView& masses, const SimulationOptions& options, const Context& context)
    : state_(std::make_unique<State>()) {
  const char* operation = "Simulation";
  check_bodies(operation, positions, masses, options.softening, options.G, Approach::of(options));
  check_real(operation, "velocities", velocities);
  check_same_shape(operation, "positions", positions.shape, "velocities", velocities.shape);
  check_options(operation, options);
  State& state = *state_;
  state.options = options;
  state.options.softening.array.reset();
  state.precision = precision_of(positions);
  state.clock.time = options.time;
  state.came_from_host = positions.memory != Memory::gpu;

  Executor executor(operation, context, {place_of(positions)});
  const Executor::Stage preparing(executor);
  const auto take = [&](const char* argument, const ConstArrayView& view, DType dtype) {
    Array array = copy_of(executor, context, view, dtype);
    check_values(executor, argument, array);
    return array;
  };
  state.positions = take("positions", positions, state.precision);
  state.velocities = take("velocities", velocities, state.precision);
  state.masses = take("masses", masses, DType::float64);
  if (options.softening.array) state.softenings = take("softening", *options.softening.array, DType::float64);
  state.publish();
}

Simulation::Simulation(Simulation&& other) noexcept = default;
Simulation& Simulation::operator=(Simulation&& other) noexcept = default;
Simulation::~Simulation() = default;

void Simulation::run(const Leg& leg, const Context& context) { state_->run(leg, context); }

void Simulation::positions(const Output& out, const Context& context) const {
  state_->export_array("positions", &Bodies::positions, state_->precision, out, context);
}

void Simulation::velocities(const Output& out, const Context& context) const {
  state_->export_array("velocities", &Bodies::velocities, state_->precision, out, context);
}

void Simulation::masses(const Output& out, const Context& context) const {
  state_->export_array("masses", &Bodies::masses, DType::float64, out, context);
}

void Simulation::history(const Output& out, const Context& context) const {
  state_->export_array("history", &Bodies::history, DType::float64, out, context);
}

Clock Simulation::clock() const { return state_->published().clock; }

std::optional<int> Simulation::gpu() const { return state_->published().gpu; }

void Simulation::resume(const Clock& clock, const ConstArrayView& history, const Context& context) {
  const char* operation = "resume";
  State& state = *state_;
  const State::Access access(state, operation, context, Turn::Nested::refused);
  const Index rows = state.count() == 0 ? 0 : history_rows(clock.integrator);
  check_real(operation, "history", history);
  check_same_shape(operation, "history", history.shape, "that of this integrator", {rows, state.count()});
  if (!is_finite(clock.time + clock.epoch + clock.dt + clock.elapsed + clock.elapsed_low + clock.shown +
                 clock.last_step) ||
      clock.steps_in_epoch < 0 || clock.steps < clock.steps_in_epoch) {
    bad_value(operation, "the clock is not one that a simulation had");
  }
  Executor executor(operation, context, {state.place()});
  state.move_to(executor, context);
  const Array copy = rows == 0 ? Array() : copy_of(executor, context, history, DType::float64);
  if (rows > 0) check_values(executor, "history", copy);
  state.history = copy;
  state.clock = clock;
  state.shown = rows == 0;
}

Energy Simulation::energy(const Context& context) const {
  State& state = *state_;
  const auto approach = [&] {
    Approach chosen{.theta = state.options.theta * 0.75, .ranks = state.options.ranks};
    if (state.count() > most_for_direct_energy) chosen.method = state.options.method;
    return chosen;
  };
  const auto measure = [&](Executor& executor, const Context& own) -> Energy {
    const Index count = state.count();
    const auto [xx, yy, zz] =
        state.moment(executor, own, [](const double* /*x*/, const double* v, int k) { return v[k] * v[k]; });
    const ArrayView potentials = executor.temporary({count}, DType::float64);
    Forces<double>(executor, state.roster(executor), approach(),
                   static_cast<const double*>(dense_input(executor, state.positions, DType::float64).data))
        .evaluate_checked(executor.scratch<double>(3 * count).get(), static_cast<double*>(potentials.data));
    const auto masses = executor.download_all<double>(state.masses);
    const auto depths = executor.download_all<double>(potentials);
    return {(xx + yy + zz) / 2, sum_over(count, [&](Index i) { return masses[i] * depths[i]; }) / 2};
  };
  return state.read("energy", context, measure,
                    [&] { return approach().workload(state.place(), state.count(), state.count(), 1); });
}

std::array<double, 3> Simulation::momentum(const Context& context) const {
  return state_->read("momentum", context, [&](Executor& executor, const Context& own) {
    return state_->moment(executor, own, [](const double* /*x*/, const double* v, int k) { return v[k]; });
  });
}

std::array<double, 3> Simulation::angular_momentum(const Context& context) const {
  return state_->read("angular_momentum", context, [&](Executor& executor, const Context& own) {
    return state_->moment(executor, own, [](const double* x, const double* v, int k) {
      return x[(k + 1) % 3] * v[(k + 2) % 3] - x[(k + 2) % 3] * v[(k + 1) % 3];
    });
  });
}

}  // namespace twinkern

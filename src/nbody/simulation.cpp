#include <algorithm>
#include <cmath>

#include "core/errors.hpp"
#include "core/ordered_sum.hpp"
#include "nbody/forces.hpp"
#include "twinkern/nbody.hpp"

namespace twinkern {

using namespace jobs::nbody;

namespace {

/// The arrays of a run on its device.
struct Phase {
  ArrayView positions, velocities, accelerations;
};

template <class T>
class Stepper {
 public:
  Stepper(Executor& executor, const Phase& phase, const Bodies<T>& bodies, const SimulationOptions& options)
      : executor_(executor), phase_(phase), options_(options), forces_(executor, bodies) {}

  /// If `checked`, waits for each stage and throws at one that fails. Otherwise failed() tells afterwards.
  void accelerate(bool checked) const {
    auto* accelerations = static_cast<T*>(phase_.accelerations.data);
    checked ? forces_.evaluate_checked(accelerations) : forces_.evaluate(accelerations);
  }

  /// Needs the accelerations at the present positions, and leaves those at the new ones.
  void step(double dt, bool checked) const {
    const bool leapfrog = options_.integrator == Integrator::leapfrog;
    advance(leapfrog ? dt / 2 : dt, dt, checked);
    accelerate(checked);
    if (leapfrog) advance(dt / 2, 0, checked);
  }

  bool failed() const {
    if (executor_.download(forces_.failure()).keys[0] == 0) return false;
    forces_.clear_failure();
    return true;
  }

 private:
  void advance(double kick, double drift, bool checked) const {
    const Advance<T> pass{kick,
                          options_.damping,
                          drift,
                          static_cast<const T*>(phase_.accelerations.data),
                          static_cast<T*>(phase_.velocities.data),
                          static_cast<T*>(phase_.positions.data)};
    find_maxima(executor_, {1, 1, phase_.positions.size()}, pass, forces_.failure());
    if (!checked) return;
    if (const std::uint64_t key = executor_.download(forces_.failure()).keys[0]; key != 0) {
      bad_value(executor_.operation(), "body ", index_of(key), " leaves the range of ", name(dtype_of<T>()),
                " after time ", options_.time, "; use a smaller dt or a softening");
    }
  }

  Executor& executor_;
  const Phase& phase_;
  const SimulationOptions& options_;
  Forces<T> forces_;
};

/// The tree of core/ordered_sum.hpp for plain numbers.
struct Addition {
  using Sum = double;
  static Sum zero() { return 0; }
  static Sum merge(Sum a, Sum b) { return a + b; }
};

void check_step(const char* operation, double dt) {
  if (dt == 0 || !is_finite(dt)) bad_value(operation, "dt is ", dt, "; it must be finite and not 0");
}

}  // namespace

struct Simulation::State {
  SimulationOptions options;
  Array positions, velocities, accelerations, masses;
  double largest_mass = 0;
  bool accelerated = false;

  Index count() const { return masses.view().size(); }
  Memory memory() const { return masses.view().memory; }
  DType dtype() const { return positions.view().dtype; }

  void move_to(Executor& executor, const Context& context) {
    if (memory() == executor.memory()) return;
    State moved = *this;
    for (Array* array : {&moved.positions, &moved.velocities, &moved.accelerations, &moved.masses}) {
      const Array old = *array;
      *array = Array(old.view().shape, old.view().dtype, executor.memory(), context);
      executor.copy(old, array->view());
    }
    *this = moved;
  }

  /// `steps` of `dt`, except that the last one is `last_dt` and ends at `end`.
  void run(const char* operation, Index steps, double dt, double last_dt, double end,
           const Context& context) {
    Executor executor(operation, context,
                      workload_of(memory(), count(), count(), static_cast<double>(steps)));
    if (steps > 0 && count() > 0) {
      move_to(executor, context);
      with_precision(dtype(), [&]<class T>(T) { run<T>(executor, steps, dt, last_dt); });
    }
    options.time = end;
  }

  /// Steps are taken in batches on a copy, without waiting for the device, and a batch counts once it is
  /// known to be sound. One that is not is taken again a step at a time, to find what went wrong.
  template <class T>
  void run(Executor& executor, Index steps, double dt, double last_dt) {
    const Phase kept{positions.view(), velocities.view(), accelerations.view()};
    const auto like_positions = [&] { return executor.temporary(kept.positions.shape, dtype()); };
    const Phase work{like_positions(), like_positions(), like_positions()};
    const auto assign = [&](const Phase& from, const Phase& to) {
      const Executor::Uninterrupted whole(executor);
      for (const auto array : {&Phase::positions, &Phase::velocities, &Phase::accelerations})
        executor.copy(from.*array, to.*array);
      if (executor.on_gpu()) executor.gpu().wait();
    };
    const Stepper<T> stepper(executor, work,
                             {count(), static_cast<const T*>(work.positions.data), masses.data<double>(),
                              largest_mass, options.softening, options.G},
                             options);
    assign(kept, work);
    if (!accelerated) {
      const Executor::Stage preparing(executor);
      stepper.accelerate(true);
      assign(work, kept);
      accelerated = true;
    }

    const double start = options.time;
    Index batch =
        std::clamp<Index>((executor.on_gpu() ? 10'000'000'000 : 100'000'000) / count() / count(), 1, 256);
    bool checked = false;
    for (Index done = 0; done < steps;) {
      const Index end = std::min(done + batch, steps);
      for (Index step = done; step < end; ++step) {
        const Executor::Stage stage(executor, static_cast<double>(step), static_cast<double>(steps));
        stepper.step(step + 1 == steps ? last_dt : dt, checked);
      }
      if (stepper.failed()) {
        assign(kept, work);
        batch = 1;
        checked = true;
        continue;
      }
      assign(work, kept);
      done = end;
      options.time = fma(static_cast<double>(done), dt, start);
      if (done < steps) executor.report(static_cast<double>(done) / static_cast<double>(steps));
    }
  }

  static void export_array(const char* operation, const Array& array, const Output& out,
                           const Context& context) {
    const ArrayView& view = array.view();
    const Destination result(operation, out, {"out", view.shape, view.dtype, Memory::host, {}}, context);
    Executor(operation, context, {view.memory}).copy(view, result.view());
  }
};

Simulation::Simulation(const ConstArrayView& positions, const ConstArrayView& velocities,
                       const ConstArrayView& masses, const SimulationOptions& options, const Context& context)
    : state_(std::make_unique<State>()) {
  const char* operation = "Simulation";
  check_bodies(operation, positions, masses, options.softening, options.G);
  check_real(operation, "velocities", velocities);
  check_same_shape(operation, "positions", positions.shape, "velocities", velocities.shape);
  if (!(options.damping >= 0 && options.damping <= 1))
    bad_value(operation, "damping is ", options.damping, "; use 0 to 1, where 1 is none");
  if (options.damping != 1 && options.integrator == Integrator::leapfrog) {
    bad_value(operation, "damping is ", options.damping, ", which leapfrog cannot apply; use euler");
  }
  if (!is_finite(options.time)) bad_value(operation, "time is ", options.time, "; it must be finite");
  state_->options = options;
  if (options.integrator == Integrator::automatic) {
    state_->options.integrator = options.damping == 1 ? Integrator::leapfrog : Integrator::euler;
  }

  Executor executor(operation, context, {positions.memory});
  const Executor::Stage preparing(executor);
  const DType dtype = precision_of(positions);
  const auto take = [&](Array& array, const char* argument, const ConstArrayView& view, DType type) {
    array = Array(view.shape, type, executor.memory(), context);
    executor.copy(view, array.view());
    return check_values(executor, argument, array);
  };
  take(state_->positions, "positions", positions, dtype);
  take(state_->velocities, "velocities", velocities, dtype);
  state_->largest_mass = take(state_->masses, "masses", masses, DType::float64);
  state_->accelerations = Array(positions.shape, dtype, executor.memory(), context);
}

Simulation::Simulation(Simulation&& other) noexcept = default;
Simulation& Simulation::operator=(Simulation&& other) noexcept = default;
Simulation::~Simulation() = default;

void Simulation::run(std::int64_t steps, double dt, const Context& context) {
  const char* operation = "run";
  const DefaultRounding rounding;
  if (steps < 0) bad_value(operation, "steps is ", steps, "; it must be 0 or more");
  check_step(operation, dt);
  state_->run(operation, steps, dt, dt, fma(static_cast<double>(steps), dt, time()), context);
}

void Simulation::run_until(double end, double dt, const Context& context) {
  const char* operation = "run";
  const DefaultRounding rounding;
  check_step(operation, dt);
  const double span = (end - time()) / dt;
  if (!(span >= 0 && span < 0x1p53)) {
    bad_value(operation, "until is ", end, ", which steps of ", dt, " do not reach from time ", time());
  }
  // A span that is a whole number of steps but for rounding is run as that.
  const double slack = 0x1p-50 * (magnitude(end) + magnitude(time())) / magnitude(dt);
  const double steps = greater(std::ceil(span - slack), 0.0);
  const double last_dt = steps - span <= slack ? dt : end - fma(steps - 1, dt, time());
  state_->run(operation, static_cast<Index>(steps), dt, last_dt, end, context);
}

void Simulation::positions(const Output& out, const Context& context) const {
  State::export_array("positions", state_->positions, out, context);
}

void Simulation::velocities(const Output& out, const Context& context) const {
  State::export_array("velocities", state_->velocities, out, context);
}

void Simulation::masses(const Output& out, const Context& context) const {
  State::export_array("masses", state_->masses, out, context);
}

Energy Simulation::energy(const Context& context) const {
  const State& state = *state_;
  const Index count = state.count();
  Executor executor("energy", context, workload_of(state.memory(), count, count, 1));
  const auto doubles = [&](const Array& array) {
    return static_cast<const double*>(dense_input(executor, array, DType::float64).data);
  };
  const ArrayView potentials = executor.temporary({count}, DType::float64);
  Forces<double>(executor, {count, doubles(state.positions), doubles(state.masses), state.largest_mass,
                            state.options.softening, state.options.G})
      .evaluate_checked(executor.scratch<double>(3 * count).get(), static_cast<double*>(potentials.data));

  const auto on_host = [&](const ConstArrayView& view) {
    std::vector<double> values(view.size());
    executor.copy(view, {values.data(), view.shape});
    return values;
  };
  const std::vector<double> masses = on_host(state.masses);
  const std::vector<double> velocities = on_host(state.velocities);
  const std::vector<double> depths = on_host(potentials);
  const Addition addition;
  SumTree kinetic(addition);
  SumTree potential(addition);
  for (Index i = 0; i < count; ++i) {
    const double* v = &velocities[3 * i];
    kinetic.add(masses[i] * fma(v[0], v[0], fma(v[1], v[1], v[2] * v[2])));
    potential.add(masses[i] * depths[i]);
  }
  return {kinetic.take_total() / 2, potential.take_total() / 2};
}

double Simulation::time() const { return state_->options.time; }
const SimulationOptions& Simulation::options() const { return state_->options; }

}  // namespace twinkern

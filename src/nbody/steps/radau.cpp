#include "nbody/steps/radau.hpp"

namespace twinkern::jobs::nbody {
namespace {

using namespace radau;

/// Runs passes in a plain loop, since a few bodies take less time than handing them out would.
struct Inline {
  Index count;

  template <class Pass>
  TWINKERN_SHARED Maxima<2> operator()(const Pass& pass, bool /*wanted*/) const {
    Maxima<2> found{};
    for (Index body = 0; body < count; ++body) found.include(pass(body));
    return found;
  }
};

/// Runs them on the executor's threads or card. Waits for the maxima only if they are `wanted`.
struct ParallelRunner {
  Executor& executor;
  const ParticleSet& particle_set;
  Maxima<2>* maxima;

  template <class Pass>
  Maxima<2> operator()(const Pass& pass, bool wanted) const {
    const Index piece =
        executor.on_gpu()
            ? max<Index>(Index{4'000'000} * executor.gpu().properties().multiprocessors /
                             executor.gpu().properties().double_slowdown / (particle_set.massive + 1),
                         1024)
            : ceil_div(4096, particle_set.massive + 8);
    const auto run = [&](Executor& by, Index begin, Index end) {
      find_maxima(by, {1, 1, end - begin}, From<Pass>{pass, begin}, maxima);
    };
    if (wanted) executor.fill_bytes(maxima, 1, 0);
    if (executor.on_gpu()) {
      for (Index begin = 0; begin < particle_set.count; begin += piece) {
        run(executor, begin, min(begin + piece, particle_set.count));
        if (piece < particle_set.count) executor.gpu().pace(1, 0);
      }
    } else {
      parallel_for(executor, particle_set.count, piece, [&](Index begin, Index end) {
        Executor alone = executor.single_threaded();
        run(alone, begin, end);
      });
    }
    return wanted ? executor.download(maxima) : Maxima<2>{};
  }
};

class Radau : public Adaptive {
 public:
  explicit Radau(const IntegratorState& integration)
      : integration_(integration),
        work_(integration.executor.scratch<double>(work_rows * integration.particle_set.count)),
        tables_(integration.executor.upload(std::vector{tables})),
        maxima_(integration.executor.scratch<Maxima<2>>(1)) {
    integration.executor.fill_bytes(maxima_.get(), 1, 0);
  }

  void start() override {}

  bool step_within(double limit) override {
    Clock& clock = integration_.clock;
    if (!step(0, left_until(clock, limit))) return false;
    add_compensated(clock.elapsed, clock.elapsed_low, 1.0, clock.last_step, 0.0);
    return true;
  }

  void step_by(double dt) override { step(dt, infinity); }

  void synchronise(double elapsed) override {
    if (elapsed != integration_.clock.elapsed) step_by(left_until(integration_.clock, elapsed));
  }

 private:
  /// A tracer that starts where a body is, or is given a dt, is an error as any other body would be.
  [[noreturn]] void collapse(Index body, bool chooses) const {
    if (chooses && integration_.clock.elapsed > 0 &&
        integration_.executor.download(integration_.particle_set.masses + body) == 0)
      throw TracerCollapse{};
    integration_.collapse(body);
  }

  /// It chooses the step if `dt` is zero.
  bool step(double dt, double room) {
    Executor& executor = integration_.executor;
    const ParticleSet& particle_set = integration_.particle_set;
    if (executor.on_gpu() || particle_set.count * (particle_set.massive + 8) > 16384)
      return step_with(ParallelRunner{executor, particle_set, maxima_.get()}, dt, room);
    bool taken = false;
    cpu::with_instruction_set(executor.instruction_set(), [&]() TWINKERN_INLINED {
      taken = step_with(Inline{particle_set.count}, dt, room);
    });
    return taken;
  }

  /// Refines the coefficients until they settle, and returns the relative change in the last sweep.
  template <class Run>
  TWINKERN_SHARED double sweep(const Run& run, const Step& step) const {
    const double last_step = integration_.clock.last_step;
    run(Guess{step, abs(step.dt) <= 4 * last_step ? step.dt / last_step : 0}, false);
    double change = infinity;
    for (int turn = 0; turn < most_sweeps * (nodes - 1) && change >= settled_change;) {
      const bool ends_sweep = (turn + 1) % (nodes - 1) == 0;
      const Maxima<2> found = run(Refine{step, turn++}, ends_sweep);
      if (!ends_sweep) continue;
      change = found.keys[0] == 0 ? 0 : bit_cast<double>(found.keys[0]) / bit_cast<double>(found.keys[1]);
    }
    return change;
  }

  template <class Run>
  TWINKERN_SHARED bool step_with(const Run& run, double dt, double room) {
    Clock& clock = integration_.clock;
    Step step{integration_.particle_set,
              integration_.history,
              {work_.get(), integration_.particle_set.count},
              tables_.get(),
              dt};
    const Maxima<2> fastest = run(Begin{step}, true);
    const auto rate = bit_cast<double>(fastest.keys[0]);
    const Index culprit = ~static_cast<std::uint32_t>(fastest.keys[1]);
    if (!is_finite(rate)) collapse(culprit, dt == 0);
    if (dt == 0) {
      step.dt = chosen_step(rate, integration_.step_factor);
      if (step.dt > room) return false;
      if (!(step.dt > clock.elapsed * least_step)) collapse(culprit, true);
    }

    for (int halvings = 0;; ++halvings) {
      const double change = sweep(run, step);
      if (is_nan(change)) collapse(culprit, dt == 0);
      if (dt != 0 || change <= tolerated_change) break;
      if (halvings == most_halvings) collapse(culprit, true);
      step.dt /= 2;
    }
    const Executor::Uninterrupted whole(integration_.executor);
    run(Finish{step}, false);
    clock.last_step = step.dt;
    return true;
  }

  IntegratorState integration_;
  Scratch<double> work_;
  Scratch<Tables> tables_;
  Scratch<Maxima<2>> maxima_;
};

}  // namespace

std::unique_ptr<Adaptive> make_radau(const IntegratorState& integration) {
  return std::make_unique<Radau>(integration);
}

}  // namespace twinkern::jobs::nbody

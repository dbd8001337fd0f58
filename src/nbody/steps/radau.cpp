#include "nbody/steps/radau.hpp"

namespace twinkern::jobs::nbody {
namespace {

using namespace radau;

// Of the pairs' shortest time scale. Errors stay at the level of rounding up to here, and are 20 times that
// at 0.25.
constexpr double step_fraction = 0.2;
/// What another sweep would change is then lost in rounding. Errors were the same from 1e-15 to 1e-12.
constexpr double settled_change = 1e-13;
constexpr int most_sweeps = 12;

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
  const Roster& roster;
  Maxima<2>* maxima;

  template <class Pass>
  Maxima<2> operator()(const Pass& pass, bool wanted) const {
    const Index piece =
        executor.on_gpu() ? max<Index>(Index{4'000'000} * executor.gpu().properties().multiprocessors /
                                           executor.gpu().properties().double_slowdown / (roster.massive + 1),
                                       1024)
                          : ceil_div(4096, roster.massive + 8);
    const auto run = [&](Executor& by, Index begin, Index end) {
      find_maxima(by, {1, 1, end - begin}, From<Pass>{pass, begin}, maxima);
    };
    if (wanted) executor.fill_bytes(maxima, 1, 0);
    if (executor.on_gpu()) {
      for (Index begin = 0; begin < roster.count; begin += piece) {
        run(executor, begin, min(begin + piece, roster.count));
        if (piece < roster.count) executor.gpu().pace(1, 0);
      }
    } else {
      parallel_for(executor, roster.count, piece, [&](Index begin, Index end) {
        Executor alone = executor.single_threaded();
        run(alone, begin, end);
      });
    }
    return wanted ? executor.download(maxima) : Maxima<2>{};
  }
};

class Radau : public Adaptive {
 public:
  explicit Radau(const Course& course)
      : course_(course),
        work_(course.executor.scratch<double>(work_rows * course.roster.count)),
        tables_(course.executor.upload(std::vector{tables})),
        maxima_(course.executor.scratch<Maxima<2>>(1)) {
    course.executor.fill_bytes(maxima_.get(), 1, 0);
  }

  void start() override {}

  bool step_within(double limit) override {
    Clock& clock = course_.clock;
    if (!step(0, left_until(limit))) return false;
    add_compensated(clock.elapsed, clock.elapsed_low, 1, clock.last_step, 0);
    return true;
  }

  void step_by(double dt) override { step(dt, infinity); }

  void synchronise(double elapsed) override {
    if (elapsed != course_.clock.elapsed) step_by(left_until(elapsed));
  }

 private:
  static constexpr Tables tables{};

  double left_until(double elapsed) const {
    return (elapsed - course_.clock.elapsed) - course_.clock.elapsed_low;
  }

  /// It chooses the step if `dt` is zero.
  bool step(double dt, double room) {
    Executor& executor = course_.executor;
    const Roster& roster = course_.roster;
    if (executor.on_gpu() || roster.count * (roster.massive + 8) > 16384)
      return step_with(ParallelRunner{executor, roster, maxima_.get()}, dt, room);
    bool taken = false;
    cpu::with_instruction_set(executor.instruction_set(),
                              [&]() TWINKERN_INLINED { taken = step_with(Inline{roster.count}, dt, room); });
    return taken;
  }

  template <class Run>
  TWINKERN_SHARED bool step_with(const Run& run, double dt, double room) {
    Clock& clock = course_.clock;
    Step step{course_.roster, course_.history, {work_.get(), course_.roster.count}, tables_.get(), dt};
    const Maxima<2> fastest = run(Begin{step}, true);
    const auto rate = bit_cast<double>(fastest.keys[0]);
    const Index culprit = ~static_cast<std::uint32_t>(fastest.keys[1]);
    if (!is_finite(rate)) course_.collapse(culprit);
    if (dt == 0) {
      step.dt = step_fraction * course_.step_factor / square_root(max(rate, 0x1p-1000));
      if (step.dt > room) return false;
      if (!(step.dt > clock.elapsed * 0x1p-60)) course_.collapse(culprit);
    }

    run(Guess{step, abs(step.dt) <= 4 * clock.last_step ? step.dt / clock.last_step : 0}, false);
    for (int turn = 0; turn < most_sweeps * (nodes - 1);) {
      const bool ends_sweep = (turn + 1) % (nodes - 1) == 0;
      const Maxima<2> found = run(Refine{step, turn++}, ends_sweep);
      if (!ends_sweep) continue;
      const double change =
          found.keys[0] == 0 ? 0 : bit_cast<double>(found.keys[0]) / bit_cast<double>(found.keys[1]);
      if (is_nan(change)) course_.collapse(culprit);
      if (change < settled_change) break;
    }
    const Executor::Uninterrupted whole(course_.executor);
    run(Finish{step}, false);
    clock.last_step = step.dt;
    return true;
  }

  Course course_;
  Scratch<double> work_;
  Scratch<Tables> tables_;
  Scratch<Maxima<2>> maxima_;
};

}  // namespace

std::unique_ptr<Adaptive> make_radau(const Course& course) { return std::make_unique<Radau>(course); }

}  // namespace twinkern::jobs::nbody

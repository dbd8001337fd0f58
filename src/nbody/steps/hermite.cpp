#include <algorithm>

#include "nbody/steps/block_steps.hpp"

namespace twinkern::jobs::nbody {
namespace hermite {

BlockSteps::BlockSteps(const IntegratorState& integration)
    : integration_(integration),
      executor_(integration.executor),
      count_(integration.particle_set.count),
      predicted_(executor_.scratch<double>(predicted_rows * row_length())),
      due_(executor_.scratch<ActiveSet>(1)),
      active_(executor_.scratch<Index>(count_)),
      pulls_(executor_.scratch<AccelerationAndJerk<double>>(count_)),
      block_{integration.particle_set,
             integration.history,
             {predicted_.get(), row_length()},
             due_.get(),
             active_.get(),
             pulls_.get()} {
  executor_.fill_bytes(predicted_.get(), predicted_rows * row_length(), 0);
}

ActiveSet BlockSteps::predict_next() {
  executor_.fill_bytes(due_.get(), 1, 0);
  find_maxima(executor_, {1, 1, count_}, Earliest{block_.history}, &due_.get()->earliest);
  map(executor_, {1, 1, count_}, Predict{block_, false, 0});
  return executor_.download(due_.get());
}

void BlockSteps::predict_all(double now) { map(executor_, {1, 1, count_}, Predict{block_, true, now}); }

void BlockSteps::pull(Index active, Executor* accelerator) {
  // In the time of one pair on one thread: the transfers take about 10 for each body, and the waits 1e5.
  const Index pairs_in_transfer = executor_.threads() * (10 * count_ + 100'000);
  if (accelerator != nullptr && active * block_.particle_set.massive > pairs_in_transfer) {
    pull_on_accelerator(*accelerator, active);
  } else {
    on_device(
        executor_, [&](auto& e) { pull_on_cpu(e, block_, active); },
        [&](auto& e) { pull_on_gpu(e, block_, active); });
  }
  for (const External& external : integration_.external)
    map(executor_, {1, 1, active}, PullExternally{block_, external});
}

void BlockSteps::pull_on_accelerator(Executor& device, Index active) {
  const Staged predicted = device.stage({predicted_.get(), {predicted_rows * row_length()}});
  const Staged places = device.stage({active_.get(), {active}});
  const auto pulls = device.scratch<AccelerationAndJerk<double>>(active);
  Block there{block_.particle_set};
  there.predicted = {static_cast<double*>(const_cast<void*>(predicted.view.data)), row_length()};
  there.active = static_cast<Index*>(const_cast<void*>(places.view.data));
  there.pulls = pulls.get();
  on_device(
      device, [&](auto& e) { pull_on_cpu(e, there, active); },
      [&](auto& e) { pull_on_gpu(e, there, active); });
  std::ranges::copy(device.download(pulls.get(), active), pulls_.get());
}

void BlockSteps::check(double now, Index active, bool all) {
  const Correct pass{block_, now, integration_.step_factor, all, true};
  const std::uint64_t key = find_maxima(executor_, {1, 1, active}, pass).keys[0];
  if (key != 0) integration_.collapse(index_of(key));
}

void BlockSteps::correct(double now, Index active, bool all) {
  const Executor::Uninterrupted whole(executor_);
  find_maxima(executor_, {1, 1, active}, Correct{block_, now, integration_.step_factor, all, false},
              &due_.get()->earliest);
}

Batch::Outcome BlockSteps::take_batch(double limit, Index most, bool regularised) {
  const Executor::Uninterrupted whole(executor_);
  const auto kept = executor_.scratch<double>(hermite_rows * count_);
  const auto external =
      integration_.external.empty() ? Scratch<External>() : executor_.upload(integration_.external);
  const auto steps = static_cast<int>(min<Index>(most, 2048));
  const auto dues = executor_.scratch<ActiveSet>(steps + 1);
  const auto outcome = executor_.scratch<Batch::Outcome>(1);
  executor_.fill_bytes(dues.get(), steps + 1, 0);
  executor_.fill_bytes(outcome.get(), 1, 0);
  find_maxima(executor_, {1, 1, count_}, Earliest{block_.history}, &dues.get()->earliest);
  const Batch batch{block_,
                    external.get(),
                    static_cast<int>(integration_.external.size()),
                    integration_.step_factor,
                    limit,
                    regularised,
                    steps,
                    {kept.get(), count_},
                    dues.get(),
                    outcome.get()};
  on_device(
      executor_, [](auto& /*e*/) {}, [&](auto& e) { step_on_gpu(e, batch); });
  return executor_.download(outcome.get());
}

}  // namespace hermite

namespace {

class Hermite : public Adaptive {
 public:
  explicit Hermite(const IntegratorState& integration)
      : clock_(integration.clock),
        count_(integration.particle_set.count),
        on_gpu_(integration.executor.on_gpu()),
        steps_(integration) {}

  void start() override { step_by(0); }

  bool step_within(double limit) override {
    const hermite::ActiveSet due = steps_.predict_next();
    if (due.time() > limit) return false;
    advance(due.time(), static_cast<Index>(due.count), false);
    clock_.elapsed = due.time();
    return true;
  }

  Index steps_within(double limit, Index most) override {
    const auto batch = on_gpu_ ? steps_.take_batch(limit, most) : hermite::Batch::Outcome{};
    if (batch.steps == 0) return Adaptive::steps_within(limit, most);
    clock_.elapsed = batch.elapsed;
    return batch.steps;
  }

  void synchronise(double elapsed) override {
    steps_.predict_all(elapsed);
    advance(elapsed, count_, true);
  }

 private:
  void advance(double now, Index active, bool all) {
    steps_.pull(active);
    steps_.check(now, active, all);
    steps_.correct(now, active, all);
  }

  Clock& clock_;
  Index count_;
  bool on_gpu_;
  hermite::BlockSteps steps_;
};

}  // namespace

std::unique_ptr<Adaptive> make_hermite(const IntegratorState& integration) {
  return std::make_unique<Hermite>(integration);
}

}  // namespace twinkern::jobs::nbody

#include "nbody/steps/hermite.hpp"

namespace twinkern::jobs::nbody {
namespace {

using namespace hermite;

class Hermite : public Adaptive {
 public:
  explicit Hermite(const Course& course)
      : course_(course),
        executor_(course.executor),
        count_(course.roster.count),
        predicted_(executor_.scratch<double>(predicted_rows * row_length())),
        due_(executor_.scratch<Due>(1)),
        active_(executor_.scratch<Index>(count_)),
        pulls_(executor_.scratch<Pull<double>>(count_)),
        block_{course.roster, course.history, {predicted_.get(), row_length()},
               due_.get(),    active_.get(),  pulls_.get()} {
    executor_.fill_bytes(predicted_.get(), predicted_rows * row_length(), 0);
  }

  void start() override { step_by(0); }

  bool step_within(double limit) override {
    executor_.fill_bytes(due_.get(), 1, 0);
    find_maxima(executor_, {1, 1, count_}, Earliest{block_.history}, &due_.get()->earliest);
    map(executor_, {1, 1, count_}, Predict{block_, false, 0});
    const Due due = executor_.download(due_.get());
    if (due.time() > limit) return false;
    advance(due.time(), static_cast<Index>(due.count), false);
    course_.clock.elapsed = due.time();
    return true;
  }

  void step_by(double dt) override {
    map(executor_, {1, 1, count_}, Predict{block_, true, dt});
    advance(dt, count_, true);
  }

  void synchronise(double elapsed) override { step_by(elapsed); }

 private:
  /// A little over, so that the rows do not share their sets in the cache.
  Index row_length() const { return round_up(count_, strands) + 8; }

  void advance(double now, Index active, bool all) {
    on_device(
        executor_, [&](auto& e) { pull_on_cpu(e, block_, active); },
        [&](auto& e) { pull_on_gpu(e, block_, active); });
    for (const External& external : course_.external)
      map(executor_, {1, 1, active}, PullExternally{block_, external});
    Correct pass{block_, now, course_.step_factor, all, true};
    const std::uint64_t key = find_maxima(executor_, {1, 1, active}, pass).keys[0];
    if (key != 0) course_.collapse(index_of(key));
    const Executor::Uninterrupted whole(executor_);
    pass.trial = false;
    find_maxima(executor_, {1, 1, active}, pass, &due_.get()->earliest);
  }

  Course course_;
  Executor& executor_;
  Index count_;
  Scratch<double> predicted_;
  Scratch<Due> due_;
  Scratch<Index> active_;
  Scratch<Pull<double>> pulls_;
  Block block_;
};

}  // namespace

std::unique_ptr<Adaptive> make_hermite(const Course& course) { return std::make_unique<Hermite>(course); }

}  // namespace twinkern::jobs::nbody

#include "nbody/steps/leapfrog.hpp"

#include "base/errors.hpp"
#include "nbody/forces.hpp"

namespace twinkern::jobs::nbody {
namespace {

using namespace leapfrog;

template <class T>
class Leapfrog : public Adaptive {
 public:
  Leapfrog(const IntegratorState& integration, const ForceOptions& force_options)
      : integration_(integration),
        executor_(integration.executor),
        each_{1, 1, integration.particle_set.count},
        positions_(executor_.scratch<T>(3 * each_.x)),
        accelerations_(executor_.scratch<T>(3 * each_.x)),
        due_(executor_.scratch<std::uint8_t>(each_.x)),
        listed_(executor_.scratch<Index>(Subset::most_listed)),
        due_count_(executor_.scratch<std::uint64_t>(1)),
        forces_(executor_, integration.particle_set, force_options, positions_.get()) {}

  void start() override {
    check_softenings();
    const Block<T> block = accelerate(0, true);
    // The first kick finds the shortest step, and the second holds the others near it.
    kick(block, 0x1p500);
    kick(block, widest_ratio * earliest().second);
  }

  bool step_within(double limit) override {
    const auto [now, shortest] = earliest();
    if (now > limit) return false;
    kick(accelerate(now, false), widest_ratio * shortest);
    integration_.clock.elapsed = now;
    return true;
  }

  void synchronise(double elapsed) override { kick(accelerate(elapsed, true), 0x1p500); }

 private:
  void check_softenings() const {
    const ParticleSet& particle_set = integration_.particle_set;
    const char* remedy = "; the tree chooses its steps from the softening, so give one above 0, or give dt";
    if (particle_set.largest_softening == 0) bad_value(executor_.operation(), "softening is 0", remedy);
    if (particle_set.softenings == nullptr) return;
    const std::vector<double> each = executor_.download(particle_set.softenings, particle_set.count);
    if (const auto zero = std::find(each.begin(), each.end(), 0.0); zero != each.end())
      bad_value(executor_.operation(), "softening[", zero - each.begin(), "] holds 0", remedy);
  }

  /// The time at which the next bodies are due, and the shortest step.
  std::pair<double, double> earliest() const {
    const auto [keys] = find_maxima(executor_, each_, Earliest{integration_.history});
    return {bit_cast<double>(~keys[0]), bit_cast<double>(~keys[1])};
  }

  Block<T> accelerate(double now, bool all) {
    const Block<T> block{integration_.particle_set, integration_.history, now,        all,
                         positions_.get(),          accelerations_.get(), due_.get(), listed_.get(),
                         due_count_.get()};
    executor_.fill_bytes(block.due_count, 1, 0);
    map(executor_, each_, Drift<T>{block});
    forces_.restrict_to(
        all ? Subset{}
            : Subset{block.due, block.listed, static_cast<Index>(executor_.download(block.due_count))});
    forces_.evaluate_checked(accelerations_.get());
    for (const External& external : integration_.external)
      map(executor_, each_, AddExternal<T>{external, positions_.get(), accelerations_.get()});
    return block;
  }

  void kick(const Block<T>& block, double longest) const {
    Kick<T> pass{block, integration_.step_factor, longest, true};
    const std::uint64_t key = find_maxima(executor_, each_, pass).keys[0];
    if (key != 0) integration_.collapse(index_of(key));
    const Executor::Uninterrupted whole(executor_);
    pass.trial = false;
    find_maxima(executor_, each_, pass, forces_.failure());
  }

  IntegratorState integration_;
  Executor& executor_;
  Box each_;
  Scratch<T> positions_, accelerations_;
  Scratch<std::uint8_t> due_;
  Scratch<Index> listed_;
  Scratch<std::uint64_t> due_count_;
  Forces<T> forces_;
};

}  // namespace

std::unique_ptr<Adaptive> make_leapfrog(const IntegratorState& integration, const ForceOptions& force_options,
                                        DType precision) {
  return with_precision(precision, [&]<class T>(T) -> std::unique_ptr<Adaptive> {
    return std::make_unique<Leapfrog<T>>(integration, force_options);
  });
}

}  // namespace twinkern::jobs::nbody

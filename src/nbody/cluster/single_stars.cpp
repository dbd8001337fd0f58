#include "nbody/cluster/single_stars.hpp"

#include <algorithm>

namespace twinkern::jobs::nbody::cluster {

SingleStars::SingleStars(const IntegratorState& integration)
    : host_(integration),
      gpu_(*integration.accelerator),
      count_(integration.particle_set.count),
      history_(gpu_.scratch<double>(hermite_rows * count_)),
      masses_(gpu_.scratch<double>(count_)),
      softenings_(gpu_.scratch<double>(count_)),
      bodies_(integration.particle_set.bodies != nullptr
                  ? gpu_.upload(std::vector(integration.particle_set.bodies,
                                            integration.particle_set.bodies + count_))
                  : Scratch<Index>()),
      steps_(integration_on_gpu()) {}

IntegratorState SingleStars::integration_on_gpu() const {
  ParticleSet particle_set = host_.particle_set;
  particle_set.masses = masses_.get();
  particle_set.softenings = softenings_.get();
  particle_set.bodies = bodies_.get();
  return {gpu_, particle_set, host_.step_factor, {history_.get(), count_}, host_.clock, host_.external};
}

bool SingleStars::repays(Index particles, double steps) {
  // In microseconds. With an H100, 512 stars gain 1.6 times and 256 nothing.
  const auto count = static_cast<double>(particles);
  return steps * (0.025 * count - 7) > 70 + 0.03 * count;
}

hermite::Batch::Outcome SingleStars::take_steps(double limit, Index most) {
  const auto send = [&](const double* from, double* to, Index length) {
    gpu_.copy({from, {length}}, {to, {length}, Memory::gpu});
  };
  send(host_.history.values, history_.get(), hermite_rows * count_);
  send(host_.particle_set.masses, masses_.get(), count_);
  send(host_.particle_set.softenings, softenings_.get(), count_);
  const hermite::Batch::Outcome outcome = steps_.take_batch(limit, most, true);
  // The history changes only once the GPU can no longer fail.
  if (outcome.steps > 0)
    std::ranges::copy(gpu_.download(history_.get(), hermite_rows * count_), host_.history.values);
  return outcome;
}

}  // namespace twinkern::jobs::nbody::cluster

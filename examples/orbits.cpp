// 10,000 kick, damp, drift steps of a cloud of bodies, on the CPU and on the GPU.
//
// The trap: the two part after the first step, because accelerations are not zeroed between steps and some
// threads move their body while others still read it. Chaos then makes any rounding look like a bug, and any
// bug like rounding. Here they agree in every bit. Without a GPU, the second run uses another instruction
// set.
#include <cstdio>
#include <random>
#include <vector>

#include <twinkern/nbody.hpp>

namespace {

constexpr int bodies = 64;

std::vector<float> final_positions(const twinkern::Context& context) {
  std::mt19937 random(1);
  std::vector<float> positions(std::size_t{3} * bodies);
  for (float& coordinate : positions) coordinate = static_cast<float>(random() % 2001) / 1000 - 1;
  const std::vector<float> velocities(positions.size());
  const std::vector<float> masses(bodies, 1.0F / bodies);

  twinkern::Simulation simulation(
      {positions.data(), {bodies, 3}}, {velocities.data(), {bodies, 3}}, {masses.data(), {bodies}},
      {.softening = 0.05, .integrator = twinkern::Integrator::euler, .damping = 0.9999});
  simulation.run(10000, 0.001, context);
  simulation.positions(twinkern::ArrayView(positions.data(), {bodies, 3}));
  return positions;
}

}  // namespace

int main() {
  const bool has_gpu = !twinkern::hardware().gpu.empty();
  const twinkern::Context cpu{.device = twinkern::Device::cpu};
  const twinkern::Context gpu{.device = twinkern::Device::gpu};
  const twinkern::Context portable{.device = twinkern::Device::cpu,
                                   .instruction_set = twinkern::InstructionSet::portable};

  const bool same = final_positions(cpu) == final_positions(has_gpu ? gpu : portable);
  std::printf("after 10,000 steps the CPU and %s %s\n", has_gpu ? "the GPU" : "its portable code",
              same ? "agree in every bit" : "differ");
  return same ? 0 : 1;
}

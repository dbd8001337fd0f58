/// What a call leaves on the GPU, and what it does when the GPU cannot serve it.
#include <cuda_runtime_api.h>

#include <thread>

#include "../backends.hpp"

namespace twinkern::test {
namespace {

class GpuState : public BackendTest {};

TEST_P(GpuState, LittleMemoryIsHeldAndThatCanBeFreed) {
  constexpr Index little = 128 << 20;
  const ArrayView f = place(random({3000, 3000}, DType::float32));
  const auto solve = [&] { poisson(f, f, {.tol = 0, .max_iterations = 1}, {.device = Device::gpu}); };
  release_memory();
  solve();
  EXPECT_LE(held_memory().gpu_bytes, little);
  solve();
  solve();
  synchronize();
  for (int i = 0; i < 300 && held_memory().gpu_bytes > little; ++i)
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  EXPECT_LE(held_memory().gpu_bytes, little);

  Array means;
  mean(random({3000, 3000}, DType::float32), means, {}, context());
  EXPECT_GT(held_memory().host_bytes, 0);
  release_memory();
  EXPECT_EQ(held_memory().host_bytes, 0);
  EXPECT_EQ(held_memory().gpu_bytes, 0);
}

TEST_P(GpuState, AStoppedRunLeavesNothingQueued) {
  struct Stop {};
  const Model model = plummer_sphere(3000);
  Context watched = context();
  watched.progress = [](double /*fraction*/) { throw Stop{}; };
  for (const Integrator integrator : {Integrator::hermite, Integrator::radau}) {
    Simulation simulation(model.positions, model.velocities, model.masses,
                          {.softening = 0.01, .integrator = integrator}, context());
    EXPECT_THROW(simulation.run({.until = 1e6}, watched), Stop);
    EXPECT_EQ(cudaStreamQuery(nullptr), cudaSuccess);
  }
}

TEST_P(GpuState, HostDataGoesBackToTheCpuIfTheGpuRunsOut) {
  // Radau needs about a kilobyte for each body.
  const Model model = plummer_sphere(2000);
  Simulation simulation(model.positions, model.velocities, model.masses, {.integrator = Integrator::radau});
  Context small{.device = Device::gpu, .limits = {.memory_bytes = 1 << 20}};
  EXPECT_TRUE(fails(Error::Kind::memory, "GPU memory", [&] { simulation.run(1, 1e-4, small); }));
  simulation.run(0, 1e-4, context());
  ASSERT_TRUE(simulation.gpu());
  small.device = Device::automatic;
  simulation.run(1, 1e-4, small);
  EXPECT_EQ(last_device(), Device::cpu);
  EXPECT_EQ(simulation.clock().steps, 1);
}

TWINKERN_ON_THE_GPU(GpuState);

}  // namespace
}  // namespace twinkern::test

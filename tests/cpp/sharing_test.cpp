/// Beside other threads, processes and GPUs.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <thread>

#include "backends.hpp"
#include "base/cgroup.hpp"

namespace twinkern::test {
namespace {

struct Stop {};

class Sharing : public BackendTest {
 protected:
  /// A context whose first progress report does `action` and then stops the call.
  static Context stopping_after(const std::function<void()>& action) {
    Context watched = context();
    watched.progress = [action](double /*fraction*/) {
      action();
      throw Stop{};
    };
    return watched;
  }
};

TEST_P(Sharing, ASolverRefusesACallFromItsOwnCallback) {
  const Array f = random({200, 200}, DType::float32);
  PoissonSolver solver(
      {200, 200}, {.method = PoissonMethod::jacobi, .tol = 0, .max_iterations = 1'000'000'000}, context());
  Array u;
  const Context watched = stopping_after([&] {
    EXPECT_TRUE(fails(Error::Kind::value, "progress callback", [&] { solver.solve(f, u, {}, context()); }));
  });
  for (int i = 0; i < 2; ++i) EXPECT_THROW(solver.solve(f, u, {}, watched), Stop);
}

TEST_P(Sharing, ARunsCallbackMayReadTheBodiesButNotRunThem) {
  const Model model = plummer_sphere(30);
  for (const Integrator integrator : {Integrator::leapfrog, Integrator::hermite, Integrator::radau}) {
    const SimulationOptions options{.softening = 0.05, .integrator = integrator};
    const std::optional<double> dt = integrator == Integrator::leapfrog ? std::optional(1e-3) : std::nullopt;
    Simulation simulation(model.positions, model.velocities, model.masses, options, context());
    Array seen;
    Index steps = 0;
    const Context watched = stopping_after([&] {
      EXPECT_TRUE(fails(Error::Kind::value, "progress callback", [&] { simulation.run(1, 1e-3); }));
      simulation.positions(seen, baseline());
      steps = simulation.clock().steps;
    });
    EXPECT_THROW(simulation.run({INT64_MAX / 2, dt}, watched), Stop);
    Simulation again(model.positions, model.velocities, model.masses, options, baseline());
    again.run({steps, dt}, baseline());
    Array expected;
    again.positions(expected);
    EXPECT_TRUE(same_bits(seen, expected));
  }
}

TEST_P(Sharing, ThreadsTakeTurnsWithASimulation) {
  const Model model = plummer_sphere(8);
  Simulation simulation(model.positions, model.velocities, model.masses, {.softening = 0.05}, context());
  const double energy = simulation.energy(context()).total();
  const auto use = [&] {
    for (int i = 0; i < 10; ++i) {
      simulation.run({.steps = 1}, context());
      EXPECT_NEAR(simulation.energy(context()).total(), energy, 1e-12);
    }
  };
  std::thread other(use);
  use();
  other.join();
  EXPECT_EQ(simulation.clock().steps, 20);
}

TEST_P(Sharing, ThePotentialMayNotReplaceWhatItsEnergyNeeds) {
  const ArrayView medium = place(random({6, 6}, DType::float64, 1, 2));
  const ConstArrayView face(medium.data, medium.dtype, {6}, {1}, medium.memory);
  const Array f = random({6, 6}, DType::float64);
  EXPECT_TRUE(fails(Error::Kind::value, "out overlaps permittivity",
                    [&] { poisson(f, medium, {.permittivity = medium}, context()); }));
  EXPECT_TRUE(fails(Error::Kind::value, "out overlaps boundary",
                    [&] { poisson(f, medium, {.boundary = {Dirichlet(face)}}, context()); }));

  std::vector<double> fixed(36, NAN);
  fixed[14] = 1;
  const ArrayView electrodes = place({fixed.data(), {6, 6}});
  Array expected;
  poisson(f, expected, {.fixed = electrodes}, context());
  poisson(f, electrodes, {.fixed = electrodes}, context());
  EXPECT_TRUE(same_bits(electrodes, expected));
}

TEST_P(Sharing, ArraysAndSimulationsKnowTheirGpu) {
  ArrayView x = place(random({4, 3}, DType::float32));
  const Array masses = random({4}, DType::float32, 0, 1);
  const std::optional<int> expected = memory() == Memory::gpu ? std::optional(0) : std::nullopt;
  EXPECT_EQ(x.gpu, expected);
  EXPECT_EQ(Simulation(x, x, masses, {}, context()).gpu(), expected);
  EXPECT_EQ(PoissonSolver({4, 4}, {}, context()).gpu(), expected);
  if (!expected) return;
  const ArrayView out = place({4}, DType::float32);
  x.gpu = 1;
  EXPECT_TRUE(fails(Error::Kind::value, "is on GPU 1 but the call runs on GPU 0",
                    [&] { mean(x, out, {}, {.gpu = 0}); }));
}

TWINKERN_ON_EVERY_BACKEND(Sharing);

/// Whether the means of rows that hold their own numbers come out right.
bool means_are_right(Context context, Index rows) {
  constexpr Index length = 1 << 16;
  std::vector<float> numbers(rows);
  for (Index i = 0; i < rows; ++i) numbers[i] = static_cast<float>(i);
  Array means;
  context.device = Device::cpu;
  mean({numbers.data(), {rows, length}, {1, 0}}, means, {}, context);
  return to_host<float>(means) == numbers;
}

TEST(Threads, TeamsOfAnySizeServeSeveralCallers) {
  std::vector<std::thread> callers;
  callers.reserve(3);
  for (int caller = 0; caller < 3; ++caller) {
    callers.emplace_back([caller] {
      std::mt19937 engine(caller);
      for (int call = 0; call < 100; ++call) {
        EXPECT_TRUE(means_are_right({.threads = static_cast<int>(1 + engine() % 40)}, 1 + engine() % 20));
        // Long enough for the workers to fall asleep.
        if (call % 10 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(2));
      }
    });
  }
  for (std::thread& caller : callers) caller.join();
}

TEST(Threads, ACallbackMayCallTheLibrary) {
  Context watched{.threads = 3};
  watched.progress = [](double /*fraction*/) {
    EXPECT_TRUE(means_are_right({.threads = 3}, 40));
    throw Stop{};
  };
  EXPECT_THROW(means_are_right(watched, 1 << 20), Stop);
}

TEST(Threads, AForkedChildStartsItsOwn) {
  ASSERT_TRUE(means_are_right({.threads = 3}, 40));
  const pid_t child = fork();
  if (child == 0) {
    setenv("OMP_NUM_THREADS", "5,2", 1);
    _exit(means_are_right({}, 40) && hardware().threads == 5 ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

class Cgroups : public testing::Test {
 protected:
  void write(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories((root_ / path).parent_path());
    std::ofstream(root_ / path) << text;
  }
  CgroupLimits limits() const { return cgroup_limits(root_ / "membership", root_); }
  void TearDown() override { std::filesystem::remove_all(root_); }

 private:
  std::filesystem::path root_ = testing::TempDir() + "twinkern-cgroups-" + std::to_string(getpid());
};

TEST_F(Cgroups, TheLeastLimitOnTheWayToTheRootCounts) {
  write("membership", "0::/jobs/job7/step0\n");
  EXPECT_TRUE(std::isinf(limits().cpus) && std::isinf(limits().memory_bytes));
  write("jobs/job7/step0/cpu.max", "max 100000\n");
  write("jobs/job7/step0/memory.max", "3000000\n");
  write("jobs/job7/cpu.max", "250000 100000\n");
  write("jobs/job7/memory.max", "max\n");
  write("jobs/job8/cpu.max", "100000 100000\n");
  write("cpu.max", "800000 100000\n");
  write("memory.max", "2000000\n");
  EXPECT_EQ(limits().cpus, 2.5);
  EXPECT_EQ(limits().memory_bytes, 2e6);
}

TEST_F(Cgroups, Version1) {
  write("membership", "5:cpuset:/other\n4:cpu,cpuacct:/slurm/job7\n3:memory:/slurm/job7\n0::/\n");
  write("cpu/slurm/job7/cpu.cfs_quota_us", "-1\n");
  write("cpu/slurm/job7/cpu.cfs_period_us", "100000\n");
  write("cpu/slurm/cpu.cfs_quota_us", "150000\n");
  write("cpu/slurm/cpu.cfs_period_us", "50000\n");
  write("memory/slurm/job7/memory.limit_in_bytes", "4000000\n");
  write("memory/memory.limit_in_bytes", "9223372036854771712\n");
  EXPECT_EQ(limits().cpus, 3);
  EXPECT_EQ(limits().memory_bytes, 4e6);
}

}  // namespace
}  // namespace twinkern::test

#include <array>

#include "backends.hpp"

namespace twinkern::test {
namespace {

class Nbody : public BackendTest {
 protected:
  /// `target_count` is 0 to evaluate at the bodies.
  void check(DType dtype, Index count, Index target_count, double softening) {
    SCOPED_TRACE(std::string(name(dtype)) + ", " + std::to_string(count) + " bodies");
    const Array positions = random({count, 3}, dtype);
    const Array masses = random({count}, dtype, 0, 2);
    const Array targets = target_count > 0 ? random({target_count, 3}, dtype) : positions;
    Array accelerations[3];
    Array potentials[2];
    GravityOptions options{softening, 3, {}, potentials[0]};
    if (target_count > 0) options.targets = targets;
    gravity(positions, masses, accelerations[0], options, baseline());
    options.potentials = potentials[1];
    gravity(place(positions, layouts[engine() % 4]), place(masses), accelerations[1], options, context());
    options.potentials.reset();
    gravity(positions, masses, accelerations[2], options, context());
    ASSERT_TRUE(same_bits(accelerations[1], accelerations[0]));
    ASSERT_TRUE(same_bits(accelerations[2], accelerations[0]));
    ASSERT_TRUE(same_bits(potentials[1], potentials[0]));

    const auto at = to_host<double>(positions);
    const auto weights = to_host<double>(masses);
    const auto points = to_host<double>(targets);
    const auto found = to_host<double>(accelerations[0]);
    const auto depths = to_host<double>(potentials[0]);
    const double tolerance = dtype == DType::float32 ? 2e-6 : 4e-15;
    for (Index i = 0; i < std::ssize(depths); i += 1 + std::ssize(depths) / 10) {
      std::array<long double, 3> pull = {};
      long double pulls = 0;
      long double depth = 0;
      for (Index j = 0; j < count; ++j) {
        if (target_count == 0 && i == j) continue;
        std::array<long double, 3> d = {};
        for (int c = 0; c < 3; ++c) d[c] = static_cast<long double>(at[3 * j + c]) - points[3 * i + c];
        const long double r = std::sqrt(d[0] * d[0] + d[1] * d[1] + d[2] * d[2] + softening * softening);
        for (int c = 0; c < 3; ++c) pull[c] += 3 * weights[j] * d[c] / (r * r * r);
        pulls += 3 * weights[j] / (r * r);
        depth -= 3 * weights[j] / r;
      }
      for (int c = 0; c < 3; ++c) ASSERT_LE(std::abs(found[3 * i + c] - pull[c]), tolerance * pulls);
      ASSERT_LE(std::abs(depths[i] - depth), -tolerance * depth);
    }
  }
};

TEST_P(Nbody, ForcesMatchPlainSums) {
  for (const DType dtype : {DType::float32, DType::float64}) {
    for (const Index count : {0, 1, 2, 33, 129, 1100, 2049, 2500})
      check(dtype, count, 0, count % 2 == 0 ? 0 : 0.125);
    check(dtype, 33000, 5, 0.125);
    check(dtype, 20, 70000, 0);
  }
}

TEST_P(Nbody, TheTreeHasTheSameBits) {
  for (const DType dtype : {DType::float32, DType::float64}) {
    for (const Index count : {1, 31, 33, 65, 700, 5001}) {
      // Whole numbers, so that many coordinates tie.
      const Array lattice = random({count, 3}, DType::int8, -20, 20);
      const Array positions({count, 3}, dtype);
      copy(lattice, positions.view());
      const Array masses = random({count}, DType::int8, 0, 9);
      const Array softenings = random({count}, dtype, 0.1, 0.5);
      for (const bool each : {false, true}) {
        const GravityOptions options{.softening = each ? Values(softenings) : 0.1,
                                     .method = GravityMethod::tree};
        Array expected;
        Array found;
        gravity(positions, masses, expected, options, baseline());
        gravity(place(positions), masses, found, options, context());
        ASSERT_TRUE(same_bits(found, expected)) << count << " bodies";
      }
    }
  }
}

TEST_P(Nbody, ChosenStepsHaveTheSameBits) {
  const SimulationOptions radau{.integrator = Integrator::radau};
  const SimulationOptions regularised{.integrator = Integrator::hermite};
  const SimulationOptions softened{.softening = 0.001, .integrator = Integrator::hermite};
  const SimulationOptions tree{.softening = 0.01, .method = GravityMethod::tree};
  for (const auto& [options, count] : {std::pair{radau, 5},
                                       {radau, 150},
                                       {regularised, 7},
                                       {regularised, 2200},
                                       {softened, 7},
                                       {softened, 2200},
                                       {tree, 1500}}) {
    const Model model = plummer_sphere(count);
    const auto velocities_after = [&, chosen = options](const Context& where) {
      Simulation simulation(model.positions, model.velocities, model.masses, chosen, where);
      simulation.run({.steps = 4}, where);
      Array velocities;
      simulation.velocities(velocities, where);
      return velocities;
    };
    EXPECT_TRUE(same_bits(velocities_after(context()), velocities_after(baseline())));
  }
}

TEST_P(Nbody, RunsHaveTheSameBitsHoweverTheyAreSplit) {
  for (const DType dtype : {DType::float32, DType::float64}) {
    for (const double damping : {1.0, 0.99}) {
      const Array positions = random({40, 3}, dtype);
      const Array velocities = random({40, 3}, dtype);
      const Array masses = random({40}, dtype, 0, 1);
      const SimulationOptions options{.softening = 0.1, .damping = damping};
      Simulation whole(positions, velocities, masses, options, baseline());
      whole.run(30, 0.01, baseline());
      Simulation split(place(positions), place(velocities), place(masses), options, context());
      split.run(7, 0.01, context());
      split.run(3, 0.01, baseline());
      split.run({.dt = 0.01, .until = 0.3}, context());
      Array expected;
      Array found;
      whole.velocities(expected);
      split.velocities(found);
      EXPECT_TRUE(same_bits(found, expected));
      EXPECT_EQ(split.energy(context()).total(), whole.energy(baseline()).total());
      EXPECT_EQ(split.time(), 0.3);
    }
  }
}

TEST_P(Nbody, AClockWithoutAHistoryResumesFromThePresentBodies) {
  const Model model = plummer_sphere(60);
  Array positions[2];
  for (const int read_first : {0, 1}) {
    Simulation simulation(model.positions, model.velocities, model.masses, {.softening = 0.01}, context());
    simulation.run({.until = 0.125}, context());
    if (read_first != 0) simulation.positions(positions[read_first], context());
    simulation.resume({.integrator = Integrator::leapfrog, .time = 0.125, .epoch = 0.125, .dt = 0.01},
                      Array({0, 60}, DType::float64), context());
    simulation.run(2, 0.01, context());
    simulation.positions(positions[read_first], context());
  }
  ASSERT_TRUE(same_bits(positions[0], positions[1]));
}

TEST_P(Nbody, ACollisionNamesTheBodiesAndLeavesAWholeStep) {
  const float positions[] = {9, 9, 9, -3, 0, 0, 3, 0, 0};
  const float velocities[] = {0, 0, 0, 1, 0, 0, -1, 0, 0};
  const float masses[] = {0, 1e-20F, 1e-20F};
  Simulation simulation({positions, {3, 3}}, {velocities, {3, 3}}, {masses, {3}}, {}, context());
  EXPECT_TRUE(fails(Error::Kind::value, "body 1 and body 2 are at the same point",
                    [&] { simulation.run(10, 1, context()); }));
  Array left;
  simulation.positions(left);
  EXPECT_EQ(simulation.time(), 2);
  EXPECT_EQ(left.data<float>()[3], -1);
}

TEST_P(Nbody, AnEnsembleHasTheBitsOfItsSystems) {
  constexpr Index systems = 11;
  constexpr Index bodies = 14;
  const Array elements = random({systems, bodies - 1, 6}, DType::float64, 0.1, 0.5);
  for (Index i = 0; i < systems * (bodies - 1); ++i) elements.data<double>()[6 * i] += 1 + i % (bodies - 1);
  const double masses[bodies] = {1, 1e-4, 0, 1e-3};
  const Model model = from_elements(elements, {masses, {bodies}});
  const auto system_of = [](const Array& all, Index i) {
    return ConstArrayView(all.data<double>() + 3 * bodies * i, {bodies, 3});
  };
  for (const Integrator integrator : {Integrator::wisdom_holman, Integrator::leapfrog, Integrator::radau}) {
    const SimulationOptions options{
        .integrator = integrator, .radii = 0.1, .escape = 10, .external = {{Potential::Kind::nfw, 0.1, 9}}};
    Leg leg{.until = 20.01};
    if (integrator != Integrator::radau) leg.dt = 0.05;
    Simulation all(place(model.positions), place(model.velocities), {masses, {bodies}}, options, context());
    all.run(leg, context());
    EXPECT_FALSE(all.events().empty());
    EXPECT_TRUE(fails(Error::Kind::value, "call energies", [&] { all.energy(); }));
    Array found;
    all.velocities(found);
    for (Index i = 0; i < systems; ++i) {
      Simulation one(system_of(model.positions, i), system_of(model.velocities, i), {masses, {bodies}},
                     options);
      one.run(leg, baseline());
      Array expected;
      one.velocities(expected);
      const Array part({bodies, 3}, DType::float64);
      copy(system_of(found, i), part.view());
      EXPECT_TRUE(same_bits(part, expected));
    }
  }
}

TEST_P(Nbody, KernelsAddAPotentialWithTheSameBits) {
  const Model model = plummer_sphere(70);
  for (const Integrator integrator : {Integrator::leapfrog, Integrator::hermite}) {
    const SimulationOptions options{
        .integrator = integrator,
        .external = {{Potential::Kind::nfw, 3, 2}, {Potential::Kind::miyamoto_nagai, 1, 1, 0.2}}};
    const auto velocities_after = [&](const Context& where) {
      Simulation simulation(model.positions, model.velocities, model.masses, options, where);
      simulation.run(5, 0.001, where);
      Array velocities;
      simulation.velocities(velocities, where);
      return velocities;
    };
    EXPECT_TRUE(same_bits(velocities_after(context()), velocities_after(baseline())));
  }
}

TWINKERN_ON_EVERY_BACKEND(Nbody);

}  // namespace
}  // namespace twinkern::test

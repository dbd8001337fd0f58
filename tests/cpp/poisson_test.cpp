#include "backends.hpp"

namespace twinkern::test {
namespace {

/// Jacobi sweeps as a textbook has them.
std::vector<long double> plain_sweeps(const std::vector<double>& f, const Shape& shape, double hy, double hx,
                                      double wall, int sweeps) {
  const Index columns = shape[1];
  const auto inner = [&](Index i) {
    return i > columns && i < (shape[0] - 1) * columns && i % columns != 0 && i % columns != columns - 1;
  };
  std::vector<long double> u(f.size());
  for (Index i = 0; i < std::ssize(u); ++i) u[i] = inner(i) ? 0 : wall;
  std::vector<long double> next = u;
  for (int sweep = 0; sweep < sweeps; ++sweep, u.swap(next)) {
    for (Index i = 0; i < std::ssize(u); ++i) {
      if (!inner(i)) continue;
      next[i] = (f[i] + (u[i - 1] + u[i + 1]) / (hx * hx) + (u[i - columns] + u[i + columns]) / (hy * hy)) /
                (2 / (hx * hx) + 2 / (hy * hy));
    }
  }
  return u;
}

class Poisson : public BackendTest {};

TEST_P(Poisson, SweepsMatchPlainOnesOnAnyGrid) {
  for (const DType dtype : {DType::float32, DType::float64}) {
    for (const Shape& shape :
         {Shape{2, 2}, Shape{3, 3}, Shape{4, 700}, Shape{530, 5}, Shape{66, 66}, Shape{270, 529}}) {
      constexpr int sweeps = 27;
      const Array f = random(shape, dtype);
      const PoissonOptions options{.spacing = {0.5, 0.75},
                                   .boundary = {0.25},
                                   .method = PoissonMethod::jacobi,
                                   .tol = 0,
                                   .max_iterations = sweeps};
      Array expected;
      Array found;
      const PoissonReport reference = poisson(f, expected, options, baseline());
      const PoissonReport report = poisson(place(f, layouts[engine() % 4]), found, options, context());
      EXPECT_EQ(report.iterations, sweeps);
      EXPECT_EQ(report.residual, reference.residual);
      ASSERT_TRUE(same_bits(found, expected)) << testing::PrintToString(shape);
      const auto exact = plain_sweeps(to_host<double>(f), shape, 0.5, 0.75, 0.25, sweeps);
      const auto values = to_host<double>(found);
      for (std::size_t i = 0; i < values.size(); ++i)
        ASSERT_NEAR(values[i], exact[i], dtype == DType::float32 ? 2e-6 : 1e-14);
    }
  }
}

TEST_P(Poisson, HasTheSameBitsForEveryKindOfProblem) {
  const std::vector<Shape> shapes = {{2, 2},     {5, 300},   {66, 66},  {301, 4},     {131, 290},
                                     {610, 900}, {2, 3, 70}, {9, 9, 9}, {21, 50, 70}, {70, 5, 33}};
  for (const Shape& shape : shapes) {
    for (int kind = 0; kind < 8; ++kind) {
      const bool varying = kind % 2 == 1 && shape[0] < 600;
      const DType dtype = kind < 4 ? DType::float32 : DType::float64;
      const Array f = random(shape, dtype);
      const Array permittivity = random(shape, dtype, 1, 50);
      std::vector<double> fixed(f.view().size(), std::nan(""));
      fixed[engine() % fixed.size()] = 3;
      PoissonOptions options{.spacing = {},
                             .boundary = {},
                             .grid = engine() % 2 == 0 ? PoissonGrid::node : PoissonGrid::cell,
                             .method = PoissonMethod::multigrid,
                             .remove_mean = true};
      for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        options.spacing.push_back(engine() % 4 == 0 ? 7 : 1);
        const bool periodic = engine() % 3 == 0;
        for (int side = 0; side < 2; ++side) {
          options.boundary.emplace_back(
              periodic ? Boundary::Kind::periodic : static_cast<Boundary::Kind>(engine() % 2), 0.5);
        }
      }
      if (varying) {
        options.permittivity = permittivity;
        options.fixed = ConstArrayView(fixed.data(), shape);
      }
      if (kind % 4 >= 2) {
        options.method = PoissonMethod::jacobi;
        options.max_iterations = varying ? 3 : 17;
      }
      SCOPED_TRACE(testing::PrintToString(shape) + " of kind " + std::to_string(kind));
      Array expected;
      Array found;
      const PoissonReport reference = poisson(f, expected, options, baseline());
      const PoissonReport report = poisson(place(f, layouts[engine() % 4]), found, options, context());
      EXPECT_EQ(report.iterations, reference.iterations);
      EXPECT_EQ(report.residual, reference.residual);
      ASSERT_TRUE(same_bits(found, expected));
      EXPECT_EQ(field_energy(found, options, context()), field_energy(expected, options, baseline()));
    }
  }
}

TEST_P(Poisson, ASolverMovesBetweenDevices) {
  const Shape shape{30, 41};
  const Array permittivity = random(shape, DType::float64, 1, 9);
  const Array face = random({41}, DType::float64);
  const PoissonOptions options{.boundary = {Dirichlet(face), 0, Neumann(), 1}, .permittivity = permittivity};
  PoissonSolver solver(shape, options, context());
  for (const Context& where : {context(), baseline(), context()}) {
    const Array f = random(shape, DType::float64);
    Array expected;
    Array found;
    poisson(f, expected, options, baseline());
    solver.solve(f, found, {}, where);
    EXPECT_TRUE(same_bits(found, expected));
  }
}

TEST_P(Poisson, ConvergesToAQuadraticInEitherPrecision) {
  // u = x^2 + y^2 solves the discrete equations for f = -4 exactly.
  constexpr Index n = 12;
  std::vector<double> exact;
  for (Index y = 0; y < n; ++y) {
    for (Index x = 0; x < n; ++x) exact.push_back(static_cast<double>(x * x + y * y));
  }
  const auto wall = [&](Index first, Index step) {
    return Dirichlet(place({exact.data() + first, {n}, {step}}));
  };
  const PoissonOptions options{.boundary = {wall(0, 1), wall(n * (n - 1), 1), wall(0, n), wall(n - 1, n)},
                               .tol = 1e-13};
  for (const DType dtype : {DType::float32, DType::float64}) {
    Array found;
    EXPECT_TRUE(poisson(place(random({n, n}, dtype, -4, -4)), found, options, context()).converged);
    const auto values = to_host<double>(found);
    for (std::size_t i = 0; i < values.size(); ++i) ASSERT_NEAR(values[i], exact[i], 1e-10);
  }
}

TEST_P(Poisson, AStalledIterationThrowsAndKeepsItsIterate) {
  Array found;
  EXPECT_TRUE(fails(Error::Kind::not_converged, "use a larger tol", [&] {
    poisson(random({9, 9}, DType::float64), found, {.method = PoissonMethod::jacobi, .tol = 1e-30},
            context());
  }));
  EXPECT_EQ(found.view().shape, (Shape{9, 9}));
}

TWINKERN_ON_EVERY_BACKEND(Poisson);

}  // namespace
}  // namespace twinkern::test

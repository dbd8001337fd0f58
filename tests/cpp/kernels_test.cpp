/// The smallest calls that reach each kernel that uses shared memory, for compute-sanitizer's racecheck.
#include "backends.hpp"

namespace twinkern::test {
namespace {

class EveryKernel : public BackendTest {
 protected:
  template <class Call>
  void check(const Call& call) {
    Array expected;
    Array found;
    call(expected, baseline());
    call(found, context());
    EXPECT_TRUE(same_bits(found, expected));
  }
};

TEST_P(EveryKernel, OfEntropy) {
  const auto check_window = [&](const Shape& shape, const Shape& widths, double values) {
    const Array image = random(shape, DType::int32, 0, values);
    check([&](Array& out, const Context& where) {
      local_entropy(image, widths, out, {.border = Border::wrap}, where);
    });
  };
  check_window({9, 40}, {3, 3}, 9);
  check_window({9, 40}, {3, 4}, 9);
  check_window({40, 40}, {3, 4}, 1500);
  check_window({3, 6, 20}, {9, 9, 9}, 5);
  check_window({3, 6, 20}, {21, 21, 21}, 3);
  check_window({4, 4, 3}, {13, 13, 13}, 1e9);
  check_window({3, 2}, {301, 301}, 5);
  check_window({300, 40}, {21, 21}, 5);
  const Array a = random({8, 9, 9}, DType::int16, 0, 360);
  check([&](Array& out, const Context& where) {
    local_joint_entropy(a, a, Shape{13, 13, 3}, out, {}, where);
  });
  check([&](Array& out, const Context& where) { local_joint_entropy(a, a, 9, out, {}, where); });
  const Array bytes = random({20, 40}, DType::uint8, 0, 50), floats = random({20, 40}, DType::float32);
  check([&](Array& out, const Context& where) { local_entropy(bytes, 3, out, {}, where); });
  check([&](Array& out, const Context& where) { local_glcm(floats, 3, out, {}, where); });
  EXPECT_EQ(mutual_information(bytes, floats, {}, context()),
            mutual_information(bytes, floats, {}, baseline()));
  EXPECT_EQ(joint_entropy(floats, floats, {}, context()), joint_entropy(floats, floats, {}, baseline()));
}

TEST_P(EveryKernel, OfRowsAndGemv) {
  for (const Shape& shape : {Shape{8, 16}, Shape{5, 3001}, Shape{4, 40000}, Shape{1, 300000}}) {
    for (const Layout layout : {Layout::c_order, Layout::fortran_order}) {
      const ArrayView x = place(random(shape, DType::float32), layout);
      const Array weights = random({shape[1]}, DType::float32);
      check([&](Array& out, const Context& where) { detrend(x, out, {}, where); });
      check([&](Array& out, const Context& where) { gemv(x, weights, out, {}, where); });
    }
  }
}

TEST_P(EveryKernel, OfStagedRows) {
  for (const Shape& shape : {Shape{50, 20, 3}, Shape{3, 101, 5}, Shape{2, 301, 21}}) {
    for (const DType dtype : {DType::int16, DType::float64}) {
      const ArrayView x = place(random(shape, dtype, -99, 99));
      check([&](Array& out, const Context& where) { var(x, out, {1}, where); });
      check([&](Array& out, const Context& where) { detrend(x, out, {1}, where); });
    }
  }
}

TEST_P(EveryKernel, OfRowsWhoseOtherAxesDoNotMerge) {
  for (const Shape& shape :
       {Shape{3, 20, 4, 48}, Shape{2, 3, 3, 272}, Shape{2, 1100, 3, 16}, Shape{2, 3, 3, 40016}}) {
    for (const DType dtype : {DType::float16, DType::float64}) {
      ArrayView x = place(random(shape, dtype, -99, 99));
      x.shape = {shape[0], shape[1] - 1, shape[2] - 1, shape[3] - 8};
      for (const int axis : {1, 3}) {
        check([&](Array& out, const Context& where) { var(x, out, {.axis = axis, .skipna = true}, where); });
        check([&](Array& out, const Context& where) { mean(x, out, {axis}, where); });
        check([&](Array& out, const Context& where) { detrend(x, out, {axis}, where); });
      }
    }
  }
}

TEST_P(EveryKernel, OfVariancesThatAreTakenAgain) {
  const Array x = random({3, 9000}, DType::float64);
  x.data<double>()[9000] = 1e9;
  check([&](Array& out, const Context& where) { var(x, out, {}, where); });
}

TEST_P(EveryKernel, OfTrendsAndGaps) {
  for (const Shape& shape : {Shape{9, 200}, Shape{9, 700}, Shape{1, 20000}, Shape{5, 9000}}) {
    const Array values = random(shape, DType::float32);
    for (const Layout layout : {Layout::c_order, Layout::fortran_order}) {
      const ArrayView x = place(values, layout);
      for (const Index window : {5, 300, 19000})
        check([&](Array& out, const Context& where) { remove_dc(x, out, {.window = window}, where); });
      check([&](Array& out, const Context& where) { detrend(x, out, {.order = 4}, where); });
      check([&](Array& out, const Context& where) {
        detrend(x, out, {.break_points = {9, 30, 70, 150}, .skipna = true, .order = 2}, where);
      });
    }
    std::fill_n(values.data<float>(), 600, std::nanf(""));
    check([&](Array& out, const Context& where) { mean(values, out, {.skipna = true}, where); });
  }
}

TEST_P(EveryKernel, OfSeveralVectors) {
  for (const Shape& shape : {Shape{100, 2100}, Shape{2100, 100}}) {
    const Array a = random(shape, DType::float32);
    const Array x = random({21, shape[1]}, DType::float32);
    check([&](Array& out, const Context& where) { gemv(a, x, out, {}, where); });
  }
}

TEST_P(EveryKernel, OfWideColumns) {
  const ArrayView a = place(random({1000, 1100}, DType::complex128), Layout::fortran_order);
  const Array x = random({1100}, DType::complex128);
  check([&](Array& out, const Context& where) { gemv(a, x, out, {}, where); });
}

TEST_P(EveryKernel, OfSparseProducts) {
  const std::vector<std::int32_t> starts{0, 3, 3, 70, 400, 5000, 25000};
  const Array values = random({starts.back()}, DType::float64);
  const Array indices = random({starts.back()}, DType::int32, 0, 6);
  const Array x = random({6}, DType::float64);
  SparseMatrix a(6, 6, values, indices, {starts.data(), {7}});
  for (const bool by_columns : {false, true}) {
    a.by_columns = by_columns;
    check([&](Array& out, const Context& where) { gemv(a, x, out, {}, where); });
    check([&](Array& out, const Context& where) { gemv(SparseOperator(a, where), x, out, {}, where); });
  }
}

TEST_P(EveryKernel, OfPoisson) {
  for (const Shape& shape : {Shape{40, 150}, Shape{5, 20, 30}}) {
    for (const DType dtype : {DType::float32, DType::float64}) {
      const Array f = random(shape, dtype);
      for (const PoissonMethod method : {PoissonMethod::multigrid, PoissonMethod::jacobi}) {
        const int steps = method == PoissonMethod::jacobi ? 5 : 1;
        check([&](Array& out, const Context& where) {
          poisson(f, out, {.method = method, .tol = 0, .max_iterations = steps}, where);
        });
      }
    }
  }
}

TEST_P(EveryKernel, OfVaryingMedia) {
  const Array f = random({60, 130}, DType::float32);
  const Array permittivity = random({60, 130}, DType::float64, 1, 50);
  for (const PoissonMethod method : {PoissonMethod::multigrid, PoissonMethod::jacobi}) {
    const int steps = method == PoissonMethod::jacobi ? 4 : 1;
    check([&](Array& out, const Context& where) {
      poisson(f, out, {.permittivity = permittivity, .method = method, .tol = 0, .max_iterations = steps},
              where);
    });
  }
}

TEST_P(EveryKernel, OfTransforms) {
  for (const Shape& shape : {Shape{41, 36}, Shape{23, 20, 22}}) {
    const Array f = random(shape, DType::float64);
    for (const Boundary& face : std::vector<Boundary>{Periodic(), 1.0, Open()})
      check([&](Array& out, const Context& where) {
        poisson(f, out, {.boundary = {face}, .remove_mean = true}, where);
      });
  }
}

TEST_P(EveryKernel, OfLargeRadicesAndLongRings) {
  // The first axis has no transform, and so takes the tridiagonal systems.
  const PoissonOptions options{.boundary = {Robin(1, 1), 0.0, Periodic(), Periodic()}};
  for (const Shape& shape : {Shape{19, 8}, Shape{5, 143}, Shape{5, 251}, Shape{3, 263}, Shape{5000, 3}}) {
    const Array f = random(shape, DType::float64);
    check([&](Array& out, const Context& where) { poisson(f, out, options, where); });
  }
}

TEST_P(EveryKernel, OfAggregation) {
  for (const Shape& shape : {Shape{20, 70}, Shape{5, 9, 30}}) {
    const Array f = random(shape, DType::float64);
    Array permittivity = random(shape, DType::float64, 0, 1);
    auto* values = static_cast<double*>(permittivity.view().data);
    for (Index i = 0; i < permittivity.view().size(); ++i) values[i] = values[i] < 0.4 ? 0 : values[i];
    const PoissonOptions options{.boundary = {Neumann()},
                                 .permittivity = permittivity,
                                 .tol = 0,
                                 .max_iterations = 2,
                                 .initial = f,
                                 .remove_mean = true};
    check([&](Array& out, const Context& where) { poisson(f, out, options, where); });
    check([&](Array& out, const Context& where) { electric_field(f, out, options, where); });
  }
}

// A plane gets the strip kernel from 500,000 points on.
TEST_P(EveryKernel, OfLargePoissonPlanes) {
  const auto check_method = [&](DType dtype, PoissonMethod method, int steps) {
    const Array f = random({708, 708}, dtype);
    check([&](Array& out, const Context& where) {
      poisson(f, out, {.method = method, .tol = 0, .max_iterations = steps}, where);
    });
  };
  check_method(DType::float32, PoissonMethod::jacobi, 12);
  check_method(DType::float64, PoissonMethod::jacobi, 2);
  check_method(DType::float32, PoissonMethod::multigrid, 1);
}

TEST_P(EveryKernel, OfLocalExpansionsAndBlockSteps) {
  for (const DType dtype : {DType::float32, DType::float64}) {
    const Array positions = random({1200, 3}, dtype);
    const Array targets = random({70, 3}, dtype, 3, 4);
    const Array masses = random({1200}, dtype, 0, 1);
    check([&](Array& out, const Context& where) {
      gravity(positions, masses, out, {.targets = targets, .method = GravityMethod::tree}, where);
    });
  }
  const Model model = plummer_sphere(140);
  check([&](Array& out, const Context& where) {
    Simulation simulation(model.positions, model.velocities, model.masses, {.softening = 0.01}, where);
    simulation.run({.steps = 5}, where);
    simulation.positions(out, where);
  });
}

TEST_P(EveryKernel, OfGravity) {
  for (const Index count : {300, 2048}) {
    const Array positions = random({count, 3}, DType::float32);
    const Array masses = random({count}, DType::float32, 0, 1);
    const auto method = count == 300 ? GravityMethod::tree : GravityMethod::direct;
    check([&](Array& out, const Context& where) {
      gravity(positions, masses, out, {.softening = masses, .method = method}, where);
    });
  }
  const Model model = plummer_sphere(140);
  check([&](Array& out, const Context& where) { gravity(model.positions, model.masses, out, {}, where); });
  check([&](Array& out, const Context& where) {
    Simulation simulation(model.positions, model.velocities, model.masses, {}, where);
    simulation.run({.steps = 1}, where);
    simulation.positions(out, where);
  });
}

TEST_P(EveryKernel, OfFewSourcesOrTargets) {
  for (const auto& [sources, count] : {std::pair<Index, Index>{5, 5000}, {10300, 11}}) {
    const Array positions = random({sources, 3}, DType::float32);
    const Array masses = random({sources}, DType::float32, 1, 2);
    const Array targets = random({count, 3}, DType::float32, 3, 4);
    check([&](Array& out, const Context& where) {
      gravity(positions, masses, out, {.targets = targets}, where);
    });
  }
}

TEST_P(EveryKernel, OfResidentSteps) {
  for (const Index count : {140, 300, 1200, 2048}) {
    const Model model = plummer_sphere(count);
    check([&](Array& out, const Context& where) {
      Simulation simulation(model.positions, model.velocities, model.masses, {}, where);
      simulation.run(2, 0.001, where);
      simulation.positions(out, where);
    });
  }
}

TEST_P(EveryKernel, OfEnsembles) {
  for (const Index bodies : {6, 40}) {
    constexpr Index systems = 7;
    const Array elements = random({systems, bodies - 1, 6}, DType::float64, 0.1, 0.3);
    for (Index i = 0; i < systems * (bodies - 1); ++i) elements.data<double>()[6 * i] += 1 + i % (bodies - 1);
    const double masses[40] = {1, 1e-4, 1e-2, 1e-3};
    const Model model = from_elements(elements, {masses, {bodies}});
    for (const Integrator integrator : {Integrator::wisdom_holman, Integrator::leapfrog, Integrator::radau}) {
      check([&](Array& out, const Context& where) {
        Simulation simulation(model.positions, model.velocities, {masses, {bodies}},
                              {.integrator = integrator, .radii = 0.01}, where);
        simulation.run(
            {.steps = 3, .dt = integrator == Integrator::radau ? std::nullopt : std::optional(0.1)}, where);
        if (integrator != Integrator::leapfrog) simulation.megno(where);
        simulation.positions(out, where);
      });
    }
  }
}

TWINKERN_ON_EVERY_BACKEND(EveryKernel);

}  // namespace
}  // namespace twinkern::test

/// The direct Poisson solver's bits. tests/python/test_poisson_direct.py checks that they are right.
#include "backends.hpp"

namespace twinkern::test {
namespace {

class DirectPoisson : public BackendTest {
 protected:
  void check(const Shape& shape, PoissonOptions options, DType dtype, Layout from, Layout to) {
    options.method = PoissonMethod::direct;
    options.remove_mean = true;
    const Array f = random(shape, dtype, -9, 9);
    Array expected;
    const PoissonReport wanted = poisson(f, expected, options, baseline());
    const ArrayView found = place(shape, expected.view().dtype, to);
    const PoissonReport report = poisson(place(f, from), found, options, context());
    EXPECT_TRUE(same_bits(found, expected)) << testing::PrintToString(shape);
    EXPECT_TRUE(report.converged);
    EXPECT_EQ(report.residual, wanted.residual);
    EXPECT_EQ(report.imbalance, wanted.imbalance);
    EXPECT_EQ(report.error, wanted.error);
  }
};

TEST_P(DirectPoisson, HasTheSameBitsForAnyShapeFacesAndLayout) {
  const DType types[] = {DType::float64, DType::float32, DType::int16};
  for (int trial = 0; trial < 150; ++trial) {
    const int rank = 2 + trial % 2;
    Shape shape;
    PoissonOptions options{.boundary = {}, .grid = engine() % 2 == 0 ? PoissonGrid::node : PoissonGrid::cell};
    for (int axis = 0; axis < rank; ++axis) {
      shape.push_back(2 + static_cast<Index>(engine() % (rank == 2 ? 140 : 30)));
      const bool periodic = engine() % 3 == 0;
      for (int side = 0; side < 2; ++side) {
        const auto value = static_cast<double>(engine() % 2);
        options.boundary.push_back(periodic            ? Periodic()
                                   : engine() % 2 == 0 ? Boundary(value)
                                                       : Neumann(value));
      }
    }
    check(shape, options, types[trial % 3], layouts[engine() % 4], layouts[engine() % 4]);
  }
}

// A Robin face leaves the long axis to the transform. The longest lines fit in no GPU's shared memory.
TEST_P(DirectPoisson, HasTheSameBitsOnLongLines) {
  for (const Index length : {1021, 2048, 4099, 97 * 101, 20000}) {
    const PoissonOptions options{.boundary = {Robin(1, 1), 0.0, Periodic(), Periodic()}};
    check({19, length}, options, DType::float64, Layout::c_order, Layout::c_order);
  }
  check({3, 1500, 20}, {.boundary = {Robin(1, 1), 0.0, 0.0, 1.0, Neumann(), 0.0}}, DType::float32,
        Layout::c_order, Layout::c_order);
}

TEST_P(DirectPoisson, HasTheSameBitsWithOpenFaces) {
  for (const Shape& shape : {Shape{31, 50}, Shape{9, 14, 21}})
    check(shape, {.boundary = {Open()}}, DType::float64, Layout::c_order, Layout::fortran_order);
  check({9, 14, 21}, {.boundary = {Open(), Open(), 0.0, Neumann(), Open(), Open()}}, DType::float32,
        Layout::unaligned, Layout::c_order);
}

TEST_P(DirectPoisson, GivesEachSourceOfABatchItsOwnBits) {
  const PoissonOptions options{.boundary = {Periodic(), Periodic(), 1.0, Neumann()}};
  const Array f = random({70, 18, 25}, DType::float64);
  const ArrayView found = place(f.view().shape, DType::float64);
  EXPECT_TRUE(PoissonSolver({18, 25}, options, context()).solve(place(f), found, {}, context()).converged);
  const std::vector<double> all = to_host<double>(found);
  for (const Index item : {0, 33, 69}) {
    Array alone;
    poisson({static_cast<const double*>(f.view().data) + item * 450, {18, 25}}, alone, options, baseline());
    EXPECT_TRUE(same_bits({all.data() + item * 450, {18, 25}}, alone));
  }
}

TWINKERN_ON_EVERY_BACKEND(DirectPoisson);

}  // namespace
}  // namespace twinkern::test

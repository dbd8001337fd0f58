/// Each function of `infer` beside its call.
#include "backends.hpp"

namespace twinkern::test {
namespace {

ConstArrayView without_data(const ConstArrayView& view) {
  return ArraySpec{view.shape, view.dtype, view.strides}.view();
}

std::string text_of(const ArraySpec& spec) {
  return name(spec.dtype) + testing::PrintToString(spec.shape) + testing::PrintToString(spec.strides);
}

template <class F>
std::string result_or_error(const F& f) {
  try {
    return text_of(f());
  } catch (const Error& error) {
    return error.what();
  }
}

class Infer : public BackendTest {
 protected:
  /// For inputs of many shapes, both must give one result or one message.
  template <class Predict, class Call>
  void check(const Predict& predict, const Call& call) {
    int results = 0;
    int errors = 0;
    for (const Shape& shape :
         {Shape{}, Shape{3}, Shape{4, 0}, Shape{5, 3}, Shape{4, 1, 3}, Shape{3, 4, 2, 2}}) {
      for (const DType dtype : {DType::uint8, DType::int32, DType::float32, DType::complex128}) {
        for (const Layout layout : {Layout::c_order, Layout::fortran_order}) {
          const ArrayView x = place(random(shape, dtype, 1, 100), layout);
          const std::string called = result_or_error([&] {
            ArraySpec asked;
            Array out;
            call(x, Output([&](const Shape& extents, DType type, const Shape& strides) {
                   asked = {extents, type, strides};
                   out = Array(extents, type, memory(), {}, strides);
                   return out.view();
                 }));
            ++results;
            --errors;
            return asked;
          });
          ++errors;
          EXPECT_EQ(result_or_error([&] { return predict(without_data(x)); }), called);
        }
      }
    }
    EXPECT_GT(results, 0);
    EXPECT_GT(errors, 0);
  }
};

#define CHECK_INFER(function, ...)                                                \
  check([&](const ConstArrayView& x) { return infer::function(x, __VA_ARGS__); }, \
        [&](const ConstArrayView& x, const Output& out) { function(x, out, __VA_ARGS__, context()); })

TEST_P(Infer, OfRows) {
  CHECK_INFER(sum, {});
  CHECK_INFER(mean, {1});
  CHECK_INFER(var, {0});
  CHECK_INFER(stddev, {-2});
  CHECK_INFER(min, {});
  CHECK_INFER(max, {1});
  CHECK_INFER(remove_dc, {1});
  CHECK_INFER(detrend, {.break_points = {3}});
}

TEST_P(Infer, OfTheOtherJobs) {
  const Array vector = random({3}, DType::float32);
  const Array masses = random({5}, DType::float32, 0, 1);
  const Array footprint = random({3, 3}, DType::uint8, 1, 2);
  CHECK_INFER(direction_bins, 12);
  CHECK_INFER(poisson, {.grid = PoissonGrid::cell});
  CHECK_INFER(electric_field, {});
  check([&](const ConstArrayView& a) { return infer::gemv(a, without_data(vector)); },
        [&](const ConstArrayView& a, const Output& out) { gemv(a, vector, out, {}, context()); });
  check([&](const ConstArrayView& x) { return infer::local_entropy(x, without_data(footprint)); },
        [&](const ConstArrayView& x, const Output& out) {
          local_entropy(x, ConstArrayView(footprint), out, {}, context());
        });
  check([&](const ConstArrayView& x) { return infer::local_mutual_information(x, x, 3); },
        [&](const ConstArrayView& x, const Output& out) {
          local_mutual_information(x, x, 3, out, {}, context());
        });
  check([&](const ConstArrayView& x) { return infer::gravity(x, without_data(masses)).accelerations; },
        [&](const ConstArrayView& x, const Output& out) { gravity(x, masses, out, {}, context()); });
}

TEST_P(Infer, ACallRefusesAViewWithoutData) {
  const Array real = random({4, 4}, DType::float32);
  const ConstArrayView x = without_data(real);
  Array out;
  EXPECT_TRUE(fails(Error::Kind::value, "no data", [&] { mean(x, out, {}, context()); }));
  EXPECT_TRUE(fails(Error::Kind::value, "no data", [&] { gemv(real, real, out, {1, 1, x}, context()); }));
  EXPECT_TRUE(
      fails(Error::Kind::value, "no data", [&] { local_entropy(real, 3, out, {.mask = x}, context()); }));
  EXPECT_TRUE(fails(Error::Kind::value, "no data", [&] { poisson(x, out, {}, context()); }));
}

TWINKERN_ON_EVERY_BACKEND(Infer);

TEST(Shapes, BehaveAsVectorsOnEitherSideOfTheInlineLength) {
  std::mt19937 engine(1);
  Shape shape;
  std::vector<Index> expected;
  for (Index step = 0; step < 2000; ++step) {
    const auto at = static_cast<std::ptrdiff_t>(engine() % (expected.size() + 1));
    if (engine() % 14 >= expected.size()) {
      shape.insert(shape.begin() + at, step);
      expected.insert(expected.begin() + at, step);
    } else if (at < std::ssize(expected)) {
      shape.erase(shape.begin() + at);
      expected.erase(expected.begin() + at);
    }
    Shape copied = shape;
    Shape moved = std::move(copied);
    shape = step % 3 == 0 ? Shape(expected) : moved;
    ASSERT_EQ(static_cast<std::vector<Index>>(moved), expected);
  }
}

}  // namespace
}  // namespace twinkern::test

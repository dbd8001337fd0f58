#include "backends.hpp"

namespace twinkern::test {
namespace {

/// The documented order of summation, with nothing done for speed.
float ordered_dot(const float* a, const float* x, Index length) {
  std::vector<float> strands((length + 1023) / 1024 * 128);
  for (Index i = 0; i < length; ++i) {
    float& strand = strands[i / 1024 * 128 + i % 128];
    strand = std::fma(a[i], x[i], strand);
  }
  for (std::size_t step = 1; step < strands.size(); step *= 2) {
    for (std::size_t i = 0; i + step < strands.size(); i += 2 * step) strands[i] += strands[i + step];
  }
  return strands[0];
}

class Gemv : public BackendTest {};

TEST_P(Gemv, FollowsTheDocumentedOrderInEveryLayout) {
  const Shape shapes[] = {{1, 1},     {2100, 5},  {70, 128},   {700, 800},
                          {33, 1025}, {12, 9000}, {11, 33000}, {2, 600000}};
  for (const Shape& shape : shapes) {
    const Array a = random(shape, DType::float32);
    const Array x = random({shape[1]}, DType::float32);
    std::vector<float> expected(shape[0]);
    for (Index row = 0; row < shape[0]; ++row)
      expected[row] = ordered_dot(a.data<float>() + row * shape[1], x.data<float>(), shape[1]);
    for (const Layout layout : layouts) {
      const ArrayView y = place({shape[0]}, DType::float32, layout);
      gemv(place(a, layout), place(x, layout), y, {}, context());
      EXPECT_TRUE(same_bits(y, {expected.data(), y.shape}))
          << testing::PrintToString(shape) << " in layout " << static_cast<int>(layout);
    }
  }
}

TEST_P(Gemv, SeveralVectorsGetTheBitsThatEachGetsAlone) {
  for (const DType dtype : {DType::float32, DType::float64, DType::complex64, DType::complex128}) {
    for (const Shape& shape : {Shape{3, 5}, Shape{700, 67}, Shape{301, 300}, Shape{21, 9001}}) {
      constexpr Index count = 7;
      const Array a = random(shape, dtype);
      const Array x = random({count, shape[1]}, dtype);
      const Array expected({count, shape[0]}, dtype);
      const auto row = [](ArrayView view, Index number) {
        return ArrayView(static_cast<char*>(view.data) + number * view.strides[0] * size_of(view.dtype),
                         view.dtype, {view.shape[1]}, {1}, Memory::host);
      };
      for (Index i = 0; i < count; ++i) gemv(a, row(x.view(), i), row(expected.view(), i), {}, baseline());
      for (const Layout layout : layouts) {
        Array found;
        gemv(place(a, layout), place(x), found, {}, context());
        EXPECT_TRUE(same_bits(found, expected)) << name(dtype) << testing::PrintToString(shape);
      }
    }
  }
}

TEST_P(Gemv, SparseRowsAndColumnsMatchTheDenseMatrix) {
  constexpr int size = 150;
  std::vector<double> dense(size * size);
  std::vector<double> values;
  std::vector<int> columns;
  std::vector<int> starts{0};
  for (int i = 0; i < size; ++i) {
    for (int j = i - 1; j >= 0; --j) {
      values.push_back(dense[i * size + j] = (i + 3 * j) % 7);
      columns.push_back(j);
    }
    starts.push_back(static_cast<int>(values.size()));
  }
  const ConstArrayView matrix(dense.data(), {size, size});
  const Array x = random({2, size}, DType::int32, -9, 9);
  const auto sparse = [&] {
    return SparseMatrix(size, size, place({values.data(), {starts.back()}}, Layout::reversed_with_gaps),
                        place({columns.data(), {starts.back()}}), place({starts.data(), {size + 1}}));
  };
  Array found;
  Array expected;
  for (const bool transposed : {false, true}) {
    gemv(transposed ? sparse().transposed() : sparse(), place(x), found, {}, context());
    gemv(transposed ? matrix.transposed() : matrix, x, expected, {}, baseline());
    EXPECT_TRUE(same_bits(found, expected));
    const SparseOperator prepared(sparse(), context());
    gemv(transposed ? prepared.transposed() : prepared, place(x), found, {}, context());
    EXPECT_TRUE(same_bits(found, expected));
  }
  columns[99] = size;
  EXPECT_TRUE(fails(Error::Kind::value, "indices have 150 at 99",
                    [&] { const SparseOperator refused(sparse(), context()); }));
  EXPECT_TRUE(fails(Error::Kind::value, "indices have 150 at 99",
                    [&] { gemv(sparse(), x, found.view(), {}, context()); }));
  EXPECT_TRUE(same_bits(found, expected));
}

TEST_P(Gemv, EveryTypeScaledAndBatched) {
  const std::pair<DType, double> types[] = {{DType::float16, 1e-3},   {DType::bfloat16, 8e-3},
                                            {DType::float32, 1e-6},   {DType::float64, 2e-15},
                                            {DType::complex64, 2e-6}, {DType::complex128, 4e-15}};
  for (const auto& [dtype, tolerance] : types) {
    for (const Index n : {7, 300, 2500}) {
      constexpr Index batch = 3;
      constexpr Index m = 20;
      const Array a = random({batch, m, n}, dtype);
      const Array x = random({batch, n}, dtype);
      const Array y = random({m}, dtype);
      const std::complex<double> alpha(0.5, dtype >= DType::complex64 ? -2 : 0);
      Array expected;
      gemv(a, x, expected, {alpha, -3, y, true}, baseline());

      const auto as = numbers_of(a);
      const auto xs = numbers_of(x);
      const auto ys = numbers_of(y);
      const auto results = numbers_of(expected);
      using Exact = std::complex<long double>;
      for (Index row = 0; row < batch * m; ++row) {
        Exact exact = -3.0L * Exact(ys[row % m]);
        long double size = std::abs(exact);
        for (Index j = 0; j < n; ++j) {
          const Exact term = Exact(alpha) * std::conj(Exact(as[row * n + j])) * Exact(xs[row / m * n + j]);
          exact += term;
          size += std::abs(term);
        }
        ASSERT_LE(std::abs(Exact(results[row]) - exact), tolerance * size) << name(dtype) << ", n = " << n;
      }

      ArrayView by_columns = place({batch, n, m}, dtype);
      by_columns.shape = {batch, m, n};
      by_columns.strides = {m * n, 1, m};
      copy(a, by_columns);
      for (const ArrayView& matrix :
           {by_columns, place(a), place(a, Layout::fortran_order), place(a, Layout::unaligned)}) {
        Array found;
        gemv(matrix, place(x), found, {alpha, -3, place(y), true}, context());
        EXPECT_TRUE(same_bits(found, expected)) << name(dtype) << ", n = " << n;
      }
    }
  }
}

TEST_P(Gemv, ZeroFactorsHideNan) {
  const float nans[] = {NAN, NAN, NAN, NAN};
  const float identity[] = {1, 0, 0, 1};
  const float values[] = {-0.0F, 2};
  const ArrayView y = place({nans, {2}});
  gemv(place({identity, {2, 2}}), place({values, {2}}), y, {.beta = 0, .y = y}, context());
  EXPECT_EQ(to_host<float>(y), (std::vector<float>{0, 2}));
  copy({values, {2}}, y);
  gemv(place({nans, {2, 2}}), place({nans, {2}}), y, {0, 1, y}, context());
  EXPECT_TRUE(same_bits(y, {values, {2}}));
}

TWINKERN_ON_EVERY_BACKEND(Gemv);

}  // namespace
}  // namespace twinkern::test

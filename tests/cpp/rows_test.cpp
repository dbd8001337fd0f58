#include <limits>

#include "backends.hpp"

namespace twinkern::test {
namespace {

using Exact = std::complex<long double>;
using Function = std::function<void(const ConstArrayView&, const Output&, int, bool, const Context&)>;

template <auto Reduce>
void reduction(const ConstArrayView& x, const Output& out, int axis, bool skipna, const Context& context) {
  Reduce(x, out, {axis, skipna}, context);
}

template <Trend Type>
void removal(const ConstArrayView& x, const Output& out, int axis, bool skipna, const Context& context) {
  detrend(x, out, {.axis = axis, .type = Type, .skipna = skipna}, context);
}

const std::pair<std::string, Function> functions[] = {
    {"sum", reduction<sum>},           {"mean", reduction<mean>}, {"var", reduction<var>},
    {"min", reduction<min>},           {"max", reduction<max>},   {"constant", removal<Trend::constant>},
    {"linear", removal<Trend::linear>}};

/// What a function gives for one row, by plain loops in extended precision. NaN is left out.
std::vector<Exact> plainly(const std::string& function, std::vector<Exact> row) {
  long double count = 0;
  long double middle = 0;
  Exact total;
  Exact least(INFINITY);
  Exact greatest(-INFINITY);
  const auto each = [&](const auto& visit) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      if (!std::isnan(row[i].real())) visit(static_cast<long double>(i), row[i]);
    }
  };
  const auto ordered = [](Exact z) { return std::pair(z.real(), z.imag()); };
  each([&](long double i, Exact x) {
    ++count;
    middle += i;
    total += x;
    if (ordered(x) < ordered(least)) least = x;
    if (ordered(x) > ordered(greatest)) greatest = x;
  });
  middle /= count;
  const Exact average = total / count;
  long double squares = 0;
  long double spread = 0;
  Exact moment;
  each([&](long double i, Exact x) {
    squares += std::norm(x - average);
    spread += (i - middle) * (i - middle);
    moment += (x - average) * (i - middle);
  });
  if (function == "sum") return {total};
  if (function == "mean") return {average};
  if (function == "var") return {squares / count};
  if (function == "min" || function == "max")
    return {count == 0 ? Exact(NAN) : function == "min" ? least : greatest};
  const Exact slope = function == "linear" && spread > 0 ? moment / spread : 0;
  each([&](long double i, Exact& x) { x -= average + slope * (i - middle); });
  return row;
}

class Rows : public BackendTest {
 protected:
  /// Checks the rows of a matrix, stored as they are and transposed, against plain loops and against the
  /// baseline.
  void check(const Array& x, Layout layout, bool skipna = false) {
    const Shape& shape = x.view().shape;
    const ArrayView along = place(x, layout);
    const ArrayView across = place(x.view().transposed(), layout).transposed();
    const auto values = numbers_of(x);
    for (const auto& [label, function] : functions) {
      SCOPED_TRACE(label + " of " + name(x.view().dtype) + " " + testing::PrintToString(shape) +
                   " in layout " + std::to_string(static_cast<int>(layout)));
      Array expected;
      function(x, expected, 1, skipna, baseline());
      for (const ArrayView& view : {along, across}) {
        Array found;
        function(view, found, 1, skipna, context());
        ASSERT_TRUE(same_bits(found, expected)) << (view.data == along.data ? "along" : "across");
      }
      const DType dtype = expected.view().dtype;
      const double unit = dtype == DType::float32 || dtype == DType::complex64 ? 0x1p-23 : 0x1p-50;
      const auto results = numbers_of(expected);
      for (Index row = 0; row < shape[0]; row += 1 + shape[0] / 8) {
        const auto exact =
            plainly(label, {values.begin() + row * shape[1], values.begin() + (row + 1) * shape[1]});
        for (std::size_t i = 0; i < exact.size(); ++i) {
          const Exact result(results[row * exact.size() + i]);
          if (std::isnan(exact[i].real()) && std::isnan(result.real())) continue;
          ASSERT_LE(std::abs(result - exact[i]), unit * std::abs(exact[i]) + 1e-13)
              << "row " << row << ", element " << i;
        }
      }
    }
  }
};

TEST_P(Rows, PolynomialsAndMovingMeansHaveTheSameBitsInEveryLayout) {
  for (const DType dtype : {DType::uint8, DType::float32, DType::complex128}) {
    for (const Shape& shape : {Shape{5, 1}, Shape{130, 19}, Shape{40000, 2}}) {
      const Array x = random(shape, dtype, 0, 100);
      const Array times = random({shape[0]}, DType::float32);
      const auto check = [&](const auto& call) {
        Array expected;
        call(x, expected, baseline());
        for (const Layout layout : layouts) {
          const ArrayView found = place(shape, expected.view().dtype, layout);
          call(place(x, layout), found, context());
          EXPECT_TRUE(same_bits(found, expected)) << name(dtype) << testing::PrintToString(shape);
        }
      };
      for (const bool skipna : {false, true}) {
        check([&](const ConstArrayView& in, const Output& out, const Context& where) {
          detrend(in, out, {.axis = 0, .skipna = skipna, .order = 4, .times = times}, where);
        });
        check([&](const ConstArrayView& in, const Output& out, const Context& where) {
          remove_dc(in, out, {.axis = 0, .skipna = skipna, .window = 6}, where);
        });
      }
    }
  }
}

TEST_P(Rows, EveryShapeAndLayout) {
  const Shape shapes[] = {{1, 1},    {1030, 3}, {300, 16},  {6, 128},   {37, 129}, {20, 1000},
                          {9, 1024}, {5, 4099}, {2, 16384}, {3, 20000}, {1, 70001}};
  for (const Shape& shape : shapes) {
    for (const Layout layout : {Layout::c_order, Layout::unaligned, Layout::reversed_with_gaps}) {
      check(random(shape, DType::float32, 1, 3), layout);
    }
  }
}

TEST_P(Rows, VeryLongRows) {
  for (const Shape& shape : {Shape{1, 150000}, Shape{1, 262144}, Shape{4, 300000}})
    check(random(shape, DType::float32, 1, 3), Layout::c_order);
}

TEST_P(Rows, EveryType) {
  for (int type = 0; type <= static_cast<int>(DType::complex128); ++type) {
    const auto dtype = static_cast<DType>(type);
    const double low = std::string(name(dtype)).starts_with("int") ? -60 : 0;
    for (const Shape& shape : {Shape{12, 20}, Shape{8, 1500}, Shape{3, 17001}}) {
      check(random(shape, dtype, low, dtype == DType::boolean ? 2 : 100), Layout::c_order);
    }
  }
}

TEST_P(Rows, SkipsNan) {
  for (const DType dtype : {DType::float16, DType::float32, DType::float64, DType::complex128}) {
    for (const Shape& shape : {Shape{40, 3}, Shape{4, 2100}, Shape{2, 20000}}) {
      const Array x = random(shape, dtype, 1, 3);
      const double nan = NAN;
      for (Index i = 0; i < x.view().size(); i += 1 + static_cast<Index>(engine() % 5)) {
        copy({&nan, Shape{}},
             {static_cast<char*>(x.view().data) + i * size_of(dtype), dtype, {}, {}, Memory::host});
      }
      check(x, Layout::c_order, true);
    }
  }
}

TEST_P(Rows, EveryAxisOfFiveInPlace) {
  const Array x = random({3, 4, 5, 6, 7}, DType::float32);
  for (const Layout layout : layouts) {
    for (int axis = 0; axis < 5; ++axis) {
      Array expected;
      Array expected_means;
      Array means;
      remove_dc(x, expected, {axis}, baseline());
      mean(x, expected_means, {axis}, baseline());
      const ArrayView in_place = place(x, layout);
      remove_dc(in_place, in_place, {.axis = axis, .means = means}, context());
      EXPECT_TRUE(same_bits(in_place, expected));
      EXPECT_TRUE(same_bits(means, expected_means));
    }
  }
}

TEST_P(Rows, LongRowsInPlaceAndIntoAnotherLayout) {
  for (const Shape& shape : {Shape{70, 100}, Shape{5, 3000}, Shape{3, 40000}, Shape{1, 300000}}) {
    const Array x = random(shape, DType::float32);
    Array expected;
    detrend(x, expected, {}, baseline());
    for (const Layout layout : layouts) {
      const ArrayView in = place(x, layout);
      const ArrayView out =
          place(shape, DType::float32, layout == Layout::c_order ? Layout::fortran_order : Layout::c_order);
      detrend(in, out, {}, context());
      detrend(in, in, {}, context());
      EXPECT_TRUE(same_bits(out, expected));
      EXPECT_TRUE(same_bits(in, expected));
    }
  }
}

TEST_P(Rows, IntegerSumsAreExactOrRefused) {
  constexpr Index most = std::numeric_limits<Index>::max();
  const Index fits[] = {most, most, -most, -1};
  const Index overflows[] = {most, 1};
  Array total;
  sum(place({fits, {4}}), total, {}, context());
  EXPECT_EQ(to_host<Index>(total)[0], most - 1);
  EXPECT_TRUE(fails(Error::Kind::value, "overflows int64", [&] {
    sum(place({overflows, {2}}), total, {}, context());
  }));
}

TEST_P(Rows, EmptyRows) {
  const ArrayView x = place({3, 0}, DType::float64);
  Array result;
  sum(x, result, {}, context());
  EXPECT_EQ(to_host<double>(result), std::vector<double>(3));
  mean(x, result, {}, context());
  EXPECT_TRUE(std::isnan(to_host<double>(result)[2]));
  sum(x, result, {0}, context());
  EXPECT_EQ(result.view().shape, Shape{0});
  EXPECT_TRUE(fails(Error::Kind::value, "are empty", [&] { min(x, result, {}, context()); }));
}

TWINKERN_ON_EVERY_BACKEND(Rows);

}  // namespace
}  // namespace twinkern::test

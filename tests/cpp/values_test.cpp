/// Values that every job must read alike: bools of any byte, NaN in a mask, and numbers near overflow.
#include "backends.hpp"

namespace twinkern::test {
namespace {

class UnusualValues : public BackendTest {
 protected:
  /// The bytes as they are, which a copy of bools would not keep.
  ArrayView as_bools(const ConstArrayView& bytes) {
    ArrayView view = place(bytes);
    view.dtype = DType::boolean;
    return view;
  }

  /// `call(bools, out)` must give the same for true bytes of any value as for ones.
  template <class Call>
  void check_bools(const Shape& shape, const Call& call) {
    const Array ones = random(shape, DType::uint8, 0, 2);
    const Array any = random(shape, DType::uint8, 1, 256);
    for (Index i = 0; i < any.view().size(); ++i) any.data<std::uint8_t>()[i] *= ones.data<std::uint8_t>()[i];
    Array expected;
    Array found;
    call(as_bools(ones), expected);
    call(as_bools(any), found);
    EXPECT_TRUE(same_bits(found, expected));
  }
};

TEST_P(UnusualValues, AnyTrueByteIsOneInRows) {
  const std::uint8_t bytes[] = {255, 0, 2, 128};
  Array total;
  sum(as_bools({bytes, {4}}), total, {}, context());
  EXPECT_EQ(to_host<Index>(total)[0], 3);
  for (const Shape& shape : {Shape{50, 2}, Shape{4, 2000}}) {
    for (const int axis : {0, 1}) {
      for (const auto reduce : {sum, mean, var, min, max})
        check_bools(shape, [&](const ArrayView& x, Array& out) { reduce(x, out, {axis}, context()); });
      check_bools(shape, [&](const ArrayView& x, Array& out) { remove_dc(x, out, {axis}, context()); });
      check_bools(shape, [&](const ArrayView& x, Array& out) { detrend(x, out, {axis}, context()); });
    }
  }
}

TEST_P(UnusualValues, AnyTrueByteIsOneInTheOtherJobs) {
  for (const Shape& shape : {Shape{7, 9}, Shape{30, 70}}) {
    const Array other = random(shape, DType::float64, 0, 5);
    const Array weights = random({shape[1]}, DType::float32);
    check_bools(shape, [&](const ArrayView& x, Array& out) { gemv(x, weights, out, {}, context()); });
    for (const Bins& bins : {Bins(), Bins{Bins::Rule::equal, 2, {{0, 1}}}}) {
      check_bools(shape,
                  [&](const ArrayView& x, Array& out) { local_entropy(x, 3, out, {bins}, context()); });
    }
    check_bools(shape, [&](const ArrayView& x, Array& out) {
      local_mutual_information(x, other, 5, out, {.mask = x}, context());
    });
    check_bools(shape, [&](const ArrayView& x, Array& out) { poisson(x, out, {}, context()); });
    for (const DType dtype : {DType::boolean, DType::float32}) {
      check_bools(shape, [&](const ArrayView& x, Array& out) {
        out = Array(shape, dtype);
        copy(x, out.view(), context());
      });
    }
  }
  const Array positions = random({40, 3}, DType::float64);
  check_bools({40}, [&](const ArrayView& m, Array& out) { gravity(positions, m, out, {}, context()); });
}

TEST_P(UnusualValues, NanInAMaskIsOutside) {
  const Array image = random({20, 30}, DType::uint8, 0, 6);
  const auto check = [&](const Shape& shape, const auto& call) {
    const Array with_zeros = random(shape, DType::float32);
    const Array with_nans(shape, DType::float32);
    for (Index i = 0; i < with_zeros.view().size(); ++i) {
      float& value = with_zeros.data<float>()[i];
      with_nans.data<float>()[i] = value > 0 ? NAN : -0.5F;
      value = value > 0 ? 0 : -0.5F;
    }
    EXPECT_EQ(call(place(with_nans)), call(place(with_zeros)));
  };
  Array map;
  check({20, 30}, [&](const ArrayView& mask) {
    local_entropy(image, 5, map, {.mask = mask}, context());
    return to_host<float>(map);
  });
  check({5, 5}, [&](const ConstArrayView& footprint) {
    local_entropy(image, footprint, map, {}, context());
    return to_host<float>(map);
  });
  check({20, 30}, [&](const ArrayView& region) { return enclosed_charge(image, region, {}, context()); });
}

TEST_P(UnusualValues, TheMeanOfOneHugeSample) {
  std::vector<double> x(10000);
  x[0] = 1e305;
  Array result;
  mean(place({x.data(), {10000}}), result, {}, context());
  EXPECT_EQ(to_host<double>(result)[0], 1e305 / 10000);
}

TEST_P(UnusualValues, ResultsScaleWithSamplesUpToOverflow) {
  using Call = std::function<void(const ArrayView&, Array&, bool)>;
  const auto reduction = [](auto reduce) -> Call {
    return [=](const ArrayView& x, Array& out, bool skipna) { reduce(x, out, {1, skipna}, context()); };
  };
  const auto in_place = [](Trend type) -> Call {
    return [=](const ArrayView& x, Array& out, bool skipna) {
      detrend(x, x, {.type = type, .skipna = skipna}, context());
      out = Array(x.shape, x.dtype);
      copy(x, out.view());
    };
  };
  // Each with the power of two that the samples are multiplied by, and that of the results.
  const std::tuple<Call, int, int> cases[] = {{reduction(mean), 1022, 1022},
                                              {reduction(stddev), 1022, 1022},
                                              {reduction(var), 511, 1022},
                                              {in_place(Trend::constant), 1022, 1022},
                                              {in_place(Trend::linear), 1022, 1022}};
  for (const DType dtype : {DType::float64, DType::complex128}) {
    for (const Shape& shape : {Shape{9, 40}, Shape{5, 3000}, Shape{2, 70000}}) {
      const Array x = random(shape, dtype);
      const Index numbers_per_row = shape[1] * size_of(dtype) / 8;
      for (const auto& [call, power, result_power] : cases) {
        // The first row stays small.
        const Array large(shape, dtype);
        copy(x, large.view());
        auto* numbers = static_cast<double*>(large.view().data);
        for (Index i = numbers_per_row; i < shape[0] * numbers_per_row; ++i)
          numbers[i] = std::ldexp(numbers[i], power);
        for (const bool skipna : {false, true}) {
          Array small_result;
          Array along;
          Array across;
          call(place(x), small_result, skipna);
          call(place(large), along, skipna);
          call(place(large, Layout::fortran_order), across, skipna);
          ASSERT_TRUE(same_bits(along, across));
          const auto expected = numbers_of(small_result);
          const auto found = numbers_of(along);
          for (std::size_t i = 0; i < found.size(); ++i) {
            const bool small = i < found.size() / shape[0];
            ASSERT_LE(std::abs(found[i] * std::ldexp(1.0, small ? 0 : -result_power) - expected[i]),
                      small ? 0 : 1e-14)
                << "element " << i;
          }
        }
      }
    }
  }
}

TWINKERN_ON_EVERY_BACKEND(UnusualValues);

}  // namespace
}  // namespace twinkern::test

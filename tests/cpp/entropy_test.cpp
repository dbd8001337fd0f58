#include <algorithm>
#include <array>
#include <span>

#include "backends.hpp"

namespace twinkern::test {
namespace {

struct Setting {
  Shape shape, widths;  ///< Of rank 3.
  DType dtype;
  double values;
  Border border = Border::crop;
  bool holes = false, masked = false;
};

template <class Key>
double entropy_of(std::vector<Key> keys) {
  std::sort(keys.begin(), keys.end());
  double entropy = 0;
  for (auto first = keys.begin(); first != keys.end();) {
    const auto last = std::upper_bound(first, keys.end(), *first);
    const double share = static_cast<double>(last - first) / static_cast<double>(keys.size());
    entropy -= share * std::log2(share);
    first = last;
  }
  return entropy;
}

/// The points that a window counts, as offsets in C order.
std::vector<Index> counted(const Setting& setting, Index centre, const std::uint8_t* footprint,
                           const std::uint8_t* mask) {
  const Shape strides = row_major_strides(setting.shape);
  const Shape window_strides = row_major_strides(setting.widths);
  std::vector<Index> points;
  for (Index point = 0; point < window_strides[0] * setting.widths[0]; ++point) {
    bool inside = !setting.holes || footprint[point] != 0;
    Index offset = 0;
    for (int axis = 0; axis < 3; ++axis) {
      const Index extent = setting.shape[axis];
      Index at = centre / strides[axis] % extent + point / window_strides[axis] % setting.widths[axis] -
                 setting.widths[axis] / 2;
      if (setting.border == Border::crop && (at < 0 || at >= extent)) inside = false;
      if (setting.border == Border::wrap) at = (at % extent + extent) % extent;
      while (at < 0 || at >= extent) at = at < 0 ? -1 - at : 2 * extent - 1 - at;
      offset += at * strides[axis];
    }
    if (inside && (!setting.masked || mask[offset] != 0)) points.push_back(offset);
  }
  return points;
}

class Entropy : public BackendTest {
 protected:
  void check(const Setting& setting) {
    SCOPED_TRACE(testing::PrintToString(setting.shape) + " by " + testing::PrintToString(setting.widths) +
                 ", " + name(setting.dtype));
    const Array a = random(setting.shape, setting.dtype, 0, setting.values);
    const Array b = random(setting.shape, setting.dtype, 0, setting.values);
    const Array footprint = random(setting.widths, DType::uint8, 0, 5);
    for (std::uint8_t& point : std::span(footprint.data<std::uint8_t>(), footprint.view().size()))
      point = std::min<std::uint8_t>(point, 1);
    footprint.data<std::uint8_t>()[0] = 1;
    const Array mask = random(setting.shape, DType::uint8, 0, 3);
    const Window window = setting.holes ? Window(ConstArrayView(footprint)) : Window(setting.widths);
    const auto maps = [&](const ConstArrayView& first, const ConstArrayView& second, const Context& where) {
      EntropyOptions options{.bins = Bins::distinct(), .border = setting.border};
      if (setting.masked) options.mask = mask;
      std::array<Array, 5> results;
      local_entropy(first, window, results[0], options, where);
      local_joint_entropy(first, second, window, results[1], options, where);
      local_conditional_entropy(first, second, window, results[2], options, where);
      local_mutual_information(first, second, window, results[3], options, where);
      options.normalized = true;
      local_mutual_information(first, second, window, results[4], options, where);
      return results;
    };
    const auto expected = maps(a, b, baseline());
    const auto found = maps(place(a, layouts[engine() % 4]), place(b, layouts[engine() % 4]), context());
    for (int measure = 0; measure < 5; ++measure)
      ASSERT_TRUE(same_bits(found[measure], expected[measure])) << "measure " << measure;

    const auto as = to_host<double>(a);
    const auto bs = to_host<double>(b);
    for (int sample = 0; sample < 12; ++sample) {
      const Index centre = sample == 0   ? 0
                           : sample == 1 ? a.view().size() - 1
                                         : static_cast<Index>(engine() % a.view().size());
      std::vector<double> firsts;
      std::vector<double> seconds;
      std::vector<std::pair<double, double>> pairs;
      for (const Index point :
           counted(setting, centre, footprint.data<std::uint8_t>(), mask.data<std::uint8_t>())) {
        pairs.emplace_back(firsts.emplace_back(as[point]), seconds.emplace_back(bs[point]));
      }
      const double first = entropy_of(firsts);
      const double second = entropy_of(seconds);
      const double joint = entropy_of(pairs);
      const double mutual = first + second - joint;
      const double exact[] = {first, joint, joint - second, mutual,
                              first + second > 0 ? 2 * mutual / (first + second) : 0};
      for (int measure = 0; measure < 5; ++measure) {
        ASSERT_NEAR(expected[measure].data<float>()[centre], exact[measure], 2e-6)
            << "measure " << measure << " at " << centre;
      }
    }
  }
};

TEST_P(Entropy, AnglesInThirteenCubed) { check({{18, 14, 21}, {13, 13, 13}, DType::int16, 360}); }

TEST_P(Entropy, FewAndManyBins) {
  for (const double values : {1, 3, 40, 256}) check({{1, 37, 70}, {1, 9, 9}, DType::uint8, values});
  check({{5, 6, 37}, {7, 7, 7}, DType::uint8, 30, Border::crop, true, true});
  check({{70, 9, 11}, {5, 5, 5}, DType::uint16, 65536});
  check({{1, 150, 130}, {1, 3, 3}, DType::uint16, 65536});
  check({{1, 100, 110}, {1, 5, 4}, DType::int64, 1e18});
  check({{1, 100, 110}, {1, 4, 7}, DType::float64, 1});
  check({{6, 20, 11}, {3, 3, 3}, DType::float16, 1});
}

TEST_P(Entropy, LargeWindows) {
  check({{4, 5, 20}, {15, 15, 15}, DType::uint8, 9, Border::wrap});
  check({{6, 5, 7}, {35, 35, 35}, DType::uint8, 200, Border::wrap});
  check({{1, 30, 40}, {1, 51, 51}, DType::uint16, 1000});
  check({{9, 10, 11}, {17, 19, 21}, DType::uint8, 50, Border::wrap});
  check({{5, 4, 6}, {27, 27, 27}, DType::uint8, 5, Border::symmetric});
  check({{1, 5, 6}, {1, 301, 301}, DType::uint8, 2, Border::wrap});
  check({{1, 1, 3000}, {1, 1, 2001}, DType::uint16, 700});
}

TEST_P(Entropy, RandomSettings) {
  const auto up_to = [&](Index most) { return 1 + static_cast<Index>(engine() % most); };
  for (int trial = 0; trial < 25; ++trial) {
    check({{up_to(6), up_to(14), up_to(40)},
           {up_to(5), up_to(8), up_to(9)},
           DType::int32,
           std::pow(6, up_to(4)),
           static_cast<Border>(up_to(3) - 1),
           up_to(2) == 1,
           up_to(2) == 1});
  }
}

TEST_P(Entropy, DirectionsHaveTheSameBits) {
  for (const Index components : {2, 3}) {
    const Array vectors = random({30, 41, components}, DType::float32);
    Array expected;
    Array found;
    direction_bins(vectors, expected, 1000, baseline());
    direction_bins(place(vectors, Layout::fortran_order), found, 1000, context());
    EXPECT_TRUE(same_bits(found, expected));
  }
}

TEST_P(Entropy, AutomaticBinsAndWholeMeasuresHaveTheSameBits) {
  for (const DType dtype : {DType::uint8, DType::int16, DType::int64, DType::float32, DType::float64}) {
    const Array a = random({9, 40, 70}, dtype, 0, 250), b = random({9, 40, 70}, dtype, 0, 250);
    const auto placed_a = place(a, Layout::fortran_order), placed_b = place(b, Layout::fortran_order);
    EXPECT_EQ(mutual_information(placed_a, placed_b, {}, context()),
              mutual_information(a, b, {}, baseline()));
    const EntropyOptions distinct{.bins = Bins::distinct()};
    EXPECT_EQ(joint_entropy(placed_a, placed_b, distinct, context()),
              joint_entropy(a, b, distinct, baseline()));
    EXPECT_EQ(mutual_information(a, a, {.normalized = true}, context()), 1);
    Array expected;
    Array found;
    local_mutual_information(a, b, 9, expected, {}, baseline());
    local_mutual_information(placed_a, placed_b, 9, found, {}, context());
    EXPECT_TRUE(same_bits(found, expected));
  }
}

TEST_P(Entropy, TextureMapsHaveTheSameBits) {
  const Array image = random({11, 13, 30}, DType::float32), mask = random({11, 13, 30}, DType::boolean);
  const GlcmOptions options{.mask = mask.view(), .distance = 2};
  Array expected;
  Array found;
  EXPECT_EQ(local_glcm(image, Shape{3, 4, 5}, expected, options, baseline()).count, 32);
  local_glcm(place(image, Layout::fortran_order), Shape{3, 4, 5}, found, options, context());
  EXPECT_TRUE(same_bits(found, expected));
}

TWINKERN_ON_EVERY_BACKEND(Entropy);

}  // namespace
}  // namespace twinkern::test

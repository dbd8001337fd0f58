#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "base/elementary.hpp"
#include "nbody/pair.hpp"

namespace twinkern {
namespace {

TEST(Arithmetic, InverseCubeIsWithinItsBound) {
  double worst = 0;
  double worst_scaled = 0;
  // The error repeats with every factor of four.
  for (auto bits = bit_cast<std::uint32_t>(1.0F); bits < bit_cast<std::uint32_t>(4.0F); ++bits) {
    const double x = bit_cast<float>(bits);
    worst = std::max(
        worst, std::abs(jobs::nbody::inverse_cube<float>(bit_cast<float>(bits)) * x * std::sqrt(x) - 1));
    const double scaled = jobs::nbody::scaled_inverse_cube<float, true>(bit_cast<float>(bits));
    worst_scaled = std::max(worst_scaled,
                            std::abs(scaled * jobs::nbody::cube_factor<float>(true) * x * std::sqrt(x) - 1));
  }
  EXPECT_LT(worst, 2.9e-7);
  EXPECT_LT(worst_scaled, 3.3e-7);

  std::mt19937_64 engine(1);
  for (int i = 0; i < 200000; ++i) {
    const double x = std::uniform_real_distribution<double>(1, 4)(engine);
    ASSERT_LT(
        std::abs(jobs::nbody::inverse_cube<double>(x) * std::pow(static_cast<long double>(x), 1.5L) - 1),
        5e-16);
    const long double scaled = jobs::nbody::scaled_inverse_cube<double, true>(x);
    ASSERT_LT(std::abs(scaled * jobs::nbody::cube_factor<double>(true) *
                           std::pow(static_cast<long double>(x), 1.5L) -
                       1),
              6e-16);
  }
}

TEST(Arithmetic, ElementaryFunctionsMatchTheMathsLibrary) {
  std::mt19937_64 engine(1);
  std::uniform_real_distribution<double> draw(-3, 3);
  for (int i = 0; i < 100000; ++i) {
    const double x = draw(engine);
    const double y = draw(engine);
    const double positive = std::exp(5 * x);
    ASSERT_NEAR(binary_logarithm(positive), std::log2(positive), 1e-15 * std::abs(std::log2(positive)));
    ASSERT_NEAR(turns_of(x, y), std::atan2(y, x) / (2 * pi) + (y < 0 ? 1 : 0), 3e-16);
    ASSERT_NEAR(cosine_of_turns(x), std::cos(2 * pi * x), 4e-15);
  }
  EXPECT_EQ(binary_logarithm(1024), 10);
  EXPECT_EQ(turns_of(-2, -2), 0.625);
}

TEST(Arithmetic, EveryHalfPrecisionValueAndTieRoundsRightly) {
  for (std::uint16_t bits = 0; bits < 0x7c00; ++bits) {
    const float value = unpack(Float16{bits});
    const int exponent = bits >> 10;
    ASSERT_EQ(value, std::ldexp((bits & 1023) + (exponent > 0 ? 1024 : 0), std::max(exponent, 1) - 25));
    ASSERT_EQ(round_to_float16(-value).bits, bits | 0x8000);
    const float tie = value + std::ldexp(0.5F, std::max(exponent, 1) - 25);
    ASSERT_EQ(round_to_float16(tie).bits, bits + bits % 2);
    ASSERT_EQ(round_to_float16(std::nextafter(tie, 0.0F)).bits, bits);
    ASSERT_EQ(round_to_bfloat16(bit_cast<float>(bits << 16 | 0x8000)).bits, bits + bits % 2);
  }
  EXPECT_TRUE(std::isnan(unpack(round_to_float16(NAN))));
  EXPECT_EQ(unpack(round_to_float16(1e9F)), INFINITY);
}

}  // namespace
}  // namespace twinkern

#include "twinkern/electrostatics.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <numbers>

namespace twinkern::electrostatics {
namespace {

Problem coaxial_line() {
  return {.size = {3.2, 3.2},
          .origin = {-1.6, -1.6},
          .epsilon0 = 1,
          .electrodes = {{{{Ball{{0, 0}, 0.45}}}, 1}, {{{Ball{{0, 0}, 1.5}, true}}, 0}}};
}

TEST(Electrostatics, GivesTheCoaxialLineWithinItsEstimate) {
  const double capacitance = 2 * std::numbers::pi / std::log(1.5 / 0.45);
  for (const Options& options : {Options{}, Options{.points = {101, 91}}}) {
    const Result result = solve(coaxial_line(), options);
    EXPECT_NEAR(result.capacitance.value_or(0) / capacitance, 1, 2 * result.error_estimate);
    EXPECT_LT(result.error_estimate, 1e-3);
    EXPECT_NEAR(result.peak_field, 1.845741, 0.01);
    EXPECT_EQ(result.potential.view().shape,
              Shape({std::ssize(result.coordinates[1]), std::ssize(result.coordinates[0])}));
  }
}

TEST(Electrostatics, ChargesBalanceAmongEveryKindOfShape) {
  const std::vector<float> distances = {-1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
  const std::vector<std::uint8_t> mask = {0, 0, 0, 0, 0, 0, 0, 1};
  const Face periodic{Face::Kind::periodic}, open{Face::Kind::open};
  const Problem problem{
      .size = {1, 1, 1},
      .faces = {periodic, periodic, open, open, Face{}, Face{Face::Kind::derivative}},
      .epsilon0 = 1,
      .electrodes = {{{{Cylinder{{0.1, 0.2, 0.3}, {0.9, 0.3, 0.4}, 0.002}}}, 1},
                     {{{Polygon{{{0.2, 0.6}, {0.8, 0.6}, {0.5, 0.9}}, {{0.3, 0.5}}}}}, std::nullopt, 2}},
      .dielectrics = {{{Distance{{distances.data(), {2, 2, 3}}}}, 3},
                      {{Mask{{mask.data(), {2, 2, 2}}}}, 2},
                      {{Ball{{0.95, 0.5, 0.7}, 0.25}}, 9}},
      .charges = {{{0.99, 0.1, 0.9}, 1}}};
  const Result result = solve(problem, {.points = {12, 13, 14}, .tol = 0, .max_iterations = 40});
  EXPECT_NEAR(result.charges[0] + result.charges[1] + result.wall_charges[4], -1, 1e-5);
}

TEST(Electrostatics, RefusesElectrodesThatOverlap) {
  Problem problem = coaxial_line();
  problem.electrodes[0].regions[0].shape = Ball{{1.2, 0}, 0.45};
  EXPECT_THROW(solve(problem), Error);
}

}  // namespace
}  // namespace twinkern::electrostatics

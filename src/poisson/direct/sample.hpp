/// Where a direct solve measures its residual: at points of a few lines, which the grid alone decides.
#pragma once

#include "poisson/direct/checks.hpp"
#include "poisson/direct/separation.hpp"

namespace twinkern::jobs::poisson {

std::vector<SamplePoint> choose_sample(const Separation& problem);

/// For each group of lines, whether it holds one of the points or a neighbour of one.
std::vector<std::uint8_t> groups_round(const Separation& problem, const std::vector<SamplePoint>& points);

}  // namespace twinkern::jobs::poisson

/// Each point's nearest neighbours, from the k-d tree, on the CPU.
#pragma once

#include <array>

#include "nbody/tree/shape.hpp"

namespace twinkern::jobs::nbody {

struct Neighbour {
  double distance_squared = infinity;
  int number = -1;  ///< Negative where there are too few points.
};

/// The nearest first.
using Nearest = std::array<Neighbour, 6>;

/// There is at least one point.
std::vector<Nearest> find_nearest(Executor& executor, const std::vector<Body<double>>& points);

}  // namespace twinkern::jobs::nbody

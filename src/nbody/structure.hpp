/// The radii and binaries of a star cluster.
#pragma once

#include "nbody/measures.hpp"

namespace twinkern::jobs::nbody {

/// The executor is on the CPU. Bodies without mass do not count, and may be NaN.
Structure structure_of(Executor& executor, const HostBodies& bodies, double G,
                       const std::vector<double>& fractions);

}  // namespace twinkern::jobs::nbody

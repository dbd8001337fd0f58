/// Islands: sets of linked points that nothing ties to a prescribed potential, such as sealed pores. Each has
/// a solution only if its sources balance, and is given a mean potential of zero.
#pragma once

#include "poisson/operator/general/stencil.hpp"

namespace twinkern::jobs::poisson {

/// Some consecutive members of one island, which one thread goes through in order.
struct Stretch {
  std::int32_t first, last, island;
};

struct IslandSums {
  double values, magnitudes, volume;
};

/// The islands of a stencil on a device. Their sums have one order on every device.
struct Islands {
  /// Finds them on the host, by union-find.
  Islands(Executor& executor, const GeneralStencil& stencil);
  Islands() = default;

  /// Subtracts from each island's source its excess, in proportion to volume. Returns the greatest excess as
  /// a fraction of the magnitudes of its island's source and inflow.
  double balance(Executor& executor, const GeneralStencil& stencil, const Volumes& volumes,
                 double* source) const;
  void centre(Executor& executor, const GeneralStencil& stencil, const Volumes& volumes, double* u) const;

  Index count = 0, stretch_count = 0, member_count = 0;
  Scratch<std::int32_t> members;        ///< Places in the lattice, island after island.
  Scratch<std::int32_t> first_stretch;  ///< Of each island, and one past the last.
  Scratch<Stretch> stretches;

 private:
  double remove_means(Executor& executor, const GeneralStencil& stencil, const Volumes& volumes,
                      double* values, bool are_integrals) const;
};

/// A bit for the link along each axis, and then one for a sink.
struct MarkLinks {
  GeneralStencil stencil;
  std::uint8_t* marks;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index at) const {
    int mark = stencil.sink.leading[at] > 0 ? 8 : 0;
    TWINKERN_UNROLL
    for (int axis = 0; axis < 3; ++axis)
      mark |= stencil.links[axis].leading != nullptr && stencil.links[axis].leading[at] > 0 ? 1 << axis : 0;
    marks[at] = static_cast<std::uint8_t>(mark);
  }
};

/// Subtracts its island's mean from each value of a stretch, and sums what is left.
struct ShiftStretch {
  Lattice lattice;
  Volumes volumes;
  const double* inflow;
  const std::int32_t* members;
  const Stretch* stretches;
  const IslandSums* of_islands;
  bool are_integrals;  ///< Over the points' volumes, as sources are.
  double* values;
  IslandSums* of_stretches;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index number) const {
    const Stretch stretch = stretches[number];
    const IslandSums whole = of_islands[stretch.island];
    const double mean = whole.volume > 0 ? whole.values / whole.volume : 0;
    const auto pitch = static_cast<std::int32_t>(lattice.pitch);
    const auto rows = static_cast<std::int32_t>(lattice.n[1]);
    IslandSums sums{0, 0, 0};
    for (std::int32_t member = stretch.first; member < stretch.last; ++member) {
      const std::int32_t at = members[member];
      const double volume = volumes(at / pitch / rows, at / pitch % rows, at % pitch);
      const double value = values[at] -= are_integrals ? mean * volume : mean;
      sums = {sums.values + (are_integrals ? value : value * volume),
              sums.magnitudes + abs(value - inflow[at]) + abs(inflow[at]), sums.volume + volume};
    }
    of_stretches[number] = sums;
  }
};

/// Adds up each island's stretches, and finds the greatest imbalance: |sum| over the sum of magnitudes.
struct SumIslands {
  const std::int32_t* first_stretch;
  const IslandSums* of_stretches;
  IslandSums* of_islands;

  TWINKERN_SHARED Maxima<1> operator()(Index /*z*/, Index /*y*/, Index island) const {
    IslandSums sums{0, 0, 0};
    for (std::int32_t i = first_stretch[island]; i < first_stretch[island + 1]; ++i) {
      const IslandSums part = of_stretches[i];
      sums = {sums.values + part.values, sums.magnitudes + part.magnitudes, sums.volume + part.volume};
    }
    of_islands[island] = sums;
    return {{sums.magnitudes > 0 ? abs_key(sums.values / sums.magnitudes) : 0}};
  }
};

}  // namespace twinkern::jobs::poisson

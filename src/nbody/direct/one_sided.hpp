/// Direct summation a target at a time, and the order that both devices do it in.
///
/// Sources come in tiles of 128, each summed in sequence in the bodies' precision. The tiles of a slab of
/// 32,768 sources are dealt to eight lanes, each summed in sequence in float64. The lanes of each slab are
/// then added to the total in turn.
#pragma once

#include "nbody/summation.hpp"

namespace twinkern::jobs::nbody {

constexpr int tile_sources = 128;
constexpr int tile_lanes = 8;
constexpr Index slab_sources = 32768;
/// From so many sources on, each pair is visited once instead. Fewer do not fill a ring of tiles.
constexpr Index least_for_pairs = 2048;

/// The lanes of some slabs, for targets so few that each lane must be a task of its own.
struct LaneSums {
  Index first_slab, slabs, targets;
  Field<double>* sums;  ///< By slab, lane and target.

  TWINKERN_SHARED Index count() const { return slabs * tile_lanes; }
  TWINKERN_SHARED Index first_source(Index lane) const {
    return (first_slab + lane / tile_lanes) * slab_sources + lane % tile_lanes * tile_sources;
  }
};

/// Over the targets.
struct AddLanes {
  LaneSums lanes;
  Field<double>* totals;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index target) const {
    Field<double> total = lanes.first_slab == 0 ? Field<double>{} : totals[target];
    for (Index slab = 0; slab < lanes.slabs; ++slab) {
      TWINKERN_UNROLL
      for (int lane = 0; lane < tile_lanes; ++lane)
        add_field(total, lanes.sums[(slab * tile_lanes + lane) * lanes.targets + target]);
    }
    totals[target] = total;
  }
};

template <class T>
void sum_lanes_on_cpu(Executor& executor, const Summation<T>& sum, const LaneSums& lanes);
template <class T>
void sum_lanes_on_gpu(Executor& executor, const Summation<T>& sum, const LaneSums& lanes);

/// They do nothing if `only_if`, which is on the device, points to zero.
template <class T>
void sum_one_sided_on_cpu(Executor& executor, const Summation<T>& sum, const std::uint64_t* only_if);
template <class T>
void sum_one_sided_on_gpu(Executor& executor, const Summation<T>& sum, const std::uint64_t* only_if);

}  // namespace twinkern::jobs::nbody

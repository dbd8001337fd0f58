/// A warp does one task of direct/pairs.hpp, with its own bodies in registers. A group of visitors lies twice
/// over in shared memory, so that a lane reads on without wrapping, and their sums move round by shuffles.
#include "exec/executor.hpp"
#include "gpu/launch.cuh"
#include "nbody/direct/pairs.hpp"

namespace twinkern::jobs::nbody {
namespace {

using namespace gpu;

/// `limbs` points to a body's first.
template <bool Full, class T>
__device__ __forceinline__ void merge(const Ring<T>& ring, std::uint64_t* limbs, const Field<T>& field) {
  const T components[4] = {field.x, field.y, field.z, field.potential};
  bool fits = true;
#pragma unroll
  for (int component = 0; component < (Full ? 4 : 3); ++component) {
    double value = components[component];
    fits &= Wide<T>::holds(value, component);
    // Adding a zero is quicker than a branch round it.
#pragma unroll
    for (int limb = Wide<T>::limbs - 1; limb >= 0; --limb)
      add_atomically(limbs + (component * Wide<T>::limbs + limb) * ring_tile,
                     Wide<T>::take(value, component, limb));
  }
  if (!fits) *ring.unfit() = 1;
}

// Twenty ran 1.04 times as fast as sixteen, and 24 spill (H200, float32).
template <class T, bool Full>
constexpr int resident_warps = sizeof(T) == 8 ? 8 : (Full ? 16 : 20);

template <class T, bool Full, bool Exact>
__global__ void __launch_bounds__(warp_size, resident_warps<T, Full>)
    pairs_kernel(Index first_block, const __grid_constant__ Ring<T> ring) {
  __shared__ Body<T> visitors[2 * ring_lanes];
  __shared__ T visitor_softening_terms[2 * ring_lanes];
  const RingTask task = ring.task(first_block + blockIdx.x);
  const int lane = thread_index();
  const T common_softening = ring.sum.common_softening();
  Body<T> own[bodies_per_lane];
  T softening_terms[bodies_per_lane];
  Field<T> fields[bodies_per_lane] = {};
#pragma unroll
  for (int r = 0; r < bodies_per_lane; ++r) {
    own[r] = ring.body(task.tile * ring_tile + r * ring_lanes + lane);
    if constexpr (Full)
      softening_terms[r] = ring.softening_term(task.tile * ring_tile + r * ring_lanes + lane);
  }

  const auto limbs_of = [&](Index tile, int place) {
    return ring.limbs + tile * ((Full ? 4 : 3) * Wide<T>::limbs * ring_tile) + place;
  };
  const auto groups = static_cast<int>(task.last - task.first) * bodies_per_lane;
#pragma unroll 1
  for (int number = 0; number < groups; ++number) {
    const Index unwrapped = task.first + number / bodies_per_lane;
    const Index tile = unwrapped < ring.tiles ? unwrapped : unwrapped - ring.tiles;
    const int group = number % bodies_per_lane;
    const int place = group * ring_lanes + lane;
    __syncwarp();
    visitors[lane] = visitors[lane + ring_lanes] = ring.body(tile * ring_tile + place);
    if constexpr (Full)
      visitor_softening_terms[lane] = visitor_softening_terms[lane + ring_lanes] =
          ring.softening_term(tile * ring_tile + place);
    __syncwarp();

    Field<T> visiting{};
    const auto meet = [&](int turn, auto at_home) {
      const Body<T> visitor = visitors[lane + turn];
#pragma unroll
      for (int r = 0; r < bodies_per_lane; ++r) {
        const Separation<T> apart(
            own[r], visitor,
            Full ? softening_terms[r] + visitor_softening_terms[lane + turn] : common_softening);
        const T cube = at_home && turn == 0 && r == group ? 0 : scaled_inverse_cube<T, Exact>(apart.squared);
        if constexpr (!at_home) apart.template pull_second<Full>(visiting, own[r].mass * cube);
        apart.template pull_first<Full>(fields[r], visitor.mass * cube);
      }
    };
    if (tile == task.tile) {
#pragma unroll 1
      for (int turn = 0; turn < ring_lanes; ++turn) meet(turn, std::true_type{});
      continue;
    }
    // The registers' read ports set the pace. Of the orders of the work and the unrollings tried, these
    // contend least for them, by 1 to 2% (H200).
#pragma unroll 2
    for (int turn = 0; turn < ring_lanes; ++turn) {
      meet(turn, std::false_type{});
      visiting = {shuffle(visiting.x, lane + 1), shuffle(visiting.y, lane + 1), shuffle(visiting.z, lane + 1),
                  Full ? shuffle(visiting.potential, lane + 1) : 0};
    }
    merge<Full>(ring, limbs_of(tile, place), visiting);
  }
#pragma unroll
  for (int r = 0; r < bodies_per_lane; ++r)
    merge<Full>(ring, limbs_of(task.tile, r * ring_lanes + lane), fields[r]);
}

}  // namespace

template <class T>
void sum_pairs_on_gpu(Executor& executor, const Ring<T>& ring) {
  const double cycles =
      arithmetic_cycles<T>(executor.gpu().properties(), 18.0 * ring.span * ring_tile * ring_tile);
  with_variant(ring.sum, [&](auto full, auto exact) {
    launch(executor.gpu(), pairs_kernel<T, full, exact>,
           {.blocks = ring.tasks(), .threads = warp_size, .cost = {0, cycles}, .side_by_side = 4}, ring);
  });
}

template void sum_pairs_on_gpu(Executor&, const Ring<float>&);
template void sum_pairs_on_gpu(Executor&, const Ring<double>&);

}  // namespace twinkern::jobs::nbody

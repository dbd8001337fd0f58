/// A warp does one task of direct/pairs.hpp, with its own bodies in registers. A group of visitors lies twice
/// over in shared memory, so that a lane reads on without wrapping, and their sums move round by shuffles.
#include "gpu/launch.cuh"
#include "nbody/direct/pairs.hpp"

namespace twinkern::jobs::nbody {
namespace {

using namespace gpu;

template <bool Full, bool Always, class T>
__device__ __forceinline__ void merge(const Ring<T>& ring, Index tile, int place, const Field<T>& field) {
  const T components[4] = {field.x, field.y, field.z, field.potential};
  std::uint64_t* limbs = ring.limbs + ring.limb_at(tile, 0, 0) + place;
  bool fits = true;
#pragma unroll
  for (int component = 0; component < (Full ? 4 : 3); ++component) {
    double quanta = components[component] * Wide<T>::per_quantum(component);
    fits &= Wide<T>::holds(quanta);
#pragma unroll
    for (int limb = Wide<T>::limbs - 1; limb >= 0; --limb) {
      const std::uint64_t bits = Wide<T>::take(quanta, limb);
      if (Always || bits != 0) add_atomically(limbs + (component * Wide<T>::limbs + limb) * ring_tile, bits);
    }
  }
  if (!fits) *ring.unfit() = 1;
}

template <class T, bool Full, bool Exact, int Resident = sizeof(T) == 4 ? 16 : 8, int Unrolled = 2, bool Always = false>
__global__ void __launch_bounds__(warp_size, Resident)
    pairs_kernel(Index first_block, const __grid_constant__ Ring<T> ring) {
  __shared__ Body<T> visitors[2 * ring_lanes];
  __shared__ T visitor_spreads[2 * ring_lanes];
  const RingTask task = ring.task(first_block + blockIdx.x);
  const int lane = thread_index();
  const T common_softening = ring.sum.common_softening();
  Body<T> own[bodies_per_lane];
  T spreads[bodies_per_lane];
  Field<T> fields[bodies_per_lane] = {};
#pragma unroll
  for (int r = 0; r < bodies_per_lane; ++r) {
    own[r] = ring.body(task.tile * ring_tile + r * ring_lanes + lane);
    if constexpr (Full) spreads[r] = ring.spread(task.tile * ring_tile + r * ring_lanes + lane);
  }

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
      visitor_spreads[lane] = visitor_spreads[lane + ring_lanes] = ring.spread(tile * ring_tile + place);
    __syncwarp();

    Field<T> visiting{};
    const auto meet = [&](int turn, auto at_home) {
      const Body<T> visitor = visitors[lane + turn];
#pragma unroll
      for (int r = 0; r < bodies_per_lane; ++r) {
        const Separation<T> apart(own[r], visitor,
                                  Full ? spreads[r] + visitor_spreads[lane + turn] : common_softening);
        const T cube = at_home && turn == 0 && r == group ? 0 : scaled_inverse_cube<T, Exact>(apart.squared);
        apart.template pull_first<Full>(fields[r], visitor.mass * cube);
        if constexpr (!at_home) apart.template pull_second<Full>(visiting, own[r].mass * cube);
      }
    };
    if (tile == task.tile) {
#pragma unroll 1
      for (int turn = 0; turn < ring_lanes; ++turn) meet(turn, std::true_type{});
      continue;
    }
#pragma unroll Unrolled
    for (int turn = 0; turn < ring_lanes; ++turn) {
      meet(turn, std::false_type{});
      visiting = {shuffle(visiting.x, lane + 1), shuffle(visiting.y, lane + 1), shuffle(visiting.z, lane + 1),
                  Full ? shuffle(visiting.potential, lane + 1) : 0};
    }
    merge<Full, Always>(ring, tile, place, visiting);
  }
#pragma unroll
  for (int r = 0; r < bodies_per_lane; ++r) merge<Full, Always>(ring, task.tile, r * ring_lanes + lane, fields[r]);
}

}  // namespace

template <class T>
void sum_pairs_on_gpu(Executor& executor, const Ring<T>& ring) {
  const double cycles = arithmetic_cycles<T>(executor.gpu().card(), 18.0 * ring.span * ring_tile * ring_tile);
  with_variant(ring.sum, [&](auto full, auto exact) {
    auto* kernel = pairs_kernel<T, full, exact>;
    if constexpr (!full && (sizeof(T) == 4 || exact)) {
      const int v = atoi(getenv("PAIRS") ?: "0");
      constexpr int R = sizeof(T) == 4 ? 16 : 8;
      if (v == 1) kernel = pairs_kernel<T, full, exact, R, 1>;
      if (v == 2) kernel = pairs_kernel<T, full, exact, R, 4>;
      if constexpr (sizeof(T) == 4) {
      if (v == 3) kernel = pairs_kernel<T, full, exact, 20, 1>;
      if (v == 4) kernel = pairs_kernel<T, full, exact, 20, 2>;
      if (v == 5) kernel = pairs_kernel<T, full, exact, 20, 4>;
      if (v == 6) kernel = pairs_kernel<T, full, exact, 20, 8>;
      if (v == 7) kernel = pairs_kernel<T, full, exact, 24, 2>;
      if (v == 9) kernel = pairs_kernel<T, full, exact, 20, 2, true>;
      if (v == 8) kernel = pairs_kernel<T, full, exact, 24, 4>;
      }
    }
    launch(executor, kernel, {ring.tasks(), warp_size, {0, cycles}}, ring);
  });
}

template void sum_pairs_on_gpu(Executor&, const Ring<float>&);
template void sum_pairs_on_gpu(Executor&, const Ring<double>&);

}  // namespace twinkern::jobs::nbody

/// A warp walks for one leaf of targets. Its lanes judge a node each, and then each sums for its own target
/// over the cells and bodies that they have staged in shared memory.
#include "exec/executor.hpp"
#include "gpu/launch.cuh"
#include "nbody/tree/walk.hpp"

namespace twinkern::jobs::nbody {
namespace {

using namespace gpu;

template <class T, bool Full>
__global__ void __launch_bounds__(warp_size, sizeof(T) == 4 ? 28 : 16)
    walk_kernel(Index first_block, const __grid_constant__ Walk<T> walk) {
  __shared__ int stack[most_on_stack];
  __shared__ Cell<T> cells[nodes_at_once];
  __shared__ Body<T> bodies[leaf_bodies];
  __shared__ T spreads[leaf_bodies];
  const Summation<T>& sum = walk.sum;
  const int lane = thread_index();
  const unsigned lanes_before = (1U << lane) - 1;
  const auto leaf = static_cast<int>(first_block + blockIdx.x);
  const double limit = walk.limits[leaf];
  if (limit == no_walk) return;
  const int place = leaf * leaf_bodies + lane;
  const int read = min(place, static_cast<int>(sum.targets.count) - 1);
  const Body<T> target = sum.targets.bodies[read];
  const T own_spread = Full ? sum.targets.spreads[read] : 0;
  const T common_softening = sum.common_softening();
  const auto softening_with = [&](T spread) {
    return Full ? fma(sum.share, spread, own_spread) : common_softening;
  };

  Group<T> group{{target.x, target.y, target.z}, {target.x, target.y, target.z}, walk.own_leaf(leaf), limit};
#pragma unroll
  for (int axis = 0; axis < 3; ++axis) {
    for (int mask = 1; mask < warp_size; mask *= 2) {
      group.least[axis] = min(group.least[axis], shuffle_xor(group.least[axis], mask));
      group.greatest[axis] = max(group.greatest[axis], shuffle_xor(group.greatest[axis], mask));
    }
  }

  Field<T> field{};
  double error = 0;
  if (lane == 0) stack[0] = 1;
  for (int height = 1; height > 0;) {
    __syncwarp();
    const int taken = nodes_to_take(height);
    height -= taken;
    const int number = lane < taken ? stack[height + lane] : 1;
    const Node node = walk.nodes[number];
    const Cell<T> cell = walk.cells[number];
    const Verdict verdict =
        lane < taken ? walk.judge(group, node, cell, Full ? 2 * cell.spread : common_softening, error)
                     : Verdict::empty;
    const unsigned opened = __ballot_sync(whole_warp, verdict == Verdict::opened);
    const unsigned accepted = __ballot_sync(whole_warp, verdict == Verdict::cell);
    __syncwarp();
    if (verdict == Verdict::opened) {
      stack[height + 2 * __popc(opened & lanes_before)] = 2 * node.cut;
      stack[height + 2 * __popc(opened & lanes_before) + 1] = 2 * node.cut + 1;
    }
    height += 2 * __popc(opened);
    if (verdict == Verdict::cell) cells[__popc(accepted & lanes_before)] = cell;
    __syncwarp();
#pragma unroll 2
    for (int i = 0; i < __popc(accepted); ++i)
      add_cell<Full>(field, target, cells[i], softening_with(cells[i].spread));

    for (unsigned leaves = __ballot_sync(whole_warp, verdict == Verdict::leaf); leaves != 0;
         leaves &= leaves - 1) {
      const int source_leaf = shuffle(node.first, __ffs(leaves) - 1);
      const int first = source_leaf * leaf_bodies;
      const int count = min(static_cast<int>(sum.sources.count) - first, leaf_bodies);
      __syncwarp();
      if (lane < count) bodies[lane] = sum.sources.bodies[first + lane];
      if (Full && lane < count) spreads[lane] = sum.sources.spreads[first + lane];
      __syncwarp();
      const auto add = [&](int i, bool itself) {
        const Separation<T> apart(target, bodies[i], softening_with(spreads[i]));
        const T weight = bodies[i].mass * inverse_cube<T>(apart.squared);
        apart.template pull_first<Full>(field, itself ? 0 : weight);
      };
      if (source_leaf == group.own_leaf || count < leaf_bodies) {
#pragma unroll 1
        for (int i = 0; i < count; ++i) add(i, source_leaf == group.own_leaf && i == lane);
      } else {
#pragma unroll 8
        for (int i = 0; i < leaf_bodies; ++i) add(i, false);
      }
    }
  }
  for (int half = warp_size / 2; half > 0; half /= 2) error += shuffle_xor(error, half);
  if (lane == 0) walk.errors[leaf] = error;
  if (place == read) sum.totals[walk.target_order[place]] = {field.x, field.y, field.z, field.potential};
}

}  // namespace

template <class T>
void walk_on_gpu(Executor& executor, const Walk<T>& walk) {
  const double pairs =
      min(2000 / (walk.theta * walk.theta * walk.theta) + 4000, 2.0 * walk.sum.sources.count);
  const double cycles = arithmetic_cycles<T>(executor.gpu().properties(), 14 * pairs * leaf_bodies);
  launch(executor.gpu(), walk.sum.full() ? walk_kernel<T, true> : walk_kernel<T, false>,
         {ceil_div(walk.sum.targets.count, leaf_bodies), warp_size, {0, cycles}}, walk);
}

template void walk_on_gpu(Executor&, const Walk<float>&);
template void walk_on_gpu(Executor&, const Walk<double>&);

}  // namespace twinkern::jobs::nbody

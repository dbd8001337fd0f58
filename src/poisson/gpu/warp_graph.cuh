/// Where groups are few, a thread to each would leave the card idle, and take long over hundreds of links.
/// So a whole warp runs the pass of one group, with every lane finding the same, and shares out its links.
#pragma once

#include "gpu/launch.cuh"
#include "poisson/operator/general/graphs.hpp"

namespace twinkern::jobs::poisson {

struct WarpGraph : SparseGraph {};

/// The lowest neighbours so far, in ascending order, one to a lane.
struct LaneNeighbour {
  static constexpr Node none = INT32_MAX;

  Node root = none;
  double weight = 0;
  bool was_displaced = false;  ///< In the last lane, whether a neighbour found no room.

  __device__ __forceinline__ void add(Node other, float link) {
    if (root == other) weight += link;
    if (__any_sync(gpu::whole_warp, root == other)) return;
    was_displaced = root != none;
    const Node lower = __shfl_up_sync(gpu::whole_warp, root, 1);
    const double lower_weight = __shfl_up_sync(gpu::whole_warp, weight, 1);
    if (root < other) return;
    const bool is_its_place = gpu::lane_index() == 0 || lower < other;
    root = is_its_place ? other : lower;
    weight = is_its_place ? link : lower_weight;
  }
};

/// As in matching.hpp, and with sums in the same order.
template <class F>
__device__ __forceinline__ double for_each_neighbour(const WarpGraph& graph, const Node* roots,
                                                     const Node* next, Node root, const F& f) {
  constexpr int last_lane = gpu::warp_size - 1;
  for (Node passed = no_node;;) {
    LaneNeighbour own;
    double lost = 0;
    for (Node member = root; member != no_node; member = next[member]) {
      const Index end = graph.starts[member + 1];
      for (Index first = graph.starts[member]; first < end; first += gpu::warp_size) {
        const Index at = first + gpu::lane_index();
        Link link = at < end ? graph.links[at] : Link{root, 0};
        link.to = roots[link.to];
        const bool counts = link.to == no_node || (link.to != root && link.to > passed);
        for (unsigned left = __ballot_sync(gpu::whole_warp, counts); left != 0; left &= left - 1) {
          const auto [other, weight] = gpu::shuffle(link, __ffs(static_cast<int>(left)) - 1);
          if (other == no_node) {
            lost += weight;
          } else {
            own.add(other, weight);
          }
        }
      }
    }
    const int count = __popc(__ballot_sync(gpu::whole_warp, own.root != LaneNeighbour::none));
#pragma unroll 1
    for (int i = 0; i < count; ++i) f(gpu::shuffle(own.root, i), gpu::shuffle(own.weight, i));
    if (gpu::shuffle<int>(own.was_displaced, last_lane) == 0) return lost;
    passed = gpu::shuffle(own.root, last_lane);
  }
}

constexpr int warps_of_groups = 4;

template <class Pass>
__global__ void __launch_bounds__(warps_of_groups* gpu::warp_size)
    warp_kernel(Index first_block, Node count, Pass pass) {
  const Index node = (first_block + blockIdx.x) * warps_of_groups + gpu::warp_index();
  if (node < count) pass(0, 0, node);
}

template <class Pass>
void map_by_warps(Executor& executor, Node count, const Pass& pass) {
  gpu::launch(executor.gpu(), warp_kernel<Pass>,
              {.blocks = ceil_div(count, warps_of_groups),
               .threads = warps_of_groups * gpu::warp_size,
               .cost = {0, 1e4}},
              count, pass);
}

}  // namespace twinkern::jobs::poisson

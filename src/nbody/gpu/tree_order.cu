/// The bodies are sorted once along each axis, which gives three lists of their ranks. A node's extents are
/// then at the ends of its part of the lists. Each level partitions all three, stably, a warp to a leaf's
/// worth: one kernel counts, a scan adds up, and another kernel moves.
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "exec/map.cuh"
#include "nbody/tree/shape.hpp"

namespace twinkern::jobs::nbody {
namespace {

using namespace gpu;

constexpr int threads = 256;

/// Arrays of `count` for each list, and within that for each axis.
struct Lists {
  int* ranks;
  Index count;

  TWINKERN_SHARED int& at(int list, int axis, Index place) const {
    return ranks[(3 * list + axis) * count + place];
  }
};

struct Split {
  int axis, rank;  ///< Bodies below this rank go left.
};

template <class T>
struct MakeKeys {
  const Body<T>* bodies;
  int axis;
  SortKey<T>* keys;
  int* numbers;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index i) const {
    keys[i] = sort_key(coordinate(bodies[i], axis));
    numbers[i] = static_cast<int>(i);
  }
};

/// Over the axes and the ranks.
struct NoteRanks {
  const int* sorted;
  Index count;
  int4* of_bodies;

  TWINKERN_SHARED void operator()(Index /*z*/, Index axis, Index rank) const {
    (&of_bodies[sorted[axis * count + rank]].x)[axis] = static_cast<int>(rank);
  }
};

struct FillLists {
  const int* sorted;
  const int4* of_bodies;
  Lists lists;

  TWINKERN_SHARED void operator()(Index /*z*/, Index list, Index place) const {
    const int4 ranks = of_bodies[sorted[list * lists.count + place]];
    lists.at(list, 0, place) = ranks.x;
    lists.at(list, 1, place) = ranks.y;
    lists.at(list, 2, place) = ranks.z;
  }
};

/// Over the leaves, each of which looks whether its node is to be cut before it. If so, returns the level of
/// the children.
template <class T>
struct FindCuts {
  Lists lists;
  const SortKey<T>* sorted_keys;
  const int* holders;
  Node* nodes;
  Split* splits;  ///< By cut.

  TWINKERN_SHARED SortKey<T> key_at(int axis, Index place) const {
    return sorted_keys[axis * lists.count + lists.at(axis, axis, min(place, lists.count - 1))];
  }

  TWINKERN_SHARED Maxima<1> operator()(Index /*z*/, Index /*y*/, Index leaf) const {
    Node& held = nodes[holders[leaf]];
    const Node node{held.first, held.last, static_cast<int>(leaf), held.level};
    if (leaf == node.first) return {};
    SortKey<T> least[3];
    SortKey<T> greatest[3];
    for (int axis = 0; axis < 3; ++axis) {
      least[axis] = key_at(axis, node.first * leaf_bodies);
      greatest[axis] = key_at(axis, node.last * leaf_bodies - 1);
    }
    const Cutting<T> cutting(node, least, greatest);
    const auto below = [&](Index which) {
      return key_at(cutting.axis, which * leaf_bodies + leaf_bodies / 2) < cutting.middle;
    };
    if (leaf < cutting.earliest || leaf > cutting.latest) return {};
    if ((leaf > cutting.earliest && !below(leaf - 1)) || (leaf < cutting.latest && below(leaf))) return {};
    held.cut = node.cut;
    nodes[2 * leaf] = node.child(0);
    nodes[2 * leaf + 1] = node.child(1);
    splits[leaf] = {cutting.axis, lists.at(cutting.axis, cutting.axis, leaf * leaf_bodies)};
    return {{static_cast<std::uint64_t>(node.level + 1)}};
  }
};

struct Plant {
  int leaves;
  Node* nodes;
  int* holders;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index leaf) const {
    holders[leaf] = 1;
    if (leaf == 0) nodes[1] = {0, leaves, 0, 0};
  }
};

/// `lefts` has an entry for each list and leaf: how many go left, and after the scan how many before it do.
template <bool Moving>
__global__ void __launch_bounds__(threads)
    partition_kernel(Index first_block, int level, Lists from, Lists to, const Node* nodes, int* holders,
                     const Split* splits, int* lefts) {
  const auto count = static_cast<int>(from.count);
  const int leaves = (count + leaf_bodies - 1) / leaf_bodies;
  const auto place = static_cast<int>((first_block + blockIdx.x) * threads + threadIdx.x);
  const int leaf = place / leaf_bodies;
  if (leaf >= leaves) return;
  const Node node = nodes[holders[leaf]];
  // A leaf is moved once more, as it is, so that both sets of lists have it.
  if (node.level < level || (!Moving && node.cut == 0)) return;
  const Split split = node.cut != 0 ? splits[node.cut] : Split{0, count};
  const int read = min(place, count - 1);
  int ranks[3][3];
#pragma unroll
  for (int i = 0; i < 9; ++i) {
    if (Moving || i % 3 == 0) ranks[i / 3][i % 3] = from.at(i / 3, Moving ? i % 3 : split.axis, read);
  }
#pragma unroll
  for (int list = 0; list < 3; ++list) {
    const int(&own)[3] = ranks[list];
    const bool left = place == read && (!Moving || split.axis == 0 ? own[0]
                                        : split.axis == 1          ? own[1]
                                                                   : own[2]) < split.rank;
    const unsigned going_left = __ballot_sync(whole_warp, left);
    int* of_list = lefts + list * leaves;
    if (!Moving && lane_index() == 0) of_list[leaf] = __popc(going_left);
    if (!Moving || place != read) continue;
    const int first = node.first * leaf_bodies;
    const int before = of_list[leaf] - of_list[node.first] + __popc(going_left & ((1U << lane_index()) - 1));
    const int moved = left ? first + before : node.cut * leaf_bodies + (place - first - before);
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) to.at(list, axis, moved) = own[axis];
  }
  if (Moving && lane_index() == 0 && node.cut != 0) holders[leaf] = 2 * node.cut + (leaf >= node.cut ? 1 : 0);
}

struct NumberBodies {
  const int *sorted, *ranks;
  int* order;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index i) const { order[i] = sorted[ranks[i]]; }
};

/// CUB is called twice: to say how much memory it needs, and to work in it.
template <class Call>
void call_cub(Executor& executor, const Call& call) {
  const auto stream = static_cast<cudaStream_t>(executor.gpu().stream());
  std::size_t bytes = 0;
  executor.gpu().check(call(nullptr, bytes, stream));
  executor.gpu().check(call(executor.scratch<char>(static_cast<Index>(bytes)).get(), bytes, stream));
}

}  // namespace

template <class T>
int order_on_gpu(Executor& executor, const Points<T>& points, Node* nodes, int* order) {
  const Index count = points.count;
  const int leaves = count_leaves(count);
  const auto sorted = executor.scratch<int>(3 * count);
  const auto sorted_keys = executor.scratch<SortKey<T>>(3 * count);
  const auto ranks = executor.scratch<int>(18 * count);
  Lists spare{ranks.get(), count};
  Lists lists{ranks.get() + 9 * count, count};
  for (int axis = 0; axis < 3; ++axis) {
    auto* keys = reinterpret_cast<SortKey<T>*>(spare.ranks);
    gpu::map(executor, {1, 1, count}, MakeKeys<T>{points.bodies, axis, keys, order});
    call_cub(executor, [&](void* memory, std::size_t& bytes, cudaStream_t stream) {
      return cub::DeviceRadixSort::SortPairs(memory, bytes, keys, sorted_keys.get() + axis * count, order,
                                             sorted.get() + axis * count, static_cast<int>(count), 0,
                                             8 * sizeof(T), stream);
    });
  }
  auto* of_bodies = reinterpret_cast<int4*>(spare.ranks);
  gpu::map(executor, {1, 3, count}, NoteRanks{sorted.get(), count, of_bodies});
  gpu::map(executor, {1, 3, count}, FillLists{sorted.get(), of_bodies, lists});

  const auto splits = executor.scratch<Split>(leaves);
  const auto holders = executor.scratch<int>(leaves);
  const auto lefts = executor.scratch<int>(Index{6} * leaves);
  int* scanned = lefts.get() + 3 * leaves;
  const auto deepest = executor.scratch<Maxima<1>>(1);
  executor.fill_bytes(deepest.get(), 1, 0);
  executor.fill_bytes(lefts.get(), Index{3} * leaves, 0);
  gpu::map(executor, {1, 1, leaves}, Plant{leaves, nodes, holders.get()});
  const Grid grid{ceil_div(count, threads), threads, {72.0 * threads, 0}};
  for (int level = 0;; ++level, std::swap(lists, spare)) {
    gpu::find_maxima(executor, {1, 1, leaves},
                     FindCuts<T>{lists, sorted_keys.get(), holders.get(), nodes, splits.get()},
                     deepest.get());
    // Waiting costs about as much as a level that has nothing left to do.
    if (1 << min(level, 30) >= leaves && level % 3 == 0) {
      if (const auto depth = static_cast<int>(executor.download(deepest.get()).keys[0]); depth <= level) {
        gpu::map(executor, {1, 1, count}, NumberBodies{sorted.get(), lists.ranks, order});
        return depth;
      }
    }
    launch(executor.gpu(), partition_kernel<false>, grid, level, lists, spare, nodes, holders.get(),
           splits.get(), lefts.get());
    call_cub(executor, [&](void* memory, std::size_t& bytes, cudaStream_t stream) {
      return cub::DeviceScan::ExclusiveSum(memory, bytes, lefts.get(), scanned, 3 * leaves, stream);
    });
    launch(executor.gpu(), partition_kernel<true>, grid, level, lists, spare, nodes, holders.get(),
           splits.get(), scanned);
  }
}

template int order_on_gpu(Executor&, const Points<float>&, Node*, int*);
template int order_on_gpu(Executor&, const Points<double>&, Node*, int*);

}  // namespace twinkern::jobs::nbody

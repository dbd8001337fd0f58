/// The bodies are sorted once along each axis, which gives three lists of their ranks. A node's extents are then
/// at the ends of its part of the lists, and its median in the middle of one. Each level partitions all three,
/// stably, a warp to a leaf's worth: one kernel counts, a scan adds up, and another kernel moves.
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "gpu/map.cuh"
#include "nbody/tree/shape.hpp"

namespace twinkern::jobs::nbody {
namespace {

using namespace gpu;

constexpr int threads = 256;

/// Arrays of `count` for each list, and within that for each axis.
struct Lists {
  int* ranks;
  Index count;

  TWINKERN_SHARED int& at(int list, int axis, Index place) const { return ranks[(3 * list + axis) * count + place]; }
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

template <class T>
struct ChooseSplits {
  TreeShape shape;
  int level;
  Lists lists;
  const SortKey<T>* sorted_keys;
  Split* splits;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index j) const {
    const int first = shape.first_body(level, j);
    const int last = shape.first_body(level, j + 1);
    SortKey<T> least[3];
    SortKey<T> greatest[3];
    for (int axis = 0; axis < 3; ++axis) {
      least[axis] = sorted_keys[axis * lists.count + lists.at(axis, axis, first)];
      greatest[axis] = sorted_keys[axis * lists.count + lists.at(axis, axis, last - 1)];
    }
    const int axis = longest_axis<T>(least, greatest);
    splits[j] = {axis, lists.at(axis, axis, shape.first_body(level + 1, 2 * j + 1))};
  }
};

/// `lefts` has an entry for each list and leaf: how many go left, and after the scan how many before it do.
template <bool Moving>
__global__ void __launch_bounds__(threads) partition_kernel(Index first_block, TreeShape shape, int level, Lists from,
                                                            Lists to, const Split* splits, int* lefts) {
  const auto place = static_cast<int>((first_block + blockIdx.x) * threads + threadIdx.x);
  const int leaf = place / leaf_bodies;
  if (leaf >= shape.leaves) return;
  const int j = shape.holder(level, leaf);
  const Split split = splits[j];
  const int read = lesser(place, shape.count - 1);
  int ranks[3][3];
#pragma unroll
  for (int i = 0; i < 9; ++i) {
    if (Moving || i % 3 == 0) ranks[i / 3][i % 3] = from.at(i / 3, Moving ? i % 3 : split.axis, read);
  }
#pragma unroll
  for (int list = 0; list < 3; ++list) {
    const int(&own)[3] = ranks[list];
    const bool left = place == read && (!Moving || split.axis == 0 ? own[0] : split.axis == 1 ? own[1] : own[2]) < split.rank;
    const unsigned going_left = __ballot_sync(whole_warp, left);
    int* of_list = lefts + list * shape.leaves;
    if (!Moving && lane_index() == 0) of_list[leaf] = __popc(going_left);
    if (!Moving || place != read) continue;
    const int first = shape.first_body(level, j);
    const int before = of_list[leaf] - of_list[first / leaf_bodies] + __popc(going_left & ((1U << lane_index()) - 1));
    const int moved = left ? first + before : shape.first_body(level + 1, 2 * j + 1) + (place - first - before);
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) to.at(list, axis, moved) = own[axis];
  }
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
void order_on_gpu(Executor& executor, const Body<T>* bodies, const TreeShape& shape, int* order) {
  const Index count = shape.count;
  const auto sorted = executor.scratch<int>(3 * count);
  const auto sorted_keys = executor.scratch<SortKey<T>>(3 * count);
  const auto ranks = executor.scratch<int>(18 * count);
  Lists spare{ranks.get(), count};
  Lists lists{ranks.get() + 9 * count, count};
  for (int axis = 0; axis < 3; ++axis) {
    auto* keys = reinterpret_cast<SortKey<T>*>(spare.ranks);
    gpu::map(executor, {1, 1, count}, MakeKeys<T>{bodies, axis, keys, order});
    call_cub(executor, [&](void* memory, std::size_t& bytes, cudaStream_t stream) {
      return cub::DeviceRadixSort::SortPairs(memory, bytes, keys, sorted_keys.get() + axis * count, order,
                                             sorted.get() + axis * count, shape.count, 0, 8 * sizeof(T), stream);
    });
  }
  auto* of_bodies = reinterpret_cast<int4*>(spare.ranks);
  gpu::map(executor, {1, 3, count}, NoteRanks{sorted.get(), count, of_bodies});
  gpu::map(executor, {1, 3, count}, FillLists{sorted.get(), of_bodies, lists});

  const auto splits = executor.scratch<Split>(Index{1} << shape.depth);
  const auto lefts = executor.scratch<int>(Index{3} * shape.leaves);
  const Grid grid{ceil_div(count, threads), threads, {72.0 * threads, 0}};
  for (int level = 0; level < shape.depth; ++level, std::swap(lists, spare)) {
    gpu::map(executor, {1, 1, Index{1} << level}, ChooseSplits<T>{shape, level, lists, sorted_keys.get(), splits.get()});
    launch(executor, partition_kernel<false>, grid, shape, level, lists, spare, splits.get(), lefts.get());
    call_cub(executor, [&](void* memory, std::size_t& bytes, cudaStream_t stream) {
      return cub::DeviceScan::ExclusiveSum(memory, bytes, lefts.get(), 3 * shape.leaves, stream);
    });
    launch(executor, partition_kernel<true>, grid, shape, level, lists, spare, splits.get(), lefts.get());
  }
  gpu::map(executor, {1, 1, count}, NumberBodies{sorted.get(), lists.ranks, order});
}

template void order_on_gpu(Executor&, const Body<float>*, const TreeShape&, int*);
template void order_on_gpu(Executor&, const Body<double>*, const TreeShape&, int*);

}  // namespace twinkern::jobs::nbody

/// The bodies are sorted once along each axis. That gives three lists, each with their ranks along the other
/// two axes, and a node's extents are at the ends of its part of the lists. Cutting it along one axis
/// partitions the other two lists, stably.
///
/// One launch cuts level after level. Each warp has a run of leaves, and the grid meets three times in a
/// level: when the cuts are found, when the bodies that go left are counted, and when they are moved.
#include "exec/map.cuh"
#include "nbody/gpu/axis_sort.cuh"
#include "nbody/tree/shape.hpp"

namespace twinkern::jobs::nbody {
namespace {

using namespace gpu;

/// On an H100, the levels of 65,536 bodies take 157 us with these and 182 with 1,024.
constexpr int threads = 512, warps = threads / warp_size;
constexpr int most_blocks = 256;

TWINKERN_SHARED int axis_after(int axis, int by) { return (axis + by) % 3; }

/// There are two copies of each list. Bit k of `flips` says which holds a node's part of list k.
struct Lists {
  int2* ranks;  ///< Along the first and the second axis after the list's own.
  Index length;

  TWINKERN_SHARED int2* of(int list, int flips) const {
    return ranks + (3 * (flips >> list & 1) + list) * length;
  }
};

/// The node of the present level that a leaf is in.
struct alignas(16) Holder {
  int number, first, last, flips;
};

struct alignas(16) Split {
  int cut, axis, rank;  ///< Bodies below this rank go left.
};

/// Over the axes and the ranks. An axis at a time stays in the cache.
struct NoteRanks {
  const int* sorted;
  Index count;
  int* of_bodies;

  TWINKERN_SHARED void operator()(Index /*z*/, Index axis, Index rank) const {
    of_bodies[axis * count + sorted[axis * count + rank]] = static_cast<int>(rank);
  }
};

/// Over the lists and the places.
struct FillLists {
  const int* sorted;
  Index count;
  const int* of_bodies;
  Lists lists;

  TWINKERN_SHARED void operator()(Index /*z*/, Index list, Index place) const {
    const int* of_body = of_bodies + sorted[list * count + place];
    const auto own = static_cast<int>(list);
    lists.of(own, 0)[place] = {of_body[axis_after(own, 1) * count], of_body[axis_after(own, 2) * count]};
  }
};

/// Counts for the two lists that are partitioned, in the halves of a word.
using Pair = std::uint64_t;

template <class T>
struct Levels {
  const Body<T>* bodies;
  const int* sorted;
  const int* of_bodies;
  Lists lists;
  int count, leaves;
  Node* nodes;
  Holder* holders;
  Split* splits;  ///< By the node's first leaf.
  int* cutting;   ///< Whether each level has a node to cut.
  /// How many go left before a leaf in its warp's run, before a warp in its block, and in a block.
  Pair *in_run, *in_block, *of_blocks;

  TWINKERN_SHARED int body_at(int list, int flips, int place) const {
    return sorted[Index{axis_after(list, 1)} * count + lists.of(list, flips)[min(place, count - 1)].x];
  }

  /// Looks whether the leaf's node is to be cut before it.
  __device__ __forceinline__ void find_cut(int level, int leaf) const {
    const Holder holder = holders[leaf];
    if (leaf == holder.first) return;
    const auto key_at = [&](int axis, int place) {
      return sort_key((&bodies[body_at(axis, holder.flips, place)].x)[axis]);
    };
    const Node node{holder.first, holder.last, leaf, level};
    SortKey<T> least[3];
    SortKey<T> greatest[3];
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
      least[axis] = key_at(axis, node.first * leaf_bodies);
      greatest[axis] = key_at(axis, node.last * leaf_bodies - 1);
    }
    const Cutting<T> how(node, least, greatest);
    if (leaf < how.earliest || leaf > how.latest) return;
    const SortKey<T> before = key_at(how.axis, leaf * leaf_bodies - leaf_bodies / 2);
    const SortKey<T> after = key_at(how.axis, leaf * leaf_bodies + leaf_bodies / 2);
    const int rank = of_bodies[Index{how.axis} * count + body_at(how.axis, holder.flips, leaf * leaf_bodies)];
    // Testing the rank has it loaded beside the keys.
    if ((rank < 0) | ((leaf > how.earliest) & (before >= how.middle)) |
        ((leaf < how.latest) & (after < how.middle)))
      return;
    nodes[holder.number] = node;
    nodes[2 * leaf] = node.child(0);
    nodes[2 * leaf + 1] = node.child(1);
    splits[node.first] = {leaf, how.axis, rank};
    cutting[level] = 1;
  }
};

/// What a lane knows of one leaf, for the warp to work on.
struct Task {
  int axis, flips, rank;  ///< The rank is negative if the leaf is a node by itself.
};

/// Calls `visit(i, ranks, going_left)` for each of the `batch` leaves from `first` on whose node is cut.
/// `ranks[k]` are from the k-th list that is partitioned.
template <class Visit>
__device__ __forceinline__ void for_each_task(const Lists& lists, int count, int first, int batch,
                                              const Task& own, const Visit& visit) {
  constexpr int at_once = 4;
  const int packed = own.axis << 3 | own.flips;
  for (int begin = 0; begin < batch; begin += at_once) {
    int2 ranks[at_once][2] = {};
    int below[at_once];
#pragma unroll
    for (int i = 0; i < at_once; ++i) {
      below[i] = shuffle(own.rank, begin + i);
      const int where = shuffle(packed, begin + i);
      const int place = (first + begin + i) * leaf_bodies + lane_index();
#pragma unroll
      for (int k = 0; k < 2; ++k) {
        if (below[i] >= 0) ranks[i][k] = lists.of(axis_after(where >> 3, 1 + k), where)[place];
      }
    }
#pragma unroll
    for (int i = 0; i < at_once; ++i) {
      if (below[i] < 0) continue;
      const bool exists = (first + begin + i) * leaf_bodies + lane_index() < count;
      const unsigned going_left[2] = {__ballot_sync(whole_warp, exists && ranks[i][0].y < below[i]),
                                      __ballot_sync(whole_warp, exists && ranks[i][1].x < below[i])};
      visit(begin + i, ranks[i], going_left);
    }
  }
}

template <class T>
__global__ void __launch_bounds__(threads, 2)
    levels_kernel(Index /*first_block*/, int first_level, int last_level,
                  const __grid_constant__ Levels<T> levels) {
  __shared__ Pair of_warps[warps];
  __shared__ Pair before_blocks[most_blocks];
  const int lane = lane_index();
  const auto blocks = static_cast<int>(gridDim.x);
  const int warp = static_cast<int>(blockIdx.x) * warps + warp_index();
  const int run = (levels.leaves + blocks * warps - 1) / (blocks * warps);
  const int end = min(warp * run + run, levels.leaves);
  if (first_level > 0 && levels.cutting[first_level - 1] == 0) return;
  if (first_level == 0) {
    for (int leaf = warp * run + lane; leaf < end; leaf += warp_size)
      levels.holders[leaf] = {1, 0, levels.leaves, 0};
    if (warp == 0 && lane == 0 && levels.leaves == 1) levels.nodes[1] = {0, 1, 0, 0};
    if (blockIdx.x == 0 && thread_index() < most_levels)
      levels.cutting[thread_index()] = thread_index() == 0 && levels.leaves > 1 ? 1 : 0;
  }
  for (int level = first_level; level < last_level; ++level) {
    for (int leaf = warp * run + lane; leaf < end; leaf += warp_size) levels.find_cut(level, leaf);
    sync_grid();
    if (levels.cutting[level] == 0) return;

    Holder holder{};
    Split split{};
    const auto task_of = [&](int leaf) {
      holder = leaf < end ? levels.holders[leaf] : Holder{};
      split = holder.last - holder.first > 1 ? levels.splits[holder.first] : Split{0, 0, -1};
      return Task{split.axis, holder.flips, split.rank};
    };
    Pair in_run = 0;
    for (int first = warp * run; first < end; first += warp_size) {
      Pair own = 0;
      for_each_task(levels.lists, levels.count, first, min(end - first, warp_size), task_of(first + lane),
                    [&](int i, const auto& /*ranks*/, const unsigned(&going_left)[2]) {
                      if (lane == i) own = Pair(__popc(going_left[1])) << 32 | __popc(going_left[0]);
                    });
      Pair total = 0;
      const Pair before = in_run + sum_before(own, total);
      if (first + lane < end) levels.in_run[first + lane] = before;
      in_run += total;
    }
    if (lane == 0) of_warps[warp_index()] = in_run;
    __syncthreads();
    if (warp_index() == 0) {
      Pair total = 0;
      const Pair before = sum_before(lane < warps ? of_warps[lane] : 0, total);
      if (lane < warps) levels.in_block[warp + lane] = before;
      if (lane == 0) levels.of_blocks[blockIdx.x] = total;
    }
    sync_grid();

    if (warp_index() == 0) {
      Pair counts[most_blocks / warp_size];
      Pair sum = 0;
#pragma unroll
      for (int i = 0; i < most_blocks / warp_size; ++i) {
        const int block = lane * (most_blocks / warp_size) + i;
        counts[i] = sum;
        sum += block < blocks ? levels.of_blocks[block] : 0;
      }
      const Pair before = sum_before(Pair{sum}, sum);
#pragma unroll
      for (int i = 0; i < most_blocks / warp_size; ++i)
        before_blocks[lane * (most_blocks / warp_size) + i] = before + counts[i];
    }
    __syncthreads();
    const auto lefts_before = [&](int leaf) {
      return levels.in_run[leaf] + levels.in_block[leaf / run] + before_blocks[leaf / run / warps];
    };
    for (int first = warp * run; first < end; first += warp_size) {
      const int leaf = first + lane;
      const Task task = run > warp_size ? task_of(leaf) : Task{split.axis, holder.flips, split.rank};
      // Where the first of the leaf's bodies that go left lands in each list. The rest follow from `both`.
      int lefts[2] = {};
      const int both = (split.cut + leaf) * leaf_bodies;
      if (split.rank >= 0) {
        const Pair before = lefts_before(leaf) - lefts_before(holder.first);
        lefts[0] = holder.first * leaf_bodies + static_cast<int>(before & 0xffffffff);
        lefts[1] = holder.first * leaf_bodies + static_cast<int>(before >> 32);
        const bool right = leaf >= split.cut;
        levels.holders[leaf] = {2 * split.cut + (right ? 1 : 0), right ? split.cut : holder.first,
                                right ? holder.last : split.cut, holder.flips ^ 7 ^ 1 << split.axis};
      }
      for_each_task(levels.lists, levels.count, first, min(end - first, warp_size), task,
                    [&](int i, const int2(&ranks)[2], const unsigned(&going_left)[2]) {
                      const int where = shuffle(task.axis << 3 | (task.flips ^ 7), i);
                      const int sum = shuffle(both, i) + lane;
#pragma unroll
                      for (int k = 0; k < 2; ++k) {
                        const int left = shuffle(lefts[k], i) + __popc(going_left[k] & ((1U << lane) - 1));
                        const int place = (going_left[k] >> lane & 1) != 0 ? left : sum - left;
                        levels.lists.of(axis_after(where >> 3, 1 + k), where)[place] = ranks[k];
                      }
                    });
    }
    sync_grid();
  }
}

template <class T>
struct NumberBodies {
  Levels<T> levels;
  int* order;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index i) const {
    order[i] = levels.body_at(0, levels.holders[i / leaf_bodies].flips, static_cast<int>(i));
  }
};

}  // namespace

template <class T>
void order_on_gpu(Executor& executor, const Points<T>& points, Node* nodes, int* order) {
  const Index count = points.count;
  const int leaves = count_leaves(count);
  const auto sorted = executor.scratch<int>(3 * count);
  // Whole leaves, whose padding stays at the end as if it went right.
  const Index length = Index{leaves} * leaf_bodies;
  const auto room = executor.scratch<axis_sort::Entry<T>>(6 * length);
  axis_sort::sort(executor, points, room.get(), sorted.get());
  const auto of_bodies = executor.scratch<int>(3 * count);
  const Lists lists{reinterpret_cast<int2*>(room.get()), length};
  gpu::map(executor, {1, 3, count}, NoteRanks{sorted.get(), count, of_bodies.get()});
  gpu::map(executor, {1, 3, count}, FillLists{sorted.get(), count, of_bodies.get(), lists});

  const auto holders = executor.scratch<Holder>(leaves);
  const auto splits = executor.scratch<Split>(leaves);
  const auto cutting = executor.scratch<int>(most_levels);
  const auto counts = executor.scratch<Pair>(leaves + most_blocks * (warps + 1));
  const Levels<T> levels{points.bodies,
                         sorted.get(),
                         of_bodies.get(),
                         lists,
                         static_cast<int>(count),
                         leaves,
                         nodes,
                         holders.get(),
                         splits.get(),
                         cutting.get(),
                         counts.get(),
                         counts.get() + leaves,
                         counts.get() + leaves + most_blocks * warps};
  launch_rounds(executor.gpu(), levels_kernel<T>, min<Index>(ceil_div(leaves, warps), most_blocks), threads,
                {most_levels, 64 * static_cast<double>(count)}, levels);
  gpu::map(executor, {1, 1, count}, NumberBodies<T>{levels, order});
}

template void order_on_gpu(Executor&, const Points<float>&, Node*, int*);
template void order_on_gpu(Executor&, const Points<double>&, Node*, int*);

}  // namespace twinkern::jobs::nbody

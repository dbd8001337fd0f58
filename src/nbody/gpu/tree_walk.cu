/// A warp walks for one branch or one leaf of targets, and its lanes judge a node each. For a branch each
/// lane then expands a cell. For a leaf each sums for its own target, over the cells and bodies that they
/// have staged in shared memory. A leaf has a warp for each strand, and they all walk alike.
#include "exec/executor.hpp"
#include "gpu/launch.cuh"
#include "nbody/tree/walk.hpp"

namespace twinkern::jobs::nbody {
namespace {

using namespace gpu;

/// The lanes for which a condition holds.
struct Vote {
  __device__ explicit Vote(bool condition) : lanes(__ballot_sync(whole_warp, condition)) {}

  __device__ int count() const { return __popc(lanes); }
  /// How many of them come before this lane.
  __device__ int rank() const { return __popc(lanes & ((1U << lane_index()) - 1)); }

  unsigned lanes;
};

template <class Value, class Join>
__device__ __forceinline__ Value fold_halves(Value value, const Join& join) {
#pragma unroll
  for (int half = warp_size / 2; half > 0; half /= 2) value = join(value, shuffle_xor(value, half));
  return value;
}

template <class Value>
__device__ __forceinline__ Value sum_of_lanes(Value value) {
  return fold_halves(value, [](Value a, Value b) { return a + b; });
}

template <class T>
__device__ __forceinline__ Bounds<T> bounds_of(const Body<T>& body, T softening_term) {
  return {{body.x, body.y, body.z, softening_term}, {body.x, body.y, body.z, softening_term}};
}

template <class T>
__device__ __forceinline__ Bounds<T> enclose(Bounds<T> a, const Bounds<T>& b) {
#pragma unroll
  for (int k = 0; k < 4; ++k) {
    a.least[k] = min(a.least[k], b.least[k]);
    a.greatest[k] = max(a.greatest[k], b.greatest[k]);
  }
  return a;
}

template <class T>
struct Judged {
  int number;
  Node node;
  Cell<T> cell;
  Verdict verdict;
};

/// Takes a node off the stack for each lane, and puts back the children of those that are opened.
template <class T, class Rule>
__device__ __forceinline__ Judged<T> take_nodes(const Walk<T>& walk, const Group<T>& group, const Rule& rule,
                                                bool full, T common_softening, int* stack, int& height,
                                                double& error) {
  __syncwarp();
  const int taken = nodes_to_take(height);
  height -= taken;
  const int number = lane_index() < taken ? stack[height + lane_index()] : 1;
  const Node node = walk.nodes[number];
  const Cell<T> cell = walk.cells[number];
  const Sight<T> sight(group.box, cell.centre, cell.reach_squared,
                       full ? 2 * cell.softening_term : common_softening);
  const double squared = squared_error(sight.miss, sight.angle);
  const Verdict verdict = lane_index() < taken
                              ? rule(sight.distance_squared, cell.reach_squared, cell.radius_squared, squared,
                                     group.overlaps(node), node.cut != 0)
                              : Verdict::empty;
  error += verdict == Verdict::cell ? squared : 0;
  const Vote opened(verdict == Verdict::opened);
  __syncwarp();
  if (verdict == Verdict::opened) {
    stack[height + 2 * opened.rank()] = 2 * node.cut;
    stack[height + 2 * opened.rank() + 1] = 2 * node.cut + 1;
  }
  height += 2 * opened.count();
  return {number, node, cell, verdict};
}

template <class T>
__device__ __forceinline__ void walk_branch(const Walk<T>& walk, const Node& node) {
  __shared__ int stack[most_on_stack];
  __shared__ Cell<T> queue[2 * nodes_at_once];
  const Summation<T>& sum = walk.sum;
  const int lane = lane_index();
  if (Vote(lane < node.leaves() && walk.control.leaves[node.first + lane].limit != no_walk).lanes == 0)
    return;
  const bool full = sum.sources.softening_terms != nullptr;
  const T common_softening = sum.common_softening();
  const auto bounds_in = [&](int leaf) {
    const int read = min(leaf * leaf_bodies + lane, static_cast<int>(sum.targets.count) - 1);
    return bounds_of(sum.targets.bodies[read], full ? sum.targets.softening_terms[read] : 0);
  };
  Bounds<T> box = bounds_in(node.first);
#pragma unroll 8
  for (int i = 1; i < branch_leaves; ++i) box = enclose(box, bounds_in(min(node.first + i, node.last - 1)));
  box = fold_halves(box, [](const Bounds<T>& a, const Bounds<T>& b) { return enclose(a, b); });
  Branch<T> branch{};
  const BranchRule<T> rule = walk.centre(branch, box);
  const Group<T> group = walk.group(box, node.first, node.last);

  double error = 0;
  __syncwarp();
  if (lane == 0) stack[0] = 1;
  // Accepted cells wait in a ring until there is one for each lane.
  for (int height = 1, accepted = 0, expanded = 0; height > 0 || expanded < accepted;) {
    if (height > 0) {
      const Judged<T> own = take_nodes(walk, group, rule, full, common_softening, stack, height, error);
      const Vote far(own.verdict == Verdict::cell);
      const Vote near(own.verdict == Verdict::near);
      if (branch.listed + near.count() > walk.room_of(node)) {
        branch.listed = -1;
        break;
      }
      if (own.verdict == Verdict::cell) queue[(accepted + far.rank()) % (2 * nodes_at_once)] = own.cell;
      if (own.verdict == Verdict::near)
        walk.near_nodes_of(node.first)[branch.listed + near.rank()] = own.number;
      accepted += far.count();
      branch.listed += near.count();
      if (accepted - expanded < nodes_at_once) continue;
    }
    __syncwarp();
    const bool fills = expanded + lane >= accepted;
    Cell<T> cell = queue[(fills ? expanded : expanded + lane) % (2 * nodes_at_once)];
    if (fills) cell.centre.mass = 0;
    branch.local.add(branch.local.terms, cell,
                     full ? fma(sum.share, cell.softening_term, branch.softening_term) : common_softening);
    expanded += nodes_at_once;
  }
#pragma unroll
  for (T& term : branch.local.terms) term = sum_of_lanes(term);
  branch.error = sum_of_lanes(error) + branch.local.last_terms_squared();
  if (lane == 0) walk.branches[node.first] = branch;
}

/// Only the device knows how many branches there are, so a block takes every `blocks`-th.
template <class T>
__global__ void __launch_bounds__(warp_size, sizeof(T) == 4 ? 12 : 8)
    branch_kernel(Index first_block, const __grid_constant__ Walk<T> walk, Index blocks) {
  for (Index i = first_block + blockIdx.x; i < static_cast<Index>(*walk.targets.branch_count); i += blocks)
    walk_branch(walk, Node(walk.targets.nodes[walk.targets.branches[i]]));
}

/// A warp's shared memory.
template <class T>
struct Strand {
  int stack[most_on_stack];
  Cell<T> cells[nodes_at_once];
  Body<T> bodies[leaf_bodies];
  T softening_terms[leaf_bodies];

  /// Once the walk is over.
  __device__ __forceinline__ Field<T>& sum() { return reinterpret_cast<Field<T>&>(bodies[lane_index()]); }
};

template <class T>
__device__ __forceinline__ Field<T> sum_of_strands(const Field<T>& own) {
  if (blockDim.x == warp_size) return own;
  static_assert(most_strands == 4);
  auto* strands = shared_memory<Strand<T>>();
  __syncwarp();
  strands[warp_index()].sum() = own;
  __syncthreads();
  const Field<T> sum = (strands[0].sum() + strands[2].sum()) + (strands[1].sum() + strands[3].sum());
  __syncthreads();
  return sum;
}

/// `walks` counts this one.
template <class T, bool Full>
__device__ __forceinline__ LeafError walk_leaf(const Walk<T>& walk, int leaf, double limit, int walks) {
  Strand<T>& strand = shared_memory<Strand<T>>()[warp_index()];
  int* stack = strand.stack;
  const Summation<T>& sum = walk.sum;
  const int lane = lane_index();
  const int place = leaf * leaf_bodies + lane;
  const int read = min(place, static_cast<int>(sum.targets.count) - 1);
  const Body<T> target = sum.targets.bodies[read];
  const T own_softening_term = Full ? sum.targets.softening_terms[read] : 0;
  const T common_softening = sum.common_softening();
  const auto softening_with = [&](T softening_term) {
    return Full ? fma(sum.share, softening_term, own_softening_term) : common_softening;
  };

  Field<T> field{};
  double far_error = 0;
  int height = 1;
  const int number = walk.branch_of(leaf, limit);
  if (number >= 0) {
    const Branch<T>& branch = walk.branches[number];
    height = branch.listed;
    for (int i = lane; i < height; i += warp_size) stack[i] = walk.near_nodes_of(number)[i];
    field = branch.local.at(target);
    far_error = branch.error;
  } else if (lane == 0) {
    stack[0] = 1;
  }
  const Bounds<T> box = fold_halves(bounds_of(target, T(0)),
                                    [](const Bounds<T>& a, const Bounds<T>& b) { return enclose(a, b); });
  const Body<T> middle = shuffle(target, leaf_bodies / 2);
  Field<T> rough = lane == leaf_bodies / 2 ? Field<T>{field.x, field.y, field.z, 0} : Field<T>{};
#pragma unroll 2
  for (int i = lane; i < height; i += warp_size) {
    const Cell<T>& cell = walk.cells[stack[i]];
    add_roughly(rough, middle, box, cell, Full ? 2 * cell.softening_term : common_softening);
  }
  const LeafRule rule = walk.leaf_rule(number >= 0, limit, sum_of_lanes(rough));
  const Group<T> group = walk.group(box, leaf, leaf + 1);
  const int own_leaf = sum.own_source == 0 ? leaf : -1;
  if (warp_index() != 0) field = {};

  double error = 0;
  while (height > 0) {
    const Judged<T> own = take_nodes(walk, group, rule, Full, common_softening, stack, height, error);
    const bool in_strand = (own.number & (blockDim.x / warp_size - 1)) == warp_index();
    const Verdict verdict = in_strand ? own.verdict : Verdict::empty;
    const Vote accepted(verdict == Verdict::cell);
    if (verdict == Verdict::cell) strand.cells[accepted.rank()] = own.cell;
    // Each leaf's bodies are loaded while what comes before is summed.
    unsigned leaves = Vote(verdict == Verdict::near).lanes;
    int next_leaf = 0;
    Body<T> next_body{};
    T next_softening_term = 0;
    const auto load_next = [&] {
      if (leaves == 0) return;
      next_leaf = shuffle(own.node.first, __ffs(leaves) - 1);
      const int source = min(next_leaf * leaf_bodies + lane, static_cast<int>(sum.sources.count) - 1);
      next_body = sum.sources.bodies[source];
      if (Full) next_softening_term = sum.sources.softening_terms[source];
    };
    load_next();
    __syncwarp();
#pragma unroll 2
    for (int i = 0; i < accepted.count(); ++i)
      add_cell<Full>(field, target, strand.cells[i], softening_with(strand.cells[i].softening_term));

    while (leaves != 0) {
      const int source_leaf = next_leaf;
      const int count = min(static_cast<int>(sum.sources.count) - source_leaf * leaf_bodies, leaf_bodies);
      __syncwarp();
      strand.bodies[lane] = {next_body.x, next_body.y, next_body.z, scaled_mass(next_body.mass)};
      if (Full) strand.softening_terms[lane] = next_softening_term;
      __syncwarp();
      leaves &= leaves - 1;
      load_next();
      const auto add = [&](int i, bool itself) {
        const Separation<T> apart(target, strand.bodies[i], softening_with(strand.softening_terms[i]));
        const T weight = strand.bodies[i].mass * scaled_inverse_cube<T, true>(apart.squared);
        apart.template pull_first<Full>(field, itself ? 0 : weight);
      };
      if (source_leaf == own_leaf || count < leaf_bodies) {
#pragma unroll 1
        for (int i = 0; i < count; ++i) add(i, source_leaf == own_leaf && i == lane);
      } else {
#pragma unroll 8
        for (int i = 0; i < leaf_bodies; ++i) add(i, false);
      }
    }
  }
  field = sum_of_strands(field);
  error = far_error + sum_of_lanes(error);
  const double excess = sum_of_lanes(place == read ? walk.control.excess(error, squared_force(field)) : 0);
  if (place == read && warp_index() == 0)
    sum.totals[walk.targets.order[place]] = {field.x, field.y, field.z, Full ? field.potential : 0};
  return {limit, error, excess, walks};
}

template <class T, bool Full>
__global__ void __launch_bounds__(most_strands* warp_size, sizeof(T) == 4 ? 7 : 4)
    leaf_kernel(Index first_block, const __grid_constant__ Walk<T> walk) {
  const auto leaf = static_cast<int>(first_block + blockIdx.x);
  LeafError last = walk.control.leaves[leaf];
  for (double limit = 0; (limit = walk.control.limit(leaf, last)) != no_walk;) {
    __syncwarp();
    last = walk_leaf<T, Full>(walk, leaf, limit, last.walks + 1);
  }
  __syncwarp();
  if (thread_index() == 0) walk.control.note(leaf, last);
}

}  // namespace

template <class T>
void walk_branches_on_gpu(Executor& executor, const Walk<T>& walk) {
  // A branch has 20 leaves or so.
  const Index blocks = ceil_div(count_leaves(walk.sum.targets.count), 8);
  const double cells =
      min(1000 / (walk.theta * walk.theta * walk.theta), 1.0 * count_leaves(walk.sum.sources.count));
  const double cycles = arithmetic_cycles<T>(executor.gpu().properties(), 500 * cells);
  launch(executor.gpu(), branch_kernel<T>, {blocks, warp_size, {0, cycles}}, walk, blocks);
}

template <class T>
void walk_on_gpu(Executor& executor, const Walk<T>& walk) {
  const double pairs =
      min(2000 / (walk.theta * walk.theta * walk.theta) + 4000, 2.0 * walk.sum.sources.count);
  const double cycles = arithmetic_cycles<T>(executor.gpu().properties(), 14 * pairs * leaf_bodies);
  launch(executor.gpu(), walk.sum.full() ? leaf_kernel<T, true> : leaf_kernel<T, false>,
         {ceil_div(walk.sum.targets.count, leaf_bodies),
          walk.strands() * warp_size,
          {0, cycles},
          walk.strands() * static_cast<int>(sizeof(Strand<T>))},
         walk);
}

template void walk_branches_on_gpu(Executor&, const Walk<float>&);
template void walk_branches_on_gpu(Executor&, const Walk<double>&);
template void walk_on_gpu(Executor&, const Walk<float>&);
template void walk_on_gpu(Executor&, const Walk<double>&);

}  // namespace twinkern::jobs::nbody

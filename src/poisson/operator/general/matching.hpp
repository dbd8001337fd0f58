/// The passes that gather nodes into aggregates along strong links, and that find the aggregates' equations.
///
/// Every node starts as a group of its own. In each round a group chooses its best neighbouring group, and
/// two that choose each other merge. Joining groups with diagonals d, sinks s and a link w between them costs
///
///   H(d1, d2) / (w + H(s1, s2)),   where H(a, b) = a b / (a + b),
///
/// which is the quality measure of Notay's pairwise aggregation: about how many sweeps an error takes to die
/// that is constant on each group and opposite between them. It is huge across a weak link between two strong
/// regions, so those are never joined. Costs are compared in whole octaves and ties go by integers, so no
/// choice depends on the order in which threads run.
#pragma once

#include "poisson/operator/general/graphs.hpp"
#ifdef __CUDACC__
#include "exec/map.cuh"
#endif

namespace twinkern::jobs::poisson {

/// Kept at a group's root, which is its lowest node.
struct Group {
  float diagonal, sink;
  std::uint32_t key;  ///< The root's coordinates with their bits interleaved.
  std::int32_t size;
};

struct Groups {
  Node* root;  ///< Of each node, or no_node.
  Node* next;  ///< Member of the same group.
  Node* choice;
  Group* groups;
};

#ifdef __CUDACC__
template <class T>
struct OwnColumn {
  T (*rows)[gpu::map_threads];

  __device__ T& operator[](int i) const { return rows[i][threadIdx.x]; }
};
#endif

/// Calls `f(root, weight)` for each group that the group of `root` is linked to, in ascending order, and
/// returns the weight of its links to nodes in no group.
template <class Graph, class F>
TWINKERN_SHARED double for_each_neighbour(const Graph& graph, const Node* roots, const Node* next, Node root,
                                          const F& f) {
  // The lowest neighbours that have not been passed on. A group with more is gone through again.
#ifdef __CUDA_ARCH__
  // A GPU thread's own arrays would be written through to the card's memory.
  constexpr int room = 14;
  __shared__ Node all_found[room][gpu::map_threads];
  __shared__ double all_weights[room][gpu::map_threads];
  const OwnColumn<Node> found{all_found};
  const OwnColumn<double> weights{all_weights};
#else
  constexpr int room = 48;
  Node found[room];
  double weights[room];
#endif
  double lost = 0;
  for (Node passed = no_node;; passed = found[room - 1]) {
    int count = 0;
    bool has_more = false;
    lost = 0;
    for (Node member = root; member != no_node; member = next[member]) {
      graph.for_each_link(member, [&](Node node, float weight) TWINKERN_INLINED {
        const Node other = roots[node];
        if (other == no_node) lost += weight;
        if (other == root || other <= passed) return;
        int place = count;
        while (place > 0 && found[place - 1] > other) --place;
        if (place > 0 && found[place - 1] == other) {
          weights[place - 1] += weight;
          return;
        }
        has_more = has_more || count == room;
        if (place == room) return;
        count = min(count + 1, room);
        for (int i = count - 1; i > place; --i) {
          found[i] = found[i - 1];
          weights[i] = weights[i - 1];
        }
        found[place] = other;
        weights[place] = weight;
      });
    }
    for (int i = 0; i < count; ++i) f(found[i], weights[i]);
    if (!has_more) return lost;
  }
}

/// The low bits of the coordinates, interleaved. On an even grid, merging the groups whose keys differ least
/// makes cubes.
TWINKERN_SHARED std::uint32_t key_of(const Lattice& lattice, Node node) {
  const auto pitch = static_cast<std::uint32_t>(lattice.pitch);
  const auto rows = static_cast<std::uint32_t>(lattice.n[1]);
  const auto spread = [](std::uint32_t bits) TWINKERN_INLINED {
    bits = (bits & 0x3ffU) * 0x10001U & 0xff0000ffU;
    bits = bits * 0x101U & 0x0f00f00fU;
    bits = bits * 0x11U & 0xc30c30c3U;
    return bits * 5U & 0x49249249U;
  };
  const std::uint32_t line = static_cast<std::uint32_t>(node) / pitch;
  return spread(static_cast<std::uint32_t>(node) % pitch) | spread(line % rows) << 1 |
         spread(line / rows) << 2;
}

/// Leaves out the nodes that have no links, or whose sink is so much of their diagonal that sweeps suffice.
template <class Graph>
struct StartGroups {
  Graph graph;
  Groups all;
  Lattice lattice;
  const std::uint32_t* keys;  ///< Null on the finest level.

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index index) const {
    const auto node = static_cast<Node>(index);
    float links = 0;
    graph.for_each_link(node, [&](Node /*other*/, float weight) TWINKERN_INLINED { links += weight; });
    const float sink = graph.sink(node);
    const bool is_kept = links > sink;
    all.root[node] = is_kept ? node : no_node;
    all.next[node] = no_node;
    all.choice[node] = node;
    if (is_kept)
      all.groups[node] = {links + sink, sink, keys != nullptr ? keys[node] : key_of(lattice, node), 1};
  }
};

TWINKERN_SHARED double in_series(double a, double b) { return a * b > 0 ? a * b / (a + b) : 0; }

template <class Graph>
struct ChoosePartner {
  Graph graph;
  Groups all;
  double most_cost;
  int most_size;
  bool is_retrying;  ///< With higher limits, so that a group which found no partner may find one now.

  TWINKERN_SHARED bool chooses(Node node) const {
    return all.root[node] == node && (all.choice[node] != no_node || is_retrying);
  }

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index index) const {
    const auto node = static_cast<Node>(index);
    if (!chooses(node)) return;
    const Group own = all.groups[node];
    Node best = no_node;
    std::uint64_t least = ~std::uint64_t{0};
    if (own.size < most_size) {
      for_each_neighbour(graph, all.root, all.next, node, [&](Node root, double weight) TWINKERN_INLINED {
        const Group other = all.groups[root];
        if (own.size + other.size > most_size) return;
        const double cost =
            in_series(own.diagonal, other.diagonal) / (weight + in_series(own.sink, other.sink));
        // The factor keeps the costs of an even grid away from the edges of the octaves.
        const std::uint64_t rank =
            bit_cast<std::uint64_t>(1.2 * max(cost, 1.0)) >> 52 << 32 | (own.key ^ other.key);
        if (cost <= most_cost && rank < least) {
          least = rank;
          best = root;
        }
      });
    }
    all.choice[node] = best;
  }
};

template <class Graph>
void choose_partners_on_gpu(Executor& executor, const ChoosePartner<Graph>& pass, Index groups);

/// The lower root of each pair takes over the other's members.
struct MergePartners {
  Groups all;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index node) const {
    const Node partner = all.choice[node];
    if (partner <= node || all.choice[partner] != node) return;
    Group& own = all.groups[node];
    const Group other = all.groups[partner];
    own = {own.diagonal + other.diagonal, own.sink + other.sink, own.key, own.size + other.size};
    auto last = static_cast<Node>(node);
    while (all.next[last] != no_node) last = all.next[last];
    all.next[last] = partner;
    for (Node member = partner; member != no_node; member = all.next[member])
      all.root[member] = static_cast<Node>(node);
  }
};

/// Prefix sums are taken in blocks of so many, each by one thread, and the blocks' totals on the host.
TWINKERN_SHARED Index scan_block(Index count) { return min<Index>(8 + count / 16384, 256); }

/// Counts the roots in each block or, given where each block starts, numbers them.
struct NumberRoots {
  Groups all;
  Index count;
  Index* of_blocks;
  Node* first;  ///< Null while counting.
  std::uint32_t* keys;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index block) const {
    Index number = first != nullptr ? of_blocks[block] : 0;
    const Index begin = block * scan_block(count), end = min(begin + scan_block(count), count);
    for (Index node = begin; node < end; ++node) {
      if (all.root[node] != node) continue;
      if (first != nullptr) {
        first[number] = static_cast<Node>(node);
        keys[number] = all.groups[node].key;
        all.choice[node] = static_cast<Node>(number);
      }
      ++number;
    }
    if (first == nullptr) of_blocks[block] = number;
  }
};

/// Sums the counts in each block or, given where each block starts, turns them into running totals.
struct ScanCounts {
  Index* counts;
  Index count;
  Index* of_blocks;
  bool is_placing;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index block) const {
    Index total = is_placing ? of_blocks[block] : 0;
    const Index begin = block * scan_block(count), end = min(begin + scan_block(count), count);
    for (Index i = begin; i < end; ++i) {
      total += counts[i];
      if (is_placing) counts[i] = total;
    }
    if (!is_placing) of_blocks[block] = total;
  }
};

/// The Galerkin product for a prolongation that is constant on each aggregate: links between aggregates add
/// up, and those within one vanish. While `coarse.links` is null it only counts each row's links.
template <class Graph>
struct SumAggregates {
  Graph graph;
  Groups all;  ///< With each root's number as its choice.
  const Node* first;
  SparseGraph coarse;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index node) const {
    const bool is_counting = coarse.links == nullptr;
    Index place = is_counting ? 0 : coarse.starts[node];
    double links = 0;
    double sink = for_each_neighbour(graph, all.root, all.next, first[node],
                                     [&](Node root, double weight) TWINKERN_INLINED {
                                       if (!is_counting)
                                         coarse.links[place] = {all.choice[root], static_cast<float>(weight)};
                                       links += weight;
                                       ++place;
                                     });
    if (is_counting) {
      coarse.starts[node + 1] = place;
      return;
    }
    for (Node member = first[node]; member != no_node; member = all.next[member]) sink += graph.sink(member);
    coarse.sinks[node] = static_cast<float>(sink);
    coarse.inverse_diagonal[node] = links + sink > 0 ? static_cast<float>(1 / (links + sink)) : 0;
  }
};

template <class Graph>
void sum_aggregates_on_gpu(Executor& executor, const SumAggregates<Graph>& pass);

/// Replaces each node's root by that root's number.
struct NameParents {
  Groups all;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index node) const {
    if (all.root[node] != no_node) all.root[node] = all.choice[all.root[node]];
  }
};

}  // namespace twinkern::jobs::poisson

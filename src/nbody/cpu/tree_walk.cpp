/// A leaf of targets first lists what pulls it, and then takes two SIMD registers of targets at a time
/// through the list.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "nbody/cpu/tree_walk.cpp"
#include <algorithm>
#include <span>

#include "nbody/tree/walk.hpp"
// This file is included again from here, once for each instruction set.
#include "cpu/simd.hpp"
#include "exec/parallel.hpp"

HWY_BEFORE_NAMESPACE();
namespace twinkern::jobs::nbody::HWY_NAMESPACE {

using cpu::HWY_NAMESPACE::Lanes;
namespace hn = hwy::HWY_NAMESPACE;

template <class T, bool Full>
class Walker {
 public:
  using V = Lanes<T>;
  static constexpr int registers = 2;

  explicit Walker(const Walk<T>& walk) : walk_(walk), common_softening_(walk.sum.common_softening()) {}

  void run(int leaf) {
    const Points<T>& targets = walk_.sum.targets;
    const int first = leaf * leaf_bodies;
    const int count = static_cast<int>(min<Index>(targets.count - first, leaf_bodies));
    for (int i = 0; i < leaf_bodies; ++i) {
      for (int axis = 0; axis < 3; ++axis)
        at_[axis][i] = coordinate(targets.bodies[first + min(i, count - 1)], axis);
      at_[3][i] = Full ? targets.spreads[first + min(i, count - 1)] : 0;
    }
    Group<T> group{{}, {}, walk_.own_leaf(leaf)};
    for (int axis = 0; axis < 3; ++axis) {
      group.least[axis] = std::ranges::min(at_[axis]);
      group.greatest[axis] = std::ranges::max(at_[axis]);
    }
    list_nodes(group);
    for (int i = 0; i < count; i += registers * V::count) sum_from(i, group.own_leaf);
    for (int i = 0; i < count; ++i)
      walk_.sum.totals[walk_.target_order[first + i]] = {sums_[0][i], sums_[1][i], sums_[2][i], sums_[3][i]};
  }

 private:
  void list_nodes(const Group<T>& group) {
    nodes_.clear();
    int stack[most_on_stack] = {1};
    for (int height = 1; height > 0;) {
      const int taken = nodes_to_take(height);
      height -= taken;
      // Sorted by verdict without branches, which would be mispredicted.
      int sorted[4][nodes_at_once];
      int counts[4] = {};
      for (int i = 0; i < taken; ++i) {
        const int node = stack[height + i];
        const Cell<T>& cell = walk_.cells[node];
        const auto verdict = static_cast<int>(
            walk_.judge(group, walk_.nodes[node], cell, Full ? 2 * cell.spread : common_softening_));
        sorted[verdict][counts[verdict]++] = node;
      }
      const auto each = [&](Verdict verdict) {
        return std::span(sorted[static_cast<int>(verdict)], counts[static_cast<int>(verdict)]);
      };
      for (const int node : each(Verdict::cell)) nodes_.push_back(node);
      for (const int node : each(Verdict::leaf)) nodes_.push_back(~walk_.nodes[node].first);
      for (const int node : each(Verdict::opened)) {
        stack[height++] = 2 * walk_.nodes[node].cut;
        stack[height++] = 2 * walk_.nodes[node].cut + 1;
      }
    }
  }

  HWY_FLATTEN void sum_from(int first_target, int own_leaf) {
    const Points<T>& sources = walk_.sum.sources;
    Field<V> fields[registers];
    const auto for_each_register = [&](T spread, const auto& f) {
#pragma GCC unroll 4
      for (int r = 0; r < registers; ++r) {
        const int i = first_target + r * V::count;
        f(fields[r], Body<V>{V::load(at_[0] + i), V::load(at_[1] + i), V::load(at_[2] + i), {}},
          Full ? V::load(at_[3] + i) + V(walk_.sum.share * spread) : V(common_softening_), i);
      }
    };
    const auto add_leaf = [&](int leaf, auto own) {
      const int first = leaf * leaf_bodies;
      for (int j = first; j < min<Index>(first + leaf_bodies, sources.count); ++j) {
        const auto source = broadcast<V>(sources.bodies[j]);
        for_each_register(Full ? sources.spreads[j] : 0,
                          [&](Field<V>& field, const Body<V>& target, const V& softening, int i) {
                            const Separation<V> apart(target, source, softening);
                            V weight = source.mass * inverse_cube<T>(apart.squared);
                            if constexpr (own)
                              weight = hn::IfThenZeroElse(
                                  hn::Eq(hn::Iota(typename V::Tag{}, i), V(T(j - first)).raw), weight.raw);
                            apart.template pull_first<Full>(field, weight);
                          });
      }
    };
    for (const int node : nodes_) {
      if (node < 0) {
        ~node == own_leaf ? add_leaf(~node, std::true_type{}) : add_leaf(~node, std::false_type{});
        continue;
      }
      const Cell<T>& cell = walk_.cells[node];
      for_each_register(cell.spread, [&](Field<V>& field, const Body<V>& target, const V& softening,
                                         int /*i*/) { add_cell<Full>(field, target, cell, softening); });
    }
    for_each_register(0,
                      [&](const Field<V>& field, const Body<V>& /*target*/, const V& /*softening*/, int i) {
                        field.x.store(sums_[0] + i);
                        field.y.store(sums_[1] + i);
                        field.z.store(sums_[2] + i);
                        field.potential.store(sums_[3] + i);
                      });
  }

  const Walk<T>& walk_;
  T common_softening_;
  std::vector<int> nodes_;  ///< Nodes that pull as cells, and leaves with their bits inverted.
  alignas(64) T at_[4][leaf_bodies];
  T sums_[4][leaf_bodies];
};

template <class T>
void walk_leaves(const Walk<T>& walk, Index begin, Index end) {
  const auto run = [&](auto walker) {
    for (Index leaf = begin; leaf < end; ++leaf) walker.run(static_cast<int>(leaf));
  };
  walk.sum.full() ? run(Walker<T, true>(walk)) : run(Walker<T, false>(walk));
}

}  // namespace twinkern::jobs::nbody::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinkern::jobs::nbody {

template <class T>
void walk_on_cpu(Executor& executor, const Walk<T>& walk) {
  auto* kernel = TWINKERN_FOR_INSTRUCTION_SET(executor.instruction_set(), walk_leaves<T>);
  parallel_for(executor, ceil_div(walk.sum.targets.count, leaf_bodies), 4,
               [&](Index begin, Index end) { kernel(walk, begin, end); });
}

template void walk_on_cpu(Executor&, const Walk<float>&);
template void walk_on_cpu(Executor&, const Walk<double>&);

}  // namespace twinkern::jobs::nbody
#endif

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
    if (walk_.limits[leaf] == no_walk) return;
    const Points<T>& targets = walk_.sum.targets;
    const int first = leaf * leaf_bodies;
    const int count = static_cast<int>(min<Index>(targets.count - first, leaf_bodies));
    for (int i = 0; i < leaf_bodies; ++i) {
      for (int axis = 0; axis < 3; ++axis)
        at_[axis][i] = coordinate(targets.bodies[first + min(i, count - 1)], axis);
      at_[3][i] = Full ? targets.spreads[first + min(i, count - 1)] : 0;
    }
    Group<T> group{{}, {}, walk_.own_leaf(leaf), walk_.limits[leaf]};
    for (int axis = 0; axis < 3; ++axis) {
      group.least[axis] = std::ranges::min(at_[axis]);
      group.greatest[axis] = std::ranges::max(at_[axis]);
    }
    walk_.errors[leaf] = list_nodes(group);
    for (int i = 0; i < count; i += registers * V::count) sum_from(i, group.own_leaf);
    for (int i = 0; i < count; ++i)
      walk_.sum.totals[walk_.target_order[first + i]] = {sums_[0][i], sums_[1][i], sums_[2][i], sums_[3][i]};
  }

 private:
  /// Walk::judge for several nodes, in SIMD lanes.
  void judge(const Group<T>& group, const int* numbers, int taken, double* errors, int* verdicts) {
    for (int i = 0; i < taken; ++i) {
      const Cell<T>& cell = walk_.cells[numbers[i]];
      const Node& node = walk_.nodes[numbers[i]];
      seen_.x[i] = cell.centre.x;
      seen_.y[i] = cell.centre.y;
      seen_.z[i] = cell.centre.z;
      seen_.mass[i] = cell.centre.mass;
      seen_.reach[i] = cell.reach_squared;
      if constexpr (Full) seen_.softening[i] = 2 * cell.spread;
      seen_.cut[i] = node.cut;
      seen_.holds[i] = group.is_in(node);
    }
    alignas(64) T margins[nodes_at_once], angles[nodes_at_once], misses[nodes_at_once];
    for (int i = 0; i < nodes_at_once; i += V::count) {
      const Body<V> centre{V::load(seen_.x + i), V::load(seen_.y + i), V::load(seen_.z + i),
                           V::load(seen_.mass + i)};
      const Sight<V> sight(group, centre, V::load(seen_.reach + i),
                           Full ? V::load(seen_.softening + i) : V(common_softening_));
      sight.margin.store(margins + i);
      sight.angle.store(angles + i);
      sight.miss.store(misses + i);
    }
    const double limit = group.limit;
    TWINKERN_SIMD
    for (int i = 0; i < nodes_at_once; ++i) {
      const double squared = squared_error(misses[i], angles[i]);
      const bool far = is_far(margins[i], squared, limit) & (seen_.holds[i] == 0);
      const bool empty = (seen_.reach[i] < 0) | (i >= taken);
      errors[i] += far & !empty ? squared : 0;
      verdicts[i] = static_cast<int>(verdict_on(empty, far, seen_.cut[i]));
    }
  }

  /// Returns the squared error.
  double list_nodes(const Group<T>& group) {
    listed_ = 0;
    double errors[nodes_at_once] = {};
    int stack[most_on_stack + 2];
    stack[0] = 1;
    for (int height = 1; height > 0;) {
      const int taken = nodes_to_take(height);
      height -= taken;
      int numbers[nodes_at_once];
      int verdicts[nodes_at_once];
      std::copy_n(stack + height, taken, numbers);
      judge(group, numbers, taken, errors, verdicts);
      if (std::ssize(nodes_) <= listed_ + nodes_at_once) nodes_.resize(2 * (listed_ + nodes_at_once));
      // Each is written and then kept or not, since branches would be mispredicted.
      int leaves[nodes_at_once];
      int leaf_count = 0;
      int* next = nodes_.data() + listed_;
      for (int i = 0; i < taken; ++i) {
        const auto verdict = static_cast<Verdict>(verdicts[i]);
        *next = leaves[leaf_count] = numbers[i];
        stack[height] = 2 * seen_.cut[i];
        stack[height + 1] = 2 * seen_.cut[i] + 1;
        next += verdict == Verdict::cell;
        leaf_count += verdict == Verdict::leaf;
        height += 2 * (verdict == Verdict::opened);
      }
      for (int i = 0; i < leaf_count; ++i) *next++ = ~walk_.nodes[leaves[i]].first;
      listed_ = next - nodes_.data();
    }
    for (int half = nodes_at_once / 2; half > 0; half /= 2) {
      for (int i = 0; i < half; ++i) errors[i] += errors[i + half];
    }
    return errors[0];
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
    for (const int node : std::span(nodes_.data(), listed_)) {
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
  Index listed_ = 0;
  /// The nodes that are being judged.
  struct alignas(64) {
    T x[nodes_at_once], y[nodes_at_once], z[nodes_at_once], mass[nodes_at_once];
    T reach[nodes_at_once], softening[nodes_at_once];
    int cut[nodes_at_once], holds[nodes_at_once];
  } seen_ = {};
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

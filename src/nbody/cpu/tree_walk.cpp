/// A walk first lists what it accepts. A branch then takes its cells a SIMD register at a time, and a leaf
/// takes two registers of targets at a time through the list.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "nbody/cpu/tree_walk.cpp"
#include <algorithm>
#include <array>
#include <numeric>
#include <span>

#include "nbody/tree/walk.hpp"
// This file is included again from here, once for each instruction set.
#include "cpu/simd.hpp"
#include "exec/parallel.hpp"

HWY_BEFORE_NAMESPACE();
namespace twinkern::jobs::nbody::HWY_NAMESPACE {

using cpu::HWY_NAMESPACE::Lanes;
namespace hn = hwy::HWY_NAMESPACE;

template <class V>
V fold_halves(V* parts, int count) {
  for (int half = count / 2; half > 0; half /= 2) {
    for (int i = 0; i < half; ++i) parts[i] = parts[i] + parts[i + half];
  }
  return parts[0];
}

template <class T>
Bounds<T> bounds_of(const Points<T>& points, int first_leaf, int last_leaf) {
  const Points<T> part =
      points.part(Index{first_leaf} * leaf_bodies, min(Index{last_leaf} * leaf_bodies, points.count));
  Bounds<T> box{};
  for (Index i = 0; i < part.count; ++i) {
    const Body<T>& body = part.bodies[i];
    const T at[4] = {body.x, body.y, body.z, part.softening_terms != nullptr ? part.softening_terms[i] : 0};
    TWINKERN_UNROLL
    for (int k = 0; k < 4; ++k) {
      box.least[k] = i == 0 ? at[k] : twinkern::min(box.least[k], at[k]);
      box.greatest[k] = i == 0 ? at[k] : twinkern::max(box.greatest[k], at[k]);
    }
  }
  return box;
}

template <class T>
class Lister {
 public:
  using V = Lanes<T>;

  explicit Lister(const Walk<T>& walk) : walk_(walk), common_softening_(walk.sum.common_softening()) {}

  /// Nodes that pull as cells, and near ones with their bits inverted.
  std::span<const int> listed() const { return {nodes_.data(), listed_}; }

  /// Returns the squared error.
  template <class Rule>
  double list(const Group<T>& group, const Rule& rule, std::span<const int> starts) {
    listed_ = 0;
    double errors[nodes_at_once] = {};
    int stack[most_on_stack + 2];
    std::ranges::copy(starts, stack);
    for (auto height = static_cast<int>(starts.size()); height > 0;) {
      const int taken = nodes_to_take(height);
      height -= taken;
      int numbers[nodes_at_once];
      int verdicts[nodes_at_once];
      std::copy_n(stack + height, taken, numbers);
      judge(group, rule, numbers, taken, errors, verdicts);
      if (nodes_.size() <= listed_ + nodes_at_once) nodes_.resize(2 * (listed_ + nodes_at_once));
      // Each is written and then kept or not, since branches would be mispredicted.
      int near[nodes_at_once];
      int near_count = 0;
      int* next = nodes_.data() + listed_;
      for (int i = 0; i < taken; ++i) {
        const auto verdict = static_cast<Verdict>(verdicts[i]);
        *next = near[near_count] = numbers[i];
        stack[height] = 2 * seen_.cut[i];
        stack[height + 1] = 2 * seen_.cut[i] + 1;
        next += verdict == Verdict::cell;
        near_count += verdict == Verdict::near;
        height += 2 * (verdict == Verdict::opened);
      }
      for (int i = 0; i < near_count; ++i) *next++ = ~near[i];
      listed_ = next - nodes_.data();
    }
    return fold_halves(errors, nodes_at_once);
  }

 private:
  /// Several nodes, in SIMD lanes.
  template <class Rule>
  void judge(const Group<T>& group, const Rule rule, const int* numbers, int taken, double* errors,
             int* verdicts) {
    const bool full = walk_.sum.full();
    for (int i = 0; i < taken; ++i) {
      const Cell<T>& cell = walk_.cells[numbers[i]];
      const Node& node = walk_.nodes[numbers[i]];
      seen_.x[i] = cell.centre.x;
      seen_.y[i] = cell.centre.y;
      seen_.z[i] = cell.centre.z;
      seen_.mass[i] = cell.centre.mass;
      seen_.reach[i] = cell.reach_squared;
      seen_.radius[i] = cell.radius_squared;
      if (full) seen_.softening[i] = 2 * cell.softening_term;
      seen_.cut[i] = node.cut;
      seen_.holds[i] = group.overlaps(node);
    }
    alignas(64) T distances[nodes_at_once], angles[nodes_at_once], misses[nodes_at_once];
    for (int i = 0; i < nodes_at_once; i += V::count) {
      const Body<V> centre{V::load(seen_.x + i), V::load(seen_.y + i), V::load(seen_.z + i),
                           V::load(seen_.mass + i)};
      const Sight<V> sight(group.box, centre, V::load(seen_.reach + i),
                           full ? V::load(seen_.softening + i) : V(common_softening_));
      sight.distance_squared.store(distances + i);
      sight.angle.store(angles + i);
      sight.miss.store(misses + i);
    }
    TWINKERN_SIMD
    for (int i = 0; i < nodes_at_once; ++i) {
      const double squared = squared_error(misses[i], angles[i]);
      verdicts[i] = static_cast<int>(rule(distances[i], seen_.reach[i], seen_.radius[i], squared,
                                          seen_.holds[i] != 0, seen_.cut[i] != 0));
      errors[i] += (verdicts[i] == static_cast<int>(Verdict::cell)) & (i < taken) ? squared : 0;
    }
  }

  const Walk<T>& walk_;
  T common_softening_;
  std::vector<int> nodes_;
  std::size_t listed_ = 0;
  /// The nodes that are being judged.
  struct alignas(64) {
    T x[nodes_at_once], y[nodes_at_once], z[nodes_at_once], mass[nodes_at_once];
    T reach[nodes_at_once], radius[nodes_at_once], softening[nodes_at_once];
    int cut[nodes_at_once], holds[nodes_at_once];
  } seen_ = {};
};

constexpr int root[] = {1};

/// Sums the terms of a branch's expansion. The last turn is filled up with its first cell, without mass.
template <class T>
HWY_FLATTEN void expand(const Walk<T>& walk, const std::vector<int>& cells, Branch<T>& branch) {
  using V = Lanes<T>;
  constexpr int registers = nodes_at_once / V::count;
  constexpr int fields = 12;  // All but the last.
  V sums[registers][local_terms];
  const V common_softening(walk.sum.common_softening());
  for (Index first = 0; first < std::ssize(cells); first += nodes_at_once) {
    alignas(64) T columns[registers][fields][V::count];
    for (int i = 0; i < nodes_at_once; ++i) {
      const bool fills = first + i >= std::ssize(cells);
      Cell<T> cell = walk.cells[cells[fills ? first : first + i]];
      if (fills) cell.centre.mass = 0;
      const auto values = bit_cast<std::array<T, sizeof(cell) / sizeof(T)>>(cell);
      TWINKERN_UNROLL
      for (int k = 0; k < fields; ++k) columns[i / V::count][k][i % V::count] = values[k];
    }
#pragma GCC unroll 1
    for (int r = 0; r < registers; ++r) {
      const auto field = [&](int k) { return V::load(columns[r][k]); };
      const Cell<V> cell{{field(0), field(1), field(2), field(3)},
                         field(4),
                         field(5),
                         field(6),
                         field(7),
                         field(8),
                         field(9),
                         field(10),
                         field(11),
                         {}};
      branch.local.add(sums[r], cell,
                       walk.sum.full() ? V(branch.softening_term) + V(walk.sum.share) * cell.softening_term
                                       : common_softening);
    }
  }
  for (int k = 0; k < local_terms; ++k) {
    T parts[nodes_at_once];
    for (int r = 0; r < registers; ++r) sums[r][k].store(parts + r * V::count);
    branch.local.terms[k] = fold_halves(parts, nodes_at_once);
  }
}

template <class T>
void walk_branches(const Walk<T>& walk, Index begin, Index end) {
  Lister<T> lister(walk);
  std::vector<int> cells;
  for (Index i = begin; i < end; ++i) {
    const Node node = walk.targets.nodes[walk.targets.branches[i]];
    const std::span leaves(walk.control.leaves + node.first, node.leaves());
    if (std::ranges::count(leaves, no_walk, &LeafError::limit) == node.leaves()) continue;
    Branch<T>& branch = walk.branches[node.first];
    Bounds<T> box = bounds_of(walk.sum.targets, node.first, node.last);
    const BranchRule<T> rule = walk.centre(branch, box);
    const double error = lister.list(walk.group(box, node.first, node.last), rule, root);
    const auto is_near = [](int number) { return number < 0; };
    branch.listed = -1;
    if (std::ranges::count_if(lister.listed(), is_near) > walk.room_of(node)) continue;
    branch.listed = 0;
    cells.clear();
    for (const int number : lister.listed()) {
      if (is_near(number)) {
        walk.near_nodes_of(node.first)[branch.listed++] = ~number;
      } else {
        cells.push_back(number);
      }
    }
    expand(walk, cells, branch);
    branch.error = error + branch.local.last_terms_squared();
  }
}

template <class T, bool Full>
class Walker {
 public:
  using V = Lanes<T>;
  static constexpr int registers = 2;

  explicit Walker(const Walk<T>& walk)
      : walk_(walk), common_softening_(walk.sum.common_softening()), lister_(walk) {}

  void run(int leaf) {
    LeafError last = walk_.control.leaves[leaf];
    for (double limit = 0; (limit = walk_.control.limit(leaf, last)) != no_walk;)
      last = take_walk(leaf, limit, last.walks + 1);
    walk_.control.note(leaf, last);
  }

 private:
  /// `walks` counts this one.
  LeafError take_walk(int leaf, double limit, int walks) {
    const Points<T>& targets = walk_.sum.targets;
    const int first = leaf * leaf_bodies;
    const int count = static_cast<int>(min<Index>(targets.count - first, leaf_bodies));
    for (int i = 0; i < leaf_bodies; ++i) {
      for (int axis = 0; axis < 3; ++axis)
        at_[axis][i] = coordinate(targets.bodies[first + min(i, count - 1)], axis);
      at_[3][i] = Full ? targets.softening_terms[first + min(i, count - 1)] : 0;
    }
    const Group<T> group = walk_.group(bounds_of(targets, leaf, leaf + 1), leaf, leaf + 1);
    const int number = walk_.branch_of(leaf, limit);
    const Branch<T>* branch = number >= 0 ? walk_.branches + number : nullptr;
    const auto starts =
        number >= 0 ? std::span<const int>(walk_.near_nodes_of(number), branch->listed) : root;
    start_from(branch);
    const LeafRule rule = walk_.leaf_rule(number >= 0, limit, rough_field(group.box, starts));
    const double error = (number >= 0 ? branch->error : 0) + lister_.list(group, rule, starts);
    deal(lister_.listed());
    for (int i = 0; i < count; i += registers * V::count) sum_from(i, group);
    double excesses[leaf_bodies] = {};
    for (int i = 0; i < count; ++i) {
      const Field<double> total{sums_[0][i], sums_[1][i], sums_[2][i], sums_[3][i]};
      walk_.sum.totals[walk_.targets.order[first + i]] = total;
      excesses[i] = walk_.control.excess(error, squared_force(total));
    }
    return {limit, error, fold_halves(excesses, leaf_bodies), walks};
  }

  void deal(std::span<const int> listed) {
    strands_[0] = listed;
    if (strand_count_ == 1) return;
    const std::size_t room = listed.size();
    if (dealt_.size() < most_strands * room) dealt_.resize(most_strands * room);
    std::size_t counts[most_strands] = {};
    for (const int node : listed) {
      const int strand = twinkern::max(node, ~node) & (most_strands - 1);
      dealt_[strand * room + counts[strand]++] = node;
    }
    for (int strand = 0; strand < most_strands; ++strand)
      strands_[strand] = {dealt_.data() + strand * room, counts[strand]};
  }

  Body<V> targets_from(int i) const {
    return {V::load(at_[0] + i), V::load(at_[1] + i), V::load(at_[2] + i), {}};
  }

  void store(const Field<V>& field, int i) {
    field.x.store(sums_[0] + i);
    field.y.store(sums_[1] + i);
    field.z.store(sums_[2] + i);
    (Full ? field.potential : V()).store(sums_[3] + i);
  }

  HWY_FLATTEN void start_from(const Branch<T>* branch) {
#pragma GCC unroll 1
    for (int i = 0; i < leaf_bodies; i += V::count)
      store(branch != nullptr ? branch->local.at(targets_from(i)) : Field<V>{}, i);
  }

  /// At the middle target.
  Field<T> rough_field(const Bounds<T>& box, std::span<const int> nodes) const {
    constexpr int middle = leaf_bodies / 2;
    Field<T> parts[nodes_at_once] = {};
    parts[middle] = {sums_[0][middle], sums_[1][middle], sums_[2][middle], 0};
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      const Cell<T>& cell = walk_.cells[nodes[i]];
      add_roughly(parts[i % nodes_at_once], {at_[0][middle], at_[1][middle], at_[2][middle], 0}, box, cell,
                  Full ? 2 * cell.softening_term : common_softening_);
    }
    return fold_halves(parts, nodes_at_once);
  }

  HWY_FLATTEN void sum_from(int first_target, const Group<T>& group) {
    const Points<T>& sources = walk_.sum.sources;
    Field<V> fields[registers];
    const auto for_each_register = [&](T softening_term, const auto& f) {
#pragma GCC unroll 4
      for (int r = 0; r < registers; ++r) {
        const int i = first_target + r * V::count;
        f(fields[r], targets_from(i),
          Full ? V::load(at_[3] + i) + V(walk_.sum.share * softening_term) : V(common_softening_), i);
      }
    };
    static constexpr auto places = [] {
      std::array<T, leaf_bodies> all{};
      std::iota(all.begin(), all.end(), T(0));
      return all;
    }();
    const auto add_leaf = [&](int leaf, auto own) {
      const int first = leaf * leaf_bodies;
      for (int j = first; j < min<Index>(first + leaf_bodies, sources.count); ++j) {
        const auto source = broadcast<V>(sources.bodies[j]);
        const V mass(scaled_mass(sources.bodies[j].mass));
        for_each_register(Full ? sources.softening_terms[j] : 0,
                          [&](Field<V>& field, const Body<V>& target, const V& softening, int i) {
                            const Separation<V> apart(target, source, softening);
                            V weight = mass * scaled_inverse_cube<T, true>(apart.squared);
                            if constexpr (own)
                              weight = hn::IfThenZeroElse(
                                  hn::Eq(V::load(places.data() + i).raw, V(T(j - first)).raw), weight.raw);
                            apart.template pull_first<Full>(field, weight);
                          });
      }
    };
    for_each_register(0, [&](Field<V>& field, const Body<V>& /*target*/, const V& /*softening*/, int i) {
      field = {V::load(sums_[0] + i), V::load(sums_[1] + i), V::load(sums_[2] + i), V::load(sums_[3] + i)};
    });
    Field<V> parts[registers][most_strands];
    for (int strand = 0; strand < strand_count_; ++strand) {
      for (const int node : strands_[strand]) {
        if (node < 0) {
          const Node& leaf = walk_.nodes[~node];
          group.overlaps(leaf) ? add_leaf(leaf.first, std::true_type{})
                               : add_leaf(leaf.first, std::false_type{});
          continue;
        }
        const Cell<T>& cell = walk_.cells[node];
        for_each_register(cell.softening_term,
                          [&](Field<V>& field, const Body<V>& target, const V& softening, int /*i*/) {
                            add_cell<Full>(field, target, cell, softening);
                          });
      }
#pragma GCC unroll 4
      for (int r = 0; r < registers; ++r) {
        parts[r][strand] = fields[r];
        fields[r] = Field<V>();
      }
    }
    for (int r = 0; r < registers; ++r)
      store(fold_halves(parts[r], strand_count_), first_target + r * V::count);
  }

  const Walk<T>& walk_;
  T common_softening_;
  Lister<T> lister_;
  int strand_count_ = walk_.strands();
  std::span<const int> strands_[most_strands];
  std::vector<int> dealt_;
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
void walk_branches_on_cpu(Executor& executor, const Walk<T>& walk) {
  auto* kernel = TWINKERN_FOR_INSTRUCTION_SET(executor.instruction_set(), walk_branches<T>);
  parallel_for(executor, static_cast<Index>(*walk.targets.branch_count), 2,
               [&](Index begin, Index end) { kernel(walk, begin, end); });
}

template <class T>
void walk_on_cpu(Executor& executor, const Walk<T>& walk) {
  auto* kernel = TWINKERN_FOR_INSTRUCTION_SET(executor.instruction_set(), walk_leaves<T>);
  parallel_for(executor, ceil_div(walk.sum.targets.count, leaf_bodies), 4,
               [&](Index begin, Index end) { kernel(walk, begin, end); });
}

template void walk_branches_on_cpu(Executor&, const Walk<float>&);
template void walk_branches_on_cpu(Executor&, const Walk<double>&);
template void walk_on_cpu(Executor&, const Walk<float>&);
template void walk_on_cpu(Executor&, const Walk<double>&);

}  // namespace twinkern::jobs::nbody
#endif

/// A task holds a register of targets and streams the sources past them.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "nbody/cpu/one_sided.cpp"
#include "nbody/direct/one_sided.hpp"

#include "cpu/simd.hpp"
#include "exec/parallel.hpp"

HWY_BEFORE_NAMESPACE();
namespace twinkern::jobs::nbody::HWY_NAMESPACE {

using cpu::HWY_NAMESPACE::Lanes;

template <class T, bool Full>
class TargetGroup {
 public:
  using V = Lanes<T>;
  static constexpr int size = V::count;

  TargetGroup(const Summation<T>& sum, Index first)
      : sum_(sum),
        first_(first),
        count_(static_cast<int>(min<Index>(size, sum.targets.count - first))),
        softening_squared_(sum.common_softening()) {
    for (int i = 0; i < size; ++i) {
      const Body<T>& target = sum.targets.bodies[first + min(i, count_ - 1)];
      at_[0][i] = target.x;
      at_[1][i] = target.y;
      at_[2][i] = target.z;
      if constexpr (Full) at_[3][i] = sum.targets.softening_terms[first + min(i, count_ - 1)];
    }
  }

  /// Adds the lanes from `first` up to `last`. `to` is for all targets.
  HWY_FLATTEN void sum_lanes(const LaneSums& lanes, Index first, Index last, Field<double>* to) const {
    double totals[components][size] = {};
    for (Index lane = first; lane < last && lanes.first_source(lane) < sum_.sources.count; ++lane) {
      const Index start = lanes.first_source(lane);
      const Index end = min(round_up(start + 1, slab_sources), sum_.sources.count);
      double of_lane[components][size] = {};
      for (Index tile = start; tile < end; tile += tile_lanes * tile_sources) {
        const Field<V> field = sum_tile(tile);
        T of_tile[4][size];
        field.x.store(of_tile[0]);
        field.y.store(of_tile[1]);
        field.z.store(of_tile[2]);
        field.potential.store(of_tile[3]);
        accumulate(of_lane, of_tile);
      }
      accumulate(totals, of_lane);
    }
    for (int i = 0; i < count_; ++i)
      to[first_ + i] = {totals[0][i], totals[1][i], totals[2][i], Full ? totals[components - 1][i] : 0};
  }

 private:
  static constexpr int components = Full ? 4 : 3;

  template <class From>
  static void accumulate(double (&to)[components][size], const From& from) {
    TWINKERN_UNROLL
    for (int c = 0; c < components; ++c) {
      TWINKERN_SIMD
      for (int i = 0; i < size; ++i) to[c][i] += from[c][i];
    }
  }

  /// Distances, their powers and the sums are each a loop of their own, as in pairs.cpp.
  Field<V> sum_tile(Index tile) const {
    const Body<V> targets{V::load(at_[0]), V::load(at_[1]), V::load(at_[2]), {}};
    const V softening = Full ? V::load(at_[3]) : V(softening_squared_);
    const Body<T>* sources = sum_.sources.bodies + tile;
    const auto separation = [&](Index j) {
      return Separation<V>(
          targets, broadcast<V>(sources[j]),
          Full ? softening + V(sum_.share * sum_.sources.softening_terms[tile + j]) : softening);
    };
    const Index count = min<Index>(tile_sources, sum_.sources.count - tile);
    alignas(64) T weights[tile_sources][size];
#pragma GCC unroll 2
    for (Index j = 0; j < count; ++j) separation(j).squared.store(weights[j]);
#pragma GCC unroll 2
    for (Index j = 0; j < count; ++j)
      (V(sources[j].mass) * inverse_cube<T>(V::load(weights[j]))).store(weights[j]);
    const Index first_own = sum_.own_source + first_ - tile;
    for (Index j = max<Index>(first_own, 0); j < min(first_own + size, count); ++j)
      weights[j][j - first_own] = 0;
    Field<V> field;
#pragma GCC unroll 2
    for (Index j = 0; j < count; ++j) separation(j).template pull_first<Full>(field, V::load(weights[j]));
    return field;
  }

  const Summation<T>& sum_;
  Index first_;
  int count_;
  T softening_squared_;
  T at_[4][size];
};

template <class T>
void sum_targets(const Summation<T>& sum, Index begin, Index end, const LaneSums& lanes, Index first_lane,
                 Index last_lane, Field<double>* to) {
  for (Index first = begin; first < end; first += Lanes<T>::count) {
    sum.full() ? TargetGroup<T, true>(sum, first).sum_lanes(lanes, first_lane, last_lane, to)
               : TargetGroup<T, false>(sum, first).sum_lanes(lanes, first_lane, last_lane, to);
  }
}

}  // namespace twinkern::jobs::nbody::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinkern::jobs::nbody {

constexpr Index widest_group = 16;
constexpr Index piece_pairs = 1 << 16;

template <class T>
void sum_one_sided_on_cpu(Executor& executor, const Summation<T>& sum, const std::uint64_t* only_if) {
  if (only_if != nullptr && *only_if == 0) return;
  auto* kernel = TWINKERN_FOR_INSTRUCTION_SET(executor.instruction_set(), sum_targets<T>);
  const LaneSums all{0, ceil_div(sum.sources.count, slab_sources)};
  const Index grain = round_up(ceil_div(piece_pairs, max<Index>(sum.sources.count, 1)), widest_group);
  parallel_for(executor, sum.targets.count, grain,
               [&](Index begin, Index end) { kernel(sum, begin, end, all, 0, all.count(), sum.totals); });
}

template <class T>
void sum_lanes_on_cpu(Executor& executor, const Summation<T>& sum, const LaneSums& lanes) {
  auto* kernel = TWINKERN_FOR_INSTRUCTION_SET(executor.instruction_set(), sum_targets<T>);
  const Index groups = ceil_div(lanes.targets, widest_group);
  const Index grain = ceil_div(piece_pairs * tile_lanes, widest_group * min(sum.sources.count, slab_sources));
  parallel_for(executor, lanes.count() * groups, grain, [&](Index begin, Index end) {
    for (Index task = begin; task < end; ++task) {
      const Index lane = task / groups;
      const Index first = task % groups * widest_group;
      kernel(sum, first, min(first + widest_group, lanes.targets), lanes, lane, lane + 1,
             lanes.sums + lane * lanes.targets);
    }
  });
}

template void sum_lanes_on_cpu(Executor&, const Summation<float>&, const LaneSums&);
template void sum_lanes_on_cpu(Executor&, const Summation<double>&, const LaneSums&);
template void sum_one_sided_on_cpu(Executor&, const Summation<float>&, const std::uint64_t*);
template void sum_one_sided_on_cpu(Executor&, const Summation<double>&, const std::uint64_t*);

}  // namespace twinkern::jobs::nbody
#endif

/// A task holds a few registers of targets and streams the sources past them.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "nbody/cpu/one_sided.cpp"
#include "nbody/direct/one_sided.hpp"

#include "cpu/simd.hpp"
#include "exec/parallel.hpp"

HWY_BEFORE_NAMESPACE();
namespace twinkern::jobs::nbody::HWY_NAMESPACE {

using cpu::HWY_NAMESPACE::Lanes;
namespace hn = hwy::HWY_NAMESPACE;

template <class T, bool Full>
class TargetGroup {
 public:
  using V = Lanes<T>;
  /// Independent chains of multiply-adds, to cover their latency.
  static constexpr int registers = 2;
  static constexpr int size = registers * V::count;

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
      if constexpr (Full) at_[3][i] = sum.targets.spreads[first + min(i, count_ - 1)];
    }
  }

  void sum_sources() const {
    double totals[4][size] = {};
    for (Index slab = 0; slab < sum_.sources.count; slab += slab_sources) {
      const Index end = min(slab + slab_sources, sum_.sources.count);
      for (Index lane = slab; lane < min<Index>(slab + tile_lanes * tile_sources, end);
           lane += tile_sources) {
        double of_lane[4][size] = {};
        for (Index tile = lane; tile < end; tile += tile_lanes * tile_sources) {
          T of_tile[4][size];
          const Index first_own = sum_.own_source + first_;
          const bool own = first_own + size > tile && first_own < tile + tile_sources;
          own ? sum_tile<true>(tile, of_tile) : sum_tile<false>(tile, of_tile);
          accumulate(of_lane, of_tile);
        }
        accumulate(totals, of_lane);
      }
    }
    for (int i = 0; i < count_; ++i)
      sum_.totals[first_ + i] = {totals[0][i], totals[1][i], totals[2][i], totals[3][i]};
  }

 private:
  template <class U>
  static void accumulate(double (&to)[4][size], const U (&from)[4][size]) {
    for (int c = 0; c < (Full ? 4 : 3); ++c) {
      TWINKERN_SIMD
      for (int i = 0; i < size; ++i) to[c][i] += from[c][i];
    }
  }

  /// `Own` if the tile may hold the targets themselves.
  template <bool Own>
  HWY_FLATTEN void sum_tile(Index tile, T (&sums)[4][size]) const {
    const typename V::Tag tag;
    const V softening_squared(softening_squared_);
    Field<V> fields[registers];
    const int sources = static_cast<int>(min<Index>(tile_sources, sum_.sources.count - tile));
    for (int j = 0; j < sources; ++j) {
#pragma GCC unroll 4
      for (int r = 0; r < registers; ++r) {
        const int i = r * V::count;
        const auto source = broadcast<V>(sum_.sources.bodies[tile + j]);
        const Separation<V> apart(
            {V::load(at_[0] + i), V::load(at_[1] + i), V::load(at_[2] + i), {}}, source,
            Full ? V::load(at_[3] + i) + V(sum_.share * sum_.sources.spreads[tile + j]) : softening_squared);
        V weight = source.mass * inverse_cube<T>(apart.squared);
        if constexpr (Own) {
          const V itself(static_cast<T>(tile + j - sum_.own_source - first_));
          weight = hn::IfThenZeroElse(hn::Eq(hn::Iota(tag, i), itself.raw), weight.raw);
        }
        apart.template pull_first<Full>(fields[r], weight);
      }
    }
#pragma GCC unroll 4
    for (int r = 0; r < registers; ++r) {
      fields[r].x.store(sums[0] + r * V::count);
      fields[r].y.store(sums[1] + r * V::count);
      fields[r].z.store(sums[2] + r * V::count);
      fields[r].potential.store(sums[3] + r * V::count);
    }
  }

  const Summation<T>& sum_;
  Index first_;
  int count_;
  T softening_squared_;
  T at_[4][size];
};

template <class T>
void sum_targets(const Summation<T>& sum, Index begin, Index end) {
  for (Index first = begin; first < end; first += TargetGroup<T, true>::size) {
    sum.full() ? TargetGroup<T, true>(sum, first).sum_sources()
               : TargetGroup<T, false>(sum, first).sum_sources();
  }
}

}  // namespace twinkern::jobs::nbody::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinkern::jobs::nbody {

template <class T>
void sum_one_sided_on_cpu(Executor& executor, const Summation<T>& sum, const std::uint64_t* only_if) {
  if (only_if != nullptr && *only_if == 0) return;
  constexpr Index widest_group = 32;
  auto* kernel = TWINKERN_FOR_INSTRUCTION_SET(executor.instruction_set(), sum_targets<T>);
  const Index grain = round_up(ceil_div(1 << 17, max<Index>(sum.sources.count, 1)), widest_group);
  parallel_for(executor, sum.targets.count, grain, [&](Index begin, Index end) { kernel(sum, begin, end); });
}

template void sum_one_sided_on_cpu(Executor&, const Summation<float>&, const std::uint64_t*);
template void sum_one_sided_on_cpu(Executor&, const Summation<double>&, const std::uint64_t*);

}  // namespace twinkern::jobs::nbody
#endif

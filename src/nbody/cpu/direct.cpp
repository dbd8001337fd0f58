/// A task holds a few registers of targets and streams the sources past them.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "nbody/cpu/direct.cpp"
#include "nbody/direct.hpp"

#include "core/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace twinkern::jobs::nbody::HWY_NAMESPACE {

using cpu::HWY_NAMESPACE::Lanes;
namespace hn = hwy::HWY_NAMESPACE;

template <class T, bool Potential>
class TargetGroup {
 public:
  using V = Lanes<T>;
  /// Independent chains of multiply-adds, to cover their latency.
  static constexpr int registers = 2;
  static constexpr int size = registers * V::count;

  TargetGroup(const DirectSum<T>& sum, Index first)
      : sum_(sum),
        first_(first),
        count_(static_cast<int>(lesser<Index>(size, sum.target_count - first))),
        softening_squared_(static_cast<T>(sum.units.softening_squared())) {
    for (int i = 0; i < size; ++i) {
      const Body<T>& target = sum.targets[first + lesser(i, count_ - 1)];
      at_[0][i] = target.x;
      at_[1][i] = target.y;
      at_[2][i] = target.z;
    }
  }

  void sum_sources() const {
    double totals[4][size] = {};
    for (Index slab = 0; slab < sum_.source_count; slab += slab_sources) {
      const Index end = lesser(slab + slab_sources, sum_.source_count);
      for (Index lane = slab; lane < lesser<Index>(slab + tile_lanes * tile_sources, end);
           lane += tile_sources) {
        double of_lane[4][size] = {};
        for (Index tile = lane; tile < end; tile += tile_lanes * tile_sources) {
          T of_tile[4][size];
          const bool own =
              sum_.targets == sum_.sources && first_ + size > tile && first_ < tile + tile_sources;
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
    for (int c = 0; c < (Potential ? 4 : 3); ++c) {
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
    const int sources = static_cast<int>(lesser<Index>(tile_sources, sum_.source_count - tile));
    for (int j = 0; j < sources; ++j) {
#pragma GCC unroll 4
      for (int r = 0; r < registers; ++r) {
        const int i = r * V::count;
        const auto keep = [&](const V& weight) -> V {
          if (!Own) return weight;
          return hn::IfThenZeroElse(hn::Eq(hn::Iota(tag, i), V(static_cast<T>(tile + j - first_)).raw),
                                    weight.raw);
        };
        add_source<Potential>(fields[r], V::load(at_[0] + i), V::load(at_[1] + i), V::load(at_[2] + i),
                              sum_.sources[tile + j], softening_squared, keep);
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

  const DirectSum<T>& sum_;
  Index first_;
  int count_;
  T softening_squared_;
  T at_[3][size];
};

template <class T>
void sum_targets(const DirectSum<T>& sum, Index begin, Index end) {
  for (Index first = begin; first < end; first += TargetGroup<T, true>::size) {
    sum.potential ? TargetGroup<T, true>(sum, first).sum_sources()
                  : TargetGroup<T, false>(sum, first).sum_sources();
  }
}

}  // namespace twinkern::jobs::nbody::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinkern::jobs::nbody {

template <class T>
void sum_on_cpu(Executor& executor, const DirectSum<T>& sum) {
  constexpr Index widest_group = 32;
  auto* kernel = TWINKERN_FOR_INSTRUCTION_SET(executor.instruction_set(), sum_targets<T>);
  const Index grain = round_up(ceil_div(1 << 15, greater<Index>(sum.source_count, 1)), widest_group);
  parallel_for(executor, sum.target_count, grain, [&](Index begin, Index end) { kernel(sum, begin, end); });
}

template void sum_on_cpu(Executor&, const DirectSum<float>&);
template void sum_on_cpu(Executor&, const DirectSum<double>&);

}  // namespace twinkern::jobs::nbody
#endif

/// Few bodies are due at a time, so the SIMD lanes are the strands of the sources.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "nbody/cpu/hermite.cpp"
#include "nbody/steps/hermite.hpp"

#include "cpu/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace twinkern::jobs::nbody::hermite::HWY_NAMESPACE {

using V = cpu::HWY_NAMESPACE::Lanes<double>;
namespace hn = hwy::HWY_NAMESPACE;

HWY_FLATTEN AccelerationAndJerk<double> pull_on(const Block& block, Index place) {
  constexpr int registers = strands / V::count;
  const History predicted = block.predicted;
  const Index sources = block.particle_set.massive;
  V own[predicted_rows];
  for (int row = 0; row < predicted_rows; ++row) own[row] = V(predicted(row, place));
  AccelerationAndJerk<V> pulls[registers];
  for (Index first = 0; first < sources; first += V::count) {
    V source[predicted_rows];
    TWINKERN_UNROLL
    for (int row = 0; row < predicted_rows; ++row) source[row] = V::load(&predicted(row, first));
    add_pull(pulls[first / V::count % registers], own, source, [&](const V& value) -> V {
      if (first + V::count <= sources && (place < first || place >= first + V::count)) return value;
      const auto places = hn::Iota(V::Tag{}, static_cast<double>(first));
      const auto kept = hn::IfThenElseZero(hn::Lt(places, V(static_cast<double>(sources)).raw), value.raw);
      return hn::IfThenZeroElse(hn::Eq(places, V(static_cast<double>(place)).raw), kept);
    });
  }
  for (int half = registers / 2; half > 0; half /= 2) {
    for (int i = 0; i < half; ++i) pulls[i].include(pulls[i + half]);
  }
  AccelerationAndJerk<double> total{};
  double lanes[V::count];
  for (int k = 0; k < pull_sums; ++k) {
    pulls[0].sums[k].store(lanes);
    for (int half = V::count / 2; half > 0; half /= 2) {
      for (int i = 0; i < half; ++i) lanes[i] += lanes[i + half];
    }
    total.sums[k] = lanes[0] + 0.0;
  }
  pulls[0].rate.store(lanes);
  for (const double rate : lanes) total.rate = twinkern::max(total.rate, rate);
  pulls[0].fall.store(lanes);
  for (const double fall : lanes) total.fall = twinkern::max(total.fall, fall);
  return total;
}

}  // namespace twinkern::jobs::nbody::hermite::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinkern::jobs::nbody::hermite {

void pull_on_cpu(Executor& executor, const Block& block, Index active) {
  auto* kernel = TWINKERN_FOR_INSTRUCTION_SET(executor.instruction_set(), pull_on);
  parallel_for(executor, active, ceil_div(8192, block.particle_set.massive + strands),
               [&](Index begin, Index end) {
                 for (Index slot = begin; slot < end; ++slot)
                   block.pulls[slot] = kernel(block, block.active[slot]);
               });
}

}  // namespace twinkern::jobs::nbody::hermite
#endif

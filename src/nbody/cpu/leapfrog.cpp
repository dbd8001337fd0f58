/// Leapfrog with a system in each lane. Forces are summed in the order of direct/one_sided.hpp, and steps are
/// those of `Advance`, so a system gets the bits that it would by itself.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "nbody/cpu/leapfrog.cpp"
#include "nbody/cpu/batch.hpp"
#include "nbody/direct/one_sided.hpp"

HWY_BEFORE_NAMESPACE();
namespace twinkern::jobs::nbody::HWY_NAMESPACE {
namespace {

template <class V>
class Leapfrog {
  // The rows of the work.
  static constexpr int pull = 0, before = 3, spread = 6, work_rows = 7;

 public:
  explicit Leapfrog(const Task& task) : batch_(task, work_rows), state_(batch_.state), work_(batch_.work) {
    for (Index i = 0; i < batch_.count; ++i)
      work_(spread, i) = batch_.rows(row::softening, i) * batch_.rows(row::softening, i) * V(0.5);
  }

  Index run() {
    const V dt = batch_.gather([](const Lane& lane) { return lane.dt; });
    const Rows<V> last{&work_(before, 0), work_.count};
    watch(batch_, last, true);
    accelerate();
    Index done = 0;
    for (; done < batch_.task.steps && !batch_.stopped; ++done) {
      advance(dt * V(0.5), dt);
      accelerate();
      advance(dt * V(0.5), V(0.0));
      watch(batch_, last, false);
    }
    batch_.store();
    return done;
  }

 private:
  HWY_FLATTEN void advance(const V& kick, const V& drift) {
    for (Index i = 0; i < batch_.count; ++i) {
      const Vector<V> v = vector_at(state_, History::velocity, i).plus(kick, vector_at(work_, pull, i));
      set_vector(state_, History::velocity, i, v);
      set_vector(state_, History::position, i, vector_at(state_, History::position, i).plus(drift, v));
    }
  }

  void accelerate() {
    batch_.share(batch_.count, [&](Index begin, Index end) {
      batch_.physics.is_relativistic() ? sum_for<true>(begin, end) : sum_for<false>(begin, end);
    });
  }

  template <bool Relativistic>
  Vector<V> sum_tile(Index body, Index tile) const {
    const Rows<V>& rows = batch_.rows;
    const Vector<V> x = vector_at(state_, History::position, body);
    Vector<V> sum = Vector<V>::zero();
    for (Index other = tile; other < min(tile + tile_sources, batch_.sources); ++other) {
      if (other == body) continue;
      const Vector<V> d = vector_at(state_, History::position, other) - x;
      const V squared =
          fma(d.x, d.x, fma(d.y, d.y, fma(d.z, d.z, work_(spread, body) + work_(spread, other))));
      const V cube = per_cube(squared);
      V weight = rows(row::mass, other) * cube;
      if constexpr (Relativistic)
        weight = fma(weight * (rows(row::relativity, body) + rows(row::relativity, other)), cube * squared,
                     weight);
      sum = sum.plus(weight, d);
    }
    return sum;
  }

  template <bool Relativistic>
  HWY_NOINLINE HWY_FLATTEN void sum_for(Index begin, Index end) {
    constexpr Index stride = Index{tile_lanes} * tile_sources;
    for (Index body = begin; body < end; ++body) {
      Vector<V> total = Vector<V>::zero();
      for (Index first = 0; first < min(stride, batch_.sources); first += tile_sources) {
        Vector<V> of_strand = Vector<V>::zero();
        for (Index tile = first; tile < batch_.sources; tile += stride)
          of_strand = of_strand + sum_tile<Relativistic>(body, tile);
        total = total + of_strand;
      }
      Vector<V> acceleration = total * V(batch_.physics.G);
      if (!batch_.physics.external.empty())
        batch_.add_external(vector_at(state_, History::position, body), acceleration);
      set_vector(work_, pull, body, acceleration);
    }
  }

  Batch<V> batch_;
  Rows<V> state_, work_;
};

}  // namespace

Index leapfrog_task(const Task& task) {
  return task.lanes.size() == 1 ? Leapfrog<double>(task).run() : Leapfrog<Wide>(task).run();
}

}  // namespace twinkern::jobs::nbody::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinkern::jobs::nbody {

Index run_leapfrog(const Task& task) {
  return TWINKERN_FOR_INSTRUCTION_SET(task.executor.instruction_set(), leapfrog_task)(task);
}

}  // namespace twinkern::jobs::nbody
#endif

/// Kick-drift-kick leapfrog for a Batch of either device. Forces are summed in the order of
/// direct/one_sided.hpp, and steps are those of `Advance`, so a system gets the bits that it would by itself.
#pragma once

#include "nbody/direct/one_sided.hpp"
#include "nbody/ensemble/watching.hpp"

namespace twinkern::jobs::nbody {

template <class Batch>
class BatchLeapfrog {
  using V = typename Batch::V;
  // The rows of the work.
  static constexpr int pull = 0, before = 3, softening_term = 6;

 public:
  static constexpr int work_rows = 7;

  TWINKERN_SHARED explicit BatchLeapfrog(Batch& batch)
      : batch_(batch), state_(batch.state), work_(batch.work) {}

  TWINKERN_SHARED void run() {
    for_bodies(batch_, [&](Index i) TWINKERN_INLINED {
      work_(softening_term, i) = batch_.rows(row::softening, i) * batch_.rows(row::softening, i) * V(0.5);
    });
    const V dt = batch_.gather([](const auto& lane) { return lane.dt; });
    const Rows<V> last{&work_(before, 0), work_.count};
    for (bool first = true;; first = false) {
      batch_.physics.is_relativistic() ? accelerate<true>() : accelerate<false>();
      if (!first) advance(dt * V(0.5), V(0.0));
      watch(batch_, last, first);
      if (!batch_.has_steps_left()) return;
      advance(dt * V(0.5), dt);
      ++batch_.done;
    }
  }

 private:
  TWINKERN_SHARED void advance(const V& kick, const V& drift) {
    for_bodies(batch_, [&](Index i) TWINKERN_INLINED {
      const Vector<V> v = vector_at(state_, History::velocity, i).plus(kick, vector_at(work_, pull, i));
      set_vector(state_, History::velocity, i, v);
      set_vector(state_, History::position, i, vector_at(state_, History::position, i).plus(drift, v));
    });
  }

  template <bool Relativistic>
  TWINKERN_SHARED Vector<V> sum_tile(Index body, Index tile) const {
    const Rows<V>& rows = batch_.rows;
    const Vector<V> x = vector_at(state_, History::position, body);
    Vector<V> sum = Vector<V>::zero();
    for (Index other = tile; other < min(tile + tile_sources, batch_.sources); ++other) {
      if (other == body) continue;
      const Vector<V> d = vector_at(state_, History::position, other) - x;
      const V squared = fma(
          d.x, d.x, fma(d.y, d.y, fma(d.z, d.z, work_(softening_term, body) + work_(softening_term, other))));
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
  TWINKERN_SHARED void accelerate() {
    constexpr Index stride = Index{tile_lanes} * tile_sources;
    for_bodies(batch_, [&](Index body) TWINKERN_INLINED {
      Vector<V> total = Vector<V>::zero();
      for (Index first = 0; first < min(Index{stride}, batch_.sources); first += tile_sources) {
        Vector<V> of_strand = Vector<V>::zero();
        for (Index tile = first; tile < batch_.sources; tile += stride)
          of_strand = of_strand + sum_tile<Relativistic>(body, tile);
        total = total + of_strand;
      }
      Vector<V> acceleration = total * V(batch_.physics.G);
      if (!batch_.physics.external.empty())
        batch_.add_external(vector_at(state_, History::position, body), acceleration);
      set_vector(work_, pull, body, acceleration);
    });
  }

  Batch& batch_;
  Rows<V> state_, work_;
};

}  // namespace twinkern::jobs::nbody

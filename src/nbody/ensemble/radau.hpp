/// Radau for a Batch of either device. The arithmetic is that of steps/radau.hpp, and each lane makes the
/// decisions of steps/radau.cpp for itself, so a system gets the bits that it would alone.
#pragma once

#include "nbody/ensemble/watching.hpp"
#include "nbody/steps/radau.hpp"

namespace twinkern::jobs::nbody {

/// Stands in for the ParticleSet of a radau::Step, and adds relativity and external forces.
template <class Batch>
struct Slots {
  using T = typename Batch::T;

  const Batch* batch;
  Index massive;
  const T *masses, *softening_terms;
  const T* relativity;  ///< Null without it.
  double G;

  static TWINKERN_SHARED Index body_at(Index place) { return place; }
  TWINKERN_SHARED const T& softening_term(Index body) const { return softening_terms[body]; }

  TWINKERN_SHARED T with_relativity(const T& weight, Index body, Index other, const T& squared,
                                    const T& cubed) const {
    if (relativity == nullptr) return weight;
    return fma(weight * (relativity[body] + relativity[other]), squared / cubed, weight);
  }

  TWINKERN_SHARED void add_external(Index body, const Rows<T>& moved, T (&sums)[3]) const {
    if (batch->physics.external.empty()) return;
    Vector<T> sum{sums[0], sums[1], sums[2]};
    batch->add_external(vector_at(batch->state, 0, body) + vector_at(moved, 0, body), sum);
    sums[0] = sum.x;
    sums[1] = sum.y;
    sums[2] = sum.z;
  }
};

template <class Batch>
class BatchRadau {
  using T = typename Batch::T;
  using V = ValueOf<T>;
  using Step = radau::BasicStep<T, Slots<Batch>>;
  static constexpr bool has_lanes = !std::is_same_v<V, double>;
  // The rows of the work after those of radau::Step. `kept` holds the coefficients of lanes that have
  // settled.
  static constexpr int kept = radau::work_rows, before = kept + (has_lanes ? 3 * radau::nodes : 0),
                       softening_term = before + 3, rate = softening_term + 1, contact_step = rate + 1,
                       change = contact_step + 1, size = change + 1;

 public:
  static constexpr int work_rows = size + 1;

  TWINKERN_SHARED BatchRadau(Batch& batch, const radau::Tables& tables)
      : batch_(batch),
        work_(batch.work),
        step_{{&batch, batch.sources, &batch.rows(row::mass, 0), &work_(softening_term, 0),
               batch.physics.is_relativistic() ? &batch.rows(row::relativity, 0) : nullptr, batch.physics.G},
              batch.state,
              work_,
              &tables,
              T(0.0)} {}

  /// With `chooses` all lanes take adaptive steps. With `watching` it looks for collisions and escapes.
  TWINKERN_SHARED void run(bool chooses, bool watching) {
    for_bodies(batch_, [&](Index i) TWINKERN_INLINED {
      work_(softening_term, i) = batch_.rows(row::softening, i) * batch_.rows(row::softening, i) * T(0.5);
    });
    const Rows<T> last{&work_(before, 0), work_.count};
    for (bool first = true;; first = false, ++batch_.done) {
      if (watching) watch(batch_, last, first);
      if (!batch_.has_steps_left() || !take_step(chooses)) return;
    }
  }

 private:
  /// Calls `f(step, body)` for each, with copies that no store can alias.
  template <class F>
  TWINKERN_SHARED void for_each(const F& f) {
    batch_.share([&](Index first, Index last) TWINKERN_INLINED {
      const Step step = step_;
      const F own = f;
      for (Index body = first; body < last; ++body) own(step, body);
    });
  }

  /// The greatest in a row of the work. It is NaN if any is not finite.
  TWINKERN_SHARED V greatest(int number) const {
    V most(0.0);
    V poison(0.0);
    for (Index i = 0; i < batch_.count; ++i) {
      most = max(most, value_of(work_(number, i)));
      poison = fma(V(0.0), value_of(work_(number, i)), poison);
    }
    return most + poison;
  }

  /// Reports the body with the shortest time scale in each of these lanes. Returns whether there is one.
  TWINKERN_SHARED bool collapse(unsigned lanes) {
    batch_.for_lanes(lanes, [&](auto& /*lane*/, int number) {
      Index culprit = 0;
      const auto key = [&](Index i) { return abs_key(Batch::part(work_(rate, i), number)); };
      for (Index i = 1; i < batch_.count; ++i) culprit = key(i) > key(culprit) ? i : culprit;
      batch_.report(1U << number, Contact::Kind::collapse, culprit);
    });
    return batch_.stopped;
  }

  /// The inverse of a step that would close at most half the gap between two surfaces. Such steps reach a
  /// collision within a billionth of the bodies' size.
  TWINKERN_SHARED V closing_rate(Index body, Index other) const {
    const auto apart = [&](int first) TWINKERN_INLINED {
      return (vector_at(step_.history, first, other) - vector_at(step_.history, first, body)).values();
    };
    const auto both = [&](int number) TWINKERN_INLINED {
      return value_of(batch_.rows(number, body) + batch_.rows(number, other));
    };
    const V r = square_root(apart(History::position).squared());
    const V gap = fma(both(row::radius), V(0x1p-30), max(r - both(row::radius), V(0.0)));
    const V closing = max(-apart(History::position).dot(apart(History::velocity)), V(0.0));
    const V falling = square_root(gap * V(abs(batch_.physics.G)) * both(row::mass));
    return select(V(0.0) < both(row::radius), V(2.0) * (closing + falling) / (r * gap), V(0.0));
  }

  /// The same for the escape distance, which such steps reach within a thousandth.
  TWINKERN_SHARED void add_escape_rates() {
    batch_.share([&](Index first, Index last) TWINKERN_INLINED {
      const Vector<V> centre = escape_centre(batch_, History::position);
      const Vector<V> drift = escape_centre(batch_, History::velocity);
      const V escape(batch_.physics.escape);
      for (Index body = first; body < last; ++body) {
        const Vector<V> x = vector_at(batch_.state, History::position, body).values() - centre;
        const Vector<V> v = vector_at(batch_.state, History::velocity, body).values() - drift;
        const V gap = fma(escape, V(0x1p-10), max(escape - square_root(x.squared()), V(0.0)));
        const V leaving = max(x.dot(v), V(0.0)) / escape + square_root(gap * v.squared() / escape);
        work_(contact_step, body) = T(max(value_of(work_(contact_step, body)), V(2.0) * leaving / gap));
      }
    });
  }

  TWINKERN_SHARED void begin() {
    for_each([&](const Step& step, Index body) TWINKERN_INLINED {
      V fastest(0.0);
      step.begin(body, [&](const T& passing, const T& falling) TWINKERN_INLINED {
        fastest = max(fastest, max(value_of(passing), value_of(falling)));
      });
      for (const External& external : batch_.physics.external) {
        fastest = max(fastest, external.rate(vector_at(step.history, History::position, body).values(),
                                             vector_at(step.history, History::velocity, body).values()));
      }
      // A maximum may lose a NaN, but the acceleration keeps it.
      work_(rate, body) = T(fma(V(0.0), value_of(work_(0, body) + work_(1, body) + work_(2, body)), fastest));
      V closing(0.0);
      for (Index other = 0; batch_.physics.has_radii && other < min(body, batch_.sources); ++other)
        closing = max(closing, closing_rate(body, other));
      work_(contact_step, body) = T(closing);
    });
  }

  TWINKERN_SHARED void refine(int turn) {
    for_each([turn](const Step& step, Index body) TWINKERN_INLINED {
      V changed(0.0);
      V largest(0.0);
      step.refine(body, turn, [&](const T& difference, const T& acceleration) TWINKERN_INLINED {
        changed = fma(V(0.0), value_of(difference), max(changed, abs(value_of(difference))));
        largest = max(largest, abs(value_of(acceleration)));
        step.work(change, body) = T(fma(V(0.0), value_of(step.work(change, body)), changed));
        step.work(size, body) = T(largest);
      });
    });
  }

  /// Sweeps until each lane has settled, and returns the change in its last sweep. A lane that settles early
  /// keeps the coefficients that it had then.
  TWINKERN_SHARED V sweep(const V& last_step) {
    const V dt = value_of(step_.dt);
    const V ratio = select(abs(dt) <= V(4.0) * last_step, dt / last_step, V(0.0));
    for_each([&](const Step& step, Index body)
                 TWINKERN_INLINED { step.guess(body, T(ratio), abs(ratio) <= V(0.0)); });
    const Index length = 3 * radau::nodes * work_.count;
    T* saved = &work_(kept, 0);
    V found(infinity);
    for (int turn = 0; turn < radau::most_sweeps * (radau::nodes - 1);) {
      for (int node = 1; node < radau::nodes; ++node, ++turn) refine(turn);
      const auto done = !(V(radau::settled_change) <= found);
      const V most = greatest(change);
      found = select(done, found, select(most <= V(0.0), most, most / greatest(size)));
      for (Index i = 0; has_lanes && lanes_of(done) != 0 && i < length; ++i)
        work_.values[i] = select(done, saved[i], work_.values[i]);
      const auto unsettled = V(radau::settled_change) <= found;
      if (lanes_of(unsettled) == 0) break;
      for (Index i = 0; has_lanes && lanes_of(!unsettled) != 0 && i < length; ++i) saved[i] = work_.values[i];
    }
    return found;
  }

  /// Returns false, and changes no lane, if one has arrived or collapses.
  TWINKERN_SHARED bool take_step(bool chooses) {
    begin();
    const V fastest = greatest(rate);
    if (collapse(lanes_of(!(fastest < V(infinity))))) return false;
    const V elapsed = batch_.gather([](const auto& lane) { return lane.clock.elapsed; });
    const V last_step = batch_.gather([](const auto& lane) { return lane.clock.last_step; });
    V dt = batch_.gather([](const auto& lane) { return lane.dt; });
    if (chooses) {
      const V natural = radau::chosen_step(fastest, batch_.physics.step_factor);
      if (batch_.physics.escape < infinity) add_escape_rates();
      dt = min(natural, V(1.0) / abs(greatest(contact_step)));
      const V room =
          batch_.gather([](const auto& lane) { return radau::left_until(lane.clock, lane.limit); });
      const unsigned arrived = lanes_of(room < dt);
      batch_.for_lanes(arrived, [](auto& lane, int /*number*/) { lane.arrived = true; });
      if (arrived != 0 || collapse(lanes_of(!(elapsed * V(radau::least_step) < natural)))) return false;
    }

    for (int halvings = 0;; ++halvings) {
      step_.dt = T(dt);
      const V found = sweep(last_step);
      if (collapse(lanes_of(!(V(0.0) <= found)))) return false;
      const auto unsound = V(radau::tolerated_change) < found;
      if (!chooses || lanes_of(unsound) == 0) break;
      if (halvings == radau::most_halvings) return !collapse(lanes_of(unsound));
      dt = select(unsound, dt * V(0.5), dt);
    }
    for_each([](const Step& step, Index body) TWINKERN_INLINED { step.finish(body); });
    batch_.for_lanes(~0U, [&](auto& lane, int number) {
      Clock& clock = lane.clock;
      clock.last_step = Batch::part(dt, number);
      if (chooses) radau::add_compensated(clock.elapsed, clock.elapsed_low, 1.0, clock.last_step, 0.0);
    });
    if constexpr (is_dual<T>) batch_.note_growth(dt);
    return true;
  }

  Batch& batch_;
  Rows<T> work_;
  Step step_;
};

}  // namespace twinkern::jobs::nbody

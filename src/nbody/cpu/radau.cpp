/// Radau with a system in each lane. The arithmetic is that of steps/radau.hpp, and each lane makes the
/// decisions of steps/radau.cpp for itself, so a system gets the bits that it would alone.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "nbody/cpu/radau.cpp"
#include "nbody/steps/radau.hpp"

#include "nbody/cpu/batch.hpp"

HWY_BEFORE_NAMESPACE();
namespace twinkern::jobs::nbody::HWY_NAMESPACE {
namespace {

/// What a radau::Step asks of a Roster, with added forces.
template <class T>
struct Slots {
  const Batch<T>* batch;
  Index massive;
  const T *masses, *spreads;
  const T* relativity;  ///< Null without it.
  double G;

  static Index body_at(Index place) { return place; }
  const T& spread(Index body) const { return spreads[body]; }

  T with_relativity(const T& weight, Index body, Index other, const T& squared, const T& cubed) const {
    if (relativity == nullptr) return weight;
    return fma(weight * (relativity[body] + relativity[other]), squared / cubed, weight);
  }

  void add_external(Index body, const Rows<T>& moved, T (&sums)[3]) const {
    if (batch->physics.external.empty()) return;
    Vector<T> sum{sums[0], sums[1], sums[2]};
    batch->add_external(vector_at(batch->state, 0, body) + vector_at(moved, 0, body), sum);
    sums[0] = sum.x;
    sums[1] = sum.y;
    sums[2] = sum.z;
  }
};

template <class T>
class Radau {
  using V = ValueOf<T>;
  // The rows of the work after those of radau::Step. `kept` holds the coefficients of lanes that have
  // settled.
  static constexpr int kept = radau::work_rows, before = kept + 3 * radau::nodes, spread = before + 3,
                       rate = spread + 1, contact_step = rate + 1, change = contact_step + 1,
                       size = change + 1, work_rows = size + 1;

 public:
  explicit Radau(const Task& task)
      : batch_(task, work_rows),
        work_(batch_.work),
        step_{{&batch_, batch_.sources, &batch_.rows(row::mass, 0), &work_(spread, 0),
               task.physics.is_relativistic() ? &batch_.rows(row::relativity, 0) : nullptr, task.physics.G},
              batch_.state,
              work_,
              &radau::tables,
              T(0.0)} {
    for (Index i = 0; i < batch_.count; ++i)
      work_(spread, i) = batch_.rows(row::softening, i) * batch_.rows(row::softening, i) * T(0.5);
  }

  Index run() {
    const bool watching = batch_.task.kind == Task::Kind::run;
    const Rows<T> last{&work_(before, 0), work_.count};
    if (watching) watch(batch_, last, true);
    Index done = 0;
    for (; done < batch_.task.steps && !batch_.stopped && take_step(); ++done) {
      if (watching) watch(batch_, last, false);
    }
    batch_.store();
    return done;
  }

 private:
  /// The greatest in a row of the work. It is NaN if any is not finite.
  V greatest(int number) const {
    V most(0.0);
    V poison(0.0);
    for (Index i = 0; i < batch_.count; ++i) {
      most = max(most, value_of(work_(number, i)));
      poison = fma(V(0.0), value_of(work_(number, i)), poison);
    }
    return most + poison;
  }

  /// Reports the body with the shortest time scale in each of these lanes. Returns whether there is one.
  bool collapse(unsigned lanes) {
    batch_.for_lanes(lanes, [&](Lane& /*lane*/, int number) {
      Index culprit = 0;
      const auto key = [&](Index i) { return abs_key(Batch<T>::part(work_(rate, i), number)); };
      for (Index i = 1; i < batch_.count; ++i) culprit = key(i) > key(culprit) ? i : culprit;
      batch_.report(1U << number, Contact::Kind::collapse, culprit);
    });
    return batch_.stopped;
  }

  /// The inverse of a step that would close at most half the gap between two surfaces. Such steps reach a
  /// collision within a billionth of the bodies' size.
  V closing_rate(Index body, Index other) const {
    const auto apart = [&](int first) {
      return (vector_at(step_.history, first, other) - vector_at(step_.history, first, body)).values();
    };
    const auto both = [&](int number) {
      return value_of(batch_.rows(number, body) + batch_.rows(number, other));
    };
    const V r = square_root(apart(History::position).squared());
    const V gap = fma(both(row::radius), V(0x1p-30), max(r - both(row::radius), V(0.0)));
    const V closing = max(-apart(History::position).dot(apart(History::velocity)), V(0.0));
    const V falling = square_root(gap * V(abs(batch_.physics.G)) * both(row::mass));
    return select(V(0.0) < both(row::radius), V(2.0) * (closing + falling) / (r * gap), V(0.0));
  }

  /// The same for the escape distance, which such steps reach within a thousandth.
  HWY_NOINLINE HWY_FLATTEN void add_escape_rates() {
    const Vector<V> centre = escape_centre(batch_, History::position);
    const Vector<V> drift = escape_centre(batch_, History::velocity);
    const V escape(batch_.physics.escape);
    for (Index body = 0; body < batch_.count; ++body) {
      const Vector<V> x = vector_at(batch_.state, History::position, body).values() - centre;
      const Vector<V> v = vector_at(batch_.state, History::velocity, body).values() - drift;
      const V gap = fma(escape, V(0x1p-10), max(escape - square_root(x.squared()), V(0.0)));
      const V leaving = max(x.dot(v), V(0.0)) / escape + square_root(gap * v.squared() / escape);
      work_(contact_step, body) = T(max(value_of(work_(contact_step, body)), V(2.0) * leaving / gap));
    }
  }

  HWY_NOINLINE HWY_FLATTEN void begin(Index first, Index last) {
    const radau::BasicStep<T, Slots<T>> step = step_;
    for (Index body = first; body < last; ++body) {
      V fastest(0.0);
      step.begin(body, [&](const T& passing, const T& falling) {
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
    }
  }

  HWY_NOINLINE HWY_FLATTEN void guess(Index first, Index last, const V& ratio) {
    const radau::BasicStep<T, Slots<T>> step = step_;
    for (Index body = first; body < last; ++body) step.guess(body, T(ratio), abs(ratio) <= V(0.0));
  }

  HWY_NOINLINE HWY_FLATTEN void refine(Index first, Index last, int turn) {
    const radau::BasicStep<T, Slots<T>> step = step_;
    for (Index body = first; body < last; ++body) {
      V changed(0.0);
      V largest(0.0);
      step.refine(body, turn, [&](const T& difference, const T& acceleration) {
        changed = fma(V(0.0), value_of(difference), max(changed, abs(value_of(difference))));
        largest = max(largest, abs(value_of(acceleration)));
        step.work(change, body) = T(fma(V(0.0), value_of(step.work(change, body)), changed));
        step.work(size, body) = T(largest);
      });
    }
  }

  HWY_NOINLINE HWY_FLATTEN void finish() {
    const radau::BasicStep<T, Slots<T>> step = step_;
    for (Index body = 0; body < batch_.count; ++body) step.finish(body);
  }

  /// Sweeps until each lane has settled, and returns the change in its last sweep. A lane that settles early
  /// keeps the coefficients that it had then.
  V sweep(const V& last_step) {
    const V dt = value_of(step_.dt);
    const V ratio = select(abs(dt) <= V(4.0) * last_step, dt / last_step, V(0.0));
    batch_.share(batch_.count, [&](Index first, Index last) { guess(first, last, ratio); });
    const Index length = 3 * radau::nodes * work_.count;
    T* saved = &work_(kept, 0);
    V found(infinity);
    for (int turn = 0; turn < radau::most_sweeps * (radau::nodes - 1);) {
      for (int node = 1; node < radau::nodes; ++node, ++turn)
        batch_.share(batch_.count, [&](Index first, Index last) { refine(first, last, turn); });
      const auto done = !(V(radau::settled_change) <= found);
      const V most = greatest(change);
      found = select(done, found, select(most <= V(0.0), most, most / greatest(size)));
      for (Index i = 0; lanes_of(done) != 0 && i < length; ++i)
        work_.values[i] = select(done, saved[i], work_.values[i]);
      const auto unsettled = V(radau::settled_change) <= found;
      if (lanes_of(unsettled) == 0) break;
      if (lanes_of(!unsettled) != 0) std::copy_n(work_.values, length, saved);
    }
    return found;
  }

  /// Returns false, and changes no lane, if one has arrived or collapses.
  bool take_step() {
    batch_.share(batch_.count, [&](Index first, Index last) { begin(first, last); });
    const V fastest = greatest(rate);
    if (collapse(lanes_of(!(fastest < V(infinity))))) return false;
    const auto of_clock = [&](double Clock::*field) {
      return batch_.gather([&](const Lane& lane) { return lane.clock.*field; });
    };
    const bool chooses = batch_.task.lanes[0].dt == 0;
    V dt = batch_.gather([](const Lane& lane) { return lane.dt; });
    if (chooses) {
      const V natural = radau::chosen_step(fastest, batch_.physics.step_factor);
      if (batch_.physics.escape < infinity) add_escape_rates();
      dt = min(natural, V(1.0) / abs(greatest(contact_step)));
      const V room =
          batch_.gather([](const Lane& lane) { return radau::left_until(lane.clock, lane.limit); });
      const unsigned arrived = lanes_of(room < dt);
      batch_.for_lanes(arrived, [](Lane& lane, int /*number*/) { lane.arrived = true; });
      if (arrived != 0 || collapse(lanes_of(!(of_clock(&Clock::elapsed) * V(radau::least_step) < natural))))
        return false;
    }

    for (int halvings = 0;; ++halvings) {
      step_.dt = T(dt);
      const V found = sweep(of_clock(&Clock::last_step));
      if (collapse(lanes_of(!(V(0.0) <= found)))) return false;
      const auto unsound = V(radau::tolerated_change) < found;
      if (!chooses || lanes_of(unsound) == 0) break;
      if (halvings == radau::most_halvings) return !collapse(lanes_of(unsound));
      dt = select(unsound, dt * V(0.5), dt);
    }
    finish();
    batch_.for_lanes(~0U, [&](Lane& lane, int number) {
      Clock& clock = lane.clock;
      clock.last_step = Batch<T>::part(dt, number);
      if (chooses) radau::add_compensated(clock.elapsed, clock.elapsed_low, 1.0, clock.last_step, 0.0);
    });
    if constexpr (is_dual<T>) batch_.note_growth(dt);
    return true;
  }

  Batch<T> batch_;
  Rows<T> work_;
  radau::BasicStep<T, Slots<T>> step_;
};

}  // namespace

Index radau_task(const Task& task) { return run_with_tangent_or_not<Radau>(task); }

}  // namespace twinkern::jobs::nbody::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinkern::jobs::nbody {

Index run_radau(const Task& task) {
  return TWINKERN_FOR_INSTRUCTION_SET(task.executor.instruction_set(), radau_task)(task);
}

}  // namespace twinkern::jobs::nbody
#endif

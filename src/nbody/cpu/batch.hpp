/// What the kernels for ensembles share. Each SIMD lane holds one system, so a kernel reads as it would for
/// one. Its number type T is Lanes, a Dual of them for MEGNO, or a double if there is only one system.
///
/// Like cpu/simd.hpp, this is compiled once for each instruction set.
#include <mutex>

#include "cpu/simd.hpp"
#include "nbody/ensemble/system.hpp"

#if defined(TWINKERN_BATCH_DEFINED) == defined(HWY_TARGET_TOGGLE)
#ifdef TWINKERN_BATCH_DEFINED
#undef TWINKERN_BATCH_DEFINED
#else
#define TWINKERN_BATCH_DEFINED
#endif

HWY_BEFORE_NAMESPACE();
namespace twinkern::jobs::nbody::HWY_NAMESPACE {

using Wide = cpu::HWY_NAMESPACE::Lanes<double>;

template <class T>
TWINKERN_SHARED Vector<T> vector_at(const Rows<T>& rows, int first, Index column) {
  return {rows(first, column), rows(first + 1, column), rows(first + 2, column)};
}

template <class T>
TWINKERN_SHARED void set_vector(const Rows<T>& rows, int first, Index column, const Vector<T>& to) {
  rows(first, column) = to.x;
  rows(first + 1, column) = to.y;
  rows(first + 2, column) = to.z;
}

/// The least squared length on the straight line from one separation to the next.
template <class V>
TWINKERN_SHARED V closest_approach(const Vector<V>& before, const Vector<V>& now) {
  const Vector<V> back = before - now;
  const V part = -now.dot(back) / (back.squared() + V(0x1p-1000));
  return min(now.squared(), now.plus(min(max(part, V(0.0)), V(1.0)), back).squared());
}

/// The rows of a task's systems, with a column for each slot, and rows to work in. Spare lanes repeat the
/// first system.
template <class T>
class Batch {
 public:
  using V = ValueOf<T>;
  static constexpr int width = sizeof(V) / sizeof(double);

  /// `padding` columns follow the sources, and as many the tracers. They repeat the body before them.
  HWY_NOINLINE Batch(const Task& given, int work_rows, Index padding = 0)
      : task(given),
        physics(given.physics),
        count(given.lanes[0].system->count()),
        sources(given.lanes[0].system->sources),
        padding_(padding),
        height_(system_rows(given.lanes[0].system->clock.integrator)) {
    const Index columns = count + 2 * padding;
    storage_.resize(((height_ + work_rows) * columns + 1) * doubles);
    void* first = storage_.data();
    std::size_t room = storage_.size() * sizeof(double);
    rows = {static_cast<T*>(std::align(sizeof(V), room - sizeof(T), first, room)), columns};
    state = {rows.values + row::position * columns, columns};
    work = {rows.values + height_ * columns, columns};
    for (int lane = 0; lane < width; ++lane) {
      const System& system = *lane_at(lane).system;
      for (int number = 0; number < height_; ++number) {
        const double* from = system.rows.data() + number * count;
        for (Index column = 0; column < columns; ++column)
          part(rows(number, column), lane) = from[min(slot_of(column), count - 1)];
      }
    }
    if constexpr (is_dual<T>) {
      for (int lane = 0; lane < width; ++lane)
        for_state(
            [&](T& held, Index i) { part(held, width + lane) = lane_at(lane).system->growth.tangent[i]; });
    }
  }

  HWY_NOINLINE void store() {
    for (int lane = 0; lane < std::ssize(task.lanes); ++lane) {
      System& system = *task.lanes[lane].system;
      double* to = system.rows.data() + row::position * count;
      for_state([&](T& held, Index i) { to[i] = part(held, lane); });
      if constexpr (is_dual<T>)
        for_state([&](T& held, Index i) { system.growth.tangent[i] = part(held, width + lane); });
    }
  }

  template <class Number>
  static double& part(Number& number, int lane) {
    return reinterpret_cast<double*>(&number)[lane];
  }

  /// `f(lane)` in each lane.
  template <class F>
  V gather(const F& f) const {
    V all(0.0);
    for (int lane = 0; lane < width; ++lane) part(all, lane) = f(lane_at(lane));
    return all;
  }

  /// Calls `f(lane, number)` for the lanes whose bits are set, but for spare ones.
  template <class F>
  void for_lanes(unsigned bits, const F& f) const {
    for (int lane = 0; lane < std::ssize(task.lanes); ++lane) {
      if ((bits >> lane & 1) != 0) f(task.lanes[lane], lane);
    }
  }

  /// Notes a contact between columns in the lanes whose bits are set. If T is a double, the bits stand for
  /// the columns from `body` on.
  HWY_NOINLINE void report(unsigned bits, Contact::Kind kind, Index body, Index other = -1) {
    const std::lock_guard lock(reporting_);
    const auto note = [&](Lane& lane, Index column) {
      if (is_padding(column)) return;
      lane.contacts.push_back({kind, slot_of(column), other});
      stopped = true;
    };
    if constexpr (std::is_same_v<T, double>) {
      for (int i = 0; i < Wide::count; ++i) {
        if ((bits >> i & 1) != 0) note(task.lanes[0], body + i);
      }
    } else {
      for_lanes(bits, [&](Lane& lane, int /*number*/) { note(lane, body); });
    }
  }

  template <class Mask>
  TWINKERN_SHARED void report_if(const Mask& mask, Contact::Kind kind, Index body, Index other = -1) {
    if (const unsigned bits = lanes_of(mask); HWY_UNLIKELY(bits != 0)) report(bits, kind, body, other);
  }

  /// `offset` is from the centre that escapes are measured from.
  template <class U>
  TWINKERN_SHARED void report_if_astray(const Vector<U>& offset, Index body) {
    report_if(!(offset.squared() < U(physics.escape * physics.escape)), Contact::Kind::astray, body);
  }

  /// Calls `f(begin, end)` on pieces of [0, length), on the task's threads if they have enough to do. An
  /// element meets each source.
  template <class F>
  void share(Index length, const F& f) const {
    const Index grain = round_up(ceil_div(1 << 15, sources + 16), 8);
    if (length <= grain) return f(0, length);
    parallel_for(task.executor, length, grain, f);
  }

  /// `sum` and the external accelerations at a point.
  template <class U>
  HWY_NOINLINE HWY_FLATTEN void add_external(const Vector<U>& at, Vector<U>& sum) const {
    for (const External& external : physics.external) sum = external.accelerate(at, sum);
  }

  /// Adds a step to the sums behind MEGNO.
  HWY_NOINLINE HWY_FLATTEN void note_growth(V dt) {
    if constexpr (is_dual<T>) {
      V squares[2] = {V(0.0), V(0.0)};
      for (int k = 0; k < 6; ++k) {
        for (Index i = 0; i < count; ++i)
          squares[k / 3] = fma(state(k, i).slope, state(k, i).slope, squares[k / 3]);
      }
      for_lanes(~0U, [&](Lane& lane, int number) {
        Growth& growth = lane.system->growth;
        const double step = abs(part(dt, number));
        const double now = binary_logarithm(growth.weights[0] * part(squares[0], number) +
                                            growth.weights[1] * part(squares[1], number));
        growth.weighted += (now - growth.log2_squared) * (ln_2 / 2) * (growth.time + step / 2);
        growth.time += step;
        growth.integral += 2 * growth.weighted / growth.time * step;
        growth.log2_squared = now;
        if (now < 128) return;
        growth.log2_squared -= 128;
        for_state([&](T& held, Index /*i*/) { part(held, width + number) *= 0x1p-64; });
      });
    }
  }

  const Task& task;
  const Physics& physics;
  Index count, sources;
  Rows<T> rows, state, work;  ///< `state` is the integrator's part of `rows`.
  bool stopped = false;       ///< Whether a lane has a contact.

 private:
  static constexpr Index doubles = sizeof(T) / sizeof(double);

  const Lane& lane_at(int lane) const { return task.lanes[lane < std::ssize(task.lanes) ? lane : 0]; }
  Index slot_of(Index column) const {
    return column < sources ? column : max(column - padding_, sources - 1);
  }
  bool is_padding(Index column) const {
    return (column >= sources && column < sources + padding_) || column >= count + padding_;
  }

  /// Calls `f(number, its place among a system's integrator rows)`.
  template <class F>
  void for_state(const F& f) {
    for (int number = 0; number < height_ - row::position; ++number) {
      for (Index slot = 0; slot < count; ++slot)
        f(state(number, slot < sources ? slot : slot + padding_), number * count + slot);
    }
  }

  Index padding_;
  int height_;
  std::vector<double> storage_;
  std::mutex reporting_;
};

/// The position or the velocity of the point that escapes are measured from, for bodies in the caller's
/// coordinates.
template <class T>
Vector<ValueOf<T>> escape_centre(const Batch<T>& batch, int first) {
  using V = ValueOf<T>;
  Vector<V> sum = Vector<V>::zero();
  if (batch.physics.escape == infinity || !batch.physics.external.empty() || batch.sources == 0) return sum;
  V total(0.0);
  for (Index i = 0; i < batch.sources; ++i) {
    sum = sum.plus(value_of(batch.rows(row::mass, i)), vector_at(batch.state, first, i).values());
    total = total + value_of(batch.rows(row::mass, i));
  }
  return sum * (V(1.0) / total);
}

/// Looks for collisions and escapes among bodies in the caller's coordinates. `before` has three rows for the
/// positions at the last look, unless this is the `first`.
template <class T>
HWY_NOINLINE HWY_FLATTEN void watch(Batch<T>& batch, const Rows<T>& before, bool first) {
  using V = ValueOf<T>;
  const auto at = [&](const Rows<T>& rows, Index body) { return vector_at(rows, 0, body).values(); };
  const auto property = [&](int number, Index body) { return value_of(batch.rows(number, body)); };
  const Vector<V> centre = escape_centre(batch, History::position);
  for (Index i = 0; i < batch.count; ++i) batch.report_if_astray(at(batch.state, i) - centre, i);
  if (!batch.physics.has_radii) return;

  const Rows<T>& last = first ? batch.state : before;
  batch.share(batch.count, [&](Index begin, Index end) HWY_FLATTEN {
    for (Index i = begin; i < end; ++i) {
      for (Index j = 0; j < min(i, batch.sources); ++j) {
        const V reach = property(row::radius, i) + property(row::radius, j);
        const V closest =
            closest_approach(at(last, i) - at(last, j), at(batch.state, i) - at(batch.state, j));
        batch.report_if(closest < reach * reach, Contact::Kind::collision, i, j);
      }
    }
  });
  for (Index i = 0; i < batch.count; ++i) set_vector(before, 0, i, vector_at(batch.state, 0, i));
}

/// Runs a task with the number type that suits it.
template <template <class> class Kernel>
Index run_with_tangent_or_not(const Task& task) {
  if (!task.lanes[0].system->growth.tangent.empty()) return Kernel<Dual<Wide>>(task).run();
  return task.lanes.size() == 1 ? Kernel<double>(task).run() : Kernel<Wide>(task).run();
}

}  // namespace twinkern::jobs::nbody::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

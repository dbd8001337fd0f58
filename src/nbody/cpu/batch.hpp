/// What the kernels for ensembles share. Each SIMD lane holds one system, so a kernel reads as it would for
/// one. Its number type T is Lanes, a Dual of them for MEGNO, or a double if there is only one system.
///
/// Like cpu/simd.hpp, this is compiled once for each instruction set.
#include <mutex>

#include "cpu/simd.hpp"
#include "nbody/ensemble/watching.hpp"

#if defined(TWINKERN_BATCH_DEFINED) == defined(HWY_TARGET_TOGGLE)
#ifdef TWINKERN_BATCH_DEFINED
#undef TWINKERN_BATCH_DEFINED
#else
#define TWINKERN_BATCH_DEFINED
#endif

HWY_BEFORE_NAMESPACE();
namespace twinkern::jobs::nbody::HWY_NAMESPACE {

using Wide = cpu::HWY_NAMESPACE::Lanes<double>;

/// The rows of a task's systems, with a column for each slot, and rows to work in. Spare lanes repeat the
/// first system.
template <class Number>
class Batch {
 public:
  using T = Number;
  using V = ValueOf<T>;
  static constexpr int width = std::is_same_v<V, double> ? 1 : Wide::count;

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
        for_state([&](T& held, Index i) { part(held, width + lane) = lane_at(lane).system->tangent[i]; });
    }
  }

  HWY_NOINLINE void store() {
    for (int lane = 0; lane < std::ssize(task.lanes); ++lane) {
      System& system = *task.lanes[lane].system;
      double* to = system.rows.data() + row::position * count;
      for_state([&](T& held, Index i) { to[i] = part(held, lane); });
      if constexpr (is_dual<T>)
        for_state([&](T& held, Index i) { system.tangent[i] = part(held, width + lane); });
    }
  }

  template <class Held>
  static double& part(Held& number, int lane) {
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
  void report_if(const Mask& mask, Contact::Kind kind, Index body, Index other = -1) {
    if (const unsigned bits = lanes_of(mask); HWY_UNLIKELY(bits != 0)) report(bits, kind, body, other);
  }

  bool has_steps_left() const { return done < task.steps && !stopped; }

  /// Calls `f(begin, end)` on pieces of [0, length), on the task's threads if they have enough to do. An
  /// element meets each source.
  template <class F>
  void share(Index length, const F& f) const {
    const Index grain = round_up(ceil_div(1 << 15, sources + 16), 8);
    if (length <= grain) return run_piece(f, 0, length);
    parallel_for(task.executor, length, grain, [&](Index begin, Index end) { run_piece(f, begin, end); });
  }
  template <class F>
  void share(const F& f) const {
    share(count, f);
  }

  /// Adds the external accelerations at a point to `sum`.
  template <class U>
  HWY_NOINLINE HWY_FLATTEN void add_external(const Vector<U>& at, Vector<U>& sum) const {
    for (const External& external : physics.external) sum = external.accelerate(at, sum);
  }

  /// Adds a step to the sums behind MEGNO.
  HWY_NOINLINE HWY_FLATTEN void note_growth(V dt) {
    if constexpr (is_dual<T>) {
      V squares[2] = {squared_slopes(*this, History::position), squared_slopes(*this, History::velocity)};
      for_lanes(~0U, [&](Lane& lane, int number) {
        const double scale = lane.system->growth.add(abs(part(dt, number)), part(squares[0], number),
                                                     part(squares[1], number));
        if (scale != 1) for_state([&](T& held, Index /*i*/) { part(held, width + number) *= scale; });
      });
    }
  }

  const Task& task;
  const Physics& physics;
  Index count, sources;
  Rows<T> rows, state, work;  ///< `state` is the integrator's part of `rows`.
  Index done = 0;             ///< Steps.
  bool stopped = false;       ///< Whether a lane has a contact.

 private:
  static constexpr Index doubles = is_dual<T> ? 2 * width : width;

  template <class F>
  static HWY_NOINLINE HWY_FLATTEN void run_piece(const F& f, Index begin, Index end) {
    f(begin, end);
  }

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

/// Calls `run` with the identity of the number type that suits a task.
template <class Run>
Index with_tangent_or_not(const Task& task, const Run& run) {
  if (!task.lanes[0].system->tangent.empty()) return run(std::type_identity<Dual<Wide>>{});
  return task.lanes.size() == 1 ? run(std::type_identity<double>{}) : run(std::type_identity<Wide>{});
}

}  // namespace twinkern::jobs::nbody::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

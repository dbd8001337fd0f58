/// The map of Wisdom and Holman (AJ 102, 1991) in Jacobi coordinates: a drift along Kepler orbits, and a kick
/// by all other forces. Between steps the state is that just after a whole kick.
///
/// Lanes hold systems. With only one system they hold its bodies instead, in the drift and in all that
/// tracers do.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "nbody/cpu/wisdom_holman.cpp"
#include "nbody/cpu/batch.hpp"
#include "nbody/orbits/corrector.hpp"
#include "nbody/orbits/map.hpp"

HWY_BEFORE_NAMESPACE();
namespace twinkern::jobs::nbody::HWY_NAMESPACE {
namespace {

HWY_NOINLINE HWY_FLATTEN void solve_lanes(unsigned lanes, kepler::Orbit<Wide>& orbit, Wide& dt,
                                          kepler::Anomaly<Wide>& found) {
  for (int lane = 0; lane < Wide::count; ++lane) {
    if ((lanes >> lane & 1) == 0) continue;
    const auto of = [&](Wide& all) -> double& { return Batch<Wide>::part(all, lane); };
    const kepler::Anomaly<double> at = kepler::solve_any(
        {of(orbit.mu), of(orbit.r), of(orbit.per_r), of(orbit.eta), of(orbit.beta), of(orbit.zeta)}, of(dt));
    of(found.X) = at.X;
    of(found.G1) = at.G1;
    of(found.G2) = at.G2;
    of(found.G3) = at.G3;
  }
}

template <class W>
TWINKERN_SHARED void drift(const W& mu, const Wide& dt, Vector<W>& x, Vector<W>& v) {
  const auto orbit = kepler::Orbit<W>::of(mu, x, v);
  const kepler::Orbit<Wide> plain = orbit.values();
  kepler::Anomaly<Wide> found;
  if (const unsigned unsolved = kepler::solve_short(plain, dt, found); HWY_UNLIKELY(unsolved != 0)) {
    // Copies, so that the usual path keeps its numbers in registers.
    auto [orbits, steps, solved] = std::tuple(plain, dt, found);
    solve_lanes(unsolved, orbits, steps, solved);
    found = solved;
  }
  kepler::move_by(orbit, found, x, v);
}

template <class T>
class WisdomHolman {
  using V = ValueOf<T>;
  using Kind = Contact::Kind;
  static constexpr bool alone = std::is_same_v<T, double>;
  /// The type of a register of bodies, and how many columns it spans.
  using W = std::conditional_t<alone, Wide, T>;
  static constexpr Index span = alone ? Wide::count : 1;

  // The rows of the work. Positions are from the central body, and `centre` is that of the sources up to a
  // slot.
  static constexpr int mu = 0, gm = 1, share = 2, distance = 3, lowest = 4, highest = 5, place = 6,
                       before = 9, pull = 12, centre = 15, centre_pull = 18, work_rows = 21;

  /// A first look for contacts follows no step, so it takes the bodies to have stood still.
  enum class Look { none, first, next };

 public:
  explicit WisdomHolman(const Task& task)
      : batch_(task, work_rows, alone ? span : 0),
        state_(batch_.state),
        work_(batch_.work),
        sources_(batch_.sources),
        first_tracer_(sources_ + (alone ? span : 0)),
        tracers_(batch_.count - sources_),
        has_external_(!task.physics.external.empty()),
        relativistic_(task.physics.is_relativistic()) {
    const T G(task.physics.G);
    T inside(0.0);
    for (Index i = 0; i < work_.count; ++i) {
      if (i < sources_) inside = inside + batch_.rows(row::mass, i);
      work_(mu, i) = G * inside;
      work_(gm, i) = G * batch_.rows(row::mass, i);
      if (i < sources_) work_(share, i) = batch_.rows(row::mass, i) / inside;
      for (Index j = 0; i >= first_tracer_ && j < sources_; ++j) {
        const V level = value_of(batch_.rows(row::hierarchy, i));
        work_(mu, i) = select(V(static_cast<double>(j)) <= level, work_(mu, j), work_(mu, i));
      }
    }
  }

  Index run() {
    const Task& task = batch_.task;
    const V dt = batch_.gather([](const Lane& lane) { return lane.dt; });
    if (task.kind == Task::Kind::enter) {
      correct(dt, true);
      step(V(0.0), dt * V(0.5), Look::none);
    } else if (task.kind == Task::Kind::leave) {
      step(V(0.0), dt * V(-0.5), Look::none);
      correct(dt, false);
    } else {
      const bool watching = task.kind == Task::Kind::run;
      if (watching) look_first();
      for (; batch_.has_steps_left(); ++batch_.done) {
        step(dt, dt, watching ? Look::next : Look::none);
        if constexpr (is_dual<T>) batch_.note_growth(dt);
      }
    }
    batch_.store();
    return batch_.done;
  }

 private:
  static W wide(const T& first) {
    if constexpr (alone) {
      return Wide::load(&first);
    } else {
      return first;
    }
  }
  static Vector<W> wide(const Rows<T>& rows, int first, Index column) {
    return {wide(rows(first, column)), wide(rows(first + 1, column)), wide(rows(first + 2, column))};
  }
  static void put(T& first, const W& value) {
    if constexpr (alone) {
      value.store(&first);
    } else {
      first = value;
    }
  }
  static void put(const Rows<T>& rows, int first, Index column, const Vector<W>& value) {
    put(rows(first, column), value.x);
    put(rows(first + 1, column), value.y);
    put(rows(first + 2, column), value.z);
  }
  template <class To, class From>
  static Vector<To> repeated(const Vector<From>& v) {
    return {To(v.x), To(v.y), To(v.z)};
  }

  /// The symplectic corrector: from the map's coordinates to the true ones, or back if `inverse`.
  void correct(const V& dt, bool inverse) {
    // Kepler orbits need none, and a drift onto a sharp pericentre would only cost them digits.
    if (!has_external_ && !relativistic_ && (sources_ == 1 || batch_.count == 2)) return;
    static constexpr Corrector corrector;
    double now = 0;
    for (int i = 0; i < Corrector::kicks; ++i) {
      const int stage = inverse ? Corrector::kicks - 1 - i : i;
      const double weight = inverse ? -corrector.weight[stage] : corrector.weight[stage];
      step(dt * V(corrector.time[stage] - now), dt * V(weight), Look::none);
      now = corrector.time[stage];
    }
    step(dt * V(-now), V(0.0), Look::none);
  }

  void step(const V& drift_dt, const V& kick_dt, Look look) {
    drift_sources(drift_dt, look);
    place_sources(look);
    kick_sources(kick_dt);
    if (tracers_ == 0) return;
    batch_.share(tracers_,
                 [&](Index begin, Index end) { step_tracers(begin, end, drift_dt, kick_dt, look); });
  }

  void look_first() {
    place_sources(Look::first);
    batch_.share(tracers_,
                 [&](Index begin, Index end) { step_tracers(begin, end, V(0.0), V(0.0), Look::first); });
  }

  /// Drifts the bodies from column `i` on, and reports those that pass a pericentre inside the central body.
  void drift_columns(Index i, const V& dt, Look look, Vector<W>& x, Vector<W>& v) {
    const Wide approach = value_of(x.dot(v)) * Wide(dt);
    drift(wide(work_(mu, i)), Wide(dt), x, v);
    if (look == Look::none || !batch_.physics.has_radii) return;
    const Wide reach =
        value_of(wide(batch_.rows(row::radius, i))) + Wide(value_of(batch_.rows(row::radius, 0)));
    batch_.report_if(
        passed_within(reach, approach, value_of(wide(work_(mu, i))), Wide(dt), x.values(), v.values()),
        Kind::collision, i, 0);
  }

  HWY_NOINLINE HWY_FLATTEN void drift_sources(const V& dt, Look look) {
    set_vector(state_, 0, 0, vector_at(state_, 0, 0).plus(T(dt), vector_at(state_, 3, 0)));
    for (Index i = 1; i < sources_; i += span) {
      Vector<W> x = wide(state_, 0, i);
      Vector<W> v = wide(state_, 3, i);
      drift_columns(i, dt, look, x, v);
      put(state_, 0, i, x);
      put(state_, 3, i, v);
    }
  }

  /// The central body's place in the caller's coordinates.
  Vector<T> central() const { return vector_at(state_, 0, 0) - vector_at(work_, centre, sources_ - 1); }

  /// Where the centre that escapes are measured from lies.
  Vector<V> home() const {
    return (has_external_ ? Vector<T>::zero() - central() : vector_at(work_, centre, sources_ - 1)).values();
  }

  /// Finds the sources' positions relative to the central body, and the pulls between it and them.
  HWY_NOINLINE HWY_FLATTEN void place_sources(Look look) {
    Vector<T> inner = Vector<T>::zero();
    Vector<T> on_central = Vector<T>::zero();
    V swept_up_to(0.0);
    unsigned crowded = 0;
    for (Index i = 1; i < sources_; ++i) {
      const Vector<T> jacobi = vector_at(state_, 0, i);
      const Vector<T> x = inner + jacobi;
      inner = inner.plus(work_(share, i), jacobi);
      set_vector(work_, centre, i, inner);
      set_vector(work_, before, i, look == Look::first ? x : vector_at(work_, place, i));
      set_vector(work_, place, i, x);

      const Place<T> at(x);
      // The drift holds the whole Newtonian force between the first two bodies.
      T weight = i == 1 ? T(0.0) : at.cube;
      if (relativistic_) weight = weight + at.relativistic(batch_.rows(row::relativity, 0));
      set_vector(work_, pull, i, pull_on_source(x, work_(gm, 0) * weight));
      on_central = on_central.plus(work_(gm, i) * weight, x);
      if (i == 1) left_out_ = x * (work_(gm, 1) * at.cube);

      if (look == Look::none) continue;
      const V r = at.distance();
      const V last = look == Look::first ? r : value_of(work_(distance, i));
      const V reach = fma(value_of(batch_.rows(row::hierarchy, i)), r, value_of(batch_.rows(row::radius, i)));
      work_(distance, i) = T(r);
      const auto shell = Shell<V>::of(last, r, reach);
      work_(lowest, i) = T(shell.lowest);
      work_(highest, i) = T(shell.highest);
      crowded |= i > 1 ? lanes_of(shell.lowest <= swept_up_to) : 0;
      swept_up_to = shell.highest;
    }
    set_vector(work_, pull, 0, on_central);
    if (look != Look::none) watch_sources(crowded != 0);
  }

  template <class U>
  Path<U> path_of(Index i) const {
    const auto of = [&](const Rows<T>& rows, int number) { return U(value_of(rows(number, i))); };
    return {repeated<U>(vector_at(work_, before, i).values()),
            repeated<U>(vector_at(work_, place, i).values()),
            of(batch_.rows, row::hierarchy) * of(work_, distance), of(batch_.rows, row::radius)};
  }

  template <class U>
  Shell<U> shell_of(Index i) const {
    return {U(value_of(work_(lowest, i))), U(value_of(work_(highest, i)))};
  }

  template <class U>
  void watch_pair(const Shell<U>& shell, const Path<U>& path, Index i, Index j) {
    const auto overlap = shell.overlaps(shell_of<U>(j));
    if (lanes_of(overlap) == 0) return;
    path.meet(path_of<U>(j),
              [&](const auto& met, Kind kind) { batch_.report_if(overlap & met, kind, i, j); });
  }

  template <class U>
  void watch_body(const Vector<U>& x, const U& radius, Index i) {
    batch_.report_if(is_astray(batch_.physics, x - repeated<U>(home())), Kind::astray, i);
    if (!batch_.physics.has_radii) return;
    const U touch = radius + U(value_of(batch_.rows(row::radius, 0)));
    batch_.report_if(x.squared() < touch * touch, Kind::collision, i, 0);
  }

  void watch_sources(bool crowded) {
    for (Index i = 1; i < sources_; ++i) {
      watch_body(vector_at(work_, place, i).values(), value_of(batch_.rows(row::radius, i)), i);
      for (Index j = 1; crowded && j < i; ++j) watch_pair(shell_of<V>(i), path_of<V>(i), i, j);
    }
  }

  HWY_NOINLINE HWY_FLATTEN void kick_sources(const V& dt) {
    const Rows<T> work = work_;
    const Index sources = sources_;
    for (Index i = 2; i < sources; ++i) {
      const Vector<T> x = vector_at(work, place, i);
      const T own = work(gm, i);
      Vector<T> sum = vector_at(work, pull, i);
      for (Index j = 1; j < i; ++j) {
        const Vector<T> apart = vector_at(work, place, j) - x;
        const T cube = per_cube(apart.squared());
        sum = sum.plus(work(gm, j) * cube, apart);
        set_vector(work, pull, j, vector_at(work, pull, j).plus(-(own * cube), apart));
      }
      set_vector(work, pull, i, sum);
    }
    for (Index i = 0; has_external_ && i < sources; ++i) {
      Vector<T> sum = vector_at(work, pull, i);
      batch_.add_external(central() + vector_at(work, place, i), sum);
      set_vector(work, pull, i, sum);
    }

    Vector<T> inner = vector_at(work, pull, 0);
    set_vector(work, centre_pull, 0, inner + left_out_);
    for (Index i = 1; i < sources; ++i) {
      Vector<T> relative = vector_at(work, pull, i) - inner;
      inner = inner.plus(work(share, i), relative);
      set_vector(work, centre_pull, i, inner);
      const Vector<T> x = vector_at(state_, 0, i);
      if (i > 1) relative = relative.plus(kepler_weight(work(mu, i), x), x);
      set_vector(state_, 3, i, vector_at(state_, 3, i).plus(T(dt), relative));
    }
    if (has_external_) set_vector(state_, 3, 0, vector_at(state_, 3, 0).plus(T(dt), inner));
  }

  /// For each tracer, the vector in rows `first` of the outermost source that it orbits.
  Vector<W> at_level(int first, const Wide& level) const {
    Vector<W> found = repeated<W>(vector_at(work_, first, 0));
    for (Index j = 1; j < sources_; ++j) {
      const auto outside = Wide(static_cast<double>(j)) <= level;
      const Vector<W> of_source = repeated<W>(vector_at(work_, first, j));
      found = {select(outside, of_source.x, found.x), select(outside, of_source.y, found.y),
               select(outside, of_source.z, found.z)};
    }
    return found;
  }

  void watch_tracers(Index i, const Vector<W>& x, const Wide& r, Look look) {
    const Wide radius = value_of(wide(batch_.rows(row::radius, i)));
    const Wide last = look == Look::first ? r : value_of(wide(work_(distance, i)));
    const Path<Wide> path{(look == Look::first ? x : wide(work_, place, i)).values(), x.values(), Wide(0.0),
                          radius};
    put(work_(distance, i), W(r));
    put(work_, place, i, x);
    watch_body(path.now, radius, i);
    for (Index j = 1; j < sources_; ++j) watch_pair(Shell<Wide>::of(last, r, radius), path, i, j);
  }

  /// All drift before any is kicked, since the processor overlaps the iterations of short loops.
  HWY_NOINLINE HWY_FLATTEN void step_tracers(Index begin, Index end, const V& drift_dt, const V& kick_dt,
                                             Look look) {
    for (Index i = first_tracer_ + begin; look != Look::first && i < first_tracer_ + end; i += span) {
      Vector<W> x = wide(state_, 0, i);
      Vector<W> v = wide(state_, 3, i);
      drift_columns(i, drift_dt, look, x, v);
      put(state_, 0, i, x);
      put(state_, 3, i, v);
    }
    for (Index i = first_tracer_ + begin; i < first_tracer_ + end; i += span) {
      const Vector<W> jacobi = wide(state_, 0, i);
      const Wide level = value_of(wide(batch_.rows(row::hierarchy, i)));
      const Vector<W> x = at_level(centre, level) + jacobi;
      const Place<W> at(x);
      if (look != Look::none) watch_tracers(i, x, at.distance(), look);
      if (look == Look::first) continue;

      const W weight =
          relativistic_ ? at.cube + at.relativistic(W(batch_.rows(row::relativity, 0))) : at.cube;
      Vector<W> sum = pull_on_tracer(x, W(work_(gm, 0)) * weight, wide(work_(mu, i)), jacobi);
      for (Index j = 1; j < sources_; ++j) {
        const Vector<W> apart = repeated<W>(vector_at(work_, place, j)) - x;
        sum = sum.plus(W(work_(gm, j)) * per_cube(apart.squared()), apart);
      }
      if (has_external_) {
        Vector<W> with_external = sum;
        batch_.add_external(repeated<W>(central()) + x, with_external);
        sum = with_external;
      }
      put(state_, 3, i, wide(state_, 3, i).plus(W(kick_dt), sum - at_level(centre_pull, level)));
    }
  }

  Batch<T> batch_;
  Rows<T> state_, work_;
  Index sources_, first_tracer_, tracers_;
  bool has_external_, relativistic_;
  Vector<T> left_out_ = Vector<T>::zero();  ///< The pull of the first planet on the central body.
};

}  // namespace

Index wisdom_holman_task(const Task& task) {
  return with_tangent_or_not(task,
                             [&]<class T>(std::type_identity<T>) { return WisdomHolman<T>(task).run(); });
}

int lane_count() { return Wide::count; }

}  // namespace twinkern::jobs::nbody::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinkern::jobs::nbody {

int lanes_for(InstructionSet set) { return TWINKERN_FOR_INSTRUCTION_SET(set, lane_count)(); }

Index run_wisdom_holman(const Task& task) {
  return TWINKERN_FOR_INSTRUCTION_SET(task.executor.instruction_set(), wisdom_holman_task)(task);
}

}  // namespace twinkern::jobs::nbody
#endif

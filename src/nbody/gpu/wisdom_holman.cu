/// The map of cpu/wisdom_holman.cpp for teams. A thread keeps one body in its registers, and the planets tell
/// the team what it needs through shared memory, three times in a step. Each thread works out for itself the
/// sums that run outwards through Jacobi's coordinates, and all that concerns the central body.
///
/// A contact between sources stops the team. A tracer with a contact only stops itself.
#include "nbody/gpu/team.cuh"
#include "nbody/orbits/map.hpp"

namespace twinkern::jobs::nbody {
namespace {

using namespace gpu;
using Kind = Contact::Kind;

/// The row::hierarchy of a tracer that has stopped.
constexpr double left_behind = -1;

template <class T>
struct alignas(16) Weighted {
  Vector<T> vector;
  T weight;
};

/// What a source other than the central body shares with its team. Its size is an odd multiple of 16 bytes,
/// so that the teams of a warp read different banks.
template <class T>
struct alignas(16) Planet {
  Weighted<T> jacobi, pull;  ///< Each with its share of the mass so far.
  Weighted<T> place;         ///< With G m.
  Shell<double> shell;
  Path<double> path;
  T on_central;  ///< The weight of its pull there.
  T padding[is_dual<T> ? 1 : 3];
};

template <class T>
struct alignas(16) Common {
  Vector<T> centre;    ///< Of the sources, from the central body.
  Vector<T> left_out;  ///< The pull of the first planet on the central body.
  Vector<T> x, v;      ///< Of the centre of mass, which the first thread moves.
  T central_gm;
  int stopped;
};

/// How a block's threads and shared memory are dealt to its teams.
template <class T>
struct Layout {
  static_assert(sizeof(Planet<T>) % 32 == 16);

  Layout(const Teams& teams, int wanted_threads)
      : members(max(teams.columns - 1, 1)),
        planets((teams.sources - 1) | 1),
        slopes(is_dual<T> ? 6 * teams.columns : 0),
        count(max(wanted_threads / members, 1)) {}

  Index bytes() const {
    return count * (planets * sizeof(Planet<T>) + sizeof(Common<T>) + slopes * sizeof(double));
  }

  int members, planets, slopes;  ///< Of each team.
  int count;
};

/// The same address in shared memory, which the compiler must now keep rather than work out for each use.
template <class T>
__device__ __forceinline__ T* held_in_register(T* pointer) {
  auto address = static_cast<unsigned>(__cvta_generic_to_shared(pointer));
  asm volatile("" : "+r"(address));
  return static_cast<T*>(__cvta_shared_to_generic(address));
}

__device__ __noinline__ kepler::Anomaly<double> solve_apart(kepler::Orbit<double> orbit, double dt) {
  return kepler::solve_any(orbit, dt);
}

__device__ __noinline__ void report(const Teams& teams, Index number, int step, Kind kind, int slot,
                                    int other) {
  const Team& team = teams.teams[number];
  if (slot >= team.sources || !team.repeats) teams.report({number, team.done + step, kind, slot, other});
}

/// Unless `Added`, there are no radii and no added forces, whose code would cost registers.
template <class T, bool Added>
class Member {
 public:
  __device__ __forceinline__ Member(const Teams& teams, const Layout<T>& layout, Index block, Index steps)
      : teams_(teams), physics_(teams.physics) {
    const int place = thread_index() / layout.members;
    slot_ = thread_index() - place * layout.members + 1;
    number_ = block * layout.count + place;
    running_ = place < layout.count && number_ < teams.count && !team().stopped;
    planets_ = held_in_register(shared_memory<Planet<T>>() + place * layout.planets) - 1;
    auto* commons = reinterpret_cast<Common<T>*>(shared_memory<Planet<T>>() + layout.count * layout.planets);
    common_ = held_in_register(commons + place);
    slopes_ = reinterpret_cast<double*>(commons + layout.count) + place * layout.slopes;
    if (!running_) return;

    sources_ = team().sources;
    dt_ = team().dt;
    steps_ = static_cast<int>(min(team().steps - team().done, steps));
    if constexpr (is_dual<T>) growth_ = team().growth;
    const T G(physics_.G);
    if (slot_ == 1) {
      *common_ = {Vector<T>::zero(),
                  Vector<T>::zero(),
                  load(History::position, 0),
                  load(History::velocity, 0),
                  G * T(property(row::mass, 0)),
                  0};
    }
    if (slot_ < teams.sources) own() = {};
    present_ = is_source() || (slot_ < team().count && property(row::hierarchy, slot_) != left_behind);
    if (!present_) return;
    x_ = load(History::position, slot_);
    v_ = load(History::velocity, slot_);
    level_ = is_source() ? slot_ - 1 : static_cast<int>(property(row::hierarchy, slot_));
    T inside(0.0);
    for (int j = 0; j <= (is_source() ? slot_ : level_); ++j) inside = inside + T(property(row::mass, j));
    mu_ = G * inside;
    radius_ = Added ? property(row::radius, slot_) : 0;
    hill_ratio_ = is_source() ? property(row::hierarchy, slot_) : 0;
    if (!is_source()) return;
    const T mass(property(row::mass, slot_));
    own().jacobi.weight = own().pull.weight = mass / inside;
    own().place.weight = G * mass;
  }

  __device__ __forceinline__ void run() {
    pass<true>(0);
    for (int step = 1; pass<false>(step);) ++step;
  }

 private:
  struct Seen {
    Vector<T> x, pull;  ///< From and by the central body.
    Shell<double> shell;
    Path<double> path;
  };

  struct Pulls {
    Vector<T> own, on_central;
  };

  /// Takes a step, unless no team of the block is running. The `First` only looks for contacts, as if the
  /// bodies had stood still.
  template <bool First>
  __device__ __forceinline__ bool pass(int step) {
    bool grazed = false;
    if (leads() && !First) common_->x = common_->x.plus(T(dt_), common_->v);
    if (present_ && !First) grazed = drift();
    if (present_ && is_source()) own().jacobi.vector = x_;
    if (__syncthreads_or(running_) == 0) return false;

    Seen seen;
    if (present_) seen = place(First);
    __syncthreads();

    bool met = false;
    const auto report_if = [&](bool condition, Kind kind, int other) {
      if (!condition) return;
      met = true;
      if (is_source()) raise_flag(&common_->stopped);
      report(teams_, number_, step, kind, slot_, other);
    };
    // Unless two neighbours' shells overlap, no two planets' do.
    bool crowded = false;
    if (present_) {
      const Vector<T> home = has_external() ? Vector<T>::zero() - central() : common_->centre;
      report_if(is_astray(physics_, place_ - home.values()), Kind::astray, -1);
      if (has_radii()) report_if(grazed || place_.squared() < touch() * touch(), Kind::collision, 0);
      if (!is_source()) watch_planets(seen.shell, seen.path, report_if);
      crowded = is_source() && slot_ > 1 && seen.shell.lowest <= planets_[slot_ - 1].shell.highest;
    }
    Pulls pulls{seen.pull, Vector<T>::zero()};
    if constexpr (!First) {
      if (present_) pull_by_planets(seen.x, pulls);
      if (running_ && has_external()) pull_externally(seen.x, pulls);
      if (present_ && is_source()) own().pull.vector = pulls.own;
    }
    if (__syncthreads_or(crowded) != 0) {
      if (present_ && is_source()) watch_planets(own().shell, own().path, report_if);
      __syncthreads();
    }

    if constexpr (!First) {
      if (present_) kick(pulls);
      if (leads() && has_external())
        common_->v = common_->v.plus(T(dt_), centre_pull(pulls.on_central, sources_ - 1));
      if constexpr (is_dual<T>) note_growth();
    }
    const bool ends = running_ && (step == steps_ || common_->stopped != 0);
    if (!ends && !met) return true;
    if (met && !is_source()) teams_.properties_of(number_)(row::hierarchy, slot_) = left_behind;
    if (present_) store(slot_, x_, v_);
    present_ = false;
    if (ends) end(step);
    return true;
  }

  __device__ __forceinline__ Team& team() const { return teams_.teams[number_]; }
  __device__ __forceinline__ Planet<T>& own() const { return planets_[slot_]; }
  __device__ __forceinline__ bool leads() const { return running_ && slot_ == 1; }
  __device__ __forceinline__ bool is_source() const { return slot_ < sources_; }
  __device__ __forceinline__ bool has_external() const { return Added && !physics_.external.empty(); }
  __device__ __forceinline__ bool has_radii() const { return Added && physics_.has_radii; }
  __device__ __forceinline__ double property(int number, int slot) const {
    return teams_.properties_of(number_)(number, slot);
  }
  __device__ __forceinline__ Vector<T> load(int first, int slot) const {
    return {load_state<T>(teams_, number_, first, slot), load_state<T>(teams_, number_, first + 1, slot),
            load_state<T>(teams_, number_, first + 2, slot)};
  }
  __device__ __forceinline__ void store(int slot, const Vector<T>& x, const Vector<T>& v) const {
    const T values[] = {x.x, x.y, x.z, v.x, v.y, v.z};
#pragma unroll
    for (int k = 0; k < 6; ++k) store_state(teams_, number_, k, slot, values[k]);
  }

  /// Calls `f(slot, planet)` for as many as any team has, so that all threads loop alike. Those that
  /// this team lacks are zeros.
  template <class F>
  __device__ __forceinline__ void for_planets(const F& f) const {
    constexpr int together = 2;  // Four and eight gain nothing, and cost registers.
    const Planet<T>* planet = planets_ + 1;
    int j = 1;
    const auto take = [&](auto count) {
#pragma unroll
      for (int k = 0; k < count; ++k) f(j + k, planet[k]);
      j += count;
      planet += count;
    };
#pragma unroll 1
    while (j + together <= teams_.sources) take(std::integral_constant<int, together>{});
#pragma unroll 1
    while (j < teams_.sources) take(std::integral_constant<int, 1>{});
  }

  __device__ __forceinline__ void end(int step) {
    running_ = false;
    if (slot_ != 1) return;
    store(0, common_->x, common_->v);
    if constexpr (is_dual<T>) team().growth = growth_;
    team().done += step;
    team().stopped = common_->stopped != 0 || team().done == team().steps;
    if (!team().stopped) raise_flag(&teams_.tally->unfinished);
  }

  /// Returns whether it has passed a pericentre inside the central body.
  __device__ __forceinline__ bool drift() {
    const auto orbit = kepler::Orbit<T>::of(mu_, x_, v_);
    const kepler::Orbit<double> plain = orbit.values();
    kepler::Anomaly<double> found;
    if (kepler::solve_short(plain, dt_, found) != 0) found = solve_apart(plain, dt_);
    kepler::move_by(orbit, found, x_, v_);
    return has_radii() &&
           passed_within(touch(), plain.eta * dt_, plain.mu, dt_, x_.values(), v_.values()) != 0;
  }

  __device__ __forceinline__ double touch() const { return radius_ + property(row::radius, 0); }

  __device__ __forceinline__ Seen place(bool first) {
    Vector<T> inner = Vector<T>::zero();
    for_planets([&](int j, const Planet<T>& planet) {
      const Weighted<T> jacobi = planet.jacobi;
      if (j <= level_) inner = inner.plus(jacobi.weight, jacobi.vector);
    });
    const Place<T> at(inner + x_);
    // The drift holds the whole Newtonian force between the first two bodies.
    T weight = slot_ == 1 && is_source() ? T(0.0) : at.cube;
    if (Added && physics_.is_relativistic())
      weight = weight + at.relativistic(T(property(row::relativity, 0)));
    const double r = at.distance();
    const double radius = Added ? radius_ : 0;
    Seen seen{at.x,
              {},
              Shell<double>::of(first ? r : distance_, r, fma(hill_ratio_, r, radius)),
              {first ? at.x.values() : place_, at.x.values(), hill_ratio_ * r, radius}};
    place_ = at.x.values();
    distance_ = r;
    if (!is_source()) {
      seen.pull = pull_on_tracer(at.x, common_->central_gm * weight, mu_, x_);
      return seen;
    }
    seen.pull = pull_on_source(at.x, common_->central_gm * weight);
    Planet<T>& planet = own();
    planet.place.vector = at.x;
    planet.on_central = planet.place.weight * weight;
    planet.shell = seen.shell;
    planet.path = seen.path;
    if (slot_ == 1) common_->left_out = at.x * (planet.place.weight * at.cube);
    if (slot_ == sources_ - 1) common_->centre = inner.plus(planet.jacobi.weight, x_);
    return seen;
  }

  template <class Report>
  __device__ __forceinline__ void watch_planets(const Shell<double>& shell, const Path<double>& path,
                                                const Report& report_if) const {
#pragma unroll 1
    for (int j = 1; j < min(slot_, sources_); ++j) {
      if (shell.overlaps(planets_[j].shell) == 0) continue;
      path.meet(planets_[j].path, [&](bool condition, Kind kind) { report_if(condition, kind, j); });
    }
  }

  __device__ __forceinline__ void pull_by_planets(const Vector<T>& x, Pulls& pulls) const {
    for_planets([&](int j, const Planet<T>& planet) {
      const Weighted<T> other = planet.place;
      const Vector<T> apart = other.vector - x;
      const T weight = other.weight * per_cube(apart.squared());
      pulls.own = pulls.own.plus(select(j == slot_, T(0.0), weight), apart);
      pulls.on_central = pulls.on_central.plus(planet.on_central, other.vector);
    });
  }

  /// The central body's place in the caller's coordinates.
  __device__ __forceinline__ Vector<T> central() const { return common_->x - common_->centre; }

  __device__ __forceinline__ void pull_externally(const Vector<T>& x, Pulls& pulls) const {
    if (present_) pulls.own = with_external(physics_.external, central() + x, pulls.own);
    pulls.on_central = with_external(physics_.external, central() + Vector<T>::zero(), pulls.on_central);
  }

  /// The acceleration of the centre of mass of the sources up to a slot.
  __device__ __forceinline__ Vector<T> centre_pull(Vector<T> inner, int last) const {
    for_planets([&](int j, const Planet<T>& planet) {
      const Weighted<T> pull = planet.pull;
      if (j <= last) inner = inner.plus(pull.weight, pull.vector - inner);
    });
    return inner;
  }

  __device__ __forceinline__ void kick(const Pulls& pulls) {
    Vector<T> inner = centre_pull(pulls.on_central, level_);
    if (!is_source() && level_ == 0) inner = inner + common_->left_out;
    Vector<T> relative = pulls.own - inner;
    if (is_source() && slot_ > 1) relative = relative.plus(kepler_weight(mu_, x_), x_);
    v_ = v_.plus(T(dt_), relative);
  }

  /// The sums are in the order of `squared_slopes`.
  __device__ __forceinline__ void note_growth() {
    const int count = running_ ? team().count : 0;
    const auto for_slopes = [&](const auto& f) {
      const auto of = [&](Vector<T>& x, Vector<T>& v, int slot) {
        T* const all[] = {&x.x, &x.y, &x.z, &v.x, &v.y, &v.z};
#pragma unroll
        for (int k = 0; k < 6; ++k) f(all[k]->slope, k * count + slot);
      };
      if (present_) of(x_, v_, slot_);
      if (leads()) of(common_->x, common_->v, 0);
    };
    for_slopes([&](double slope, int i) { slopes_[i] = slope; });
    __syncthreads();
    if (!running_) return;
    double squares[2] = {};
    for (int i = 0; i < 3 * count; ++i) {
#pragma unroll
      for (int half = 0; half < 2; ++half)
        squares[half] = fma(slopes_[3 * half * count + i], slopes_[3 * half * count + i], squares[half]);
    }
    const double scale = growth_.add(abs(dt_), squares[0], squares[1]);
    if (scale != 1) for_slopes([&](double& slope, int /*i*/) { slope *= scale; });
  }

  const Teams& teams_;
  const TeamPhysics& physics_;
  Index number_;
  Planet<T>* planets_;  ///< By slot.
  Common<T>* common_;
  double* slopes_;
  int slot_, sources_ = 0, steps_ = 0;
  int level_;                       ///< The slot of the outermost source that it orbits.
  bool running_, present_ = false;  ///< Of the team, and of this body in it.
  double dt_, radius_, hill_ratio_, distance_;
  T mu_;
  Vector<T> x_, v_;
  Vector<double> place_;
  Growth growth_;
};

template <class T, bool Added>
__global__ void __launch_bounds__(Teams::most_threads, is_dual<T> ? 1 : 2)
    wisdom_holman_kernel(Index first_block, const __grid_constant__ Teams teams, Layout<T> layout,
                         Index steps) {
  Member<T, Added>(teams, layout, first_block + blockIdx.x, steps).run();
}

template <class T>
Layout<T> layout_of(const DeviceProperties& device, const Teams& teams) {
  const Layout<T> wide(teams, 128);
  return wide.bytes() <= min(device.shared_bytes, 48 * 1024) ? wide : Layout<T>(teams, warp_size);
}

}  // namespace

bool fits_wisdom_holman(const DeviceProperties& device, const Teams& teams) {
  return teams.columns - 1 <= Teams::most_threads && with_number_of(teams, [&]<class T>(T) {
                                                       return layout_of<T>(device, teams).bytes();
                                                     }) <= device.shared_bytes;
}

void launch_wisdom_holman(Executor& executor, const Teams& teams, const Stint& stint) {
  with_number_of(teams, [&]<class T>(T) {
    const Layout<T> layout = layout_of<T>(executor.gpu().properties(), teams);
    const Grid grid{ceil_div(teams.count, layout.count),
                    static_cast<int>(round_up(layout.count * layout.members, warp_size)),
                    {0, stint.cycles_for(layout.count)},
                    static_cast<int>(layout.bytes())};
    const TeamPhysics& physics = teams.physics;
    const bool added = physics.has_radii || physics.is_relativistic() || !physics.external.empty();
    const auto kernel = added ? wisdom_holman_kernel<T, true> : wisdom_holman_kernel<T, false>;
    launch(executor.gpu(), kernel, grid, teams, layout, stint.steps);
  });
}

}  // namespace twinkern::jobs::nbody

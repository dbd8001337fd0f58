/// Algorithmic chain regularisation: the leapfrog of the logarithmic Hamiltonian, extrapolated to zero step
/// (Mikkola and Tanikawa, MNRAS 310, 1999; Mikkola and Merritt, AJ 135, 2008). With the kinetic energy T,
/// W = sum m m / r over the pairs, and a variable B that follows the binding energy W - T, a step ds is
///
///   drift by dt = ds / (2 (T + B)),   kick by dt = ds / W,   drift by dt = ds / (2 (T + B)),
///
/// which keeps two bodies on their Kepler orbit however close they come. A pair with a tracer or a very light
/// body has an extra weight in W, and B follows that too. The members are held as the vectors from each to
/// the next along a chain of nearest neighbours, so a close pair loses no digits. The SIMD lanes are the
/// perturbers.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "nbody/cpu/chain.cpp"
#include <algorithm>

#include "nbody/cluster/inner_motion.hpp"
#include "nbody/orbits/kepler.hpp"
// This file is included again from here, once for each instruction set.
#include "cpu/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace twinkern::jobs::nbody::cluster::HWY_NAMESPACE {

using V = cpu::HWY_NAMESPACE::Lanes<double>;

/// Perturbers are dealt to so many strands, each summed in sequence.
constexpr int strands = 8;
constexpr int registers = strands / V::count;

inline Vector<V> load(const double* from) {
  return {V::load(from), V::load(from + strands), V::load(from + 2 * strands)};
}

inline void store(const Vector<V>& value, double* to) {
  value.x.store(to);
  value.y.store(to + strands);
  value.z.store(to + 2 * strands);
}

inline Vector<V> in_all_lanes(const Vec& a) { return {V(a.x), V(a.y), V(a.z)}; }

inline Vec total_of(const Vector<V> (&sums)[registers]) {
  double lanes[3][strands];
  for (int r = 0; r < registers; ++r) store(sums[r], lanes[0] + r * V::count);
  const auto add = [](const double* a) {
    return ((a[0] + a[1]) + (a[2] + a[3])) + ((a[4] + a[5]) + (a[6] + a[7]));
  };
  return {add(lanes[0]), add(lanes[1]), add(lanes[2])};
}

/// The variables of the integration, as one array of numbers.
class Variables {
 public:
  Variables(double* values, int links) : values_(values), links_(links) {}

  static int head(int links) { return static_cast<int>(round_up(8 + 6 * links, strands)); }

  double& time() const { return values_[0]; }  ///< Since the start of the step.
  double& binding() const { return values_[1]; }
  Vec& centre_x() const { return vector(0); }
  Vec& centre_v() const { return vector(1); }
  Vec& x(int link) const { return vector(2 + 2 * link); }
  Vec& v(int link) const { return vector(3 + 2 * link); }
  /// Three rows of `strands` for the position, and three for the velocity.
  double* impulses(int batch) const { return values_ + head(links_) + 6 * strands * batch; }

 private:
  Vec& vector(int number) const { return *reinterpret_cast<Vec*>(values_ + 2 + 3 * number); }

  double* values_;
  int links_;
};

class Chain {
 public:
  Chain(const Members& members, const Tides& tides, double tolerance)
      : tides_(tides),
        tolerance_(tolerance),
        links_(static_cast<int>(members.size()) - 1),
        length_(Variables::head(links_) + 6 * strands * ceil_div(std::ssize(tides.perturbers), strands)),
        storage_((most_columns + 1) * length_),
        state_(storage_.data(), links_) {
    for (int i = 0; i <= links_; ++i) {
      order_[i] = i;
      gm_[i] = members[i].gm;
      total_gm_ += gm_[i];
      if (i == links_) break;
      state_.x(i) = members[i + 1].x - members[i].x;
      state_.v(i) = members[i + 1].v - members[i].v;
    }
    for (int i = 0; i < links_; ++i) {
      for (int j = i + 1; j <= links_; ++j)
        least_weight_ = twinkern::max(least_weight_, 1e-4 * gm_[i] * gm_[j]);
    }
    if (least_weight_ == 0) least_weight_ = total_gm_ * total_gm_;
    batches_.resize(ceil_div(std::ssize(tides.perturbers), strands));
    for (Index j = 0; j < strands * std::ssize(batches_); ++j) {
      // The last batch is filled with copies that are out of reach.
      const Perturber& perturber = tides.perturbers[twinkern::min(j, std::ssize(tides.perturbers) - 1)];
      Batch& batch = batches_[j / strands];
      batch.gm[j % strands] = perturber.gm;
      batch.reach_cubed[j % strands] = j < std::ssize(tides.perturbers) ? perturber.reach_cubed : 0;
      for (int n = 0; n < 4; ++n) {
        const auto [x, y, z] = perturber.path.terms[n];
        for (int k = 0; const double value : {x, y, z}) batch.path[n][strands * k++ + j % strands] = value;
      }
    }
  }

  bool run(double duration) {
    left_ = duration;
    double ds = 0;
    double most_plain = 0.25;
    for (int failures = 0; failures < 200;) {
      if (links_ > 1) relink();
      const auto [w, time_scale] = survey();
      if (ds == 0) {
        // B is found only once. At a pericentre, W - T would multiply the errors of the steps by a / r.
        state_.binding() = w - kinetic(state_);
        ds = 0.7 * time_scale * w;
      }
      // The last step is taken in plain time, and so ends exactly.
      if (twinkern::abs(left_) < most_plain * time_scale) {
        if (extrapolate(left_, false) > 0) return true;
        most_plain /= 2;
        ++failures;
        continue;
      }
      const double step = std::clamp(left_ * w, -ds, ds);
      const int columns = extrapolate(step, true);
      // Six columns cost least for the time that they cover.
      constexpr double growth[most_columns + 1] = {0.5, 0, 3, 2.5, 1.8, 1.3, 1, 0.9, 0.7};
      if (columns == 0 || twinkern::abs(step) == ds) ds = twinkern::abs(step) * growth[columns];
      failures = columns == 0 ? failures + 1 : 0;
      if (columns == 0) continue;
      const double before = left_;
      left_ -= std::exchange(state_.time(), 0);
      // Newton's method for the end could swing to and fro across a pericentre.
      if (before * left_ < 0) ds = twinkern::abs(step) / 2;
    }
    return false;
  }

  void write(Members& members, Tides& tides) const {
    Vec x = Vec::zero();
    Vec v = Vec::zero();
    for (int i = 0; i <= links_; ++i) {
      members[order_[i]].x = x;
      members[order_[i]].v = v;
      if (i == links_) break;
      x = x + state_.x(i);
      v = v + state_.v(i);
    }
    centre(members);
    tides.on_centre = {state_.centre_x(), state_.centre_v()};
    for (int j = 0; j < std::ssize(tides.perturbers); ++j) {
      const auto row = [&](int number) {
        return state_.impulses(j / strands)[number * strands + j % strands];
      };
      tides.perturbers[j].impulse = {{row(0), row(1), row(2)}, {row(3), row(4), row(5)}};
    }
  }

 private:
  static constexpr int most_columns = 8;

  struct Batch {
    double gm[strands], reach_cubed[strands], path[4][3 * strands];
  };

  /// From one member to another.
  Point between(int from, int to) const {
    Point sum{gm_[from] + gm_[to], Vec::zero(), Vec::zero()};
    const double sign = from < to ? 1 : -1;
    for (int k = twinkern::min(from, to); k < twinkern::max(from, to); ++k) {
      sum.x = sum.x.plus(sign, state_.x(k));
      sum.v = sum.v.plus(sign, state_.v(k));
    }
    return sum;
  }

  double weight(int i, int j) const { return twinkern::max(gm_[i] * gm_[j], least_weight_); }

  /// As a sum over the pairs, in which nothing cancels.
  double kinetic(const Variables& y) const {
    double sum = 0;
    for (int i = 0; i < links_; ++i) {
      Vec v = Vec::zero();
      for (int j = i + 1; j <= links_; ++j) {
        v = v + y.v(j - 1);
        sum += gm_[i] * gm_[j] * v.squared();
      }
    }
    return sum * (0.5 / total_gm_);
  }

  /// W, and the shortest time scale of any pair.
  std::pair<double, double> survey() const {
    double w = 0;
    double rate = 0;
    for (int i = 0; i < links_; ++i) {
      for (int j = i + 1; j <= links_; ++j) {
        const Point pair = between(i, j);
        if (pair.gm == 0) continue;
        const double per_r = 1 / twinkern::square_root(pair.x.squared());
        w += weight(i, j) * per_r;
        rate = twinkern::max(rate, per_r * per_r * (pair.v.squared() + pair.gm * per_r));
      }
    }
    return {w, 1 / twinkern::square_root(rate)};
  }

  /// Starts the chain at its closest pair, and adds at either end the nearest member that is left.
  void relink() {
    double squares[most_members][most_members];
    int line[2 * most_members] = {};
    int first = most_members;
    int last = first;
    double least = infinity;
    for (int i = 0; i < links_; ++i) {
      for (int j = i + 1; j <= links_; ++j) {
        squares[i][j] = squares[j][i] = between(i, j).x.squared();
        if (squares[i][j] < least) line[first] = i;
        least = twinkern::min(least, squares[i][j]);
      }
    }
    for (unsigned linked = 1U << line[first]; last - first < links_;) {
      int next = -1;
      int end = last;
      for (int i = 0; i <= links_; ++i) {
        for (const int at : {last, first}) {
          if ((linked >> i & 1) != 0 || (next >= 0 && !(squares[line[at]][i] < least))) continue;
          least = squares[line[at]][i];
          next = i;
          end = at;
        }
      }
      line[end == last ? ++last : --first] = next;
      linked |= 1U << next;
    }
    if (std::is_sorted(line + first, line + last + 1)) return;
    Member relinked[most_members];
    for (int i = 0; i <= links_; ++i) {
      const int old = line[first + i];
      relinked[i] = {between(old, line[twinkern::min(first + i + 1, last)]), order_[old]};
      relinked[i].gm = gm_[old];
    }
    for (int i = 0; i <= links_; ++i) {
      order_[i] = static_cast<int>(relinked[i].place);
      gm_[i] = relinked[i].gm;
      if (i == links_) break;
      state_.x(i) = relinked[i].x;
      state_.v(i) = relinked[i].v;
    }
  }

  void drift(const Variables& y, double dt) const {
    y.time() += dt;
    for (int k = 0; k < links_; ++k) y.x(k) = y.x(k).plus(dt, y.v(k));
    y.centre_x() = y.centre_x().plus(dt, y.centre_v());
    for (int batch = 0; batch < std::ssize(batches_); ++batch) {
      for (double* at = y.impulses(batch); at < y.impulses(batch) + strands; at += V::count)
        store(load(at).plus(V(dt), load(at + 3 * strands)), at);
    }
  }

  void kick(const Variables& y, double ds, bool transformed) const {
    Vec pulls[most_members];
    Vec slopes[most_members];  // dB/dt is the sum of slopes[i] . v[i].
    for (int i = 0; i <= links_; ++i) pulls[i] = slopes[i] = Vec::zero();
    double w = 0;
    for (int i = 0; i < links_; ++i) {
      Vec apart = Vec::zero();
      for (int j = i + 1; j <= links_; ++j) {
        apart = apart + y.x(j - 1);
        if (gm_[i] + gm_[j] == 0) continue;
        const double squared = apart.squared();
        const double per_r = twinkern::square_root(squared) * (1 / squared);
        const Vec field = apart * (per_r * (1 / squared));
        w += weight(i, j) * per_r;
        pulls[i] = pulls[i].plus(gm_[j], field);
        pulls[j] = pulls[j].plus(-gm_[i], field);
        if (const double extra = least_weight_ - gm_[i] * gm_[j]; extra > 0) {
          slopes[i] = slopes[i].plus(extra, field);
          slopes[j] = slopes[j].plus(-extra, field);
        }
      }
    }
    const double dt = transformed ? ds / w : ds;
    if (!tides_.empty()) {
      Vec tides[most_members];
      find_tides(y, dt, tides);
      Vec mean = Vec::zero();
      for (int i = 0; i <= links_; ++i) mean = mean.plus(gm_[i] / total_gm_, tides[i]);
      for (int i = 0; i <= links_; ++i) {
        pulls[i] = pulls[i] + (tides[i] - mean);
        slopes[i] = slopes[i].plus(-gm_[i], tides[i] - mean);
      }
    }
    Vec slope = Vec::zero();
    double rise = 0;
    for (int k = 0; k < links_; ++k) {
      const Vec v = y.v(k).plus(dt, pulls[k + 1] - pulls[k]);
      slope = slope - slopes[k];
      rise += slope.dot(v + y.v(k));
      y.v(k) = v;
    }
    y.binding() += dt / 2 * rise;
  }

  /// Finds the members' accelerations by the tides, and kicks the centre and the perturbers.
  void find_tides(const Variables& y, double dt, Vec* pulls) const {
    std::fill_n(pulls, links_ + 1, Vec::zero());
    Vec offsets[most_members];
    offsets[0] = Vec::zero();
    Vec mean = Vec::zero();
    for (int k = 0; k < links_; ++k) {
      offsets[k + 1] = offsets[k] + y.x(k);
      mean = mean.plus(gm_[k + 1] / total_gm_, offsets[k + 1]);
    }
    for (int i = 0; i <= links_; ++i) offsets[i] = offsets[i] - mean;
    const double t = y.time() - left_;
    if (!batches_.empty()) add_perturbers(y, t, dt, offsets, pulls);
    for (const External& external : tides_.external) {
      const Vec at = tides_.centre.at(t) + y.centre_x();
      const Vec common = external.accelerate(at, Vec::zero());
      for (int i = 0; i <= links_; ++i) {
        const Vec tide = external.accelerate(at + offsets[i], Vec::zero()) - common;
        pulls[i] = pulls[i] + tide;
        y.centre_v() = y.centre_v().plus(dt * gm_[i] / total_gm_, tide);
      }
    }
  }

  void add_perturbers(const Variables& y, double t, double dt, const Vec* offsets, Vec* pulls) const {
    // Raw storage, since Lanes would zero those of members that are not there.
    alignas(64) double room[most_members][3 * strands];
    std::fill_n(room[0], (links_ + 1) * 3 * strands, 0.0);
    auto* on_members = reinterpret_cast<Vector<V>(*)[registers]>(room);
    Vector<V> on_centre[registers];
    for (int number = 0; number < std::ssize(batches_); ++number) {
      const Batch& batch = batches_[number];
      for (int r = 0; r < registers; ++r) {
        const int lane = r * V::count;
        double* impulse = y.impulses(number) + lane;
        const Path<V> path{{load(batch.path[0] + lane), load(batch.path[1] + lane),
                            load(batch.path[2] + lane), load(batch.path[3] + lane)}};
        const Vector<V> apart = path.at(V(t)) + (load(impulse) - in_all_lanes(y.centre_x()));
        const V per_r = inverse_root(apart.squared());
        const V per_cube = per_r * per_r * per_r;
        // K = u^3 (10 - 15 u + 6 u^2), where u is linear in the strength of the tide.
        const V strength = V::load(batch.reach_cubed + lane) * per_cube;
        const V u = min(max((strength - V(1.0)) * V(1.0 / 7), V(0.0)), V(1.0));
        const V changeover = u * u * u * fma(fma(V(6.0), u, V(-15.0)), u, V(10.0));
        const V bump = u * (V(1.0) - u) * per_r;
        const V gm = V::load(batch.gm + lane);
        Vector<V> mean = Vector<V>::zero();
        V depth(0.0);
        for (int i = 0; i <= links_; ++i) {
          const Vector<V> from_member = apart - in_all_lanes(offsets[i]);
          const V per_d = inverse_root(from_member.squared());
          const Vector<V> tide = (from_member * (per_d * per_d * per_d)).plus(-per_cube, apart);
          const V share(gm_[i] / total_gm_);
          on_members[i][r] = on_members[i][r].plus(changeover * gm, tide);
          mean = mean.plus(share, tide);
          depth = fma(share, per_d - per_r, depth);
        }
        const Vector<V> force = (mean * changeover).plus(V(90.0 / 7) * bump * bump * strength * depth, apart);
        on_centre[r] = on_centre[r].plus(gm, force);
        store(load(impulse + 3 * strands).plus(V(-dt * total_gm_), force), impulse + 3 * strands);
      }
    }
    for (int i = 0; i <= links_; ++i) pulls[i] = pulls[i] + total_of(on_members[i]);
    y.centre_v() = y.centre_v().plus(dt, total_of(on_centre));
  }

  double* column(int number) { return storage_.data() + (number + 1) * length_; }

  /// Whether two estimates of the step's end agree.
  bool agree(const Variables& a, const Variables& b) const {
    const double squared = tolerance_ * tolerance_;
    for (int k = 0; k < links_; ++k) {
      const double size = a.x(k).squared();
      const double speed = a.v(k).squared() + (gm_[k] + gm_[k + 1]) / twinkern::square_root(size);
      if (!((a.x(k) - b.x(k)).squared() <= squared * size)) return false;
      if (!((a.v(k) - b.v(k)).squared() <= squared * speed)) return false;
    }
    if (!(twinkern::abs(a.binding() - b.binding()) <= tolerance_ * (kinetic(a) + a.binding()))) return false;
    return twinkern::abs(a.time() - b.time()) <= 100 * tolerance_ * twinkern::abs(a.time());
  }

  /// A Bulirsch-Stoer step: 1, 2, 3, ... leapfrogs, and Neville's scheme in the square of their length.
  /// Returns how many columns that took, or 0 if it has failed and changed nothing.
  int extrapolate(double ds, bool transformed) {
    for (int n = 1; n <= most_columns; ++n) {
      std::copy_n(storage_.data(), length_, column(n - 1));
      const Variables y(column(n - 1), links_);
      const double each = ds / n;
      for (int i = 0; i <= n; ++i) {
        if (i > 0) kick(y, each, transformed);
        const double part = i > 0 && i < n ? each : each / 2;
        drift(y, transformed ? part / (kinetic(y) + y.binding()) : part);
      }
      for (int m = n - 1; m >= 1; --m) {
        const V factor(static_cast<double>(m * m) / (n * n - m * m));
        for (Index i = 0; i < length_; i += V::count) {
          const V finer = V::load(column(m) + i);
          fma(factor, finer - V::load(column(m - 1) + i), finer).store(column(m - 1) + i);
        }
      }
      if (n == 1 || !agree({column(0), links_}, {column(1), links_})) continue;
      std::copy_n(column(0), length_, storage_.data());
      return n;
    }
    return 0;
  }

  const Tides& tides_;
  double tolerance_;
  int links_;
  Index length_;
  std::vector<double> storage_;  ///< The state, and then the columns of Neville's scheme.
  Variables state_;
  std::vector<Batch> batches_;
  int order_[most_members] = {};  ///< Which member is at each place along the chain.
  double gm_[most_members] = {};
  double total_gm_ = 0, least_weight_ = 0;
  double left_ = 0;  ///< The time from the state to the end.
};

HWY_FLATTEN bool chain_kernel(Members& members, Tides& tides, double duration, double tolerance) {
  Chain chain(members, tides, tolerance);
  if (!chain.run(duration)) return false;
  chain.write(members, tides);
  return true;
}

HWY_FLATTEN void kepler_kernel(Members& pair, double duration) {
  Vec x = pair[1].x - pair[0].x;
  Vec v = pair[1].v - pair[0].v;
  const auto orbit = kepler::Orbit<double>::of(pair[0].gm + pair[1].gm, x, v);
  kepler::move(orbit, kepler::solve_any(orbit, duration), x, v);
  for (int i = 0; i < 2; ++i) {
    const double share = (i == 0 ? -pair[1].gm : pair[0].gm) / orbit.mu;
    pair[i].x = x * share;
    pair[i].v = v * share;
  }
}

}  // namespace twinkern::jobs::nbody::cluster::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinkern::jobs::nbody::cluster {

void follow_kepler(InstructionSet set, Members& pair, double duration) {
  TWINKERN_FOR_INSTRUCTION_SET(set, kepler_kernel)(pair, duration);
}

bool follow_chain(InstructionSet set, Members& members, Tides& tides, double duration, double tolerance) {
  return TWINKERN_FOR_INSTRUCTION_SET(set, chain_kernel)(members, tides, duration, tolerance);
}

}  // namespace twinkern::jobs::nbody::cluster
#endif

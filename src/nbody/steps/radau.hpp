/// The passes of a step of the 15th-order Gauss-Radau scheme (Everhart 1985; IAS15 of Rein and Spiegel, MNRAS
/// 446, 2015). Over a step the acceleration is a polynomial through eight nodes, in Newton's form, whose
/// coefficients are refined a node at a time until they converge. Positions and velocities are compensated
/// sums, so rounding does not pile up in them.
#pragma once

#include "nbody/steps/adaptive.hpp"

namespace twinkern::jobs::nbody::radau {

constexpr int nodes = 8;

// The rows of the history after positions and velocities, three each: the low parts of their compensated
// sums, and the coefficients of the last step.
constexpr int position_low = 6, velocity_low = 9, coefficients = 12;
// The rows of the work after the coefficients: the acceleration at the last node, and two sets of offsets
// from the positions, for the present node and the next.
constexpr int at_last_node = 3 * nodes, offsets = at_last_node + 3, work_rows = offsets + 6;

struct Tables {
  double node[nodes + 1] = {0,
                            0.0562625605369221465,
                            0.180240691736892365,
                            0.352624717113169637,
                            0.547153626330555383,
                            0.734210177215410532,
                            0.885320946839095768,
                            0.977520613561287502,
                            1};
  double inverse_gap[nodes][nodes] = {};  ///< 1 / (node[n] - node[k]), for k < n.
  /// Each basis polynomial, integrated twice up to a node or the end.
  double position_weights[nodes + 1][nodes] = {};
  double velocity_weights[nodes] = {};  ///< Integrated once, up to the end.

  constexpr Tables() {
    double basis[nodes + 1] = {1};
    for (int k = 0; k < nodes; ++k) {
      for (int power = k; power >= 0; --power) {
        velocity_weights[k] += basis[power] / (power + 1);
        for (int n = 0; n <= nodes; ++n)
          position_weights[n][k] =
              position_weights[n][k] * node[n] + basis[power] / ((power + 1) * (power + 2));
      }
      for (int n = 0; n <= nodes; ++n) position_weights[n][k] *= node[n] * node[n];
      for (int n = k + 1; n < nodes; ++n) inverse_gap[n][k] = 1 / (node[n] - node[k]);
      for (int power = k + 1; power >= 0; --power)
        basis[power] = (power > 0 ? basis[power - 1] : 0) - node[k] * basis[power];
    }
  }
};

inline constexpr Tables tables{};

// The step, as a fraction of the pairs' shortest time scale. Errors stay at the level of rounding up to here,
// and are 20 times that at 0.25.
constexpr double step_fraction = 0.2;
/// Sweeps stop below this relative change. Errors were the same from 1e-15 to 1e-12.
constexpr double settled_change = 1e-13;
constexpr int most_sweeps = 12;
/// A chosen step whose last sweep still changes the accelerations by more is taken again at half the length.
constexpr double tolerated_change = 1e-11;
constexpr int most_halvings = 8;
/// A step has collapsed when it is this part of the time that has elapsed.
constexpr double least_step = 0x1p-60;

template <class V>
TWINKERN_SHARED V chosen_step(const V& rate, double step_factor) {
  return V(step_fraction * step_factor) / square_root(max(rate, V(0x1p-1000)));
}

TWINKERN_SHARED double left_until(const Clock& clock, double elapsed) {
  return (elapsed - clock.elapsed) - clock.elapsed_low;
}

/// Returns x + y, and leaves in `error` what rounding takes from it.
template <class T>
TWINKERN_SHARED T two_sum(T x, T y, T& error) {
  const T sum = x + y;
  error = (x - (sum - (sum - x))) + (y - (sum - x));
  return sum;
}

/// Adds `a b + small` to `high + low`, and leaves in `low` what rounding takes from `high`.
template <class T>
TWINKERN_SHARED void add_compensated(T& high, T& low, T a, T b, T small) {
  T error(0.0);
  const T sum = two_sum(high, a * b, error);
  high = two_sum(sum, (error + fma(a, b, -(a * b)) + low) + small, low);
}

/// What a step does for one body. T is a double, or holds a system in each SIMD lane. `Sources` is a
/// ParticleSet, or something like one that also adds forces.
template <class T, class Sources>
struct BasicStep {
  static constexpr bool adds_forces = !std::is_same_v<Sources, ParticleSet>;

  Sources particle_set;
  Rows<T> history, work;
  const Tables* tables;
  T dt;

  /// Writes the acceleration of a body when all are moved by the three rows at `moved`. Calls `meet(other,
  /// r^2, r^3)`. Differences come first, so a close pair far from the origin keeps its accuracy.
  template <class Meet>
  TWINKERN_SHARED void pull(Index body, const Rows<T>& moved, T (&sums)[3], const Meet& meet) const {
    sums[0] = sums[1] = sums[2] = T(0.0);
    for (Index place = particle_set.massive - 1; place >= 0; --place) {
      const Index other = particle_set.body_at(place);
      if (other == body) continue;
      T d[3];
      TWINKERN_UNROLL
      for (int k = 0; k < 3; ++k)
        d[k] = (history(k, other) - history(k, body)) + (moved(k, other) - moved(k, body));
      const T squared =
          fma(d[0], d[0],
              fma(d[1], d[1],
                  fma(d[2], d[2], particle_set.softening_term(body) + particle_set.softening_term(other))));
      const T cubed = squared * square_root(squared);
      T weight = T(particle_set.G) * particle_set.masses[other] / cubed;
      if constexpr (adds_forces) weight = particle_set.with_relativity(weight, body, other, squared, cubed);
      TWINKERN_UNROLL
      for (int k = 0; k < 3; ++k) sums[k] = fma(weight, d[k], sums[k]);
      meet(other, squared, cubed);
    }
    if constexpr (adds_forces) particle_set.add_external(body, moved, sums);
  }

  TWINKERN_SHARED Rows<T> offsets_at(int turn) const {
    return {&work(offsets + 3 * (turn % 2), 0), work.count};
  }

  /// A sum over the coefficients, the small ones first.
  TWINKERN_SHARED T weigh(const double (&weights)[nodes], Index body, int k, int lowest = 0) const {
    T sum(0.0);
    TWINKERN_UNROLL
    for (int n = nodes - 1; n >= lowest; --n) sum = fma(T(weights[n]), work(3 * n + k, body), sum);
    return sum;
  }

  TWINKERN_SHARED void move_to(int node, int turn, Index body, int k) const {
    const T speed = fma(dt, weigh(tables->position_weights[node], body, k),
                        T(tables->node[node]) * history(History::velocity + k, body));
    offsets_at(turn)(k, body) = fma(dt, speed, history(position_low + k, body));
  }

  TWINKERN_SHARED void interpolate(int node, T acceleration, Index body, int k) const {
    for (int n = 0; n < node; ++n)
      acceleration = (acceleration - work(3 * n + k, body)) * T(tables->inverse_gap[node][n]);
    work(3 * node + k, body) = acceleration;
  }

  /// Finds the acceleration at the start. For each source it calls `note(v^2 / r^2, G (m + m') / r^3)`: the
  /// inverse squares of the fly-by and free-fall times. These set the step, since unlike the acceleration's
  /// own derivatives they are never noise.
  template <class Note>
  TWINKERN_SHARED void begin(Index body, const Note& note) const {
    T sums[3];
    pull(body, {&history(position_low, 0), history.count}, sums,
         [&](Index other, const T& squared, const T& cubed) TWINKERN_INLINED {
           T speed(0.0);
           TWINKERN_UNROLL
           for (int k = History::velocity; k < History::velocity + 3; ++k)
             speed = speed + (history(k, other) - history(k, body)) * (history(k, other) - history(k, body));
           note(speed / squared,
                T(abs(particle_set.G)) * (particle_set.masses[body] + particle_set.masses[other]) / cubed);
         });
    for (int k = 0; k < 3; ++k) work(k, body) = sums[k];
  }

  /// The predictor: extrapolates the last step's polynomial, unless `afresh`. `ratio` is this step over that.
  template <class Mask>
  TWINKERN_SHARED void guess(Index body, const T& ratio, const Mask& afresh) const {
    for (int node = 1; node < nodes; ++node) {
      const T at = fma(ratio, T(tables->node[node]), T(1.0));
      TWINKERN_UNROLL
      for (int k = 0; k < 3; ++k) {
        T value(0.0);
        TWINKERN_UNROLL
        for (int n = nodes - 1; n >= 0; --n)
          value = fma(value, at - T(tables->node[n]), history(coefficients + 3 * n + k, body));
        work(at_last_node + k, body) = select(afresh, work(k, body), value);
        interpolate(node, work(at_last_node + k, body), body, k);
      }
    }
    for (int k = 0; k < 3; ++k) move_to(1, 0, body, k);
  }

  /// Finds the acceleration at a node, and moves on to the next. At the last node it calls `note` with the
  /// change in each component since the last sweep, and the component.
  template <class Note>
  TWINKERN_SHARED void refine(Index body, int turn, const Note& note) const {
    const int node = turn % (nodes - 1) + 1;
    T sums[3];
    pull(body, offsets_at(turn), sums,
         [](Index /*other*/, const T& /*squared*/, const T& /*cubed*/) TWINKERN_INLINED {});
    TWINKERN_UNROLL
    for (int k = 0; k < 3; ++k) {
      interpolate(node, sums[k], body, k);
      move_to(node % (nodes - 1) + 1, turn + 1, body, k);
      if (node < nodes - 1) continue;
      note(sums[k] - work(at_last_node + k, body), sums[k]);
      work(at_last_node + k, body) = sums[k];
    }
  }

  TWINKERN_SHARED void finish(Index body) const {
    for (int k = 0; k < 3; ++k) {
      T& velocity = history(History::velocity + k, body);
      const T bend =
          fma(dt, weigh(tables->position_weights[nodes], body, k), history(velocity_low + k, body));
      add_compensated(history(History::position + k, body), history(position_low + k, body), dt, velocity,
                      dt * bend);
      add_compensated(velocity, history(velocity_low + k, body), dt, work(k, body),
                      dt * weigh(tables->velocity_weights, body, k, 1));
      for (int n = 0; n < nodes; ++n) history(coefficients + 3 * n + k, body) = work(3 * n + k, body);
    }
  }
};
using Step = BasicStep<double, ParticleSet>;

/// Returns the greatest rate, and the same with the body in its low bits.
struct Begin {
  Step step;

  TWINKERN_SHARED Maxima<2> operator()(Index body) const {
    std::uint64_t rate = 0;
    step.begin(body, [&](double passing, double falling)
                         TWINKERN_INLINED { rate = max(rate, max(abs_key(passing), abs_key(falling))); });
    return {{rate, rate >> 32 << 32 | static_cast<std::uint32_t>(~body)}};
  }
};

/// Starts afresh if `ratio` is zero.
struct Guess {
  Step step;
  double ratio;

  TWINKERN_SHARED Maxima<2> operator()(Index body) const {
    step.guess(body, ratio, ratio == 0);
    return {};
  }
};

/// At the last node it returns the greatest change in an acceleration and the greatest acceleration.
struct Refine {
  Step step;
  int turn;

  TWINKERN_SHARED Maxima<2> operator()(Index body) const {
    Maxima<2> found{};
    step.refine(body, turn, [&](double change, double acceleration) TWINKERN_INLINED {
      found.include({{abs_key(change), abs_key(acceleration)}});
    });
    return found;
  }
};

struct Finish {
  Step step;

  TWINKERN_SHARED Maxima<2> operator()(Index body) const {
    step.finish(body);
    return {};
  }
};

/// A pass over the bodies from `first` on, for `find_maxima`.
template <class Pass>
struct From {
  Pass pass;
  Index first;

  TWINKERN_SHARED Maxima<2> operator()(Index /*z*/, Index /*y*/, Index i) const { return pass(first + i); }
};

}  // namespace twinkern::jobs::nbody::radau

/// The passes of a step of Everhart's Gauss-Radau scheme. Over a step the acceleration is a polynomial
/// through eight nodes, in Newton's form, whose coefficients are refined a node at a time until they settle.
/// Positions and velocities are each the sum of two numbers, so rounding does not pile up in them.
#pragma once

#include "nbody/steps/adaptive.hpp"

namespace twinkern::jobs::nbody::radau {

constexpr int nodes = 8;

// The rows of the history after positions and velocities, three each: what rounding left out of those, and
// the coefficients of the last step.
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
  double per_gap[nodes][nodes] = {};     ///< Between a node and an earlier one.
  double travel[nodes + 1][nodes] = {};  ///< Each basis polynomial, integrated twice up to a node or the end.
  double gain[nodes] = {};               ///< Integrated once, up to the end.

  constexpr Tables() {
    double basis[nodes + 1] = {1};
    for (int k = 0; k < nodes; ++k) {
      for (int power = k; power >= 0; --power) {
        gain[k] += basis[power] / (power + 1);
        for (int n = 0; n <= nodes; ++n)
          travel[n][k] = travel[n][k] * node[n] + basis[power] / ((power + 1) * (power + 2));
      }
      for (int n = 0; n <= nodes; ++n) travel[n][k] *= node[n] * node[n];
      for (int n = k + 1; n < nodes; ++n) per_gap[n][k] = 1 / (node[n] - node[k]);
      for (int power = k + 1; power >= 0; --power)
        basis[power] = (power > 0 ? basis[power - 1] : 0) - node[k] * basis[power];
    }
  }
};

struct Step {
  Roster roster;
  History history, work;
  const Tables* tables;
  double dt;

  /// Writes the acceleration of a body when all are moved by the three rows at `moved`. Calls `meet(other,
  /// r^2, r^3)`. Differences come first, so a close pair far from the origin keeps its accuracy.
  template <class Meet>
  TWINKERN_SHARED void pull(Index body, const History& moved, double (&sums)[3], const Meet& meet) const {
    sums[0] = sums[1] = sums[2] = 0;
    for (Index place = roster.massive - 1; place >= 0; --place) {
      const Index other = roster.body_at(place);
      if (other == body) continue;
      double d[3];
      TWINKERN_UNROLL
      for (int k = 0; k < 3; ++k)
        d[k] = (history(k, other) - history(k, body)) + (moved(k, other) - moved(k, body));
      const double squared =
          fma(d[0], d[0], fma(d[1], d[1], fma(d[2], d[2], roster.spread(body) + roster.spread(other))));
      const double cubed = squared * square_root(squared);
      const double weight = roster.G * roster.masses[other] / cubed;
      TWINKERN_UNROLL
      for (int k = 0; k < 3; ++k) sums[k] = fma(weight, d[k], sums[k]);
      meet(other, squared, cubed);
    }
  }

  TWINKERN_SHARED History offsets_at(int turn) const {
    return {&work(offsets + 3 * (turn % 2), 0), work.count};
  }

  /// A sum over the coefficients, the small ones first.
  TWINKERN_SHARED double weigh(const double (&weights)[nodes], Index body, int k, int lowest = 0) const {
    double sum = 0;
    TWINKERN_UNROLL
    for (int n = nodes - 1; n >= lowest; --n) sum = fma(weights[n], work(3 * n + k, body), sum);
    return sum;
  }

  TWINKERN_SHARED void move_to(int node, int turn, Index body, int k) const {
    const double speed = fma(dt, weigh(tables->travel[node], body, k),
                             tables->node[node] * history(History::velocity + k, body));
    offsets_at(turn)(k, body) = fma(dt, speed, history(position_low + k, body));
  }

  TWINKERN_SHARED void interpolate(int node, double acceleration, Index body, int k) const {
    for (int n = 0; n < node; ++n)
      acceleration = (acceleration - work(3 * n + k, body)) * tables->per_gap[node][n];
    work(3 * node + k, body) = acceleration;
  }
};

/// Finds the acceleration at the start. Returns the greatest inverse square of the time in which a pair
/// passes or falls together, and the same with the body in its low bits. A polynomial holds over a fixed part
/// of that time, and unlike the acceleration's own derivatives it is never noise.
struct Begin {
  Step step;

  TWINKERN_SHARED Maxima<2> operator()(Index body) const {
    const History& history = step.history;
    double sums[3];
    std::uint64_t rate = 0;
    step.pull(body, {&history(position_low, 0), history.count}, sums,
              [&](Index other, double squared, double cubed) TWINKERN_INLINED {
                double speed = 0;
                TWINKERN_UNROLL
                for (int k = History::velocity; k < History::velocity + 3; ++k)
                  speed += (history(k, other) - history(k, body)) * (history(k, other) - history(k, body));
                const double fall =
                    abs(step.roster.G) * (step.roster.masses[body] + step.roster.masses[other]) / cubed;
                rate = max(rate, max(abs_key(speed / squared), abs_key(fall)));
              });
    for (int k = 0; k < 3; ++k) step.work(k, body) = sums[k];
    return {{rate, rate >> 32 << 32 | static_cast<std::uint32_t>(~body)}};
  }
};

/// Continues the last step's polynomial, if `ratio`, this step over that one, is not zero.
struct Guess {
  Step step;
  double ratio;

  TWINKERN_SHARED Maxima<2> operator()(Index body) const {
    for (int node = 1; node < nodes; ++node) {
      const double at = fma(ratio, step.tables->node[node], 1.0);
      TWINKERN_UNROLL
      for (int k = 0; k < 3; ++k) {
        double value = 0;
        TWINKERN_UNROLL
        for (int n = nodes - 1; n >= 0; --n)
          value = fma(value, at - step.tables->node[n], step.history(coefficients + 3 * n + k, body));
        step.work(at_last_node + k, body) = ratio == 0 ? step.work(k, body) : value;
        step.interpolate(node, step.work(at_last_node + k, body), body, k);
      }
    }
    for (int k = 0; k < 3; ++k) step.move_to(1, 0, body, k);
    return {};
  }
};

/// Finds the acceleration at a node, and moves on to the next. At the last node it returns the greatest
/// change in an acceleration and the greatest acceleration.
struct Refine {
  Step step;
  int turn;

  TWINKERN_SHARED Maxima<2> operator()(Index body) const {
    const int node = turn % (nodes - 1) + 1;
    double sums[3];
    step.pull(body, step.offsets_at(turn), sums,
              [](Index /*other*/, double /*squared*/, double /*cubed*/) {});
    Maxima<2> found{};
    TWINKERN_UNROLL
    for (int k = 0; k < 3; ++k) {
      step.interpolate(node, sums[k], body, k);
      step.move_to(node % (nodes - 1) + 1, turn + 1, body, k);
      if (node < nodes - 1) continue;
      found.include({{abs_key(sums[k] - step.work(at_last_node + k, body)), abs_key(sums[k])}});
      step.work(at_last_node + k, body) = sums[k];
    }
    return found;
  }
};

/// Adds `a b + small` to `high + low`, and leaves in `low` what rounding takes from `high`.
TWINKERN_SHARED void add_compensated(double& high, double& low, double a, double b, double small) {
  const auto add = [](double x, double y, double& error) {
    const double sum = x + y;
    error = (x - (sum - (sum - x))) + (y - (sum - x));
    return sum;
  };
  double error = 0;
  const double sum = add(high, a * b, error);
  high = add(sum, (error + fma(a, b, -(a * b)) + low) + small, low);
}

struct Finish {
  Step step;

  TWINKERN_SHARED Maxima<2> operator()(Index body) const {
    const auto row = [&](int number) -> double& { return step.history(number, body); };
    const double dt = step.dt;
    for (int k = 0; k < 3; ++k) {
      const double bend = fma(dt, step.weigh(step.tables->travel[nodes], body, k), row(velocity_low + k));
      add_compensated(row(History::position + k), row(position_low + k), dt, row(History::velocity + k),
                      dt * bend);
      add_compensated(row(History::velocity + k), row(velocity_low + k), dt, step.work(k, body),
                      dt * step.weigh(step.tables->gain, body, k, 1));
      for (int n = 0; n < nodes; ++n) row(coefficients + 3 * n + k) = step.work(3 * n + k, body);
    }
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

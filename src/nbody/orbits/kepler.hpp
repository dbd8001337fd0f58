/// Moves a body along its Kepler orbit, in universal variables, which serve ellipses, parabolas and
/// hyperbolas alike. The notation is that of Rein and Tamayo (MNRAS 452, 2015). With G_n(X) = X^n c_n(beta
/// X^2) for Stumpff's c_n, Kepler's equation is
///
///   r X + eta G_2 + zeta G_3 = dt,    eta = x.v,  beta = 2 mu / r - v^2,  zeta = mu - beta r.
///
/// Gauss's f and g are formed from G_1 and G_2 alone, never from dt. Any X then gives a point of the same
/// orbit, so what is left of the solver's error shifts the phase and cannot make the energy drift.
#pragma once

#include "nbody/dual.hpp"

namespace twinkern::jobs::nbody::kepler {

template <class T>
struct Orbit {
  T mu, r, per_r, eta, beta, zeta;

  static TWINKERN_SHARED Orbit of(const T& mu, const Vector<T>& x, const Vector<T>& v) {
    const T r = square_root(x.squared());
    const T per_r = T(1.0) / r;
    const T beta = fma(mu + mu, per_r, -v.squared());
    return {mu, r, per_r, x.dot(v), beta, fma(-beta, r, mu)};
  }

  TWINKERN_SHARED Orbit<ValueOf<T>> values() const {
    return {value_of(mu), value_of(r), value_of(per_r), value_of(eta), value_of(beta), value_of(zeta)};
  }
};

template <class T>
struct Anomaly {
  T X, G1, G2, G3;
};

struct InverseFactorials {
  double of[20] = {};

  constexpr InverseFactorials() {
    double factorial = 1;
    for (int n = 0; n < 20; factorial *= ++n) of[n] = 1 / factorial;
  }
};

/// Nine terms are exact to rounding for |beta X^2| up to 1, which is a radian of eccentric anomaly.
template <int Terms = 9, class T>
TWINKERN_SHARED Anomaly<T> by_series(const T& beta, const T& X) {
  constexpr InverseFactorials factors;
  const T square = X * X;
  const T z = -(beta * square);
  T c2(factors.of[2 * Terms]);
  T c3(factors.of[2 * Terms + 1]);
  TWINKERN_UNROLL
  for (int n = Terms - 1; n > 2; --n) {
    c2 = fma(c2, z, T(factors.of[2 * n]));
    c3 = fma(c3, z, T(factors.of[2 * n + 1]));
  }
  // 1/6 and 1/24 round down by 2^-54 of themselves. Left out, that would take energy from every orbit.
  c2 = fma(fma(c2, z, T(0x1p-54 / 24)) + T(1.0 / 24), z, T(0.5));
  c3 = fma(fma(c3, z, T(1.0 / 120)), z, T(0x1p-54 / 6)) + T(1.0 / 6);
  const T G3 = c3 * (square * X);
  return {X, fma(-beta, G3, X), c2 * square, G3};
}

/// For any X: it is halved until the series holds, and then doubled by the addition theorems.
template <class T>
TWINKERN_SHARED Anomaly<T> by_doubling(const T& beta, T X) {
  using V = ValueOf<T>;
  V halvings(0.0);
  for (int tries = 0; tries < 64; ++tries) {
    const auto large = V(1.0) < abs(value_of(beta) * value_of(X) * value_of(X));
    if (lanes_of(large) == 0) break;
    X = select(large, X * T(0.5), X);
    halvings = select(large, halvings + V(1.0), halvings);
  }
  Anomaly<T> at = by_series(beta, X);
  for (; lanes_of(V(0.0) < halvings) != 0; halvings = halvings - V(1.0)) {
    const auto due = V(0.0) < halvings;
    const T twice = at.G1 + at.G1;
    at = {select(due, at.X + at.X, at.X), select(due, twice * fma(-beta, at.G2, T(1.0)), at.G1),
          select(due, twice * at.G1, at.G2), select(due, fma(twice, at.G2, at.G3 + at.G3), at.G3)};
  }
  return at;
}

/// The residual of Kepler's equation: t(X) - dt.
template <class T>
TWINKERN_SHARED T time_beyond(const Orbit<T>& orbit, const Anomaly<T>& at, const T& dt) {
  return fma(orbit.eta, at.G2, fma(orbit.zeta, at.G3, fma(orbit.r, at.X, -dt)));
}

/// This is also the derivative of the time by X.
template <class T>
TWINKERN_SHARED T distance(const Orbit<T>& orbit, const Anomaly<T>& at) {
  return fma(orbit.eta, at.G1, fma(orbit.zeta, at.G2, orbit.r));
}

template <class V>
TWINKERN_SHARED V halley_step(const Orbit<V>& orbit, const Anomaly<V>& at, const V& dt) {
  const V miss = time_beyond(orbit, at, dt);
  const V slope = distance(orbit, at);
  const V bend = fma(orbit.eta, fma(-orbit.beta, at.G2, V(1.0)), orbit.zeta * at.G1);
  return miss * slope / fma(V(0.5) * miss, bend, -(slope * slope));
}

/// The iteration ends at a step below this fraction of X, and of a radian of anomaly.
constexpr double last_step = 0x1p-22;

/// Applies the last step by Taylor's series, whose first omitted term is under 2^-66. Iterating until the
/// residual vanished would bias the rounding errors of the G's, and the energy would drift.
template <class V>
TWINKERN_SHARED Anomaly<V> after_step(const Orbit<V>& orbit, const Anomaly<V>& at, const V& step) {
  const V G0 = fma(-orbit.beta, at.G2, V(1.0));
  const V half = V(0.5) * step;
  return {at.X + step, fma(step, fma(-half * orbit.beta, at.G1, G0), at.G1),
          fma(step, fma(half, G0, at.G1), at.G2), fma(step, fma(half, at.G1, at.G2), at.G3)};
}

/// The usual case, a small part of an orbit, by Halley's method. Returns the lanes that it could not solve.
/// No lane's result depends on another's.
template <class V>
TWINKERN_SHARED unsigned solve_short(const Orbit<V>& orbit, const V& dt, Anomaly<V>& found) {
  // The series of X in dt, to third order.
  const V s = dt * orbit.per_r;
  const V radial = V(0.5) * orbit.eta * orbit.per_r;
  const V cubic = fma(radial + radial, radial, V(-1.0 / 6) * orbit.zeta * orbit.per_r);
  V X = fma(s * s, fma(s, cubic, -radial), s);
  X = X + halley_step(orbit, by_series<4>(orbit.beta, X), dt);
  for (int tries = 1;; ++tries) {
    const Anomaly<V> at = by_series(orbit.beta, X);
    const V step = halley_step(orbit, at, dt);
    const auto settled = abs(step) <= abs(X) * V(last_step);
    if (lanes_of(!settled) != 0 && tries < 4) {
      X = select(settled, X, X + step);
      continue;
    }
    found = after_step(orbit, at, step);
    return lanes_of(!settled) | lanes_of(V(1.0) < abs(orbit.beta * X * X));
  }
}

/// Any orbit and any dt. The time rises with X, so Newton's method is kept within a bracket, and bisects
/// where it would leave it or gains too little. Whole periods count in X but not in G_3.
TWINKERN_SHARED Anomaly<double> solve_any(Orbit<double> orbit, double dt) {
  if (!is_finite(orbit.beta + orbit.eta + orbit.per_r))
    return {not_a_number, not_a_number, not_a_number, not_a_number};
  const double radian = 1 / square_root(abs(orbit.beta));
  double skipped = 0;
  if (const double period = 2 * pi * radian * orbit.mu / orbit.beta; orbit.beta > 0 && abs(dt) > period / 2) {
    const double periods = round_down(dt / period + 0.5);
    dt = fma(-periods, period, dt);
    skipped = 2 * pi * radian * periods;
  }
  // Backwards in time is forwards with the velocity reversed.
  const double sign = dt < 0 ? -1 : 1;
  orbit.eta *= sign;
  dt *= sign;

  double low = 0;
  double high = min(dt * orbit.per_r, radian);
  Anomaly<double> at = by_doubling(orbit.beta, high);
  while (high > 0 && time_beyond(orbit, at, dt) < 0) {
    low = high;
    high *= 2;
    at = by_doubling(orbit.beta, high);
  }
  double last_move = infinity;
  for (int tries = 0; tries < 2200; ++tries) {
    const double miss = time_beyond(orbit, at, dt);
    (miss < 0 ? low : high) = at.X;
    double next = at.X - miss / distance(orbit, at);
    if (abs(next - at.X) <= last_step * min(at.X, radian)) {
      at = after_step(orbit, at, halley_step(orbit, at, dt));
      break;
    }
    if (!(next > low && next < high && 2 * abs(next - at.X) < last_move)) next = (low + high) / 2;
    last_move = abs(next - at.X);
    if (last_move == 0) break;
    at = by_doubling(orbit.beta, next);
  }
  return {sign * at.X + skipped, sign * at.G1, at.G2, sign * at.G3};
}

/// G_1 and G_2 with the derivatives that follow from those of the orbit, while dt stays as it is.
template <class V>
TWINKERN_SHARED Anomaly<Dual<V>> differentiate(const Orbit<Dual<V>>& orbit, const Anomaly<V>& found) {
  const Anomaly<Dual<V>> at = by_doubling(orbit.beta, Dual<V>(found.X));
  const V shift = -time_beyond(orbit, at, Dual<V>(0.0)).slope / distance(orbit, at).value;
  const V G0 = fma(-orbit.beta.value, found.G2, V(1.0));
  return {{found.X, shift},
          {found.G1, fma(shift, G0, at.G1.slope)},
          {found.G2, fma(shift, found.G1, at.G2.slope)},
          {found.G3, fma(shift, found.G2, at.G3.slope)}};
}

/// The changes are found first and added last, so that each coordinate is rounded once.
template <class T>
TWINKERN_SHARED void move(const Orbit<T>& orbit, const Anomaly<T>& at, Vector<T>& x, Vector<T>& v) {
  const T pull = -orbit.mu / distance(orbit, at);
  const T f_less_one = -(orbit.mu * orbit.per_r) * at.G2;
  const T g = fma(orbit.r, at.G1, orbit.eta * at.G2);
  const Vector<T> moved = x + (x * f_less_one).plus(g, v);
  v = v + (v * (pull * at.G2)).plus(pull * (orbit.per_r * at.G1), x);
  x = moved;
}

/// The same by an anomaly that was found without derivatives.
template <class T>
TWINKERN_SHARED void move_by(const Orbit<T>& orbit, const Anomaly<ValueOf<T>>& found, Vector<T>& x,
                             Vector<T>& v) {
  if constexpr (is_dual<T>) {
    move(orbit, differentiate(orbit, found), x, v);
  } else {
    move(orbit, found, x, v);
  }
}

}  // namespace twinkern::jobs::nbody::kepler

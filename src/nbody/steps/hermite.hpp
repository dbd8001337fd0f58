/// The passes of a block step of the fourth-order Hermite scheme (Makino and Aarseth, PASJ 44, 1992). Each
/// body's step is a power of two and its time a multiple of that, so times are exact and bodies fall due
/// together.
#pragma once

#include "nbody/pair.hpp"
#include "nbody/steps/adaptive.hpp"

namespace twinkern::jobs::nbody::hermite {

// The rows of the history after positions and velocities.
constexpr int acceleration = 6, jerk = 9, time = 12, step = 13;

/// Sources are dealt to so many strands, each summed in sequence. The upper half of the strands is then added
/// to the lower, until one is left.
constexpr int strands = 128;

/// Of a body at the time of the block, by place.
enum Predicted { x, y, z, vx, vy, vz, gm, softening_term, predicted_rows };

/// Acceleration, jerk, and the depth of the potential.
constexpr int pull_sums = 7, depth = 6;

template <class V>
struct AccelerationAndJerk {
  V sums[pull_sums];
  V rate;  ///< The greatest (v^2 + G (m + m') / r) / r^2 of a pair: an inverse time squared.
  V fall;  ///< The greatest G (m + m') / r of a pair.

  TWINKERN_SHARED void include(const AccelerationAndJerk& other) {
    TWINKERN_UNROLL
    for (int k = 0; k < pull_sums; ++k) sums[k] = sums[k] + other.sums[k];
    rate = max(rate, other.rate);
    fall = max(fall, other.fall);
  }
};

TWINKERN_SHARED bool is_multiple(double time, double step) { return time / step == round_down(time / step); }

/// The longest block step from `now` that is no longer than `wanted`.
TWINKERN_SHARED double block_step(double now, double wanted) {
  double step = power_of_two(exponent_of(wanted));
  while (!is_multiple(now, step)) step /= 2;
  return step;
}

/// Whether a single star of a regularised cluster looks for a partner before its next step. It looks at every
/// fourth step, if one pair's potential could be a third of that of all the other stars.
TWINKERN_SHARED bool seeks_partner(const AccelerationAndJerk<double>& pull, double now, double next_step) {
  return 4.1 * pull.fall >= pull.sums[depth] && is_multiple(now, 4 * next_step);
}

/// `keep` passes a value through, or makes it zero for a body and itself.
template <class V, class Keep>
TWINKERN_SHARED void add_pull(AccelerationAndJerk<V>& pull, const V (&own)[predicted_rows],
                              const V (&source)[predicted_rows], const Keep& keep) {
  const V d[3] = {source[x] - own[x], source[y] - own[y], source[z] - own[z]};
  const V w[3] = {source[vx] - own[vx], source[vy] - own[vy], source[vz] - own[vz]};
  const V root = keep(inverse_root(
      fma(d[0], d[0], fma(d[1], d[1], fma(d[2], d[2], own[softening_term] + source[softening_term])))));
  const V square = root * root;
  const V potential = source[gm] * root;
  const V weight = potential * square;
  const V closing = V(-3.0) * square * fma(d[0], w[0], fma(d[1], w[1], d[2] * w[2]));
  TWINKERN_UNROLL
  for (int k = 0; k < 3; ++k) {
    pull.sums[k] = fma(weight, d[k], pull.sums[k]);
    pull.sums[3 + k] = fma(weight, fma(closing, d[k], w[k]), pull.sums[3 + k]);
  }
  pull.sums[depth] = pull.sums[depth] + potential;
  const V fall = abs((own[gm] + source[gm]) * root);
  pull.rate = max(pull.rate, square * fma(w[0], w[0], fma(w[1], w[1], fma(w[2], w[2], fall))));
  pull.fall = max(pull.fall, fall);
}

/// The time of the next block, and how many bodies are active in it.
struct ActiveSet {
  Maxima<1> earliest;  ///< The time's bits, inverted.
  std::uint64_t count;

  TWINKERN_SHARED double time() const { return bit_cast<double>(~earliest.keys[0]); }
};

struct Block {
  ParticleSet particle_set;
  History history;
  History predicted;  ///< Its rows are padded with zeros to a multiple of `strands`.
  ActiveSet* due;
  Index* active;                       ///< The places of the bodies that are due, in any order.
  AccelerationAndJerk<double>* pulls;  ///< On each of those.
};

struct Earliest {
  History history;

  TWINKERN_SHARED Maxima<1> operator()(Index /*z*/, Index /*y*/, Index body) const {
    return {{~abs_key(history(time, body) + history(step, body))}};
  }
};

/// Over the places. With `all`, every body is due at `at`.
struct Predict {
  Block block;
  bool all;
  double at;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index place) const {
    const Index body = block.particle_set.body_at(place);
    const auto old = [&](int row) { return block.history(row, body); };
    const double now = all ? at : block.due->time();
    const double h = now - old(time);
    TWINKERN_UNROLL
    for (int k = 0; k < 3; ++k) {
      const double speed = old(History::velocity + k);
      const double bend = fma(h * (1.0 / 3), old(jerk + k), old(acceleration + k));
      block.predicted(x + k, place) = fma(h, fma(h / 2, bend, speed), old(History::position + k));
      block.predicted(vx + k, place) = fma(h, fma(h / 2, old(jerk + k), old(acceleration + k)), speed);
    }
    block.predicted(gm, place) = block.particle_set.G * block.particle_set.masses[body];
    block.predicted(softening_term, place) = block.particle_set.softening_term(body);
    if (all) {
      block.active[place] = place;
    } else if (old(time) + old(step) == now) {
      block.active[add_atomically(&block.due->count, 1)] = place;
    }
  }
};

/// Over the active bodies. The jerk is the derivative of the acceleration along the velocity.
struct PullExternally {
  Block block;
  External external;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index slot) const {
    const auto row = [&](int number) { return block.predicted(number, block.active[slot]); };
    AccelerationAndJerk<double>& pull = block.pulls[slot];
    double(&sums)[pull_sums] = pull.sums;
    const Vector<Dual<double>> found =
        external.accelerate<Dual<double>>({{row(x), row(vx)}, {row(y), row(vy)}, {row(z), row(vz)}},
                                          {{sums[0], sums[3]}, {sums[1], sums[4]}, {sums[2], sums[5]}});
    pull = {{found.x.value, found.y.value, found.z.value, found.x.slope, found.y.slope, found.z.slope,
             sums[depth]},
            max(pull.rate, external.rate<double>({row(x), row(y), row(z)}, {row(vx), row(vy), row(vz)})),
            pull.fall};
  }
};

/// Over the active bodies. Returns the first whose step collapses.
struct Correct {
  Block block;
  double now, step_factor;
  bool all;    ///< A step that was not the bodies' choice, which leaves them at time zero.
  bool trial;  ///< Changes nothing.

  /// Aarseth's criterion, from the derivatives of the acceleration. It can miss a fast body's approach, and
  /// is only noise where forces cancel, so it is clamped to 1/256 to 1/4 of the shortest pair's time scale.
  TWINKERN_SHARED double wanted_step(const AccelerationAndJerk<double>& pull, Index body, double h) const {
    constexpr double eta = 0.1;  // The square root of the usual one.
    const double of_pairs = step_factor / square_root(max(pull.rate, 0x1p-1000));
    if (h == 0) return of_pairs / 64;
    double squares[4] = {};  // Of the acceleration and its derivatives, in units of the step.
    for (int k = 0; k < 3; ++k) {
      const double rise = pull.sums[k] - block.history(acceleration + k, body);
      const double first = h * block.history(jerk + k, body);
      const double last = h * pull.sums[3 + k];
      const double derivatives[4] = {pull.sums[k], last, 2 * first + 4 * last - 6 * rise,
                                     6 * (first + last) - 12 * rise};
      for (int n = 0; n < 4; ++n) squares[n] += derivatives[n] * derivatives[n];
    }
    const auto product = [&](int n) {
      return square_root(squares[n]) * square_root(squares[n + 2]) + squares[n + 1];
    };
    const double smooth =
        product(1) > 0 ? step_factor * eta * h * square_root(product(0) / product(1)) : infinity;
    return max(min(of_pairs / 4, smooth), of_pairs / 256);
  }

  TWINKERN_SHARED Maxima<1> operator()(Index /*z*/, Index /*y*/, Index slot) const {
    const Index body = block.particle_set.body_at(block.active[slot]);
    const auto row = [&](int number) -> double& { return block.history(number, body); };
    const AccelerationAndJerk<double> pull = block.pulls[slot];
    const double h = now - row(time);
    double next = power_of_two(exponent_of(wanted_step(pull, body, h)));
    if (h > 0 && next > h) next = is_multiple(now, 2 * h) ? 2 * h : h;
    bool sound = all || next > now * 0x1p-50;
    for (int k = 0; k < 3; ++k) {
      const double speed = row(History::velocity + k);
      const double kick = fma(h / 6, row(jerk + k) - pull.sums[3 + k], row(acceleration + k) + pull.sums[k]);
      const double new_speed = fma(h / 2, kick, speed);
      const double drift = fma(h / 6, row(acceleration + k) - pull.sums[k], speed + new_speed);
      const double position = fma(h / 2, drift, row(History::position + k));
      sound = sound && is_finite(position);
      if (trial) continue;
      row(History::position + k) = position;
      row(History::velocity + k) = new_speed;
      row(acceleration + k) = pull.sums[k];
      row(jerk + k) = pull.sums[3 + k];
    }
    if (!trial) {
      row(time) = all ? 0 : now;
      row(step) = next;
    }
    return {{first_key(!sound, body)}};
  }
};

/// Block steps that a GPU takes by itself. It stops before one that would end after `limit`, make the launch
/// too long, fail, or have a star seek a partner.
struct Batch {
  struct Outcome {
    double elapsed;
    Index steps;
    int hindered;  ///< Whether the host must take the next step.
  };

  Block block;
  const External* external;
  int externals;
  double step_factor, limit;
  bool regularised;
  int most;
  History kept;     ///< For the active bodies as they were before the step, by slot.
  ActiveSet* dues;  ///< For each step, and one more. All is zero but the time of the first.
  Outcome* outcome;
};

void step_on_gpu(Executor& executor, const Batch& batch);
void pull_on_cpu(Executor& executor, const Block& block, Index active);
void pull_on_gpu(Executor& executor, const Block& block, Index active);

}  // namespace twinkern::jobs::nbody::hermite

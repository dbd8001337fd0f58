/// The passes of kick-drift-kick leapfrog with block steps, for the tree. A body's step is the power of two
/// below sqrt(2 eta softening / |a|), as in Gadget-2 (Springel, MNRAS 364, 2005), and its time is a multiple
/// of that. Here |a| is the greater of its own acceleration, extrapolated to the middle of the step, and the
/// most that it gives another body.
#pragma once

#include "nbody/passes.hpp"
#include "nbody/steps/adaptive.hpp"

namespace twinkern::jobs::nbody::leapfrog {

// The rows of the history after positions and velocities.
constexpr int acceleration = 6, time = 9, step = 10;

/// The greatest ratio of two bodies' steps, since a weak force says little about the next one.
constexpr double widest_ratio = 64;

/// The time at which the next bodies are due, and the shortest step. The bits of both are inverted.
struct Earliest {
  History history;

  TWINKERN_SHARED Maxima<2> operator()(Index /*z*/, Index /*y*/, Index body) const {
    return {{~abs_key(history(time, body) + history(step, body)), ~abs_key(history(step, body))}};
  }
};

template <class T>
struct Block {
  ParticleSet particle_set;
  History history;
  double now;
  bool all;  ///< Every body is due, whatever its step.
  T* positions;
  const T* accelerations;
  std::uint8_t* due;  ///< By place.
  Index* listed;      ///< The places of the first `Subset::most_listed` that are found due.
  std::uint64_t* due_count;

  /// A coordinate at `now`: the opening half kick, and then the drift.
  TWINKERN_SHARED double drifted(int axis, Index body) const {
    const double h = now - history(time, body);
    const double speed =
        fma(h / 2, history(acceleration + axis, body), history(History::velocity + axis, body));
    return fma(h, speed, history(History::position + axis, body));
  }
};

/// Over the places.
template <class T>
struct Drift {
  Block<T> block;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index place) const {
    const Index body = block.particle_set.body_at(place);
    for (int k = 0; k < 3; ++k) block.positions[3 * body + k] = static_cast<T>(block.drifted(k, body));
    const bool due = block.all || block.history(time, body) + block.history(step, body) == block.now;
    block.due[place] = due ? 1 : 0;
    if (!due || block.all) return;
    const auto slot = static_cast<Index>(add_atomically(block.due_count, 1));
    if (slot < Subset::most_listed) block.listed[slot] = place;
  }
};

/// Over the places: ends the steps that are due. Returns the first body whose next step collapses.
template <class T>
struct Kick {
  Block<T> block;
  double step_factor, longest;
  bool trial;  ///< Changes nothing.

  TWINKERN_SHARED Maxima<1> operator()(Index /*z*/, Index /*y*/, Index place) const {
    if (block.due[place] == 0) return {};
    constexpr double eta = 0.0125;  // Half of Gadget's, which loses 2e-3 of the energy of colliding discs.
    const Index body = block.particle_set.body_at(place);
    const auto row = [&](int number) -> double& { return block.history(number, body); };
    const double h = block.now - row(time);
    const T* pull = block.accelerations + 3 * body;
    const Vector<double> a{pull[0], pull[1], pull[2]};
    // A heavy body must keep step with those that it pulls, or action and reaction would differ.
    const double softening = block.particle_set.softening(body);
    const double exerted =
        0.385 * abs(block.particle_set.G) * block.particle_set.masses[body] / (softening * softening);
    const Vector<double> last{row(acceleration), row(acceleration + 1), row(acceleration + 2)};
    const auto allowed_by = [&](const Vector<double>& at) {
      const double free_fall = square_root(2 * eta * softening / max(square_root(at.squared()), exerted));
      return min(step_factor * free_fall, longest);
    };
    double next = power_of_two(exponent_of(allowed_by(a)));
    if (h > 0) {
      // A step that is judged at its start is too long on the way in and too short on the way out, and the
      // energy drifts. At its middle the choice is nearly symmetric in time.
      const double least = min(next, h) / 4;
      next = min(2 * next, block.now / (2 * h) == round_down(block.now / (2 * h)) ? 2 * h : h);
      while (next > least && next > allowed_by(a + (a - last) * (next / (2 * h)))) next /= 2;
    }
    if (trial) return {{first_key(!(next > block.now * 0x1p-50) || !is_finite(a.squared()), body)}};
    for (int k = 0; k < 3; ++k) {
      row(History::position + k) = block.drifted(k, body);
      row(History::velocity + k) = fma(h / 2, row(acceleration + k) + pull[k], row(History::velocity + k));
      row(acceleration + k) = pull[k];
    }
    row(time) = block.now;
    row(step) = next;
    return {};
  }
};

}  // namespace twinkern::jobs::nbody::leapfrog

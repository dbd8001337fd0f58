/// The motion of a group's members about their centre of mass, over one Hermite step of that centre.
///
/// Hermite sees a group as one point. That leaves out the tide between the group and each perturber j,
///
///   H = -K(D) G m_j (sum_i m_i / |D - x_i| - M / |D|),
///
/// where D leads from the centre to the perturber. It is integrated here, with its reactions on the perturber
/// and on the centre, so no Hermite step has to follow the members' orbits. K rises smoothly from 0 at the
/// tidal reach to 1 at half of it, and the forces include its gradient, so perturbers come and go without
/// changing the energy.
#pragma once

#include <span>

#include "exec/executor.hpp"
#include "nbody/cluster/group.hpp"
#include "nbody/external.hpp"

namespace twinkern::jobs::nbody::cluster {

/// A position as a cubic in the time since the end of the step.
template <class T>
struct Path {
  Vector<T> terms[4];

  TWINKERN_SHARED Vector<T> at(const T& t) const {
    return terms[0].plus(t, terms[1].plus(t, terms[2].plus(t, terms[3])));
  }
};

/// What the tides add to a position and a velocity by the end of the step.
struct Impulse {
  Vec x{}, v{};
};

struct Perturber {
  Index place;
  double gm, reach_cubed;
  Path<double> path;  ///< From the group's centre.
  Impulse impulse;
};

/// All that acts on a group from outside.
struct Tides {
  std::vector<Perturber> perturbers;
  std::span<const External> external;
  Path<double> centre;
  Impulse on_centre;

  bool empty() const { return perturbers.empty() && external.empty(); }
};

/// All follow from the step factor.
struct Accuracy {
  explicit Accuracy(double factor)
      : step_factor(factor),
        least_tide(2e-6 * factor * factor * factor),
        tolerance(max(least_tide / 5e4, 2e-13)) {}

  double step_factor;
  double least_tide;  ///< The weakest tide that counts, over a binary's own force at a separation of 2 a.
  double tolerance;   ///< The relative error of a step of the chain.
};

/// Advances the members by `duration` and fills in the impulses. Returns false if the step collapses.
bool advance_members(InstructionSet set, Members& members, Tides& tides, double duration,
                     const Accuracy& accuracy);

/// Two members without tides.
void follow_kepler(InstructionSet set, Members& pair, double duration);
/// Any members, with a relative error of `tolerance` in each step.
bool follow_chain(InstructionSet set, Members& members, Tides& tides, double duration, double tolerance);

}  // namespace twinkern::jobs::nbody::cluster

/// A symplectic corrector for the Wisdom-Holman map, after Wisdom, Holman and Touma (1996).
///
/// To first order in the planets' masses, the kicks sum the perturbation f along the Kepler orbits by the
/// trapezoidal rule. By the Euler-Maclaurin formula that sum exceeds the integral by
///
///   sum over odd k of  B_(k+1) dt^(k+1) f^(k) / (k+1)!
///
/// at its ends. Pairs of opposite kicks at times +-a_i dt, with weights -+b_i dt, take that away if
/// sum b_i a_i^k = B_(k+1) / (2 (k + 1)). Four pairs leave an error of order dt^10 in the first power of the
/// masses, beside that of order dt^2 in their square.
#pragma once

namespace twinkern::jobs::nbody {

struct Corrector {
  static constexpr int pairs = 4, kicks = 2 * pairs;

  double time[kicks] = {}, weight[kicks] = {};  ///< In steps.

  constexpr Corrector() {
    constexpr double bernoulli[pairs] = {1.0 / 6, -1.0 / 30, 1.0 / 42, -1.0 / 30};
    constexpr double spacing = 0.375;
    for (int i = 0; i < pairs; ++i) {
      // Lagrange's polynomial in a^2 that is 1 at this pair and 0 at the others.
      const double a = spacing * (i + 1);
      double basis[pairs + 1] = {1};
      for (int j = 0; j < pairs; ++j) {
        const double root = spacing * (j + 1) * spacing * (j + 1);
        for (int power = pairs; j != i && power >= 0; --power)
          basis[power] = ((power > 0 ? basis[power - 1] : 0) - root * basis[power]) / (a * a - root);
      }
      double b = 0;
      for (int n = 0; n < pairs; ++n) b += basis[n] * bernoulli[n] / (4 * (n + 1)) / a;
      time[2 * i] = a;
      weight[2 * i] = -b;
      time[2 * i + 1] = -a;
      weight[2 * i + 1] = b;
    }
  }
};

}  // namespace twinkern::jobs::nbody

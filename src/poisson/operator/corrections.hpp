/// The passes that add a correction to the float64 iterate.
#pragma once

#include "poisson/grid/visit.hpp"

namespace twinkern::jobs::poisson {

/// The devices may differ in the sign of a zero correction, and adding +0 removes that.
TWINKERN_SHARED double corrected(double u, double correction, double unscale) {
  return fma(correction + 0.0, unscale, u);
}

/// Adds a correction that was scaled. Sums its squares and those of the iterate.
template <class T>
struct Correct {
  static constexpr int sums = 2;

  double scale, unscale;
  const T* correction;
  double* u;

  TWINKERN_SHARED Summed<double, sums> operator()(const Site& site) const {
    const double change = correction[site.at];
    const double value = corrected(u[site.at], change, unscale);
    return {value, {change * change, (scale * value) * (scale * value)}};
  }
  TWINKERN_SHARED void store(const Site& site, double value) const { u[site.at] = value; }
};

/// The step of least energy in the plane of z and p, from their products. A pass over one site.
struct ChooseStep {
  static constexpr bool heavy = true;
  struct Choice {
    double of_z, of_p, gain;
  };

  const double* products;
  double *multiples, *gain;

  TWINKERN_SHARED Choice operator()(const Site& /*site*/) const {
    const double z_z = products[0], z_p = products[1], p_p = products[2];
    const double z_residual = products[3], p_residual = products[4];
    // The part of z that is conjugate to p, and the best multiples of the two.
    const double along_p = p_p > 0 ? z_p / p_p : 0;
    const double energy = z_z - along_p * z_p;
    const double of_z = energy > 0x1p-30 * z_z ? (z_residual - along_p * p_residual) / energy : 0;
    const double of_p = (p_p > 0 ? p_residual / p_p : 0) - of_z * along_p;
    return {of_z, of_p, of_z * z_residual + of_p * p_residual};
  }
  TWINKERN_SHARED void store(const Site& /*site*/, const Choice& choice) const {
    multiples[0] = choice.of_z;
    multiples[1] = choice.of_p;
    *gain = choice.gain;
  }
};

/// A step of conjugate gradients: p = of_z z + of_p p, and u += p. Sums the squares of p and of u.
struct Step {
  static constexpr int sums = 2;
  struct Point {
    double u;
    float p;
  };

  const double* multiples;  ///< Of z and of p.
  double scale, unscale;
  const float* z;
  float* p;
  double* u;

  TWINKERN_SHARED Summed<Point, sums> operator()(const Site& site) const {
    const double change = fma(multiples[0], static_cast<double>(z[site.at]), multiples[1] * p[site.at]);
    const double value = corrected(u[site.at], change, unscale);
    return {{value, static_cast<float>(change)}, {change * change, (scale * value) * (scale * value)}};
  }
  TWINKERN_SHARED void store(const Site& site, const Point& point) const {
    u[site.at] = point.u;
    p[site.at] = point.p;
  }
};

/// The greatest magnitude in two corrections, and that in the iterate.
struct Peaks {
  Lattice lattice;
  const float *first, *second;
  const double* u;

  TWINKERN_SHARED Maxima<2> operator()(Index z, Index y, Index x) const {
    const Index at = lattice.offset(z, y, x);
    return {{max(abs_key(first[at]), abs_key(second[at])), abs_key(u[at])}};
  }
};

}  // namespace twinkern::jobs::poisson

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

/// Adds a step to the iterate and keeps it. Sums its squares and those of the iterate.
struct Step {
  static constexpr int sums = 2;
  struct Point {
    double u;
    float p;
  };

  double of_z, of_p, scale, unscale;
  const float* z;
  float* p;
  double* u;

  TWINKERN_SHARED Summed<Point, sums> operator()(const Site& site) const {
    const double change = fma(of_z, static_cast<double>(z[site.at]), of_p * p[site.at]);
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

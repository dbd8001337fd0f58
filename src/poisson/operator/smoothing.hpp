/// Sweeps and inner products on any level that is a lattice. Such a level is a type with
///
///   Balance<T> balance(site, e, source)      one point's equation, for a correction e
///   Couplings couplings(site)                if it is the finest
#pragma once

#include "poisson/grid/buffers.hpp"
#include "poisson/grid/visit.hpp"

namespace twinkern::jobs::poisson {

/// Of a positive normal number, to the last bit or so. A division on the GPU has a branch, which holds back
/// the loads that follow it.
TWINKERN_SHARED float reciprocal(float x) {
  float inverse = bit_cast<float>(0x7ef311c7U - bit_cast<std::uint32_t>(x));
  TWINKERN_UNROLL
  for (int step = 0; step < 3; ++step) inverse = fma(fma(-x, inverse, 1.0F), inverse, inverse);
  return inverse;
}

TWINKERN_SHARED double reciprocal(double x) {
  double inverse = bit_cast<double>(0x7fde6238da3c2118U - bit_cast<std::uint64_t>(x));
  TWINKERN_UNROLL
  for (int step = 0; step < 4; ++step) inverse = fma(fma(-x, inverse, 1.0), inverse, inverse);
  return inverse;
}

template <class T>
struct Balance {
  T residual;
  T inverse;  ///< Of the diagonal; zero at a fixed point.
  T volume;   ///< Makes the equations symmetric; zero at a fixed point.
};

/// A weighted Jacobi sweep or, with a weight of zero, the residual of the symmetric equations.
template <class Level>
struct Relax {
  static constexpr int rank = Level::rank;
  using T = typename Level::Real;

  Level level;
  T weight;
  const T *source, *from;
  T* to;

  TWINKERN_SHARED T operator()(const Site& site) const {
    const Balance<T> balance = level.balance(site, from, source[site.at]);
    const T swept = fma(weight * balance.inverse, balance.residual, from[site.at]);
    const T residual = balance.volume * balance.residual;
    return weight == 0 ? residual : swept;
  }
  TWINKERN_SHARED void store(const Site& site, T value) const { to[site.at] = value; }
};

template <class Level, class T>
void relax(Executor& executor, const Level& level, const T* source, const std::vector<T>& weights,
           Buffers<T>& buffers) {
  for (const T weight : weights) {
    visit(executor, level.lattice(), Relax<Level>{level, weight, source, buffers.current, buffers.spare});
    buffers.swap();
  }
}

/// Times `volume`, the weights of a point's links to fixed values and to the next point along each axis.
struct Couplings {
  float volume, sink, high[3];
};

/// What is needed to find the best step in the plane of a new direction z and the last step p.
template <class Level>
struct Products {
  static constexpr int rank = Level::rank;
  static constexpr int sums = 5;
  enum Sum { z_z, z_p, p_p, z_residual, p_residual };

  Level level;
  const float *z, *p, *residual;

  /// The products in the energy are summed over links, where no terms cancel.
  TWINKERN_SHARED Summed<char, sums> operator()(const Site& site) const {
    const Couplings row = level.couplings(site);
    const double volume = row.volume;
    const double z_here = z[site.at];
    const double p_here = p[site.at];
    const double source = volume * residual[site.at];
    Summed<char, sums> found{0, {0, 0, 0, z_here * source, p_here * source}};
    const auto add = [&](double link, double z_drop, double p_drop) TWINKERN_INLINED {
      found.terms[z_z] = fma(link * z_drop, z_drop, found.terms[z_z]);
      found.terms[z_p] = fma(link * z_drop, p_drop, found.terms[z_p]);
      found.terms[p_p] = fma(link * p_drop, p_drop, found.terms[p_p]);
    };
    add(volume * row.sink, z_here, p_here);
    TWINKERN_UNROLL
    for (int axis = 0; axis < 3; axis += axis_step(rank)) {
      const Index next = site.at + site.high[axis];
      add(volume * row.high[axis], z[site.at] - z[next], p[site.at] - p[next]);
    }
    return found;
  }
  static TWINKERN_SHARED void store(const Site& /*site*/, char /*value*/) {}
};

}  // namespace twinkern::jobs::poisson

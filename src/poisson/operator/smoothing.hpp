/// Sweeps and inner products on any level that is a lattice. Such a level is a type with
///
///   equation(site)                     one point's coefficients
///   Couplings couplings(site)          if it is the finest
///
/// and an equation has
///
///   T residual(site, e, source)        for a correction e, in whose array the site is
///   T inverse                          of the diagonal; zero at a fixed point
///   T volume                           which makes the equations symmetric; zero at a fixed point
#pragma once

#include <span>

#include "poisson/grid/buffers.hpp"
#include "poisson/grid/visit.hpp"

namespace twinkern::jobs::poisson {

/// 1 / x for a positive normal x, to about the last bit, by Newton's method. A division on the GPU has a
/// branch, which holds back the loads that follow it.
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

/// A weighted Jacobi sweep or, with a weight of zero, the residual of the symmetric equations.
template <class Equation, class T>
TWINKERN_SHARED T relaxed(const Equation& equation, T weight, const Site& site, const T* e, T source) {
  const T residual = equation.residual(site, e, source);
  const T swept = fma(weight * equation.inverse, residual, e[site.at]);
  const T symmetric = equation.volume * residual;
  return weight == 0 ? symmetric : swept;
}

template <class Equation, class T>
TWINKERN_SHARED T relaxed_from_zero(const Equation& equation, T weight, T source) {
  return weight * equation.inverse * source;
}

template <class Level, bool FromZero = false>
struct Relax {
  static constexpr int rank = Level::rank;
  static constexpr bool repeatable = true;
  using T = typename Level::Real;

  Level level;
  T weight;
  const T *source, *from;
  T* to;

  TWINKERN_SHARED T operator()(const Site& site) const {
    if constexpr (FromZero) return relaxed_from_zero(level.equation(site), weight, source[site.at]);
    return relaxed(level.equation(site), weight, site, from, source[site.at]);
  }
  TWINKERN_SHARED void store(const Site& site, T value) const { to[site.at] = value; }
};

/// Where sweeps start: from the current values, or from zero whatever those are.
enum class Start : bool { current, zero };

template <class Level>
void relax_tiles_on_gpu(Executor& executor, const Level& level, const float* source,
                        std::span<const float> weights, Buffers<float>& buffers, Start start);

/// The last weight may be zero, which leaves the residual in the spare buffer. Only float32 starts from zero.
template <class Level, class T>
void relax(Executor& executor, const Level& level, const T* source, const std::vector<T>& weights,
           Buffers<T>& buffers, Start start = Start::current) {
  constexpr bool is_single = std::is_same_v<T, float>;
  const auto one_by_one = [&](const auto& run) {
    auto weight = weights.begin();
    if constexpr (is_single) {
      if (start == Start::zero) run(Relax<Level, true>{level, *weight++, source, nullptr, buffers.current});
    }
    for (; weight != weights.end(); ++weight) {
      run(Relax<Level>{level, *weight, source, buffers.current, buffers.spare});
      if (*weight != 0) buffers.swap();
    }
  };
  on_device(
      executor,
      [&](auto& e) {
        one_by_one([&](const auto& pass) { visit_on_cpu(e, level.lattice(), pass, nullptr); });
      },
      [&](auto& e) {
        if constexpr (is_single && Level::rank == 2) {
          relax_tiles_on_gpu(e, level, source, weights, buffers, start);
        } else {
          one_by_one([&](const auto& pass) { visit_on_gpu(e, level.lattice(), pass, nullptr); });
        }
      });
}

inline std::vector<float> then_residual(std::vector<float> weights) {
  weights.push_back(0);
  return weights;
}

/// Times `volume`, the weights of a point's links to fixed values and to the next point along each axis.
struct Couplings {
  float volume, sink, high[3];
};

/// The inner products that give the best step in the plane of a new direction z and the last step p.
template <class Level>
struct Products {
  static constexpr int rank = Level::rank;
  static constexpr int sums = 5;
  static constexpr bool repeatable = true;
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

/// Weighted Jacobi sweeps for a correction, where the permittivity is uniform. They are both the Jacobi
/// method and multigrid's smoother. A point's next value depends on the last sweep alone, so doing several
/// sweeps in one pass over memory changes no bit.
#pragma once

#include <algorithm>
#include <span>

#include "exec/executor.hpp"
#include "poisson/grid/axes.hpp"
#include "poisson/grid/buffers.hpp"

namespace twinkern::jobs::poisson {

/// Of a point's two neighbours along an axis.
template <class T>
struct alignas(2 * sizeof(T)) Weights {
  T low, high;

  TWINKERN_SHARED T add(T from_low, T from_high, T sum) const {
    return fma(high, from_high, fma(low, from_low, sum));
  }
  TWINKERN_SHARED Weights times(T factor) const { return {low * factor, high * factor}; }
};

template <class T>
struct alignas(4 * sizeof(T)) Cross {
  Weights<T> z, x;

  /// `ahead` is the last to be ready when sweeps follow each other along z.
  TWINKERN_SHARED T gather(T behind, T ahead, T left, T right, T sum) const {
    return fma(z.high, ahead, x.add(left, right, fma(z.low, behind, sum)));
  }
};

/// One point's equation. In 2D the weights are divided by the diagonal already.
template <class T>
struct Star {
  Cross<T> cross;
  Weights<T> y;
  T inverse;  ///< Of the diagonal; zero on a wall, which so stays zero.

  /// The value that would satisfy the equation.
  template <int Rank>
  TWINKERN_SHARED T target(T behind, T ahead, T south, T north, T left, T right, T source) const {
    if constexpr (Rank == 2) return cross.gather(behind, ahead, left, right, inverse * source);
    return inverse * cross.gather(behind, ahead, left, right, y.add(south, north, source));
  }
};

/// With a weight of 1 this is `target` and with 0 it is `here`, but for the sign of a zero.
template <class T>
TWINKERN_SHARED T blend(T weight, T target, T here) {
  return fma(weight, target, (1 - weight) * here);
}

/// By slots.
template <class T>
struct SweepTables {
  Weights<T> weights[3][slots];
  Cross<T> crosses[slots][slots];   ///< In 2D, by z and x.
  T inverses[slots][slots][slots];  ///< By y, z and x.

  template <int Rank>
  TWINKERN_SHARED Star<T> star(int z, int y, int x) const {
    if constexpr (Rank == 2) return {crosses[z][x], {}, inverses[0][z][x]};
    return {{weights[0][z], weights[2][x]}, weights[1][y], inverses[y][z][x]};
  }
};

template <class T>
struct UniformLevel {
  Lattice lattice;
  int rank;
  bool periodic[3];
  T inner_weights[3];
  const SweepTables<T>* tables;
};

template <class T>
SweepTables<T> sweep_tables(const GridAxes& axes) {
  SweepTables<T> tables{};
  double excess[3][slots];  // Over the usual diagonal of 1.
  for (int axis = 0; axis < 3; ++axis) {
    const double coupling = axes[axis].coupling;
    for (int slot = 0; slot < slots; ++slot) {
      const AxisPoint& point = axes[axis].points[slot];
      tables.weights[axis][slot] = {static_cast<T>(coupling * point.low),
                                    static_cast<T>(coupling * point.high)};
      const double diagonal = point.low + point.high + point.sink;
      excess[axis][slot] = point.free > 0 ? coupling * (diagonal - axes[axis].usual_diagonal()) : infinity;
    }
  }
  for (int z = 0; z < slots; ++z) {
    for (int x = 0; x < slots; ++x) {
      for (int y = 0; y < (axes[1].n > 1 ? slots : 1); ++y)
        tables.inverses[y][z][x] = static_cast<T>(1 / (1 + (excess[0][z] + excess[1][y] + excess[2][x])));
      const T inverse = tables.inverses[0][z][x];
      tables.crosses[z][x] = {tables.weights[0][z].times(inverse), tables.weights[2][x].times(inverse)};
    }
  }
  return tables;
}

template <class T>
UniformLevel<T> uniform_level(const GridAxes& axes, int rank, const SweepTables<T>* tables) {
  return {
      lattice_of(axes),
      rank,
      {axes[0].periodic, axes[1].periodic, axes[2].periodic},
      {static_cast<T>(axes[0].coupling), static_cast<T>(axes[1].coupling), static_cast<T>(axes[2].coupling)},
      tables};
}

constexpr int most_sweeps = 12;

/// One pass over memory.
template <class T>
struct Sweeps {
  UniformLevel<T> level;
  const T *source, *from;
  T* to;
  int count;
  T weights[most_sweeps];  ///< Zero after `count`, so a kernel may do more.

  bool unweighted(int first) const {
    return std::all_of(weights, weights + first, [](T weight) { return weight == 1; });
  }
};

/// Do the first of the sweeps, at least one, and return how many.
template <class T>
int sweep_on_cpu(Executor& executor, const Sweeps<T>& sweeps);
template <class T>
int sweep_plane_on_gpu(Executor& executor, const Sweeps<T>& sweeps);
template <class T>
int sweep_volume_on_gpu(Executor& executor, const Sweeps<T>& sweeps);

/// With as many of the weights as fit.
template <class T>
Sweeps<T> first_sweeps(const UniformLevel<T>& level, const T* source, std::span<const T> weights,
                       const Buffers<T>& buffers) {
  Sweeps<T> sweeps{level, source, buffers.current, buffers.spare, min<int>(weights.size(), most_sweeps), {}};
  std::copy_n(weights.begin(), sweeps.count, sweeps.weights);
  return sweeps;
}

/// A sweep for each weight.
template <class T>
void sweep(Executor& executor, const UniformLevel<T>& level, const T* source, const std::vector<T>& weights,
           Buffers<T>& buffers) {
  for (std::size_t done = 0; done < weights.size(); buffers.swap()) {
    const Sweeps<T> sweeps = first_sweeps(level, source, std::span(weights).subspan(done), buffers);
    on_device(
        executor, [&](auto& e) { done += sweep_on_cpu(e, sweeps); },
        [&](auto& e) {
          done += level.rank == 2 ? sweep_plane_on_gpu(e, sweeps) : sweep_volume_on_gpu(e, sweeps);
        });
  }
}

}  // namespace twinkern::jobs::poisson

/// Weighted Jacobi sweeps for a correction, where the permittivity is uniform. They are both the Jacobi method
/// and multigrid's smoother. A point's next value depends on the last sweep alone, so doing several sweeps in
/// one pass over memory changes no bit.
#pragma once

#include <span>

#include "core/executor.hpp"
#include "poisson/axes.hpp"
#include "poisson/buffers.hpp"

namespace twinkern::jobs::poisson {

/// Of one point of an axis. In the middle they are 1, 1 and 0, with which the arithmetic below is exactly that
/// of plain sums, so kernels may use those there.
template <class T>
struct alignas(4 * sizeof(T)) Weights {
  T low, high;
  T excess;  ///< What it adds to the usual diagonal of 1; infinite on a wall, which so stays zero.

  TWINKERN_SHARED bool usual() const { return low == 1 && high == 1 && excess == 0; }
  TWINKERN_SHARED T pull(T from_low, T from_high) const { return fma(low, from_low, high * from_high); }
};

template <class T>
TWINKERN_SHARED T inverse_diagonal(T excess_z, T excess_y, T excess_x) {
  return 1 / (1 + ((excess_x + excess_y) + excess_z));
}

/// With a weight of 1 this is `target`, but for the sign of a zero.
template <class T>
TWINKERN_SHARED T blend(T weight, T target, T here) {
  return fma(weight, target, (1 - weight) * here);
}

template <class T>
struct SweepTables {
  Weights<T> at[3][slots];
};

template <class T>
struct UniformLevel {
  Lattice lattice;
  int rank;
  bool periodic[3];
  T coupling[3];
  const SweepTables<T>* tables;

  TWINKERN_SHARED const Weights<T>& weights(int axis, Index i) const {
    return tables->at[axis][slot_of(i, lattice.n[axis])];
  }

  /// A point's diagonal times the value that would satisfy its equation.
  template <int Rank>
  TWINKERN_SHARED T gather(T pull_z, T pull_y, T pull_x, T source) const {
    const T in_row = fma(coupling[2], pull_x, source);
    return fma(coupling[0], pull_z, Rank == 2 ? in_row : fma(coupling[1], pull_y, in_row));
  }
};

template <class T>
SweepTables<T> sweep_tables(const GridAxes& axes) {
  SweepTables<T> tables{};
  for (int axis = 0; axis < 3; ++axis) {
    for (int slot = 0; slot < slots; ++slot) {
      const AxisPoint& point = axes[axis].points[slot];
      const double excess = (point.low + point.high + point.sink) - axes[axis].usual_diagonal();
      tables.at[axis][slot] = {static_cast<T>(point.low), static_cast<T>(point.high),
                               static_cast<T>(point.free > 0 ? axes[axis].coupling * excess : infinity)};
    }
  }
  return tables;
}

template <class T>
UniformLevel<T> uniform_level(const GridAxes& axes, int rank, const SweepTables<T>* tables) {
  UniformLevel<T> level{lattice_of(axes), rank, {}, {}, tables};
  for (int axis = 0; axis < 3; ++axis) {
    level.periodic[axis] = axes[axis].periodic;
    level.coupling[axis] = static_cast<T>(axes[axis].n > 1 ? axes[axis].coupling : 0);
  }
  return level;
}

constexpr int most_sweeps = 12;

/// One pass over memory.
template <class T>
struct Sweeps {
  UniformLevel<T> level;
  const T *source, *from;
  T* to;
  int count;
  T weights[most_sweeps];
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
  Sweeps<T> sweeps{level, source, buffers.current, buffers.spare, lesser<int>(weights.size(), most_sweeps), {}};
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
        [&](auto& e) { done += level.rank == 2 ? sweep_plane_on_gpu(e, sweeps) : sweep_volume_on_gpu(e, sweeps); });
  }
}

}  // namespace twinkern::jobs::poisson

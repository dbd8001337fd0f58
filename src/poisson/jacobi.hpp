/// Jacobi sweeps for a correction that is zero on the walls.
#pragma once

#include "core/executor.hpp"

namespace twinkern::jobs::poisson {

/// Nodes, walls included, in rows that are `pitch` apart. The padding is zero.
struct Grid {
  Index rows, columns, pitch;

  TWINKERN_SHARED Index size() const { return rows * pitch; }
};

template <class T>
struct Sweeps {
  Grid grid;
  T vertical, horizontal;  ///< The weights of a node's neighbours; they add up to 1/2.
  const T* source;         ///< Zero on the walls.
  const T* from;
  T* to;
};

/// A node's next value depends on the last sweep alone, so doing several sweeps in one pass changes no bit.
template <class T>
TWINKERN_SHARED T swept(T vertical, T horizontal, T above, T below, T left, T right, T source) {
  return fma(horizontal, left + right, fma(vertical, above + below, source));
}

/// Do at least one and at most `wanted` sweeps in one pass over memory, and return how many.
template <class T>
Index sweep_on_cpu(Executor& executor, const Sweeps<T>& sweeps, Index wanted);
template <class T>
Index sweep_on_gpu(Executor& executor, const Sweeps<T>& sweeps, Index wanted);

}  // namespace twinkern::jobs::poisson

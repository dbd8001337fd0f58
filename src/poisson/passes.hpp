/// The pointwise steps around the sweeps. The iterate is float64 whatever the precision of the sweeps.
#pragma once

#include "core/map.hpp"
#include "core/ordered_sum.hpp"
#include "poisson/jacobi.hpp"

namespace twinkern::jobs::poisson {

/// The greatest magnitude in a box of any type.
struct Largest {
  const void* data;
  DType dtype;
  Box strides;

  TWINKERN_SHARED Maxima<1> operator()(Index z, Index y, Index x) const {
    return {{magnitude_key(read_as<double>(data, dtype, strides.offset(z, y, x)))}};
  }
};

/// Sets the walls from their values, which are those of the top, bottom, left and right wall in turn.
struct SetWalls {
  Grid grid;
  const double* walls[4];
  double* u;

  TWINKERN_SHARED void operator()(Index /*z*/, Index high, Index i) const {
    const Index row = high * (grid.rows - 1);
    const Index column = high * (grid.columns - 1);
    if (i < grid.columns) {
      const double value = (high == 0 ? walls[0] : walls[1])[i];
      const bool corner = i == 0 || i == grid.columns - 1;
      u[row * grid.pitch + i] = corner ? 0.5 * value + 0.5 * (i == 0 ? walls[2] : walls[3])[row] : value;
    }
    if (i > 0 && i < grid.rows - 1) u[i * grid.pitch + column] = (high == 0 ? walls[2] : walls[3])[i];
  }
};

/// What one Jacobi sweep would add to each inner node: the residual over the diagonal, times `scale`.
template <class T>
struct Residual {
  static constexpr bool independent = true;

  Index pitch, f_pitch;
  double vertical, horizontal, source_weight, scale;
  const T* f;
  const double* u;
  T* residual;

  TWINKERN_SHARED void operator()(Index /*z*/, Index y, Index x) const {
    const Index at = (y + 1) * pitch + x + 1;
    const double here = u[at];
    const double source = source_weight * f[(y + 1) * f_pitch + x + 1];
    const double change = fma(horizontal, (u[at - 1] - here) + (u[at + 1] - here),
                              fma(vertical, (u[at - pitch] - here) + (u[at + pitch] - here), source));
    residual[at] = static_cast<T>(change * scale);
  }
};

template <class T>
struct Correct {
  static constexpr bool independent = true;

  double unscale;
  const T* correction;
  double* u;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index x) const {
    // The devices may differ in the sign of a zero correction, and adding +0 removes it.
    u[x] = fma(correction[x] + 0.0, unscale, u[x]);
  }
};

/// An operation in the sense of core/ordered_sum.hpp.
template <class T>
struct SumOfSquares {
  using Element = T;
  using Sum = double;
  using Row = char;

  const T* data;
  RowStrides strides;
  double* result;

  static TWINKERN_SHARED Row row(Index /*outer*/, Index /*inner*/) { return {}; }
  static TWINKERN_SHARED Ramp weights(Index /*outer*/, Index /*i*/) { return {}; }
  static TWINKERN_SHARED Sum zero() { return 0; }
  static TWINKERN_SHARED Sum merge(Sum a, Sum b) { return a + b; }
  static TWINKERN_SHARED Sum add(Sum sum, double x, Row /*row*/, double /*weight*/) { return fma(x, x, sum); }
  TWINKERN_SHARED void finish(Index /*outer*/, Index /*inner*/, Row /*row*/, Sum total) const {
    *result = total;
  }
};

}  // namespace twinkern::jobs::poisson

#pragma once

#include "base/numbers.hpp"

namespace twinkern::jobs::poisson {

/// Finds each mode's eigenvalue, and its sinks at the ends of the line axis. The box is 1 and the other two
/// axes.
struct TabulateModes {
  struct End {
    bool is_open;
    double width;
    double of_constant;  ///< The sink of a mode whose eigenvalue is 0.
    double* sinks;
  };

  const double *of_middle, *of_rows;
  Index pitch;
  double screening;
  End ends[2];
  double* eigenvalues;

  /// The conductance of the infinite ladder network past an open face, whose spacing is `width`.
  static TWINKERN_SHARED double ladder_conductance(double eigenvalue, double width) {
    const double half = eigenvalue * width / 2;
    return eigenvalue / (half + square_root(fma(half, half, eigenvalue)));
  }

  TWINKERN_SHARED void operator()(Index /*z*/, Index y, Index x) const {
    const Index mode = y * pitch + x;
    const double eigenvalue = eigenvalues[mode] = screening + of_middle[y] + of_rows[x];
    TWINKERN_UNROLL
    for (const End& end : ends)
      end.sinks[mode] = eigenvalue == 0 ? end.of_constant
                        : end.is_open   ? ladder_conductance(eigenvalue, end.width)
                                        : 0;
  }
};

}  // namespace twinkern::jobs::poisson

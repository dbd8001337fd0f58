/// The Green's function of the infinite lattice, for a box with two or three open axes.
#pragma once

#include "poisson/direct/columns.hpp"
#include "poisson/direct/lines.hpp"
#include "poisson/direct/separation.hpp"

namespace twinkern::jobs::poisson {

/// Fills `values` with a weighted sum of products of one factor for each axis. A table has a row for each
/// term.
struct SumProducts {
  const double* weights;
  const double* factors[3];
  Box box;
  int terms;
  double* values;

  template <class Columns>
  TWINKERN_SHARED void operator()(const Columns& columns, Index z, Index y, Index x) const {
    using V = typename Columns::Value;
    V sum(0.0);
    for (int t = 0; t < terms; ++t) {
      const V across(weights[t] * factors[0][t * box.z + z] * factors[1][t * box.y + y]);
      sum = fma(across, columns.load(factors[2] + t * box.x + x), sum);
    }
    columns.store(values + (z * box.y + y) * box.x + x, sum);
  }
};

struct GreensFunction {
  Spectrum spectrum;  ///< Its axes are the middle one, the rows and the line axis, as in the convolution.
  Scratch<double> values;
};

GreensFunction find_greens_function(Executor& executor, const Separation& problem);

}  // namespace twinkern::jobs::poisson

/// The working copies, in float64, that polynomials are fitted to.
#pragma once

#include "rows/polynomial_passes.hpp"

namespace twinkern::jobs::rows {

/// They last as the executor's temporaries do.
double* numbers(Executor& executor, Index count);
Vectors allocate_vectors(Executor& executor, Index sets, Index per_set, Index length);

/// Samples less their row's origin. A complex row becomes two.
class Deviations {
 public:
  /// `origins` has the axes of x but that of the rows.
  Deviations(Executor& executor, const ConstArrayView& x, int axis, const ConstArrayView& origins,
             bool skip_nan);

  void store(Executor& executor, const ArrayView& out) const;

  Index length, count;
  Vectors rows;

 private:
  int axis_;
  Shape strides_;
};

}  // namespace twinkern::jobs::rows

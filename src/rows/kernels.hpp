/// The job's own kernels, beside those of reduce/. All arrays are on the device that runs the kernel.
#pragma once

#include "exec/executor.hpp"
#include "rows/samples.hpp"

namespace twinkern::jobs::rows {

struct GramPolynomials;
struct Windows;

/// Rows whose type is known only at run time, and where their results go.
struct AnyRows {
  RowSet set;
  DType dtype;
  Operand<const void> x;
  Operand<void> out;
  int sample_bytes = size_of(dtype);

  /// Whether neighbouring rows are closer in memory than neighbouring samples.
  bool lie_across() const { return set.inner > 1 && std::abs(x.strides.inner) < std::abs(x.strides.step); }

  TWINKERN_SHARED const void* sample(Index outer, Index inner, Index i) const {
    return static_cast<const char*>(x.data) +
           (x.strides.offset(outer, inner) + i * x.strides.step) * sample_bytes;
  }
};

template <class Slab>
AnyRows any_rows(DType dtype, const Slab& slab) {
  return {slab.rows, dtype, {slab.samples.data, slab.samples.strides}, slab.out};
}

/// Copies to `out` the first sample of each row that is not NaN, or else a NaN.
void find_origins_on_gpu(Executor& executor, const AnyRows& rows);

/// For real samples.
void remove_moving_mean_on_gpu(Executor& executor, const AnyRows& rows, const Windows& windows);
void remove_moving_mean_on_cpu(Executor& executor, const AnyRows& rows, const Windows& windows);

/// For real samples. The basis is read from memory if it has data, and is otherwise that of the recurrence.
void remove_polynomial_on_gpu(Executor& executor, const AnyRows& rows, const GramPolynomials& polynomials);

constexpr Index longest_listed_stretch = 32 * chunk_length;

/// Stretches of each row, which one launch takes.
struct Listed {
  const Index* bounds;  ///< The start and the end of each. Null for the whole row.
  Index count;
};

template <class Op>
void remove_lines_on_gpu(Executor& executor, const RowSet& rows, const Op& op, const Listed& listed);
/// `times` may have no data.
void remove_listed_polynomials_on_gpu(Executor& executor, const AnyRows& rows, const Listed& listed,
                                      int order, const ConstArrayView& times, bool skip_nan);

}  // namespace twinkern::jobs::rows

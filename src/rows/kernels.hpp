/// What rows/gpu does beside the kernels of reduce/gpu. All arrays are on the GPU.
#pragma once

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

/// For real samples that float64 holds exactly. The basis is read from memory if it has data, and is
/// otherwise that of the recurrence.
void remove_polynomial_on_gpu(Executor& executor, const AnyRows& rows, const GramPolynomials& polynomials);

constexpr Index longest_listed_stretch = 32 * chunk_length;

/// Removes a line from each of `count` stretches of rows without gaps. `bounds` has the start and the end of
/// each.
template <class Op>
void remove_lines_on_gpu(Executor& executor, const RowSet& rows, const Op& op, const Index* bounds,
                         Index count);

}  // namespace twinkern::jobs::rows

/// What the plain sparse product and SparseOperator share.
#pragma once

#include <limits>

#include "exec/executor.hpp"
#include "gemv/sparse_kernels.hpp"

namespace twinkern::jobs::gemv {

/// Checks all but the values of the indices.
void check_arrays(const char* operation, const SparseMatrix& a);

/// The 16-bit formats and integers are promoted.
inline DType summed_type(DType values) {
  return floating_type(needs_double(values), is_complex_type(values));
}

inline bool fits_int32(const SparseMatrix& a) {
  return std::max({a.rows, a.columns, a.values.size()}) < std::numeric_limits<std::int32_t>::max();
}

ArraySpec sparse_spec(Index rows, Index columns, DType values, const ConstArrayView& x,
                      const GemvOptions& options);
Workload sparse_workload(const Place& place, const SparseMatrix& a);

/// Contiguous, on the executor's device, and with values of that type. The functions below need it so.
SparseMatrix staged(Executor& executor, SparseMatrix a, DType dtype);

/// Fails, naming the first index that is out of range.
void check_indices(Executor& executor, const SparseMatrix& a);

/// The same matrix compressed along its other axis, in temporaries. Its indices must have been checked.
SparseMatrix recompressed(Executor& executor, const SparseMatrix& a);

/// `out` is on the device. If an index is refused, the CPU may have written to it. The GPU needs compressed
/// rows and their tiling.
void multiply_sparse(Executor& executor, const SparseMatrix& a, Tiling& tiling, const ConstArrayView& x,
                     const ArrayView& out, const GemvOptions& options);

/// out = beta y, for an alpha of 0.
void multiply_by_nothing(Executor& executor, const ConstArrayView& x, const ArrayView& out,
                         const GemvOptions& options);

}  // namespace twinkern::jobs::gemv

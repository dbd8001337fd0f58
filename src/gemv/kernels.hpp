/// What gemv/gpu does beside the kernels of reduce/gpu. All arrays are on the GPU.
#pragma once

#include "gemv/sparse_product.hpp"
#include "twinkern/gemv.hpp"

namespace twinkern::jobs::gemv {

/// For one matrix at all outer positions, with rows of more than 128 elements. Reads it once for 32 vectors.
template <class T>
void multiply_several_on_gpu(Executor& executor, const RowSet& rows, const products::Product<T>& op);

/// The same for shorter rows, of one element at least.
template <class T>
void multiply_short_rows_on_gpu(Executor& executor, const RowSet& rows, const products::Product<T>& op);

/// Returns whether the indices are in range, for which it waits.
template <class T, class I>
bool multiply_sparse_on_gpu(Executor& executor, const SparseProduct<T, I>& product, Index vectors);

/// The transposed matrix, in temporaries, with each row's entries in the order in which they were stored.
/// Empty if an index is out of range. Both extents and the number of entries must be under 2^31.
template <class T, class I>
std::optional<SparseProduct<T, std::int32_t>> transposed_on_gpu(Executor& executor,
                                                                const SparseProduct<T, I>& product);

}  // namespace twinkern::jobs::gemv

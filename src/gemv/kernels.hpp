/// What gemv/gpu does beside the kernels of reduce/gpu. All arrays are on the GPU.
#pragma once

#include "reduce/product.hpp"

namespace twinkern::jobs::gemv {

/// For one matrix at all outer positions, with rows of more than 128 elements. Reads it once for 32 vectors.
template <class T>
void multiply_several_on_gpu(Executor& executor, const RowSet& rows, const products::Product<T>& op);

/// The same for shorter rows, of one element at least.
template <class T>
void multiply_short_rows_on_gpu(Executor& executor, const RowSet& rows, const products::Product<T>& op);

/// For the rows that gemv/gpu/dense.cu is faster on than reduce/gpu. Returns false for others.
template <class T>
bool multiply_directly_on_gpu(Executor& executor, const RowSet& rows, const products::Product<T>& op);

}  // namespace twinkern::jobs::gemv

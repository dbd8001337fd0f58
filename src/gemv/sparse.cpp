/// The entry point of sparse products, and the checks of their indices.
#include "gemv/cpu/sparse.hpp"

#include <limits>

#include "base/errors.hpp"
#include "exec/destination.hpp"
#include "exec/parallel.hpp"
#include "gemv/kernels.hpp"
#include "gemv/operands.hpp"

namespace twinkern {
namespace {

using namespace jobs::gemv;

constexpr const char* operation = "gemv";

/// The number of rows or columns that have a start, and that of those which the indices name.
Index compressed_extent(const SparseMatrix& a) { return a.by_columns ? a.columns : a.rows; }
Index indexed_extent(const SparseMatrix& a) { return a.by_columns ? a.rows : a.columns; }

/// With a's shape and no data.
ConstArrayView as_dense(const SparseMatrix& a) {
  return {nullptr, a.values.dtype, {a.rows, a.columns}, {0, 0}, Memory::none};
}

void check_arrays(const SparseMatrix& a) {
  check_view(operation, "a's values", a.values);
  check_view(operation, "a's indices", a.indices);
  check_view(operation, "a's index pointer", a.starts);
  const DType index = a.indices.dtype;
  if ((index != DType::int32 && index != DType::int64) || a.starts.dtype != index) {
    bad_type(operation, "a's indices are ", name(index), " and its index pointer is ", name(a.starts.dtype),
             "; both must be int32, or both int64");
  }
  if (a.values.rank() != 1 || a.indices.shape != a.values.shape) {
    bad_value(operation, "a's values are ", describe(a.values.shape), " and its indices ",
              describe(a.indices.shape), "; they must be vectors of one length");
  }
  if (a.rows < 0 || a.columns < 0 || a.starts.rank() != 1 || a.starts.size() - 1 != compressed_extent(a)) {
    bad_value(operation, "a is ", describe({a.rows, a.columns}), " but its index pointer is ",
              describe(a.starts.shape), "; it needs the start of each ", a.by_columns ? "column" : "row",
              " and the end of the last");
  }
  if (index == DType::int32 && compressed_extent(a) > std::numeric_limits<std::int32_t>::max())
    bad_type(operation, "a is ", describe({a.rows, a.columns}), "; its indices must be int64");
}

/// Names the first index that is out of range.
template <class I>
[[noreturn]] void refuse_indices(Executor& executor, const SparseMatrix& a) {
  const auto starts = executor.download_all<I>(a.starts);
  const auto indices = executor.download_all<I>(a.indices);
  for (std::size_t i = 0; i < starts.size(); ++i) {
    if (starts[i] >= (i > 0 ? starts[i - 1] : 0) && starts[i] <= std::ssize(indices)) continue;
    bad_value(operation, "a's index pointer has ", starts[i], " at ", i,
              "; it must never fall, and lie from 0 to ", indices.size());
  }
  for (Index entry = starts.front(); entry < starts.back(); ++entry) {
    if (indices[entry] >= 0 && indices[entry] < indexed_extent(a)) continue;
    bad_value(operation, "a's indices have ", indices[entry], " at ", entry, ", but a has ",
              indexed_extent(a), a.by_columns ? " rows" : " columns", "; count them from 0");
  }
  bad_value(operation, "a's indices changed during the call; leave them alone until it returns");
}

template <class T>
const T* contiguous(Executor& executor, const ConstArrayView& view, DType dtype) {
  if (executor.holds(view) && view.dtype == dtype && view.strides[0] == 1)
    return static_cast<const T*>(view.data);
  const ArrayView copied = executor.temporary(view.shape, dtype);
  executor.copy(view, copied);
  return static_cast<const T*>(copied.data);
}

/// Returns whether the indices are in range.
template <class T, class I>
bool multiply_on_cpu(Executor& executor, const SparseProduct<T, I>& product, bool by_columns, Index vectors) {
  int invalid = 0;
  if (!by_columns) {
    gather_rows(executor, product, vectors, &invalid);
  } else if (vectors == 1) {
    scatter_rows(executor, product, 0, &invalid);
  } else {
    parallel_for(executor, vectors, 1, [&](Index vector, Index /*end*/) {
      Executor alone = executor.single_threaded();
      scatter_rows(alone, product, vector, &invalid);
    });
  }
  return invalid == 0;
}

/// `out` is on the device, and is spoilt if an index is refused.
template <class T, class I>
void multiply_sparse(Executor& executor, const SparseMatrix& a, const ConstArrayView& x, const ArrayView& out,
                     const GemvOptions& options) {
  const SparseProduct<T, I> stored{
      {contiguous<I>(executor, a.indices, dtype_of<I>()), contiguous<I>(executor, a.starts, dtype_of<I>()),
       compressed_extent(a), indexed_extent(a), a.values.size()},
      contiguous<T>(executor, a.values, out.dtype)};
  const ConstArrayView y = added_vector(options);
  const auto for_each_batch = [&](auto product, const auto& multiply) {
    for_each_product<T>(as_dense(a), as_weights(executor, x, out.dtype),
                        y.rank() > 0 ? promoted(executor, y, out.dtype) : ConstArrayView(out), out, options,
                        [&](const RowSet& rows, const products::Product<T>& vectors) {
                          product.vectors = vectors;
                          if (!multiply(product, rows.outer)) refuse_indices<I>(executor, a);
                        });
  };
  const auto on_cpu = [&](Executor& e) {
    for_each_batch(stored, [&](const auto& product, Index vectors) {
      return multiply_on_cpu(e, product, a.by_columns, vectors);
    });
  };
  on_device(executor, on_cpu, [&](auto& e) {
    const auto multiply = [&](const auto& product, Index vectors) {
      return multiply_sparse_on_gpu(e, product, vectors);
    };
    if (!a.by_columns) return for_each_batch(stored, multiply);
    if (std::max({a.rows, a.columns, stored.entries}) >= std::numeric_limits<std::int32_t>::max())
      fail(Error::Kind::memory, operation,
           "a is too large to be sorted on the GPU; convert it to compressed rows");
    const auto by_rows = transposed_on_gpu(e, stored);
    if (!by_rows) refuse_indices<I>(e, a);
    for_each_batch(*by_rows, multiply);
  });
}

}  // namespace

ArraySpec infer::gemv(const SparseMatrix& a, const ConstArrayView& x, const GemvOptions& options) {
  check_arrays(a);
  ConstArrayView dense = as_dense(a);
  // The 16-bit formats are promoted.
  dense.dtype = floating_type(needs_double(a.values.dtype), is_complex_type(a.values.dtype));
  return product_spec(dense, x, options);
}

void gemv(const SparseMatrix& a, const ConstArrayView& x, const Output& out, const GemvOptions& options,
          const Context& context) {
  const ArraySpec spec = infer::gemv(a, x, options);
  const Destination result(operation, "out", out, spec, place_of(a.values), context);
  for (const ConstArrayView* array : {&a.values, &a.indices, &a.starts})
    check_apart(operation, "out", result.view(), "a", *array);
  check_apart_from_vectors(result.view(), x, options);

  const auto entries = static_cast<double>(a.values.size());
  const Workload workload{place_of(a.values), entries * (size_of(spec.dtype) + size_of(a.indices.dtype)),
                          entries / 1e9};
  execute(operation, context, workload, [&](Executor& executor) {
    if (result.view().size() == 0) return;
    // Indices are checked as they are used, so an array of the caller's is written only afterwards.
    const bool direct = !std::holds_alternative<ArrayView>(out.target) && executor.holds(result.view());
    const ArrayView sums = direct ? result.view() : executor.temporary(spec.shape, spec.dtype);
    if (options.alpha == 0.0) {
      const ConstArrayView no_columns{sums.data, sums.dtype, {a.rows, 0}, {0, 1}, sums.memory};
      multiply(executor, no_columns, slice(x, x.rank() - 1, 0, 0), added_vector(options), sums, options);
    } else {
      with_floating_type(spec.dtype, [&]<class T>(T) {
        if constexpr (sizeof(T) >= 4) {
          a.indices.dtype == DType::int32 ? multiply_sparse<T, std::int32_t>(executor, a, x, sums, options)
                                          : multiply_sparse<T, std::int64_t>(executor, a, x, sums, options);
        }
      });
    }
    if (direct) return;
    executor.commit();
    executor.copy(sums, result.view());
  });
}

}  // namespace twinkern

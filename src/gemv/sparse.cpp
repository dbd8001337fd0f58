/// The plain sparse product, and the checks of a sparse matrix.
#include "gemv/sparse.hpp"

#include <limits>

#include "base/errors.hpp"
#include "exec/destination.hpp"
#include "exec/parallel.hpp"
#include "gemv/cpu/sparse.hpp"
#include "gemv/operands.hpp"

namespace twinkern {
namespace jobs::gemv {
namespace {

/// With no data.
ConstArrayView as_dense(Index rows, Index columns, DType dtype) {
  return {nullptr, dtype, {rows, columns}, {0, 0}, Memory::none};
}

/// Names the first index that is out of range.
template <class I>
[[noreturn]] void refuse_indices_of(Executor& executor, const SparseMatrix& a) {
  const char* operation = executor.operation();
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

[[noreturn]] void refuse_indices(Executor& executor, const SparseMatrix& a) {
  if (a.indices.dtype == DType::int32) refuse_indices_of<std::int32_t>(executor, a);
  refuse_indices_of<std::int64_t>(executor, a);
}

void make_contiguous(Executor& executor, ConstArrayView& view, DType dtype) {
  if (executor.holds(view) && view.dtype == dtype && view.strides[0] == 1) return;
  const ArrayView copied = executor.temporary(view.shape, dtype);
  executor.copy(view, copied);
  view = copied;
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

}  // namespace

void check_arrays(const char* operation, const SparseMatrix& a) {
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

ArraySpec sparse_spec(Index rows, Index columns, DType values, const ConstArrayView& x,
                      const GemvOptions& options) {
  return product_spec(as_dense(rows, columns, summed_type(values)), x, options);
}

Workload sparse_workload(const Place& place, const SparseMatrix& a) {
  const auto entries = static_cast<double>(a.values.size());
  return {place, entries * (size_of(a.values.dtype) + size_of(a.indices.dtype)), entries / 1e9};
}

SparseMatrix staged(Executor& executor, SparseMatrix a, DType dtype) {
  make_contiguous(executor, a.values, dtype);
  make_contiguous(executor, a.indices, a.indices.dtype);
  make_contiguous(executor, a.starts, a.starts.dtype);
  return a;
}

void check_indices(Executor& executor, const SparseMatrix& a) {
  bool valid = true;
  on_device(
      executor,
      [&](Executor& /*e*/) { with_pattern(a, [&](const auto& pattern) { valid = is_valid(pattern); }); },
      [&](auto& e) {
        Tiling tiling = tile_on_gpu(e, a, false);
        valid = !wait_for_check(tiling).invalid;
      });
  if (!valid) refuse_indices(executor, a);
}

SparseMatrix recompressed(Executor& executor, const SparseMatrix& a) {
  std::optional<SparseMatrix> other;
  on_device(
      executor, [&](Executor& e) { other = recompressed_on_cpu(e, a); },
      [&](auto& e) {
        if (!fits_int32(a)) {
          fail(Error::Kind::memory, e.operation(),
               "a is too large to be sorted on the GPU; convert it to compressed rows");
        }
        other = recompressed_on_gpu(e, a);
      });
  return *other;
}

void multiply_sparse(Executor& executor, const SparseMatrix& a, Tiling& tiling, const ConstArrayView& x,
                     const ArrayView& out, const GemvOptions& options) {
  std::optional<ConstArrayView> copies[2];
  const ConstArrayView& y = added_vector(options);
  const ConstArrayView& added = y.rank() > 0 ? promoted(executor, y, out.dtype, copies[0]) : y;
  // Single elements of x are read, so it need not be aligned.
  const ConstArrayView& weights = x.strides.back() == 1 && x.dtype == out.dtype && executor.holds(x)
                                      ? x
                                      : as_weights(executor, x, out.dtype, copies[1]);
  with_value_type(out.dtype, [&]<class T>(T) {
    const auto multiply = [&](const RowSet& rows, const products::Product<T>& vectors) {
      bool valid = true;
      with_pattern(a, [&]<class I>(const SparsePattern<I>& pattern) {
        const SparseProduct<T, I> product{pattern, static_cast<const T*>(a.values.data), vectors};
        on_device(
            executor, [&](Executor& e) { valid = multiply_on_cpu(e, product, a.by_columns, rows.outer); },
            [&](auto& e) {
              multiply_sparse_on_gpu(e, product, tiling, rows.outer);
              valid = !tiling.findings.invalid;
            });
      });
      if (!valid) refuse_indices(executor, a);
    };
    for_each_product<T>(as_dense(a.rows, a.columns, out.dtype), weights, added, out, options, multiply);
  });
}

void multiply_by_nothing(Executor& executor, const ConstArrayView& x, const ArrayView& out,
                         const GemvOptions& options) {
  const ConstArrayView no_columns{out.data, out.dtype, {out.shape.back(), 0}, {0, 1}, out.memory};
  multiply(executor, no_columns, slice(x, x.rank() - 1, 0, 0), added_vector(options), out, options);
}

}  // namespace jobs::gemv

ArraySpec infer::gemv(const SparseMatrix& a, const ConstArrayView& x, const GemvOptions& options) {
  jobs::gemv::check_arrays("gemv", a);
  return jobs::gemv::sparse_spec(a.rows, a.columns, a.values.dtype, x, options);
}

void gemv(const SparseMatrix& a, const ConstArrayView& x, const Output& out, const GemvOptions& options,
          const Context& context) {
  using namespace jobs::gemv;
  constexpr const char* operation = "gemv";
  const ArraySpec spec = infer::gemv(a, x, options);
  const Destination result(operation, "out", out, spec, place_of(a.values), context);
  for (const ConstArrayView* array : {&a.values, &a.indices, &a.starts})
    check_apart(operation, "out", result.view(), "a", *array);
  check_apart_from_vectors(result.view(), x, options);

  Workload workload = sparse_workload(place_of(a.values), a);
  workload.replay_obstacle = "it waits for the GPU to check a's indices; make a SparseOperator of a first";
  execute(operation, context, workload, [&](Executor& executor) {
    if (result.view().size() == 0) return;
    // The CPU checks indices as it uses them, so it writes an array of the caller's only afterwards.
    const bool direct = executor.on_gpu() || !std::holds_alternative<ArrayView>(out.target);
    const ArrayView sums =
        direct ? executor.output(result.view()) : executor.temporary(spec.shape, spec.dtype);
    if (options.alpha == 0.0) {
      multiply_by_nothing(executor, x, sums, options);
    } else {
      SparseMatrix stored = staged(executor, a, spec.dtype);
      Tiling tiling;
      on_device(
          executor, [](Executor& /*e*/) {},
          [&](auto& e) {
            if (stored.by_columns) {
              check_indices(e, stored);
              stored = recompressed(e, stored);
            }
            tiling = tile_on_gpu(e, stored, a.by_columns);
          });
      multiply_sparse(executor, stored, tiling, x, sums, options);
    }
    executor.finish();
    if (!direct) executor.copy(sums, result.view());
  });
}

}  // namespace twinkern

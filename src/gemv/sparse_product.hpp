/// The product of compressed sparse rows and vectors, with its passes in the sense of exec/map.hpp.
///
/// The entries of a row are taken as they are stored, in runs of 64. A run adds its rounded products in
/// sequence, and the runs are added as a binary tree, neighbours first. So a kernel may form the products in
/// any order, and may share a long row among threads. On the GPU one pass gives a thread each full run, and a
/// second gives a thread each row.
#pragma once

#include "reduce/product.hpp"

namespace twinkern::jobs::gemv {

constexpr int run_length = 64;

/// T is the type of the values and I that of the indices.
template <class T, class I>
struct SparseProduct {
  const T* values;
  const I *indices, *starts;
  Index rows, columns, entries;
  products::Product<T> vectors;  ///< For all but the matrix.
  int* invalid;  ///< Raised for an index or a start that is out of range, which is not followed.

  TWINKERN_SHARED T term(Index entry, T weight) const {
    if constexpr (is_complex<T>) {
      return vectors.add({}, values[entry], {}, weight);
    } else {
      return values[entry] * weight;
    }
  }

  TWINKERN_SHARED bool is_column(Index column) const {
    return static_cast<std::uint64_t>(column) < static_cast<std::uint64_t>(columns);
  }
  TWINKERN_SHARED bool is_range(Index first, Index last) const {
    return 0 <= first && first <= last && last <= entries;
  }

  /// Unless it `Checks`, the indices are known to be in range.
  template <bool Checks = true>
  TWINKERN_SHARED T sum_run(const T* x, Index first, Index last) const {
    T sum{};
    for (Index entry = first; entry < last; ++entry) {
      const Index column = indices[entry];
      if (Checks && !is_column(column)) {
        raise_flag(invalid);
        break;
      }
      sum = sum + term(entry, x[column]);
    }
    return sum;
  }

  /// `full_runs` is null, or has what SumFullRuns found for this vector.
  template <bool Checks = true>
  TWINKERN_SHARED T sum_row(const T* x, Index first, Index last, const T* full_runs) const {
    if (__builtin_expect(last - first <= run_length, 1)) return sum_run<Checks>(x, first, last);
    const products::Addition<T> addition;
    SumTree<products::Addition<T>> tree(addition);
    for (; first + run_length <= last; first += run_length)
      tree.add(full_runs != nullptr ? full_runs[first / run_length]
                                    : sum_run<Checks>(x, first, first + run_length));
    if (first < last) tree.add(sum_run<Checks>(x, first, last));
    return tree.take_total();
  }

  /// The last row whose start, plus `row_cost` for each row before it, is at most `work`; or else row 0.
  TWINKERN_SHARED Index row_at(Index work, Index row_cost) const {
    Index low = 0;
    for (Index high = rows; high - low > 1;) {
      const Index middle = (low + high) / 2;
      (starts[middle] <= work - middle * row_cost ? low : high) = middle;
    }
    return low;
  }

  TWINKERN_SHARED Index slots() const { return entries / run_length; }
};

/// At most one full run starts among the 64 entries of a slot, and it covers the last of them.
template <class T, class I>
struct SumFullRuns {
  SparseProduct<T, I> product;
  T* sums;  ///< [vector][slot]

  TWINKERN_SHARED void operator()(Index /*z*/, Index vector, Index slot) const {
    const Index entry = (slot + 1) * run_length - 1;
    const Index row = product.row_at(entry, 0);
    const Index start = product.starts[row];
    const Index end = product.starts[row + 1];
    if (!product.is_range(start, end) || start > entry) return;
    const Index first = entry - (entry - start) % run_length;
    if (first + run_length > end) return;
    sums[vector * product.slots() + slot] =
        product.sum_run(product.vectors.weights(vector, 0), first, first + run_length);
  }
};

template <class T, class I>
struct FinishRows {
  SparseProduct<T, I> product;
  const T* sums;

  TWINKERN_SHARED void operator()(Index /*z*/, Index vector, Index row) const {
    const Index first = product.starts[row];
    const Index last = product.starts[row + 1];
    if (!product.is_range(first, last)) return raise_flag(product.invalid);
    const T* x = product.vectors.weights(vector, 0);
    product.vectors.finish(vector, row, {}, product.sum_row(x, first, last, sums + vector * product.slots()));
  }
};

}  // namespace twinkern::jobs::gemv

/// The product of compressed sparse rows and vectors.
///
/// The entries of a row are taken as they are stored, in runs of 64. A run adds its rounded products in
/// sequence, and the runs are added as a binary tree, neighbours first. So a kernel may form the products in
/// any order, and may share a long row among threads.
#pragma once

#include "base/views.hpp"
#include "reduce/product.hpp"
#include "twinkern/gemv.hpp"

namespace twinkern::jobs::gemv {

constexpr int run_length = 64;

/// Where the entries are. I is the type of the indices.
template <class I>
struct SparsePattern {
  const I *indices, *starts;
  Index rows, columns, entries;

  TWINKERN_SHARED bool is_column(Index column) const {
    return static_cast<std::uint64_t>(column) < static_cast<std::uint64_t>(columns);
  }
  TWINKERN_SHARED bool is_range(Index first, Index last) const {
    return 0 <= first && first <= last && last <= entries;
  }

  /// The last row whose start, plus one for each row before it, is at most `work`; or else row 0.
  TWINKERN_SHARED Index row_at(Index work) const {
    Index low = 0;
    for (Index high = rows; high - low > 1;) {
      const Index middle = (low + high) / 2;
      (starts[middle] <= work - middle ? low : high) = middle;
    }
    return low;
  }
};

/// The extent of the axis that `starts` covers, and of the axis that `indices` refer to.
inline Index compressed_extent(const SparseMatrix& a) { return a.by_columns ? a.columns : a.rows; }
inline Index indexed_extent(const SparseMatrix& a) { return a.by_columns ? a.rows : a.columns; }

/// Of contiguous arrays. Compressed columns are taken as the rows of the transpose.
template <class I>
SparsePattern<I> pattern_of(const SparseMatrix& a) {
  return {static_cast<const I*>(a.indices.data), static_cast<const I*>(a.starts.data), compressed_extent(a),
          indexed_extent(a), a.values.size()};
}

template <class F>
void with_pattern(const SparseMatrix& a, const F& f) {
  a.indices.dtype == DType::int32 ? f(pattern_of<std::int32_t>(a)) : f(pattern_of<std::int64_t>(a));
}

/// For the types that a sparse product is summed in.
template <class F>
void with_value_type(DType dtype, const F& f) {
  with_floating_type(dtype, [&]<class T>(T value) {
    if constexpr (sizeof(T) >= 4) f(value);
  });
}

template <class T, class I>
struct SparseProduct : SparsePattern<I> {
  const T* values;
  products::Product<T> vectors;  ///< x, y, the results and the factors. Its matrix is unused.

  TWINKERN_SHARED T term(T value, T weight) const {
    if constexpr (is_complex<T>) {
      return vectors.add({}, value, {}, weight);
    } else {
      return value * weight;
    }
  }
};

}  // namespace twinkern::jobs::gemv

/// Sparse products on the CPU, in the order of gemv/sparse_product.hpp.
#pragma once

#include <algorithm>
#include <numeric>
#include <utility>

#include "gemv/sparse_product.hpp"
#include "reduce/cpu/products.hpp"

namespace twinkern::jobs::gemv {

/// Entries and rows together. So many stay in the L2 cache while each vector of a batch is multiplied by
/// them.
constexpr Index work_per_task = 1 << 15;

/// Rows are checked, summed and finished so many at a time.
constexpr Index rows_per_block = 128;

/// Whether the starts and the indices of some rows are in range. If not, it raises the flag.
template <class I>
TWINKERN_SHARED bool check_rows(const SparsePattern<I>& product, Index first, Index last, int* invalid) {
  using Unsigned = std::make_unsigned_t<I>;
  I falls = 0;
#pragma omp simd reduction(| : falls)
  for (Index row = first; row < last; ++row) falls |= product.starts[row + 1] < product.starts[row] ? 1 : 0;
  const Index begin = product.starts[first];
  const Index end = product.starts[last];
  if (falls == 0 && product.is_range(begin, end)) {
    Unsigned greatest = 0;
#pragma omp simd reduction(max : greatest)
    for (Index entry = begin; entry < end; ++entry)
      greatest = max(greatest, static_cast<Unsigned>(product.indices[entry]));
    if (begin == end || product.is_column(static_cast<I>(greatest))) return true;
  }
  raise_flag(invalid);
  return false;
}

template <class I>
bool is_valid(const SparsePattern<I>& pattern) {
  int invalid = 0;
  return pattern.rows == 0 || check_rows(pattern, 0, pattern.rows, &invalid);
}

/// As recompressed_on_gpu, by a counting sort.
inline SparseMatrix recompressed_on_cpu(Executor& executor, const SparseMatrix& a) {
  const Index lines = indexed_extent(a);
  const ArrayView values = executor.temporary(a.values.shape, a.values.dtype);
  const ArrayView indices = executor.temporary(a.indices.shape, a.indices.dtype);
  const ArrayView starts = executor.temporary({lines + 2}, a.starts.dtype);
  with_pattern(a, [&]<class I>(const SparsePattern<I>& pattern) {
    // One place further on, where each start is counted up to the next.
    I* next = static_cast<I*>(starts.data) + 1;
    std::fill_n(next - 1, lines + 2, 0);
    if (pattern.rows == 0) return;
    for (Index entry = pattern.starts[0]; entry < pattern.starts[pattern.rows]; ++entry)
      ++next[Index{pattern.indices[entry]} + 1];
    std::partial_sum(next, next + lines, next);
    with_value_type(values.dtype, [&]<class T>(T) {
      for (Index row = 0; row < pattern.rows; ++row) {
        if (row % work_per_task == 0) executor.report(0);
        for (Index entry = pattern.starts[row]; entry < pattern.starts[row + 1]; ++entry) {
          const Index place = next[pattern.indices[entry]]++;
          static_cast<T*>(values.data)[place] = static_cast<const T*>(a.values.data)[entry];
          static_cast<I*>(indices.data)[place] = static_cast<I>(row);
        }
      }
    });
  });
  SparseMatrix other(a.rows, a.columns, values, indices, slice(starts, 0, 0, lines + 1));
  other.by_columns = !a.by_columns;
  return other;
}

/// Of a row whose indices are known to be in range.
template <class T, class I>
TWINKERN_SHARED T sum_row(const SparseProduct<T, I>& product, const T* x, Index first, Index last) {
  const auto sum_run = [&](Index begin, Index end) TWINKERN_INLINED {
    T sum{};
    for (Index i = begin; i < end; ++i) sum = sum + product.term(product.values[i], x[product.indices[i]]);
    return sum;
  };
  if (__builtin_expect(last - first <= run_length, 1)) return sum_run(first, last);
  const products::Addition<T> addition;
  SumTree<products::Addition<T>> tree(addition);
  for (; first < last; first += run_length) tree.add(sum_run(first, min(first + run_length, last)));
  return tree.take_total();
}

/// Tasks have equal shares of the entries, however unequal the rows.
template <class T, class I>
void gather_rows(Executor& executor, const SparseProduct<T, I>& shared, Index vectors, int* invalid) {
  const Index work = shared.entries + shared.rows;
  parallel_for(executor, work, work_per_task, [&](Index begin, Index end) {
    cpu::with_instruction_set(executor.instruction_set(), [&]() TWINKERN_INLINED {
      const SparseProduct<T, I> product = shared;  // A copy, which no store can alias.
      const Index first = begin == 0 ? 0 : product.row_at(begin);
      const Index last = end == work ? product.rows : product.row_at(end);
      T sums[rows_per_block];
      for (Index vector = 0; vector < vectors; ++vector) {
        const T* x = product.vectors.weights(vector, 0);
        for (Index block = first; block < last; block += rows_per_block) {
          const Index count = min(rows_per_block, last - block);
          if (vector == 0 && !check_rows(product, block, block + count, invalid)) return;
          const I* starts = product.starts + block;
          for (Index r = 0; r < count; ++r) sums[r] = sum_row(product, x, starts[r], starts[r + 1]);
          cpu::finish_rows(product.vectors, vector, block, count, sums);
        }
      }
    });
  });
}

/// The transposed matrix times one vector. Each column counts its entries, and sets a run aside when it is
/// full.
template <class T, class I>
void scatter_rows(Executor& executor, const SparseProduct<T, I>& shared, Index vector, int* invalid) {
  struct Run {
    Index column;
    T sum;
  };
  std::vector<Run> full_runs;
  const Scratch<T> sums = executor.scratch<T>(shared.columns);
  const Scratch<std::uint8_t> counts = executor.scratch<std::uint8_t>(shared.columns);
  executor.fill_bytes(sums.get(), shared.columns, 0);
  executor.fill_bytes(counts.get(), shared.columns, 0);

  const auto set_aside = [&](Index column) __attribute__((noinline, cold)) {
    full_runs.push_back({column, std::exchange(sums.get()[column], {})});
  };

  for (Index task = 0; task < shared.rows; task += work_per_task) {
    executor.report(static_cast<double>(task) / static_cast<double>(shared.rows));
    cpu::with_instruction_set(executor.instruction_set(), [&]() TWINKERN_INLINED {
      const SparseProduct<T, I> product = shared;
      T* const sum = sums.get();
      std::uint8_t* const count = counts.get();
      const T* x = product.vectors.weights(vector, 0);
      for (Index row = task, end = min(task + work_per_task, product.rows); row < end; ++row) {
        if (row % rows_per_block == 0 && !check_rows(product, row, min(row + rows_per_block, end), invalid))
          return;
        const T weight = x[row];
        for (Index entry = product.starts[row], last = product.starts[row + 1]; entry < last; ++entry) {
          const Index column = product.indices[entry];
          sum[column] = sum[column] + product.term(product.values[entry], weight);
          if (++count[column] % run_length == 0) [[unlikely]]
            set_aside(column);
        }
      }
    });
  }

  std::ranges::stable_sort(full_runs, {}, &Run::column);
  const products::Addition<T> addition;
  SumTree tree(addition);
  for (auto run = full_runs.begin(); run != full_runs.end();) {
    const Index column = run->column;
    for (; run != full_runs.end() && run->column == column; ++run) tree.add(run->sum);
    tree.add(sums.get()[column]);
    sums.get()[column] = tree.take_total();
  }
  cpu::with_instruction_set(executor.instruction_set(), [&]() TWINKERN_INLINED {
    for (Index column = 0; column < shared.columns; column += work_per_task)
      cpu::finish_rows(shared.vectors, vector, column, min(work_per_task, shared.columns - column),
                       sums.get() + column);
  });
}

}  // namespace twinkern::jobs::gemv

/// Sparse products on the CPU, in the order of gemv/sparse_product.hpp.
#pragma once

#include <algorithm>
#include <utility>

#include "exec/parallel.hpp"
#include "gemv/sparse_product.hpp"

namespace twinkern::jobs::gemv {

/// Entries and rows together. So many stay in the L2 cache while each vector of a batch is multiplied by
/// them.
constexpr Index work_per_task = 1 << 15;

/// Tasks have equal shares of the entries, however unequal the rows.
template <class T, class I>
void gather_rows(Executor& executor, const SparseProduct<T, I>& shared, Index vectors) {
  const Index work = shared.entries + shared.rows;
  parallel_for(executor, work, work_per_task, [&](Index begin, Index end) {
    cpu::with_instruction_set(executor.instruction_set(), [&]() TWINKERN_INLINED {
      const SparseProduct<T, I> product = shared;  // A copy, which no store can alias.
      const Index first = begin == 0 ? 0 : product.row_at(begin, 1);
      const Index last = end == work ? product.rows : product.row_at(end, 1);
      for (Index vector = 0; vector < vectors; ++vector) {
        for (Index row = first; row < last; ++row) product.finish_row(vector, row, nullptr);
      }
    });
  });
}

/// The transposed matrix times one vector. Each column counts its entries, and sets a run aside when it is
/// full.
template <class T, class I>
void scatter_rows(Executor& executor, const SparseProduct<T, I>& shared, Index vector) {
  struct Run {
    Index column;
    T sum;
  };
  std::vector<Run> full_runs;
  const Scratch<T> sums = executor.scratch<T>(shared.columns);
  const Scratch<std::uint8_t> counts = executor.scratch<std::uint8_t>(shared.columns);
  executor.fill_bytes(sums.get(), shared.columns, 0);
  executor.fill_bytes(counts.get(), shared.columns, 0);

  for (Index row = 0; row < shared.rows;) {
    executor.report(static_cast<double>(row) / static_cast<double>(shared.rows));
    cpu::with_instruction_set(executor.instruction_set(), [&]() TWINKERN_INLINED {
      const SparseProduct<T, I> product = shared;
      T* const sum = sums.get();
      std::uint8_t* const count = counts.get();
      const T* x = product.vectors.weights(vector, 0);
      const Index begin = std::exchange(row, min(row + work_per_task, product.rows));
      for (Index i = begin, end = row; i < end; ++i) {
        const Index last = product.starts[i + 1];
        if (!product.is_range(product.starts[i], last)) return raise_flag(product.invalid);
        const T weight = x[i];
        for (Index entry = product.starts[i]; entry < last; ++entry) {
          const Index column = product.indices[entry];
          if (!product.is_column(column)) return raise_flag(product.invalid);
          sum[column] = sum[column] + product.term(entry, weight);
          if (++count[column] % run_length == 0) [[unlikely]]
            full_runs.push_back({column, std::exchange(sum[column], {})});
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
    const products::Product<T> vectors = shared.vectors;
    const T* totals = sums.get();
    for (Index column = 0, end = shared.columns; column < end; ++column)
      vectors.finish(vector, column, {}, totals[column]);
  });
}

}  // namespace twinkern::jobs::gemv

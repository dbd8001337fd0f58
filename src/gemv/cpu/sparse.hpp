/// Sparse products on the CPU, in the order of gemv/sparse_product.hpp.
#pragma once

#include <algorithm>
#include <numeric>
#include <utility>

#include "gemv/sparse_product.hpp"
#include "reduce/cpu/products.hpp"

namespace twinkern::jobs::gemv {

/// Entries plus rows in a task: few enough to stay in the L2 cache for all the vectors of a batch.
constexpr Index work_per_task = 1 << 15;

/// Rows are summed and finished so many at a time.
constexpr Index rows_per_block = 256;

/// Whether the starts and the indices are in range.
template <class I>
bool is_valid(const SparsePattern<I>& pattern) {
  for (Index row = 0; row < pattern.rows; ++row) {
    if (!pattern.is_range(pattern.starts[row], pattern.starts[row + 1])) return false;
  }
  return pattern.rows == 0 ||
         std::all_of(pattern.indices + pattern.starts[0], pattern.indices + pattern.starts[pattern.rows],
                     [&](I column) { return pattern.is_column(column); });
}

/// As recompressed_on_gpu, by a counting sort.
inline SparseMatrix recompressed_on_cpu(Executor& executor, const SparseMatrix& a) {
  const Index lines = indexed_extent(a);
  const ArrayView values = executor.temporary(a.values.shape, a.values.dtype);
  const ArrayView indices = executor.temporary(a.indices.shape, a.indices.dtype);
  const ArrayView starts = executor.temporary({lines + 2}, a.starts.dtype);
  with_pattern(a, [&]<class I>(const SparsePattern<I>& pattern) {
    // next[j] is where line j's next entry goes. It ends as the start of line j + 1.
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

/// Keeps a loop apart from its caller, so that it has the registers to itself. Only complex terms have fused
/// multiply-adds, and so gain from a later instruction set.
template <class T, class F>
__attribute__((noinline)) void run_loop(InstructionSet set, const F& f) {
  if constexpr (is_complex<T>) {
    cpu::with_instruction_set(std::min(set, InstructionSet::avx2), f);
  } else {
    f();
  }
}

/// How far ahead the entries are prefetched.
constexpr Index entries_ahead = 256;

/// Calls `visit(value, column)` for some entries of a row. Returns false at a column that is out of range.
template <class T, class I, class Visit>
TWINKERN_SHARED bool for_each_entry(const SparseProduct<T, I>& product, Index first, Index count,
                                    const Visit& visit) {
  // Unrolled, so that each row length has its own exit branch, which is predicted better.
  for (constexpr int unrolled = 16;; first += unrolled, count -= unrolled) {
    __builtin_prefetch(product.values + first + entries_ahead);
#pragma GCC unroll 16
    for (int k = 0; k < unrolled; ++k) {
      if (k == count) return true;
      if (k == 2) __builtin_prefetch(product.indices + first + entries_ahead);
      if (k == 8) __builtin_prefetch(product.values + first + entries_ahead + k);
      const Index column = product.indices[first + k];
      if (!product.is_column(column)) [[unlikely]]
        return false;
      visit(product.values[first + k], column);
    }
  }
}

/// Sums the runs between `count + 1` starts, the first of which is in range. Returns how many it has summed
/// before one that is too long, or has an index out of range.
template <class T, class I>
Index sum_runs(InstructionSet set, const SparseProduct<T, I>& shared, const T* vector, const I* starts,
               Index count, T* sums) {
  Index done = 0;
  run_loop<T>(set, [&]() TWINKERN_INLINED {
    const SparseProduct<T, I> product = shared;  // Copies, which no store can alias.
    const T* const x = vector;
    const I* start = starts;
    T* to = sums;
    for (const T* const end = sums + count; to != end; ++to, ++start) {
      const Index first = start[0], last = start[1];
      T sum{};
      const auto add = [&](T value, Index column)
                           TWINKERN_INLINED { sum = sum + product.term(value, x[column]); };
      if (static_cast<std::uint64_t>(last) - first > run_length || last > product.entries ||
          !for_each_entry(product, first, last - first, add)) [[unlikely]]
        break;
      *to = sum;
    }
    done = to - sums;
  });
  return done;
}

/// Sums the rows from `first` on. Returns false at an index that is out of range.
template <class T, class I>
bool sum_rows(InstructionSet set, const SparseProduct<T, I>& product, const T* x, Index first, Index count,
              T* sums) {
  const I* starts = product.starts + first;
  if (!product.is_range(starts[0], starts[0])) return false;
  const products::Addition<T> addition;
  SumTree tree(addition);
  for (Index r = 0; (r += sum_runs(set, product, x, starts + r, count - r, sums + r)) < count; ++r) {
    if (!product.is_range(starts[r], starts[r + 1])) return false;
    for (Index entry = starts[r]; entry < starts[r + 1]; entry += run_length) {
      const I run[] = {static_cast<I>(entry), static_cast<I>(min<Index>(entry + run_length, starts[r + 1]))};
      if (sum_runs(set, product, x, run, 1, sums + r) == 0) return false;
      tree.add(sums[r]);
    }
    sums[r] = tree.take_total();
  }
  return true;
}

template <class T>
void finish(InstructionSet set, const products::Product<T>& vectors, Index vector, Index first, Index count,
            const T* sums) {
  cpu::with_instruction_set(
      set, [&]() TWINKERN_INLINED { cpu::finish_rows(vectors, vector, first, count, sums); });
}

/// Tasks have equal shares of the entries, however unequal the rows.
template <class T, class I>
void gather_rows(Executor& executor, const SparseProduct<T, I>& product, Index vectors, int* invalid) {
  const Index work = product.entries + product.rows;
  const InstructionSet set = executor.instruction_set();
  parallel_for(executor, work, work_per_task, [&](Index begin, Index end) {
    const Index first = begin == 0 ? 0 : product.row_at(begin);
    const Index last = end == work ? product.rows : product.row_at(end);
    T sums[rows_per_block];
    for (Index vector = 0; vector < vectors; ++vector) {
      for (Index block = first; block < last; block += rows_per_block) {
        const Index count = min(rows_per_block, last - block);
        if (!sum_rows(set, product, product.vectors.weights(vector, 0), block, count, sums))
          return raise_flag(invalid);
        finish(set, product.vectors, vector, block, count, sums);
      }
    }
  });
}

/// The transposed matrix times one vector. Each column counts down the room in its run, and sets the run
/// aside when it is full.
template <class T, class I>
void scatter_rows(Executor& executor, const SparseProduct<T, I>& shared, Index vector, int* invalid) {
  struct Run {
    Index column;
    T sum;
  };
  std::vector<Run> full_runs;
  // The sums are formed in the result if they are all that goes into it.
  const products::Product<T>& vectors = shared.vectors;
  const bool in_place =
      vectors.y == nullptr && vectors.alpha == convert<T>(1) && vectors.result_strides.inner == 1;
  const Scratch<T> own = in_place ? Scratch<T>() : executor.scratch<T>(shared.columns);
  T* const sums = in_place ? vectors.results + vectors.result_strides.offset(vector, 0) : own.get();
  const Scratch<std::uint8_t> rooms = executor.scratch<std::uint8_t>(shared.columns);
  executor.fill_bytes(sums, shared.columns, 0);
  executor.fill_bytes(rooms.get(), shared.columns, run_length);

  const auto set_aside = [&](Index column) __attribute__((noinline, cold)) {
    full_runs.push_back({column, std::exchange(sums[column], {})});
    rooms.get()[column] = run_length;
  };

  for (Index task = 0; task < shared.rows; task += work_per_task) {
    executor.report(static_cast<double>(task) / static_cast<double>(shared.rows));
    run_loop<T>(executor.instruction_set(), [&]() TWINKERN_INLINED {
      const SparseProduct<T, I> product = shared;
      T* const sum = sums;
      std::uint8_t* const room = rooms.get();
      const T* x = product.vectors.weights(vector, 0);
      Index entry = product.starts[task];
      if (entry < 0) return raise_flag(invalid);
      const I* next = product.starts + task + 1;
      for (const T *at = x + task, *end = x + min(task + work_per_task, product.rows); at != end;
           ++at, ++next) {
        const Index last = *next;
        const T weight = *at;
        const auto add = [&](T value, Index column) TWINKERN_INLINED {
          sum[column] = sum[column] + product.term(value, weight);
          if (--room[column] == 0) [[unlikely]]
            set_aside(column);
        };
        if (last < entry || last > product.entries || !for_each_entry(product, entry, last - entry, add))
            [[unlikely]]
          return raise_flag(invalid);
        entry = last;
      }
    });
  }

  std::ranges::stable_sort(full_runs, {}, &Run::column);
  const products::Addition<T> addition;
  SumTree tree(addition);
  for (auto run = full_runs.begin(); run != full_runs.end();) {
    const Index column = run->column;
    for (; run != full_runs.end() && run->column == column; ++run) tree.add(run->sum);
    tree.add(sums[column]);
    sums[column] = tree.take_total();
  }
  if (in_place) return;
  for (Index column = 0; column < shared.columns; column += work_per_task)
    finish(executor.instruction_set(), vectors, vector, column, min(work_per_task, shared.columns - column),
           sums + column);
}

}  // namespace twinkern::jobs::gemv

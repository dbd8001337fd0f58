/// Transposes compressed rows by a stable radix sort of their entries by column.
#include <cub/device/device_radix_sort.cuh>

#include "exec/map.cuh"
#include "gemv/sparse_kernels.hpp"

namespace twinkern::jobs::gemv {
namespace {

/// Where an entry was.
struct alignas(8) Source {
  int entry, row;
};

/// Counts the values of an ascending array that are under a number.
template <class I>
struct Ranks {
  static constexpr int spacing = 32;

  const I* sorted;
  int count;
  int* coarse;  ///< The ranks of every 32nd number, between which the others' are sought.

  TWINKERN_SHARED int between(int low, int high, Index number) const {
    while (low < high) {
      const int middle = low + (high - low) / 2;
      sorted[middle] < number ? low = middle + 1 : high = middle;
    }
    return low;
  }
  TWINKERN_SHARED int of(Index number) const {
    return between(coarse[number / spacing], coarse[number / spacing + 1], number);
  }
  /// The pass that fills `coarse`.
  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index i) const {
    coarse[i] = between(0, count, i * spacing);
  }
};

int* integers(Executor& executor, Index count) {
  return static_cast<int*>(executor.temporary({count}, DType::int32).data);
}

template <class I>
Ranks<I> ranks_up_to(Executor& executor, Index greatest, const I* sorted, Index count) {
  const Index marks = greatest / Ranks<I>::spacing + 2;
  const Ranks<I> ranks{sorted, static_cast<int>(count), integers(executor, marks)};
  gpu::map(executor, {1, 1, marks}, ranks);
  return ranks;
}

/// Entries that belong to no row get a column after the last.
template <class I>
struct ListEntries {
  SparsePattern<I> pattern;
  Ranks<I> rows;
  unsigned* columns;
  Source* sources;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index i) const {
    const int row = rows.of(i + 1) - 1;
    columns[i] = static_cast<unsigned>(row >= 0 && row < pattern.rows ? pattern.indices[i] : pattern.columns);
    sources[i] = {static_cast<int>(i), row};
  }
};

template <class T>
struct GatherEntries {
  const Source* sources;
  const T* stored;
  Ranks<unsigned> columns;
  Index rows;
  T* values;
  int *indices, *starts;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index i) const {
    if (i <= rows) starts[i] = columns.of(i);
    if (i >= columns.count) return;
    const Source source = sources[i];
    values[i] = stored[source.entry];
    indices[i] = source.row;
  }
};

void sort_by_column(Executor& executor, cub::DoubleBuffer<unsigned>& columns,
                    cub::DoubleBuffer<Source>& sources, Index count, Index greatest) {
  std::size_t bytes = 0;
  const auto sort = [&](void* memory) {
    executor.gpu().check(cub::DeviceRadixSort::SortPairs(memory, bytes, columns, sources,
                                                         static_cast<int>(count), 0,
                                                         max<int>(std::bit_width<std::uint64_t>(greatest), 1),
                                                         static_cast<cudaStream_t>(executor.gpu().stream())));
  };
  sort(nullptr);
  sort(executor.scratch<char>(static_cast<Index>(bytes)).get());
}

}  // namespace

SparseMatrix recompressed_on_gpu(Executor& executor, const SparseMatrix& a) {
  const Index entries = a.values.size(), lines = indexed_extent(a);
  auto* keys = reinterpret_cast<unsigned*>(integers(executor, 2 * entries));
  const auto pairs = executor.scratch<Source>(2 * entries);
  cub::DoubleBuffer<unsigned> columns(keys, keys + entries);
  cub::DoubleBuffer<Source> sources(pairs.get(), pairs.get() + entries);
  with_pattern(a, [&]<class I>(const SparsePattern<I>& pattern) {
    gpu::map(executor, {1, 1, entries},
             ListEntries<I>{pattern, ranks_up_to(executor, entries, pattern.starts, pattern.rows + 1), keys,
                            pairs.get()});
  });
  sort_by_column(executor, columns, sources, entries, lines);
  const ArrayView values = executor.temporary({entries}, a.values.dtype);
  auto* indices = reinterpret_cast<int*>(columns.Alternate());
  int* starts = integers(executor, lines + 1);
  const auto gather = [&]<class T>(T) {
    gpu::map(executor, {1, 1, max(entries, lines + 1)},
             GatherEntries<T>{sources.Current(), static_cast<const T*>(a.values.data),
                              ranks_up_to(executor, lines, columns.Current(), entries), lines,
                              static_cast<T*>(values.data), indices, starts});
  };
  with_value_type(values.dtype, gather);
  SparseMatrix other(a.rows, a.columns, values, {indices, {entries}, Memory::gpu}, {starts, {lines + 1}, Memory::gpu});
  other.by_columns = !a.by_columns;
  return other;
}

}  // namespace twinkern::jobs::gemv

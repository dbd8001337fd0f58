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

/// std::lower_bound on an ascending array, with a coarse table to narrow the search.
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

Index count_marks(Index greatest) { return greatest / Ranks<int>::spacing + 2; }

template <class I>
Ranks<I> ranks_up_to(Executor& executor, Index greatest, const I* sorted, Index count, int* marks) {
  const Ranks<I> ranks{sorted, static_cast<int>(count), marks};
  gpu::map(executor, {1, 1, count_marks(greatest)}, ranks);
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

}  // namespace

SparseMatrix recompressed_on_gpu(Executor& executor, const SparseMatrix& a) {
  const Index entries = a.values.size(), lines = indexed_extent(a);
  cub::DoubleBuffer<unsigned> columns;
  cub::DoubleBuffer<Source> sources;
  std::size_t sort_bytes = 0;
  const auto sort = [&](void* memory) {
    executor.gpu().check(cub::DeviceRadixSort::SortPairs(memory, sort_bytes, columns, sources,
                                                         static_cast<int>(entries), 0,
                                                         max<int>(std::bit_width<std::uint64_t>(lines), 1),
                                                         static_cast<cudaStream_t>(executor.gpu().stream())));
  };
  sort(nullptr);

  // In one allocation, since each takes as long as a pass over a small matrix.
  const Index bytes[] = {4 * entries,
                         4 * entries,
                         8 * entries,
                         8 * entries,
                         entries * size_of(a.values.dtype),
                         4 * (lines + 1),
                         4 * count_marks(max(entries, lines)),
                         static_cast<Index>(sort_bytes)};
  Index offsets[std::size(bytes) + 1] = {};
  for (std::size_t i = 0; i < std::size(bytes); ++i) offsets[i + 1] = offsets[i] + round_up(bytes[i], 256);
  void* memory = executor.temporary({offsets[std::size(bytes)]}, DType::uint8).data;
  const auto part = [&]<class T>(int number, T) {
    return static_cast<T*>(advance(memory, DType::uint8, offsets[number]));
  };
  columns = {part(0, 0U), part(1, 0U)};
  sources = {part(2, Source{}), part(3, Source{})};
  const ArrayView values(part(4, 0), a.values.dtype, {entries}, {1}, Memory::gpu);
  int *starts = part(5, 0), *marks = part(6, 0);

  with_pattern(a, [&]<class I>(const SparsePattern<I>& pattern) {
    gpu::map(executor, {1, 1, entries},
             ListEntries<I>{pattern, ranks_up_to(executor, entries, pattern.starts, pattern.rows + 1, marks),
                            columns.Current(), sources.Current()});
  });
  sort(part(7, 0));
  auto* indices = reinterpret_cast<int*>(columns.Alternate());
  const auto gather = [&]<class T>(T) {
    gpu::map(executor, {1, 1, max(entries, lines + 1)},
             GatherEntries<T>{sources.Current(), static_cast<const T*>(a.values.data),
                              ranks_up_to(executor, lines, columns.Current(), entries, marks), lines,
                              static_cast<T*>(values.data), indices, starts});
  };
  with_value_type(values.dtype, gather);
  SparseMatrix other(a.rows, a.columns, values, {indices, {entries}, Memory::gpu},
                     {starts, {lines + 1}, Memory::gpu});
  other.by_columns = !a.by_columns;
  return other;
}

}  // namespace twinkern::jobs::gemv

/// Transposes compressed rows by a stable radix sort of their entries by column.
#include <cub/device/device_radix_sort.cuh>

#include "exec/map.cuh"
#include "gemv/kernels.hpp"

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

/// Checks each row and each entry. Entries that belong to no row get a column after the last.
template <class I>
struct ListEntries {
  SparsePattern<I> pattern;
  Ranks<I> rows;
  unsigned* columns;
  Source* sources;
  int* invalid;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index i) const {
    if (i < pattern.rows && !pattern.is_range(pattern.starts[i], pattern.starts[i + 1])) raise_flag(invalid);
    if (i >= pattern.entries) return;
    const Index column = pattern.indices[i];
    const int row = rows.of(i + 1) - 1;
    const bool used = row >= 0 && row < pattern.rows;
    if (used && !pattern.is_column(column)) raise_flag(invalid);
    columns[i] = static_cast<unsigned>(used && pattern.is_column(column) ? column : pattern.columns);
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

template <class T, class I>
std::optional<SparseProduct<T, std::int32_t>> transposed_on_gpu(Executor& executor,
                                                                const SparseProduct<T, I>& product) {
  const Index entries = product.entries;
  int* invalid = integers(executor, 1);
  executor.fill_bytes(invalid, 1, 0);
  auto* keys = reinterpret_cast<unsigned*>(integers(executor, 2 * entries));
  const auto pairs = executor.scratch<Source>(2 * entries);
  cub::DoubleBuffer<unsigned> columns(keys, keys + entries);
  cub::DoubleBuffer<Source> sources(pairs.get(), pairs.get() + entries);
  gpu::map(executor, {1, 1, max(entries, product.rows)},
           ListEntries<I>{product, ranks_up_to(executor, entries, product.starts, product.rows + 1), keys,
                          pairs.get(), invalid});
  sort_by_column(executor, columns, sources, entries, product.columns);
  const GatherEntries<T> gather{
      sources.Current(),
      product.values,
      ranks_up_to(executor, product.columns, columns.Current(), entries),
      product.columns,
      reinterpret_cast<T*>(integers(executor, entries * Index{sizeof(T) / sizeof(int)})),
      reinterpret_cast<int*>(columns.Alternate()),
      integers(executor, product.columns + 1)};
  gpu::map(executor, {1, 1, max(entries, product.columns + 1)}, gather);
  if (executor.download(invalid) != 0) return {};
  return {{{gather.indices, gather.starts, product.columns, product.rows, entries}, gather.values}};
}

template <class T>
using Transposed = std::optional<SparseProduct<T, std::int32_t>>;

template Transposed<float> transposed_on_gpu(Executor&, const SparseProduct<float, std::int32_t>&);
template Transposed<float> transposed_on_gpu(Executor&, const SparseProduct<float, std::int64_t>&);
template Transposed<double> transposed_on_gpu(Executor&, const SparseProduct<double, std::int32_t>&);
template Transposed<double> transposed_on_gpu(Executor&, const SparseProduct<double, std::int64_t>&);
template Transposed<Complex<float>> transposed_on_gpu(Executor&,
                                                      const SparseProduct<Complex<float>, std::int32_t>&);
template Transposed<Complex<float>> transposed_on_gpu(Executor&,
                                                      const SparseProduct<Complex<float>, std::int64_t>&);
template Transposed<Complex<double>> transposed_on_gpu(Executor&,
                                                       const SparseProduct<Complex<double>, std::int32_t>&);
template Transposed<Complex<double>> transposed_on_gpu(Executor&,
                                                       const SparseProduct<Complex<double>, std::int64_t>&);

}  // namespace twinkern::jobs::gemv

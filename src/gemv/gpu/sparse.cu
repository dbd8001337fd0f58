/// Sparse products in the order of gemv/sparse_product.hpp.
///
/// A block forms the products of a tile's window in shared memory, and a thread sums each run. Long rows that
/// lie in no one window are finished by a second kernel or, in a small matrix, by blocks of their own.
#include "exec/map.cuh"
#include "gemv/gpu/tiles.cuh"

namespace twinkern::jobs::gemv {
namespace {

using namespace gpu;

constexpr int threads = tile_threads, warps = threads / warp_size;
/// The most runs of long rows in a window: two for each 65 entries, and a few at its ends.
constexpr int most_runs = 2 * window / run_length + 4;
/// All of a block's loads depend on its Tile, so the block this far before it prefetches that.
constexpr int tiles_ahead = 2048;

template <class T>
struct Workspace {
  const Tile* tiles;
  const std::uint16_t* low_bits;
  Verdict verdict;
  Index tile_count, vectors, slots;
  Index redoing;  ///< The tiles that also have a block for their split row: all or none.
  T* tails;       ///< [vector][tile]. The sum of what follows the full runs of a split row.
  T* run_sums;    ///< [vector][entry / run_length]. At most one full run starts among 64 entries.
};

/// The products of a window, padded so that threads on neighbouring rows use different banks.
template <class T>
struct Terms {
  static constexpr unsigned line = 128 / sizeof(T);

  __device__ __forceinline__ T& operator[](unsigned i) { return padded[i + i / line]; }

  __device__ __forceinline__ T sum(int first, int last) {
    T total{};
#pragma unroll 4
    for (int i = first; i < last; ++i) total = total + (*this)[i];
    return total;
  }

  T padded[window + window / line];
};

/// A run of a long row. `runs` counts those of the row, and is 0 if the row is split.
struct Run {
  short row, first, length;
  char number, runs;
};

template <class T>
__device__ __forceinline__ T load_once(const T* from) {
  if constexpr (is_complex<T>) {
    return {__ldcs(&from->re), __ldcs(&from->im)};
  } else {
    return __ldcs(from);
  }
}

template <class T, class I>
__device__ __forceinline__ void form_terms(const SparseProduct<T, I>& product, const T* x, const Tile& tile,
                                           const std::uint16_t* low_bits, int count, Terms<T>& terms) {
  I columns[entries_per_thread] = {};
  T values[entries_per_thread] = {};
  T weights[entries_per_thread] = {};
  const Index first = tile.window + thread_index();
  const int left = count - thread_index();
  const auto load = [&](const auto* from, auto* to) {
#pragma unroll
    for (int k = 0; k < entries_per_thread; ++k) {
      if (k * threads < left) to[k] = load_once(from + first + k * threads);
    }
  };
  const bool packed = sizeof(I) == 4 && tile.least_column != not_packed;
  packed ? load(low_bits, columns) : load(product.indices, columns);
  load(product.values, values);
  // Without a branch, which would have to wait for the loads.
  const I least = packed ? tile.least_column : 0, mask = packed ? UINT16_MAX : -1;
#pragma unroll
  for (int k = 0; k < entries_per_thread; ++k) {
    if (k * threads < left) weights[k] = x[least + ((columns[k] - least) & mask)];
  }
  T* own = &terms[thread_index()];
#pragma unroll
  for (int k = 0; k < entries_per_thread; ++k)
    own[k * (threads + threads / terms.line)] = product.term(values[k], weights[k]);
}

/// The block sums a row by itself, a thread to a run.
template <class T, class I>
__device__ __forceinline__ void redo_row(const SparseProduct<T, I>& product, Index vector, Index row,
                                         T* exchange) {
  const Index first = product.starts[row], length = product.starts[row + 1] - first;
  if (length > longest_redone(product)) return;
  const I* indices = product.indices + first + thread_index() * run_length;
  const T* values = product.values + first + thread_index() * run_length;
  const T* x = product.vectors.weights(vector, 0);
  const int count = min(static_cast<int>(length) - thread_index() * run_length, run_length);
  T sum{};
#pragma unroll 8
  for (int i = 0; i < count; ++i) sum = sum + product.term(values[i], x[indices[i]]);
  const products::Addition<T> addition;
  sum = sum_warps(addition, sum_lanes(addition, sum, warp_size), 0, warps, exchange);
  if (thread_index() == 0) product.vectors.finish(vector, row, {}, sum);
}

template <class T, class I>
__global__ void __launch_bounds__(threads, sizeof(T) > 8                 ? 3
                                           : sizeof(T) + sizeof(I) <= 12 ? 6
                                                                         : 5)
    tiles_kernel(Index first_block, SparseProduct<T, I> product, Workspace<T> work) {
  __shared__ Terms<T> terms;
  __shared__ Run runs[most_runs];
  __shared__ T sums[most_runs];
  __shared__ int run_count;
  follow_previous();
  const Division block = divide(first_block + blockIdx.x, work.vectors);
  const Index vector = block.remainder;
  const bool redoes = block.quotient < work.redoing;
  const Index number = block.quotient - (redoes ? 0 : work.redoing);
  const Tile tile = work.tiles[number];
  const Tile next = work.tiles[number + 1];
  if (work.verdict.failed()) return;
  if (redoes) {
    if (tile.split && next.row > tile.row) redo_row(product, vector, tile.row, sums);
    return;
  }
  if (thread_index() == 0) prefetch(work.tiles + min(number + tiles_ahead, work.tile_count));
  const Index begin = tile.window;
  const int count = static_cast<int>(next.entry - begin);
  const int ending = static_cast<int>(next.row - tile.row);
  const int rows = ending + (next.split ? 1 : 0);
  const I* starts = product.starts + tile.row;
  if (thread_index() == 0) run_count = 0;
  I first = 0, last = 0;
  if (thread_index() < rows) first = starts[thread_index()], last = starts[thread_index() + 1];
  form_terms(product, product.vectors.weights(vector, 0), tile, work.low_bits, count, terms);
  __syncthreads();

  // Short rows are finished at once, and the runs of long ones are listed.
  const auto take = [&](int row, Index from, Index to) {
    const bool ends = row < ending;
    const bool whole = ends && from >= 0;
    if (whole && to - from <= run_length)
      return product.vectors.finish(vector, tile.row + row, {}, terms.sum(from, to));
    if (!whole && work.run_sums == nullptr) return;
    const int start = static_cast<int>(from < 0 ? from & (run_length - 1) : from);
    const int stop = static_cast<int>(min<Index>(to, count));
    const int listed = max(stop - start + (whole ? run_length - 1 : 0), 0) / run_length;
    const int place = atomicAdd(&run_count, listed);
#pragma unroll 1
    for (int k = 0, at = start; k < listed; ++k, at += run_length) {
      runs[place + k] = {static_cast<short>(row), static_cast<short>(at),
                         static_cast<short>(min(stop - at, run_length)), static_cast<char>(k),
                         static_cast<char>(whole ? listed : 0)};
    }
    if (ends && !whole)
      work.tails[vector * work.tile_count + number] = terms.sum(start + listed * run_length, stop);
  };
#pragma unroll 1
  for (int row = thread_index(); row < rows; row += threads) {
    const Index from = first, to = last;
    if (row + threads < rows) first = starts[row + threads], last = starts[row + threads + 1];
    take(row, from - begin, to - begin);
  }
  __syncthreads();
  if (run_count == 0) return;

  const bool live = thread_index() < run_count;
  const Run run = live ? runs[thread_index()] : Run{};
  T sum = terms.sum(run.first, run.first + run.length);
  if (live && run.runs == 0) work.run_sums[vector * work.slots + (begin + run.first) / run_length] = sum;
  if (live) sums[thread_index()] = sum;
  for (int step = 1; __syncthreads_or(step < run.runs) != 0; step *= 2) {
    if ((run.number & (2 * step - 1)) == 0 && run.number + step < run.runs)
      sums[thread_index()] = sum = sum + sums[thread_index() + step];
  }
  if (run.runs > 0 && run.number == 0) product.vectors.finish(vector, tile.row + run.row, {}, sum);
}

/// The full runs of a split row, and its tail.
template <class T>
struct SplitRow {
  /// The tree over a warp's share of them, from `first` on.
  __device__ __forceinline__ T sum(Index first) const {
    T own[merge_run];
#pragma unroll
    for (int k = 0; k < merge_run; ++k) {
      const Index i = first + lane_index() * merge_run + k;
      own[k] = i < runs ? sums[i] : i == runs ? tail : T{};
    }
    const products::Addition<T> addition;
    return sum_lanes(addition, sum_registers(addition, own), warp_size);
  }

  Index row, runs;
  const T* sums;
  T tail;
};

/// A warp finishes the split row that ends in a tile. The block takes those that are too long for a warp.
template <class T, class I>
__global__ void __launch_bounds__(threads)
    split_rows_kernel(Index first_block, SparseProduct<T, I> product, Workspace<T> work) {
  constexpr int warp_runs = warp_size * merge_run;
  __shared__ SplitRow<T> left[warps];
  __shared__ T exchange[warps];
  follow_previous();
  const auto [group, vector] = divide(first_block + blockIdx.x, work.vectors);
  const Index number = group * warps + warp_index();
  SplitRow<T> split{};
  if (number < work.tile_count) {
    const Tile tile = work.tiles[number];
    if (tile.split && work.tiles[number + 1].row > tile.row) {
      const Index first = product.starts[tile.row];
      const Index length = product.starts[tile.row + 1] - first;
      split = {tile.row, length > longest_redone(product) ? length / run_length : 0,
               work.run_sums + vector * work.slots + first / run_length,
               work.tails[vector * work.tile_count + number]};
    }
  }
  if (split.runs > 0 && split.runs < warp_runs) {
    const T sum = split.sum(0);
    if (lane_index() == 0) product.vectors.finish(vector, split.row, {}, sum);
  }
  if (lane_index() == 0) left[warp_index()] = split;
  if (__syncthreads_or(split.runs >= warp_runs ? 1 : 0) == 0) return;

  const products::Addition<T> addition;
  SumTree tree(addition);
#pragma unroll 1
  for (const SplitRow<T>& row : left) {
    if (row.runs < warp_runs) continue;
    for (Index done = 0; done <= row.runs; done += warps * warp_runs) {
      T sum = row.sum(done + warp_index() * warp_runs);
      __syncthreads();
      sum = sum_warps(addition, sum, 0, warps, exchange);
      if (thread_index() == 0) tree.add(sum);
    }
    if (thread_index() == 0) product.vectors.finish(vector, row.row, {}, tree.take_total());
  }
}

struct Narrow {
  const std::int64_t* from;
  int* to;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index i) const {
    to[i] = static_cast<int>(from[i]);
  }
};

}  // namespace

Tiling tile_on_gpu(Executor& executor, const SparseMatrix& a, bool trusted) {
  Tiling tiling;
  with_pattern(a, [&]<class I>(const SparsePattern<I>& pattern) {
    if (pattern.rows == 0) return;
    // In one allocation, since each costs a small product a tenth of its time.
    const Index tiles = count_tiles(pattern) + 1;
    const Index sum_bytes = (tiles + pattern.entries / run_length) * size_of(a.values.dtype);
    tiling.tiles = executor.scratch<Tile>(tiles + ceil_div(sum_bytes, sizeof(Tile)));
    tiling.sums = tiling.tiles.get() + tiles;
    tiling.check = std::make_shared<IndexCheck>(executor.gpu());
    const Index row_blocks = ceil_div(pattern.rows, threads * checked_rows);
    const Index blocks = row_blocks + (trusted ? 0 : ceil_div(pattern.entries, threads * checked_entries));
    launch(executor.gpu(), check_kernel<I>,
           {.blocks = blocks,
            .threads = threads,
            .cost = {threads * checked_entries * sizeof(I)},
            .early = true},
           pattern, row_blocks, blocks, tiling.tiles.get(), tiling.check->verdict(), tiling.check->report());
  });
  return tiling;
}

const Findings& wait_for_check(Tiling& tiling) {
  if (tiling.check) tiling.findings = std::exchange(tiling.check, {})->wait();
  return tiling.findings;
}

void pack_on_gpu(Executor& executor, const SparseMatrix& a, Tiling& tiling) {
  const SparsePattern<int> pattern = pattern_of<int>(a);
  if (pattern.rows == 0) return;
  const auto low_bits = executor.scratch<std::uint16_t>(pattern.entries);
  const auto any_packed = executor.upload(std::vector{0});
  launch(executor.gpu(), pack_kernel, {count_tiles(pattern), warp_size, {window * 6}}, pattern.indices,
         tiling.tiles.get(), low_bits.get(), any_packed.get());
  if (executor.download(any_packed.get()) != 0) tiling.low_bits = low_bits;
}

ConstArrayView narrowed_on_gpu(Executor& executor, const ConstArrayView& numbers) {
  const ArrayView narrow = executor.temporary(numbers.shape, DType::int32);
  gpu::map(executor, {1, 1, numbers.size()},
           Narrow{static_cast<const std::int64_t*>(numbers.data), static_cast<int*>(narrow.data)});
  return narrow;
}

template <class T, class I>
void multiply_sparse_on_gpu(Executor& executor, const SparseProduct<T, I>& product, Tiling& tiling,
                            Index vectors) {
  if (tiling.findings.invalid) return;
  Workspace<T> work{tiling.tiles.get(),
                    tiling.low_bits.get(),
                    tiling.check ? tiling.check->verdict() : Verdict{},
                    count_tiles(product),
                    vectors,
                    product.entries / run_length};
  work.redoing = longest_redone(product) > 0 ? work.tile_count : 0;
  Scratch<T> sums;
  if (tiling.check || tiling.findings.split) {
    if (vectors > 1 || tiling.sums == nullptr)
      sums = executor.scratch<T>(vectors * (work.tile_count + work.slots));
    work.tails = sums.get() != nullptr ? sums.get() : static_cast<T*>(tiling.sums);
    work.run_sums = work.tails + vectors * work.tile_count;
  }
  constexpr double sector = 32;
  Grid grid{.blocks = (work.tile_count + work.redoing) * vectors,
            .threads = threads,
            .cost = {window * (sizeof(T) + sizeof(I) + sector)},
            .early = true};
  launch(executor.gpu(), tiles_kernel<T, I>, grid, product, work);
  if (const Findings& findings = wait_for_check(tiling); findings.invalid || !findings.split) return;
  grid.blocks = ceil_div(work.tile_count, warps) * vectors;
  grid.cost = {sector * warps * window / run_length};
  launch(executor.gpu(), split_rows_kernel<T, I>, grid, product, work);
}

template void multiply_sparse_on_gpu(Executor&, const SparseProduct<float, std::int32_t>&, Tiling&, Index);
template void multiply_sparse_on_gpu(Executor&, const SparseProduct<float, std::int64_t>&, Tiling&, Index);
template void multiply_sparse_on_gpu(Executor&, const SparseProduct<double, std::int32_t>&, Tiling&, Index);
template void multiply_sparse_on_gpu(Executor&, const SparseProduct<double, std::int64_t>&, Tiling&, Index);
template void multiply_sparse_on_gpu(Executor&, const SparseProduct<Complex<float>, std::int32_t>&, Tiling&,
                                     Index);
template void multiply_sparse_on_gpu(Executor&, const SparseProduct<Complex<float>, std::int64_t>&, Tiling&,
                                     Index);
template void multiply_sparse_on_gpu(Executor&, const SparseProduct<Complex<double>, std::int32_t>&, Tiling&,
                                     Index);
template void multiply_sparse_on_gpu(Executor&, const SparseProduct<Complex<double>, std::int64_t>&, Tiling&,
                                     Index);

}  // namespace twinkern::jobs::gemv

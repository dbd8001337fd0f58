/// Sparse products in the order of gemv/sparse_product.hpp.
///
/// Entries and the ends of rows are cut into equal tiles, as in Merrill and Garland, "Merge-based parallel
/// sparse matrix-vector multiplication" (2016). A block forms its tile's products in shared memory, and a
/// thread sums each run. The tile's window starts a run early, so that every run lies in some window. Long
/// rows that lie in no one window are finished by a second kernel.
#include <mutex>

#include "exec/map.cuh"
#include "gemv/kernels.hpp"
#include "reduce/gpu/common.cuh"

namespace twinkern::jobs::gemv {
namespace {

using namespace gpu;

constexpr int threads = 256;
constexpr int most_merging_threads = 256;
constexpr int entries_per_thread = 8;
constexpr int window = threads * entries_per_thread;
constexpr int tile_work = window - run_length;
/// Of long rows in a window: two for each 65 entries, and a few at its ends.
constexpr int most_runs = 2 * window / run_length + 4;

/// The first row that ends in a tile, and where the tile's own entries and its window start.
struct Tile {
  Index row, entry, window;
};

/// What the host waits for.
struct Findings {
  int invalid;
  int split, very_long;  ///< Whether any row is split, and whether one is too long for one warp.
};

/// Findings in pinned host memory, where kernels write them. That spares a call the time of a copy.
class PinnedFindings {
 public:
  explicit PinnedFindings(const Session& session) : session_(session) {
    const std::lock_guard lock(spare().mutex);
    if (spare().all.empty()) {
      session.check(cudaHostAlloc(&findings_, sizeof(Findings), cudaHostAllocPortable | cudaHostAllocMapped));
    } else {
      findings_ = spare().all.back();
      spare().all.pop_back();
    }
    *findings_ = {};
  }
  PinnedFindings(const PinnedFindings&) = delete;
  PinnedFindings& operator=(const PinnedFindings&) = delete;
  ~PinnedFindings() {
    if (!waited_) cudaStreamSynchronize(static_cast<cudaStream_t>(session_.stream()));
    const std::lock_guard lock(spare().mutex);
    spare().all.push_back(findings_);
  }

  Findings* get() const { return findings_; }
  Findings wait() {
    session_.wait();
    waited_ = true;
    return *findings_;
  }

 private:
  struct Spare {
    std::mutex mutex;
    std::vector<Findings*> all;
  };
  /// Never destroyed, since other threads may be in a call when the process ends.
  static Spare& spare() {
    static auto* const kept = new Spare;
    return *kept;
  }

  const Session& session_;
  Findings* findings_ = nullptr;
  bool waited_ = false;
};

template <class T>
struct SplitRow {
  Index vector, row;
  T tail;  ///< The sum of what follows its full runs.
};

template <class T>
struct Workspace {
  Findings* findings;
  std::uint64_t* split_count;
  Tile* tiles;
  SplitRow<T>* split_rows;
  T* run_sums;  ///< [vector][entry / run_length]. At most one full run starts among 64 entries.
  Index vectors, slots;
};

template <class I>
struct FindTiles {
  SparsePattern<I> pattern;
  Index count;
  Tile* tiles;
  std::uint64_t* split_count;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index tile) const {
    if (tile == 0) *split_count = 0;
    const auto start = [&](Index row) { return min(max<Index>(pattern.starts[row], 0), pattern.entries); };
    const Index row = tile == count ? pattern.rows : tile == 0 ? 0 : pattern.row_at(tile * tile_work);
    const Index first = start(row);
    const Index entry = tile == count ? first : max(min(tile * tile_work - row, start(row + 1)), first);
    tiles[tile] = {row, entry, max(entry - run_length, first)};
  }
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
__device__ __forceinline__ void form_terms(const SparseProduct<T, I>& product, const T* x, Index first,
                                           int count, Terms<T>& terms, int* invalid) {
  I columns[entries_per_thread] = {};
  T values[entries_per_thread] = {};
  T weights[entries_per_thread] = {};
  const I* indices = product.indices + first + thread_index();
  const T* stored = product.values + first + thread_index();
  const int left = count - thread_index();
#pragma unroll
  for (int k = 0; k < entries_per_thread; ++k) {
    if (k * threads < left) columns[k] = load_once(indices + k * threads);
  }
#pragma unroll
  for (int k = 0; k < entries_per_thread; ++k) {
    if (k * threads < left) values[k] = load_once(stored + k * threads);
  }
  using Unsigned = std::make_unsigned_t<I>;
  const auto limit = static_cast<Unsigned>(min<std::uint64_t>(product.columns, ~Unsigned{} / 2 + 1));
  Unsigned greatest = 0;
#pragma unroll
  for (int k = 0; k < entries_per_thread; ++k) greatest = max<Unsigned>(greatest, columns[k]);
  if (greatest < limit) {
#pragma unroll
    for (int k = 0; k < entries_per_thread; ++k) weights[k] = x[columns[k]];
  } else if (left > 0) {
    raise_flag(invalid);
  }
  T* own = &terms[thread_index()];
#pragma unroll
  for (int k = 0; k < entries_per_thread; ++k)
    own[k * (threads + threads / terms.line)] = product.term(values[k], weights[k]);
}

template <class T, class I>
__global__ void __launch_bounds__(threads, sizeof(T) == 4   ? 6
                                           : sizeof(T) == 8 ? 5
                                                            : 3)
    tiles_kernel(Index first_block, SparseProduct<T, I> product, Workspace<T> work) {
  __shared__ Terms<T> terms;
  __shared__ Run runs[most_runs];
  __shared__ T sums[most_runs];
  __shared__ int run_count;
  follow_previous();
  int* invalid = &work.findings->invalid;
  const Division block = divide(first_block + blockIdx.x, work.vectors);
  const Index vector = block.remainder;
  const Tile tile = work.tiles[block.quotient];
  const Tile next = work.tiles[block.quotient + 1];
  const Index begin = tile.window;
  if (next.row < tile.row || next.row - tile.row > window || next.entry < begin ||
      next.entry - begin > window)
    return raise_flag(invalid);
  const int count = static_cast<int>(next.entry - begin);
  const int ending = static_cast<int>(next.row - tile.row);
  const int rows = ending + (next.row < product.rows ? 1 : 0);
  const I* starts = product.starts + tile.row;
  if (thread_index() == 0) run_count = 0;
  I first = 0, last = 0;
  if (thread_index() < rows) first = starts[thread_index()], last = starts[thread_index() + 1];
  form_terms(product, product.vectors.weights(vector, 0), begin, count, terms, invalid);
  __syncthreads();

  // Short rows are finished at once, and the runs of long ones are listed.
  const auto take = [&](int row, Index from, Index to) {
    const bool ends = row < ending;
    const bool whole = ends && from >= 0;
    if (to < 0 || (ends && to > count)) return raise_flag(invalid);
    if (whole && to - from <= run_length)
      return product.vectors.finish(vector, tile.row + row, {}, terms.sum(from, to));
    const int start = static_cast<int>(from < 0 ? from & (run_length - 1) : min<Index>(from, count));
    const int stop = static_cast<int>(min<Index>(to, count));
    const int listed = max(stop - start + (whole ? run_length - 1 : 0), 0) / run_length;
    const int place = atomicAdd(&run_count, listed);
    if (place + listed > most_runs) return raise_flag(invalid);
#pragma unroll 1
    for (int k = 0, at = start; k < listed; ++k, at += run_length) {
      runs[place + k] = {static_cast<short>(row), static_cast<short>(at),
                         static_cast<short>(min(stop - at, run_length)), static_cast<char>(k),
                         static_cast<char>(whole ? listed : 0)};
    }
    if (whole || row > 0 || !ends) return;
    const std::uint64_t number = add_atomically(work.split_count, 1);
    work.split_rows[number] = {vector, tile.row, terms.sum(start + listed * run_length, stop)};
    if (number == 0) raise_flag(&work.findings->split);
    if (to - from > 4 * warp_size * merge_run * run_length) raise_flag(&work.findings->very_long);
  };
#pragma unroll 1
  for (int row = thread_index(); row < rows; row += threads) {
    const Index from = first, to = last;
    if (row + threads < rows) first = starts[row + threads], last = starts[row + threads + 1];
    product.is_range(from, to) ? take(row, from - begin, to - begin) : raise_flag(invalid);
  }
  __syncthreads();
  if (run_count == 0 || run_count > most_runs) return;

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

/// A block to a row at a time.
template <class T, class I>
__global__ void __launch_bounds__(most_merging_threads)
    split_rows_kernel(Index /*first_block*/, SparseProduct<T, I> product, Workspace<T> work) {
  __shared__ T exchange[most_merging_threads / warp_size];
  const products::Addition<T> addition;
  SumTree tree(addition);
  for (std::uint64_t number = blockIdx.x; number < *work.split_count; number += gridDim.x) {
    const SplitRow<T> split = work.split_rows[number];
    const Index first = product.starts[split.row];
    const Index runs = (product.starts[split.row + 1] - first) / run_length;
    const T* sums = work.run_sums + split.vector * work.slots + first / run_length;
    for (Index done = 0; done <= runs; done += merge_run * blockDim.x) {
      T own[merge_run];
#pragma unroll
      for (int k = 0; k < merge_run; ++k) {
        const Index i = done + thread_index() * merge_run + k;
        own[k] = i < runs ? sums[i] : i == runs ? split.tail : T{};
      }
      T sum = sum_lanes(addition, sum_registers(addition, own), warp_size);
      __syncthreads();
      sum = sum_warps(addition, sum, 0, static_cast<int>(blockDim.x) / warp_size, exchange);
      if (thread_index() == 0) tree.add(sum);
    }
    if (thread_index() == 0) product.vectors.finish(split.vector, split.row, {}, tree.take_total());
  }
}

}  // namespace

template <class T, class I>
bool multiply_sparse_on_gpu(Executor& executor, const SparseProduct<T, I>& product, Index vectors) {
  const Index tiles = ceil_div(product.entries + product.rows, tile_work);
  const Index slots = product.entries / run_length;
  // In one allocation, since each costs a small product a twentieth of its time.
  const Index bytes[] = {16, round_up((tiles + 1) * Index{sizeof(Tile)}, 16),
                         vectors * tiles * Index{sizeof(SplitRow<T>)}, vectors * slots * Index{sizeof(T)}};
  const auto memory = executor.scratch<std::byte>(bytes[0] + bytes[1] + bytes[2] + bytes[3]);
  PinnedFindings pinned(executor.gpu());
  const Workspace<T> work{pinned.get(),
                          reinterpret_cast<std::uint64_t*>(memory.get()),
                          reinterpret_cast<Tile*>(memory.get() + bytes[0]),
                          reinterpret_cast<SplitRow<T>*>(memory.get() + bytes[0] + bytes[1]),
                          reinterpret_cast<T*>(memory.get() + bytes[0] + bytes[1] + bytes[2]),
                          vectors,
                          slots};
  gpu::map(executor, {1, 1, tiles + 1}, FindTiles<I>{product, tiles, work.tiles, work.split_count});
  constexpr double sector = 32;
  launch(executor.gpu(), tiles_kernel<T, I>,
         {.blocks = tiles * vectors,
          .threads = threads,
          .cost = {window * (sizeof(T) + sizeof(I) + sector)},
          .early = true},
         product, work);
  const Findings findings = pinned.wait();
  if (findings.invalid != 0) return false;
  if (findings.split == 0) return true;
  // One wave of blocks, which `launch` does not slice. They read a sixty-fourth of what the tiles did.
  const int merging = findings.very_long != 0 ? most_merging_threads : warp_size;
  const Index wave = executor.gpu().properties().multiprocessors * Index{min(2048 / merging, 32)};
  launch(executor.gpu(), split_rows_kernel<T, I>, {min(tiles * vectors, wave), merging, {}}, product, work);
  return true;
}

template bool multiply_sparse_on_gpu(Executor&, const SparseProduct<float, std::int32_t>&, Index);
template bool multiply_sparse_on_gpu(Executor&, const SparseProduct<float, std::int64_t>&, Index);
template bool multiply_sparse_on_gpu(Executor&, const SparseProduct<double, std::int32_t>&, Index);
template bool multiply_sparse_on_gpu(Executor&, const SparseProduct<double, std::int64_t>&, Index);
template bool multiply_sparse_on_gpu(Executor&, const SparseProduct<Complex<float>, std::int32_t>&, Index);
template bool multiply_sparse_on_gpu(Executor&, const SparseProduct<Complex<float>, std::int64_t>&, Index);
template bool multiply_sparse_on_gpu(Executor&, const SparseProduct<Complex<double>, std::int32_t>&, Index);
template bool multiply_sparse_on_gpu(Executor&, const SparseProduct<Complex<double>, std::int64_t>&, Index);

}  // namespace twinkern::jobs::gemv

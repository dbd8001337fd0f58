/// Checks a sparse matrix's indices, and cuts its entries and the ends of its rows into equal tiles, as in
/// Merrill and Garland, "Merge-based parallel sparse matrix-vector multiplication" (2016). A tile's window
/// starts a run early, so that every run lies in some window.
///
/// The host waits for this check alone. A product is queued behind it, and does nothing if it has failed.
#pragma once

#include <chrono>
#include <map>
#include <mutex>
#include <thread>

#include "gemv/sparse_kernels.hpp"
#include "reduce/gpu/common.cuh"

namespace twinkern::jobs::gemv {

constexpr int tile_threads = 256;
constexpr int entries_per_thread = 8;
constexpr int window = tile_threads * entries_per_thread;
constexpr int tile_work = window - run_length;
constexpr int not_packed = -1;

struct alignas(16) Tile {
  Index row;            ///< The first row that ends in it or after it.
  Index entry, window;  ///< Where its own entries and its window start.
  int least_column;     ///< Of its window, if the columns there span under 2^16; else `not_packed`.
  bool split;           ///< Whether its first row starts before its window.
};

template <class I>
TWINKERN_SHARED Index count_tiles(const SparsePattern<I>& pattern) {
  return ceil_div(pattern.entries + pattern.rows, tile_work);
}

/// Split rows up to this length are summed whole by an extra block. On a small matrix that costs less than a
/// second launch.
template <class I>
TWINKERN_SHARED Index longest_redone(const SparsePattern<I>& pattern) {
  return pattern.entries + pattern.rows <= 1 << 19 ? tile_threads * run_length : 0;
}

/// How a check tells the kernels after it that it has failed. Each check has a new ticket, so the words on
/// the GPU never need clearing.
struct Verdict {
  struct Record {
    unsigned long long invalid, split;  ///< The last checks that found a bad index, and a split row.
    unsigned blocks_done;
  };

  Record* record = nullptr;
  unsigned long long ticket = 0;

  __device__ __forceinline__ bool failed() const { return record != nullptr && record->invalid == ticket; }
};

/// The bits of what a check writes to the host.
enum Report : int { checked = 1, found_invalid = 2, found_split = 4 };

/// The pinned and device memory that a check reports through. It is pooled, since allocating it takes longer
/// than most products.
class IndexCheck {
 public:
  explicit IndexCheck(const gpu::Session& session) : session_(session) {
    const std::lock_guard lock(spare().mutex);
    std::vector<Channel>& channels = spare().by_device[session.device()];
    if (channels.empty()) {
      session.check(cudaHostAlloc(&channel_.report, sizeof(int), cudaHostAllocMapped));
      const cudaError_t status = cudaMalloc(&channel_.verdict.record, sizeof(Verdict::Record));
      if (status != cudaSuccess) cudaFreeHost(channel_.report);
      session.check(status);
      session.fill(channel_.verdict.record, sizeof(Verdict::Record), 0);
    } else {
      channel_ = channels.back();
      channels.pop_back();
    }
    *channel_.report = 0;
    ++channel_.verdict.ticket;
  }
  IndexCheck(const IndexCheck&) = delete;
  IndexCheck& operator=(const IndexCheck&) = delete;
  ~IndexCheck() {
    if (!passed_) {
      // What is queued must see this ticket before another check can replace it. A check that was cancelled
      // has counted only some of its blocks.
      cudaMemsetAsync(channel_.verdict.record, 0, sizeof(Verdict::Record), stream());
      cudaStreamSynchronize(stream());
    }
    const std::lock_guard lock(spare().mutex);
    spare().by_device[session_.device()].push_back(channel_);
  }

  const Verdict& verdict() const { return channel_.verdict; }
  int* report() const { return channel_.report; }

  /// Polls pinned memory, which takes a few microseconds less than an event does.
  Findings wait() {
    constexpr auto patience = std::chrono::microseconds(100);
    const auto read = [&] { return __atomic_load_n(channel_.report, __ATOMIC_ACQUIRE); };
    for (auto asked = std::chrono::steady_clock::now(); read() == 0;) {
      if (std::chrono::steady_clock::now() - asked < patience) continue;
      if (const cudaError_t status = cudaStreamQuery(stream()); status != cudaErrorNotReady)
        session_.check(status);
      std::this_thread::yield();
      asked = std::chrono::steady_clock::now();
    }
    passed_ = (read() & found_invalid) == 0;
    return {!passed_, (read() & found_split) != 0};
  }

 private:
  struct Channel {
    int* report = nullptr;
    Verdict verdict;
  };
  struct Spare {
    std::mutex mutex;
    std::map<int, std::vector<Channel>> by_device;
  };
  /// Never destroyed, since other threads may be in a call when the process ends.
  static Spare& spare() {
    static auto* const kept = new Spare;
    return *kept;
  }
  cudaStream_t stream() const { return static_cast<cudaStream_t>(session_.stream()); }

  const gpu::Session& session_;
  Channel channel_;
  bool passed_ = false;
};

constexpr int checked_rows = 8, checked_entries = 16;  ///< By a thread.

/// Writes the tiles that start in a row. Returns whether it needs the kernel for split rows.
template <class I>
__device__ __forceinline__ bool start_tiles(const SparsePattern<I>& pattern, Index row, Index first,
                                            Index last, Tile* tiles) {
  const bool is_last = row + 1 == pattern.rows;
  const Index end = (is_last ? pattern.entries : last) + row + 1;
  bool splits = false;
  Index tile = row == 0 ? 0 : ceil_div(first + row, tile_work);
#pragma unroll 1
  for (; tile * tile_work < end; ++tile) {
    const Index entry = max(min(tile * tile_work - row, last), first);
    const bool split = entry - run_length > first;
    tiles[tile] = {row, entry, split ? entry - run_length : first, not_packed, split};
    splits |= split;
  }
  if (is_last) tiles[tile] = {pattern.rows, last, last, not_packed, false};
  return splits && last - first > longest_redone(pattern);
}

/// The first blocks take rows. The others take entries, backwards, so that the product begins with what is
/// still in the L2 cache.
template <class I>
__global__ void __launch_bounds__(tile_threads)
    check_kernel(Index first_block, SparsePattern<I> pattern, Index row_blocks, Index blocks, Tile* tiles,
                 Verdict verdict, int* report) {
  gpu::follow_previous();
  const Index block = first_block + blockIdx.x;
  bool invalid = false, splits = false;
  if (block < row_blocks) {
    const Index top = block * tile_threads * checked_rows + gpu::thread_index();
    I first[checked_rows], last[checked_rows];
#pragma unroll
    for (int k = 0; k < checked_rows; ++k) {
      const I* start = pattern.starts + min(top + k * tile_threads, pattern.rows - 1);
      first[k] = start[0], last[k] = start[1];
    }
    unsigned with_tiles = 0;
#pragma unroll
    for (int k = 0; k < checked_rows; ++k) {
      const Index row = top + k * tile_threads;
      invalid |= !pattern.is_range(first[k], last[k]);
      const auto tile = (static_cast<std::uint64_t>(first[k]) + row + tile_work - 1) / tile_work;
      const bool crosses = tile * tile_work <= static_cast<std::uint64_t>(last[k]) + row;
      with_tiles |= row < pattern.rows && (crosses || row == 0 || row + 1 == pattern.rows) ? 1U << k : 0;
    }
    for (; with_tiles != 0 && !invalid; with_tiles &= with_tiles - 1) {
      const Index row = top + (__ffs(static_cast<int>(with_tiles)) - 1) * tile_threads;
      splits |= start_tiles(pattern, row, pattern.starts[row], pattern.starts[row + 1], tiles);
    }
  } else {
    const Index top = (blocks - 1 - block) * tile_threads * checked_entries + gpu::thread_index();
    I columns[checked_entries];
#pragma unroll
    for (int k = 0; k < checked_entries; ++k)
      columns[k] = pattern.indices[min(top + k * tile_threads, pattern.entries - 1)];
#pragma unroll
    for (int k = 0; k < checked_entries; ++k) {
      const Index entry = min(top + k * tile_threads, pattern.entries - 1);
      if (!pattern.is_column(columns[k]))
        invalid |= entry >= pattern.starts[0] && entry < pattern.starts[pattern.rows];
    }
  }
  const volatile Verdict::Record* record = verdict.record;
  if (invalid) verdict.record->invalid = verdict.ticket;
  if (splits && record->split != verdict.ticket) verdict.record->split = verdict.ticket;
  __syncthreads();
  if (gpu::thread_index() != 0) return;
  __threadfence();
  const auto last = static_cast<unsigned>(blocks - 1);
  if (atomicInc(&verdict.record->blocks_done, last) != last) return;
  __threadfence();
  *static_cast<volatile int*>(report) = checked | (record->invalid == verdict.ticket ? found_invalid : 0) |
                                        (record->split == verdict.ticket ? found_split : 0);
}

/// A warp to a tile.
static __global__ void __launch_bounds__(gpu::warp_size)
    pack_kernel(Index first_block, const int* indices, Tile* tiles, std::uint16_t* low_bits,
                int* any_packed) {
  Tile* tile = tiles + first_block + blockIdx.x;
  int least = INT_MAX, greatest = 0;
  for (Index entry = tile->window + gpu::lane_index(); entry < tile[1].entry; entry += gpu::warp_size) {
    const int column = indices[entry];
    least = min(least, column), greatest = max(greatest, column);
    if (entry >= tile->entry) low_bits[entry] = static_cast<std::uint16_t>(column);
  }
  for (int mask = 1; mask < gpu::warp_size; mask *= 2)
    least = min(least, gpu::shuffle_xor(least, mask)),
    greatest = max(greatest, gpu::shuffle_xor(greatest, mask));
  if (gpu::lane_index() != 0 || greatest < least || greatest - least > UINT16_MAX) return;
  tile->least_column = least;
  raise_flag(any_packed);
}

}  // namespace twinkern::jobs::gemv

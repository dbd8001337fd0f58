/// Sorts bodies along all three axes at once, by a stable radix sort from the lowest byte up.
///
/// A third of the blocks work on each axis, and each has a stretch of it. The grid meets twice for each byte:
/// when the blocks have counted their digits, and when they have moved their entries. One launch takes 65,536
/// bodies through all that, where three of CUB's sorts are 39 launches.
#pragma once

#include "exec/executor.hpp"
#include "nbody/gpu/whole_grid.cuh"
#include "nbody/tree/shape.hpp"

namespace twinkern::jobs::nbody::axis_sort {

using namespace gpu;

constexpr int threads = 1024, warps = threads / warp_size;
constexpr int digits = 256;
constexpr int most_blocks = 255;

template <class T>
struct alignas(2 * sizeof(T)) Entry {
  SortKey<T> key;
  int number;
};

template <class T>
struct Sort {
  const Body<T>* bodies;
  int count;
  Entry<T>* entries;  ///< Two copies for each axis.
  int* sorted;        ///< For each axis, the bodies' numbers.
  int* counts;        ///< For each block and digit.

  __device__ __forceinline__ Entry<T>* copy(int axis, int byte) const {
    return entries + Index{2 * axis + byte % 2} * count;
  }
  __device__ __forceinline__ Entry<T> entry(int axis, int byte, int place) const {
    return byte == 0 ? Entry<T>{sort_key((&bodies[place].x)[axis]), place} : copy(axis, byte)[place];
  }
};

/// The lanes that have the same digit as this one, among `lanes`.
__device__ __forceinline__ unsigned lanes_alike(int digit, unsigned lanes) {
#pragma unroll
  for (int bit = 1; bit < digits; bit *= 2) {
    const unsigned having = __ballot_sync(whole_warp, (digit & bit) != 0);
    lanes &= (digit & bit) != 0 ? having : ~having;
  }
  return lanes;
}

/// The first threads have a count for a digit each. All threads call this.
__device__ __forceinline__ int sum_of_lower_digits(int count) {
  __shared__ int of_warps[digits / warp_size];
  int total = 0;
  int sum = 0;
  if (thread_index() < digits) sum = sum_before(count, total);
  if (thread_index() < digits && lane_index() == 0) of_warps[warp_index()] = total;
  __syncthreads();
#pragma unroll
  for (int warp = 0; warp < digits / warp_size; ++warp) sum += warp < warp_index() ? of_warps[warp] : 0;
  return sum;
}

/// Where the block's first entry of the thread's digit goes. `counts` are those of the blocks of its axis.
__device__ __forceinline__ int find_start(const int* counts, int block, int blocks) {
  __shared__ int2 parts[threads];
  const int digit = thread_index() % digits;
  int2 part{};
#pragma unroll 12
  for (int other = thread_index() / digits; other < blocks; other += threads / digits) {
    const int count = counts[other * digits + digit];
    part = {part.x + count, part.y + (other < block ? count : 0)};
  }
  parts[thread_index()] = part;
  __syncthreads();
  int total = 0;
  int before = 0;
#pragma unroll
  for (int i = 0; i < threads; i += digits) {
    total += parts[i + digit].x;
    before += parts[i + digit].y;
  }
  return before + sum_of_lower_digits(total);
}

template <class T>
__global__ void __launch_bounds__(threads)
    sort_kernel(Index /*first_block*/, int first_byte, int last_byte, const __grid_constant__ Sort<T> sort) {
  constexpr int most_rows = 16 / sizeof(T);
  __shared__ int starts[digits];
  __shared__ int in_tile[digits];
  // The counts of each warp, and then the tile in order.
  __shared__ __align__(16) int of_warps[warps][digits];
  auto* staged = reinterpret_cast<Entry<T>*>(of_warps);
  static_assert(sizeof(of_warps) == most_rows * threads * sizeof(Entry<T>));
  const int blocks = static_cast<int>(gridDim.x) / 3;
  const int axis = min(static_cast<int>(blockIdx.x) / blocks, 2);
  const int block = static_cast<int>(blockIdx.x) - axis * blocks;
  const int stretch = (sort.count + blocks - 1) / blocks;
  const int end = min(block * stretch + stretch, sort.count);
  const int rows = min((stretch + threads - 1) / threads, most_rows);
  for (int byte = first_byte; byte < last_byte; ++byte) {
    const auto digit_of = [&](const Entry<T>& entry) {
      return static_cast<int>(entry.key >> 8 * byte) & 255;
    };
    if (thread_index() < digits) starts[thread_index()] = 0;
    __syncthreads();
#pragma unroll 8
    for (int place = block * stretch + thread_index(); place < end; place += threads)
      atomicAdd(&starts[digit_of(sort.entry(axis, byte, place))], 1);
    __syncthreads();
    if (thread_index() < digits) sort.counts[blockIdx.x * digits + thread_index()] = starts[thread_index()];
    sync_grid();

    int start = find_start(sort.counts + axis * blocks * digits, block, blocks);
    // A warp takes some rows of a tile, and ranks each entry among its own of the same digit. The tile is put
    // in order before it is written, since the cache takes long over parts of sectors.
    for (int tile = block * stretch; tile < end; tile += rows * threads) {
      const int first = tile + warp_index() * rows * warp_size + lane_index();
      const auto exists = [&](int row) { return row < rows && first + row * warp_size < end; };
      Entry<T> entries[most_rows] = {};
      int ranks[most_rows] = {};
#pragma unroll
      for (int row = 0; row < most_rows; ++row) {
        if (exists(row)) entries[row] = sort.entry(axis, byte, first + row * warp_size);
      }
      int* seen = of_warps[warp_index()];
      __syncthreads();
      for (int digit = lane_index(); digit < digits; digit += warp_size) seen[digit] = 0;
#pragma unroll
      for (int row = 0; row < most_rows; ++row) {
        if (row >= rows) break;
        const int digit = digit_of(entries[row]);
        const unsigned alike = lanes_alike(digit, __ballot_sync(whole_warp, exists(row)));
        __syncwarp();
        ranks[row] = seen[digit] + __popc(alike & ((1U << lane_index()) - 1));
        __syncwarp();
        if (alike >> lane_index() == 1) seen[digit] = ranks[row] + 1;
      }
      __syncthreads();
      int total = 0;
      if (thread_index() < digits) {
#pragma unroll 16
        for (auto& of_warp : of_warps) {
          const int count = of_warp[thread_index()];
          of_warp[thread_index()] = total;
          total += count;
        }
      }
      const int lower = sum_of_lower_digits(total);
      if (thread_index() < digits) {
        in_tile[thread_index()] = lower;
        starts[thread_index()] = start - lower;
      }
      start += total;
      __syncthreads();
#pragma unroll
      for (int row = 0; row < most_rows; ++row)
        ranks[row] += seen[digit_of(entries[row])] + in_tile[digit_of(entries[row])];
      __syncthreads();
#pragma unroll
      for (int row = 0; row < most_rows; ++row) {
        if (exists(row)) staged[ranks[row]] = entries[row];
      }
      __syncthreads();
      for (int i = thread_index(); i < min(rows * threads, end - tile); i += threads) {
        const Entry<T> entry = staged[i];
        const int place = starts[digit_of(entry)] + i;
        if (byte + 1 < static_cast<int>(sizeof(T))) {
          sort.copy(axis, byte + 1)[place] = entry;
        } else {
          sort.sorted[Index{axis} * sort.count + place] = entry.number;
        }
      }
    }
    sync_grid();
  }
}

/// `entries` is room for six times the points. `sorted` receives their numbers in order, for each axis.
template <class T>
void sort(Executor& executor, const Points<T>& points, Entry<T>* entries, int* sorted) {
  const auto counts = executor.scratch<int>(most_blocks * digits);
  const Rounds bytes{sizeof(T), 12.0 * sizeof(Entry<T>) * static_cast<double>(points.count)};
  launch_rounds(executor.gpu(), sort_kernel<T>, min<Index>(3 * ceil_div(points.count, threads), most_blocks),
                threads, bytes,
                Sort<T>{points.bodies, static_cast<int>(points.count), entries, sorted, counts.get()});
}

}  // namespace twinkern::jobs::nbody::axis_sort

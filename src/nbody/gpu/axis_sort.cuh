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

/// Sets where the block's first entry of each digit goes. `counts` are those of the blocks of its axis.
__device__ __forceinline__ void find_starts(const int* counts, int block, int blocks, int (&starts)[digits]) {
  __shared__ int totals[digits];
  const int digit = thread_index() % digits;
  if (thread_index() < digits) totals[digit] = starts[digit] = 0;
  int before = 0;
  int total = 0;
#pragma unroll 12
  for (int other = thread_index() / digits; other < blocks; other += threads / digits) {
    const int count = counts[other * digits + digit];
    total += count;
    before += other < block ? count : 0;
  }
  __syncthreads();
  atomicAdd(&totals[digit], total);
  atomicAdd(&starts[digit], before);
  __syncthreads();
  if (warp_index() != 0) return;
  int lower = 0;
#pragma unroll
  for (int own = lane_index(); own < digits; own += warp_size) {
    int of_warp = 0;
    starts[own] += lower + sum_before(totals[own], of_warp);
    lower += of_warp;
  }
}

template <class T>
__global__ void __launch_bounds__(threads)
    sort_kernel(int first_byte, int last_byte, const __grid_constant__ Sort<T> sort) {
  constexpr int most_rows = 32 / sizeof(T);
  __shared__ int starts[digits];
  __shared__ int of_warps[warps][digits];
  const int blocks = static_cast<int>(gridDim.x) / 3;
  const int axis = min(static_cast<int>(blockIdx.x) / blocks, 2);
  const int block = static_cast<int>(blockIdx.x) - axis * blocks;
  const int stretch = (sort.count + blocks - 1) / blocks;
  const int end = min(block * stretch + stretch, sort.count);
  const int rows = min((stretch + threads - 1) / threads, most_rows);
  for (int byte = first_byte; byte < last_byte; ++byte) {
    const auto digit_of = [&](const Entry<T>& entry) { return static_cast<int>(entry.key >> 8 * byte) & 255; };
    if (thread_index() < digits) starts[thread_index()] = 0;
    __syncthreads();
#pragma unroll 8
    for (int place = block * stretch + thread_index(); place < end; place += threads)
      atomicAdd(&starts[digit_of(sort.entry(axis, byte, place))], 1);
    __syncthreads();
    if (thread_index() < digits) sort.counts[blockIdx.x * digits + thread_index()] = starts[thread_index()];
    sync_grid();

    find_starts(sort.counts + axis * blocks * digits, block, blocks, starts);
    // A warp takes some rows of a tile, and ranks each entry among its own of the same digit.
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
      __syncwarp();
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
      if (thread_index() < digits) {
        int start = starts[thread_index()];
#pragma unroll 8
        for (auto& of_warp : of_warps) {
          const int count = of_warp[thread_index()];
          of_warp[thread_index()] = start;
          start += count;
        }
        starts[thread_index()] = start;
      }
      __syncthreads();
#pragma unroll
      for (int row = 0; row < most_rows; ++row) {
        if (!exists(row)) continue;
        const int place = seen[digit_of(entries[row])] + ranks[row];
        if (byte + 1 < static_cast<int>(sizeof(T))) {
          sort.copy(axis, byte + 1)[place] = entries[row];
        } else {
          sort.sorted[Index{axis} * sort.count + place] = entries[row].number;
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
                threads, bytes, Sort<T>{points.bodies, static_cast<int>(points.count), entries, sorted, counts.get()});
}

}  // namespace twinkern::jobs::nbody::axis_sort

/// Dense products of the shapes where the general kernels of reduce/gpu fall short of memory bandwidth. All
/// follow reduce/ordered_sum.hpp.
#include "gemv/kernels.hpp"
#include "reduce/gpu/common.cuh"
#include "reduce/gpu/tile_walk.cuh"

namespace twinkern::jobs::gemv {
namespace {

using namespace gpu;
using products::Product;

constexpr int threads = 128;

template <class T>
using Loaded = std::conditional_t<sizeof(T) < 4, Alone<T>, T>;

/// The sums of several rows.
template <class T, int Count>
struct Sums {
  Unpacked<T> at[Count];
};

/// The tree over `Count` strands from `first` on, as far as `end`. `leaf(strand)` sums `Unit` of them.
template <int Count, int Unit, class Leaf>
__device__ __forceinline__ auto sum_strands(int first, int end, const Leaf& leaf) {
  if constexpr (Count == Unit) {
    return leaf(first);
  } else {
    decltype(leaf(first)) sums{};
#pragma unroll 1
    for (int half = first; half < min(first + Count, end); half += Count / 2) {
      const auto of_half = sum_strands<Count / 2, Unit>(half, end, leaf);
#pragma unroll
      for (unsigned r = 0; r < sizeof(sums) / sizeof(sums.at[0]); ++r)
        sums.at[r] = sums.at[r] + of_half.at[r];
    }
    return sums;
  }
}

template <class T>
constexpr int thread_rows = sizeof(T) < 4 ? 4 : 16 / sizeof(T);

/// A block's rows are `height` of each of `outers` matrices.
struct RowTile {
  SmallDivisor height;
  int outers;
  Index blocks_per_outer;
};

/// A thread takes whole rows of up to 128 elements. Its neighbours' loads coalesce with its own if the rows
/// lie side by side, and share its cache lines if they are very short.
template <class T, int Unit>
__global__ void __launch_bounds__(threads, Unit == 4       ? 8
                                           : sizeof(T) > 4 ? 6
                                                           : 5)
    thread_rows_kernel(Index first_block, Product<T> op, RowSet rows, RowTile tile) {
  constexpr int count = thread_rows<T>;
  const Division block = divide(first_block + blockIdx.x, tile.blocks_per_outer);
  const RowPosition corner{block.quotient * tile.outers, block.remainder * tile.height.value};
  const int live = static_cast<int>(min<Index>(rows.outer - corner.outer, tile.outers) *
                                    min<Index>(rows.inner - corner.inner, tile.height.value));
  const int length = static_cast<int>(rows.length);
  op.data += op.strides.offset(corner.outer, corner.inner);
  op.x += corner.outer * op.x_outer;
  unsigned outer[count], inner[count];
#pragma unroll
  for (int r = 0; r < count; ++r) {
    const int number = min(r * threads + thread_index(), live - 1);
    outer[r] = tile.height.quotient(number);
    inner[r] = number - outer[r] * tile.height.value;
  }
  const auto sum_unit = [&](int first) {
    const auto weight = [&](int r, int k) {
      return first + k < length ? op.weights(outer[r], first)[k] : T{};
    };
    // Units of 8 have too few registers to preload their weights, so they only prefetch them.
    Loaded<T> values[count][Unit] = {}, weights[count][Unit] = {};
#pragma unroll
    for (int r = 0; r < count; ++r) {
      const T* from = op.data + op.strides.offset(outer[r], inner[r]) + first * op.strides.step;
      if (Unit > 4 && op.x_outer != 0)
        asm volatile("prefetch.global.L1 [%0];" ::"l"(op.weights(outer[r], first)));
#pragma unroll
      for (int k = 0; k < Unit; ++k, from += op.strides.step) {
        if (first + k < length) values[r][k] = *from;
        if (first + k < length && Unit == 4) weights[r][k] = op.weights(outer[r], first)[k];
      }
    }
    if (Unit > 4) __syncwarp();
    Sums<T, count> sums;
#pragma unroll
    for (int r = 0; r < count; ++r) {
      Unpacked<T> strands[Unit];
#pragma unroll
      for (int k = 0; k < Unit; ++k)
        strands[k] = op.add({}, values[r][k], {}, Unit == 4 ? T(weights[r][k]) : weight(r, k));
      sums.at[r] = sum_registers(op, strands);
    }
    return sums;
  };
  follow_previous();
  constexpr int strands = Unit == 4 ? Unit : strands_per_chunk;
  const auto sums = sum_strands<strands, Unit>(0, length, sum_unit);
  op.results += op.result_strides.offset(corner.outer, corner.inner);
  if (op.y != nullptr) op.y += op.y_strides.offset(corner.outer, corner.inner);
#pragma unroll
  for (int r = 0; r < count; ++r) {
    if (r * threads + thread_index() < live) op.finish(outer[r], inner[r], {}, sums.at[r]);
  }
}

constexpr int column_warps = 8;

/// Long rows that lie side by side. A lane takes 16 bytes' worth of rows, and each warp of a block a part of
/// a segment of their strands.
template <class T>
__global__ void __launch_bounds__(column_warps* warp_size, 3)
    columns_kernel(Index first_block, Product<T> op, RowSet rows, int warp_strands,
                   Segments<Product<T>> segments) {
  constexpr int count = thread_rows<T>, height = count * warp_size;
  __shared__ Unpacked<T> exchange[column_warps][height];
  const Division block = divide(first_block + blockIdx.x, ceil_div(rows.inner, height));
  const Division line = divide(block.quotient, segments.count);
  const Index tile = block.remainder, outer = line.quotient, segment = line.remainder;
  const Index strand = (segment * column_warps + warp_index()) * warp_strands;
  const Index first = strand / strands_per_chunk * chunk_length + strand % strands_per_chunk;
  const int left = static_cast<int>(min<Index>(rows.length - first, chunk_length));
  const Index top = tile * height + lane_index();
  const T* corner = op.data + op.strides.offset(outer, 0) + top + first * op.strides.step;
  const auto sum_strand = [&](int number) {
    Loaded<T> values[strand_length][count] = {};
    const T* from = corner + number * op.strides.step;
#pragma unroll
    for (int j = 0; j < strand_length; ++j, from += strands_per_chunk * op.strides.step) {
#pragma unroll
      for (int r = 0; r < count; ++r) {
        if (number + j * strands_per_chunk < left && top + r * warp_size < rows.inner)
          values[j][r] = from[r * warp_size];
      }
    }
    __syncwarp();  // Or the compiler waits for the first loads before it issues the last.
    Sums<T, count> sums{};
#pragma unroll
    for (int j = 0; j < strand_length; ++j) {
      const int i = number + j * strands_per_chunk;
      const T weight = i < left ? op.weights(outer, first)[i] : T{};
#pragma unroll
      for (int r = 0; r < count; ++r) sums.at[r] = op.add(sums.at[r], values[j][r], {}, weight);
    }
    return sums;
  };
  follow_previous();
  const auto sums = sum_strands<strands_per_chunk / column_warps, 1>(0, min(left, warp_strands), sum_strand);
#pragma unroll
  for (int r = 0; r < count; ++r) exchange[warp_index()][r * warp_size + lane_index()] = sums.at[r];
  __syncthreads();
  const Index row = tile * height + thread_index();
  if (thread_index() >= height || row >= rows.inner) return;
  Unpacked<T> parts[column_warps];
#pragma unroll
  for (int warp = 0; warp < column_warps; ++warp) parts[warp] = exchange[warp][thread_index()];
  const Unpacked<T> sum = sum_registers(op, parts);
  if (segments.phase == Phase::partial) {
    segments.partials[(outer * rows.inner + row) * segments.count + segment] = sum;
  } else {
    op.finish(outer, row, {}, sum);
  }
}

constexpr int group_rows = 4;

/// A group of 8, 16 or 32 lanes takes four rows of up to a chunk, with any alignment and step. A lane has
/// four strands of each, which lie the group's width apart.
template <class T>
__global__ void __launch_bounds__(threads, sizeof(T) <= 4   ? 8
                                           : sizeof(T) == 8 ? 4
                                                            : 3)
    group_rows_kernel(Index first_block, Product<T> op, RowSet rows, int width_log2, Index groups_per_outer) {
  const int width = 1 << width_log2, member = lane_index() & (width - 1);
  const Index number = (first_block + blockIdx.x) * (threads >> width_log2) + (thread_index() >> width_log2);
  const Division place = divide(min(number, groups_per_outer * rows.outer - 1), groups_per_outer);
  // The last group of a matrix moves up to be full, and leaves the rows before its own unfinished.
  const Index outer = place.quotient, own = place.remainder * group_rows,
              top = min(own, rows.inner - group_rows);
  const T* corner = op.data + op.strides.offset(outer, top) + member * op.strides.step;
  const T* x = op.weights(outer, member);
  Unpacked<T> strands[2][2 * group_rows] = {};
  follow_previous();
#pragma unroll 1
  for (int first = 0; first < rows.length; first += strands_per_chunk) {
    Loaded<T> values[group_rows][4] = {}, weights[4] = {};
#pragma unroll
    for (int k = 0; k < 4; ++k, corner = stepped(corner, op.strides.step << width_log2), x += width) {
      if (first + member + k * width >= static_cast<int>(rows.length)) continue;
      weights[k] = *x;
#pragma unroll
      for (int r = 0; r < group_rows; ++r) values[r][k] = corner[r * op.strides.inner];
    }
    __syncwarp();  // Or the compiler waits for the first loads before it issues the last.
#pragma unroll
    for (int i = 0; i < 4 * group_rows; ++i)
      strands[i / 8][i % 8] = op.add(strands[i / 8][i % 8], values[i / 4][i % 4], {}, weights[i % 4]);
  }
  // Eight lanes trade until each has one of the four trees of each of two rows.
  const auto sum_pair = [&](const Unpacked<T>(&of)[8]) {
    const auto four = [&](int i) {
      return trade(op, trade(op, of[i], of[i + 1], 1), trade(op, of[i + 2], of[i + 3], 1), 2);
    };
    return sum_lanes(op, trade(op, four(0), four(4), 4), width, 8);
  };
  const Unpacked<T> sum = sum_lanes(op, trade(op, sum_pair(strands[0]), sum_pair(strands[1]), 1), 4, 2);
  const int row = member % 2 * 2 + member / 4;
  if ((member & ~5) == 0 && top + row >= own && number < groups_per_outer * rows.outer)
    op.finish(outer, top + row, {}, sum);
}

constexpr int eight = 8;  ///< 16-bit elements in a load.
constexpr int chunk_lanes = strands_per_chunk / eight;

/// A warp takes a row of up to 32 chunks, two chunks at a time. Absent elements and weights are zero.
template <class T>
__global__ void __launch_bounds__(threads, 8) halves_kernel(Index first_block, Product<T> op, RowSet rows) {
  struct Eight {
    T at[eight];
  };
  const Index number = (first_block + blockIdx.x) * (threads / warp_size) + warp_index();
  const RowPosition row = locate(min(number, rows.count() - 1), rows.inner);
  const int first = lane_index() / chunk_lanes * chunk_length + lane_index() % chunk_lanes * eight;
  const auto* from =
      reinterpret_cast<const uint4*>(op.data + op.strides.offset(row.outer, row.inner) + first);
  const auto* weights = reinterpret_cast<const uint4*>(op.weights(row.outer, first));
  const int length = static_cast<int>(rows.length),
            pairs = static_cast<int>(ceil_div(length, 2 * chunk_length));
  follow_previous();
  // Worth 6% on rows of 4,096, but costs 3% on longer ones (H200).
  if (pairs == 2 && lane_index() == 0)
    prefetch(reinterpret_cast<const T*>(from) + 2 * chunk_length, length - 2 * chunk_length);
  float kept = 0;
#pragma unroll 1
  for (int pair = 0; pair < pairs;
       ++pair, from += 2 * chunk_length / eight, weights += 2 * chunk_length / eight) {
    const int remaining = length - first - pair * 2 * chunk_length;
    uint4 values[strand_length] = {};
#pragma unroll
    for (int j = 0; j < strand_length; ++j) {
      if (j * strands_per_chunk < remaining) values[j] = __ldcs(from + j * chunk_lanes);
    }
    // Or the compiler waits for the first loads before it issues the last.
    __syncwarp();
    float strands[eight] = {};
#pragma unroll
    for (int j = 0; j < strand_length; ++j) {
      const uint4 words = j * strands_per_chunk < remaining ? weights[j * chunk_lanes] : uint4{};
#pragma unroll
      for (int k = 0; k < eight; ++k)
        strands[k] = op.add(strands[k], bit_cast<Eight>(values[j]).at[k], {}, bit_cast<Eight>(words).at[k]);
    }
    const float sum = sum_lanes(op, sum_registers(op, strands), warp_size);
    if (lane_index() == pair) kept = sum;
  }
  kept = sum_lanes(op, kept, pairs);
  if (lane_index() == 0 && number < rows.count()) op.finish(row.outer, row.inner, {}, kept);
}

template <class T, class Kernel, class... Arguments>
void run(Executor& executor, Kernel kernel, Index blocks, int block_threads, Index block_elements,
         const Product<T>& op, const Arguments&... arguments) {
  const BlockCost cost = reduction_cost<Product<T>>(executor.gpu().properties(), block_elements);
  launch(executor.gpu(), kernel, {.blocks = blocks, .threads = block_threads, .cost = cost, .early = true},
         op, arguments...);
}

template <class T>
void multiply_by_threads(Executor& executor, const RowSet& rows, const Product<T>& op) {
  constexpr Index block_rows = threads * thread_rows<T>;
  const Index height = min(rows.inner, block_rows);
  const RowTile tile{height, static_cast<int>(block_rows / height), ceil_div(rows.inner, height)};
  run(executor, rows.length <= 4 ? thread_rows_kernel<T, 4> : thread_rows_kernel<T, 8>,
      tile.blocks_per_outer * ceil_div(rows.outer, tile.outers), threads, block_rows * (rows.length + 4), op,
      rows, tile);
}

template <class T>
void multiply_by_groups(Executor& executor, const RowSet& rows, const Product<T>& op) {
  const int width_log2 = rows.length <= 32 ? 3 : rows.length <= 64 ? 4 : 5, groups = threads >> width_log2;
  const Index per_outer = ceil_div(rows.inner, group_rows);
  run(executor, group_rows_kernel<T>, ceil_div(per_outer * rows.outer, groups), threads,
      groups * group_rows * (rows.length + 32), op, rows, width_log2, per_outer);
}

template <class T>
void multiply_by_columns(Executor& executor, const RowSet& rows, const Product<T>& op) {
  constexpr Index height = thread_rows<T> * warp_size;
  const Index tiles = ceil_div(rows.inner, height) * rows.outer, chunks = ceil_div(rows.length, chunk_length);
  // Chunks are cut into as few segments as leave many blocks.
  const Index parts = min<Index>(
      power_of_two_above(ceil_div(12 * executor.gpu().properties().multiprocessors, tiles * chunks)), 8);
  const auto sum = [&](const Segments<Product<T>>& segments) {
    run(executor, columns_kernel<T>, tiles * segments.count, column_warps * warp_size,
        height * chunk_length / parts, op, rows, static_cast<int>(strands_per_chunk / column_warps / parts),
        segments);
  };
  if (chunks * parts == 1) return sum({});
  sum_in_segments(executor, rows, op, chunks * parts, sum, nullptr);
}

/// Whether every row starts at a multiple of so many elements.
template <class T>
bool is_aligned(const T* data, Index strides, int elements) {
  return reinterpret_cast<std::uintptr_t>(data) % (elements * sizeof(T)) == 0 && strides % elements == 0;
}

}  // namespace

template <class T>
bool multiply_directly_on_gpu(Executor& executor, const RowSet& rows, const Product<T>& op) {
  if (rows.relay != Relay::none || rows.count() == 0) return false;
  const Index length = rows.length, size = sizeof(T);
  const Index per_multiprocessor = rows.count() / executor.gpu().properties().multiprocessors;
  const RowStrides& strides = op.strides;

  if (strides.inner == 1 && strides.step != 1 && rows.inner >= warp_size && length > 4) {
    // The general kernels do well where they load four aligned elements at a time, except at the sizes where
    // they narrow their tiles to save a launch.
    const Index bytes = rows.count() * length * size;
    if (size <= 4 && is_aligned(op.data, rows.inner | strides.step | strides.outer, 4) &&
        (length < 4 * chunk_length || bytes <= 1 << 26 || bytes > 1 << 27))
      return false;
    if (length <= strands_per_chunk) {
      if (per_multiprocessor < (length - 8) * 32) return false;
      multiply_by_threads(executor, rows, op);
    } else {
      if (rows.inner < thread_rows<T> * warp_size || bytes < 1 << 24) return false;
      multiply_by_columns(executor, rows, op);
    }
    return true;
  }

  const Index starts = length | strides.inner | strides.outer;
  if constexpr (sizeof(T) == 2) {
    if (length > chunk_length && length <= 32 * chunk_length && per_multiprocessor * 512 >= length &&
        strides.step == 1 && is_aligned(op.data, starts, eight) && is_aligned(op.x, op.x_outer, eight)) {
      constexpr int warps = threads / warp_size;
      run(executor, halves_kernel<T>, ceil_div(rows.count(), warps), threads, warps * length, op, rows);
      return true;
    }
  }
  // The general kernel for short aligned rows needs many of them in each matrix.
  const bool packed =
      size <= 4 && strides.step == 1 && is_aligned(op.data, starts, 4) &&
      (length > strands_per_chunk || rows.outer == 1 || rows.inner * length >= 4 * chunk_length);
  // Rows of 16 elements would put the loads of neighbouring threads in the same banks of the cache.
  if (length <= 8 || (!packed && length < 32 && length != 16 && length * size < 80)) {
    multiply_by_threads(executor, rows, op);
    return true;
  }
  // Wide elements are staged quickly enough, unless they fill the lanes.
  const bool fills = length > (size <= 4 ? 16 : 24) && (size <= 4 || length > strands_per_chunk ||
                                                        8 * length >= 7 * power_of_two_above(length));
  if (packed || !fills || length > chunk_length || std::abs(strides.inner) < std::abs(strides.step) ||
      rows.inner < group_rows || per_multiprocessor < 64)
    return false;
  multiply_by_groups(executor, rows, op);
  return true;
}

template bool multiply_directly_on_gpu(Executor&, const RowSet&, const Product<Float16>&);
template bool multiply_directly_on_gpu(Executor&, const RowSet&, const Product<BFloat16>&);
template bool multiply_directly_on_gpu(Executor&, const RowSet&, const Product<float>&);
template bool multiply_directly_on_gpu(Executor&, const RowSet&, const Product<double>&);
template bool multiply_directly_on_gpu(Executor&, const RowSet&, const Product<Complex<float>>&);
template bool multiply_directly_on_gpu(Executor&, const RowSet&, const Product<Complex<double>>&);

}  // namespace twinkern::jobs::gemv

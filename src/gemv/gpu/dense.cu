/// Dense products that the general kernels of reduce/gpu leave short of the memory's speed. All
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
      for (unsigned r = 0; r < sizeof(sums) / sizeof(sums.at[0]); ++r) sums.at[r] = sums.at[r] + of_half.at[r];
    }
    return sums;
  }
}

template <class T>
constexpr int thread_rows = sizeof(T) > 8 ? 2 : 4;

/// A block's rows are `height` of each of `outers` matrices.
struct RowTile {
  SmallDivisor height;
  int outers;
  Index blocks_per_outer;
};

/// A thread takes whole rows of up to 128 elements. Its neighbours' loads coalesce with its own if the rows lie
/// side by side, and share its cache lines if they are very short.
template <class T, int Unit>
__global__ void __launch_bounds__(threads, sizeof(T) > 4 ? 5 : Unit == 4 ? 8 : 10)
    thread_rows_kernel(Index first_block, Product<T> op, RowSet rows, RowTile tile) {
  constexpr int count = thread_rows<T> * 4 / Unit;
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
    Loaded<T> values[count][Unit] = {}, weights[count][Unit] = {};
#pragma unroll
    for (int r = 0; r < count; ++r) {
      const T* from = op.data + op.strides.offset(outer[r], inner[r]) + first * op.strides.step;
#pragma unroll
      for (int k = 0; k < Unit; ++k, from += op.strides.step) {
        if (first + k < length) values[r][k] = *from, weights[r][k] = op.weights(outer[r], first)[k];
      }
    }
    Sums<T, count> sums;
#pragma unroll
    for (int r = 0; r < count; ++r) {
      Unpacked<T> strands[Unit];
#pragma unroll
      for (int k = 0; k < Unit; ++k) strands[k] = op.add({}, values[r][k], {}, weights[r][k]);
      sums.at[r] = sum_registers(op, strands);
    }
    return sums;
  };
  follow_previous();
  const auto sums = sum_strands<Unit == 4 ? Unit : strands_per_chunk, Unit>(0, length, sum_unit);
  op.results += op.result_strides.offset(corner.outer, corner.inner);
  if (op.y != nullptr) op.y += op.y_strides.offset(corner.outer, corner.inner);
#pragma unroll
  for (int r = 0; r < count; ++r) {
    if (r * threads + thread_index() < live) op.finish(outer[r], inner[r], {}, sums.at[r]);
  }
}

constexpr int column_warps = 8;
template <class T>
constexpr int lane_rows = sizeof(T) < 4 ? 4 : 16 / sizeof(T);

/// Long rows that lie side by side. A lane takes 16 bytes' worth of rows, and each warp of a block a part of
/// a segment of their strands.
template <class T>
__global__ void __launch_bounds__(column_warps* warp_size, 3)
    columns_kernel(Index first_block, Product<T> op, RowSet rows, int warp_strands, Segments<Product<T>> segments) {
  constexpr int count = lane_rows<T>, height = count * warp_size;
  __shared__ Unpacked<T> exchange[column_warps][height];
  const auto [line, tile] = divide(first_block + blockIdx.x, ceil_div(rows.inner, height));
  const auto [outer, segment] = divide(line, segments.count);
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
        if (number + j * strands_per_chunk < left && top + r * warp_size < rows.inner) values[j][r] = from[r * warp_size];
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

constexpr int warp_rows = 4;

/// A warp takes four rows of up to a chunk, with any alignment and step.
template <class T>
__global__ void __launch_bounds__(threads, sizeof(T) <= 4 ? 8 : sizeof(T) == 8 ? 5 : 3) warp_rows_kernel(Index first_block, Product<T> op, RowSet rows) {
  const auto [outer, group] =
      divide((first_block + blockIdx.x) * (threads / warp_size) + warp_index(), ceil_div(rows.inner, warp_rows));
  const Index top = group * warp_rows;
  const int count = outer < rows.outer ? static_cast<int>(min<Index>(rows.inner - top, warp_rows)) : 0;
  const int length = count > 0 ? static_cast<int>(rows.length) : 0;
  const T* corner = op.data + op.strides.offset(outer, top);
  Unpacked<T> strands[4 * warp_rows] = {};
  follow_previous();
#pragma unroll 1
  for (int first = lane_index(); first < length + lane_index(); first += strands_per_chunk) {
    Loaded<T> values[warp_rows][4] = {}, weights[4] = {};
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      const int i = first + k * warp_size;
      const T* from = corner + i * op.strides.step;
      if (i < length) weights[k] = *op.weights(outer, i);
#pragma unroll
      for (int r = 0; r < warp_rows; ++r, from += op.strides.inner) {
        if (i < length && r < count) values[r][k] = *from;
      }
    }
    __syncwarp();  // Or the compiler waits for the first loads before it issues the last.
#pragma unroll
    for (int i = 0; i < 4 * warp_rows; ++i) strands[i] = op.add(strands[i], values[i / 4][i % 4], {}, weights[i % 4]);
  }
  const Unpacked<T> sum = sum_lanes(op, sum_trees(op, strands), 4);
  if (lane_index() % 4 == 0 && lane_index() / 4 < count) op.finish(outer, top + lane_index() / 4, {}, sum);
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
  const auto* from = reinterpret_cast<const uint4*>(op.data + op.strides.offset(row.outer, row.inner) + first);
  const auto* weights = reinterpret_cast<const uint4*>(op.weights(row.outer, first));
  const int length = static_cast<int>(rows.length), pairs = static_cast<int>(ceil_div(length, 2 * chunk_length));
  follow_previous();
  float kept = 0;
#pragma unroll 1
  for (int pair = 0; pair < pairs; ++pair, from += 2 * chunk_length / eight, weights += 2 * chunk_length / eight) {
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

}  // namespace

template <class T>
bool multiply_directly_on_gpu(Executor& executor, const RowSet& rows, const Product<T>& op) {
  if (rows.relay != Relay::none || rows.count() == 0 || getenv("TK_OLD")) return false;
  const DeviceProperties& device = executor.gpu().properties();
  if constexpr (sizeof(T) == 2) {
    const auto aligned = [](const T* data, Index stride) {
      return reinterpret_cast<std::uintptr_t>(data) % sizeof(uint4) == 0 && stride % eight == 0;
    };
    if (rows.length > chunk_length && rows.length <= 32 * chunk_length && op.strides.step == 1 &&
        aligned(op.data, rows.length | op.strides.inner | op.strides.outer) && aligned(op.x, op.x_outer) &&
        rows.count() * 4096 >= device.multiprocessors * rows.length * 8) {
      constexpr int warps = threads / warp_size;
      const Grid grid{.blocks = ceil_div(rows.count(), warps),
                      .threads = threads,
                      .cost = reduction_cost<Product<T>>(device, warps * rows.length),
                      .early = true};
      launch(executor.gpu(), halves_kernel<T>, grid, op, rows);
      return true;
    }
  }
  const bool side_by_side = op.strides.inner == 1 && op.strides.step != 1 && rows.inner >= warp_size;
  const bool packed = sizeof(T) <= 4 && (side_by_side ? rows.inner % 4 == 0 && quad_aligned(op.data, op.strides.step, op.strides.outer)
                                                      : rows.length % 4 == 0 && op.strides.step == 1 && quad_aligned(op.data, op.strides.inner, op.strides.outer));
  const bool force = getenv("TK_NEW") != nullptr;
  const auto run = [&](auto kernel, Index blocks, int block_threads, Index block_elements, const auto&... arguments) {
    const Grid grid{.blocks = blocks, .threads = block_threads, .cost = reduction_cost<Product<T>>(device, block_elements), .early = true};
    launch(executor.gpu(), kernel, grid, op, rows, arguments...);
  };
  if (rows.length > strands_per_chunk) {
    if (packed && !force) return false;
    if (side_by_side) {
      constexpr Index height = lane_rows<T> * warp_size;
      if (rows.inner < height || rows.count() * rows.length * Index{sizeof(T)} < 1 << 24) return false;
      const Index tiles = ceil_div(rows.inner, height) * rows.outer, chunks = ceil_div(rows.length, chunk_length);
      // Chunks are cut into as few segments as leave many blocks.
      const Index parts = min<Index>(power_of_two_above(ceil_div(12 * device.multiprocessors, tiles * chunks)), 8);
      const auto sum = [&](const Segments<Product<T>>& segments) {
        run(columns_kernel<T>, tiles * segments.count, column_warps * warp_size, height * chunk_length / parts,
            static_cast<int>(strands_per_chunk / column_warps / parts), segments);
      };
      chunks * parts == 1 ? sum({}) : sum_in_segments(executor, rows, op, chunks * parts, sum, nullptr);
      return true;
    }
    if (rows.length > chunk_length || std::abs(op.strides.inner) < std::abs(op.strides.step) || rows.count() < 64 * device.multiprocessors) return false;
    run(warp_rows_kernel<T>, ceil_div(ceil_div(rows.inner, warp_rows) * rows.outer, threads / warp_size), threads,
        threads / warp_size * warp_rows * rows.length);
    return true;
  }
  const bool suits = side_by_side ? !packed && rows.count() >= (rows.length - 8) * 32 * device.multiprocessors
                                  : rows.length <= (packed ? 8 : 16) && rows.length * Index{sizeof(T)} <= 64;
  if (!suits && rows.length > 4 && !force) return false;
  const Index block_rows = threads * thread_rows<T> / (rows.length <= 4 ? 1 : 2);
  const Index height = min(rows.inner, block_rows);
  const RowTile tile{height, static_cast<int>(block_rows / height), ceil_div(rows.inner, height)};
  run(rows.length <= 4 ? thread_rows_kernel<T, 4> : thread_rows_kernel<T, 8>, tile.blocks_per_outer * ceil_div(rows.outer, tile.outers), threads,
      block_rows * (rows.length + 4), tile);
  return true;
}

template bool multiply_directly_on_gpu(Executor&, const RowSet&, const Product<Float16>&);
template bool multiply_directly_on_gpu(Executor&, const RowSet&, const Product<BFloat16>&);
template bool multiply_directly_on_gpu(Executor&, const RowSet&, const Product<float>&);
template bool multiply_directly_on_gpu(Executor&, const RowSet&, const Product<double>&);
template bool multiply_directly_on_gpu(Executor&, const RowSet&, const Product<Complex<float>>&);
template bool multiply_directly_on_gpu(Executor&, const RowSet&, const Product<Complex<double>>&);

}  // namespace twinkern::jobs::gemv

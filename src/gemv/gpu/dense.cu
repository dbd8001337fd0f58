/// Two kinds of dense product that the general kernels of reduce/gpu leave short of the memory's speed. Both
/// follow reduce/ordered_sum.hpp.
#include "gemv/kernels.hpp"
#include "reduce/gpu/common.cuh"
#include "reduce/gpu/tile_walk.cuh"

namespace twinkern::jobs::gemv {
namespace {

using namespace gpu;
using products::Product;

constexpr int threads = 128;

/// Whole rows of up to 128 elements in one thread, where the loads of neighbouring threads still coalesce.
template <class T>
struct OwnRows {
  using Sum = Unpacked<T>;
  static constexpr int count = sizeof(T) > 8 ? 2 : 4;
  static constexpr int unit = 4;  ///< Elements of a row that are loaded at a time.
  struct Sums {
    Sum at[count];
  };

  /// The tree over `Count` elements from `first` on.
  template <int Count>
  __device__ __forceinline__ Sums sum(int first) const {
    Sums sums{};
    if constexpr (Count > unit) {
#pragma unroll 1
      for (int half = first; half < min(first + Count, length); half += Count / 2) {
        const Sums of_half = sum<Count / 2>(half);
#pragma unroll
        for (int r = 0; r < count; ++r) sums.at[r] = sums.at[r] + of_half.at[r];
      }
    } else {
      Held<T, false> values[count] = {}, weights[count] = {};
#pragma unroll
      for (int k = 0; k < unit; ++k) {
        const Index offset = (first + k) * op.strides.step;
#pragma unroll
        for (int r = 0; r < count; ++r) {
          if (first + k < length) values[r].at[k] = rows[r][offset], weights[r].at[k] = vectors[r][first + k];
        }
      }
#pragma unroll
      for (int r = 0; r < count; ++r) {
        Sum strands[unit];
#pragma unroll
        for (int k = 0; k < unit; ++k) strands[k] = op.add({}, values[r].at[k], {}, weights[r].at[k]);
        sums.at[r] = sum_registers(op, strands);
      }
    }
    return sums;
  }

  const Product<T>& op;
  int length;
  const T *rows[count], *vectors[count];
};

/// `height` is the number of rows in a matrix, if that is less than a block's.
template <class T>
__global__ void __launch_bounds__(threads)
    thread_rows_kernel(Index first_block, Product<T> op, RowSet rows, Index blocks_per_outer, SmallDivisor height,
                       int outers_per_block) {
  using Own = OwnRows<T>;
  const Division block = divide(first_block + blockIdx.x, blocks_per_outer);
  const Index first_outer = block.quotient * outers_per_block, first_inner = block.remainder * height.value;
  const int outers = static_cast<int>(min<Index>(rows.outer - first_outer, outers_per_block));
  const int live = outers_per_block > 1 ? outers * height.value
                                        : static_cast<int>(min<Index>(rows.inner - first_inner, height.value));
  const auto position = [&](int r) {
    const int number = min(r * threads + thread_index(), live - 1), outer = height.quotient(number);
    return RowPosition{first_outer + outer, first_inner + (number - outer * height.value)};
  };
  Own own{op, static_cast<int>(rows.length)};
#pragma unroll
  for (int r = 0; r < Own::count; ++r) {
    const RowPosition at = position(r);
    own.rows[r] = op.data + op.strides.offset(at.outer, at.inner);
    own.vectors[r] = op.weights(at.outer, 0);
  }
  follow_previous();
  const auto sums = own.length <= Own::unit ? own.template sum<Own::unit>(0) : own.template sum<strands_per_chunk>(0);
#pragma unroll
  for (int r = 0; r < Own::count; ++r) {
    const RowPosition at = position(r);
    if (r * threads + thread_index() < live) op.finish(at.outer, at.inner, {}, sums.at[r]);
  }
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
  const bool side_by_side = op.strides.inner == 1 && rows.inner >= warp_size && rows.length <= strands_per_chunk &&
                            rows.count() >= (rows.length - 8) * 32 * device.multiprocessors;
  if (!side_by_side && rows.length > (getenv("TK_NEW") ? 16 : sizeof(T) == 2 ? 8 : 4)) return false;
  constexpr Index block_rows = threads * OwnRows<T>::count;
  const Index height = min(rows.inner, block_rows), outers = block_rows / height;
  const Index blocks_per_outer = ceil_div(rows.inner, height);
  const Grid grid{.blocks = blocks_per_outer * ceil_div(rows.outer, outers),
                  .threads = threads,
                  .cost = reduction_cost<Product<T>>(device, block_rows * (rows.length + 4)),
                  .early = true};
  launch(executor.gpu(), thread_rows_kernel<T>, grid, op, rows, blocks_per_outer, SmallDivisor(height),
         static_cast<int>(outers));
  return true;
}

template bool multiply_directly_on_gpu(Executor&, const RowSet&, const Product<Float16>&);
template bool multiply_directly_on_gpu(Executor&, const RowSet&, const Product<BFloat16>&);
template bool multiply_directly_on_gpu(Executor&, const RowSet&, const Product<float>&);
template bool multiply_directly_on_gpu(Executor&, const RowSet&, const Product<double>&);
template bool multiply_directly_on_gpu(Executor&, const RowSet&, const Product<Complex<float>>&);
template bool multiply_directly_on_gpu(Executor&, const RowSet&, const Product<Complex<double>>&);

}  // namespace twinkern::jobs::gemv

/// One matrix times several vectors, each summed in the order of reduce/ordered_sum.hpp.
///
/// A block holds a slice of 32 rows in its registers, which is a run of neighbouring strands of one chunk,
/// and multiplies it by each vector in turn. A thread has 16 bytes' worth of strands from four rows, so that
/// each weight that it reads from shared memory serves four products.
#include "gemv/kernels.hpp"
#include "reduce/gpu/common.cuh"
#include "reduce/gpu/tile_walk.cuh"

namespace twinkern::jobs::gemv {
namespace {

using namespace gpu;
using products::Product;

constexpr int warps = 4, threads = warps * warp_size;
constexpr int strand_lanes = 4, row_lanes = warp_size / strand_lanes;
constexpr int thread_rows = 4, block_rows = row_lanes * thread_rows;
constexpr int most_vectors = 32;
constexpr int tree_levels = 6;  ///< So a block takes up to 32 slices.

struct Layout {
  Index vector_groups, row_groups, slices;
  int vectors, slices_per_block;
  bool packed;
};

/// A thread's share of a slice.
template <class T>
struct Slice {
  using Sum = Unpacked<T>;
  static constexpr int held = 16 / sizeof(Sum);
  static constexpr int strands = held * strand_lanes * warps;
  static constexpr int per_chunk = strands_per_chunk / strands;

  struct alignas(held * sizeof(T)) Pack {
    T at[held];
  };
  /// A warp's weights from one vector, which its sums then replace.
  union Weights {
    Pack packs[strand_length][strand_lanes];
    Sum sums[block_rows];
  };

  static Index count(Index length) {
    return length / chunk_length * per_chunk +
           ceil_div(min<Index>(length % chunk_length, strands_per_chunk), strands);
  }

  __device__ __forceinline__ Slice(Index number, Index length)
      : first(number / per_chunk * chunk_length + number % per_chunk * strands +
              (warp_index() * strand_lanes + lane_index() % strand_lanes) * held),
        remaining(static_cast<int>(min<Index>(length - first, chunk_length))),
        depth(static_cast<int>(min<Index>(length - number / per_chunk * chunk_length, chunk_length))) {}

  /// Absent weights are zero.
  __device__ __forceinline__ void fetch(const Product<T>& op, Index vector, int vectors,
                                        Weights* weights) const {
    const int j = lane_index() / strand_lanes;
    const int left = remaining - j * strands_per_chunk;
    const T* from = op.weights(vector, first + j * strands_per_chunk);
#pragma unroll 2
    for (int v = 0; v < vectors; ++v, from += op.x_outer) {
      Pack& to = weights[v * warps].packs[j][lane_index() % strand_lanes];
      if (left >= held) {
        start_copy(&to, reinterpret_cast<const Pack*>(from));
      } else {
#pragma unroll
        for (int k = 0; k < held; ++k) to.at[k] = k < left ? from[k] : T{};
      }
    }
  }

  /// Rows beyond the last repeat it.
  __device__ __forceinline__ void load(const Product<T>& op, Index first_row, Index rows, bool packed) {
    const auto start_of = [&](int r) {
      return op.data +
             min(first_row + r * row_lanes + lane_index() / strand_lanes, rows - 1) * op.strides.inner +
             first * op.strides.step;
    };
    if (packed) {
      Pack packs[thread_rows][strand_length] = {};
#pragma unroll
      for (int r = 0; r < thread_rows; ++r) {
        const T* from = start_of(r);
#pragma unroll
        for (int j = 0; j < strand_length; ++j) {
          if (j * strands_per_chunk < remaining)
            packs[r][j] = *reinterpret_cast<const Pack*>(from + j * strands_per_chunk);
        }
      }
      take(op, [&](int r, int j, int k) { return packs[r][j].at[k]; });
    } else {
      std::conditional_t<sizeof(T) < 4, Alone<T>, T> values[thread_rows][strand_length][held] = {};
#pragma unroll
      for (int r = 0; r < thread_rows; ++r) {
        const T* from = start_of(r);
#pragma unroll
        for (int j = 0; j < strand_length; ++j, from += (strands_per_chunk - held) * op.strides.step) {
#pragma unroll
          for (int k = 0; k < held; ++k, from += op.strides.step) {
            if (j * strands_per_chunk + k < remaining) values[r][j][k] = *from;
          }
        }
      }
      take(op, [&](int r, int j, int k) { return values[r][j][k]; });
    }
  }

  template <class Loaded>
  __device__ __forceinline__ void take(const Product<T>& op, const Loaded& loaded) {
#pragma unroll
    for (int i = 0; i < thread_rows * strand_length * held; ++i) {
      const int r = i / (strand_length * held), j = i / held % strand_length, k = i % held;
      entries[r][j][k] = op.entry(loaded(r, j, k));
    }
  }

  __device__ __forceinline__ void multiply(const Product<T>& op, Weights& weights) const {
    Sum sums[thread_rows][held] = {};
    const auto add = [&](int from, int to) {
#pragma unroll
      for (int j = from; j < to; ++j) {
        const Pack pack = weights.packs[j][lane_index() % strand_lanes];
#pragma unroll
        for (int i = 0; i < thread_rows * held; ++i) {
          const int r = i / held, k = i % held;
          sums[r][k] = fma(entries[r][j][k], unpack(pack.at[k]), sums[r][k]);
        }
      }
    };
    add(0, 2);
    if (depth > 2 * strands_per_chunk) add(2, strand_length);
    const auto pair = [&](int r) {
      return trade(op, sum_registers(op, sums[r]), sum_registers(op, sums[r + 1]), 1);
    };
    const Sum sum = trade(op, pair(0), pair(2), 2);
    __syncwarp();
    weights.sums[lane_index() % strand_lanes * row_lanes + lane_index() / strand_lanes] = sum;
  }

  Index first;
  int remaining, depth;
  Sum entries[thread_rows][strand_length][held];
};

template <class T>
__global__ void __launch_bounds__(threads, 3)
    several_vectors_kernel(Index first_block, Product<T> op, RowSet rows, Layout layout,
                           Segments<Product<T>> segments) {
  using Sum = Unpacked<T>;
  constexpr int owned = most_vectors / warps;
  follow_previous();
  auto* weights = shared_memory<typename Slice<T>::Weights>();  // [vector][warp]
  const auto [tile, vector_group] = divide(first_block + blockIdx.x, layout.vector_groups);
  const auto [segment, row_group] = divide(tile, layout.row_groups);
  const Index first_vector = vector_group * layout.vectors;
  const Index first_slice = segment * layout.slices_per_block;
  const int vectors = static_cast<int>(min<Index>(rows.outer - first_vector, layout.vectors));
  const int slices = static_cast<int>(min<Index>(layout.slices - first_slice, layout.slices_per_block));

  // Past the warps' sums, a lane goes on with one row, and a warp with every fourth vector.
  Sum levels[tree_levels][owned];
  const auto for_each_owned = [&](const auto& body) {
#pragma unroll
    for (int i = 0; i < owned; ++i) {
      if (i * warps + warp_index() < vectors) body(i, i * warps + warp_index());
    }
  };
#pragma unroll 1
  for (int number = 0; number < slices; ++number) {
    Slice<T> slice(first_slice + number, rows.length);
    slice.fetch(op, first_vector, vectors, weights + warp_index());
    slice.load(op, row_group * block_rows, rows.inner, layout.packed);
    finish_copies();
#pragma unroll 1
    for (int v = 0; v < vectors; ++v) slice.multiply(op, weights[v * warps + warp_index()]);
    __syncthreads();
    Sum sums[owned] = {};
    for_each_owned([&](int i, int v) {
      const auto of = [&](int warp) { return weights[v * warps + warp].sums[lane_index()]; };
      sums[i] = (of(0) + of(1)) + (of(2) + of(3));
    });
    __syncthreads();
    const bool last = number + 1 == slices;
    int level = 0;
#pragma unroll 1
    for (; last ? number >> level != 0 : (number >> level & 1) != 0; ++level) {
      if ((number >> level & 1) == 0) continue;
      const Sum* earlier = levels[level];
      for_each_owned([&](int i, int /*v*/) { sums[i] = earlier[i] + sums[i]; });
    }
    for_each_owned([&](int i, int /*v*/) { levels[last ? 0 : level][i] = sums[i]; });
  }

  const Index row = row_group * block_rows + lane_index();
  if (row >= rows.inner) return;
#pragma unroll 1
  for (int v = warp_index(); v < vectors; v += warps) {
    const Sum sum = levels[0][v / warps];
    if (segments.phase == Phase::partial) {
      segments.partials[((first_vector + v) * rows.inner + row) * segments.count + segment] = sum;
    } else {
      op.finish(first_vector + v, row, {}, sum);
    }
  }
}

}  // namespace

template <class T>
void multiply_several_on_gpu(Executor& executor, const RowSet& rows, const Product<T>& op) {
  using Share = Slice<T>;
  constexpr int vector_bytes = warps * sizeof(typename Share::Weights);
  const DeviceProperties& device = executor.gpu().properties();
  Layout layout{ceil_div(rows.outer, min(most_vectors, device.shared_bytes / vector_bytes)),
                ceil_div(rows.inner, block_rows), Share::count(rows.length)};
  layout.vectors = static_cast<int>(ceil_div(rows.outer, layout.vector_groups));
  layout.vector_groups = ceil_div(rows.outer, layout.vectors);
  layout.packed = op.strides.step == 1 && rows.length % Share::held == 0 &&
                  op.strides.inner % Share::held == 0 &&
                  reinterpret_cast<std::uintptr_t>(op.data) % alignof(typename Share::Pack) == 0;
  // Rows are cut into as few segments as leave many waves of blocks.
  const Index groups = layout.vector_groups * layout.row_groups;
  const Index share = power_of_two_below(groups * layout.slices / (24 * device.multiprocessors));
  const Index least = layout.slices <= 4 ? 4 : groups * layout.slices < 10 * device.multiprocessors ? 1 : 2;
  layout.slices_per_block = static_cast<int>(std::clamp<Index>(share, least, 1 << (tree_levels - 1)));
  const Index count = ceil_div(layout.slices, layout.slices_per_block);

  const double elements = block_rows * Share::strands * strand_length * layout.slices_per_block;
  const double operations = elements * layout.vectors * (is_complex<T> ? 4 : 1);
  const BlockCost cost{elements * sizeof(T), sizeof(T) == (is_complex<T> ? 16 : 8)
                                                 ? arithmetic_cycles<double>(device, operations)
                                                 : arithmetic_cycles<float>(device, operations)};
  const Grid grid{groups * count, threads, cost, layout.vectors * vector_bytes, 1, true};
  const auto sum = [&](const Segments<Product<T>>& segments) {
    launch(executor.gpu(), several_vectors_kernel<T>, grid, op, rows, layout, segments);
  };
  if (count == 1 && rows.relay == Relay::none) return sum({});
  sum_in_segments(executor, rows, op, count, sum, nullptr);
}

template void multiply_several_on_gpu(Executor&, const RowSet&, const Product<Float16>&);
template void multiply_several_on_gpu(Executor&, const RowSet&, const Product<BFloat16>&);
template void multiply_several_on_gpu(Executor&, const RowSet&, const Product<float>&);
template void multiply_several_on_gpu(Executor&, const RowSet&, const Product<double>&);
template void multiply_several_on_gpu(Executor&, const RowSet&, const Product<Complex<float>>&);
template void multiply_several_on_gpu(Executor&, const RowSet&, const Product<Complex<double>>&);

}  // namespace twinkern::jobs::gemv

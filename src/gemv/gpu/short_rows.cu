/// A matrix with rows of up to 128 elements times several vectors. Each element is then a strand of
/// reduce/ordered_sum.hpp. A block stages a tile of rows and a group of vectors in shared memory, and a
/// thread multiplies one row by four vectors at a time.
#include "gemv/kernels.hpp"
#include "reduce/gpu/common.cuh"
#include "reduce/gpu/tile_walk.cuh"

namespace twinkern::jobs::gemv {
namespace {

using namespace gpu;
using products::Product;

constexpr int most_threads = 256;
constexpr int unit = 8;  ///< Elements of a row that are taken at a time.
constexpr int tile_bytes = 33 << 10, vector_bytes = 15 << 10;

struct Layout {
  SmallDivisor rows;    ///< Of a tile.
  SmallDivisor padded;  ///< The length, in whole units.
  int vectors;
  Index vector_groups;
  TileWalk walk;
};

/// One row's sums for four vectors.
template <class T>
struct FourProducts {
  using Sum = Unpacked<T>;
  using Sums = Quad<Sum>;

  /// The tree over `Count` elements from `first` on.
  template <int Count>
  __device__ __forceinline__ Sums sum(int first) const {
    Sums sums{};
    if constexpr (Count > unit) {
#pragma unroll 1
      for (int half = first; half < min(first + Count, length); half += Count / 2) {
        const Sums of_half = sum<Count / 2>(half);
#pragma unroll
        for (int v = 0; v < 4; ++v) sums.at[v] = sums.at[v] + of_half.at[v];
      }
    } else {
      Sum strands[4][unit];
#pragma unroll
      for (int k = 0; k < unit; ++k) {
        const Sum entry = op.entry(first + k < length ? row[first + k].value : T{});
        const Sums of_element = weights[first + k];
#pragma unroll
        for (int v = 0; v < 4; ++v) strands[v][k] = fma(entry, of_element.at[v], Sum{});
      }
#pragma unroll
      for (int v = 0; v < 4; ++v) sums.at[v] = sum_registers(op, strands[v]);
    }
    return sums;
  }

  const Product<T>& op;
  const Slot<T>* row;
  const Sums* weights;
  int length;
};

template <class T>
__global__ void __launch_bounds__(most_threads, sizeof(T) <= 4 ? 4 : 2)
    short_rows_kernel(Index first_block, Product<T> op, RowSet rows, Layout layout) {
  using Sum = Unpacked<T>;
  const int length = static_cast<int>(rows.length);
  const int padded = layout.padded.value;
  const int threads = static_cast<int>(blockDim.x);
  auto* weights = shared_memory<Quad<Sum>>();  // [four vectors][element]
  auto* tile = reinterpret_cast<Slot<T>*>(weights + layout.vectors / 4 * padded);
  const Division block = divide(first_block + blockIdx.x, layout.vector_groups);
  const Index first_row = block.quotient * layout.rows.value, first_vector = block.remainder * layout.vectors;
  const int count = static_cast<int>(min<Index>(rows.inner - first_row, layout.rows.value));
  const int vectors = static_cast<int>(min<Index>(rows.outer - first_vector, layout.vectors));
  const int quads = (vectors + 3) / 4;

  follow_previous();
  layout.walk.stage({length, count, 1}, op.data + first_row * op.strides.inner, tile);
#pragma unroll 4
  for (int i = thread_index(); i < 4 * quads * padded; i += threads) {
    const int v = layout.padded.quotient(i), k = i - v * padded;
    weights[v / 4 * padded + k].at[v % 4] =
        v < vectors && k < length ? unpack(*op.weights(first_vector + v, k)) : Sum{};
  }
  finish_copies();

#pragma unroll 1
  for (int item = thread_index(); item < quads * layout.rows.value; item += threads) {
    const int quad = layout.rows.quotient(item), row = item - quad * layout.rows.value;
    if (row >= count) continue;
    const FourProducts<T> products{op, tile + row * (length | 1), weights + quad * padded, length};
    const Quad<Sum> sums = products.template sum<strands_per_chunk>(0);
#pragma unroll
    for (int v = 0; v < 4; ++v) {
      if (4 * quad + v < vectors) op.finish(first_vector + 4 * quad + v, first_row + row, {}, sums.at[v]);
    }
  }
}

}  // namespace

template <class T>
void multiply_short_rows_on_gpu(Executor& executor, const RowSet& rows, const Product<T>& op) {
  constexpr Index size = sizeof(Unpacked<T>);
  const DeviceProperties& device = executor.gpu().properties();
  const Index padded = round_up(rows.length, unit), pitch = rows.length | 1;
  const Index groups = ceil_div(rows.outer, min<Index>(vector_bytes / size / padded / 4 * 4, 32));
  const Index vectors = round_up(ceil_div(rows.outer, groups), 4);
  const Index spread = max<Index>(rows.inner / (4 * device.multiprocessors), warp_size);
  const Index count = power_of_two_below(min(tile_bytes / size / pitch, spread));
  const auto threads =
      static_cast<int>(std::clamp<Index>(power_of_two_below(count * vectors / 4), 64, most_threads));
  const Layout layout{count, padded, static_cast<int>(vectors), ceil_div(rows.outer, vectors),
                      TileWalk({{{rows.length, {op.strides.step, 1}},
                                 {count, {op.strides.inner, static_cast<int>(pitch)}},
                                 {1, {}}}},
                               sizeof(T), threads)};
  const Grid grid{ceil_div(rows.inner, count) * layout.vector_groups,
                  threads,
                  reduction_cost<Product<T>>(device, count * padded * ceil_div(vectors, 4)),
                  static_cast<int>((vectors * padded + count * pitch) * size),
                  1,
                  true};
  launch(executor.gpu(), short_rows_kernel<T>, grid, op, rows, layout);
}

template void multiply_short_rows_on_gpu(Executor&, const RowSet&, const Product<Float16>&);
template void multiply_short_rows_on_gpu(Executor&, const RowSet&, const Product<BFloat16>&);
template void multiply_short_rows_on_gpu(Executor&, const RowSet&, const Product<float>&);
template void multiply_short_rows_on_gpu(Executor&, const RowSet&, const Product<double>&);
template void multiply_short_rows_on_gpu(Executor&, const RowSet&, const Product<Complex<float>>&);
template void multiply_short_rows_on_gpu(Executor&, const RowSet&, const Product<Complex<double>>&);

}  // namespace twinkern::jobs::gemv

/// A warp takes a strip of 128 columns, four in each lane, through several sweeps at once. It walks down a
/// band of rows, each sweep one row behind the last, with two rows of each in registers, so a pass over
/// memory does them all. Strips and bands overlap by a node per sweep and need no barrier between them.
///
/// The side walls have weights of zero. The top and bottom ones need nothing: beyond them the strip reads the
/// grid mirrored and negated, and the wall between the two stays exactly zero.
#include "gpu/launch.cuh"
#include "poisson/jacobi.hpp"

namespace twinkern::jobs::poisson {
namespace {

using namespace gpu;

constexpr int strip_columns = 4 * warp_size;
// Six ran 1.17 times as fast as four, and twelve outgrow the instruction cache (H200, 8192^2, float32).
constexpr int unrolled_rows = 6;
// Prefetching this far ran 1.08 times as fast as not; further was slower.
constexpr int rows_ahead = 3;

constexpr int overlap_for(int depth) { return static_cast<int>(round_up(depth, 4)); }

/// Walks down the grid continued by mirroring at its top and bottom walls.
struct MirroredRow {
  __device__ MirroredRow(Index y, int last_row) : last(last_row) {
    const Index cycle = 2 * Index{last};
    const Index phase = (y % cycle + cycle) % cycle;
    sign = phase < last ? 1 : -1;
    row = static_cast<int>(phase < last ? phase : cycle - phase);
  }

  __device__ __forceinline__ void advance() {
    row += sign;
    if (row == 0 || row == last) sign = -sign;
  }

  int last, row, sign;
};

template <class T, int Depth>
__global__ void __launch_bounds__(warp_size, 8)
    jacobi_kernel(Index first_block, Sweeps<T> sweeps, Index strips, int band_rows) {
  constexpr int overlap = overlap_for(Depth);
  const auto grid = sweeps.grid;
  const Index block = first_block + blockIdx.x;
  const Index x = block % strips * (strip_columns - 2 * overlap) - overlap + 4 * lane_index();
  const Index top = block / strips * band_rows;
  const int rows = static_cast<int>(lesser<Index>(band_rows, grid.rows - top));
  const bool inside = x >= 0 && x < grid.pitch;
  const bool writes = inside && 4 * lane_index() >= overlap && 4 * lane_index() < strip_columns - overlap;

  Quad<T> vertical;
  Quad<T> horizontal;
#pragma unroll
  for (int k = 0; k < 4; ++k) {
    const bool free = x + k > 0 && x + k < grid.columns - 1;
    vertical.at[k] = free ? sweeps.vertical : 0;
    horizontal.at[k] = free ? sweeps.horizontal : 0;
  }

  // Rows are loaded two steps before they are used.
  struct Loaded {
    Quad<T> value, source;
    T sign;
  } loaded[2] = {};
  MirroredRow next(top - Depth, static_cast<int>(grid.rows - 1));
  const auto load = [&](Loaded& into) {
    const Index at = next.row * grid.pitch + x;
    if (inside) into.value = *reinterpret_cast<const Quad<T>*>(sweeps.from + at);
    if (inside) into.source = *reinterpret_cast<const Quad<T>*>(sweeps.source + at);
    if (inside && next.row + rows_ahead < grid.rows) {
      prefetch(sweeps.from + at + rows_ahead * grid.pitch);
      prefetch(sweeps.source + at + rows_ahead * grid.pitch);
    }
    into.sign = next.sign > 0 ? 1 : -1;
    next.advance();
  };
  load(loaded[0]);
  load(loaded[1]);

  Quad<T> lines[Depth][2] = {};
  Quad<T> sources[Depth + unrolled_rows] = {};
  T* to = sweeps.to + (top - 2 * Depth) * grid.pitch + x;
#pragma unroll 1
  for (int first = -2 * Depth; first < rows; first += unrolled_rows) {
#pragma unroll
    for (int step = 0; step < unrolled_rows; ++step, to += grid.pitch) {
      Loaded& row = loaded[step % 2];
      Quad<T> below;
#pragma unroll
      for (int k = 0; k < 4; ++k) below.at[k] = row.sign * row.value.at[k];
#pragma unroll
      for (int sweep = 0; sweep < Depth; ++sweep) {
        const Quad<T> above = lines[sweep][step % 2];
        const Quad<T>& here = lines[sweep][(step + 1) % 2];
        const Quad<T>& source = sources[step + Depth - 1 - sweep];
        lines[sweep][step % 2] = below;
        const T left = __shfl_up_sync(whole_warp, here.at[3], 1);
        const T right = __shfl_down_sync(whole_warp, here.at[0], 1);
#pragma unroll
        for (int k = 0; k < 4; ++k) {
          below.at[k] = swept(vertical.at[k], horizontal.at[k], above.at[k], below.at[k],
                              k == 0 ? left : here.at[(k + 3) % 4], k == 3 ? right : here.at[(k + 1) % 4],
                              source.at[k]);
        }
      }
#pragma unroll
      for (int k = 0; k < 4; ++k) sources[step + Depth].at[k] = row.sign * row.source.at[k];
      load(row);
      if (writes && static_cast<unsigned>(first + step) < static_cast<unsigned>(rows))
        *reinterpret_cast<Quad<T>*>(to) = below;
    }
#pragma unroll
    for (int i = 0; i < Depth; ++i) sources[i] = sources[i + unrolled_rows];
  }
}

template <class T, int Depth>
Index sweep_by(Executor& executor, const Sweeps<T>& sweeps) {
  const Session& session = executor.gpu();
  const Card& card = session.card();
  int resident = 0;
  session.check(
      cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, jacobi_kernel<T, Depth>, warp_size, 0));
  // Whole waves of warps, in bands as long as that allows, since each repeats 2 Depth rows.
  const Index strips = ceil_div(sweeps.grid.columns, strip_columns - 2 * overlap_for(Depth));
  const Index wave = Index{card.multiprocessors} * resident;
  const Index waves = ceil_div(strips * ceil_div(sweeps.grid.rows, 1024), wave);
  const Index band_rows = round_up(ceil_div(sweeps.grid.rows, waves * wave / strips), unrolled_rows);
  const auto nodes = static_cast<double>((band_rows + 2 * Depth) * strip_columns);
  launch(executor, jacobi_kernel<T, Depth>,
         {strips * ceil_div(sweeps.grid.rows, band_rows),
          warp_size,
          {3.0 * sizeof(T) * nodes, arithmetic_cycles<T>(card, 5.0 * Depth * nodes)}},
         sweeps, strips, static_cast<int>(band_rows));
  return Depth;
}

}  // namespace

template <class T>
Index sweep_on_gpu(Executor& executor, const Sweeps<T>& sweeps, Index wanted) {
  // As many as the registers hold.
  constexpr int deepest = sizeof(T) == 4 ? 12 : 6;
  if (wanted >= deepest) return sweep_by<T, deepest>(executor, sweeps);
  return sweep_by<T, 1>(executor, sweeps);
}

template Index sweep_on_gpu(Executor&, const Sweeps<float>&, Index);
template Index sweep_on_gpu(Executor&, const Sweeps<double>&, Index);

}  // namespace twinkern::jobs::poisson

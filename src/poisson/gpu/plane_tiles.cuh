/// A block takes a tile of a 2D level through several sweeps. A thread keeps a few points of one column and
/// their equations in registers, and its neighbours come through shared memory. Tiles overlap by a point per
/// sweep, and wrap round the grid as its axes do.
#pragma once

#include "exec/executor.hpp"
#include "gpu/launch.cuh"
#include "poisson/operator/constant/cycle.hpp"
#include "poisson/operator/equations.hpp"

namespace twinkern::jobs::poisson {

constexpr int most_tile_threads = 1024;

template <class T>
constexpr int tile_rows = 16 / sizeof(T);

/// Rectangles, each cut into tiles of its own shape.
struct Tiles {
  struct Part {
    Rectangle whole;
    int width, height;  ///< Of a tile, with its overlap.
    int across, first_block;
  } parts[4];
  int count;
};

/// It starts from an interpolated correction if the ascent has one.
template <class T>
__global__ void __launch_bounds__(most_tile_threads)
    tile_kernel(Index first_block, const __grid_constant__ Sweeps<T> sweeps,
                const __grid_constant__ Ascent ascent, const __grid_constant__ Tiles tiles) {
  constexpr int rows = tile_rows<T>;
  __shared__ T shared[2][rows][most_tile_threads];
  const Lattice& lattice = sweeps.level.lattice;
  const auto height = static_cast<int>(lattice.n[0]);
  const auto width = static_cast<int>(lattice.n[2]);
  const int thread = gpu::thread_index();
  const int overlap = sweeps.count;
  auto block = static_cast<int>(first_block + blockIdx.x);
  int which = 0;
  while (which + 1 < tiles.count && block >= tiles.parts[which + 1].first_block) ++which;
  const Tiles::Part& part = tiles.parts[which];
  block -= part.first_block;
  const int top = part.whole.top + block / part.across * (part.height - 2 * overlap);
  const int left = part.whole.left + block % part.across * (part.width - 2 * overlap);
  const int first_row = top - overlap + thread / part.width * rows;
  const int column = left - overlap + thread % part.width;
  const int x = wrapped(column, width);

  gpu::follow_previous();
  const Transfer& transfer = ascent.transfer;
  const auto coarse = [&](int z, int at_x) {
    return ascent.coarse[transfer.parent(0, z) * transfer.coarse.pitch + transfer.parent(2, at_x)];
  };
  Cross<T> crosses[rows];
  T sources[rows];
  T values[rows];
  int z = wrapped(first_row, height);
#pragma unroll
  for (int r = 0; r < rows; ++r, z = after(z, height)) {
    const Star<T> star = sweeps.level.tables->template star<2>(slot_of(z, height), 0, slot_of(x, width));
    crosses[r] = star.cross;
    sources[r] = star.inverse * sweeps.source[z * lattice.pitch + x];
    if (sizeof(T) == 4 && ascent.coarse != nullptr) {
      const auto line = [&](int at_x) {
        return transfer.shared(0, z, false).mix(coarse(z, at_x), coarse(after(z, height), at_x));
      };
      values[r] = transfer.shared(2, x, false).mix(line(x), line(after(x, width)));
    } else {
      values[r] = sweeps.from[z * lattice.pitch + x];
    }
  }

  // At the edge of the tile these are some other points, whose effect the overlap takes up.
  const auto beside = [&](int by) { return min(max(thread + by, 0), static_cast<int>(blockDim.x) - 1); };
#pragma unroll 1
  for (int sweep = 0; sweep < sweeps.count; ++sweep) {
    auto& all = shared[sweep % 2];
#pragma unroll
    for (int r = 0; r < rows; ++r) all[r][thread] = values[r];
    __syncthreads();
    T behind = all[rows - 1][beside(-part.width)];
#pragma unroll
    for (int r = 0; r < rows; ++r) {
      const T ahead = r + 1 < rows ? values[min(r + 1, rows - 1)] : all[0][beside(part.width)];
      const T target = crosses[r].gather(behind, ahead, all[r][beside(-1)], all[r][beside(1)], sources[r]);
      behind = values[r];
      values[r] = blend(sweeps.weights[sweep], target, values[r]);
    }
  }

  if (column < left || column >= min(left + part.width - 2 * overlap, part.whole.right)) return;
  const int bottom = min(top + part.height - 2 * overlap, part.whole.bottom);
  const auto is_written = [&](int r) { return first_row + r >= top && first_row + r < bottom; };
  const auto at = [&](int r) { return (first_row + r) * lattice.pitch + x; };
  double u[rows];
#pragma unroll
  for (int r = 0; r < rows; ++r)
    u[r] = ascent.iterate != nullptr && is_written(r) ? ascent.iterate[at(r)] : 0;
#pragma unroll
  for (int r = 0; r < rows; ++r) {
    if (!is_written(r)) continue;
    if (ascent.iterate != nullptr) {
      ascent.iterate[at(r)] = corrected(u[r], values[r], ascent.unscale);
    } else {
      sweeps.to[at(r)] = values[r];
    }
  }
}

/// Tiles are square where a rectangle has room, and small where that still takes only one wave of blocks.
template <class T>
void launch_tiles(Executor& executor, const Sweeps<T>& sweeps, const Ascent& ascent,
                  std::initializer_list<Rectangle> rectangles) {
  constexpr int rows = tile_rows<T>;
  const gpu::DeviceProperties& device = executor.gpu().properties();
  const int overlaps = 2 * sweeps.count;
  Tiles tiles{};
  Index blocks = 0;
  int threads = 0;
  for (const int side : {32, 48, 64}) {
    threads = side * side / 4;
    tiles.count = 0;
    blocks = 0;
    for (const Rectangle& whole : rectangles) {
      const auto needed_rows = static_cast<int>(ceil_div(whole.height() + overlaps, rows));
      const int width = min(whole.width() + overlaps, max(side, threads / needed_rows));
      const int height = threads / width * rows;
      const auto across = static_cast<int>(ceil_div(whole.width(), width - overlaps));
      tiles.parts[tiles.count++] = {whole, width, height, across, static_cast<int>(blocks)};
      blocks += across * ceil_div(whole.height(), height - overlaps);
    }
    if (blocks <= device.multiprocessors) break;
  }
  const double points = threads * rows;
  gpu::launch(executor.gpu(), tile_kernel<T>,
              {.blocks = blocks,
               .threads = threads,
               .cost = {24 * points, gpu::arithmetic_cycles<T>(device, 12.0 * sweeps.count * points)},
               .early = true},
              sweeps, ascent, tiles);
}

}  // namespace twinkern::jobs::poisson

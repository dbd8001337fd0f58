/// A warp takes a strip of 128 inner columns of a 2D level, four in each lane, through several sweeps at
/// once. It walks down a band of rows, each sweep one row behind the last, with two rows of each in
/// registers, so one pass over memory does them all. Strips and bands overlap by a point per sweep and need
/// no barrier.
#pragma once

#include <cuda_pipeline_primitives.h>

#include "exec/executor.hpp"
#include "gpu/launch.cuh"
#include "poisson/operator/constant/cycle.hpp"
#include "poisson/operator/equations.hpp"

namespace twinkern::jobs::poisson {

using gpu::Quad;

constexpr int strip_columns = 4 * gpu::warp_size;

// Twelve resident warps, or 2 or 8 rows unrolled, were up to 3% slower (H200, 4097^2 and 8192^2).
constexpr int resident_strips = 8;
constexpr int unrolled_rows = 4;

enum class PlanePass { unweighted, weighted, ascending };

template <class Value>
__device__ __forceinline__ void copy_later(Value& to, const void* from) {
  constexpr int piece = min<int>(sizeof(Value), 16);
#pragma unroll
  for (unsigned done = 0; done < sizeof(Value); done += piece)
    __pipeline_memcpy_async(reinterpret_cast<char*>(&to) + done, static_cast<const char*>(from) + done,
                            piece);
}

/// Four fine points, from three points of each of two coarse rows.
__device__ __forceinline__ Quad<float> interpolate_inner(const Quad<float>& own, const Quad<float>& next,
                                                         const Shared& in_z, int x_shift) {
  const float line[3] = {in_z.mix(own.at[0], next.at[0]), in_z.mix(own.at[1], next.at[1]),
                         in_z.mix(own.at[2], next.at[2])};
  const float between[2] = {Shared{}.mix(line[0], line[1]), Shared{}.mix(line[1], line[2])};
  return x_shift == 0 ? Quad<float>{{line[0], between[0], line[1], between[1]}}
                      : Quad<float>{{between[0], line[1], between[1], line[2]}};
}

template <class T, int Depth, PlanePass pass>
__global__ void __launch_bounds__(gpu::warp_size, resident_strips)
    strip_kernel(Index first_block, const __grid_constant__ Sweeps<T> sweeps,
                 const __grid_constant__ Ascent ascent, Rectangle inside, int strips, int band_rows) {
  static_assert(Depth % 4 == 0);
  constexpr bool ascending = pass == PlanePass::ascending;
  // Eight ran up to 1.03 times as fast as four (H200).
  constexpr int stage_count = sizeof(T) == 4 ? 8 : 4;
  constexpr int written_columns = strip_columns - 2 * Depth;
  const Index pitch = static_cast<int>(sweeps.level.lattice.pitch);
  const int last_row = static_cast<int>(sweeps.level.lattice.n[0]) - 1;
  const auto block = static_cast<int>(first_block + blockIdx.x);
  const int left = inside.left + block % strips * written_columns;
  const int right = min(left + written_columns, inside.right);
  const int x = right + Depth - strip_columns + 4 * gpu::lane_index();
  const int top = inside.top + block / strips * band_rows;
  const int rows = min(band_rows, inside.bottom - top);
  const bool writes = x >= left && x < right;
  const bool updates = ascending && ascent.iterate != nullptr;
  const Cross<T> cross{{sweeps.level.inner_weights[0], sweeps.level.inner_weights[0]},
                       {sweeps.level.inner_weights[2], sweeps.level.inner_weights[2]}};

  const float* coarse = ascending ? ascent.coarse + ascent.transfer.parent(2, x) : nullptr;
  const auto coarse_row = [&](int z) {
    return coarse + ascent.transfer.parent(0, min(z, last_row)) *
                        static_cast<Index>(static_cast<int>(ascent.transfer.coarse.pitch));
  };
  // Rows are copied to shared memory some steps before they are used, so that no register waits for one. A
  // lane reads only what it copied. `done` counts the rows of the band that are finished.
  __shared__ struct {
    Quad<T> start[gpu::warp_size], source[gpu::warp_size];
    double2 u[ascending ? 2 : 1][ascending ? gpu::warp_size : 1];
  } stages[stage_count];
  const int lane = gpu::lane_index();
  const auto stage_of = [&](int done) -> auto& { return stages[static_cast<unsigned>(done) % stage_count]; };
  const auto in_band = [&](int done) { return static_cast<unsigned>(done) < static_cast<unsigned>(rows); };
  // Of the iterate, a lane has a pair of points in each half of the strip, so that sectors move whole.
  __shared__ Quad<float> corrections[ascending ? gpu::warp_size : 1];
  const int pairs_x[2] = {x - 2 * lane, x - 2 * lane + strip_columns / 2};
  const bool writes_pair[2] = {pairs_x[0] >= left && pairs_x[0] < right,
                               pairs_x[1] >= left && pairs_x[1] < right};
  const auto load = [&](int done) {
    auto& stage = stage_of(done);
    const int z = top + done + Depth;
    const Index at = min(z, last_row) * pitch + x;
    copy_later(stage.source[lane], sweeps.source + at);
    if constexpr (ascending) {
      const float* next_parent = coarse_row(z + 1);
#pragma unroll
      for (int k = 0; k < 3; ++k) copy_later(stage.start[lane].at[k], next_parent + k);
#pragma unroll
      for (int k = 0; k < 2; ++k) {
        if (updates && in_band(done) && writes_pair[k])
          copy_later(stage.u[k][lane], ascent.iterate + (top + done) * pitch + pairs_x[k]);
      }
    } else {
      copy_later(stage.start[lane], sweeps.from + at);
    }
    __pipeline_commit();
  };
  Quad<float> parent{};
  if constexpr (ascending)
    parent = {{coarse_row(top - Depth)[0], coarse_row(top - Depth)[1], coarse_row(top - Depth)[2]}};
#pragma unroll 1
  for (int i = 0; i < stage_count - 1; ++i) load(i - 2 * Depth);

  Quad<T> lines[Depth][2] = {};
  Quad<T> sources[Depth + unrolled_rows] = {};
#pragma unroll 1
  for (int done = -2 * Depth; done < rows;) {
#pragma unroll
    for (int step = 0; step < unrolled_rows; ++step, ++done) {
      __pipeline_wait_prior(stage_count - 2);
      const auto& stage = stage_of(done);
      Quad<T> ahead = stage.start[lane];
      sources[step + Depth] = stage.source[lane];
      load(done + stage_count - 1);
      if constexpr (ascending) {
        const Quad<float> next_parent = ahead;
        const Shared in_z = ascent.transfer.shared(0, top + done + Depth, true);
        ahead = interpolate_inner(parent, next_parent, in_z, ascent.transfer.axes[2].shift);
        parent = next_parent;
      }
#pragma unroll
      for (int sweep = 0; sweep < Depth; ++sweep) {
        const Quad<T> behind = lines[sweep][step % 2];
        const Quad<T>& here = lines[sweep][(step + 1) % 2];
        lines[sweep][step % 2] = ahead;
        const T line[6] = {
            __shfl_up_sync(gpu::whole_warp, here.at[3], 1),  here.at[0], here.at[1], here.at[2], here.at[3],
            __shfl_down_sync(gpu::whole_warp, here.at[0], 1)};
#pragma unroll
        for (int k = 0; k < 4; ++k) {
          const T target = cross.gather(behind.at[k], ahead.at[k], line[k], line[k + 2],
                                        sources[step + Depth - 1 - sweep].at[k]);
          ahead.at[k] =
              pass == PlanePass::unweighted ? target : blend(sweeps.weights[sweep], target, here.at[k]);
        }
      }
      const Index row = (top + done) * pitch;
      if (!in_band(done)) continue;
      if (!updates) {
        if (writes) *reinterpret_cast<Quad<T>*>(sweeps.to + row + x) = ahead;
      } else if constexpr (ascending) {
        __syncwarp();
        corrections[lane] = ahead;
        __syncwarp();
#pragma unroll
        for (int k = 0; k < 2; ++k) {
          if (!writes_pair[k]) continue;
          const double2 u = stage.u[k][lane];
          const float2 change = reinterpret_cast<const float2*>(corrections)[k * gpu::warp_size + lane];
          *reinterpret_cast<double2*>(ascent.iterate + row + pairs_x[k]) = {
              corrected(u.x, change.x, ascent.unscale), corrected(u.y, change.y, ascent.unscale)};
        }
      }
    }
#pragma unroll
    for (int i = 0; i < Depth; ++i) sources[i] = sources[i + unrolled_rows];
  }
  __pipeline_wait_prior(0);
}

template <class T, int Depth, PlanePass pass>
void launch_strips(Executor& executor, const Sweeps<T>& sweeps, const Ascent& ascent,
                   const Rectangle& inside) {
  const gpu::DeviceProperties& device = executor.gpu().properties();
  // Whole waves of warps, in bands as long as that allows, since each repeats 2 Depth rows.
  const Index strips = ceil_div(inside.width(), strip_columns - 2 * Depth);
  const Index wave = Index{device.multiprocessors} * resident_strips;
  const Index waves = ceil_div(strips * ceil_div(inside.height(), 1024), wave);
  const Index rows = round_up(ceil_div(inside.height(), waves * wave / strips), unrolled_rows);
  const auto points = static_cast<double>((rows + 2 * Depth) * strip_columns);
  gpu::launch(executor.gpu(), strip_kernel<T, Depth, pass>,
              {strips * ceil_div(inside.height(), rows),
               gpu::warp_size,
               {24 * points, gpu::arithmetic_cycles<T>(device, 6.0 * Depth * points)}},
              sweeps, ascent, inside, static_cast<int>(strips), static_cast<int>(rows));
}

}  // namespace twinkern::jobs::poisson

/// A block keeps a tile of a 2D level in registers through all the sweeps of a pass. A warp holds a few rows of
/// 128 columns, four in each lane. Neighbours in x come by shuffles, and the rows between warps go through
/// shared memory. Tiles overlap by a point per sweep, and wrap round the grid as its axes do.
#include <cstdlib>
#include "gpu/launch.cuh"
#include "poisson/equations.hpp"
#include "poisson/uniform/cycle.hpp"

namespace twinkern::jobs::poisson {
namespace {

using namespace gpu;

constexpr int tile_columns = 4 * warp_size;

enum class Kind { unweighted, weighted, ascending };

struct Overlap {
  int rows, columns;
};

/// What one thread holds.
template <class T, int Rows>
struct Patch {
  const UniformLevel<T>& level;
  Index top, left;  ///< Before wrapping.
  bool usual_rows, usual_columns;  ///< For the whole warp.

  __device__ __forceinline__ bool in_rows(int row) const { return top + row >= 0 && top + row < level.lattice.n[0]; }

  /// Calls `f(row, z)`, with z wrapped.
  template <class F>
  __device__ __forceinline__ void for_each_row(const F& f) const {
    Index z = wrapped(top, level.lattice.n[0]);
#pragma unroll
    for (int row = 0; row < Rows; ++row, z = after(z, level.lattice.n[0])) f(row, z);
  }

  __device__ __forceinline__ Quad<Index> columns() const {
    Quad<Index> x{{wrapped(left, level.lattice.n[2])}};
#pragma unroll
    for (int k = 1; k < 4; ++k) x.at[k] = after(x.at[k - 1], level.lattice.n[2]);
    return x;
  }

  __device__ __forceinline__ void load(const T* array, Quad<T> (&values)[Rows]) const {
    const Index pitch = level.lattice.pitch;
    if (usual_rows && usual_columns) {
      const T* at = array + top * pitch + left;
#pragma unroll
      for (int row = 0; row < Rows; ++row, at += pitch) values[row] = *reinterpret_cast<const Quad<T>*>(at);
      return;
    }
    const Quad<Index> x = columns();
    for_each_row([&](int row, Index z) {
#pragma unroll
      for (int k = 0; k < 4; ++k) values[row].at[k] = array[z * pitch + x.at[k]];
    });
  }

  __device__ __forceinline__ void interpolate(const Ascent& ascent, Quad<T> (&values)[Rows]) const {
    const Transfer& transfer = ascent.transfer;
    const auto plainly_halved = [&](int axis) { return transfer.halves(axis) && transfer.axes[axis].shift == 0; };
    if (usual_rows && usual_columns && plainly_halved(0) && plainly_halved(2)) {
      constexpr Parents middle{0, 0, 0.5F, 0.5F};
      float coarse[Rows / 2 + 1][3];
      const float* at = ascent.coarse + top / 2 * transfer.coarse.pitch + left / 2;
#pragma unroll
      for (int row = 0; row <= Rows / 2; ++row, at += transfer.coarse.pitch) {
        const float2 pair = *reinterpret_cast<const float2*>(at);
        coarse[row][0] = pair.x;
        coarse[row][1] = pair.y;
        coarse[row][2] = at[2];
      }
#pragma unroll
      for (int row = 0; row < Rows; ++row) {
        const auto line = [&](int j) {
          return row % 2 == 0 ? coarse[row / 2][j] : middle.mix(coarse[row / 2][j], coarse[(row + 1) / 2][j]);
        };
        values[row] = {{line(0), middle.mix(line(0), line(1)), line(1), middle.mix(line(1), line(2))}};
      }
      return;
    }
    const Quad<Index> x = columns();
    Parents in_x[4];
#pragma unroll
    for (int k = 0; k < 4; ++k) in_x[k] = transfer.parents(2, x.at[k]);
    for_each_row([&](int row, Index z) {
      const Parents in_z = transfer.parents(0, z);
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        values[row].at[k] = in_x[k].mix(transfer.interpolate<2>(ascent.coarse, in_z, {}, in_x[k].first),
                                        transfer.interpolate<2>(ascent.coarse, in_z, {}, in_x[k].second));
      }
    });
  }
};

/// The weights of a tile at the rim. They wait in shared memory, as the registers are full.
template <class T, int TileRows>
struct RimWeights {
  Weights<T> rows[TileRows];
  Quad<T> low[warp_size], high[warp_size], excess[warp_size], inverse[warp_size];
};

template <class T, int Rows, int Warps, Kind kind>
__global__ void __launch_bounds__(Warps* warp_size, Warps > 8 ? 1 : Warps > 4 ? 2 : 3)
    plane_kernel(Index first_block, const __grid_constant__ Sweeps<T> sweeps, const __grid_constant__ Ascent ascent,
                 Overlap overlap, unsigned across) {
  __shared__ Quad<T> edges[2][Warps][2][warp_size];
  __shared__ RimWeights<T, Warps * Rows> rim_weights;
  const UniformLevel<T>& level = sweeps.level;
  const Lattice& lattice = level.lattice;
  const int lane = lane_index();
  const int warp = warp_index();
  const auto block = static_cast<unsigned>(first_block) + blockIdx.x;
  const Index left = Index{block % across} * (tile_columns - 2 * overlap.columns) - overlap.columns;
  const Index top = Index{block / across} * (Warps * Rows - 2 * overlap.rows) - overlap.rows + warp * Rows;
  // Twice the rim, so that the coarse points are usual too.
  const Patch<T, Rows> patch{level, top, left + 4 * lane, top >= 2 * rim && top + Rows + 2 * rim < lattice.n[0],
                             left >= 2 * rim && left + tile_columns + 2 * rim < lattice.n[2]};
  const bool usual = patch.usual_rows && patch.usual_columns;
  const bool writes = 4 * lane >= overlap.columns && 4 * lane < tile_columns - overlap.columns && patch.left < lattice.n[2];
  const auto writes_row = [&](int row) {
    const int place = warp * Rows + row;
    return writes && place >= overlap.rows && place < Warps * Rows - overlap.rows && top + row < lattice.n[0];
  };

  Quad<T> values[Rows];
  Quad<T> sources[Rows];
  if constexpr (kind == Kind::ascending) {
    if (usual) patch.load(sweeps.source, sources);
    patch.interpolate(ascent, values);
    if (!usual) patch.load(sweeps.source, sources);
#pragma unroll
    for (int row = 0; row < Rows; ++row) {
      if (ascent.iterate != nullptr && writes_row(row)) prefetch(ascent.iterate + (top + row) * lattice.pitch + patch.left);
    }
  } else {
    patch.load(sweeps.from, values);
    patch.load(sweeps.source, sources);
  }
  if (!usual && lane < Rows) rim_weights.rows[warp * Rows + lane] = level.weights(0, wrapped(top + lane, lattice.n[0]));
  if (warp == 0) {
    const Quad<Index> x = patch.columns();
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      const Weights<T> weights = patch.usual_columns ? Weights<T>{1, 1, 0} : level.weights(2, x.at[k]);
      rim_weights.low[lane].at[k] = weights.low;
      rim_weights.high[lane].at[k] = weights.high;
      rim_weights.excess[lane].at[k] = weights.excess;
      rim_weights.inverse[lane].at[k] = inverse_diagonal<T>(0, 0, weights.excess);
    }
  }

#pragma unroll 1
  for (int sweep = 0; sweep < sweeps.count; ++sweep) {
    auto& shared = edges[sweep % 2];
    shared[warp][0][lane] = values[0];
    shared[warp][1][lane] = values[Rows - 1];
    __syncthreads();
    const Quad<T>& last = shared[lesser(warp + 1, Warps - 1)][0][lane];
    Quad<T> above = shared[greater(warp - 1, 0)][1][lane];
    const T weight = sweeps.weights[sweep];
    // `target(row, k, above, below, left, right)` is the value that would satisfy a point's equation.
    const auto sweep_rows = [&](const auto& targets) {
#pragma unroll
      for (int row = 0; row < Rows; ++row) {
        const Quad<T> here = values[row];
        const T line[6] = {__shfl_up_sync(whole_warp, here.at[3], 1), here.at[0], here.at[1], here.at[2], here.at[3],
                           __shfl_down_sync(whole_warp, here.at[0], 1)};
        const Quad<T> target = targets(row, above, row + 1 < Rows ? values[lesser(row + 1, Rows - 1)] : last, line);
#pragma unroll
        for (int k = 0; k < 4; ++k)
          values[row].at[k] = kind == Kind::unweighted ? target.at[k] : blend(weight, target.at[k], here.at[k]);
        above = here;
      }
    };
    if (usual) {
      sweep_rows([&](int row, const Quad<T>& up, const Quad<T>& down, const T(&line)[6]) {
        Quad<T> target;
#pragma unroll
        for (int k = 0; k < 4; ++k)
          target.at[k] = level.template gather<2>(up.at[k] + down.at[k], 0, line[k] + line[k + 2], sources[row].at[k]);
        return target;
      });
    } else {
      const Quad<T> low = rim_weights.low[lane];
      const Quad<T> high = rim_weights.high[lane];
      sweep_rows([&](int row, const Quad<T>& up, const Quad<T>& down, const T(&line)[6]) {
        const Weights<T> in_z = rim_weights.rows[warp * Rows + row];
        Quad<T> target = rim_weights.inverse[lane];
        if (in_z.excess != 0) {
#pragma unroll
          for (int k = 0; k < 4; ++k) target.at[k] = inverse_diagonal<T>(in_z.excess, 0, rim_weights.excess[lane].at[k]);
        }
#pragma unroll
        for (int k = 0; k < 4; ++k) {
          const T pull_x = Weights<T>{low.at[k], high.at[k], 0}.pull(line[k], line[k + 2]);
          target.at[k] *= level.template gather<2>(in_z.pull(up.at[k], down.at[k]), 0, pull_x, sources[row].at[k]);
        }
        return target;
      });
    }
  }

  const Index corner = top * lattice.pitch + patch.left;
  if (kind == Kind::ascending && ascent.iterate != nullptr) {
    constexpr int batch = Rows % 4 == 0 ? 4 : Rows / 2;
    const auto quad = [&](int row) { return reinterpret_cast<Quad<double>*>(ascent.iterate + corner + row * lattice.pitch); };
#pragma unroll
    for (int first = 0; first < Rows; first += batch) {
      Quad<double> u[batch];
#pragma unroll
      for (int i = 0; i < batch; ++i) u[i] = writes_row(first + i) ? *quad(first + i) : Quad<double>{};
#pragma unroll
      for (int i = 0; i < batch; ++i) {
#pragma unroll
        for (int k = 0; k < 4; ++k) u[i].at[k] = corrected(u[i].at[k], values[first + i].at[k], ascent.unscale);
        if (writes_row(first + i)) *quad(first + i) = u[i];
      }
    }
    return;
  }
#pragma unroll
  for (int row = 0; row < Rows; ++row) {
    if (writes_row(row)) *reinterpret_cast<Quad<T>*>(sweeps.to + corner + row * lattice.pitch) = values[row];
  }
}

template <class T, int Rows, int Warps, Kind kind>
void launch_shape(Executor& executor, const Sweeps<T>& sweeps, const Ascent& ascent) {
  const Lattice& lattice = sweeps.level.lattice;
  const Overlap overlap{static_cast<int>(round_up(sweeps.count, 2)), static_cast<int>(round_up(sweeps.count, 4))};
  const Index across = ceil_div(lattice.n[2], tile_columns - 2 * overlap.columns);
  constexpr double points = Warps * Rows * tile_columns;
  launch(executor, plane_kernel<T, Rows, Warps, kind>,
         {across * ceil_div(lattice.n[0], Warps * Rows - 2 * overlap.rows),
          Warps * warp_size,
          {24 * points, arithmetic_cycles<T>(executor.gpu().card(), 10.0 * sweeps.count * points)}},
         sweeps, ascent, overlap, static_cast<unsigned>(across));
}

template <class T, Kind kind>
void launch_tiles(Executor& executor, const Sweeps<T>& sweeps, const Ascent& ascent = {}) {
  if constexpr (sizeof(T) == 8) {
    launch_shape<T, 6, 6, kind>(executor, sweeps, ascent);
  } else if constexpr (kind == Kind::weighted) {
    launch_shape<T, 10, 8, kind>(executor, sweeps, ascent);
  } else {
    const char* v = getenv(sweeps.level.lattice.points() > atoi(getenv("SPLIT") ?: "400000") ? "BIG" : "SMALL");
    switch (v ? atoi(v) : 0) {
      case 0: return launch_shape<T, 10, 8, kind>(executor, sweeps, ascent);
      case 1: return launch_shape<T, 16, 6, kind>(executor, sweeps, ascent);
      case 2: return launch_shape<T, 16, 4, kind>(executor, sweeps, ascent);
      case 3: return launch_shape<T, 4, 12, kind>(executor, sweeps, ascent);
      case 4: return launch_shape<T, 8, 8, kind>(executor, sweeps, ascent);
    }
  }
}

}  // namespace

template <class T>
int sweep_plane_on_gpu(Executor& executor, const Sweeps<T>& wanted) {
  Sweeps<T> sweeps = wanted;
  sweeps.count = lesser(sweeps.count, sizeof(T) == 8 ? 4 : atoi(getenv("DEPTH") ?: "12"));
  if constexpr (sizeof(T) == 4) {
    if (std::all_of(sweeps.weights, sweeps.weights + sweeps.count, [](T weight) { return weight == 1; })) {
      launch_tiles<T, Kind::unweighted>(executor, sweeps);
      return sweeps.count;
    }
  }
  launch_tiles<T, Kind::weighted>(executor, sweeps);
  return sweeps.count;
}

template int sweep_plane_on_gpu(Executor&, const Sweeps<float>&);
template int sweep_plane_on_gpu(Executor&, const Sweeps<double>&);

void ascend_plane_on_gpu(Executor& executor, const Sweeps<float>& sweeps, const Ascent& ascent) {
  launch_tiles<float, Kind::ascending>(executor, sweeps, ascent);
}

}  // namespace twinkern::jobs::poisson

/// A block takes a tile of 64 x 48 columns of a 3D level through several sweeps at once. It walks along z, each
/// sweep one plane behind the last, with two planes of each in registers. A thread holds two points in x, whose
/// neighbours come by shuffles, and four in y, whose neighbours go through shared memory. Tiles overlap by a
/// point per sweep, and wrap round the grid as its axes do.
#include "gpu/launch.cuh"
#include "poisson/uniform/sweeps.hpp"

namespace twinkern::jobs::poisson {
namespace {

using namespace gpu;

constexpr int rows = 4;
constexpr int warps = 12;
constexpr int planes_ahead = 3;

/// As many as the registers and 48 KiB of shared memory hold.
template <class T>
constexpr int depth = 16 / sizeof(T);
template <class T>
constexpr int inner_columns = 2 * warp_size - 2 * depth<T>;
template <class T>
constexpr int inner_rows = warps* rows - 2 * depth<T>;

template <class T>
struct alignas(2 * sizeof(T)) Pair {
  T at[2];
};

template <class T>
struct Patch {
  Pair<T> row[rows];
};

struct Bands {
  unsigned across, down;
  int planes;
};

template <class T>
__global__ void __launch_bounds__(warps* warp_size, 1)
    volume_kernel(Index first_block, const __grid_constant__ Sweeps<T> sweeps, Bands bands) {
  constexpr int Depth = depth<T>;
  __shared__ Pair<T> edges[2][Depth][warps][2][warp_size];
  const UniformLevel<T>& level = sweeps.level;
  const Lattice& lattice = level.lattice;
  const int lane = lane_index();
  const int warp = warp_index();
  const auto block = static_cast<unsigned>(first_block) + blockIdx.x;
  const Index left = Index{block % bands.across} * inner_columns<T> - Depth + 2 * lane;
  const Index top = Index{block / bands.across % bands.down} * inner_rows<T> - Depth + rows * warp;
  const Index first = Index{block / bands.across / bands.down} * bands.planes;
  const int planes = static_cast<int>(lesser<Index>(bands.planes, lattice.n[0] - first));

  const Index x = wrapped(left, lattice.n[2]);
  const Index second = after(x, lattice.n[2]) - x;
  const Weights<T> in_x[2] = {level.weights(2, x), level.weights(2, x + second)};
  Weights<T> in_y[rows];
  Index starts[rows];
  Patch<T> inverse;
  unsigned written_rows = 0;
#pragma unroll
  for (int r = 0; r < rows; ++r) {
    const Index y = wrapped(top + r, lattice.n[1]);
    in_y[r] = level.weights(1, y);
    starts[r] = y * lattice.pitch + x;
    for (int k = 0; k < 2; ++k) inverse.row[r].at[k] = inverse_diagonal<T>(0, in_y[r].excess, in_x[k].excess);
    const int place = rows * warp + r;
    if (place >= Depth && place < Depth + inner_rows<T> && top + r < lattice.n[1]) written_rows |= 1U << r;
  }
  if (2 * lane < Depth || 2 * lane >= Depth + inner_columns<T> || left >= lattice.n[2]) written_rows = 0;

  const Index plane_size = lattice.stride(0);
  const auto load = [&](const T* plane, bool ahead) {
    Patch<T> patch;
#pragma unroll
    for (int r = 0; r < rows; ++r) {
      patch.row[r] = {{plane[starts[r]], plane[starts[r] + second]}};
      if (ahead) prefetch(plane + starts[r] + planes_ahead * plane_size);
    }
    return patch;
  };

  // Sweep s makes the plane s + 1 behind the one that has just arrived.
  Patch<T> held[Depth][2] = {};
  Patch<T> sources[Depth] = {};
  unsigned z_slots = 0;  // Of those planes, in four bits each.
  Index z = wrapped(first - Depth, lattice.n[0]);
  Patch<T> arriving = load(sweeps.from + z * plane_size, false);
  T* to = sweeps.to + (first - 2 * Depth) * plane_size;
#pragma unroll 1
  for (int pair = -2 * Depth; pair < planes; pair += 2) {
#pragma unroll
    for (int turn = 0; turn < 2; ++turn, to += plane_size) {
      Patch<T> ahead = arriving;
      const int slot = slot_of(z, lattice.n[0]);
      const bool prefetching = z + planes_ahead + 1 < lattice.n[0];
      const Patch<T> source = load(sweeps.source + z * plane_size, prefetching);
      z = after(z, lattice.n[0]);
      arriving = load(sweeps.from + z * plane_size, prefetching);
      __syncthreads();
#pragma unroll
      for (int s = 0; s < Depth; ++s) {
        const Patch<T> behind = held[s][turn];
        const Patch<T>& here = held[s][1 - turn];
        held[s][turn] = ahead;
        edges[turn][s][warp][0][lane] = ahead.row[0];
        edges[turn][s][warp][1][lane] = ahead.row[rows - 1];
        const Pair<T> south = edges[1 - turn][s][greater(warp - 1, 0)][1][lane];
        const Pair<T> north = edges[1 - turn][s][lesser(warp + 1, warps - 1)][0][lane];
        const unsigned z_slot = z_slots >> 4 * s & 15;
        const Weights<T> in_z = level.tables->at[0][z_slot];
        Patch<T> target;
#pragma unroll
        for (int r = 0; r < rows; ++r) {
          const Pair<T>& line = here.row[r];
          const T beside[4] = {__shfl_up_sync(whole_warp, line.at[1], 1), line.at[0], line.at[1],
                               __shfl_down_sync(whole_warp, line.at[0], 1)};
          const Pair<T>& low = r == 0 ? south : here.row[greater(r - 1, 0)];
          const Pair<T>& high = r == rows - 1 ? north : here.row[lesser(r + 1, rows - 1)];
#pragma unroll
          for (int k = 0; k < 2; ++k) {
            target.row[r].at[k] = level.template gather<3>(
                in_z.pull(behind.row[r].at[k], ahead.row[r].at[k]), in_y[r].pull(low.at[k], high.at[k]),
                in_x[k].pull(beside[k], beside[k + 2]), sources[s].row[r].at[k]);
          }
        }
        const auto finish = [&](const auto& inverse_at) {
#pragma unroll
          for (int i = 0; i < 2 * rows; ++i) {
            ahead.row[i / 2].at[i % 2] = blend(sweeps.weights[s], inverse_at(i / 2, i % 2) * target.row[i / 2].at[i % 2],
                                               here.row[i / 2].at[i % 2]);
          }
        };
        if (in_z.excess == 0) {
          finish([&](int r, int k) { return inverse.row[r].at[k]; });
        } else {
          finish([&](int r, int k) {
            return inverse_diagonal(in_z.excess, level.weights(1, starts[r] / lattice.pitch).excess, in_x[k].excess);
          });
        }
      }
#pragma unroll
      for (int s = Depth - 1; s > 0; --s) sources[s] = sources[s - 1];
      sources[0] = source;
      z_slots = z_slots << 4 | slot;
#pragma unroll
      for (int r = 0; r < rows; ++r) {
        if (static_cast<unsigned>(pair + turn) < static_cast<unsigned>(planes) && (written_rows >> r & 1) != 0)
          *reinterpret_cast<Pair<T>*>(to + starts[r]) = ahead.row[r];
      }
    }
  }
}

}  // namespace

template <class T>
int sweep_volume_on_gpu(Executor& executor, const Sweeps<T>& wanted) {
  const Card& card = executor.gpu().card();
  const Lattice& lattice = wanted.level.lattice;
  Sweeps<T> sweeps = wanted;
  // A sweep with a weight of zero changes nothing.
  std::fill(sweeps.weights + sweeps.count, std::end(sweeps.weights), 0);
  const Index across = ceil_div(lattice.n[2], inner_columns<T>);
  const Index down = ceil_div(lattice.n[1], inner_rows<T>);
  // The bands in z that take the fewest steps in whole waves of blocks. Each repeats 2 depth planes.
  const auto blocks = [&](Index planes) { return across * down * ceil_div(lattice.n[0], planes); };
  const auto steps = [&](Index planes) { return ceil_div(blocks(planes), card.multiprocessors) * (planes + 2 * depth<T>); };
  Index planes = 2;
  for (Index tried = 4; tried <= lesser<Index>(lattice.n[0] + 1, 1024); tried += 2)
    planes = steps(tried) < steps(planes) ? tried : planes;
  const auto points = static_cast<double>((planes + 2 * depth<T>) * warps * rows * 2 * warp_size);
  launch(executor, volume_kernel<T>,
         {blocks(planes),
          warps * warp_size,
          {3.0 * sizeof(T) * points, arithmetic_cycles<T>(card, 14.0 * depth<T> * points)}},
         sweeps, Bands{static_cast<unsigned>(across), static_cast<unsigned>(down), static_cast<int>(planes)});
  return lesser(sweeps.count, depth<T>);
}

template int sweep_volume_on_gpu(Executor&, const Sweeps<float>&);
template int sweep_volume_on_gpu(Executor&, const Sweeps<double>&);

}  // namespace twinkern::jobs::poisson

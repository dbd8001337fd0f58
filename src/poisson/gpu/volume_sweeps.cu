/// A block takes a tile of 64 x 40 columns of a 3D level through several sweeps at once. It walks along z,
/// each sweep one plane behind the last, with two planes of each in registers. A thread holds two points in
/// x, whose neighbours come by shuffles, and several in y, whose neighbours go through shared memory. Tiles
/// overlap by a point per sweep, and wrap round the grid as its axes do.
#include "exec/executor.hpp"
#include "gpu/launch.cuh"
#include "poisson/operator/constant/sweeps.hpp"

namespace twinkern::jobs::poisson {
namespace {

using namespace gpu;

constexpr int tile_columns = 2 * warp_size;
constexpr int warps = 8;
// Prefetching 1 or 3 planes ahead was as fast, and 6 slower (H200).
constexpr int planes_ahead = 2;

// Five ran 1.15 times as fast as four, and six outgrow the registers (H200, 512^3).
template <class T>
constexpr int rows_each = sizeof(T) == 4 ? 5 : 3;

/// As many as the registers hold.
template <class T>
constexpr int depth = 16 / sizeof(T);

template <class T>
struct alignas(2 * sizeof(T)) Pair {
  T at[2];
};

struct Bands {
  int across, down, planes;
};

template <class T, bool Weighted>
__global__ void __launch_bounds__(warps* warp_size, 1)
    volume_kernel(Index first_block, const __grid_constant__ Sweeps<T> sweeps, Bands bands) {
  constexpr int Depth = depth<T>;
  constexpr int Rows = rows_each<T>;
  struct Patch {
    Pair<T> row[Rows];
  };
  __shared__ Pair<T> edges[2][Depth][warps][2][warp_size];
  __shared__ SweepTables<T> tables;
  share(*sweeps.level.tables, tables);
  __syncthreads();
  const Lattice& lattice = sweeps.level.lattice;
  const int n[3] = {static_cast<int>(lattice.n[0]), static_cast<int>(lattice.n[1]),
                    static_cast<int>(lattice.n[2])};
  const auto pitch = static_cast<int>(lattice.pitch);
  const int lane = lane_index();
  const int warp = shuffle(warp_index(), 0);  // Tells the compiler that all lanes agree.
  const auto block = static_cast<int>(first_block + blockIdx.x);
  const int left = block % bands.across * (tile_columns - 2 * Depth) - Depth;
  const int top = block / bands.across % bands.down * (warps * Rows - 2 * Depth) - Depth + Rows * warp;
  const int first = block / bands.across / bands.down * bands.planes;
  const int planes = min(bands.planes, n[0] - first);

  const bool whole = left >= 0 && left + tile_columns <= n[2];
  const int x = wrapped(left + 2 * lane, n[2]);
  const int second = after(x, n[2]);
  const int x_slots[2] = {slot_of(x, n[2]), slot_of(second, n[2])};
  const Weights<T> in_x[2] = {tables.weights[2][x_slots[0]], tables.weights[2][x_slots[1]]};
  Weights<T> in_y[Rows];
  Index starts[Rows];  // In bytes, which halves the work for an address.
  Patch inner_inverses;
  unsigned y_slots = 0;  // In four bits each.
  unsigned written_rows = 0;
  int y = wrapped(top, n[1]);
#pragma unroll
  for (int r = 0; r < Rows; ++r, y = after(y, n[1])) {
    const int slot = slot_of(y, n[1]);
    y_slots |= slot << 4 * r;
    in_y[r] = tables.weights[1][slot];
    starts[r] = Index{y * pitch + x} * sizeof(T);
    inner_inverses.row[r] = {
        {tables.inverses[slot][rim][x_slots[0]], tables.inverses[slot][rim][x_slots[1]]}};
    const int place = Rows * warp + r;
    if (place >= Depth && place < warps * Rows - Depth && top + r < n[1]) written_rows |= 1U << r;
  }
  if (2 * lane < Depth || 2 * lane >= tile_columns - Depth || left + 2 * lane >= n[2]) written_rows = 0;
  const Index plane_size = lattice.stride(0);
  // The lanes share out the warp's rows to prefetch.
  const int prefetched = wrapped(top + min(lane / 4, Rows - 1), n[1]) * pitch +
                         wrapped(left + lane % 4 * (tile_columns - 1) / 3, n[2]);

  const auto row_in = [&](const T* plane, int r) {
    return const_cast<T*>(reinterpret_cast<const T*>(reinterpret_cast<const char*>(plane) + starts[r]));
  };
  const auto load = [&](const T* plane) {
    Patch patch;
    if (whole) {
#pragma unroll
      for (int r = 0; r < Rows; ++r) patch.row[r] = *reinterpret_cast<const Pair<T>*>(row_in(plane, r));
    } else {
#pragma unroll
      for (int r = 0; r < Rows; ++r) patch.row[r] = {{*row_in(plane, r), row_in(plane, r)[second - x]}};
    }
    return patch;
  };

  // Sweep s makes the plane s + 1 behind the one that has just arrived.
  Patch held[Depth][2] = {};
  Patch sources[Depth] = {};
  constexpr unsigned recent = (1U << 4 * Depth) - 1;
  constexpr unsigned all_inner = recent / 15 * rim;
  unsigned z_slots = all_inner;  // Of those planes.
  int z = wrapped(first - Depth, n[0]);
  Patch arriving = load(sweeps.from + z * plane_size);
  int done = -2 * Depth;
  const auto advance = [&]<bool Inner>(std::bool_constant<Inner>) {
#pragma unroll
    for (int turn = 0; turn < 2; ++turn, ++done) {
      Patch ahead = arriving;
      const int arrived = z;
      z = Inner ? z + 1 : after(z, n[0]);
      arriving = load(sweeps.from + z * plane_size);
      const Patch source = load(sweeps.source + arrived * plane_size);
      if constexpr (Inner) {
        prefetch(sweeps.from + (z + planes_ahead) * plane_size + prefetched);
        prefetch(sweeps.source + (arrived + planes_ahead) * plane_size + prefetched);
      }
      __syncthreads();
#pragma unroll
      for (int s = 0; s < Depth; ++s) {
        const Patch behind = held[s][turn];
        const Patch& here = held[s][1 - turn];
        held[s][turn] = ahead;
        edges[turn][s][warp][0][lane] = ahead.row[0];
        edges[turn][s][warp][1][lane] = ahead.row[Rows - 1];
        const Pair<T> south = edges[1 - turn][s][max(warp - 1, 0)][1][lane];
        const Pair<T> north = edges[1 - turn][s][min(warp + 1, warps - 1)][0][lane];
        const unsigned z_slot = z_slots >> 4 * s & 15;
        const T coupling = sweeps.level.inner_weights[0];
        const Weights<T> in_z = Inner ? Weights<T>{coupling, coupling} : tables.weights[0][z_slot];
#pragma unroll
        for (int r = 0; r < Rows; ++r) {
          const Pair<T>& line = here.row[r];
          const T beside[4] = {__shfl_up_sync(whole_warp, line.at[1], 1), line.at[0], line.at[1],
                               __shfl_down_sync(whole_warp, line.at[0], 1)};
          const Pair<T>& low = r == 0 ? south : here.row[max(r - 1, 0)];
          const Pair<T>& high = r == Rows - 1 ? north : here.row[min(r + 1, Rows - 1)];
#pragma unroll
          for (int k = 0; k < 2; ++k) {
            const T inverse = Inner ? inner_inverses.row[r].at[k]
                                    : tables.inverses[y_slots >> 4 * r & 15][z_slot][x_slots[k]];
            const T target = Star<T>{{in_z, in_x[k]}, in_y[r], inverse}.template target<3>(
                behind.row[r].at[k], ahead.row[r].at[k], low.at[k], high.at[k], beside[k], beside[k + 2],
                sources[s].row[r].at[k]);
            ahead.row[r].at[k] = Weighted ? blend(sweeps.weights[s], target, line.at[k]) : target;
          }
        }
      }
#pragma unroll
      for (int s = Depth - 1; s > 0; --s) sources[s] = sources[s - 1];
      sources[0] = source;
      if constexpr (!Inner) z_slots = (z_slots << 4 | slot_of(arrived, n[0])) & recent;
      const unsigned written = static_cast<unsigned>(done) < static_cast<unsigned>(planes) ? written_rows : 0;
      T* to = sweeps.to + (first + done) * plane_size;
#pragma unroll
      for (int r = 0; r < Rows; ++r) {
        if ((written >> r & 1) != 0) *reinterpret_cast<Pair<T>*>(row_in(to, r)) = ahead.row[r];
      }
    }
  };
  while (done < planes) {  // NOLINT(bugprone-infinite-loop): advance counts them.
#pragma unroll 1
    while (done < planes && z_slots == all_inner && z >= rim && z < n[0] - (rim + 2 + planes_ahead))
      advance(std::true_type{});
    if (done < planes) advance(std::false_type{});
  }
}

template <class T, bool Weighted>
void launch_tiles(Executor& executor, const Sweeps<T>& sweeps) {
  constexpr int Rows = rows_each<T>;
  const DeviceProperties& device = executor.gpu().properties();
  const Lattice& lattice = sweeps.level.lattice;
  const Index across = ceil_div(lattice.n[2], tile_columns - 2 * depth<T>);
  const Index down = ceil_div(lattice.n[1], warps * Rows - 2 * depth<T>);
  // The bands in z that take the fewest steps in whole waves of blocks. Each repeats 2 depth planes.
  const auto blocks = [&](Index planes) { return across * down * ceil_div(lattice.n[0], planes); };
  const auto steps = [&](Index planes) {
    return ceil_div(blocks(planes), device.multiprocessors) * (planes + 2 * depth<T>);
  };
  Index planes = 2;
  for (Index tried = 4; tried <= min<Index>(lattice.n[0] + 1, 1024); tried += 2)
    planes = steps(tried) < steps(planes) ? tried : planes;
  const auto points = static_cast<double>((planes + 2 * depth<T>)*warps * Rows * tile_columns);
  launch(executor.gpu(), volume_kernel<T, Weighted>,
         {blocks(planes),
          warps * warp_size,
          {3.0 * sizeof(T) * points, arithmetic_cycles<T>(device, 10.0 * depth<T> * points)}},
         sweeps, Bands{static_cast<int>(across), static_cast<int>(down), static_cast<int>(planes)});
}

}  // namespace

template <class T>
int sweep_volume_on_gpu(Executor& executor, const Sweeps<T>& sweeps) {
  if constexpr (sizeof(T) == 8) {
    launch_tiles<T, true>(executor, sweeps);
  } else {
    with_flag(!sweeps.unweighted(depth<T>),
              [&](auto weighted) { launch_tiles<T, weighted>(executor, sweeps); });
  }
  return min(sweeps.count, depth<T>);
}

template int sweep_volume_on_gpu(Executor&, const Sweeps<float>&);
template int sweep_volume_on_gpu(Executor&, const Sweeps<double>&);

}  // namespace twinkern::jobs::poisson

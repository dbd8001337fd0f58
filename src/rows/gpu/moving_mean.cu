/// The moving mean of rows/moving_mean.hpp.
///
/// A thread takes a group, and a block stages the samples of its groups in shared memory with their halo. If
/// the halo is too wide for that, other launches find the totals first, and a block stages each side apart.
#include "rows/gpu/tile_copy.cuh"
#include "rows/moving_mean.hpp"

namespace twinkern::jobs::rows {
namespace {

using namespace gpu;

constexpr int most_threads = 512;

enum class Phase { whole, totals, rewrite };

/// A bit for each sample of a line that is present.
struct LineMask {
  __device__ __forceinline__ bool has(int k) const { return (bits >> k & 1) != 0; }
  __device__ __forceinline__ double count(int n) const { return __popc(bits << (32 - n)); }

  unsigned bits;
};

/// A side of a tile in shared memory.
struct Staged {
  int at;            ///< The element of its first sample.
  int start, count;  ///< Where the side of the tile's first group starts among its samples, and how many those are.
};

template <class T>
struct Group {
  using Sample = T;
  using Number = double;
  using Presence = LineMask;
  static constexpr bool centred = sizeof(T) == 8;

  template <int Count>
  struct Line : LineMask {
    __device__ __forceinline__ T operator[](int k) const { return group.read(from, k); }
    __device__ __forceinline__ double deviation(int k, T origin) const {
      if constexpr (centred) {
        return has(k) ? difference<true>((*this)[k], origin) : 0;
      } else {
        return held[k];
      }
    }

    const Group& group;
    const T* from;
    T held[centred ? 1 : Count];  ///< 0 where absent.
  };

  __device__ __forceinline__ T read(const T* from, int k) const {
    if constexpr (std::is_integral_v<T>) return from[k * step] ^ sign_bit;
    return from[k * step];
  }

  template <int Count>
  __device__ __forceinline__ Line<Count> line(Side side, int offset) const {
    const Staged& staged = sides[side];
    const int start = min(max(staged.start + first + offset, -Count), staged.count);
    constexpr unsigned all = (1U << Count) - 1;
    Line<Count> line{{all << max(-start, 0) & all >> max(start + Count - staged.count, 0)},
                     *this,
                     row + staged.at + start * step};
    if (skip_nan) {
#pragma unroll
      for (int k = 0; k < Count; ++k) line.bits &= Samples<T>::missing(line[k]) ? ~(1U << k) : ~0U;
    }
    if constexpr (!centred) {
#pragma unroll
      for (int k = 0; k < Count; ++k) line.held[k] = line[k];
      if (__any_sync(__activemask(), line.bits != all)) {
#pragma unroll
        for (int k = 0; k < Count; ++k) line.held[k] = line.has(k) ? line.held[k] : 0;
      }
    }
    return line;
  }

  __device__ __forceinline__ T centre(int j) const {
    return read(row + sides[own].at + (sides[own].start + first) * step, j);
  }

  static __device__ __forceinline__ bool is_steady(LineMask left, LineMask right) {
    return __all_sync(__activemask(), (left.bits ^ right.bits) << (33 - group_length) == 0) != 0;
  }

  /// The steps of a division, less its tests for numbers that a count cannot be.
  static __device__ __forceinline__ double reciprocal(double count) {
    double rough = 0;
    asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(rough) : "d"(count));
    const double error = fnma(count, rough, 1);
    const double near = fma(rough, fma(error, error, error), rough);
    return fma(near, fnma(count, near, 1), near);
  }

  template <class U>
  static __device__ __forceinline__ U load(const double* from) {
    return *reinterpret_cast<const U*>(from);
  }
  template <class U>
  static __device__ __forceinline__ void store(double* to, U value) {
    *reinterpret_cast<U*>(to) = value;
  }

  const T* row;
  const Staged (&sides)[3];
  int first, step;
  bool skip_nan;
  std::uint64_t sign_bit;
  double position;
};

template <class T>
struct Layout {
  /// The row and the group of a thread.
  __device__ __forceinline__ int2 place(int number, const SmallDivisor& of_row) const {
    const int major = (across ? rows : of_row).quotient(number);
    const int minor = number - major * (across ? rows : of_row).value;
    return across ? int2{minor, major} : int2{major, minor};
  }

  SmallDivisor rows, groups, halo_groups;  ///< Of a tile.
  Index row_blocks, segments;
  int halo, row_pitch, step;
  int tile_at, side_pitch;  ///< In elements of shared memory, which starts with the totals.
  bool across;
  Index blocks_ahead, ahead;  ///< To prefetch, and the same in elements.
  TileCopy<T> in, out;
};

template <class T, bool Whole>
__global__ void __launch_bounds__(most_threads, sizeof(T) == 4 ? 2 : 1)
    moving_mean_kernel(Index first_block, const __grid_constant__ AnyRows rows, const Windows windows,
                       const __grid_constant__ Layout<T> layout, Totals totals, Phase phase) {
  const Division block = divide(first_block + blockIdx.x, layout.row_blocks * layout.segments);
  const Division tile = divide(block.remainder, layout.across ? layout.row_blocks : layout.segments);
  const Index outer = block.quotient, segment = layout.across ? tile.quotient : tile.remainder;
  const Index first_row = (layout.across ? tile.remainder : tile.quotient) * layout.rows.value;
  const int tile_rows = static_cast<int>(min<Index>(rows.set.inner - first_row, layout.rows.value));
  const int groups = layout.groups.value;
  const Index skipped = segment * groups * group_length;
  const bool rewrites = Whole || phase == Phase::rewrite;
  const Index first = windows.first + skipped - (rewrites ? 0 : windows.lead * group_length);
  T* room = shared_memory<T>() + layout.tile_at;

  follow_previous();
  Staged sides[3];
#pragma unroll 1
  for (int side = rewrites && !Whole ? earlier : own; side <= (rewrites && !Whole ? later : own); ++side) {
    const Index start = first + windows.start(side);
    const Index from = min(max<Index>(start - (Whole ? layout.halo : 0), 0), windows.length);
    const Index to = min(start + groups * group_length + layout.halo, windows.length);
    const void* corner = rows.sample(outer, first_row, from);
    T* at = layout.in.place(room + (Whole ? 0 : side * layout.side_pitch), corner);
    const Staged staged{static_cast<int>(at - room),
                        static_cast<int>(min<Index>(max<Index>(start - from, -(1 << 20)), 1 << 20)),
                        static_cast<int>(max<Index>(to - from, 0))};
    layout.in.stage(tile_rows, staged.count, corner, rows.dtype, at);
    if (Whole && thread_index() == 0 && first_block + blockIdx.x < layout.blocks_ahead)
      prefetch(static_cast<const T*>(corner) + layout.ahead, tile_rows * staged.count);
#pragma unroll
    for (int each = earlier; each <= later; ++each) {
      if (Whole || each == side) sides[each] = staged;
      if (Whole) sides[each].start += static_cast<int>(windows.start(each));
    }
  }
  const auto group_at = [&](int2 place) {
    return Group<T>{room + place.x * layout.row_pitch,
                    sides,
                    place.y * group_length,
                    layout.step,
                    windows.skip_nan,
                    is_signed_integer(rows.dtype) ? std::uint64_t{1} << 63 : 0,
                    static_cast<double>(first + place.y * group_length)};
  };
  const int2 place = layout.place(thread_index(), layout.groups);
  const Index row_entries = Whole ? groups + static_cast<int>(windows.wholes) - 1 : totals.entries / rows.set.count();
  const auto entry_of = [&](int2 at) -> Index {
    if (Whole) return layout.across ? at.y * layout.rows.value + at.x : at.x * static_cast<int>(row_entries) + at.y;
    const Index group = segment * groups + at.y;
    return layout.across ? (outer * row_entries + group) * rows.set.inner + first_row + at.x
                         : (outer * rows.set.inner + first_row + at.x) * row_entries + group;
  };
  finish_copies();

  if (Whole) totals.data = shared_memory<double>();
  if (Whole ? windows.wholes > 0 : !rewrites) {
    // The halo comes last, since it is often outside the row.
    const int lead = Whole ? static_cast<int>(windows.lead) : 0, inside = layout.rows.value * groups;
#pragma unroll 1
    for (int i = thread_index(); i < (Whole ? static_cast<int>(totals.entries) : inside); i += blockDim.x) {
      int2 at = i < inside ? layout.place(i, layout.groups) : layout.place(i - inside, layout.halo_groups);
      if (i >= inside) at.y += at.y < lead ? -lead : groups - lead;
      if (!Whole && (at.x >= tile_rows || segment * groups + at.y >= row_entries)) continue;
      const int start = sides[own].start + at.y * group_length;
      Partial<Group<T>> total;
      if (start >= 0 && start < sides[own].count) total = total_of_group(group_at(at), windows.skip_nan);
      totals.store(totals.data + entry_of({at.x, at.y + lead}), total);
    }
    if (!Whole) return;
    __syncthreads();
#pragma unroll 1
    for (int level = 1; level <= windows.levels; ++level) {
#pragma unroll 1
      for (int i = thread_index(); i < static_cast<int>(totals.entries_of(level)); i += blockDim.x)
        totals.raise<Group<T>>(level, i);
      __syncthreads();
    }
  }

  const int length = static_cast<int>(min<Index>(windows.last - first, groups * group_length));
  const int count = place.x < tile_rows ? length - place.y * group_length : 0;
  T results[group_length];
  if (count > 0) {
    rewrite_group(group_at(place), windows, totals, entry_of(place),
                  [&](int j, double residual) { results[j] = bit_cast<T>(static_cast<Floating<T>>(residual)); });
  }
  T* corner = &rows.out.at<T>(outer, first_row) + skipped * rows.out.strides.step;
  T* staged = layout.out.place(room, corner);
  T* to = staged + place.x * layout.row_pitch + place.y * group_length * layout.step;
  __syncthreads();
#pragma unroll
  for (int j = 0; j < group_length; ++j) {
    if (j < count) to[j * layout.step] = results[j];
  }
  __syncthreads();
  layout.out.store(tile_rows, length, corner, staged);
}

template <class T>
__global__ void __launch_bounds__(256) raise_kernel(Index first_block, Totals totals, int level) {
  follow_previous();
  const Index i = (first_block + blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < totals.entries_of(level)) totals.raise<Group<T>>(level, i);
}

int knob(const char* name, int usual) { return getenv(name) ? atoi(getenv(name)) : usual; }

template <class T>
void remove_moving_mean(Executor& executor, const AnyRows& rows, const Windows& windows) {
  const DeviceProperties& device = executor.gpu().properties();
  const RowSet& set = rows.set;
  const Index all_groups = windows.groups(), halo_groups = max<Index>(windows.wholes - 1, 0);
  const int arrays = Totals::arrays(Group<T>::centred, windows.skip_nan) * (windows.levels + 1);
  Layout<T> layout{};
  layout.across = set.inner > 1 && std::abs(rows.x.strides.inner) < std::abs(rows.x.strides.step);
  // Rows that lie side by side are taken a sector or more at a time.
  const Index sector = 32 / sizeof(T);
  const Index least_rows = layout.across ? min(set.inner, sector) : 1;

  TileShape tile{};
  Totals totals{nullptr, 0, 0, 1, windows.skip_nan};
  // Fills a block of at most so many threads, and returns its bytes of shared memory.
  const auto lay_out = [&](Index threads, bool whole) {
    Index tile_rows = least_rows;
    while (layout.across && tile_rows < min(set.inner, 4 * sector) &&
           2 * tile_rows * (whole ? 8 * (halo_groups + 2) : 8) <= threads)
      tile_rows = min(2 * tile_rows, set.inner);
    layout.segments = ceil_div(all_groups, threads / tile_rows);
    const Index groups = ceil_div(all_groups, layout.segments);
    if (layout.segments == 1 && whole) tile_rows = min(threads / groups, set.inner);
    layout.across = layout.across && tile_rows > 1;
    layout.rows = tile_rows;
    layout.groups = groups;
    layout.row_blocks = ceil_div(set.inner, tile_rows);
    layout.halo = static_cast<int>(whole ? windows.halo() : 2 * group_length);
    const auto length = static_cast<int>(min(groups * group_length + 2 * layout.halo, windows.length));
    // Short rows would share banks.
    const auto pitch = static_cast<int>(length < 256 ? round_up(length, group_length) : length);
    tile = {layout.rows.value, length, layout.across ? 1 : pitch, layout.across ? layout.rows.value : 1};
    layout.row_pitch = tile.row_pitch;
    layout.step = tile.step;
    totals.entries = whole && windows.wholes > 0 ? tile_rows * (groups + halo_groups) : 0;
    // Lines may start before the samples or end after them.
    const Index margin = 2 * group_length * tile.step;
    layout.tile_at = static_cast<int>(round_up(arrays * totals.entries * 8 / Index{sizeof(T)} + margin, 4));
    layout.side_pitch = static_cast<int>(round_up(tile_rows * pitch + TileCopy<T>::slack, 4));
    return (layout.tile_at + (whole ? 1 : 3) * layout.side_pitch + margin) * Index{sizeof(T)};
  };
  const Index budget = min(device.shared_bytes, 110 << 10);
  const Index usual = knob("TK_THREADS", 288) * 4 / sizeof(T);
  Index threads = std::clamp<Index>(4 * least_rows * halo_groups, usual, most_threads);
  bool whole = least_rows * halo_groups <= 2 * threads;
  Index bytes = 0;
  while (whole && (bytes = lay_out(threads, true)) > budget) {
    threads /= 2;
    whole = threads >= warp_size && least_rows * halo_groups <= 2 * threads;
  }
  if (!whole) bytes = lay_out(knob("TK_WIDE", 256) * 4 / sizeof(T), false);

  threads = round_up(tile.rows * layout.groups.value, warp_size);
  const auto copy = [&](const RowStrides& strides, int element_bytes, bool converts, bool cropped) {
    return TileCopy<T>(tile, cropped, set, strides, element_bytes, converts, static_cast<int>(threads));
  };
  layout.in = copy(rows.x.strides, rows.sample_bytes,
                   std::is_floating_point_v<T> && rows.dtype != floating_type(sizeof(T) == 8), false);
  layout.out = copy(rows.out.strides, sizeof(T), false, windows.last - windows.first < windows.length);
  const double samples = static_cast<double>(threads + tile.rows * (whole ? halo_groups : 0)) * group_length;
  const auto run = [&](auto kernel, Phase phase) {
    const Grid grid{.blocks = set.outer * layout.row_blocks * layout.segments,
                    .threads = static_cast<int>(threads),
                    .cost = {4 * samples * sizeof(T), arithmetic_cycles<double>(device, 48 * samples)},
                    .shared_bytes = static_cast<int>(bytes),
                    .early = true};
    launch(executor.gpu(), kernel, grid, rows, windows, layout, totals, phase);
  };
  if (whole) {
    layout.halo_groups = max<Index>(halo_groups, 1);
    totals.size = totals.entries * (windows.levels + 1);
    totals.step = tile.step;
    const Index row_stride = layout.across ? 1 : windows.length;
    if (layout.in.is_run() && set.outer == 1 && (set.inner == 1 || rows.x.strides.inner == row_stride) && knob("TK_AHEAD", 6) > 0) {
      layout.ahead = (knob("TK_AHEAD", 6) << 20) / sizeof(T);
      layout.blocks_ahead = (set.inner * windows.length - layout.ahead) / (tile.rows * tile.length) - 1;
    }
    return run(moving_mean_kernel<T, true>, Phase::whole);
  }

  totals.entries = set.count() * (all_groups + halo_groups);
  totals.size = totals.entries * (windows.levels + 1);
  totals.step = layout.across ? set.inner : 1;
  const auto numbers = executor.scratch<double>(arrays * totals.entries);
  totals.data = numbers.get();
  const Index segments = std::exchange(layout.segments, ceil_div(all_groups + halo_groups, layout.groups.value));
  run(moving_mean_kernel<T, false>, Phase::totals);
  for (int level = 1; level <= windows.levels; ++level) {
    const Grid grid{.blocks = ceil_div(totals.entries_of(level), 256),
                    .threads = 256,
                    .cost = {256 * 64, arithmetic_cycles<double>(device, 256 * 64)},
                    .early = true};
    launch(executor.gpu(), raise_kernel<T>, grid, totals, level);
  }
  layout.segments = segments;
  run(moving_mean_kernel<T, false>, Phase::rewrite);
}

}  // namespace

void remove_moving_mean_on_gpu(Executor& executor, const AnyRows& rows, const Windows& windows) {
  if (rows.dtype == DType::int64 || rows.dtype == DType::uint64)
    return remove_moving_mean<std::uint64_t>(executor, rows, windows);
  with_precision(rows.dtype, [&]<class T>(T) { remove_moving_mean<T>(executor, rows, windows); });
}

}  // namespace twinkern::jobs::rows

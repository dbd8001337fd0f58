/// The moving mean of rows/moving_mean.hpp.
///
/// A thread takes a group, and a block stages the samples of its groups in shared memory with their halo. If
/// the halo is too wide for that, other launches find the totals first, and a block stages each side apart.
#include "rows/gpu/tile_copy.cuh"
#include "rows/moving_mean.hpp"

namespace twinkern::jobs::rows {
namespace {

using namespace gpu;

constexpr int most_threads = 256;

/// A bit for each sample of a line that is present.
struct LineMask {
  __device__ __forceinline__ bool has(int k) const { return (bits >> k & 1) != 0; }
  __device__ __forceinline__ double count(int n) const { return __popc(bits << (32 - n)); }
  /// 1.0 or 0.0. Only the high word is selected, since the low word is 0 in both.
  __device__ __forceinline__ double weight(int k) const {
    return __hiloint2double(has(k) ? 0x3ff00000 : 0, 0);
  }
  __device__ __forceinline__ double counted(double count, int k, int change) const {
    return change > 0 ? count + weight(k) : count - weight(k);
  }

  unsigned bits;
};

/// A side of a tile in shared memory.
struct Staged {
  int at;     ///< The element of its first sample.
  int start;  ///< The sample at which the side of the tile's first group starts.
  int count;
};

template <class T>
struct Group {
  using Sample = T;
  using Number = double;
  using Presence = LineMask;
  static constexpr bool centred = sizeof(T) == 8;
  static constexpr bool unrolled = true;

  template <int Count>
  struct Line : LineMask {
    __device__ __forceinline__ T operator[](int k) const { return read(from + k, sign_bit); }
    __device__ __forceinline__ double added(double sum, int k, T origin) const {
      if constexpr (!centred) return sum + held[k];
      if constexpr (Count <= group_length)
        return sum + difference<centred>(has(k) ? (*this)[k] : origin, origin);
      // Several windows add the sample, each with an origin of its own, and they share these choices.
      return fma(difference<centred>(has(k) ? (*this)[k] : T{}, origin), weight(k), sum);
    }

    std::uint64_t sign_bit;
    const T* from;
    T held[centred ? 1 : Count];  ///< 0 where absent.
  };

  static __device__ __forceinline__ T read(const T* from, [[maybe_unused]] std::uint64_t sign_bit) {
    if constexpr (std::is_integral_v<T>) return *from ^ sign_bit;
    return *from;
  }

  template <int Count>
  __device__ __forceinline__ Line<Count> line(Side side, int offset) const {
    const Staged& staged = sides[side];
    constexpr unsigned all = (1U << Count) - 1;
    int start = staged.start + first + offset;
    Line<Count> line{{all}, sign_bit};
    if (!full) {
      start = min(max(start, -Count), staged.count);
      line.bits = all << max(-start, 0) & all >> max(start + Count - staged.count, 0);
    }
    line.from = row + staged.at + start;
#pragma unroll
    for (int k = 0; k < Count && !centred; ++k) line.held[k] = line[k];
    if (full) return line;
    if (skip_nan) {
#pragma unroll
      for (int k = 0; k < Count; ++k) {
        if (Samples<T>::missing(centred ? line[k] : line.held[k])) line.bits &= ~(1U << k);
      }
    }
#pragma unroll
    for (int k = 0; k < Count && !centred; ++k) line.held[k] = line.has(k) ? line.held[k] : 0;
    return line;
  }

  __device__ __forceinline__ T centre(int j) const {
    return read(row + sides[own].at + sides[own].start + first + j, sign_bit);
  }
  __device__ __forceinline__ double position() const { return static_cast<double>(tile_first + first); }

  /// 1 / count by the Newton steps of a division, without the special cases that a count cannot reach.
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
  Staged sides[3];
  Index tile_first;
  int first;
  bool full, skip_nan;
  std::uint64_t sign_bit;
};

/// Numbers the groups of a tile so that those in the middle of each row come first. The others, which are
/// often cropped or empty, then share few warps.
struct Numbering {
  Numbering() = default;
  Numbering(Index rows, Index groups, Index first_middle, Index middle_groups)
      : middle(max<Index>(middle_groups, 1)),
        ends(max<Index>(groups - middle_groups, 1)),
        lead(static_cast<int>(first_middle)),
        skipped(static_cast<int>(middle_groups)),
        in_middle(static_cast<int>(rows * middle_groups)),
        count(static_cast<int>(rows * groups)) {}

  /// The row and the group.
  __device__ __forceinline__ int2 operator()(int number) const {
    if (number < in_middle) return {middle.quotient(number), lead + middle.remainder(number)};
    const int end = ends.remainder(number - in_middle);
    return {ends.quotient(number - in_middle), end < lead ? end : end + skipped};
  }

  SmallDivisor middle, ends;
  int lead, skipped, in_middle, count;
};

template <class T>
struct Layout {
  int rows, length, halo, pitch;  ///< Of a tile.
  Index row_blocks, segments;
  bool across;
  Index row_entries;  ///< Of totals.
  Numbering totalled, rewritten;
  int samples_at, side_pitch, results_at,
      results_pitch;          ///< In elements of shared memory, which starts with the totals.
  Index blocks_ahead, ahead;  ///< To prefetch, and the same in elements.
  TileCopy<T> in, out;
};

/// Unless `Whole`, the totals are in global memory, and the kernel either finds them or `rewrites`.
template <class T, bool Whole, class Offset = std::conditional_t<Whole, int, Index>>
__global__ void __launch_bounds__(most_threads, sizeof(T) == 4 ? 3 : 2)
    moving_mean_kernel(Index first_block, const __grid_constant__ AnyRows rows, const Windows windows,
                       const __grid_constant__ Layout<T> layout, Totals<Offset> totals, bool rewrites) {
  const Division block = divide(first_block + blockIdx.x, layout.row_blocks * layout.segments);
  const Division tile = divide(block.remainder, layout.across ? layout.row_blocks : layout.segments);
  const Index outer = block.quotient, segment = layout.across ? tile.quotient : tile.remainder;
  const Index first_row = (layout.across ? tile.remainder : tile.quotient) * layout.rows;
  const int tile_rows = static_cast<int>(min<Index>(rows.set.inner - first_row, layout.rows));
  const Index skipped = segment * layout.length;
  const Index first = windows.first + skipped;
  T* room = shared_memory<T>() + layout.samples_at;

  follow_previous();
  Staged sides[3];
#pragma unroll 1
  for (int side = Whole ? own : earlier; side <= (Whole ? own : rewrites ? later : earlier); ++side) {
    const Index start = first + windows.start(side);
    const Index from = Whole ? max<Index>(start - layout.halo, 0) : min(max<Index>(start, 0), windows.length);
    const Index to = min(start + layout.length + layout.halo, windows.length);
    const void* corner = rows.sample(outer, first_row, from);
    T* at = layout.in.place(room + (Whole ? 0 : side * layout.side_pitch), corner);
    const auto near = [](Index i, Index least) {
      return static_cast<int>(Whole ? i : min<Index>(max(i, least), 1 << 20));
    };
    const Staged staged{static_cast<int>(at - room), near(start - from, -(1 << 20)), near(to - from, 0)};
    layout.in.stage(tile_rows, staged.count, corner, rows.dtype, at);
    if (Whole && thread_index() == 0 && first_block + blockIdx.x < layout.blocks_ahead)
      prefetch(static_cast<const T*>(corner) + layout.ahead, tile_rows * staged.count);
#pragma unroll
    for (int each = earlier; each <= later; ++each) {
      if (Whole || each == side) sides[each] = staged;
      if (Whole) sides[each].start += static_cast<int>(windows.start(each));
    }
  }
  // The group reads the samples from its first window's start up to `reach` after the start of a side.
  const auto group_at = [&](int2 place, Side to, int reach) {
    const int start = place.y * group_length;
    const bool inside =
        sides[earlier].start + start >= 0 && sides[to].start + start + reach <= sides[to].count;
    return Group<T>{room + place.x * layout.pitch,
                    {sides[0], sides[1], sides[2]},
                    first,
                    start,
                    __all_sync(__activemask(), inside && !windows.skip_nan) != 0,
                    windows.skip_nan,
                    is_signed_integer(rows.dtype) ? std::uint64_t{1} << 63 : 0};
  };
  const Index first_entry = Whole ? 0 : skipped / group_length;
  const auto entry_of = [&](int2 place) {
    const Index row = Whole ? 0 : outer * rows.set.inner + first_row;
    return static_cast<Offset>((row + place.x) * layout.row_entries + first_entry + place.y);
  };
  finish_copies();

  if (Whole) totals.data = shared_memory<double>();
  if (Whole ? windows.wholes > 0 : !rewrites) {
#pragma unroll 1
    for (int i = thread_index(); i < layout.totalled.count; i += blockDim.x) {
      const int2 entry = layout.totalled(i);
      if (!Whole && (entry.x >= tile_rows || first_entry + entry.y >= layout.row_entries)) continue;
      const int start = sides[earlier].start + rim + entry.y * group_length;
      Partial<Group<T>> total;
      if (start > -group_length && start < sides[earlier].count)
        total = total_of_run(group_at(entry, earlier, rim + group_length), windows.skip_nan);
      totals.store(totals.data + entry_of(entry), total);
    }
    if (!Whole) return;
    __syncthreads();
#pragma unroll 1
    for (int level = 1; level <= windows.levels; ++level) {
#pragma unroll 1
      for (int i = thread_index(); i < totals.entries_of(level); i += blockDim.x)
        totals.template raise<Group<T>>(level, i);
      __syncthreads();
    }
  }

  const int length = static_cast<int>(min<Index>(windows.last - first, layout.length));
  T* corner = &rows.out.at<T>(outer, first_row) + skipped * rows.out.strides.step;
  T* results = layout.out.place(shared_memory<T>() + layout.results_at, corner);
#pragma unroll 1
  for (int i = thread_index(); i < layout.rewritten.count; i += blockDim.x) {
    const int2 place = layout.rewritten(i);
    const int count = length - place.y * group_length;
    if (place.x >= tile_rows || count <= 0) continue;
    T* to = results + place.x * layout.results_pitch + place.y * group_length;
    const Group<T> group = group_at(place, later, windows.tail + rim);
    __builtin_assume(Whole || windows.width >= group_length);  // Saves compiling the narrow windows twice.
    rewrite_group(group, windows, totals, entry_of(place), [&](int j, double residual) {
      const T result = bit_cast<T>(static_cast<Floating<T>>(residual));
      if (group.full || j < count) to[j] = result;
    });
  }
  __syncthreads();
  layout.out.store(tile_rows, length, corner, results);
}

/// Builds one level of totals. The level after the last gets the sums of whole cores, since this kernel hides
/// the latency of their loads better.
template <class T>
__global__ void __launch_bounds__(most_threads)
    raise_kernel(Index first_block, Windows windows, Totals<> totals, int level) {
  follow_previous();
  const Index i = (first_block + blockIdx.x) * most_threads + thread_index();
  if (level <= windows.levels) {
    if (i < totals.entries_of(level)) totals.raise<Group<T>>(level, i);
  } else if (i + windows.wholes <= totals.entries) {
    totals.store(totals.data + level * totals.entries + i, totals.of_core<Group<T>>(windows, i));
  }
}

template <class T>
struct Plan {
  Layout<T> layout;
  Grid grid;
};

/// With tiles of at most so many groups.
template <class T>
Plan<T> plan_for(const DeviceProperties& device, const AnyRows& rows, const Windows& windows, Index most,
                 bool whole) {
  const RowSet& set = rows.set;
  const Index halo_groups = max<Index>(windows.wholes - 1, 0);
  Layout<T> layout{};
  layout.across = rows.lie_across();
  // Rows that lie side by side are taken a sector or more at a time.
  const Index sector = 32 / sizeof(T);
  Index count = layout.across ? min(set.inner, sector) : 1;
  while (layout.across && count < min(set.inner, 4 * sector) &&
         16 * count * (whole ? halo_groups + 2 : 2) <= most)
    count = min(2 * count, set.inner);
  layout.segments = ceil_div(windows.groups(), most / count);
  const Index groups = ceil_div(windows.groups(), layout.segments);
  if (layout.segments == 1) count = min(most / groups, set.inner);
  layout.rows = static_cast<int>(count);
  layout.row_blocks = ceil_div(set.inner, count);
  layout.length = static_cast<int>(groups * group_length);
  layout.halo = static_cast<int>(whole ? windows.halo() : 2 * group_length);
  layout.row_entries = (whole ? groups : windows.groups()) + halo_groups;
  const Index lead = max<Index>(windows.before() - rim, 0) / group_length;
  layout.totalled =
      whole ? Numbering(count, layout.row_entries, lead, min(groups + 1, layout.row_entries - lead))
            : Numbering(count, groups, 0, groups);
  const Index cropped = layout.segments == 1 ? min(ceil_div(windows.before(), group_length), groups) : 0;
  layout.rewritten = Numbering(count, groups, cropped, max<Index>(groups - 2 * cropped - 1, 0));

  // More groups for a thread share the cost of setting up, but leave fewer warps for the same shared memory.
  const Index each = !whole ? 1 : sizeof(T) == 4 && !layout.across && windows.levels == 0 ? 3 : 2;
  const Index threads = min<Index>(round_up(ceil_div(count * groups, each), warp_size), most_threads);
  const auto copy = [&](Index length, bool cropped_rows, const RowStrides& strides, int bytes,
                        bool converts) {
    // Short rows would share banks, and so would the rows of a tile that is transposed.
    const Index pitch =
        length < 128    ? round_up(length, group_length) | 1
        : layout.across ? round_up(length, warp_size) + max<Index>(warp_size / power_of_two_above(count), 1)
                        : length;
    return TileCopy<T>({count, length, pitch}, cropped_rows, strides, bytes, converts,
                       static_cast<int>(threads));
  };
  layout.in =
      copy(min<Index>(layout.length + 2 * layout.halo, windows.length), !whole, rows.x.strides,
           rows.sample_bytes, std::is_floating_point_v<T> && rows.dtype != floating_type(sizeof(T) == 8));
  layout.out = copy(min<Index>(layout.length, windows.last - windows.first), false, rows.out.strides,
                    sizeof(T), false);
  layout.pitch = layout.in.pitch();
  layout.results_pitch = layout.out.pitch();
  const Index totals = whole && windows.wholes > 0 ? arrays_of_totals(Group<T>::centred, windows.skip_nan) *
                                                         (windows.levels + 1) * count * layout.row_entries
                                                   : 0;
  constexpr int margin = 32;  // Lines may start before the samples or end after them.
  layout.samples_at = static_cast<int>(round_up(totals * 8 / Index{sizeof(T)} + margin, 4));
  layout.side_pitch = layout.in.room(count);
  layout.results_at = layout.samples_at + (whole ? 1 : 3) * layout.side_pitch + margin;
  if (layout.in.is_run() && set.outer == 1 && (set.inner == 1 || rows.x.strides.inner == windows.length)) {
    layout.ahead = prefetched_bytes / sizeof(T);
    layout.blocks_ahead = (set.inner * windows.length - layout.ahead) / (count * layout.pitch) - 1;
  }
  const auto samples = static_cast<double>(layout.totalled.count * group_length);
  return {layout,
          {.blocks = set.outer * layout.row_blocks * layout.segments,
           .threads = static_cast<int>(threads),
           .cost = {4 * samples * sizeof(T), arithmetic_cycles<double>(device, 48 * samples)},
           .shared_bytes = static_cast<int>((layout.results_at + layout.out.room(count)) * sizeof(T)),
           .early = true}};
}

template <class T>
void remove_moving_mean(Executor& executor, const AnyRows& rows, const Windows& windows) {
  const DeviceProperties& device = executor.gpu().properties();
  const Index halo = (rows.lie_across() ? min<Index>(rows.set.inner, 32 / sizeof(T)) : 1) * windows.wholes;
  const Index usual = sizeof(T) == 4 ? 288 : 210;
  const int budget = min(device.shared_bytes, 112 << 10);
  for (Index most = std::clamp<Index>(2 * halo, usual, 2 * usual); most >= warp_size && halo <= 2 * most;
       most /= 2) {
    const auto [layout, grid] = plan_for<T>(device, rows, windows, most, true);
    if (grid.shared_bytes > budget) continue;
    const int entries = layout.totalled.count;
    const Totals<int> totals{nullptr, entries, entries * (windows.levels + 1), 1, windows.skip_nan};
    return launch(executor.gpu(), moving_mean_kernel<T, true>, grid, rows, windows, layout, totals, true);
  }

  const auto [layout, grid] =
      plan_for<T>(device, rows, windows, (budget < 80 << 10 ? 512 : 1024) / sizeof(T), false);
  const Index entries = rows.set.count() * layout.row_entries;
  Totals<> totals{nullptr, entries, entries * (windows.levels + 2), 1, windows.skip_nan};
  const auto numbers =
      executor.scratch<double>(arrays_of_totals(Group<T>::centred, windows.skip_nan) * totals.size);
  totals.data = numbers.get();
  // The first launch needs room for one side only.
  auto [of_totals, totals_grid] = plan_for<T>(device, rows, windows, 1024 / sizeof(T), false);
  of_totals.segments = ceil_div(layout.row_entries, of_totals.length / group_length);
  totals_grid.blocks = rows.set.outer * of_totals.row_blocks * of_totals.segments;
  totals_grid.shared_bytes =
      static_cast<int>((of_totals.samples_at + of_totals.in.room(of_totals.rows) + 32) * sizeof(T));
  launch(executor.gpu(), moving_mean_kernel<T, false>, totals_grid, rows, windows, of_totals, totals, false);
  for (int level = 1; level <= windows.levels + 1; ++level) {
    const Grid raising{.blocks = ceil_div(entries, most_threads),
                       .threads = most_threads,
                       .cost = {most_threads * 64, arithmetic_cycles<double>(device, most_threads * 64)},
                       .early = true};
    launch(executor.gpu(), raise_kernel<T>, raising, windows, totals, level);
  }
  Windows of_cores = windows;
  of_cores.wholes = 1;
  of_cores.levels = 0;
  totals.data += (windows.levels + 1) * entries;
  launch(executor.gpu(), moving_mean_kernel<T, false>, grid, rows, of_cores, layout, totals, true);
}

}  // namespace

void remove_moving_mean_on_gpu(Executor& executor, const AnyRows& rows, const Windows& windows) {
  if (rows.dtype == DType::int64 || rows.dtype == DType::uint64)
    return remove_moving_mean<std::uint64_t>(executor, rows, windows);
  with_precision(rows.dtype, [&]<class T>(T) { remove_moving_mean<T>(executor, rows, windows); });
}

}  // namespace twinkern::jobs::rows

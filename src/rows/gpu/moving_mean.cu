/// The moving mean of rows/moving_mean.hpp.
///
/// A thread takes one group of an anchor's windows, and a block stages their samples in shared memory: a line
/// for each stretch from one anchor to the next. Where a block holds all the groups of its anchors it adds up
/// their totals itself. Wider windows take a first launch for the totals, and a pass that adds them up.
#include "exec/map.cuh"
#include "rows/gpu/loader.cuh"

namespace twinkern::jobs::rows {
namespace {

using namespace gpu;
using Place = TileWalk::Place;

template <class T>
constexpr int threads = 1024 / sizeof(T);

enum class Phase { whole, totals, rewrite };

template <class W>
struct alignas(16) Partial {
  W sum;
  Index count;
};

/// Replaces `count` totals, `step` apart, by the sums of `base` and those before. Returns that of all.
template <int Batch, class W>
TWINKERN_SHARED Partial<W> accumulate(Partial<W> base, Partial<W>* totals, int step, int count) {
  for (int done = 0; done < count; done += Batch, totals += Batch * step) {
    Partial<W> batch[Batch] = {};
    TWINKERN_UNROLL
    for (int i = 0; i < Batch; ++i) {
      if (done + i < count) batch[i] = totals[i * step];
    }
    TWINKERN_UNROLL
    for (int i = 0; i < Batch; ++i) {
      if (done + i < count) totals[i * step] = base;
      base = {base.sum + batch[i].sum, base.count + batch[i].count};
    }
  }
  return base;
}

/// What the launches for a wide window hand on. An anchor's number counts those of all rows.
template <class T>
struct Relayed {
  typename CentredSamples<T>::Row* origins;  ///< [anchor]
  Partial<Wide<T>>* partials;                ///< [anchor][backward, forward][group]
};

struct Layout {
  Index first_anchor, anchors, groups;  ///< Of a row, and of an anchor.
  SmallDivisor block_groups, block_anchors;
  int block_rows, row_pitch;
  Index parts, anchor_blocks, row_blocks;  ///< The blocks along each axis.
  TileWalk in, out;
};

template <class T>
TWINKERN_SHARED Samples<T> samples_for(const AnyRows& rows) {
  return {nullptr, {}, 0, is_signed_integer(rows.dtype)};
}

template <class T>
struct FindOrigins {
  AnyRows rows;
  Windows windows;
  Index first_anchor, anchors;
  Relayed<T> relayed;

  TWINKERN_SHARED void operator()(Index outer, Index inner, Index number) const {
    const auto sample = [&](Index i) {
      return read_as<T>(rows.x.data, rows.dtype,
                        rows.x.strides.offset(outer, inner) + (i - windows.first_read) * rows.x.strides.step);
    };
    relayed.origins[(outer * rows.set.inner + inner) * anchors + number] =
        windows.origin_near(samples_for<T>(rows), (first_anchor + number) * windows.width, sample);
  }
};

/// Goes on from `done` groups with `count` more, in each direction of each anchor.
template <class W>
struct AccumulateTotals {
  Partial<W>*partials, *carried;
  Index groups, done;
  int count;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index chain) const {
    const bool forward = chain % 2 == 1;
    carried[chain] = accumulate<16>(done == 0 ? Partial<W>{} : carried[chain],
                                    partials + chain * groups + (forward ? done : groups - 1 - done),
                                    forward ? 1 : -1, count);
  }
};

/// A bit for each of a group's samples, from `first` on, that is in the row.
__device__ __forceinline__ unsigned in_row(Index first, int count, Index length) {
  const auto below = [&](Index end) { return (1U << min<Index>(max<Index>(end - first, 0), count)) - 1; };
  return below(length) & ~below(0);
}

/// A thread's windows. Window j has the `earlier` samples after j, and the `later` ones up to j.
template <class T>
struct Group {
  using W = Wide<T>;

  __device__ __forceinline__ void sum(const T* earlier, const T* later_line, bool skip_nan, Partial<W>& backward_total,
                                      Partial<W>& forward_total) {
    W backward_sum{}, forward_sum{};
#pragma unroll
    for (int j = 0; j < group_length; ++j) {
      const int back = group_length - 1 - j;
      const T sample = earlier[back];
      later[j] = later_line[j];
      if (skip_nan && samples.missing(sample)) has_earlier &= ~(1U << back);
      if (skip_nan && samples.missing(later[j])) has_later &= ~(1U << j);
      backward[back] = backward_sum;
      if ((has_earlier >> back & 1) != 0) backward_sum = backward_sum + samples.deviation(sample, origin);
      if ((has_later >> j & 1) != 0) forward_sum = forward_sum + samples.deviation(later[j], origin);
    }
    backward_total = {backward_sum, __popc(has_earlier)};
    forward_total = {forward_sum, __popc(has_later)};
  }

  __device__ __forceinline__ void rewrite(T* centres, int windows, Partial<W> backward_base, Partial<W> forward_base) {
    auto count = static_cast<double>(backward_base.count + forward_base.count + __popc(has_earlier));
    double reciprocal = 1 / count;
    W forward_sum{};
#pragma unroll
    for (int j = 0; j < group_length; ++j) {
      if (j % 4 == 0 && j >= windows) break;
      const bool enters = (has_later >> j & 1) != 0;
      if (enters) forward_sum = forward_sum + samples.deviation(later[j], origin);
      if (((has_earlier ^ has_later) >> j & 1) != 0) reciprocal = 1 / (count += enters ? 1 : -1);
      const W mean = ((backward_base.sum + backward[j]) + (forward_base.sum + forward_sum)) * reciprocal;
      centres[j] = bit_cast<T>(convert<Floating<T>>(samples.deviation(centres[j], origin) - mean));
    }
  }

  Samples<T> samples;
  typename CentredSamples<T>::Row origin;
  unsigned has_earlier, has_later;
  W backward[group_length];
  T later[group_length];
};

template <class T>
__global__ void __launch_bounds__(threads<T>, sizeof(T) == 4 ? 3 : 4)
    moving_mean_kernel(Index first_block, AnyRows rows, Windows windows, Layout layout, Relayed<T> relayed,
                       Phase phase) {
  __shared__ Partial<Wide<T>> partials[2][threads<T>];
  __shared__ typename CentredSamples<T>::Row origins[threads<T>];
  // Each group is followed by a gap, which puts threads on different banks.
  const auto slot = [](unsigned i) { return shared_memory<T>() + (i + i / group_length); };
  const Index width = windows.width;
  const int groups = layout.block_groups.value;
  const int anchors = layout.block_anchors.value;
  const int line = groups * group_length;

  const Division by_part = divide(first_block + blockIdx.x, layout.parts);
  const Division by_anchors = divide(by_part.quotient, layout.anchor_blocks);
  const Division by_rows = divide(by_anchors.quotient, layout.row_blocks);
  const Index outer = by_rows.quotient, first_row = by_rows.remainder * layout.block_rows;
  const Index first_number = by_anchors.remainder * anchors;
  const Index skipped = by_part.remainder * line;
  const Index corner = (layout.first_anchor + first_number) * width + skipped;
  const int line_length = static_cast<int>(min<Index>(width - skipped, line));
  const int tile_rows = static_cast<int>(min<Index>(rows.set.inner - first_row, layout.block_rows));
  const int tile_anchors = static_cast<int>(min<Index>(layout.anchors - first_number, anchors));

  // Whether a place of lines that start at sample `from` lies from `low` up to `high`.
  const auto between = [](Index from, Index low, Index high) {
    const auto near = [&](Index i) { return static_cast<int>(min<Index>(max<Index>(i - from, 0), 1 << 30)); };
    return [first = near(low), count = static_cast<unsigned>(near(high) - near(low))](Place at) {
      return static_cast<unsigned>(at.position - first) < count;
    };
  };
  const auto stage = [&](Index from, int lines, int first_slot) {
    stage_samples<T>(layout.in, {line_length, lines, tile_rows}, rows,
                     rows.x.strides.offset(outer, first_row) + (from - windows.first_read) * rows.x.strides.step,
                     between(from, windows.first_read, windows.first_read + rows.set.length),
                     [&](Place at) { return slot(first_slot + at.slot); });
  };
#pragma unroll 1
  for (int i = 0; i < (phase == Phase::whole ? 1 : 2); ++i)
    stage(corner + (i - 1) * width, phase == Phase::whole ? tile_anchors + 1 : 1, i * line);

  const int of_tile = layout.block_groups.quotient(thread_index());
  const int group_number = thread_index() - of_tile * groups;
  const int row = layout.block_anchors.quotient(of_tile);
  const int number = of_tile - row * anchors;
  const int count = min(line_length - group_number * group_length, group_length);
  const bool live = row < tile_rows && number < tile_anchors && count > 0;
  const Index later = corner + number * width + group_number * group_length;
  const int earlier_line = row * layout.row_pitch + number * line;
  const Index of_all = (outer * rows.set.inner + first_row + row) * layout.anchors + first_number;
  auto* kept = relayed.partials + 2 * of_all * layout.groups + by_part.remainder * groups + group_number;
  Group<T> group{samples_for<T>(rows)};
  finish_copies();

  if (phase == Phase::whole) {
    const auto sample = [&](Index i) {
      const auto distance = static_cast<int>(i - later);
      return *slot(earlier_line + distance + (distance < 0 ? line_length : line));
    };
    if (live && group_number == 0) origins[of_tile] = windows.origin_near(group.samples, later, sample);
    __syncthreads();
  }
  T* own = slot(earlier_line + group_number * group_length);
  Partial<Wide<T>>&backward = partials[0][thread_index()], &forward = partials[1][thread_index()];
  if (live) {
    group.origin = phase == Phase::whole ? origins[of_tile] : relayed.origins[of_all];
    group.has_earlier = in_row(later - width, count, windows.length);
    group.has_later = in_row(later, count, windows.length);
    group.sum(own, own + groups * (group_length + 1), windows.skip_nan, backward, forward);
    if (phase == Phase::totals) kept[0] = backward, kept[layout.groups] = forward;
    if (phase == Phase::rewrite) backward = kept[0], forward = kept[layout.groups];
  }
  if (phase == Phase::totals) return;
  __syncthreads();

  const Index centres = corner - windows.after();
  stage(centres, tile_anchors, 0);
  if (phase == Phase::whole) {
    for (int chain = thread_index(); chain < 2 * tile_rows * anchors; chain += threads<T>) {
      const int way = chain % 2;
      accumulate<2>({}, &partials[way][chain / 2 * groups + (way == 1 ? 0 : groups - 1)], 2 * way - 1, groups);
    }
  }
  finish_copies();
  if (live) group.rewrite(own, count, backward, forward);
  __syncthreads();

  T* to = &rows.out.at<T>(outer, first_row) + (centres - windows.first) * rows.out.strides.step;
  const auto wanted = between(centres, windows.first, windows.last);
  layout.out.for_each({line_length, tile_anchors, tile_rows}, [&](Place at) {
    if (wanted(at)) to[at.offset] = *slot(at.slot);
  });
}

Layout lay_out(const AnyRows& rows, const Windows& windows, Index block_threads, Index sector_samples) {
  Layout layout{windows.anchor_of(windows.first)};
  layout.anchors = windows.anchor_of(windows.last - 1) - layout.first_anchor + 1;
  layout.groups = ceil_div(windows.width, group_length);
  // Rows that lie side by side are taken a sector or more at a time.
  const bool across = std::abs(rows.x.strides.inner) < std::abs(rows.x.strides.step);
  Index least_rows = 1;
  if (across) {
    const Index room = power_of_two_below(block_threads / layout.groups / 2);
    least_rows = min(rows.set.inner, std::clamp(room, sector_samples, 4 * sector_samples));
  }
  const Index groups = min(layout.groups, block_threads / least_rows);
  const Index anchors = groups < layout.groups ? 1 : min(layout.anchors, block_threads / least_rows / groups);
  const Index line = groups * group_length;
  layout.block_groups = groups;
  layout.block_anchors = anchors;
  const Index row_groups = (anchors + 1) * groups | 1;
  layout.block_rows = static_cast<int>(std::min({rows.set.inner, block_threads / (anchors * groups),
                                                 (2 * block_threads + least_rows) / row_groups}));
  layout.row_pitch = static_cast<int>(row_groups * group_length);
  layout.parts = ceil_div(layout.groups, groups);
  layout.anchor_blocks = ceil_div(layout.anchors, anchors);
  layout.row_blocks = ceil_div(rows.set.inner, layout.block_rows);
  const Index length = min(windows.width, line);
  const auto walk = [&](const RowStrides& strides, Index lines) {
    return TileWalk({{{length, {strides.step, 1, 1}},
                      {lines, {length * strides.step, static_cast<int>(line), static_cast<int>(length)}},
                      {layout.block_rows, {strides.inner, layout.row_pitch}}}},
                    static_cast<int>(block_threads));
  };
  layout.in = walk(rows.x.strides, layout.parts > 1 ? 1 : anchors + 1);
  layout.out = walk(rows.out.strides, anchors);
  return layout;
}

template <class T>
void remove_moving_mean(Executor& executor, const AnyRows& rows, const Windows& windows) {
  using W = Wide<T>;
  const Layout layout = lay_out(rows, windows, threads<T>, 32 / sizeof(T));
  constexpr double samples = threads<T> * group_length;
  const Grid grid{rows.set.outer * layout.row_blocks * layout.anchor_blocks * layout.parts, threads<T>,
                  {3 * samples * sizeof(T), arithmetic_cycles<double>(executor.gpu().properties(), 8 * samples * sizeof(W))},
                  layout.block_rows * (layout.row_pitch + layout.row_pitch / group_length) * static_cast<int>(sizeof(T))};
  const auto run = [&](const Relayed<T>& relayed, Phase phase) {
    launch(executor.gpu(), moving_mean_kernel<T>, grid, rows, windows, layout, relayed, phase);
  };
  if (layout.parts == 1) return run({}, Phase::whole);

  const Index anchors = rows.set.count() * layout.anchors;
  const auto origins = executor.scratch<typename CentredSamples<T>::Row>(anchors);
  const auto partials = executor.scratch<Partial<W>>(2 * anchors * (layout.groups + 1));
  const Relayed<T> relayed{origins.get(), partials.get()};
  gpu::map(executor, {rows.set.outer, rows.set.inner, layout.anchors},
           FindOrigins<T>{rows, windows, layout.first_anchor, layout.anchors, relayed});
  run(relayed, Phase::totals);
  constexpr Index per_launch = 1 << 16;
  for (Index done = 0; done < layout.groups; done += per_launch) {
    gpu::map(executor, {1, 1, 2 * anchors},
             AccumulateTotals<W>{partials.get(), partials.get() + 2 * anchors * layout.groups, layout.groups, done,
                                 static_cast<int>(min(layout.groups - done, per_launch))});
  }
  run(relayed, Phase::rewrite);
}

}  // namespace

void remove_moving_mean_on_gpu(Executor& executor, const AnyRows& rows, const Windows& windows) {
  with_staged_type(rows.dtype, [&]<class T>(T) { remove_moving_mean<T>(executor, rows, windows); });
}

}  // namespace twinkern::jobs::rows

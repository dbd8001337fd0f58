/// The moving mean of rows/moving_mean.hpp.
///
/// A thread takes one group of an anchor's windows, and a block stages their samples in shared memory: a line
/// for each stretch from one anchor to the next. Where a block holds all the spans of its anchors it adds up
/// their totals itself. Wider windows take a first launch for the totals, and another that adds them up.
#include "rows/gpu/loader.cuh"
#include "rows/gpu/wide_windows.cuh"

namespace twinkern::jobs::rows {
namespace {

using namespace gpu;

template <class T>
constexpr int most_threads = 1024 / sizeof(T);

enum class Phase { whole, totals, rewrite };

struct Layout {
  Index first_anchor, anchors, spans;  ///< Of a row, and of an anchor.
  SmallDivisor block_groups, block_anchors;
  int block_rows, row_pitch, threads;
  Index parts, anchor_blocks, row_blocks;  ///< The blocks along each axis.
  SampleWalk in, out;
};

/// A bit for each of `count` positions from `start` on that is in the range.
__device__ __forceinline__ unsigned bits_in(Range range, int start, int count) {
  const auto below = [&](int end) { return (1U << min(max(end - start, 0), count)) - 1; };
  return below(range.last) & ~below(range.first);
}

/// A thread's windows. Window j has the `earlier` samples after j, and the `later` ones up to j.
template <class T>
struct Group {
  using W = Wide<T>;

  /// A sample that is absent is taken as the origin, and adds 0.
  __device__ __forceinline__ W deviation(const T* line, unsigned present, int j) const {
    return samples.deviation((present >> j & 1) != 0 ? line[j] : origin_sample, origin);
  }

  __device__ __forceinline__ void leave_out_gaps() {
#pragma unroll
    for (int j = 0; j < group_length; ++j) {
      if (samples.missing(earlier[j])) has_earlier &= ~(1U << j);
      if (samples.missing(later[j])) has_later &= ~(1U << j);
    }
  }

  /// Gives the totals of the earlier samples and of the later ones.
  __device__ __forceinline__ void sum(Partial<W>& backward, Partial<W>& forward) {
    W running{};
#pragma unroll
    for (int j = group_length - 1; j >= 0; --j) {
      sums[j] = running;
      running = running + deviation(earlier, has_earlier, j);
    }
    backward = {running, __popc(has_earlier)};
    running = {};
#pragma unroll
    for (int j = 0; j < group_length; ++j) {
      running = running + deviation(later, has_later, j);
      sums[j] = sums[j] + running;
    }
    forward = {running, __popc(has_later)};
  }

  /// `base` is of the whole groups in the windows.
  template <class Centre>
  __device__ __forceinline__ void rewrite(const Centre& centre, Partial<W> base,
                                          T (&results)[group_length]) const {
    const auto each = [&](const auto& reciprocal) {
#pragma unroll
      for (int j = 0; j < group_length; ++j) {
        const W mean = (base.sum + sums[j]) * reciprocal(j);
        results[j] = bit_cast<T>(convert<Floating<T>>(samples.deviation(centre(j), origin) - mean));
      }
    };
    const auto count = static_cast<double>(base.count + __popc(has_earlier));
    if (__all_sync(__activemask(), has_earlier == has_later))
      return each([steady = 1 / count](int) { return steady; });
    each([&](int j) {
      return 1 / (count + (__popc(has_later << (31 - j)) - __popc(has_earlier << (31 - j))));
    });
  }

  Samples<T> samples;
  const T *earlier, *later;
  unsigned has_earlier, has_later;
  typename CentredSamples<T>::Row origin;
  T origin_sample;
  W sums[group_length];  ///< Of the samples of each window that are in this group.
};

/// Adds up the totals of the places before `own`, of `count`, and backwards those of the places after it.
template <class W>
__device__ __forceinline__ void add_others(const Partial<W>* backward, const Partial<W>* forward, int own,
                                           int count, int step, Partial<W> (&sums)[2]) {
  sums[0] = sums[1] = {};
#pragma unroll 2
  for (int i = 0; i < count - 1; ++i) {
    if (i < own) sums[1] = sums[1] + forward[i * step];
    if (count - 1 - i > own) sums[0] = sums[0] + backward[(count - 1 - i) * step];
  }
}

template <class T>
__global__ void __launch_bounds__(most_threads<T>, sizeof(T) == 4 ? 3 : 4)
    moving_mean_kernel(Index first_block, AnyRows rows, Windows windows, Layout layout, Relayed<T> relayed,
                       Phase phase) {
  using Sums = Partial<Wide<T>>;
  auto* totals = shared_memory<Sums>();  // [backward, forward][thread]
  // Each group is followed by a gap, which puts threads on different banks.
  const auto slot = [tile = reinterpret_cast<T*>(totals + 2 * layout.threads)](unsigned i) {
    return tile + (i + i / group_length);
  };
  const bool whole = phase == Phase::whole;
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
  const Index centres = corner - windows.after();
  const int3 extents{static_cast<int>(min<Index>(width - skipped, line)),
                     static_cast<int>(min<Index>(layout.anchors - first_number, anchors)),
                     static_cast<int>(min<Index>(rows.set.inner - first_row, layout.block_rows))};

  // A wide window has three lines, of its earlier samples, its later ones and its centres.
  follow_previous();
#pragma unroll 1
  for (int i = 0; i < (whole ? 1 : phase == Phase::totals ? 2 : 3); ++i) {
    const Index from = i == 2 ? centres : corner + (i - 1) * width;
    layout.in.stage<T>({extents.x, extents.y + (whole ? 1 : 0), extents.z},
                       Range::of(from - windows.first_read, 0, rows.set.length),
                       rows.sample(outer, first_row, from - windows.first_read), rows.dtype,
                       [&](int at) { return slot(i * line + at); });
  }

  const int of_tile = layout.block_groups.quotient(thread_index());
  const int number = thread_index() - of_tile * groups;
  const int row = layout.block_anchors.quotient(of_tile);
  const int anchor = of_tile - row * anchors;
  const int first = number * group_length;
  const int count = max(min(extents.x - first, group_length), 0);
  const bool live = row < extents.z && anchor < extents.y;
  const int earlier_line = live ? row * layout.row_pitch + anchor * line : 0;
  const Index of_all =
      (outer * rows.set.inner + first_row + (live ? row : 0)) * layout.anchors + first_number;
  T* own = slot(earlier_line + first);
  Group<T> group{samples_for<T>(rows), own, own + groups * (group_length + 1),
                 bits_in(Range::of(corner - width, 0, windows.length), anchor * extents.x + first, count),
                 bits_in(Range::of(corner, 0, windows.length), anchor * extents.x + first, count)};
  finish_copies();

  if (!whole) {
    group.origin = relayed.origins[of_all];
  } else if (live) {
    const Index place = corner + anchor * extents.x;
    group.origin = windows.origin_near(group.samples, place, [&](Index i) {
      const auto distance = static_cast<int>(i - place);
      return *slot(earlier_line + distance + (distance < 0 ? extents.x : line));
    });
  }
  group.origin_sample = convert<T>(group.origin);
  if constexpr (std::is_integral_v<T>) group.origin_sample ^= group.samples.sign_bit();
  if (windows.skip_nan) group.leave_out_gaps();
  Sums* backward = totals + thread_index();
  Sums* forward = backward + layout.threads;
  group.sum(*backward, *forward);
  Sums bases[2] = {};
  if (groups > 1) {
    __syncthreads();
    const int in_span = number % span_groups;
    const int of_span = min(groups - (number - in_span), span_groups);
    if (live) add_others(backward - in_span, forward - in_span, in_span, of_span, 1, bases);
    if (!whole || groups > span_groups) {
      // The totals of a span replace those of its first group.
      const Index span = (skipped / group_length + number) / span_groups;
      Sums* kept = whole ? backward - in_span : relayed.spans + 2 * of_all * layout.spans + span;
      Sums* kept_forward = whole ? forward - in_span : kept + layout.spans;
      const bool counts = live && span < layout.spans;
      Sums spans[2] = {};
      if (phase != Phase::rewrite) {
        const Sums span_totals[2] = {bases[0] + *backward, bases[1] + *forward};
        __syncthreads();
        if (counts && in_span == 0) *kept = span_totals[0];
        if (counts && in_span == of_span - 1) *kept_forward = span_totals[1];
        if (!whole) return;
        __syncthreads();
        if (live)
          add_others(backward - number, forward - number, number / span_groups,
                     static_cast<int>(layout.spans), span_groups, spans);
      } else if (counts) {
        spans[0] = *kept, spans[1] = *kept_forward;
      }
      bases[0] = spans[0] + bases[0], bases[1] = spans[1] + bases[1];
    }
  }

  // The centres run on from the earlier line into the later one, past the gap at the end of a group or a
  // line.
  const int start = whole ? first + static_cast<int>(windows.before()) + 1 : 2 * line + first;
  const int turn = whole ? extents.x - start : group_length;
  const auto centre = [&](int j) {
    return *slot(earlier_line + start + j + (j >= turn ? line - extents.x : 0));
  };
  T results[group_length];
  if (live) group.rewrite(centre, bases[0] + bases[1], results);
  __syncthreads();
#pragma unroll
  for (int j = 0; j < group_length; ++j) {
    if (live) own[j] = results[j];
  }
  __syncthreads();

  layout.out.store(extents, Range::of(centres, windows.first, windows.last),
                   &rows.out.at<T>(outer, first_row) + (centres - windows.first) * rows.out.strides.step,
                   slot);
}

Layout lay_out(const AnyRows& rows, const Windows& windows, Index most, int result_bytes) {
  Layout layout{windows.anchor_of(windows.first)};
  layout.anchors = windows.anchor_of(windows.last - 1) - layout.first_anchor + 1;
  const Index all_groups = ceil_div(windows.width, group_length);
  layout.spans = ceil_div(all_groups, span_groups);
  // Rows that lie side by side are taken a sector or more at a time.
  const bool across = std::abs(rows.x.strides.inner) < std::abs(rows.x.strides.step);
  const Index sector = 32 / result_bytes;
  Index least_rows =
      across ? min(rows.set.inner, std::clamp(power_of_two_below(most / all_groups / 2), sector, 4 * sector))
             : 1;
  const bool wide = all_groups * least_rows > most;
  const Index groups = wide ? (most / 2) / least_rows / span_groups * span_groups : all_groups;
  // The size of block that leaves the fewest threads idle. A larger one counts as a little more, since its
  // warps wait longer for each other.
  Index threads = most / 2;
  layout.anchor_blocks = layout.anchors;
  double least_cost = infinity;
  for (Index size = most; !wide && size >= max(most / 4, least_rows * groups) && size >= warp_size;
       size -= warp_size) {
    const Index fitting = size / least_rows / groups, blocks = ceil_div(layout.anchors, fitting);
    const Index side_by_side =
        blocks > 1 ? least_rows : min(rows.set.inner, size / (layout.anchors * groups));
    const Index work = blocks * (size + least_rows * groups / 4) * (1024 + size);
    const double cost = static_cast<double>(work) / static_cast<double>(side_by_side);
    if (cost > least_cost) continue;
    least_cost = cost;
    threads = size;
    layout.anchor_blocks = blocks;
  }
  const Index anchors = ceil_div(layout.anchors, layout.anchor_blocks);
  const Index row_groups = (wide ? 3 : anchors + 1) * groups | 1;
  const Index block_rows =
      wide
          ? least_rows
          : std::min({rows.set.inner, threads / (anchors * groups), (2 * threads + least_rows) / row_groups});
  layout.block_groups = groups;
  layout.block_anchors = anchors;
  layout.block_rows = static_cast<int>(block_rows);
  layout.row_pitch = static_cast<int>(row_groups * group_length);
  layout.threads = static_cast<int>(round_up(block_rows * anchors * groups, warp_size));
  layout.parts = ceil_div(all_groups, groups);
  layout.row_blocks = ceil_div(rows.set.inner, block_rows);
  const auto line = static_cast<int>(groups * group_length);
  const auto length = static_cast<int>(min<Index>(windows.width, line));
  const auto walk = [&](const RowStrides& strides, Index lines, int bytes) {
    return SampleWalk({{{length, {strides.step, 1, 1}},
                        {lines, {length * strides.step, line, length}},
                        {block_rows, {strides.inner, layout.row_pitch}}}},
                      bytes, layout.threads);
  };
  layout.in = walk(rows.x.strides, wide ? 1 : anchors + 1, rows.sample_bytes);
  layout.out = walk(rows.out.strides, anchors, result_bytes);
  return layout;
}

template <class T>
void remove_moving_mean(Executor& executor, const AnyRows& rows, const Windows& windows) {
  using W = Wide<T>;
  const Layout layout = lay_out(rows, windows, most_threads<T>, sizeof(T));
  const double samples = layout.threads * group_length;
  const Index slots = layout.block_rows * layout.row_pitch / group_length * (group_length + 1);
  // Where all samples are NaN, each thread makes every try for an origin.
  const double search_cycles =
      layout.parts == 1 ? layout.threads * static_cast<double>(windows.tries()) / 8 : 0;
  const Grid grid{
      rows.set.outer * layout.row_blocks * layout.anchor_blocks * layout.parts,
      layout.threads,
      {3 * samples * sizeof(T),
       arithmetic_cycles<double>(executor.gpu().properties(), 8 * samples * sizeof(W)) + search_cycles},
      static_cast<int>(2 * layout.threads * sizeof(Partial<W>) + slots * sizeof(T)),
      1,
      true};
  const auto run = [&](const Relayed<T>& relayed, Phase phase) {
    launch(executor.gpu(), moving_mean_kernel<T>, grid, rows, windows, layout, relayed, phase);
  };
  if (layout.parts == 1) return run({}, Phase::whole);

  const Index anchors = rows.set.count() * layout.anchors;
  const auto origins = executor.scratch<typename CentredSamples<T>::Row>(anchors);
  const auto spans = executor.scratch<Partial<W>>(2 * anchors * layout.spans);
  const Relayed<T> relayed{origins.get(), spans.get()};
  const auto searchers = std::clamp<Index>(power_of_two_below(windows.width / 256), warp_size, 1024);
  const auto earliest = executor.scratch<Index>(anchors);
  const Index tries = min<Index>(windows.tries(), waits_per_launch(executor.gpu().properties()) * searchers);
  for (Index begin = 0; begin < windows.tries(); begin += tries) {
    launch(executor.gpu(), anchor_origins_kernel<T>,
           {anchors, static_cast<int>(searchers), {static_cast<double>(tries * rows.sample_bytes)}}, rows,
           windows, layout.first_anchor, layout.anchors, relayed,
           Search{begin, min<Index>(begin + tries, windows.tries()), earliest.get()});
  }
  run(relayed, Phase::totals);
  launch(executor.gpu(), spans_kernel<W>,
         {2 * anchors, warp_size, {0, 8.0 * static_cast<double>(layout.spans + warp_size)}}, spans.get(),
         layout.spans);
  run(relayed, Phase::rewrite);
}

}  // namespace

void remove_moving_mean_on_gpu(Executor& executor, const AnyRows& rows, const Windows& windows) {
  with_staged_type(rows.dtype, [&]<class T>(T) { remove_moving_mean<T>(executor, rows, windows); });
}

}  // namespace twinkern::jobs::rows

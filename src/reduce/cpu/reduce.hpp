/// The summation order of ordered_sum.hpp on the CPU.
///
/// A task is a group of rows, or one segment of a group where there are too few to keep the threads busy.
/// Along a row the SIMD lanes are strands; across rows they are rows. A group is rewritten straight after it
/// is summed, while it is still in the cache.
///
/// An operation without a Row may bring a kernel of its own, `bool sum_by_hand(set, op, across, group,
/// totals)`, which returns false where it does not apply. Across rows it has `totals` for a stack of sums,
/// with a level for each bit of the number of strands, each as long as the group rounded up to 16.
#pragma once

#include <algorithm>
#include <bit>

#include "exec/parallel.hpp"
#include "reduce/ordered_sum.hpp"

namespace twinkern::cpu {

/// Rows `inner` up to `inner + count` at one outer position, and their elements from `begin` up to `end`.
struct RowGroup {
  Index outer, inner, count, begin, end;
};

template <class Op>
class GroupReducer {
 public:
  using Sum = typename Op::Sum;
  using Row = typename Op::Row;
  using Element = typename Op::Element;
  using Fit = typename FitOf<Op>::Type;

  /// Strands that are summed before their trees are: enough for long loops, and few enough for the L1 cache.
  static constexpr Index batch = max<Index>(8192 / sizeof(Sum) / strands_per_chunk, 1) * strands_per_chunk;

  GroupReducer(const Op& op, const RowSet& rows, Index group_size, Index segment_length)
      : op_(op), across_(rows.across), pitch_(round_up(group_size, 16)) {
    const Index levels = std::bit_width<std::uint64_t>(ceil_div(segment_length, strand_length) | 128) + 1;
    const Index sums = across_ ? levels * pitch_ : pitch_ + 2 * batch;
    // Kept between calls, because a small product is over in the time that an allocation takes.
    thread_local std::shared_ptr<void> storage;
    thread_local Index capacity = 0;
    const Index bytes = sums * Index{sizeof(Sum)} + pitch_ * Index{sizeof(Row) + sizeof(Fit)};
    if (bytes > capacity) {
      storage = allocate_host("reduce", bytes);
      capacity = bytes;
    }
    totals = static_cast<Sum*>(storage.get());
    contexts = reinterpret_cast<Row*>(totals + sums);
    fits = reinterpret_cast<Fit*>(contexts + pitch_);
  }

  TWINKERN_SHARED void load_contexts(const RowGroup& group) {
    const Op op = op_;
    for (Index r = 0; r < group.count; ++r) contexts[r] = op.row(group.outer, group.inner + r);
  }

  /// Leaves the group's sums in `totals`.
  void sum(InstructionSet set, const RowGroup& group) {
    with_instruction_set(set, [&]() TWINKERN_INLINED { across_ ? sum_across(group) : sum_along(group); });
  }

  void finish(InstructionSet set, const RowGroup& group, Fit* group_fits) const {
    with_instruction_set(set, [&]() TWINKERN_INLINED { finish_rows(group, group_fits); });
  }

  void rewrite(InstructionSet set, const RowGroup& group, const Fit* group_fits) const {
    if constexpr (Rewriting<Op>)
      with_instruction_set(set, [&]() TWINKERN_INLINED { rewrite_rows(group, group_fits); });
  }

  Sum* totals;
  Row* contexts;
  Fit* fits;

 private:
  TWINKERN_SHARED void finish_rows(const RowGroup& group, Fit* group_fits) const {
    const Op op = op_;
    const auto [outer, inner, count, begin, end] = group;
    const Row* rows = contexts;
    const Sum* sums = totals;
    for (Index r = 0; r < count; ++r) {
      op.finish(outer, inner + r, rows[r], sums[r]);
      if constexpr (Rewriting<Op>) group_fits[r] = op.fit(rows[r], sums[r]);
    }
  }

  TWINKERN_SHARED void rewrite_rows(const RowGroup& group, const Fit* group_fits) const {
    const Op op = op_;
    const Element* in = op.data + op.strides.offset(group.outer, group.inner);
    auto* out = op.out + op.out_strides.offset(group.outer, group.inner);
    if (across_ && op.out_strides.inner == 1) {
      for (Index i = group.begin; i < group.end; ++i) {
        const auto weight = op.weights(group.outer, i)[0];
        const Element* from = in + i * op.strides.step;
        auto* to = out + i * op.out_strides.step;
        each(group.count,
             [&](int r) TWINKERN_INLINED { to[r] = op.rewrite(from[r], group_fits[r], weight); });
      }
      return;
    }
    for (Index r = 0; r < group.count; ++r) {
      const Fit fit = group_fits[r];
      const auto weights = op.weights(group.outer, group.begin);
      const Element* from = in + r * op.strides.inner + group.begin * op.strides.step;
      auto* to = out + r * op.out_strides.inner + group.begin * op.out_strides.step;
      if (op.strides.step == 1 && op.out_strides.step == 1) {
        each(group.end - group.begin,
             [&](int i) TWINKERN_INLINED { to[i] = op.rewrite(from[i], fit, weights[i]); });
      } else {
        for (int i = 0; i < group.end - group.begin; ++i) {
          to[i * op.out_strides.step] = op.rewrite(from[i * op.strides.step], fit, weights[i]);
        }
      }
    }
  }

  template <class Body>
  static TWINKERN_SHARED void each(Index count, const Body& body) {
    const int end = static_cast<int>(count);
    TWINKERN_SIMD
    for (int i = 0; i < end; ++i) body(i);
  }

  /// Sums the strands of one chunk, which has `length` elements, into `width` slots.
  template <class Weights>
  static TWINKERN_SHARED void sum_strands(const Op& op, const Element* x, Row row, Weights weights,
                                          int length, int width, Sum* strands) {
    each(min(length, width),
         [&](int s) TWINKERN_INLINED { strands[s] = op.add(op.zero(), x[s], row, weights[s]); });
    for (int s = length; s < width; ++s) strands[s] = op.zero();
    for (int j = strands_per_chunk; j < length; j += strands_per_chunk) {
      each(min(length - j, strands_per_chunk),
           [&](int s) TWINKERN_INLINED { strands[s] = op.add(strands[s], x[j + s], row, weights[j + s]); });
    }
  }

  /// Sums each run of `width` strands, of which there are `runs`, and returns where the sums are.
  static TWINKERN_SHARED const Sum* sum_trees(const Op& op, Sum* from, Sum* to, Index runs, int width) {
    for (; width > 1; width /= 2) {
      each(runs * width / 2, [&](int i) TWINKERN_INLINED { to[i] = op.merge(from[2 * i], from[2 * i + 1]); });
      std::swap(from, to);
    }
    return from;
  }

  /// Chunks of successive rows share a batch, so that short rows get long loops too.
  TWINKERN_SHARED void sum_along(const RowGroup& group) {
    const Op op = op_;
    Element gathered[chunk_length];
    const Index chunks = max<Index>(ceil_div(group.end - group.begin, chunk_length), 1);
    const int width = static_cast<int>(power_of_two_above(min<Index>(group.end - group.begin, 128)));
    Sum* strands = totals + pitch_;
    SumTree<Op> tree(op);
    Index held = 0;
    Index finished_rows = 0;
    Index finished_chunks = 0;
    for (Index r = 0; r < group.count; ++r) {
      const Element* x = op.data + op.strides.offset(group.outer, group.inner + r);
      for (Index chunk = 0; chunk < chunks; ++chunk) {
        const Index i = group.begin + chunk * chunk_length;
        const int length = static_cast<int>(min<Index>(group.end - i, chunk_length));
        if (op.strides.step != 1) {
          for (int k = 0; k < length; ++k) gathered[k] = x[(i + k) * op.strides.step];
        }
        sum_strands(op, op.strides.step == 1 ? x + i : gathered, contexts[r], op.weights(group.outer, i),
                    length, width, strands + held * width);
        if (++held * width < batch && (r + 1 < group.count || chunk + 1 < chunks)) continue;
        const Sum* sums = sum_trees(op, strands, strands + batch, held, width);
        for (Index k = 0; k < held; ++k) {
          if (chunks == 1) {
            totals[finished_rows++] = sums[k];
            continue;
          }
          tree.add(sums[k]);
          if (++finished_chunks < chunks) continue;
          totals[finished_rows++] = tree.take_total();
          finished_chunks = 0;
        }
        held = 0;
      }
    }
  }

  /// Sums the strand that starts at element `i` for every row of the group.
  TWINKERN_SHARED void sum_strand_across(const Op& op, const RowGroup& group, Index i, Sum* sums) const {
    const Element* x = op.data + op.strides.offset(group.outer, group.inner) + i * op.strides.step;
    const Index stride = op.strides.step * strands_per_chunk;
    const auto weights = op.weights(group.outer, i);
    const Row* rows = contexts;
    const Index length = min<Index>(ceil_div(group.end - i, strands_per_chunk), strand_length);
    const auto first_weight = weights[0];
    each(group.count,
         [&](int r) TWINKERN_INLINED { sums[r] = op.add(op.zero(), x[r], rows[r], first_weight); });
    for (int j = 1; j < length; ++j) {
      const auto weight = weights[j * strands_per_chunk];
      const Element* line = x + j * stride;
      each(group.count, [&](int r) TWINKERN_INLINED { sums[r] = op.add(sums[r], line[r], rows[r], weight); });
    }
  }

  /// As SumTree, with a whole group's sums on each level.
  TWINKERN_SHARED void sum_across(const RowGroup& group) {
    const Op op = op_;
    Index depth = 0;
    const auto merge_top = [&]() TWINKERN_INLINED {
      const Sum* top = totals + --depth * pitch_;
      Sum* below = totals + (depth - 1) * pitch_;
      each(group.count, [&](int r) TWINKERN_INLINED { below[r] = op.merge(below[r], top[r]); });
    };
    Index strands = 0;
    for (Index chunk = group.begin; chunk < group.end; chunk += chunk_length) {
      for (Index i = chunk; i < min(chunk + strands_per_chunk, group.end); ++i) {
        sum_strand_across(op, group, i, totals + depth++ * pitch_);
        for (Index carry = strands++; carry % 2 == 1; carry /= 2) merge_top();
      }
    }
    while (depth > 1) merge_top();
    if (depth == 0) std::fill_n(totals, group.count, op.zero());
  }

  const Op& op_;
  bool across_;
  Index pitch_;
};

/// How a set of rows is cut into tasks.
struct TaskGrid {
  TaskGrid(const RowSet& set, Index sum_bytes, bool shares_weights, int threads) : rows(set) {
    constexpr Index cached_elements = 1 << 15;
    constexpr Index most_elements = 1 << 22;
    const Index length = max<Index>(rows.length, 1);
    // Rows that share weights are taken many at a time, so that those are read from the cache.
    // Across rows, groups are narrowed until every thread has a task.
    const Index tasks_per_group = rows.outer * ceil_div(length, chunk_length);
    const Index even = ceil_div(rows.inner, ceil_div(threads, tasks_per_group));
    const Index widest =
        rows.across
            ? std::clamp<Index>(even, std::clamp<Index>(cached_elements / length, 64, 8192 / sum_bytes),
                                8192 / sum_bytes)
            : std::clamp<Index>(ceil_div(cached_elements, length), shares_weights ? 16 : 1, 1024);
    group_size = ceil_div(rows.inner, ceil_div(rows.inner, widest));
    if (rows.across || shares_weights) group_size = min(round_up(group_size, 16), rows.inner);
    groups_per_outer = ceil_div(rows.inner, group_size);
    const Index share = threads == 1 ? most_elements : rows.count() * length / threads;
    const Index elements = std::clamp(share, cached_elements * 2,
                                      shares_weights && !rows.across ? most_elements / 4 : most_elements);
    segment_length =
        max<Index>(power_of_two_below(elements / group_size / (threads == 1 ? 1 : 4)), chunk_length);
    segments = ceil_div(length, segment_length);
    grain = max<Index>(min(elements, 1L << 18) / (group_size * min(length, segment_length)), 1);
  }

  Index groups() const { return groups_per_outer * rows.outer; }

  RowGroup task(Index index) const {
    const Index group = index / segments;
    const Index inner = group % groups_per_outer * group_size;
    const Index begin = index % segments * segment_length;
    return {group / groups_per_outer, inner, min(group_size, rows.inner - inner), begin,
            min(begin + segment_length, rows.length)};
  }

  RowSet rows;
  Index group_size, groups_per_outer, segment_length, segments, grain;
};

/// Sums, finishes and rewrites one group of whole rows.
template <class Op>
void reduce_group(InstructionSet set, const RowSet& rows, const Op& op, const RowGroup& group) {
  GroupReducer<Op> reducer(op, rows, group.count, rows.length);
  reducer.load_contexts(group);
  reducer.sum(set, group);
  reducer.finish(set, group, reducer.fits);
  reducer.rewrite(set, group, reducer.fits);
}

/// With a `fallback`, rows whose sums are not `op.in_range` are reduced by that instead, before anything of
/// them is written. So may their neighbours be, for which it must give what `op` does.
template <class Op, class... Fallback>
void reduce(Executor& executor, RowSet rows, const Op& op, const Fallback&... fallback) {
  using Reducer = GroupReducer<Op>;
  using Fit = typename Reducer::Fit;
  rows.across = rows.across && rows.inner >= 4;
  const TaskGrid grid(rows, sizeof(typename Op::Sum), weighted<Op>, executor.threads());
  const InstructionSet set = executor.instruction_set();

  const auto sum = [&](Reducer& reducer, const RowGroup& group) {
    if constexpr (requires { sum_by_hand(set, op, rows.across, group, reducer.totals); }) {
      if (sum_by_hand(set, op, rows.across, group, reducer.totals)) return;
    }
    reducer.load_contexts(group);
    reducer.sum(set, group);
  };
  const auto out_of_range = [&](const Reducer& reducer, const RowGroup& group) {
    bool found = false;
    if constexpr (sizeof...(Fallback) > 0) {
      for (Index r = 0; r < group.count; ++r) found |= !op.in_range(reducer.totals[r]);
    }
    return found;
  };
  const auto for_each_task = [&](Index count, Index stride, const auto& body) {
    parallel_for(executor, count, grid.grain, [&](Index begin, Index end) {
      Reducer reducer(op, rows, grid.group_size, grid.segment_length);
      for (Index task = begin; task < end; ++task) body(reducer, grid.task(task * stride), task);
    });
  };

  if (grid.segments == 1 && rows.relay == Relay::none) {
    return for_each_task(grid.groups(), 1, [&](Reducer& reducer, const RowGroup& group, Index) {
      sum(reducer, group);
      if (out_of_range(reducer, group)) return (reduce_group(set, rows, fallback, group), ...);
      reducer.finish(set, group, reducer.fits);
      reducer.rewrite(set, group, reducer.fits);
    });
  }

  const Index tasks = grid.groups() * grid.segments;
  const auto partials = executor.scratch<typename Op::Sum>(tasks * grid.group_size);
  const auto fits = executor.scratch<Fit>(grid.groups() * grid.group_size);
  for_each_task(rows.relay == Relay::give ? 0 : tasks, 1,
                [&](Reducer& reducer, const RowGroup& group, Index task) {
                  sum(reducer, group);
                  std::copy_n(reducer.totals, group.count, partials.get() + task * grid.group_size);
                });
  int needs_fallback = 0;
  for_each_task(grid.groups(), grid.segments, [&](Reducer& reducer, const RowGroup& group, Index index) {
    reducer.load_contexts(group);
    SumTree<Op> tree(op);
    for (Index r = 0; r < group.count && rows.relay != Relay::give; ++r) {
      for (Index segment = 0; segment < grid.segments; ++segment) {
        tree.add(partials.get()[(index * grid.segments + segment) * grid.group_size + r]);
      }
      reducer.totals[r] = tree.take_total();
    }
    if (rows.relay != Relay::none) {
      auto* relayed = static_cast<typename Op::Sum*>(rows.relayed) + group.outer * rows.inner + group.inner;
      if (rows.relay == Relay::keep)
        return static_cast<void>(std::copy_n(reducer.totals, group.count, relayed));
      std::copy_n(relayed, group.count, reducer.totals);
    }
    if (out_of_range(reducer, group)) return raise_flag(&needs_fallback);
    reducer.finish(set, group, fits.get() + index * grid.group_size);
  });
  if (needs_fallback != 0) return (cpu::reduce(executor, rows, fallback), ...);
  if constexpr (Rewriting<Op>) {
    for_each_task(rows.relay == Relay::keep ? 0 : tasks, 1,
                  [&](Reducer& reducer, const RowGroup& group, Index task) {
                    reducer.rewrite(set, group, fits.get() + task / grid.segments * grid.group_size);
                  });
  }
}

}  // namespace twinkern::cpu

/// The summation order of ordered_sum.hpp on the CPU.
///
/// A task is a group of rows, or one segment of a group where there are too few to keep the threads busy.
/// A group is rewritten straight after it is summed, while it is still in the cache.
///
/// An operation without a Row may bring a kernel of its own, `bool sum_by_hand(set, op, across, group,
/// totals)`, which returns false where it does not apply. Across rows it has `totals` for a stack of sums,
/// with a level for each bit of the number of strands, each as long as the group rounded up to 16. It may
/// also take whole calls, with `bool reduce_by_hand(executor, rows, op)`.
///
/// One with a Row may bring `bool sum_in_registers(op, group, workspace)` and, for contiguous rows,
/// `bool rewrite_in_registers(...)`. They return false for an instruction set that they do not have.
#pragma once

#include "reduce/cpu/group.hpp"

namespace twinkern::cpu {

/// How a set of rows is cut into tasks.
struct TaskGrid {
  /// If `interleaved`, the rows at all outer positions lie in the same memory, as one matrix does for several
  /// vectors. Tasks then fit the L2 cache, and those that read the same memory follow each other.
  TaskGrid(const RowSet& set, Index sum_bytes, bool shares_weights, bool interleaved, int threads)
      : rows(set), outer_first(interleaved) {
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
    const Index cached =
        interleaved && rows.across ? max<Index>(cached_elements / length, 512 / sum_bytes) : widest;
    group_size = ceil_div(rows.inner, ceil_div(rows.inner, max<Index>(min(widest, cached), 1)));
    if (rows.across || shares_weights) group_size = min(round_up(group_size, 16), rows.inner);
    groups_per_outer = ceil_div(rows.inner, group_size);
    const Index share = threads == 1 ? most_elements : rows.count() * length / threads;
    const Index elements = std::clamp(share, cached_elements * 2,
                                      shares_weights && !rows.across ? most_elements / 4 : most_elements);
    segment_length =
        max<Index>(power_of_two_below(elements / group_size / (threads == 1 ? 1 : 4)), chunk_length);
    if (interleaved)
      segment_length =
          min(segment_length, max<Index>(power_of_two_below(2 * cached_elements / group_size), chunk_length));
    segments = ceil_div(length, segment_length);
    grain = max<Index>(min(elements, 1L << 18) / (group_size * min(length, segment_length)), 1);
  }

  Index groups() const { return groups_per_outer * rows.outer; }

  /// The number of the task that comes at this place in the order of work, of `count` in all.
  Index in_order(Index place, Index count) const {
    return outer_first ? place % rows.outer * (count / rows.outer) + place / rows.outer : place;
  }

  RowGroup task(Index index) const {
    const Index group = index / segments;
    const Index inner = group % groups_per_outer * group_size;
    const Index begin = index % segments * segment_length;
    return {group / groups_per_outer, inner, min(group_size, rows.inner - inner), begin,
            min(begin + segment_length, rows.length)};
  }

  RowSet rows;
  bool outer_first;
  Index group_size, groups_per_outer, segment_length, segments, grain;
};

/// Sums, finishes and rewrites one group of whole rows.
template <class Op>
void reduce_group(InstructionSet set, const RowSet& rows, const Op& op, const RowGroup& group) {
  GroupReducer<Op> reducer(set, op, rows, group.count, rows.length);
  reducer.load_contexts(group);
  reducer.sum(group);
  reducer.finish(group, reducer.fits);
  reducer.rewrite(group, reducer.fits);
}

/// With a `fallback`, rows whose sums are not `op.in_range` are reduced by that instead, before anything of
/// them is written. It may get their neighbours too, so it must match `op` on rows that are in range.
template <class Op, class... Fallback>
void reduce(Executor& executor, RowSet rows, const Op& op, const Fallback&... fallback) {
  if constexpr (requires { reduce_by_hand(executor, rows, op); }) {
    if (reduce_by_hand(executor, rows, op)) return;
  }
  using Reducer = GroupReducer<Op>;
  using Fit = typename Reducer::Fit;
  const RowStrides& strides = op.strides;
  rows.across = side_by_side(strides, rows.inner) || (rows.length <= short_row && rows.inner >= least_lanes);
  const bool interleaved =
      rows.outer > 1 && std::abs(strides.outer) < max(std::abs(strides.inner), std::abs(strides.step));
  const TaskGrid grid(rows, sizeof(typename Op::Sum), weighted<Op>, interleaved, executor.threads());
  const InstructionSet set = executor.instruction_set();

  const auto sum = [&](Reducer& reducer, const RowGroup& group) {
    if constexpr (requires { sum_by_hand(set, op, rows.across, group, reducer.totals); }) {
      if (sum_by_hand(set, op, rows.across, group, reducer.totals)) return;
    }
    reducer.load_contexts(group);
    reducer.sum(group);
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
      Reducer reducer(set, op, rows, grid.group_size, grid.segment_length);
      for (Index place = begin; place < end; ++place) {
        const Index task = grid.in_order(place, count);
        body(reducer, grid.task(task * stride), task);
      }
    });
  };

  if (grid.segments == 1 && rows.relay == Relay::none) {
    return for_each_task(grid.groups(), 1, [&](Reducer& reducer, const RowGroup& group, Index) {
      sum(reducer, group);
      if (out_of_range(reducer, group)) return (reduce_group(set, rows, fallback, group), ...);
      reducer.finish(group, reducer.fits);
      reducer.rewrite(group, reducer.fits);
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
    reducer.finish(group, fits.get() + index * grid.group_size);
  });
  if (needs_fallback != 0) return (cpu::reduce(executor, rows, fallback), ...);
  if constexpr (Rewriting<Op>) {
    for_each_task(rows.relay == Relay::keep ? 0 : tasks, 1,
                  [&](Reducer& reducer, const RowGroup& group, Index task) {
                    reducer.rewrite(group, fits.get() + task / grid.segments * grid.group_size);
                  });
  }
}

}  // namespace twinkern::cpu

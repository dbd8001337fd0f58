/// Sums, finishes and rewrites a group of rows on one thread, in the order of ordered_sum.hpp.
///
/// Along rows, the SIMD lanes are strands. Across rows they are rows or, for a narrow group, the rows at
/// several successive elements: the group is then folded. Elements that are not contiguous, or that must be
/// converted, are gathered first.
///
/// An operation whose sums are exact may declare `static constexpr bool any_order = true`, and its lanes then
/// simply accumulate.
#pragma once

#include <algorithm>
#include <bit>
#include <utility>

#include "exec/parallel.hpp"
#include "reduce/cpu/accumulate.hpp"
#include "reduce/cpu/gatherer.hpp"
#include "reduce/cpu/lanes.hpp"
#include "reduce/cpu/planes.hpp"
#include "reduce/ordered_sum.hpp"

namespace twinkern::cpu {

/// Rows `inner` up to `inner + count` at one outer position, and their elements from `begin` up to `end`.
struct RowGroup {
  Index outer, inner, count, begin, end;
};

/// What a GroupReducer lends to a kernel that is written by hand.
struct Workspace {
  InstructionSet set;
  bool across;
  const void* contexts;
  void *totals, *lines, *spare;
};

/// Up to this length, rows are summed across whatever their layout, if they fill the lanes.
constexpr Index short_row = 16;
constexpr Index least_lanes = 16;

template <class Op>
class GroupReducer {
 public:
  using Sum = typename Op::Sum;
  using Row = typename Op::Row;
  using Element = typename Op::Element;
  using Fit = typename FitOf<Op>::Type;

  /// Strands that are summed before their trees are: enough for long loops, and few enough for the L1 cache.
  static constexpr Index batch = max<Index>(8192 / sizeof(Sum) / strands_per_chunk, 1) * strands_per_chunk;

  GroupReducer(InstructionSet set, const Op& op, const RowSet& rows, Index group_size, Index segment_length)
      : set_(set), op_(op), gatherer_{set, op}, across_(rows.across), pitch_(round_up(group_size, 16)) {
    if (across_ && !weighted<Op> && group_size == rows.inner && group_size < 64 && group_size % 16 != 0)
      fold_ = std::min(
          {Index{strands_per_chunk}, power_of_two_below(1024 / group_size), power_of_two_above(rows.length)});
    const Index lanes = round_up(fold_ * group_size, 64);
    const Index levels = std::bit_width<std::uint64_t>(ceil_div(segment_length, strand_length) | 128) + 1;
    // An odd number of cache lines, so that planes fall into different sets of the cache.
    capacity_ = round_up(across_ ? levels * pitch_ + lanes : 2 * batch, 128) + 64 + 8 * splits_sums;
    lanes_ = lanes;
    const Index sums = round_up(pitch_ + capacity_, 64);
    const Index gathered = strand_length * max(lanes, Gatherer<Op>::strip);
    // Kept between calls, because a small product is over in the time that an allocation takes.
    thread_local std::shared_ptr<void> storage;
    thread_local Index capacity = 0;
    const Index bytes = sums * Index{sizeof(Sum)} +
                        lanes * Index{sizeof(Row) + 2 * sizeof(Fit) + sizeof(int)} +
                        2 * gathered * Index{sizeof(Element)};
    if (bytes > capacity) {
      storage = allocate_host("reduce", bytes);
      capacity = bytes;
    }
    totals = static_cast<Sum*>(storage.get());
    contexts_ = reinterpret_cast<Row*>(totals + sums);
    fits = reinterpret_cast<Fit*>(contexts_ + lanes);
    gatherer_.lines = reinterpret_cast<Element*>(fits + 2 * lanes);
    gatherer_.spare = gatherer_.lines + gathered;
    lane_elements_ = reinterpret_cast<int*>(gatherer_.spare + gathered);
    if constexpr (Rewriting<Op>) {
      for (int i = 0; across_ && i < fold_; ++i) std::fill_n(lane_elements_ + i * group_size, group_size, i);
    }
  }

  void load_contexts(const RowGroup& group) {
    if constexpr (!std::is_same_v<Row, char>) {
      if (op_.origins.data == nullptr) {
        // The same for every group.
        if (!std::exchange(has_contexts_, true)) std::fill_n(contexts_, lanes_, op_.row_of({}));
        return;
      }
      const RowStrides& strides = op_.origins.strides;
      const Element* origins = gatherer_.fetch(op_.origins.data, strides.offset(group.outer, group.inner), 1,
                                               0, group.count, strides.inner);
      with_lanes_for<Op>(set_, [&]() TWINKERN_INLINED {
        const Op op = op_;
        Row* rows = contexts_;
        each(group.count, [&](int r) TWINKERN_INLINED { rows[r] = op.row_of(origins[r]); });
      });
    }
  }

  /// Leaves the group's sums in `totals`.
  void sum(const RowGroup& group) {
    if constexpr (sums_in_registers) {
      const Index length = group.end - group.begin;
      const bool across = across_ && (length <= 4 || side_by_side(op_.strides, group.count));
      // Long rows that are few fill the lanes only if they are folded.
      const bool folds = across && fold_ > 1 && length > strands_per_chunk;
      if (!folds && length > 0 &&
          sum_in_registers(op_, group, {set_, across, contexts_, totals, gatherer_.lines, gatherer_.spare}))
        return;
      if (!across_) return with_portable_lanes([&]() TWINKERN_INLINED { sum_along(group); });
    }
    if constexpr (!std::is_same_v<Row, char>) {
      for (Index done = group.count; done < fold_ * group.count; done *= 2)
        std::copy_n(contexts_, done, contexts_ + done);
    }
    if (across_) return with_lanes_for<Op>(set_, [&]() TWINKERN_INLINED { sum_across(group); });
    if constexpr (any_order) {
      with_lanes_for<Op>(set_, [&]() TWINKERN_INLINED { accumulate_along(group); });
    } else if constexpr (!sums_in_registers) {
      with_lanes_for<Op>(set_, [&]() TWINKERN_INLINED { sum_along(group); });
    }
  }

  void finish(const RowGroup& group, Fit* group_fits) const {
    with_lanes_for<Op>(set_, [&]() TWINKERN_INLINED {
      const Row* rows = contexts_;
      const Sum* sums = totals;
      finish_rows(op_, group.outer, group.inner, group.count, sums, rows);
      if constexpr (Rewriting<Op>) {
        const Op op = op_;
        Fit* found = group_fits;
        each(group.count,
             [&](int r) TWINKERN_INLINED { Fits(found + r, 1).set(0, op.fit(rows[r], sums[r])); });
      }
    });
  }

  void rewrite(const RowGroup& group, const Fit* group_fits) const {
    if constexpr (Rewriting<Op>) {
      const bool across = across_ && op_.out_strides.inner == 1;
      if constexpr (sums_in_registers) {
        if (!across && op_.out_strides.step == 1 && rewrite_by_hand(group, group_fits)) return;
      }
      with_lanes_for<Op>(set_, [&]() TWINKERN_INLINED {
        across ? rewrite_across(group, group_fits) : rewrite_along(group, group_fits);
      });
    }
  }

  Sum* totals;
  Fit* fits;

 private:
  static constexpr bool any_order = requires { Op::any_order; };
  static constexpr bool sums_in_registers =
      requires(const Op& op, const RowGroup& group, const Workspace& space) {
    sum_in_registers(op, group, space);
  };
  /// Whether a strand's eight elements are added in one loop. For larger sums that is much code for little
  /// gain.
  static constexpr bool unrolls = sizeof(Sum) <= 40 && !is_complex<Element> && !is_rare<Op>;

  static constexpr bool splits_sums = sizeof(Sum) > 8 && alignof(Sum) == 8;
  using Waiting = typename Gatherer<Op>::Waiting;
  using Sums = Planes<Sum, splits_sums>;
  using Fits = Planes<Fit, Rewriting<Op> && !std::is_integral_v<Element>>;

  /// Working sums. Those that are not split start at `totals`, where the result across rows then is already.
  TWINKERN_SHARED Sums working_sums() const {
    return {across_ && !splits_sums ? totals : totals + pitch_, capacity_};
  }

  /// The offset of a lane's weight from the first lane's. Only operations that rewrite read a Ramp.
  static TWINKERN_SHARED int element_in(const int* lane_elements, int lane) {
    return Rewriting<Op> ? lane_elements[lane] : 0;
  }

  TWINKERN_SHARED void rewrite_across(const RowGroup& group, const Fit* group_fits) const {
    const Op op = op_;
    const Index in = op.strides.offset(group.outer, group.inner);
    auto* out = op.out + op.out_strides.offset(group.outer, group.inner);
    const int* elements = lane_elements_;
    const Index fold = op.out_strides.step == group.count ? fold_ : 1;
    Waiting waiting;
    const Fits lane_fits(fits + lanes_, lanes_);
    for (Index lane = 0; lane < fold * group.count; lane += group.count)
      each(group.count, [&](int r) TWINKERN_INLINED { lane_fits.set(lane + r, group_fits[r]); });
    for (Index i = group.begin; i < group.end; i += fold) {
      const Index lines = min(fold, group.end - i);
      const auto weights = op.weights(group.outer, i);
      const Element* from =
          gatherer_.across(in + i * op.strides.step, lines, group.count, group.end - i, waiting);
      auto* to = out + i * op.out_strides.step;
      each(lines * group.count, [&](int lane) TWINKERN_INLINED {
        to[lane] = op.rewrite(from[lane], lane_fits[lane], weights[elements[lane]]);
      });
    }
  }

  bool rewrite_by_hand(const RowGroup& group, const Fit* group_fits) const {
    const bool in_place = gatherer_.in_place_along();
    const RowStrides &in = op_.strides, &out = op_.out_strides;
    for (Index i = group.begin, length = 0; i < group.end; i += length) {
      length = in_place ? group.end - i : min<Index>(group.end - i, chunk_length);
      for (Index r = 0, rows = 0; r < group.count; r += rows) {
        rows = in_place ? group.count : min(group.count - r, chunk_length / length);
        const Index at = in.offset(group.outer, group.inner + r) + i * in.step;
        const Element* x =
            in_place ? op_.data + at : gatherer_.fetch(op_.data, at, rows, in.inner, length, in.step);
        if (!rewrite_in_registers(set_, op_, x, in_place ? in.inner : length, rows, static_cast<int>(length),
                                  group_fits + r, op_.weights(group.outer, i),
                                  op_.out + out.offset(group.outer, group.inner + r) + i))
          return false;
      }
    }
    return true;
  }

  TWINKERN_SHARED void rewrite_along(const RowGroup& group, const Fit* group_fits) const {
    const Op op = op_;
    const Index in = op.strides.offset(group.outer, group.inner);
    auto* out = op.out + op.out_strides.offset(group.outer, group.inner);
    Waiting waiting;
    const bool in_lanes = op.out_strides.step == 1 && group.end - group.begin >= 8;
    for (Index i = group.begin, length = 0; i < group.end; i += length) {
      length = gatherer_.in_place_along() ? group.end - i : min<Index>(group.end - i, chunk_length);
      const auto weights = op.weights(group.outer, i);
      for (Index r = 0; r < group.count; ++r) {
        const Fit fit = group_fits[r];
        const Index at = in + r * op.strides.inner + i * op.strides.step;
        auto* to = out + r * op.out_strides.inner + i * op.out_strides.step;
        const Element* from = gatherer_.along(at, length, group.count - r, waiting);
        if (in_lanes) {
          each(length, [&](int k) TWINKERN_INLINED { to[k] = op.rewrite(from[k], fit, weights[k]); });
        } else {
          for (int k = 0; k < length; ++k) to[k * op.out_strides.step] = op.rewrite(from[k], fit, weights[k]);
        }
      }
    }
  }

  /// A whole strand, whose elements are `gap` apart.
  template <class Weights>
  static TWINKERN_SHARED Sum sum_strand(const Op& op, const Element* x, Index gap, Row row, Weights weights,
                                        int first) {
    Sum sum = op.zero();
    TWINKERN_UNROLL
    for (int j = 0; j < strand_length; ++j)
      sum = op.add(sum, x[j * gap], row, weights[first + j * strands_per_chunk]);
    return sum;
  }

  /// Sums the strands of one chunk, which has `length` elements, into `width` slots.
  template <class Weights>
  static TWINKERN_SHARED void sum_strands(const Op& op, const Element* x, Row row, Weights weights,
                                          int length, int width, Sums strands) {
    if constexpr (unrolls) {
      if (length == chunk_length) {
        return each(strands_per_chunk, [&](int s) TWINKERN_INLINED {
          strands.set(s, sum_strand(op, x + s, strands_per_chunk, row, weights, s));
        });
      }
    }
    each(min(length, width),
         [&](int s) TWINKERN_INLINED { strands.set(s, op.add(op.zero(), x[s], row, weights[s])); });
    for (int s = length; s < width; ++s) strands.set(s, op.zero());
    for (int j = strands_per_chunk; j < length; j += strands_per_chunk) {
      each(min(length - j, strands_per_chunk), [&](int s) TWINKERN_INLINED {
        strands.set(s, op.add(strands[s], x[j + s], row, weights[j + s]));
      });
    }
  }

  /// Sums each run of `width` strands, of which there are `runs`, and returns where the sums are.
  static TWINKERN_SHARED Sums sum_trees(const Op& op, Sums from, Sums to, Index runs, int width) {
    for (; width > 1; width /= 2) {
      each(runs * width / 2,
           [&](int i) TWINKERN_INLINED { to.set(i, op.merge(from[2 * i], from[2 * i + 1])); });
      std::swap(from, to);
    }
    return from;
  }

  /// Chunks of successive rows share a batch, so that short rows get long loops too.
  TWINKERN_SHARED void sum_along(const RowGroup& group) {
    const Op op = op_;
    const Index chunks = max<Index>(ceil_div(group.end - group.begin, chunk_length), 1);
    const int width = static_cast<int>(power_of_two_above(min<Index>(group.end - group.begin, 128)));
    const Sums strands = working_sums();
    SumTree<Op> tree(op);
    Waiting waiting;
    Index held = 0;
    Index finished_rows = 0;
    Index finished_chunks = 0;
    for (Index r = 0; r < group.count; ++r) {
      const Index x = op.strides.offset(group.outer, group.inner + r);
      for (Index chunk = 0; chunk < chunks; ++chunk) {
        const Index i = group.begin + chunk * chunk_length;
        const int length = static_cast<int>(min<Index>(group.end - i, chunk_length));
        if (gatherer_.in_place_along() && length == chunk_length)
          prefetch(op.data + x + i + prefetched_bytes / sizeof(Element), length);
        sum_strands(
            op, gatherer_.along(x + i * op.strides.step, length, chunks == 1 ? group.count - r : 1, waiting),
            row_at(contexts_, r), op.weights(group.outer, i), length, width, strands + held * width);
        if (++held * width < batch && (r + 1 < group.count || chunk + 1 < chunks)) continue;
        const Sums sums = sum_trees(op, strands, strands + batch, held, width);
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

  TWINKERN_SHARED void accumulate_along(const RowGroup& group) {
    Waiting waiting;
    const Op op = op_;
    for (Index r = 0; r < group.count; ++r) {
      Sum sum = op.zero();
      for (Index i = group.begin, length = 0; i < group.end; i += length) {
        length = op.strides.step == 1 ? group.end - i : min<Index>(group.end - i, chunk_length);
        const Element* x =
            gatherer_.along(op.strides.offset(group.outer, group.inner + r) + i * op.strides.step, length,
                            length == group.end - group.begin ? group.count - r : 1, waiting);
        Index done = 0;
        sum = accumulate<64>(op, sum, x, done, length);
        sum = accumulate<8>(op, sum, x, done, length);
        for (; done < length; ++done) sum = op.add(sum, x[done], {}, 0);
      }
      totals[r] = sum;
    }
  }

  static TWINKERN_SHARED void merge_into(const Op& op, Sums sums, Sums others, Index count) {
    each(count, [&](int r) TWINKERN_INLINED { sums.set(r, op.merge(sums[r], others[r])); });
  }

  /// Sums the `fold_` strands from element `i` on for every row. In any order, a strand has all the elements.
  TWINKERN_SHARED void sum_strands_across(const Op& op, const RowGroup& group, Index i, Sums sums) const {
    const Index gap = any_order ? fold_ : strands_per_chunk;
    const Index end = any_order ? group.end : min(i + strand_length * gap, group.end);
    const Index lanes = fold_ * group.count;
    const Index x = op.strides.offset(group.outer, group.inner);
    const Row* rows = contexts_;
    const int* elements = lane_elements_;
    bool started = false;
    for (; unrolls && i + (strand_length - 1) * gap + fold_ <= end;
         i += strand_length * gap, started = true) {
      if constexpr (unrolls) {
        const auto weights = op.weights(group.outer, i);
        if (any_order && !started) each(lanes, [&](int lane) TWINKERN_INLINED { sums.set(lane, op.zero()); });
        gatherer_.for_each_lane(x + i * op.strides.step, strand_length, gap, fold_, group.count,
                                [&](int lane, const Element* from, Index stride) TWINKERN_INLINED {
                                  const Sum sum = sum_strand(op, from, stride, row_at(rows, lane), weights,
                                                             element_in(elements, lane));
                                  sums.set(lane, any_order ? op.merge(sums[lane], sum) : sum);
                                });
      }
    }
    for (; i < end; i += gap, started = true) {
      const Index lines = min(fold_, group.end - i);
      const Element* from = gatherer_.across(x + i * op.strides.step, lines, group.count);
      const auto weights = op.weights(group.outer, i);
      // The next strand's line is not where this one ends, so the hardware would not fetch it ahead.
      if (gatherer_.in_place_across(fold_, group.count) && op.strides.step > lanes)
        prefetch(from + op.strides.step, static_cast<int>(lanes));
      const auto added = [&](Sum sum, int lane) TWINKERN_INLINED {
        return op.add(sum, from[lane], row_at(rows, lane), weights[element_in(elements, lane)]);
      };
      if (started) {
        each(lines * group.count,
             [&](int lane) TWINKERN_INLINED { sums.set(lane, added(sums[lane], lane)); });
      } else {
        each(lines * group.count, [&](int lane) TWINKERN_INLINED { sums.set(lane, added(op.zero(), lane)); });
        for (Index lane = lines * group.count; lane < lanes; ++lane) sums.set(lane, op.zero());
      }
    }
    for (Index apart = group.count; apart < lanes; apart *= 2) {
      for (Index low = 0; low < lanes; low += 2 * apart)
        merge_into(op, sums + low, sums + low + apart, group.count);
    }
  }

  /// As SumTree, with a whole group's sums on each level.
  TWINKERN_SHARED void sum_across(const RowGroup& group) {
    const Op op = op_;
    Index depth = 0;
    const Sums stack = working_sums();
    const auto merge_top = [&]() TWINKERN_INLINED {
      --depth;
      merge_into(op, stack + (depth - 1) * pitch_, stack + depth * pitch_, group.count);
    };
    Index strands = 0;
    const Index starts_end = any_order ? min(group.begin + 1, group.end) : group.end;
    for (Index chunk = group.begin; chunk < starts_end; chunk += chunk_length) {
      for (Index i = chunk; i < min(chunk + strands_per_chunk, starts_end); i += fold_) {
        sum_strands_across(op, group, i, stack + depth++ * pitch_);
        for (Index carry = strands++; carry % 2 == 1; carry /= 2) merge_top();
      }
    }
    while (depth > 1) merge_top();
    Sum* found = totals;
    if (depth == 0) {
      std::fill_n(found, group.count, op.zero());
    } else if constexpr (splits_sums) {
      each(group.count, [&](int r) TWINKERN_INLINED { Sums(found + r, 1).set(0, stack[r]); });
    }
  }

  InstructionSet set_;
  const Op& op_;
  Gatherer<Op> gatherer_;
  bool across_, has_contexts_ = false;
  Index pitch_, capacity_, lanes_, fold_ = 1;
  Row* contexts_;
  int* lane_elements_;  ///< For each lane, which of the folded elements it has.
};

}  // namespace twinkern::cpu

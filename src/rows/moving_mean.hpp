/// Subtracts a centred moving mean. Nothing is ever subtracted from a sum, so neither an error nor a NaN
/// outlives its window.
///
/// A row is cut into groups of 15 samples. The windows of a group share a core, and each adds to that a
/// running sum backwards and one forwards, as in van Herk (1992). The core is made of runs of 15 samples,
/// whose totals it shares with its neighbours, and a tail. Windows narrower than a group are summed directly.
///
/// Samples that have float32 results are summed as they are: float64 does that exactly if they share an
/// offset. The others are "centred": taken relative to a sample in the window.
///
/// A device supplies a Group, which stands for one group, or for one in each SIMD lane. It has
///   Sample, Number, centred          what is read, and its float64
///   unrolled                         whether its loops are worth unrolling
///   Number position()                of its first sample
///   Sample centre(j)
///   line<N>(Side, offset)            N samples from `offset` after the start of that side, with
///     Sample operator[](k), has(k)     a sample is absent if it is outside the row, or left out
///     Number added(sum, k, origin)     the sum with a sample's deviation, if it is present
///     Number counted(count, k, change)
///     Number count(n)                  of the first n that are present
///   bool full                        true only if no sample of its windows is absent
#pragma once

#include "cpu/instruction_sets.hpp"
#include "rows/samples.hpp"

/// Keeps nvcc from unrolling the loop that follows.
#ifdef __CUDA_ARCH__
#define TWINKERN_ROLLED _Pragma("unroll 1")
#else
#define TWINKERN_ROLLED
#endif

namespace twinkern::jobs::rows {

/// Odd, so that the threads of a warp read different banks of shared memory.
constexpr int group_length = 15;
/// The samples before a core, and after it, that only some of its windows hold.
constexpr int rim = group_length - 1;
/// Each level of totals adds 2^fan_bits of the level below.
constexpr int fan_bits = 3, fan = 1 << fan_bits;

/// The samples that a group reads: from where its first window starts, its own, and from the tail of its
/// core.
enum Side { earlier, own, later };

/// The windows of some rows. A part of a row that starts at a group, and has a halo, can stand for the row.
struct Windows {
  Windows(Index window, Index row_length, bool skips_nan)
      : width(window),
        length(row_length),
        last(row_length),
        reciprocal(1 / static_cast<double>(window)),
        skip_nan(skips_nan) {
    const Index core = max<Index>(width - rim, 0);
    wholes = core / group_length;
    tail = static_cast<int>(core % group_length);
    while (wholes >> (fan_bits * levels) > 2 * fan) ++levels;
  }

  TWINKERN_SHARED Index before() const { return width / 2; }
  TWINKERN_SHARED Index after() const { return (width - 1) / 2; }
  TWINKERN_SHARED Index start(int side) const {
    return side == earlier ? -before() : side == own ? 0 : after() + 1 - tail;
  }
  Index halo() const { return round_up(before(), group_length); }
  Index groups() const { return ceil_div(last - first, group_length); }

  /// Keeps the samples from `from` up to `to` with their halo, and returns how many it drops before them.
  Index crop(Index from, Index to) {
    const Index dropped = max<Index>(from - halo(), 0);
    length = min(to + halo(), length) - dropped;
    first = from - dropped;
    last = to - dropped;
    return dropped;
  }

  Index width, length;
  Index first = 0, last;  ///< The samples that are rewritten. The results start at the first.
  double reciprocal;      ///< Of the width.
  bool skip_nan;
  Index wholes;    ///< The runs of a group's length in a core.
  int tail;        ///< The rest of it.
  int levels = 0;  ///< Of totals, above that of single runs.
};

template <class T>
requires std::is_arithmetic_v<T> TWINKERN_SHARED T select(bool condition, T yes, T no) {
  return condition ? yes : no;
}

template <class Mask>
TWINKERN_SHARED bool in_all_lanes(const Mask& condition) {
  if constexpr (std::is_arithmetic_v<Mask>) {
    return condition;
  } else {
    return lanes_of(!condition) == 0;
  }
}

/// Integers come in unsigned order.
template <bool Centred, class Sample>
TWINKERN_SHARED auto difference(const Sample& x, const Sample& origin) {
  if constexpr (std::is_integral_v<Sample>) {
    return Samples<Sample>{}.deviation(x, origin);
  } else if constexpr (Centred) {
    return x - origin;
  } else if constexpr (std::is_same_v<Sample, float>) {
    return static_cast<double>(x);
  } else {
    return x;
  }
}

/// The sum and count of some samples. If the group is centred, the sum is of deviations from `origin`.
template <class Group>
struct Partial {
  using Number = typename Group::Number;

  TWINKERN_SHARED void add(const Partial& other) {
    if constexpr (Group::centred) {
      origin = select(Number() < count, origin, other.origin);
      const Number shift = select(Number() < other.count, difference<true>(other.origin, origin), Number());
      sum = sum + fma(other.count, shift, other.sum);
    } else {
      sum = sum + other.sum;
    }
    count = count + other.count;
  }

  Number sum{}, count{};
  typename Group::Sample origin{};
};

/// For sums, and for counts and origins where those are needed.
constexpr int arrays_of_totals(bool centred, bool skip_nan) { return centred ? 3 : skip_nan ? 2 : 1; }

/// Entry i of level n is the total of the fan^n runs from that of entry i on.
template <class Offset = Index>
struct Totals {
  template <class Group>
  TWINKERN_SHARED Partial<Group> at(const double* entry) const {
    Partial<Group> total{Group::template load<typename Group::Number>(entry)};
    if (Group::centred || counted) total.count = Group::template load<typename Group::Number>(entry + size);
    if (Group::centred) total.origin = Group::template load<typename Group::Sample>(entry + 2 * size);
    return total;
  }

  template <class Group>
  TWINKERN_SHARED void store(double* entry, const Partial<Group>& total) const {
    Group::store(entry, total.sum);
    if (Group::centred || counted) Group::store(entry + size, total.count);
    if (Group::centred) Group::store(entry + 2 * size, total.origin);
  }

  /// The entries of a level that can be made from the one below.
  TWINKERN_SHARED Offset entries_of(int level) const {
    return entries - ((fan - 1) * step << fan_bits * (level - 1));
  }

  template <class Group>
  TWINKERN_SHARED void raise(int level, Offset i) const {
    const double* from = data + (level - 1) * entries + i;
    Partial<Group> total = at<Group>(from);
    TWINKERN_UNROLL_ON_GPU
    for (int k = 1; k < fan; ++k) total.add(at<Group>(from += step << fan_bits * (level - 1)));
    store(data + level * entries + i, total);
  }

  /// Of the runs in a core, whose first has entry i.
  template <class Group>
  TWINKERN_SHARED Partial<Group> of_core(const Windows& windows, Offset i) const {
    Partial<Group> total;
    const double* from = data + windows.levels * entries + i;
    for (int level = windows.levels; level >= 0; --level, from -= entries) {
      const auto digits = static_cast<int>(static_cast<Offset>(windows.wholes) >> fan_bits * level);
      const Offset stride = step << fan_bits * level;
      for (int left = level == windows.levels ? digits : digits & (fan - 1); left > 0; --left, from += stride)
        total.add(at<Group>(from));
    }
    return total;
  }

  double* data;    ///< [sums, counts, origins][level][entry]
  Offset entries;  ///< Of a level, for all rows.
  Offset size;     ///< Of all levels.
  Offset step;     ///< From one group of a row to the next.
  bool counted;
};

/// The finite sample that is nearest to the middle of a group, or else 0.
template <class Group, class Line>
TWINKERN_SHARED typename Group::Sample origin_of(const Line& line) {
  using Sample = typename Group::Sample;
  Sample origin{};
  if constexpr (Group::centred) {
    const auto suits = [&](int k) TWINKERN_INLINED {
      if constexpr (std::is_integral_v<Sample>) {
        return line.has(k);
      } else {
        return select(line.has(k), abs(line[k]), Sample(infinity)) < Sample(infinity);
      }
    };
    constexpr int middle = group_length / 2;
    if (in_all_lanes(suits(middle))) return line[middle];
    TWINKERN_ROLLED
    for (int tried = group_length - 1; tried >= 0; --tried) {
      const int k = middle + (tried % 2 == 1 ? (tried + 1) / 2 : -tried / 2);
      origin = select(suits(k), line[k], origin);
    }
  }
  return origin;
}

/// Calls `f(k)` for each k under `count`, which is at most `Most`.
template <int Most, bool Unrolled, class F>
TWINKERN_SHARED void for_each_below(int count, const F& f) {
  if constexpr (Unrolled) {
    TWINKERN_UNROLL
    for (int k = 0; k < Most; ++k) {
      if (k >= count) break;
      f(k);
    }
  } else {
    for (int k = 0; k < count; ++k) f(k);
  }
}

/// Adds the first `count` samples of a line.
template <int Most, class Group, class Line>
TWINKERN_SHARED void add_line(Partial<Group>& total, const Line& line, int count, bool counted) {
  typename Group::Number sum{};
  for_each_below<Most, Group::unrolled>(
      count, [&](int k) TWINKERN_INLINED { sum = line.added(sum, k, total.origin); });
  total.sum = total.sum + sum;
  if (counted) total.count = total.count + line.count(count);
}

/// Of the first run of the group's core.
template <class Group>
TWINKERN_SHARED Partial<Group> total_of_run(const Group& group, bool skip_nan) {
  const auto line = group.template line<group_length>(earlier, rim);
  Partial<Group> total{{}, {}, origin_of<Group>(line)};
  add_line<group_length>(total, line, group_length, Group::centred || skip_nan);
  return total;
}

/// A number for each window of a group. The union leaves SIMD registers uninitialised.
template <class Number>
union Unset {
  TWINKERN_SHARED Unset() {}  // NOLINT(modernize-use-equals-default): that would be deleted.

  Number numbers[group_length];
};

/// Calls `write(j, residual)` for each sample of a group. Its own total is at `entry`.
template <class Group, class Offset, class Write>
TWINKERN_SHARED void rewrite_group(const Group& group, const Windows& windows, const Totals<Offset>& totals,
                                   Offset entry, const Write& write) {
  using Number = typename Group::Number;
  const bool narrow = windows.width < group_length;
  Unset<Number> room;
  Number* sums = room.numbers;
  Partial<Group> core;
  typename Group::Presence left, right;
  if (narrow) {
    // Each window is centred on its own sample.
    constexpr int batch = 5;  // More would not fit the registers.
    TWINKERN_UNROLL
    for (int done = 0; done < group_length; done += batch) {
      const auto line = group.template line<rim + batch - 1>(earlier, done);
      TWINKERN_UNROLL
      for (int j = 0; j < batch; ++j) sums[done + j] = Number();
      for_each_below<rim, Group::unrolled>(static_cast<int>(windows.width), [&](int k) TWINKERN_INLINED {
        TWINKERN_UNROLL
        for (int j = 0; j < batch; ++j)
          sums[done + j] = line.added(sums[done + j], j + k, group.centre(done + j));
      });
      if (done == 0) left = line;
    }
    right = group.template line<rim>(later, 0);
  } else {
    core.origin = origin_of<Group>(group.template line<group_length>(own, 0));
    if (windows.wholes > 0) {
      core.count = Number(1);  // Keeps the origin.
      core.add(totals.template of_core<Group>(windows, entry));
      core.count = core.count - Number(1);
    }
    if (windows.tail > 0)
      add_line<rim>(core, group.template line<rim>(later, 0), windows.tail, windows.skip_nan);
    const auto first = group.template line<rim>(earlier, 0);
    sums[rim] = Number();
    TWINKERN_UNROLL
    for (int j = rim - 1; j >= 0; --j) sums[j] = first.added(sums[j + 1], j, core.origin);
    const auto last = group.template line<rim>(later, windows.tail);
    Number running = core.sum;
    TWINKERN_UNROLL
    for (int j = 0; j < group_length; ++j) {
      if (j > 0) running = last.added(running, j - 1, core.origin);
      sums[j] = sums[j] + running;
    }
    left = first;
    right = last;
  }

  const auto number = [](Index value) TWINKERN_INLINED { return Number(static_cast<double>(value)); };
  Number count = number(windows.width);
  Number reciprocal(windows.reciprocal);
  const auto finish = [&](int j) TWINKERN_INLINED {
    const auto centre = group.centre(j);
    const Number deviation = difference<Group::centred>(centre, narrow ? centre : core.origin);
    write(j, fma(deviation, count, -sums[j]) * reciprocal);
  };
  if (group.full) {
    TWINKERN_UNROLL
    for (int j = 0; j < group_length; ++j) finish(j);
    return;
  }
  count = windows.skip_nan ? core.count + left.count(static_cast<int>(min<Index>(windows.width, rim)))
                           : min(group.position() + number(windows.after() + 1), number(windows.length)) -
                                 max(group.position() - number(windows.before()), Number());
  TWINKERN_UNROLL
  for (int j = 0; j < group_length; ++j) {
    if (j > 0) count = left.counted(right.counted(count, j - 1, 1), j - 1, -1);
    reciprocal = Group::reciprocal(count);
    finish(j);
  }
}

}  // namespace twinkern::jobs::rows

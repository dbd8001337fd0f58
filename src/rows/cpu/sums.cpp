/// The arithmetic of rows/statistics.hpp and rows/trends.hpp, with strands and the first levels of their
/// trees in registers, and with masks where a row ends.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "rows/cpu/sums.cpp"
#include "rows/cpu/sums.hpp"

#include <array>
#include <bit>

#include "cpu/simd.hpp"
#include "rows/cpu/residuals.hpp"

HWY_BEFORE_NAMESPACE();
namespace twinkern::jobs::rows::HWY_NAMESPACE {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3

/// A complex number takes two lanes.
template <class T, Terms Wanted>
struct Summer {
  using Real = RealOf<T>;
  using Gatherer = cpu::Gatherer<CentredSamples<T>>;
  static constexpr int parts = is_complex<T> ? 2 : 1;
  static constexpr int planes = Wanted.count();
  static constexpr int strand_gap = parts * strands_per_chunk;

  struct Sums {
    V at[planes];
  };

  template <class F>
  static HWY_INLINE Sums by_plane(const F& f) {
    Sums sums;
    TWINKERN_UNROLL
    for (int k = 0; k < planes; ++k) sums.at[k] = f(k);
    return sums;
  }
  static HWY_INLINE Sums zero() {
    return by_plane([](int) HWY_ATTR { return hn::Zero(Doubles{}); });
  }
  static HWY_INLINE Sums merge(const Sums& a, const Sums& b) {
    return by_plane([&](int k) HWY_ATTR { return a.at[k] + b.at[k]; });
  }
  static HWY_INLINE Sums load(const double* from, Index pitch) {
    return by_plane([&](int k) HWY_ATTR { return AllLanes::load(from + k * pitch); });
  }
  static HWY_INLINE void store(const Sums& sums, double* to, Index pitch) {
    TWINKERN_UNROLL
    for (int k = 0; k < planes; ++k) AllLanes::store(sums.at[k], to + k * pitch);
  }

  /// One level of the tree over the numbers of `low` and then those of `high`.
  template <int... Lane>
  static HWY_INLINE V sum_neighbours(V low, V high, std::integer_sequence<int, Lane...> /*lanes*/) {
    return V{__builtin_shufflevector(low.raw, high.raw, (2 * Lane - Lane % parts)...) +
             __builtin_shufflevector(low.raw, high.raw, (2 * Lane - Lane % parts + parts)...)};
  }
  static HWY_INLINE Sums sum_neighbours(const Sums& low, const Sums& high) {
    return by_plane([&](int k) HWY_ATTR {
      return sum_neighbours(low.at[k], high.at[k], std::make_integer_sequence<int, lanes>());
    });
  }

  /// With `Starts` the sums are taken to be zero.
  template <bool Starts = false, class Present>
  static HWY_INLINE Sums add(Sums sums, const Real* from, const Present& present, V origin, V position) {
    const V x = present.load(from);
    const auto counted = [&](V term) HWY_ATTR {
      return present.kept(Wanted.gaps ? hn::IfThenElseZero(hn::Eq(x, x), term) : term);
    };
    const auto added = [&](V sum, V term) HWY_ATTR {
      if constexpr (Starts) return counted(term);
      // AVX-512 adds under a mask in one instruction.
      if constexpr (Wanted.gaps && HWY_TARGET == HWY_AVX3)
        return hn::IfThenElse(hn::Eq(x, x), sum + present.kept(term), sum);
      return sum + counted(term);
    };
    if constexpr (Wanted.squares || Wanted.moment) {
      const V deviation = counted(x - origin);
      sums.at[0] = Starts ? deviation : sums.at[0] + deviation;
      sums.at[1] = hn::MulAdd(deviation, Wanted.squares ? deviation : position, sums.at[1]);
    } else {
      sums.at[0] = added(sums.at[0], x - origin);
    }
    if constexpr (Wanted.gaps) {
      V& count = sums.at[Wanted.squares || Wanted.moment ? 2 : 1];
      count = added(count, broadcast(1));
      if constexpr (Wanted.moment) {
        position = counted(position);
        sums.at[3] = sums.at[3] + position;
        sums.at[4] = hn::MulAdd(position, position, sums.at[4]);
      }
    }
    return sums;
  }

  /// The strands in so many registers, summed until they fit in one. The chunk ends after `left` lanes.
  template <int Registers>
  static HWY_INLINE Sums sum_strands(const Real* x, int left, V origin, V position, const char*& ahead) {
    Sums sums[Registers];
    TWINKERN_UNROLL
    for (Sums& each : sums) each = zero();
    const auto positions = [&](int r) HWY_ATTR { return position + broadcast(r * lanes); };
    for (; left >= Registers * lanes; left -= strand_gap, x += strand_gap) {
      TWINKERN_UNROLL
      for (int r = 0; r < Registers; ++r) {
        sums[r] = add(sums[r], x + r * lanes, AllLanes(), origin, positions(r));
        // In the order of the memory, which the hardware then runs ahead on.
        if (r * lanes * sizeof(Real) % 64 == 0) cpu::prefetch(std::exchange(ahead, ahead + 64));
      }
      position = position + broadcast(strands_per_chunk);
    }
    if (left > 0) {
      cpu::prefetch(std::exchange(ahead, ahead + 64));
      TWINKERN_UNROLL
      for (int r = 0; r < Registers; ++r)
        sums[r] = add(sums[r], x + r * lanes, FirstLanes(left - r * lanes), origin, positions(r));
    }
    if constexpr (Registers == 4)
      return sum_neighbours(sum_neighbours(sums[0], sums[1]), sum_neighbours(sums[2], sums[3]));
    return Registers == 2 ? sum_neighbours(sums[0], sums[Registers - 1]) : sums[0];
  }

  /// For a SumTree over the chunks of a row.
  struct ChunkSums {
    using Sum = std::array<double, std::size_t{planes} * parts>;

    static Sum zero() { return {}; }
    static Sum merge(Sum a, const Sum& b) {
      for (std::size_t k = 0; k < a.size(); ++k) a[k] += b[k];
      return a;
    }
  };

  /// Chunks of one length: the successive ones of a row, or else rows.
  struct Chunks {
    const Real* x;
    Index stride, count;
    int length;
    bool of_one_row;
    const double* origins;
    double position;
    Index ahead;  ///< Bytes to prefetch.
  };

  static constexpr int batch = 512, held_pitch = batch + 2 * lanes;

  /// Leaves `blocks` registers of sums for each.
  template <int Registers>
  static HWY_NOINLINE void start_trees(Chunks chunks, int blocks, double* held) {
    V first = hn::Iota(Doubles{}, 0) + broadcast(chunks.position);
    const V step = broadcast(chunks.of_one_row ? chunk_length : 0);
    for (; chunks.count > 0; --chunks.count, chunks.x += chunks.stride, first = first + step) {
      const V origin = parts == 1 ? broadcast(*chunks.origins) : hn::LoadDup128(Doubles{}, chunks.origins);
      chunks.origins += chunks.of_one_row ? 0 : parts;
      const char* ahead = reinterpret_cast<const char*>(chunks.x) + chunks.ahead;
      V position = first;
      for (int block = 0; block < (Registers == 4 ? blocks : 1); ++block, held += lanes) {
        const int done = block * Registers * lanes;
        store(sum_strands<Registers>(chunks.x + done, parts * chunks.length - done, origin, position, ahead),
              held, held_pitch);
        position = position + broadcast(Registers * lanes);
      }
    }
  }

  /// A batch of chunks goes up the tree together.
  static HWY_INLINE void sum_chunks(const Chunks& chunks, typename ChunkSums::Sum* sums) {
    HWY_ALIGN double held[planes * held_pitch];
    const int strands = parts * min(chunks.length, strands_per_chunk), blocks = blocks_for(chunks.length);
    (strands <= lanes       ? start_trees<1>
     : strands <= 2 * lanes ? start_trees<2>
                            : start_trees<4>)(chunks, blocks, held);
    for (Index used = chunks.count * blocks * lanes; used > chunks.count * parts; used /= 2) {
      store(zero(), held + round_up(used, lanes), held_pitch);
      for (Index k = 0; k < used; k += 2 * lanes)
        store(sum_neighbours(load(held + k, held_pitch), load(held + k + lanes, held_pitch)), held + k / 2,
              held_pitch);
    }
    if (planes == 1) return static_cast<void>(std::copy_n(held, chunks.count * parts, sums->data()));
    for (Index k = 0, count = chunks.count; k < count; ++k) {
      TWINKERN_UNROLL
      for (int m = 0; m < planes; ++m) sums[k][m] = held[k + m * held_pitch];
    }
  }

  static int blocks_for(Index length) {
    return static_cast<int>(
        power_of_two_above(ceil_div(parts * min<Index>(length, strands_per_chunk), 4 * lanes)));
  }

  static HWY_NOINLINE void sum_along(const Gatherer& gatherer, const cpu::RowGroup& group,
                                     const double* origins, double* totals) {
    using Sum = typename ChunkSums::Sum;
    const CentredSamples<T>& op = gatherer.op;
    const bool in_place = gatherer.in_place_along(), long_rows = group.end - group.begin > chunk_length;
    const Index stride = long_rows ? chunk_length * op.strides.step : op.strides.inner;
    // Takes up to `most` chunks from element `i` of a row on, and returns how many.
    const auto take = [&](Index row, Index i, Index most, Sum* sums) HWY_ATTR {
      const int length = static_cast<int>(min<Index>(group.end - i, chunk_length));
      Index count = min<Index>(most, batch / lanes / blocks_for(length));
      if (!in_place) count = min<Index>(count, 2 * chunk_length / length);
      const Index at = op.strides.offset(group.outer, group.inner + row) + i * op.strides.step;
      const T* x =
          in_place ? op.data + at : gatherer.fetch(op.data, at, count, stride, length, op.strides.step);
      sum_chunks(
          {reinterpret_cast<const Real*>(x), parts * (in_place ? stride : length), count, length, long_rows,
           origins + parts * row, op.weights(0, i).first, in_place ? cpu::prefetched_bytes : 0},
          sums);
      return count;
    };
    auto* finished = reinterpret_cast<Sum*>(totals);
    for (Index row = 0; !long_rows && row < group.count;)
      row += take(row, group.begin, group.count - row, finished + row);
    const ChunkSums chunk_sums;
    SumTree<ChunkSums> tree(chunk_sums);
    for (Index row = 0; long_rows && row < group.count; ++row) {
      for (Index i = group.begin, count = 0; i < group.end; i += count * chunk_length) {
        Sum sums[batch / lanes];
        count = take(row, i, max<Index>((group.end - i) / chunk_length, 1), sums);
        for (Index k = 0; k < count; ++k) tree.add(sums[k]);
      }
      finished[row] = tree.take_total();
    }
  }

  /// Up to eight lines across the rows: a strand or, if `shallow`, strands of one element each.
  struct Lines {
    const Real* x;
    Index stride, ahead;
    int count;
    bool shallow;
    double position;
  };

  template <class Present>
  static HWY_INLINE Sums sum_lines(const Lines& lines, Index lane, const Present& present, V origin) {
    const Real* x = lines.x + lane;
    if (!lines.shallow) {
      V position = broadcast(lines.position);
      Sums sums = add<true>(zero(), x, present, origin, position);
      for (int j = 1; j < lines.count; ++j) {
        position = position + broadcast(strands_per_chunk);
        sums = add(sums, x += lines.stride, present, origin, position);
      }
      return sums;
    }
    const auto one = [&](int j) HWY_ATTR TWINKERN_INLINED {
      return add<true>(zero(), x + j * lines.stride, present, origin, broadcast(lines.position + j));
    };
    const auto two = [&](int j) HWY_ATTR TWINKERN_INLINED {
      return j + 1 < lines.count ? merge(one(j), one(j + 1)) : one(j);
    };
    const auto four = [&](int j) HWY_ATTR TWINKERN_INLINED {
      return j + 2 < lines.count ? merge(two(j), two(j + 2)) : two(j);
    };
    return 4 < lines.count ? merge(four(0), four(4)) : four(0);
  }

  /// Sums the lines, and merges that into the `merges` levels of the stack that lie below `top`.
  static HWY_INLINE void push(const Lines lines, Index width, const double* origins, double* top, int merges,
                              Index pitch) {
    const auto push_lanes = [&](Index lane, const auto& present) HWY_ATTR TWINKERN_INLINED {
      Sums sums = sum_lines(lines, lane, present, present.load(origins + lane));
      double* level = top + lane;
      for (int k = 0; k < merges; ++k) sums = merge(load(level -= planes * pitch, pitch), sums);
      store(sums, level, pitch);
    };
    Index lane = 0;
    for (; lane + lanes <= width; lane += lanes) {
      if (lines.ahead != 0 && lane * sizeof(Real) % 64 == 0) {
        for (int j = 0; j < lines.count; ++j) cpu::prefetch(lines.x + lane + j * lines.stride + lines.ahead);
      }
      push_lanes(lane, AllLanes());
    }
    if (lane < width) push_lanes(lane, FirstLanes(width - lane));
  }

  /// As SumTree, with a whole group's sums on each level.
  static HWY_NOINLINE void sum_across(const Gatherer& gatherer, const cpu::RowGroup& group,
                                      const double* origins, double* totals) {
    const CentredSamples<T>& op = gatherer.op;
    const Index pitch = parts * round_up(group.count, 16), step = op.strides.step;
    double* stack = planes == 1 ? totals : totals + planes * pitch;
    const bool in_place = gatherer.in_place_across(1, group.count);
    const Index strip = in_place ? group.count : Gatherer::strip;
    const Index start = op.strides.offset(group.outer, group.inner);
    int depth = 0;
    std::uint64_t strands = 0;
    for (Index i = group.begin; i < group.end;) {
      const bool shallow = i + strands_per_chunk >= group.end && strands % strand_length == 0;
      const Index gap = shallow ? 1 : strands_per_chunk, taken = shallow ? strand_length : 1;
      const Index left = shallow ? group.end - i : ceil_div(group.end - i, strands_per_chunk);
      const Index next =
          i + taken + ((strands + taken) % strands_per_chunk == 0 ? chunk_length - strands_per_chunk : 0);
      const int merges = next >= group.end ? depth : std::countr_one(strands >> (shallow ? 3 : 0));
      Lines lines{
          nullptr, 0, 0, static_cast<int>(min<Index>(left, strand_length)), shallow, op.weights(0, i).first};
      for (Index first = 0; first < group.count; first += strip) {
        const Index width = min(strip, group.count - first), at = start + i * step + first * op.strides.inner;
        lines.x = reinterpret_cast<const Real*>(
            in_place ? op.data + at
                     : gatherer.fetch(op.data, at, lines.count, gap * step, width, op.strides.inner));
        lines.stride = parts * (in_place ? gap * step : width);
        // The next lines do not start where these end, so the hardware would not fetch them ahead.
        if (in_place && step > width)
          lines.ahead = parts * (next < group.end ? (next - i) * step : (group.begin - i) * step + width);
        push(lines, parts * width, origins + parts * first, stack + depth * planes * pitch + parts * first,
             merges, pitch);
      }
      depth += 1 - merges;
      strands += taken;
      i = next;
    }
    for (Index r = 0; planes > 1 && r < group.count; ++r) {
      TWINKERN_UNROLL
      for (int k = 0; k < planes; ++k) totals[r * planes + k] = stack[k * pitch + r];
    }
  }
};

template <class T, Terms Wanted>
bool sum_group(const CentredSamples<T>& op, const cpu::RowGroup& group, const cpu::Workspace& space) {
  using S = Summer<T, Wanted>;
  const typename S::Gatherer gatherer{space.set, op, static_cast<T*>(space.lines),
                                      static_cast<T*>(space.spare)};
  const auto* origins = static_cast<const double*>(space.contexts);
  auto* totals = static_cast<double*>(space.totals);
  (space.across ? S::sum_across : S::sum_along)(gatherer, group, origins, totals);
  return true;
}

#else

template <class T, Terms Wanted>
bool sum_group(const CentredSamples<T>& /*op*/, const cpu::RowGroup& /*group*/,
               const cpu::Workspace& /*space*/) {
  return false;
}

#endif

/// A macro's argument cannot have a comma.
template <class Kind>
bool sum_kind(const CentredSamples<typename Kind::Sample>& op, const cpu::RowGroup& group,
              const cpu::Workspace& space) {
  return sum_group<typename Kind::Sample, Kind::terms>(op, group, space);
}

}  // namespace twinkern::jobs::rows::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinkern::jobs::rows {

template <class T, Terms Wanted>
struct KindOfSum {
  using Sample = T;
  static constexpr Terms terms = Wanted;
};

template <class T, Terms Wanted>
bool sum_terms(const CentredSamples<T>& samples, const cpu::RowGroup& group, const cpu::Workspace& space) {
  using Kind = KindOfSum<T, Wanted>;
  return TWINKERN_FOR_INSTRUCTION_SET(space.set, sum_kind<Kind>)(samples, group, space);
}

template <class T>
bool subtract_fits(InstructionSet set, const T* x, Index stride, Index rows, int length, const double* fits,
                   bool sloped, double position, T* out, Index out_stride) {
  return TWINKERN_FOR_INSTRUCTION_SET(set, subtract<T>)(x, stride, rows, length, fits, sloped, position, out,
                                                        out_stride);
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TWINKERN_SUMS(T, ...)                                                                    \
  template bool sum_terms<T, Terms{__VA_ARGS__}>(const CentredSamples<T>&, const cpu::RowGroup&, \
                                                 const cpu::Workspace&)
#define TWINKERN_ALL_SUMS(T)                                                                                \
  TWINKERN_SUMS(T, .gaps = false);                                                                          \
  TWINKERN_SUMS(T, .gaps = true);                                                                           \
  TWINKERN_SUMS(T, .squares = true);                                                                        \
  TWINKERN_SUMS(T, .squares = true, .gaps = true);                                                          \
  TWINKERN_SUMS(T, .moment = true);                                                                         \
  TWINKERN_SUMS(T, .moment = true, .gaps = true);                                                           \
  template bool subtract_fits(InstructionSet, const T*, Index, Index, int, const double*, bool, double, T*, \
                              Index)
// NOLINTEND(bugprone-macro-parentheses)

TWINKERN_ALL_SUMS(float);
TWINKERN_ALL_SUMS(double);
TWINKERN_SUMS(Complex<float>, .gaps = false);

}  // namespace twinkern::jobs::rows
#endif

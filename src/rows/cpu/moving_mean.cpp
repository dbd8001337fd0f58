/// The moving mean of rows/moving_mean.hpp on the CPU. The lanes are neighbouring rows, or else successive
/// groups of one row, which is then transposed in its working copy.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "rows/cpu/moving_mean.cpp"
#include "rows/moving_mean.hpp"
#include "exec/executor.hpp"
#include "rows/cpu/planes.hpp"
#include "rows/kernels.hpp"
// The headers above are compiled once.
#include "cpu/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace twinkern::jobs::rows::HWY_NAMESPACE {

using Doubles = cpu::HWY_NAMESPACE::Lanes<double>;

/// The working copy of a piece of some rows, with zeros on either side, or NaN if that is left out.
struct Copy {
  double* data;  ///< Of the first sample.
  Index groups, margin, group_step;
  double length;
  bool skip_nan;
  std::uint64_t sign_bit;
  double starts[3];                    ///< Of each side.
  Index shifts[3];                     ///< The same in groups, rounded down.
  Index offsets[3][2 * group_length];  ///< From that group to each sample of the side.
};

/// Unless `Masked`, whatever is read is present or adds 0.
template <class Held, bool Centred, bool Masked>
struct Group {
  using Sample = Held;
  using Number = std::conditional_t<std::is_integral_v<Sample>, double, Sample>;
  static constexpr bool centred = Centred;
  static constexpr bool unrolled = !Masked && sizeof(Sample) > 16;

  struct Presence {
    Sample operator[](int k) const {
      if constexpr (std::is_integral_v<Sample>) return load<Sample>(from + offsets[k]) ^ copy->sign_bit;
      return load<Sample>(from + offsets[k]);
    }
    auto has(int k) const {
      if constexpr (Masked && !std::is_integral_v<Sample>) {
        if (!Centred || copy->skip_nan) return (*this)[k] <= Sample(infinity);
      }
      const Number at = position + Number(k);
      return (Number() <= at) & (at < Number(copy->length));
    }
    Number added(const Number& sum, int k, const Sample& origin) const {
      const Number found = sum + difference<Centred>((*this)[k], origin);
      return Masked ? select(has(k), found, sum) : found;
    }
    Number counted(const Number& count, int k, int change) const {
      return select(has(k), count + Number(change), count);
    }
    Number count(int n) const {
      Number found(Masked ? 0 : n);
      for (int k = 0; Masked && k < n; ++k) found = counted(found, k, 1);
      return found;
    }

    const Copy* copy;
    const double* from;
    const Index* offsets;
    Number position;
  };

  template <int Count>
  Presence line(Side side, int offset) const {
    const Index first = min(max(number + copy.shifts[side], -copy.margin), copy.groups);
    return {&copy, row + first * copy.group_step, copy.offsets[side] + offset,
            start + Number(copy.starts[side] + offset)};
  }
  Sample centre(int j) const { return Presence{&copy, row + number * copy.group_step, copy.offsets[own]}[j]; }
  Number position() const { return start; }
  static Number reciprocal(const Number& count) { return Number(1) / count; }

  template <class T>
  static T load(const double* from) {
    if constexpr (std::is_arithmetic_v<T>) {
      return bit_cast<T>(*from);
    } else {
      return T::load(from);
    }
  }
  template <class T>
  static void store(double* to, const T& value) {
    if constexpr (std::is_arithmetic_v<T>) {
      *to = bit_cast<double>(value);
    } else {
      value.store(to);
    }
  }

  const Copy& copy;
  const double* row;
  Index number;
  Number start;
  bool full;
};

template <class Sample, bool Centred>
class Remover {
  using Plain = Group<Sample, Centred, std::is_integral_v<Sample>>;
  using Masked = Group<Sample, Centred, true>;
  using Number = typename Plain::Number;
  static constexpr Index lanes = sizeof(Sample) / 8;
  static constexpr Index results_pitch = 64;

 public:
  Remover(Executor& executor, const AnyRows& rows, const Windows& windows)
      : set_(executor.instruction_set()), rows_(rows), whole_(windows) {
    const bool across = rows.lie_across();
    by_rows_ = lanes == 1 || (rows.set.inner >= lanes && (across || windows.length < 400));
    height_ = !by_rows_ ? 1 : across && rows.set.inner >= 16 ? 16 : lanes;
    stride_ = by_rows_ ? 1 : lanes;
    // A piece fits the L1 cache, but is at least 16 halos long.
    piece_ = round_up(max(2000 / height_, 16 * windows.halo()), stride_ * group_length);
    const Index length = min(piece_ + 2 * windows.halo(), windows.length);
    const Index margin = stride_ + 2;
    const Index groups = ceil_div(length, group_length) + 2 * margin;
    pitch_ = by_rows_ ? height_ : round_up(groups, 8) | 8;
    const Index group_step = by_rows_ ? group_length * height_ : 1;
    const Index samples = group_length * pitch_ * (by_rows_ ? groups : 1);
    const Index entries =
        round_up((min(piece_ / group_length, windows.groups()) + windows.wholes) * height_, 8) + 8;
    totals_ = {nullptr, entries, entries * (windows.levels + 1), height_, windows.skip_nan};
    const Index totals = totals_.size * arrays_of_totals(Centred, windows.skip_nan);
    scratch_ = executor.scratch<double>(totals + samples + 16);
    totals_.data = scratch_.get();
    std::fill_n(totals_.data, totals, 0);
    copy_ = {totals_.data + totals + round_up(margin * group_step, by_rows_ ? 1 : 8),
             0,
             margin,
             group_step,
             0,
             windows.skip_nan,
             is_signed_integer(rows.dtype) ? std::uint64_t{1} << 63 : 0};
    for (const Side side : {earlier, own, later}) {
      const Index start = windows.start(side);
      const Index phase = (start % group_length + group_length) % group_length;
      copy_.starts[side] = static_cast<double>(start);
      copy_.shifts[side] = (start - phase) / group_length;
      for (int k = 0; k < 2 * group_length; ++k) copy_.offsets[side][k] = offset_of(phase + k);
    }
    for (int lane = 0; lane < lanes; ++lane) ramp_[lane] = by_rows_ ? 0 : lane * group_length;
  }

  void run() {
    for (Index outer = 0; outer < rows_.set.outer; ++outer) {
      for (Index next = 0; next < rows_.set.inner; next += height_) {
        // The last rows overlap those before, and get the same results again.
        const Index row = min(next, rows_.set.inner - height_);
        for (Index first = whole_.first; first < whole_.last; first += piece_) {
          Windows windows = whole_;
          const Index dropped = windows.crop(first, min(first + piece_, whole_.last));
          load(rows_.sample(outer, row, dropped), windows.length);
          if (windows.wholes > 0) find_totals(windows);
          const RowStrides& out = rows_.out.strides;
          const bool ends = first + piece_ >= whole_.last;
          rewrite(windows,
                  advance(rows_.out.data, floating_type(Centred),
                          out.offset(outer, row) + (first - whole_.first) * out.step),
                  rows_.sample(outer, ends ? row + height_ : row, ends ? 0 : first + piece_ + whole_.halo()));
        }
      }
    }
  }

 private:
  Index offset_of(Index i) const { return i % group_length * pitch_ + i / group_length * copy_.group_step; }

  /// Calls `f(plane, i)` for planes that cover `length` samples of a row, each from sample i on.
  template <class F>
  void for_each_plane(Index length, const RowStrides& strides, Index pitch, const F& f) const {
    if (by_rows_) return f(Plane{length, height_, strides.step, strides.inner, height_}, 0);
    const Index rest = length % group_length;
    f(Plane{group_length, length / group_length, strides.step, group_length * strides.step, pitch}, 0);
    if (rest > 0) f(Plane{rest, 1, strides.step, 0, pitch}, length - rest);
  }

  void load(const void* samples, Index length) {
    // The margins are still there from a piece of the same length.
    if (static_cast<double>(length) != copy_.length) {
      copy_.length = static_cast<double>(length);
      copy_.groups = ceil_div(length, group_length);
      const Index step = copy_.group_step;
      const double absent = copy_.skip_nan ? not_a_number : 0;
      for (int j = 0; j < (by_rows_ ? 1 : group_length); ++j) {
        std::fill_n(copy_.data + j * pitch_ - copy_.margin * step, copy_.margin * step, absent);
        std::fill_n(copy_.data + j * pitch_ + (copy_.groups - 1) * step, (copy_.margin + 1) * step, absent);
      }
    }
    for_each_plane(length, rows_.x.strides, pitch_, [&](const Plane& plane, Index i) {
      widen(set_, plane, advance(samples, rows_.dtype, i * rows_.x.strides.step), rows_.dtype,
            copy_.data + offset_of(i));
    });
  }

  /// Calls `f(Group)` for a group of the rows from `row` on, which reads so many samples about its own.
  template <class F>
  HWY_INLINE void with_group(Index number, Index row, Index before, Index after, const F& f) const {
    const Index first = number * group_length;
    const bool inside =
        first >= before && static_cast<double>(first + stride_ * group_length + after) <= copy_.length;
    const Number position = Number(static_cast<double>(first)) + Plain::template load<Number>(ramp_);
    if (std::is_same_v<Plain, Masked> || copy_.skip_nan || (Centred && !inside)) {
      f(Masked{copy_, copy_.data + row, number, position, inside && !copy_.skip_nan});
    } else {
      f(Plain{copy_, copy_.data + row, number, position, inside});
    }
  }

  HWY_FLATTEN void find_totals(const Windows& windows) const {
    const Totals<> totals = totals_;
    const Index first = windows.first / group_length;
    const Index back = windows.before() - rim;
    const Index count = windows.groups() + windows.wholes - 1;
    for (Index i = 0; i < count; i += stride_) {
      for (Index row = 0; row < height_; row += lanes) {
        double* entry = totals.data + i * height_ + row;
        if ((first + i + stride_) * group_length <= back ||
            (first + i) * group_length - back >= windows.length) {
          totals.store(entry, Partial<Plain>());
          continue;
        }
        with_group(first + i, row, back, -back, [&](const auto& group) TWINKERN_INLINED HWY_ATTR {
          totals.store(entry, total_of_run(group, copy_.skip_nan));
        });
      }
    }
    for (int level = 1; level <= windows.levels; ++level) {
      for (Index i = 0; i < totals.entries_of(level); i += lanes) totals.raise<Plain>(level, i);
    }
  }

  template <class Each>
  HWY_NOINLINE HWY_FLATTEN void rewrite_one(const Each& group, const Windows& windows, Index entry,
                                            double* results, Index pitch) const {
    rewrite_group(group, windows, totals_, entry, [&](int j, const Number& residual) HWY_ATTR {
      Each::store(results + j * pitch, residual);
    });
  }

  /// The cache lines of a register of groups.
  struct Lines {
    HWY_INLINE void prefetch(const void* start, Index group) const {
      for (Index i = 0; i < count; ++i)
        __builtin_prefetch(static_cast<const char*>(start) + group * pitch + i * step, 0, 2);
    }

    Index count, step, pitch;
  };

  Lines lines_of(const RowStrides& strides, int bytes) const {
    const Index step = strides.step * bytes;
    const Index pitch = group_length * step;
    if (!by_rows_) return {step > 0 && step <= 16 ? ceil_div(lanes * pitch, 64) : 0, 64, pitch};
    return rows_.lie_across() ? Lines{group_length, step, pitch}
                              : Lines{height_, strides.inner * bytes, pitch};
  }

  /// Meanwhile fetches the samples of the `next` piece.
  void rewrite(const Windows& windows, void* out, const void* next) const {
    alignas(64) double results[group_length * results_pitch];
    const Index batch = results_pitch / height_;
    const Index groups = windows.groups();
    const RowStrides& strides = rows_.out.strides;
    const Lines read = lines_of(rows_.x.strides, rows_.sample_bytes);
    const Lines written = lines_of(strides, Centred ? 8 : 4);
    for (Index done = 0; done < groups; done += batch) {
      for (Index i = 0; i < min(batch, groups - done); i += stride_) {
        read.prefetch(next, done + i);
        written.prefetch(out, done + i + batch);
        for (Index row = 0; row < height_; row += lanes) {
          with_group(windows.first / group_length + done + i, row, windows.before(), windows.after(),
                     [&](const auto& group) TWINKERN_INLINED HWY_ATTR {
                       rewrite_one(group, windows, (done + i) * height_ + row,
                                   results + i * copy_.group_step + row, by_rows_ ? height_ : results_pitch);
                     });
        }
      }
      const Index first = done * group_length;
      const Index length = min(batch * group_length, windows.last - windows.first - first);
      for_each_plane(length, strides, results_pitch, [&](const Plane& plane, Index i) {
        narrow(set_, plane, results + i / group_length,
               advance(out, floating_type(Centred), (first + i) * strides.step), Centred);
      });
    }
  }

  InstructionSet set_;
  const AnyRows& rows_;
  const Windows& whole_;
  bool by_rows_;
  Index height_;  ///< The rows in the copy.
  Index stride_;  ///< The groups in a register.
  Index piece_;
  Index pitch_;  ///< From one sample of a group to the next, in the copy.
  Scratch<double> scratch_;
  Totals<> totals_;
  Copy copy_;
  double ramp_[lanes];
};

template <class Sample = Doubles>
void remove(Executor& executor, const AnyRows& rows, const Windows& windows) {
  if constexpr (!std::is_integral_v<Sample>) {
    if (!needs_double(rows.dtype)) return Remover<Sample, false>(executor, rows, windows).run();
  }
  Remover<Sample, true>(executor, rows, windows).run();
}

}  // namespace twinkern::jobs::rows::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinkern::jobs::rows {

void remove_moving_mean_on_cpu(Executor& executor, const AnyRows& rows, const Windows& windows) {
  const InstructionSet set = executor.instruction_set();
  (rows.dtype == DType::int64 || rows.dtype == DType::uint64
       ? TWINKERN_FOR_INSTRUCTION_SET(set, remove<std::uint64_t>)
       : TWINKERN_FOR_INSTRUCTION_SET(set, remove<>))(executor, rows, windows);
}

}  // namespace twinkern::jobs::rows
#endif

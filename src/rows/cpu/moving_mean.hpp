/// The moving mean of rows/moving_mean.hpp on the CPU. A SIMD lane takes the windows of one anchor.
#pragma once

#include "cpu/instruction_sets.hpp"
#include "rows/moving_mean.hpp"

namespace twinkern::jobs::rows {

template <class T>
struct MovingMeanRemoval : Windows {
  Samples<T> samples;
  Operand<void> out;
  Wide<T>* backward;        ///< Has room for a sum for each window of each lane.
  Wide<T>* backward_bases;  ///< The same for each group.

  TWINKERN_SHARED void rewrite_one(Index outer, Index inner, Index anchor) const {
    if (!skip_nan && anchor >= width && anchor + width <= length) {
      rewrite<1, true>(outer, inner, anchor, 0, 0);
    } else {
      rewrite<1, false>(outer, inner, anchor, 0, 0);
    }
  }

  /// Takes `Lanes` anchors whose windows are cropped alike, and whose samples and results are so far apart.
  /// With more than one, no sample is left out. If `Full`, no window is cropped either.
  template <int Lanes, bool Full>
  TWINKERN_SHARED void rewrite(Index outer, Index inner, Index anchor, Index apart,
                               Index results_apart) const {
    const T* row = samples.data + samples.strides.offset(outer, inner);
    auto* results = &out.at<Floating<T>>(outer, inner);
    const Index low = max(first, anchor - after());
    const Index high = min(last - 1, anchor + before());
    const auto counts = [&](Index i) TWINKERN_INLINED {
      return Full || (i >= 0 && i < length && !(Lanes == 1 && skip_nan && samples.missing(at(row, i))));
    };
    typename CentredSamples<T>::Row origins[Lanes];
    for (int lane = 0; lane < Lanes; ++lane)
      origins[lane] =
          origin_near(samples, anchor, [&](Index i) TWINKERN_INLINED { return at(row + lane * apart, i); });

    Wide<T> spans[Lanes] = {};
    Wide<T> groups[Lanes] = {};
    Wide<T> bases[Lanes] = {};
    Wide<T> sums[Lanes] = {};
    Index count = 0;
    const auto add = [&](Index i) TWINKERN_INLINED {
      if (!counts(i)) return;
      each_lane<Lanes>([&](int lane) TWINKERN_INLINED {
        sums[lane] = sums[lane] + samples.deviation(at(row + lane * apart, i), origins[lane]);
      });
      ++count;
    };
    const auto close_group_at = [&](Index from_anchor) TWINKERN_INLINED {
      if (__builtin_expect(from_anchor % group_length != 0 || from_anchor == 0, 1)) return;
      each_lane<Lanes>([&](int lane) TWINKERN_INLINED {
        groups[lane] = groups[lane] + sums[lane];
        bases[lane] = spans[lane] + groups[lane];
        sums[lane] = {};
      });
      if (from_anchor % (group_length * span_groups) != 0) return;
      each_lane<Lanes>([&](int lane) TWINKERN_INLINED {
        spans[lane] = bases[lane];
        groups[lane] = {};
      });
    };
    const auto add_earlier = [&](Index i) TWINKERN_INLINED {
      add(i);
      close_group_at(i - (anchor - width));
    };
    const auto add_later = [&](Index i) TWINKERN_INLINED {
      close_group_at(i - anchor);
      add(i);
    };

    // The first window counts too, since a tile may crop its group.
    const auto starts_group = [&](Index centre) TWINKERN_INLINED {
      return __builtin_expect(
          width > group_length && (centre == low || (centre + after() - anchor) % group_length == 0), 0);
    };
    const auto base_of = [&](Index centre) TWINKERN_INLINED {
      return backward_bases + (centre - low + group_length - 1) / group_length * Lanes;
    };

    for (Index i = anchor - 1; i > high - before(); --i) add_earlier(i);
    for (Index centre = high; centre >= low; --centre) {
      if (centre - before() < anchor) add_earlier(centre - before());
      each_lane<Lanes>([&](int lane)
                           TWINKERN_INLINED { backward[(centre - low) * Lanes + lane] = sums[lane]; });
      if (starts_group(centre))
        each_lane<Lanes>([&](int lane) TWINKERN_INLINED { base_of(centre)[lane] = bases[lane]; });
    }

    each_lane<Lanes>([&](int lane)
                         TWINKERN_INLINED { spans[lane] = groups[lane] = bases[lane] = sums[lane] = {}; });
    for (Index i = anchor; i < low + after(); ++i) add_later(i);
    for (Index centre = low; centre <= high; ++centre) {
      add_later(centre + after());
      if (starts_group(centre))
        each_lane<Lanes>([&](int lane)
                             TWINKERN_INLINED { bases[lane] = base_of(centre)[lane] + bases[lane]; });
      const double reciprocal = 1 / static_cast<double>(Full ? width : count);
      each_lane<Lanes>([&](int lane) TWINKERN_INLINED {
        const Wide<T> mean =
            (bases[lane] + (backward[(centre - low) * Lanes + lane] + sums[lane])) * reciprocal;
        results[(centre - first) * out.strides.step + lane * results_apart] =
            convert<Floating<T>>(samples.deviation(at(row + lane * apart, centre), origins[lane]) - mean);
      });
      count -= counts(centre - before()) ? 1 : 0;
    }
  }

 private:
  TWINKERN_SHARED T at(const T* row, Index i) const { return row[(i - first_read) * samples.strides.step]; }

  template <int Lanes, class Body>
  static TWINKERN_SHARED void each_lane(const Body& body) {
    if constexpr (Lanes == 1) {
      body(0);
    } else {
      TWINKERN_SIMD
      for (int lane = 0; lane < Lanes; ++lane) body(lane);
    }
  }
};

}  // namespace twinkern::jobs::rows

/// Subtracts a centred moving mean, by the block decomposition of van Herk (1992) and Gil and Werman (1993).
///
/// Every sample whose index is a multiple of the window's width is an anchor, so a window holds exactly one.
/// Its sum is a running sum backwards from the anchor plus one forwards from it, both about the anchor's
/// value. That takes two additions a sample whatever the width. Nothing is ever subtracted from a sum, so
/// neither an error nor a NaN outlives its window. A GPU thread, or a SIMD lane, takes the windows of one
/// anchor.
#pragma once

#include "cpu/instruction_sets.hpp"
#include "rows/samples.hpp"

namespace twinkern::jobs::rows {

template <class T>
struct MovingMeanRemoval {
  Samples<T> samples;  ///< Its length is that of the whole row, and its data start at sample `first_read`.
  Index first_read;
  Index first, last;  ///< The samples that are rewritten. `out` and `backward_sums` start at the first.
  Index width;
  bool skip_nan;
  bool across;  ///< The points of the box are (outer, anchor, inner), not (outer, inner, anchor).
  Operand<void> out, backward_sums;

  TWINKERN_SHARED Index before() const { return width / 2; }
  TWINKERN_SHARED Index after() const { return (width - 1) / 2; }
  /// The number of the anchor in the window of a sample.
  TWINKERN_SHARED Index anchor_of(Index centre) const { return (centre + after()) / width; }

  TWINKERN_SHARED void operator()(Index outer, Index y, Index x) const {
    const Index inner = across ? x : y;
    const Index anchor = (anchor_of(first) + (across ? y : x)) * width;
    const Index step = backward_sums.strides.step;
    rewrite_one(outer, inner, anchor,
                &backward_sums.at<Wide<T>>(outer, inner) + (max(first, anchor - after()) - first) * step,
                step);
  }

  /// `backward` has room for a sum for each of the anchor's windows, `step` apart.
  TWINKERN_SHARED void rewrite_one(Index outer, Index inner, Index anchor, Wide<T>* backward,
                                   Index step) const {
    if (!skip_nan && anchor >= width && anchor + width <= samples.length) {
      rewrite<1, true>(outer, inner, anchor, backward, step, 0, 0);
    } else {
      rewrite<1, false>(outer, inner, anchor, backward, step, 0, 0);
    }
  }

  /// Takes `Lanes` anchors whose windows are cropped alike, and whose samples and results are so far apart.
  /// With more than one, no sample is left out. If `Full`, no window is cropped either.
  template <int Lanes, bool Full>
  TWINKERN_SHARED void rewrite(Index outer, Index inner, Index anchor, Wide<T>* backward, Index step,
                               Index apart, Index results_apart) const {
    const T* row = samples.data + samples.strides.offset(outer, inner);
    auto* results = &out.at<Floating<T>>(outer, inner);
    const Index low = max(first, anchor - after());
    const Index high = min(last - 1, anchor + before());
    const auto counts = [&](Index i) TWINKERN_INLINED {
      return Full ||
             (i >= 0 && i < samples.length && !(Lanes == 1 && skip_nan && samples.missing(at(row, i))));
    };
    decltype(origin_near(row, anchor)) origins[Lanes];
    Wide<T> sums[Lanes] = {};
    for (int lane = 0; lane < Lanes; ++lane) origins[lane] = origin_near(row + lane * apart, anchor);

    Index count = 0;
    const auto add = [&](Index i) TWINKERN_INLINED {
      if (!counts(i)) return;
      each_lane<Lanes>([&](int lane) TWINKERN_INLINED {
        sums[lane] = sums[lane] + samples.deviation(at(row + lane * apart, i), origins[lane]);
      });
      ++count;
    };
    for (Index i = anchor - 1; i > high - before(); --i) add(i);
    for (Index centre = high; centre >= low; --centre) {
      if (centre - before() < anchor) add(centre - before());
      each_lane<Lanes>([&](int lane)
                           TWINKERN_INLINED { backward[(centre - low) * step + lane] = sums[lane]; });
    }

    each_lane<Lanes>([&](int lane) TWINKERN_INLINED { sums[lane] = {}; });
    for (Index i = anchor; i < low + after(); ++i) add(i);
    for (Index centre = low; centre <= high; ++centre) {
      add(centre + after());
      const double reciprocal = 1 / static_cast<double>(Full ? width : count);
      each_lane<Lanes>([&](int lane) TWINKERN_INLINED {
        const Wide<T> mean = (backward[(centre - low) * step + lane] + sums[lane]) * reciprocal;
        results[(centre - first) * out.strides.step + lane * results_apart] =
            convert<Floating<T>>(samples.deviation(at(row + lane * apart, centre), origins[lane]) - mean);
      });
      count -= counts(centre - before()) ? 1 : 0;
    }
  }

 private:
  TWINKERN_SHARED T at(const T* row, Index i) const { return row[(i - first_read) * samples.strides.step]; }

  /// The finite sample that is nearest to the anchor and in one of its windows, or else 0.
  TWINKERN_SHARED auto origin_near(const T* row, Index anchor) const {
    const Index start = min(anchor, samples.length - 1);
    if constexpr (std::is_integral_v<T>) {
      return samples.held(at(row, start));
    } else {
      for (Index tried = 1; tried < 2 * width; ++tried) {
        const Index i = tried % 2 == 0 ? start + tried / 2 : start - tried / 2;
        if (i < 0 || i <= anchor - width || i >= samples.length) continue;
        if (const Wide<T> value = samples.held(at(row, i)); is_finite(value)) return value;
      }
      return Wide<T>{};
    }
  }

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

/// Subtracts a centred moving mean, by the block decomposition of van Herk (1992) and Gil and Werman (1993).
///
/// Every sample whose index is a multiple of the window's width is an anchor, so a window holds exactly one.
/// Its sum is a running sum backwards from the anchor plus one forwards from it, both about the anchor's
/// value. That takes two additions a sample whatever the width. Nothing is ever subtracted from a sum, so
/// neither an error nor a NaN outlives its window. One thread takes the windows of one anchor.
#pragma once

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
    const Index anchor = (anchor_of(first) + (across ? y : x)) * width;
    if (!skip_nan && anchor >= width && anchor + width <= samples.length) {
      rewrite<true>(outer, across ? x : y, anchor);
    } else {
      rewrite<false>(outer, across ? x : y, anchor);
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

  /// If `Full`, no window of this anchor is cropped or has a sample to leave out.
  template <bool Full>
  TWINKERN_SHARED void rewrite(Index outer, Index inner, Index anchor) const {
    const T* row = samples.data + samples.strides.offset(outer, inner);
    auto* results = &out.at<Floating<T>>(outer, inner);
    auto* backward = &backward_sums.at<Wide<T>>(outer, inner);
    const auto origin = origin_near(row, anchor);
    const Index low = max(first, anchor - after());
    const Index high = min(last - 1, anchor + before());
    const auto counts = [&](Index i) {
      return Full || (i >= 0 && i < samples.length && !(skip_nan && samples.missing(at(row, i))));
    };

    Wide<T> sum{};
    Index count = 0;
    const auto add = [&](Index i) {
      if (!counts(i)) return;
      sum = sum + samples.deviation(at(row, i), origin);
      ++count;
    };
    for (Index i = anchor - 1; i > high - before(); --i) add(i);
    for (Index centre = high; centre >= low; --centre) {
      if (centre - before() < anchor) add(centre - before());
      backward[(centre - first) * backward_sums.strides.step] = sum;
    }

    sum = {};
    for (Index i = anchor; i < low + after(); ++i) add(i);
    for (Index centre = low; centre <= high; ++centre) {
      add(centre + after());
      const Wide<T> total = backward[(centre - first) * backward_sums.strides.step] + sum;
      const Wide<T> mean = total * (1 / static_cast<double>(Full ? width : count));
      results[(centre - first) * out.strides.step] =
          convert<Floating<T>>(samples.deviation(at(row, centre), origin) - mean);
      count -= counts(centre - before()) ? 1 : 0;
    }
  }
};

}  // namespace twinkern::jobs::rows

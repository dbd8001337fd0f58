/// Subtracts a centred moving mean, by the block decomposition of van Herk (1992) and Gil and Werman (1993).
///
/// Every sample whose index is a multiple of the window's width is an anchor, so a window holds exactly one.
/// Its sum is a running sum backwards from the anchor plus one forwards from it, both about the anchor's
/// value. So that a wide window can be shared among threads, each running sum has three levels:
/// whole spans of 16 groups, whole groups of 16 samples in the span, and samples in the group. A window's sum
/// is
///   ((spans + groups) backwards + (spans + groups) forwards) + (samples backwards + samples forwards).
/// That takes the same few additions a sample whatever the width. Nothing is ever subtracted from a sum, so
/// neither an error nor a NaN outlives its window.
#pragma once

#include "rows/samples.hpp"

namespace twinkern::jobs::rows {

/// Groups and spans are counted forwards from each anchor, so those before the next anchor may be shorter.
constexpr int group_length = 16, span_groups = 16;

/// The windows of a tile.
struct Windows {
  Index width;
  Index length;       ///< Of the whole row.
  Index first_read;   ///< The sample at which the tile's data start.
  Index first, last;  ///< The samples that are rewritten. The results start at the first.
  bool skip_nan;

  TWINKERN_SHARED Index before() const { return width / 2; }
  TWINKERN_SHARED Index after() const { return (width - 1) / 2; }
  /// The number of the anchor in the window of a sample.
  TWINKERN_SHARED Index anchor_of(Index centre) const { return (centre + after()) / width; }

  /// The samples in an anchor's windows are tried for an origin, the nearest first. Gives -1 for a try that
  /// has no sample.
  TWINKERN_SHARED Index tried_near(Index anchor, Index tried) const {
    const Index i = min(anchor, length - 1) + (tried % 2 == 1 ? (tried + 1) / 2 : -tried / 2);
    return i < 0 || i <= anchor - width || i >= length ? -1 : i;
  }
  TWINKERN_SHARED Index tries() const { return 2 * width - 1; }

  /// The first finite `sample(i)` that is tried, or else 0. Those before `tried` are known not to be finite.
  template <class T, class Sample>
  TWINKERN_SHARED auto origin_near(const Samples<T>& samples, Index anchor, const Sample& sample,
                                   Index tried = 0) const {
    if constexpr (std::is_integral_v<T>) {
      return samples.held(sample(min(anchor, length - 1)));
    } else {
      for (; tried < tries(); ++tried) {
        const Index i = tried_near(anchor, tried);
        if (i < 0) continue;
        if (const Wide<T> value = samples.held(sample(i)); is_finite(value)) return value;
      }
      return Wide<T>{};
    }
  }
};

}  // namespace twinkern::jobs::rows

/// From the histograms of neighbouring windows to their results.
#pragma once

#include "entropy/information.hpp"

namespace twinkern::jobs::entropy {

constexpr Index most_summed_bins = 2048;

/// A histogram's length once it is padded with zeros for SIMD.
inline Index padded_bins(Index bins) {
  return bins <= 16 ? max<Index>(power_of_two_above(bins), 4) : round_up(bins, 32);
}

/// A SIMD vector of `Length` numbers. g++ would ignore the attribute on a plain alias template.
template <class T, int Length>
struct Vector {
  using Type [[gnu::vector_size(Length * sizeof(T))]] = T;
  static_assert(sizeof(Type) == Length * sizeof(T));
};

/// Zeroed, and aligned for SIMD.
template <class T>
class Counts {
 public:
  explicit Counts(Index count) : lines_(ceil_div(count * Index{sizeof(T)}, 64) + 1) {}
  T* data() { return reinterpret_cast<T*>(lines_.data()); }

 private:
  struct alignas(64) Line {
    std::uint8_t bytes[64];
  };
  std::vector<Line> lines_;
};

class HistogramSink {
 public:
  /// No count is above `points`.
  HistogramSink(InstructionSet set, const Sink& sink, Index bins, int points);

  /// Stores the results of `windows` windows from `first` along x. A window's 16-bit counts must total under
  /// 2^16.
  template <class Count>
  void store(const Count* counts, Index pitch, const Box& first, Index windows) const;

  /// Estimated cycles per window.
  static double cycles(InstructionSet set, Index bins, int points);

  /// The terms of the counts below 64, in two halves.
  struct SmallTerms {
    static constexpr int counts = 64, half_bits = 14;
    std::uint16_t halves[2][counts];
  };

 private:
  Sink sink_;
  Index bins_;
  bool permutes_;
  SmallTerms small_{};
};

}  // namespace twinkern::jobs::entropy

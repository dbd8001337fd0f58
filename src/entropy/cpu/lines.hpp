/// The passes over a whole input, a stretch of a line at a time, so that the CPU can use SIMD. Each gives
/// what its pass gives point by point.
#pragma once

#include <cstring>

#include "entropy/labels.hpp"

namespace twinkern::jobs::entropy {

struct NextDigit;
struct Sieve;

/// Loads a T from an address of any alignment.
template <class T>
TWINKERN_SHARED T unaligned(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof(T));
  return value;
}

struct Stretch {
  static constexpr int most_points = 256;

  Index z, y, x;
  int points;
};

/// Calls `f` with stretches that cover the points numbered from `begin` up to `end`.
template <class F>
void for_each_stretch(const Box& box, Index begin, Index end, const F& f) {
  cpu::for_each_line(box, begin, end, [&](Index z, Index y, Index first, Index last) {
    for (Index x = first; x < last; x += Stretch::most_points)
      f(Stretch{z, y, x, static_cast<int>(min<Index>(last - x, Stretch::most_points))});
  });
}

/// Whether to go by stretches. On x86 the portable code goes point by point, so that tests compare the two.
inline bool goes_by_stretches([[maybe_unused]] InstructionSet set, Index length) {
#ifdef __x86_64__
  if (set == InstructionSet::portable) return false;
#endif
  return length >= 4;
}
inline bool goes_by_stretches(const Executor& executor, const Box& box) {
  return goes_by_stretches(executor.instruction_set(), box.x);
}

void classify(InstructionSet set, const LabelPass& pass, const Stretch& stretch, int* slots);
void classify(InstructionSet set, const NextDigit& pass, const Stretch& stretch, int* slots);

/// Labels `points` points of the image, from `first` along x.
void label_line(InstructionSet set, const LabelPass& pass, const Box& first, Index points,
                std::uint32_t* labels);

/// As `find_maxima` and `map`.
void label_on_cpu(Executor& executor, const Box& box, const LabelPass& pass);
void survey_on_cpu(Executor& executor, const Box& box, const Survey& pass, Maxima<4>* maxima);
void mark_on_cpu(Executor& executor, const Box& box, const MarkPatterns& pass);
/// Keeps the values beyond the sieve's bounds, which must be set, and fills its counts.
void keep_tails_on_cpu(Executor& executor, const Sieve& sieve);

}  // namespace twinkern::jobs::entropy

#include "entropy/cpu/histograms.hpp"

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "entropy/cpu/lines.hpp"

namespace twinkern::jobs::entropy {
namespace {

struct Totals {
  Index sum = 0;
  int points = 0;
};

template <int Bins, class Count>
TWINKERN_SHARED void add_terms(const Count* counts, const Term* terms, Totals& totals) {
#pragma GCC unroll 8
  for (int bin = 0; bin < Bins; ++bin) {
    totals.sum += terms[counts[bin]].value;
    totals.points += static_cast<int>(counts[bin]);
  }
}

/// Skips the groups of bins that are empty, as most are in a smooth image.
template <class Count>
TWINKERN_SHARED Totals sum_groups(const Count* counts, Index bins, const Term* terms) {
  constexpr int group = 8;
  Totals totals;
  for (Index first = 0; first < bins; first += group) {
    std::uint64_t any = 0;
#pragma GCC unroll 4
    for (unsigned i = 0; i < sizeof(Count) * group / 8; ++i)
      any |= unaligned<std::uint64_t>(counts + first + i * 8 / sizeof(Count));
    if (any != 0) add_terms<group>(counts + first, terms, totals);
  }
  return totals;
}

#ifdef __x86_64__
using SmallTerms = HistogramSink::SmallTerms;

// NOLINTBEGIN(portability-simd-intrinsics)
/// Looks up the terms of 32 small counts at once, in registers.
__attribute__((target("avx512f,avx512bw,bmi,popcnt"))) void store_by_permutes(
    const Sink& shared, const SmallTerms& small, const std::uint16_t* counts, Index bins, Index pitch,
    const Box& first, Index windows) {
  using Halves = Vector<std::uint32_t, 16>::Type;
  using Words = Vector<std::uint64_t, 8>::Type;
  // The count of points rides above the sum of terms, so that one reduction serves both.
  constexpr int points_shift = 44;
  const Sink sink = shared;
  const __m512i low[] = {_mm512_loadu_si512(small.halves[0]), _mm512_loadu_si512(small.halves[0] + 32)};
  const __m512i high[] = {_mm512_loadu_si512(small.halves[1]), _mm512_loadu_si512(small.halves[1] + 32)};
  const __m512i limit = _mm512_set1_epi16(SmallTerms::counts), ones = _mm512_set1_epi16(1);
  const __m512i weights = _mm512_set1_epi16(1 << SmallTerms::half_bits);
  for (Index x = 0; x < windows; ++x, counts += pitch) {
    Words sums{};
    Halves points{};
    Index of_large = 0;
    for (Index bin = 0; bin < bins;) {
      // Two terms of each of seven vectors fit in 32 bits.
      Halves terms{};
      for (const Index end = min(bin + 7 * 32, bins); bin < end; bin += 32) {
        const __m512i each = _mm512_loadu_si512(counts + bin);
        const __mmask32 is_small = _mm512_cmplt_epu16_mask(each, limit);
        terms +=
            Halves(_mm512_madd_epi16(_mm512_maskz_permutex2var_epi16(is_small, low[0], each, low[1]), ones));
        terms += Halves(
            _mm512_madd_epi16(_mm512_maskz_permutex2var_epi16(is_small, high[0], each, high[1]), weights));
        points += Halves(each);
        for (unsigned large = ~is_small; large != 0; large &= large - 1)
          of_large += sink.terms[counts[bin + __builtin_ctz(large)]].value;
      }
      sums += (Words(terms) & 0xffffffff) + (Words(terms) >> 32);
    }
    points = (points & 0xffff) + (points >> 16);
    sums += (Words(points) + (Words(points) >> 32)) << points_shift;
    sums += __builtin_shufflevector(sums, sums, 4, 5, 6, 7, 0, 1, 2, 3);
    sums += __builtin_shufflevector(sums, sums, 2, 3, 0, 1, 6, 7, 4, 5);
    const auto both = static_cast<Index>(sums[0] + sums[1]);
    sink.store(first.z, first.y, first.x + x, (both & ((Index{1} << points_shift) - 1)) + of_large,
               static_cast<int>(both >> points_shift));
  }
}
// NOLINTEND(portability-simd-intrinsics)
#endif

bool permutes(InstructionSet set, Index bins) { return set == InstructionSet::avx512 && bins > 16; }

}  // namespace

HistogramSink::HistogramSink(InstructionSet set, const Sink& sink, Index bins, int points)
    : sink_(sink), bins_(bins), permutes_(permutes(set, bins)) {
  for (int count = 0; permutes_ && count <= min(points, SmallTerms::counts - 1); ++count) {
    small_.halves[0][count] = sink.terms[count].value & ((1 << SmallTerms::half_bits) - 1);
    small_.halves[1][count] = sink.terms[count].value >> SmallTerms::half_bits;
  }
}

template <class Count>
void HistogramSink::store(const Count* counts, Index pitch, const Box& first, Index windows) const {
#ifdef __x86_64__
  if constexpr (sizeof(Count) == 2) {
    if (permutes_) return store_by_permutes(sink_, small_, counts, bins_, pitch, first, windows);
  }
#endif
  const Sink sink = sink_;
  const auto [z, y, first_x] = first;
  const Index bins = bins_;
  for (Index x = 0; x < windows; ++x, counts += pitch) {
    Totals totals;
    if (bins > 16) {
      totals = sum_groups(counts, bins, sink.terms);
    } else {
      add_terms<2>(counts, sink.terms, totals);
      if (bins > 2) add_terms<2>(counts + 2, sink.terms, totals);
      if (bins > 4) add_terms<4>(counts + 4, sink.terms, totals);
      if (bins > 8) add_terms<8>(counts + 8, sink.terms, totals);
    }
    sink.store(z, y, first_x + x, totals.sum, totals.points);
  }
}

template void HistogramSink::store(const std::uint16_t*, Index, const Box&, Index) const;
template void HistogramSink::store(const std::uint32_t*, Index, const Box&, Index) const;

double HistogramSink::cycles(InstructionSet set, Index bins, int points) {
  const auto each = static_cast<double>(bins);
  if (!permutes(set, bins) || points > 0xffff) return 8 + 0.3 * each + 0.7 * min(each, 4.0 * points);
  return 20 + 0.12 * each + min(each, points / 100.0);
}

}  // namespace twinkern::jobs::entropy

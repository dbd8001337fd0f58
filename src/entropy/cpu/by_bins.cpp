/// Fewer bins than a window's face has points: sixteen neighbouring windows slide together, a bin's sixteen
/// counts in one SIMD register, and each step sums the terms of the bins that are not empty.
#include <algorithm>
#include <cstring>

#include "entropy/cpu/kernels.hpp"

namespace twinkern::jobs::entropy {
namespace {

constexpr int windows = 16;

struct alignas(32) Counts {
  std::uint16_t of[windows];

  void add(const Counts& other) {
    TWINKERN_SIMD
    for (int w = 0; w < windows; ++w) of[w] += other.of[w];
  }
  void subtract(const Counts& other) {
    TWINKERN_SIMD
    for (int w = 0; w < windows; ++w) of[w] -= other.of[w];
  }
  bool empty() const {
    std::uint64_t words[sizeof(of) / 8];
    std::memcpy(words, of, sizeof(of));
    return (words[0] | words[1] | words[2] | words[3]) == 0;
  }
};

/// A run, as offsets from the first window's corner, with a 1 for each window that has it.
struct SharedMove {
  Counts ones;
  Index leave, enter;
};

/// Half of the windows at a time, since there are not the registers for sixteen sums.
void sum_terms(const std::vector<const Counts*>& bins, int first, const Term* terms, Index* sums) {
  Index held[windows / 2] = {};
  for (const Counts* bin : bins) {
#pragma GCC unroll 8
    for (int w = 0; w < windows / 2; ++w) held[w] += terms[bin->of[first + w]].value;
  }
  std::copy_n(held, windows / 2, sums + first);
}

}  // namespace

bool slide_by_bins(const Stencil& stencil, const Slide& slide) {
  // A bin costs about three instructions a window, and a run in slide_by_changes thirteen.
  if (slide.outputs.x < windows || stencil.points > 0xffff || slide.missing > 3 * stencil.runs.size())
    return false;
  std::vector<SharedMove> moves;
  for (const auto& [run, owners] : shared_runs(stencil.runs, windows)) {
    const Index first = slide.strides.offset(run.z, run.y, run.x);
    SharedMove& move = moves.emplace_back(SharedMove{{}, first, first + run.length * slide.strides.z});
    for (int w = 0; w < windows; ++w) move.ones.of[w] = owners >> w & 1;
  }

  std::vector<Counts> counts;
  std::vector<const Counts*> occupied;
  for_each_column(slide.outputs, windows, [&](Index y, Index x, int done) {
    const std::uint32_t* corner = slide.labels + slide.strides.offset(0, y, x);
    counts.assign(slide.missing + 1, {});
    Counts* bins = counts.data();
    for (const SharedMove& move : moves) {
      for (Index at = move.leave; at < move.enter; at += slide.strides.z) bins[corner[at]].add(move.ones);
    }
    for (Index z = 0;; corner += slide.strides.z) {
      occupied.clear();
      for (std::uint32_t bin = 0; bin < slide.missing; ++bin) {
        if (!bins[bin].empty()) occupied.push_back(bins + bin);
      }
      Index sums[windows];
      for (const int first : {0, windows / 2}) sum_terms(occupied, first, slide.sink.terms, sums);
      for (int w = done; w < windows; ++w)
        slide.sink.store(z, y, x + w, sums[w], stencil.points - bins[slide.missing].of[w]);
      if (++z == slide.outputs.z) break;
      for (const SharedMove& move : moves) {
        Counts& left = bins[corner[move.leave]];
        Counts& entered = bins[corner[move.enter]];
        const Counts ones = move.ones;
        left.subtract(ones);
        entered.add(ones);
      }
    }
  });
  return true;
}

}  // namespace twinkern::jobs::entropy

/// A box window and few bins: each bin's count is a running sum along z, then y, then x, so that a point
/// costs the same in any window. A point's bins lie side by side, for SIMD.
#include "entropy/cpu/kernels.hpp"

namespace twinkern::jobs::entropy {
namespace {

constexpr int group = 8;

template <class Count>
TWINKERN_SHARED void add(std::uint32_t* sums, const Count* entering, Index count) {
  TWINKERN_SIMD
  for (Index i = 0; i < count; ++i) sums[i] += entering[i];
}

template <class Count>
TWINKERN_SHARED void exchange(std::uint32_t* sums, const Count* entering, const Count* leaving, Index count) {
  TWINKERN_SIMD
  for (Index i = 0; i < count; ++i) sums[i] += static_cast<std::uint32_t>(entering[i] - leaving[i]);
}

/// `Bins` is their number with the missing label's, rounded up to a group, or 0 if that is only known in
/// `any`.
template <int Bins>
TWINKERN_SHARED void slide_with(const Stencil& stencil, const Slide& slide, Index any) {
  const Index bins = Bins > 0 ? Bins : any, missing = slide.missing;
  const Box widths = stencil.widths, outputs = slide.outputs, padded = stencil.padded(outputs);
  const Index plane = padded.y * padded.x, row = padded.x * bins;
  std::vector<std::uint16_t> along_z(plane * bins);
  std::vector<std::uint32_t> along_y(row), along_x(bins);
  std::uint16_t* columns = along_z.data();
  std::uint32_t *faces = along_y.data(), *counts = along_x.data();
  const Sink sink = slide.sink;
  const auto count_plane = [&](Index z, int change) TWINKERN_INLINED {
    const std::uint32_t* labels = slide.labels + z * plane;
    for (Index at = 0; at < plane; ++at) columns[at * bins + labels[at]] += change;
  };

  for (Index z = 0; z < widths.z - 1; ++z) count_plane(z, 1);
  for (Index z = 0; z < outputs.z; ++z) {
    if (z > 0) count_plane(z - 1, -1);
    count_plane(z + widths.z - 1, 1);
    std::fill_n(faces, row, 0);
    for (Index y = 0; y < widths.y; ++y) add(faces, columns + y * row, row);
    for (Index y = 0; y < outputs.y; ++y) {
      if (y > 0) exchange(faces, columns + (y + widths.y - 1) * row, columns + (y - 1) * row, row);
      std::fill_n(counts, bins, 0);
      for (Index x = 0; x < widths.x; ++x) add(counts, faces + x * bins, bins);
      for (Index x = 0; x < outputs.x; ++x) {
        if (x > 0) exchange(counts, faces + (x + widths.x - 1) * bins, faces + (x - 1) * bins, bins);
        Index sum = 0;
#pragma GCC unroll 8
        for (Index bin = 0; bin < missing; ++bin) sum += sink.terms[counts[bin]].value;
        sink.store(z, y, x, sum, stencil.points - static_cast<int>(counts[missing]));
      }
    }
  }
}

}  // namespace

bool boxes_pay(const Stencil& stencil, const Box& outputs, std::uint64_t labels) {
  if (stencil.points != stencil.widths.size() || stencil.widths.z > 0xffff || labels > 1024) return false;
  const Box padded = stencil.padded(outputs);
  const auto bins = static_cast<Index>(labels) + group;
  if (padded.y * padded.x * bins > 1 << 23) return false;
  // In tenths of a nanosecond, for a plane of outputs. The other ways also pay for filling the first window.
  const Index runs = std::ssize(stencil.runs), updates = runs + stencil.points / outputs.z;
  const Index others = min(30 + 10 * updates, 4 * updates + 5 * bins);
  return padded.y * padded.x * (10 + (bins > 128 ? 3 : 1) * bins) + outputs.y * outputs.x * 4 * bins <
         outputs.y * outputs.x * others;
}

void slide_by_boxes(InstructionSet set, const Stencil& stencil, const Slide& slide) {
  const Index bins = round_up(Index{slide.missing} + 1, Index{group});
  cpu::with_instruction_set(set, [&]() TWINKERN_INLINED {
    if (bins == group) return slide_with<group>(stencil, slide, bins);
    if (bins <= 2 * group) return slide_with<2 * group>(stencil, slide, bins);
    if (bins <= 4 * group) return slide_with<4 * group>(stencil, slide, bins);
    slide_with<0>(stencil, slide, bins);
  });
}

}  // namespace twinkern::jobs::entropy

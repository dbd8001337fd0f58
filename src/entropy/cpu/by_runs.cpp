/// Any window, and up to some hundreds of labels. A line of neighbouring windows slides along z, each with a
/// histogram of its own, so that no update waits for another.
///
/// With up to 16 labels, each point is first written as a byte for every bin, 1 in its own. Counting is then
/// adding whole SIMD registers of those.
#include "entropy/cpu/histograms.hpp"
#include "entropy/cpu/kernels.hpp"
#include "entropy/cpu/lines.hpp"

namespace twinkern::jobs::entropy {
namespace {

using Offsets = std::vector<std::uint32_t>;

bool counts_by_bytes(const Stencil& stencil, const Box& outputs, Index labels) {
  return labels <= 16 && stencil.padded(outputs).size() * padded_bins(labels) <= 1 << 24;
}

/// Adds or subtracts the bytes that lie at each offset. Both arrays have room for two more registers.
template <int RegisterBytes>
TWINKERN_SHARED void count_bytes(const std::uint8_t* corner, const Offsets& offsets, std::uint16_t sign,
                                 std::uint16_t* counts, Index length) {
  constexpr int width = 2 * RegisterBytes;
  using Bytes = typename Vector<std::uint8_t, RegisterBytes>::Type;
  for (Index at = 0; at < length; at += width) {
    for (std::size_t next = 0; next < offsets.size();) {
      Bytes sums[2] = {};
      for (const std::size_t end = min(next + 255, offsets.size()); next < end; ++next) {
        sums[0] += unaligned<Bytes>(corner + at + offsets[next]);
        sums[1] += unaligned<Bytes>(corner + at + offsets[next] + RegisterBytes);
      }
      const Bytes both[] = {sums[0], sums[1]};
      const auto* each = reinterpret_cast<const std::uint8_t*>(both);
#pragma omp simd simdlen(32)
      for (int i = 0; i < width; ++i) counts[at + i] += static_cast<std::uint16_t>(sign * each[i]);
    }
  }
}

void count_labels(const std::uint32_t* corner, const Offsets& offsets, std::uint16_t sign,
                  std::uint16_t* counts, Index pitch, Index windows) {
  for (const std::uint32_t offset : offsets) {
    const std::uint32_t* labels = corner + offset;
    std::uint16_t* of_window = counts;
#pragma GCC unroll 4
    for (Index x = 0; x < windows; ++x, of_window += pitch) of_window[labels[x]] += sign;
  }
}

}  // namespace

double cycles_by_runs(InstructionSet set, const Stencil& stencil, const Box& outputs, Index labels) {
  if (stencil.points > 0xffff || labels > most_summed_bins) return infinity;
  const double updates =
      2.0 * static_cast<double>(stencil.runs.size()) + stencil.points / static_cast<double>(outputs.z);
  const auto width = static_cast<double>(outputs.x), bytes = static_cast<double>(padded_bins(labels));
  const double each = counts_by_bytes(stencil, outputs, labels) ? bytes / 48 + 1 / width : 1.1 + 3 / width;
  return HistogramSink::cycles(set, labels, stencil.points) + each * updates + 2 + 40 / width;
}

void slide_by_runs(InstructionSet set, const Stencil& stencil, const Slide& slide) {
  const Index bins = slide.missing, padded = stencil.padded(slide.outputs).size();
  const bool by_bytes = counts_by_bytes(stencil, slide.outputs, bins);
  const Index pitch = padded_bins(by_bytes ? bins : bins + 1), unit = by_bytes ? pitch : 1;
  Counts<std::uint8_t> storage(by_bytes ? padded * pitch : 0);
  std::uint8_t* bytes = storage.data();
  for (Index at = 0; by_bytes && at < padded; ++at)
    bytes[at * pitch + min<Index>(slide.labels[at], pitch - 1)] = slide.labels[at] < bins ? 1 : 0;
  Offsets all, leaving, entering;
  for (const Move& move : moves_of(stencil.runs, slide.strides)) {
    for (Index at = move.leave; at < move.enter; at += slide.strides.z) all.push_back(at * unit);
    leaving.push_back(move.leave * unit);
    entering.push_back(move.enter * unit);
  }

  // Their histograms stay in the L1 cache.
  const Index parts = ceil_div(slide.outputs.x, std::clamp<Index>(12288 / pitch, 8, 64));
  const Index most_windows = ceil_div(slide.outputs.x, parts);
  Counts<std::uint16_t> histograms(round_up(most_windows * pitch, 64));
  std::uint16_t* counts = histograms.data();
  const HistogramSink sink(set, slide.sink, bins, stencil.points);
  for (Index y = 0; y < slide.outputs.y; ++y) {
    for (Index x = 0; x < slide.outputs.x; x += most_windows) {
      const Index windows = min(most_windows, slide.outputs.x - x);
      const auto count = [&](Index z, const Offsets& offsets, std::uint16_t sign) {
        const Index corner = slide.strides.offset(z, y, x);
        if (!by_bytes) return count_labels(slide.labels + corner, offsets, sign, counts, pitch, windows);
        if (set == InstructionSet::portable)
          return count_bytes<16>(bytes + corner * pitch, offsets, sign, counts, windows * pitch);
        cpu::with_instruction_set(set, [&]() TWINKERN_INLINED {
          count_bytes<32>(bytes + corner * pitch, offsets, sign, counts, windows * pitch);
        });
      };
      std::fill_n(counts, windows * pitch, 0);
      count(0, all, 1);
      for (Index z = 0;; ++z) {
        for (Index w = 0; !by_bytes && w < windows; ++w) counts[w * pitch + slide.missing] = 0;
        sink.store(counts, pitch, {z, y, x}, windows);
        if (z + 1 == slide.outputs.z) break;
        count(z, leaving, 0xffff);
        count(z, entering, 1);
      }
    }
  }
}

}  // namespace twinkern::jobs::entropy

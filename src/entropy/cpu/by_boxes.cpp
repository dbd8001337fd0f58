/// A box window and up to some hundreds of labels: each bin's count is a running sum along z, then y, then x,
/// so that a point costs the same in any window. A point's bins lie side by side, for SIMD.
///
/// Nothing is padded. Beyond a border, a sum takes in the line or the column that the border repeats.
#include <algorithm>
#include <cstring>

#include "entropy/cpu/histograms.hpp"
#include "entropy/cpu/kernels.hpp"
#include "entropy/cpu/lines.hpp"

namespace twinkern::jobs::entropy {
namespace {

/// Whether a column's counts fit in 8 bits, and a window's in 16.
bool is_narrow(const Stencil& stencil) { return stencil.widths.z <= 0xff && stencil.points <= 0xffff; }

/// The coordinates of the image that a piece with its halo takes in along one axis.
struct Reach {
  Reach(const LabelPass& pass, Index corner, Index padded, Index extent) : places(padded) {
    for (Index i = 0; i < padded; ++i) {
      Index at = corner + i;
      places[i] = pass.resolve(at, extent) ? at : extent;
      if (places[i] < extent) sources.push_back(at);
    }
    if (!std::ranges::is_sorted(sources)) std::ranges::sort(sources);
    sources.erase(std::unique(sources.begin(), sources.end()), sources.end());
    size = std::ssize(sources);
    for (Index& place : places) place = std::ranges::lower_bound(sources, place) - sources.begin();
    // A border that wraps may leave a gap.
    while (gap < size && sources[gap] == sources[0] + gap) ++gap;
  }

  std::vector<Index> sources;  ///< Each once, in order.
  std::vector<Index> places;   ///< Each padded coordinate's index in `sources`; `size` if it is cropped.
  Index size = 0, gap = 0;
};

/// The running sum along x, for `windows` windows and one group of bins.
template <int Bins, class Count>
TWINKERN_SHARED void sum_along_x(const Count* faces, const Index* places, Index width, Index pitch,
                                 bool starts, Count* held, Count* counts, Index windows) {
  using Group = typename Vector<Count, Bins>::Type;
  Group sum{};
  if (!starts) sum = unaligned<Group>(held);
  for (Index i = 0; starts && i < width - 1; ++i) sum += unaligned<Group>(faces + places[i]);
  for (Index x = 0; x < windows; ++x) {
    sum += unaligned<Group>(faces + places[x + width - 1]);
    std::memcpy(counts + x * pitch, &sum, sizeof(sum));
    sum -= unaligned<Group>(faces + places[x]);
  }
  std::memcpy(held, &sum, sizeof(sum));
}

template <class Column, class Count>
class Boxes {
 public:
  Boxes(InstructionSet set, const Stencil& stencil, const Slide& slide, const LabelPass& pass)
      : set_(set),
        pass_(pass),
        widths_(stencil.widths),
        outputs_(slide.outputs),
        bins_(slide.missing),
        pitch_(padded_bins(bins_)),
        ys_(pass, pass.corner.y, stencil.padded(outputs_).y, pass.image.y),
        xs_(pass, pass.corner.x, stencil.padded(outputs_).x, pass.image.x),
        row_(xs_.size * pitch_),
        most_windows_(min(outputs_.x, max<Index>(4096 / pitch_, 8))),
        labels_(widths_.z * ys_.size * xs_.size),
        line_(xs_.size),
        columns_((ys_.size + 1) * row_),
        faces_(row_ + pitch_),
        counts_((most_windows_ + 1) * pitch_),
        sink_(set, slide.sink, bins_, stencil.points) {
    for (Index& place : xs_.places) place *= pitch_;
  }

  void slide() {
    for (Index z = 0; z < widths_.z - 1; ++z) exchange_plane(z);
    for (Index z = 0; z < outputs_.z; ++z) {
      exchange_plane(z + widths_.z - 1);
      cpu::with_instruction_set(set_, [&]() TWINKERN_INLINED { sum_plane(z); });
    }
  }

 private:
  /// Counts a plane of the padded piece in place of the one that is a window's depth before it.
  void exchange_plane(Index z) {
    Index entering = pass_.corner.z + z, leaving = entering - widths_.z;
    const bool enters = pass_.resolve(entering, pass_.image.z);
    const bool leaves = z >= widths_.z && pass_.resolve(leaving, pass_.image.z);
    if (!enters && !leaves) return;
    const Index width = xs_.size, pitch = pitch_;
    std::uint16_t* labels = labels_.data() + z % widths_.z * ys_.size * width;
    std::uint32_t* line = line_.data();
    const auto bins = static_cast<std::uint32_t>(bins_);
    for (Index y = 0; y < ys_.size; ++y, labels += width) {
      Column* columns = columns_.data() + y * row_;
      // The missing label adds 0 to the last bin.
      const auto count = [&](Index x, std::uint32_t label, int change) TWINKERN_INLINED {
        columns[x * pitch + min(label, bins - 1)] += label < bins ? change : 0;
      };
      for (Index x = 0; leaves && x < width; ++x) count(x, labels[x], -1);
      if (!enters) continue;
      label_line(set_, pass_, {entering, ys_.sources[y], xs_.sources[0]}, xs_.gap, line);
      if (xs_.gap < width)
        label_line(set_, pass_, {entering, ys_.sources[y], xs_.sources[xs_.gap]}, width - xs_.gap,
                   line + xs_.gap);
      for (Index x = 0; x < width; ++x) {
        labels[x] = static_cast<std::uint16_t>(line[x]);
        count(x, line[x], 1);
      }
    }
  }

  TWINKERN_SHARED void sum_plane(Index z) {
    const Index row = row_;
    Count* faces = faces_.data();
    std::fill_n(faces, row, 0);
    // The line after the last is of zeros.
    const auto line = [&](Index y) TWINKERN_INLINED { return y < 0 ? ys_.size : ys_.places[y]; };
    for (Index y = 1 - widths_.y; y < outputs_.y; ++y) {
      if (const Index enters = line(y + widths_.y - 1), leaves = line(y - 1); enters != leaves) {
        const Column *entering = columns_.data() + enters * row, *leaving = columns_.data() + leaves * row;
#pragma omp simd simdlen(32)
        for (Index i = 0; i < row; ++i) faces[i] += static_cast<Count>(entering[i] - leaving[i]);
      }
      if (y >= 0) sum_line(z, y);
    }
  }

  TWINKERN_SHARED void sum_line(Index z, Index y) {
    Count *counts = counts_.data(), *held = counts + most_windows_ * pitch_;
    for (Index x = 0; x < outputs_.x; x += most_windows_) {
      const Index windows = min(most_windows_, outputs_.x - x);
      const auto sum = [&]<int Bins>(std::integral_constant<int, Bins>) TWINKERN_INLINED {
        for (Index bin = 0; bin < pitch_; bin += Bins)
          sum_along_x<Bins>(faces_.data() + bin, xs_.places.data() + x, widths_.x, pitch_, x == 0, held + bin,
                            counts + bin, windows);
      };
      if (pitch_ >= 32 && set_ == InstructionSet::avx512) {
        sum(std::integral_constant<int, 64 / sizeof(Count)>());
      } else if (pitch_ * sizeof(Count) >= 32 && set_ != InstructionSet::portable) {
        sum(std::integral_constant<int, 32 / sizeof(Count)>());
      } else if (pitch_ * sizeof(Count) >= 16) {
        sum(std::integral_constant<int, 16 / sizeof(Count)>());
      } else {
        sum(std::integral_constant<int, 8 / sizeof(Count)>());
      }
      sink_.store(counts, pitch_, {z, y, x}, windows);
    }
  }

  InstructionSet set_;
  const LabelPass& pass_;
  Box widths_, outputs_;
  Index bins_, pitch_;
  Reach ys_, xs_;
  Index row_, most_windows_;
  std::vector<std::uint16_t> labels_;  ///< Of the planes in the window.
  std::vector<std::uint32_t> line_;
  Counts<Column> columns_;
  Counts<Count> faces_, counts_;
  HistogramSink sink_;
};

Box reach_of(const Stencil& stencil, const Box& outputs, const Box& image) {
  const Box padded = stencil.padded(outputs);
  return {padded.z, min(padded.y, image.y), min(padded.x, image.x)};
}

}  // namespace

Index bytes_by_boxes(const Stencil& stencil, const Box& outputs, const Box& image, Index labels) {
  const Box reach = reach_of(stencil, outputs, image), padded = stencil.padded(outputs);
  return reach.y * reach.x * 2 * stencil.widths.z +
         (reach.y + 3) * reach.x * padded_bins(labels) * (is_narrow(stencil) ? 1 : 2) +
         16 * (padded.y + padded.x);
}

double cycles_by_boxes(InstructionSet set, const Stencil& stencil, const Box& outputs, const Box& image,
                       Index labels) {
  const Box& widths = stencil.widths;
  if (stencil.points != widths.size() || widths.z > 0xffff || labels > most_summed_bins) return infinity;
  const Box reach = reach_of(stencil, outputs, image);
  const auto real = [](Index count) { return static_cast<double>(count); };
  // Of a column, in lines of the cache. They are slower to reach once they outgrow the L2 cache.
  const double lines = real(padded_bins(labels)) / (is_narrow(stencil) ? 64 : 32);
  const double slowness =
      (lines * real(reach.y * reach.x) > 12000 ? 2.5 : 1) * (set == InstructionSet::avx512 ? 1 : 1.5);
  const double counting =
      real(reach.z * reach.y) * (80 + real(reach.x) * (6 + 2 * slowness * min(lines, 1.0)));
  const double along_y =
      real(outputs.z * (outputs.y + widths.y)) * (15 + real(reach.x) * 4 * lines * slowness);
  const double along_x =
      real(outputs.z * outputs.y) * (50 + real(outputs.x + widths.x / 2) * (1 + 3 * lines));
  const double points = real(outputs.size());
  return (counting + along_y + along_x + 3000) / points + HistogramSink::cycles(set, labels, stencil.points);
}

void slide_by_boxes(InstructionSet set, const Stencil& stencil, const Slide& slide, const LabelPass& pass) {
  if (is_narrow(stencil)) return Boxes<std::uint8_t, std::uint16_t>(set, stencil, slide, pass).slide();
  Boxes<std::uint16_t, std::uint32_t>(set, stencil, slide, pass).slide();
}

}  // namespace twinkern::jobs::entropy

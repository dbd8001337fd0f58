/// What each device implements: sliding a window along z through an array of labels.
#pragma once

#include <vector>

#include "entropy/information.hpp"
#include "entropy/window.hpp"

namespace twinkern::jobs::entropy {

struct Stencil {
  Box widths;
  std::vector<Run> runs;
  int points;
  /// On the device, for counts up to `most_count()`.
  const int* steps;
  const Index* values = nullptr;  ///< GPU only: each Term::value, packed for the cache.

  /// A bin may briefly hold the points that enter as well as those about to leave.
  int most_count() const { return points + static_cast<int>(runs.size()); }
  Box padded(const Box& box) const {
    return {box.z + widths.z - 1, box.y + widths.y - 1, box.x + widths.x - 1};
  }
};

/// Strides of a dense box.
inline Box strides_of(const Box& box) { return {box.y * box.x, box.x, 1}; }

/// A run as offsets from the label at a window's corner.
struct alignas(8) Move {
  int leave, enter;
};

inline std::vector<Move> moves_of(const std::vector<Run>& runs, const Box& strides) {
  std::vector<Move> moves;
  moves.reserve(runs.size());
  for (const Run& run : runs) {
    const Index first = strides.offset(run.z, run.y, run.x);
    moves.push_back({static_cast<int>(first), static_cast<int>(first + run.length * strides.z)});
  }
  return moves;
}

struct Slide {
  Box outputs;
  const std::uint32_t* labels;  ///< Dense, of stencil.padded(outputs), and fewer than 2^31.
  Box strides;
  std::uint32_t missing;  ///< The label of points that do not count. All others are below it.
  Sink sink;
};

/// Labels beyond this many are renumbered in each piece before they index a histogram.
constexpr std::uint64_t most_indexed_labels = 1 << 20;

struct LabelPass;

/// By the kernels that want labels in a form of their own. False, with nothing done, if none of them suits.
bool label_and_slide_on_gpu(Executor& executor, const Stencil& stencil, const Slide& slide,
                            const LabelPass& pass);
void slide_on_gpu(Executor& executor, const Stencil& stencil, const Slide& slide, Index spare_bytes);
/// How many labels slide_on_gpu takes without being slowed.
std::uint64_t most_labels_on_gpu(Executor& executor, const Stencil& stencil);

}  // namespace twinkern::jobs::entropy

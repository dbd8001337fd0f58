/// The ways to slide on the CPU, by what a step looks at.
#pragma once

#include "entropy/slide.hpp"

namespace twinkern::jobs::entropy {

/// Running sums of every bin. It is for where `boxes_pay`.
void slide_by_boxes(InstructionSet set, const Stencil& stencil, const Slide& slide);
bool boxes_pay(const Stencil& stencil, const Box& outputs, std::uint64_t labels);

/// Every bin. Returns false where there are too many for that to pay.
bool slide_by_bins(const Stencil& stencil, const Slide& slide);

/// The points that enter and leave.
void slide_by_changes(const Stencil& stencil, const Slide& slide);

/// Calls `slide(y, x, done)` for the columns of `windows` neighbours that cover the outputs. The last of a
/// line goes back over `done` windows that are finished.
template <class F>
void for_each_column(const Box& outputs, int windows, const F& slide) {
  for (Index y = 0; y < outputs.y; ++y) {
    for (Index x = 0; x < outputs.x; x += windows) {
      const Index first = min(x, outputs.x - windows);
      slide(y, first, static_cast<int>(x - first));
    }
  }
}

}  // namespace twinkern::jobs::entropy

/// The ways to slide on the CPU. Each says roughly how many cycles it takes for a window, and the least wins.
#pragma once

#include "entropy/labels.hpp"
#include "entropy/slide.hpp"

namespace twinkern::jobs::entropy {

/// Running sums of every bin, for a box. It finds its own labels, by the pass.
void slide_by_boxes(InstructionSet set, const Stencil& stencil, const Slide& slide, const LabelPass& pass);
double cycles_by_boxes(InstructionSet set, const Stencil& stencil, const Box& outputs, const Box& image,
                       Index labels);
Index bytes_by_boxes(const Stencil& stencil, const Box& outputs, const Box& image, Index labels);

/// Counting the points that enter and leave, and then summing the terms of every bin.
void slide_by_runs(InstructionSet set, const Stencil& stencil, const Slide& slide);
double cycles_by_runs(InstructionSet set, const Stencil& stencil, const Box& outputs, Index labels);

/// Updating the sum by the points that enter and leave.
void slide_by_changes(const Stencil& stencil, const Slide& slide);
double cycles_by_changes(const Stencil& stencil, const Box& outputs);

}  // namespace twinkern::jobs::entropy

/// Counts points by class. A classifier has `int slot(z, y, x)`, which is -1 for a point that does not count.
#pragma once

#include "exec/map.hpp"

namespace twinkern::jobs::entropy {

/// Counts several points, each `stretch` after the last. A run of one slot, as in a background, costs one
/// atomic addition.
template <class Classifier>
struct Tally {
  static constexpr int points = 16;

  Classifier classifier;
  Index length, stretch;
  std::uint64_t* counts;

  TWINKERN_SHARED void operator()(Index z, Index y, Index first) const {
    int last = -1;
    std::uint64_t run = 0;
    for (Index x = first; x < length; x += stretch) {
      const int next = classifier.slot(z, y, x);
      if (next != last && last >= 0) add_atomically(counts + last, run);
      run = next == last ? run + 1 : 1;
      last = next;
    }
    if (last >= 0) add_atomically(counts + last, run);
  }
};

/// Adds the points of a box to `slots` counts on the executor's device.
template <class Classifier>
void tally(Executor& executor, const Box& box, const Classifier& classifier, std::uint64_t* counts,
           Index slots) {
  constexpr Index points_per_piece = 1 << 20;
  // The portable code is the GPU's, so that a machine without one tests it.
  if (executor.on_gpu() || executor.instruction_set() == InstructionSet::portable ||
      slots > min(box.size(), points_per_piece)) {
    const Index stretch = ceil_div(box.x, Tally<Classifier>::points);
    return map(executor, {box.z, box.y, stretch}, Tally<Classifier>{classifier, box.x, stretch, counts});
  }
  // Each piece has counts of its own, since threads would fight over shared ones.
  parallel_for(executor, box.size(), points_per_piece, [&](Index begin, Index end) {
    std::vector<std::uint32_t> own(1 + slots);
    cpu::for_each_line(box, begin, end, [&, classifier](Index z, Index y, Index first, Index last) {
      for (Index x = first; x < last; ++x) ++own[1 + classifier.slot(z, y, x)];
    });
    for (Index slot = 0; slot < slots; ++slot) {
      if (own[1 + slot] > 0) add_atomically(counts + slot, own[1 + slot]);
    }
  });
}

}  // namespace twinkern::jobs::entropy

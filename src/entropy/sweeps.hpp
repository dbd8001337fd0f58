/// The passes over a whole input, each by the quickest way that its device has.
#pragma once

#include "entropy/cpu/lines.hpp"

namespace twinkern::jobs::entropy {

void label_on_gpu(Executor& executor, const Box& box, const LabelPass& pass);
void survey_on_gpu(Executor& executor, const Box& box, const Survey& pass, Maxima<4>* maxima);
void mark_on_gpu(Executor& executor, const Box& box, const MarkPatterns& pass);
void tally_on_gpu(Executor& executor, const Box& box, const LabelPass& pass, std::uint64_t* counts,
                  Index slots);
void tally_on_gpu(Executor& executor, const Box& box, const NextDigit& pass, std::uint64_t* counts,
                  Index slots);

inline void write_labels(Executor& executor, const Box& box, const LabelPass& pass) {
  on_device(
      executor, [&](auto& e) { label_on_cpu(e, box, pass); }, [&](auto& e) { label_on_gpu(e, box, pass); });
}

inline void run_survey(Executor& executor, const Box& box, const Survey& pass, Maxima<4>* maxima) {
  on_device(
      executor, [&](auto& e) { survey_on_cpu(e, box, pass, maxima); },
      [&](auto& e) { survey_on_gpu(e, box, pass, maxima); });
}

inline void mark_patterns(Executor& executor, const Box& box, const MarkPatterns& pass) {
  on_device(
      executor, [&](auto& e) { mark_on_cpu(e, box, pass); }, [&](auto& e) { mark_on_gpu(e, box, pass); });
}

/// Counts several points, each `stretch` after the last. A run of one slot, as in a background, costs one
/// atomic addition. A classifier has `int slot(z, y, x)`, which is -1 for a point that does not count.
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

template <class Classifier>
void tally_on_cpu(Executor& executor, const Box& box, const Classifier& classifier, std::uint64_t* counts,
                  Index slots) {
  constexpr Index points_per_piece = 1 << 20;
  if (!goes_by_stretches(executor, box) || slots > 4 * min(box.size(), points_per_piece)) {
    const Index stretch = ceil_div(box.x, Tally<Classifier>::points);
    return cpu::map(executor, {box.z, box.y, stretch}, Tally<Classifier>{classifier, box.x, stretch, counts});
  }
  // Each piece has counts of its own, since threads would fight over shared ones.
  parallel_for(executor, box.size(), points_per_piece, [&](Index begin, Index end) {
    std::vector<std::uint32_t> own(slots);
    for_each_stretch(box, begin, end, [&](const Stretch& stretch) {
      int found[Stretch::most_points];
      classify(executor.instruction_set(), classifier, stretch, found);
      std::uint32_t* of_slot = own.data();
      for (int i = 0, points = stretch.points; i < points; ++i) {
        if (found[i] >= 0) ++of_slot[found[i]];
      }
    });
    for (Index slot = 0; slot < slots; ++slot) {
      if (own[slot] > 0) add_atomically(counts + slot, own[slot]);
    }
  });
}

/// Adds the points of a box to `slots` counts on the executor's device.
template <class Classifier>
void tally(Executor& executor, const Box& box, const Classifier& classifier, std::uint64_t* counts,
           Index slots) {
  on_device(
      executor, [&](auto& e) { tally_on_cpu(e, box, classifier, counts, slots); },
      [&](auto& e) { tally_on_gpu(e, box, classifier, counts, slots); });
}

}  // namespace twinkern::jobs::entropy

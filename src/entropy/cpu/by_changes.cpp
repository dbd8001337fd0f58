/// A histogram slides along z and is updated where a run gains or loses a point, so a step costs the window's
/// face whatever the number of bins. Four neighbouring windows slide together. They have most of their points
/// in common, so their counts share a word and one addition serves them all.
#include "entropy/cpu/kernels.hpp"

namespace twinkern::jobs::entropy {
namespace {

template <int Windows>
class Columns {
 public:
  Columns(const Stencil& stencil, const Slide& slide) : stencil_(stencil), slide_(slide) {
    // Kept between pieces: mapping it anew for each makes the threads queue in the kernel.
    thread_local std::vector<std::uint64_t> zeros;
    if (zeros.size() <= slide.missing) zeros.resize(std::size_t{slide.missing} + 1);
    counts_ = zeros.data();
    for (const auto& [run, windows] : shared_runs(stencil.runs, Windows)) {
      const Index first = slide.strides.offset(run.z, run.y, run.x);
      SharedMove move{static_cast<std::uint32_t>(first),
                      static_cast<std::uint32_t>(first + run.length * slide.strides.z), 0};
      for (int w = 0; w < Windows; ++w) move.ones |= std::uint64_t{windows >> w & 1} << bits * w;
      (windows + 1 == 1U << Windows ? common_ : partial_).push_back(move);
    }
  }

  void slide_all() {
    for (Index y = 0; y < slide_.outputs.y; ++y) {
      // The last column of a line goes back over windows that are finished.
      for (Index x = 0; x < slide_.outputs.x; x += Windows) {
        const Index first = min(x, slide_.outputs.x - Windows);
        slide_down(y, first, static_cast<int>(x - first));
      }
    }
  }

 private:
  static constexpr int bits = Windows == 4 ? 16 : 32;
  static constexpr std::uint64_t field = (std::uint64_t{1} << bits) - 1;

  /// A run, as offsets from the first window's corner, with a 1 in the count of each window that has it.
  struct SharedMove {
    std::uint32_t leave, enter;
    std::uint64_t ones;
  };

  template <class F>
  static TWINKERN_SHARED void each_window(const F& f) {
#pragma GCC unroll 4
    for (int w = 0; w < Windows; ++w) f(w);
  }

  template <class F>
  TWINKERN_SHARED void each_point(const std::uint32_t* corner, const F& f) const {
    for (const auto* moves : {&common_, &partial_}) {
      for (const SharedMove move : *moves) {
        for (Index at = move.leave; at < move.enter; at += slide_.strides.z) f(corner[at], move.ones);
      }
    }
  }

  /// Leaves the counts at zero, as it needs them.
  void slide_down(Index y, Index x, int done) {
    const int* steps = stencil_.steps;
    const Sink sink = slide_.sink;
    const std::uint32_t* corner = slide_.labels + slide_.strides.offset(0, y, x);
    std::uint64_t* counts = counts_;
    // A count of 0 has a step of 0, so a window whose count is masked off is left alone.
    const auto step = [&](std::uint64_t word, int w)
                          TWINKERN_INLINED { return steps[word >> bits * w & field]; };

    Index sums[Windows] = {};
    each_point(corner, [&](std::uint32_t label, std::uint64_t ones) TWINKERN_INLINED {
      const std::uint64_t before = counts[label];
      counts[label] = before + ones;
      each_window([&](int w) TWINKERN_INLINED { sums[w] += step(before & ones * field, w); });
    });
    const auto apply = [&](const SharedMove& move, std::uint64_t mask) TWINKERN_INLINED {
      const std::uint64_t ones = move.ones;
      std::uint64_t& entered = counts[corner[move.enter]];
      const std::uint64_t after_leaving = counts[corner[move.leave]] -= ones;
      const std::uint64_t before_entering = entered;
      entered = before_entering + ones;
      each_window([&](int w) TWINKERN_INLINED {
        sums[w] += step(before_entering & mask, w) - step(after_leaving & mask, w);
      });
    };
    for (Index z = 0;; corner += slide_.strides.z) {
      each_window([&](int w) TWINKERN_INLINED {
        const auto missing = static_cast<int>(counts[slide_.missing] >> bits * w & field);
        if (w >= done)
          sink.store(z, y, x + w, sums[w] - sink.terms[missing].value, stencil_.points - missing);
      });
      if (++z == slide_.outputs.z) break;
      __builtin_prefetch(sink.out + sink.out_strides.offset(min(z + 4, slide_.outputs.z - 1), y, x), 1);
      for (const SharedMove& move : common_) apply(move, ~std::uint64_t{0});
      for (const SharedMove& move : partial_) apply(move, move.ones * field);
    }
    each_point(corner,
               [&](std::uint32_t label, std::uint64_t /*ones*/) TWINKERN_INLINED { counts[label] = 0; });
  }

  const Stencil& stencil_;
  const Slide& slide_;
  std::uint64_t* counts_;
  std::vector<SharedMove> common_, partial_;
};

}  // namespace

double cycles_by_changes(const Stencil& stencil, const Box& outputs) {
  const auto windows =
      static_cast<double>(outputs.x >= 4 && stencil.points <= 0xffff ? 4 : min<Index>(outputs.x, 2));
  // The runs of neighbours are the same in a box, and seldom elsewhere.
  const double sharers = stencil.points == stencil.widths.size()
                             ? windows / (1 + (windows - 1) / static_cast<double>(stencil.widths.x))
                             : min(windows, 1.6);
  const double updates =
      static_cast<double>(stencil.runs.size()) + stencil.points / static_cast<double>(outputs.z);
  return 10 + updates * (6 + 2 * windows) / sharers;
}

void slide_by_changes(const Stencil& stencil, const Slide& slide) {
  if (slide.outputs.x >= 4 && stencil.points <= 0xffff) return Columns<4>(stencil, slide).slide_all();
  if (slide.outputs.x >= 2) return Columns<2>(stencil, slide).slide_all();
  Columns<1>(stencil, slide).slide_all();
}

}  // namespace twinkern::jobs::entropy

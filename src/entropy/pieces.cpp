#include "entropy/pieces.hpp"

#include <algorithm>

#include "base/views.hpp"
#include "entropy/cpu/kernels.hpp"
#include "entropy/geometry.hpp"
#include "entropy/sweeps.hpp"

namespace twinkern::jobs::entropy {
namespace {

/// The working memory that a thread may have, however small the image.
constexpr Index thread_bytes = 20'000'000;

/// Which inputs a label stands for.
enum class Marginal { first, second, both };

/// One labelling and sliding of a piece.
struct Round {
  Marginal marginal;
  Sink::Action action;
  std::uint64_t labels = 0;
  int sparse_keys = 0;  ///< Per point, if the labels are too many to use as they are.
};

std::vector<Round> rounds_for(const Problem& problem, std::uint64_t most_labels) {
  using Action = Sink::Action;
  std::vector<Round> rounds;
  switch (problem.measure) {
    case Measure::entropy: rounds = {{Marginal::first, Action::entropy}}; break;
    case Measure::joint: rounds = {{Marginal::both, Action::entropy}}; break;
    case Measure::conditional:
      rounds = {{Marginal::second, Action::keep}, {Marginal::both, Action::conditional}};
      break;
    default:
      rounds = {{Marginal::first, Action::keep},
                {Marginal::second, Action::keep_sum},
                {Marginal::both, problem.measure == Measure::mutual ? Action::mutual : Action::normalized}};
  }
  const Coder& a = problem.first.coder;
  const Coder& b = problem.second.coder;
  for (Round& round : rounds) {
    const bool both = round.marginal == Marginal::both;
    round.labels = round.marginal == Marginal::first ? a.codes : b.codes;
    if (both && __builtin_mul_overflow(a.codes, b.codes, &round.labels)) round.labels = 0;
    if (round.labels != 0 && round.labels <= most_labels) continue;
    round.sparse_keys = 1 + (both && LabelPass::is_wide(a) ? 1 : 0) + (both && LabelPass::is_wide(b) ? 1 : 0);
  }
  return rounds;
}

class Mapper {
 public:
  Mapper(Executor& executor, const Problem& problem)
      : problem_(problem),
        geometry_(problem.window, problem.first.view, problem.second.view, problem.mask,
                  problem.out.strides) {
    const Index counts = geometry_.stencil.most_count() + 1;
    // One allocation has the terms, their values for the GPU, and the steps.
    terms_ = executor.scratch<Term>(2 * counts);
    auto* values = reinterpret_cast<Index*>(terms_.get() + counts);
    auto* steps = reinterpret_cast<int*>(values + counts);
    const TablePass table{terms_.get(), executor.on_gpu() ? values : nullptr, steps,
                          power_of_two(-fraction_bits) / binary_logarithm(problem.base)};
    on_device(
        executor,
        [&](auto& e) {
          parallel_for(e, counts, 1 << 15, [&](Index begin, Index end) {
            cpu::with_instruction_set(e.instruction_set(),
                                      [&]() TWINKERN_INLINED { TablePass(table).set_all(begin, end); });
          });
        },
        [&](auto& e) {
          gpu::map(e, {1, 1, counts}, table);
        });
    geometry_.stencil.steps = steps;
    geometry_.stencil.values = table.values;

    std::uint64_t most_labels = most_indexed_labels;
    on_device(
        executor, [](auto&) {}, [&](auto& e) { most_labels = most_labels_on_gpu(e, geometry_.stencil); });
    rounds_ = rounds_for(problem, most_labels);
    for (const Round& round : rounds_) sparse_keys_ = std::max(sparse_keys_, round.sparse_keys);
    choose_piece(executor);
  }

  Index pieces() const { return grid_.size() * count_positions(geometry_.batch); }

  /// Working memory for any piece.
  struct Workspace {
    Scratch<std::uint32_t> labels;
    Scratch<Index> kept;
    NumberingStore sparse;
  };

  Workspace workspace(Executor& executor) const {
    const Index padded = geometry_.stencil.padded(piece_).size();
    return {by_boxes_ ? Scratch<std::uint32_t>() : executor.scratch<std::uint32_t>(padded),
            rounds_.size() > 1 ? executor.scratch<Index>(piece_.size()) : Scratch<Index>(),
            sparse_keys_ > 0 ? NumberingStore(executor, padded * sparse_keys_) : NumberingStore()};
  }

  void compute_piece(Executor& executor, const Workspace& work, Index index) const {
    const Geometry::Piece piece = geometry_.piece(piece_, grid_, index);
    const Box start = piece.start, outputs = piece.outputs;
    const Box padded = geometry_.stencil.padded(outputs);
    const auto source = [&](const ConstArrayView& view, int array) {
      return source_of(view, {piece.offsets[array], geometry_.along(array)});
    };
    const Box& before = geometry_.before;
    float* out = static_cast<float*>(problem_.out.data) + piece.offsets[3] +
                 geometry_.along(3).offset(start.z, start.y, start.x);

    for (std::size_t i = 0; i < rounds_.size(); ++i) {
      const Executor::Stage stage(executor, static_cast<double>(i), static_cast<double>(rounds_.size()));
      const Round& round = rounds_[i];
      const bool sparse = round.sparse_keys > 0;
      const Numbering numbering = sparse ? work.sparse.emptied(executor) : Numbering{};
      Slide slide{
          outputs,
          work.labels.get(),
          strides_of(padded),
          sparse ? NumberPass::no_slot : static_cast<std::uint32_t>(round.labels),
          {round.action, terms_.get(), out, geometry_.along(3), work.kept.get(), strides_of(outputs)}};
      // A marginal reads the other input only to learn which points do not count.
      const bool of_second = round.marginal == Marginal::second;
      const BinnedInput &own = of_second ? problem_.second : problem_.first,
                        &other = of_second ? problem_.first : problem_.second;
      const bool reads_other = round.marginal == Marginal::both || !other.counts_all;
      const LabelPass pass{source(own.view, of_second ? 1 : 0),
                           reads_other ? source(other.view, of_second ? 0 : 1) : Source(),
                           source(problem_.mask, 2),
                           own.coder,
                           reads_other ? other.coder : Coder(),
                           round.marginal == Marginal::both,
                           problem_.border,
                           geometry_.extents(),
                           {start.z - before.z, start.y - before.y, start.x - before.x},
                           strides_of(padded),
                           work.labels.get(),
                           slide.missing,
                           numbering};
      bool done = false;
      on_device(
          executor,
          [&](auto& e) {
            done = by_boxes_ || (!sparse && boxes_pay(e.instruction_set(), outputs, slide.missing));
            if (done) slide_by_boxes(e.instruction_set(), geometry_.stencil, slide, pass);
          },
          [&](auto& e) { done = !sparse && label_and_slide_on_gpu(e, geometry_.stencil, slide, pass); });
      if (done) continue;
      {
        const Executor::Stage preparing(executor);
        write_labels(executor, padded, pass);
        if (sparse) {
          // A graph cannot read the count of labels back, so it takes the most that there can be.
          slide.missing =
              executor.capturing() ? static_cast<std::uint32_t>(padded.size() * round.sparse_keys) : 0;
          map(executor, {1, 1, padded.size()}, NumberPass{work.labels.get(), numbering, slide.missing});
          if (!executor.capturing()) slide.missing = executor.download(numbering.count);
        }
      }
      on_device(
          executor,
          [&](auto& e) {
            const Stencil& stencil = geometry_.stencil;
            const bool by_runs = cycles_by_runs(e.instruction_set(), stencil, outputs, slide.missing) <
                                 cycles_by_changes(stencil, outputs);
            by_runs ? slide_by_runs(e.instruction_set(), stencil, slide) : slide_by_changes(stencil, slide);
          },
          [&](auto& e) {
            slide_on_gpu(e, geometry_.stencil, slide, std::max(budget_ - bytes_for(piece_), least_budget_));
          });
    }
  }

 private:
  Index bytes_for(const Box& piece) const {
    return geometry_.stencil.padded(piece).size() * (4 + sparse_keys_ * Numbering::bytes_per_key) +
           (rounds_.size() > 1 ? 8 * piece.size() : 0);
  }

  /// Halves the piece along the axis where that adds the least halo until `fits`, or until it cannot be
  /// halved. `bias` says how much longer each axis should stay.
  template <class Fits>
  void shrink_piece(const Box& bias, const Box& least, const Fits& fits) {
    while (!fits()) {
      Index Box::*longest = nullptr;
      double most = 0;
      for (Index Box::*axis : {&Box::z, &Box::y, &Box::x}) {
        const double windows = static_cast<double>(piece_.*axis) /
                               static_cast<double>(geometry_.stencil.widths.*axis * bias.*axis);
        if (piece_.*axis > least.*axis && windows > most) {
          most = windows;
          longest = axis;
        }
      }
      if (longest == nullptr) return;
      const Index half = ceil_div(piece_.*longest, 2);
      piece_.*longest = half > 64 ? round_up(half, 16) : half > 4 ? round_up(half, 4) : half;
    }
  }

  /// CPU cycles per window to label the piece and its halo, and then slide by runs or by changes.
  double cycles_by_labels(InstructionSet set, const Box& outputs, Index labels) const {
    const Stencil& stencil = geometry_.stencil;
    return 3 * static_cast<double>(stencil.padded(outputs).size()) / static_cast<double>(outputs.size()) +
           min(cycles_by_runs(set, stencil, outputs, labels), cycles_by_changes(stencil, outputs));
  }

  bool boxes_pay(InstructionSet set, const Box& outputs, Index labels) const {
    const Box image = geometry_.extents();
    return cycles_by_boxes(set, geometry_.stencil, outputs, image, labels) <
               cycles_by_labels(set, outputs, labels) &&
           bytes_by_boxes(geometry_.stencil, outputs, image, labels) <= thread_bytes;
  }

  /// Running sums are quickest on pieces wider than the window. Finds their best piece, and takes it if that
  /// beats the other kernels on the current one.
  void choose_piece_for_boxes(const Executor& executor) {
    const Stencil& stencil = geometry_.stencil;
    const Box image = geometry_.extents();
    const InstructionSet set = executor.instruction_set();
    const auto labels = static_cast<Index>(rounds_.back().labels);
    if (sparse_keys_ > 0 || cycles_by_boxes(set, stencil, image, image, labels) == infinity) return;
    const Index threads = executor.threads(), boxes = count_positions(geometry_.batch);
    const auto in_all = [&](const Box& piece, double cycles) {
      const Index pieces = boxes * geometry_.grid_of(piece).size();
      // Small pieces even out the threads.
      const double turns = static_cast<double>(ceil_div(pieces, threads)) + (threads > 1 ? 0.3 : 0);
      return turns * static_cast<double>(piece.size()) * cycles;
    };
    const Index most_bytes = max(thread_bytes + 8 * Index{stencil.points}, 4 * problem_.out.size() / threads);
    double least = in_all(piece_, cycles_by_labels(set, piece_, labels));
    const auto halved = [](Index length) { return length == 1 ? 0 : ceil_div(length, 2); };
    for (Index z = image.z; z > 0; z = halved(z)) {
      for (Index y = image.y; y > 0; y = halved(y)) {
        for (Index x = image.x; x > 0 && z * y * x >= min<Index>(image.size(), 2048); x = halved(x)) {
          const Box piece{z, y, x};
          const double cycles = cycles_by_boxes(set, stencil, piece, image, labels);
          const Index bytes =
              bytes_by_boxes(stencil, piece, image, labels) + (rounds_.size() > 1 ? 8 * piece.size() : 0);
          // A thread looks for Ctrl-C between pieces.
          const bool is_brief = cycles * static_cast<double>(piece.size() * std::ssize(rounds_)) <
                                max(4e8, 200.0 * stencil.points);
          if (bytes > most_bytes || !is_brief || in_all(piece, cycles) >= least) continue;
          least = in_all(piece, cycles);
          piece_ = piece;
          by_boxes_ = true;
        }
      }
    }
  }

  void choose_piece(Executor& executor) {
    const Stencil& stencil = geometry_.stencil;
    const Box image = geometry_.extents();
    const Index point_bytes =
        size_of(problem_.first.view.dtype) +
        (problem_.second.view.data != nullptr ? size_of(problem_.second.view.dtype) : 0);
    // With copies of the inputs and the output on the GPU, that is under three times their bytes.
    budget_ = std::clamp<Index>(problem_.out.size() * (2 * point_bytes + 7), least_budget_, Index{1} << 31);
    piece_ = image;
    if (executor.on_gpu()) {
      least_budget_ = min(least_budget_, executor.gpu().properties().memory_bytes / 8);
      budget_ = min(budget_, executor.gpu().properties().memory_bytes / 4);
      // Renumbered labels index the histograms of `slide_by_blocks`, so a small piece keeps those small.
      const Index most_points = sparse_keys_ > 0 ? Index{1} << 22 : Index{1} << 30;
      shrink_piece({1, 1, 2}, stencil.widths, [&] {
        return bytes_for(piece_) <= budget_ && stencil.padded(piece_).size() <= most_points;
      });
    } else {
      // Small enough for the L2 cache, and for every thread to have several.
      const Index most_points = std::clamp<Index>(problem_.out.size() / (8 * executor.threads() - 7), 1 << 12,
                                                  sparse_keys_ > 0 ? 1 << 15 : 1 << 17);
      shrink_piece({8, 1, 4}, {8 * stencil.widths.z, 1, 31}, [&] { return piece_.size() <= most_points; });
      // A thread looks for Ctrl-C between pieces.
      const auto updates = [&] {
        return piece_.y * piece_.x * (piece_.z * std::ssize(stencil.runs) + stencil.points);
      };
      shrink_piece({16, 1, 2}, {stencil.widths.z, 1, 4},
                   [&] { return updates() * std::ssize(rounds_) <= 50'000'000; });
      choose_piece_for_boxes(executor);
    }
    grid_ = geometry_.grid_of(piece_);
  }

  const Problem& problem_;
  Geometry geometry_;
  Scratch<Term> terms_;
  std::vector<Round> rounds_;
  int sparse_keys_ = 0;
  Index budget_ = 0, least_budget_ = 32 << 20;
  Box piece_, grid_;
  bool by_boxes_ = false;  ///< Whether every round uses the CPU's running sums.
};

}  // namespace

void compute_map(Executor& executor, const Problem& problem) {
  const Mapper mapper(executor, problem);
  if (!executor.on_gpu()) {
    return parallel_for(executor, mapper.pieces(), 1, [&](Index piece, Index /*end*/) {
      Executor alone = executor.single_threaded();
      mapper.compute_piece(alone, mapper.workspace(alone), piece);
    });
  }
  const Mapper::Workspace workspace = mapper.workspace(executor);
  for (Index piece = 0; piece < mapper.pieces(); ++piece) {
    const Executor::Stage stage(executor, static_cast<double>(piece), static_cast<double>(mapper.pieces()));
    mapper.compute_piece(executor, workspace, piece);
    executor.report(1);
  }
}

}  // namespace twinkern::jobs::entropy

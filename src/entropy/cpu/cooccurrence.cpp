/// Slides the matrix of each direction through those windows of a piece that hold a point.
#include <algorithm>
#include <array>

#include "entropy/cpu/byte_sums.hpp"
#include "entropy/texture/piece.hpp"

namespace twinkern::jobs::entropy {
namespace {

/// The features are found for so many windows at a time.
constexpr int batch = 32;
constexpr int totals_per_window = sizeof(Totals) / sizeof(double);
/// A window has a sum for each feature, and then the number of directions that have had a pair.
constexpr int sums_per_window = glcm_features + 1;

/// Windows from `z` on, in the column at `y` and `x`.
struct Segment {
  Index z, y, x, length;
};

/// The windows whose bounding boxes hold a point that counts.
std::vector<Segment> occupied_segments(const GlcmPiece& piece, Index depth) {
  const auto counts = [&](std::uint32_t label) { return static_cast<int>(label) != piece.tables.levels; };
  std::vector<Segment> segments;
  if (std::none_of(piece.labels, piece.labels + depth * piece.strides.z, counts)) return segments;
  const Box widths = piece.widths, outputs = piece.outputs;
  const auto face_counts = [&](Index z, Index y, Index x) {
    for (Index row = y; row < y + widths.y; ++row) {
      const std::uint32_t* first = piece.labels + piece.strides.offset(z, row, x);
      if (std::any_of(first, first + widths.x, counts)) return true;
    }
    return false;
  };
  for (Index column = 0; column < outputs.y * outputs.x; ++column) {
    const Index y = column / outputs.x, x = column % outputs.x;
    const std::size_t earlier = segments.size();
    for (Index z = 0; z < depth; ++z) {
      if (!face_counts(z, y, x)) continue;
      const Index first = max<Index>(z + 1 - widths.z, 0);
      if (segments.size() == earlier || segments.back().z + segments.back().length < first)
        segments.push_back({first, y, x, 0});
      segments.back().length = min(z + 1, outputs.z) - segments.back().z;
    }
  }
  return segments;
}

struct Histograms {
  std::uint32_t* of[4];

  template <int Sign>
  TWINKERN_SHARED Index change(Counted counted, Index bin) const {
    std::uint32_t& count = of[static_cast<int>(counted)][bin];
    return Sign > 0 ? count++ : --count;
  }
  TWINKERN_SHARED Index get(Counted counted, Index bin) const { return of[static_cast<int>(counted)][bin]; }
};

class Cooccurrence {
 public:
  Cooccurrence(InstructionSet set, const GlcmPiece& piece, Index depth)
      : set_(set), piece_(piece), pairs_(depth * piece.strides.z) {
    for (int i = piece.tables.needs_joint ? 0 : 1; i < 4; ++i) {
      histograms_[i].resize(bins_of(static_cast<Counted>(i), piece.tables.levels));
      counts_.of[i] = histograms_[i].data();
    }
  }

  void take_pairs(const Direction& direction) {
    const Box step = direction.step;
    const Index size = std::ssize(pairs_), offset = piece_.strides.offset(step.z, step.y, step.x);
    const std::uint32_t *labels = piece_.labels, levels = piece_.tables.levels;
    NarrowPair* pairs = pairs_.data();
    for (Index at = max<Index>(0, -offset), end = min(size, size - offset); at < end; ++at)
      pairs[at] = NarrowPair::of(labels[at], labels[at + offset], levels);
    moves_ = moves_of(direction.runs, piece_.strides);
    window_pairs_ = direction.pairs();
    // ByteSums sums every bin for each window, which pays only with more than ten runs.
    const GlcmTables& tables = piece_.tables;
    by_bytes_ = set_ != InstructionSet::portable && tables.needs_all() &&
                tables.levels <= ByteSums::most_levels && window_pairs_ <= ByteSums::most_pairs &&
                moves_.size() > 10;
    if (by_bytes_ && rows_.empty()) {
      rows_ = ByteSums::rows_for(tables);
      triangle_ = ByteSums::empty_triangle(tables);
    }
  }

  /// Adds this direction's features to `out`, where each feature has a row of `windows` sums.
  void slide(const Segment& segment, double* out, Index windows) {
    if (by_bytes_) return slide_with<ByteSums>(segment, out, windows, rows_.data(), triangle_.data());
    if (piece_.tables.needs_all())
      return slide_with<MatrixSums<Histograms, true>>(segment, out, windows, counts_);
    slide_with<MatrixSums<Histograms, false>>(segment, out, windows, counts_);
  }

 private:
  using NarrowPair = Pair<std::uint16_t>;

  template <class Sums, class... Memory>
  void slide_with(const Segment& segment, double* out, Index windows, const Memory&... memory) {
    cpu::with_instruction_set(set_, [&]() TWINKERN_INLINED {
      const NarrowPair* corner = pairs_.data() + piece_.strides.offset(segment.z, segment.y, segment.x);
      const std::span<const Move> moves = moves_;
      const Index step = piece_.strides.z;
      Sums sums(piece_.tables, memory...);
      for (const Move move : moves) {
        for (Index at = move.leave; at < move.enter; at += step) sums.template count<1>(corner[at]);
      }
      for (Index z = 0;; corner += step) {
        const auto totals = bit_cast<std::array<double, totals_per_window>>(sums.totals(window_pairs_));
        TWINKERN_UNROLL
        for (int i = 0; i < totals_per_window; ++i) totals_[i][z % batch] = totals[i];
        if (const Index held = z % batch + 1; ++z == segment.length || held == batch)
          add_features(out + z - held, held, windows);
        if (z == segment.length) break;
        for (const Move move : moves) {
          sums.template count<-1>(corner[move.leave]);
          sums.template count<1>(corner[move.enter]);
        }
      }
      for (const Move move : moves) {
        for (Index at = move.leave; at < move.enter; at += step) sums.template count<-1>(corner[at]);
      }
    });
  }

  void add_features(double* out, Index count, Index windows) const {
    with_flag(piece_.tables.needs_marginal, [&](auto correlations) {
      cpu::with_instruction_set(
          set_, [&]() TWINKERN_INLINED { add_features_of<correlations>(totals_, count, out, windows); });
    });
  }

  template <bool Correlations>
  static TWINKERN_SHARED void add_features_of(const double (&of)[totals_per_window][batch], Index count,
                                              double* out, Index windows) {
    TWINKERN_SIMD
    for (Index i = 0; i < count; ++i) {
      const Totals totals{of[0][i], of[1][i], of[2][i], of[3][i], of[4][i], of[5][i],
                          of[6][i], of[7][i], of[8][i], of[9][i], of[10][i]};
      totals.add_features<Correlations>([&](GlcmFeature feature, double value) TWINKERN_INLINED {
        out[static_cast<int>(feature) * windows + i] += value;
      });
      out[glcm_features * windows + i] += min(totals.pairs, 1.0);
    }
  }

  InstructionSet set_;
  double totals_[totals_per_window][batch] = {};
  const GlcmPiece& piece_;
  std::vector<std::uint32_t> histograms_[4];
  Histograms counts_{};
  bool by_bytes_ = false;
  std::vector<ByteSums::Row> rows_;
  std::vector<std::uint32_t> triangle_;
  std::vector<NarrowPair> pairs_;
  std::vector<Move> moves_;
  Index window_pairs_ = 0;
};

}  // namespace

void glcm_on_cpu(InstructionSet set, const GlcmPiece& piece, std::span<const Direction> directions,
                 std::span<const GlcmFeature> features) {
  const Box outputs = piece.outputs, by_column{1, outputs.x * outputs.z, outputs.z};
  const Index depth = outputs.z + piece.widths.z - 1;
  const std::vector<Segment> segments = occupied_segments(piece, depth);
  // Odd multiples of a cache line apart, the rows do not evict each other.
  const Index windows = round_up(outputs.size(), 16) + 8;
  std::vector<double> sums(segments.empty() ? 0 : sums_per_window * windows);
  if (!segments.empty()) {
    Cooccurrence matrix(set, piece, depth);
    for (const Direction& direction : directions) {
      matrix.take_pairs(direction);
      for (const Segment& each : segments)
        matrix.slide(each, &sums[by_column.offset(each.z, each.y, each.x)], windows);
    }
  }

  cpu::for_each_line(outputs, 0, outputs.size(), [&](Index z, Index y, Index first, Index last) {
    for (Index i = 0; i < std::ssize(features); ++i) {
      float* line = piece.out + i * piece.feature_stride + piece.out_strides.offset(z, y, 0);
      for (Index x = first; x < last; ++x) {
        const Index at = by_column.offset(z, y, x);
        line[x * piece.out_strides.x] = sums.empty()
                                            ? 0
                                            : mean_feature(sums[static_cast<int>(features[i]) * windows + at],
                                                           sums[glcm_features * windows + at]);
      }
    }
  });
}

}  // namespace twinkern::jobs::entropy

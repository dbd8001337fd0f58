/// Each thread slides the matrix of one direction after another along a short stretch of a column.
///
/// Its histograms are counts of 8 or 16 bits, packed in words that all lie in its own bank of shared memory.
/// A triangle too large for that is in the card's memory. Updates are atomic only so that they need not wait
/// for each other. The features are summed over the directions in working memory, in the CPU's order.
#include "entropy/gpu/kernels.cuh"
#include "entropy/texture/piece.hpp"

namespace twinkern::jobs::entropy {
namespace {

using namespace gpu;

constexpr int most_threads = 512;
constexpr int most_directions = 13;
constexpr int longest_stretch = 32;
/// A pair that enters or leaves costs a thread up to `pair_cycles` (H200, 5^3 to 15^3). A stretch should take
/// at most `most_task_cycles`, about 20 ms.
constexpr double pair_cycles = 750, most_task_cycles = 4e7;

/// Where a thread's histograms lie.
struct Layout {
  int bits;            ///< Of a count.
  int first_words[4];  ///< Of each histogram.
  int shared_words, spilled_words;
  int threads;  ///< Of a block.
};

struct Plan {
  Layout layout;
  struct {
    int first_move, end_move, pairs;
    int partner;  ///< The offset of a pair's second label.
  } directions[most_directions];
  int direction_count;
  const Move* moves;
  const GlcmFeature* features;
  int feature_count;
  int places[glcm_features];  ///< Of the features' sums, or -1. The count of directions is at 0.
  int sums_per_window;
  int stretch;
  Index first_task, end_task, slots;
  double* sums;       ///< By window of the stretch, place and slot.
  unsigned* spilled;  ///< Triangles by slot, all zero before and after.
};

template <int Bits, bool Spills>
struct Counts {
  static constexpr unsigned per_word = 32 / Bits;

  const Layout& layout;
  unsigned* spilled;

  __device__ __forceinline__ unsigned* word(Counted counted, unsigned bin) const {
    if (Spills && counted == Counted::joint) return spilled + bin / per_word;
    unsigned* first = shared_memory<unsigned>() + layout.first_words[static_cast<int>(counted)] + threadIdx.x;
    return first + bin / per_word * layout.threads;
  }

  static __device__ __forceinline__ unsigned field(unsigned word, unsigned bin) {
    return __funnelshift_r(word, word, bin * Bits) & ((1U << Bits) - 1);
  }

  template <int Sign>
  __device__ __forceinline__ int change(Counted counted, unsigned bin) const {
    const unsigned before =
        atomicAdd(word(counted, bin), __funnelshift_l(0, static_cast<unsigned>(Sign), bin * Bits));
    return static_cast<int>(field(before, bin)) - (Sign > 0 ? 0 : 1);
  }

  __device__ __forceinline__ int get(Counted counted, unsigned bin) const {
    return static_cast<int>(field(*word(counted, bin), bin));
  }
};

/// Windows of a stretch, from `first` up to `end`.
struct Span {
  int first, end;
};

/// Covers the windows whose bounding boxes hold a point that counts.
__device__ __forceinline__ Span occupied(const GlcmPiece& piece, const std::uint32_t* corner, int length) {
  const auto holds_point = [&](int z) {
    std::uint32_t least = piece.tables.levels;
    for (int y = 0; y < piece.widths.y; ++y) {
      const std::uint32_t* line = corner + piece.strides.offset(z, y, 0);
      for (int x = 0; x < piece.widths.x; ++x) least = min(least, __ldg(line + x));
    }
    return static_cast<int>(least) != piece.tables.levels;
  };
  const int halo = static_cast<int>(piece.widths.z) - 1;
  int first = 0, end = length + halo;
  while (first < end && !holds_point(first)) ++first;
  if (first == end) return {};
  while (!holds_point(end - 1)) --end;
  return {max(first - halo, 0), min(end, length)};
}

template <int Bits, bool Spills, bool NeedsAll>
__device__ __forceinline__ void slide(const GlcmPiece& piece, const Plan& plan, int direction,
                                      const std::uint32_t* corner, int length, Index slot, double* sums) {
  const Counts<Bits, Spills> counts{plan.layout, plan.spilled + slot * plan.layout.spilled_words};
  MatrixSums<Counts<Bits, Spills>, NeedsAll> matrix(piece.tables, counts);
  const auto own = plan.directions[direction];
  const int first_move = own.first_move, end_move = own.end_move, pairs = own.pairs, partner = own.partner;
  const auto plane = static_cast<int>(piece.strides.z);
  const auto pair_at = [&](int at) {
    return Pair<unsigned>::of(__ldg(corner + at), __ldg(corner + at + partner), piece.tables.levels);
  };
  const auto for_each_pair = [&](const auto& visit) {
    for (int m = first_move; m < end_move; ++m) {
      const Move move = plan.moves[m];
#pragma unroll 2
      for (int at = move.leave; at < move.enter; at += plane) visit(pair_at(at));
    }
  };

  for (int i = 0; i < plan.layout.shared_words; ++i)
    shared_memory<unsigned>()[i * plan.layout.threads + threadIdx.x] = 0;
  for_each_pair([&](const auto& pair) { matrix.template count<1>(pair); });
  for (;; corner += plane, sums += plan.sums_per_window * plan.slots) {
    // Only this thread adds to its sums, in order. An atomic addition need not be waited for.
    const auto add = [&](GlcmFeature feature, double value) {
      const int place = plan.places[static_cast<int>(feature)];
      if (place >= 0) atomicAdd(sums + place * plan.slots, value);
    };
    if (const Totals totals = matrix.totals(pairs); totals.pairs > 0) {
      NeedsAll || piece.tables.needs_marginal ? totals.add_features<true>(add)
                                              : totals.add_features<false>(add);
      atomicAdd(sums, 1.0);
    }
    if (--length == 0) break;
    // Each move's labels are loaded while the move before is counted.
    const auto labels_of = [&](int m) {
      const Move move = plan.moves[min(m, end_move - 1)];
      return uint4{__ldg(corner + move.leave), __ldg(corner + move.leave + partner),
                   __ldg(corner + move.enter), __ldg(corner + move.enter + partner)};
    };
    uint4 next = labels_of(first_move);
#pragma unroll 2
    for (int m = first_move; m < end_move; ++m) {
      const uint4 labels = std::exchange(next, labels_of(m + 1));
      matrix.template count<-1>(Pair<unsigned>::of(labels.x, labels.y, piece.tables.levels));
      matrix.template count<1>(Pair<unsigned>::of(labels.z, labels.w, piece.tables.levels));
    }
  }
  if (Spills) for_each_pair([&](const auto& pair) { *counts.word(Counted::joint, pair.joint) = 0; });
}

template <int Bits, bool Spills, bool NeedsAll>
__global__ void __launch_bounds__(most_threads, 1)
    cooccurrence_kernel(Index first_block, const __grid_constant__ GlcmPiece piece,
                        const __grid_constant__ Plan plan) {
  const Index slot = (first_block + blockIdx.x) * plan.layout.threads + thread_index();
  double* sums = plan.sums + slot;
  const Index window_stride = plan.sums_per_window * plan.slots;
  for (Index task = plan.first_task + slot; task < plan.end_task; task += plan.slots) {
    const auto [line, x] = divide(task, piece.outputs.x);
    const auto [part, y] = divide(line, piece.outputs.y);
    const Index z = part * plan.stretch;
    const auto length = static_cast<int>(min<Index>(plan.stretch, piece.outputs.z - z));
    const std::uint32_t* corner = piece.labels + piece.strides.offset(z, y, x);
    const auto [first, end] = occupied(piece, corner, length);
    for (int i = first * plan.sums_per_window; i < end * plan.sums_per_window; ++i) sums[i * plan.slots] = 0;
#pragma unroll 1
    for (int direction = 0; first < end && direction < plan.direction_count; ++direction) {
      slide<Bits, Spills, NeedsAll>(piece, plan, direction, corner + first * piece.strides.z, end - first,
                                    slot, sums + first * window_stride);
    }
    for (int f = 0; f < plan.feature_count; ++f) {
      float* out = piece.out + f * piece.feature_stride + piece.out_strides.offset(z, y, x);
      const Index place = plan.places[static_cast<int>(plan.features[f])] * plan.slots;
#pragma unroll 4
      for (int i = 0; i < length; ++i) {
        const double* found = sums + i * window_stride;
        out[i * piece.out_strides.z] =
            i >= first && i < end ? mean_feature(__ldcg(found + place), __ldcg(found)) : 0;
      }
    }
  }
}

Layout layout_for(const DeviceProperties& device, const GlcmTables& tables,
                  std::span<const Direction> directions, bool spills) {
  int pairs = 0;
  for (const Direction& direction : directions) pairs = max(pairs, direction.pairs());
  Layout layout{.bits = (tables.needs_marginal ? 2 : 1) * pairs < 256 ? 8 : 16};
  const bool needed[] = {tables.needs_joint, tables.needs_marginal, tables.needs_sums, true};
  for (int i = 0; i < 4; ++i) {
    const auto counted = static_cast<Counted>(i);
    layout.first_words[i] = layout.shared_words;
    int& words = spills && counted == Counted::joint ? layout.spilled_words : layout.shared_words;
    if (needed[i]) words += static_cast<int>(ceil_div(bins_of(counted, tables.levels), 32 / layout.bits));
  }
  layout.threads = min(device.shared_bytes / (4 * layout.shared_words) / warp_size * warp_size, most_threads);
  for (int& first : layout.first_words) first *= layout.threads;
  return layout;
}

Layout layout_for(const DeviceProperties& device, const GlcmTables& tables,
                  std::span<const Direction> directions) {
  const Layout whole = layout_for(device, tables, directions, false);
  // Three warps with their triangles in shared memory beat sixteen without by 1.2 times (H100, 64 levels).
  return whole.threads >= 2 * warp_size ? whole : layout_for(device, tables, directions, true);
}

/// For all directions: the pairs of a first window, and those that a step changes.
std::pair<double, double> pairs_counted(std::span<const Direction> directions) {
  double first = 0, stepped = 0;
  for (const Direction& direction : directions) {
    first += direction.pairs();
    stepped += 2.0 * static_cast<double>(direction.runs.size()) + 8;
  }
  return {first, stepped};
}

auto kernel_for(const Layout& layout, bool needs_all) {
  return with_flag(layout.bits == 8, [&](auto narrow) {
    constexpr int bits = narrow ? 8 : 16;
    if (layout.spilled_words > 0) return cooccurrence_kernel<bits, true, false>;
    return needs_all ? cooccurrence_kernel<bits, false, true> : cooccurrence_kernel<bits, false, false>;
  });
}

}  // namespace

bool gpu_takes_glcm(Executor& executor, const GlcmTables& tables, std::span<const Direction> directions,
                    Index spare_bytes) {
  const Layout layout = layout_for(executor.gpu().properties(), tables, directions);
  // With fewer threads, or where filling a window leaves no time to slide it, 16 cores are as fast.
  constexpr Index least_slots = 4096;
  return layout.threads > 0 && 4 * least_slots * layout.spilled_words <= spare_bytes &&
         pairs_counted(directions).first * pair_cycles <= most_task_cycles / 2;
}

void glcm_on_gpu(Executor& executor, const GlcmPiece& piece, std::span<const Direction> directions,
                 std::span<const GlcmFeature> features, Index spare_bytes) {
  const DeviceProperties& device = executor.gpu().properties();
  Plan plan{.layout = layout_for(device, piece.tables, directions),
            .feature_count = static_cast<int>(features.size()),
            .sums_per_window = 1};
  std::vector<Move> moves;
  for (const Direction& direction : directions) {
    const auto first = static_cast<int>(moves.size());
    for (const Move move : moves_of(direction.runs, piece.strides)) moves.push_back(move);
    const Box step = direction.step;
    plan.directions[plan.direction_count++] = {
        first, static_cast<int>(moves.size()), direction.pairs(),
        static_cast<int>(piece.strides.offset(step.z, step.y, step.x))};
  }
  for (int feature = 0; feature < glcm_features; ++feature) {
    const bool wanted = std::ranges::count(features, static_cast<GlcmFeature>(feature)) > 0;
    plan.places[feature] = wanted ? plan.sums_per_window++ : -1;
  }

  Layout& layout = plan.layout;
  const Index most_slots =
      min(Index{device.multiprocessors} * layout.threads, spare_bytes / max(4 * layout.spilled_words, 1));
  const auto [first_pairs, step_pairs] = pairs_counted(directions);
  const double start_steps = 1 + first_pairs / max(step_pairs, 1.0);
  const double step_cycles = pair_cycles * (step_pairs + 8);
  const Index columns = piece.outputs.y * piece.outputs.x;
  const Index longest =
      std::clamp<Index>(spare_bytes / (8 * most_slots * plan.sums_per_window), 1, Index{longest_stretch});
  plan.stretch = static_cast<int>(best_stretch(
      piece.outputs.z, columns, most_slots, start_steps,
      std::clamp<Index>(static_cast<Index>(most_task_cycles / step_cycles - start_steps), 1, longest)));
  const Index tasks = columns * ceil_div(piece.outputs.z, plan.stretch);
  // Few threads are spread over all the multiprocessors.
  const auto threads =
      static_cast<int>(round_up(ceil_div(min(tasks, most_slots), device.multiprocessors), warp_size));
  for (int& first : layout.first_words) first = first / layout.threads * threads;
  layout.threads = threads;
  const Index blocks = min(ceil_div(tasks, threads), most_slots / threads);
  plan.slots = blocks * threads;

  const auto device_moves = executor.upload(moves);
  const auto device_features = executor.upload(std::vector(features.begin(), features.end()));
  const auto sums = executor.scratch<double>(plan.slots * plan.stretch * plan.sums_per_window);
  const auto spilled = executor.scratch<unsigned>(plan.slots * layout.spilled_words);
  executor.fill_bytes(spilled.get(), plan.slots * layout.spilled_words, 0);
  plan.moves = device_moves.get();
  plan.features = device_features.get();
  plan.sums = sums.get();
  plan.spilled = spilled.get();

  const double task_cycles = (plan.stretch + start_steps) * step_cycles;
  const double launch_cycles = device.launch_seconds * device.cycles_per_second / device.multiprocessors;
  const auto rounds = static_cast<Index>(std::clamp(launch_cycles / task_cycles, 1.0, 1e6));
  const Index batch = rounds * plan.slots;
  for (; plan.first_task < tasks; plan.first_task = plan.end_task) {
    const Executor::Stage stage(executor, static_cast<double>(plan.first_task) / static_cast<double>(batch),
                                static_cast<double>(ceil_div(tasks, batch)));
    plan.end_task = min(plan.first_task + batch, tasks);
    const auto turns = static_cast<double>(ceil_div(plan.end_task - plan.first_task, plan.slots));
    const double idle = static_cast<double>(device.multiprocessors) / static_cast<double>(blocks);
    launch(executor.gpu(), kernel_for(layout, piece.tables.needs_all()),
           {blocks, threads, {0, turns * task_cycles * idle}, 4 * layout.shared_words * threads}, piece,
           plan);
  }
}

}  // namespace twinkern::jobs::entropy

/// Any number of labels: a block renumbers a tile of them (tile_labels.cuh), and then each warp slides two
/// neighbouring windows through it, its lanes sharing out the runs.
///
/// The two windows have most of their points in common, so their counts share a word and one atomic addition
/// serves both. It returns the old counts, which index the table of steps. Whatever order the lanes'
/// additions land in, those steps add up to the same change.
#include <bit>

#include "entropy/gpu/tile_labels.cuh"

namespace twinkern::jobs::entropy {
namespace {

using namespace gpu;

constexpr int most_rounds = 16;
/// The steps of more would take too much of shared memory.
constexpr int most_count = 0x3fff;

constexpr int threads_for(int rounds) { return rounds <= 6 ? 1024 : 512; }

/// A run of one window or of both, as byte offsets in the tile.
struct PairMove {
  int leave, enter;
  unsigned increment;  ///< A 1 in the 16-bit count of each window that has the run.
  /// Their dot product with the two counts is the offset of a window's step, or 0 if it has not the run. The
  /// lower two bytes are for the first window.
  unsigned weights;
};

struct Plan {
  TileShape shape;
  int z, y, x;  ///< Outputs of a tile; x is even.
  int stretch;  ///< Of z, for a warp at a time.
  int pool_words, step_count, points, depth;
  Box tiles;
  const PairMove* moves;  ///< 32 per round; idle lanes have a run of no length.
  const int* steps;

  /// Shared memory holds the steps, the totals, the tile, and a pool for the hash table and then the
  /// histograms.
  TWINKERN_SHARED int tile_word() const { return step_count + 2; }
  TWINKERN_SHARED int pool_word() const { return (tile_word() + (shape.points() + 1) / 2 + 3) & -4; }
};

/// `address` is within shared memory.
template <class T>
__device__ __forceinline__ T& shared_at(unsigned address) {
  return *static_cast<T*>(__cvta_shared_to_generic(address));
}

/// One lane's share of the two histograms' changes in a step.
template <int Rounds>
struct PairUpdate {
  /// `leaving` and `entering` are renumbered labels, and `steps` and `counts` are addresses. A lane with nothing to count
  /// adds 0 to its `spare` bin, which costs less than branching around the atomic.
  template <bool Leaves>
  __device__ __forceinline__ void apply(unsigned steps, unsigned counts, unsigned spare, const unsigned (&leaving)[Rounds],
                                        const unsigned (&entering)[Rounds], const PairMove (&moves)[Rounds],
                                        bool any_missing) {
    const auto add = [&](bool changes, unsigned label, unsigned increment) {
      const bool counted = changes && label < lone_label;
      return atomicAdd(&shared_at<unsigned>(counts + (counted ? label : spare)), counted ? increment : 0);
    };
    unsigned before_entering[Rounds];
    unsigned before_leaving[Rounds];
#pragma unroll
    for (int r = 0; r < Rounds; ++r) {
      const bool changes = !Leaves || entering[r] != leaving[r];
      before_entering[r] = add(changes, entering[r], moves[r].increment);
      if (Leaves) before_leaving[r] = add(changes, leaving[r], 0 - moves[r].increment);
    }
    // steps[c + 1] is what a point adds to a bin of c, and steps[0] = steps[1] = 0 stands in for no change.
    int first = 0;
    int second = 0;
#pragma unroll
    for (int r = 0; r < Rounds; ++r) {
      first += shared_at<int>(__dp2a_lo(before_entering[r], moves[r].weights, steps) + 4);
      second += shared_at<int>(__dp2a_hi(before_entering[r], moves[r].weights, steps) + 4);
      if constexpr (Leaves) {
        first -= shared_at<int>(__dp2a_lo(before_leaving[r], moves[r].weights, steps));
        second -= shared_at<int>(__dp2a_hi(before_leaving[r], moves[r].weights, steps));
      }
    }
    sums[0] += Rounds <= 8 ? sum_warp(first) : sum_warp_wide(first);
    sums[1] += Rounds <= 8 ? sum_warp(second) : sum_warp_wide(second);
    if (!any_missing) return;
    unsigned change = 0;
#pragma unroll
    for (int r = 0; r < Rounds; ++r) {
      if (entering[r] == missing_label) change += moves[r].increment;
      if (Leaves && leaving[r] == missing_label) change -= moves[r].increment;
    }
    missing += static_cast<unsigned>(sum_warp(static_cast<int>(change)));
  }

  Index sums[2] = {};
  unsigned missing = 0;  ///< Counted as a bin is.
};

template <int Rounds>
__global__ void __launch_bounds__(threads_for(Rounds), 1)
    by_warps_kernel(Index first_block, Slide slide, Plan plan) {
  int* steps = shared_memory<int>();
  auto* totals = reinterpret_cast<TileTotals*>(steps + plan.step_count);
  auto* tile = reinterpret_cast<std::uint16_t*>(steps + plan.tile_word());
  unsigned* pool = shared_memory<unsigned>() + plan.pool_word();
  for (int i = thread_index(); i < plan.step_count; i += threads_for(Rounds))
    steps[i] = i == 0 ? 0 : plan.steps[i - 1];

  const Index block = first_block + blockIdx.x;
  const Box start{block / plan.tiles.x / plan.tiles.y * plan.z, block / plan.tiles.x % plan.tiles.y * plan.y,
                  block % plan.tiles.x * plan.x};
  const Box left{slide.outputs.z - start.z, slide.outputs.y - start.y, slide.outputs.x - start.x};
  const TileShape& shape = plan.shape;
  TileLoader(slide, slide.labels + slide.strides.offset(start.z, start.y, start.x),
             {left.z + shape.z - plan.z, left.y + shape.y - plan.y, left.x + shape.x - plan.x}, shape, pool)
      .load(tile, totals);

  // A value from a shuffle is known to be the same in all lanes, and addresses made from it cost no
  // instruction.
  const auto uniform = [](unsigned value) { return static_cast<int>(__shfl_sync(whole_warp, value, 0)); };
  const int warp = uniform(warp_index());
  const int bins = (uniform(totals->bins) + warp_size + 3) & -4;
  const bool any_missing = uniform(totals->any_missing) != 0;
  const int warps = min(threads_for(Rounds) / warp_size, plan.pool_words / bins);
  if (warp >= warps) return;
  const auto base = static_cast<unsigned>(__cvta_generic_to_shared(steps));
  const unsigned counts = base + 4 * (plan.pool_word() + warp * bins);
  const unsigned spare = 4 * (bins - warp_size + lane_index());
  const int plane_bytes = 2 * shape.plane();
  const auto label = [](unsigned address) {
    unsigned found = shared_at<std::uint16_t>(address);
    asm("" : "+r"(found));  // Keeps nvcc from comparing labels as 16 bits, which takes more instructions.
    return found;
  };
  PairMove moves[Rounds];
#pragma unroll
  for (int r = 0; r < Rounds; ++r) moves[r] = plan.moves[r * warp_size + lane_index()];

  const int depth = static_cast<int>(min<Index>(left.z, plan.z));
  const int height = static_cast<int>(min<Index>(left.y, plan.y));
  const int pairs = static_cast<int>(min<Index>(left.x + 1, plan.x)) / 2;
  const int tasks = pairs * height * ((depth + plan.stretch - 1) / plan.stretch);
  for (int task = warp; task < tasks; task += warps) {
    const int x = 2 * (task % pairs);
    const int y = task / pairs % height;
    const int first_z = task / pairs / height * plan.stretch;
    const int length = min(plan.stretch, depth - first_z);
    unsigned corner = uniform(base + 4 * plan.tile_word() + first_z * plane_bytes + 2 * (y * shape.x + x));
    for (int i = 4 * lane_index(); i < bins; i += 4 * warp_size) shared_at<uint4>(counts + 4 * i) = {};
    __syncwarp();

    PairUpdate<Rounds> update;
    unsigned leaving[Rounds];
    unsigned entering[Rounds];
#pragma unroll 1
    for (int offset = 0; offset < plan.depth * plane_bytes; offset += plane_bytes) {
#pragma unroll
      for (int r = 0; r < Rounds; ++r) {
        entering[r] =
            moves[r].leave + offset < moves[r].enter ? label(corner + offset + moves[r].leave) : lone_label;
      }
      update.template apply<false>(base, counts, spare, leaving, entering, moves, any_missing);
    }

    // Each lane keeps the result of one step in 32, and they are finished together.
    for (int done = 0; done < length; done += warp_size) {
      PairUpdate<Rounds> kept;
      const int count = min(length - done, warp_size);
#pragma unroll 1
      for (int step = 0; step < count; ++step, corner += plane_bytes) {
        if (step == lane_index()) kept = update;
        if (done + step + 1 == length) break;
#pragma unroll
        for (int r = 0; r < Rounds; ++r) {
          leaving[r] = label(corner + moves[r].leave);
          entering[r] = label(corner + moves[r].enter);
        }
        update.template apply<true>(base, counts, spare, leaving, entering, moves, any_missing);
      }
#pragma unroll 1
      for (int w = 0; w < 2 && x + w < left.x && lane_index() < count; ++w) {
        slide.sink.store(start.z + first_z + done + lane_index(), start.y + y, start.x + x + w,
                         w == 0 ? kept.sums[0] : kept.sums[1],
                         plan.points - static_cast<int>(kept.missing >> 16 * w & 0xffff));
      }
    }
    __syncwarp();
  }
}

bool within_limits(const Stencil& stencil) {
  return stencil.most_count() <= most_count && std::ssize(stencil.runs) <= most_rounds * warp_size;
}

unsigned prime_below(unsigned n) {
  for (;; --n) {
    unsigned divisor = 2;
    while (divisor * divisor <= n && n % divisor != 0) ++divisor;
    if (divisor * divisor > n) return n;
  }
}

/// The tile that fits and takes the fewest cycles by a rough count, if any fits.
std::optional<Plan> plan_tiles(const DeviceProperties& device, const Stencil& stencil, const Box& outputs,
                               std::uint32_t labels, int rounds) {
  const int warps = threads_for(rounds) / warp_size;
  std::optional<Plan> best;
  double least = infinity;
  for (int x = 2; x <= 128 && x / 2 < outputs.x + 1; x *= 2) {
    for (int y = 1; y <= 32 && y / 2 < outputs.y; y *= 2) {
      for (int z = 1; z <= 8192 && z / 2 < outputs.z; z *= 2) {
        const Box padded = stencil.padded({z, y, x});
        if (padded.size() > most_tile_points) break;
        Plan plan{
            {static_cast<int>(padded.z), static_cast<int>(padded.y), static_cast<int>(padded.x)}, z, y, x};
        plan.step_count = stencil.most_count() + 2;
        plan.pool_words = device.shared_bytes / 4 - plan.pool_word();
        const int points = plan.shape.points();
        const auto words_log2 = [](Index flags) {
          return static_cast<int>(std::bit_width<std::uint64_t>((max<Index>(flags, 1024) - 1) / 32));
        };
        plan.shape.flag_words_log2 = words_log2(labels);
        if (plan.shape.flag_words_log2 > 13 || plan.shape.table_words() > plan.pool_words) {
          plan.shape.flag_words_log2 = words_log2(min(2 * points + 8, plan.pool_words));
          const int room = min(plan.pool_words - 2 * plan.shape.flag_words(), 2 * points + 8);
          if (room < points * 5 / 4 + 8) break;
          plan.shape.slots = room;
        }
        if (points / 2 + 2 * warp_size > plan.pool_words) break;
        if (const char* t = getenv("TK_TILE"); t && outputs.size() > 1 && atoi(t) != z * 10000 + y * 100 + x) continue;
        plan.stretch = max(z / max(warps / (y * x / 2), 1), min(z, warp_size));
        plan.tiles = {ceil_div(outputs.z, z), ceil_div(outputs.y, y), ceil_div(outputs.x, x)};

        const double tasks = max(y * x / 2 * (z / plan.stretch), warps / 2);
        const double steps = plan.stretch + 0.5 * static_cast<double>(stencil.widths.z) + 1;
        // Where many labels repeat, few histograms fit, and too few warps are left to keep the multiprocessor
        // busy.
        const double crowding = max(12.0 * min<double>(labels, points / 4.0) / plan.pool_words, 1.0);
        const double tile_cycles = 2000 + (plan.shape.slots > 0 ? 3 : 1.5) * points +
                                   tasks * steps * (15.0 * rounds + 10) * crowding;
        const double cycles =
            tile_cycles * static_cast<double>(ceil_div(plan.tiles.size(), device.multiprocessors));
        if (cycles < least) {
          least = cycles;
          best = plan;
        }
      }
    }
  }
  if (best && best->shape.slots > 0) best->shape.slots = prime_below(best->shape.slots);
  return best;
}

struct Variant {
  int rounds;
  void (*kernel)(Index, Slide, Plan);
};

std::optional<Variant> variant_for(std::size_t runs) {
  const Variant variants[] = {{1, by_warps_kernel<1>},   {2, by_warps_kernel<2>},
                              {3, by_warps_kernel<3>},   {4, by_warps_kernel<4>},
                              {6, by_warps_kernel<6>},   {8, by_warps_kernel<8>},
                              {12, by_warps_kernel<12>}, {most_rounds, by_warps_kernel<most_rounds>}};
  for (const Variant& variant : variants) {
    if (static_cast<int>(runs) <= variant.rounds * warp_size) return variant;
  }
  return {};
}

}  // namespace

bool warps_can_slide(const DeviceProperties& device, const Stencil& stencil) {
  if (!within_limits(stencil)) return false;
  const auto variant = variant_for(shared_runs(stencil.runs, 2).size());
  return variant && plan_tiles(device, stencil, {1, 1, 1}, ~0U, variant->rounds);
}

bool slide_by_warps(Executor& executor, const Stencil& stencil, const Slide& slide) {
  if (!within_limits(stencil)) return false;
  const DeviceProperties& device = executor.gpu().properties();
  const auto runs = shared_runs(stencil.runs, 2);
  const auto variant = variant_for(runs.size());
  auto plan =
      variant ? plan_tiles(device, stencil, slide.outputs, slide.missing, variant->rounds) : std::nullopt;
  if (!plan) return false;

  if (getenv("TK_SAY")) printf("[tile %d %d %d stretch %d] ", plan->z, plan->y, plan->x, plan->stretch), fflush(stdout);
  std::vector<PairMove> moves(variant->rounds * warp_size);
  for (std::size_t i = 0; i < runs.size(); ++i) {
    const auto& [run, windows] = runs[i];
    const unsigned in_first = windows & 1, in_second = windows >> 1;
    const int first = run.z * plan->shape.plane() + run.y * plan->shape.x + run.x;
    moves[i] = {2 * first, 2 * (first + run.length * plan->shape.plane()), in_first | in_second << 16,
 4 * (in_first | in_second << 24)};
  }
  const auto device_moves = executor.upload(moves);
  plan->moves = device_moves.get();
  plan->steps = stencil.steps;
  plan->points = stencil.points;
  plan->depth = static_cast<int>(stencil.widths.z);
  const double steps =
      0.5 * plan->x * plan->y * plan->z * (1 + static_cast<double>(plan->depth) / plan->stretch);
  const BlockCost cost{0, 4.0 * plan->shape.points() + steps * (25.0 * variant->rounds + 20)};
  launch(executor.gpu(), variant->kernel,
         {plan->tiles.size(), threads_for(variant->rounds), cost, device.shared_bytes}, slide, *plan);
  return true;
}

}  // namespace twinkern::jobs::entropy

/// Any number of labels: a block renumbers a tile of them (tile_labels.cuh), and then each warp slides four
/// neighbouring windows through it (warp_windows.cuh). Once a count outgrows 8 bits, or if the tile has few
/// labels, it takes them two at a time.
#include <bit>

#include "entropy/gpu/warp_windows.cuh"

namespace twinkern::jobs::entropy {
namespace {

using namespace gpu;

constexpr int most_rounds = 16;
/// The steps of more would take too much of shared memory.
constexpr int most_count = 0x3fff;
constexpr int windows = 4;
// With up to so many, counting by bins was 1.3 to 2.5 times as fast on smooth volumes (H100, 9^3 to 19^3).
constexpr int few_bins_per_round = 48;

struct Plan {
  TileShape shape;
  int z, y, x;  ///< Outputs of a tile; x is a multiple of the windows.
  int stretch;  ///< Of z, for a warp at a time.
  int pool_words, step_count, points, depth;
  Box tiles;
  const SharedMove *of_two, *of_four;  ///< The latter is null if 8-bit counts are not to be tried.
  const int* steps;

  /// Shared memory holds both tables of steps, the totals, the tile, and a pool for the hash table and then
  /// the histograms.
  TWINKERN_SHARED int tile_word() const { return byte_steps + step_count + 2; }
  TWINKERN_SHARED int pool_word() const { return (tile_word() + (shape.points() + 1) / 2 + 3) & -4; }
};

/// The rounds are those that it takes a warp to go through the runs of two windows and of four.
template <int RoundsOfTwo, int RoundsOfFour, int Threads>
__global__ void __launch_bounds__(Threads, 1) by_warps_kernel(Index first_block, Slide slide, Plan plan) {
  int* steps = shared_memory<int>();
  auto* totals = reinterpret_cast<TileTotals*>(steps + byte_steps + plan.step_count);
  auto* tile = reinterpret_cast<std::uint16_t*>(steps + plan.tile_word());
  unsigned* pool = shared_memory<unsigned>() + plan.pool_word();
  for (int i = thread_index(); i < plan.step_count; i += Threads) {
    const int step = i == 0 ? 0 : plan.steps[i - 1];
    steps[byte_steps + i] = step;
    if (i < byte_steps) steps[i] = i == byte_steps - 1 ? overflow_step : step;
  }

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
  const int bins = uniform(totals->bins);
  const int depth = static_cast<int>(min<Index>(left.z, plan.z));
  const int height = static_cast<int>(min<Index>(left.y, plan.y));
  const int width = static_cast<int>(min<Index>(left.x, plan.x)), groups = (width + windows - 1) / windows;
  const int tasks = groups * height * ((depth + plan.stretch - 1) / plan.stretch);
  using TwoByChanges = ChangeCounter<2, RoundsOfTwo>;
  using TwoByBins = BinCounter<RoundsOfTwo>;
  const int term_words = (2 * plan.points + 5) & -4;
  const int words_by_changes = TwoByChanges::words_for(bins);
  const int words_by_bins = max(TwoByBins::words_for(bins), words_by_changes);
  const bool by_bins = bins <= few_bins_per_round * RoundsOfTwo &&
                       term_words + Threads / warp_size * words_by_bins <= plan.pool_words;
  if (by_bins) {
    for (int i = thread_index(); i <= plan.points; i += Threads)
      reinterpret_cast<Index*>(pool)[i] = slide.sink.terms[i].value;
    __syncthreads();
  }
  const int warps = min(Threads / warp_size, plan.pool_words / words_by_changes);
  if (warp >= warps) return;
  const auto base = static_cast<unsigned>(__cvta_generic_to_shared(steps));
  const WarpSpace space{.byte_steps = base,
                        .steps = base + 4 * byte_steps,
                        .terms = base + 4 * plan.pool_word(),
                        .counts = base + 4 * (plan.pool_word() + (by_bins ? term_words + warp * words_by_bins
                                                                          : warp * words_by_changes)),
                        .bins = bins,
                        .plane_bytes = 2 * shape.plane(),
                        .depth = plan.depth,
                        .any_missing = uniform(totals->any_missing) != 0};

  for (int task = warp; task < tasks; task += warps) {
    const int y = task / groups % height, first_z = task / groups / height * plan.stretch;
    const int end_z = min(first_z + plan.stretch, depth);
    // Returns how far it got.
    const auto slide_from = [&]<class Counter>(std::type_identity<Counter>, int z, int x) {
      const auto store = [&](int step, const auto& found) {
#pragma unroll
        for (int w = 0; w < Counter::windows; ++w) {
          if (x + w < width)
            slide.sink.store(start.z + z + step, start.y + y, start.x + x + w, found.sums[w],
                             plan.points - found.missing_in(w));
        }
      };
      const unsigned corner = base + 4 * plan.tile_word() + z * space.plane_bytes + 2 * (y * shape.x + x);
      return z + slide_warp<Counter>(space, Counter::windows == 2 ? plan.of_two : plan.of_four,
                                     uniform(corner), uniform(end_z - z), store);
    };
    const int first_x = windows * (task % groups);
    int z = first_z;
    if constexpr (RoundsOfFour > 0) {
      if (plan.of_four != nullptr && !by_bins)
        z = slide_from(std::type_identity<ChangeCounter<4, RoundsOfFour>>(), z, first_x);
    }
#pragma unroll 1
    for (int x = first_x; z < end_z && x < min(first_x + windows, width); x += 2)
      by_bins ? slide_from(std::type_identity<TwoByBins>(), z, x)
              : slide_from(std::type_identity<TwoByChanges>(), z, x);
  }
}

struct Variant {
  int rounds, rounds_of_four, threads;
  void (*kernel)(Index, Slide, Plan);
};

template <int RoundsOfTwo, int RoundsOfFour, int Threads>
Variant variant() {
  static_assert(RoundsOfFour <= most_byte_rounds);
  return {RoundsOfTwo, RoundsOfFour, Threads, by_warps_kernel<RoundsOfTwo, RoundsOfFour, Threads>};
}

std::optional<Variant> variant_for(std::size_t runs) {
  for (const Variant& each :
       {variant<1, 1, 1024>(), variant<2, 2, 1024>(), variant<3, 3, 1024>(), variant<4, 4, 1024>(),
        variant<6, 7, 512>(), variant<8, 9, 512>(), variant<12, 12, 512>(), variant<most_rounds, 0, 512>()}) {
    if (static_cast<int>(runs) <= each.rounds * warp_size) return each;
  }
  return {};
}

/// For so many windows, padded to whole rounds.
std::vector<SharedMove> shared_moves(const Stencil& stencil, const TileShape& shape, int sharing,
                                     int rounds) {
  std::vector<SharedMove> moves;
  for (const auto& [run, owners] : shared_runs(stencil.runs, sharing)) {
    const int first = run.z * shape.plane() + run.y * shape.x + run.x;
    SharedMove& move = moves.emplace_back(SharedMove{2 * first, 2 * (first + run.length * shape.plane()), 0});
    for (int w = 0; w < sharing; ++w) move.increment |= (owners >> w & 1) << w * 32 / sharing;
  }
  moves.resize(max<std::size_t>(moves.size(), rounds * warp_size));
  return moves;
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
                               std::uint32_t labels, const Variant& variant) {
  const int warps = variant.threads / warp_size;
  std::optional<Plan> best;
  double least = infinity;
  for (int x = windows; x <= 256 && x / 2 < outputs.x + 2; x *= 2) {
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
        plan.stretch = max(z / max(warps / (y * x / windows), 1), min(z, warp_size));
        plan.tiles = {ceil_div(outputs.z, z), ceil_div(outputs.y, y), ceil_div(outputs.x, x)};

        const double tasks = max(y * x / windows * (z / plan.stretch), warps / 2);
        const double steps = plan.stretch + 0.5 * static_cast<double>(stencil.widths.z) + 1;
        // Where many labels repeat, few histograms fit, and too few warps are left to keep the multiprocessor
        // busy.
        const double crowding = max(6.0 * min<double>(labels, points / 4.0) / plan.pool_words, 1.0);
        const double tile_cycles = 2000 + (plan.shape.slots > 0 ? 4.5 : 3) * points +
                                   tasks * steps * (20.0 * variant.rounds + 15) * crowding;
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

}  // namespace

bool warps_can_slide(const DeviceProperties& device, const Stencil& stencil) {
  if (!within_limits(stencil)) return false;
  const auto variant = variant_for(shared_runs(stencil.runs, 2).size());
  return variant && plan_tiles(device, stencil, {1, 1, 1}, ~0U, *variant);
}

bool slide_by_warps(Executor& executor, const Stencil& stencil, const Slide& slide) {
  if (!within_limits(stencil)) return false;
  const DeviceProperties& device = executor.gpu().properties();
  const auto variant = variant_for(shared_runs(stencil.runs, 2).size());
  auto plan = variant ? plan_tiles(device, stencil, slide.outputs, slide.missing, *variant) : std::nullopt;
  if (!plan) return false;

  std::vector<SharedMove> moves = shared_moves(stencil, plan->shape, 2, variant->rounds);
  const auto of_four = shared_moves(stencil, plan->shape, 4, variant->rounds_of_four);
  moves.insert(moves.end(), of_four.begin(), of_four.end());
  const auto device_moves = executor.upload(moves);
  plan->of_two = device_moves.get();
  if (std::ssize(of_four) == variant->rounds_of_four * warp_size && slide.outputs.x > 2)
    plan->of_four = plan->of_two + variant->rounds * warp_size;
  plan->steps = stencil.steps;
  plan->points = stencil.points;
  plan->depth = static_cast<int>(stencil.widths.z);
  const double steps =
      0.5 * plan->x * plan->y * plan->z * (1 + static_cast<double>(plan->depth) / plan->stretch);
  const BlockCost cost{0, 4.0 * plan->shape.points() + steps * (25.0 * variant->rounds + 20)};
  launch(executor.gpu(), variant->kernel, {plan->tiles.size(), variant->threads, cost, device.shared_bytes},
         slide, *plan);
  return true;
}

}  // namespace twinkern::jobs::entropy

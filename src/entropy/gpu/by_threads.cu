/// Few labels: each thread slides one window with a histogram of its own in shared memory.
///
/// Neighbouring threads take neighbouring columns, so labels are read and results written in whole lines. A
/// bin of every thread in the block is one row of 16-bit counts, in which a warp's 32 counts lie in 32 banks
/// whichever bins they are, so the time does not depend on the data. Updates are atomic only so that they
/// need not wait for each other.
#include "entropy/gpu/kernels.cuh"

namespace twinkern::jobs::entropy {
namespace {

using namespace gpu;

constexpr int most_threads = 1024;
/// Fewer cannot hide the latency of the loads.
constexpr int least_threads = 256;

// Prefetching labels this far ahead ran 1.17 times as fast as not (H200, 4096^2, 3^2 window).
constexpr int steps_ahead = 2;

/// So many moves travel with the kernel's parameters, and reading them leaves shared memory to the
/// histograms.
constexpr int most_listed = 200;

struct Plan {
  const Move* moves;
  const int* steps;
  int move_count, points;
  Index stretch, tasks;
  int middle;         ///< Where the window's middle run takes in its next label.
  bool stages_steps;  ///< In shared memory, as they always are where the moves are listed.
  Move listed[most_listed];
};

/// `plan.moves` is padded to a multiple of `Batch` with runs of no length.
template <int Batch, bool Listed>
__global__ void __launch_bounds__(most_threads, 1)
    by_threads_kernel(Index first_block, Slide slide, const __grid_constant__ Plan plan) {
  const int threads = static_cast<int>(blockDim.x);
  const int histogram_words = (static_cast<int>(slide.missing) + 1) * threads / 2;
  auto* histograms = shared_memory<unsigned>();
  auto* moves = reinterpret_cast<Move*>(histograms + histogram_words);
  auto* staged = reinterpret_cast<int*>(moves + plan.move_count);
  const bool stages = Listed || plan.stages_steps;
  const int* steps = stages ? staged : plan.steps;
  for (int i = thread_index(); i < histogram_words / 4; i += threads) shared_memory<uint4>()[i] = {};
  for (int i = thread_index(); !Listed && i < plan.move_count; i += threads) moves[i] = plan.moves[i];
  for (int i = thread_index(); stages && i <= plan.points; i += threads) staged[i] = plan.steps[i];
  __syncthreads();

  const Index task = (first_block + blockIdx.x) * threads + thread_index();
  if (task >= plan.tasks) return;
  const Index x = task % slide.outputs.x;
  const Index y = task / slide.outputs.x % slide.outputs.y;
  Index z = task / slide.outputs.x / slide.outputs.y * plan.stretch;
  const Index end = min(z + plan.stretch, slide.outputs.z);
  const std::uint32_t* corner = slide.labels + slide.strides.offset(z, y, x);
  const int plane = static_cast<int>(slide.strides.z);

  // Two warps share each word.
  unsigned* counts = histograms + warp_index() / 2 * warp_size + lane_index();
  const unsigned shift = warp_index() % 2 * 16;
  const unsigned row_words = threads / 2;
  const auto add = [&](std::uint32_t label, unsigned change) {
    return atomicAdd(counts + label * row_words, change << shift) >> shift & 0xffff;
  };

  Index sum = 0;
  for (int m = 0; m < plan.move_count; ++m) {
    const Move move = Listed ? plan.listed[m] : moves[m];
    for (int at = move.leave; at < move.enter; at += Batch * plane) {
      std::uint32_t labels[Batch];
#pragma unroll
      for (int i = 0; i < Batch; ++i) labels[i] = __ldg(corner + min(at + i * plane, move.enter - plane));
#pragma unroll
      for (int i = 0; i < Batch; ++i) {
        const bool within = at + i * plane < move.enter;
        const int step = steps[add(labels[i], within ? 1 : 0)];
        sum += within ? step : 0;
      }
    }
  }

  // Each batch's labels are loaded while the batch before is counted.
  struct Labels {
    std::uint32_t leaving[Batch], entering[Batch];
  } next{};
  const auto load = [&](int first) {
#pragma unroll
    for (int m = 0; m < Batch; ++m) {
      const Move move = Listed ? plan.listed[first + m] : moves[first + m];
      next.leaving[m] = __ldg(corner + static_cast<unsigned>(move.leave));
      next.entering[m] = __ldg(corner + static_cast<unsigned>(move.enter));
    }
  };
  if (z + 1 < end) load(0);
  for (;;) {
    const int missing = static_cast<int>(add(slide.missing, 0));
    slide.sink.store(z, y, x, missing == 0 ? sum : sum - slide.sink.terms[missing].value,
                     plan.points - missing);
    if (++z == end) break;
    if (z + steps_ahead < end) prefetch(corner + plan.middle + steps_ahead * plane);
#pragma unroll 1
    for (int following = Batch; following <= plan.move_count; following += Batch) {
      const Labels labels = next;
      const bool last = following == plan.move_count;
      if (last) corner += plane;
      if (!last || z + 1 < end) load(last ? 0 : following);
      unsigned left[Batch];
      unsigned entered[Batch];
#pragma unroll
      for (int m = 0; m < Batch; ++m) {
        entered[m] = add(labels.entering[m], 1);
        left[m] = add(labels.leaving[m], ~0U);
      }
      int change = 0;
#pragma unroll
      for (int m = 0; m < Batch; ++m) change += steps[entered[m]] - (steps - 1)[left[m]];
      sum += change;
    }
  }
}

}  // namespace

bool slide_by_threads(Executor& executor, const Stencil& stencil, const Slide& slide) {
  const DeviceProperties& device = executor.gpu().properties();
  const Index runs = std::ssize(stencil.runs);
  const int batch = round_up(runs, 3) < round_up(runs, 5) && runs < 30 ? 3 : 5;
  const Index move_count = round_up(runs, batch);
  const Index thread_bytes = 2 * (Index{slide.missing} + 1);
  const Index move_bytes = move_count * Index{sizeof(Move)};
  const Index step_bytes = (stencil.points + 1) * Index{sizeof(int)};
  // A large window's table of steps would crowd out the histograms, and is then read through the cache.
  const bool stages_steps = move_count <= most_listed ||
                            move_bytes + step_bytes + least_threads * thread_bytes <= device.shared_bytes;
  const Index table_bytes = move_bytes + (stages_steps ? step_bytes : 0);
  Index threads = min<Index>((device.shared_bytes - table_bytes) / thread_bytes / 64 * 64, most_threads);
  if (threads < least_threads || stencil.points >= 0xffff) return false;

  const Index columns = slide.outputs.y * slide.outputs.x;
  const double updates_per_step = 2.0 * static_cast<double>(move_count) + 8;
  const double start_steps =
      (stencil.points + static_cast<double>(thread_bytes) / 16 + 64) / updates_per_step;
  const auto longest = static_cast<Index>(1.3e5 / updates_per_step) + 1;
  const Index depth = slide.outputs.z;
  // A small image needs no more threads than hide the latency, and those are spread over the multiprocessors.
  const Index least_slots = least_threads * device.multiprocessors;
  const bool is_small =
      columns <= least_slots && static_cast<double>(columns * depth) <= 4 * start_steps * least_slots;
  const Index stretch = best_stretch(
      depth, columns, is_small ? least_slots : threads * device.multiprocessors, start_steps, longest);
  const Index tasks = columns * ceil_div(depth, stretch);
  threads = min(threads, round_up(ceil_div(tasks, device.multiprocessors), 64));
  std::vector<Move> padded = moves_of(stencil.runs, slide.strides);
  padded.resize(move_count);
  const bool listed = move_count <= most_listed;
  const auto moves = listed ? Scratch<Move>() : executor.upload(padded);
  Plan plan{moves.get(), stencil.steps, static_cast<int>(move_count), stencil.points,
            stretch,     tasks,         padded[runs / 2].enter,       stages_steps};
  if (listed) std::copy(padded.begin(), padded.end(), plan.listed);
  const double cycles =
      (static_cast<double>(stretch) + start_steps) * updates_per_step * static_cast<double>(threads) / 4;
  launch(executor.gpu(),
         batch == 3 ? by_threads_kernel<3, true>
         : listed   ? by_threads_kernel<5, true>
                    : by_threads_kernel<5, false>,
         {ceil_div(plan.tasks, threads),
          static_cast<int>(threads),
          {0, cycles},
          static_cast<int>(threads * thread_bytes + table_bytes)},
         slide, plan);
  return true;
}

}  // namespace twinkern::jobs::entropy

/// Windows too large for the other kernels: a block slides one window, its threads sharing out the runs.
///
/// The histogram is in shared memory if it fits, and otherwise in the card's memory, where as many blocks run
/// at once as there is room for histograms.
#include "entropy/gpu/kernels.cuh"

namespace twinkern::jobs::entropy {
namespace {

using namespace gpu;

constexpr int most_warps = 32;

struct Change {
  Index sum;
  int missing;
};
constexpr int exchange_bytes = most_warps * sizeof(Change);

struct Plan {
  const Move* moves;
  const int* steps;
  int move_count, points;
  Index stretch, first_task;
  unsigned* histograms;  ///< All zero before and after; null to use shared memory.
};

__global__ void __launch_bounds__(most_warps* warp_size)
    by_blocks_kernel(Index first_block, Slide slide, Plan plan) {
  const int threads = static_cast<int>(blockDim.x);
  auto* exchange = shared_memory<Change>();
  const Index block = first_block + blockIdx.x;
  unsigned* counts = plan.histograms + block * slide.missing;
  if (plan.histograms == nullptr) {
    counts = reinterpret_cast<unsigned*>(exchange + most_warps);
    for (unsigned i = threadIdx.x; i < slide.missing; i += threads) counts[i] = 0;
    __syncthreads();
  }
  const Index task = plan.first_task + block;
  const Index x = task % slide.outputs.x;
  const Index y = task / slide.outputs.x % slide.outputs.y;
  Index z = task / slide.outputs.x / slide.outputs.y * plan.stretch;
  const Index end = min(z + plan.stretch, slide.outputs.z);
  const std::uint32_t* corner = slide.labels + slide.strides.offset(z, y, x);
  const Index plane = slide.strides.z;

  // Where there are fewer runs than threads, several threads share each.
  const int sharers = max(threads / plan.move_count, 1);
  const auto for_each_point = [&](const auto& visit) {
    for (int i = thread_index(); i < plan.move_count * sharers; i += threads) {
      const Move move = plan.moves[i % plan.move_count];
      for (Index at = move.leave + i / plan.move_count * plane; at < move.enter; at += sharers * plane)
        visit(corner[at]);
    }
  };
  Change mine{};
  const auto enter = [&](std::uint32_t label) {
    if (label == slide.missing) {
      ++mine.missing;
    } else {
      mine.sum += plan.steps[atomicAdd(counts + label, 1U)];
    }
  };

  for_each_point(enter);
  for (;; corner += plane) {
    const Change of_warp{sum_warp_wide(mine.sum), sum_warp(mine.missing)};
    if (lane_index() == 0) exchange[warp_index()] = of_warp;
    __syncthreads();
    if (warp_index() == 0) {
      const Change part = lane_index() < threads / warp_size ? exchange[lane_index()] : Change{};
      const Change total{sum_warp_wide(part.sum), sum_warp(part.missing)};
      if (lane_index() == 0) slide.sink.store(z, y, x, total.sum, plan.points - total.missing);
      mine = lane_index() == 0 ? total : Change{};
    } else {
      mine = {};
    }
    __syncthreads();
    if (++z == end) break;
    for (int m = thread_index(); m < plan.move_count; m += threads) {
      const Move move = plan.moves[m];
      const std::uint32_t leaving = corner[move.leave];
      const std::uint32_t entering = corner[move.enter];
      if (leaving == entering) continue;
      enter(entering);
      if (leaving == slide.missing) {
        --mine.missing;
      } else {
        mine.sum -= plan.steps[atomicSub(counts + leaving, 1U) - 1];
      }
    }
  }
  if (plan.histograms == nullptr) return;
  for_each_point([&](std::uint32_t label) {
    if (label != slide.missing) counts[label] = 0;
  });
}

}  // namespace

void slide_by_blocks(Executor& executor, const Stencil& stencil, const Slide& slide, Index spare_bytes) {
  const DeviceProperties& device = executor.gpu().properties();
  const Index move_count = std::ssize(stencil.runs);
  const Index histogram_bytes = 4 * Index{slide.missing};
  const bool shared = exchange_bytes + histogram_bytes <= device.shared_bytes;
  const Index threads = std::clamp<Index>(round_up(move_count / (shared ? 2 : 1), warp_size), 2 * warp_size,
                                          most_warps * warp_size);
  const Index resident = device.multiprocessors * (1024 / threads);
  const Index slots = shared ? resident : std::clamp<Index>(spare_bytes / histogram_bytes, 1, 2 * resident);

  const Index columns = slide.outputs.y * slide.outputs.x;
  const double cycles_per_step = 4.0 * static_cast<double>(move_count) + 1400;
  const double start_steps = 4.0 * stencil.points / cycles_per_step + 1;
  const auto longest = static_cast<Index>(max(4e6 / cycles_per_step, start_steps));
  const Index stretch = best_stretch(slide.outputs.z, columns, slots, start_steps, longest);
  const Index tasks = columns * ceil_div(slide.outputs.z, stretch);

  const auto moves = executor.upload(moves_of(stencil.runs, slide.strides));
  Scratch<unsigned> histograms;
  const Index batch = shared ? tasks : min(tasks, slots);
  if (!shared) {
    histograms = executor.scratch<unsigned>(batch * slide.missing);
    executor.fill_bytes(histograms.get(), batch * slide.missing, 0);
  }
  const double idle = max(static_cast<double>(device.multiprocessors) / static_cast<double>(batch), 1.0);
  const BlockCost cost{0, (static_cast<double>(stretch) + start_steps) * cycles_per_step * idle};
  for (Index first = 0; first < tasks; first += batch) {
    const Executor::Stage stage(executor, static_cast<double>(first) / static_cast<double>(batch),
                                static_cast<double>(ceil_div(tasks, batch)));
    launch(executor.gpu(), by_blocks_kernel,
           {min(batch, tasks - first), static_cast<int>(threads), cost,
            static_cast<int>(exchange_bytes + (shared ? histogram_bytes : 0))},
           slide,
           Plan{moves.get(), stencil.steps, static_cast<int>(move_count), stencil.points, stretch, first,
                histograms.get()});
  }
}

}  // namespace twinkern::jobs::entropy

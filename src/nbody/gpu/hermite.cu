/// Few bodies are due at a time, so a block's threads are the strands of the sources. It takes several
/// bodies, which share the loads, once there are enough to fill the card.
///
/// One launch takes many block steps. The grid meets twice in each: when all bodies are predicted, and when
/// those that were due are corrected.
#include "exec/executor.hpp"
#include "nbody/gpu/whole_grid.cuh"
#include "nbody/steps/hermite.hpp"

namespace twinkern::jobs::nbody::hermite {
namespace {

using namespace gpu;

constexpr int most_targets = 4;
constexpr double operations_in_pair = 45;

using StrandPulls = AccelerationAndJerk<double>[most_targets][strands];

/// On the active bodies `first`, `first + stride` and so on.
template <int Targets>
__device__ __forceinline__ void pull_on(const Block& block, Index first, Index stride,
                                        StrandPulls& of_strands) {
  int places[Targets];
  double own[Targets][predicted_rows];
  AccelerationAndJerk<double> pulls[Targets] = {};
#pragma unroll
  for (int r = 0; r < Targets; ++r) {
    places[r] = static_cast<int>(block.active[first + r * stride]);
#pragma unroll
    for (int row = 0; row < predicted_rows; ++row) own[r][row] = block.predicted(row, places[r]);
  }
  // Sources are loaded a turn ahead, and several at once if there are few targets.
  constexpr int at_once = most_targets / Targets;
  const auto sources = static_cast<int>(block.particle_set.massive);
  double next[at_once][predicted_rows];
  const auto load = [&](int place) {
#pragma unroll
    for (int i = 0; i < at_once; ++i) {
#pragma unroll
      for (int row = 0; row < predicted_rows; ++row)
        next[i][row] = block.predicted(row, max(min(place + i * strands, sources - 1), 0));
    }
  };
  load(thread_index());
  for (int place = thread_index(); place < sources; place += at_once * strands) {
    double source[at_once][predicted_rows];
    __builtin_memcpy(source, next, sizeof(source));
    load(place + at_once * strands);
#pragma unroll
    for (int i = 0; i < at_once; ++i) {
      const int other = place + i * strands;
#pragma unroll
      for (int r = 0; r < Targets; ++r) {
        const bool skipped = other == places[r] || (i > 0 && other >= sources);
        add_pull(pulls[r], own[r], source[i], [&](double value) { return skipped ? 0 : value; });
      }
    }
  }
#pragma unroll
  for (int r = 0; r < Targets; ++r) of_strands[r][thread_index()] = pulls[r];
  __syncthreads();

  const auto join = [](AccelerationAndJerk<double> a, const AccelerationAndJerk<double>& b) {
    a.include(b);
    return a;
  };
  if (warp_index() < Targets) {
    const AccelerationAndJerk<double>* strand = of_strands[warp_index()] + lane_index();
    AccelerationAndJerk<double> total = join(join(strand[0], strand[64]), join(strand[32], strand[96]));
    for (int half = warp_size / 2; half > 0; half /= 2) total = join(total, shuffle_xor(total, half));
    if (lane_index() == 0) block.pulls[first + warp_index() * stride] = join(total, {});
  }
  __syncthreads();
}

/// On the active bodies from `first` up to `last`, in steps of `stride`.
__device__ __forceinline__ void pull_on_each(const Block& block, Index first, Index last, Index stride) {
  __shared__ StrandPulls of_strands;
  for (; first + 3 * stride < last; first += 4 * stride) pull_on<4>(block, first, stride, of_strands);
  if (first + stride < last) {
    pull_on<2>(block, first, stride, of_strands);
    first += 2 * stride;
  }
  if (first < last) pull_on<1>(block, first, stride, of_strands);
}

__global__ void __launch_bounds__(strands, 2)
    pull_kernel(Index first_block, const __grid_constant__ Block block, Index active, int targets) {
  const Index first = (first_block + blockIdx.x) * targets;
  pull_on_each(block, first, min(first + targets, active), 1);
}

__device__ __forceinline__ void raise(Maxima<1>& maximum, Maxima<1> to) {
  for (int mask = 1; mask < warp_size; mask *= 2) to.include(shuffle_xor(to, mask));
  if (lane_index() == 0 && to.keys[0] != 0)
    atomicMax(reinterpret_cast<unsigned long long*>(maximum.keys), to.keys[0]);
}

struct Launch {
  Batch batch;
  double step_seconds, body_seconds;  ///< What any step takes, and what each active body adds.
  double seconds;                     ///< For all steps.
};

__global__ void __launch_bounds__(strands, 2)
    steps_kernel(Index /*first_block*/, const __grid_constant__ Launch launch) {
  const Batch& batch = launch.batch;
  Block block = batch.block;
  const Index blocks = gridDim.x;
  const Earliest earliest{block.history};
  double seconds = 0;
  for (int taken = 0; taken < batch.most; ++taken) {
    block.due = batch.dues + taken;
    const double now = block.due->time();
    if (now > batch.limit) return;
    Maxima<1> next{};
    for (Index place = blockIdx.x * strands + thread_index(); place < block.particle_set.count;
         place += blocks * strands) {
      const Maxima<1> own = earliest(0, 0, block.particle_set.body_at(place));
      if (own.keys[0] != ~abs_key(now)) next.include(own);
      Predict{block, false, 0}(0, 0, place);
    }
    sync_grid();

    const auto active = static_cast<Index>(block.due->count);
    seconds += launch.step_seconds + launch.body_seconds * static_cast<double>(active);
    if (seconds > launch.seconds) return;
    pull_on_each(block, blockIdx.x, active, blocks);
    const auto for_each_own = [&](const auto& visit) {
      for (Index slot = blockIdx.x + thread_index() * blocks; slot < active; slot += strands * blocks)
        visit(slot, block.particle_set.body_at(block.active[slot]));
    };
    for_each_own([&](Index slot, Index body) {
      double column[hermite_rows];
#pragma unroll
      for (int row = 0; row < hermite_rows; ++row) column[row] = block.history(row, body);
#pragma unroll
      for (int row = 0; row < hermite_rows; ++row) batch.kept(row, slot) = column[row];
      for (int i = 0; i < batch.externals; ++i) PullExternally{block, batch.external[i]}(0, 0, slot);
      bool hindered = Correct{block, now, batch.step_factor, false, false}(0, 0, slot).keys[0] != 0;
      if (batch.regularised && !hindered) {
        double& next_step = block.history(step, body);
        next_step = block_step(now, next_step);
        hindered = seeks_partner(block.pulls[slot], now, next_step);
      }
      if (hindered) raise_flag(&batch.outcome->hindered);
      next.include(earliest(0, 0, body));
    });
    raise(block.due[1].earliest, next);
    sync_grid();

    if (batch.outcome->hindered != 0) {
      return for_each_own([&](Index slot, Index body) {
        for (int row = 0; row < hermite_rows; ++row) block.history(row, body) = batch.kept(row, slot);
      });
    }
    if (blockIdx.x == 0 && thread_index() == 0) {
      batch.outcome->elapsed = now;
      batch.outcome->steps = taken + 1;
    }
  }
}

double cycles_of_body(const DeviceProperties& device, const Block& block) {
  return arithmetic_cycles<double>(device,
                                   operations_in_pair * static_cast<double>(block.particle_set.massive));
}

}  // namespace

void pull_on_gpu(Executor& executor, const Block& block, Index active) {
  const DeviceProperties& device = executor.gpu().properties();
  const Index each = ceil_div(active, 2 * device.multiprocessors);
  const int targets = each > 2 ? most_targets : each > 1 ? 2 : 1;
  launch(executor.gpu(), pull_kernel,
         {ceil_div(active, targets), strands, {0, targets * cycles_of_body(device, block)}}, block, active,
         targets);
}

void step_on_gpu(Executor& executor, const Batch& batch) {
  const DeviceProperties& device = executor.gpu().properties();
  const double body_seconds = cycles_of_body(device, batch.block) / device.cycles_per_second;
  const double predicting =
      400 * static_cast<double>(batch.block.particle_set.count) / device.bytes_per_second;
  const double step_seconds = 1e-5 + predicting + device.multiprocessors * body_seconds;
  launch(executor.gpu(), steps_kernel,
         whole_grid(executor.gpu(), steps_kernel, ceil_div(batch.block.particle_set.count, 8), strands),
         Launch{batch, step_seconds, body_seconds, device.launch_seconds});
}

}  // namespace twinkern::jobs::nbody::hermite

/// Sifting an input for its percentiles, and summing the terms of its histogram.
#include "entropy/gpu/batches.cuh"
#include "entropy/gpu/kernels.cuh"
#include "entropy/overview.hpp"
#include "entropy/sums.hpp"

namespace twinkern::jobs::entropy {
namespace {

using namespace gpu;

constexpr int digit_bits = 10, select_threads = 1 << digit_bits;

__device__ __forceinline__ void raise(std::uint64_t* key, std::uint64_t to) {
  atomicMax(reinterpret_cast<unsigned long long*>(key), static_cast<unsigned long long>(to));
}

/// Raises keys in shared memory to the greatest in a warp.
__device__ __forceinline__ void raise_by_warp(std::uint64_t (&keys)[2], Maxima<2> own) {
  if (__all_sync(whole_warp, (own.keys[0] | own.keys[1]) == 0) != 0) return;
  for (int mask = 1; mask < warp_size; mask *= 2) own.include(shuffle_xor(own, mask));
  if (lane_index() < 2) raise(keys + lane_index(), lane_index() == 0 ? own.keys[0] : own.keys[1]);
}

/// Radix selection by a block. The candidate keys move to shared memory once they fit.
struct Selection {
  std::uint64_t held[Sieve::most_samples], span[2];
  int of_digit[select_threads], of_warp[warp_size], filled, digit, rank;

  /// The key of that rank. None is below `low` or above `high`.
  __device__ __forceinline__ std::uint64_t select(const std::uint64_t* keys, int count, int wanted,
                                                  std::uint64_t low, std::uint64_t high) {
    constexpr int batch = 8;
    for (int left = count; low < high;) {
      const int shift = max(64 - __clzll(static_cast<long long>(high - low)) - digit_bits, 0);
      const bool moves = keys != held && left <= Sieve::most_samples;
      __syncthreads();
      of_digit[threadIdx.x] = 0;
      if (threadIdx.x == 0) filled = span[0] = span[1] = 0;
      __syncthreads();
      Maxima<2> own{};
#pragma unroll 1
      for (int first = thread_index(); first < count; first += batch * select_threads) {
        std::uint64_t loaded[batch];
#pragma unroll
        for (int i = 0; i < batch; ++i)
          loaded[i] = first + i * select_threads < count ? keys[first + i * select_threads] : ~0ULL;
#pragma unroll
        for (const std::uint64_t key : loaded) {
          if (key - low > high - low) continue;
          atomicAdd(of_digit + ((key - low) >> shift), 1);
          own.include({{~key, key}});
          if (moves) held[atomicAdd(&filled, 1)] = key;
        }
      }
      raise_by_warp(span, own);
      __syncthreads();
      choose_digit(wanted);
      if (moves) keys = held, count = left;
      left = of_digit[digit];
      wanted = rank;
      low += static_cast<std::uint64_t>(digit) << shift;
      high = low + min<std::uint64_t>(span[1] - low, (1ULL << shift) - 1);
      low = max(low, ~span[0]);
    }
    return low;
  }

 private:
  __device__ __forceinline__ void choose_digit(int wanted) {
    const int own = of_digit[threadIdx.x];
    int through = own;
    for (int step = 1; step < warp_size; step *= 2) {
      const int before = shuffle(through, lane_index() - step);
      if (lane_index() >= step) through += before;
    }
    if (lane_index() == warp_size - 1) of_warp[warp_index()] = through;
    __syncthreads();
    through += sum_warp(lane_index() < warp_index() ? of_warp[lane_index()] : 0);
    if (wanted < through && wanted >= through - own) {
      digit = thread_index();
      rank = wanted - (through - own);
    }
    __syncthreads();
  }
};

struct Sieves {
  Sieve each[2];
};

/// A block for each end of each input. It selects the bound from the samples or, later, the percentile.
__global__ void __launch_bounds__(select_threads)
    select_kernel(Index first_block, const __grid_constant__ Sieves sieves, bool of_samples) {
  __shared__ Selection selection;
  __shared__ unsigned seen[select_threads];
  __shared__ int counted, distinct;
  static_assert(32 * select_threads == 1 << Sieve::hash_bits);
  const int block = static_cast<int>(first_block + blockIdx.x), end = block % 2;
  const Sieve& sieve = sieves.each[block / 2];
  Sifted& found = *sieve.found;
  const std::uint64_t* keys = selection.held;
  std::uint64_t low = 0, high = ordered_key(infinity);
  int count = sieve.samples, rank = 0;
  if (of_samples) {
    seen[threadIdx.x] = 0;
    if (threadIdx.x == 0) counted = distinct = 0;
    __syncthreads();
    int own = 0;
#pragma unroll 1
    for (int i = thread_index(); i < count; i += select_threads) {
      const std::uint64_t key = selection.held[i] = sieve.sample(end, i);
      if (key == high) continue;
      atomicOr(seen + Sieve::hash(key) / 32, 1U << Sieve::hash(key) % 32);
      ++own;
    }
    __syncthreads();
    atomicAdd(&counted, own);
    atomicAdd(&distinct, __popc(seen[threadIdx.x]));
    __syncthreads();
    if (end == 0 && thread_index() < Sifted::kinds) found.counts[threadIdx.x] = 0;
    if (end == 0 && threadIdx.x == 0) found.distinct = distinct;
    if (threadIdx.x == 0) found.not_extremes[end] = 0;
    rank = Sieve::rank_of_bound(counted);
    if (rank >= counted) low = high;
  } else {
    keys = sieve.keys + end * sieve.room;
    count = static_cast<int>(found.counts[Sifted::kept + end]);
    rank = static_cast<int>(sieve.rank_of_percentile(found, end));
    high = found.bounds[end];
    low = rank < 0 ? high : ~found.not_extremes[end];
  }
  const std::uint64_t key = selection.select(keys, count, rank, low, high);
  if (threadIdx.x == 0) (of_samples ? found.bounds : found.percentiles)[end] = key;
}

/// A block gathers the keys that it keeps in shared memory, as far as there is room.
__global__ void __launch_bounds__(Sweep::threads, 2)
    keep_tails_kernel(Index first_block, Sweep sweep, const __grid_constant__ Sieve sieve) {
  constexpr unsigned room = 2048;
  __shared__ std::uint64_t held[2][room], not_extremes[2], firsts[2];
  __shared__ unsigned counts[Sifted::kinds];
  Sifted& found = *sieve.found;
  if (thread_index() < Sifted::kinds) counts[threadIdx.x] = 0;
  if (threadIdx.x < 2) not_extremes[threadIdx.x] = 0;
  __syncthreads();
  const double low = Sieve::value(0, found.bounds[0]), high = Sieve::value(1, found.bounds[1]);
  const auto keep = [&](int end, std::uint64_t place, std::uint64_t key) {
    if (static_cast<Index>(place) < sieve.room) sieve.keys[end * sieve.room + place] = key;
  };
  int own[Sifted::kept] = {};
  Maxima<2> extremes{};
  sweep.visit_block(first_block + blockIdx.x, [&](Batch& batch) {
    batch.apply_mask(sieve.mask);
    double values[Batch::points] = {};
    batch.read_values(sieve.input, values);
    unsigned rare = 0;
#pragma unroll
    for (int i = 0; i < Batch::points; ++i) {
      if (!batch.counts(i)) continue;
      if (!(values[i] >= low && values[i] <= high)) rare |= 1U << i;
      own[Sifted::ties] += values[i] == low ? 1 : 0;
      own[Sifted::ties + 1] += values[i] == high ? 1 : 0;
    }
    if (own[Sifted::fractional] == 0 && !is_integer(sieve.input.dtype)) {
#pragma unroll
      for (int i = 0; i < Batch::points; ++i)
        own[Sifted::fractional] |= batch.counts(i) && floor(values[i]) < values[i] ? 1 : 0;
    }
    own[Sifted::finite] += __popc(batch.counted);
    for (; rare != 0; rare &= rare - 1) {
      const int next = __ffs(static_cast<int>(rare)) - 1;
      double value = 0;
#pragma unroll
      for (int i = 0; i < Batch::points; ++i) value = i == next ? values[i] : value;
      if (!is_finite(value)) {
        --own[Sifted::finite];
        value == value ? ++own[Sifted::infinite] : ++own[Sifted::not_a_number];
        continue;
      }
#pragma unroll
      for (int end = 0; end < 2; ++end) {
        if (end == 0 ? value >= low : value <= high) continue;
        const std::uint64_t key = Sieve::key(end, value);
        extremes.keys[end] = max(extremes.keys[end], ~key);
        const unsigned place = atomicAdd(counts + Sifted::kept + end, 1U);
        if (place < room) {
          held[end][place] = key;
        } else {
          keep(end, add_atomically(found.counts + Sifted::kept + end, 1), key);
        }
      }
    }
  });
  raise_by_warp(not_extremes, extremes);
#pragma unroll
  for (int kind = 0; kind < Sifted::kept; ++kind) {
    const int sum = sum_warp(own[kind]);
    if (lane_index() == 0) atomicAdd(counts + kind, sum);
  }
  __syncthreads();
  if (const int kind = thread_index(), end = kind - Sifted::kept; kind < Sifted::kinds && counts[kind] > 0) {
    const std::uint64_t first =
        add_atomically(found.counts + kind, end < 0 ? counts[kind] : min(counts[kind], room));
    if (end >= 0) firsts[end] = first;
    if (end >= 0) raise(found.not_extremes + end, not_extremes[end]);
  }
  __syncthreads();
  for (int end = 0; end < 2; ++end) {
    for (unsigned i = threadIdx.x; i < min(counts[Sifted::kept + end], room); i += Sweep::threads)
      keep(end, firsts[end] + i, held[end][i]);
  }
}

constexpr int sum_threads = 512, sum_warps = sum_threads / warp_size;

struct SumPlan {
  const std::uint64_t* counts;
  Index rows, columns;
  Index joint_blocks, row_blocks;  ///< The blocks for the columns follow these.
};

/// A warp totals a row or a column.
__global__ void __launch_bounds__(sum_threads)
    sum_kernel(Index first_block, SumPlan plan, HistogramSums* sums) {
  constexpr int words = sizeof(TermSum) / 8;
  __shared__ TermSum of_warps[sum_warps];
  const Index block = first_block + blockIdx.x, of_lines = block - plan.joint_blocks;
  const bool is_row = of_lines < plan.row_blocks;
  TermSum own{};
  if (of_lines < 0) {
#pragma unroll 1
    for (Index i = block * sum_threads + thread_index(); i < plan.rows * plan.columns;
         i += plan.joint_blocks * sum_threads)
      own.add(plan.counts[i]);
  } else if (const Index line = (is_row ? of_lines : of_lines - plan.row_blocks) * sum_warps + warp_index();
             line < (is_row ? plan.rows : plan.columns)) {
    std::uint64_t total = 0;
#pragma unroll 8
    for (Index i = lane_index(); i < (is_row ? plan.columns : plan.rows); i += warp_size)
      total += plan.counts[is_row ? line * plan.columns + i : i * plan.columns + line];
    for (int mask = 1; mask < warp_size; mask *= 2) total += shuffle_xor(total, mask);
    own.add(lane_index() == 0 ? total : 0);
  }
  for (int mask = 1; mask < warp_size; mask *= 2) {
    const TermSum other = shuffle_xor(own, mask);
    own.points += other.points;
    for (int i = 0; i < TermSum::limbs; ++i) own.of_limb[i] += other.of_limb[i];
  }
  if (lane_index() == 0) of_warps[warp_index()] = own;
  __syncthreads();
  if (thread_index() >= words) return;
  std::uint64_t word = 0;
  for (const TermSum& each : of_warps) word += reinterpret_cast<const std::uint64_t*>(&each)[threadIdx.x];
  TermSum& sum = of_lines < 0 ? sums->joint : is_row ? sums->first : sums->second;
  add_atomically(reinterpret_cast<std::uint64_t*>(&sum) + threadIdx.x, word);
}

}  // namespace

void sift_on_gpu(Executor& executor, std::span<const Sieve> sieves) {
  if (sieves.empty()) return;
  const DeviceProperties& device = executor.gpu().properties();
  const Grid of_ends{2 * std::ssize(sieves), select_threads, {}};
  const Sieves both{{sieves.front(), sieves.back()}};
  launch(executor.gpu(), select_kernel, of_ends, both, true);
  for (const Sieve& sieve : sieves) {
    const Sweep sweep(sieve.box, device, Sweep::least_points, 24);
    launch(executor.gpu(), keep_tails_kernel, sweep.grid(device, 0), sweep, sieve);
  }
  launch(executor.gpu(), select_kernel, of_ends, both, false);
}

HistogramSums sum_on_gpu(Executor& executor, std::uint64_t* counts, Index rows, Index columns,
                         bool with_marginals) {
  auto* zeroed = reinterpret_cast<HistogramSums*>(counts + rows * columns);
  const DeviceProperties& device = executor.gpu().properties();
  const SumPlan plan{counts, rows, columns,
                     min<Index>(ceil_div(rows * columns, sum_threads), 2 * device.multiprocessors),
                     ceil_div(rows, sum_warps)};
  const Index of_lines = with_marginals ? plan.row_blocks + ceil_div(columns, sum_warps) : 0;
  launch(executor.gpu(), sum_kernel, {plan.joint_blocks + of_lines, sum_threads, {}}, plan, zeroed);
  return executor.download(zeroed);
}

}  // namespace twinkern::jobs::entropy

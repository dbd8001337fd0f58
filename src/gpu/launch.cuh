/// Launching kernels in slices too short for a display watchdog to kill, and what kernels of every job share.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>

#include "gpu/runtime.hpp"

namespace twinkern::gpu {

constexpr int warp_size = 32;
constexpr unsigned whole_warp = 0xffffffffU;

/// What one block costs, roughly and on the high side.
struct BlockCost {
  double bytes = 0;   ///< Moved to or from the card's memory.
  double cycles = 0;  ///< Of a multiprocessor that has enough other blocks to hide its latencies.
};

struct Grid {
  Index blocks;
  int threads;
  BlockCost cost;
  int shared_bytes = 0;
  int cluster = 1;
  /// The kernel starts with `follow_previous`, so it may be launched while the one before still runs. That
  /// saves a microsecond or two. Not with clusters.
  bool early = false;
  int side_by_side = 1;  ///< Blocks that it takes to keep a multiprocessor busy.
  /// All blocks run at once, and may wait for each other. Not with clusters, nor `early`, nor in slices.
  bool cooperative = false;
  int layers = 1;  ///< Copies of the grid, told apart by blockIdx.y. At most 65,535.
};

/// Cycles for so many arithmetic operations of type T, on a card that does 64 in float32 per cycle.
template <class T>
double arithmetic_cycles(const DeviceProperties& device, double operations) {
  return operations / 64 * (sizeof(T) == 8 ? device.double_slowdown : 1);
}

/// How often in one launch a thread may wait for the card's memory, one wait after another.
inline Index waits_per_launch(const DeviceProperties& device) {
  return static_cast<Index>(std::clamp(device.launch_seconds / 2e-6, 1.0, 1e9));
}

/// False where the driver has compiled an older card's PTX. All kernels of a build are alike in that.
template <class Kernel>
bool compiled_for_hopper(const Session& session, Kernel kernel) {
  thread_local int asked = -1;
  thread_local cudaFuncAttributes attributes{};
  if (asked != session.device()) session.check(cudaFuncGetAttributes(&attributes, kernel));
  asked = session.device();
  return attributes.ptxVersion >= 90;
}

/// The most blocks of `kernel` that can form a cluster on this card.
template <class Kernel>
int largest_cluster(const Session& session, Kernel kernel, int threads) {
  if (!session.properties().clusters || !compiled_for_hopper(session, kernel)) return 1;
  session.check(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(16);
  config.blockDim = dim3(threads);
  int size = 1;
  session.check(cudaOccupancyMaxPotentialClusterSize(&size, kernel, &config));
  return std::min(size, 16);
}

/// Runs `kernel(first_block, arguments...)` over the grid. A block's number is `first_block + blockIdx.x`.
template <class... Parameters, class... Arguments>
void launch(Session& session, void (*kernel)(Index, Parameters...), const Grid& grid,
            const Arguments&... arguments) {
  const DeviceProperties& device = session.properties();
  if (grid.shared_bytes > 48 * 1024) {
    // Not this call's limit: the setting belongs to the kernel, which another thread may be launching.
    session.check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                       device.hardware_shared_bytes));
  }
  if (grid.cluster > 8) {
    session.check(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
  }
  cudaLaunchAttribute attribute{};
  if (grid.early) {
    attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attribute.val.programmaticStreamSerializationAllowed = 1;
  } else if (grid.cooperative) {
    attribute.id = cudaLaunchAttributeCooperative;
    attribute.val.cooperative = 1;
  } else {
    attribute.id = cudaLaunchAttributeClusterDimension;
    attribute.val.clusterDim = {static_cast<unsigned>(grid.cluster), 1, 1};
  }
  cudaLaunchConfig_t config{};
  config.blockDim = dim3(grid.threads);
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = static_cast<cudaStream_t>(session.stream());
  config.attrs = &attribute;
  config.numAttrs =
      grid.cluster > 1 || (grid.early && device.clusters && compiled_for_hopper(session, kernel)) ? 1 : 0;
  if (grid.cooperative) config.numAttrs = 1;

  constexpr double least_efficiency = 0.6;
  const double block_seconds =
      grid.layers * std::max({grid.cost.bytes / (least_efficiency * device.bytes_per_second),
                              grid.cost.cycles / device.cycles_per_second, 1e-10});
  const auto most = static_cast<Index>(std::min(device.launch_seconds / block_seconds + 1, 1e9));
  // Equal slices, in whole waves of blocks.
  const Index wave = Index{device.multiprocessors} * grid.cluster * grid.side_by_side;
  const Index slice = round_up(ceil_div(grid.blocks, std::max<Index>(ceil_div(grid.blocks, most), 1)), wave);
  for (Index first = 0; first < grid.blocks; first += slice) {
    const Index blocks = std::min(slice, grid.blocks - first);
    config.gridDim = dim3(static_cast<unsigned>(blocks), grid.layers);
    session.check(cudaLaunchKernelEx(&config, kernel, first, arguments...));
    session.pace(static_cast<double>(blocks) * block_seconds,
                 static_cast<double>(first) / static_cast<double>(grid.blocks));
  }
}

/// Waits until the kernel before has ended and its results are visible, and lets the next be launched.
__device__ __forceinline__ void follow_previous() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

/// The block's dynamic shared memory.
template <class T>
__device__ __forceinline__ T* shared_memory() {
  extern __shared__ uint4 dynamic_shared[];
  return reinterpret_cast<T*>(dynamic_shared);
}

__device__ __forceinline__ int thread_index() { return static_cast<int>(threadIdx.x); }
__device__ __forceinline__ int lane_index() { return thread_index() % warp_size; }
__device__ __forceinline__ int warp_index() { return thread_index() / warp_size; }

struct Division {
  Index quotient, remainder;
};

/// Skips the division, which takes dozens of instructions, in the commonest cases.
__device__ __forceinline__ Division divide(Index value, Index by) {
  if (value < by) return {0, value};
  if (by == 1) return {value, 0};
  return {value / by, value % by};
}

/// Applies a shuffle to each word of a value. A `char` stands for no value.
template <class T, class Shuffle>
__device__ __forceinline__ T shuffle_words(const T& value, const Shuffle& move) {
  if constexpr (sizeof(T) == 1) {
    return value;
  } else {
    struct Words {
      unsigned word[sizeof(T) / 4];
    };
    auto words = bit_cast<Words>(value);
#pragma unroll
    for (unsigned& word : words.word) word = move(word);
    return bit_cast<T>(words);
  }
}

/// The value that another lane holds.
template <class T>
__device__ __forceinline__ T shuffle(const T& value, int lane) {
  return shuffle_words(value, [&](unsigned word) { return __shfl_sync(whole_warp, word, lane); });
}

template <class T>
__device__ __forceinline__ T shuffle_xor(const T& value, int mask) {
  return shuffle_words(value, [&](unsigned word) { return __shfl_xor_sync(whole_warp, word, mask); });
}

/// Starts moving the sector at an address into the L2 cache. Unlike a load this needs no register to wait in.
__device__ __forceinline__ void prefetch([[maybe_unused]] const void* address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

/// Has the block copy a value from global memory to shared memory. A barrier must follow.
template <class T>
__device__ __forceinline__ void share(const T& from, T& to) {
  for (unsigned i = threadIdx.x; i < sizeof(T) / 4; i += blockDim.x)
    reinterpret_cast<unsigned*>(&to)[i] = reinterpret_cast<const unsigned*>(&from)[i];
}

/// Four neighbours, aligned so that they move in one access, or in as few as there can be.
template <class T>
struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) Quad {
  T at[4];
};

}  // namespace twinkern::gpu

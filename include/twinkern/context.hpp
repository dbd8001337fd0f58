#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "twinkern/error.hpp"

namespace twinkern {

enum class Device {
  automatic,  ///< GPU data stays on the GPU; host data goes there when that is faster, transfer included.
  cpu,
  gpu,  ///< Fails where there is none.
};

enum class InstructionSet { portable, avx2, avx512 };

/// Makes a large card take the paths of a small one.
struct GpuLimits {
  std::optional<int> shared_bytes;  ///< Shared memory per block, 48 KiB or more.
  bool clusters = true;             ///< Use thread-block clusters where the card has them.
  double launch_seconds = 0.02;     ///< Work is cut into launches no longer than about this.
  /// The card's memory that a call may use beside its arguments. Host arrays that need more go through in
  /// pieces.
  std::optional<std::int64_t> memory_bytes;
};

/// Where and how a call runs. Nothing in here changes a result.
///
/// A call whose outputs are all on the GPU may return before they are written: it is ordered on `stream`.
/// While that stream is captured into a CUDA graph, a call either can be replayed or fails before it uses the
/// stream.
struct Context {
  Device device = Device::automatic;
  int threads = 0;  ///< CPU threads; 0 takes OMP_NUM_THREADS, or every core that the process may use.
  /// CUDA device number. If empty, the main input's, or else the thread's current one.
  std::optional<int> gpu;
  void* stream = nullptr;  ///< A cudaStream_t.
  /// Called on the calling thread with the fraction done, about twenty times a second. Throw from it to stop
  /// the call; the exception reaches the caller.
  std::function<void(double)> progress;
  std::optional<InstructionSet> instruction_set;  ///< The best that the CPU has if empty.
  GpuLimits limits;
  std::int64_t piece_bytes = std::int64_t{1} << 30;  ///< Host memory for the pieces of a Store.
};

struct Hardware {
  int threads = 0;
  std::vector<InstructionSet> instruction_sets;  ///< Those this CPU runs, the best last.
  std::string gpu;                               ///< The GPU's name; empty if there is none to use.
  std::int64_t gpu_bytes = 0;
  std::string why_no_gpu;
  int gpus = 0;  ///< How many there are to choose from.
};

/// Loads the CUDA driver, but opens no context on any GPU.
TWINKERN_API Hardware hardware();

/// In bytes: of the machine, or the limit of the process's cgroup if that is less.
TWINKERN_API std::int64_t host_memory();

/// Working memory that is kept to make the next call faster.
struct HeldMemory {
  std::int64_t host_bytes = 0;  ///< Pinned for transfers: 512 MiB at most.
  /// On all GPUs: 64 MiB of each, and more only until a second after the last of a series of large calls.
  std::int64_t gpu_bytes = 0;
};

TWINKERN_API HeldMemory held_memory();

/// Frees the held memory, after waiting for the GPUs. Arrays, solvers and simulations keep their own.
TWINKERN_API void release_memory();

/// Waits for the work on the context's GPU stream.
TWINKERN_API void synchronize(const Context& context = {});

/// The device that this thread's latest call ran on.
TWINKERN_API Device last_device();

TWINKERN_API const char* name(InstructionSet set);
TWINKERN_API const char* version();

}  // namespace twinkern

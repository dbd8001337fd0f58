#pragma once

#include <cuda_runtime_api.h>

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>

#include "base/numbers.hpp"

namespace twinkern::gpu {

/// The working memory of one GPU.
///
/// Mapping memory takes longer than most calls that use it, but other programs need it too. So `kept_bytes`
/// stay mapped. A large call, one that takes more, gives the rest back as it ends, unless it follows another
/// within `linger`. Then a thread gives it back once that long has passed without one.
class Pool {
 public:
  static constexpr Index kept_bytes = 64 << 20;
  static constexpr std::chrono::seconds linger{1};

  /// The GPU must be current.
  cudaError_t open(int device);
  cudaMemPool_t handle() const { return handle_; }

  /// Mapped, but not in use.
  Index idle_bytes() const;

  void begin_large_call();
  /// `stream` is where the call's memory was freed.
  void end_large_call(cudaStream_t stream);

  /// Waits for the GPU and gives back all that is not in use, and the idle pinned buffers.
  void release();
  /// Ends the thread, before CUDA shuts down.
  void close();

 private:
  using Clock = std::chrono::steady_clock;

  void keep(std::uint64_t bytes) const;
  void shrink() const;
  void shrink_when_idle();

  int device_ = 0;
  cudaMemPool_t handle_ = nullptr;
  std::mutex mutex_;
  std::condition_variable changed_;
  int large_calls_ = 0;
  std::optional<Clock::time_point> last_end_;
  bool in_series_ = false, lingering_ = false, closed_ = false;
  std::thread timer_;
};

/// The pinned buffers that transfer rings have given back.
Index idle_pinned_bytes();
void release_pinned();

}  // namespace twinkern::gpu

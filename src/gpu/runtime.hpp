/// The CUDA runtime without CUDA's types. runtime.cpp implements it, or stub.cpp in a build without CUDA.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "base/numbers.hpp"

namespace twinkern::gpu {

constexpr bool built = TWINKERN_WITH_CUDA != 0;

/// Empty if there is a driver and a GPU.
const std::string& why_unavailable();
/// Whether this process has already paid for opening a context.
bool started();

/// A GPU, as far as the context's limits let a call use it.
struct DeviceProperties {
  const char* name = "";
  Index memory_bytes = 0;
  int device_count = 0;  ///< Of this machine.
  int multiprocessors = 0;
  int shared_bytes = 0;           ///< Per block.
  int hardware_shared_bytes = 0;  ///< The same, whatever the limits.
  bool clusters = false;
  double bytes_per_second = 0;
  double cycles_per_second = 0;  ///< Of all multiprocessors together.
  int double_slowdown = 0;       ///< float32 operations in the time of one float64 operation.
  double launch_seconds = 0;
};

/// Of the calling thread's current GPU. Opens no context.
DeviceProperties current_properties(const char* operation);

/// Makes a GPU current while it lives, without opening a context on the one that was.
class CurrentDevice {
 public:
  /// Keeps the current one if `wanted` is empty.
  explicit CurrentDevice(std::optional<int> wanted);
  CurrentDevice(const CurrentDevice&) = delete;
  CurrentDevice& operator=(const CurrentDevice&) = delete;
  ~CurrentDevice();

  int number = 0;
  int status = 0;  ///< A cudaError_t.

 private:
  void* previous_context_ = nullptr;
  int previous_capture_mode_ = 0;
  bool switched_ = false;
};

class Pool;

/// The GPU and the stream of one call. If the call fails, it leaves no work queued.
class Session {
 public:
  /// Runs on the context's GPU, or else on `preferred`, or else on the current one. `report` gets the
  /// fraction of a long launch that is done.
  Session(const char* operation, const Context& context, std::optional<int> preferred = {},
          std::function<void(double)> report = {});
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  const DeviceProperties& properties() const { return properties_; }
  int device() const { return current_.number; }
  void* stream() const { return stream_; }
  /// Whether the stream is being captured into a graph. Work is then only recorded, and cannot be waited for.
  bool capturing() const { return capturing_; }
  double free_bytes() const;
  /// Whether the driver must compile the kernels from PTX. Fails if the build has no code for this GPU.
  bool needs_compiling() const;

  /// From a pool, in stream order. It must not outlive the call.
  std::shared_ptr<void> allocate(Index bytes);
  std::shared_ptr<void> allocate_lasting(Index bytes) const;

  /// Between any memories. Pageable host memory may be reused as soon as this returns.
  void transfer(const void* from, void* to, Index bytes) const;
  /// From pageable host memory. A graph keeps a copy of it for its replays.
  void upload(const void* from, void* to, Index bytes) const;
  void fill(void* data, Index bytes, int byte) const;
  void wait() const;

  /// Notes that so much work was queued. After each launch's worth it waits for the launch before that, so
  /// the GPU never idles and the host is never far ahead, and reports `fraction`.
  void pace(double seconds, double fraction);

  /// Throws if `status`, a cudaError_t, is not success.
  void check(int status) const;

 private:
  void check_allocation(int status, Index bytes) const;

  const char* operation_;
  void* stream_;
  std::function<void(double)> report_;
  CurrentDevice current_;
  DeviceProperties properties_;
  bool capturing_ = false;
  int exceptions_ = 0;
  Pool* pool_ = nullptr;
  Index requested_ = 0;               ///< From the pool, in all.
  std::shared_ptr<Index> allocated_;  ///< Counted only under a limit.
  double queued_seconds_ = 0;
  std::shared_ptr<void> fence_;
};

}  // namespace twinkern::gpu

/// The CUDA runtime without CUDA's types. runtime.cpp implements it, or stub.cpp in a build without CUDA.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "base/numbers.hpp"

namespace twinkern::gpu {

constexpr bool built = TWINKERN_WITH_CUDA != 0;

/// Empty if a GPU can be used.
std::string why_unavailable();
/// Whether this process has already paid for starting CUDA.
bool started();

/// The card, as far as the context's limits let a call use it.
struct DeviceProperties {
  const char* name = "";
  Index memory_bytes = 0;
  int device_count = 0;  ///< The cards of this machine.
  int multiprocessors = 0;
  int shared_bytes = 0;  ///< Per block.
  bool clusters = false;
  double bytes_per_second = 0;
  double cycles_per_second = 0;  ///< Of all multiprocessors together.
  int double_slowdown = 0;       ///< float32 operations in the time of one float64 operation.
  double launch_seconds = 0;
};

/// The card and the stream of one call. Makes the card current while it lives.
class Session {
 public:
  /// `report` gets the fraction of a long launch that is done.
  Session(const char* operation, const Context& context, std::function<void(double)> report = {});
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  const DeviceProperties& properties() const { return properties_; }
  int device() const { return device_; }
  void* stream() const { return stream_; }
  double free_bytes() const;

  /// From a pool, in stream order. It must not outlive the call.
  std::shared_ptr<void> allocate(Index bytes) const;
  std::shared_ptr<void> allocate_lasting(Index bytes) const;

  /// Between any memories. Pageable host memory may be reused as soon as this returns.
  void transfer(const void* from, void* to, Index bytes) const;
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
  int device_ = 0, previous_device_ = 0;
  DeviceProperties properties_;
  void* pool_ = nullptr;
  std::shared_ptr<Index> allocated_;  ///< Counted only under a limit.
  double queued_seconds_ = 0;
  std::shared_ptr<void> fence_;
};

}  // namespace twinkern::gpu

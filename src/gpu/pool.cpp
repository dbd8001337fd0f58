#include "gpu/pool.hpp"

#include <system_error>
#include <utility>

#include "gpu/runtime.hpp"

namespace twinkern::gpu {

cudaError_t Pool::open(int device) {
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, device};
  device_ = device;
  const cudaError_t status = cudaMemPoolCreate(&handle_, &properties);
  if (status == cudaSuccess) keep(kept_bytes);
  return status;
}

Index Pool::idle_bytes() const {
  std::uint64_t reserved = 0;
  std::uint64_t used = 0;
  cudaMemPoolGetAttribute(handle_, cudaMemPoolAttrReservedMemCurrent, &reserved);
  cudaMemPoolGetAttribute(handle_, cudaMemPoolAttrUsedMemCurrent, &used);
  return max<Index>(static_cast<Index>(reserved - used), 0);
}

/// The driver unmaps what is idle beyond this whenever a stream is waited for.
void Pool::keep(std::uint64_t bytes) const {
  cudaMemPoolSetAttribute(handle_, cudaMemPoolAttrReleaseThreshold, &bytes);
}

void Pool::shrink() const {
  keep(kept_bytes);
  cudaMemPoolTrimTo(handle_, kept_bytes);
}

void Pool::begin_large_call() {
  const std::lock_guard lock(mutex_);
  in_series_ = large_calls_++ > 0 || (last_end_ && Clock::now() - *last_end_ < linger);
  keep(UINT64_MAX);
}

void Pool::end_large_call(cudaStream_t stream) {
  std::unique_lock lock(mutex_);
  if (in_series_ && !closed_ && !timer_.joinable()) {
    try {
      timer_ = std::thread([this] { shrink_when_idle(); });
    } catch (const std::system_error&) {
      closed_ = true;
    }
  }
  const bool lingers = in_series_ && !closed_;
  if (!lingers) {
    lock.unlock();
    cudaStreamSynchronize(stream);  // Only memory whose work is known to be done can be unmapped.
    lock.lock();
  }
  if (--large_calls_ == 0 && !lingers) shrink();
  last_end_ = Clock::now();
  if (lingers && !std::exchange(lingering_, true)) changed_.notify_one();
}

void Pool::shrink_when_idle() {
  const CurrentDevice current(device_);
  std::unique_lock lock(mutex_);
  while (!closed_) {
    const Clock::time_point due =
        large_calls_ > 0 || !last_end_ ? Clock::now() + linger : *last_end_ + linger;
    if (!lingering_) {
      changed_.wait(lock);
    } else if (Clock::now() < due) {
      changed_.wait_until(lock, due);
    } else {
      shrink();
      lingering_ = false;
    }
  }
}

void Pool::release() {
  const CurrentDevice current(device_);
  cudaDeviceSynchronize();
  release_pinned();
  const std::lock_guard lock(mutex_);
  cudaMemPoolTrimTo(handle_, 0);
  last_end_.reset();
  lingering_ = false;
  if (large_calls_ == 0) keep(kept_bytes);
}

void Pool::close() {
  std::unique_lock lock(mutex_);
  closed_ = true;
  changed_.notify_one();
  lock.unlock();
  if (timer_.joinable()) timer_.join();
}

}  // namespace twinkern::gpu

#include "gpu/runtime.hpp"

#include <cuda_runtime_api.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>

#include "base/errors.hpp"

namespace twinkern::gpu {
namespace {

constexpr int least_shared_bytes = 48 * 1024;

std::atomic<bool> has_started = false;
std::atomic<bool> forked_after_start = false;

const char* likely_cause(cudaError_t status) {
  switch (status) {
    case cudaErrorInsufficientDriver:
      return "there is no NVIDIA driver, or it is older than this build's CUDA";
    case cudaErrorNoDevice: return "no card is present, or CUDA_VISIBLE_DEVICES hides it";
    case cudaErrorInitializationError: return "the process may have forked after CUDA started; use spawn";
    case cudaErrorInvalidDevice: return "there is no card with that number";
    case cudaErrorMemoryAllocation: return "other programs may hold the GPU's memory";
    case cudaErrorLaunchTimeout: return "the display watchdog ended a launch; lower launch_seconds";
    case cudaErrorIllegalAddress:
      return "a view may reach past its allocation, or call host memory GPU memory";
    case cudaErrorInvalidResourceHandle: return "the stream may be destroyed or belong to another card";
    case cudaErrorNoKernelImageForDevice:
      return "this build has no code for the card; build again on this machine";
    case cudaErrorUnsupportedPtxVersion: return "the driver is older than this build's CUDA; update it";
    default: return "earlier work on this GPU may have failed";
  }
}

std::string explain(cudaError_t status) {
  cudaGetLastError();  // Or the next launch would report it again.
  return std::string(cudaGetErrorName(status)) + " (" + likely_cause(status) + ")";
}

cudaStream_t as_stream(void* stream) { return static_cast<cudaStream_t>(stream); }

struct KnownCard {
  cudaDeviceProp properties{};
  DeviceProperties device;
  cudaMemPool_t pool = nullptr;
};

const KnownCard& known_card(const Session& session, int device) {
  static std::mutex mutex;
  static std::map<int, KnownCard> cards;
  const std::lock_guard lock(mutex);
  KnownCard& known = cards[device];
  if (known.pool != nullptr) return known;

  const auto attribute = [&](cudaDeviceAttr which) {
    int value = 0;
    session.check(cudaDeviceGetAttribute(&value, which, device));
    return value;
  };
  session.check(cudaGetDeviceProperties(&known.properties, device));
  DeviceProperties& device = known.device;
  session.check(cudaGetDeviceCount(&device.device_count));
  device.name = known.properties.name;
  device.memory_bytes = static_cast<Index>(known.properties.totalGlobalMem);
  device.multiprocessors = known.properties.multiProcessorCount;
  device.shared_bytes = static_cast<int>(known.properties.sharedMemPerBlockOptin);
  device.clusters = attribute(cudaDevAttrClusterLaunch) != 0;
  device.bytes_per_second = 2e3 * attribute(cudaDevAttrMemoryClockRate) * known.properties.memoryBusWidth / 8;
  device.cycles_per_second = 1e3 * attribute(cudaDevAttrClockRate) * device.multiprocessors;
  device.double_slowdown = attribute(cudaDevAttrSingleToDoublePrecisionPerfRatio);

  cudaMemPoolProps pool{};
  pool.allocType = cudaMemAllocationTypePinned;
  pool.location = {cudaMemLocationTypeDevice, device};
  session.check(cudaMemPoolCreate(&known.pool, &pool));
  // Mapping memory anew takes longer than most calls, so some is kept between them.
  std::uint64_t kept = device.memory_bytes / 8;
  session.check(cudaMemPoolSetAttribute(known.pool, cudaMemPoolAttrReleaseThreshold, &kept));
  return known;
}

std::string start() {
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) return explain(status);
  int device = 0;
  int major = 0;
  int minor = 0;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device);
  cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device);
  if (10 * major + minor < 75) return "the card's compute capability is under 7.5";
  pthread_atfork(nullptr, nullptr, [] { forked_after_start = true; });
  has_started = true;
  return {};
}

}  // namespace

std::string why_unavailable() {
  static const std::string reason = start();
  return forked_after_start ? "this process forked after CUDA had started; start workers with spawn" : reason;
}

bool started() { return has_started; }

Session::Session(const char* operation, const Context& context, std::function<void(double)> report)
    : operation_(operation), stream_(context.stream), report_(std::move(report)) {
  if (const std::string reason = why_unavailable(); !reason.empty()) {
    fail(Error::Kind::device, operation, "no GPU: ", reason, "; use the CPU");
  }
  const GpuLimits& limits = context.limits;
  if (limits.shared_bytes.value_or(least_shared_bytes) < least_shared_bytes || !(limits.launch_seconds > 0)) {
    bad_value(operation, "the GPU limits must allow 48 KiB of shared memory and a positive launch time");
  }
  check(cudaGetDevice(&previous_device_));
  device_ = context.gpu.value_or(previous_device_);
  const KnownCard& known = known_card(*this, device_);
  if (device_ != previous_device_) check(cudaSetDevice(device_));
  pool_ = known.pool;
  properties_ = known.device;
  properties_.shared_bytes =
      std::min(properties_.shared_bytes, limits.shared_bytes.value_or(properties_.shared_bytes));
  if (limits.memory_bytes) {
    if (*limits.memory_bytes < 1 << 20) bad_value(operation, "the GPU limits must allow 1 MiB of memory");
    properties_.memory_bytes = std::min(properties_.memory_bytes, *limits.memory_bytes);
    allocated_ = std::make_shared<Index>(0);
  }
  properties_.clusters = properties_.clusters && limits.clusters;
  properties_.launch_seconds = limits.launch_seconds;
}

Session::~Session() {
  if (device_ != previous_device_) cudaSetDevice(previous_device_);
}

void Session::check(int status) const {
  if (status == cudaSuccess) return;
  const auto kind = status == cudaErrorMemoryAllocation ? Error::Kind::memory : Error::Kind::device;
  fail(kind, operation_, explain(static_cast<cudaError_t>(status)));
}

double Session::free_bytes() const {
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&free, &total));
  std::uint64_t reserved = 0;
  std::uint64_t used = 0;
  check(cudaMemPoolGetAttribute(static_cast<cudaMemPool_t>(pool_), cudaMemPoolAttrReservedMemCurrent,
                                &reserved));
  check(cudaMemPoolGetAttribute(static_cast<cudaMemPool_t>(pool_), cudaMemPoolAttrUsedMemCurrent, &used));
  return static_cast<double>(std::min<Index>(static_cast<Index>(free + reserved - used),
                                             properties_.memory_bytes - (allocated_ ? *allocated_ : 0)));
}

void Session::check_allocation(int status, Index bytes) const {
  if (status != cudaErrorMemoryAllocation) return check(status);
  cudaGetLastError();
  fail(Error::Kind::memory, operation_, "out of GPU memory (cudaErrorMemoryAllocation): needs ",
       describe_bytes(static_cast<double>(bytes)), " more and ", describe_bytes(free_bytes()),
       " are free; use a smaller input or the CPU");
}

std::shared_ptr<void> Session::allocate(Index bytes) const {
  // The pool would map all that the card has before it gave up.
  if (bytes > properties_.memory_bytes - (allocated_ ? *allocated_ : 0))
    check_allocation(cudaErrorMemoryAllocation, bytes);
  void* data = nullptr;
  cudaStream_t stream = as_stream(stream_);
  check_allocation(
      cudaMallocFromPoolAsync(&data, std::max<Index>(bytes, 1), static_cast<cudaMemPool_t>(pool_), stream),
      bytes);
  if (allocated_) *allocated_ += bytes;
  return {data, [stream, bytes, allocated = allocated_](void* block) {
            cudaFreeAsync(block, stream);
            if (allocated) *allocated -= bytes;
          }};
}

std::shared_ptr<void> Session::allocate_lasting(Index bytes) const {
  void* data = nullptr;
  check_allocation(cudaMalloc(&data, std::max<Index>(bytes, 1)), bytes);
  return {data, cudaFree};
}

void Session::transfer(const void* from, void* to, Index bytes) const {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, as_stream(stream_)));
}

void Session::fill(void* data, Index bytes, int byte) const {
  check(cudaMemsetAsync(data, byte, bytes, as_stream(stream_)));
}

void Session::wait() const { check(cudaStreamSynchronize(as_stream(stream_))); }

void Session::pace(double seconds, double fraction) {
  queued_seconds_ += seconds;
  if (queued_seconds_ < properties_.launch_seconds / 2) return;
  queued_seconds_ = 0;
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  std::shared_ptr<void> fence(event, cudaEventDestroy);
  check(cudaEventRecord(event, as_stream(stream_)));
  if (fence_) check(cudaEventSynchronize(static_cast<cudaEvent_t>(fence_.get())));
  fence_ = std::move(fence);
  if (report_) report_(fraction);
}

}  // namespace twinkern::gpu

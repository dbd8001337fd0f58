#include "gpu/runtime.hpp"

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstdlib>
#include <exception>
#include <map>
#include <mutex>

#include "base/errors.hpp"
#include "gpu/pool.hpp"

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

void check(const char* operation, cudaError_t status) {
  if (status == cudaSuccess) return;
  fail(status == cudaErrorMemoryAllocation ? Error::Kind::memory : Error::Kind::device, operation,
       explain(status));
}

/// The runtime cannot say whether a thread has a context, or leave it without one.
struct Driver {
  int (*get_context)(void**) = nullptr;
  int (*set_context)(void*) = nullptr;
} driver;

struct KnownDevice {
  std::string name;
  DeviceProperties properties;
  std::unique_ptr<Pool> pool;
};

/// Never destroyed, since other threads may be in a call when the process ends.
struct KnownDevices {
  std::mutex mutex;
  std::map<int, KnownDevice> by_number;
};
KnownDevices& known_devices() {
  static auto* const devices = new KnownDevices;
  return *devices;
}

std::vector<Pool*> open_pools() {
  std::vector<Pool*> pools;
  if (forked_after_start) return pools;
  const std::lock_guard lock(known_devices().mutex);
  for (const auto& [number, known] : known_devices().by_number) {
    if (known.pool) pools.push_back(known.pool.get());
  }
  return pools;
}

void describe_device(const char* operation, int number, KnownDevice& known) {
  const auto attribute = [&](cudaDeviceAttr which) {
    int value = 0;
    check(operation, cudaDeviceGetAttribute(&value, which, number));
    return value;
  };
  cudaDeviceProp found{};
  check(operation, cudaGetDeviceProperties(&found, number));
  if (10 * found.major + found.minor < 75)
    fail(Error::Kind::device, operation, "the compute capability of ", found.name,
         " is under 7.5; use the CPU");
  DeviceProperties& device = known.properties;
  check(operation, cudaGetDeviceCount(&device.device_count));
  device.memory_bytes = static_cast<Index>(found.totalGlobalMem);
  device.multiprocessors = found.multiProcessorCount;
  device.shared_bytes = device.hardware_shared_bytes = static_cast<int>(found.sharedMemPerBlockOptin);
  device.clusters = attribute(cudaDevAttrClusterLaunch) != 0;
  device.bytes_per_second = 2e3 * attribute(cudaDevAttrMemoryClockRate) * found.memoryBusWidth / 8;
  device.cycles_per_second = 1e3 * attribute(cudaDevAttrClockRate) * device.multiprocessors;
  device.double_slowdown = attribute(cudaDevAttrSingleToDoublePrecisionPerfRatio);
  known.name = found.name;
  device.name = known.name.c_str();
}

/// `with_pool` needs the GPU to be current, and opens its context.
const KnownDevice& known_device(const char* operation, int number, bool with_pool) {
  const std::lock_guard lock(known_devices().mutex);
  KnownDevice& known = known_devices().by_number[number];
  if (known.name.empty()) describe_device(operation, number, known);
  if (!with_pool || known.pool) return known;
  auto pool = std::make_unique<Pool>();
  check(operation, pool->open(number));
  known.pool = std::move(pool);
  if (!has_started.exchange(true)) {
    std::atexit([] {
      for (Pool* each : open_pools()) each->close();
    });
  }
  return known;
}

std::string start() {
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) return explain(status);
  pthread_atfork(nullptr, nullptr, [] { forked_after_start = true; });
  if (void* library = dlopen("libcuda.so.1", RTLD_LAZY)) {
    driver = {reinterpret_cast<int (*)(void**)>(dlsym(library, "cuCtxGetCurrent")),
              reinterpret_cast<int (*)(void*)>(dlsym(library, "cuCtxSetCurrent"))};
  }
  return driver.get_context != nullptr && driver.set_context != nullptr ? ""
                                                                        : "libcuda.so.1 cannot be loaded";
}

/// Returns `wanted`.
std::optional<int> require_gpu(const char* operation, std::optional<int> wanted = {}) {
  if (const std::string& reason = why_unavailable(); !reason.empty())
    fail(Error::Kind::device, operation, "no GPU: ", reason, "; use the CPU");
  return wanted;
}

/// The device of the thread's CUDA context, or 0 if it has none. `context` receives the context.
int current_device(void*& context) {
  int number = 0;
  driver.get_context(&context);
  if (context != nullptr) cudaGetDevice(&number);
  return number;
}

}  // namespace

const std::string& why_unavailable() {
  static const auto* const reason = new std::string(start());
  static const auto* const forked =
      new std::string("this process forked after CUDA had started; start workers with spawn");
  return forked_after_start ? *forked : *reason;
}

bool started() { return has_started; }

DeviceProperties current_properties(const char* operation) {
  require_gpu(operation);
  void* context = nullptr;
  return known_device(operation, current_device(context), false).properties;
}

CurrentDevice::CurrentDevice(std::optional<int> wanted) {
  // In the default mode, allocating or waiting here would spoil a graph that any other stream is capturing.
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  cudaThreadExchangeStreamCaptureMode(&mode);
  previous_capture_mode_ = mode;
  const int previous = current_device(previous_context_);
  number = wanted.value_or(previous);
  switched_ = number != previous;
  if (switched_ || previous_context_ == nullptr) status = cudaSetDevice(number);
}

CurrentDevice::~CurrentDevice() {
  auto mode = static_cast<cudaStreamCaptureMode>(previous_capture_mode_);
  cudaThreadExchangeStreamCaptureMode(&mode);
  // cudaSetDevice would open a context on GPU 0 in a thread that had none.
  if (switched_) driver.set_context(previous_context_);
}

Session::Session(const char* operation, const Context& context, std::optional<int> preferred,
                 std::function<void(double)> report)
    : operation_(operation),
      stream_(context.stream),
      report_(std::move(report)),
      current_(require_gpu(operation, context.gpu ? context.gpu : preferred)),
      exceptions_(std::uncaught_exceptions()) {
  const GpuLimits& limits = context.limits;
  if (limits.shared_bytes.value_or(least_shared_bytes) < least_shared_bytes || !(limits.launch_seconds > 0)) {
    bad_value(operation, "the GPU limits must allow 48 KiB of shared memory and a positive launch time");
  }
  check(current_.status);
  const KnownDevice& known = known_device(operation, device(), true);
  pool_ = known.pool.get();
  properties_ = known.properties;
  properties_.shared_bytes = min(properties_.shared_bytes, limits.shared_bytes.value_or(INT_MAX));
  if (limits.memory_bytes) {
    if (*limits.memory_bytes < 1 << 20) bad_value(operation, "the GPU limits must allow 1 MiB of memory");
    properties_.memory_bytes = min(properties_.memory_bytes, *limits.memory_bytes);
    allocated_ = std::make_shared<Index>(0);
  }
  properties_.clusters = properties_.clusters && limits.clusters;
  properties_.launch_seconds = limits.launch_seconds;
  if (stream_ == nullptr) return;  // The default stream cannot be captured.
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(as_stream(stream_), &capture));
  capturing_ = capture != cudaStreamCaptureStatusNone;
}

Session::~Session() {
  if (capturing_) return;
  if (std::uncaught_exceptions() > exceptions_) cudaStreamSynchronize(as_stream(stream_));
  if (requested_ > Pool::kept_bytes) pool_->end_large_call(as_stream(stream_));
}

void Session::check(int status) const { gpu::check(operation_, static_cast<cudaError_t>(status)); }

double Session::free_bytes() const {
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&free, &total));
  return static_cast<double>(min(static_cast<Index>(free) + pool_->idle_bytes(),
                                 properties_.memory_bytes - (allocated_ ? *allocated_ : 0)));
}

void Session::check_allocation(int status, Index bytes) const {
  if (status != cudaErrorMemoryAllocation) return check(status);
  cudaGetLastError();
  fail(Error::Kind::memory, operation_, "out of GPU memory (cudaErrorMemoryAllocation): needs ",
       describe_bytes(static_cast<double>(bytes)), " more and ", describe_bytes(free_bytes()),
       " are free; use a smaller input or the CPU");
}

std::shared_ptr<void> Session::allocate(Index bytes) {
  // The pool would map all that the card has before it gave up.
  if (bytes > properties_.memory_bytes - (allocated_ ? *allocated_ : 0))
    check_allocation(cudaErrorMemoryAllocation, bytes);
  // A graph has memory of its own.
  if (!capturing_ && requested_ <= Pool::kept_bytes && (requested_ += bytes) > Pool::kept_bytes)
    pool_->begin_large_call();
  void* data = nullptr;
  cudaStream_t stream = as_stream(stream_);
  check_allocation(cudaMallocFromPoolAsync(&data, std::max<Index>(bytes, 1), pool_->handle(), stream), bytes);
  if (allocated_) *allocated_ += bytes;
  return {data, [stream, bytes, allocated = allocated_](void* block) {
            cudaFreeAsync(block, stream);
            if (allocated) *allocated -= bytes;
          }};
}

std::shared_ptr<void> Session::allocate_lasting(Index bytes) const {
  if (capturing_)
    bad_value(
        operation_,
        "an Array cannot be allocated while a CUDA graph is captured; allocate it before, and pass its view");
  void* data = nullptr;
  check_allocation(cudaMalloc(&data, std::max<Index>(bytes, 1)), bytes);
  return {data, [number = device()](void* block) {
            if (forked_after_start) return;
            const CurrentDevice current(number);
            cudaFree(block);
          }};
}

void Session::upload(const void* from, void* to, Index bytes) const {
  if (!capturing_) return transfer(from, to, bytes);
  using Bytes = std::vector<std::byte>;
  cudaStreamCaptureStatus status{};
  cudaGraph_t graph = nullptr;
  check(cudaStreamGetCaptureInfo(as_stream(stream_), &status, nullptr, &graph));
  auto copy = std::make_unique<Bytes>(static_cast<const std::byte*>(from),
                                      static_cast<const std::byte*>(from) + bytes);
  cudaUserObject_t owner = nullptr;
  check(cudaUserObjectCreate(
      &owner, copy.get(), [](void* kept) { delete static_cast<Bytes*>(kept); }, 1,
      cudaUserObjectNoDestructorSync));
  const Bytes* kept = copy.release();
  check(cudaGraphRetainUserObject(graph, owner, 1, cudaGraphUserObjectMove));
  transfer(kept->data(), to, bytes);
}

void Session::transfer(const void* from, void* to, Index bytes) const {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, as_stream(stream_)));
}

void Session::fill(void* data, Index bytes, int byte) const {
  check(cudaMemsetAsync(data, byte, bytes, as_stream(stream_)));
}

void Session::wait() const {
  if (capturing_) bad_value(operation_, "a stream that is captured into a CUDA graph cannot be waited for");
  check(cudaStreamSynchronize(as_stream(stream_)));
}

void Session::pace(double seconds, double fraction) {
  queued_seconds_ += seconds;
  if (capturing_ || queued_seconds_ < properties_.launch_seconds / 2) return;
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

namespace twinkern {

HeldMemory held_memory() {
  HeldMemory held;
  for (const gpu::Pool* pool : gpu::open_pools()) {
    held.gpu_bytes += pool->idle_bytes();
    held.host_bytes = gpu::idle_pinned_bytes();
  }
  return held;
}

void release_memory() {
  for (gpu::Pool* pool : gpu::open_pools()) pool->release();
}

}  // namespace twinkern

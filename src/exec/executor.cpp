#include "exec/executor.hpp"

#include <algorithm>
#include <cstring>

#include "base/errors.hpp"
#include "base/views.hpp"
#include "cpu/cores.hpp"
#include "exec/parallel.hpp"

namespace twinkern {
namespace {

thread_local Device latest_device = Device::cpu;
const Context plain_context;

/// Does not touch CUDA unless the GPU would win, so that small calls leave a process free to fork.
bool gpu_is_faster(const char* operation, const Context& context, const Workload& workload, int threads) {
  constexpr double start_seconds = 0.4;
  constexpr double wait_seconds = 1e-4;
  constexpr double pageable_bytes_per_second = 6e9;
  constexpr double threads_per_gpu = 200;
  constexpr double memory_per_byte_moved = 8;
  // For the kernels' code and local memory.
  constexpr double least_free_bytes = 2e8;
  constexpr double compile_seconds = 60;
  const double gpu_seconds = (gpu::started() ? 0 : start_seconds) + workload.waits * wait_seconds +
                             workload.bytes / pageable_bytes_per_second +
                             workload.cpu_seconds / threads_per_gpu;
  const double saved_seconds = workload.cpu_seconds / threads - gpu_seconds;
  if (!(saved_seconds > 0) || !gpu::why_unavailable().empty()) return false;
  const double needed_bytes = memory_per_byte_moved * min(workload.bytes, workload.streams ? 1e8 : infinity) +
                              (context.limits.memory_bytes ? 0 : least_free_bytes);
  try {
    const gpu::Session session(operation, context, workload.place.gpu);
    return !session.capturing() && session.free_bytes() > needed_bytes &&
           (!session.needs_compiling() || saved_seconds > compile_seconds);
  } catch (const Error& error) {
    // It is full, taken, broken by earlier work, or one that this build has no code for.
    if (error.kind() == Error::Kind::value) throw;
    return false;
  }
}

}  // namespace

const char* replay_obstacle(std::initializer_list<const ConstArrayView*> arrays) {
  const auto elsewhere = [](const ConstArrayView* view) {
    return view != nullptr && view->memory != Memory::gpu;
  };
  return std::ranges::any_of(arrays, elsewhere)
             ? "one of its arrays is not on the GPU; move it there before the capture"
             : nullptr;
}

Executor::Executor(const char* operation, const Context& context, const Workload& workload, Role role)
    : operation_(operation),
      context_(context),
      preferred_gpu_(workload.place.gpu),
      replay_obstacle_(workload.replay_obstacle),
      threads_(context.threads == 0 ? cpu::default_threads() : context.threads),
      instruction_set_(context.instruction_set.value_or(cpu::best_instruction_set())) {
  if (context.threads < 0 || context.threads > cpu::most_threads) {
    bad_value(operation, "threads is ", context.threads, "; use 1 to ", cpu::most_threads,
              ", or 0 for all cores");
  }
  if (context.piece_bytes < 1 << 20)
    bad_value(operation, "piece_bytes is ", context.piece_bytes, "; it must be 1 MiB or more");
  if (instruction_set_ > cpu::best_instruction_set()) {
    bad_value(operation, "this CPU has no ", name(instruction_set_), "; its best instruction set is ",
              name(cpu::best_instruction_set()));
  }
  const bool automatic = context.device == Device::automatic;
  const bool there = workload.place.memory == Memory::gpu;
  on_gpu_ = automatic ? there || gpu_is_faster(operation, context, workload, threads_)
                      : context.device == Device::gpu;
  can_fall_back_ = automatic && on_gpu_ && (!there || workload.came_from_host);
  if (on_gpu_) gpu();
  if (role == Role::main) latest_device = on_gpu_ ? Device::gpu : Device::cpu;
}

Executor::Executor(const char* operation, InstructionSet instruction_set)
    : operation_(operation), context_(plain_context), instruction_set_(instruction_set) {}

gpu::Session& Executor::gpu() {
  if (session_) return *session_;
  session_.emplace(operation_, context_, preferred_gpu_, [this](double fraction) { report(fraction); });
  const char* obstacle = on_gpu_ ? replay_obstacle_
                                 : "it needs values of a GPU array on the host; pass them as a host array, "
                                   "or call it outside the capture";
  if (session_->capturing() && obstacle != nullptr) {
    session_.reset();
    bad_value(operation_, "cannot be captured in a CUDA graph: ", obstacle);
  }
  return *session_;
}

void Executor::check_gpu(const Place& place) {
  if (!place.gpu || *place.gpu == gpu().device()) return;
  bad_value(operation_, "an array is on GPU ", *place.gpu, " but the call runs on GPU ", gpu().device(),
            "; put all arrays on that one");
}

std::shared_ptr<void> Executor::allocate(Memory where, Index bytes) {
  if (where == Memory::host) return allocate_host(operation_, bytes);
  return lasting_ > 0 ? gpu().allocate_lasting(bytes) : gpu().allocate(bytes);
}

void Executor::require(double bytes) {
  // Asking a card takes longer than a small call.
  if (bytes < 1e8 && !context_.limits.memory_bytes) return;
  const double there = on_gpu_ ? gpu().free_bytes() : static_cast<double>(host_memory());
  if (bytes <= there) return;
  fail(Error::Kind::memory, operation_, "needs about ", describe_bytes(bytes),
       on_gpu_ ? " of GPU memory, and " : " of memory, and this machine has ", describe_bytes(there),
       on_gpu_ ? " are free; use a smaller problem or the CPU" : "; use a smaller problem");
}

ArrayView Executor::temporary(const Shape& shape, DType dtype, const Shape& like) {
  temporaries_.push_back(allocate(memory(), dense_bytes(operation_, shape, dtype)));
  return {temporaries_.back().get(), dtype, shape, dense_strides(shape, like), memory()};
}

ConstArrayView Executor::input(const ConstArrayView& view) {
  if (holds(view)) return view;
  const Staged staged = stage(view);
  temporaries_.push_back(staged.storage);
  return staged.view;
}

Staged Executor::stage(const ConstArrayView& view) {
  if (holds(view)) return {view, nullptr};
  // A broadcast axis stays one.
  ConstArrayView distinct = view;
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.strides[axis] == 0) distinct.shape[axis] = std::min<Index>(view.shape[axis], 1);
  }
  const auto storage = allocate(memory(), dense_bytes(operation_, distinct.shape, view.dtype));
  ArrayView staged{storage.get(), view.dtype, distinct.shape, dense_strides(distinct.shape, view.strides),
                   memory()};
  copy(distinct, staged);
  staged.shape = view.shape;
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.strides[axis] == 0) staged.strides[axis] = 0;
  }
  return {staged, storage};
}

ArrayView Executor::output(const ArrayView& view) {
  if (holds(view)) {
    commit();
    return view;
  }
  staged_outputs_.emplace_back(temporary(view.shape, view.dtype, view.strides), view);
  return staged_outputs_.back().first;
}

void Executor::finish() {
  commit();
  for (const auto& [staged, view] : staged_outputs_) copy(staged, view);
  staged_outputs_.clear();
}

void Executor::fill(void* data, Index bytes, int byte) {
  if (on_gpu_) return gpu().fill(data, bytes, byte);
  parallel_for(*this, bytes, 4 << 20, [&](Index begin, Index end) {
    std::memset(static_cast<std::byte*>(data) + begin, byte, end - begin);
  });
}

void Executor::upload_bytes(const void* from, void* to, Index bytes) {
  if (bytes == 0) return;
  if (on_gpu_) return gpu().upload(from, to, bytes);
  std::memcpy(to, from, bytes);
}

void Executor::download_bytes(const void* from, void* to, Index bytes) {
  if (bytes == 0) return;
  if (!on_gpu_) return static_cast<void>(std::memcpy(to, from, bytes));
  gpu().transfer(from, to, bytes);
  gpu().wait();
}

void Executor::report(double fraction) {
  if (!context_.progress || silenced_ > 0) return;
  const auto now = std::chrono::steady_clock::now();
  if (!last_report_) last_report_ = now;
  if (now - *last_report_ < std::chrono::milliseconds(50)) return;
  last_report_ = now;
  reported_ = std::clamp(stage_start_ + fraction * stage_length_, reported_, 1.0);
  const DefaultRounding whatever_the_callback_does;
  context_.progress(reported_);
}

Executor::Stage::Stage(Executor& executor, double index, double count)
    : executor_(executor), start_(executor.stage_start_), length_(executor.stage_length_) {
  executor.stage_length_ = length_ / count;
  executor.stage_start_ = start_ + index * executor.stage_length_;
}

Executor::Stage::~Stage() {
  executor_.stage_start_ = start_;
  executor_.stage_length_ = length_;
}

Hardware hardware() {
  Hardware found;
  found.threads = cpu::default_threads(true);
  for (const auto set : {InstructionSet::portable, InstructionSet::avx2, InstructionSet::avx512}) {
    if (set <= cpu::best_instruction_set()) found.instruction_sets.push_back(set);
  }
  found.why_no_gpu = gpu::why_unavailable();
  if (!found.why_no_gpu.empty()) return found;
  try {
    const gpu::DeviceProperties device = gpu::current_properties("hardware");
    found.gpu = device.name;
    found.gpus = device.device_count;
    found.gpu_bytes = device.memory_bytes;
  } catch (const Error& error) {
    found.why_no_gpu = error.what();
  }
  return found;
}

void synchronize(const Context& context) { gpu::Session("synchronize", context).wait(); }

Device last_device() { return latest_device; }

const char* name(InstructionSet set) {
  constexpr const char* names[] = {"portable", "avx2", "avx512"};
  return names[static_cast<int>(set)];
}

const char* version() { return TWINKERN_VERSION; }

}  // namespace twinkern

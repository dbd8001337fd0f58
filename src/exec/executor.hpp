#pragma once

#include <chrono>
#include <optional>
#include <vector>

#include "base/memory.hpp"
#include "cpu/rounding.hpp"
#include "gpu/runtime.hpp"

namespace twinkern {

/// What Device::automatic decides by.
struct Workload {
  Memory memory = Memory::host;  ///< Where the main input is.
  double bytes = 0;              ///< To be moved if host data goes to the GPU.
  double cpu_seconds = 0;        ///< On one thread, roughly.
  double waits = 1;              ///< Times that the host would wait for the GPU.
  bool streams = false;          ///< Whether it can go through the GPU in pieces.
};

/// An array on the device of a call.
struct Staged {
  ConstArrayView view;
  std::shared_ptr<void> storage;  ///< Empty if the array was there already.
};

/// One call in progress: its device, its working memory, its staged arrays and its progress.
class Executor {
 public:
  /// A helper does not count as where the call ran.
  enum class Role { main, helper };

  Executor(const char* operation, const Context& context, const Workload& workload, Role role = Role::main);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;

  const char* operation() const { return operation_; }
  const Context& context() const { return context_; }
  bool on_gpu() const { return on_gpu_; }
  Memory memory() const { return on_gpu_ ? Memory::gpu : Memory::host; }
  int threads() const { return threads_; }
  InstructionSet instruction_set() const { return instruction_set_; }
  gpu::Session& gpu();

  /// An executor for work that one thread of this one does alone.
  Executor single_threaded() const { return {operation_, instruction_set_}; }

  template <class T>
  Scratch<T> scratch(Index count) {
    return Scratch<T>(allocate(memory(), count * static_cast<Index>(sizeof(T))));
  }

  /// While it lives, scratch memory may outlive the call. That is slower to get on the GPU.
  class Lasting {
   public:
    explicit Lasting(Executor& executor) : executor_(executor) { ++executor.lasting_; }
    Lasting(const Lasting&) = delete;
    Lasting& operator=(const Lasting&) = delete;
    ~Lasting() { --executor_.lasting_; }

   private:
    Executor& executor_;
  };

  /// Fails, saying how much is needed, unless the device has so much memory.
  void require(double bytes);

  /// Frees the temporaries that were made while it lived.
  class Scope {
   public:
    explicit Scope(Executor& executor) : executor_(executor), kept_(executor.temporaries_.size()) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { executor_.temporaries_.resize(kept_); }

   private:
    Executor& executor_;
    std::size_t kept_;
  };

  /// A dense array on this device that lives as long as the executor.
  ArrayView temporary(const Shape& shape, DType dtype, const Shape& like = {});

  /// The same values on this device: `view` itself if it is there already.
  Staged stage(const ConstArrayView& view);
  /// The same, for as long as the executor lives.
  ConstArrayView input(const ConstArrayView& view);
  /// Where kernels write what is to end up in `view`. It gets there in finish().
  ArrayView output(const ArrayView& view);
  void finish();

  /// Copies between any memories and layouts; see twinkern::copy.
  void copy(const ConstArrayView& from, const ArrayView& to);

  template <class T>
  void fill_bytes(T* data, Index count, int byte) {
    fill(data, count * static_cast<Index>(sizeof(T)), byte);
  }

  template <class T>
  Scratch<T> upload(const std::vector<T>& values) {
    auto copied = scratch<T>(static_cast<Index>(values.size()));
    move_bytes(values.data(), copied.get(), static_cast<Index>(values.size() * sizeof(T)));
    return copied;
  }

  /// Waits for the device.
  template <class T>
  T download(const T* value) {
    T copied;
    move_bytes(value, &copied, sizeof(T));
    if (on_gpu_) gpu().wait();
    return copied;
  }

  template <class T>
  std::vector<T> download(const T* values, Index count) {
    std::vector<T> copied(count);
    move_bytes(values, copied.data(), count * static_cast<Index>(sizeof(T)));
    if (on_gpu_) gpu().wait();
    return copied;
  }

  /// In C order. Waits for the device.
  template <class T>
  std::vector<T> download_all(const ConstArrayView& view) {
    std::vector<T> values(view.size());
    copy(view, {values.data(), view.shape});
    return values;
  }

  /// Passes on how much of the current stage is done. Throws whatever the caller's callback throws.
  void report(double fraction);

  /// While it lives, reports count as part `index` of `count` equal parts of the enclosing stage.
  class Stage {
   public:
    Stage(Executor& executor, double index, double count);
    /// For preparations, which count as no progress.
    explicit Stage(Executor& executor) : Stage(executor, 0, infinity) {}
    Stage(const Stage&) = delete;
    Stage& operator=(const Stage&) = delete;
    ~Stage();

   private:
    Executor& executor_;
    double start_, length_;
  };

  /// While it lives nothing is reported, so the caller cannot stop the call.
  class Uninterrupted {
   public:
    explicit Uninterrupted(Executor& executor) : executor_(executor) { ++executor.silenced_; }
    Uninterrupted(const Uninterrupted&) = delete;
    Uninterrupted& operator=(const Uninterrupted&) = delete;
    ~Uninterrupted() { --executor_.silenced_; }

   private:
    Executor& executor_;
  };

 private:
  Executor(const char* operation, InstructionSet instruction_set);

  std::shared_ptr<void> allocate(Memory where, Index bytes);
  void fill(void* data, Index bytes, int byte);
  void move_bytes(const void* from, void* to, Index bytes);

  DefaultRounding rounding_;
  const char* operation_;
  const Context& context_;
  bool on_gpu_ = false;
  int threads_ = 1;
  InstructionSet instruction_set_;
  std::optional<gpu::Session> session_;
  std::vector<std::shared_ptr<void>> temporaries_;
  std::vector<std::pair<ArrayView, ArrayView>> staged_outputs_;
  int silenced_ = 0, lasting_ = 0;
  double stage_start_ = 0, stage_length_ = 1, reported_ = 0;
  std::chrono::steady_clock::time_point last_report_;
};

/// Runs `on_gpu` or `on_cpu`. `on_gpu` is a generic lambda, so a build without CUDA never instantiates it and
/// needs none of the kernels that it names.
template <class OnCpu, class OnGpu>
void on_device(Executor& executor, OnCpu&& on_cpu, OnGpu&& on_gpu) {
  if constexpr (gpu::built) {
    if (executor.on_gpu()) return on_gpu(executor);
  }
  on_cpu(executor);
}

}  // namespace twinkern

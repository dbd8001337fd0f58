#pragma once

#include <chrono>
#include <optional>
#include <vector>

#include "base/memory.hpp"
#include "base/views.hpp"
#include "cpu/rounding.hpp"
#include "gpu/runtime.hpp"

namespace twinkern {

/// What a call says about itself, for the choice of its device.
struct Workload {
  Place place;             ///< Of the main input.
  double bytes = 0;        ///< To be moved if host data goes to the GPU.
  double cpu_seconds = 0;  ///< On one thread, roughly.
  double waits = 1;        ///< Times that the host would wait for the GPU.
  bool streams = false;    ///< Whether it can go through the GPU in pieces.
  /// Why a CUDA graph could not replay it, with the remedy; null if one could.
  const char* replay_obstacle = "it reads values back from the GPU as it goes; call it outside the capture";
  /// Whether data on the GPU is only there by Device::automatic's earlier choice.
  bool came_from_host = false;
};

/// Workload::replay_obstacle for a call that can be replayed if all its arrays are on the GPU. Null pointers
/// are skipped.
const char* replay_obstacle(std::initializer_list<const ConstArrayView*> arrays);

/// An array on the device of a call.
struct Staged {
  ConstArrayView view;
  std::shared_ptr<void> storage;  ///< Empty if the array was there already.
};

/// One call in progress: its device, its working memory, its staged arrays and its progress.
class Executor {
 public:
  /// A helper executor does not set `last_device`.
  enum class Role { main, helper };

  Executor(const char* operation, const Context& context, const Workload& workload, Role role = Role::main);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;

  const char* operation() const { return operation_; }
  const Context& context() const { return context_; }
  bool on_gpu() const { return on_gpu_; }
  Memory memory() const { return on_gpu_ ? Memory::gpu : Memory::host; }
  Place place() { return on_gpu_ ? Place{Memory::gpu, gpu().device()} : Place{}; }
  int threads() const { return threads_; }
  InstructionSet instruction_set() const { return instruction_set_; }
  gpu::Session& gpu();
  /// Whether work is being recorded into a CUDA graph, so that nothing can be read back.
  bool capturing() const { return session_ && session_->capturing(); }

  /// Whether kernels can use the view where it is. Refuses one that is on another GPU.
  template <class Void>
  bool holds(const BasicView<Void>& view) {
    check_gpu(place_of(view));
    return view.memory == memory();
  }
  void check_gpu(const Place& place);

  /// Whether the call could start again on the CPU: the GPU was not asked for, and nothing has been
  /// committed.
  bool can_fall_back() const { return can_fall_back_; }
  /// Comes before the first change to the caller's data.
  void commit() { can_fall_back_ = false; }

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
    upload_bytes(values.data(), copied.get(), static_cast<Index>(values.size() * sizeof(T)));
    return copied;
  }

  /// Waits for the device.
  template <class T>
  T download(const T* value) {
    T copied;
    download_bytes(value, &copied, sizeof(T));
    return copied;
  }

  template <class T>
  std::vector<T> download(const T* values, Index count) {
    std::vector<T> copied(count);
    download_bytes(values, copied.data(), count * static_cast<Index>(sizeof(T)));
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
  void upload_bytes(const void* from, void* to, Index bytes);
  void download_bytes(const void* from, void* to, Index bytes);

  DefaultRounding rounding_;
  const char* operation_;
  const Context& context_;
  bool on_gpu_ = false, can_fall_back_ = false;
  std::optional<int> preferred_gpu_;
  const char* replay_obstacle_ = nullptr;
  int threads_ = 1;
  InstructionSet instruction_set_;
  std::optional<gpu::Session> session_;
  std::vector<std::shared_ptr<void>> temporaries_;
  std::vector<std::pair<ArrayView, ArrayView>> staged_outputs_;
  int silenced_ = 0, lasting_ = 0;
  double stage_start_ = 0, stage_length_ = 1, reported_ = 0;
  std::optional<std::chrono::steady_clock::time_point> last_report_;
};

/// Returns `work(executor)`. If Device::automatic took host data to a GPU that then fails or runs out of
/// memory, the work is done on the CPU instead.
template <class Work>
auto execute(const char* operation, const Context& context, const Workload& workload, const Work& work) {
  {
    Executor executor(operation, context, workload);
    try {
      return work(executor);
    } catch (const Error& error) {
      const bool of_the_gpu = error.kind() == Error::Kind::memory || error.kind() == Error::Kind::device;
      if (!of_the_gpu || !executor.can_fall_back()) throw;
    }
  }
  Context on_cpu = context;
  on_cpu.device = Device::cpu;
  Executor executor(operation, on_cpu, workload);
  return work(executor);
}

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

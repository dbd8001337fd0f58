#pragma once

#include "exec/executor.hpp"

namespace twinkern::jobs::entropy {

/// A hash of 32 bits.
TWINKERN_SHARED std::uint64_t mixed(std::uint64_t key) {
  constexpr std::uint64_t golden = 0x9e3779b97f4a7c15;
  const std::uint64_t once = (key ^ key >> 32) * golden;
  return (once ^ once >> 29) * golden >> 32;
}

/// Numbers 64-bit keys 0, 1, 2, ... as threads come upon them. Which key gets which number depends on timing,
/// and an entropy does not depend on it.
struct Numbering {
  static constexpr std::uint64_t vacant = ~std::uint64_t{0};
  static constexpr Index bytes_per_key = 24;

  std::uint64_t* keys;  ///< A hash table of `slots`, and one more slot for the key that looks vacant.
  std::uint32_t* numbers;
  std::uint32_t* count;
  std::uint32_t slots;

  /// The key's slot, whose number may be read once the pass is over. Gives up, with any slot, when more
  /// keys have come than the table was made for.
  TWINKERN_SHARED std::uint32_t enter(std::uint64_t key) const {
    std::uint32_t slot = key == vacant ? slots : static_cast<std::uint32_t>(mixed(key) * slots >> 32);
    const std::uint64_t stored = key == vacant ? 0 : key;
    for (std::uint32_t tries = 1;; ++tries) {
      std::uint64_t found = peek(keys + slot);
      if (found == vacant) found = claim(slot, stored);
      if (found == stored || (tries % 16 == 0 && overfull())) return slot;
      if (++slot == slots) slot = 0;
    }
  }

  /// A value that other threads may be changing. On the GPU it may be stale, unless it is volatile.
  template <class T>
  static TWINKERN_SHARED std::remove_cv_t<T> peek(T* value) {
#ifdef __CUDA_ARCH__
    return *value;
#else
    return __atomic_load_n(value, __ATOMIC_RELAXED);
#endif
  }

 private:
  TWINKERN_SHARED bool overfull() const {
    return peek(static_cast<const volatile std::uint32_t*>(count)) > slots / 2;
  }

  /// Returns what the slot holds afterwards.
  TWINKERN_SHARED std::uint64_t claim(std::uint32_t slot, std::uint64_t key) const {
#ifdef __CUDA_ARCH__
    const std::uint64_t found = atomicCAS(reinterpret_cast<unsigned long long*>(keys + slot), vacant, key);
    if (found != vacant) return found;
    numbers[slot] = atomicAdd(count, 1U);
#else
    const std::uint64_t found = __sync_val_compare_and_swap(keys + slot, vacant, key);
    if (found != vacant) return found;
    numbers[slot] = __atomic_fetch_add(count, 1U, __ATOMIC_RELAXED);
#endif
    return key;
  }
};

/// The memory of a Numbering that is half full with `most_keys`.
class NumberingStore {
 public:
  NumberingStore() = default;
  NumberingStore(Executor& executor, Index most_keys)
      : slots_(2 * most_keys + 2),
        keys_(executor.scratch<std::uint64_t>(slots_ + 1)),
        numbers_(executor.scratch<std::uint32_t>(slots_ + 2)) {}

  Numbering emptied(Executor& executor) const {
    executor.fill_bytes(keys_.get(), slots_ + 1, 0xff);
    executor.fill_bytes(numbers_.get(), 1, 0);
    return {keys_.get(), numbers_.get() + 1, numbers_.get(), static_cast<std::uint32_t>(slots_)};
  }

 private:
  Index slots_ = 0;
  Scratch<std::uint64_t> keys_;
  Scratch<std::uint32_t> numbers_;
};

}  // namespace twinkern::jobs::entropy

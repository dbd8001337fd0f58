#pragma once

#include <memory>

#include "base/numbers.hpp"

namespace twinkern {

/// Uninitialised host memory, aligned to a cache line.
std::shared_ptr<void> allocate_host(const char* operation, Index bytes);

/// Working memory on the device that a call runs on.
template <class T>
class Scratch {
 public:
  Scratch() = default;
  explicit Scratch(std::shared_ptr<void> storage) : storage_(std::move(storage)) {}

  T* get() const { return static_cast<T*>(storage_.get()); }

 private:
  std::shared_ptr<void> storage_;
};

}  // namespace twinkern

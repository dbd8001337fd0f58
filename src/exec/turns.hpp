#pragma once

#include <atomic>
#include <mutex>
#include <thread>

#include "twinkern/context.hpp"

namespace twinkern {

/// Makes the calls on one solver or simulation take turns.
struct Turns {
  std::timed_mutex mutex;
  std::atomic<std::thread::id> holder;
};

/// One call's turn. While it waits, the context's progress callback can stop it.
class Turn {
 public:
  /// What becomes of a call from the progress callback of the one whose turn it is.
  enum class Nested { refused, allowed };

  Turn(Turns& turns, const char* operation, const Context& context, Nested nested = Nested::refused);
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn();

  bool is_nested() const { return is_nested_; }

 private:
  Turns& turns_;
  bool is_nested_;
};

}  // namespace twinkern

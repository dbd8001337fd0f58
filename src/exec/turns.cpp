#include "exec/turns.hpp"

#include "base/errors.hpp"

namespace twinkern {

Turn::Turn(Turns& turns, const char* operation, const Context& context, Nested nested)
    : turns_(turns), is_nested_(turns.holder == std::this_thread::get_id()) {
  if (is_nested_) {
    if (nested == Nested::allowed) return;
    bad_value(operation,
              "it was called from the progress callback of a call on the same object; call it once that has "
              "returned");
  }
  while (!turns.mutex.try_lock_for(std::chrono::milliseconds(50))) {
    if (context.progress) context.progress(0);
  }
  turns.holder = std::this_thread::get_id();
}

Turn::~Turn() {
  if (is_nested_) return;
  turns_.holder = std::thread::id();
  turns_.mutex.unlock();
}

}  // namespace twinkern

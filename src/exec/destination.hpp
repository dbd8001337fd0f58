#pragma once

#include "base/views.hpp"

namespace twinkern {

/// An uninitialised array at a place, or on the context's GPU if the place does not say which.
Array array_at(const Place& place, const ArraySpec& spec, const Context& context);

/// The caller's Output, checked or allocated. An Array that the caller passed is replaced only when this
/// object goes out of scope without an exception, since an input may still be reading it.
class Destination {
 public:
  /// `argument` is its name in messages. `place` is where an Array is allocated.
  Destination(const char* operation, const char* argument, const Output& output, const ArraySpec& spec,
              const Place& place, const Context& context);
  Destination(const Destination&) = delete;
  Destination& operator=(const Destination&) = delete;
  ~Destination();

  const ArrayView& view() const { return view_; }

 private:
  ArrayView allocate(const Output& output, const ArraySpec& spec, const Place& place, const Context& context);

  std::optional<Array> allocated_;
  Array* replaced_ = nullptr;
  int exceptions_ = 0;
  ArrayView view_;
};

}  // namespace twinkern

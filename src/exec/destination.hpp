#pragma once

#include "base/views.hpp"

namespace twinkern {

/// What a call will write.
struct Result {
  const char* name;
  Shape shape;
  DType dtype;
  Memory memory;  ///< Where it is allocated if the caller passed an Array.
  Shape like;     ///< Strides whose order of axes an allocated result follows; C order if empty.
};

/// The caller's Output, checked or allocated. An Array that the caller passed is replaced only when this
/// object goes out of scope without an exception, since an input may still be reading it.
class Destination {
 public:
  Destination(const char* operation, const Output& output, const Result& result, const Context& context);
  Destination(const Destination&) = delete;
  Destination& operator=(const Destination&) = delete;
  ~Destination();

  const ArrayView& view() const { return view_; }

 private:
  ArrayView view_;
  Array allocated_;
  Array* replaced_ = nullptr;
  int exceptions_;
};

}  // namespace twinkern

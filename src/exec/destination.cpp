#include "exec/destination.hpp"

#include <exception>

#include "base/errors.hpp"

namespace twinkern {

Destination::Destination(const char* operation, const Output& output, const Result& result,
                         const Context& context)
    : exceptions_(std::uncaught_exceptions()) {
  dense_bytes(operation, result.shape, result.dtype);
  if (const auto* view = std::get_if<ArrayView>(&output.target)) {
    view_ = *view;
  } else if (const auto* allocator = std::get_if<Output::Allocator>(&output.target)) {
    view_ = (*allocator)(result.shape, result.dtype, dense_strides(result.shape, result.like));
  } else {
    allocated_ = Array(result.shape, result.dtype, result.memory, context, result.like);
    replaced_ = std::get<Array*>(output.target);
    view_ = allocated_.view();
  }
  check_view(operation, result.name, view_);
  if (view_.dtype != result.dtype) {
    bad_type(operation, result.name, " is ", name(view_.dtype), " but the result is ", name(result.dtype));
  }
  check_same_shape(operation, result.name, view_.shape, "the result", result.shape);
  if (overlaps_itself(view_)) {
    bad_value(operation, "elements of ", result.name, " overlap each other; pass an ordinary array");
  }
}

Destination::~Destination() {
  if (replaced_ != nullptr && std::uncaught_exceptions() == exceptions_) *replaced_ = std::move(allocated_);
}

}  // namespace twinkern

#include "exec/destination.hpp"

#include <exception>

#include "base/errors.hpp"

namespace twinkern {

Array array_at(const Place& place, const ArraySpec& spec, const Context& context) {
  const Context there{.gpu = place.gpu ? place.gpu : context.gpu, .stream = context.stream};
  return {spec.shape, spec.dtype, place.memory, there, spec.strides};
}

ArrayView Destination::allocate(const Output& output, const ArraySpec& spec, const Place& place,
                                const Context& context) {
  if (const auto* view = std::get_if<ArrayView>(&output.target)) return *view;
  if (const auto* allocator = std::get_if<Output::Allocator>(&output.target))
    return (*allocator)(spec.shape, spec.dtype, spec.strides);
  allocated_ = array_at(place, spec, context);
  replaced_ = std::get<Array*>(output.target);
  exceptions_ = std::uncaught_exceptions();
  return allocated_->view();
}

Destination::Destination(const char* operation, const char* argument, const Output& output,
                         const ArraySpec& spec, const Place& place, const Context& context)
    : view_(allocate(output, spec, place, context)) {
  check_view(operation, argument, view_);
  if (view_.dtype != spec.dtype) {
    bad_type(operation, argument, " is ", name(view_.dtype), " but the result is ", name(spec.dtype));
  }
  check_same_shape(operation, argument, view_.shape, "the result", spec.shape);
  if (overlaps_itself(view_)) {
    bad_value(operation, "elements of ", argument, " overlap each other; pass an ordinary array");
  }
}

Destination::~Destination() {
  if (allocated_ && std::uncaught_exceptions() == exceptions_) *replaced_ = std::move(*allocated_);
}

}  // namespace twinkern

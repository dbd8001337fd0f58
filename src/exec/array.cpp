#include "twinkern/array.hpp"

#include "base/errors.hpp"
#include "base/views.hpp"
#include "exec/executor.hpp"

namespace twinkern {

Array::Array(const Shape& shape, DType dtype, Memory memory, const Context& context, const Shape& strides) {
  const char* operation = "Array";
  const Index bytes = dense_bytes(operation, shape, dtype);
  if (!strides.empty() && strides.size() != shape.size()) {
    bad_value(operation, "there are ", shape.size(), " extents but ", strides.size(), " strides");
  }
  view_ = {nullptr, dtype, shape, dense_strides(shape, strides), Memory::host};
  if (memory == Memory::gpu) {
    const gpu::Session session(operation, context);
    storage_ = session.allocate_lasting(bytes);
    view_.memory = Memory::gpu;
    view_.gpu = session.device();
  } else {
    storage_ = allocate_host(operation, bytes);
  }
  view_.data = storage_.get();
}

void* Array::checked_data(DType expected) const {
  if (expected != view_.dtype) bad_type("Array", "it holds ", name(view_.dtype), ", not ", name(expected));
  return view_.data;
}

}  // namespace twinkern

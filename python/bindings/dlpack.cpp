/// DLPack, for arrays whose library offers no shorter way in or out.
#include <nanobind/ndarray.h>

#include "casters.hpp"

namespace twinkern::python {
namespace {

using Code = nb::dlpack::dtype_code;

nb::dlpack::dtype dlpack_type(DType dtype) {
  constexpr Code codes[] = {Code::Bool,   Code::Int,   Code::UInt,  Code::Int,     Code::UInt,
                            Code::Int,    Code::UInt,  Code::Int,   Code::UInt,    Code::Float,
                            Code::Bfloat, Code::Float, Code::Float, Code::Complex, Code::Complex};
  return {static_cast<std::uint8_t>(codes[static_cast<int>(dtype)]),
          static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

Described describe(const ConstArrayView& view) {
  return {reinterpret_cast<std::uintptr_t>(view.data), static_cast<int>(view.dtype), view.shape, view.strides,
          view.memory == Memory::gpu};
}

/// Keeps another library's array alive.
struct Borrowed {
  nb::ndarray<nb::ro> array;

  /// Nothing if the type is not one of ours.
  std::optional<Described> view() const {
    for (int type = 0; type <= static_cast<int>(DType::complex128); ++type) {
      if (dlpack_type(static_cast<DType>(type)) != array.dtype()) continue;
      return describe({array.data(),
                       static_cast<DType>(type),
                       {array.shape_ptr(), array.shape_ptr() + array.ndim()},
                       {array.stride_ptr(), array.stride_ptr() + array.ndim()},
                       Memory::gpu});
    }
    return {};
  }
};

/// A GPU array of our own, for a library to adopt.
struct Owned {
  Array array;
  int gpu;
};

nb::ndarray<> lend(nb::pointer_and_handle<Owned> self) {
  const ArrayView& view = self.p->array.view();
  const std::vector<std::size_t> shape(view.shape.begin(), view.shape.end());
  return {view.data,
          shape.size(),
          shape.data(),
          self.h,
          view.strides.data(),
          dlpack_type(view.dtype),
          nb::device::cuda::value,
          self.p->gpu};
}

}  // namespace

void bind_dlpack(nb::module_& module) {
  nb::class_<Borrowed>(module, "Borrowed").def(nb::init<nb::ndarray<nb::ro>>()).def("view", &Borrowed::view);
  nb::class_<Owned>(module, "Owned")
      .def("__init__",
           [](Owned* self, const Shape& shape, int dtype, const Context& context) {
             new (self) Owned{Array(shape, static_cast<DType>(dtype), Memory::gpu, context),
                              context.gpu.value_or(0)};
           })
      .def("view", [](const Owned& self) { return describe(self.array); })
      .def("__dlpack__", [](nb::pointer_and_handle<Owned> self,
                            const nb::kwargs& /*already_synchronised*/) { return lend(self); })
      .def("__dlpack_device__",
           [](const Owned& self) { return std::pair(nb::device::cuda::value, self.gpu); });
}

}  // namespace twinkern::python

#include "arrays.hpp"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

#include <algorithm>
#include <bit>

namespace twinkern::python {
namespace {

using Code = nb::dlpack::dtype_code;

struct ElementType {
  DType dtype;
  Code dlpack;
  char numpy_kind;
  int numpy_number;
  int bytes;
};

/// In the order of DType. NumPy has bfloat16 only from ml_dtypes, and by name.
constexpr ElementType element_types[] = {
    {DType::boolean, Code::Bool, 'b', NPY_BOOL, 1},
    {DType::int8, Code::Int, 'i', NPY_INT8, 1},
    {DType::uint8, Code::UInt, 'u', NPY_UINT8, 1},
    {DType::int16, Code::Int, 'i', NPY_INT16, 2},
    {DType::uint16, Code::UInt, 'u', NPY_UINT16, 2},
    {DType::int32, Code::Int, 'i', NPY_INT32, 4},
    {DType::uint32, Code::UInt, 'u', NPY_UINT32, 4},
    {DType::int64, Code::Int, 'i', NPY_INT64, 8},
    {DType::uint64, Code::UInt, 'u', NPY_UINT64, 8},
    {DType::float16, Code::Float, 'f', NPY_FLOAT16, 2},
    {DType::bfloat16, Code::Bfloat, 0, NPY_NOTYPE, 2},
    {DType::float32, Code::Float, 'f', NPY_FLOAT32, 4},
    {DType::float64, Code::Float, 'f', NPY_FLOAT64, 8},
    {DType::complex64, Code::Complex, 'c', NPY_COMPLEX64, 8},
    {DType::complex128, Code::Complex, 'c', NPY_COMPLEX128, 16},
};

const ElementType& element_type(DType dtype) { return element_types[static_cast<int>(dtype)]; }

nb::dlpack::dtype dlpack_type(const ElementType& type) {
  return {static_cast<std::uint8_t>(type.dlpack), static_cast<std::uint8_t>(8 * type.bytes), 1};
}

[[noreturn]] void refuse_type(nb::handle array) {
  const nb::object dtype = nb::getattr(array, "dtype", nb::str("another type"));
  throw Unsuitable(std::string("holds ") + nb::str(dtype).c_str() +
                   "; use bool, integers, or floating-point or complex numbers of up to 64 bits");
}

PyArrayObject* as_numpy(nb::handle array) { return reinterpret_cast<PyArrayObject*>(array.ptr()); }

DType dtype_of_numpy(nb::handle array) {
  const PyArray_Descr* descr = PyArray_DESCR(as_numpy(array));
  if (descr->type_num == NPY_FLOAT64) return DType::float64;
  if (descr->type_num == NPY_FLOAT32) return DType::float32;
  if (descr->type_num < NPY_NTYPES_LEGACY) {
    for (const ElementType& type : element_types) {
      if (type.numpy_kind == descr->kind && type.bytes == PyDataType_ELSIZE(descr)) return type.dtype;
    }
  }
  if (nb::str(array.attr("dtype")).equal(nb::str("bfloat16"))) return DType::bfloat16;
  refuse_type(array);
}

std::optional<ConstArrayView> view_of_numpy(nb::handle object) {
  PyArrayObject* array = as_numpy(object);
  std::optional<ConstArrayView> view(std::in_place);
  view->data = PyArray_DATA(array);
  view->dtype = dtype_of_numpy(object);
  const int shift = std::countr_zero(static_cast<unsigned>(PyArray_ITEMSIZE(array)));
  // NumPy calls a complex number aligned if its parts are, but strides must count whole elements.
  bool whole = PyArray_ISBEHAVED_RO(array);
  for (int axis = 0; axis < PyArray_NDIM(array); ++axis) {
    view->shape.push_back(PyArray_DIM(array, axis));
    view->strides.push_back(PyArray_STRIDE(array, axis) >> shift);
    whole = whole && view->strides.back() << shift == PyArray_STRIDE(array, axis);
  }
  if (!whole) view.reset();
  return view;
}

/// GPU memory that holds a result for JAX, whose own arrays cannot be written. JAX adopts it by DLPack.
struct GpuArray {
  Array array;
  int gpu;
};

nb::ndarray<> lend(nb::pointer_and_handle<GpuArray> self, const nb::kwargs& /*already_synchronised*/) {
  const ArrayView& view = self.p->array.view();
  const std::vector<std::size_t> shape(view.shape.begin(), view.shape.end());
  return {view.data,
          shape.size(),
          shape.data(),
          self.h,
          view.strides.data(),
          dlpack_type(element_type(view.dtype)),
          nb::device::cuda::value,
          self.p->gpu};
}

/// `move` gets where a piece starts, its address, shape and strides, and whether it is to be written.
void make_store(Store* store, nb::handle move, const Shape& chunks) {
  const auto call = [move](const Shape& start, const ConstArrayView& piece, bool writing) {
    const nb::gil_scoped_acquire gil;
    move(start, reinterpret_cast<std::uintptr_t>(piece.data), piece.shape, piece.strides, writing);
  };
  new (store)
      Store{[call](const Shape& start, const ArrayView& piece) { call(start, piece, false); },
            [call](const Shape& start, const ConstArrayView& piece) { call(start, piece, true); }, chunks};
}

void make_view(ConstArrayView* self, std::uintptr_t address, DType dtype, const Shape& shape,
               const Shape& strides, std::optional<int> gpu, nb::handle /*owner*/) {
  new (self) ConstArrayView(reinterpret_cast<const void*>(address),  // NOLINT(performance-no-int-to-ptr)
                            dtype, shape, strides, gpu ? Memory::gpu : Memory::host, gpu);
}

}  // namespace

ConstArrayView view_of_dlpack(const nb::dlpack::dltensor& tensor, nb::handle source) {
  const auto* type = std::ranges::find(element_types, tensor.dtype, dlpack_type);
  if (type == std::end(element_types)) refuse_type(source);
  ConstArrayView view;
  view.data = static_cast<const std::byte*>(tensor.data) + tensor.byte_offset;
  view.dtype = type->dtype;
  view.shape = Shape(tensor.shape, tensor.shape + tensor.ndim);
  view.strides = tensor.strides != nullptr ? Shape(tensor.strides, tensor.strides + tensor.ndim)
                                           : row_major_strides(view.shape);
  const int device = tensor.device.device_type;
  if (device == nb::device::cuda::value || device == nb::device::cuda_managed::value) {
    view.memory = Memory::gpu;
    view.gpu = tensor.device.device_id;
  } else if (device != nb::device::cpu::value && device != nb::device::cuda_host::value) {
    throw Unsuitable("is on a device that is neither the CPU nor a CUDA GPU; copy it to one of those");
  }
  return view;
}

const ExchangeApi* exchange_api_of(nb::handle type) {
  static const nb::handle name = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  const nb::object capsule = nb::getattr(type, name, nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return nullptr;
  const auto* api = static_cast<ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  return api->major == 1 && api->describe != nullptr ? api : nullptr;
}

bool is_plain_numpy(nb::handle object) { return PyArray_CheckExact(object.ptr()); }

bool is_writable_numpy(nb::handle array) { return PyArray_ISWRITEABLE(as_numpy(array)); }

std::optional<ConstArrayView> view_of(nb::handle memory) {
  if (is_plain_numpy(memory)) return view_of_numpy(memory);
  if (memory.type().is(nb::type<ConstArrayView>())) return nb::cast<const ConstArrayView&>(memory);
  if (PyCapsule_IsValid(memory.ptr(), "dltensor") != 0) {
    // The capsule is not consumed, so it still keeps the array alive.
    return view_of_dlpack(*static_cast<nb::dlpack::dltensor*>(PyCapsule_GetPointer(memory.ptr(), "dltensor")),
                          memory);
  }
  if (const ExchangeApi* api = exchange_api_of(memory.type())) {
    nb::dlpack::dltensor tensor;
    if (api->describe(memory.ptr(), &tensor) != 0) throw nb::python_error();
    return view_of_dlpack(tensor, memory);
  }
  if (nb::isinstance<ArraySpec>(memory)) return nb::cast<const ArraySpec&>(memory).view();
  if (nb::isinstance<GpuArray>(memory)) return nb::cast<const GpuArray&>(memory).array.view();
  return {};
}

nb::object empty_numpy(const Shape& shape, DType dtype, const Shape& strides) {
  const ElementType& type = element_type(dtype);
  PyArray_Descr* descr = nullptr;
  if (dtype != DType::bfloat16) {
    descr = PyArray_DescrFromType(type.numpy_number);
  } else if (PyArray_DescrConverter(nb::str("bfloat16").ptr(), &descr) == NPY_FAIL) {
    throw nb::python_error();
  }
  Shape steps = strides;
  for (std::int64_t& step : steps) step *= type.bytes;
  PyObject* array = PyArray_NewFromDescr(&PyArray_Type, descr, static_cast<int>(shape.size()), shape.data(),
                                         shape.size() > 1 ? steps.data() : nullptr, nullptr, 0, nullptr);
  if (array == nullptr) throw nb::python_error();
  return nb::steal(array);
}

nb::object to_numpy(const Array& array) {
  const ArrayView& view = array.view();
  nb::object copied = empty_numpy(view.shape, view.dtype, view.strides);
  std::copy_n(array.data<double>(), view.size(), static_cast<double*>(PyArray_DATA(as_numpy(copied))));
  return copied;
}

nb::object numpy_result(nb::object array) {
  PyObject* result = PyArray_Return(as_numpy(array.release()));
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

nb::object to_tuple(const Shape& shape) {
  nb::object tuple = nb::steal(PyTuple_New(std::ssize(shape)));
  if (!tuple.is_valid()) throw nb::python_error();
  for (Py_ssize_t axis = 0; axis < std::ssize(shape); ++axis)
    PyTuple_SET_ITEM(tuple.ptr(), axis, nb::int_(shape[axis]).release().ptr());
  return tuple;
}

void bind_arrays(nb::module_& module) {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
  nb::enum_<DType> dtypes(module, "DType", nb::is_arithmetic());
  for (const ElementType& type : element_types) dtypes.value(name(type.dtype), type.dtype);

  nb::class_<ConstArrayView>(module, "View")
      .def("__init__", make_view, nb::arg("address"), nb::arg("dtype"), nb::arg("shape"), nb::arg("strides"),
           nb::arg("gpu").none(), nb::arg("owner"), nb::keep_alive<1, 7>())
      .def_ro("dtype", &ConstArrayView::dtype)
      .def_static("of_dlpack", [](const nb::capsule& capsule) { return view_of(capsule).value(); });
  nb::class_<ArraySpec>(module, "ArraySpec")
      .def(nb::init<Shape, DType, Shape>(), nb::arg("shape"), nb::arg("dtype"), nb::arg("strides"))
      .def_prop_ro("shape", [](const ArraySpec& self) { return to_tuple(self.shape); })
      .def_prop_ro("ndim", [](const ArraySpec& self) { return self.shape.size(); })
      .def_ro("dtype", &ArraySpec::dtype)
      .def_ro("strides", &ArraySpec::strides);
  nb::class_<Values>(module, "Values").def(nb::init<ConstArrayView>()).def(nb::init<double>());
  nb::class_<Store>(module, "Store")
      .def("__init__", make_store, nb::keep_alive<1, 2>())
      .def(
          "view",
          [](Store& self, DType dtype, const Shape& shape, const Shape& strides) {
            return ConstArrayView(&self, dtype, shape, strides, Memory::stored);
          },
          nb::keep_alive<0, 1>());
  nb::class_<GpuArray>(module, "GpuArray")
      .def("__init__",
           [](GpuArray* self, const Shape& shape, DType dtype, int gpu) {
             new (self) GpuArray{Array(shape, dtype, Memory::gpu, {.gpu = gpu}), gpu};
           })
      .def("__dlpack__", lend)
      .def("__dlpack_device__",
           [](const GpuArray& self) { return std::pair(nb::device::cuda::value, self.gpu); });
}

}  // namespace twinkern::python

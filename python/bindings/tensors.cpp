#include "tensors.hpp"

#include "arrays.hpp"

namespace twinkern::python {
namespace {

/// Set by _arrays.Torch. It lasts as long as the process.
struct Torch {
  nb::handle library, tensor, parameter;
  const ExchangeApi* api = nullptr;
} torch;

}  // namespace

nb::handle library_of_tensor(nb::handle object) {
  return object.type().is(torch.tensor) || object.type().is(torch.parameter) ? torch.library : nb::handle();
}

std::optional<ConstArrayView> view_of_tensor(nb::handle object) {
  if (torch.api == nullptr || !library_of_tensor(object).is_valid()) return {};
  nb::dlpack::dltensor tensor;
  if (torch.api->describe(object.ptr(), &tensor) != 0) {
    PyErr_Clear();  // The general path has a better message.
    return {};
  }
  static const Method is_conj("is_conj");
  static const Method is_neg("is_neg");
  const bool complex = tensor.dtype.code == static_cast<std::uint8_t>(nb::dlpack::dtype_code::Complex);
  if (is_neg(object).is(Py_True) || (complex && is_conj(object).is(Py_True))) return {};
  return view_of_dlpack(tensor, object);
}

std::optional<void*> stream_of_tensors(int gpu) {
  if (torch.api == nullptr) return {};
  void* stream = nullptr;
  if (torch.api->current_stream(nb::device::cuda::value, gpu, &stream) != 0) throw nb::python_error();
  return stream;
}

void bind_tensors(nb::module_& module) {
  module.def(
      "connect_torch",
      [](nb::handle library, nb::handle tensor, nb::handle parameter) {
        torch = {library.inc_ref(), tensor.inc_ref(), parameter.inc_ref(), exchange_api_of(tensor)};
      },
      nb::arg("library"), nb::arg("tensor"), nb::arg("parameter"));
}

}  // namespace twinkern::python

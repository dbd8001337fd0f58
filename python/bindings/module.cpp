#include "casters.hpp"

namespace twinkern::python {
namespace {

/// The callback borrows `progress`, which the binding keeps alive as long as the context.
void make_context(Context* context, int device, int threads, std::optional<int> gpu, std::uintptr_t stream,
                  nb::handle progress, std::optional<int> instruction_set, std::optional<int> shared_bytes,
                  bool clusters, double launch_seconds, std::optional<std::int64_t> gpu_bytes,
                  std::int64_t piece_bytes) {
  new (context) Context{static_cast<Device>(device),
                        threads,
                        gpu,
                        reinterpret_cast<void*>(stream),  // NOLINT(performance-no-int-to-ptr)
                        {},
                        {},
                        {shared_bytes, clusters, launch_seconds, gpu_bytes},
                        piece_bytes};
  if (instruction_set) context->instruction_set = static_cast<InstructionSet>(*instruction_set);
  context->progress = [progress](double fraction) {
    const nb::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    if (!progress.is_none()) progress(fraction);
  };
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

void translate(const std::exception_ptr& thrown, void* device_error) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    auto* type = static_cast<PyObject*>(device_error);
    if (error.kind() == Error::Kind::value) type = PyExc_ValueError;
    if (error.kind() == Error::Kind::type) type = PyExc_TypeError;
    if (error.kind() == Error::Kind::memory) type = PyExc_MemoryError;
    PyErr_SetString(type, error.what());
  }
}

void bind(nb::module_& module) {
  PyObject* device_error = PyErr_NewExceptionWithDoc(
      "twinkern.DeviceError", "There is no GPU, or CUDA failed.", PyExc_RuntimeError, nullptr);
  module.attr("DeviceError") = nb::handle(device_error);
  nb::register_exception_translator(translate, device_error);

  nb::class_<Context>(module, "Context")
      .def("__init__", make_context, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg().none(),
           nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(),
           nb::keep_alive<1, 6>());
  nb::class_<Store>(module, "Store")
      .def("__init__", make_store, nb::keep_alive<1, 2>())
      .def("address", [](const Store& store) { return reinterpret_cast<std::uintptr_t>(&store); });
  module.def("host_bytes", [] { return host_memory(); });

  module.def("hardware", [] {
    const Hardware found = hardware();
    return std::tuple(found.threads, found.instruction_sets.size(), found.gpu, found.gpu_bytes,
                      found.why_no_gpu, found.gpus);
  });
  module.def("ran_on_gpu", [] { return last_device() == Device::gpu; });
  module.def("synchronize", synchronize, nb::call_guard<nb::gil_scoped_release>());
  module.attr("version") = version();
  bind_dlpack(module);
  bind_jobs(module);
  bind_nbody(module);
  bind_poisson(module);
}

}  // namespace
}  // namespace twinkern::python

NB_MODULE(_core, module) { twinkern::python::bind(module); }

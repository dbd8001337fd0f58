#include "binding.hpp"

namespace twinkern::python {
namespace {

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

void bind_machine(nb::module_& module) {
  nb::enum_<Device>(module, "Device")
      .value("auto", Device::automatic)
      .value("cpu", Device::cpu)
      .value("gpu", Device::gpu);
  nb::enum_<InstructionSet>(module, "InstructionSet")
      .value("portable", InstructionSet::portable)
      .value("avx2", InstructionSet::avx2)
      .value("avx512", InstructionSet::avx512);
  nb::class_<Hardware>(module, "Hardware")
      .def_ro("threads", &Hardware::threads)
      .def_ro("instruction_sets", &Hardware::instruction_sets)
      .def_ro("gpu", &Hardware::gpu)
      .def_ro("gpu_bytes", &Hardware::gpu_bytes)
      .def_ro("why_no_gpu", &Hardware::why_no_gpu)
      .def_ro("gpus", &Hardware::gpus);
  nb::class_<HeldMemory>(module, "HeldMemory")
      .def_ro("host_bytes", &HeldMemory::host_bytes)
      .def_ro("gpu_bytes", &HeldMemory::gpu_bytes);
  // These may wait for a lock whose holder is waiting for the GIL.
  const nb::call_guard<Inside, nb::gil_scoped_release> without_gil;
  module.def("hardware", hardware, without_gil);
  module.def("held_memory", held_memory, without_gil);
  module.def("release_memory", release_memory, without_gil);
  module.def("host_bytes", host_memory);
  module.def("last_device", last_device);
}

void bind(nb::module_& module) {
  // A daemon thread's objects are rightly never freed.
  nb::set_leak_warnings(false);
  PyObject* device_error = PyErr_NewExceptionWithDoc(
      "twinkern.DeviceError", "There is no GPU, or CUDA failed.", PyExc_RuntimeError, nullptr);
  module.attr("DeviceError") = nb::handle(device_error);
  nb::register_exception_translator(translate, device_error);
  module.attr("version") = version();
  bind_machine(module);
  bind_arrays(module);
  bind_tensors(module);
  bind_call(module);
  bind_entropy(module);
  bind_rows(module);
  bind_poisson(module);
  bind_electrostatics(module);
  bind_nbody(module);
}

}  // namespace
}  // namespace twinkern::python

NB_MODULE(_core, module) { twinkern::python::bind(module); }

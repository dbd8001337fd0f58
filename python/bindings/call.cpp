#include "call.hpp"

#include <pthread.h>

#include "arrays.hpp"
#include "tensors.hpp"

namespace twinkern::python {
namespace {

/// The package's side of a call, which twinkern/_call.py connects. It lasts as long as the process.
struct Package {
  nb::handle arguments;  ///< The module _arguments.
  nb::handle library_of_type, numpy, unsuitable_error, current_settings, default_settings;
} package;

// The GIL guards these.
int threads_inside = 0;
std::optional<unsigned long> exiting_thread;

void leave_if_exiting() {
  if (!exiting_thread || exiting_thread == PyThread_get_thread_ident()) return;
  PyErr_SetNone(PyExc_SystemExit);
  throw nb::python_error();
}

void* stream_of(nb::handle library, nb::handle array, int gpu) {
  if (library_of_tensor(array).is_valid()) {
    if (const std::optional<void*> stream = stream_of_tensors(gpu)) return *stream;
  }
  static const Method stream("stream");
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<void*>(nb::cast<std::uintptr_t>(stream(library, array, gpu)));
}

nb::object library_of(nb::handle array) {
  if (is_plain_numpy(array)) return nb::borrow(package.numpy);
  if (const nb::handle torch = library_of_tensor(array); torch.is_valid()) return nb::borrow(torch);
  return package.library_of_type(array.type());
}

/// As _arrays.Library.is_direct says of each. For tensors, PyTorch's state is looked at only once.
bool are_direct(const nb::tuple& arrays) {
  static const Method is_direct("is_direct");
  static const nb::handle requires_grad = PyUnicode_InternFromString("requires_grad");
  static const nb::handle is_meta = PyUnicode_InternFromString("is_meta");
  bool tensor_was_direct = false;
  for (const nb::handle array : arrays) {
    if (array.is_none() || is_plain_numpy(array)) continue;
    const bool tensor = library_of_tensor(array).is_valid();
    if (tensor && tensor_was_direct && array.attr(requires_grad).is(Py_False) &&
        array.attr(is_meta).is(Py_False))
      continue;
    if (!is_direct(library_of(array), array).is(Py_True)) return false;
    tensor_was_direct = tensor_was_direct || tensor;
  }
  return true;
}

Device device_named(const char* name, nb::handle device) {
  static const nb::handle cpu = PyUnicode_InternFromString("cpu");
  return device.is(cpu) ? Device::cpu : nb::cast<Device>(package.arguments.attr("device")(name, device));
}

ArrayView as_writable(const ConstArrayView& view) {
  return {const_cast<void*>(view.data), view.dtype, view.shape, view.strides, view.memory, view.gpu};
}

}  // namespace

Inside::Inside() {
  leave_if_exiting();
  ++threads_inside;
}

Inside::~Inside() { --threads_inside; }

Call::Call(const char* name, const char* argument, nb::handle first, nb::handle device, nb::handle threads)
    : name_(name) {
  if (!device.is_none()) context_.device = device_named(name, device);
  if (!threads.is_none()) context_.threads = small_integer("threads", threads);
  take_settings();
  if (argument == nullptr) return;
  const nb::object library = library_of(first);
  first_view_ = describe(argument, first, library, Access::read);
  first_ = nb::borrow(first);
  if (!library.is(package.numpy)) library_ = library;
  if (!first_view_.gpu) return;
  context_.gpu = first_view_.gpu;
  context_.stream = stream_of(library, first, *first_view_.gpu);
  if (context_.stream != nullptr) order_after(argument, first, library, *first_view_.gpu);
}

void Call::take_settings() {
  context_.progress = [this](double fraction) {
    const nb::gil_scoped_acquire gil;
    leave_if_exiting();
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    if (progress_.is_valid() && !progress_.is_none()) progress_(fraction);
  };
  PyObject* found = nullptr;
  if (PyContextVar_Get(package.current_settings.ptr(), nullptr, &found) != 0) throw nb::python_error();
  const nb::object settings = nb::steal(found);
  if (settings.is(package.default_settings)) return;
  const auto take = [&]<class T>(const char* setting, T& field) {
    if (const nb::object value = settings.attr(setting); !value.is_none()) field = nb::cast<T>(value);
  };
  take("progress", progress_);
  take("gpu", context_.gpu);
  take("instruction_set", context_.instruction_set);
  take("shared_bytes", context_.limits.shared_bytes);
  take("clusters", context_.limits.clusters);
  take("launch_seconds", context_.limits.launch_seconds);
  take("gpu_memory", context_.limits.memory_bytes);
  take("piece_memory", context_.piece_bytes);
}

ConstArrayView Call::describe(const char* argument, nb::handle array, nb::handle library, Access access) {
  const auto refusal = [&](const char* reason) {
    return Error(Error::Kind::type, name_ + ": " + argument + " " + reason);
  };
  try {
    if (is_plain_numpy(array) && (access == Access::read || is_writable_numpy(array))) {
      if (std::optional<ConstArrayView> view = view_of(array)) return *std::move(view);
    }
    if (std::optional<ConstArrayView> view = view_of_tensor(array)) {
      static const Method mark_changed("mark_changed");
      if (access == Access::write) mark_changed(library, array);
      all_on_host_ = all_on_host_ && !view->gpu;
      return *std::move(view);
    }
    static const Method readable("readable");
    static const Method writable("writable");
    const nb::object& memory =
        kept_.emplace_back((access == Access::read ? readable : writable)(library, array));
    ConstArrayView view = view_of(memory).value();
    all_on_host_ = all_on_host_ && view.memory == Memory::host;
    // A capsule is all that holds the array, and its library has no stream that we could share.
    borrowing_ = borrowing_ || (view.gpu && PyCapsule_CheckExact(memory.ptr()));
    return view;
  } catch (const Unsuitable& error) {
    throw refusal(error.what());
  } catch (const nb::python_error& error) {
    if (!error.matches(package.unsuitable_error)) throw;
    throw refusal(nb::str(error.value()).c_str());
  }
}

/// Makes the call's stream safe for a GPU array that may belong to another.
void Call::order_after(const char* argument, nb::handle array, nb::handle library, int gpu) {
  const bool own = library_.is_valid() && library.is(library_) && gpu == first_view_.gpu;
  void* stream = own ? context_.stream : stream_of(library, array, gpu);
  if (stream == context_.stream) {
    static const Method record_stream("record_stream");
    if (stream != nullptr) record_stream(library, array, reinterpret_cast<std::uintptr_t>(stream));
    return;
  }
  for (const nb::handle each : {library, first_view_.gpu ? nb::handle(library_) : library}) {
    if (!flag(each.attr("is_capturing")())) continue;
    throw Error(Error::Kind::value, name_ + ": " + argument +
                                        " is not on the first array's stream, which a CUDA graph cannot "
                                        "capture; give GPU arrays of one library");
  }
  borrowing_ = true;
  const nb::gil_scoped_release released;
  synchronize({.gpu = gpu, .stream = stream});
}

void Call::wait_if_borrowing() const {
  if (borrowing_) synchronize(context_);
}

ConstArrayView Call::view(const char* argument, nb::handle array) {
  if (array.is(first_)) return first_view_;
  const nb::object library = library_of(array);
  ConstArrayView view = describe(argument, array, library, Access::read);
  if (view.gpu) order_after(argument, array, library, *view.gpu);
  return view;
}

std::optional<ConstArrayView> Call::optional_view(const char* argument, nb::handle array) {
  if (array.is_none()) return {};
  return view(argument, array);
}

int Call::small_integer(const char* argument, nb::handle value) const {
  if (int number = 0; PyLong_CheckExact(value.ptr()) && nb::try_cast(value, number)) return number;
  return nb::cast<int>(package.arguments.attr("integer")(name_, argument, value, 31));
}

double Call::real(const char* argument, nb::handle value) const {
  if (PyFloat_CheckExact(value.ptr())) return PyFloat_AS_DOUBLE(value.ptr());
  if (std::int64_t number = 0; PyLong_CheckExact(value.ptr()) && nb::try_cast(value, number))
    return static_cast<double>(number);
  return nb::cast<double>(package.arguments.attr("real")(name_, argument, value));
}

std::complex<double> Call::complex(const char* argument, nb::handle value) const {
  if (PyFloat_CheckExact(value.ptr()) || PyLong_CheckExact(value.ptr())) return real(argument, value);
  return nb::cast<std::complex<double>>(package.arguments.attr("complex_number")(name_, argument, value));
}

bool Call::flag(nb::handle value) {
  const int truth = PyObject_IsTrue(value.ptr());
  if (truth < 0) throw nb::python_error();
  return truth != 0;
}

Output Call::output(nb::handle out, int index) {
  given_[index] = !out.is_none();
  if (out.is_none()) {
    return Output([this, index](const Shape& shape, DType dtype, const Shape& strides) {
      std::optional<nb::gil_scoped_acquire> gil;
      if (!keeps_gil_) gil.emplace();
      return allocate(index, shape, dtype, strides);
    });
  }
  results_[index] = nb::borrow(out);
  const nb::object library = library_of(out);
  const ConstArrayView view = describe("out", out, library, Access::write);
  if (view.gpu) order_after("out", out, library, *view.gpu);
  return as_writable(view);
}

ArrayView Call::allocate(int index, const Shape& shape, DType dtype, const Shape& strides) {
  static const Method empty("empty");
  const nb::object& made = results_[index] =
      library_.is_valid()
          ? empty(library_, first_, to_tuple(shape), dtype, to_tuple(strides), first_view_.gpu)
          : empty_numpy(shape, dtype, strides);
  if (const std::optional<ConstArrayView> view = view_of(made)) return as_writable(*view);
  return as_writable(describe("the result", made, library_of(made), Access::write));
}

nb::object Call::result(int index) {
  static const Method finish("result");
  nb::object array = std::move(results_[index]);
  if (given_[index] || library_of_tensor(array).is_valid()) return array;
  return library_.is_valid() ? finish(library_, first_, array) : numpy_result(std::move(array));
}

void bind_call(nb::module_& module) {
  module.def(
      "connect",
      [](nb::handle arguments, nb::handle library_of_type, nb::handle numpy, nb::handle unsuitable_error,
         nb::handle current_settings, nb::handle default_settings) {
        package = {arguments.inc_ref(),        library_of_type.inc_ref(),  numpy.inc_ref(),
                   unsuitable_error.inc_ref(), current_settings.inc_ref(), default_settings.inc_ref()};
      },
      nb::arg("arguments"), nb::arg("library_of_type"), nb::arg("numpy"), nb::arg("unsuitable_error"),
      nb::arg("current_settings"), nb::arg("default_settings"));
  define(module, "are_direct", are_direct, "arrays");
  module.def("stop_other_threads", [] {
    exiting_thread = PyThread_get_thread_ident();
    return threads_inside;
  });
  pthread_atfork(nullptr, nullptr, [] { threads_inside = 0; });

  nb::class_<Call> call(module, "Call");
  define(
      call, "__init__",
      [](Call* self, const char* name, const std::optional<std::string>& argument, nb::handle first,
         nb::handle device, nb::handle threads) {
        new (self) Call(name, argument ? argument->c_str() : nullptr, first, device, threads);
      },
      "name", "argument", "first", "device", "threads");
  call.def_prop_ro("name", &Call::name);
  define(call, "view", &Call::view, "argument", "array");
  define(call, "optional_view", &Call::optional_view, "argument", "array");
  define(
      module, "copy",
      [](Call& within, nb::handle source, nb::handle out) {
        const ConstArrayView from = within.view("source", source);
        const auto to = std::get<ArrayView>(within.output(out).target);
        within.run([&](const Context& context) { copy(from, to, context); });
      },
      "call", "source", "out");
}

}  // namespace twinkern::python

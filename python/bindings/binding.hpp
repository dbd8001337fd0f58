/// What the files of the extension share. twinkern/_core.pyi lists all that they bind.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/complex.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "twinkern/array.hpp"

template <>
struct nanobind::detail::type_caster<twinkern::Shape> : list_caster<twinkern::Shape, std::int64_t> {};

namespace twinkern::python {

namespace nb = nanobind;

void bind_arrays(nb::module_& module);
void bind_call(nb::module_& module);
void bind_electrostatics(nb::module_& module);
void bind_entropy(nb::module_& module);
void bind_nbody(nb::module_& module);
void bind_poisson(nb::module_& module);
void bind_rows(nb::module_& module);
void bind_tensors(nb::module_& module);

/// Calls a method, named by a string that is made once.
struct Method {
  explicit Method(const char* text) : name(PyUnicode_InternFromString(text)) {}

  template <class... Arguments>
  nb::object operator()(nb::handle object, const Arguments&... arguments) const {
    return object.attr(name)(arguments...);
  }

  nb::handle name;
};

/// Counts a thread as inside the extension. Python ends its daemon threads wherever they ask for the GIL,
/// which aborts the process if that is within C++, so at exit they are first made to leave.
struct Inside {
  Inside();
  Inside(const Inside&) = delete;
  Inside& operator=(const Inside&) = delete;
  ~Inside();
};

/// Binds a function that may run Python code or release the GIL. Its arguments have these names, and may be
/// None.
template <class Scope, class Function, class... Names>
void define(Scope& scope, const char* name, Function function, Names... arguments) {
  scope.def(name, function, nb::arg(arguments).none()..., nb::call_guard<Inside>());
}

/// Binds a struct that is made from its fields as keywords. A field that is absent or None keeps its default.
template <class Struct>
nb::class_<Struct> bind_struct(nb::module_& module, const char* name) {
  nb::class_<Struct> bound(module, name);
  bound.def(nb::new_([](const nb::kwargs& fields) {
    nb::object self = nb::inst_alloc(nb::type<Struct>());
    new (nb::inst_ptr<Struct>(self)) Struct{};
    nb::inst_mark_ready(self);
    for (const auto [field, value] : fields) {
      if (!value.is_none()) nb::setattr(self, field, value);
    }
    return self;
  }));
  return bound;
}

}  // namespace twinkern::python

/// Arrays cross from Python as tuples (address, type, shape, strides, memory), which twinkern/_arrays.py
/// makes and keeps valid. That takes a microsecond, where asking a tensor for DLPack takes over ten.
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

namespace twinkern::python {

namespace nb = nanobind;

using Described = std::tuple<std::uintptr_t, int, Shape, Shape, int>;

void bind_dlpack(nb::module_& module);
void bind_jobs(nb::module_& module);
void bind_nbody(nb::module_& module);
void bind_poisson(nb::module_& module);

using View = const ConstArrayView&;
using MaybeView = const std::optional<ConstArrayView>&;
using ValuesTuple = std::pair<double, std::optional<ConstArrayView>>;

inline Values from_tuple(const ValuesTuple& values) {
  return values.second ? Values(*values.second) : values.first;
}

/// Binds a function that runs without the GIL and whose optional arguments may be None.
template <class Scope, class Result, class... Arguments>
void define(Scope& scope, const char* name, Result (*function)(Arguments...)) {
  const auto with = [&]<std::size_t... Each>(std::index_sequence<Each...>) {
    scope.def(name, function, (static_cast<void>(Each), nb::arg().none())...,
              nb::call_guard<nb::gil_scoped_release>());
  };
  with(std::make_index_sequence<sizeof...(Arguments) - (std::is_same_v<Scope, nb::module_> ? 0 : 1)>());
}

/// An Output that can be made empty, as nanobind needs: from an array's tuple, or from a function that is
/// given (shape, type, strides) and returns one.
struct Target {
  std::optional<Output> output;
};

}  // namespace twinkern::python

namespace nanobind::detail {

template <>
struct type_caster<twinkern::Shape> : list_caster<twinkern::Shape, std::int64_t> {};

template <class Void>
struct type_caster<twinkern::BasicView<Void>> {
  NB_TYPE_CASTER(twinkern::BasicView<Void>, const_name("View"))

  bool from_python(handle source, std::uint8_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    twinkern::python::Described described;
    if (!try_cast(source, described)) return false;
    auto& [address, dtype, shape, strides, memory] = described;
    value = {reinterpret_cast<Void*>(address),  // NOLINT(performance-no-int-to-ptr)
             static_cast<twinkern::DType>(dtype), std::move(shape), std::move(strides),
             static_cast<twinkern::Memory>(memory)};
    return true;
  }
};

template <>
struct type_caster<twinkern::python::Target> {
  NB_TYPE_CASTER(twinkern::python::Target, const_name("Target"))

  bool from_python(handle source, std::uint8_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    if (source.is_none()) return true;
    if (twinkern::ArrayView view; isinstance<nanobind::tuple>(source)) {
      if (!try_cast(source, view)) return false;
      value.output.emplace(std::move(view));
      return true;
    }
    value.output.emplace(twinkern::Output::Allocator(
        [source](const twinkern::Shape& shape, twinkern::DType dtype, const twinkern::Shape& strides) {
          const gil_scoped_acquire gil;
          return cast<twinkern::ArrayView>(source(shape, static_cast<int>(dtype), strides));
        }));
    return true;
  }
};

}  // namespace nanobind::detail

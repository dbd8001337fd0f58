/// The forms in which an array's memory reaches the extension. twinkern/_arrays.py gives every array one.
#pragma once

#include <nanobind/ndarray.h>

#include "binding.hpp"

namespace twinkern::python {

/// Completes a sentence that starts with the argument's name.
struct Unsuitable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// DLPackExchangeAPI, major version 1. It describes a tensor in 30 ns, where a capsule takes microseconds.
struct ExchangeApi {
  std::uint32_t major, minor;
  void *previous_version, *allocate, *export_managed, *import_managed;
  int (*describe)(void* object, nb::dlpack::dltensor* out);
  int (*current_stream)(std::int32_t device_type, std::int32_t device, void** out);
};

/// Null if the type has none.
const ExchangeApi* exchange_api_of(nb::handle type);

/// `source` is for messages.
ConstArrayView view_of_dlpack(const nb::dlpack::dltensor& tensor, nb::handle source);

/// Whether its type is numpy.ndarray itself. A subclass may have a mask or a unit.
bool is_plain_numpy(nb::handle object);

/// Views a NumPy array, a tensor with DLPack's C exchange API, a DLPack capsule, a View, an ArraySpec or a
/// GpuArray. Gives nothing for any other object, or for a NumPy array that is byte-swapped or misaligned.
std::optional<ConstArrayView> view_of(nb::handle memory);

nb::object empty_numpy(const Shape& shape, DType dtype, const Shape& strides);

/// A copy of a float64 array on the host.
nb::object to_numpy(const Array& array);
/// NumPy's scalar in place of an array with no axes.
nb::object numpy_result(nb::object array);

bool is_writable_numpy(nb::handle array);

nb::object to_tuple(const Shape& shape);

}  // namespace twinkern::python

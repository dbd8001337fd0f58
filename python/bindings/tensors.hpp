/// The fast path for PyTorch's plain tensors, so that a small call costs no more than one of PyTorch's own.
/// Other tensors take the general path, through twinkern/_arrays.py.
#pragma once

#include "binding.hpp"

namespace twinkern::python {

/// The _arrays.Torch if the object is a Tensor or a Parameter and one has been seen before, else null.
nb::handle library_of_tensor(nb::handle object);

/// Nothing unless it is a dense tensor whose memory holds its values, with no conjugate or negation pending.
std::optional<ConstArrayView> view_of_tensor(nb::handle object);

/// PyTorch's current stream on that GPU, if it can be had without Python code.
std::optional<void*> stream_of_tensors(int gpu);

}  // namespace twinkern::python

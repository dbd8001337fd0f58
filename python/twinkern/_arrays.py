"""Each array library's way of showing its memory, making an array and naming its stream.

python/bindings/call.cpp calls these methods. Nothing here imports a library: whoever has its arrays has.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from . import _core
from ._metadata import UnsuitableError, plain_array, require_plain
from ._stored import Stored

Array: TypeAlias = Any
"""A NumPy, PyTorch, CuPy, JAX, Dask or xarray array, or anything that numpy.asarray takes."""
Memory: TypeAlias = Any
"""What view_of in python/bindings/arrays.hpp takes."""
Shape: TypeAlias = tuple[int, ...]

_NOT_WRITABLE = "must be a writable NumPy, PyTorch or CuPy array in native byte order"


def is_array(values: Array) -> bool:
    """Rather than one number."""
    return isinstance(values, (list, tuple)) or getattr(values, "ndim", 0) > 0


def rank_of(values: Array) -> int:
    if isinstance(values, (list, tuple)):
        return 1 + rank_of(values[0]) if values else 1
    if isinstance(values, (int, float)):
        return 0
    rank: int = values.ndim if hasattr(values, "ndim") else np.ndim(values)
    return rank


def is_tensor(array: Array) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def copy_of(values: Array) -> Array:
    """Of the same kind, and with its gradient. A number and a file are left as they are."""
    if is_tensor(values):
        return values.clone()
    if isinstance(values, (int, float, Stored)):
        return values
    return values.copy() if hasattr(values, "copy") and not isinstance(values, list) else np.array(values)


@cache
def element_type(dtype: Any) -> _core.DType:
    name = str(dtype).removeprefix("torch.")
    if name not in _core.DType.__members__:
        raise UnsuitableError(
            f"holds {name}; use bool, integers, or floating-point or complex numbers of up to 64 bits"
        )
    return _core.DType[name]


class Library:
    """NumPy, and the interface of the others."""

    def is_direct(self, array: Array) -> bool:
        """Whether the extension may take it, rather than _operations.apply."""
        return True

    def obstacle(self, array: Array) -> str | None:
        """What would be lost if its values were simply read, as the end of a sentence."""
        return None

    def readable(self, array: Array) -> Memory:
        """Its own memory, or a copy's if that cannot be read as it is."""
        if hasattr(array, "toarray"):
            raise UnsuitableError("is sparse; make it dense with .toarray()")
        array = plain_array(array)
        return array if _is_whole(array) else array.astype(array.dtype.newbyteorder("="))

    def writable(self, array: Array) -> Memory:
        require_plain(array)
        if isinstance(array, np.ndarray) and array.flags.writeable and _is_whole(array):
            return np.asarray(array)
        raise UnsuitableError(_NOT_WRITABLE)

    def on_host(self, array: Array) -> Array:
        """A NumPy copy in float64."""
        return np.array(array, np.float64)

    def is_on_gpu(self, array: Array) -> bool:
        return False

    def stream(self, array: Array, gpu: int) -> int:
        """The CUDA stream that the library would now use."""
        return 0

    def is_capturing(self) -> bool:
        """Whether that stream is being captured into a CUDA graph."""
        return False

    def record_stream(self, array: Array, stream: int) -> None:
        """Keeps the array's memory from being used again before the work on that stream is done."""

    def empty(self, like: Array, shape: Shape, dtype: _core.DType, strides: Shape, gpu: int | None) -> Array:
        """A dense array beside `like`. It should have those strides, which count elements."""
        return np.empty(shape, dtype.name)

    def result(self, like: Array, array: Array) -> Array:
        """What the caller gets for an array from `empty`, once it is filled."""
        return array


def _is_whole(array: Array) -> bool:
    """Elements are aligned, in native byte order, and a whole number of elements apart."""
    size = array.itemsize or 1
    return array.dtype.isnative and array.flags.aligned and not any(step % size for step in array.strides)


class Torch(Library):
    def __init__(self) -> None:
        torch = self.torch = sys.modules["torch"]
        self.types = [getattr(torch, dtype.name) for dtype in _core.DType]
        # A module with __getattr__, as torch is, is slow to look into.
        self.internals, self.forward_ad, self.strided = torch._C, torch.autograd.forward_ad, torch.strided
        self.is_jit_tracing = getattr(torch._C, "_is_tracing", bool)  # PyTorch is dropping torch.jit.
        self.plain_types = (torch.Tensor, torch.nn.Parameter)
        self.mark_changed = torch.autograd.graph.increment_version
        self.streams: dict[int, Any] = {}
        # What Inductor allocates with. It takes a third of the time of Tensor.new_empty_strided.
        self.empty_on_current_gpu = getattr(torch._C._dynamo.guards, "_empty_strided_cuda", None)
        _core.connect_torch(self, *self.plain_types)

    def is_direct(self, array: Array) -> bool:
        internals = self.internals
        return type(array) in self.plain_types and not (
            (array.requires_grad and internals.is_grad_enabled())
            or array.is_meta
            or self.forward_ad._current_level >= 0
            or internals._are_functorch_transforms_active()
            or self.is_jit_tracing()
            or internals._len_torch_dispatch_stack()
            or (internals._is_torch_function_mode_enabled() and self.is_exporting())
        )

    def is_exporting(self) -> bool:
        """Whether operators are being recorded before dispatch, by a mode that is on a stack of its own."""
        return bool(
            self.internals._dispatch_tls_is_dispatch_key_included(self.internals.DispatchKey.PreDispatch)
        )

    def obstacle(self, array: Array) -> str | None:
        torch = self.torch
        if array.requires_grad and torch.is_grad_enabled():
            return "needs a gradient, which this call cannot carry; pass it with .detach()"
        if torch._C._functorch.is_functorch_wrapped_tensor(array) or self.is_jit_tracing():
            return "is being traced or transformed, which this call cannot follow; make the call outside"
        if torch.autograd.forward_ad.unpack_dual(array).tangent is not None:
            return "has a tangent, which this call cannot carry; pass it with .detach()"
        if type(array).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            return f"is a {type(array).__name__}, whose memory cannot be read; pass a plain tensor"
        return None

    def readable(self, array: Array) -> Memory:
        if array.layout is not self.strided or not (array.is_cuda or array.is_cpu):
            raise UnsuitableError(
                f"is a {array.layout} tensor on {array.device}; use a dense one on cpu or cuda"
            )
        if array.is_conj() or array.is_neg():
            array = array.detach().resolve_conj().resolve_neg()
        gpu = array.get_device() if array.is_cuda else None
        return _core.View(
            array.data_ptr(), element_type(array.dtype), array.shape, array.stride(), gpu, array
        )

    def writable(self, array: Array) -> Memory:
        if array.is_conj() or array.is_neg():
            raise UnsuitableError(_NOT_WRITABLE)
        memory = self.readable(array)
        self.mark_changed(array)
        return memory

    def on_host(self, array: Array) -> Array:
        return array.detach().double().cpu().numpy().copy()

    def is_on_gpu(self, array: Array) -> bool:
        return bool(array.is_cuda)

    def stream(self, array: Array, gpu: int) -> int:
        # What Triton calls: torch.cuda.current_stream takes longer than a small product.
        raw: int = self.internals._cuda_getCurrentRawStream(gpu)
        return raw

    def is_capturing(self) -> bool:
        return bool(self.torch.cuda.is_current_stream_capturing())

    def record_stream(self, array: Array, stream: int) -> None:
        if stream not in self.streams:
            current = self.torch.cuda.current_stream(array.device)
            # An external stream is known by its address, and may be destroyed before the tensor is.
            if current.stream_id == stream:
                return
            self.streams[stream] = current
        array.record_stream(self.streams[stream])

    def empty(self, like: Array, shape: Shape, dtype: _core.DType, strides: Shape, gpu: int | None) -> Array:
        if gpu is not None and self.empty_on_current_gpu and gpu == self.internals._cuda_getDevice():
            return self.empty_on_current_gpu(shape, strides, self.types[dtype])
        return like.new_empty_strided(shape, strides, dtype=self.types[dtype])


class CuPy(Library):
    def __init__(self) -> None:
        self.cupy = sys.modules["cupy"]

    def readable(self, array: Array) -> Memory:
        return self.writable(array.copy() if any(step % array.itemsize for step in array.strides) else array)

    def writable(self, array: Array) -> Memory:
        size = array.itemsize
        if any(step % size for step in array.strides):
            raise UnsuitableError(_NOT_WRITABLE)
        strides = [step // size for step in array.strides]
        return _core.View(
            array.data.ptr, element_type(array.dtype), array.shape, strides, array.device.id, array
        )

    def on_host(self, array: Array) -> Array:
        return super().on_host(array.get())

    def is_on_gpu(self, array: Array) -> bool:
        return True

    def stream(self, array: Array, gpu: int) -> int:
        return int(self.cupy.cuda.get_current_stream(gpu).ptr)

    def is_capturing(self) -> bool:
        stream = self.cupy.cuda.get_current_stream()
        return bool(stream.ptr and stream.is_capturing())

    def empty(self, like: Array, shape: Shape, dtype: _core.DType, strides: Shape, gpu: int | None) -> Array:
        kind = np.dtype(dtype.name)
        with like.device:
            memory = self.cupy.cuda.alloc(math.prod(shape) * kind.itemsize)
            return self.cupy.ndarray(shape, kind, memory, [step * kind.itemsize for step in strides])


class Jax(Library):
    """JAX's arrays cannot be written, so results are made elsewhere and handed over."""

    def __init__(self) -> None:
        self.jax = sys.modules["jax"]

    def is_direct(self, array: Array) -> bool:
        return not isinstance(array, self.jax.core.Tracer)

    def obstacle(self, array: Array) -> str | None:
        if self.is_direct(array):
            return None
        return "is traced by JAX, which this call cannot follow; give it a value that is known beforehand"

    def readable(self, array: Array) -> Memory:
        # This makes the default stream, which DLPack calls 1, wait for the array.
        return array.__dlpack__(stream=1) if self.is_on_gpu(array) else np.asarray(array)

    def is_on_gpu(self, array: Array) -> bool:
        return any(device.platform == "gpu" for device in array.devices())

    def empty(self, like: Array, shape: Shape, dtype: _core.DType, strides: Shape, gpu: int | None) -> Array:
        return np.empty(shape, dtype.name) if gpu is None else _core.GpuArray(shape, dtype, gpu)

    def result(self, like: Array, array: Array) -> Array:
        # Or JAX would cut a 64-bit result down to 32 bits, and under jit make a tracer of it.
        with self.jax.enable_x64(True), self.jax.ensure_compile_time_eval():
            if isinstance(array, np.ndarray):
                return self.jax.device_put(array, min(like.devices(), key=lambda device: device.id))
            return self.jax.dlpack.from_dlpack(array)


class Lent:
    """Memory that its owner keeps alive and has ordered on `stream`. A call's results go into `results`."""

    def __init__(self, view: _core.View, shape: Shape, stream: int, results: Sequence[Lent] = ()) -> None:
        self.view, self.shape, self.ndim, self.stream = view, shape, len(shape), stream
        self.results = list(results)

    def _on_host(self) -> Array:
        values = np.empty(self.shape, self.view.dtype.name)
        _core.copy(_core.Call("copy", "source", self, None, None), self, values)
        return values

    def __float__(self) -> float:
        return float(self._on_host())

    def tolist(self) -> Any:
        return self._on_host().tolist()

    def copy(self) -> Lent:
        """It is not changed while it is lent."""
        return self


class Loans(Library):
    def readable(self, array: Array) -> Memory:
        return array.view

    def writable(self, array: Array) -> Memory:
        return array.view

    def stream(self, array: Array, gpu: int) -> int:
        return int(array.stream)

    def empty(self, like: Array, shape: Shape, dtype: _core.DType, strides: Shape, gpu: int | None) -> Array:
        return like.results.pop(0)


class Specs(Library):
    """A call on shapes and types alone gives those of its results."""

    def readable(self, array: Array) -> Memory:
        return array


class Files(Library):
    def readable(self, array: Array) -> Memory:
        return array.store().view(element_type(array.dtype), array.shape, array.steps)

    def writable(self, array: Array) -> Memory:
        return self.readable(array)

    def empty(self, like: Array, shape: Shape, dtype: _core.DType, strides: Shape, gpu: int | None) -> Array:
        return like.allocate(list(shape), np.dtype(dtype.name))


class Dask(Library):
    def is_direct(self, array: Array) -> bool:
        return False


class Xarray(Library):
    def is_direct(self, array: Array) -> bool:
        return False


NUMPY = Library()
_KINDS = (
    ("torch", "Tensor", Torch),
    ("cupy", "ndarray", CuPy),
    ("jax", "Array", Jax),
    ("jax.core", "Tracer", Jax),
    ("dask.array", "Array", Dask),
    ("xarray", "DataArray", Xarray),
    (Stored.__module__, "Stored", Files),
    (__name__, "Lent", Loans),
    (_core.__name__, "ArraySpec", Specs),
)


@cache
def _instance(kind: type[Library]) -> Library:
    return kind()


@cache
def library_of_type(array_type: type) -> Library:
    for module, name, kind in _KINDS:
        if issubclass(array_type, getattr(sys.modules.get(module), name, ())):
            return _instance(kind)
    return NUMPY


def library_of(array: Array) -> Library:
    array_type: Any = type(array)
    return library_of_type(array_type)


def is_lazy(array: Array) -> bool:
    return isinstance(library_of(array), Dask)


def is_labelled(array: Array) -> bool:
    return isinstance(library_of(array), Xarray)

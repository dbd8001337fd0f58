"""Each array library's way of showing its memory, making an array and naming its stream."""

from __future__ import annotations

import math
import sys
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from . import _core
from ._metadata import UnsuitableError, plain_array
from ._stored import Stored

if TYPE_CHECKING:
    from ._core import View

Array: TypeAlias = Any
"""A NumPy, PyTorch, CuPy or JAX array, or anything that numpy.asarray takes."""

# In the order of twinkern::DType.
TYPE_NAMES = (
    *("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
)


def is_array(values: Array) -> bool:
    """Rather than one number."""
    return isinstance(values, list | tuple) or getattr(values, "ndim", 0) > 0


def is_lazy(array: Array) -> bool:
    return type(array).__module__.startswith("dask.array")


@cache
def type_code(dtype: Any) -> int:
    name = str(dtype).removeprefix("torch.")
    if name not in TYPE_NAMES:
        raise UnsuitableError(
            f"holds {name}; use bool, integers, or floating-point or complex numbers of up to 64 bits"
        )
    return TYPE_NAMES.index(name)


class NumPy:
    """Also the interface of the others."""

    def readable(self, array: Array) -> Array:
        """The array, or a copy if its memory cannot be read as it is."""
        if type(array) is not np.ndarray:
            if hasattr(array, "toarray"):
                raise UnsuitableError("is sparse; make it dense with .toarray()")
            array = plain_array(array)
        if not self.is_plain(array):
            return array.astype(array.dtype.newbyteorder("="))
        return array

    def is_plain(self, array: Array) -> bool:
        dtype = array.dtype
        # A complex number needs to be aligned only as its parts do.
        split = dtype.kind == "c" and any(step % dtype.itemsize for step in array.strides)
        return dtype.isnative and array.flags.aligned and not split

    def is_writable(self, array: Array) -> bool:
        return isinstance(array, np.ndarray) and array.flags.writeable and self.is_plain(array)

    def view(self, array: Array) -> View:
        code, size = type_code(array.dtype), array.itemsize
        return array.ctypes.data, code, array.shape, [step // size for step in array.strides], False

    def copy(self, array: Array) -> Array:
        return np.array(array)

    def on_host(self, array: Array) -> Array:
        """A NumPy copy in float64."""
        return np.array(array, np.float64)

    def gpu(self, array: Array) -> int | None:
        """The number of the GPU that holds the array."""
        return None

    def stream(self, gpu: int) -> int:
        return 0

    def empty(
        self, like: Array, shape: list[int], code: int, strides: list[int], context: _core.Context
    ) -> Array:
        dtype = np.dtype(TYPE_NAMES[code])
        if len(shape) < 2:
            return np.empty(shape, dtype)
        return np.ndarray(
            shape, dtype, np.empty(math.prod(shape), dtype), 0, [step * dtype.itemsize for step in strides]
        )

    def result(self, like: Array, array: Array, context: _core.Context) -> Array:
        """What the caller gets for an array from `empty`, once it is filled."""
        return array if array.ndim else array[()]


class Torch(NumPy):
    def __init__(self) -> None:
        self.torch = sys.modules["torch"]
        self.types = [getattr(self.torch, name) for name in TYPE_NAMES]

    def readable(self, array: Array) -> Array:
        if array.layout is not self.torch.strided or not (array.is_cuda or array.is_cpu):
            raise UnsuitableError(
                f"is a {array.layout} tensor on {array.device}; use a dense one on cpu or cuda"
            )
        return array.resolve_conj().resolve_neg() if array.is_conj() or array.is_neg() else array

    def is_writable(self, array: Array) -> bool:
        return self.readable(array) is array and not array.requires_grad

    def view(self, array: Array) -> View:
        return array.data_ptr(), type_code(array.dtype), array.shape, array.stride(), array.is_cuda

    def copy(self, array: Array) -> Array:
        return array.detach().clone()

    def on_host(self, array: Array) -> Array:
        return array.detach().double().cpu().numpy().copy()

    def gpu(self, array: Array) -> int | None:
        return int(array.get_device()) if array.is_cuda else None

    def stream(self, gpu: int) -> int:
        # What Triton calls: torch.cuda.current_stream takes longer than a small product.
        return int(self.torch._C._cuda_getCurrentRawStream(gpu))

    def empty(
        self, like: Array, shape: list[int], code: int, strides: list[int], context: _core.Context
    ) -> Array:
        return like.new_empty_strided(shape, strides, dtype=self.types[code])

    def result(self, like: Array, array: Array, context: _core.Context) -> Array:
        return array


class CuPy(NumPy):
    def __init__(self) -> None:
        self.cupy = sys.modules["cupy"]

    def readable(self, array: Array) -> Array:
        return array if self.is_writable(array) else array.copy()

    def is_writable(self, array: Array) -> bool:
        size = array.itemsize
        return not any(step % size for step in array.strides)

    def view(self, array: Array) -> View:
        size = array.itemsize
        return (
            array.data.ptr,
            type_code(array.dtype),
            array.shape,
            [step // size for step in array.strides],
            True,
        )

    def copy(self, array: Array) -> Array:
        return array.copy()

    def on_host(self, array: Array) -> Array:
        return super().on_host(array.get())

    def gpu(self, array: Array) -> int | None:
        return int(array.device.id)

    def stream(self, gpu: int) -> int:
        return int(self.cupy.cuda.get_current_stream(gpu).ptr)

    def empty(
        self, like: Array, shape: list[int], code: int, strides: list[int], context: _core.Context
    ) -> Array:
        dtype = np.dtype(TYPE_NAMES[code])
        with like.device:
            memory = self.cupy.cuda.alloc(math.prod(shape) * dtype.itemsize)
            return self.cupy.ndarray(shape, dtype, memory, [step * dtype.itemsize for step in strides])

    def result(self, like: Array, array: Array, context: _core.Context) -> Array:
        return array


class Jax(NumPy):
    """JAX's arrays cannot be written, so results are made elsewhere and handed over."""

    def __init__(self) -> None:
        self.jax = sys.modules["jax"]

    def readable(self, array: Array) -> Array:
        return np.asarray(array) if self.gpu(array) is None else borrowed(array, 0)

    def is_writable(self, array: Array) -> bool:
        return False

    def view(self, array: Array) -> View:
        return super().view(array) if isinstance(array, np.ndarray) else view_of_borrowed(array)

    def copy(self, array: Array) -> Array:
        return array.copy()

    def gpu(self, array: Array) -> int | None:
        device_type, number = array.__dlpack_device__()
        return int(number) if device_type == 2 else None  # kDLCUDA

    def empty(
        self, like: Array, shape: list[int], code: int, strides: list[int], context: _core.Context
    ) -> Array:
        if self.gpu(like) is None:
            return super().empty(like, shape, code, strides, context)
        return _core.Owned(shape, code, context)

    def result(self, like: Array, array: Array, context: _core.Context) -> Array:
        # Or JAX would cut a 64-bit result down to 32 bits.
        with self.jax.enable_x64(True):
            if isinstance(array, np.ndarray):
                return self.jax.device_put(array, like.device)
            _core.synchronize(context)
            return self.jax.dlpack.from_dlpack(array)


class Files(NumPy):
    def readable(self, array: Array) -> Array:
        return array, array.store()

    def is_writable(self, array: Array) -> bool:
        return True

    def view(self, array: Array) -> View:
        stored, store = array
        return store.address(), type_code(stored.dtype), stored.shape, stored.steps, 2

    def empty(
        self, like: Array, shape: list[int], code: int, strides: list[int], context: _core.Context
    ) -> Array:
        return like.allocate(shape, np.dtype(TYPE_NAMES[code]))


def borrowed(array: Array, stream: int) -> _core.Borrowed:
    """A GPU array through DLPack, which makes `stream` wait for the work that is queued on it."""
    return _core.Borrowed(array.__dlpack__(stream=stream or 1))  # DLPack calls the default stream 1.


def view_of_borrowed(array: _core.Borrowed | _core.Owned) -> View:
    view = array.view()
    if view is None:
        raise UnsuitableError("holds a type that twinkern does not have")
    return view


@cache
def _library(kind: type[NumPy]) -> NumPy:
    return kind()


def library_of(array: Array) -> NumPy:
    array_type: Any = type(array)
    return _library_of_type(array_type)


@cache
def _library_of_type(array_type: type) -> NumPy:
    """Imports nothing: whoever has a tensor has imported its library."""
    for module, name, kind in (("torch", "Tensor", Torch), ("cupy", "ndarray", CuPy), ("jax", "Array", Jax)):
        if module in sys.modules and issubclass(array_type, getattr(sys.modules[module], name)):
            return _library(kind)
    return _library(Files if array_type is Stored else NumPy)

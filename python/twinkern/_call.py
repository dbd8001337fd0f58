"""Turns a call's arguments into what the extension takes, and its outputs into the caller's arrays."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from . import _core
from ._arrays import Array, borrowed, is_array, library_of, view_of_borrowed
from ._devices import Device, current_settings
from ._metadata import UnsuitableError, require_plain
from ._stored import Stored

if TYPE_CHECKING:
    from ._core import Target, View

_DEVICES = {None: 0, "auto": 0, "cpu": 1, "gpu": 2}


class Call:
    """`like` is the main input: it decides the kind of the results, the GPU and the stream."""

    __slots__ = ("context", "gpu", "kept", "library", "like", "made", "name", "stream")

    def __init__(self, name: str, like: Array, device: Device, threads: int | None) -> None:
        self.name = name
        self.like = like
        self.library = library_of(like)
        self.gpu = self.library.gpu(like)
        self.stream = 0 if self.gpu is None else self.library.stream(self.gpu)
        self.kept: list[Array] = []
        self.made: list[Array] = []
        if device not in _DEVICES:
            raise ValueError(f"{name}: device is {device!r}; use 'cpu', 'gpu' or None")
        count = 0 if threads is None else self.integer("threads", threads, 31)
        settings = current_settings.get()
        gpu = settings.gpu if self.gpu is None else self.gpu
        self.context = _core.Context(_DEVICES[device], count, gpu, self.stream, *settings[1:])

    def view(self, argument: str, array: Array) -> View:
        library = self.library if type(array) is type(self.like) else library_of(array)
        gpu = self.gpu if array is self.like else library.gpu(array)
        if gpu is not None and gpu != ((current_settings.get().gpu or 0) if self.gpu is None else self.gpu):
            raise ValueError(f"{self.name}: {argument} is on GPU {gpu}; put it where the first array is")
        try:
            if gpu is not None and (library is not self.library or self.gpu is None):
                self.kept.append(borrowed(array, self.stream))
                return view_of_borrowed(self.kept[-1])
            self.kept.append(library.readable(array))
            return library.view(self.kept[-1])
        except UnsuitableError as error:
            raise TypeError(f"{self.name}: {argument} {error}") from None

    def optional_view(self, argument: str, array: Array | None) -> View | None:
        return None if array is None else self.view(argument, array)

    def values(self, argument: str, given: Array) -> _core.Values:
        """One number, or an array."""
        return (0.0, self.view(argument, given)) if is_array(given) else (self.real(argument, given), None)

    def target(self, out: Array | None = None) -> Target:
        """Where a result is to go. Without `out` it is allocated once its shape is known."""
        if out is None:
            return self._allocate
        library = library_of(self.plain("out", out))
        if not library.is_writable(out):
            raise TypeError(
                f"{self.name}: out must be a writable NumPy, PyTorch or CuPy array in native byte order"
            )
        if library.gpu(out) is not None and (library is not self.library or self.gpu is None):
            raise TypeError(
                f"{self.name}: out is on the GPU, so the first array must be there too, and of its kind"
            )
        return self.view("out", out)

    def _allocate(self, shape: list[int], code: int, strides: list[int]) -> View:
        self.made.append(self.library.empty(self.like, shape, code, strides, self.context))
        if type(self.like) is Stored:
            return self.view("out", self.made[-1])
        return self.library.view(self.made[-1])

    def result(self, out: Array | None = None) -> Array:
        """The results, one at a time, in the order that the library asked for them."""
        return self.library.result(self.like, self.made.pop(0), self.context) if out is None else out

    def plain(self, argument: str, value: Any) -> Any:
        """The value, unless it has a unit or a masked value."""
        try:
            require_plain(value)
        except UnsuitableError as error:
            raise TypeError(f"{self.name}: {argument} {error}") from None
        return value

    def integer(self, argument: str, value: Any, bits: int = 63) -> int:
        self.plain(argument, value)
        try:
            number = operator.index(value)
        except TypeError:
            raise TypeError(f"{self.name}: {argument} is {value!r}; it must be a whole number") from None
        if number.bit_length() > bits:
            raise ValueError(f"{self.name}: {argument} is {number}, which is out of range")
        return number

    def real(self, argument: str, value: Any) -> float:
        self.plain(argument, value)
        if isinstance(value, numbers.Real) or getattr(value, "ndim", None) == 0:
            return float(value)
        raise TypeError(f"{self.name}: {argument} is {value!r}; it must be a number")

    def choice(self, argument: str, value: Any, choices: Sequence[str]) -> int:
        if not isinstance(value, str) or value not in choices:
            raise ValueError(f"{self.name}: {argument} is {value!r}; use {' or '.join(map(repr, choices))}")
        return choices.index(value)

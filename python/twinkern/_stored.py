"""Arrays that stay in their files, which the library goes through piece by piece."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core


@dataclass
class Stored:
    opener: Callable[[], Any]
    """Returns an array in C order that takes slices, such as an HDF5 dataset. Any process may call it."""
    axes: tuple[int, ...] | None = None
    """The permutation of that array's axes, as in `transpose`."""
    allocate: Callable[[Sequence[int], np.dtype[Any]], Any] = field(default=np.empty, repr=False)
    """Makes the array for a result."""
    origin: str = "the result"
    """For messages."""

    def __reduce__(self) -> tuple[type[Stored], tuple[Any, ...]]:
        return Stored, (self.opener, self.axes, np.empty, self.origin)

    @cached_property
    def source(self) -> Any:
        return self.opener()

    @property
    def _order(self) -> tuple[int, ...]:
        return self.axes or tuple(range(len(self.source.shape)))

    def _permuted(self, per_axis: Sequence[int]) -> tuple[int, ...]:
        return tuple(int(per_axis[axis]) for axis in self._order)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._permuted(self.source.shape)

    @property
    def chunks(self) -> tuple[int, ...] | None:
        return self._permuted(self.source.chunks) if self.source.chunks else None

    @property
    def steps(self) -> tuple[int, ...]:
        """Strides, in elements."""
        return self._permuted([math.prod(self.source.shape[axis + 1 :]) for axis in range(self.ndim)])

    @property
    def dtype(self) -> np.dtype[Any]:
        stored: np.dtype[Any] = self.source.dtype
        return stored.newbyteorder("=")

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def swapaxes(self, first: int, second: int) -> Stored:
        axes = list(self._order)
        axes[first], axes[second] = axes[second], axes[first]
        return replace(self, axes=tuple(axes))

    def _region(self, index: Any) -> tuple[slice, ...]:
        """The source's slices for an index of whole numbers and plain slices."""
        parts = index if isinstance(index, tuple) else (index,)
        slices = [part if isinstance(part, slice) else slice(part, part + 1) for part in parts]
        slices += [slice(None)] * (self.ndim - len(slices))
        return tuple(slices[self._order.index(axis)] for axis in range(self.ndim))

    def __getitem__(self, index: Any) -> NDArray[Any]:
        try:
            values = np.asarray(self.source[self._region(index)], self.dtype).transpose(self._order)
        except MemoryError:
            raise
        except Exception as error:
            raise ValueError(f"cannot read {self.origin}: {error}") from error
        parts = index if isinstance(index, tuple) else (index,)
        return np.asarray(values[tuple(slice(None) if isinstance(part, slice) else 0 for part in parts)])

    def __setitem__(self, index: Any, values: NDArray[Any]) -> None:
        self._write(self._region(index), np.transpose(values, np.argsort(self._order).tolist()))

    def _write(self, region: tuple[slice, ...], values: NDArray[Any]) -> None:
        self.source[region] = values

    def _move(
        self, start: list[int], address: int, shape: list[int], steps: list[int], writing: bool
    ) -> None:
        size = self.dtype.itemsize
        span = size * (1 + sum((extent - 1) * step for extent, step in zip(shape, steps, strict=True)))
        memory = memoryview((ctypes.c_char * span).from_address(address))
        piece = np.ndarray(shape, self.dtype, memory, 0, [step * size for step in steps])
        index = tuple(slice(first, first + extent) for first, extent in zip(start, shape, strict=True))
        if writing:
            self[index] = piece
        else:
            piece[...] = self[index]

    def store(self) -> _core.Store:
        return _core.Store(self._move, self.chunks or ())


def pieces_of(values: Any, most_bytes: int = 1 << 22) -> Iterator[tuple[slice, ...]]:
    """Slices that cover an array, a stored one too, in small pieces."""
    steps = values.steps if isinstance(values, Stored) else np.abs(values.strides).tolist()
    piece = list(values.shape)
    chunks = getattr(values, "chunks", None) or [1] * values.ndim
    for axis in np.argsort(steps)[::-1].tolist():
        others = math.prod(piece) // max(piece[axis], 1) * values.dtype.itemsize
        piece[axis] = max(
            min(piece[axis], most_bytes // max(others, 1) // chunks[axis] * chunks[axis]), chunks[axis]
        )
    for place in np.ndindex(*(-(-extent // step) for extent, step in zip(values.shape, piece, strict=True))):
        yield tuple(
            slice(number * step, (number + 1) * step) for number, step in zip(place, piece, strict=True)
        )

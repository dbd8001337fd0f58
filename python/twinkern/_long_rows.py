"""Rows of Dask arrays that are too long for one chunk. They stay in segments, whose sums are merged."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np

from . import _core
from ._arrays import Array
from ._operations import Options

_LEAST_SEGMENT = 1024
# A row of up to so many elements is summed as a plain binary tree.
_TREE_WIDTH = 128


def most_bytes(array: Array) -> int:
    """The size that a chunk may grow to."""
    configured = dask.utils.parse_bytes(dask.config.get("array.chunk-size"))
    return int(max(configured, array.itemsize * math.prod(array.chunksize)))


def are_long(array: Array, axes: Sequence[int]) -> bool:
    length = math.prod(array.shape[axis] for axis in axes)
    return bool(array.size and length > _LEAST_SEGMENT and length * array.itemsize > most_bytes(array))


def _in_segments(array: Array) -> Array:
    """With chunks whose length on the last axis is a power of two."""
    if array.chunksize[-1] >= _LEAST_SEGMENT:
        return array.rechunk({-1: 1 << (int(array.chunksize[-1]).bit_length() - 1)})
    return array.rechunk((*["auto"] * (array.ndim - 1), _LEAST_SEGMENT))


@dataclass(frozen=True)
class _Place:
    """Of a segment in its rows."""

    start: int
    times: Array | None  # That of the rows' first sample, then its own.


class _Progress(NamedTuple):
    first: _Place  # Of the first sample, which stands for a segment where sums are merged.
    readings: Sequence[Sequence[bytes]] = ()
    is_complete: bool = False


@dataclass(frozen=True)
class _Steps:
    """The tasks for one block of rows. `firsts` are their first samples."""

    name: str
    row_length: int
    options: Options
    order: int

    def _call(self, x: Array, firsts: Array, place: _Place, readings: Sequence[Sequence[bytes]]) -> Any:
        options = self.options
        rows = x.reshape(-1, x.shape[-1]), firsts.reshape(-1)
        return _core.compute_segment(
            self.name,
            *rows,
            place.start,
            self.row_length,
            readings,
            options.get("ddof", 0),
            bool(options["skipna"]),
            options["threads"],
            self.order,
            place.times,
        )

    def sum(self, place: _Place, x: Array, firsts: Array, progress: _Progress) -> Any:
        return None if progress.is_complete else self._call(x, firsts, place, progress.readings)[2]

    def merge(self, parts: list[bytes], firsts: Array, progress: _Progress) -> _Progress:
        if progress.is_complete:
            return progress
        _, readings, more = self._call(firsts[..., None], firsts, progress.first, [*progress.readings, parts])
        return _Progress(progress.first, readings, more is None)

    def reduce(self, firsts: Array, progress: _Progress) -> Array:
        return self._call(firsts[..., None], firsts, progress.first, progress.readings)[0].reshape(
            firsts.shape
        )

    def rewrite(self, place: _Place, x: Array, firsts: Array, progress: _Progress) -> Array:
        return self._call(x, firsts, place, progress.readings)[0].reshape(x.shape)


def along_last_axis(name: str, x: Array, options: Options, dtype: Any, times: Array | None = None) -> Array:
    """A reduction, or the removal of each row's mean, line or polynomial."""
    order = (options["order"] or 1) if name == "detrend" else 1
    is_polynomial, skipna = order > 1 or times is not None, bool(options["skipna"])
    if is_polynomial:
        # A task holds its segment in float64, with a basis.
        most = most_bytes(x) // (8 * (order + 3) * math.prod(x.chunksize[:-1]))
        x = x.rechunk({-1: max(min(most, x.chunksize[-1]), _LEAST_SEGMENT)})
    x = _in_segments(x)
    steps, axes = _Steps(name, x.shape[-1], options, order), tuple(range(x.ndim))
    rest = axes[:-1]

    def stage(
        function: Callable[..., Any], indices: tuple[int, ...], *arguments: Any, kind: Any = object
    ) -> Array:
        meta = np.empty((0,) * len(indices), kind)
        chunks = {axis: x.chunks[axis] for axis in indices}
        return da.blockwise(
            function, indices, *arguments, align_arrays=False, adjust_chunks=chunks, meta=meta, token=name
        )

    starts = da.from_array(np.arange(x.shape[-1], step=x.chunksize[-1]), 1)
    first_time = () if times is None else (times[0], ())
    own_times = () if times is None else (times.rechunk((x.chunks[-1],)), axes[-1:])
    places = stage(_place, axes[-1:], starts, axes[-1:], *first_time, *own_times)
    segments, firsts = (places, axes[-1:], x, axes), (x[..., 0], rest)
    progress = stage(_no_progress, rest, *firsts, *first_time)
    # Skipping NaN takes a reading for the origins. A float64 variance may take two more about the mean.
    readings = 1 + (skipna and name not in ("sum", "min", "max"))
    readings += 2 * (name in ("var", "std") and dtype == np.float64)
    if is_polynomial and (skipna or times is not None):
        readings += 3 + 3 * order  # The range of the times, their moments, and Arnoldi's process.
    for _ in range(readings):
        parts = stage(steps.sum, axes, *segments, *firsts, progress, rest)
        progress = stage(steps.merge, rest, parts, axes, *firsts, progress, rest)
    if name in ("remove_dc", "detrend"):
        return stage(steps.rewrite, axes, *segments, *firsts, progress, rest, kind=dtype)
    return stage(steps.reduce, rest, *firsts, progress, rest, kind=dtype)


def _place(start: Array, first_time: Array = None, times: Array | None = None) -> _Place:
    return _Place(int(start[0]), None if times is None else np.append(first_time, times))


def _no_progress(firsts: Array, first_time: Array | None = None) -> _Progress:
    return _Progress(_Place(0, None if first_time is None else np.repeat(first_time, 2)))


def _partial_products(a: Array, x: Array, conjugate: bool, threads: int | None) -> Array:
    """A column for each chunk of a's rows, in the type of x."""

    def product(a: Array, x: Array) -> Array:
        return _core.gemv(a, x, None, 1, None, conjugate, None, None, threads)[..., None]

    axes, x = tuple(range(a.ndim)), x.rechunk((*a.chunks[:-2], a.chunks[-1]))
    meta = np.empty((0,) * a.ndim, x.dtype)
    return da.blockwise(
        product,
        axes,
        a,
        axes,
        x,
        (*axes[:-2], axes[-1]),
        adjust_chunks={axes[-1]: 1},
        meta=meta,
        token="gemv",
    )


def _summed(parts: Array, threads: int | None) -> Array:
    """The sum of real partial products along the last axis, in the order of one call."""
    while parts.shape[-1] > 1:
        ones = da.ones((*parts.shape[:-2], parts.shape[-1]), dtype=parts.dtype)
        parts = _partial_products(parts.rechunk({-1: _TREE_WIDTH}), ones, False, threads)
    return parts[..., 0]


def _scaled(factor: complex, values: Array) -> Array:
    """As gemv rounds it."""
    return _core.gemv(values[..., None][..., :0], values[..., :0], values, 0, factor, False, None, "cpu", 1)


def _finished(options: Options, dtype: Any, y: Array | None, *parts: Array) -> Array:
    """alpha sums + beta y, from the sums' real parts and perhaps their imaginary ones."""
    sums = np.stack(parts, axis=-1).view(dtype)[..., 0] if len(parts) == 2 else parts[0]
    found = _scaled(options.get("alpha", 1), sums)
    with np.errstate(all="ignore"):
        if y is not None:
            found = found + _scaled(options["beta"], y.astype(sums.dtype))
        return found.astype(dtype)


def product(a: Array, x: Array, y: Array | None, options: Options, dtype: Any) -> Array:
    """gemv, with the bits of one call. `dtype` is that of the result."""
    batch = np.broadcast_shapes(a.shape[:-2], x.shape[:-1], () if y is None else y.shape[:-1])
    a = _in_segments(da.broadcast_to(a, (*batch, *a.shape[-2:])))
    x = da.broadcast_to(x, (*batch, x.shape[-1])).astype(np.float32 if dtype.itemsize == 2 else dtype)
    parts = _partial_products(a, x, options["conjugate"], options["threads"])
    # A complex product with 1 would turn an infinity into NaN, so the two components are summed apart.
    components = [parts.real, parts.imag] if dtype.kind == "c" else [parts]
    sums = [_summed(each, options["threads"]) for each in components]
    y = (
        da.broadcast_to(y, sums[0].shape).rechunk(sums[0].chunks)
        if y is not None and options["beta"]
        else None
    )
    meta = np.empty((0,) * sums[0].ndim, dtype)
    return da.map_blocks(partial(_finished, options, dtype), y, *sums, meta=meta, token="gemv")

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


def _product(a: Array, x: Array, threads: int | None) -> Array:
    return _core.gemv(a, x, None, 1, None, False, None, None, threads)[..., None]


def shortened(a: Array, x: Array, dtype: Any, threads: int | None) -> tuple[Array, Array]:
    """A matrix of partial sums and a vector of ones, whose product has the bits of that of a and x.

    Both have the same batch, and the product is real, of 32 or 64 bits.
    """
    a, axes = _in_segments(a), tuple(range(a.ndim))
    while True:
        x = x.astype(dtype).rechunk((*a.chunks[:-2], a.chunks[-1]))
        a = da.blockwise(
            partial(_product, threads=threads),
            axes,
            a,
            axes,
            x,
            (*axes[:-2], axes[-1]),
            adjust_chunks={axes[-1]: 1},
            meta=np.empty((0,) * a.ndim, dtype),
            token="gemv",
        ).rechunk({-1: _TREE_WIDTH})
        x = da.ones((*a.shape[:-2], a.shape[-1]), dtype=dtype)
        if a.numblocks[-1] == 1:
            return a, x

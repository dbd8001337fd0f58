"""The functions on Dask arrays. Each chunk is one call, arranged so that no chunking changes a bit."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np

from . import _core
from ._arrays import Array, is_lazy
from ._call import Call

_SUMMARIES_AT_ONCE = 32


def for_tasks(name: str, out: Array | None, options: dict[str, Any]) -> dict[str, Any]:
    """Dask runs a task on each core already."""
    if out is not None:
        raise TypeError(
            f"{name}: a result of Dask arrays is lazy, and cannot go to out; use dask.array.store"
        )
    return {**options, "threads": options["threads"] or 1}


def _plain_chunk(chunk: Array, name: str, argument: str) -> Array:
    return Call(name, None, None, None).plain(argument, chunk)


def checked(name: str, argument: str, array: Array | None) -> Array:
    """Refuses units and masked values, in each chunk before any is joined to another, which may drop them."""
    if array is None:
        return None
    _plain_chunk(array, name, argument)
    if is_lazy(array):
        return array.map_blocks(_plain_chunk, name, argument, meta=array._meta)
    return array if hasattr(array, "shape") else np.asarray(array)


def _with_whole(array: Array, axes: Sequence[int], chunks: Any = None) -> Array:
    """In chunks that span those axes, and are shorter on the others if they would grow too large."""
    array = da.asarray(array)
    if np.isnan(array.shape).any():
        raise ValueError("the sizes of a Dask array's chunks are unknown; call its compute_chunk_sizes()")
    if chunks is not None:
        return array.rechunk(chunks)
    spanning = array.rechunk(dict.fromkeys(axes, -1))
    limit = max(
        dask.utils.parse_bytes(dask.config.get("array.chunk-size")), array.itemsize * np.prod(array.chunksize)
    )
    if array.itemsize * np.prod(spanning.chunksize) <= limit:
        return spanning
    return array.rechunk({axis: -1 if axis in axes else "auto" for axis in range(array.ndim)})


def along_rows(
    function: Callable[..., Array], x: Array, axis: int, out: Array | None, **options: Any
) -> Array:
    """A reduction, or a function that keeps the shape."""
    options = for_tasks(function.__name__, out, options)
    if not isinstance(axis, int | np.integer) or not -x.ndim <= axis < x.ndim:
        raise ValueError(f"{function.__name__}: axis is {axis!r} but x has {x.ndim} axes")
    axis %= x.ndim
    x = _with_whole(checked(function.__name__, "x", x), [axis])
    # With no rows this costs nothing, refuses what the whole would, and gives the type.
    empty = function(np.empty((0, x.shape[axis]), x.dtype), 1, **options | {"device": "cpu"})
    kept = empty.ndim == 2
    meta = np.empty((0,) * (x.ndim - 1 + kept), empty.dtype)
    task = partial(function, axis=axis, **options)
    return da.map_blocks(
        task, x, drop_axis=[] if kept else axis, meta=meta, dtype=empty.dtype, token=function.__name__
    )


def direction_bins(
    function: Callable[..., Array], vectors: Array, out: Array | None, **options: Any
) -> Array:
    options = for_tasks(function.__name__, out, options)
    function(np.empty((0, *vectors.shape[-1:]), vectors.dtype), **options | {"device": "cpu"})
    last = vectors.ndim - 1
    meta = np.empty((0,) * last, np.float32)
    return da.map_blocks(
        partial(function, **options),
        _with_whole(checked(function.__name__, "vectors", vectors), [last]),
        drop_axis=last,
        meta=meta,
        dtype=meta.dtype,
    )


def gemv(
    function: Callable[..., Array], a: Array, x: Array, y: Array | None, out: Array | None, **options: Any
) -> Array:
    options = for_tasks("gemv", out, options)
    a, x, *rest = (
        da.asarray(checked("gemv", *pair))
        for pair in zip("axy", (a, x, y), strict=True)
        if pair[1] is not None
    )
    stand_ins = [
        np.broadcast_to(np.zeros((), each.dtype), (0, *each.shape[-own:]) if each.ndim >= own else each.shape)
        for each, own in zip((a, x, *rest), (2, 1, 1), strict=False)
    ]
    dtype = function(*stand_ins, **options | {"device": "cpu"}).dtype
    batch = np.broadcast_shapes(a.shape[:-2], *(each.shape[:-1] for each in (x, *rest)))
    a = _with_whole(da.broadcast_to(a, (*batch, *a.shape[-2:])), [len(batch) + 1])
    axes = tuple(range(a.ndim))
    arguments = [a, axes]
    for each, own in zip((x, *rest), (axes[-1], axes[-2]), strict=False):
        chunks = (*a.chunks[:-2], a.chunks[own])
        arguments += [da.broadcast_to(each, (*batch, each.shape[-1])).rechunk(chunks), (*axes[:-2], own)]
    meta = np.empty((0,) * (a.ndim - 1), dtype)
    return da.blockwise(
        partial(function, **options), axes[:-1], *arguments, concatenate=True, meta=meta, dtype=dtype
    )


def _summarise(values: Array, mask: Array | None, bins: _core.Bins) -> _core.Summary:
    call = Call("summarise_values", values, "cpu", 1)
    return _core.summarise_values(
        call.view("image", values), call.optional_view("mask", mask), bins, call.context
    )


def _merge(*parts: _core.Summary) -> _core.Summary:
    return _core.merge_summaries(parts)


def _summary_of(array: Array, mask: Array | None, bins: _core.Bins) -> Any:
    blocks = array.to_delayed().ravel()
    masks = [None] * len(blocks) if mask is None else mask.to_delayed().ravel()
    parts = [dask.delayed(_summarise, pure=True)(*pair, bins) for pair in zip(blocks, masks, strict=True)]
    while len(parts) > 1:
        starts = range(0, len(parts), _SUMMARIES_AT_ONCE)
        parts = [
            dask.delayed(_merge, pure=True)(*parts[start : start + _SUMMARIES_AT_ONCE]) for start in starts
        ]
    return parts[0]


def _map_block(*blocks: Array, function: Callable[..., Array], count: int, summaries: list[Any]) -> Array:
    return function(blocks[:count], blocks[count] if len(blocks) > count else None, summaries)


def entropy(
    function: Callable[..., Array],
    inputs: Sequence[Array],
    mask: Array | None,
    bins: Sequence[_core.Bins],
    widths: Sequence[int],
    wraps: bool,
    few_bins: bool,
) -> Array:
    """`function` takes blocks of the inputs, one of the mask, and a summary of each whole input or None."""
    arrays = [da.asarray(each) for each in (*inputs, mask) if each is not None]
    leader: Array = next(each for each in (*inputs, mask) if is_lazy(each))
    # Where a halo would be as long as the axis, the chunks span it and need none.
    spanned = [
        axis
        for axis, width in enumerate(widths)
        if 2 * (width // 2) >= leader.shape[axis] or leader.numblocks[axis] == 1
    ]
    depths = {axis: 0 if axis in spanned else width // 2 for axis, width in enumerate(widths)}
    chunks = tuple(
        da.overlap.ensure_minimum_chunksize(max(depths[axis], 1), sizes) if depths[axis] else sizes
        for axis, sizes in enumerate(_with_whole(leader, spanned).chunks)
    )
    arrays = [_with_whole(each, [], chunks) for each in arrays]
    mask = None if mask is None else arrays[-1]

    def needs_summary(array: Array, rule: int, limits: Any) -> bool:
        return (few_bins or array.dtype.kind not in "biu") if rule == 0 else rule == 2 and limits is None

    summaries = [
        _summary_of(array, mask, asked) if needs_summary(array, asked[0], asked[2]) else None
        for array, asked in zip(arrays[: len(inputs)], bins, strict=False)
    ]
    boundary = "periodic" if wraps else "none"
    padded = [da.overlap.overlap(each, depths, boundary) for each in arrays]
    meta = np.empty((0,) * leader.ndim, np.float32)
    mapped = da.map_blocks(
        _map_block,
        *padded,
        function=function,
        count=len(inputs),
        summaries=dask.delayed(summaries),
        meta=meta,
        dtype=meta.dtype,
    )
    return da.overlap.trim_internal(mapped, depths, boundary)

"""The entropy job on Dask arrays: bins are settled over each whole input, and chunks get halos."""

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
from ._dask_chunks import Task, checked, with_whole
from ._entropy import bins_of, widths_or_footprint
from ._information import count_bins, count_points
from ._operations import OPERATIONS, Arrays, Options

_PARTS_AT_ONCE = 32


def _merge(*parts: Any) -> Any:
    """Summaries, histograms or counts."""
    if isinstance(parts[0], int):
        return sum(parts)
    whole = type(parts[0])()
    for part in parts:
        whole.merge(part)
    return whole


def _merged(function: Callable[..., Any], arrays: Sequence[Array | None], *shared: Any) -> Any:
    """Calls the function with a chunk of each array and then `shared`, and merges what it gives."""
    blocks = [None if array is None else array.to_delayed().ravel() for array in arrays]
    assert blocks[0] is not None
    parts = [
        dask.delayed(function, pure=True)(
            *(each if each is None else each[place] for each in blocks), *shared
        )
        for place in range(len(blocks[0]))
    ]
    while len(parts) > 1:
        starts = range(0, len(parts), _PARTS_AT_ONCE)
        parts = [dask.delayed(_merge, pure=True)(*parts[start : start + _PARTS_AT_ONCE]) for start in starts]
    return parts[0]


def _summarise(
    options: Options, argument: str, values: Array, mask: Array | None, so_far: _core.ValueSummary | None
) -> _core.ValueSummary:
    call = Call("summarise_values", "image", values, "cpu", 1)
    return _core.summarise_values(call, call.optional_view("mask", mask), bins_of(options, argument, so_far))


def _summary_of(name: str, options: Options, arrays: Arrays, argument: str) -> Any:
    """The lazy summary of a whole input, or None if its bins do not depend on its values."""
    array: Array = arrays[argument]
    rule, limits = options[f"{argument}_rule"], options[f"{argument}_range"]
    if name == "local_glcm":
        is_needed = rule != "listed"
    elif rule == "automatic":
        is_needed = (
            name.endswith(("conditional_entropy", "mutual_information")) or array.dtype.kind not in "biu"
        )
    else:
        is_needed = rule == "equal" and limits is None
    # Each round finds 16 more bits of the percentiles that automatic bins lie between.
    key_bytes = max(array.itemsize, 2 if array.dtype.kind in "biu" else 4)
    is_trimmed = rule == "automatic" and limits is None and options.get("bin_width") is None
    whole = None
    for _ in range(0 if not is_needed else key_bytes // 2 if is_trimmed else 1):
        whole = _merged(partial(_summarise, options, argument), [array, arrays.get("mask")], whole)
    return whole


def local_map(task: Task, arrays: dict[str, Array]) -> Array:
    leader = arrays[task.leader]
    widths, _ = widths_or_footprint(task.name, leader.ndim, task.options.get("window"), task.options)
    # Where a halo would be as long as the axis, the chunks span it and need none.
    spanned = [
        axis
        for axis, width in enumerate(widths)
        if 2 * (width // 2) >= leader.shape[axis] or leader.numblocks[axis] == 1
    ]
    depths = {axis: 0 if axis in spanned else width // 2 for axis, width in enumerate(widths)}
    chunks = tuple(
        da.overlap.ensure_minimum_chunksize(max(depths[axis], 1), sizes) if depths[axis] else sizes
        for axis, sizes in enumerate(with_whole(leader, spanned).chunks)
    )
    arrays = {argument: array.rechunk(chunks) for argument, array in arrays.items()}
    summaries = [
        _summary_of(task.name, task.options, arrays, each) for each in OPERATIONS[task.name].required
    ]
    boundary = "periodic" if task.options["border"] == "wrap" else "none"
    padded = [da.overlap.overlap(array, depths, boundary) for array in arrays.values()]
    features = {}
    if "features" in task.options:
        features = {"new_axis": 0, "chunks": ((len(task.options["features"]),), *padded[0].chunks)}
        depths = {0: 0} | {axis + 1: depth for axis, depth in depths.items()}
    mapped = da.map_blocks(
        partial(task.function, whole_shape=leader.shape),
        *padded,
        summaries=dask.delayed(summaries),
        meta=task.meta,
        dtype=task.meta.dtype,
        token=task.name,
        **features,
    )
    return da.overlap.trim_internal(mapped, depths, boundary)


def _count(measure: str, options: Options, arguments: Sequence[str], *given: Any) -> _core.Histogram:
    *chunks, mask, summaries, points = given
    return count_bins(measure, options, dict(zip(arguments, chunks, strict=True)), mask, summaries, points)


def _measure(counts: _core.Histogram, measure: str, base: float) -> np.float64:
    return np.float64(counts.measure(_core.Information[measure], base))


def whole_measure(name: str, measure: str, options: Options, given: Arrays) -> Array:
    leader: Array = next(array for array in given.values() if is_lazy(array))
    arrays = {
        argument: checked(name, argument, array) for argument, array in given.items() if array is not None
    }
    for argument, array in arrays.items():
        if array.shape != leader.shape:
            raise ValueError(
                f"{name}: {argument} has the shape {array.shape}, and another array {leader.shape}"
            )
    arrays = {argument: array.rechunk(leader.chunks) for argument, array in arrays.items()}
    inputs, mask = [argument for argument in arrays if argument != "mask"], arrays.get("mask")
    chunks = [*(arrays[argument] for argument in inputs), mask]
    options = options | {"threads": options["threads"] or 1}
    needs_points = measure not in ("entropy", "joint") and "automatic" in (
        options["a_rule"],
        options["b_rule"],
    )
    counts = _merged(
        partial(_count, measure, options, inputs),
        chunks,
        dask.delayed([_summary_of(name, options, arrays, argument) for argument in inputs]),
        _merged(partial(count_points, name, options), chunks) if needs_points else None,
    )
    return da.from_delayed(
        dask.delayed(_measure, pure=True)(counts, measure, options["base"]), (), np.float64
    )

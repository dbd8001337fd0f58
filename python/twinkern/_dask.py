"""The functions on Dask arrays. Each chunk is one call, arranged so that no chunking changes a bit."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import dask.array as da
import numpy as np

from . import _long_rows
from ._arrays import Array, is_lazy
from ._dask_chunks import Task, checked, with_whole
from ._dask_entropy import local_map
from ._operations import OPERATIONS, Arrays, Operation, Options, reduced_axes
from ._sparse import is_sparse
from ._transforms import infer, spec_of

# Moving means are summed in groups of so many samples, so chunks that start at a group change no bit.
_GROUP_LENGTH = 15


def _on_chunks(name: str, arguments: Sequence[str], options: Options, *chunks: Array, **more: Any) -> Array:
    operation = OPERATIONS[name]
    arrays = dict.fromkeys(operation.arrays) | dict(zip(arguments, chunks, strict=True))
    return operation.run(**arrays | options | more, out=None)


def apply(operation: Operation, arrays: Arrays, options: Options, out: Array | None) -> Any:
    name = operation.name
    given = {
        argument: array for argument, array in arrays.items() if array is not None and argument != "window"
    }
    if operation.family not in _FAMILIES or not any(map(is_lazy, given.values())):
        return operation.run(**arrays, **options, out=out)
    if out is not None:
        raise TypeError(
            f"{name}: a result of Dask arrays is lazy, and cannot go to out; use dask.array.store"
        )
    leader = next(argument for argument, array in given.items() if is_lazy(array))
    given = {argument: checked(name, argument, array) for argument, array in given.items()}
    options = options | {"threads": options["threads"] or 1}  # Dask runs a task on each core already.
    if (window := arrays.get("window")) is not None:
        options["window"] = np.asarray(window)
    specs = {
        argument: spec_of(name, argument, array.shape, array.dtype.newbyteorder("="))
        for argument, array in given.items()
    }
    (spec,) = infer(operation, specs, options)
    task = Task(
        partial(_on_chunks, name, list(given), options),
        name,
        options,
        leader,
        np.empty((0,) * spec.ndim, spec.dtype.name),
    )
    return _FAMILIES[operation.family](task, given)


def _directions(task: Task, arrays: dict[str, Array]) -> Array:
    (x,) = arrays.values()
    return da.map_blocks(
        task.function,
        with_whole(x, [x.ndim - 1]),
        drop_axis=x.ndim - 1,
        meta=task.meta,
        dtype=task.meta.dtype,
        token=task.name,
    )


def _rows(task: Task, arrays: dict[str, Array]) -> Array:
    return (_reduction if "keepdims" in task.options else _removal)(task, arrays)


def _in_segments(task: Task, array: Array, axes: Sequence[int]) -> bool:
    """Whether the rows stay in segments, which are summed on the CPU."""
    return task.options["device"] != "gpu" and _long_rows.are_long(array, axes)


def _on_whole_rows(task: Task, x: Array, axis: int, times: Array | None) -> Array:
    axes, more = tuple(range(x.ndim)), () if times is None else (times.rechunk(-1), (axis,))
    return da.blockwise(
        task.function, axes, with_whole(x, [axis]), axes, *more, meta=task.meta, token=task.name
    )


def _trends_of_long_rows(task: Task, x: Array, times: Array | None) -> Array:
    """Removes a mean, a line or a polynomial from each stretch between break points."""
    options = task.options
    has_breaks = options.get("type") in ("l", "linear")
    name = "detrend" if has_breaks and options["order"] != 0 else "remove_dc"
    bounds = sorted({0, x.shape[-1], *(options["bp"] if has_breaks else ())})
    # Short stretches share a chunk.
    runs, longest = [[0]], x.chunksize[-1]
    for bound in bounds[1:]:
        if len(runs[-1]) > 1 and bound - runs[-1][0] > longest:
            runs.append([runs[-1][-1]])
        runs[-1].append(bound)
    parts = []
    for run in runs:
        first, last = run[0], run[-1]
        if len(run) > 2 and last - first > (options["order"] or 0):
            function = partial(task.function, axis=-1, bp=[bound - first for bound in run])
            own = None if times is None else times[first:last]
            parts.append(
                _on_whole_rows(task._replace(function=function), x[..., first:last], x.ndim - 1, own)
            )
            continue
        for first, last in pairwise(run):
            own = None if times is None or name == "remove_dc" else times[first:last]
            parts.append(_long_rows.along_last_axis(name, x[..., first:last], options, task.meta.dtype, own))
    return da.concatenate(parts, -1)


def _removal(task: Task, arrays: dict[str, Array]) -> Array:
    x, width = arrays["x"], task.options.get("window")
    axes, axis = tuple(range(x.ndim)), task.options["axis"] % x.ndim
    if width is not None and x.numblocks[axis] > 1 and width + 2 * _GROUP_LENGTH <= x.shape[axis]:
        halo = (width // 2 // _GROUP_LENGTH + 1) * _GROUP_LENGTH
        step = max(x.chunksize[axis] // _GROUP_LENGTH * _GROUP_LENGTH, halo)
        count, rest = divmod(x.shape[axis], step)
        sizes = [step] * count + [rest]
        x = x.rechunk({axis: tuple(sizes if rest >= halo else [*sizes[:-2], step + rest])})
        depths = {each: halo * (each == axis) for each in axes}
        mapped = da.overlap.overlap(x, depths, "none").map_blocks(
            task.function, meta=task.meta, token=task.name
        )
        return da.overlap.trim_internal(mapped, depths, "none")
    if width is None and _in_segments(task, x, [axis]):
        return da.moveaxis(
            _trends_of_long_rows(task, da.moveaxis(x, axis, -1), arrays.get("times")), -1, axis
        )
    return _on_whole_rows(task, x, axis, arrays.get("times"))


def _reduction(task: Task, arrays: dict[str, Array]) -> Array:
    axes = reduced_axes(task.options["axis"], arrays["x"].ndim)
    if _in_segments(task, x := arrays["x"], axes):
        others = x.ndim - len(axes)
        rows = da.moveaxis(x, axes, range(others, x.ndim))
        rows = rows.reshape((*rows.shape[:others], -1))
        found = _long_rows.along_last_axis(task.name, rows, task.options, task.meta.dtype)
        return da.expand_dims(found, axes) if task.options["keepdims"] else found
    x = with_whole(x, axes)
    kept = x.map_blocks(
        partial(task.function, keepdims=True),
        chunks=[(1,) if axis in axes else sizes for axis, sizes in enumerate(x.chunks)],
        meta=np.empty((0,) * x.ndim, task.meta.dtype),
        token=task.name,
    )
    return kept if task.options["keepdims"] else kept.squeeze(tuple(axes))


def _gemv(task: Task, arrays: dict[str, Array]) -> Array:
    a, *vectors = arrays.values()
    batch = np.broadcast_shapes(a.shape[:-2], *(each.shape[:-1] for each in vectors))
    if not is_sparse(a._meta) and task.options["alpha"] != 0 and _in_segments(task, a, [-1]):
        return _long_rows.product(a, arrays["x"], arrays.get("y"), task.options, task.meta.dtype)
    if a.ndim > 2:
        a = da.broadcast_to(a, (*batch, *a.shape[-2:]))
    # The size of a sparse chunk cannot be told from its shape.
    a = a.rechunk({1: -1}) if is_sparse(a._meta) else with_whole(a, [a.ndim - 1])
    axes = tuple(range(len(batch) + 2))
    batch_chunks = a.chunks[:-2] or da.broadcast_to(vectors[0], (*batch, a.shape[-1])).chunks[:-1]
    arguments = [a, axes[-a.ndim :]]
    for each, own in zip(vectors, (-1, -2), strict=False):
        whole = da.broadcast_to(each, (*batch, each.shape[-1]))
        arguments += [whole.rechunk((*batch_chunks, a.chunks[own])), (*axes[:-2], axes[own])]
    return da.blockwise(
        task.function,
        axes[:-1],
        *arguments,
        concatenate=True,
        meta=task.meta,
        dtype=task.meta.dtype,
        token=task.name,
    )


def _vector_by_vector(task: Task, vectors: Sequence[Array], *whole: Array) -> Array:
    """A call for each chunk of the batch. Each gets the `whole` arrays, then its vectors."""
    batch = np.broadcast_shapes(*(each.shape[:-1] for each in vectors))
    axes = tuple(range(len(batch)))
    spread = [with_whole(da.broadcast_to(each, (*batch, each.shape[-1])), [len(batch)]) for each in vectors]
    arguments = []
    for number, array in enumerate([*(each.rechunk(-1) for each in whole), *spread]):
        arguments += [array, (*axes[: array.ndim - 1], -1 - number)]
    rows = {len(batch): task.options["shape"][0]} if "shape" in task.options else {}
    return da.blockwise(
        task.function,
        (*axes, *rows),
        *arguments,
        new_axes=rows,
        concatenate=True,
        meta=task.meta,
        token=task.name,
    )


def _sparse_gemv(task: Task, arrays: dict[str, Array]) -> Array:
    values, indices, starts, *vectors = arrays.values()
    return _vector_by_vector(task, vectors, values, indices, starts)


def _operator_gemv(task: Task, arrays: dict[str, Array]) -> Array:
    return _vector_by_vector(task, list(arrays.values()))


def _dot(task: Task, arrays: dict[str, Array]) -> Array:
    x, y = (da.moveaxis(each, task.options["axis"], -1) for each in arrays.values())
    if _in_segments(task, x, [-1]):
        return _long_rows.product(x[..., None, :], y, None, task.options, task.meta.dtype)[..., 0]
    return _vector_by_vector(task._replace(function=partial(task.function, axis=-1)), [x, y])


_FAMILIES = {
    "rows": _rows,
    "directions": _directions,
    "gemv": _gemv,
    "sparse": _sparse_gemv,
    "operator": _operator_gemv,
    "dot": _dot,
    "entropy": local_map,
}

"""What the jobs on Dask arrays share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import dask.array as da
import numpy as np

from . import _long_rows
from ._arguments import plain
from ._arrays import Array, is_lazy
from ._operations import Options


def _plain_chunk(chunk: Array, name: str, argument: str) -> Array:
    return plain(name, argument, chunk)


def checked(name: str, argument: str, array: Array) -> Array:
    """Refuses units and masked values, in each chunk before any is joined to another, which may drop them."""
    if not is_lazy(plain(name, argument, array)):
        return da.asarray(array)
    if np.isnan(array.shape).any():
        raise ValueError("the sizes of a Dask array's chunks are unknown; call its compute_chunk_sizes()")
    return array.map_blocks(_plain_chunk, name, argument, meta=array._meta)


class Task(NamedTuple):
    function: Callable[..., Array]
    """Takes a chunk of each array."""
    name: str
    options: Options
    leader: str
    """The first array that was lazy."""
    meta: Array


def with_whole(array: Array, axes: Sequence[int]) -> Array:
    """In chunks that span those axes, and are shorter on the others if they would grow too large."""
    spanning = array.rechunk(dict.fromkeys(axes, -1))
    if array.itemsize * np.prod(spanning.chunksize) <= _long_rows.most_bytes(array):
        return spanning
    return array.rechunk({axis: -1 if axis in axes else "auto" for axis in range(array.ndim)})

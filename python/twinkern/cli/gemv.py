from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import twinkern as tk

from .. import plots
from .._arrays import Array
from .._sparse import is_sparse
from ..files.arrays import RAW
from ..files.data import Data
from ..files.requests import Raw
from .options import OptionalOutput, Pieces, ReadingArrays, Running
from .running import Job


def _as_vector(values: Array) -> Array:
    """Files hold a vector as one row or one column."""
    return values[:].ravel() if values.ndim == 2 and 1 in values.shape else values


def gemv(
    matrix: Annotated[Path, typer.Argument(metavar="A", show_default=False)],
    vector: Annotated[Path, typer.Argument(metavar="X", show_default=False)],
    output: OptionalOutput = None,
    transpose: Annotated[bool, typer.Option("--transpose", help="Multiply by the transpose of A.")] = False,
    *,
    reading: ReadingArrays,
    pieces: Pieces,
    running: Running,
) -> None:
    """Multiply a dense or sparse matrix by a vector.

    Example: twinkern gemv matrix.mtx x.txt -o y.txt
    """
    job = Job("gemv", [matrix, vector], output, running, reading.request())
    job.allow_pieces(pieces)
    raw = job.request.raw
    a = job.read(matrix, "a", sparse=True).values
    x = job.read(
        vector, "x", raw=Raw(raw.dtype, (-1,)) if raw and vector.suffix.lower() in RAW else None
    ).values
    if transpose and a.ndim >= 2:
        a = a.T if is_sparse(a) else a.swapaxes(-1, -2)
    if a.ndim == 2:
        x = _as_vector(x)
    a = a if is_sparse(a) else job.distribute(a)
    y = job.run(lambda **where: {"y": tk.gemv(a, job.distribute(x), **where)})["y"]
    job.finish(Data(y), lambda axes: plots.series(axes, Data(y), "y = A x", "row", "y"))


def dot(
    first: Annotated[Path, typer.Argument(metavar="X", show_default=False)],
    second: Annotated[Path, typer.Argument(metavar="Y", show_default=False)],
    output: OptionalOutput = None,
    axis: Annotated[
        int | None,
        typer.Option(metavar="K", help="By default time, down the columns of a table, or the last axis."),
    ] = None,
    conjugate: Annotated[bool, typer.Option("--conjugate", help="Use the complex conjugate of X.")] = False,
    *,
    reading: ReadingArrays,
    running: Running,
) -> None:
    """Sum the products of two arrays along an axis.

    Example: twinkern dot x.txt y.txt
    """
    job = Job("dot", [first, second], output, running, reading.request())
    x, y = job.read(first, "x"), job.read(second, "y")
    a, b, along = x.values, y.values, axis
    if along is None:
        a, b = _as_vector(a), _as_vector(b)
        leader = x if a.ndim >= b.ndim else y
        # Counted from the end where it is the last, so that the other array may have fewer axes.
        along = -1 if leader.signal_axis == leader.values.ndim - 1 else leader.signal_axis
    job.summary["axis"] = along % max(a.ndim, b.ndim, 1) if axis is None else axis
    found = job.run(lambda **where: {"dot": tk.dot(a, b, along, conjugate=conjugate, **where)})
    sums = np.asarray(found["dot"])
    job.finish(Data(sums), lambda axes: plots.series(axes, Data(sums), "x . y", "row", "dot"))

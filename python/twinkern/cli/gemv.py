from pathlib import Path
from typing import Annotated

import typer

import twinkern as tk

from .. import plots
from ..files.arrays import RAW
from ..files.data import Data
from ..files.requests import Raw
from .options import OptionalOutput, Pieces, ReadingArrays, Running
from .running import Job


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
    """Multiply a matrix by a vector.

    Example: twinkern gemv matrix.mtx x.txt -o y.txt
    """
    job = Job("gemv", [matrix, vector], output, running, reading.request())
    job.allow_pieces(pieces)
    raw = job.request.raw
    a = job.read(matrix, "a").values
    x = job.read(
        vector, "x", raw=Raw(raw.dtype, (-1,)) if raw and vector.suffix.lower() in RAW else None
    ).values
    if transpose and a.ndim >= 2:
        a = a.swapaxes(-1, -2)
    # Files hold a vector as one row or one column.
    if a.ndim == x.ndim == 2 and 1 in x.shape:
        x = x[:].ravel()
    y = job.run(lambda **where: {"y": tk.gemv(job.spread(a), job.spread(x), **where)})["y"]
    job.finish(Data(y), lambda axes: plots.series(axes, Data(y), "y = A x", "row", "y"))

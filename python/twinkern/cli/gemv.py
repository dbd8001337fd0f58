from pathlib import Path
from typing import Annotated

import typer

import twinkern as tk

from .. import plots
from ..files.arrays import Data
from .running import DeviceName, DeviceOption, Job, Json, OptionalOutput, Plot, Threads, Verify


def gemv(
    matrix: Annotated[Path, typer.Argument(metavar="A", show_default=False)],
    vector: Annotated[Path, typer.Argument(metavar="X", show_default=False)],
    output: OptionalOutput = None,
    transpose: Annotated[bool, typer.Option("--transpose", help="Multiply by the transpose of A.")] = False,
    device: DeviceOption = DeviceName.auto,
    threads: Threads = None,
    verify: Verify = False,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Multiply a matrix by a vector.

    Example: twinkern gemv matrix.mtx x.txt -o y.txt
    """
    job = Job("gemv", [matrix, vector], output, device, threads, verify, plot, as_json)
    a = job.read(matrix, "a").values
    x = job.read(vector, "x").values
    if transpose and a.ndim >= 2:
        a = a.swapaxes(-1, -2)
    # Files hold a vector as one row or one column.
    if a.ndim == x.ndim == 2 and 1 in x.shape:
        x = x.ravel()
    y = job.run(lambda **where: {"y": tk.gemv(a, x, **where)})["y"]
    job.finish(Data(y), lambda axes: plots.series(axes, y, "y = A x", "row", "y"))

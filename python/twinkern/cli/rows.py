from dataclasses import replace
from enum import Enum
from typing import Annotated

import numpy as np
import typer

import twinkern as tk

from .. import plots
from ..files.arrays import Data
from ..files.tables import Table
from .running import (
    DeviceName,
    DeviceOption,
    Input,
    Job,
    Json,
    OptionalOutput,
    Output,
    Plot,
    Threads,
    Verify,
    numbers,
)


class Reduction(str, Enum):
    sum = "sum"
    mean = "mean"
    var = "var"
    std = "std"
    min = "min"
    max = "max"


class Trend(str, Enum):
    constant = "constant"
    linear = "linear"


Axis = Annotated[
    int | None,
    typer.Option(
        metavar="K", help="By default time: down the columns of WAV and text files, else the last axis."
    ),
]
SkipNan = Annotated[bool, typer.Option("--skipna", help="Leave out NaN and empty cells.")]


def _choose_axis(job: Job, data: Data, axis: int | None) -> tuple[int, list[str] | None]:
    """The axis, and the names of the rows along it."""
    axis = data.time_axis if axis is None else axis
    if -data.values.ndim <= axis < 0:
        axis += data.values.ndim
    down = axis == 0 and data.values.ndim == 2
    job.summary["axis"] = (
        f"{axis}, down the columns"
        if down
        else f"{axis}, along the rows"
        if axis == 1 == data.values.ndim - 1
        else axis
    )
    return axis, data.table.numeric_names if data.table and down else None


def reduce(
    source: Input,
    op: Annotated[Reduction, typer.Option(help="What to find for each row.")],
    output: OptionalOutput = None,
    axis: Axis = None,
    ddof: Annotated[float, typer.Option(help="var and std divide by the count less this.")] = 0,
    skipna: SkipNan = False,
    device: DeviceOption = DeviceName.auto,
    threads: Threads = None,
    verify: Verify = False,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Sum, mean, variance or extreme of each row.

    Example: twinkern reduce eeg.wav --op mean
    """
    job = Job("reduce", [source], output, device, threads, verify, plot, as_json)
    data = job.read(source)
    along, names = _choose_axis(job, data, axis)
    options = {"ddof": ddof} if op in (Reduction.var, Reduction.std) else {}
    function = getattr(tk, op.value)
    job.summary["op"] = op.value
    values = job.run(
        lambda **where: {
            op.value: np.asarray(function(data.values, along, skipna=skipna, **options, **where))
        }
    )[op.value]

    result = Data(values, nifti=data.nifti if along >= 3 else None)
    if names:
        job.summary["columns"] = names if as_json else ", ".join(names)
        result = replace(result, table=Table(values, ["column", op.value], {0: names}))
    job.finish(
        result, lambda axes: plots.series(axes, values, f"{op.value} along axis {along}", "row", op.value)
    )


def detrend(
    source: Input,
    output: Output,
    trend: Annotated[
        Trend, typer.Option("--type", help="constant removes each row's mean (DC).")
    ] = Trend.linear,
    axis: Axis = None,
    bp: Annotated[
        str, typer.Option(metavar="I[,I...]", help="Samples from which a line is fitted anew.")
    ] = "0",
    skipna: SkipNan = False,
    device: DeviceOption = DeviceName.auto,
    threads: Threads = None,
    verify: Verify = False,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Remove each row's mean or least-squares line.

    Example: twinkern detrend eeg.wav -o centred.wav --type constant
    """
    job = Job("detrend", [source], output, device, threads, verify, plot, as_json)
    points = numbers("--bp", bp, int)
    data = job.read(source)
    along, names = _choose_axis(job, data, axis)
    job.summary["type"] = trend.value
    values = job.run(
        lambda **where: {"out": tk.detrend(data.values, along, trend.value, points, skipna=skipna, **where)}
    )["out"]
    title = "Rows less their " + ("means" if trend is Trend.constant else "lines")
    job.finish(replace(data, values=values), lambda axes: plots.traces(axes, values, along, title, names))

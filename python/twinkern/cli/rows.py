from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import twinkern as tk

from .. import plots
from ..files.data import Data, Raw
from ..files.tables import Table, choose_columns
from .options import (
    DeviceName,
    DeviceOption,
    Input,
    Json,
    MaxMemory,
    OptionalOutput,
    Output,
    Plot,
    RawOffset,
    RawShape,
    RawType,
    Scheduler,
    Threads,
    Verify,
    numbers,
    raw_layout,
)
from .running import Job


class Reduction(StrEnum):
    sum = "sum"
    mean = "mean"
    var = "var"
    std = "std"
    min = "min"
    max = "max"


class Trend(StrEnum):
    constant = "constant"
    linear = "linear"


Axis = Annotated[
    int | None,
    typer.Option(
        metavar="K", help="By default time: down the columns of WAV and text files, else the last axis."
    ),
]
Columns = Annotated[
    str | None,
    typer.Option(
        metavar="C[,C...]",
        help="The signals of a table or a WAV file: names, numbers from 1, or ranges such as 2-9.",
    ),
]
SkipNan = Annotated[bool, typer.Option("--skipna", help="Leave out NaN and empty cells.")]


def _read(job: Job, source: Path, raw: Raw | None, columns: str | None) -> tuple[Data, Any]:
    """The file, and the index of its signals. A table has set the other columns aside already."""
    chosen = [name.strip() for name in columns.split(",")] if columns else None
    data = job.read(source, raw=raw, columns=chosen)
    if chosen is None or data.table is not None:
        return data, None
    if data.time_axis != 0:
        raise ValueError(f"--columns is for tables and WAV files, and {source} is neither")
    data = replace(data, values=data.values.reshape(len(data.values), -1))
    return data, (slice(None), choose_columns(chosen, None, data.values.shape[1]))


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
    columns: Columns = None,
    dtype: RawType = None,
    shape: RawShape = None,
    offset: RawOffset = 0,
    max_memory: MaxMemory = None,
    scheduler: Scheduler = None,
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
    job.allow_pieces(max_memory, scheduler)
    data, index = _read(job, source, raw_layout(dtype, shape, offset), columns)
    signals = job.spread(data.values if index is None else data.values[index])
    along, names = _choose_axis(job, data, axis)
    options = {"ddof": ddof} if op in (Reduction.var, Reduction.std) else {}
    function = getattr(tk, op.value)
    job.summary["op"] = op.value
    (values,) = job.run(
        lambda **where: {op.value: function(signals, along, skipna=skipna, **options, **where)}
    ).values()
    values = np.asarray(values) if np.isscalar(values) else values

    result = Data(values, nifti=data.nifti if along >= 3 else None)
    if names:
        job.summary["columns"] = names if as_json else ", ".join(names)
        result = replace(result, table=Table(values, ["column", op.value], {0: names}))
    job.finish(
        result,
        lambda axes: plots.series(axes, values, f"{op.value} along axis {along}", "row", op.value, names),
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
    columns: Columns = None,
    dtype: RawType = None,
    shape: RawShape = None,
    offset: RawOffset = 0,
    max_memory: MaxMemory = None,
    scheduler: Scheduler = None,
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
    job.allow_pieces(max_memory, scheduler)
    points = numbers("--bp", bp, int)
    data, index = _read(job, source, raw_layout(dtype, shape, offset), columns)
    signals = job.spread(data.values if index is None else data.values[index])
    along, names = _choose_axis(job, data, axis)
    job.summary["type"] = trend.value
    values = job.run(
        lambda **where: {"out": tk.detrend(signals, along, trend.value, points, skipna=skipna, **where)}
    )["out"]
    title = f"Signals with their {'means' if trend is Trend.constant else 'linear trends'} removed"
    whole = values
    if index is not None:
        whole = data.values.astype(values.dtype)
        whole[index] = values[()]
    job.finish(
        replace(data, values=whole, time_axis=along if data.time_axis else 0),
        lambda axes: plots.traces(axes, values, along, title, names, data.sample_rate),
    )

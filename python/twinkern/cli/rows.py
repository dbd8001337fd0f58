import re
from dataclasses import replace
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import twinkern as tk

from .. import plots
from ..files.arrays import TEXT
from ..files.data import CHANNEL, TIME, Data
from ..files.tables import Table, choose_columns
from .options import Input, OptionalOutput, Output, Pieces, ReadingArrays, Running, numbers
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
    str | None,
    typer.Option(
        metavar="K",
        help="A number or a name. By default time, down the columns of a table, or the last axis.",
    ),
]
Axes = Annotated[
    str | None,
    typer.Option(
        metavar="K[,K...]",
        help="Numbers, names, or all. By default time, down the columns of a table, or the last axis.",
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


def _read(job: Job, source: Path, columns: str | None) -> tuple[Data, Any]:
    """The file, and the index of its signals. A table has set the other columns aside already."""
    chosen = [name.strip() for name in columns.split(",")] if columns else None
    data = job.read(source, columns=chosen)
    if chosen is None or data.table is not None:
        return data, None
    if data.find("time") != [0] or data.values.ndim > 2:
        raise ValueError(f"--columns is for tables and recordings with time down the columns, not {source}")
    values = data.values[()].reshape(data.values.shape[0], -1)
    data = replace(data, values=values, axes=(*data.axes, CHANNEL)[:2])
    return data, (slice(None), choose_columns(chosen, data.axes[1].labels, values.shape[1]))


def _choose_axis(job: Job, data: Data, given: str | None) -> int:
    names = [axis.name for axis in data.axes]
    if given is None:
        axis = data.signal_axis
    elif given and given in names:
        axis = names.index(given)
    elif re.fullmatch(r"-?\d+", given):
        axis = int(given)
    else:
        raise ValueError(
            f"--axis is {given!r}; give a whole number{', or one of ' * any(names)}{' '.join(names)}"
        )
    if not -data.values.ndim <= axis < data.values.ndim:
        raise ValueError(f"--axis is {axis}, but the input has {data.values.ndim} axes")
    axis %= data.values.ndim
    way = ("down the columns", "along the rows")[axis] if data.values.ndim == 2 else data.all_axes[axis].name
    job.summary["axis"] = f"{axis}, {way}" if way else axis
    return int(axis)


def _choose_axes(job: Job, data: Data, given: str | None) -> list[int]:
    if given is None or given in [axis.name for axis in data.axes] or not (given == "all" or "," in given):
        return [_choose_axis(job, data, given)]
    axes = [*range(data.values.ndim)]
    if given != "all":
        axes = sorted(_choose_axis(job, data, each.strip()) for each in given.split(","))
    job.summary["axis"] = ", ".join(map(str, axes))
    return axes


def _without(data: Data, axes: list[int], keepdims: bool) -> Data:
    """The metadata of a result that is reduced along those axes."""
    result = data
    for axis in reversed(axes):
        result = result.derived(data.values, without=axis)
    if not keepdims:
        return result
    kept = [
        replace(axis, spacing=None, origin=0, labels=None) if number in axes else axis
        for number, axis in enumerate(data.axes)
    ]
    return replace(result, axes=tuple(kept), native={})


def _row_names(data: Data, index: Any, axis: int) -> list[str] | None:
    if data.values.ndim != 2:
        return None
    across = data.all_axes[1 - axis]
    names = (
        data.table.signal_names
        if data.table and axis == 0
        else across.labels
        if across.kind == "channel"
        else None
    )
    return names and [str(names[row]) for row in (index[1] if index and axis == 0 else range(len(names)))]


def _with_times(job: Job, result: Data) -> Data:
    """Makes a table's time column the coordinates of axis 0, unless the output is a table too."""
    if not (result.table and result.table.times and job.output) or job.output.extension in TEXT:
        return result
    unit = re.search(r"[(\[_ ](m?s)\b", (time := result.axes[0]).name)
    return result.with_axis(0, replace(time, unit=unit and unit[1]).at(result.table.times()))


def _uneven_times(job: Job, data: Data, axis: int, wanted: bool) -> Any:
    """From a table's time column or the axis's coordinates. None if there are none, or they are even."""
    along = data.all_axes[axis]
    if data.table and data.table.times and axis == 0:
        times: Any = data.table.times()
    elif data.table and data.table.dates and axis == 0:
        times = data.table.dates() if wanted else None
    elif along.labels and along.kind != "channel":
        times = np.asarray(along.labels)
    else:
        return None
    if not wanted or times is None or times.dtype.kind not in "iuf":
        job.summary["fitted_against"] = "the samples' numbers"
        return None
    name = along.name or "the axis's coordinates"
    if not np.isfinite(times).all():
        raise ValueError(
            f"{name} lacks a sample's time; fill it in, or give --no-times to take samples as evenly spaced"
        )
    job.summary["fitted_against"] = name
    return None if TIME.at(times).spacing else times


def reduce(
    source: Input,
    op: Annotated[Reduction, typer.Option(help="What to find for each row.")],
    output: OptionalOutput = None,
    axis: Axes = None,
    keepdims: Annotated[
        bool, typer.Option("--keepdims", help="Keep the reduced axes, with length 1.")
    ] = False,
    ddof: Annotated[float, typer.Option(help="var and std divide by the count less this.")] = 0,
    skipna: SkipNan = False,
    columns: Columns = None,
    *,
    reading: ReadingArrays,
    pieces: Pieces,
    running: Running,
) -> None:
    """Sum, mean, variance or extreme of each row.

    Example: twinkern reduce eeg.wav --op mean
    """
    job = Job("reduce", [source], output, running, reading.request())
    job.allow_pieces(pieces)
    data, index = _read(job, source, columns)
    signals = job.distribute(data.values if index is None else data.values[index])
    along = _choose_axes(job, data, axis)
    gives_column = len(along) == 1 and not keepdims
    names = _row_names(data, index, along[0]) if gives_column else None
    options: dict[str, Any] = {"keepdims": keepdims} | (
        {"ddof": ddof} if op in (Reduction.var, Reduction.std) else {}
    )
    function = getattr(tk, op.value)
    job.summary["op"] = op.value
    result = _without(data, along, keepdims)
    if keepdims and index is not None:
        result = result.with_axis(1, CHANNEL)
    if op is not Reduction.var:
        result = replace(result, unit=data.unit)
    (values,) = job.run(
        lambda **where: {op.value: function(signals, along, skipna=skipna, **options, **where)}, like=result
    ).values()
    values = np.asarray(values) if np.isscalar(values) else values

    result = replace(result, values=values)
    if names:
        job.summary["columns"] = names if running.as_json else ", ".join(names)
        result = replace(result, table=Table.labelled("column", names, op.value))
        result = result.with_axis(0, replace(CHANNEL, labels=names))
    elif data.table and along == [1] and gives_column:
        result = _with_times(job, replace(result, table=data.table.beside(op.value)))
    title = f"{op.value} along axis {', '.join(map(str, along))}"
    job.finish(result, lambda axes: plots.series(axes, result, title, "row", op.value, names))


def detrend(
    source: Input,
    output: Output,
    trend: Annotated[
        Trend, typer.Option("--type", help="constant removes each row's mean (DC).")
    ] = Trend.linear,
    axis: Axis = None,
    bp: Annotated[
        str, typer.Option(metavar="I[,I...]", help="Samples from which the trend is fitted anew.")
    ] = "0",
    order: Annotated[
        int | None,
        typer.Option(metavar="K", help="Fit a polynomial of this degree, up to 10, in place of a line."),
    ] = None,
    window: Annotated[
        int | None, typer.Option(metavar="N", help="Remove a centred moving mean of so many samples instead.")
    ] = None,
    times: Annotated[
        bool, typer.Option(help="Fit against the input's times, if it has any, or the samples' numbers.")
    ] = True,
    skipna: SkipNan = False,
    columns: Columns = None,
    *,
    reading: ReadingArrays,
    pieces: Pieces,
    running: Running,
) -> None:
    """Remove each row's mean, moving mean, or least-squares line or polynomial.

    Example: twinkern detrend eeg.wav -o centred.wav --type constant
    """
    job = Job("detrend", [source], output, running, reading.request())
    job.allow_pieces(pieces)
    points = numbers("--bp", bp, int)
    if window is not None and (order is not None or points != [0]):
        raise ValueError(
            "--window removes a moving mean, which has no --order or --bp; leave out one of them"
        )
    data, index = _read(job, source, columns)
    signals = job.distribute(data.values if index is None else data.values[index])
    along = _choose_axis(job, data, axis)
    names = _row_names(data, index, along)
    if window is not None:
        job.summary.update(type="moving mean", window=window)
        removed, remove = "moving means", partial(tk.remove_dc, window=window)
    else:
        job.summary.update({"type": trend.value} if order is None else {"type": "polynomial", "order": order})
        is_level = trend is Trend.constant or order == 0
        removed = "means" if is_level else f"trends of order {order or 1}"
        at = None if is_level else _uneven_times(job, data, along, times)
        remove = partial(tk.detrend, type=trend.value, bp=points, order=order, times=at)
    if data.sample_rate and not data.find("time"):
        data = data.with_axis(along, TIME)
    values = job.run(lambda **where: {"out": remove(signals, along, skipna=skipna, **where)}, like=data)[
        "out"
    ]
    if data.table and not skipna and isinstance(values, np.ndarray) and np.isnan(values).any():
        job.summary["note"] = "an empty cell or NaN makes its whole trend NaN; --skipna leaves such cells out"
    title = f"Signals with their {removed} removed"
    whole = values
    if index is not None:
        whole = data.values.astype(values.dtype)
        whole[index] = values[()]
    job.finish(
        _with_times(job, replace(data, values=whole, bodies=None)),
        lambda axes: plots.traces(
            axes, values, along, title, names, data.rate if along in data.find("time") else None
        ),
    )

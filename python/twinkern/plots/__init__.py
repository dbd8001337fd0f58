"""A picture for each job. Each function draws on the axes that it is given."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..files.data import Data, in_unit, is_inside

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_TRACES = 8
_MOST_SAMPLES = 2000
_MOST_PIXELS = 2100
_MOST_READ = 200_000


def figure(width: float = 7, height: float = 5) -> Figure:
    from matplotlib.figure import Figure

    return Figure((width, height), dpi=120, layout="constrained")


def _start_of(values: Any, along: int, most_rows: int) -> tuple[NDArray[Any], str]:
    """The first rows as a matrix, and a note for the title if a stored result's rows were cut short."""
    along %= max(values.ndim, 1)
    index, rows = [slice(None)] * values.ndim, 1
    for axis in reversed(range(values.ndim)):
        if axis != along:
            index[axis] = slice(-(-most_rows // rows))
            rows *= max(min(values.shape[axis], index[axis].stop), 1)
    cut = not isinstance(values, np.ndarray) and values.shape[along] > _MOST_READ
    if cut:
        index[along] = slice(_MOST_READ)
    start = np.moveaxis(np.atleast_1d(values[tuple(index)]), along, -1)
    return start.reshape(rows if start.size else 0, start.shape[-1])[
        :most_rows
    ], f", first {_MOST_READ:,} samples" * cut


def series(
    axes: Axes, data: Data, title: str, x_label: str, y_label: str, names: list[str] | None = None
) -> None:
    values = data.values
    if values.ndim > 1 and min(values.shape[-2:]) > 1 and values.dtype.kind != "c":
        return image(axes, data, title, y_label)
    if not isinstance(values, np.ndarray):
        values, cut = _start_of(values, int(np.argmax(values.shape)), 1)
        title += cut
    values = np.ravel(values)
    style = "o" if names else "o-" if values.size <= 50 else "-"
    axes.plot(values.real, style, linewidth=0.8, label="real part")
    if np.iscomplexobj(values):
        axes.plot(values.imag, style, linewidth=0.8, label="imaginary part")
        axes.legend()
    if names and len(names) <= 40:
        axes.set_xticks(range(len(names)), names, rotation=45, ha="right", parse_math=False)
    else:
        axes.locator_params("x", integer=True)
    axes.set(title=title, xlabel="" if names else x_label, ylabel=y_label)
    return None


def image(axes: Axes, data: Data, title: str, unit: str, mask: Any = None) -> None:
    """Draws in true proportion. For a volume, shows the middle slice of those that the mask touches."""
    values, rank = data.values, data.values.ndim
    if rank == 1:
        return series(axes, data, title, "sample", unit)
    # With an affine the axes are x, y, z, as in NIfTI.
    down, across = (1, 0) if data.affine else (rank - 2, rank - 1)
    index: list[Any] = [slice(None)] * rank
    for axis in (each for each in range(rank) if each not in (down, across)):
        places = list(range(values.shape[axis]))
        if mask is not None:
            slices = (mask[(*index[:axis], at, *index[axis + 1 :])] for at in places)
            places = [at for at, each in enumerate(slices) if is_inside(each).any()] or places
        index[axis] = places[len(places) // 2]
    step = -(-max(values.shape[down], values.shape[across], 1) // _MOST_PIXELS)

    def plane_of(array: Any) -> NDArray[Any]:
        if step == 1:
            plane = np.asarray(array[tuple(index)])
            return plane.T if down > across else plane
        # A line at a time, as the result may stay in its file.
        lines = (array[(*index[:down], y, *index[down + 1 :])] for y in range(0, array.shape[down], step))
        return np.array([line[::step].copy() for line in lines])

    plane = plane_of(values)
    if mask is not None:
        plane = np.ma.masked_where(~is_inside(plane_of(mask)), plane)
    height, width = values.shape[down], values.shape[across]
    y, x = data.all_axes[down], data.all_axes[across]
    tall = in_unit(abs(y.spacing), y.unit, x.unit) if y.spacing else None
    aspect = tall / abs(x.spacing) if tall and x.spacing and x.kind == y.kind else 1
    # In a picture y runs down. Latitude and the y of a simulation grow upwards.
    rises = y.spacing > 0 if y.spacing else not y.labels or y.labels[0] < y.labels[-1]
    upward = data.affine or ("upward" in data.native and rises)
    bottom, top = (-0.5, height - 0.5) if upward else (height - 0.5, -0.5)
    drawn = axes.imshow(
        plane,
        cmap="magma",
        origin="lower" if upward else "upper",
        extent=(-0.5, width - 0.5, bottom, top),
        aspect=aspect if 0.1 < aspect * height / max(width, 1) < 10 else "auto",
    )
    axes.figure.colorbar(drawn, ax=axes, label=unit)
    where = ", ".join(str(at) for at in index if isinstance(at, int))
    axes.set(title=title + f", slice {where}" * bool(where), xlabel=x.name or "x", ylabel=y.name or "y")
    return None


def traces(
    axes: Axes, values: Any, axis: int, title: str, names: list[str] | None = None, rate: float | None = None
) -> None:
    """The first few rows, one above the other, each scaled to its range and drawn about its own zero."""
    rows, cut = _start_of(values, axis, _MOST_TRACES)
    step = max(-(-rows.shape[1] // _MOST_SAMPLES), 1)
    starts = np.arange(0, rows.shape[1], step)
    peaks = [np.abs(row[np.isfinite(row)]).max(initial=0) for row in rows.real]
    for place, row in enumerate(rows.real):
        scaled = row / (2.2 * (peaks[place] or 1)) - place
        axes.axhline(-place, color="0.8", linewidth=0.6)
        # A band from the least to the greatest sample loses no spike of a long row.
        axes.fill_between(
            starts / (rate or 1),
            np.fmin.reduceat(scaled, starts),
            np.fmax.reduceat(scaled, starts),
            color=f"C{place}",
            linewidth=0.7,
        )
    labels = names[: len(rows)] if names else [f"row {place}" for place in range(len(rows))]
    axes.set_yticks(-np.arange(len(rows)), labels, parse_math=False)
    axes.secondary_yaxis("right").set_ticks(-np.arange(len(rows)), [f"±{peak:.4g}" for peak in peaks])
    axes.set(title=title + cut, xlabel="time (s)" if rate else "sample")

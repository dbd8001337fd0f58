"""A picture for each job. Each function draws on the axes that it is given."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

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
    """The first rows, a row to a line. Of a result that stays in its file, only their first samples."""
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
    axes: Axes, values: Any, title: str, x_label: str, y_label: str, names: list[str] | None = None
) -> None:
    if values.ndim > 1 and min(values.shape[-2:]) > 1 and values.dtype.kind != "c":
        return entropy_map(axes, values, title, y_label)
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


def entropy_map(axes: Axes, values: Any, title: str, unit: str, x_first: bool = False) -> None:
    """The middle slice of a volume. With `x_first` the axes are x, y, z, as in NIfTI."""
    if values.ndim == 1:
        return series(axes, values, title, "sample", unit)
    shown = values
    for axis in range(values.ndim // 2) if x_first else ():
        shown = shown.swapaxes(axis, values.ndim - 1 - axis)
    middle = tuple(extent // 2 for extent in shown.shape[:-2])
    height, width = shown.shape[-2:]
    step = -(-max(height, width, 1) // _MOST_PIXELS)
    # A line at a time, as the result may stay in its file.
    plane = (
        shown[middle]
        if step == 1
        else np.array([shown[(*middle, y)][::step].copy() for y in range(0, height, step)])
    )
    bottom, top = (-0.5, height - 0.5) if x_first else (height - 0.5, -0.5)
    image = axes.imshow(
        plane,
        cmap="magma",
        origin="lower" if x_first else "upper",
        extent=(-0.5, width - 0.5, bottom, top),
        aspect="equal" if 0.2 < height / max(width, 1) < 5 else "auto",
    )
    axes.figure.colorbar(image, ax=axes, label=unit)
    axes.set(
        title=title + (f", slice {', '.join(map(str, middle))}" if middle else ""), xlabel="x", ylabel="y"
    )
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


def bodies(axes: Axes, before: NDArray[Any], after: NDArray[Any], title: str) -> None:
    size = float(np.clip(4000 / max(len(after), 1), 0.2, 30))
    axes.scatter(before[:, 0], before[:, 1], size, "0.75", linewidths=0, label="start")
    axes.scatter(after[:, 0], after[:, 1], size, "C0", linewidths=0, label="end")
    if len(after):
        # In a cluster, a few escapers would shrink the rest to a dot.
        points = np.concatenate([before, after])[:, :2]
        centre = np.median(points, axis=0)
        reach = 1.3 * np.quantile(np.abs(points - centre).max(axis=1), 0.9 if len(after) > 20 else 1) or 1
        axes.set(xlim=(centre[0] - reach, centre[0] + reach), ylim=(centre[1] - reach, centre[1] + reach))
    axes.legend(loc="upper right", markerscale=max(1, (20 / size) ** 0.5))
    axes.set(title=title, xlabel="x", ylabel="y", aspect="equal")

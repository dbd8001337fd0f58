"""A picture for each job. Each function draws on the axes that it is given."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

FORMATS = (".png", ".jpg", ".svg", ".pdf")
_MOST_TRACES = 8
_MOST_SAMPLES = 2000


def figure(width: float = 7, height: float = 5) -> Figure:
    from matplotlib.figure import Figure

    return Figure((width, height), dpi=120, layout="constrained")


def save(picture: Figure, path: Path) -> None:
    picture.savefig(path, format=path.suffix[1:].lower())


def series(axes: Axes, values: NDArray[Any], title: str, x_label: str, y_label: str) -> None:
    values = np.ravel(values)
    style = "o-" if values.size <= 50 else "-"
    axes.plot(values.real, style, linewidth=0.8, label="real part")
    if np.iscomplexobj(values):
        axes.plot(values.imag, style, linewidth=0.8, label="imaginary part")
        axes.legend()
    axes.set(title=title, xlabel=x_label, ylabel=y_label)


def entropy_map(axes: Axes, values: NDArray[Any], title: str, unit: str, x_first: bool = False) -> None:
    """The middle slice of a volume. With `x_first` the axes are x, y, z, as in NIfTI."""
    if values.ndim == 1:
        return series(axes, values, title, "sample", unit)
    shown = values.T if x_first else values
    middle = tuple(extent // 2 for extent in shown.shape[:-2])
    image = axes.imshow(
        shown[middle], cmap="magma", origin="lower" if x_first else "upper", interpolation="nearest"
    )
    axes.figure.colorbar(image, ax=axes, label=unit)
    axes.set(
        title=title + (f", slice {', '.join(map(str, middle))}" if middle else ""), xlabel="x", ylabel="y"
    )
    return None


def traces(axes: Axes, values: NDArray[Any], axis: int, title: str, names: list[str] | None = None) -> None:
    """The first few rows, one above the other, each scaled to its range and drawn about its own zero."""
    rows = np.moveaxis(values.real, axis, -1).reshape(-1, values.shape[axis])[:_MOST_TRACES]
    step = -(-rows.shape[1] // _MOST_SAMPLES)
    starts = np.arange(0, rows.shape[1], step)
    for place, row in enumerate(rows):
        scaled = row / (2.2 * (np.abs(row[np.isfinite(row)]).max(initial=0) or 1)) - place
        axes.axhline(-place, color="0.8", linewidth=0.6)
        # A band from the least to the greatest sample loses no spike of a long row.
        axes.fill_between(
            starts,
            np.fmin.reduceat(scaled, starts),
            np.fmax.reduceat(scaled, starts),
            color=f"C{place}",
            linewidth=0.7,
        )
    labels = names[: len(rows)] if names else [f"row {place}" for place in range(len(rows))]
    axes.set_yticks(-np.arange(len(rows)), labels, parse_math=False)
    axes.set(title=title, xlabel="sample")


def potential(axes: Axes, values: NDArray[Any], spacing: tuple[float, float], title: str) -> None:
    height, width = ((extent - 1) * step for extent, step in zip(values.shape, spacing, strict=True))
    image = axes.imshow(
        values,
        origin="lower",
        extent=(0, width, 0, height),
        aspect="equal" if 0.2 < height / width < 5 else "auto",
    )
    if np.ptp(values) > 0:
        axes.contour(values, 12, colors="white", linewidths=0.5, extent=(0, width, 0, height))
    axes.figure.colorbar(image, ax=axes, label="potential")
    axes.set(title=title, xlabel="x (axis 1)", ylabel="y (axis 0)")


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

"""A potential, with its contours and field lines."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_CELLS = 1100
_STREAM_POINTS = 500


def _most_varying_plane(u: NDArray[Any]) -> int:
    """The z index of the plane with the widest range of potential. A tie goes to the middle one."""
    ranges = np.ptp(u, axis=(1, 2))
    widest = np.flatnonzero(ranges >= (1 - 1e-3) * ranges.max())
    return int(widest[len(widest) // 2])


def _field_lines(axes: Axes, x: NDArray[Any], y: NDArray[Any], u: NDArray[Any], field: NDArray[Any]) -> None:
    # Streamlines need an even grid.
    even = [np.linspace(along[0], along[-1], _STREAM_POINTS) for along in (y, x)]
    nearest = np.ix_(
        *(np.searchsorted((along[1:] + along[:-1]) / 2, at) for along, at in zip((y, x), even, strict=True))
    )
    # Contours that enclose equal areas show the surroundings of a peak as well as the peak.
    varying = u[nearest][(u[nearest] > u.min()) & (u[nearest] < u.max())]
    levels = np.unique(np.quantile(varying, np.linspace(0, 1, 14)[1:-1])) if varying.size else 1
    axes.contour(x, y, u, levels, colors="white", linewidths=0.7, linestyles="solid")
    field = field[nearest] / (np.abs(field).max() or 1)
    field[~field.any(axis=-1)] = np.nan
    axes.streamplot(
        even[1], even[0], field[..., 0], field[..., 1], 1.3, color="0.2", linewidth=0.5, arrowsize=0.7
    )


def draw(
    axes: Axes,
    u: NDArray[Any],
    field: NDArray[Any],
    coordinates: Sequence[NDArray[Any]],
    title: str,
    si: bool = False,
    names: str = "xy",
) -> float | None:
    """The coordinates and the field's components are x, y and z. Of a volume, returns the z that is shown."""
    length, volts = " (m)" * si, " (V)" * si
    plane = (_most_varying_plane(u),) if u.ndim == 3 else ()
    z = float(coordinates[2][plane]) if plane else None
    if plane:
        title += f", z = {z:.4g}{' m' * si}"
    limits = float(u.min()), float(u.max())
    shown = (*plane, *(slice(None, None, -(-count // _MOST_CELLS)) for count in u.shape[-2:]))
    x, y, u = coordinates[0][shown[-1]], coordinates[1][shown[-2]], u[shown]
    image = axes.pcolormesh(x, y, u, cmap="coolwarm", rasterized=True, clim=limits)
    axes.figure.colorbar(image, ax=axes, label="potential" + volts)
    axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
    if min(u.shape) > 1 and np.ptp(u) > 0:
        _field_lines(axes, x, y, u, field[shown])
    squarish = 0.2 * np.ptp(x) < np.ptp(y) < 5 * np.ptp(x)
    axes.set(
        title=title,
        xlabel=names[0] + length,
        ylabel=names[1] + length,
        aspect="equal" if squarish else "auto",
    )
    axes.locator_params(nbins=6)
    return z

"""The true outlines of shapes, in a plane of constant z."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .._electrostatics import Ball, Box, Cylinder, Distance, Mask, Polygon, Region, Surface
from ..files.data import is_inside

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Curve = NDArray[np.float64]
_TURN = np.linspace(0, 2 * np.pi, 181)
_CIRCLE = np.column_stack([np.cos(_TURN), np.sin(_TURN)])


def _spans(ends: Sequence[float] | None, z: float | None) -> bool:
    if z is None or ends is None:
        return True
    slack = 1e-9 * max(map(abs, ends))
    return min(ends) - slack <= z <= max(ends) + slack


def _cut_cylinder(cylinder: Cylinder, z: float) -> list[Curve]:
    """Where the plane meets the edges of a prism of many sides, in order round their centre."""
    start, run = np.array(cylinder.start, float), np.subtract(cylinder.end, cylinder.start)
    rim = start + cylinder.radius * _CIRCLE @ np.linalg.svd(run[None].astype(float))[2][1:]
    tails = np.concatenate([rim, rim[:-1], rim[:-1] + run])
    heads = np.concatenate([rim + run, rim[1:], rim[1:] + run])
    rise = heads[:, 2] - tails[:, 2]
    cut = ((tails[:, 2] - z) * (heads[:, 2] - z) <= 0) & (rise != 0)
    if not cut.any():
        return []
    met = (tails[cut] + ((z - tails[cut, 2]) / rise[cut])[:, None] * (heads - tails)[cut])[:, :2]
    order = np.argsort(np.arctan2(*(met - met.mean(axis=0)).T))
    return [met[np.append(order, order[0])]]


def _cut_surface(triangles: NDArray[Any], z: float) -> list[Curve]:
    """A segment for each triangle with corners on both sides of the plane."""
    heads = np.roll(triangles, 1, axis=1)
    is_above = np.greater_equal if z >= triangles[..., 2].max() else np.greater
    cut = is_above(triangles[..., 2], z) != is_above(heads[..., 2], z)
    tails, runs = triangles[cut], (heads - triangles)[cut]
    return list((tails + (z - tails[:, 2:]) / runs[:, 2:] * runs)[:, :2].reshape(-1, 2, 2))


def _cut_array(region: Mask | Distance, z: float | None, box: dict[str, Any]) -> list[Curve]:
    from contourpy import contour_generator

    values = np.asarray(region.values, float)
    if isinstance(region, Mask):
        values = 0.5 - is_inside(values)
    places = []
    for low, size, count, faces in zip(
        box["origin"], box["size"], values.shape[::-1], box["boundary"], strict=True
    ):
        cells = box["grid"] == "cell"
        places.append(
            low + size * (np.arange(count) + cells / 2) / (count - (not cells and faces[0] != "periodic"))
        )
    plane = values if z is None else values[np.abs(places[2] - z).argmin()]
    return [np.asarray(line) for line in contour_generator(places[0], places[1], plane).lines(0)]


def curves_of(region: Region, z: float | None, box: dict[str, Any]) -> list[Curve]:
    """`box` has the arguments of tk.electrostatics that a problem file's [box] and [faces] give."""
    match region:
        case Box(start, end) if z is None or _spans((start[2], end[2]), z):
            return [np.array([start[:2], (end[0], start[1]), end[:2], (start[0], end[1]), start[:2]], float)]
        case Ball(centre, radius) if (square := radius**2 - (0 if z is None else z - centre[2]) ** 2) > 0:
            return [np.array(centre[:2]) + square**0.5 * _CIRCLE]
        case Polygon(vertices, ends) if _spans(ends, z):
            return [np.array([*vertices, vertices[0]], float)]
        case Cylinder() if z is not None:
            return _cut_cylinder(region, z)
        case Surface(triangles) if z is not None:
            return _cut_surface(np.asarray(triangles, float), z)
        case Mask() | Distance():
            return _cut_array(region, z, box)
    return []


def draw(axes: Axes, arguments: dict[str, Any], z: float | None) -> None:
    """Outlines a problem file's electrodes in solid lines, and its dielectrics in dashed ones."""
    from matplotlib.collections import LineCollection

    shifts = np.zeros((1, 2))
    for axis in range(2):
        if arguments["boundary"][axis][0] == "periodic":
            period = arguments["size"][axis] * np.eye(2)[axis]
            shifts = np.concatenate([shifts, shifts - period, shifts + period])
    for regions, style, width in (
        ([each.region for each in arguments["dielectrics"]], "--", 0.8),
        ([region for each in arguments["electrodes"] for region in each.regions], "-", 1.5),
    ):
        curves = [
            curve + shift for each in regions for curve in curves_of(each, z, arguments) for shift in shifts
        ]
        lines = LineCollection(
            curves, colors="black", linestyles=style, linewidths=width, capstyle="round", zorder=3
        )
        axes.add_collection(lines, autolim=False)

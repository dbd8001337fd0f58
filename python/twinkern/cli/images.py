"""What the commands that slide a window share: images on one grid, a mask, the window, and the summary."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from .._stored import pieces_of
from ..files import arrays
from ..files.data import Axis, Data, in_unit, is_inside
from .options import numbers
from .running import Job


class Border(StrEnum):
    crop = "crop"
    symmetric = "symmetric"
    wrap = "wrap"


WINDOW_HELP = "A width in space, or one for each axis: in points, or with a unit, as in 5mm."
Mask = Annotated[
    Path | None,
    typer.Option(
        metavar="M", help="Points where it is zero, NaN or transparent are not counted, summarised or drawn."
    ),
]
Edges = Annotated[
    str | None, typer.Option(metavar="E,E[,E...]", help="The edges of the bins, in place of --bins.")
]


def _coordinates_differ(a: Axis, b: Axis) -> bool:
    """Compares coordinates, if both axes have them in one unit. Time axes may differ in their origin."""
    if (
        "channel" in (a.kind, b.kind)
        or a.unit != b.unit
        or not all(each.spacing or each.labels for each in (a, b))
    ):
        return False
    if not (a.spacing and b.spacing):
        return a.kind != "time" and a.labels != b.labels
    is_shifted = a.kind != "time" and abs(a.origin - b.origin) > 1e-3 * abs(a.spacing)
    return is_shifted or not math.isclose(a.spacing, b.spacing, rel_tol=1e-3)


def _check_same_grid(first: Path, a: Data, second: Path, b: Data) -> None:
    differ = False
    if a.affine and b.affine:
        voxel = np.abs(np.array(a.affine)[:3, :3]).max()
        differ = a.values.shape[:3] == b.values.shape[:3] and not np.allclose(
            a.affine, b.affine, 0, 1e-3 * voxel
        )
    elif a.values.shape == b.values.shape:
        names = [[axis.name for axis in each.axes] for each in (a, b)]
        differ = all(names[0]) and names[0] != names[1] and sorted(names[0]) == sorted(names[1])
        differ |= any(map(_coordinates_differ, a.axes, b.axes))
        places = [each.native.get("place") for each in (a, b)]
        differ |= all(places) and places[0] != places[1]
    if differ:
        raise ValueError(f"{first} and {second} are on different grids; resample one onto the other")


@dataclass(frozen=True)
class Images:
    values: list[Any]
    mask: Any
    """None, or of the grid's shape."""
    grid: Data
    """With the result's axes and shape, but no values."""

    @staticmethod
    def read(job: Job, paths: list[Path], mask: Path | None, vectors: bool = False) -> Images:
        loaded = [job.read(path, role) for path, role in zip(paths, ("input", "second_input"), strict=False)]
        masks = {mask: arrays.as_mask(mask, job.read(mask, "mask"))} if mask else {}
        for path, other in [*zip(paths, loaded, strict=True), *masks.items()]:
            _check_same_grid(paths[0], loaded[0], path, other)
        extents = loaded[0].values.shape[:-1] if vectors else loaded[0].values.shape
        grid = loaded[0].derived(np.broadcast_to(0, extents), without=len(extents) if vectors else None)
        admitted = masks[mask].values if mask else None
        frames = [axis for axis in range(len(extents)) if axis not in grid.image_axes]
        if (
            admitted is not None
            and frames
            and admitted.shape == tuple(extents[axis] for axis in grid.image_axes)
        ):
            admitted = np.broadcast_to(np.expand_dims(admitted[()], frames), extents)
        return Images([each.values for each in loaded], admitted, grid)

    def widths(self, window: str) -> list[int]:
        """In points, on each axis."""
        parts, axes = window.split(","), self.grid.all_axes
        if len(parts) == 1:
            parts = [window if axis in self.grid.image_axes else "1" for axis in range(len(axes))]
        if len({part.strip().isdigit() for part in parts if part.strip() != "1"}) > 1:
            raise ValueError(f"--window is {window}; give each width a unit, as in 5mm,5mm,2mm, or none")
        widths = [_points(window, part, axis) for part, axis in zip(parts, axes, strict=False)]
        if len(parts) != len(axes) or min(widths, default=1) < 1:
            raise ValueError(
                f"--window is {window}; give one width of 1 or more, or one for each of {len(axes)} axes"
            )
        if max(widths, default=1) == 1 and not window.replace(",", "").isdigit():
            raise ValueError(f"--window is {window}, which holds one point of this grid; give a wider one")
        return widths


def _points(window: str, width: str, axis: Axis) -> int:
    """A width in points. A physical length covers the points within half that length of the centre."""
    length = re.fullmatch(r"\s*(\d*\.?\d+) ?([^\W\d_]+)\s*", width)
    if length is None:
        return int(numbers("--window", width, int)[0])
    if not (axis.spacing and axis.unit):
        lack = (
            "no unit for its spacing"
            if axis.spacing
            else "an uneven spacing"
            if axis.labels
            else "no spacing"
        )
        along = f" along {axis.name}" if axis.name else ""
        raise ValueError(f"--window is {window}, but the input has {lack}{along}; give it in points")
    if (spacing := in_unit(abs(axis.spacing), axis.unit, length[2])) is None:
        raise ValueError(
            f"--window is {window}, but the input's spacing is in {axis.unit}; give it in that unit"
        )
    # Headers hold spacings in float32.
    return 2 * int(float(length[1]) / (2 * spacing) * (1 + 1e-6)) + 1


def statistics(values: Any, mask: Any) -> dict[str, float]:
    """Of the points that the mask admits."""
    pieces = (
        values[index] if mask is None else values[index][is_inside(mask[index])]
        for index in pieces_of(values)
    )
    parts = [(piece.min(), piece.sum(dtype=float), piece.max(), piece.size) for piece in pieces if piece.size]
    if not parts:
        return {}
    least, total, greatest, count = zip(*parts, strict=True)
    return {
        "min": float(str(min(least))),
        "mean": round(math.fsum(total) / sum(count), 7),
        "max": float(str(max(greatest))),
    }


def bins_from(bins: str | None, edges: str | None, inputs: int) -> list[Any]:
    """For each input, as the library takes them."""
    if bins and edges:
        raise ValueError("--bins and --edges are both given; leave one out")
    if not bins:
        return [numbers("--edges", edges, float) if edges else None] * inputs
    each = [part if part == "distinct" else numbers("--bins", part, int)[0] for part in bins.split(",")]
    if len(each) not in (1, inputs):
        raise ValueError("--bins takes one value, for all inputs or for each; for edges give --edges")
    return (each * inputs)[:inputs]

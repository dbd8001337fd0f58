import math
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import twinkern as tk

from .. import plots
from .._entropy import BinsUsed, entropy_map
from .._stored import pieces_of
from ..files import arrays
from ..files.data import Axis, Data
from ..sameness import Results
from .options import Input, Output, Pieces, ReadingArrays, Running, numbers
from .running import Job


class Measure(StrEnum):
    entropy = "entropy"
    joint = "joint"
    conditional = "conditional"
    mi = "mi"
    nmi = "nmi"


class Border(StrEnum):
    crop = "crop"
    symmetric = "symmetric"
    wrap = "wrap"


_TITLES = {
    "entropy": "entropy",
    "joint": "joint entropy",
    "conditional": "conditional entropy",
    "mi": "mutual information",
    "nmi": "normalised mutual information",
}


def _places_differ(a: Axis, b: Axis) -> bool:
    """Where both have coordinates in one unit. Two series may well be from different times."""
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
        differ |= any(map(_places_differ, a.axes, b.axes))
        places = [each.native.get("place") for each in (a, b)]
        differ |= all(places) and places[0] != places[1]
    if differ:
        raise ValueError(f"{first} and {second} are on different grids; resample one onto the other")


def _describe_bins(used: BinsUsed) -> str:
    kind = "distinct" if used.bins == "distinct" else f"{used.bins} equal"
    return kind if used.range is None else f"{kind} from {used.range[0]:.7g} to {used.range[1]:.7g}"


def _statistics(values: Any) -> dict[str, float]:
    pieces = (values[index] for index in pieces_of(values))
    least, total, greatest = zip(
        *((piece.min(), piece.sum(dtype=float), piece.max()) for piece in pieces), strict=True
    )
    return {
        "min": float(str(min(least))),
        "mean": round(math.fsum(total) / values.size, 7),
        "max": float(str(max(greatest))),
    }


def entropy(
    first: Input,
    output: Output,
    window: Annotated[str, typer.Option(metavar="W[,W...]", help="A width in space, or one for each axis.")],
    second: Annotated[Path | None, typer.Argument(metavar="[IN2]", show_default=False)] = None,
    measure: Annotated[
        Measure | None, typer.Option(help="By default entropy for one input, joint for two.")
    ] = None,
    bins: Annotated[
        str | None,
        typer.Option(metavar="N|distinct", help="Automatic by default. Two may be given, as 32,distinct."),
    ] = None,
    limits: Annotated[
        str | None,
        typer.Option(
            "--range", metavar="LOW,HIGH", help="Values outside are not counted. Two ranges may be given."
        ),
    ] = None,
    mask: Annotated[
        Path | None,
        typer.Option(metavar="M", help="Points where it is zero, NaN or transparent are not counted."),
    ] = None,
    border: Border = Border.crop,
    vectors: Annotated[
        bool,
        typer.Option(
            "--vectors",
            help="The last axis holds vectors: bin their directions, into 360 unless --bins says.",
        ),
    ] = False,
    *,
    reading: ReadingArrays,
    pieces: Pieces,
    running: Running,
) -> None:
    """Map entropy or mutual information over a sliding window.

    Example: twinkern entropy t1.nii.gz t2.nii.gz -o mi.nii.gz --window 13 --measure mi
    """
    job = Job("entropy", [first, second, mask], output, running, reading.request())
    job.allow_pieces(pieces)
    chosen = measure.value if measure else "joint" if second else "entropy"
    if (chosen == "entropy") != (second is None):
        raise ValueError(f"--measure {chosen} takes {'one input' if second else 'two inputs'}")
    count = 2 if second else 1
    widths = numbers("--window", window, int)
    each_bins = (
        [part if part == "distinct" else numbers("--bins", part, int)[0] for part in bins.split(",")]
        if bins
        else [None]
    )
    ends = numbers("--range", limits, float) if limits else []
    if len(each_bins) > count or len(ends) not in (0, 2, 2 * count):
        raise ValueError("--bins takes one value and --range two, for all inputs or for each")
    if vectors and (ends or "distinct" in each_bins):
        raise ValueError("--vectors takes a number of --bins and no --range")

    given = {"input": first, "second_input": second, "mask": mask}
    loaded = {role: job.read(path, role) for role, path in given.items() if path is not None}
    data = loaded["input"]
    for role, other in loaded.items():
        _check_same_grid(first, data, given[role] or first, other)
    images = [job.spread(other.values) for role, other in loaded.items() if role != "mask"]
    extents = data.values.shape[:-1] if vectors else data.values.shape
    # Only its shape matters until there are values.
    grid = data.derived(np.broadcast_to(0, extents), without=len(extents) if vectors else None)
    if len(widths) == 1:
        widths = [widths[0] if axis in grid.image_axes else 1 for axis in range(len(extents))]
    if len(widths) != len(extents) or min(numbers("--window", window, int)) < 1:
        raise ValueError(
            f"--window is {window}; give one width of 1 or more, or one for each of {len(extents)} axes"
        )
    admitted = arrays.as_mask(mask, loaded["mask"]).values if mask else None
    frames = [axis for axis in range(len(extents)) if axis not in grid.image_axes]
    if admitted is not None and frames and admitted.shape == tuple(extents[axis] for axis in grid.image_axes):
        admitted = np.broadcast_to(np.expand_dims(admitted[()], frames), extents)
    admitted = job.spread(admitted)

    def compute(**where: Any) -> Results:
        inputs, rule = images, tuple(each_bins) if len(each_bins) == 2 else each_bins[0]
        directions = [each if isinstance(each, int) else 360 for each in (each_bins * count)[:count]]
        if vectors:
            inputs, rule = (
                [
                    tk.direction_bins(image, each, **where)
                    for image, each in zip(images, directions, strict=True)
                ],
                "distinct",
            )
        span = (ends[:2], ends[2:]) if len(ends) == 4 else ends or None
        values, used = entropy_map(
            chosen, inputs, widths, rule, span, admitted, border.value, 2, None, **where
        )
        job.summary["bins"] = (
            "; ".join([f"{each} directions" for each in directions] if vectors else map(_describe_bins, used))
            or "settled over the whole array by the cluster"
        )
        return {_TITLES[chosen]: values}

    job.summary.update(measure=_TITLES[chosen], window="x".join(map(str, widths)))
    (values,) = job.run(compute, like=grid).values()
    if values.size:
        job.summary.update(_statistics(values))
    title = f"Local {_TITLES[chosen]}, window {job.summary['window']}"
    unit = "0 to 1" if chosen == "nmi" else "bits"
    job.finish(
        replace(grid, values=values),
        lambda axes: plots.entropy_map(axes, values, title, unit, data.affine is not None),
    )

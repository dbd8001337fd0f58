from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import typer

import twinkern as tk

from .. import plots
from .._texture import FEATURES
from ..files.data import CHANNEL, Data
from ..sameness import Results
from .images import WINDOW_HELP, Border, Edges, Images, Mask, bins_from, statistics
from .options import Input, Output, ReadingArrays, Running, numbers
from .running import Job


def _stacked(grid: Data, maps: Results) -> Data:
    """Several features are channels: the first axis, or the last of a volume with an affine."""
    if len(maps) == 1:
        return replace(grid, values=next(iter(maps.values())))
    place = grid.values.ndim if grid.affine else 0
    axes = (
        *grid.all_axes[:place],
        replace(CHANNEL, name="feature", labels=list(maps)),
        *grid.all_axes[place:],
    )
    return replace(grid, values=np.stack(list(maps.values()), place), axes=axes, table=None)


def glcm(
    source: Input,
    output: Output,
    window: Annotated[str, typer.Option(metavar="W[,W...]", help=WINDOW_HELP)],
    features: Annotated[
        str | None,
        typer.Option(metavar="NAME[,NAME...]", help="All by default: " + ", ".join(FEATURES) + "."),
    ] = None,
    bins: Annotated[
        str | None,
        typer.Option(
            metavar="N|distinct", help="Grey levels: 32 by default, or fewer whole numbers as they are."
        ),
    ] = None,
    bin_width: Annotated[float | None, typer.Option(metavar="W", help="In place of --bins.")] = None,
    edges: Edges = None,
    limits: Annotated[
        str | None, typer.Option("--range", metavar="LOW,HIGH", help="Values outside are not counted.")
    ] = None,
    mask: Mask = None,
    distance: Annotated[int, typer.Option(metavar="N", help="Between the points of a pair, in points.")] = 1,
    border: Border = Border.crop,
    *,
    reading: ReadingArrays,
    running: Running,
) -> None:
    """Map texture features of the grey-level co-occurrence matrix over a sliding window.

    Example: twinkern glcm ct.nii.gz -o texture.nii.gz --window 5 --bin-width 25 --mask tumour.nii.gz
    """
    job = Job("glcm", [source, mask], output, running, reading.request())
    (rule,) = bins_from(bins, edges, 1)
    span: Any = numbers("--range", limits, float) if limits else None
    images = Images.read(job, [source], mask)
    widths = images.widths(window)

    def compute(**where: Any) -> Results:
        maps, levels = tk.local_glcm(
            images.values[0],
            widths,
            features.split(",") if features else None,
            bins=rule,
            bin_width=bin_width,
            range=span,
            mask=images.mask,
            distance=distance,
            border=border.value,
            return_bins=True,
            **where,
        )
        if np.ndim(levels):
            job.summary["grey_levels"] = f"{len(levels) - 1} from {levels[0]:.7g} to {levels[-1]:.7g}"
        return dict(maps)

    job.summary["window"] = "x".join(map(str, widths))
    maps = job.run(compute)
    job.summary.update({name: statistics(values, images.mask) for name, values in maps.items()})
    name, first = next(iter(maps.items()))
    title = f"{name.replace('_', ' ').capitalize()}, window {job.summary['window']}"
    job.finish(
        _stacked(images.grid, maps),
        lambda axes: plots.image(axes, replace(images.grid, values=first), title, "", images.mask),
    )

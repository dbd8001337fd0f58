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
from .._information import whole_measure
from ..files.data import Data
from ..sameness import Results
from .images import WINDOW_HELP, Border, Edges, Images, Mask, bins_from, statistics
from .options import Input, Pieces, ReadingArrays, Running, numbers
from .running import Job


class Measure(StrEnum):
    entropy = "entropy"
    joint = "joint"
    conditional = "conditional"
    mi = "mi"
    nmi = "nmi"


_TITLES = {
    "entropy": "entropy",
    "joint": "joint entropy",
    "conditional": "conditional entropy",
    "mi": "mutual information",
    "nmi": "normalised mutual information",
}


def _describe_bins(used: BinsUsed) -> str:
    kind = "distinct" if used.bins == "distinct" else f"{used.bins} equal"
    if used.range is None:
        return kind
    low, high = used.range
    has_tails = used.edges and (
        np.float32(used.edges[0]) < np.float32(low) or np.float32(used.edges[-1]) > np.float32(high)
    )
    return f"{kind} from {low:.7g} to {high:.7g}{', the end ones with the tails' if has_tails else ''}"


def _default_directions(measure: str, widths: list[int], extents: tuple[int, ...]) -> int:
    """Few bins for the measures of dependence, which many bins would bias upwards."""
    if measure in ("entropy", "joint"):
        return 360
    points = math.prod(map(min, widths, extents))
    return max(4, 2 * round(math.cbrt(points) / 2))


def entropy(
    first: Input,
    second: Annotated[Path | None, typer.Argument(metavar="[IN2]", show_default=False)] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "-o", "--output", metavar="OUT", help="The map to write; its extension sets the format."
        ),
    ] = None,
    window: Annotated[
        str | None,
        typer.Option(metavar="W[,W...]", help=WINDOW_HELP + " Without it, one number for the whole."),
    ] = None,
    measure: Annotated[
        Measure | None, typer.Option(help="By default entropy for one input, joint for two.")
    ] = None,
    bins: Annotated[
        str | None,
        typer.Option(metavar="N|distinct", help="Automatic by default. Two may be given, as 32,distinct."),
    ] = None,
    edges: Edges = None,
    limits: Annotated[
        str | None,
        typer.Option(
            "--range", metavar="LOW,HIGH", help="Values outside are not counted. Two ranges may be given."
        ),
    ] = None,
    mask: Mask = None,
    border: Border = Border.crop,
    vectors: Annotated[
        bool,
        typer.Option(
            "--vectors",
            help="The last axis holds vectors: bin their directions, into 360, or a few to compare fields.",
        ),
    ] = False,
    *,
    reading: ReadingArrays,
    pieces: Pieces,
    running: Running,
) -> None:
    """Entropy or mutual information, of whole arrays or as a map over a sliding window.

    Example: twinkern entropy t1.nii.gz t2.nii.gz -o mi.nii.gz --window 13 --measure mi
    """
    if (window is None) != (output is None) or (window is None and running.plot):
        raise ValueError("a map needs both --window and -o; for one number give neither, and no --plot")
    job = Job("entropy", [first, second, mask], output, running, reading.request())
    job.allow_pieces(pieces)
    chosen = measure.value if measure else "joint" if second else "entropy"
    if (chosen == "entropy") != (second is None):
        raise ValueError(f"--measure {chosen} takes {'one input' if second else 'two inputs'}")
    paths = [first, second] if second else [first]
    each_bins = bins_from(bins, edges, len(paths))
    ends = numbers("--range", limits, float) if limits else []
    if len(ends) not in (0, 2, 2 * len(paths)):
        raise ValueError("--range takes two values, for all inputs or for each")
    if vectors and (ends or edges or "distinct" in each_bins):
        raise ValueError("--vectors takes a number of --bins, and no --range or --edges")

    images = Images.read(job, paths, mask, vectors)
    extents = images.grid.values.shape
    widths = images.widths(window) if window else list(extents)
    sources, admitted = [job.distribute(each) for each in images.values], job.distribute(images.mask)
    directions = [
        _default_directions(chosen, widths, extents) if each is None else each for each in each_bins
    ]
    span = (ends[:2], ends[2:]) if len(ends) == 4 else ends or None

    def compute(**where: Any) -> Results:
        inputs, rule = sources, tuple(each_bins) if second else each_bins[0]
        if vectors:
            inputs = [tk.direction_bins(*pair, **where) for pair in zip(sources, directions, strict=True)]
            rule = "distinct"
        if window:
            values, used = entropy_map(
                chosen, inputs, widths, rule, span, admitted, border.value, 2, None, **where
            )
        else:
            values, used = whole_measure(chosen, inputs, rule, span, admitted, 2, **where)
        job.summary["bins"] = (
            "; ".join([f"{each} directions" for each in directions] if vectors else map(_describe_bins, used))
            or "settled over the whole array by the cluster"
        )
        return {_TITLES[chosen]: np.asarray(values) if isinstance(values, float) else values}

    job.summary.update(measure=_TITLES[chosen], window="x".join(map(str, widths)) if window else "the whole")
    (values,) = job.run(compute, like=images.grid).values()
    if not window:
        return job.finish(Data(values))
    job.summary.update(statistics(values, images.mask))
    result = replace(images.grid, values=values)
    title = f"Local {_TITLES[chosen]}, window {job.summary['window']}"
    unit = "0 to 1" if chosen == "nmi" else "bits"
    return job.finish(result, lambda axes: plots.image(axes, result, title, unit, images.mask))

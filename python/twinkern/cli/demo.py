"""The five problems, each checked against something that twinkern did not compute in this run."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import numpy as np
import typer

import twinkern as tk

from .. import cases, plots
from ..files.data import Data
from ..files.outputs import Output
from ..plots import potentials, saving
from ..sameness import digest
from .options import DeviceName, Overwrite, Threads
from .running import DifferenceError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

T = TypeVar("T")


@dataclass
class Stage:
    """Where a problem runs, draws and writes."""

    where: dict[str, Any]
    axes: Axes
    table: Output
    seconds: float = 0

    def timed(self, work: Callable[[], T]) -> T:
        start = time.perf_counter()
        result = work()
        self.seconds = time.perf_counter() - start
        return result


def _joint_entropy(stage: Stage) -> tuple[bool, str]:
    a, b = cases.angles(96)
    found = stage.timed(lambda: tk.local_joint_entropy(a, b, 13, **stage.where))
    error = 0.0
    for point in [(0, 0, 0), *cases.integers((50, 3), 96)]:
        window = tuple(slice(max(at - 6, 0), at + 7) for at in point)
        counts = np.unique(a[window].astype(int) * 360 + b[window], return_counts=True)[1]
        shares = counts / counts.sum()
        error = max(error, abs(found[tuple(point)] + (shares * np.log2(shares)).sum()))
    plots.image(stage.axes, Data(found), "Joint entropy, 13³ window", "bits")
    return error < 2e-6, f"within {error:.0e} bits of plain counting"


def _dc_removal(stage: Stage) -> tuple[bool, str]:
    import matplotlib

    eeg = np.fromfile(Path(matplotlib.get_data_path(), "sample_data", "eeg.dat")).reshape(-1, 4)
    offset = eeg + np.array([1000, -250, 40, 7])
    ones = np.ones((6, 128), np.float32)
    sums, centred = stage.timed(lambda: (tk.sum(ones, **stage.where), tk.remove_dc(offset, 0, **stage.where)))
    error = np.abs(centred - (eeg - eeg.mean(axis=0))).max()
    plots.traces(
        stage.axes, centred, 0, "EEG with its DC removed", [f"channel {number}" for number in range(4)]
    )
    return bool(
        np.all(sums == 128) and error < 1e-12
    ), f"128 ones sum to {sums[0]:g}; EEG within {error:.0e} of NumPy"


def _poisson(stage: Stage) -> tuple[bool, str]:
    result = stage.timed(lambda: tk.poisson(cases.point_charge(), 1 / 65, **stage.where))
    # The exact solution of the same equations, as a sine series.
    modes = np.pi * np.arange(1, 65) / 65
    weights, rates = np.sin(33 * modes) ** 2, 2 - 2 * np.cos(modes)
    exact = 40 / 65**2 * (np.outer(weights, weights) / np.add.outer(rates, rates)).sum()
    peak = result.potential[33, 33]
    stage.table.save(Data(result.potential))
    potentials.draw(
        stage.axes,
        result.potential,
        result.field()[..., ::-1],
        [np.linspace(0, 1, 66)] * 2,
        "Potential of a point charge",
    )
    return abs(peak - exact) < 1e-7, f"peak {peak:.7f}; exactly {exact:.7f}"


def _gemv(stage: Stage) -> tuple[bool, str]:
    a = (1 / (1 + np.abs(np.subtract.outer(np.arange(700), np.arange(800)))) ** 0.7).astype(np.float32)
    x = cases.fractions((800,))
    y = stage.timed(lambda: tk.gemv(a, x, **stage.where))
    error = (np.abs(y - a.astype(float) @ x) / (np.abs(a) @ np.abs(x))).max()
    plots.series(stage.axes, Data(y), "y = A x, 700 x 800", "row", "y")
    return error < 1e-6, f"within {error:.0e} of float64"


def _nbody(stage: Stage) -> tuple[bool, str]:
    name = "leapfrog float32, 10000 steps"
    results = stage.timed(lambda: cases.CASES[name](**stage.where))
    same = digest(results) == cases.recorded_digests()[name]
    positions = results["positions"]
    plots.bodies(
        stage.axes, cases.cluster(len(positions))[0], positions, f"{len(positions)} bodies, 10,000 steps"
    )
    return same, f"{'every bit' if same else 'not'} as recorded after 10,000 steps"


_PROBLEMS = {
    "joint entropy": _joint_entropy,
    "DC removal": _dc_removal,
    "Poisson": _poisson,
    "GEMV": _gemv,
    "N-body": _nbody,
}


def demo(
    folder: Annotated[
        Path, typer.Option("-o", "--output", metavar="DIR", help="Gets the picture and the potential.")
    ] = Path("twinkern-demo"),
    device: Annotated[DeviceName, typer.Option(help="auto takes the GPU if there is one.")] = DeviceName.auto,
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Run the five jobs on sample data, check them and draw them.

    Example: twinkern demo -o pictures
    """
    found = tk.hardware()
    chosen = ("gpu" if found.gpu else "cpu") if device is DeviceName.auto else device.value
    where: dict[str, Any] = {"device": chosen, "threads": threads}
    tk.sum([0], **where)  # Starts the device before anything is timed.
    if found.gpu is None:
        print(f"No GPU, so this uses the CPU: {found.why_no_gpu}")
    folder.mkdir(parents=True, exist_ok=True)
    table, plot = (
        Output(folder / "potential.tsv", overwrite),
        Output(folder / "demo.png", overwrite, saving.WRITERS),
    )

    picture = plots.figure(14, 8)
    picture.set_layout_engine("constrained", w_pad=0.15, h_pad=0.12)
    panels = picture.subplot_mosaic("AACCEE;BBBDDD")
    failed = []
    for panel, (name, problem) in zip("ABCDE", _PROBLEMS.items(), strict=True):
        stage = Stage(where, panels[panel], table)
        passed, detail = problem(stage)
        print(
            f"{name:<14}{chosen}{1000 * stage.seconds:9.1f} ms  {'ok' if passed else 'FAILED'}: {detail}",
            flush=True,
        )
        if not passed:
            failed.append(name)
    plot.save(lambda: picture)
    print(f"Picture: {folder / 'demo.png'}")
    if failed:
        raise DifferenceError(f"the check failed for {', '.join(failed)}")

"""The five problems, each checked against something that twinkern did not compute in this run."""

from __future__ import annotations

import gzip
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import numpy as np
import typer
from numpy.typing import NDArray

import twinkern as tk

from .. import cases, plots
from ..files.data import Axis, Data
from ..files.outputs import Output
from ..plots import outlines, potentials, saving
from ..sameness import digest
from .options import DeviceName, Overwrite, Threads
from .running import DifferenceError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

T = TypeVar("T")
_EPSILON0 = 8.8541878188e-12  # F/m, CODATA 2022


@dataclass
class Stage:
    """A problem's device arguments, panels and output, and the time that it took."""

    where: dict[str, Any]
    panels: list[Axes]
    table: Output
    seconds: float = 0

    def timed(self, work: Callable[[], T]) -> T:
        start = time.perf_counter()
        result = work()
        self.seconds = time.perf_counter() - start
        return result


def _sample(name: str) -> Path:
    """One of the real recordings that Matplotlib installs."""
    import matplotlib

    return Path(matplotlib.get_data_path(), "sample_data", name)


def _show(axes: Axes, values: NDArray[Any], title: str, unit: str, **options: Any) -> None:
    axes.figure.colorbar(axes.imshow(values, **options), ax=axes, label=unit)
    axes.set_title(title)


def _counted_entropy(labels: NDArray[Any]) -> float:
    shares = np.unique(labels, return_counts=True)[1] / labels.size
    return float(-(shares * np.log2(shares)).sum())


def _entropy(stage: Stage) -> tuple[bool, str]:
    """Mutual information finds where an MRI slice and a copy of inverted contrast are out of register."""
    scan = np.frombuffer(gzip.decompress(_sample("s1045.ima.gz").read_bytes()), ">u2").reshape(256, 256)
    y, x = np.indices(scan.shape)
    shift = np.rint(6 * np.exp(-((y - 85) ** 2 + (x - 140) ** 2) / 300)).astype(int)
    a, b = scan // 16, (255 - scan[y + shift, x + shift]) // 12
    found = stage.timed(lambda: tk.local_mutual_information(a, b, 13, bins="distinct", **stage.where))
    error = 0.0
    for point in cases.integers((200, 2), 256):
        window = tuple(slice(max(at - 6, 0), at + 7) for at in point)
        first, second = a[window], b[window]
        counted = _counted_entropy(first) + _counted_entropy(second) - _counted_entropy(first * 256 + second)
        error = max(error, abs(found[tuple(point)] - counted))

    left, right = stage.panels
    title = "An MRI slice. In a copy, the ringed\npatch is moved by up to 6 pixels"
    _show(left, scan, title, "intensity", cmap="gray")
    _show(
        right, found, "Mutual information of slice and copy\nis low in the moved patch", "bits", cmap="magma"
    )
    for axes in stage.panels:
        axes.contour(shift, [0.5], colors="cyan", linewidths=0.8)
        axes.set(xticks=[], yticks=[])
    return error < 2e-6, f"mutual information within {error:.0e} bits of plain counting"


def _rows(stage: Stage) -> tuple[bool, str]:
    """An EEG recording, with an offset and a cubic drift added to each channel."""
    eeg = np.fromfile(_sample("eeg.dat")).reshape(-1, 4)
    powers = np.vander(np.linspace(-1, 1, len(eeg)), 4)
    raw = eeg + powers @ (12 * cases.fractions((4, 4), np.float64)) + [1000, -250, 40, 7]
    clean = stage.timed(lambda: tk.detrend(raw, 0, order=3, **stage.where))
    error = np.abs(clean - (raw - powers @ np.linalg.lstsq(powers, raw)[0])).max()

    (axes,) = stage.panels
    seconds, baselines = np.arange(len(eeg)) / 80, -16 * np.arange(4)
    axes.plot(seconds, raw - raw.mean(axis=0) + baselines, color="0.75", linewidth=0.6)
    axes.plot(seconds, clean + baselines, linewidth=0.7)
    axes.set_yticks(baselines, ["1", "2", "3", "4"])
    axes.set(title="EEG with a drift (grey),\nand with a cubic removed", xlabel="time (s)", ylabel="channel")
    axes.margins(x=0)
    return error < 1e-10, f"detrended EEG within {error:.0e} of NumPy's least squares"


def _poisson(stage: Stage) -> tuple[bool, str]:
    """Two round wires, half sunk in a dielectric, in open space."""
    thick, thin, distance, permittivity = 1e-3, 0.5e-3, 3.5e-3, 4.4
    problem: dict[str, Any] = {
        "size": (8e-3, 8e-3),
        "origin": (-4e-3, -4e-3),
        "boundary": [("open", "open")] * 2,
        "electrodes": [
            tk.Electrode(tk.Ball((-1.5e-3, 0), thick), 1),
            tk.Electrode(tk.Ball((distance - 1.5e-3, 0), thin), -1),
        ],
        "dielectrics": [tk.Dielectric(tk.Box((-100, -100), (100, 0)), permittivity)],
    }
    line = stage.timed(lambda: tk.electrostatics(**problem, **stage.where))
    # By symmetry no flux crosses the interface, so the wires see the mean of the two permittivities.
    separation = np.arccosh((distance**2 - thick**2 - thin**2) / (2 * thick * thin))
    exact = np.pi * _EPSILON0 * (1 + permittivity) / separation
    found = line.capacitance or 0

    x, y = line.coordinates
    grid = Axis("y", "space", unit="m").at(y), Axis("x", "space", unit="m").at(x)
    stage.table.save(Data(line.potential, grid, "V"))
    (axes,) = stage.panels
    title = f"Two wires, half sunk in a dielectric:\n{1e12 * found:.2f} pF/m and {line.impedance:.1f} Ω"
    potentials.draw(axes, line.potential, np.asarray(line.field), line.coordinates, title, si=True)
    outlines.draw(axes, problem, None)
    for axis, name in ((axes.xaxis, "x"), (axes.yaxis, "y")):
        axis.set_major_formatter(lambda metres, _: f"{1000 * metres:g}".replace("-", "\N{MINUS SIGN}"))
        axis.set_label_text(f"{name} (mm)")
    return abs(found / exact - 1) < 1e-3, f"capacitance {1e12 * found:.3f} pF/m; exactly {1e12 * exact:.3f}"


def _gemv(stage: Stage) -> tuple[bool, str]:
    """A phased array's beam. The matrix holds each element's wave at each point. The wavelength is 1."""
    elements, focus = (np.arange(48) - 23.5) / 2, (6, 22)
    x, y = np.meshgrid(np.linspace(-20, 20, 180), np.linspace(1, 41, 180))
    distances = np.hypot(x.reshape(-1, 1) - elements, y.reshape(-1, 1))
    waves = (np.exp(2j * np.pi * distances) / np.sqrt(distances)).astype(np.complex64)
    weights = np.exp(-2j * np.pi * np.hypot(focus[0] - elements, focus[1])).astype(np.complex64)
    beam = stage.timed(lambda: tk.gemv(waves, weights, **stage.where))
    error = (np.abs(beam - waves.astype(complex) @ weights) / np.abs(waves).sum(axis=1)).max()

    (axes,) = stage.panels
    amplitude = np.abs(beam).reshape(x.shape)
    title = f"A phased array's focused beam:\na complex GEMV of {len(waves):,} by {len(elements)}"
    _show(axes, amplitude, title, "amplitude", cmap="inferno", origin="lower", extent=(-20, 20, 1, 41))
    axes.set(xlabel="x (wavelengths)", ylabel="y (wavelengths)")
    return error < 1e-6, f"beam within {error:.0e} of float64"


def _nbody(stage: Stage) -> tuple[bool, str]:
    """Two disc galaxies pass each other. A small run of `twinkern verify` checks the bits as well."""
    positions, velocities, masses = tk.colliding_discs(4000)
    simulation = tk.Simulation(
        positions.astype(np.float32), velocities, masses, softening=0.05, **stage.where
    )
    energy = simulation.energy()
    stage.timed(lambda: simulation.run(until=12.5, dt=0.01))
    error = abs(simulation.energy() / energy - 1)
    name = "leapfrog float32, 10000 steps"
    same = digest(cases.CASES[name](**stage.where)) == cases.recorded_digests()[name]

    (axes,) = stage.panels
    colours = np.where(positions[:, 0] > 0, "#7fc4ff", "#ffc46b")
    axes.scatter(simulation.positions[:, 0], simulation.positions[:, 1], 1.5, colours, linewidths=0)
    title = f"Two galaxies after a close pass:\n{len(masses):,} bodies, {simulation.steps:,} steps"
    axes.set(title=title, xlim=(-5, 5), ylim=(-5, 5), xlabel="x", ylabel="y", facecolor="black")
    bits = "has" if same else "lacks"
    return same and error < 1e-3, f"energy kept to {error:.0e}; a 10,000-step test {bits} the recorded bits"


# Each job's panels, by their letters in the picture.
_LAYOUT = "ABC;DEF"
_PROBLEMS = {
    "entropy": (_entropy, "AB"),
    "rows": (_rows, "C"),
    "Poisson": (_poisson, "D"),
    "GEMV": (_gemv, "E"),
    "N-body": (_nbody, "F"),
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

    picture = plots.figure(14, 8.6)
    picture.set_layout_engine("compressed", w_pad=0.15, h_pad=0.12)
    panels = picture.subplot_mosaic(_LAYOUT, subplot_kw={"box_aspect": 1})
    failed = []
    for name, (problem, letters) in _PROBLEMS.items():
        stage = Stage(where, [panels[letter] for letter in letters], table)
        passed, detail = problem(stage)
        print(
            f"{name:<9}{chosen}{1000 * stage.seconds:9.1f} ms  {'ok' if passed else 'FAILED'}: {detail}",
            flush=True,
        )
        if not passed:
            failed.append(name)
    plot.save(lambda: picture)
    print(f"Picture: {folder / 'demo.png'}")
    if failed:
        raise DifferenceError(f"the check failed for {', '.join(failed)}")

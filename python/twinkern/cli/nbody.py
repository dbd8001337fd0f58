import math
from enum import Enum
from typing import Annotated, Any

import numpy as np
import typer

import twinkern as tk

from .. import plots
from ..files import particles
from ..files.checkpoints import Checkpoint
from ..sameness import Results
from .running import DeviceName, DeviceOption, Input, Job, Json, Output, Plot, Threads, Verify

_MOST_UNSOFTENED_BY_DEFAULT = 10_000


class Integrator(str, Enum):
    auto = "auto"
    euler = "euler"
    leapfrog = "leapfrog"


class Method(str, Enum):
    direct = "direct"


class Precision(str, Enum):
    float32 = "float32"
    float64 = "float64"


def nbody(
    source: Input,
    output: Output,
    dt: Annotated[float, typer.Option("--dt", metavar="DT", help="The time step.")],
    steps: Annotated[int | None, typer.Option(metavar="N", help="How many steps to take.")] = None,
    until: Annotated[float | None, typer.Option(metavar="T", help="Or the time to end at.")] = None,
    softening: Annotated[
        float | None, typer.Option(metavar="E", help="A Plummer length; by default a checkpoint's, else 0.")
    ] = None,
    G: Annotated[
        float | None, typer.Option("--G", metavar="G", help="By default a checkpoint's, else 1.")
    ] = None,
    integrator: Annotated[
        Integrator | None, typer.Option(help="auto is leapfrog, or euler with damping.")
    ] = None,
    damping: Annotated[
        float | None, typer.Option(metavar="D", help="Multiplies the velocities in each step.")
    ] = None,
    method: Method = Method.direct,
    precision: Annotated[
        Precision | None, typer.Option(help="By default the file's, and float64 for text.")
    ] = None,
    device: DeviceOption = DeviceName.auto,
    threads: Threads = None,
    verify: Verify = False,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Move bodies under their gravity.

    IN and OUT are tables of m x y z vx vy vz, or .h5 checkpoints.

    Example: twinkern nbody cluster.txt -o end.txt --dt 0.001 --steps 1000 --softening 0.01
    """
    job = Job("nbody", [source], output, device, threads, verify, plot, as_json, particles.WRITERS)
    if (steps is None) == (until is None):
        raise ValueError("give either --steps or --until")
    start = particles.read(source)
    given = {
        "softening": softening,
        "G": G,
        "integrator": integrator and integrator.value,
        "damping": damping,
    }
    stated = {**start.options, **{name: value for name, value in given.items() if value is not None}}
    if "softening" not in stated and len(start.masses) > _MOST_UNSOFTENED_BY_DEFAULT:
        raise ValueError(
            f"{source} has {len(start.masses)} bodies, too many to leave unsoftened; give --softening"
        )
    if stated.get("G", 1) is None:
        raise ValueError(f"{source} names its units, so G is not 1; give --G")
    options = {"softening": 0.0, "G": 1.0, "damping": 1.0, **stated}
    positions = start.positions if precision is None else start.positions.astype(precision.value)

    def compute(stop: int | None = None, **where: Any) -> Results:
        simulation = tk.Simulation(
            positions,
            start.velocities,
            start.masses,
            time=start.time,
            method=method.value,
            **options,
            **where,
        )
        options["integrator"] = simulation.integrator
        before = simulation.energy()
        if stop is None:
            simulation.run(steps, dt, until=until)
        else:
            simulation.run(stop, dt)
        job.ran_on = tk.last_device()
        return {
            "positions": simulation.positions,
            "velocities": simulation.velocities,
            "energy": np.array([before, simulation.energy()]),
            "time": np.array(simulation.time),
        }

    results = job.run(
        compute,
        lambda results: math.ceil((float(results["time"]) - start.time) / dt) if steps is None else steps,
    )
    before, after = results["energy"].tolist()
    error = abs(after - before) / abs(before) if before else abs(after)
    end = Checkpoint(
        results["positions"], results["velocities"], start.masses, float(results["time"]), options
    )
    job.summary = {
        "input": f"{source}, {len(start.masses)} bodies, {end.positions.dtype}",
        **options,
        "time": end.time,
        "initial_energy": before,
        "energy": after,
        "energy_error": error,
        **job.summary,
    }
    title = f"{len(start.masses)} bodies at t = {end.time:g}, energy error {error:.1e}"
    job.finish(end, lambda axes: plots.bodies(axes, start.positions, end.positions, title))

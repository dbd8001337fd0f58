import sys
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import twinkern as tk

from .. import _core, plots
from ..files import particles
from ..files.snapshots import Snapshot
from ..plots.motion import Film
from ..sameness import Results
from .cluster import Rank
from .course import Checkpoints, Course
from .options import DeviceName, DeviceOption, Input, Json, Output, Plot, Threads, Verify
from .running import Job

_MOST_UNSOFTENED_BY_DEFAULT = 10_000
_DEFAULTS = {"G": 1.0, "softening": 0.0, "integrator": "auto", "method": "direct", "damping": 1.0}


class Integrator(StrEnum):
    auto = "auto"
    euler = "euler"
    leapfrog = "leapfrog"
    hermite = "hermite"
    radau = "radau"


class Method(StrEnum):
    direct = "direct"
    tree = "tree"


class Precision(StrEnum):
    float32 = "float32"
    float64 = "float64"


class Kind(StrEnum):
    plummer = "plummer"
    discs = "discs"


def _with_options(
    source: Path, start: Snapshot, given: dict[str, Any], precision: Precision | None
) -> Snapshot:
    """An integrator's state carries over only while its options do."""
    stated = start.options | {name: value for name, value in given.items() if value is not None}
    if "softening" not in stated and len(start.masses) > _MOST_UNSOFTENED_BY_DEFAULT:
        raise ValueError(
            f"{source} has {len(start.masses)} bodies, too many to leave unsoftened; give --softening"
        )
    if stated.get("G", 1) is None:
        raise ValueError(f"{source} names its units, so G may not be 1; give --G")
    positions = start.positions if precision is None else start.positions.astype(precision.value)
    unchanged = positions.dtype == start.positions.dtype and all(
        np.array_equal(value, start.options.get(name, "")) for name, value in stated.items()
    )
    return replace(
        start, positions=positions, options=_DEFAULTS | stated, clock=start.clock if unchanged else None
    )


def _settings_used(options: dict[str, Any], integrator: str) -> dict[str, Any]:
    used = {name: options[name] for name in _DEFAULTS} | {"integrator": integrator}
    if np.ndim(each := options["softening"]):
        used["softening"] = f"{np.min(each):g} to {np.max(each):g}"
    return used


def nbody(
    source: Input,
    output: Output,
    until: Annotated[float | None, typer.Option(metavar="T", help="The time to end at.")] = None,
    steps: Annotated[int | None, typer.Option(min=0, metavar="N", help="Or how many steps to take.")] = None,
    dt: Annotated[
        float | None,
        typer.Option("--dt", metavar="DT", help="The time step; without it the integrator chooses."),
    ] = None,
    softening: Annotated[
        float | None, typer.Option(metavar="E", help="A Plummer length; by default the file's, else 0.")
    ] = None,
    G: Annotated[
        float | None, typer.Option("--G", metavar="G", help="By default the file's, else 1.")
    ] = None,
    integrator: Annotated[
        Integrator | None,
        typer.Option(help="auto is leapfrog with --dt; else radau, or hermite above 48 bodies."),
    ] = None,
    damping: Annotated[
        float | None, typer.Option(metavar="D", help="Multiplies the velocities in each step.")
    ] = None,
    method: Annotated[Method | None, typer.Option(help="direct by default. The tree needs --dt.")] = None,
    theta: Annotated[float | None, typer.Option(metavar="A", help="The tree's opening angle.")] = None,
    precision: Annotated[
        Precision | None, typer.Option(help="By default the file's, and float64 for text.")
    ] = None,
    columns: Annotated[
        str | None, typer.Option(metavar="NAMES", help="Of a table, in order, such as id,x,y,z,vx,vy,vz,m.")
    ] = None,
    every: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Write a numbered snapshot and a checkpoint each N steps."),
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue this same command from its checkpoint, if it has one.")
    ] = False,
    device: DeviceOption = DeviceName.auto,
    threads: Threads = None,
    verify: Verify = False,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Move bodies under their gravity.

    IN is a table of m x y z vx vy vz, a tipsy file or a Gadget-style .h5 snapshot. OUT is a table or a .h5
    checkpoint. --plot with a .gif name draws an animation.

    Example: twinkern nbody cluster.txt -o end.h5 --until 1 --plot cluster.png
    """
    formats = (*plots.FORMATS, ".gif")
    rank = Rank.find(threads, device is not DeviceName.cpu)
    if verify and rank.comm:
        raise ValueError("--verify compares the devices of one process; run it without mpirun")
    job = Job(
        "nbody", [source], output, device, rank.threads, verify, plot, as_json, particles.WRITERS, formats
    )
    if (steps is None) == (until is None):
        raise ValueError("give either --steps or --until")
    given = {"softening": softening, "G": G, "damping": damping, "theta": theta}
    choices = {"integrator": integrator and integrator.value, "method": method and method.value}
    bodies = particles.read(source, columns.replace(",", " ").split() if columns else None)
    course = Course(_with_options(source, bodies, given | choices, precision), dt, steps, until)
    checkpoints = Checkpoints(output, course)
    if checkpoints.path.resolve() == source.resolve() or (every and checkpoints.is_numbered(source)):
        raise ValueError(f"a checkpoint of {output} would replace the input {source}; choose another name")
    latest = checkpoints.latest() if resume else course.start
    if rank.comm:
        rank.comm.Barrier()  # All have read the checkpoint before one replaces it.
    film = Film(course.start.masses)
    ends: list[Snapshot] = []

    def run_once(simulation: tk.Simulation) -> None:
        def save(number: int) -> None:
            if rank.leads:
                checkpoints.save(checkpoints.labelled(simulation), number)

        try:
            if plot:
                film.take(simulation)
            for _ in course.follow(simulation, film.frames if plot else 1, every, save):
                job.ran_on = tk.last_device() if simulation.steps > course.first_step else None
                if plot:
                    film.take(simulation)
        except KeyboardInterrupt:
            if simulation.steps > course.first_step and rank.leads:
                checkpoints.save(checkpoints.labelled(simulation))
                print(
                    f"twinkern: stopped at time {simulation.time:g}; "
                    f"add --resume to go on from {checkpoints.path}",
                    file=sys.stderr,
                )
            raise
        ends.append(checkpoints.labelled(simulation))

    def compute(stop: int | None = None, **where: Any) -> Results:
        before = tk.Simulation.from_snapshot(course.start, comm=rank.comm, **where).energy()
        simulation = tk.Simulation.from_snapshot(course.start if ends else latest, comm=rank.comm, **where)
        if ends:
            simulation.run(steps if stop is None else stop, dt, until=until)
        else:
            run_once(simulation)
        energy = np.array([before, simulation.energy()])
        return {"positions": simulation.positions, "velocities": simulation.velocities, "energy": energy}

    with tk.settings(gpu=rank.gpu):
        results = job.run(compute, lambda _: (ends[0].clock or {})["steps"] - course.first_step)
    if not rank.leads:
        return
    before, after = results["energy"].tolist()
    end, clock = ends[0], ends[0].clock or {}
    error = abs(after - before) / (abs(before) or 1)
    job.summary = {
        "input": f"{source}, {len(end.masses)} bodies, {end.positions.dtype}",
        **_settings_used(end.options, clock["integrator"]),
        **({"resumed_at": latest.time} if latest is not course.start else {}),
        **({"ranks": rank.comm.size} if rank.comm else {}),
        "steps": clock["steps"] - course.first_step,
        "time": end.time,
        "initial_energy": before,
        "energy": after,
        "energy_error": error,
        **job.summary,
    }
    film.end(before, after)
    job.finish(end, film.draw, film.animate)


def model(
    kind: Annotated[Kind, typer.Argument(metavar="plummer|discs", show_default=False)],
    output: Output,
    count: Annotated[
        int, typer.Option("-n", "--count", min=0, metavar="N", help="How many bodies.")
    ] = 10_000,
    seed: Annotated[int, typer.Option(min=0, metavar="S")] = 0,
    as_json: Json = False,
) -> None:
    """Make initial conditions for nbody: a Plummer sphere, or two colliding discs.

    Example: twinkern model discs -n 20000 -o discs.h5
    """
    job = Job("model", [], output, DeviceName.cpu, None, False, None, as_json, particles.WRITERS)
    make = tk.plummer_sphere if kind is Kind.plummer else tk.colliding_discs
    options = {"G": 1.0} | ({"softening": _core.disc_softening} if kind is Kind.discs else {})
    job.summary.update(model=kind.value, bodies=count, **options)
    job.finish(Snapshot(*make(count, seed), 0.0, options))

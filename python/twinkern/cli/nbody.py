import sys
from contextlib import ExitStack
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import twinkern as tk

from .. import _core, _signals
from .._devices import current_settings
from ..files import particles
from ..files.snapshots import Snapshot
from ..plots import saving
from ..plots.motion import Film
from ..sameness import Results
from .checkpoints import Checkpoints
from .cluster import Rank, under_mpi
from .course import Course
from .options import DeviceName, Input, Json, Output, Overwrite, Reading, Running
from .running import Job
from .stopping import Stop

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
        raise ValueError(f"{source} names its units or a G that is not a plain number; give --G")
    if stated.get("softening", 0) is None:
        raise ValueError(
            f"{source} speaks of a softening, but not as one number for each body; give --softening"
        )
    if np.isnan(start.time):
        raise ValueError(f"{source} gives a time that is not one plain number; give --start")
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


class _Run:
    def __init__(
        self,
        job: Job,
        course: Course,
        checkpoints: Checkpoints,
        latest: Snapshot,
        every: int | None,
        rank: Rank,
        stop: Stop,
    ) -> None:
        self._job, self._course, self._checkpoints, self._latest = job, course, checkpoints, latest
        self._every, self._rank, self._stop = every, rank, stop
        self._film = Film(course.start.masses)
        self._simulation: tk.Simulation | None = None

    @property
    def steps(self) -> int:
        return self._simulation.steps - self._course.first_step if self._simulation else 0

    def _save(self) -> None:
        if self._rank.leads and self._simulation:
            self._checkpoints.save(self._checkpoints.labelled(self._simulation))

    def save_for_later(self) -> None:
        if self._rank.leads and self._simulation and self.steps:
            self._save()
            print(
                f"twinkern: stopped at time {self._simulation.time:g}; "
                f"add --resume to go on from {self._checkpoints.path}",
                file=sys.stderr,
            )

    def _follow(self, simulation: tk.Simulation) -> None:
        plot = self._job.options.plot
        if plot:
            self._film.take(simulation)
        meet = self._stop.vote if self._rank.comm else None
        for _ in self._course.follow(
            simulation, self._film.frames if plot else 1, self._every, self._save, meet
        ):
            self._job.ran_on = tk.last_device() if self.steps else None
            if plot:
                self._film.take(simulation)

    def compute(self, stop: int | None = None, **where: Any) -> Results:
        """The first call is the run itself, and later ones repeat it for --verify."""
        course, is_first = self._course, self._simulation is None
        where["comm"] = self._stop if self._rank.comm else None
        with tk.settings(progress=self._stop.watching(current_settings.get().progress)):
            before = tk.Simulation.from_snapshot(course.start, **where).energy()
            simulation = tk.Simulation.from_snapshot(self._latest if is_first else course.start, **where)
            if is_first:
                self._simulation = simulation
                self._follow(simulation)
            else:
                simulation.run(course.steps if stop is None else stop, course.dt, until=course.until)
            energy = np.array([before, simulation.energy()])
        return {"positions": simulation.positions, "velocities": simulation.velocities, "energy": energy}

    def finish(self, source: Path, results: Results) -> None:
        assert self._simulation is not None
        job, end = self._job, self._checkpoints.labelled(self._simulation)
        before, after = results["energy"].tolist()
        job.summary = {
            "input": ", ".join(
                [f"{source}, {len(end.masses)} bodies, {end.positions.dtype}", *end.labels.remarks]
            ),
            **_settings_used(end.options, (end.clock or {})["integrator"]),
            **({"resumed_at": self._latest.time} if self._latest is not self._course.start else {}),
            **({"ranks": self._rank.comm.size} if self._rank.comm else {}),
            "steps": self.steps,
            "time": end.time,
            "initial_energy": before,
            "energy": after,
            "energy_error": abs(after - before) / (abs(before) or 1),
            **job.summary,
        }
        self._film.end(before, after)
        self._checkpoints.delete_stale()
        job.finish(end, self._film.draw, self._film.animate)


def nbody(
    source: Input,
    output: Output,
    until: Annotated[float | None, typer.Option(metavar="T", help="The time to end at.")] = None,
    steps: Annotated[int | None, typer.Option(min=0, metavar="N", help="Or how many steps to take.")] = None,
    dt: Annotated[
        float | None,
        typer.Option("--dt", metavar="DT", help="The time step; without it the integrator chooses."),
    ] = None,
    start: Annotated[
        float | None, typer.Option(metavar="T", help="The input's time; by default the file's, else 0.")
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
    to_physical: Annotated[
        bool, typer.Option("--to-physical", help="Convert a cosmological snapshot from comoving coordinates.")
    ] = False,
    *,
    reading: Reading,
    running: Running,
) -> None:
    """Move bodies under their gravity.

    IN is a table of m x y z vx vy vz, a tipsy file or a Gadget-style .h5 snapshot. OUT is a table or a .h5
    checkpoint. --plot with a .gif name draws an animation.

    Example: twinkern nbody cluster.txt -o end.h5 --until 1 --plot cluster.png
    """
    if (steps is None) == (until is None):
        raise ValueError("give either --steps or --until")
    with ExitStack() as held:
        # A rank that left on its own would leave the others waiting.
        arrived = held.enter_context(_signals.deferred()) if under_mpi() else None
        rank = Rank.find(running.threads, running.device is not DeviceName.cpu)
        if running.verify and rank.comm:
            raise ValueError("--verify compares the devices of one process; run it without mpirun")
        running = replace(running, threads=rank.threads)
        job = Job(
            "nbody", [source], output, running, reading.request(), particles.WRITERS, saving.FILM_WRITERS
        )
        assert job.output is not None
        given = {"softening": softening, "G": G, "damping": damping, "theta": theta}
        choices = {"integrator": integrator and integrator.value, "method": method and method.value}
        bodies = particles.read(
            source, columns.replace(",", " ").split() if columns else None, job.request, to_physical
        )
        if start is not None and start != bodies.time:
            bodies = replace(bodies, time=start, clock=None)
        course = Course(_with_options(source, bodies, given | choices, precision), dt, steps, until)
        checkpoints = Checkpoints(job.output, course, every, running.overwrite)
        job.protect([source], [checkpoints.path, *(checkpoints.series.values() if every else ())])
        latest = checkpoints.begin(resume)
        if rank.comm:
            rank.comm.Barrier()  # All have read the checkpoint before one replaces it.
        stop = Stop(held.enter_context(_signals.deferred()) if arrived is None else arrived, rank.comm)
        run = _Run(job, course, checkpoints, latest, every, rank, stop)
        try:
            with tk.settings(gpu=rank.gpu):
                results = job.run(run.compute, lambda _: run.steps)
            stop.vote()
        except KeyboardInterrupt:
            run.save_for_later()
            stop.settle()
            raise
    if rank.leads:
        try:
            run.finish(source, results)
        except KeyboardInterrupt:
            with _signals.deferred():
                run.save_for_later()
            raise


def model(
    kind: Annotated[Kind, typer.Argument(metavar="plummer|discs", show_default=False)],
    output: Output,
    count: Annotated[
        int, typer.Option("-n", "--count", min=0, metavar="N", help="How many bodies.")
    ] = 10_000,
    seed: Annotated[int, typer.Option(min=0, metavar="S")] = 0,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Make initial conditions for nbody: a Plummer sphere, or two colliding discs.

    Example: twinkern model discs -n 20000 -o discs.h5
    """
    job = Job("model", [], output, Running(overwrite=overwrite, as_json=as_json), writers=particles.WRITERS)
    make = tk.plummer_sphere if kind is Kind.plummer else tk.colliding_discs
    options = {"G": 1.0} | ({"softening": _core.disc_softening} if kind is Kind.discs else {})
    job.summary.update(model=kind.value, bodies=count, **options)
    job.finish(Snapshot(*make(count, seed), 0.0, options))

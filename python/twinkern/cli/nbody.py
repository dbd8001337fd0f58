import sys
import warnings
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
from .._structure import is_cluster
from ..files import particles
from ..files.snapshots import Snapshot
from ..plots import saving
from ..plots.motion import Film
from ..sameness import Results
from .bodies import Bodies, Step, described, settings_used
from .checkpoints import Checkpoints
from .cluster import Rank, under_mpi
from .options import DeviceName, Input, Json, Output, Overwrite, Reading, Running
from .outcome import energy_summary, event_summary, structure_summary
from .running import Job
from .schedule import Schedule
from .stopping import Stop


class Kind(StrEnum):
    plummer = "plummer"
    discs = "discs"


class _Run:
    def __init__(
        self,
        job: Job,
        schedule: Schedule,
        checkpoints: Checkpoints,
        latest: Snapshot,
        every: int | None,
        rank: Rank,
        stop: Stop,
        megno: bool,
    ) -> None:
        self._job, self._schedule, self._checkpoints, self._latest = job, schedule, checkpoints, latest
        self._every, self._rank, self._stop, self._megno = every, rank, stop, megno
        self._film = Film(schedule.start.masses)
        self._simulation: tk.Simulation | None = None

    @property
    def steps(self) -> int:
        return self._simulation.steps - self._schedule.first_step if self._simulation else 0

    def _save(self) -> None:
        if self._rank.is_root and self._simulation:
            self._checkpoints.save(self._checkpoints.labelled(self._simulation))

    def save_for_later(self) -> None:
        if self._rank.is_root and self._simulation and self.steps:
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
        synchronise = self._stop.vote if self._rank.comm else None
        for _ in self._schedule.follow(
            simulation, self._film.frames if plot else 1, self._every, self._save, synchronise
        ):
            self._job.ran_on = tk.last_device() if self.steps else None
            if plot:
                self._film.take(simulation)

    def compute(self, stop: int | None = None, **where: Any) -> Results:
        """The first call is the run itself, and later ones repeat it for --verify."""
        schedule, is_first = self._schedule, self._simulation is None
        where["comm"] = self._stop if self._rank.comm else None
        watching = tk.settings(progress=self._stop.watching(current_settings.get().progress))
        # The summary reports the events, so their warnings are not needed.
        with watching, warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            before = tk.Simulation.from_snapshot(schedule.start, **where).energy()
            simulation = tk.Simulation.from_snapshot(self._latest if is_first else schedule.start, **where)
            if is_first:
                self._simulation = simulation
                self._follow(simulation)
            else:
                simulation.run(schedule.steps if stop is None else stop, schedule.dt, until=schedule.until)
            energy = np.array([before, simulation.energy()])
            megno = {"megno": np.asarray(simulation.megno())} if self._megno else {}
        return {
            "positions": simulation.positions,
            "velocities": simulation.velocities,
            "energy": energy,
            **megno,
        }

    def finish(self, source: Path, results: Results) -> None:
        assert self._simulation is not None
        job, end = self._job, self._checkpoints.labelled(self._simulation)
        before, after = results["energy"]
        structure = self._simulation.structure() if is_cluster(self._schedule.start.masses) else None
        job.summary = {
            "input": described(source, end),
            **settings_used(end.options, (end.clock or {})["integrator"]),
            **({"resumed_at": self._latest.time} if self._latest is not self._schedule.start else {}),
            **({"ranks": self._rank.comm.size} if self._rank.comm else {}),
            "steps": self.steps,
            "time": end.time,
            **event_summary(end, self._simulation.status, job.options.as_json),
            **energy_summary(self._schedule.start, end, before, after),
            **(structure_summary(structure, job.options.as_json) if structure else {}),
            **({"megno": results["megno"].tolist()} if self._megno else {}),
            **job.summary,
        }
        self._film.end(self._schedule.start.time, before, after, structure)
        self._checkpoints.delete_stale()
        job.finish(end, self._film.draw, self._film.animate)


def _check_megno(schedule: Schedule, start: Snapshot) -> None:
    """Fails before the run if its integrator cannot give a MEGNO."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        simulation = tk.Simulation.from_snapshot(start)
        simulation.run(0, schedule.dt, until=schedule.until)
        simulation.megno()


def nbody(
    source: Input,
    output: Output,
    until: Annotated[float | None, typer.Option(metavar="T", help="The time to end at.")] = None,
    steps: Annotated[int | None, typer.Option(min=0, metavar="N", help="Or how many steps to take.")] = None,
    dt: Step = None,
    every: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Write a numbered snapshot and a checkpoint each N steps."),
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue this same command from its checkpoint, if it has one.")
    ] = False,
    elements: Annotated[
        bool, typer.Option("--elements", help="Write a table of heliocentric orbital elements.")
    ] = False,
    megno: Annotated[bool, typer.Option("--megno", help="Give the chaos indicator of each system.")] = False,
    *,
    bodies: Bodies,
    reading: Reading,
    running: Running,
) -> None:
    """Move bodies under their gravity.

    IN is a table of m x y z vx vy vz or of orbital elements, vectors from JPL Horizons, a tipsy file or a
    Gadget-style .h5 snapshot. OUT is a table or a .h5 checkpoint. --plot with a .gif name draws an animation.

    Example: twinkern nbody cluster.txt -o end.h5 --until 1 --plot cluster.png
    """
    if (steps is None) == (until is None):
        raise ValueError("give either --steps or --until")
    with ExitStack() as held:
        # Signals are deferred from the start, since a rank that exits alone leaves the others waiting.
        arrived = held.enter_context(_signals.deferred()) if under_mpi() else None
        rank = Rank.find(running.threads, running.device is not DeviceName.cpu)
        if running.verify and rank.comm:
            raise ValueError("--verify compares the devices of one process; run it without mpirun")
        running = replace(running, threads=rank.threads)
        writers = particles.ELEMENT_WRITERS if elements else particles.WRITERS
        job = Job("nbody", [source], output, running, reading.request(), writers, saving.FILM_WRITERS)
        assert job.output is not None
        schedule = Schedule(bodies.read(source, job.request, until), dt, steps, until)
        if running.plot and schedule.start.masses.ndim > 1:
            raise ValueError(f"--plot draws one system, and {source} holds {len(schedule.start.masses)}")
        checkpoints = Checkpoints(job.output, schedule, every, running.overwrite)
        job.protect([source], [checkpoints.path, *(checkpoints.series.values() if every else ())])
        latest = checkpoints.begin(resume)
        if megno:
            _check_megno(schedule, latest)
        if rank.comm:
            rank.comm.Barrier()  # All have read the checkpoint before one replaces it.
        stop = Stop(held.enter_context(_signals.deferred()) if arrived is None else arrived, rank.comm)
        run = _Run(job, schedule, checkpoints, latest, every, rank, stop, megno)
        try:
            with tk.settings(gpu=rank.gpu):
                results = job.run(run.compute, lambda _: run.steps)
            stop.vote()
        except KeyboardInterrupt:
            run.save_for_later()
            stop.wait_for_ranks()
            raise
    if rank.is_root:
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

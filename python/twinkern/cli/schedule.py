"""A run of the nbody command, in legs that end where something is to be written or drawn.

No leg shortens a step, so the trajectory is the same with any output, and after any interruption.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

import twinkern as tk

from .._devices import current_settings
from ..files.snapshots import Snapshot
from ..sameness import digest

_LONGEST_LEG_OF_RANKS = 256


@dataclass(frozen=True)
class Schedule:
    start: Snapshot
    dt: float | None
    steps: int | None
    until: float | None

    @property
    def first_step(self) -> int:
        return int(self.start.clock["steps"]) if self.start.clock else 0

    def fingerprint(self) -> str:
        """A hash of all that decides the trajectory, except where it ends."""
        start = self.start
        given = {"x": start.positions, "v": start.velocities, "m": start.masses, "dt": self.dt or 0.0}
        given |= {"time": start.time, **dict(sorted(start.options.items()))}
        numeric = {name: np.asarray(value) for name, value in given.items() if not isinstance(value, str)}
        words = [value for value in given.values() if isinstance(value, str)]
        return hashlib.sha256(f"{digest(numeric)} {words}".encode()).hexdigest()[:16]

    def frames(self, count: int) -> Iterator[tuple[int | None, float | None]]:
        """`count` evenly spaced stops, each a step number and a time. The last is the end of the run."""
        span = 0.0 if self.until is None else self.until - self.start.time
        steps = self.steps if self.until is None else span / self.dt if self.dt else None
        for number in range(1, count) if math.isfinite(steps or span) else ():
            if steps is None:
                yield None, self.start.time + span * number / count
            else:
                yield self.first_step + int(steps * number / count), self.until
        yield None if self.steps is None else self.first_step + self.steps, self.until

    def has_reached(self, simulation: tk.Simulation, steps: int | None, until: float | None) -> bool:
        if steps is not None and simulation.steps >= steps:
            return True
        return until is not None and (simulation.time - until) * (until - self.start.time) >= 0

    def follow(
        self,
        simulation: tk.Simulation,
        frames: int,
        every: int | None,
        save: Callable[[], None],
        synchronise: Callable[[], None] | None,
    ) -> Iterator[None]:
        """Yields at each frame, saves after each `every` steps, and synchronises ranks after each leg."""
        show = current_settings.get().progress
        # A run of no steps chooses the integrator and checks the options against it.
        simulation.run(0, self.dt, until=self.until)
        for steps, until in self.frames(frames):
            while not self.has_reached(simulation, steps, until):
                before = simulation.steps
                budgets = [steps - before] if steps is not None else []
                budgets += [every - (before - self.first_step) % every] if every else []
                # With few bodies the ranks do no all-reduce, so one would never learn of another's signal.
                budgets += [_LONGEST_LEG_OF_RANKS] if synchronise else []
                with tk.settings(
                    progress=show and self._within_leg(show, simulation, min(budgets, default=None), until)
                ):
                    simulation.run(min(budgets, default=None), self.dt, until=until)
                done = simulation.steps - self.first_step
                if every and simulation.steps > before and done % every == 0:
                    save()
                if synchronise:
                    synchronise()
                if show:
                    show(self._fraction(simulation.steps, simulation.time))
                if simulation.steps == before:
                    break
            yield

    def _fraction(self, steps: float, time: float) -> float:
        if self.until is None:
            return (steps - self.first_step) / (self.steps or 1)
        return (time - self.start.time) / (self.until - self.start.time or 1)

    def _within_leg(
        self,
        show: Callable[[float], object],
        simulation: tk.Simulation,
        steps: int | None,
        until: float | None,
    ) -> Callable[[float], object]:
        first = last = self._fraction(simulation.steps, simulation.time)
        if steps is not None and (self.dt or until is None):
            last = self._fraction(simulation.steps + steps, simulation.time + steps * (self.dt or 0))
        elif steps is None and until is not None:
            last = self._fraction(0, until)
        return lambda part: show(first + part * (min(last, 1) - first))

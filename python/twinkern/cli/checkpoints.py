"""A run's checkpoint and its numbered snapshots. A series never mixes runs and has no gaps."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

import twinkern as tk

from ..files import arrays, snapshots
from ..files.arrays import Writer
from ..files.outputs import Output
from ..files.snapshots import Snapshot
from .schedule import Schedule


class Checkpoints:
    """The state is kept in the output if that can hold it, and else beside it."""

    def __init__(self, output: Output, schedule: Schedule, every: int | None, overwrite: bool) -> None:
        self._given, self._schedule, self._every = output.given, schedule, every or 0
        self._overwrite, self._run = overwrite, schedule.fingerprint()
        is_own = output.extension in arrays.HDF5
        self.path = output.given if is_own else output.given.with_suffix(".checkpoint.h5")
        self._output = output if is_own else snapshots.output(self.path, overwrite)
        pattern = re.compile(
            rf"{re.escape(self._given.stem)}_(\d{{5}}|[1-9]\d{{5,}}){re.escape(self.path.suffix)}"
        )
        found = (pattern.fullmatch(each.name) for each in self._given.absolute().parent.iterdir())
        self.series = {
            number: self._numbered(number) for number in sorted(int(each[1]) for each in found if each)
        }
        """The numbered snapshots that were there before this command."""
        self._stale: list[Path] = []
        """The snapshots that --overwrite allows to be deleted."""

    def _numbered(self, number: int) -> Path:
        return self._given.with_name(f"{self._given.stem}_{number:05}{self.path.suffix}")

    def labelled(self, simulation: tk.Simulation) -> Snapshot:
        labels = replace(self._schedule.start.labels, run=self._run, every=self._every)
        return replace(simulation.snapshot(), labels=labels)

    def _steps_taken(self, state: Snapshot) -> int:
        return int(state.clock["steps"]) - self._schedule.first_step if state.clock else 0

    def _is_foreign(self, number: int, path: Path) -> bool:
        try:
            return snapshots.read_progress(path)[:2] != (
                self._run,
                self._schedule.first_step + number * self._every,
            )
        except ValueError:
            return True

    def delete_stale(self) -> None:
        """Deletes the last first, so that an interruption leaves no gap."""
        while self._stale:
            self._stale.pop().unlink(missing_ok=True)

    def save(self, state: Snapshot) -> None:
        """Writes any numbered snapshot before the checkpoint, so that a kill in between leaves no gap."""
        self.delete_stale()
        number, rest = divmod(self._steps_taken(state), self._every) if self._every else (0, 1)
        if number and not rest:
            guard = Writer(
                lambda path: "another run" if self._is_foreign(number, path) else None, snapshots.write
            )
            Output(self._numbered(number), writers={"": guard}).save(state)
        self._output.save(state)

    def _is_beyond_the_end(self, steps: int, time: float) -> bool:
        schedule = self._schedule
        if schedule.until is None:
            return steps > schedule.first_step + (schedule.steps or 0)
        return (time - schedule.until) * (time - schedule.start.time) > 0

    def _objection_to_series(self) -> str | None:
        for number, path in self.series.items():
            if self._is_foreign(number, path):
                return f"{path} is from a run with other input, options or --every"
            if self._is_beyond_the_end(*snapshots.read_progress(path)[1:]):
                return f"{path} is from a run that went further"
        return None

    def begin(self, resume: bool) -> Snapshot:
        """The state to start from."""
        if self._every and (objection := self._objection_to_series()):
            if not self._overwrite:
                raise ValueError(
                    f"{objection}; choose another name, or give --overwrite to delete that series"
                )
            self._stale = list(self.series.values())
            return self._schedule.start
        if not resume:
            return self._schedule.start
        state = self._checkpoint() if self.path.exists() else None
        last = max(self.series, default=0)
        if state and self._every and last < self._steps_taken(state) // self._every:
            # Snapshots that the checkpoint has passed are missing. If all are, they may have been moved away.
            if self.series:
                state = None
            elif state.labels.every != self._every:
                raise ValueError(
                    f"{self.path} is from a run without --every {self._every}, so the series would have "
                    "a gap; give the same options, or leave out --resume"
                )
        if state and (state.time == self._schedule.until or self._is_resumable(state)):
            return state
        for path in reversed(self.series.values()):
            run, steps, time = snapshots.read_progress(path)
            is_earlier = run == self._run and not self._is_beyond_the_end(steps, time)
            if is_earlier and self._is_resumable(earlier := snapshots.read(path)):
                return earlier
        return self._schedule.start

    def _checkpoint(self) -> Snapshot:
        state = snapshots.read(self.path)
        if state.labels.run != self._run:
            raise ValueError(
                f"{self.path} is from a run with other input or options; give the same, or leave out --resume"
            )
        if self._is_beyond_the_end(self._schedule.first_step + self._steps_taken(state), state.time):
            schedule = self._schedule
            raise ValueError(
                f"{self.path} is past --steps {schedule.steps} already"
                if schedule.until is None
                else f"{self.path} is at time {state.time:g}, not on the way to --until {schedule.until:g}"
            )
        return state

    def _is_resumable(self, state: Snapshot) -> bool:
        """False after a step that was shortened to land on --until, which a longer run would not take."""
        if state.clock is None:
            return False
        return not self._schedule.dt or state.clock["steps_in_epoch"] > 0 or self._steps_taken(state) == 0

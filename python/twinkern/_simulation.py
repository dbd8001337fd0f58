"""Bodies in motion. docs/nbody.md has the integrators and the checkpoints."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._arrays import Array, is_array, library_of
from ._call import Call
from ._devices import Device
from ._gravity import Method, describe_law

if TYPE_CHECKING:
    from .files.snapshots import Labels, Snapshot

_INTEGRATORS = ("auto", "euler", "leapfrog", "hermite", "radau")
# In the order of twinkern::Clock.
_CLOCK = (
    *("integrator", "steps", "time", "epoch", "dt", "backwards", "steps_in_epoch"),
    *("elapsed", "elapsed_low", "shown", "last_step"),
)


class Simulation:
    """Bodies moving under their gravity. They stay on the device between steps.

    `integrator` is "euler" (kick, damp, drift), "leapfrog", "hermite" (for clusters), "radau" (for few
    bodies) or "auto". With a `dt` that takes leapfrog, or Euler if there is damping; without one, Radau up to
    48 bodies and Hermite above. `damping` multiplies the velocities in each step, and `step_factor` the steps
    that Hermite and Radau choose. The rest is as for `gravity`. A run that fails or is interrupted leaves the
    bodies at a whole step.

    >>> s = tk.Simulation([[-1, 0, 0], [1, 0, 0]], [[0, -0.5, 0], [0, 0.5, 0]], [1, 1])
    >>> s.run(until=2 * np.pi)
    >>> print(f"{s.integrator} {s.positions[0, 0]:.12f} {s.energy():.12f}")
    radau 1.000000000000 -0.250000000000
    """

    def __init__(
        self,
        positions: Array,
        velocities: Array,
        masses: Array,
        *,
        softening: Array = 0,
        G: float = 1,
        integrator: str = "auto",
        method: Method = "direct",
        theta: float = _core.default_opening_angle,
        damping: float = 1,
        exact: bool = True,
        step_factor: float = 1,
        time: float = 0,
        comm: Any = None,
        device: Device = None,
        threads: int | None = None,
    ) -> None:
        call = Call("Simulation", positions, device, threads)
        self._law = describe_law(call, softening, G, method, theta, exact, comm)
        self._state = _core.Simulation(
            call.view("positions", positions),
            call.view("velocities", velocities),
            call.view("masses", masses),
            self._law,
            call.choice("integrator", integrator, _INTEGRATORS),
            call.real("damping", damping),
            call.real("step_factor", step_factor),
            call.real("time", time),
            call.context,
        )
        self._options: dict[str, Any] = {
            "softening": library_of(softening).on_host(softening)
            if is_array(softening)
            else float(softening),
            "G": float(G),
            "integrator": integrator,
            "method": method,
            "theta": float(theta),
            "damping": float(damping),
            "exact": bool(exact),
            "step_factor": float(step_factor),
        }
        self._like, self._device, self._threads = positions, device, threads
        self._lock = threading.RLock()
        self._labels: Labels | None = None

    def _call(self, name: str, on_host: bool = False) -> Call:
        return Call(name, None if on_host else self._like, self._device, self._threads)

    def run(self, steps: int | None = None, dt: float | None = None, *, until: float | None = None) -> None:
        """Takes `steps`, or runs to the time `until` exactly; given both, it stops at the first.

        With `dt`, the last step is shortened to end at `until`. Without, the integrator chooses its steps,
        and where a run stops changes nothing that follows.
        """
        call = self._call("run")
        with self._lock:
            self._state.run(
                None if steps is None else call.integer("steps", steps),
                None if dt is None else call.real("dt", dt),
                None if until is None else call.real("until", until),
                call.context,
            )

    def _copy(self, export: Callable[[_core.Target, _core.Context], None], on_host: bool = False) -> Array:
        call = self._call("Simulation", on_host)
        with self._lock:
            export(call.target(), call.context)
        return call.result()

    @property
    def positions(self) -> Array:
        """A copy, as are `velocities` and `masses`."""
        return self._copy(self._state.positions)

    @property
    def velocities(self) -> Array:
        return self._copy(self._state.velocities)

    @property
    def masses(self) -> Array:
        return self._copy(self._state.masses)

    @property
    def time(self) -> float:
        return self._state.clock()[2]

    @property
    def steps(self) -> int:
        """Taken so far. One of Hermite's moves only the bodies that are due."""
        return self._state.clock()[1]

    @property
    def integrator(self) -> str:
        """That of the last run or, before any, the one that was asked for."""
        return _INTEGRATORS[self._state.clock()[0]] if self._state.clock()[0] else self._options["integrator"]

    def energy(self) -> float:
        """Kinetic plus potential, in float64, with the softening that the forces use."""
        with self._lock:
            return self._state.energy(self._call("energy").context)

    def momentum(self) -> NDArray[np.float64]:
        with self._lock:
            return np.array(self._state.momentum(self._call("momentum").context))

    def angular_momentum(self) -> NDArray[np.float64]:
        """About the origin."""
        with self._lock:
            return np.array(self._state.angular_momentum(self._call("angular_momentum").context))

    def snapshot(self) -> Snapshot:
        """The whole state, in NumPy's arrays."""
        from .files.snapshots import Labels, Snapshot

        state = self._state
        with self._lock:
            positions, velocities, masses, history = (
                self._copy(export, on_host=True)
                for export in (state.positions, state.velocities, state.masses, state.history)
            )
            clock = dict(zip(_CLOCK, state.clock(), strict=True)) | {
                "integrator": _INTEGRATORS[state.clock()[0]]
            }
            return Snapshot(
                positions,
                velocities,
                masses,
                self.time,
                dict(self._options),
                clock,
                history,
                self._labels or Labels(),
            )

    @classmethod
    def from_snapshot(cls, snapshot: Snapshot, **where: Any) -> Simulation:
        """`where` may hold `comm`, `device` and `threads`."""
        options = {"time": snapshot.time, **snapshot.options, **where}
        simulation = cls(snapshot.positions, snapshot.velocities, snapshot.masses, **options)
        simulation._labels = replace(snapshot.labels, run="")
        if snapshot.clock is not None:
            call = simulation._call("load")
            integrator, *rest = (snapshot.clock[name] for name in _CLOCK)
            clock: Any = (call.choice("integrator", integrator, _INTEGRATORS), *rest)
            simulation._state.resume(clock, call.view("history", snapshot.history), call.context)
        return simulation

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes an HDF5 checkpoint, atomically. `load` continues from it with the same bits.

        It replaces an earlier checkpoint, and with `overwrite` any other file.
        """
        from .files import snapshots

        snapshots.output(Path(path), overwrite).save(self.snapshot())

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        comm: Any = None,
        device: Device = None,
        threads: int | None = None,
    ) -> Simulation:
        """Continues from a checkpoint that `save` or the command wrote. Its arrays are NumPy's."""
        from .files import snapshots

        return cls.from_snapshot(
            snapshots.read_checkpoint(Path(path)), comm=comm, device=device, threads=threads
        )

"""Bodies in motion. docs/nbody.md has the integrators and the checkpoints."""

from __future__ import annotations

import os
import threading
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._arguments import choice, integer, readable, real
from ._arrays import NUMPY, Array, is_array, is_lazy, library_of
from ._call import Call
from ._devices import Device
from ._gravity import BODY_AXES, Method, force_options, ranks_of
from ._operations import Signature, unfollowed

if TYPE_CHECKING:
    from .files.snapshots import Labels, Snapshot

_AXES = {**BODY_AXES, "velocities": BODY_AXES["positions"]}
# The fields of twinkern::Clock that a checkpoint holds.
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
        name = "Simulation"
        arrays = {"positions": positions, "velocities": velocities, "masses": masses, "softening": softening}
        arrays, self._label = unfollowed(name, arrays, Signature(_AXES, []))
        positions, velocities, masses, softening = arrays.values()
        call = Call(name, "positions", positions, device, threads)
        self._ranks = ranks_of(comm)
        options = _core.SimulationOptions(
            **force_options(call, softening, G, method, theta, exact),
            integrator=choice(name, "integrator", integrator, _core.Integrator),
            damping=real(name, "damping", damping),
            step_factor=real(name, "step_factor", step_factor),
            time=real(name, "time", time),
            ranks=self._ranks,
        )
        self._state = _core.Simulation(
            call, call.view("velocities", velocities), call.view("masses", masses), options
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
        # What the results are to be like, unless they are NumPy's.
        self._like = None if library_of(positions) is NUMPY or is_lazy(positions) else positions
        self._device, self._threads = device, threads
        # Keeps a run from coming between the calls that make a snapshot.
        self._lock = threading.RLock()
        self._labels: Labels | None = None

    def _call(self, name: str, on_host: bool = False) -> Call:
        if on_host or self._like is None:
            return Call(name, None, None, self._device, self._threads)
        return Call(name, "positions", readable(name, "positions", self._like), self._device, self._threads)

    def run(self, steps: int | None = None, dt: float | None = None, *, until: float | None = None) -> None:
        """Takes `steps`, or runs to the time `until` exactly; given both, it stops at the first.

        With `dt`, the last step is shortened to end at `until`. Without, the integrator chooses its steps,
        and where a run stops changes nothing that follows.
        """
        leg = _core.Leg(
            steps=None if steps is None else integer("run", "steps", steps),
            dt=None if dt is None else real("run", "dt", dt),
            until=None if until is None else real("run", "until", until),
        )
        with self._lock:
            self._state.run(self._call("run"), leg)

    @property
    def positions(self) -> Array:
        """A copy, as are `velocities` and `masses`."""
        return self._label(self._state.positions(self._call("Simulation")), _AXES["positions"])

    @property
    def velocities(self) -> Array:
        return self._label(self._state.velocities(self._call("Simulation")), _AXES["velocities"])

    @property
    def masses(self) -> Array:
        return self._label(self._state.masses(self._call("Simulation")), _AXES["masses"])

    @property
    def time(self) -> float:
        return self._state.clock().time

    @property
    def steps(self) -> int:
        """Taken so far. One of Hermite's moves only the bodies that are due."""
        return self._state.clock().steps

    @property
    def integrator(self) -> str:
        """That of the last run or, before any, the one that was asked for."""
        used = self._state.clock().integrator
        return str(self._options["integrator"]) if used is _core.Integrator.auto else used.name

    def energy(self) -> float:
        """Kinetic plus potential, in float64, with the softening that the forces use."""
        return self._state.energy(self._call("energy"))

    def momentum(self) -> NDArray[np.float64]:
        return np.array(self._state.momentum(self._call("momentum")))

    def angular_momentum(self) -> NDArray[np.float64]:
        """About the origin."""
        return np.array(self._state.angular_momentum(self._call("angular_momentum")))

    def snapshot(self) -> Snapshot:
        """The whole state, in NumPy's arrays."""
        from .files.snapshots import Labels, Snapshot

        state = self._state
        with self._lock:
            positions, velocities, masses, history = (
                export(self._call("Simulation", on_host=True))
                for export in (state.positions, state.velocities, state.masses, state.history)
            )
            now = state.clock()
            clock = {field: getattr(now, field) for field in _CLOCK} | {"integrator": now.integrator.name}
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
            fields = {field: snapshot.clock[field] for field in _CLOCK}
            fields["integrator"] = choice("load", "integrator", fields["integrator"], _core.Integrator)
            simulation._state.resume(call, _core.Clock(**fields), call.view("history", snapshot.history))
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

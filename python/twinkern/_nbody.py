"""Gravity between all pairs of bodies. docs/nbody.md has the integrators and the error bounds."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from . import _core
from ._arrays import Array
from ._call import Call
from ._devices import Device

_INTEGRATORS = ("auto", "euler", "leapfrog")


def gravity(
    positions: Array,
    masses: Array,
    *,
    softening: float = 0,
    G: float = 1,
    potential: bool = False,
    targets: Array | None = None,
    method: Literal["direct"] = "direct",
    out: Array | None = None,
    device: Device = None,
    threads: int | None = None,
) -> Array:
    """The acceleration of each body, or at each of `targets`; with `potential`, that and the potentials.

    `positions` is N x 3, and its type sets the precision: float32 if it is that, else float64. `softening` is
    a Plummer length.

    >>> tk.gravity([[0, 0, 0], [2, 0, 0]], [1, 8]).round(12)
    array([[ 2.  ,  0.  ,  0.  ],
           [-0.25,  0.  ,  0.  ]])
    """
    call = Call("gravity", positions, device, threads)
    call.choice("method", method, ("direct",))
    _core.gravity(
        call.view("positions", positions),
        call.view("masses", masses),
        call.optional_view("targets", targets),
        call.target(out),
        call.target() if potential else None,
        call.real("softening", softening),
        call.real("G", G),
        call.context,
    )
    return (call.result(out), call.result()) if potential else call.result(out)


class Simulation:
    """Bodies moving under their gravity. They stay on the device between steps.

    `integrator` is "euler" (kick, damp, drift), "leapfrog", or "auto": leapfrog unless there is damping.
    `damping` multiplies the velocities in each step. A run that fails or is interrupted leaves the bodies at
    a whole step.

    >>> s = tk.Simulation([[-1, 0, 0], [1, 0, 0]], [[0, -0.5, 0], [0, 0.5, 0]], [1, 1])
    >>> s.run(until=2 * np.pi, dt=0.001)
    >>> print(f"{s.positions[0, 0]:.5f} {s.energy():.5f}")
    1.00000 -0.25000
    """

    def __init__(
        self,
        positions: Array,
        velocities: Array,
        masses: Array,
        *,
        softening: float = 0,
        G: float = 1,
        integrator: str = "auto",
        method: Literal["direct"] = "direct",
        damping: float = 1,
        time: float = 0,
        device: Device = None,
        threads: int | None = None,
    ) -> None:
        call = Call("Simulation", positions, device, threads)
        call.choice("method", method, ("direct",))
        self._state = _core.Simulation(
            call.view("positions", positions),
            call.view("velocities", velocities),
            call.view("masses", masses),
            call.real("softening", softening),
            call.real("G", G),
            call.choice("integrator", integrator, _INTEGRATORS),
            call.real("damping", damping),
            call.real("time", time),
            call.context,
        )
        self._like = positions
        self._device = device
        self._threads = threads
        self._lock = threading.RLock()

    def _call(self, name: str) -> Call:
        return Call(name, self._like, self._device, self._threads)

    def run(self, steps: int | None = None, dt: float | None = None, *, until: float | None = None) -> None:
        """Takes `steps` of `dt`, or steps up to the time `until`, the last one shortened to end there."""
        if (steps is None) == (until is None) or dt is None:
            raise ValueError("run: give dt, and either steps or until")
        call = self._call("run")
        with self._lock:
            if until is None:
                self._state.run(call.integer("steps", steps), call.real("dt", dt), call.context)
            else:
                self._state.run_until(call.real("until", until), call.real("dt", dt), call.context)

    def _copy(self, export: Callable[[_core.Target, _core.Context], None], call: Call | None = None) -> Array:
        call = call or self._call("Simulation")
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
        return self._state.options()[4]

    @property
    def integrator(self) -> str:
        return _INTEGRATORS[self._state.options()[2]]

    def energy(self) -> float:
        """Kinetic plus potential, in float64, with the softening that the forces use."""
        with self._lock:
            return self._state.energy(self._call("energy").context)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes an HDF5 checkpoint, atomically. `load` continues from it with the same bits."""
        from .files import checkpoints

        with self._lock:
            softening, G, _, damping, time = self._state.options()
            exports = self._state.positions, self._state.velocities, self._state.masses
            arrays = [self._copy(export, Call("save", None, None, None)) for export in exports]
        options = {"softening": softening, "G": G, "integrator": self.integrator, "damping": damping}
        checkpoints.write(Path(path), checkpoints.Checkpoint(arrays[0], arrays[1], arrays[2], time, options))

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], *, device: Device = None, threads: int | None = None
    ) -> Simulation:
        """Continues from a checkpoint that `save` wrote. Its arrays are NumPy's."""
        from .files import checkpoints

        saved = checkpoints.read(Path(path))
        return cls(
            saved.positions,
            saved.velocities,
            saved.masses,
            time=saved.time,
            device=device,
            threads=threads,
            **saved.options,
        )

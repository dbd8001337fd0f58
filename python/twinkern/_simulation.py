"""Bodies in motion. docs/nbody.md has the integrators and the checkpoints, and docs/planets.md the rest."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _core
from ._arguments import choice, integer, readable, real
from ._arrays import NUMPY, Array, is_array, is_lazy, library_of
from ._call import Call, values
from ._devices import Device
from ._gravity import Method, force_options, ranks_of
from ._operations import Axes, Signature, unfollowed
from ._orbits import Elements, Event, shortest_period
from ._potentials import Potential, as_text, potentials_of
from ._structure import FRACTIONS, Binary, Structure

if TYPE_CHECKING:
    from .files.snapshots import Labels, Snapshot

# The fields of twinkern::Clock that a checkpoint holds.
_CLOCK = (
    *("integrator", "steps", "time", "epoch", "dt", "backwards", "steps_in_epoch"),
    *("elapsed", "elapsed_low", "shown", "last_step"),
)

_EVENT_WARNINGS = {
    "encounter": "came within the Hill sphere of body {other}, which wisdom-holman cannot follow; use radau",
    "collision": "fell onto {onto}",
    "failure": "could not be followed; give radii or a softening if bodies collide, or a smaller dt",
}


def _axes_of(argument: str, array: Array) -> Axes:
    own = ("body", "component") if argument in ("positions", "velocities") else ("body",)
    return ("system", *own) if getattr(array, "ndim", 0) > len(own) else own


def _on_host(given: Array) -> Any:
    return library_of(given).on_host(given) if is_array(given) else float(given)


class Simulation:
    """Bodies moving under their gravity. They stay on the device between steps.

    Positions and velocities are N x 3, or S x N x 3 for an ensemble of S systems that do not interact.

    `integrator` is "euler" (kick, damp, drift), "leapfrog", "hermite" (for clusters), "radau" (for few
    bodies, or one that dominates), "wisdom-holman" (for planets over many orbits) or "auto". Given a `dt`,
    "auto" is leapfrog, or Euler if there is damping. Without one it is leapfrog with individual steps for the
    tree, Hermite for a cluster, and otherwise Radau. `damping` multiplies the velocities in each step, and
    `step_factor` multiplies the step sizes that an integrator chooses.

    Bodies with `radii` collide, and then "merge", or "stop" their system if `collisions` says so. Those
    beyond `escape` are removed. `external` lists fixed potentials, and `relativity` is the speed of light.
    The rest is as for `gravity`. A run that fails or is interrupted leaves the bodies at a whole step.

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
        radii: Array | None = None,
        collisions: str | None = None,
        escape: float | None = None,
        external: Potential | str | Sequence[Potential | str] = (),
        relativity: float | None = None,
        comm: Any = None,
        device: Device = None,
        threads: int | None = None,
    ) -> None:
        name = "Simulation"
        arrays = {"positions": positions, "velocities": velocities, "masses": masses, "softening": softening}
        arrays["radii"] = radii
        # The masses come first so that, for xarray, their dimension tells the bodies from the components.
        axes = {argument: _axes_of(argument, arrays[argument]) for argument in ("masses", *arrays)}
        arrays, self._label = unfollowed(name, arrays, Signature(axes, []))
        positions, velocities, masses, softening, radii = arrays.values()
        potentials = potentials_of(external)
        call = Call(name, "positions", positions, device, threads)
        self._ranks = ranks_of(comm)
        options = _core.SimulationOptions(
            **force_options(call, softening, G, method, theta, exact),
            integrator=choice(name, "integrator", integrator, _core.Integrator),
            damping=real(name, "damping", damping),
            step_factor=real(name, "step_factor", step_factor),
            time=real(name, "time", time),
            ranks=self._ranks,
            radii=None if radii is None else values(call, "radii", radii),
            collisions=None
            if collisions is None
            else choice(name, "collisions", collisions, _core.Collisions),
            escape=None if escape is None else real(name, "escape", escape),
            external=[potential.native() for potential in potentials],
            relativity=None if relativity is None else real(name, "relativity", relativity),
        )
        self._state = _core.Simulation(
            call, call.view("velocities", velocities), call.view("masses", masses), options
        )
        self._options: dict[str, Any] = {
            "softening": _on_host(softening),
            "G": float(G),
            "integrator": integrator,
            "method": method,
            "theta": float(theta),
            "damping": float(damping),
            "exact": bool(exact),
            "step_factor": float(step_factor),
        }
        added = {
            "collisions": None if radii is None else collisions or "merge",
            "escape": escape and float(escape),
            "external": as_text(potentials),
            "relativity": relativity and float(relativity),
        }
        self._options |= {option: value for option, value in added.items() if value}
        self._systems: Axes = ("system",) if np.ndim(positions) == 3 else ()
        self._events_seen = 0
        # Results take this array's library and device. None means NumPy.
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

        With `dt`, the last step is shortened to end at `until`. Without, the integrator chooses its steps.
        With chosen steps, and under Wisdom-Holman, stopping at `until` does not alter the later trajectory.
        A system that has ended stays as it is: see `status`.
        """
        leg = _core.Leg(
            steps=None if steps is None else integer("run", "steps", steps),
            dt=None if dt is None else real("run", "dt", dt),
            until=None if until is None else real("run", "until", until),
        )
        with self._lock:
            if self._options["integrator"] == "wisdom-holman" and leg.dt and leg.dt != self._state.clock().dt:
                self._warn_of_a_long_step(leg.dt)
            self._state.run(self._call("run"), leg)
            if not self._systems:
                self._warn_of_unexpected_events()

    def _warn_of_a_long_step(self, dt: float) -> None:
        state = self._state
        positions, velocities, masses = self._exported(state.positions, state.velocities, state.masses)
        is_perturbed = masses.shape[-1] > 2 and np.count_nonzero(masses, axis=-1).max(initial=0) > 1
        if not is_perturbed and not {"external", "relativity"} & self._options.keys():
            return  # Kepler orbits are exact at any step.
        period = shortest_period(positions, velocities, masses, self._options["G"])
        if period / 2 < abs(dt) < np.inf:
            warnings.warn(
                f"run: dt is {dt:g}, but the shortest orbit takes {period:.3g}, so wisdom-holman cannot "
                f"follow the forces on it; give about {period / 20:.2g}",
                RuntimeWarning,
                stacklevel=3,
            )

    def _events_from(self, first: int) -> list[Event]:
        found = self._state.events(self._call("events", on_host=True), first)
        return [Event(each[0].name, *each[1:]) for each in found]

    def _warn_of_unexpected_events(self) -> None:
        events = self._events_from(self._events_seen)
        self._events_seen += len(events)
        expected = "collision" if "collisions" in self._options else ""
        if unexpected := [
            event for event in events if event.kind in _EVENT_WARNINGS and event.kind != expected
        ]:
            last = unexpected[-1]
            onto = f"body {last.other}" if last.other >= 0 else "the centre of a potential"
            what = _EVENT_WARNINGS[last.kind].format(other=last.other, onto=onto)
            outcome = "tracers were removed" if self.status == "running" else "the system has ended"
            warnings.warn(
                f"run: {outcome}, see events. At time {last.time:g} body {last.body} {what}",
                RuntimeWarning,
                stacklevel=3,
            )

    def _set(self, argument: str, given: Array) -> None:
        name = "Simulation"
        signature = Signature({argument: _axes_of(argument, given)}, [])
        given = unfollowed(name, {argument: given}, signature)[0][argument]
        call = Call(name, argument, given, self._device, self._threads)
        with self._lock:
            self._state.set(call, _core.Changes(**{argument: call.view(argument, given)}))

    @property
    def positions(self) -> Array:
        """A copy, as are `velocities` and `masses`. Setting any of them starts the integrator afresh."""
        return self._label(
            self._state.positions(self._call("Simulation")), (*self._systems, "body", "component")
        )

    @positions.setter
    def positions(self, given: Array) -> None:
        self._set("positions", given)

    @property
    def velocities(self) -> Array:
        return self._label(
            self._state.velocities(self._call("Simulation")), (*self._systems, "body", "component")
        )

    @velocities.setter
    def velocities(self, given: Array) -> None:
        self._set("velocities", given)

    @property
    def masses(self) -> Array:
        return self._label(self._state.masses(self._call("Simulation")), (*self._systems, "body"))

    @masses.setter
    def masses(self, given: Array) -> None:
        self._set("masses", given)

    @property
    def radii(self) -> Array:
        return self._label(self._state.radii(self._call("Simulation")), (*self._systems, "body"))

    def move_to_centre_of_mass(self) -> None:
        """Puts each system's centre of mass at rest at the origin."""
        with self._lock:
            self._state.move_to_centre_of_mass(self._call("move_to_centre_of_mass"))

    def _per_system(self, found: list[Any]) -> Any:
        """An array of values for an ensemble, or the one value of a single system."""
        return np.array(found) if self._systems else found[0]

    @property
    def time(self) -> float:
        """The current time. In an ensemble, that of the running system which is furthest behind."""
        return self._state.clock().time

    @property
    def times(self) -> Any:
        """The time of each system. One that has ended keeps the time at which it ended."""
        return self._per_system(self._state.times(self._call("times")))

    @property
    def status(self) -> Any:
        """For each system, "running", or why it has ended: "collision", "encounter" or "failure"."""
        return self._per_system([status.name for status in self._state.statuses(self._call("status"))])

    @property
    def events(self) -> list[Event]:
        """By system, and then in the order that they happened."""
        return self._events_from(0)

    @property
    def steps(self) -> int:
        """The steps taken so far. With individual time steps, each block step counts as one."""
        return self._state.clock().steps

    @property
    def integrator(self) -> str:
        """The integrator of the last run or, before any run, the one that was asked for."""
        used = self._state.clock().integrator
        return str(self._options["integrator"]) if used is _core.Integrator.auto else used.name

    def energy(self) -> Any:
        """Kinetic plus potential for each system, in float64, with the softening and the added forces."""
        return self._per_system(self._state.energies(self._call("energy")))

    def momentum(self) -> NDArray[np.float64]:
        return np.asarray(self._per_system(self._state.momenta(self._call("momentum"))))

    def angular_momentum(self) -> NDArray[np.float64]:
        """About the origin."""
        return np.asarray(self._per_system(self._state.angular_momenta(self._call("angular_momentum"))))

    def _exported(self, *exports: Any) -> list[NDArray[Any]]:
        with self._lock:
            return [export(self._call("Simulation", on_host=True)) for export in exports]

    def elements(self, *, jacobi: bool = False) -> Elements:
        """The orbital elements of each body round the first or, with `jacobi`, round all before it."""
        state = self._state
        positions, velocities, masses = self._exported(state.positions, state.velocities, state.masses)
        call = Call("elements", "positions", positions, "cpu", self._threads)
        views = call.view("velocities", velocities), call.view("masses", masses)
        return Elements(
            *np.moveaxis(_core.to_elements(call, *views, self._options["G"], bool(jacobi)), -1, 0)
        )

    def structure(self, fractions: ArrayLike = FRACTIONS) -> Structure:
        """A cluster's density centre, core radius and binaries, and the radii that hold parts of its mass.

        >>> found = tk.Simulation(*tk.plummer_sphere(4000)).structure([0.5])
        >>> found.lagrangian_radii.round(1)
        array([0.8])
        """
        name = "structure"
        wanted = np.ravel(readable(name, "fractions", fractions))
        if wanted.dtype.kind not in "iuf":
            raise TypeError(f"{name}: fractions is {fractions!r}; give numbers above 0 and at most 1")
        centre, core, radii, binaries = self._state.structure(
            self._call(name, on_host=True), wanted.astype(float).tolist()
        )
        return Structure(np.array(centre), core, np.array(radii), [Binary(*each) for each in binaries])

    def megno(self) -> Any:
        """For each system, the mean exponential growth factor of nearby orbits. It tends to 2 if regular.

        It repeats the steps since the integrator last started afresh, this time with the
        variational equations. It is NaN for a system that has had an event since then.
        """
        return self._per_system(self._state.megno(self._call("megno")))

    def sample(self, times: ArrayLike, dt: float | None = None) -> Array:
        """Positions and velocities at each time, as T x N x 6 or T x S x N x 6.

        It runs a copy, so the simulation stays where it is. `dt` is by default that of the last run.
        """
        call, wanted = self._call("sample"), np.asarray(readable("sample", "times", times), float)
        return self._state.sample(
            call, call.view("times", wanted), None if dt is None else real("sample", "dt", dt)
        )

    def snapshot(self) -> Snapshot:
        """The whole state, in NumPy's arrays."""
        from .files.snapshots import Labels, Snapshot

        state = self._state
        with self._lock:
            positions, velocities, masses, history, systems = self._exported(
                state.positions, state.velocities, state.masses, state.history, state.systems
            )
            options = dict(self._options)
            if "collisions" in options:
                options["radii"] = self._exported(state.radii)[0]
            now = state.clock()
            clock = {field: getattr(now, field) for field in _CLOCK} | {"integrator": now.integrator.name}
            return Snapshot(
                positions,
                velocities,
                masses,
                self.time,
                options,
                clock,
                history,
                self._labels or Labels(),
                systems if systems.shape[1] else None,
                self.events,
            )

    @classmethod
    def from_snapshot(cls, snapshot: Snapshot, **where: Any) -> Simulation:
        """`where` may hold `comm`, `device` and `threads`."""
        options = {"time": snapshot.time, **snapshot.options, **where}
        systems = None if snapshot.clock is None else snapshot.systems
        # Removed bodies are NaN, which the constructor refuses. resume_systems overwrites these zeros.
        positions, velocities = (
            each if systems is None else np.zeros_like(each)
            for each in (snapshot.positions, snapshot.velocities)
        )
        simulation = cls(positions, velocities, snapshot.masses, **options)
        simulation._labels = replace(snapshot.labels, run="")
        call = simulation._call("load")
        if systems is not None:
            events = [
                (choice("load", "an event", kind, _core.EventKind), *rest) for kind, *rest in snapshot.events
            ]
            simulation._state.resume_systems(call, call.view("systems", systems), events)
            simulation._events_seen = len(events)
        elif snapshot.clock is not None:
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

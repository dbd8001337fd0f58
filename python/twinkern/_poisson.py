"""The Poisson problem. docs/poisson.md has the discretisation and the stopping rule."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from . import _core
from ._arrays import Array, is_array, library_of
from ._call import Call
from ._devices import Device

Grid: TypeAlias = Literal["node", "cell"]
Method: TypeAlias = Literal["multigrid", "jacobi"]


@dataclass(frozen=True)
class Dirichlet:
    """A face held at a potential: a number, or an array over the face."""

    value: Array = 0.0


@dataclass(frozen=True)
class Neumann:
    """A face with a given outward derivative of the potential: a number, or an array over the face."""

    value: Array = 0.0


def _face(call: Call, condition: Any) -> tuple[int, Array]:
    """Its kind, in the order of twinkern::Boundary::Kind, and its values."""
    if isinstance(condition, Dirichlet | Neumann):
        return int(isinstance(condition, Neumann)), condition.value
    if isinstance(condition, str):
        return 2 + call.choice("boundary", condition, ("periodic",)), 0.0
    if is_array(condition):
        raise TypeError(f"{call.name}: boundary holds a bare array; wrap it in tk.Dirichlet or tk.Neumann")
    return 0, condition


class _Box(NamedTuple):
    """All that the field, the energy and a charge need beside the potential."""

    spacing: list[float]
    faces: list[tuple[int, Array]]
    grid: int
    permittivity: Array

    @staticmethod
    def of(call: Call, rank: int, spacing: Any, boundary: Any, grid: Grid, permittivity: Array) -> _Box:
        call.plain("spacing", spacing)
        faces = [call.plain("boundary", boundary)]
        if isinstance(boundary, list | tuple):
            pairs = [axis if isinstance(axis, list | tuple) else (axis, axis) for axis in boundary]
            if len(pairs) != rank or any(len(pair) != 2 for pair in pairs):
                raise ValueError(
                    f"{call.name}: boundary must give each of {rank} axes one condition or a (low, high) pair"
                )
            faces = [face for pair in pairs for face in pair]
        return _Box(
            [call.real("spacing", step) for step in (spacing if is_array(spacing) else [spacing])],
            [_face(call, face) for face in faces],
            call.choice("grid", grid, ("node", "cell")),
            1.0 if permittivity is None else permittivity,
        )

    def described(self, call: Call) -> _core.Box:
        faces = [(kind, call.values("boundary", given)) for kind, given in self.faces]
        return self.spacing, faces, self.grid, call.values("permittivity", self.permittivity)

    def copied(self) -> _Box:
        """So that the caller may go on to change the arrays."""

        def copy(given: Array) -> Array:
            return library_of(given).copy(given) if is_array(given) else float(given)

        faces = [(kind, copy(given)) for kind, given in self.faces]
        return self._replace(faces=faces, permittivity=copy(self.permittivity))


@dataclass(frozen=True)
class PoissonResult:
    """A potential, how it was reached, and what follows from it. In 2D, energy and charge are per length."""

    potential: Array
    converged: bool
    iterations: int
    residual: float
    """Relative to that of a zero guess."""
    at_rounding_floor: bool
    """Converged although the residual is above `tol`, because corrections no longer change the answer."""
    imbalance: float
    """What was removed from `f` to balance the flux, as a fraction of the total absolute source and flux."""
    _box: _Box = dataclasses.field(repr=False)

    def field(self, *, out: Array | None = None, device: Device = None, threads: int | None = None) -> Array:
        """-grad u at each point, with a component for each axis on a last axis."""
        call = Call("field", self.potential, device, threads)
        potential = call.view("potential", self.potential)
        _core.electric_field(potential, call.target(out), self._box.described(call), call.context)
        return call.result(out)

    def energy(self, *, device: Device = None, threads: int | None = None) -> float:
        """Half the integral of permittivity |grad u|^2."""
        call = Call("energy", self.potential, device, threads)
        potential = call.view("potential", self.potential)
        return _core.field_energy(potential, self._box.described(call), call.context)

    def charge(self, region: Array, *, device: Device = None, threads: int | None = None) -> float:
        """The charge on the points where `region` is true, such as those of an electrode.

        >>> fixed = np.full((11, 5), np.nan)
        >>> fixed[0], fixed[10] = 0, 1
        >>> plates = tk.poisson(np.zeros((11, 5)), boundary=tk.Neumann(), fixed=fixed)
        >>> print(f"{plates.charge(fixed == 1):.6f}")  # The width over the gap.
        0.400000
        """
        call = Call("charge", self.potential, device, threads)
        views = call.view("potential", self.potential), call.view("region", region)
        return _core.enclosed_charge(*views, self._box.described(call), call.context)


class NotConvergedError(RuntimeError):
    """The tolerance was not reached. `result` holds the last iterate."""

    def __init__(self, message: str, result: PoissonResult | None = None) -> None:
        super().__init__(message)
        self.result = result


def _strategy(call: Call, method: Method, tol: float, limit: int | None, remove_mean: bool) -> _core.Strategy:
    return (
        call.choice("method", method, ("multigrid", "jacobi")),
        call.real("tol", tol),
        None if limit is None else call.integer("max_iterations", limit),
        bool(remove_mean),
    )


def _result(potential: Array, outcome: _core.Outcome, box: _Box) -> PoissonResult:
    result = PoissonResult(potential, *outcome[:-1], box)
    if failure := outcome[-1]:
        raise NotConvergedError(failure, result)
    return result


def poisson(
    f: Array,
    spacing: float | Sequence[float] = 1.0,
    *,
    boundary: Any = 0.0,
    grid: Grid = "node",
    permittivity: Array | None = None,
    fixed: Array | None = None,
    method: Method = "multigrid",
    tol: float = 1e-10,
    max_iterations: int | None = None,
    initial: Array | None = None,
    remove_mean: bool = False,
    out: Array | None = None,
    device: Device = None,
    threads: int | None = None,
) -> PoissonResult:
    """Solves -div(permittivity grad u) = f in a 2D or 3D box.

    A grid of nodes includes the walls; those of a grid of cells lie half a spacing outside it. `boundary` is
    a number, "periodic", a `Dirichlet` or a `Neumann`, or a list with one of those or a (low, high) pair for
    each axis. `fixed` holds the potentials of electrodes, and NaN at free points. Where no potential is
    prescribed the solution has a mean of zero, and `f` must balance the flux to 1% unless `remove_mean`.

    Iteration stops once the residual is `tol` times that of a zero guess. If it cannot get there it raises
    `NotConvergedError`, unless `max_iterations` is given; with `tol=0` exactly that many are run.

    >>> f = np.zeros((66, 66))
    >>> f[33, 33] = 10 * 65**2
    >>> print(f"{tk.poisson(f, 1 / 65).potential[33, 33]:.6f}")
    8.233773
    """
    call = Call("poisson", f, device, threads)
    source = call.view("f", f)
    box = _Box.of(call, len(source[2]), spacing, boundary, grid, permittivity)
    outcome = _core.poisson(
        source,
        call.target(out),
        box.described(call),
        call.optional_view("fixed", fixed),
        _strategy(call, method, tol, max_iterations, remove_mean),
        call.optional_view("initial", initial),
        call.context,
    )
    return _result(call.result(out), outcome, box.copied())


class PoissonSolver:
    """Keeps the set-up of one problem for many sources, and gives each the bits that `poisson` does.

    The arguments are those of `poisson`. `device` and `threads` are also the defaults of `solve`.

    >>> solver = tk.PoissonSolver((32, 32), boundary="periodic", remove_mean=True)
    >>> [solver.solve(np.eye(32) * strength).converged for strength in (1, 2)]
    [True, True]
    """

    def __init__(
        self,
        shape: Sequence[int],
        spacing: float | Sequence[float] = 1.0,
        *,
        boundary: Any = 0.0,
        grid: Grid = "node",
        permittivity: Array | None = None,
        fixed: Array | None = None,
        method: Method = "multigrid",
        tol: float = 1e-10,
        max_iterations: int | None = None,
        remove_mean: bool = False,
        device: Device = None,
        threads: int | None = None,
    ) -> None:
        like = max((permittivity, fixed), key=lambda array: library_of(array).gpu(array) is not None)
        call = Call("PoissonSolver", like, device, threads)
        extents = [call.integer("shape", extent) for extent in np.ravel(call.plain("shape", shape)).tolist()]
        box = _Box.of(call, len(extents), spacing, boundary, grid, permittivity)
        self._solver = _core.PoissonSolver(
            extents,
            box.described(call),
            call.optional_view("fixed", fixed),
            _strategy(call, method, tol, max_iterations, remove_mean),
            call.context,
        )
        self._box, self._device, self._threads = box.copied(), device, threads

    def solve(
        self,
        f: Array,
        *,
        initial: Array | None = None,
        out: Array | None = None,
        device: Device = None,
        threads: int | None = None,
    ) -> PoissonResult:
        """In a time-stepping loop, the last potential as `initial` saves iterations."""
        call = Call("solve", f, device or self._device, threads or self._threads)
        outcome = self._solver.solve(
            call.view("f", f), call.target(out), call.optional_view("initial", initial), call.context
        )
        return _result(call.result(out), outcome, self._box)

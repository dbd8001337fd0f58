"""The Poisson problem. docs/poisson.md has the discretisation and the stopping rule."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from . import _core
from ._arrays import Array
from ._call import Call
from ._devices import Device


@dataclass(frozen=True)
class Dirichlet:
    """A wall held at a potential: a number, or an array along the wall."""

    value: Array = 0.0


@dataclass(frozen=True)
class PoissonResult:
    potential: Array
    converged: bool
    iterations: int
    residual: float
    """Relative to that of a zero guess."""


class NotConvergedError(RuntimeError):
    """The tolerance was not reached. `result` holds the last iterate."""

    def __init__(self, message: str, result: PoissonResult | None = None) -> None:
        super().__init__(message)
        self.result = result


def _walls(call: Call, boundary: Any) -> list[tuple[float, _core.View | None]]:
    walls = [boundary]
    if isinstance(boundary, list | tuple):
        pairs = [axis if isinstance(axis, list | tuple) else (axis, axis) for axis in boundary]
        if len(pairs) != 2 or any(len(pair) != 2 for pair in pairs):
            raise ValueError("poisson: boundary must give each of 2 axes one condition or a (low, high) pair")
        walls = [wall for pair in pairs for wall in pair]
    return [
        (0.0, call.view("boundary", wall.value))
        if isinstance(wall, Dirichlet) and np.ndim(wall.value) > 0
        else (call.real("boundary", wall.value if isinstance(wall, Dirichlet) else wall), None)
        for wall in walls
    ]


def poisson(
    f: Array,
    spacing: float | Sequence[float] = 1.0,
    *,
    boundary: Any = 0.0,
    method: Literal["jacobi"] = "jacobi",
    tol: float = 1e-10,
    max_iterations: int | None = None,
    initial: Array | None = None,
    device: Device = None,
    threads: int | None = None,
) -> PoissonResult:
    """Solves -div grad u = f on a 2D grid of nodes that includes its walls.

    `boundary` is a number or a `Dirichlet`, or a list with one of those or a (low, high) pair for each axis.
    Iteration stops once the residual is `tol` times that of a zero guess. If it cannot get there it raises
    `NotConvergedError`, unless `max_iterations` is given; with `tol=0` exactly that many sweeps are run.

    >>> f = np.zeros((66, 66))
    >>> f[33, 33] = 10 * 65**2
    >>> print(f"{tk.poisson(f, 1 / 65).potential[33, 33]:.6f}")
    8.233773
    """
    call = Call("poisson", f, device, threads)
    call.choice("method", method, ("jacobi",))
    converged, iterations, residual, failure = _core.poisson(
        call.view("f", f),
        call.target(),
        [call.real("spacing", step) for step in np.ravel(spacing).tolist()],
        _walls(call, boundary),
        call.real("tol", tol),
        None if max_iterations is None else call.integer("max_iterations", max_iterations),
        call.optional_view("initial", initial),
        call.context,
    )
    result = PoissonResult(call.result(), converged, iterations, residual)
    if failure:
        raise NotConvergedError(failure, result)
    return result

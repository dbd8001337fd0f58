"""Orbital elements, and what happens to bodies in a run. See docs/planets.md."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _core
from ._arguments import readable, real
from ._call import Call
from ._gravity import Model


class Elements(NamedTuple):
    """Orbital elements of every body but the first, as N - 1 or S x (N - 1) arrays, in radians."""

    a: NDArray[np.float64]
    """The semi-major axis, which is negative for a hyperbola."""
    e: NDArray[np.float64]
    inc: NDArray[np.float64]
    Omega: NDArray[np.float64]
    """The longitude of the ascending node."""
    omega: NDArray[np.float64]
    """The argument of pericentre."""
    M: NDArray[np.float64]
    """The mean anomaly."""


class Event(NamedTuple):
    kind: str
    """One of "collision", "merger", "escape", "encounter" and "failure"."""
    time: float
    system: int
    body: int
    other: int
    """The body that it met, or -1."""
    energy_lost: float


def shortest_period(
    positions: NDArray[Any], velocities: NDArray[Any], masses: NDArray[Any], G: float
) -> float:
    """The shortest period of any bound orbit round its system's heaviest body, or infinity."""
    if not masses.size:
        return np.inf
    heaviest = masses.argmax(axis=-1, keepdims=True)
    mu = G * (masses + np.take_along_axis(masses, heaviest, -1))
    x, v = (each - np.take_along_axis(each, heaviest[..., None], -2) for each in (positions, velocities))
    with np.errstate(all="ignore"):
        periods = 2 * np.pi * mu / (2 * mu / np.linalg.norm(x, axis=-1) - (v * v).sum(axis=-1)) ** 1.5
    return float(periods.min(initial=np.inf, where=periods > 0))


def from_elements(
    masses: ArrayLike,
    a: ArrayLike,
    e: ArrayLike = 0,
    inc: ArrayLike = 0,
    Omega: ArrayLike = 0,
    omega: ArrayLike = 0,
    M: ArrayLike = 0,
    *,
    G: float = 1,
    jacobi: bool = False,
) -> Model:
    """Positions, velocities and masses, with the centre of mass at rest at the origin.

    `masses` starts with the central body's, and the elements are those of the others. All are broadcast, and
    a first axis of S makes an ensemble. With `jacobi` each orbit is round all the bodies before it.

    >>> tk.from_elements([1, 0], a=2, e=0.5).positions.round(12) + 0
    array([[0., 0., 0.],
           [1., 0., 0.]])
    """
    name = "from_elements"
    given = dict(zip(("masses", *Elements._fields), (masses, a, e, inc, Omega, omega, M), strict=True))
    weights, *each = (np.asarray(readable(name, *pair), float) for pair in given.items())
    if not weights.ndim or not weights.shape[-1]:
        raise ValueError(f"{name}: masses is {masses!r}; give the central mass and then one for each orbit")
    orbits = weights[..., 1:].shape
    try:
        shape = np.broadcast_shapes(orbits, *(values.shape for values in each))
    except ValueError:
        shapes = ", ".join(
            f"{key} {values.shape}" for key, values in zip(Elements._fields, each, strict=True)
        )
        raise ValueError(
            f"{name}: masses has the shape {weights.shape}, so the elements must broadcast with {orbits}; "
            f"they are {shapes}"
        ) from None
    table = np.stack([np.broadcast_to(values, shape) for values in each], axis=-1)
    if weights.ndim == 2:
        weights = np.broadcast_to(weights, (shape[0], weights.shape[1]))
    call = Call(name, "elements", table, "cpu", None)
    return Model(*_core.from_elements(call, call.view("masses", weights), real(name, "G", G), bool(jacobi)))

"""Gravity between bodies, and initial conditions. docs/nbody.md has the methods and their error bounds."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._arrays import Array
from ._call import Call
from ._devices import Device

Method: TypeAlias = Literal["direct", "tree"]


def _ranks(comm: Any) -> tuple[int, int, Callable[[int, int], None]]:
    def add_up(address: int, length: int) -> None:
        from mpi4py import MPI

        comm.Allreduce(MPI.IN_PLACE, np.ctypeslib.as_array((ctypes.c_uint64 * length).from_address(address)))

    return (0, 1, add_up) if comm is None else (comm.rank, comm.size, add_up)


def describe_law(
    call: Call, softening: Array, G: float, method: Method, theta: float, exact: bool, comm: Any
) -> _core.Law:
    """It must outlive whatever it is passed to."""
    return (
        call.values("softening", softening),
        call.real("G", G),
        call.choice("method", method, ("direct", "tree")),
        call.real("theta", theta),
        bool(exact),
        _ranks(comm),
    )


def gravity(
    positions: Array,
    masses: Array,
    *,
    softening: Array = 0,
    G: float = 1,
    potential: bool = False,
    targets: Array | None = None,
    method: Method = "direct",
    theta: float = _core.default_opening_angle,
    exact: bool = True,
    comm: Any = None,
    out: Array | None = None,
    device: Device = None,
    threads: int | None = None,
) -> Array:
    """The acceleration of each body, or at each of `targets`; with `potential`, that and the potentials.

    `positions` is N x 3, and its type sets the precision: float32 if it is that, else float64. `softening` is
    a Plummer length, or one for each body. `theta` is the opening angle of the tree. `exact=False` lets
    direct summation use the GPU's rsqrt, whose bits a CPU cannot repeat. `comm` is an mpi4py communicator,
    whose ranks all make this call and share direct summation.

    >>> tk.gravity([[0, 0, 0], [2, 0, 0]], [1, 8]).round(12)
    array([[ 2.  ,  0.  ,  0.  ],
           [-0.25,  0.  ,  0.  ]])
    """
    call = Call("gravity", positions, device, threads)
    _core.gravity(
        call.view("positions", positions),
        call.view("masses", masses),
        call.optional_view("targets", targets),
        call.target(out),
        call.target() if potential else None,
        describe_law(call, softening, G, method, theta, exact, comm),
        call.context,
    )
    return (call.result(out), call.result()) if potential else call.result(out)


class Model(NamedTuple):
    """Bodies for G = 1, with a total mass of 1, at rest about the origin."""

    positions: NDArray[np.float64]
    velocities: NDArray[np.float64]
    masses: NDArray[np.float64]


def _model(name: str, count: int, seed: int) -> Model:
    call = Call(name, None, None, None)
    if min(call.integer("count", count), call.integer("seed", seed)) < 0:
        raise ValueError(f"{name}: count is {count} and seed is {seed}; both must be 0 or more")
    model = Model(np.empty((count, 3)), np.empty((count, 3)), np.empty(count))
    getattr(_core, name)(int(count), int(seed), *(call.view("out", array) for array in model))
    return model


def plummer_sphere(count: int, seed: int = 0) -> Model:
    """A star cluster in equilibrium, with an energy of about -1/4. A seed gives the same bits everywhere.

    >>> round(4 * tk.Simulation(*tk.plummer_sphere(4000)).energy())
    -1
    """
    return _model("plummer_sphere", count, seed)


def colliding_discs(count: int, seed: int = 0) -> Model:
    """Two discs round heavy cores, which pass at about time 9. They need softening=0.05 and dt=0.01.

    >>> tk.colliding_discs(1000).positions.shape
    (1000, 3)
    """
    return _model("colliding_discs", count, seed)

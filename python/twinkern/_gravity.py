"""Gravity between bodies, and initial conditions. docs/nbody.md has the methods and their error bounds."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._arguments import choice, integer, real
from ._arrays import Array
from ._call import Call, values
from ._devices import Device
from ._operations import Operation, Options, Signature, apply, is_direct, register

Method: TypeAlias = Literal["direct", "tree"]


def ranks_of(comm: Any) -> _core.Ranks | None:
    """The Ranks of an mpi4py communicator. Keep them alive as long as the options that hold them."""
    if comm is None:
        return None

    def add_up(address: int, length: int) -> None:
        from mpi4py import MPI

        comm.Allreduce(MPI.IN_PLACE, np.ctypeslib.as_array((ctypes.c_uint64 * length).from_address(address)))

    return _core.Ranks(comm.rank, comm.size, add_up)


def force_options(
    call: Call, softening: Array, G: float, method: Method, theta: float, exact: bool
) -> Options:
    """What `gravity` and `Simulation` share."""
    return {
        "softening": values(call, "softening", softening),
        "G": real(call.name, "G", G),
        "method": choice(call.name, "method", method, _core.GravityMethod),
        "theta": real(call.name, "theta", theta),
        "exact": bool(exact),
    }


def _gravity(
    potential: bool,
    positions: Array,
    masses: Array,
    softening: Array,
    targets: Array | None,
    G: float,
    method: Method,
    theta: float,
    exact: bool,
    out: Array | None,
    device: Device,
    threads: int | None,
    comm: Any = None,
) -> Array:
    call = Call("gravity", "positions", positions, device, threads)
    forces = force_options(call, softening, G, method, theta, exact)
    return _core.gravity(call, masses, targets, ranks_of(comm), potential, out, *forces.values())


# The masses come first so that, for xarray, their dimension tells the bodies from the components.
BODY_AXES = {"masses": ("body",), "positions": ("body", "component"), "softening": ("body",)}


def _signature(potential: bool, ranks: Mapping[str, int], options: Options) -> Signature:
    place = "target" if "targets" in ranks else "body"
    return Signature(
        {**BODY_AXES, "targets": ("target", "component")}, [(place, "component"), (place,)][: 1 + potential]
    )


def _register(name: str, potential: bool) -> Operation:
    return register(
        Operation(
            name,
            "gravity",
            partial(_gravity, potential),
            partial(_signature, potential),
            {"G": float, "method": str, "theta": float, "exact": bool},
            ("positions", "masses", "softening"),
            ("targets",),
            array_results=1 + potential,
        )
    )


_GRAVITY, _GRAVITY_AND_POTENTIAL = _register("gravity", False), _register("gravity_and_potential", True)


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
    whose ranks all make this call and share the work.

    >>> tk.gravity([[0, 0, 0], [2, 0, 0]], [1, 8]).round(12)
    array([[ 2.  ,  0.  ,  0.  ],
           [-0.25,  0.  ,  0.  ]])
    """
    if is_direct(positions, masses, softening, targets, out):
        return _gravity(
            potential,
            positions,
            masses,
            softening,
            targets,
            G,
            method,
            theta,
            exact,
            out,
            device,
            threads,
            comm,
        )
    arrays = {"positions": positions, "masses": masses, "softening": softening, "targets": targets}
    options: dict[str, Any] = {
        "G": G,
        "method": method,
        "theta": theta,
        "exact": exact,
        "device": device,
        "threads": threads,
    }
    if comm is not None:
        options["comm"] = comm
    return apply(_GRAVITY_AND_POTENTIAL if potential else _GRAVITY, arrays, options, out)


class Model(NamedTuple):
    """Bodies at rest about the origin. The named models are for G = 1, with a total mass of 1."""

    positions: NDArray[np.float64]
    velocities: NDArray[np.float64]
    masses: NDArray[np.float64]


def _model(name: str, count: int, seed: int) -> Model:
    count, seed = integer(name, "count", count), integer(name, "seed", seed)
    if min(count, seed) < 0:
        raise ValueError(f"{name}: count is {count} and seed is {seed}; both must be 0 or more")
    return Model(*getattr(_core, name)(count, seed))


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

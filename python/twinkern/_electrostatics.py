"""Conductors and dielectrics that are given as shapes. See docs/electrostatics.md.

Places and lists over the axes are in the order x, y, z. Arrays are indexed [y, x] or [z, y, x].
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._arguments import choice, integer, integers, readable, real
from ._arrays import Array
from ._call import Call
from ._devices import Device
from ._poisson import NotConvergedError
from ._poisson_problem import Dirichlet, Grid, Method, Neumann

_NAME = "electrostatics"
Point: TypeAlias = Sequence[float]


@dataclass(frozen=True)
class Region:
    """A shape or, with `outside=True`, all but that."""

    _: KW_ONLY
    outside: bool = False


@dataclass(frozen=True)
class Box(Region):
    """Between two opposite corners; a rectangle in 2D. With no thickness it is a plate."""

    start: Point
    end: Point


@dataclass(frozen=True)
class Ball(Region):
    """A disc in 2D, a sphere in 3D."""

    centre: Point
    radius: float


@dataclass(frozen=True)
class Cylinder(Region):
    """Between the centres of its two ends, in 3D."""

    start: Point
    end: Point
    radius: float


@dataclass(frozen=True)
class Polygon(Region):
    """In x and y, and in 3D extruded over the range `z`, or all z. Two vertices make a plate at any angle."""

    vertices: Sequence[Point]
    z: Point | None = None


@dataclass(frozen=True)
class Surface(Region):
    """The solid inside a closed surface, in 3D. `triangles` is N x 3 corners x 3 coordinates."""

    triangles: Array


@dataclass(frozen=True)
class Distance(Region):
    """Signed distances, negative inside, on an even grid over the box."""

    values: Array


@dataclass(frozen=True)
class Mask(Region):
    """Inside where it is neither zero nor NaN, on an even grid over the box."""

    values: Array


@dataclass(frozen=True)
class Electrode:
    """One region or several, at a `potential`, or else `floating` with a `charge`."""

    region: Region | Sequence[Region]
    potential: float | None = None
    _: KW_ONLY
    floating: bool = False
    charge: float = 0.0
    name: str | None = None

    @property
    def regions(self) -> Sequence[Region]:
        return self.region if isinstance(self.region, Sequence) else [self.region]


@dataclass(frozen=True)
class Dielectric:
    """A region with a relative permittivity."""

    region: Region
    permittivity: float


@dataclass(frozen=True)
class Charge:
    """A point charge: a line in 2D, and a ring if the problem is axisymmetric."""

    at: Point
    charge: float


@dataclass(frozen=True)
class ElectrostaticsResult:
    """In 2D, unless axisymmetric, charges, energies and capacitances are per unit length."""

    coordinates: tuple[NDArray[np.float64], ...]
    """Of the grid's points along x, y and z."""
    potential: NDArray[np.float64]
    field: NDArray[np.float64] | None
    """-grad u, with x, y and z on a last axis."""
    potentials: dict[str, float]
    """Of each electrode, by name."""
    charges: dict[str, float]
    wall_charges: dict[str, float]
    """Of each face that is at a potential, as "x_low"."""
    energy: float
    capacitance: float | None
    """Set if the conductors have just two potentials."""
    impedance: float | None
    """In ohms, if a 2D problem is a line's cross-section."""
    capacitance_matrix: NDArray[np.float64] | None
    """Maxwell's, in the electrodes' order."""
    peak_field: float
    """Infinite at a sharp edge or a point charge."""
    peak_at: tuple[float, ...]
    """Where the peak field is; empty if it is infinite."""
    error_estimate: float
    """Relative, of the capacitances, the impedance and the energy; of the potential if that is infinite."""
    peak_field_error: float | None
    notes: tuple[str, ...]
    """Why a figure is infinite or missing."""
    iterations: int
    residual: float
    imbalance: float


def _numbers(argument: str, given: Any, count: int | None = None) -> list[float]:
    if np.ndim(readable(_NAME, argument, given)) != 1 or count not in (None, len(given)):
        raise ValueError(
            f"{_NAME}: {argument} is {given!r}; it must be a list of {count or '2 or 3'} numbers"
        )
    return [real(_NAME, argument, each) for each in given]


def _region(call: Call, item: str, region: Region) -> _core.Region:
    def point(key: str) -> list[float]:
        return _numbers(f"{key} of {item}", getattr(region, key))

    shape: Any
    match region:
        case Box():
            shape = _core.Box(point("start"), point("end"))
        case Ball(radius=radius):
            shape = _core.Ball(point("centre"), real(_NAME, f"radius of {item}", radius))
        case Cylinder(radius=radius):
            shape = _core.Cylinder(point("start"), point("end"), real(_NAME, f"radius of {item}", radius))
        case Polygon(vertices=vertices, z=z):
            shape = _core.Polygon(
                [_numbers(f"a vertex of {item}", vertex, 2) for vertex in vertices],
                None if z is None else _numbers(f"z of {item}", z, 2),
            )
        case Surface(triangles=triangles):
            shape = _core.Surface(call.view(f"the triangles of {item}", triangles))
        case Distance(values=values):
            shape = _core.Distance(call.view(f"the distances of {item}", values))
        case Mask(values=values):
            shape = _core.Mask(call.view(f"the mask of {item}", values))
        case _:
            raise TypeError(
                f"{_NAME}: the region of {item} is {region!r}; use a shape such as tk.Box or tk.Ball"
            )
    return _core.Region(shape, bool(region.outside))


def _listed(argument: str, given: Any, kind: type) -> list[Any]:
    items = list(given) if np.iterable(given) else [given]
    for item in items:
        if not isinstance(item, kind):
            raise TypeError(f"{_NAME}: {argument} holds {item!r}; it must be a list of tk.{kind.__name__}")
    return items


def _electrodes(call: Call, given: Sequence[Electrode]) -> dict[str, _core.Electrode]:
    made = {}
    for number, electrode in enumerate(_listed("electrodes", given, Electrode), 1):
        name, potential = str(electrode.name or f"electrode {number}"), electrode.potential
        if name in made:
            raise ValueError(
                f"{_NAME}: two electrodes are named {name!r}; rename one, or give one both regions"
            )
        if bool(electrode.floating) == (potential is not None):
            raise ValueError(f"{_NAME}: {name} needs exactly one of a potential and floating=True")
        made[name] = _core.Electrode(
            regions=[_region(call, name, region) for region in electrode.regions],
            potential=None if potential is None else real(_NAME, f"potential of {name}", potential),
            charge=real(_NAME, f"charge of {name}", electrode.charge),
            name=name,
        )
    return made


def _face(condition: Any) -> _core.Face:
    kinds = _core.FaceKind
    if isinstance(condition, str):
        named = {"insulating": kinds.derivative, "periodic": kinds.periodic, "open": kinds.open}
        if condition not in named:
            raise ValueError(
                f"{_NAME}: boundary holds {condition!r}; use a potential or one of {list(named)}"
            )
        return _core.Face(named[condition], 0)
    value = condition.value if isinstance(condition, Dirichlet | Neumann) else condition
    kind = kinds.derivative if isinstance(condition, Neumann) else kinds.potential
    return _core.Face(kind, real(_NAME, "boundary", value))


def _faces(boundary: Any, rank: int) -> list[_core.Face]:
    if not isinstance(boundary, list | tuple):
        return [_face(boundary)]
    pairs = [each if isinstance(each, list | tuple) else (each, each) for each in boundary]
    if [len(pair) for pair in pairs] != [2] * rank:
        raise ValueError(
            f"{_NAME}: boundary is {boundary!r}; give a condition or a (low, high) pair for each axis"
        )
    return [_face(condition) for pair in pairs for condition in pair]


def _result(solved: _core.ElectrostaticsOutcome, names: list[str]) -> ElectrostaticsResult:
    faces = [axis + side for axis in "xyz" for side in ("_low", "_high")]
    matrix = np.array(solved.capacitance_matrix)
    return ElectrostaticsResult(
        coordinates=tuple(np.array(along) for along in solved.coordinates),
        potential=solved.potential(),
        field=solved.field(),
        potentials=dict(zip(names, solved.potentials, strict=True)),
        charges=dict(zip(names, solved.charges, strict=True)),
        wall_charges={
            face: q for face, q in zip(faces, solved.wall_charges, strict=False) if not np.isnan(q)
        },
        energy=solved.energy,
        capacitance=solved.capacitance,
        impedance=solved.impedance,
        capacitance_matrix=matrix.reshape(len(names), -1) if matrix.size else None,
        peak_field=solved.peak_field,
        peak_at=tuple(solved.peak_at),
        error_estimate=solved.error_estimate,
        peak_field_error=solved.peak_field_error,
        notes=tuple(solved.notes),
        iterations=solved.report.iterations,
        residual=solved.report.residual,
        imbalance=solved.report.imbalance,
    )


def electrostatics(
    size: Point,
    electrodes: Sequence[Electrode] = (),
    *,
    dielectrics: Sequence[Dielectric] = (),
    charges: Sequence[Charge] = (),
    origin: Point | None = None,
    boundary: Any = 0.0,
    permittivity: float = 1.0,
    epsilon0: float | None = None,
    coordinates: Literal["cartesian", "axisymmetric"] = "cartesian",
    accuracy: float | None = None,
    points: Sequence[int] | None = None,
    grid: Grid = "node",
    capacitance_matrix: bool | None = None,
    field: bool = True,
    method: Method = "auto",
    tol: float | None = None,
    max_iterations: int | None = None,
    remove_mean: bool = False,
    device: Device = None,
    threads: int | None = None,
) -> ElectrostaticsResult:
    """The potential, charges and capacitances of shapes in a box of this `size`, with their error.

    The grid is graded and refined until `accuracy`, 1e-3 by default, is reached, unless `points` gives an
    even one. `boundary` is a potential, "insulating", "periodic", "open" or `tk.Neumann(v)`, or a list with
    one of those or a (low, high) pair for x, y and z. Units are SI unless `epsilon0` is given. The results
    are NumPy's.

    >>> core = tk.Electrode(tk.Ball((0, 0), 0.45e-3), 1)
    >>> shield = tk.Electrode(tk.Ball((0, 0), 1.5e-3, outside=True), 0)
    >>> line = tk.electrostatics((4e-3, 4e-3), [core, shield], origin=(-2e-3, -2e-3), permittivity=2.25)
    >>> print(f"{line.impedance:.1f} ohms")
    48.1 ohms
    """
    call = Call(_NAME, None, None, device, threads)
    if coordinates not in ("cartesian", "axisymmetric"):
        raise ValueError(f"{_NAME}: coordinates is {coordinates!r}; use 'cartesian' or 'axisymmetric'")
    sizes, conductors = _numbers("size", size), _electrodes(call, electrodes)
    problem = _core.ElectrostaticsProblem(
        size=sizes,
        origin=None if origin is None else _numbers("origin", origin),
        axisymmetric=coordinates == "axisymmetric",
        faces=_faces(boundary, len(sizes)),
        permittivity=real(_NAME, "permittivity", permittivity),
        epsilon0=None if epsilon0 is None else real(_NAME, "epsilon0", epsilon0),
        electrodes=list(conductors.values()),
        dielectrics=[
            _core.Dielectric(
                _region(call, f"dielectric {number}", each.region),
                real(_NAME, f"permittivity of dielectric {number}", each.permittivity),
            )
            for number, each in enumerate(_listed("dielectrics", dielectrics, Dielectric), 1)
        ],
        charges=[
            _core.Charge(
                _numbers(f"at of charge {number}", each.at), real(_NAME, f"charge {number}", each.charge)
            )
            for number, each in enumerate(_listed("charges", charges, Charge), 1)
        ],
    )
    options = _core.ElectrostaticsOptions(
        accuracy=None if accuracy is None else real(_NAME, "accuracy", accuracy),
        points=None if points is None else integers(_NAME, "points", points),
        grid=choice(_NAME, "grid", grid, _core.PoissonGrid),
        capacitance_matrix=None if capacitance_matrix is None else bool(capacitance_matrix),
        field=bool(field),
        method=choice(_NAME, "method", method, _core.PoissonMethod),
        tol=None if tol is None else real(_NAME, "tol", tol),
        max_iterations=None if max_iterations is None else integer(_NAME, "max_iterations", max_iterations),
        remove_mean=bool(remove_mean),
    )
    solved = _core.electrostatics(call, problem, options)
    if isinstance(solved, str):
        raise NotConvergedError(solved)
    return _result(solved, list(conductors))

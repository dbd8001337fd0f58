"""The faces, grid and coefficients of a Poisson problem, as the arrays and options of an operation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal, NamedTuple, TypeAlias

from . import _core
from ._arguments import choice, integer, plain, real
from ._arrays import Array, copy_of, is_array
from ._call import Call, values
from ._operations import Arrays, Options

Grid: TypeAlias = Literal["node", "cell"]
Coordinates: TypeAlias = Literal["cartesian", "axisymmetric"]
Spacing: TypeAlias = float | Sequence[float | Sequence[float] | Array]
Method: TypeAlias = Literal["auto", "direct", "multigrid", "jacobi"]

DEFAULT_TOLERANCE = 1e-10
FACES = ("low_0", "high_0", "low_1", "high_1", "low_2", "high_2")
"""The argument names of the boundary values on each axis's two faces."""
LINKS = ("links_0", "links_1", "links_2")
"""The argument names of the permittivity on the links along each axis."""


@dataclass(frozen=True)
class Dirichlet:
    """A face held at a potential: a number, or an array over the face."""

    value: Array = 0.0


@dataclass(frozen=True)
class Neumann:
    """A face with a given outward derivative of the potential: a number, or an array over the face."""

    value: Array = 0.0


@dataclass(frozen=True)
class Robin:
    """A face on which a u + b du/dn = value, with n pointing outwards. `value` may be an array over it."""

    a: float
    b: float
    value: Array = 0.0


class Faces:
    """A permittivity on the faces between points, as an array for each axis.

    Entry i along an array's own axis joins points i and i + 1. So there is one fewer than points, or as many
    if the axis is periodic. Between walls a grid of cells may have one more, from the low wall on.
    """

    def __init__(self, *along_axes: Array) -> None:
        self.along_axes = along_axes


_NAMED_FACES = {"periodic": "periodic", "open": "open", "insulating": "neumann"}


def _face(name: str, condition: Any) -> tuple[str, Array, float, float]:
    """Its kind, its values, and the a and b of a Robin face."""
    if isinstance(condition, Robin):
        return (
            "robin",
            condition.value,
            real(name, "Robin's a", condition.a),
            real(name, "Robin's b", condition.b),
        )
    if isinstance(condition, Neumann):
        return "neumann", condition.value, 0.0, 1.0
    if isinstance(condition, str):
        if condition not in _NAMED_FACES:
            raise ValueError(
                f"{name}: boundary is {condition!r}; use 'periodic', 'insulating', 'open', a number, "
                "tk.Dirichlet, tk.Neumann or tk.Robin"
            )
        return _NAMED_FACES[condition], 0.0, 0.0, 1.0
    if isinstance(condition, Dirichlet):
        return "dirichlet", condition.value, 1.0, 0.0
    if isinstance(condition, type):
        raise TypeError(f"{name}: boundary holds the class {condition.__name__}; call it, as in tk.Neumann()")
    if is_array(plain(name, "boundary", condition)):
        raise TypeError(f"{name}: boundary holds a bare array; wrap it in tk.Dirichlet or tk.Neumann")
    return "dirichlet", condition, 1.0, 0.0


class Problem(NamedTuple):
    """All that the field, the energy and a charge need beside the potential."""

    arrays: Arrays
    """The coefficients, the electrodes and the faces' values, each a number or an array."""
    options: Options

    def copied(self) -> Problem:
        """So that the caller may go on to change the arrays."""
        return Problem(
            {name: None if given is None else copy_of(given) for name, given in self.arrays.items()},
            self.options,
        )


OPTIONAL_ARRAYS = (*FACES, *LINKS, "screening", "fixed")
PROBLEM_ARRAYS = ("permittivity", *OPTIONAL_ARRAYS)
# An operator takes only flat lists of numbers. So `kinds` has a word for each face and `robin` two numbers,
# and `spacing` has for each axis as many values as `graded` says, or one where that is 0.
PROBLEM_OPTIONS = {
    "spacing": list[float],
    "graded": list[int],
    "kinds": str,
    "robin": list[float],
    "grid": str,
    "coordinates": str,
}


def _spacing_options(name: str, spacing: Any) -> Options:
    axes = plain(name, "spacing", spacing) if is_array(spacing) else [spacing]
    steps = [
        each if isinstance(each, (list, tuple)) else each.tolist() if is_array(each) else None
        for each in axes
    ]
    if any(each is not None and not len(each) for each in steps):
        raise ValueError(f"{name}: spacing is empty along an axis; give a number, or one for each interval")
    flat = [step for axis, own in zip(axes, steps, strict=True) for step in ([axis] if own is None else own)]
    return {
        "spacing": tuple(real(name, "spacing", step) for step in flat),
        "graded": tuple(0 if own is None else len(own) for own in steps),
    }


def problem_of(
    name: str,
    rank: int,
    spacing: Any,
    boundary: Any,
    grid: Grid,
    coordinates: Coordinates,
    permittivity: Array,
    screening: Array,
    fixed: Array | None,
) -> Problem:
    # Any other rank is left for the C++ call to refuse.
    conditions = [boundary] * (2 * rank) if rank in (2, 3) else []
    if isinstance(boundary, (list, tuple)) and rank in (2, 3):
        pairs = [axis if isinstance(axis, (list, tuple)) else (axis, axis) for axis in boundary]
        if len(pairs) != rank or any(len(pair) != 2 for pair in pairs):
            raise ValueError(
                f"{name}: boundary must give each of {rank} axes one condition or a (low, high) pair"
            )
        conditions = [face for pair in pairs for face in pair]
    faces = [_face(name, condition) for condition in conditions]
    arrays = {face: faces[place][1] if place < len(faces) else None for place, face in enumerate(FACES)}
    links = permittivity.along_axes if isinstance(permittivity, Faces) else ()
    if isinstance(permittivity, Faces) and len(links) != rank:
        raise ValueError(f"{name}: tk.Faces has {len(links)} arrays; give one for each of {rank} axes")
    arrays |= {link: links[axis] if axis < len(links) else None for axis, link in enumerate(LINKS)}
    at_points = 1.0 if permittivity is None or links else permittivity
    return Problem(
        {"permittivity": at_points, **arrays, "screening": screening, "fixed": fixed},
        {
            **_spacing_options(name, spacing),
            "kinds": " ".join([face[0] for face in faces]),
            "robin": tuple(factor for face in faces for factor in face[2:]),
            "grid": grid,
            "coordinates": coordinates,
        },
    )


def grid_rank(options: Mapping[str, Any]) -> int:
    """How many trailing axes of `f` are the grid's; the others are a batch. 0 if `f` is not 2D or 3D."""
    return len(options["kinds"].split()) // 2


def core_options(call: Call, given: Mapping[str, Any]) -> _core.PoissonOptions:
    """From an operation's arrays and options. Solver options such as `tol` may be absent."""
    name, limit = call.name, given.get("max_iterations")
    faces = zip(given["kinds"].split(), FACES, given["robin"][::2], given["robin"][1::2], strict=False)
    steps = iter(given["spacing"])
    axes = [list(islice(steps, count or 1)) for count in given["graded"]]
    graded = [each if count else [] for each, count in zip(axes, given["graded"], strict=True)]
    even = [each[0] for each, own in zip(axes, graded, strict=True) if not own] or [1.0]
    return _core.PoissonOptions(
        spacing=[even[0] if own else each[0] for each, own in zip(axes, graded, strict=True)],
        graded=graded if any(graded) else [],
        boundary=[
            _core.Boundary(_core.BoundaryKind[kind], values(call, "boundary", given[face]), a, b)
            for kind, face, a, b in faces
        ],
        coordinates=choice(name, "coordinates", given["coordinates"], _core.Coordinates),
        screening=None if given["screening"] is None else values(call, "screening", given["screening"]),
        face_permittivity=[
            call.view("permittivity", given[link]) for link in LINKS if given[link] is not None
        ],
        grid=choice(name, "grid", given["grid"], _core.PoissonGrid),
        permittivity=values(call, "permittivity", given["permittivity"]),
        fixed=call.optional_view("fixed", given["fixed"]),
        method=choice(name, "method", given.get("method", "auto"), _core.PoissonMethod),
        tol=real(name, "tol", given.get("tol", DEFAULT_TOLERANCE)),
        max_iterations=None if limit is None else integer(name, "max_iterations", limit),
        initial=call.optional_view("initial", given.get("initial")),
        remove_mean=bool(given.get("remove_mean")),
        rank=grid_rank(given) or None,
    )

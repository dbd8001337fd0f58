"""Electrostatics problems in TOML, as docs/electrostatics.md describes them."""

from __future__ import annotations

import math
import tomllib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._electrostatics import (
    Ball,
    Box,
    Charge,
    Cylinder,
    Dielectric,
    Distance,
    Electrode,
    Mask,
    Polygon,
    Region,
    Surface,
)
from .._extras import need
from .._poisson_problem import Dirichlet, Neumann
from . import arrays
from .data import is_inside
from .requests import check_fits, reading
from .sections import Section
from .text import read_text

FORMAT = 1
_LEAST_BYTES_PER_POINT = 100
_SHAPES = {
    2: ("rectangle", "disc", "mask", "polygon", "distance"),
    3: ("box", "sphere", "mask", "cylinder", "polygon", "distance", "stl"),
}


@dataclass
class Problem:
    arguments: dict[str, Any]
    """For tk.electrostatics."""
    folder: Path
    array_files: list[Path] = field(default_factory=list)

    @property
    def rank(self) -> int:
        return len(self.arguments["size"])

    @property
    def axisymmetric(self) -> bool:
        return bool(self.arguments["coordinates"] == "axisymmetric")

    @property
    def si(self) -> bool:
        return "epsilon0" not in self.arguments


def _face(faces: Section, key: str) -> Dirichlet | Neumann | str:
    given = faces.get(key, 0)
    if isinstance(given, dict):
        condition = faces.table(key, ("potential", "derivative"))
        kind = condition.one_of(("potential", "derivative"))
        return (Dirichlet if kind == "potential" else Neumann)(condition.number(kind))
    if not isinstance(given, str):
        return Dirichlet(faces.number(key, 0))
    if given not in ("periodic", "insulating", "open"):
        raise faces.refusal(key, "a potential, 'periodic', 'insulating', 'open' or { derivative = ... }")
    return given


def _boundary(file: Section, rank: int) -> list[list[Dirichlet | Neumann | str]]:
    names = "xyz"[:rank]
    known = ["all", *(name + side for name in names for side in ("", "_low", "_high"))]
    faces = Section("[faces]", file.get("faces", {}), known)
    for key in faces.entries:
        _face(faces, key)
    return [
        [
            _face(faces, next((key for key in (name + side, name) if key in faces), "all"))
            for side in ("_low", "_high")
        ]
        for name in names
    ]


def _read_array(item: Section, kind: str, problem: Problem) -> NDArray[Any]:
    """A mask or distances, indexed [z, y, x] with y upwards."""
    path = problem.folder / item.typed(kind, str, "a file's name")
    problem.array_files.append(path)
    data = arrays.as_mask(path, arrays.read(path)) if kind == "mask" else arrays.read(path)
    values = data.values.T if data.axes[:1] and data.axes[0].name == "x" else data.values
    counts, points = list(values.shape[::-1]), problem.arguments.get("points")
    if points not in (None, counts):
        raise ValueError(f"the {kind} file {path} has {counts} points, not {points}")
    if kind == "mask":
        values = is_inside(values)
        if values.all():
            raise ValueError(f"the mask {path} is nowhere zero; make its background black or transparent")
    if not (values if kind == "mask" else values <= 0).any():
        raise ValueError(
            f"{item.place} covers no point: {path} is nowhere {'non-zero' if kind == 'mask' else 'negative'}"
        )
    return np.asarray(values[::-1] if "picture" in data.native else values)


def _polygon(item: Section, rank: int) -> Polygon:
    """A list of vertices, or a table that has them."""
    if isinstance(item.get("polygon"), list):
        return Polygon(item.pairs("polygon"))
    shape = item.table("polygon", ("vertices", "z")[: rank - 1])
    return Polygon(shape.pairs("vertices"), shape.numbers("z", 2) if "z" in shape else None)


def _surface(item: Section, problem: Problem) -> Surface:
    """A file's name, or a table that has it."""
    is_named = isinstance(item.get("stl"), str)
    shape = (
        Section(item.place, {"file": item.get("stl")}, ("file",))
        if is_named
        else item.table("stl", ("file", "scale", "shift"))
    )
    problem.array_files.append(path := problem.folder / shape.typed("file", str, "a file's name"))
    with reading(path), path.open("rb") as file:
        triangles = need("trimesh", "stl").load_mesh(file, "stl", process=False).triangles
        if not len(triangles):
            raise ValueError("it holds no triangles; it may be cut short")
    return Surface(triangles * shape.number("scale", 1, positive=True) + shape.numbers("shift", 3, [0, 0, 0]))


def _shape(item: Section, problem: Problem) -> Region:
    rank = problem.rank
    match kind := item.one_of(_SHAPES[rank]):
        case "disc" | "sphere":
            shape = item.table(kind, ("centre", "center", "radius"))
            centre = shape.numbers(shape.one_of(("centre", "center")), rank)
            return Ball(centre, shape.number("radius", positive=True))
        case "rectangle" | "box":
            shape = item.table(kind, ("from", "to"))
            return Box(shape.numbers("from", rank), shape.numbers("to", rank))
        case "cylinder":
            shape = item.table(kind, ("from", "to", "radius"))
            return Cylinder(
                shape.numbers("from", 3), shape.numbers("to", 3), shape.number("radius", positive=True)
            )
        case "stl":
            return _surface(item, problem)
        case "polygon":
            return _polygon(item, rank)
    return (Mask if kind == "mask" else Distance)(_read_array(item, kind, problem))


def _region(item: Section, problem: Problem) -> Region:
    return replace(_shape(item, problem), outside=item.typed("outside", bool, "true or false", False))


def _box(file: Section) -> dict[str, Any]:
    known = ("size", "points", "accuracy", "origin", "grid", "permittivity", "coordinates")
    box = Section("[box]", file.get("box"), known)
    sizes = box.typed("size", list, "a list of 2 or 3 positive numbers")
    if (rank := len(sizes)) not in _SHAPES:
        raise box.refusal("size", "a list of 2 or 3 positive numbers")
    arguments: dict[str, Any] = {
        "size": box.numbers("size", rank, positive=True),
        "origin": box.numbers("origin", rank, [0] * rank),
        "permittivity": box.number("permittivity", 1, positive=True),
        "grid": box.word("grid", ("node", "cell")),
        "coordinates": box.word("coordinates", ("cartesian", "axisymmetric")),
        "boundary": _boundary(file, rank),
    }
    if "accuracy" in box:
        arguments["accuracy"] = box.number("accuracy", positive=True)
    if "points" in box:
        wanted = f"a list of {rank} whole numbers, each 2 or more"
        points = arguments["points"] = box.typed("points", list, wanted)
        if len(points) != rank or not all(type(count) is int and count >= 2 for count in points):
            raise box.refusal("points", wanted)
        check_fits(f"a grid of {points} points", _LEAST_BYTES_PER_POINT * math.prod(points))
    return arguments


def _charge(item: Section, problem: Problem) -> Charge:
    at = item.numbers("at", problem.rank)
    for place, low, size in zip(at, problem.arguments["origin"], problem.arguments["size"], strict=True):
        if not -1e-9 <= (place - low) / size <= 1 + 1e-9:
            raise item.refusal("at", "inside the box")
    return Charge(at, item.number("charge"))


def _dielectric(item: Section, problem: Problem) -> Dielectric:
    region = _region(item, problem)
    if (permittivity := item.number("permittivity")) < 0:
        raise item.refusal("permittivity", "zero or a positive number")
    return Dielectric(region, permittivity)


def _electrodes(items: list[Section], problem: Problem) -> list[Electrode]:
    """Tables with one name are one electrode, if they give it one potential."""
    made: dict[str, Electrode] = {}
    for number, item in enumerate(items, 1):
        region = _region(item, problem)
        floating = item.typed("floating", bool, "true or false", False)
        if (other := "potential" if floating else "charge") in item:
            raise ValueError(
                f"{item.place} has a {other} but {'floats' if floating else 'does not float'}; leave one out"
            )
        potential, charge = None if floating else item.number("potential"), item.number("charge", 0)
        name = item.typed("name", str, "text", "") or f"electrode {number}"
        if name in made and made[name].potential != potential:
            name += f" ({number})"
        earlier = made.get(name, Electrode([], potential, floating=floating, name=name))
        made[name] = replace(earlier, region=[*earlier.regions, region], charge=earlier.charge + charge)
    return list(made.values())


def read(path: Path) -> Problem:
    with reading(path):
        entries = tomllib.loads(read_text(path))
        if type(version := entries.get("format", FORMAT)) is not int:
            raise ValueError(f"format is {version!r}; it must be a whole number")
        if version != FORMAT:
            raise ValueError(f"its format is {version} and this twinkern reads {FORMAT}; upgrade")
        known = (
            "format",
            "epsilon0",
            "capacitance_matrix",
            "box",
            "faces",
            "charge",
            "dielectric",
            "electrode",
        )
        file = Section("the file", entries, known)
        problem = Problem(_box(file), path.parent)
        if "epsilon0" in file:
            problem.arguments["epsilon0"] = file.number("epsilon0", positive=True)
        if "capacitance_matrix" in file:
            problem.arguments["capacitance_matrix"] = file.typed("capacitance_matrix", bool, "true or false")
        placed = (*_SHAPES[problem.rank], "outside")
        problem.arguments.update(
            charges=[_charge(item, problem) for item in file.tables("charge", ("at", "charge"))],
            dielectrics=[
                _dielectric(item, problem) for item in file.tables("dielectric", ("permittivity", *placed))
            ],
            electrodes=_electrodes(
                file.tables("electrode", ("name", "potential", "floating", "charge", *placed)), problem
            ),
        )
        return problem

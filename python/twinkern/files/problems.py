"""Electrostatics problems in TOML, as docs/poisson.md describes them.

A file lists x, y and z in that order. Arrays, and all lists in here, are in the opposite order.
"""

from __future__ import annotations

import itertools
import math
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._poisson import Dirichlet, Neumann
from . import arrays
from .requests import check_fits, reading
from .sections import Section
from .text import read_text

FORMAT = 1
VACUUM_PERMITTIVITY = 8.8541878188e-12  # F/m, CODATA 2022
_BYTES_PER_POINT = 100
_ROUNDING = 1e-6  # Of a spacing: a point so near an outline is on it.
_SHAPES = {2: ("rectangle", "disc", "mask"), 3: ("box", "sphere", "mask")}


class Axis(NamedTuple):
    walls: tuple[float, float]
    points: NDArray[np.float64]
    spacing: float
    periodic: bool

    def spans(self, low: float, high: float) -> bool:
        slack = _ROUNDING * self.spacing
        return low <= self.walls[1] + slack and high >= self.walls[0] - slack

    def distances(self, place: float) -> NDArray[np.float64]:
        """From each point to the nearest image of a place."""
        offsets, period = self.points - place, self.walls[1] - self.walls[0]
        return np.abs(offsets - period * np.rint(offsets / period) if self.periodic else offsets)


def make_axis(start: float, spacing: float, count: int, cells: bool, periodic: bool) -> Axis:
    end = start + spacing * (count if cells or periodic else count - 1)
    return Axis((start, end), start + spacing * (np.arange(count) + 0.5 * cells), spacing, periodic)


@dataclass
class Problem:
    source: NDArray[Any]
    axes: list[Axis]
    options: dict[str, Any]
    """For tk.poisson."""
    si: bool = False
    electrodes: dict[str, NDArray[np.bool_]] = field(default_factory=dict)
    shares: list[dict[tuple[int, ...], float]] = field(default_factory=list)
    """Of each point charge, at the points round it."""
    voltage: float | None = None
    """Between the conductors, if there are two and nothing else drives the field."""
    mask_files: list[Path] = field(default_factory=list)

    def charge_put_on(self, region: NDArray[np.bool_]) -> float:
        """An electrode cancels the share that falls on it of a charge nearby, and the field hides that."""
        return sum(share for charge in self.shares for point, share in charge.items() if region[point])


def _face(faces: Section, key: str) -> Dirichlet | Neumann | str:
    given = faces.get(key, 0)
    if isinstance(given, dict):
        condition = faces.table(key, ("potential", "derivative"))
        kind = condition.one_of(("potential", "derivative"))
        return (Dirichlet if kind == "potential" else Neumann)(condition.number(kind))
    if not isinstance(given, str):
        return Dirichlet(faces.number(key, 0))
    if given not in ("periodic", "insulating"):
        raise faces.refusal(key, "a potential, 'periodic', 'insulating' or { derivative = ... }")
    return given if given == "periodic" else Neumann()


def _boundary(file: Section, rank: int) -> list[list[Dirichlet | Neumann | str]]:
    names = "zyx"[-rank:]
    known = ["all", *(name + side for name in names[::-1] for side in ("", "_low", "_high"))]
    faces = Section("[faces]", file.get("faces", {}), known)
    for key in faces.entries:
        _face(faces, key)
    boundary = []
    for name in names:
        keys = [
            next((key for key in (name + side, name) if key in faces), "all") for side in ("_low", "_high")
        ]
        boundary.append([_face(faces, key) for key in keys])
        if boundary[-1].count("periodic") == 1:
            raise ValueError(f"only one of {name}_low and {name}_high is periodic; make both so or neither")
    return boundary


def _read_mask(path: Path, shape: tuple[int, ...]) -> NDArray[np.bool_]:
    data = arrays.as_mask(path, arrays.read(path))
    values = data.values.T if data.axes[:1] and data.axes[0].name == "x" else data.values
    if values.shape != shape:
        raise ValueError(f"the mask {path} has {list(values.shape[::-1])} points, not {list(shape[::-1])}")
    upright = values[::-1] if "picture" in data.native else values
    inside = np.asarray(np.nan_to_num(upright) != 0)
    if inside.all():
        raise ValueError(f"the mask {path} is nowhere zero; make its background black or transparent")
    return inside


def _outline(item: Section, kind: str, axes: list[Axis], conducting: bool) -> NDArray[np.bool_]:
    """A conductor that slips between the points takes the nearest ones, as it screens however thin it is."""
    rank = len(axes)
    if is_round := kind in ("disc", "sphere"):
        shape = item.table(kind, ("centre", "center", "radius"))
        centre = shape.numbers(shape.one_of(("centre", "center")), rank)[::-1]
        reaches = [shape.number("radius", positive=True)] * rank
    else:
        shape = item.table(kind, ("from", "to"))
        corners = np.array([shape.numbers(key, rank)[::-1] for key in ("from", "to")])
        centre, reaches = corners.mean(axis=0).tolist(), (np.ptp(corners, axis=0) / 2).tolist()
    lines = []
    for axis, middle, reach in zip(axes, centre, reaches, strict=True):
        if not axis.spans(middle - reach, middle + reach):
            raise ValueError(f"{shape.place} lies outside the box")
        distances = axis.distances(middle)
        lines.append(distances / (reach + _ROUNDING * axis.spacing))
        if conducting and not is_round and lines[-1].min() > 1:
            lines[-1][distances.argmin()] = 0
    grids = np.meshgrid(*lines, indexing="ij", sparse=True)
    excess = np.asarray(sum(grid**2 if is_round else 2 * (grid > 1) for grid in grids))
    covered = excess <= 1
    if conducting:
        covered.flat[excess.argmin()] = True
    return covered


def _region(item: Section, problem: Problem, folder: Path, conducting: bool) -> NDArray[np.bool_]:
    kind = item.one_of(_SHAPES[len(problem.axes)])
    if kind == "mask":
        problem.mask_files.append(folder / item.typed("mask", str, "a file's name"))
        region = _read_mask(problem.mask_files[-1], problem.source.shape)
    else:
        region = _outline(item, kind, problem.axes, conducting)
    region ^= item.typed("outside", bool, "true or false", False)
    if not region.any():
        raise ValueError(f"{item.place} covers no point of the grid; enlarge it, or use more points")
    return region


def _deposit(item: Section, problem: Problem) -> None:
    """Shares a charge among the points round it, by how near each is."""
    shares = []
    for axis, place in zip(problem.axes, item.numbers("at", len(problem.axes))[::-1], strict=True):
        if not axis.spans(place, place):
            raise item.refusal("at", "inside the box")
        nearness = 1 - axis.distances(place) / axis.spacing
        near = np.flatnonzero(nearness > _ROUNDING)
        lengths = np.full(len(near), axis.spacing)
        if problem.options["grid"] == "node" and not axis.periodic:
            lengths[(near == 0) | (near == len(axis.points) - 1)] /= 2
        shares.append(zip(near, nearness[near] / nearness[near].sum(), lengths, strict=True))
    problem.shares.append({})
    for corner in itertools.product(*shares):
        point, fractions, sides = zip(*corner, strict=True)
        problem.shares[-1][point] = item.number("charge") * float(math.prod(fractions))
        problem.source[point] += problem.shares[-1][point] / math.prod(sides)


def _empty_box(file: Section) -> Problem:
    box = Section("[box]", file.get("box"), ("size", "points", "origin", "grid", "permittivity"))
    wanted = "a list of 2 or 3 whole numbers, each 2 or more"
    shape = box.typed("points", list, wanted)[::-1]
    if len(shape) not in _SHAPES or not all(type(count) is int and count >= 2 for count in shape):
        raise box.refusal("points", wanted)
    check_fits(f"a grid of {shape[::-1]} points", _BYTES_PER_POINT * math.prod(shape))
    rank, grid = len(shape), box.get("grid", "node")
    if grid not in ("node", "cell"):
        raise box.refusal("grid", "'node' or 'cell'")
    boundary = _boundary(file, rank)
    sizes, origin = (
        box.numbers("size", rank, positive=True)[::-1],
        box.numbers("origin", rank, [0] * rank)[::-1],
    )
    axes = []
    for start, size, count, (low, _) in zip(origin, sizes, shape, boundary, strict=True):
        intervals = count if grid == "cell" or low == "periodic" else count - 1
        axes.append(make_axis(start, size / intervals, count, grid == "cell", low == "periodic"))
    options = {"boundary": boundary, "grid": grid, "permittivity": box.number("permittivity", 1, True)}
    return Problem(np.zeros(shape), axes, options, si="epsilon0" not in file)


def _place_electrodes(items: list[Section], problem: Problem, folder: Path) -> None:
    """Where two overlap, the later one wins."""
    fixed = problem.options["fixed"] = np.full(problem.source.shape, np.nan)
    for number, item in enumerate(items, 1):
        region = _region(item, problem, folder, conducting=True)
        fixed[region] = item.number("potential")
        for earlier in problem.electrodes.values():
            earlier &= ~region
        name = item.typed("name", str, "text", f"electrode {number}")
        problem.electrodes[name] = problem.electrodes.get(name, False) | region
    for name, region in problem.electrodes.items():
        if not region.any():
            raise ValueError(
                f"later electrodes cover all of {name}; check their outlines, or use more points"
            )
    for number, charge in enumerate(problem.shares, 1):
        if not any(np.isnan(fixed[point]) for point in charge):
            raise ValueError(f"[[charge]] {number} lies inside an electrode; move it, or use more points")


def _voltage(problem: Problem) -> float | None:
    faces = [face for pair in problem.options["boundary"] for face in pair]
    if problem.source.any() or any(isinstance(face, Neumann) and face.value for face in faces):
        return None
    fixed = problem.options.get("fixed")

    def is_covered(number: int) -> bool:
        if fixed is None or problem.options["grid"] != "node":
            return False
        return not np.isnan(np.take(fixed, -(number % 2), number // 2)).any()

    potentials = {
        face.value
        for number, face in enumerate(faces)
        if isinstance(face, Dirichlet) and not is_covered(number)
    }
    for region in problem.electrodes.values():
        potentials.update(np.unique(problem.options["fixed"][region]).tolist())
    return float(max(potentials) - min(potentials)) if len(potentials) == 2 else None


def read(path: Path) -> Problem:
    with reading(path):
        entries = tomllib.loads(read_text(path))
        if type(version := entries.get("format", FORMAT)) is not int:
            raise ValueError(f"format is {version!r}; it must be a whole number")
        if version != FORMAT:
            raise ValueError(f"its format is {version} and this twinkern reads {FORMAT}; upgrade")
        known = ("format", "epsilon0", "box", "faces", "charge", "dielectric", "electrode")
        file = Section("the file", entries, known)
        problem = _empty_box(file)
        placed = (*_SHAPES[len(problem.axes)], "outside")
        for item in file.tables("charge", ("at", "charge")):
            _deposit(item, problem)
        for item in file.tables("dielectric", ("permittivity", *placed)):
            region = _region(item, problem, path.parent, conducting=False)
            inside = item.number("permittivity", positive=True)
            problem.options["permittivity"] = np.where(region, inside, problem.options["permittivity"])
        problem.options["permittivity"] *= file.number("epsilon0", VACUUM_PERMITTIVITY, positive=True)
        if electrodes := file.tables("electrode", ("name", "potential", *placed)):
            _place_electrodes(electrodes, problem, path.parent)
        problem.voltage = _voltage(problem)
        return problem

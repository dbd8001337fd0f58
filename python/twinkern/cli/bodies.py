"""The options that make a simulation of an input, which nbody, sample and stability share."""

from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from .._potentials import as_text, potentials_of
from ..files import particles
from ..files.requests import Request
from ..files.snapshots import Snapshot

_MOST_UNSOFTENED_BY_DEFAULT = 10_000
_DEFAULTS = {"G": 1.0, "softening": 0.0, "integrator": "auto", "method": "direct", "damping": 1.0}

Step = Annotated[
    float | None, typer.Option("--dt", metavar="DT", help="The time step; without it the integrator chooses.")
]


class Integrator(StrEnum):
    auto = "auto"
    euler = "euler"
    leapfrog = "leapfrog"
    hermite = "hermite"
    radau = "radau"
    wisdom_holman = "wisdom-holman"


class Method(StrEnum):
    direct = "direct"
    tree = "tree"


class Precision(StrEnum):
    float32 = "float32"
    float64 = "float64"


class Collisions(StrEnum):
    merge = "merge"
    stop = "stop"


class Angles(StrEnum):
    degrees = "degrees"
    radians = "radians"


@dataclass(frozen=True)
class Bodies:
    start: Annotated[
        float | None, typer.Option(metavar="T", help="The input's time; by default the file's, else 0.")
    ] = None
    softening: Annotated[
        float | None, typer.Option(metavar="E", help="A Plummer length; by default the file's, else 0.")
    ] = None
    G: Annotated[float | None, typer.Option("--G", metavar="G", help="By default the file's, else 1.")] = None
    integrator: Annotated[
        Integrator | None,
        typer.Option(help="auto is leapfrog with --dt or the tree; else radau, or hermite for a cluster."),
    ] = None
    step_factor: Annotated[
        float | None, typer.Option(metavar="F", help="Multiplies the steps that the integrator chooses.")
    ] = None
    damping: Annotated[
        float | None, typer.Option(metavar="D", help="Multiplies the velocities in each step.")
    ] = None
    method: Annotated[
        Method | None, typer.Option(help="direct by default. The tree needs --dt or a softening.")
    ] = None
    theta: Annotated[float | None, typer.Option(metavar="A", help="The tree's opening angle.")] = None
    collisions: Annotated[
        Collisions | None, typer.Option(help="What bodies do when they touch. Needs a column named radius.")
    ] = None
    escape: Annotated[float | None, typer.Option(metavar="R", help="Remove bodies beyond this distance.")] = (
        None
    )
    external: Annotated[
        list[str] | None,
        typer.Option(metavar="POTENTIAL", help="Such as 'NFW(mass=5, scale=2)'. It may be given again."),
    ] = None
    relativity: Annotated[
        float | None, typer.Option(metavar="C", help="The speed of light, for the precession of orbits.")
    ] = None
    precision: Annotated[
        Precision | None, typer.Option(help="By default the file's, and float64 for text.")
    ] = None
    columns: Annotated[
        str | None, typer.Option(metavar="NAMES", help="Of a table, in order, such as id,x,y,z,vx,vy,vz,m.")
    ] = None
    angles: Annotated[Angles | None, typer.Option(help="Of a table of elements that does not say.")] = None
    to_physical: Annotated[
        bool, typer.Option("--to-physical", help="Convert a cosmological snapshot from comoving coordinates.")
    ] = False

    def read(self, source: Path, request: Request, until: float | None) -> Snapshot:
        columns = self.columns.replace(",", " ").split() if self.columns else None
        bodies = particles.read(
            source,
            columns,
            request,
            self.to_physical,
            G=self.G,
            angles=self.angles,
            radii=bool(self.collisions),
        )
        if bodies.labels.is_dated and self.start is None and until is not None and until < bodies.time / 2:
            raise ValueError(
                f"{source} is at the Julian date {bodies.time}, so the time {until:g} is thousands of years "
                f"before it; give --start 0 to count days from then, or --start {bodies.time} to go back"
            )
        if self.start is not None and self.start != bodies.time:
            bodies = replace(bodies, time=self.start, clock=None)
        bodies = self._with_options(source, bodies)
        return bodies if bodies.clock else bodies.without_removed()

    def _given(self) -> dict[str, Any]:
        given = {
            name: getattr(self, name)
            for name in ("softening", "G", "damping", "theta", "step_factor", "escape", "relativity")
        }
        given |= {
            name: str(choice)
            for name in ("integrator", "method", "collisions")
            if (choice := getattr(self, name))
        }
        given["external"] = as_text(potentials_of(self.external)) if self.external else None
        return {name: value for name, value in given.items() if value is not None}

    def _with_options(self, source: Path, start: Snapshot) -> Snapshot:
        """Applies the options. A checkpoint's integrator state is dropped if any of them has changed."""
        stated = start.options | self._given()
        sources = np.count_nonzero(start.masses, axis=-1).max(initial=0)
        if "softening" not in stated and sources > _MOST_UNSOFTENED_BY_DEFAULT:
            raise ValueError(f"{source} has {sources} bodies, too many to leave unsoftened; give --softening")
        if stated.get("G", 1) is None:
            raise ValueError(f"{source} names its units or a G that is not a plain number; give --G")
        if stated.get("softening", 0) is None:
            raise ValueError(
                f"{source} speaks of a softening, but not as one number for each body; give --softening"
            )
        if "collisions" in stated and "radii" not in stated:
            raise ValueError(f"{source} gives no radii, which --collisions needs; add a column named radius")
        if np.isnan(start.time):
            raise ValueError(f"{source} gives a time that is not one plain number; give --start")
        positions = (
            start.positions if self.precision is None else start.positions.astype(self.precision.value)
        )
        unchanged = positions.dtype == start.positions.dtype and all(
            np.array_equal(value, start.options.get(name, "")) for name, value in stated.items()
        )
        return replace(
            start, positions=positions, options=_DEFAULTS | stated, clock=start.clock if unchanged else None
        )


def described(source: Path, bodies: Snapshot) -> str:
    *systems, count = bodies.masses.shape
    size = f"{systems[0]} systems of {count}" if systems else count
    return ", ".join([f"{source}, {size} bodies, {bodies.positions.dtype}", *bodies.labels.remarks])


def settings_used(options: dict[str, Any], integrator: str) -> dict[str, Any]:
    used = {name: options[name] for name in _DEFAULTS} | {"integrator": integrator}
    if np.ndim(each := options["softening"]):
        used["softening"] = f"{np.min(each):g} to {np.max(each):g}"
    if options.get("step_factor", 1) != 1:
        used["step_factor"] = options["step_factor"]
    return used | {
        name: options[name] for name in ("collisions", "escape", "external", "relativity") if name in options
    }

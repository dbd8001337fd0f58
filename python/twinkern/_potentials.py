"""Fixed potentials for `Simulation(external=...)`. docs/planets.md has their formulas."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from typing import ClassVar

from . import _core
from ._arguments import real


@dataclass(frozen=True)
class Potential:
    _kind: ClassVar[str]
    centre: Sequence[float] = field(default=(0.0, 0.0, 0.0), kw_only=True)

    def __post_init__(self) -> None:
        """Converts every field to plain floats, so that `repr` can be parsed back."""
        name = type(self).__name__
        if not isinstance(self.centre, Iterable) or len(self.centre) != 3:
            raise ValueError(f"{name}: centre is {self.centre!r}; it must be three numbers")
        object.__setattr__(self, "centre", tuple(real(name, "centre", each) for each in self.centre))
        for each in fields(self)[1:]:
            object.__setattr__(self, each.name, real(name, each.name, getattr(self, each.name)))

    def native(self) -> _core.Potential:
        return _core.Potential(kind=_core.PotentialKind[self._kind], **vars(self))


@dataclass(frozen=True)
class PointMass(Potential):
    """-G mass / r."""

    _kind = "point_mass"
    mass: float


@dataclass(frozen=True)
class Plummer(Potential):
    """-G mass / sqrt(r^2 + scale^2)."""

    _kind = "plummer"
    mass: float
    scale: float


@dataclass(frozen=True)
class Hernquist(Potential):
    """-G mass / (r + scale)."""

    _kind = "hernquist"
    mass: float
    scale: float


@dataclass(frozen=True)
class NFW(Potential):
    """-G mass ln(1 + r / scale) / r. `mass` is 4 pi times the scale density times `scale` cubed."""

    _kind = "nfw"
    mass: float
    scale: float


@dataclass(frozen=True)
class MiyamotoNagai(Potential):
    """-G mass / sqrt(x^2 + y^2 + (scale + sqrt(z^2 + height^2))^2)."""

    _kind = "miyamoto_nagai"
    mass: float
    scale: float
    height: float


@dataclass(frozen=True)
class Logarithmic(Potential):
    """speed^2 ln(x^2 + y^2 + (z / flattening)^2 + scale^2) / 2."""

    _kind = "logarithmic"
    speed: float
    scale: float = 0.0
    flattening: float = 1.0


_KINDS = {kind.__name__.lower(): kind for kind in Potential.__subclasses__()}


def _parsed(text: str) -> list[Potential]:
    found = []
    for part in filter(None, map(str.strip, text.split(";"))):
        try:
            call = ast.parse(part, mode="eval").body
            if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
                raise SyntaxError
            named = {str(each.arg): ast.literal_eval(each.value) for each in call.keywords}
            kind, given = _KINDS[call.func.id.lower().replace("_", "")], map(ast.literal_eval, call.args)
            numbers = list(given)
        except (SyntaxError, KeyError, ValueError):
            names = ", ".join(kind.__name__ for kind in _KINDS.values())
            raise ValueError(
                f"external is {part!r}; write it as 'Plummer(mass=1, scale=0.5)', with one of {names}"
            ) from None
        found.append(kind(*numbers, **named))
    return found


def potentials_of(given: Potential | str | Iterable[Potential | str]) -> list[Potential]:
    """Also parses the text of `as_text`, in which checkpoints and the command give potentials."""
    if isinstance(given, Potential):
        return [given]
    if isinstance(given, str):
        return _parsed(given)
    if not isinstance(given, list | tuple):
        raise TypeError(f"Simulation: external holds {given!r}; give potentials such as tk.Plummer(1, 0.5)")
    return [potential for each in given for potential in potentials_of(each)]


def as_text(potentials: Iterable[Potential]) -> str:
    return "; ".join(map(repr, potentials))

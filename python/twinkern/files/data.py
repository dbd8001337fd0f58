"""An array with its metadata. In a format that has no place for that, it is stored as JSON "notes"."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from .tables import Table

Kind: TypeAlias = Literal["time", "channel", "space", "unknown"]
Convention: TypeAlias = Literal["imagej", "ome", "ome-0.4"]

NOTES = "twinkern"
"""The name of an attribute, field or variable that holds notes."""
MARKER = f"{NOTES}:"
"""What precedes notes in a place that may hold other text."""

_KINDS: dict[Kind, str] = {
    "time": "t time times valid_time",
    "channel": "c ch channel channels band bands component",
    "space": "x y z lat lon latitude longitude depth height",
}
_SECONDS = {"s": 1, "sec": 1, "second": 1, "seconds": 1, "ms": 1e-3, "msec": 1e-3, "millisecond": 1e-3}
_METRES = {
    spelling: size
    for size, symbols, prefix in (
        (1e3, "km", "kilo"),
        (1.0, "m", ""),
        (1e-2, "cm", "centi"),
        (1e-3, "mm", "milli"),
        (1e-6, "um \u00b5m \u03bcm micron microns", "micro"),
        (1e-9, "nm", "nano"),
    )
    for spelling in (*symbols.split(), *(prefix + end for end in ("meter", "meters", "metre", "metres")))
}
_NOTED = ("unit", "sample_rate", "full_scale", "affine", "convention", "bodies")


def is_inside(mask: Any) -> NDArray[np.bool_]:
    """Where a mask is neither zero nor NaN."""
    return np.asarray(np.nan_to_num(mask) != 0)


def widened(values: NDArray[Any]) -> NDArray[Any]:
    """For a format that has no bool or float16."""
    wider = {"bool": "uint8", "float16": "float32"}
    return values.astype(wider.get(values.dtype.name, values.dtype.name), copy=False)


def squeezed(shape: Sequence[int]) -> list[int]:
    return [extent for extent in shape if extent != 1]


def in_noted_shape(values: NDArray[Any], notes: dict[str, Any]) -> NDArray[Any]:
    """Unchanged if the notes give no shape, or one of another size."""
    return values.reshape(notes["shape"]) if np.prod(notes.get("shape", -1)) == values.size else values


def in_unit(value: float, unit: str | None, wanted: str | None) -> float | None:
    """A length or a time in another unit, or None if it cannot be."""
    for sizes in (_METRES, _SECONDS):
        if unit in sizes and wanted in sizes:
            return value * sizes[unit or ""] / sizes[wanted or ""]
    return value if unit == wanted else None


@dataclass(frozen=True)
class Axis:
    name: str = ""
    kind: Kind = "unknown"
    """A channel is any axis whose entries are separate things, such as colours or stage positions."""
    spacing: float | None = None
    unit: str | None = None
    origin: float = 0
    labels: list[Any] | None = None
    """The channels' names, or coordinates that are not evenly spaced."""

    @staticmethod
    def named(name: str, **known: Any) -> Axis:
        kinds = (kind for kind, names in _KINDS.items() if name.lower() in names.split())
        return Axis(name, next(kinds, "unknown"), **known)

    def at(self, coordinates: NDArray[Any]) -> Axis:
        """With these coordinates."""
        if coordinates.dtype.kind in "iuf" and len(coordinates) > 1 and self.kind != "channel":
            even, step = np.linspace(
                float(coordinates[0]), float(coordinates[-1]), len(coordinates), retstep=True
            )
            rounding = 2 * np.spacing(np.abs(coordinates).max()) if coordinates.dtype.kind == "f" else 0
            if step and np.abs(coordinates - even).max() <= min(rounding, abs(step) / 100) + 1e-9 * abs(step):
                return replace(self, spacing=float(f"{step:.15g}"), origin=float(even[0]))
        return replace(self, labels=coordinates.tolist())


TIME, CHANNEL = Axis("time", "time"), Axis("channel", "channel")


@dataclass(frozen=True)
class Data:
    values: Any
    """NumPy's, or a Stored one."""
    axes: tuple[Axis, ...] = ()
    """One for each of the array's, or none if the file does not name them."""
    unit: str | None = None
    sample_rate: float | None = None
    full_scale: float | None = None
    """The value of the loudest sample that a recording could hold."""
    affine: list[list[float]] | None = None
    """From the first three indices to world coordinates, as in NIfTI."""
    convention: Convention | None = None
    """The metadata convention of a microscopy file. Its result is written in the same."""
    bodies: dict[str, Any] | None = None
    """The time, G and softening, if the rows are bodies."""
    table: Table | None = None
    native: dict[str, Any] = field(default_factory=dict)
    """By format, metadata that only a file of the same format can take over."""
    opaque: NDArray[np.bool_] | None = None
    """Which pixels are opaque, if a picture has a transparent part."""
    remarks: tuple[str, ...] = ()
    """How the file was interpreted, where that is not obvious."""

    @property
    def all_axes(self) -> tuple[Axis, ...]:
        return self.axes or (Axis(),) * self.values.ndim

    def find(self, *kinds: Kind) -> list[int]:
        return [number for number, axis in enumerate(self.all_axes) if axis.kind in kinds]

    @property
    def signal_axis(self) -> int:
        """Time; else down the columns of a table; else the last axis that is not of channels."""
        timed = self.find("time")
        varying = [axis for axis in timed if self.values.shape[axis] > 1 or not self.find("space")]
        if varying or self.table is not None:
            return [*varying, 0][0]
        return [-1, *self.find("space", "unknown")][-1]

    @property
    def image_axes(self) -> list[int]:
        """Those that a window spans: up to three in space, or else time."""
        return self.find("space", "unknown")[-3:] or self.find("time")

    @property
    def rate(self) -> float | None:
        """In hertz."""
        for axis in self.axes if self.sample_rate is None else ():
            if axis.kind == "time" and axis.spacing and axis.unit in _SECONDS:
                return float(f"{1 / (axis.spacing * _SECONDS[axis.unit]):.12g}")
        return self.sample_rate

    def derived(self, values: Any, without: int | None = None) -> Data:
        """Another quantity on the same grid, or on that grid without one axis."""
        result = replace(self, values=values, unit=None, full_scale=None, bodies=None, opaque=None)
        if without is None:
            return result
        axes = self.axes[:without] + self.axes[without + 1 :]
        in_place = without >= 3 if self.affine else self.all_axes[without].kind in ("time", "channel")
        return replace(
            result,
            axes=axes,
            sample_rate=self.sample_rate if any(axis.kind == "time" for axis in axes) else None,
            affine=self.affine if in_place else None,
            native={
                key: value
                for key, value in self.native.items()
                if in_place or key in ("xarray", "netcdf", "upward")
            },
            table=None,
        )

    def with_axis(self, number: int, axis: Axis) -> Data:
        return replace(self, axes=(*self.all_axes[:number], axis, *self.all_axes[number + 1 :]))

    def remarking(self, *remarks: str) -> Data:
        return replace(self, remarks=(*self.remarks, *remarks))

    def notes(self, without: Sequence[str] = ()) -> dict[str, Any]:
        """What is known beside the values, ready for JSON."""
        axes = [
            {each.name: value for each in fields(axis) if (value := getattr(axis, each.name)) != each.default}
            for axis in self.axes
        ]
        known = {"axes": axes if any(axes) else None, **{name: getattr(self, name) for name in _NOTED}}
        return {name: value for name, value in known.items() if value is not None and name not in without}

    def with_notes(self, notes: str | bytes | dict[str, Any] | None) -> Data:
        """Notes on axes that the array no longer has are left out."""
        said = json.loads(notes) if isinstance(notes, str | bytes) else notes or {}
        data = replace(self, **{name: said[name] for name in _NOTED if name in said})
        if "axes" not in said:
            return data
        # Formats with a least number of axes add some of length 1, and MATLAB's drops them.
        axes, shape = [Axis(**axis) for axis in said["axes"]], list(self.values.shape)
        if len(axes) < len(shape) and np.prod(shape[len(axes) :]) == 1:
            axes += [CHANNEL] * (len(shape) - len(axes))
        if len(axes) != len(shape):
            return data
        return replace(
            data,
            axes=tuple(
                axis if len(axis.labels or ()) == extent else replace(axis, labels=None)
                for axis, extent in zip(axes, shape, strict=True)
            ),
        )

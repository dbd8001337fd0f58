"""Local entropy maps. docs/entropy.md has the definitions, and how to choose bins."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from . import _core
from ._arrays import Array
from ._call import Call
from ._devices import Device

Window: TypeAlias = Array
Bins: TypeAlias = int | Literal["distinct"] | None
Range: TypeAlias = tuple[float, float] | None
BinsPair: TypeAlias = Bins | tuple[Bins, Bins]
RangePair: TypeAlias = Range | tuple[Range, Range]
Border: TypeAlias = Literal["crop", "symmetric", "wrap"]

# Each measure's function, and its number in the extension.
_MEASURES = {
    "entropy": ("local_entropy", 0),
    "joint": ("local_joint_entropy", 0),
    "conditional": ("local_conditional_entropy", 1),
    "mi": ("local_mutual_information", 2),
    "nmi": ("local_mutual_information", 3),
}


class BinsUsed(NamedTuple):
    bins: int | Literal["distinct"]
    range: Range


def _is_pair(value: Any) -> bool:
    return isinstance(value, tuple | list | np.ndarray) and len(value) == 2


def _bins(call: Call, bins: Any, limits: Any) -> _core.Bins:
    if limits is not None:
        if not _is_pair(limits):
            raise ValueError(f"{call.name}: range is {limits!r}; give (low, high)")
        limits = call.real("range", limits[0]), call.real("range", limits[1])
    if bins is None:
        return 0, 0, limits
    if isinstance(bins, str):
        return 1 + call.choice("bins", bins, ("distinct",)), 0, limits
    return 2, call.integer("bins", bins), limits


def entropy_map(
    measure: str,
    inputs: Sequence[Array],
    window: Window,
    bins: Any,
    limits: Any,
    mask: Array | None,
    border: str,
    base: float,
    out: Array | None,
    device: Device,
    threads: int | None,
) -> tuple[Array, list[BinsUsed]]:
    """Any of the measures, and the bins that it settled on."""
    name, number = _MEASURES[measure]
    call = Call(name, inputs[0], device, threads)
    two = len(inputs) == 2
    each_bins = bins if two and _is_pair(bins) else (bins, bins)
    each_range = (
        limits
        if two and _is_pair(limits) and all(part is None or np.ndim(part) for part in limits)
        else (limits, limits)
    )

    # A flat sequence holds widths, except that for a 1D image one of only zeros and ones is a footprint.
    rank = window.ndim if hasattr(window, "ndim") else np.ndim(window)
    first = call.view("a" if two else "image", inputs[0])
    listed = rank == 1 and (len(first[2]) > 1 or any(point != 0 and point != 1 for point in window))
    footprint = rank > 0 and not listed
    widths = (
        [] if footprint else [call.integer("window", width) for width in (window if listed else [window])]
    )
    used = _core.entropy(
        number,
        first,
        call.view("b", inputs[1]) if two else None,
        widths,
        rank == 0,
        call.view("window", window) if footprint else None,
        call.target(out),
        _bins(call, each_bins[0], each_range[0]),
        _bins(call, each_bins[1], each_range[1]),
        call.optional_view("mask", mask),
        call.choice("border", border, ("crop", "symmetric", "wrap")),
        call.real("base", base),
        call.context,
    )
    return call.result(out), [BinsUsed(count or "distinct", span) for _, count, span in used]


def local_entropy(
    image: Array,
    window: Window,
    *,
    bins: Bins = None,
    range: Range = None,
    mask: Array | None = None,
    border: Border = "crop",
    base: float = 2,
    out: Array | None = None,
    device: Device = None,
    threads: int | None = None,
) -> Array:
    """The entropy of the window around each point, as float32.

    `window` is a width, a width per axis, or a footprint array. `bins` is "distinct" for a bin per value, a
    count of equal bins over `range`, or None: distinct for whole-numbered data, else 256. NaN, values outside
    `range` and points where `mask` is zero are not counted.

    >>> tk.local_entropy([0, 1, 2, 3], 3, mask=[1, 0, 1, 1])
    array([0., 1., 1., 1.], dtype=float32)
    """
    return entropy_map("entropy", [image], window, bins, range, mask, border, base, out, device, threads)[0]


def local_joint_entropy(
    a: Array,
    b: Array,
    window: Window,
    *,
    bins: BinsPair = None,
    range: RangePair = None,
    mask: Array | None = None,
    border: Border = "crop",
    base: float = 2,
    out: Array | None = None,
    device: Device = None,
    threads: int | None = None,
) -> Array:
    """H(a, b) of each window. As `local_entropy`; `bins` and `range` may be pairs, one for each input.

    >>> tk.local_joint_entropy([0, 0, 1, 1], [0, 1, 0, 1], 7)
    array([2., 2., 2., 2.], dtype=float32)
    """
    return entropy_map("joint", [a, b], window, bins, range, mask, border, base, out, device, threads)[0]


def local_conditional_entropy(
    a: Array,
    b: Array,
    window: Window,
    *,
    bins: BinsPair = None,
    range: RangePair = None,
    mask: Array | None = None,
    border: Border = "crop",
    base: float = 2,
    out: Array | None = None,
    device: Device = None,
    threads: int | None = None,
) -> Array:
    """H(a | b) of each window. Automatic bins are as in `local_mutual_information`.

    >>> tk.local_conditional_entropy([0, 0, 1, 1], [0, 1, 0, 1], 7)
    array([1., 1., 1., 1.], dtype=float32)
    """
    return entropy_map("conditional", [a, b], window, bins, range, mask, border, base, out, device, threads)[
        0
    ]


def local_mutual_information(
    a: Array,
    b: Array,
    window: Window,
    *,
    normalized: bool = False,
    bins: BinsPair = None,
    range: RangePair = None,
    mask: Array | None = None,
    border: Border = "crop",
    base: float = 2,
    out: Array | None = None,
    device: Device = None,
    threads: int | None = None,
) -> Array:
    """I(a; b) of each window, or with `normalized` 2 I(a; b) / (H(a) + H(b)), which lies between 0 and 1.

    Automatic bins number about the cube root of the window's size, or are distinct if there are fewer values:
    with many bins a window of noise looks like shared information.

    >>> tk.local_mutual_information([0, 0, 1, 1], [5, 5, 7, 7], 7)
    array([1., 1., 1., 1.], dtype=float32)
    """
    return entropy_map(
        "nmi" if normalized else "mi", [a, b], window, bins, range, mask, border, base, out, device, threads
    )[0]


def direction_bins(
    vectors: Array,
    bins: int = 360,
    *,
    out: Array | None = None,
    device: Device = None,
    threads: int | None = None,
) -> Array:
    """Labels 2D vectors by equal angles and 3D vectors by equal-area patches of the sphere.

    Components lie on the last axis. The labels are float32, and NaN for a zero vector.

    >>> tk.direction_bins([[1, 0], [0, 2], [0, 0]])
    array([ 0., 90., nan], dtype=float32)
    """
    call = Call("direction_bins", vectors, device, threads)
    _core.direction_bins(
        call.view("vectors", vectors), call.target(out), call.integer("bins", bins), call.context
    )
    return call.result(out)

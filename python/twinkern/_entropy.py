"""Local entropy maps. docs/entropy.md has the definitions, and how to choose bins."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from . import _core
from ._arrays import Array, is_lazy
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
        return 0, 0, limits, ()
    if isinstance(bins, str):
        return 1 + call.choice("bins", bins, ("distinct",)), 0, limits, ()
    return 2, call.integer("bins", bins), limits, ()


@dataclass(frozen=True)
class _Task:
    """All of a call but its arrays, so that it can be sent to each chunk of a Dask array."""

    measure: str
    widths: list[int]
    same_width: bool
    footprint: Array | None
    bins: list[_core.Bins]
    border: int
    base: float
    device: Device
    threads: int | None
    whole_shape: Sequence[int] = ()

    def run(
        self,
        inputs: Sequence[Array],
        mask: Array | None,
        summaries: Sequence[Any] = (),
        out: Array | None = None,
    ) -> tuple[Array, list[BinsUsed]]:
        name, number = _MEASURES[self.measure]
        call = Call(name, inputs[0], self.device, self.threads)
        two = len(inputs) == 2
        wholes = [[] if each is None else [each] for each in (*summaries, None, None)]
        used = _core.entropy(
            number,
            call.view("a" if two else "image", inputs[0]),
            call.view("b", inputs[1]) if two else None,
            self.widths,
            self.same_width,
            call.optional_view("window", self.footprint),
            call.target(out),
            (*self.bins[0][:3], wholes[0]),
            (*self.bins[1][:3], wholes[1]),
            call.optional_view("mask", mask),
            self.border,
            self.base,
            self.whole_shape,
            call.context,
        )
        return call.result(out), [BinsUsed(count or "distinct", span) for _, count, span, _ in used]

    def __call__(self, inputs: Sequence[Array], mask: Array | None, summaries: Sequence[Any]) -> Array:
        return self.run(inputs, mask, summaries)[0]

    def lazily(self, inputs: Sequence[Array], mask: Array | None, out: Array | None) -> Array:
        from . import _dask

        name = _MEASURES[self.measure][0]
        names = ("a", "b") if len(inputs) == 2 else ("image",)
        inputs = [_dask.checked(name, *pair) for pair in zip(names, inputs, strict=True)]
        mask = _dask.checked(name, "mask", mask)
        shape = inputs[0].shape
        if other := {np.shape(each) for each in (*inputs, mask) if each is not None} - {shape}:
            raise ValueError(
                f"{name}: the arrays are {shape} and {other.pop()}; they must have the same shape"
            )
        task = replace(self, whole_shape=shape, **_dask.for_tasks(name, out, {"threads": self.threads}))
        # With no points this costs nothing, and refuses what the whole would.
        replace(task, device="cpu").run(
            [np.empty((0,) * len(shape), getattr(each, "dtype", float)) for each in inputs], None
        )
        widths = (
            np.shape(self.footprint)
            if self.footprint is not None
            else self.widths * (len(shape) if self.same_width else 1)
        )
        return _dask.entropy(
            task, inputs, mask, self.bins, widths, self.border == 2, self.measure not in ("entropy", "joint")
        )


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
    """Any of the measures, and the bins that it settled on, unless it is lazy."""
    call = Call(_MEASURES[measure][0], None, device, threads)
    for argument, value in (("window", window), ("bins", bins), ("range", limits)):
        call.plain(argument, value)
    two = len(inputs) == 2
    each_bins = bins if two and _is_pair(bins) else (bins, bins)
    each_range = (
        limits
        if two and _is_pair(limits) and all(part is None or np.ndim(part) for part in limits)
        else (limits, limits)
    )

    # A flat sequence holds widths, except that for a 1D image one of only zeros and ones is a footprint.
    rank = np.ndim(window)
    listed = rank == 1 and (np.ndim(inputs[0]) > 1 or any(point != 0 and point != 1 for point in window))
    footprint = rank > 0 and not listed
    task = _Task(
        measure,
        [] if footprint else [call.integer("window", width) for width in (window if listed else [window])],
        rank == 0,
        window if footprint else None,
        [_bins(call, each_bins[0], each_range[0]), _bins(call, each_bins[1], each_range[1])],
        call.choice("border", border, ("crop", "symmetric", "wrap")),
        call.real("base", base),
        device,
        threads,
    )
    if any(map(is_lazy, (*inputs, mask))):
        return task.lazily(inputs, mask, out), []
    return task.run(inputs, mask, out=out)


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
    if is_lazy(vectors):
        from . import _dask

        return _dask.direction_bins(direction_bins, vectors, out, bins=bins, device=device, threads=threads)
    call = Call("direction_bins", vectors, device, threads)
    _core.direction_bins(
        call.view("vectors", vectors), call.target(out), call.integer("bins", bins), call.context
    )
    return call.result(out)

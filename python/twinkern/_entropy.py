"""Local entropy maps. docs/entropy.md has the definitions, and how to choose bins."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from . import _core
from ._arguments import choice, integer, plain, real
from ._arrays import Array, is_array, is_labelled, rank_of
from ._call import Call
from ._devices import Device
from ._operations import OPERATIONS, Operation, Options, Signature, apply, is_direct, register

Window: TypeAlias = Array
Bins: TypeAlias = int | Literal["distinct"] | Sequence[float] | Array | None
Range: TypeAlias = tuple[float, float] | None
BinsPair: TypeAlias = Bins | tuple[Bins, Bins]
RangePair: TypeAlias = Range | tuple[Range, Range]
Border: TypeAlias = Literal["crop", "symmetric", "wrap"]

MEASURES = {
    "entropy": "local_entropy",
    "joint": "local_joint_entropy",
    "conditional": "local_conditional_entropy",
    "mi": "local_mutual_information",
    "nmi": "local_mutual_information",
}
WINDOW_OPTIONS = {"widths": list[int], "same_width": bool}
# Each input has these, as `a_rule` and so on.
BIN_OPTIONS = {"rule": str, "count": int, "range": list[float] | None, "edges": list[float] | None}


class BinsUsed(NamedTuple):
    bins: int | Literal["distinct"]
    range: Range
    edges: list[float]

    @staticmethod
    def of(used: _core.BinsUsed) -> list[BinsUsed]:
        both = (each for each in (used.first, used.second) if each is not None)
        return [BinsUsed(each.count or "distinct", each.range, each.edges) for each in both]

    def again(self) -> Bins:
        """As the argument `bins` that gives the same map."""
        return np.array(self.edges) if self.edges else self.bins


def bins_of(options: Options, argument: str, whole: _core.ValueSummary | None = None) -> _core.Bins:
    """Of the input of that name. `whole` summarises the array that the input is a part of."""
    rule, count, limits, edges = (options[f"{argument}_{part}"] for part in BIN_OPTIONS)
    return _core.Bins(rule=_core.BinRule[rule], count=count, range=limits, whole=whole, edges=edges or [])


def widths_or_footprint(
    name: str, rank: int, window: Array | None, options: Options
) -> tuple[list[int], Array]:
    """The window's width on each axis of an image of that rank, and its footprint or None."""
    if options["same_width"]:
        return list(options["widths"]) * rank, None
    points = list(options["widths"]) if window is None else window
    if rank_of(points) == 0:
        return [integer(name, "window", points)] * rank, None
    if rank_of(points) > 1:
        return list(np.shape(points)), points
    # A flat sequence holds widths, except that for a 1D image one of only zeros and ones is a footprint.
    listed = points.tolist() if hasattr(points, "tolist") else points
    if rank == 1 and all(point in (0, 1) for point in listed):
        return [len(listed)], listed
    return [integer(name, "window", width) for width in listed], None


def window_of(call: Call, rank: int, window: Array | None, options: Options) -> _core.Window:
    if isinstance(window, _core.ArraySpec):
        return _core.Window(1)  # No shape depends on it.
    widths, footprint = widths_or_footprint(call.name, rank, window, options)
    if footprint is not None:
        return _core.Window(call.view("window", footprint))
    return _core.Window(options["widths"][0] if options["same_width"] else widths)


def _map_and_bins(
    name: str,
    /,
    *,
    mask: Array | None,
    window: Array | None,
    out: Array | None,
    whole_shape: Sequence[int] = (),
    summaries: Sequence[_core.ValueSummary | None] = (None, None),
    **given: Any,
) -> tuple[Array, _core.BinsUsed]:
    """`given` holds the inputs and the options. Those of a chunk of a Dask array come with the whole's."""
    first, *second = OPERATIONS[name].required
    call = Call(name, first, given[first], given["device"], given["threads"])
    options = _core.EntropyOptions(
        bins=bins_of(given, first, summaries[0]),
        second_bins=bins_of(given, second[0], summaries[1]) if second else None,
        mask=call.optional_view("mask", mask),
        border=choice(name, "border", given["border"], _core.Border),
        base=real(name, "base", given["base"]),
        normalized=given.get("normalized"),
        whole_shape=whole_shape,
    )
    views = [call.view(argument, given[argument]) for argument in second]
    measure: _core.Measure = getattr(_core, name)
    return measure(call, *views, window_of(call, rank_of(given[first]), window, given), options, out)


def _map(name: str, /, **given: Any) -> Array:
    return _map_and_bins(name, **given)[0]


def _signature(ranks: Mapping[str, int], options: Options) -> Signature:
    axes = tuple(range(next(iter(ranks.values()))))
    return Signature({argument: axes for argument in ranks if argument != "window"}, [axes])


def _register(name: str, inputs: tuple[str, ...], **more: Any) -> None:
    bins = {f"{argument}_{part}": kind for argument in inputs for part, kind in BIN_OPTIONS.items()}
    options = WINDOW_OPTIONS | bins | {"border": str, "base": float} | more
    register(Operation(name, "entropy", partial(_map, name), _signature, options, inputs, ("mask", "window")))


_register("local_entropy", ("image",))
_register("local_joint_entropy", ("a", "b"))
_register("local_conditional_entropy", ("a", "b"))
_register("local_mutual_information", ("a", "b"), normalized=bool)


def _is_pair(value: Any) -> bool:
    return isinstance(value, (tuple, list, np.ndarray)) and len(value) == 2


def _rule_count_and_edges(name: str, bins: Any) -> tuple[str, int, list[float] | None]:
    if bins is None:
        return "automatic", 0, None
    if isinstance(bins, range) or (is_array(bins) and rank_of(bins) > 0):
        edges = bins.tolist() if hasattr(bins, "tolist") else bins
        return "listed", 0, [real(name, "bins", edge) for edge in edges]
    if not isinstance(bins, str):
        return "equal", integer(name, "bins", bins), None
    if bins != "distinct":
        raise ValueError(f"{name}: bins is {bins!r}; use 'distinct', a count, edges or None")
    return bins, 0, None


def _range(name: str, limits: Any) -> list[float] | None:
    if limits is None:
        return None
    if not _is_pair(limits):
        raise ValueError(f"{name}: range is {limits!r}; give (low, high)")
    return [real(name, "range", limits[0]), real(name, "range", limits[1])]


def bin_options(name: str, inputs: Sequence[str], bins: Any, limits: Any) -> Options:
    two, bins, limits = len(inputs) == 2, plain(name, "bins", bins), plain(name, "range", limits)
    if not (two and _is_pair(bins)):
        bins = (bins, bins)
    if not (two and _is_pair(limits) and all(part is None or is_array(part) for part in limits)):
        limits = (limits, limits)
    options: Options = {}
    for place, argument in enumerate(inputs):
        rule, count, edges = _rule_count_and_edges(name, bins[place])
        parts = (rule, count, _range(name, limits[place]), edges)
        options |= {f"{argument}_{part}": value for part, value in zip(BIN_OPTIONS, parts, strict=True)}
    return options


def window_options(name: str, image: Array, window: Window) -> tuple[Array | None, Options]:
    """Whole numbers are options, which a compiler sees. Anything else is an array."""
    if isinstance(window, dict):
        if not is_labelled(image) or not set(window) <= set(image.dims):
            raise ValueError(f"{name}: window names {tuple(window)}, which must be dimensions of a DataArray")
        window = [window.get(dim, 1) for dim in image.dims]
    if isinstance(plain(name, "window", window), range):
        window = list(window)
    if not is_array(window):
        return None, {"widths": [integer(name, "window", window)], "same_width": True}
    if isinstance(window, (list, tuple)) and all(isinstance(width, (int, np.integer)) for width in window):
        return None, {"widths": [integer(name, "window", width) for width in window], "same_width": False}
    return window, {"widths": [], "same_width": False}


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
    """Any of the measures, and the bins that it settled on if the arrays are direct."""
    operation = OPERATIONS[MEASURES[measure]]
    name = operation.name
    footprint, options = window_options(name, inputs[0], window)
    options.update(bin_options(name, operation.required, bins, limits))
    options.update(border=border, base=base, device=device, threads=threads)
    if "normalized" in operation.options:
        options["normalized"] = measure == "nmi"
    arrays: dict[str, Array] = {
        **dict(zip(operation.required, inputs, strict=True)),
        "mask": mask,
        "window": footprint,
    }
    if not is_direct(*arrays.values(), out):
        return apply(operation, arrays, options, out), []
    values, used = _map_and_bins(name, **options | arrays, out=out)
    return values, BinsUsed.of(used)


def with_bins(name: str, result: Any, used: list[BinsUsed], return_bins: bool) -> Any:
    if not return_bins:
        return result
    if not used:
        raise TypeError(
            f"{name}: return_bins needs arrays that are not lazy, labelled or traced; "
            "pass their values, or give bins"
        )
    bins = tuple(each.again() for each in used)
    return result, bins if len(bins) == 2 else bins[0]


def _map_of(measure: str, inputs: Sequence[Array], return_bins: bool, *arguments: Any) -> Any:
    return with_bins(MEASURES[measure], *entropy_map(measure, inputs, *arguments), return_bins)


def local_entropy(
    image: Array,
    window: Window,
    *,
    bins: Bins = None,
    range: Range = None,
    mask: Array | None = None,
    border: Border = "crop",
    base: float = 2,
    return_bins: bool = False,
    out: Array | None = None,
    device: Device = None,
    threads: int | None = None,
) -> Array:
    """The entropy of the window around each point, as float32.

    `window` is a width, a width per axis, a footprint array or, for a DataArray, a dict of widths by
    dimension. `bins` is "distinct" for a bin per value, a count of equal bins over `range`, their edges, or
    None: distinct for whole-numbered data, else 256 between the 0.5 and 99.5 percentiles. NaN, values outside
    `range` and points where `mask` is zero or NaN are not counted. With `return_bins` the result is the map
    and the bins that were used, in a form that `bins` takes.

    >>> tk.local_entropy([0, 1, 2, 3], 3, mask=[1, 0, 1, 1])
    array([0., 1., 1., 1.], dtype=float32)
    """
    return _map_of(
        "entropy", [image], return_bins, window, bins, range, mask, border, base, out, device, threads
    )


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
    return_bins: bool = False,
    out: Array | None = None,
    device: Device = None,
    threads: int | None = None,
) -> Array:
    """H(a, b) of each window. As `local_entropy`; `bins` and `range` may be pairs, one for each input.

    >>> tk.local_joint_entropy([0, 0, 1, 1], [0, 1, 0, 1], 7)
    array([2., 2., 2., 2.], dtype=float32)
    """
    return _map_of(
        "joint", [a, b], return_bins, window, bins, range, mask, border, base, out, device, threads
    )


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
    return_bins: bool = False,
    out: Array | None = None,
    device: Device = None,
    threads: int | None = None,
) -> Array:
    """H(a | b) of each window. Automatic bins are as in `local_mutual_information`.

    >>> tk.local_conditional_entropy([0, 0, 1, 1], [0, 1, 0, 1], 7)
    array([1., 1., 1., 1.], dtype=float32)
    """
    return _map_of(
        "conditional", [a, b], return_bins, window, bins, range, mask, border, base, out, device, threads
    )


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
    return_bins: bool = False,
    out: Array | None = None,
    device: Device = None,
    threads: int | None = None,
) -> Array:
    """I(a; b) of each window, or with `normalized` 2 I(a; b) / (H(a) + H(b)), which lies between 0 and 1.

    Automatic bins number the cube root of ten times the window's size, or are distinct if there are fewer
    values: with many bins a window of noise looks like shared information.

    >>> tk.local_mutual_information([0, 0, 1, 1], [5, 5, 7, 7], 7)
    array([1., 1., 1., 1.], dtype=float32)
    """
    return _map_of(
        "nmi" if normalized else "mi",
        [a, b],
        return_bins,
        window,
        bins,
        range,
        mask,
        border,
        base,
        out,
        device,
        threads,
    )


def _direction_bins(
    vectors: Array, bins: int, out: Array | None, device: Device, threads: int | None
) -> Array:
    call = Call("direction_bins", "vectors", vectors, device, threads)
    return _core.direction_bins(call, integer(call.name, "bins", bins), out)


def _direction_signature(ranks: Mapping[str, int], options: Options) -> Signature:
    axes = tuple(range(ranks["vectors"]))
    return Signature({"vectors": axes}, [axes[:-1]])


_DIRECTION_BINS = register(
    Operation(
        "direction_bins", "directions", _direction_bins, _direction_signature, {"bins": int}, ("vectors",)
    )
)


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
    return apply(
        _DIRECTION_BINS, {"vectors": vectors}, {"bins": bins, "device": device, "threads": threads}, out
    )

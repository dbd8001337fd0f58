"""Entropy and mutual information of whole arrays, as one number."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from . import _core
from ._arguments import real
from ._arrays import Array, is_lazy, rank_of
from ._call import Call
from ._devices import Device
from ._entropy import MEASURES, Bins, BinsPair, BinsUsed, Range, RangePair, bin_options, bins_of, with_bins
from ._operations import Options, Signature, unfollowed

_NAMES = {measure: name.removeprefix("local_") for measure, name in MEASURES.items()}


def _arguments(
    name: str,
    options: Options,
    inputs: dict[str, Array],
    mask: Array | None,
    summaries: Sequence[_core.ValueSummary | None] = (None, None),
    whole_points: int | None = None,
) -> tuple[Call, Any, _core.EntropyOptions]:
    first, *second = inputs
    call = Call(name, first, inputs[first], options["device"], options["threads"])
    settings = _core.EntropyOptions(
        bins=bins_of(options, first, summaries[0]),
        second_bins=bins_of(options, second[0], summaries[1]) if second else None,
        mask=call.optional_view("mask", mask),
        base=options["base"],
        whole_points=whole_points,
    )
    return call, call.view("b", inputs["b"]) if second else None, settings


def count_points(name: str, options: Options, a: Array, b: Array, mask: Array | None) -> int:
    return _core.count_points(*_arguments(name, options, {"a": a, "b": b}, mask))


def count_bins(
    measure: str, options: Options, inputs: dict[str, Array], mask: Array | None, *whole: Any
) -> _core.Histogram:
    """A chunk of a Dask array comes with the whole's summaries, and its count of points."""
    call, b, settings = _arguments(_NAMES[measure], options, inputs, mask, *whole)
    return _core.count_bins(call, _core.Information[measure], b, settings)


def whole_measure(
    measure: str,
    inputs: Sequence[Array],
    bins: Any,
    limits: Any,
    mask: Array | None,
    base: float,
    device: Device,
    threads: int | None,
) -> tuple[Any, list[BinsUsed]]:
    """Any of the measures, and the bins that it settled on unless the arrays are lazy."""
    name, arguments = _NAMES[measure], ("a", "b") if len(inputs) == 2 else ("image",)
    options = bin_options(name, arguments, bins, limits)
    options.update(base=real(name, "base", base), device=device, threads=threads)
    given = {**dict(zip(arguments, inputs, strict=True)), "mask": mask}
    axes = tuple(range(rank_of(inputs[0])))
    arrays, _ = unfollowed(name, given, Signature(dict.fromkeys(given, axes), []))
    if any(map(is_lazy, arrays.values())):
        from . import _dask_entropy

        return _dask_entropy.whole_measure(name, measure, options, arrays), []
    mask = arrays.pop("mask")
    call, b, settings = _arguments(name, options, arrays, mask)
    value, used = _core.measure_whole(call, _core.Information[measure], b, settings)
    return value, BinsUsed.of(used)


def _number(measure: str, return_bins: bool, *arguments: Any) -> Any:
    return with_bins(_NAMES[measure], *whole_measure(measure, *arguments), return_bins)


def entropy(
    image: Array,
    *,
    bins: Bins = None,
    range: Range = None,
    mask: Array | None = None,
    base: float = 2,
    return_bins: bool = False,
    device: Device = None,
    threads: int | None = None,
) -> Any:
    """The entropy of all the values, as a float, or as a lazy scalar for Dask. Options are local_entropy's.

    >>> tk.entropy([0, 1, 2, 3])
    2.0
    """
    return _number("entropy", return_bins, [image], bins, range, mask, base, device, threads)


def joint_entropy(
    a: Array,
    b: Array,
    *,
    bins: BinsPair = None,
    range: RangePair = None,
    mask: Array | None = None,
    base: float = 2,
    return_bins: bool = False,
    device: Device = None,
    threads: int | None = None,
) -> Any:
    """H(a, b) of whole arrays.

    >>> tk.joint_entropy([0, 0, 1, 1], [0, 1, 0, 1])
    2.0
    """
    return _number("joint", return_bins, [a, b], bins, range, mask, base, device, threads)


def conditional_entropy(
    a: Array,
    b: Array,
    *,
    bins: BinsPair = None,
    range: RangePair = None,
    mask: Array | None = None,
    base: float = 2,
    return_bins: bool = False,
    device: Device = None,
    threads: int | None = None,
) -> Any:
    """H(a | b) of whole arrays, with the automatic bins of mutual_information.

    >>> tk.conditional_entropy([0, 0, 1, 1], [0, 1, 0, 1])
    1.0
    """
    return _number("conditional", return_bins, [a, b], bins, range, mask, base, device, threads)


def mutual_information(
    a: Array,
    b: Array,
    *,
    normalized: bool = False,
    bins: BinsPair = None,
    range: RangePair = None,
    mask: Array | None = None,
    base: float = 2,
    return_bins: bool = False,
    device: Device = None,
    threads: int | None = None,
) -> Any:
    """I(a; b) of whole arrays, or with `normalized` 2 I(a; b) / (H(a) + H(b)).

    For N points, automatic bins are distinct for up to (10 N)^(1/3) values, and else number 2 N^(1/4).

    >>> tk.mutual_information([0, 0, 1, 1], [5, 5, 7, 7])
    1.0
    """
    measure = "nmi" if normalized else "mi"
    return _number(measure, return_bins, [a, b], bins, range, mask, base, device, threads)

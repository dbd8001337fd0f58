"""Maps of grey-level co-occurrence features. docs/texture.md has the definitions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from . import _core
from ._arguments import choice, integer, real
from ._arrays import Array, is_labelled, rank_of
from ._call import Call
from ._devices import Device
from ._entropy import (
    BIN_OPTIONS,
    WINDOW_OPTIONS,
    Bins,
    BinsUsed,
    Border,
    Range,
    Window,
    bin_options,
    bins_of,
    window_of,
    window_options,
    with_bins,
)
from ._operations import Operation, Options, Signature, apply, is_direct, register

_NAME = "local_glcm"
FEATURES = tuple(_core.GlcmFeature.__members__)


def _maps_and_levels(
    *,
    image: Array,
    mask: Array | None,
    window: Array | None,
    out: Array | None,
    summaries: Sequence[_core.ValueSummary | None] = (None,),
    **given: Any,
) -> tuple[Array, _core.Bins]:
    call = Call(_NAME, "image", image, given["device"], given["threads"])
    options = _core.GlcmOptions(
        features=[_core.GlcmFeature(number) for number in given["features"]],
        bins=bins_of(given, "image", summaries[0]),
        bin_width=given["bin_width"],
        mask=call.optional_view("mask", mask),
        border=choice(_NAME, "border", given["border"], _core.Border),
        distance=given["distance"],
    )
    return _core.local_glcm(call, window_of(call, rank_of(image), window, given), options, out)


def _maps(**given: Any) -> Array:
    return _maps_and_levels(**given)[0]


def _signature(ranks: Mapping[str, int], options: Options) -> Signature:
    axes = tuple(range(ranks["image"]))
    return Signature({argument: axes for argument in ranks if argument != "window"}, [("feature", *axes)])


_OPTIONS: dict[str, Any] = {
    **WINDOW_OPTIONS,
    **{f"image_{part}": kind for part, kind in BIN_OPTIONS.items()},
    "features": list[int],
    "bin_width": float | None,
    "border": str,
    "distance": int,
}
_OPERATION = register(
    Operation(_NAME, "entropy", _maps, _signature, _OPTIONS, ("image",), ("mask", "window"))
)


def _chosen(features: str | Sequence[str] | None) -> list[str]:
    names = FEATURES if features is None else [features] if isinstance(features, str) else list(features)
    if not names or any(name not in FEATURES for name in names):
        fault = next((f"has {name!r}" for name in names if name not in FEATURES), "is empty")
        raise ValueError(f"{_NAME}: features {fault}; choose among {', '.join(FEATURES)}")
    return list(dict.fromkeys(names))


def local_glcm(
    image: Array,
    window: Window,
    features: str | Sequence[str] | None = None,
    *,
    bins: Bins = None,
    bin_width: float | None = None,
    range: Range = None,
    mask: Array | None = None,
    distance: int = 1,
    border: Border = "crop",
    return_bins: bool = False,
    device: Device = None,
    threads: int | None = None,
) -> Any:
    """A float32 map of each feature of the window's co-occurrence matrices, as a dict by name.

    The features are joint_entropy, sum_entropy, difference_entropy, imc1, imc2, joint_energy, contrast,
    inverse_difference_moment and correlation; all by default. Each is the mean over the 4 or 13 directions of
    pairs of points that lie `distance` apart. Grey levels are the numbers of `bins`, or of bins of
    `bin_width`. By default there are 32, or one for each whole number if that makes no more. The other
    options are local_entropy's.

    >>> tk.local_glcm([0, 0, 2, 2], 3, "contrast")
    {'contrast': array([0., 2., 2., 0.], dtype=float32)}
    """
    names = _chosen(features)
    footprint, options = window_options(_NAME, image, window)
    options.update(bin_options(_NAME, ("image",), bins, range))
    options.update(
        features=[FEATURES.index(name) for name in names],
        bin_width=None if bin_width is None else real(_NAME, "bin_width", bin_width),
        border=border,
        distance=integer(_NAME, "distance", distance),
        device=device,
        threads=threads,
    )
    arrays = {"image": image, "mask": mask, "window": footprint}
    if is_direct(*arrays.values()):
        maps, levels = _maps_and_levels(**options | arrays, out=None)
        used = [BinsUsed(levels.count, None, levels.edges)]
    else:
        maps, used = apply(_OPERATION, arrays, options), []
    by_name = {
        name: maps[place].rename(name) if is_labelled(maps) else maps[place]
        for place, name in enumerate(names)
    }
    return with_bins(_NAME, by_name, used, return_bins)

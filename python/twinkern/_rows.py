"""Reductions and trend removal along rows. docs/rows.md gives the result types and the error bounds."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np

from . import _core
from ._arguments import choice, integer, integers
from ._arrays import Array, is_labelled, is_tensor
from ._devices import Device
from ._operations import (
    OPERATIONS,
    Operation,
    Options,
    Reduced,
    Signature,
    apply,
    is_direct,
    reduced_axes,
    register,
)

Axis: TypeAlias = Hashable
"""A number or, for a DataArray, also the name of a dimension."""
Axes: TypeAlias = Axis | Sequence[Axis] | None
"""One, several, or None for all."""

_TRENDS = {"c": _core.Trend.constant, "l": _core.Trend.linear, **_core.Trend.__members__}


def _reduced(ranks: Mapping[str, int], options: Options) -> Signature:
    axes = tuple(range(ranks["x"]))
    reduced = reduced_axes(options["axis"], len(axes))
    if options["keepdims"]:
        return Signature({"x": axes}, [tuple(Reduced(axis) if axis in reduced else axis for axis in axes)])
    return Signature({"x": axes}, [tuple(axis for axis in axes if axis not in reduced)])


def _kept(ranks: Mapping[str, int], options: Options) -> Signature:
    axes = tuple(range(ranks["x"]))
    if "times" not in ranks:
        return Signature({"x": axes}, [axes])
    return Signature({"x": axes, "times": tuple(reduced_axes([options["axis"]], len(axes)))}, [axes])


def _as_numbers(x: Array, times: Array) -> Array:
    """Looks up the name of a coordinate, and counts dates and durations in their own unit."""
    if isinstance(times, str):
        if not is_labelled(x) or times not in x.coords:
            raise ValueError(
                f"detrend: times is {times!r}, but x has no such coordinate; give an array of times"
            )
        times = x.coords[times]
    if is_tensor(times) or getattr(getattr(times, "dtype", None), "kind", "") not in ("m", "M"):
        return times
    dates = np.asarray(times, times.dtype.base)  # pandas's dates with a time zone are given in UTC.
    if np.isnat(dates).any():
        raise ValueError("detrend: times holds NaT; give every sample a time")
    if dates.dtype.kind == "M" and np.datetime_data(dates.dtype)[0] in "YM":
        dates = dates.astype("M8[D]")  # Years and months differ in length.
    return (times if is_labelled(times) else dates).astype(np.int64)


def _detrend(
    x: Array,
    axis: Axis,
    type: str,
    bp: list[int],
    order: int | None,
    times: Array | None,
    skipna: bool,
    out: Array | None,
    device: Device,
    threads: int | None,
) -> Array:
    trend = _TRENDS[type] if type in _TRENDS else choice("detrend", "type", type, _core.Trend)
    return _core.detrend(x, axis, trend, bp, order, times, skipna, out, device, threads)


def _register(name: str, run: Callable[..., Array], signature: Any, *optional: str, **options: Any) -> None:
    register(Operation(name, "rows", run, signature, {**options, "skipna": bool}, ("x",), optional))


def _register_reduction(name: str, **options: Any) -> None:
    _register(name, getattr(_core, name), _reduced, axis=list[int] | None, keepdims=bool, **options)


_register_reduction("sum")
_register_reduction("mean")
_register_reduction("var", ddof=float)
_register_reduction("std", ddof=float)
_register_reduction("min")
_register_reduction("max")
_register("remove_dc", partial(_core.remove_dc, return_mean=False), _kept, axis=int, window=int | None)
_register("detrend", _detrend, _kept, "times", axis=int, type=str, bp=list[int], order=int | None)


def _apply(name: str, x: Array, out: Array | None, **options: Any) -> Array:
    return apply(OPERATIONS[name], {"x": x}, options, out)


def _reduce(name: str, x: Array, out: Array | None, axis: Axes, **options: Any) -> Array:
    listed = axis if axis is None or isinstance(axis, (tuple, list)) else (axis,)
    return _apply(name, x, out, axis=listed, **options)


def sum(
    x: Array,
    axis: Axes = -1,
    *,
    keepdims: bool = False,
    skipna: bool = False,
    out: Array | None = None,
    device: Device = None,
    threads: int | None = None,
) -> Array:
    """The sum of each row. Integers are summed exactly in 64 bits, and overflow is an error.

    >>> tk.sum(np.ones((2, 128), np.float32))
    array([128., 128.], dtype=float32)
    >>> tk.sum(np.ones((2, 3, 4)), axis=(0, 2), keepdims=True).shape
    (1, 3, 1)
    """
    if is_direct(x, out):
        return _core.sum(x, axis, keepdims, skipna, out, device, threads)
    return _reduce("sum", x, out, axis, keepdims=keepdims, skipna=skipna, device=device, threads=threads)


def mean(
    x: Array,
    axis: Axes = -1,
    *,
    keepdims: bool = False,
    skipna: bool = False,
    out: Array | None = None,
    device: Device = None,
    threads: int | None = None,
) -> Array:
    """The mean of each row.

    >>> tk.mean([[1.0, 2.0], [3.0, np.nan]], skipna=True)
    array([1.5, 3. ])
    """
    if is_direct(x, out):
        return _core.mean(x, axis, keepdims, skipna, out, device, threads)
    return _reduce("mean", x, out, axis, keepdims=keepdims, skipna=skipna, device=device, threads=threads)


def var(
    x: Array,
    axis: Axes = -1,
    *,
    keepdims: bool = False,
    ddof: float = 0,
    skipna: bool = False,
    out: Array | None = None,
    device: Device = None,
    threads: int | None = None,
) -> Array:
    """The variance of each row: the sum of squared deviations over (count - `ddof`).

    >>> tk.var([[1e15 + 1, 1e15 + 3]])
    array([1.])
    """
    if is_direct(x, out):
        return _core.var(x, axis, keepdims, ddof, skipna, out, device, threads)
    return _reduce(
        "var", x, out, axis, keepdims=keepdims, ddof=ddof, skipna=skipna, device=device, threads=threads
    )


def std(
    x: Array,
    axis: Axes = -1,
    *,
    keepdims: bool = False,
    ddof: float = 0,
    skipna: bool = False,
    out: Array | None = None,
    device: Device = None,
    threads: int | None = None,
) -> Array:
    """The square root of `var`.

    >>> tk.std([[1, 2, 3]], ddof=1)
    array([1.])
    """
    if is_direct(x, out):
        return _core.std(x, axis, keepdims, ddof, skipna, out, device, threads)
    return _reduce(
        "std", x, out, axis, keepdims=keepdims, ddof=ddof, skipna=skipna, device=device, threads=threads
    )


def min(
    x: Array,
    axis: Axes = -1,
    *,
    keepdims: bool = False,
    skipna: bool = False,
    out: Array | None = None,
    device: Device = None,
    threads: int | None = None,
) -> Array:
    """The least sample of each row, in the input's type.

    >>> tk.min([[3, 1], [2, 4]], axis=0)
    array([2, 1])
    """
    if is_direct(x, out):
        return _core.min(x, axis, keepdims, skipna, out, device, threads)
    return _reduce("min", x, out, axis, keepdims=keepdims, skipna=skipna, device=device, threads=threads)


def max(
    x: Array,
    axis: Axes = -1,
    *,
    keepdims: bool = False,
    skipna: bool = False,
    out: Array | None = None,
    device: Device = None,
    threads: int | None = None,
) -> Array:
    """The greatest sample of each row, in the input's type.

    >>> tk.max([[3, 1], [2, 4]], axis=0)
    array([3, 4])
    """
    if is_direct(x, out):
        return _core.max(x, axis, keepdims, skipna, out, device, threads)
    return _reduce("max", x, out, axis, keepdims=keepdims, skipna=skipna, device=device, threads=threads)


def remove_dc(
    x: Array,
    axis: Axis = -1,
    *,
    window: int | None = None,
    return_mean: bool = False,
    skipna: bool = False,
    out: Array | None = None,
    device: Device = None,
    threads: int | None = None,
) -> Array:
    """Each row less its mean; with `return_mean`, that and the means. `out` may be `x`.

    With a `window`, each sample less the mean of that many samples about it, cropped at the ends of the row.

    >>> tk.remove_dc([[1.0, 2.0, 6.0]], return_mean=True)
    (array([[-2., -1.,  3.]]), array([3.]))
    >>> tk.remove_dc([1.0, 2.0, 6.0, 1.0], window=3)
    array([-0.5, -1. ,  3. , -2.5])
    """
    if window is not None:
        window = integer("remove_dc", "window", window)
        if return_mean:
            raise ValueError("remove_dc: with a window there is no return_mean; subtract the result from x")
    if is_direct(x, out):
        return _core.remove_dc(x, axis, window, return_mean, skipna, out, device, threads)
    options = {"skipna": skipna, "device": device, "threads": threads}
    # Before `out` may overwrite x.
    means = _reduce("mean", x, None, (axis,), keepdims=False, **options) if return_mean else None
    centred = _apply("remove_dc", x, out, axis=axis, window=window, **options)
    return (centred, means) if return_mean else centred


def detrend(
    x: Array,
    axis: Axis = -1,
    type: Literal["linear", "constant", "l", "c"] = "linear",
    bp: int | Sequence[int] = 0,
    overwrite_data: bool = False,
    *,
    order: int | None = None,
    times: Array | None = None,
    skipna: bool = False,
    out: Array | None = None,
    device: Device = None,
    threads: int | None = None,
) -> Array:
    """Each row less its least-squares line or its mean, as scipy.signal.detrend.

    `order`, from 0 to 10, fits a polynomial of that degree instead. `times` has the time of each sample where
    they are not evenly spaced: numbers, dates or, for a DataArray, the name of a coordinate.

    The trend is fitted anew from each break point in `bp`. SciPy's `overwrite_data` only permits overwriting,
    and `x` is left alone; pass `out=x` to work in place.

    >>> tk.detrend([1.0, 2.0, 3.0, 9.0, 7.0], bp=3)
    array([0., 0., 0., 0., 0.])
    """
    if times is not None:
        times = _as_numbers(x, times)
    if is_direct(x, times, out):
        points = bp if _core.is_list_of_integers(bp) else integers("detrend", "bp", bp)
        return _detrend(x, axis, type, points, order, times, skipna, out, device, threads)
    options = {
        "axis": axis,
        "type": type,
        "bp": integers("detrend", "bp", bp),
        "order": order,
        "skipna": skipna,
    }
    where = {"device": device, "threads": threads}
    return apply(OPERATIONS["detrend"], {"x": x, "times": times}, options | where, out)

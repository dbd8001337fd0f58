"""Reductions and trend removal along one axis. docs/rows.md gives the result types and the error bounds."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, TypeAlias

from . import _core
from ._arguments import choice, integers
from ._arrays import Array
from ._devices import Device
from ._operations import OPERATIONS, Operation, Options, Signature, apply, is_direct, register

Axis: TypeAlias = Hashable
"""A number or, for a DataArray, also the name of a dimension."""

_TRENDS = {"c": _core.Trend.constant, "l": _core.Trend.linear, **_core.Trend.__members__}


def _reduced(ranks: Mapping[str, int], options: Options) -> Signature:
    axes = tuple(range(ranks["x"]))
    return Signature(
        {"x": axes}, [tuple(axis for axis in axes if options["axis"] not in (axis, axis - len(axes)))]
    )


def _kept(ranks: Mapping[str, int], options: Options) -> Signature:
    axes = tuple(range(ranks["x"]))
    return Signature({"x": axes}, [axes])


def _detrend(
    x: Array,
    axis: Axis,
    type: str,
    bp: list[int],
    skipna: bool,
    out: Array | None,
    device: Device,
    threads: int | None,
) -> Array:
    trend = _TRENDS[type] if type in _TRENDS else choice("detrend", "type", type, _core.Trend)
    return _core.detrend(x, axis, trend, bp, skipna, out, device, threads)


def _register(name: str, run: Callable[..., Array], signature: Any, **options: Any) -> None:
    register(Operation(name, "rows", run, signature, {"axis": int, **options, "skipna": bool}, ("x",)))


_register("sum", _core.sum, _reduced)
_register("mean", _core.mean, _reduced)
_register("var", _core.var, _reduced, ddof=float)
_register("std", _core.std, _reduced, ddof=float)
_register("min", _core.min, _reduced)
_register("max", _core.max, _reduced)
_register("remove_dc", partial(_core.remove_dc, return_mean=False), _kept)
_register("detrend", _detrend, _kept, type=str, bp=list[int])


def _apply(name: str, x: Array, out: Array | None, **options: Any) -> Array:
    return apply(OPERATIONS[name], {"x": x}, options, out)


def sum(
    x: Array,
    axis: Axis = -1,
    *,
    skipna: bool = False,
    out: Array | None = None,
    device: Device = None,
    threads: int | None = None,
) -> Array:
    """The sum of each row. Integers are summed exactly in 64 bits, and overflow is an error.

    >>> tk.sum(np.ones((2, 128), np.float32))
    array([128., 128.], dtype=float32)
    """
    if is_direct(x, out):
        return _core.sum(x, axis, skipna, out, device, threads)
    return _apply("sum", x, out, axis=axis, skipna=skipna, device=device, threads=threads)


def mean(
    x: Array,
    axis: Axis = -1,
    *,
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
        return _core.mean(x, axis, skipna, out, device, threads)
    return _apply("mean", x, out, axis=axis, skipna=skipna, device=device, threads=threads)


def var(
    x: Array,
    axis: Axis = -1,
    *,
    ddof: float = 0,
    skipna: bool = False,
    out: Array | None = None,
    device: Device = None,
    threads: int | None = None,
) -> Array:
    """The variance of each row, divided by its count less `ddof`.

    >>> tk.var([[1e15 + 1, 1e15 + 3]])
    array([1.])
    """
    if is_direct(x, out):
        return _core.var(x, axis, ddof, skipna, out, device, threads)
    return _apply("var", x, out, axis=axis, ddof=ddof, skipna=skipna, device=device, threads=threads)


def std(
    x: Array,
    axis: Axis = -1,
    *,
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
        return _core.std(x, axis, ddof, skipna, out, device, threads)
    return _apply("std", x, out, axis=axis, ddof=ddof, skipna=skipna, device=device, threads=threads)


def min(
    x: Array,
    axis: Axis = -1,
    *,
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
        return _core.min(x, axis, skipna, out, device, threads)
    return _apply("min", x, out, axis=axis, skipna=skipna, device=device, threads=threads)


def max(
    x: Array,
    axis: Axis = -1,
    *,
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
        return _core.max(x, axis, skipna, out, device, threads)
    return _apply("max", x, out, axis=axis, skipna=skipna, device=device, threads=threads)


def remove_dc(
    x: Array,
    axis: Axis = -1,
    *,
    return_mean: bool = False,
    skipna: bool = False,
    out: Array | None = None,
    device: Device = None,
    threads: int | None = None,
) -> Array:
    """Each row less its mean; with `return_mean`, that and the means. `out` may be `x`.

    >>> tk.remove_dc([[1.0, 2.0, 6.0]], return_mean=True)
    (array([[-2., -1.,  3.]]), array([3.]))
    """
    if is_direct(x, out):
        return _core.remove_dc(x, axis, return_mean, skipna, out, device, threads)
    options = {"axis": axis, "skipna": skipna, "device": device, "threads": threads}
    means = _apply("mean", x, None, **options) if return_mean else None  # Before `out` may overwrite x.
    centred = _apply("remove_dc", x, out, **options)
    return (centred, means) if return_mean else centred


def detrend(
    x: Array,
    axis: Axis = -1,
    type: Literal["linear", "constant", "l", "c"] = "linear",
    bp: int | Sequence[int] = 0,
    overwrite_data: bool = False,
    *,
    skipna: bool = False,
    out: Array | None = None,
    device: Device = None,
    threads: int | None = None,
) -> Array:
    """Each row less its least-squares line or its mean, as scipy.signal.detrend.

    A line is fitted anew from each break point in `bp`. SciPy's `overwrite_data` only permits overwriting,
    and `x` is left alone; pass `out=x` to work in place.

    >>> tk.detrend([1.0, 2.0, 3.0, 9.0, 7.0], bp=3)
    array([0., 0., 0., 0., 0.])
    """
    points = integers("detrend", "bp", bp)
    if is_direct(x, out):
        return _detrend(x, axis, type, points, skipna, out, device, threads)
    return _apply(
        "detrend", x, out, axis=axis, type=type, bp=points, skipna=skipna, device=device, threads=threads
    )

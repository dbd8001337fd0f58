"""Reductions and trend removal along one axis. docs/rows.md gives the result types and the error bounds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from . import _core
from ._arrays import Array, is_lazy
from ._call import Call
from ._devices import Device


def _lazily(function: Callable[..., Array], x: Array, axis: int, out: Array | None, **options: Any) -> Array:
    from . import _dask

    return _dask.along_rows(function, x, axis, out, **options)


def _reduce(
    name: str,
    x: Array,
    axis: int,
    skipna: bool,
    ddof: float,
    out: Array | None,
    device: Device,
    threads: int | None,
) -> Array:
    if is_lazy(x):
        spread = {"ddof": ddof} if name in ("var", "std") else {}
        return _lazily(globals()[name], x, axis, out, skipna=skipna, device=device, threads=threads, **spread)
    call = Call(name, x, device, threads)
    function: _core.Reduction = getattr(_core, name)
    function(
        call.view("x", x),
        call.target(out),
        call.integer("axis", axis, 31),
        bool(skipna),
        call.real("ddof", ddof),
        call.context,
    )
    return call.result(out)


def sum(
    x: Array,
    axis: int = -1,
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
    return _reduce("sum", x, axis, skipna, 0, out, device, threads)


def mean(
    x: Array,
    axis: int = -1,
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
    return _reduce("mean", x, axis, skipna, 0, out, device, threads)


def var(
    x: Array,
    axis: int = -1,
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
    return _reduce("var", x, axis, skipna, ddof, out, device, threads)


def std(
    x: Array,
    axis: int = -1,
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
    return _reduce("std", x, axis, skipna, ddof, out, device, threads)


def min(
    x: Array,
    axis: int = -1,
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
    return _reduce("min", x, axis, skipna, 0, out, device, threads)


def max(
    x: Array,
    axis: int = -1,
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
    return _reduce("max", x, axis, skipna, 0, out, device, threads)


def remove_dc(
    x: Array,
    axis: int = -1,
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
    if is_lazy(x):
        options: dict[str, Any] = {"skipna": skipna, "device": device, "threads": threads}
        centred = _lazily(remove_dc, x, axis, out, **options)
        return (centred, mean(x, axis, **options)) if return_mean else centred
    call = Call("remove_dc", x, device, threads)
    means = call.target() if return_mean else None
    _core.remove_dc(
        call.view("x", x), call.target(out), means, call.integer("axis", axis, 31), bool(skipna), call.context
    )
    return (call.result(out), call.result()) if return_mean else call.result(out)


def detrend(
    x: Array,
    axis: int = -1,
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
    if is_lazy(x):
        return _lazily(detrend, x, axis, out, type=type, bp=bp, skipna=skipna, device=device, threads=threads)
    call = Call("detrend", x, device, threads)
    trend = call.choice("type", {"c": "constant", "l": "linear"}.get(type, type), ("constant", "linear"))
    points = [call.integer("bp", point) for point in np.ravel(call.plain("bp", bp)).tolist()]
    _core.detrend(
        call.view("x", x),
        call.target(out),
        call.integer("axis", axis, 31),
        trend,
        points,
        bool(skipna),
        call.context,
    )
    return call.result(out)

"""Matrix-vector products. docs/gemv.md gives the result types and the error bound."""

from collections.abc import Mapping

from . import _core
from ._arrays import Array
from ._devices import Device
from ._operations import Operation, Options, Signature, apply, is_direct, register


def _signature(ranks: Mapping[str, int], options: Options) -> Signature:
    """A batch's axes are counted from the last, as they broadcast."""
    own = {"a": ("row", "column"), "x": ("column",), "y": ("row",)}
    batches = {argument: range(len(own[argument]) - rank, 0) for argument, rank in ranks.items()}
    axes = {argument: (*batch, *own[argument]) for argument, batch in batches.items()}
    return Signature(axes, [(*max(batches.values(), key=len), "row")])


_GEMV = register(
    Operation(
        "gemv",
        "gemv",
        _core.gemv,
        _signature,
        {"alpha": complex, "beta": complex | None, "conjugate": bool},
        ("a", "x"),
        ("y",),
    )
)


def gemv(
    a: Array,
    x: Array,
    y: Array | None = None,
    *,
    alpha: complex = 1,
    beta: complex | None = None,
    conjugate: bool = False,
    out: Array | None = None,
    device: Device = None,
    threads: int | None = None,
) -> Array:
    """alpha a x + beta y. Leading axes are a batch. For the transposed product pass `a.T`.

    `conjugate` uses the complex conjugate of `a` without making it. `y` needs a `beta`, and is left alone
    unless it is also `out`.

    >>> tk.gemv([[1, 2], [3, 4]], [10, 1])
    array([12., 34.])
    """
    if is_direct(a, x, y, out):
        return _core.gemv(a, x, y, alpha, beta, conjugate, out, device, threads)
    options = {"alpha": alpha, "beta": beta, "conjugate": conjugate, "device": device, "threads": threads}
    return apply(_GEMV, {"a": a, "x": x, "y": y}, options, out)

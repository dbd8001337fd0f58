"""Matrix-vector products. docs/gemv.md gives the result types and the error bound."""

from . import _core
from ._arrays import Array, is_lazy
from ._call import Call
from ._devices import Device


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
    if is_lazy(a) or is_lazy(x) or is_lazy(y):
        from . import _dask

        return _dask.gemv(
            gemv, a, x, y, out, alpha=alpha, beta=beta, conjugate=conjugate, device=device, threads=threads
        )
    call = Call("gemv", a, device, threads)
    call.plain("alpha", alpha)
    call.plain("beta", beta)
    try:
        factors = complex(alpha), None if beta is None else complex(beta)
    except (TypeError, ValueError):
        raise TypeError(f"gemv: alpha is {alpha!r} and beta is {beta!r}; they must be numbers") from None
    _core.gemv(
        call.view("a", a),
        call.view("x", x),
        call.optional_view("y", y),
        call.target(out),
        *factors,
        bool(conjugate),
        call.context,
    )
    return call.result(out)

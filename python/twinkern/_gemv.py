"""Matrix-vector and dot products. docs/gemv.md gives the result types and the error bound."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from . import _core
from ._arrays import Array
from ._devices import Device
from ._operations import Operation, Options, Signature, apply, is_compiling, is_direct, reduced_axes, register
from ._sparse import OPERATOR_KEYS, SparseOperator, compressed, is_sparse


def _signature(ranks: Mapping[str, int], options: Options) -> Signature:
    """A batch's axes are counted from the last, as they broadcast."""
    own = {"a": ("row", "column"), "x": ("column",), "y": ("row",)}
    batches = {argument: range(len(own[argument]) - rank, 0) for argument, rank in ranks.items()}
    axes = {argument: (*batch, *own[argument]) for argument, batch in batches.items()}
    return Signature(axes, [(*max(batches.values(), key=len), "row")])


def _sparse_signature(ranks: Mapping[str, int], options: Options) -> Signature:
    return _signature({argument: rank for argument, rank in ranks.items() if argument in ("x", "y")}, options)


def _dot_signature(ranks: Mapping[str, int], options: Options) -> Signature:
    axes = {}
    for argument, rank in ranks.items():
        labels: list[Hashable] = [*range(1 - rank, 0)]
        for axis in reduced_axes([options["axis"]], rank):
            labels.insert(axis, "summed")
        axes[argument] = tuple(labels)
    return Signature(axes, [tuple(range(1 - max(ranks.values()), 0))])


def _sparse_gemv(
    a: Array,
    x: Array,
    y: Array | None,
    alpha: complex,
    beta: complex | None,
    conjugate: bool,
    out: Array | None,
    device: Device,
    threads: int | None,
) -> Array:
    values, indices, starts, by_columns = compressed("gemv", a)
    shape = tuple(a.shape)
    if is_direct(values, x, y, out):
        return _core.sparse_gemv(
            values, indices, starts, x, y, shape, by_columns, alpha, beta, conjugate, out, device, threads
        )
    arrays = {"values": values, "indices": indices, "starts": starts, "x": x, "y": y}
    options = {"alpha": alpha, "beta": beta, "conjugate": conjugate, "device": device, "threads": threads}
    return apply(_SPARSE_GEMV, arrays, options | {"shape": shape, "by_columns": by_columns}, out)


def _operator_gemv(operator: str, shape: Any, transposed: bool, **arguments: Any) -> Array:
    if (key := OPERATOR_KEYS.get(operator)) is None:
        raise ValueError("gemv: the SparseOperator that was traced has been deleted; keep a reference to it")
    return (key.prepared.transposed() if transposed else key.prepared).gemv(**arguments)


def _any_gemv(a: Array, **arguments: Any) -> Array:
    """The chunks of a Dask array may be sparse."""
    return _sparse_gemv(a, **arguments) if is_sparse(a) else _core.gemv(a, **arguments)


_NDARRAY = np.ndarray  # NumPy has a __getattr__, and so is slow to look into.
_FACTORS = {"alpha": complex, "beta": complex | None, "conjugate": bool}
_GEMV = register(Operation("gemv", "gemv", _any_gemv, _signature, _FACTORS, ("a", "x"), ("y",)))
_SPARSE_GEMV = register(
    Operation(
        "sparse_gemv",
        "sparse",
        _core.sparse_gemv,
        _sparse_signature,
        {"shape": list[int], "by_columns": bool, **_FACTORS},
        ("values", "indices", "starts", "x"),
        ("y",),
    )
)
_OPERATOR_GEMV = register(
    Operation(
        "operator_gemv",
        "operator",
        _operator_gemv,
        _sparse_signature,
        {"operator": str, "shape": list[int], "transposed": bool, **_FACTORS},
        ("x",),
        ("y",),
    )
)
_DOT = register(
    Operation("dot", "dot", _core.dot, _dot_signature, {"axis": int, "conjugate": bool}, ("x", "y"))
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

    `a` may be a sparse matrix of SciPy, CuPy, PyTorch or JAX, and is not made dense. For many products
    with one matrix, make a `SparseOperator` of it. The result is then of the kind of `x`.

    `conjugate` uses the complex conjugate of `a` without making it. `y` needs a `beta`, and is left alone
    unless it is also `out`.

    >>> tk.gemv([[1, 2], [3, 4]], [10, 1])
    array([12., 34.])
    """
    if type(a) is type(x) is _NDARRAY and (y is None or type(y) is _NDARRAY) and out is None:
        return _core.gemv(a, x, y, alpha, beta, conjugate, out, device, threads)
    prepared = isinstance(a, SparseOperator)
    if prepared:
        if is_direct(x, y, out):
            return a._prepared.gemv(x, y, alpha, beta, conjugate, out, device, threads)
    elif type(a) is not _NDARRAY and is_sparse(a):
        return _sparse_gemv(a, x, y, alpha, beta, conjugate, out, device, threads)
    elif is_direct(a, x, y, out):
        return _core.gemv(a, x, y, alpha, beta, conjugate, out, device, threads)
    options = {"alpha": alpha, "beta": beta, "conjugate": conjugate, "device": device, "threads": threads}
    if prepared:
        which = {
            "operator": a._name if is_compiling() else a._key,
            "shape": a.shape,
            "transposed": a._transposed,
        }
        return apply(_OPERATOR_GEMV, {"x": x, "y": y}, which | options, out)
    return apply(_GEMV, {"a": a, "x": x, "y": y}, options, out)


def dot(
    x: Array,
    y: Array,
    axis: Hashable = -1,
    *,
    conjugate: bool = False,
    out: Array | None = None,
    device: Device = None,
    threads: int | None = None,
) -> Array:
    """The sum of x y along an axis of each. The other axes broadcast.

    `conjugate` uses the complex conjugate of `x`, as numpy.vecdot always does.

    >>> tk.dot([[1, 2], [3, 4]], [[10, 1], [1, 10]])
    array([12., 43.])
    """
    if is_direct(x, y, out):
        return _core.dot(x, y, axis, conjugate, out, device, threads)
    options = {"axis": axis, "conjugate": conjugate, "device": device, "threads": threads}
    return apply(_DOT, {"x": x, "y": y}, options, out)

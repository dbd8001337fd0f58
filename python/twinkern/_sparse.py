"""The sparse matrices of SciPy, CuPy, PyTorch and JAX, taken apart without importing their library."""

from __future__ import annotations

import sys
import uuid
from typing import NamedTuple, NoReturn
from weakref import WeakValueDictionary

import numpy as np

from . import _core
from ._arguments import readable
from ._arrays import Array, is_tensor, rank_of
from ._devices import Device


class Compressed(NamedTuple):
    values: Array
    indices: Array
    starts: Array
    by_columns: bool


def is_sparse(a: Array) -> bool:
    if is_tensor(a):
        return bool(a.layout != sys.modules["torch"].strided)
    return hasattr(type(a), "tocsr") or type(a).__name__ == "BCSR"


def compressed(name: str, a: Array) -> Compressed:
    """Its own arrays if it has compressed rows or columns, and else those of a copy that has."""
    if a.ndim != 2:
        raise ValueError(f"{name}: a is sparse and has the shape {tuple(a.shape)}; it must be one matrix")
    if is_tensor(a):
        torch = sys.modules["torch"]
        if (kind := a.layout) is torch.sparse_csr:
            return Compressed(a.values(), a.col_indices(), a.crow_indices(), False)
        if kind is torch.sparse_csc:
            return Compressed(a.values(), a.row_indices(), a.ccol_indices(), True)
        return compressed(name, a.to_sparse_coo().to_sparse_csr())
    layout = getattr(a, "format", "csr")
    if layout == "coo" and isinstance(a.data, np.ndarray) and a.dtype.kind in "biu":
        # SciPy would add repeated entries in their own type, which may overflow.
        order = np.lexsort((a.col, a.row))
        starts = np.searchsorted(a.row[order], np.arange(a.shape[0] + 1))
        return Compressed(a.data[order], a.col[order].astype(starts.dtype), starts, False)
    if layout not in ("csr", "csc"):
        a = a.tocsr()
    return Compressed(a.data, a.indices, a.indptr, layout == "csc")


class OperatorKey(str):
    """Names a prepared matrix where options must be plain, as in PyTorch's operators, and keeps it alive."""

    prepared: _core.SparseOperator

    def __reduce__(self) -> NoReturn:
        raise TypeError("a SparseOperator cannot be pickled; send the sparse matrix, and prepare it there")

    def __dask_tokenize__(self) -> str:
        return str(self)


OPERATOR_KEYS: WeakValueDictionary[str, OperatorKey] = WeakValueDictionary()


class SparseOperator:
    """A copy of a sparse matrix that is checked and prepared once, for many calls of `gemv`.

    Products have the bits of the plain call, never wait for the GPU, and can be captured in a CUDA graph.
    The copy is made on `device`, or else where `a` is.

    >>> import scipy.sparse
    >>> a = tk.SparseOperator(scipy.sparse.csr_array([[1, 2], [0, 4]]))
    >>> tk.gemv(a, [10, 1]), tk.gemv(a.T, [10, 1])
    (array([12.,  4.]), array([10., 24.]))
    """

    def __init__(self, a: Array, *, device: Device = None, threads: int | None = None) -> None:
        name = "SparseOperator"
        if not is_sparse(a):
            raise TypeError(
                f"{name}: a is a {type(a).__name__}; use a sparse matrix of SciPy, CuPy, PyTorch or JAX"
            )
        values, indices, starts, by_columns = compressed(name, a)
        arrays = [readable(name, "a", each) for each in (values, indices, starts)]
        self.shape: tuple[int, ...] = tuple(a.shape)
        self._key = key = OperatorKey(uuid.uuid4().hex)
        self._name, self._transposed = str(key), False
        self._prepared = key.prepared = _core.SparseOperator(
            arrays[0], arrays[1], arrays[2], by_columns, self.shape, device, threads
        )
        OPERATOR_KEYS[self._name] = key

    @property
    def T(self) -> SparseOperator:
        """It shares the copy. Its entries are sorted in its first product, and then kept."""
        other = object.__new__(SparseOperator)
        other.shape, other._key, other._name = self.shape[::-1], self._key, self._name
        other._transposed, other._prepared = not self._transposed, self._prepared.transposed()
        return other

    def matvec(self, x: Array) -> Array:
        """With `rmatvec`, this lets SciPy's solvers take the operator."""
        from ._gemv import gemv

        return gemv(self, x) if rank_of(x) < 2 else gemv(self, x.swapaxes(-1, -2)).swapaxes(-1, -2)

    __matmul__ = matvec

    def rmatvec(self, x: Array) -> Array:
        """The product with the conjugate transpose."""
        return self.T.matvec(x.conj()).conj()

    def __deepcopy__(self, memo: object) -> SparseOperator:
        """It never changes."""
        return self

    def __repr__(self) -> str:
        return f"<SparseOperator of shape {self.shape}>"

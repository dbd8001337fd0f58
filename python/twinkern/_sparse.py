"""Takes apart the sparse matrices of SciPy, CuPy, PyTorch and JAX, without importing their library."""

from __future__ import annotations

import sys
from typing import NamedTuple

import numpy as np

from ._arrays import Array, is_tensor


class Compressed(NamedTuple):
    values: Array
    indices: Array
    starts: Array
    by_columns: bool


def is_sparse(a: Array) -> bool:
    if is_tensor(a):
        return bool(a.layout != sys.modules["torch"].strided)
    return hasattr(type(a), "tocsr") or type(a).__name__ == "BCSR"


def compressed(a: Array) -> Compressed:
    """Its own arrays if it has compressed rows or columns, and else those of a copy that has."""
    if a.ndim != 2:
        raise ValueError(f"gemv: a is sparse and has the shape {tuple(a.shape)}; it must be one matrix")
    if is_tensor(a):
        torch = sys.modules["torch"]
        if a.layout == torch.sparse_csc:
            return Compressed(a.values(), a.row_indices(), a.ccol_indices(), True)
        if a.layout != torch.sparse_csr:
            a = a.to_sparse_coo().to_sparse_csr()
        return Compressed(a.values(), a.col_indices(), a.crow_indices(), False)
    layout = getattr(a, "format", "csr")
    if layout == "coo" and isinstance(a.data, np.ndarray) and a.dtype.kind in "biu":
        # SciPy would add repeated entries in their own type, which may overflow.
        order = np.lexsort((a.col, a.row))
        starts = np.searchsorted(a.row[order], np.arange(a.shape[0] + 1))
        return Compressed(a.data[order], a.col[order].astype(starts.dtype), starts, False)
    if layout not in ("csr", "csc"):
        a = a.tocsr()
    return Compressed(a.data, a.indices, a.indptr, layout == "csc")

"""Takes apart the sparse matrices of SciPy, CuPy, PyTorch and JAX, without importing their library."""

from __future__ import annotations

import sys
from typing import NamedTuple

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
    if layout not in ("csr", "csc"):
        a = a.tocsr()
    return Compressed(a.data, a.indices, a.indptr, layout == "csc")

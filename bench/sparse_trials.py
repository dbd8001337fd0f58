"""Sparse products, on one core and on the GPU, by the plain call and by a SparseOperator.

Beside the operator, each peer is also prepared beforehand: it gets the transpose as compressed rows, and
cuSPARSE keeps its descriptors, its buffer and its preprocessing.
"""

import itertools
import statistics
from collections.abc import Iterator
from functools import partial
from typing import Any

import arrays
import numpy as np
import scipy.sparse
import twinkern as tk
from threadpoolctl import threadpool_limits
from trials import Experiment, Result, Work, is_present, judged, native, wait_for, wall_milliseconds

_KINDS = ("stencil", "random", "power law")

Figures = tuple[dict[str, float], dict[str, float]]


def _label(prepared: bool, transposed: bool) -> str:
    return ("operator" if prepared else "plain call") + ", transposed" * transposed


def _timed(ours: Work, peers: dict[str, Work], device: str) -> Figures:
    times = wall_milliseconds(ours, peers, wait_for(device))
    return {"ms": times["twinkern"]}, {name: times[name] / times["twinkern"] for name in peers}


def _sparse_matrix(kind: str, entries: int) -> Any:
    random = np.random.default_rng(0)
    if kind == "stencil":
        side = int((entries / 5) ** 0.5)
        line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
        return scipy.sparse.kronsum(line, line, "csr")
    size = entries // 16
    rows = (size * random.random(entries) ** (1 if kind == "random" else 4)).astype(np.int32)
    places = random.permutation(size).astype(np.int32)[rows], random.integers(0, size, entries, np.int32)
    return scipy.sparse.csr_array((random.standard_normal(entries), places), (size, size))


def _on_one_core(kind: str, entries: int, prepared: bool, transposed: bool) -> Figures:
    a = _sparse_matrix(kind, entries)
    a = a.T if transposed else a
    x = np.random.default_rng(1).standard_normal(a.shape[1])
    ours = partial(tk.gemv, tk.SparseOperator(a) if prepared else a, x, device="cpu", threads=1)
    np.testing.assert_allclose(ours(), a @ x, atol=1e-9)
    peers: dict[str, Work] = {"SciPy": partial(a.__matmul__, x)}
    if prepared and transposed:
        a = a.tocsr()
        peers = {"SciPy, as CSC": peers["SciPy"], "SciPy": partial(a.__matmul__, x)}
    if is_present("torch") and a.format == "csr":
        import torch

        tensor = torch.sparse_csr_tensor(a.indptr, a.indices, a.data, a.shape, check_invariants=False)
        peers["PyTorch"] = partial(torch.mv, tensor, torch.from_numpy(x))
    with threadpool_limits(1):
        return _timed(ours, peers, "cpu")


def cpu(with_peers: bool) -> Iterator[Experiment]:
    for *form, kind, entries in itertools.product(
        (False, True), (False, True), _KINDS, (10**5, 10**6, 10**7)
    ):
        run = partial(_on_one_core, kind, entries, *form)
        yield Experiment(
            f"{_label(*form)}: {kind}, {entries:.0e} entries", run, {"SciPy": 1, "SciPy, as CSC": 1}
        )


def _gpu_matrix(kind: str, entries: int) -> Any:
    """As `_sparse_matrix`, which would take a minute over the largest."""
    import torch

    torch.manual_seed(0)
    if kind == "stencil":
        side = int((entries / 5) ** 0.5)
        size, reach = side**2, torch.tensor([-side, -1, 0, 1, side], device="cuda")
        rows = torch.arange(size, device="cuda")[:, None]
        places = (rows * (size + 1) + reach)[(rows + reach >= 0) & (rows + reach < size)]
    else:
        size = entries // 16
        shares = torch.rand(entries, dtype=torch.float64, device="cuda") ** (1 if kind == "random" else 4)
        rows = torch.randperm(size, device="cuda")[(size * shares).long()]
        places = (rows * size + torch.randint(size, (entries,), device="cuda")).unique()
    starts = torch.searchsorted(places, torch.arange(size + 1, device="cuda") * size)
    values = torch.randn(len(places), dtype=torch.float64, device="cuda")
    return torch.sparse_csr_tensor(starts.int(), (places % size).int(), values, (size, size))


def _plain_beside_cusparse(a: Any, x: Any, transposed: bool) -> Figures:
    import cupy
    import torch
    from cupyx.scipy.sparse import csr_matrix

    same = csr_matrix(tuple(map(cupy.from_dlpack, (a.values(), a.col_indices(), a.crow_indices()))), a.shape)
    a, same = (a.t(), same.T) if transposed else (a, same)
    peers: dict[str, Work] = {"cuSPARSE by CuPy": partial(same.dot, cupy.from_dlpack(x))}
    if not transposed:
        peers["cuSPARSE by PyTorch"] = partial(torch.mv, a, x)
    ours = partial(tk.gemv, a, x)
    for peer in peers.values():
        assert arrays.difference(peer(), ours()) < 1e-12
    return _timed(ours, peers, "gpu")


def _operator_beside_cusparse(a: Any, x: Any, transposed: bool) -> Figures:
    """Both write to a vector that is there already."""
    import torch

    operator = tk.SparseOperator(a)
    ours = partial(tk.gemv, operator.T if transposed else operator, x, out=torch.empty_like(x))
    a = a.t().to_sparse_csr() if transposed else a
    stored, y = (a.crow_indices().int(), a.col_indices().int(), a.values()), torch.empty_like(x)
    peers = {}
    for algorithm in (0, 1):
        native("cusparse_prepare", algorithm, len(x), len(a.values()), *stored, x, y.zero_())()
        peer = peers[f"prepared cuSPARSE, ALG{algorithm + 1}"] = native("cusparse_multiply", algorithm)
        peer()
        assert arrays.difference(y, ours()) < 1e-12
    return _timed(ours, peers, "gpu")


def gpu(with_peers: bool) -> Iterator[Result]:
    import torch

    for prepared, transposed in itertools.product((True, False), (False, True)):
        ratios, label = [], _label(prepared, transposed)
        beside = _operator_beside_cusparse if prepared else _plain_beside_cusparse
        for kind, entries in itertools.product(_KINDS, (10**5, 10**6, 10**7, 10**8)):
            a = _gpu_matrix(kind, entries)
            figures, speedups = beside(a, torch.randn(a.shape[1], dtype=a.dtype, device="cuda"), transposed)
            ratios.append(min(speedups.values()))
            yield judged(f"{label}: {kind}, {entries:.0e} entries", figures, speedups, {"best peer": 0.9})
        mean = {"cuSPARSE at its best": statistics.geometric_mean(ratios)}
        yield judged(f"{label}: geometric mean", {}, mean, {"best peer": 1.2})

"""Row reductions, trend removal and GEMV beside PyTorch, CuPy, CUB, cuBLAS, SciPy and OpenBLAS."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.signal
import twinkern as tk
from survey.rows import CUB_SUMS, cub_sums
from threadpoolctl import threadpool_limits
from trials import Trial, Work, compiled, is_present, native

SHAPES = (
    (16777216, 16),
    (2097152, 128),
    (268435, 1000),
    (65536, 4096),
    (65521, 4093),
    (16384, 16384),
    (1024, 262144),
    (64, 4194304),
    (6, 44739242),
)
MATRICES = [(shape, "float32") for shape in SHAPES] + [
    (SHAPES[index], dtype) for dtype in ("int16", "float64") for index in (1, 3, 7)
]
_MOST_ON_CHIP = 262144


def _centred(x: Any, axis: int, dtype: Any) -> Any:
    x = x.to(dtype)
    return x - x.mean(axis, keepdim=True)


def _detrended(x: Any, axis: int, ramp: Any) -> Any:
    """`ramp` has zero mean and unit length."""
    x = x.to(ramp.dtype)
    return x - x.mean(axis, keepdim=True) - (x * ramp).sum(axis, keepdim=True) * ramp


def _summed(x: Any, axis: int) -> Any:
    return x.sum(axis)


def gpu_matrix(with_peers: bool, shape: tuple[int, int], type_name: str) -> Iterator[Trial]:
    import cupy
    import torch

    x = torch.randn(shape, device="cuda").mul_(1000).add_(300).to(getattr(torch, type_name))
    floating = torch.float64 if type_name == "float64" else torch.float32
    for axis in (1, 0):
        yield from _gpu_axis(with_peers, x, cupy.from_dlpack(x), axis, floating)


def _gpu_axis(with_peers: bool, x: Any, same: Any, axis: int, floating: Any) -> Iterator[Trial]:
    import torch
    from cupyx.scipy.signal import detrend

    length, rows = x.shape[axis], x.shape[1 - axis]
    label = f"{x.shape[0]}x{x.shape[1]} {str(x.dtype)[6:]} axis {axis}"
    ramp = torch.arange(length, device="cuda", dtype=torch.float64) - (length - 1) / 2
    ramp = (ramp / ramp.norm()).unsqueeze(1 - axis)
    narrow_ramp = ramp.to(floating)
    vector = torch.randn(length, device="cuda", dtype=floating)
    picked = torch.tensor([0, rows - 1], device="cuda")

    def trial(
        name: str,
        ours: Work,
        exact: Callable[[Any], Any],
        peers: Callable[[], dict[str, Work]],
        rewrites: bool = False,
    ) -> Trial:
        def error(found: Any) -> float:
            expected = exact(x.index_select(1 - axis, picked).double())
            return float(
                (found.index_select(1 - axis if rewrites else 0, picked) - expected).abs().max()
                / (expected.abs().max() + 1000)
            )

        written = ours().nbytes
        once = not rewrites or (axis == 1 and length <= _MOST_ON_CHIP)
        return Trial(
            f"{name} {label}",
            ours,
            error,
            1e-5 if floating is torch.float32 else 1e-13,
            peers() if with_peers else {},
            moved_bytes=x.nbytes + written + (vector.nbytes if name == "gemv" else 0),
            targets={"% of copy": 90 if once else 60, "best peer": 0.95, "CuPy detrend": 15},
        )

    def sum_peers() -> dict[str, Work]:
        peers: dict[str, Work] = {
            "torch": lambda: x.sum(axis),
            "compile": compiled(_summed, x, axis),
            "CuPy": lambda: same.sum(axis),
        }
        if axis == 1 and x.dtype is torch.float32:
            peers |= {
                name: cub_sums(each, x) for name, each in CUB_SUMS.items() if is_present(f"native:{each}")
            }
        return peers

    def detrend_peers() -> dict[str, Work]:
        # CuPy's least-squares solver fails on the longest rows, and takes seconds on the other axis's.
        return {
            "compile": compiled(_detrended, x, axis, narrow_ramp),
            **({"CuPy detrend": lambda: detrend(same, axis)} if axis == 1 and length < 1 << 23 else {}),
        }

    yield trial("sum", lambda: tk.sum(x, axis), lambda part: part.sum(axis), sum_peers)
    yield trial(
        "mean",
        lambda: tk.mean(x, axis),
        lambda part: part.mean(axis),
        lambda: {"torch": lambda: x.mean(axis, dtype=floating), "CuPy": lambda: same.mean(axis)},
    )
    yield trial(
        "var",
        lambda: tk.var(x, axis),
        lambda part: part.var(axis, correction=0),
        lambda: {"torch": lambda: x.to(floating).var(axis, correction=0)},
    )
    yield trial(
        "max",
        lambda: tk.max(x, axis),
        lambda part: part.amax(axis),
        lambda: {"torch": lambda: x.amax(axis), "CuPy": lambda: same.max(axis)},
    )
    yield trial(
        "remove_dc",
        lambda: tk.remove_dc(x, axis),
        lambda part: _centred(part, axis, part.dtype),
        lambda: {"compile": compiled(_centred, x, axis, floating)},
        True,
    )
    yield trial(
        "detrend", lambda: tk.detrend(x, axis), lambda part: _detrended(part, axis, ramp), detrend_peers, True
    )
    if x.is_floating_point():
        matrix = x if axis == 1 else x.T
        yield trial(
            "gemv",
            lambda: tk.gemv(matrix, vector),
            lambda part: (part if axis == 1 else part.T) @ vector.double(),
            lambda: {"cuBLAS": lambda: torch.mv(matrix, vector)},
        )


def gpu_calls(with_peers: bool) -> Iterator[Trial]:
    """Products small enough for the cost of a call to show, and what transfers add."""
    import torch

    for rows, columns in ((700, 800), (2048, 2048), (4096, 4096), (11008, 4096), (16384, 16384)):
        for row_major in (1, 0):
            a = (
                torch.randn(rows, columns, device="cuda")
                if row_major
                else torch.randn(columns, rows, device="cuda").T
            )
            yield from _small_products(a, row_major)
    host = np.random.default_rng(0).random((65536, 4096), np.float32)
    x, vector = torch.from_numpy(host).cuda(), host[0]
    weights = x[0].clone()
    yield Trial(
        "remove_dc 65536x4096 float32",
        lambda: tk.remove_dc(x),
        lambda found: float((found[-1] - _centred(x[-1], 0, torch.float64)).abs().max()),
        1e-7,
        moved_bytes=2 * x.nbytes,
        with_transfers=lambda: tk.remove_dc(host, device="gpu"),
        targets={"% of copy": 90},
    )
    yield Trial(
        "gemv 65536x4096 float32",
        lambda: tk.gemv(x, weights),
        lambda found: float((found[-9:] / (x[-9:].double() @ weights.double()) - 1).abs().max()),
        1e-6,
        moved_bytes=x.nbytes,
        with_transfers=lambda: tk.gemv(host, vector, device="gpu"),
    )


def _small_products(a: Any, row_major: int) -> Iterator[Trial]:
    rows, columns = a.shape
    x, y = a.new_empty(columns).normal_(), a.new_empty(rows)
    label = f"gemv {rows}x{columns} by {'rows' if row_major else 'columns'}"

    def error(_: Any) -> float:
        found = (y - a.double() @ x.double()).abs().max() / columns**0.5
        y.zero_()
        return float(found)

    def call(library: str, repeats: int) -> Work:
        return native(f"{library}_gemv", a, x, y, rows, columns, row_major, repeats)

    def from_python() -> None:
        for _ in range(99):
            tk.gemv(a, x)
        tk.gemv(a, x, out=y)

    def beside_cublas(name: str, repeats: int) -> Trial:
        peers = {"cuBLAS": call("cublas", repeats)}
        return Trial(
            f"{label}, C++, {name}", call("twinkern", repeats), error, 2e-6, peers, targets={"cuBLAS": 1}
        )

    yield beside_cublas("cold", 1)
    if rows < 16384:
        yield beside_cublas("100 calls", 100)
    if rows == 700:
        yield Trial(
            f"{label}, Python, 100 calls",
            from_python,
            error,
            2e-6,
            {"C++": call("twinkern", 100)},
            targets={"ms": 2.3},
        )


def cpu(with_peers: bool) -> Iterator[Trial]:
    random = np.random.default_rng(0)
    for shape in ((8192, 4096), (262144, 128)):
        x = random.standard_normal(shape, np.float32) + 3
        yield from _cpu_rows(x)
    values = np.tile(random.standard_normal(1 << 22, np.float32), 64)
    for threads in (1, tk.hardware().threads):
        for shape in ((700, 800), (4096, 4096), *SHAPES):
            a = values[: shape[0] * shape[1]].reshape(shape)
            yield _cpu_product(a, f"{shape[0]}x{shape[1]} A x", threads)
            yield _cpu_product(a.T, f"{shape[0]}x{shape[1]} A^T x", threads)


def _largest_error(exact: Any, part: tuple[slice, ...], found: Any) -> float:
    return float(np.abs(found[part[-found.ndim :]] - exact).max())


def _cpu_rows(x: Any) -> Iterator[Trial]:
    where: dict[str, Any] = {"device": "cpu", "threads": 1}
    plain: dict[str, tuple[str, Callable[..., Any]]] = {
        "mean": ("NumPy", np.mean),
        "remove_dc": ("NumPy", lambda x, axis: x - x.mean(axis, keepdims=True)),
        "detrend": ("SciPy", scipy.signal.detrend),
    }
    for axis in (1, 0):
        for name, (library, function) in plain.items():
            part = (slice(None),) * (1 - axis) + (slice(3),)
            exact = function(x[part].astype(float), axis)
            with threadpool_limits(1):
                yield Trial(
                    f"{name} {x.shape[0]}x{x.shape[1]} axis {axis}, 1 thread",
                    partial(getattr(tk, name), x, axis, **where),
                    partial(_largest_error, exact, part),
                    1e-6,
                    {library: partial(function, x, axis)},
                    on_gpu=False,
                    targets={"SciPy": 10},
                )


def _cpu_product(a: Any, label: str, threads: int) -> Trial:
    x = np.resize(np.random.default_rng(1).standard_normal(9973, a.dtype), a.shape[1])
    repeats = range(1 + (1 << 25) // a.size)
    threadpool_limits(threads)
    return Trial(
        f"gemv {label}, {threads} thread{'s' * (threads > 1)}",
        lambda: [tk.gemv(a, x, device="cpu", threads=threads) for _ in repeats],
        lambda found: np.abs(found[0][:1] - a[:1].astype(float) @ x).max() / len(x) ** 0.5,
        1e-5,
        {"OpenBLAS": lambda: [a @ x for _ in repeats]},
        on_gpu=False,
        targets={"OpenBLAS": 0.95},
    )

"""Multigrid beside a sine transform, conjugate gradients and PyAMG; Jacobi beside one sweep at a time."""

import importlib
import math
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import twinkern as tk
from trials import Trial, Work, added_memory, native
from twinkern.cases import point_charge


def sine_transform_solver(f: Any) -> Work:
    """For the inner nodes of a square or cube with grounded walls, on cuFFT."""
    import torch

    inner = f[(slice(1, -1),) * f.ndim].contiguous()
    count, axes = len(inner), range(f.ndim)
    rates = 2 - 2 * torch.cos(torch.arange(1, count + 1).to(f) * torch.pi / (count + 1))
    eigenvalues = sum(rates.view([-1 if each == axis else 1 for each in axes]) for axis in axes)
    scale = 1 / (eigenvalues * (2 * count + 2) ** f.ndim)

    def transform(values: Any) -> Any:
        for axis in axes:
            lines = values.movedim(axis, -1)
            zero = lines.new_zeros(*lines.shape[:-1], 1)
            odd = torch.cat([zero, lines, zero, -lines.flip(-1)], -1)
            values = torch.fft.rfft(odd).imag[..., 1:-1].movedim(-1, axis)
        return values

    return lambda: transform(transform(inner) * scale)


def capacitor(xp: Any, shape: tuple[int, ...]) -> dict[str, Any]:
    """Two thin plates and a wire in a grounded box, with a slab and a rod of dielectric."""
    y, x = xp.linspace(0, 1, shape[-2])[:, None], xp.linspace(0, 1, shape[-1])
    fixed, permittivity = xp.full(shape, xp.nan), xp.ones(shape)
    for row, potential in ((2 * shape[-2] // 5, -1), (3 * shape[-2] // 5, 1)):
        fixed[..., row, shape[-1] // 5 : -shape[-1] // 5] = potential
    fixed[..., (x - 0.8) ** 2 + (y - 0.8) ** 2 < 0.002] = 0.5
    permittivity[..., (abs(y - 0.5) < 0.07) & (abs(x - 0.6) < 0.25)] = 5
    permittivity[..., (x - 0.25) ** 2 + (y - 0.2) ** 2 < 0.01] = 80
    return {"fixed": fixed, "permittivity": permittivity}


def conjugate_gradients(f: Any, fixed: Any, permittivity: Any) -> Work:
    """With a diagonal preconditioner. Building the matrix is not timed."""
    import cupy
    from cupyx.scipy import sparse
    from cupyx.scipy.sparse.linalg import cg

    side, resistivity = len(f), 1 / permittivity.ravel()
    links = [2 / (resistivity[step:] + resistivity[:-step]) for step in (1, side)]
    neighbours = sparse.diags([*links, *links], [1, side, -1, -side]).tocsr()
    known = cupy.where(cupy.isnan(fixed), cupy.pad(cupy.full((side - 2,) * 2, cupy.nan), 1), fixed).ravel()
    free, known = cupy.isnan(known).astype(float), cupy.nan_to_num(known)
    diagonal, keep = neighbours @ cupy.ones(side**2), sparse.diags(free).tocsr()
    matrix = (sparse.diags(diagonal) - keep @ neighbours @ keep).tocsr()
    right, inverse = free * (f.ravel() + neighbours @ known), sparse.diags(1 / diagonal).tocsr()
    return lambda: (cg(matrix, right, rtol=1e-10, M=inverse)[0] + known).reshape(f.shape)


def potential(f: Any, **options: Any) -> Any:
    return tk.poisson(f, **options).potential


def difference(found: Any, expected: Work) -> float:
    values = expected()
    inner = found if found.shape == values.shape else found[(slice(1, -1),) * found.ndim]
    return float(abs(inner - values).max() / abs(values).max())


def plane_residual(u: Any, f: Any, permittivity: Any, fixed: Any) -> float:
    """Over the free inner nodes, relative to the source."""
    left, middle = f[1:-1, 1:-1].copy(), (slice(1, -1), slice(1, -1))
    for axis, beside in ((0, slice(2, None)), (0, slice(-2)), (1, slice(2, None)), (1, slice(-2))):
        there = (beside, middle[1]) if axis == 0 else (middle[0], beside)
        left += 2 / (1 / permittivity[middle] + 1 / permittivity[there]) * (u[there] - u[middle])
    return float(((left[fixed[middle] != fixed[middle]] ** 2).sum() / (f**2).sum()) ** 0.5)


def _working_memory(device: str, shape: tuple[int, ...], varying: bool) -> float:
    """In float64 arrays of the grid's size, beside the arguments and the result."""
    xp = importlib.import_module("cupy" if device == "gpu" else "numpy")
    f, out = xp.ones(shape), xp.ones(shape)
    medium = capacitor(xp, shape) if varying else {}
    tk.poisson(xp.ones((9, 9)), device=device)  # type: ignore[arg-type]
    solve = partial(potential, f, **medium, out=out, device=device)
    return added_memory(device, solve) / (8 * math.prod(shape))


def _gpu_plain() -> Iterator[Trial]:
    import torch

    for side, rank, speedup in ((4097, 2, 1), (4098, 2, 2), (12961, 2, 0), (513, 3, 1), (502, 3, 1.5)):
        f = torch.randn((side,) * rank, device="cuda", dtype=torch.float64)
        peer = sine_transform_solver(f)
        yield Trial(
            f"poisson {side}^{rank} float64",
            partial(potential, f),
            partial(difference, expected=peer),
            1e-7,
            {"sine transform": peer},
            working_memory=None if side != 12961 else partial(_working_memory, "gpu", (side,) * rank, False),
            targets={"sine transform": speedup, "x arrays in memory": 8},
        )
        torch.cuda.empty_cache()
    charge = torch.from_numpy(point_charge()).cuda()
    yield Trial(
        "poisson 66^2 point charge",
        partial(potential, charge, spacing=1 / 65),
        lambda found: abs(found[33, 33].item() - 8.233772995),
        1e-8,
        with_transfers=partial(potential, point_charge(), spacing=1 / 65, device="gpu"),
        targets={"ms": 0.5, "ms with transfers": 0.5},
    )


def _gpu_varying(with_peers: bool) -> Iterator[Trial]:
    import cupy

    for side in (2049, 6481):
        f = cupy.random.default_rng(0).standard_normal((side, side))
        medium = capacitor(cupy, f.shape)
        trial = Trial(
            f"poisson {side}^2 electrodes and dielectrics",
            partial(potential, f, **medium),
            partial(plane_residual, f=f, **medium),
            2e-10,
            working_memory=None if side == 2049 else partial(_working_memory, "gpu", f.shape, True),
            targets={"CuPy cg": 100, "x arrays in memory": 8},
        )
        if with_peers and side == 2049:
            trial.peers["CuPy cg"] = conjugate_gradients(f, **medium)
        yield trial


def _gpu_jacobi(side: int, rank: int, speedup: float) -> Trial:
    import torch

    sweeps = 960 if rank == 2 else 480
    f = torch.rand((side,) * rank, device="cuda")
    u, other = torch.zeros_like(f), torch.zeros_like(f)

    def plain() -> Any:
        native(f"plain_jacobi_{rank}d", u.zero_(), other, f, side, sweeps)
        return u

    return Trial(
        f"jacobi {side}^{rank} float32, {sweeps} sweeps",
        partial(potential, f, method="jacobi", tol=0, max_iterations=sweeps),
        partial(difference, expected=plain),
        5e-5,
        {"a sweep per launch": plain},
        targets={"a sweep per launch": speedup},
    )


def gpu(with_peers: bool) -> Iterator[Trial]:
    yield from _gpu_plain()
    yield from _gpu_varying(with_peers)
    yield _gpu_jacobi(8192, 2, 7)
    yield _gpu_jacobi(512, 3, 2)


def _algebraic_multigrid(f: Any) -> Work:
    """Building the matrix is not timed."""
    import pyamg

    inner = f[1:-1, 1:-1]
    matrix = pyamg.gallery.poisson(inner.shape, format="csr")
    return lambda: (
        pyamg.ruge_stuben_solver(matrix).solve(inner.ravel(), tol=1e-8, accel="cg").reshape(inner.shape)
    )


def cpu(with_peers: bool) -> Iterator[Trial]:
    alone = partial(potential, device="cpu", threads=1)
    for side, varying in ((1026, False), (3245, False), (1026, True), (3245, True)):
        f = np.random.default_rng(0).standard_normal((side, side))
        medium = capacitor(np, f.shape) if varying else {}
        uniform = {"fixed": np.broadcast_to(np.nan, f.shape), "permittivity": np.broadcast_to(1, f.shape)}
        trial = Trial(
            f"poisson {side}^2{' electrodes' * varying} to 1e-8, 1 thread",
            partial(alone, f, tol=1e-8, **medium),
            partial(plane_residual, f=f, **uniform | medium),
            2e-8,
            on_gpu=False,
            working_memory=None if side == 1026 else partial(_working_memory, "cpu", f.shape, varying),
            targets={"PyAMG": 40, "x arrays in memory": 8},
        )
        if with_peers and (side, varying) == (1026, False) and find_spec("pyamg"):
            trial.peers["PyAMG"] = _algebraic_multigrid(f)
        yield trial

    side, sweeps = 8192, 480
    source = np.random.default_rng(0).random((side, side), np.float32)

    def plain() -> Any:
        u = np.zeros_like(source)
        native("vectorised_jacobi", u, np.zeros_like(source), source, side, sweeps)
        return u

    yield Trial(
        f"jacobi {side}^2 float32, {sweeps} sweeps, 1 thread",
        partial(alone, source, method="jacobi", tol=0, max_iterations=sweeps),
        partial(difference, expected=plain),
        1e-5,
        {"a vectorised sweep": plain},
        on_gpu=False,
        targets={"a vectorised sweep": 3},
    )

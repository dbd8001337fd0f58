"""Multigrid's set-up and memory, and Jacobi beside one sweep at a time. chosen_trials.py has other peers."""

import importlib
import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import arrays
import numpy as np
import twinkern as tk
from survey.poisson import capacitor
from trials import Trial, Work, added_memory, native
from twinkern.cases import point_charge


def potential(f: Any, **options: Any) -> Any:
    return tk.poisson(f, **options).potential


def difference(found: Any, expected: Work) -> float:
    return arrays.difference(found, expected())


def plane_residual(u: Any, f: Any, permittivity: Any, fixed: Any) -> float:
    """Over the free inner nodes, relative to the source."""
    is_metal = fixed == fixed
    left, middle = f[1:-1, 1:-1].copy(), (slice(1, -1), slice(1, -1))
    for axis, beside in ((0, slice(2, None)), (0, slice(-2)), (1, slice(2, None)), (1, slice(-2))):
        there = (beside, middle[1]) if axis == 0 else (middle[0], beside)
        theirs = is_metal[there] * permittivity[middle] + ~is_metal[there] * permittivity[there]
        left += 2 / (1 / permittivity[middle] + 1 / theirs) * (u[there] - u[middle])
    return float(((left[~is_metal[middle]] ** 2).sum() / (f**2).sum()) ** 0.5)


def working_arrays(device: str, shape: tuple[int, ...], varying: bool, method: str = "multigrid") -> float:
    """In float64 arrays of the grid's size, beside the arguments and the result."""
    xp = importlib.import_module("cupy" if device == "gpu" else "numpy")
    f, out = xp.ones(shape), xp.ones(shape)
    medium = capacitor(xp, shape) if varying else {}
    tk.poisson(xp.ones((9, 9)), device=device)  # type: ignore[arg-type]
    solve = partial(potential, f, **medium, method=method, out=out, device=device)
    return added_memory(device, solve) / (8 * math.prod(shape))


def _whole_call(device: str, side: int, varying: bool, memory: bool) -> Trial:
    """`tk.poisson`, set-up included. On the CPU it has one thread."""
    xp = importlib.import_module("cupy" if device == "gpu" else "numpy")
    f = xp.random.default_rng(0).standard_normal((side, side))
    medium = capacitor(xp, f.shape) if varying else {}
    uniform = {
        "fixed": xp.broadcast_to(xp.array(xp.nan), f.shape),
        "permittivity": xp.broadcast_to(xp.array(1), f.shape),
    }
    tol = 1e-10 if device == "gpu" else 1e-8
    return Trial(
        f"multigrid {side}^2{' electrodes' * varying} to {tol:g}, with set-up",
        partial(potential, f, method="multigrid", tol=tol, device=device, threads=1, **medium),
        partial(plane_residual, f=f, **uniform | medium),
        2 * tol,
        on_gpu=device == "gpu",
        working_memory=partial(working_arrays, device, f.shape, varying) if memory else None,
        # The result keeps copies of a medium's two arrays.
        targets={"x arrays in memory": 8 + 2 * varying}
        | ({"ms": 9.5} if (device, side, varying) == ("gpu", 2049, True) else {}),
    )


def _gpu_point_charge() -> Trial:
    import torch

    charge = torch.from_numpy(point_charge()).cuda()
    return Trial(
        "poisson 66^2 point charge",
        partial(potential, charge, spacing=1 / 65),
        lambda found: abs(found[33, 33].item() - 8.233772995),
        1e-8,
        with_transfers=partial(potential, point_charge(), spacing=1 / 65, device="gpu"),
        targets={"ms": 0.5, "ms with transfers": 0.5},
    )


def _gpu_jacobi(side: int, rank: int, speedup: float) -> Trial:
    import torch

    sweeps = 960 if rank == 2 else 480
    f = torch.rand((side,) * rank, device="cuda")
    u, other = torch.zeros_like(f), torch.zeros_like(f)

    def plain() -> Any:
        native(f"plain_jacobi_{rank}d", u.zero_(), other, f, side, sweeps)()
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
    for side, varying in ((4097, False), (12961, False), (2049, True), (6481, True)):
        yield _whole_call("gpu", side, varying, memory=side > 5000)
    yield _gpu_point_charge()
    yield _gpu_jacobi(8192, 2, 7)
    yield _gpu_jacobi(512, 3, 2)


def cpu(with_peers: bool) -> Iterator[Trial]:
    alone = partial(potential, device="cpu", threads=1)
    for side, varying in ((1026, False), (3245, False), (1026, True), (3245, True)):
        yield _whole_call("cpu", side, varying, memory=side > 2000)

    side, sweeps = 8192, 480
    source = np.random.default_rng(0).random((side, side), np.float32)

    def plain() -> Any:
        u = np.zeros_like(source)
        native("vectorised_jacobi", u, np.zeros_like(source), source, side, sweeps)()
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

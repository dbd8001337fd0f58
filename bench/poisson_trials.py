"""Jacobi iteration beside one sweep at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import twinkern as tk
from trials import Trial, native


def gpu(with_peers: bool) -> Iterator[Trial]:
    import torch

    side, sweeps = 8192, 960
    f = torch.rand(side, side, device="cuda")
    host = f.cpu().numpy()
    u, other = torch.zeros_like(f), torch.zeros_like(f)
    options: dict[str, Any] = {"method": "jacobi", "tol": 0, "max_iterations": sweeps}

    def plain() -> Any:
        native("plain_jacobi", u.zero_(), other, f, side, sweeps)
        return u

    yield Trial(
        f"jacobi {side}^2 float32, {sweeps} sweeps",
        lambda: tk.poisson(f, **options).potential,
        lambda found: float((found - plain()).abs().max() / found.max()),
        1e-5,
        {"a sweep per launch": plain},
        with_transfers=lambda: tk.poisson(host, device="gpu", **options),
        targets={"a sweep per launch": 5},
    )


def cpu(with_peers: bool) -> Iterator[Trial]:
    side, sweeps = 4096, 48
    f = np.random.default_rng(0).random((side, side), np.float32)

    def plain() -> Any:
        u, total = np.zeros_like(f), np.empty_like(f[1:-1, 1:-1])
        for _ in range(sweeps):
            np.add(u[:-2, 1:-1], u[2:, 1:-1], out=total)
            for term in (u[1:-1, :-2], u[1:-1, 2:], f[1:-1, 1:-1]):
                total += term
            np.multiply(total, 0.25, out=u[1:-1, 1:-1])
        return u

    yield Trial(
        f"jacobi {side}^2 float32, {sweeps} sweeps, 1 thread",
        lambda: (
            tk.poisson(f, method="jacobi", tol=0, max_iterations=sweeps, device="cpu", threads=1).potential
        ),
        lambda found: np.abs(found - plain()).max() / found.max(),
        1e-5,
        {"NumPy": plain},
        on_gpu=False,
    )

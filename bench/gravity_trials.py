"""Direct summation beside the classic GPU kernel and REBOUND. An evaluation counts as N^2 interactions."""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import twinkern as tk
from trials import Trial, native

SOFTENING = 0.01


def cloud(count: int, dtype: Any) -> tuple[Any, Any]:
    random = np.random.default_rng(0)
    return random.standard_normal((count, 3)).astype(dtype), (random.uniform(1, 3, count) / count).astype(
        dtype
    )


def force_error(found: Any, positions: Any, masses: Any) -> float:
    errors = []
    for body in range(0, len(masses), len(masses) // 4 + 1):
        offsets = positions.astype(np.longdouble) - positions[body]
        squares = (offsets**2).sum(axis=1) + SOFTENING**2
        exact = (offsets * (masses / (squares * np.sqrt(squares)))[:, None]).sum(axis=0)
        errors.append(np.abs(found[body].tolist() - exact).max() / np.abs(exact).max())
    return float(np.max(errors))


def gpu(with_peers: bool) -> Iterator[Trial]:
    import torch

    for count, dtype in ((524288, "float32"), (65536, "float32"), (131072, "float64")):
        positions, masses = cloud(count, dtype)
        at, weights = torch.from_numpy(positions).cuda(), torch.from_numpy(masses).cuda()
        classic = partial(
            native,
            "classic_gravity",
            torch.column_stack([at, weights]),
            torch.empty_like(at),
            count,
            SOFTENING,
        )
        yield Trial(
            f"gravity {count} {dtype}",
            partial(tk.gravity, at, weights, softening=SOFTENING),
            partial(force_error, positions=positions, masses=masses),
            2e-6 if dtype == "float32" else 1e-14,
            {"classic kernel": classic} if dtype == "float32" else {},
            interactions=count**2,
            with_transfers=partial(tk.gravity, positions, masses, softening=SOFTENING, device="gpu"),
            targets={"G/s": 1300} if count == 524288 else {},
        )


def cpu(with_peers: bool) -> Iterator[Trial]:
    count = 4096
    positions, masses = cloud(count, "float64")
    ours = partial(tk.gravity, positions, masses, softening=SOFTENING, device="cpu", threads=1)
    trial = Trial(
        f"gravity {count} float64, 1 thread",
        ours,
        lambda found: force_error(found, positions, masses),
        1e-14,
        on_gpu=False,
        interactions=count**2,
    )
    if find_spec("rebound"):
        import rebound

        simulation = rebound.Simulation()
        simulation.integrator, simulation.softening, simulation.dt = "leapfrog", SOFTENING, 1e-6
        for mass, (x, y, z) in zip(masses, positions, strict=True):
            simulation.add(m=mass, x=x, y=y, z=z)
        trial.peers = {"REBOUND": lambda: simulation.steps(1)}
    yield trial

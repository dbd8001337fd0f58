"""The tree's RMS relative force error and CPU time on awkward distributions, against direct sums.

The allowance in src/nbody/tree/errors.hpp is set so that every error here is under 1e-3.
Usage: python bench/tree_errors.py [BODIES]
"""

import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import twinkern as tk


def distributions(count: int) -> Iterator[tuple[str, Any, float]]:
    """Names, positions and softenings."""
    random = np.random.default_rng(0)
    side, edge = round(count ** (1 / 3)) // 2 * 2, round(count**0.5) // 2 * 2
    lattice = np.indices([side] * 3).reshape(3, -1).T / side
    odd = np.indices([side - 1] * 3).reshape(3, -1).T / side
    cube, normal = random.random((count, 3)), random.standard_normal((count, 3))
    shell = normal / np.linalg.norm(normal, axis=1, keepdims=True)
    yield "Plummer sphere", tk.plummer_sphere(count).positions, 0
    yield "Plummer sphere, softened", tk.plummer_sphere(count).positions, 0.05
    yield "discs", tk.colliding_discs(count).positions, 0.05
    yield "discs, unsoftened", tk.colliding_discs(count).positions, 0
    yield "Gaussian", normal, 0.1
    yield "uniform cube", cube, 0
    yield "uniform cube, softened", cube, 0.05
    yield "uniform ball", shell * cube[:, :1] ** (1 / 3), 0.02
    yield "lattice", lattice, 0
    yield "lattice, jittered", odd + 0.01 / side * random.standard_normal(odd.shape), 0
    yield "lattice, long", np.indices((side * 4, side // 2, side // 2)).reshape(3, -1).T / side, 0
    yield "lattice, flat", np.indices((edge, edge, 1)).reshape(3, -1).T / edge, 0
    yield "slab", cube * [1, 1, 0.05], 0.01
    yield "sheet", cube * [1, 1, 0], 0.01
    yield "line", cube * [1, 0, 0], 0.01
    yield "line, even", np.outer(np.arange(count) / count, [1, 0, 0]), 0.001
    yield "shell", shell, 0.02
    yield "thick shell", shell * (1 + 0.2 * cube[:, :1]), 0.05
    yield (
        "ring",
        np.column_stack([np.cos(2 * np.pi * cube[:, 0]), np.sin(2 * np.pi * cube[:, 0]), 0 * cube[:, 0]]),
        0.01,
    )


def main(count: int = 30_000) -> None:
    for name, positions, softening in distributions(count):
        masses = np.ones(len(positions))
        exact = tk.gravity(positions, masses, softening=softening)
        start = time.process_time()
        found = tk.gravity(positions, masses, softening=softening, method="tree", device="cpu", threads=1)
        seconds = time.process_time() - start
        error = np.sqrt(np.mean(((found - exact) ** 2).sum(axis=1) / (exact**2).sum(axis=1)))
        print(f"{name:26} {error:.1e} {1000 * seconds:6.0f} ms", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

"""Star clusters: through core collapse, with hard binaries, beside REBOUND's IAS15, and on the GPU."""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import twinkern as tk
from gravity_peers import energy, ias15
from trials import Trial, Work


def _with_binaries(stars: int, binaries: int) -> tk.Model:
    """Equal stars. The binaries have 3 to 100 kT, where kT = 1 / (6 N), and thermal eccentricities."""
    rng, centres = np.random.default_rng(0), tk.plummer_sphere(stars - binaries)
    a, (e, *angles) = 1 / stars / (100 / 3) ** rng.random((binaries, 1)), rng.random((5, binaries, 1))
    pairs = tk.from_elements(
        [1 / stars] * 2, a, e**0.5, np.arccos(2 * angles[0] - 1), *(2 * np.pi * np.array(angles[1:]))
    )
    positions, velocities = (
        np.vstack([*(outer[:binaries, None] + inner), outer[binaries:]])
        for outer, inner in zip(centres[:2], pairs[:2], strict=True)
    )
    return tk.Model(positions, velocities, np.full(stars, 1 / stars))


def _run(bodies: tk.Model, until: float) -> Any:
    simulation = tk.Simulation(*bodies, device="cpu", threads=1)
    simulation.run(until=until)
    return np.hstack([simulation.positions, simulation.velocities])


def _trial(
    name: str,
    bodies: tk.Model,
    until: float,
    tolerance: float,
    peers: dict[str, Work],
    targets: dict[str, float],
) -> Trial:
    def error(state: Any) -> float:
        """Over the cluster's own energy of 1/4, without its binaries'."""
        return 4 * abs(energy(state, bodies.masses, 1) - energy(np.hstack(bodies[:2]), bodies.masses, 1))

    ours = partial(_run, bodies, until)
    return Trial(f"{name} to time {until:g}", ours, error, tolerance, peers, on_gpu=False, targets=targets)


def cpu(with_peers: bool) -> Iterator[Trial]:
    small = tk.plummer_sphere(128)
    peers = {"IAS15": ias15(*small, 1, 10)} if with_peers and find_spec("rebound") else {}
    yield _trial("128 stars", small, 10, 1e-6, peers, {"IAS15": 1})
    yield _trial("128 stars", small, 100, 1e-5, {}, {"ms": 30_000})
    plain: dict[str, Work] = {"no binaries": partial(_run, tk.plummer_sphere(1024), 10)}
    yield _trial(
        "1,024 stars with 102 binaries", _with_binaries(1024, 102), 10, 1e-6, plain, {"no binaries": 0.2}
    )


def gpu(with_peers: bool) -> Iterator[Trial]:
    import torch

    def run(bodies: tk.Model, softening: float) -> Any:
        simulation = tk.Simulation(*bodies, softening=softening, device="gpu")
        simulation.run(until=1)
        return simulation.positions, simulation.velocities

    def energy_of(positions: Any, velocities: Any, masses: Any, softening: float) -> float:
        x, v, m = (torch.as_tensor(each).cuda() for each in (positions, velocities, masses))
        inverse = torch.cdist(x, x).square_().add_(softening**2).rsqrt_().fill_diagonal_(0)
        return float(m @ v.square().sum(dim=1) - m @ inverse @ m) / 2

    def error(bodies: tk.Model, softening: float, state: Any) -> float:
        x, v = state
        return abs(energy_of(x, v, bodies.masses, softening) / energy_of(*bodies, softening) - 1)

    for count, softening, most in ((1024, 0.01, 80), (16384, 0.01, 1000), (1024, 0, 0), (16384, 0, 0)):
        bodies = tk.plummer_sphere(count)
        yield Trial(
            f"{count:,} stars to time 1, softening {softening}",
            partial(run, bodies, softening),
            partial(error, bodies, softening),
            1e-6,
            targets={"ms": most} if most else {},
        )

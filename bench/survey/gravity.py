"""Forces and steps beside the classic kernel, a vectorised loop, REBOUND, pytreegrav and heyoka."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import arrays
import gravity_peers as peers
import numpy as np
import twinkern as tk
from tree_peers import TreeCheck, pytreegrav_kernel, pytreegrav_on_cpu
from trials import Work

from .case import Case, Contest, Device, Peer
from .draw import Draw

# From rest, steps this short leave each velocity equal to the acceleration times the time.
_DT = 1e-10
_MOST_BODIES = {
    "cpu": {"direct": 2**14, "leapfrog": 2**12, "tree": 2**17},
    "gpu": {"direct": 2**18, "leapfrog": 2**16, "tree": 2**20},
}
CLASSIC_KERNELS = {"classic kernel": 1, "classic kernel, 8 lanes": 8, "classic kernel, 32 lanes": 32}


def _rms_relative(found: Any, expected: Any) -> float:
    """Of each body's error."""
    expected = arrays.widened(expected)
    misses = arrays.widened(arrays.beside(found, expected)) - expected
    return float(((misses**2).sum(1) / (expected**2).sum(1)).mean() ** 0.5)


@dataclass(frozen=True, kw_only=True)
class Gravity(Case):
    work: str
    """Forces by "direct" or "tree"; steps by "leapfrog"; or "orbits" of planets by the default integrator."""
    bodies: int
    dtype: str
    model: str = "plummer"
    softening: float = 0
    targets: int = 0
    """Points at which to find the forces, in place of the bodies."""
    steps: int = 1
    """Of leapfrog, or the inner planet's orbits."""
    layout: str = "C"

    @classmethod
    def drawn(cls, draw: Draw, device: Device) -> Self:
        works = {"direct": 5, "leapfrog": 2, "tree": 2} | ({"orbits": 1} if device == "cpu" else {})
        work = draw.choice("work", works)
        if work == "orbits":
            bodies, orbits = draw.size("size", 2, 7), draw.size("steps", 10, 1000)
            return cls(device=device, threads=1, work=work, bodies=bodies, dtype="float64", steps=orbits)
        most = _MOST_BODIES[device][work]
        (bodies,) = draw.rounded((draw.size("size", 2048 if work == "tree" else 8, most),))
        return cls(
            device=device,
            threads=cls.drawn_threads(draw, device),
            work=work,
            bodies=bodies,
            dtype=draw.choice("dtype", ("float32", "float64")),
            model=draw.choice("model", {"plummer": 2, "discs": 1, "cube": 1}),
            # pytreegrav's softening has another form.
            softening=0 if work == "tree" else draw.choice("softening", {0.01: 3, 0: 1}),
            targets=draw.size("targets", 8, most) if work == "direct" and draw.chance("probes", 20) else 0,
            steps=2 * min(max(most**2 // bodies**2, 1), 100) if work == "leapfrog" else 1,
            layout=draw.choice("layout", {"C": 6, "F": 1, "padded": 1}),
        )

    def _points(self, count: int, seed: int) -> Any:
        if self.model == "cube":
            return np.random.default_rng(seed).uniform(-1, 1, (count, 3)).astype(self.dtype)
        model = tk.plummer_sphere if self.model == "plummer" else tk.colliding_discs
        return model(count, seed).positions.astype(self.dtype)

    def _direct_peers(self, positions: Any, masses: Any, targets: Any) -> list[Peer]:
        given, pairs = (positions, masses, targets, self.softening), len(positions) * len(targets)

        def by_broadcasting() -> Work:
            held = (arrays.put(each, self.device) for each in (positions, masses, targets))
            return partial(peers.by_broadcasting, *held, softening=self.softening)

        if self.device == "gpu":
            found = [
                Peer(name, partial(peers.classic_forces, lanes, *given), ("native:classic_gravity",))
                for name, lanes in CLASSIC_KERNELS.items()
            ]
            return found + [Peer("PyTorch", by_broadcasting)] * (pairs <= 2**24)
        loop = partial(peers.vectorised_forces, self.cores, *given)
        found = [Peer("vectorised loop", loop, ("native:vectorised_gravity",))]
        return found + [Peer("NumPy", by_broadcasting)] * (pairs <= 2**20)

    def _stepping_peers(self, positions: Any, masses: Any) -> list[Peer]:
        given, time = (positions, masses, float(self.softening), _DT, self.steps), _DT * self.steps

        def read(velocities: Any) -> Any:
            return velocities / time

        if self.device == "gpu":
            return [
                Peer(name, partial(peers.classic_steps, lanes, *given), ("native:classic_leapfrog",), read)
                for name, lanes in CLASSIC_KERNELS.items()
            ]
        loop = partial(peers.vectorised_steps, self.cores, *given)
        return [
            Peer("vectorised loop", loop, ("native:vectorised_gravity",), read),
            Peer(
                "REBOUND",
                partial(peers.rebound_steps, *given),
                ("rebound",),
                lambda simulation: read(peers.rebound_state(simulation)[:, 3:]),
            ),
        ]

    def _tree_peers(self, check: TreeCheck, ours: Work) -> list[Peer]:
        if self.device == "gpu":
            found = [
                Peer(
                    "pytreegrav's kernel",
                    partial(pytreegrav_kernel, check, ours),
                    ("pytreegrav",),
                    lambda fetch: fetch(),
                    slow=True,
                )
            ]
        else:
            found = [
                Peer(
                    f"pytreegrav, {name}",
                    partial(pytreegrav_on_cpu, check, ours, name == "quadrupoles", self.cores > 1),
                    ("pytreegrav",),
                    slow=True,
                )
                for name in ("quadrupoles", "monopoles")
            ]
        if self.bodies <= _MOST_BODIES[self.device]["direct"]:
            found += self._direct_peers(check.positions, check.masses, check.positions)
        return found

    def contest(self) -> Contest:
        if self.work == "orbits":
            return self._orbits()
        positions = self._points(self.bodies, 0)
        masses = (np.random.default_rng(0).uniform(0.5, 1.5, self.bodies) / self.bodies).astype(self.dtype)
        targets = self._points(self.targets, 1) if self.targets else positions
        at, weights = (
            arrays.laid_out(arrays.put(positions, self.device), self.layout),
            arrays.put(masses, self.device),
        )
        options: dict[str, Any] = self.where | {"softening": self.softening}
        single = self.dtype == "float32"

        def error(found: Any) -> float:
            sample = slice(None, None, len(targets) // 16 + 1)
            given = (
                arrays.put(each, self.device, "float64") for each in (positions, masses, targets[sample])
            )
            return _rms_relative(found[sample], peers.by_broadcasting(*given, softening=self.softening))

        contest = partial(Contest, disagreement=_rms_relative, error_is_complete=False)
        if self.work == "tree":
            ours = partial(tk.gravity, at, weights, method="tree", **options)
            check = TreeCheck(positions, masses, self.device)
            return contest(ours, check.error, 1e-3, self._tree_peers(check, ours), peer_tolerance=1e-2)
        if self.work == "direct":
            if self.targets:
                options["targets"] = arrays.put(targets, self.device)
            ours, rivals = (
                partial(tk.gravity, at, weights, **options),
                self._direct_peers(positions, masses, targets),
            )
            return contest(
                ours, error, 1e-5 if single else 1e-12, rivals, peer_tolerance=1e-3 if single else 1e-10
            )
        simulation = tk.Simulation(at, 0 * at, weights, integrator="leapfrog", **options)
        return contest(
            partial(simulation.run, self.steps, _DT),
            error,
            1e-4 if single else 1e-8,
            self._stepping_peers(positions, masses),
            peer_tolerance=1e-3 if single else 1e-7,
            read=lambda _: simulation.velocities / simulation.time,
        )

    def _orbits(self) -> Contest:
        """A star, and planets of ten Earth masses on spaced, slightly eccentric and inclined orbits."""
        radii = 1.6 ** np.arange(self.bodies - 1)
        phases, tilts = np.random.default_rng(0).uniform((0, -0.03), (2 * np.pi, 0.03), (len(radii), 2)).T
        outward = np.column_stack([np.cos(phases), np.sin(phases), tilts])
        onward = np.column_stack([-np.sin(phases), np.cos(phases), -tilts])
        positions = np.vstack([np.zeros(3), radii[:, None] * outward])
        velocities = np.vstack([np.zeros(3), 1.02 * onward / np.sqrt(radii)[:, None]])
        return orbits(positions, velocities, np.array([1] + [3e-5] * len(radii)), 1, 2 * np.pi * self.steps)


def orbits(positions: Any, velocities: Any, masses: Any, G: float, until: float) -> Contest:
    """On one thread. The error is that of the energy."""

    def ours() -> Any:
        simulation = tk.Simulation(positions, velocities, masses, G=G, device="cpu", threads=1)
        simulation.run(until=until)
        return np.column_stack([simulation.positions, simulation.velocities])

    before, given = (
        peers.energy(np.column_stack([positions, velocities]), masses, G),
        (positions, velocities, masses, G, until),
    )
    return Contest(
        ours,
        lambda state: abs(peers.energy(state, masses, G) / before - 1),
        1e-13,
        [
            Peer("IAS15", partial(peers.ias15, *given), ("rebound",)),
            Peer("heyoka", partial(peers.heyoka_taylor, *given), ("heyoka",), slow=True),
        ],
        arrays.difference,
        peer_tolerance=1e-7,
        error_is_complete=False,
    )

"""Gravity beside the classic GPU kernel, pytreegrav, jzfmm and REBOUND. An evaluation is N^2 interactions."""

import importlib
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import twinkern as tk
from gravity_peers import classic_forces, rebound_steps
from survey.case import check as check_contest
from survey.gravity import CLASSIC_KERNELS, orbits
from tree_peers import TreeCheck, jzfmm_on_gpu, pytreegrav_on_cpu, pytreegrav_on_gpu
from trials import Trial, added_memory

SOFTENING = 0.01
# Hairer, Lubich and Wanner's outer solar system, in solar masses, AU and days.
SOLAR_G = 2.95912208286e-4
SOLAR_SYSTEM = np.array(
    [
        [1.00000597682, 0, 0, 0, 0, 0, 0],
        [9.54786104043e-4, -3.5023653, -3.8169847, -1.5507963, 0.00565429, -0.00412490, -0.00190589],
        [2.85583733151e-4, 9.0755314, -3.0458353, -1.6483708, 0.00168318, 0.00483525, 0.00192462],
        [4.37273164546e-5, 8.3101420, -16.2901086, -7.2521278, 0.00354178, 0.00137102, 0.00055029],
        [5.17759138449e-5, 11.4707666, -25.7294829, -10.8169456, 0.00288930, 0.00114527, 0.00039677],
        [1 / 1.3e8, -15.5387357, -25.2225594, -3.1902382, 0.00276725, -0.00170702, -0.00136504],
    ]
)


def cluster(count: int, dtype: Any) -> tuple[Any, Any]:
    """A Plummer sphere of unequal masses."""
    masses = np.random.default_rng(0).uniform(0.5, 1.5, count) / count
    return tk.plummer_sphere(count).positions.astype(dtype), masses.astype(dtype)


def force_error(found: Any, positions: Any, masses: Any) -> float:
    errors = []
    for body in range(0, len(masses), len(masses) // 4 + 1):
        offsets = positions.astype(np.longdouble) - positions[body]
        squares = (offsets**2).sum(axis=1) + SOFTENING**2
        exact = (offsets * (masses / (squares * np.sqrt(squares)))[:, None]).sum(axis=0)
        errors.append(np.abs(found[body].tolist() - exact).max() / np.abs(exact).max())
    return float(np.max(errors))


def _tree_memory(device: str, count: int, dtype: str) -> float:
    xp = importlib.import_module("cupy" if device == "gpu" else "numpy")
    positions, masses = map(xp.asarray, cluster(count, dtype))
    out, by_tree = xp.ones_like(positions), partial(tk.gravity, method="tree")
    by_tree(positions[:99], masses[:99])
    return added_memory(device, partial(by_tree, positions, masses, out=out)) / count


def gpu(with_peers: bool) -> Iterator[Trial]:
    import torch

    for count, dtype, exact, goal in (
        (524288, "float32", True, 2200),
        (65536, "float32", True, 2000),
        (524288, "float32", False, 3000),
        (65536, "float32", False, 3000),
        (524288, "float64", True, 1000),
    ):
        positions, masses = cluster(count, dtype)
        at, weights = torch.from_numpy(positions).cuda(), torch.from_numpy(masses).cuda()
        classic = {
            name: classic_forces(lanes, positions, masses, positions, SOFTENING)
            for name, lanes in CLASSIC_KERNELS.items()
        }
        yield Trial(
            f"gravity {count} {dtype}{'' if exact else ', exact=False'}",
            partial(tk.gravity, at, weights, softening=SOFTENING, exact=exact),
            partial(force_error, positions=positions, masses=masses),
            2e-6 if dtype == "float32" else 1e-14,
            classic,
            interactions=count**2,
            targets={"G/s": goal},
        )
    for count, dtype, most in (
        (65536, "float32", 0.7),
        (10**6, "float32", 3.5),
        (10**7, "float32", 25),
        (10**6, "float64", np.inf),
    ):
        positions, masses = cluster(count, dtype)
        check = TreeCheck(positions, masses, device="gpu")
        ours = partial(
            tk.gravity, torch.from_numpy(positions).cuda(), torch.from_numpy(masses).cuda(), method="tree"
        )
        trial = Trial(
            f"tree {count} {dtype}",
            ours,
            check.error,
            1e-3,
            with_transfers=partial(tk.gravity, positions, masses, method="tree", device="gpu"),
            targets={"ms": most, "pytreegrav": 3, "bytes a body": 400},
        )
        if count == 10**7:
            trial.working_memory, trial.memory_unit = (
                partial(_tree_memory, "gpu", count, "float64"),
                "bytes a body",
            )
        if with_peers and dtype == "float32" and find_spec("pytreegrav"):
            trial.peers = pytreegrav_on_gpu(check, ours)
        if with_peers and dtype == "float32" and find_spec("jzfmm"):
            trial.peers |= jzfmm_on_gpu(check)
        yield trial


def _solar_system(days: float, with_peers: bool) -> Trial:
    contest = orbits(SOLAR_SYSTEM[:, 1:4], SOLAR_SYSTEM[:, 4:], SOLAR_SYSTEM[:, 0], SOLAR_G, days)
    peers = check_contest(contest, quick=not with_peers)[1]
    errors = (
        f"{name} {contest.error(work()):.1e}" for name, work in {"twinkern": contest.ours, **peers}.items()
    )
    print(f"  energy errors: {', '.join(errors)}")
    name = f"outer solar system, {days:g} days"
    return Trial(name, contest.ours, contest.error, 1e-14, peers, on_gpu=False, targets={"IAS15": 1})


def cpu(with_peers: bool) -> Iterator[Trial]:
    alone = partial(tk.gravity, device="cpu", threads=1)
    count = 4096
    positions, masses = cluster(count, "float64")
    trial = Trial(
        f"gravity {count} float64, 1 thread",
        partial(alone, positions, masses, softening=SOFTENING),
        partial(force_error, positions=positions, masses=masses),
        1e-14,
        on_gpu=False,
        interactions=count**2,
        targets={"REBOUND": 6},
    )
    if find_spec("rebound"):
        trial.peers = {"REBOUND": rebound_steps(positions, masses, SOFTENING, 1e-6, 1)}
    yield trial
    yield _solar_system(2e6, with_peers)

    for dtype in ("float64", "float32"):
        check = TreeCheck(*cluster(100_000, dtype), device="cpu")
        ours = partial(alone, check.positions, check.masses, method="tree")
        trial = Trial(
            f"tree 100000 {dtype}, 1 thread", ours, check.error, 1e-3, on_gpu=False, targets={"best peer": 3}
        )
        if with_peers and find_spec("pytreegrav"):
            trial.peers = {
                f"pytreegrav {name}": pytreegrav_on_cpu(check, ours, quadrupole=name == "quadrupoles")
                for name in ("quadrupoles", "monopoles")
            }
        yield trial

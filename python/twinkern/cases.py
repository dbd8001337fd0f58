"""The fixed cases of `twinkern verify`, whose digests are in digests.json.

Inputs are made from integers by exact arithmetic, so they are the same on every machine. Sizes are chosen
to reach every kernel. `python -m twinkern.cases` prints the digests anew.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import twinkern as tk

from .sameness import Results, digest

Case = Callable[..., Results]
"""Takes `device` and `threads`."""


def integers(shape: tuple[int, ...], limit: int, seed: int = 0) -> NDArray[np.int64]:
    """Scrambled whole numbers from 0 up to `limit`."""
    state = np.arange(1, math.prod(shape) + 1, dtype=np.uint64) + np.uint64(seed << 40)
    for _ in range(2):
        state *= np.uint64(0x9E3779B97F4A7C15)
        state ^= state >> np.uint64(29)
    return (state % np.uint64(limit)).astype(np.int64).reshape(shape)


def fractions(shape: tuple[int, ...], dtype: Any = np.float32, seed: int = 0) -> NDArray[Any]:
    """Scrambled numbers between -1 and 1."""
    if np.dtype(dtype).kind == "c":
        parts = fractions((*shape, 2), np.finfo(dtype).dtype, seed)
        return np.asarray(parts.view(dtype)[..., 0])
    return np.asarray(integers(shape, 2**53, seed) / 2**52 - 1, dtype)


def angles(side: int) -> tuple[NDArray[np.int16], NDArray[np.int16]]:
    """Two volumes of angles 0..359: smooth about their centres, and ever more disordered towards one side."""
    z, y, x = np.indices((side,) * 3) - side // 2
    noise = integers((2, side, side, side), 360) * np.maximum(x, 0) ** 2 // (4 * side**2)
    first = (x * x + y * y + z * z) * 90 // side**2 + noise[0]
    second = (x * y + z * side // 4) * 120 // side**2 + noise[1]
    return (first % 360).astype(np.int16), (second % 360).astype(np.int16)


def point_charge(dtype: Any = np.float64) -> NDArray[Any]:
    source = np.zeros((66, 66), dtype)
    source[33, 33] = 10 * 65**2
    return source


def cluster(count: int, dtype: Any = np.float32) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Positions, velocities and masses of a slowly turning cloud."""
    positions = fractions((count, 3), np.float64, 1) * np.abs(fractions((count, 1), np.float64, 2))
    velocities = positions[:, [1, 0, 2]] * [-1, 1, 0] + fractions((count, 3), np.float64, 3) / 2
    return (
        positions.astype(dtype),
        velocities.astype(dtype),
        (integers((count,), 1024, 4) + 512) / (1024 * count),
    )


def _joint_entropy(**where: Any) -> Results:
    return {"entropy": tk.local_joint_entropy(*angles(40), 13, **where)}


def _entropy_measures(**where: Any) -> Results:
    a, b = angles(24)
    ball = (np.square(np.indices((7, 7, 7)) - 3).sum(axis=0) <= 9).astype(np.uint8)
    mask = integers(a.shape, 5) > 0
    wide = integers((2, 70, 90), 65536).astype(np.uint16)
    return {
        "image": tk.local_entropy(integers((200, 301), 256).astype(np.uint8), 9, **where),
        "equal bins": tk.local_entropy(fractions((50, 60)), (4, 7), border="symmetric", base=10, **where),
        "16 bits": tk.local_joint_entropy(wide[0], wide[1], 5, border="wrap", **where),
        "large window": tk.local_entropy(a, 27, **where),
        "conditional": tk.local_conditional_entropy(a, b, ball, mask=mask, **where),
        "mutual": tk.local_mutual_information(a, b, 5, bins="distinct", **where),
        "normalized": tk.local_mutual_information(a, b, 7, normalized=True, **where),
        "directions": tk.direction_bins(fractions((5000, 3)), **where),
        "angles": tk.direction_bins(fractions((5000, 2)), **where),
        "few labels": tk.local_entropy(a % 5, (9, 11, 13), mask=mask, **where),
        "edges": tk.local_entropy(a, 3, bins=[0, 1, 7, 100, 300], **where),
        "whole": np.array(
            [tk.mutual_information(*fractions((2, 9000)), **where), tk.joint_entropy(*wide, **where)]
        ),
        **tk.local_glcm(fractions((12, 13, 14)), 5, **where),
    }


_SHAPES = ((6, 128), (1001, 7), (130, 1000), (9, 4099), (3, 70000))


def _rows(dtype: Any, **where: Any) -> Results:
    results = {}
    for shape in _SHAPES:
        x = (
            integers(shape, 30000).astype(dtype)
            if np.dtype(dtype).kind == "i"
            else fractions(shape, dtype) + 3
        )
        for axis in (0, 1):
            for function in (tk.sum, tk.mean, tk.std, tk.max, tk.remove_dc, tk.detrend):
                results[f"{function.__name__} {shape} {axis}"] = function(x, axis, **where)
    return results


def _rows_with_gaps(**where: Any) -> Results:
    x = np.where(integers((40, 3000), 9) == 0, np.nan, fractions((40, 3000), np.float64))
    functions: tuple[Callable[..., Any], ...] = (tk.sum, tk.var, tk.min, tk.detrend)
    return {
        f"{each.__name__} {axis}": each(x, axis, skipna=True, **where)
        for each in functions
        for axis in (0, 1)
    }


def _trends(**where: Any) -> Results:
    results = {}
    for dtype in ("int16", "float32", "float64", "complex64"):
        x = integers((40, 9000), 30000).astype(dtype) if dtype == "int16" else fractions((40, 9000), dtype)
        gapped = x if dtype == "int16" else np.where(integers(x.shape, 9) == 0, np.nan, x)
        results[f"all of {dtype}"] = tk.std(x.T, None, **where)
        for axis, (values, skipna) in product((0, 1), ((x, False), (gapped, True))):
            name, options = f"{dtype} {axis} {skipna}", {"skipna": skipna, **where}
            times = fractions((x.shape[axis],), np.float64, 1)
            results[f"order 10 {name}"] = tk.detrend(values, axis, order=10, **options)
            results[f"times {name}"] = tk.detrend(values, axis, order=2, times=times, **options)
            results[f"breaks {name}"] = tk.detrend(values, axis, bp=[10, 20, 30], **options)
            results[f"window {name}"] = tk.remove_dc(values, axis, window=24, **options)
    return results


def _sparse_gemv(**where: Any) -> Results:
    from scipy.sparse import csr_array

    starts = np.cumsum([0, 9000, *integers((500,), 200)])
    columns, results = integers((starts[-1],), 700) ** 2 // 700, {}
    for dtype, index in product(("float32", "float64", "complex64", "complex128"), (np.int32, np.int64)):
        a = csr_array(
            (fractions(columns.shape, dtype), columns.astype(index), starts.astype(index)), (501, 700)
        )
        for matrix in (a, a.T):
            x = fractions((2, matrix.shape[1]), dtype, 1)
            results[f"{dtype} {index.__name__} {matrix.format}"] = tk.gemv(matrix, x, alpha=0.75, **where)
    return results


def _gemv(dtype: Any, **where: Any) -> Results:
    results = {}
    for shape in ((700, 800), *_SHAPES):
        for a in (fractions(shape, dtype), fractions(shape, dtype).T):
            x, y = fractions(a.shape[1:], dtype, 1), fractions(a.shape[:1], dtype, 2)
            results[f"{a.shape}"] = tk.gemv(a, x, y, alpha=0.75, beta=-3, **where)
    return results


def _poisson(dtype: Any, **where: Any) -> Results:
    faces = [(1.0, tk.Dirichlet(fractions((701,)))), (-0.5, tk.Neumann(2))]
    plane: dict[str, Any] = {"f": fractions((300, 701), dtype), "spacing": (0.5, 0.25), "boundary": faces}
    volume: dict[str, Any] = {
        "f": fractions((30, 67, 90), dtype),
        "boundary": ["periodic", 1, tk.Neumann()],
        "grid": "cell",
    }
    problems: dict[str, dict[str, Any]] = {"point": {"f": point_charge(dtype), "spacing": 1 / 65}}
    for name, problem in (("plane", plane), ("volume", volume)):
        shape = np.shape(problem["f"])
        medium = {
            "permittivity": 1 + 99 * (np.indices(shape).sum(axis=0) // 40 % 2),
            "fixed": np.where(integers(shape, 2000) == 0, fractions(shape), np.nan),
        }
        sweeps = {"method": "jacobi", "tol": 0, "max_iterations": 41}
        problems[name] = problem
        problems[f"cycled {name}"] = problem | {"method": "multigrid"}
        problems[f"swept {name}"] = problem | sweeps
        problems[f"varying {name}"] = problem | medium
        problems[f"swept varying {name}"] = problem | medium | sweeps | {"max_iterations": 3}
    results = {}
    for name, problem in problems.items():
        solved = tk.poisson(**problem, **where)
        results[name] = solved.potential
        results[f"{name} field"] = solved.field(**where)
        results[f"{name} report"] = np.array([solved.iterations, solved.residual, solved.energy(**where)])
    return results


def _media(**where: Any) -> Results:
    """The general operator: high contrast, sealed pores, graded and radial grids, and open faces."""
    plane, volume = (150, 201), (20, 31, 40)
    links = [integers(np.subtract(volume, np.eye(3, dtype=int)[axis]).tolist(), 9) // 6 for axis in range(3)]
    problems: dict[str, dict[str, Any]] = {
        "islands": {
            "f": fractions(plane),
            "permittivity": np.where(integers(plane, 5) < 3, 2.0**30, 1),
            "boundary": ["periodic", (1, tk.Robin(2, 3, fractions(plane[:1])))],
        },
        "pores": {
            "f": fractions(volume),
            "permittivity": tk.Faces(*links),
            "grid": "cell",
            "remove_mean": True,
        },
        "radial": {
            "f": fractions(plane),
            "spacing": [1 + np.arange(149) / 16, 2],
            "coordinates": "axisymmetric",
            "boundary": "open",
            "screening": (integers(plane, 50) == 0) / 64,
            "fixed": np.where(integers(plane, 2000) == 0, fractions(plane), np.nan),
        },
    }
    problems["swept"] = problems["islands"] | {
        "screening": 1,
        "method": "jacobi",
        "tol": 0,
        "max_iterations": 5,
    }
    results = {}
    for name, problem in problems.items():
        solved = tk.poisson(**problem, **where)
        results[name], results[f"{name} field"] = solved.potential, solved.field(**where)
        walls = np.ravel(solved.wall_charges(problem["f"], **where))
        results[f"{name} report"] = np.array(
            [solved.iterations, solved.error, solved.energy(**where), *walls]
        )
    return results


def _direct(**where: Any) -> Results:
    """Each kind of transform and of line, a batch, open faces, and the preconditioner."""
    mixed = [(0, tk.Neumann(1)), (tk.Neumann(), 2), "insulating"]
    problems: dict[str, tuple[tuple[int, ...], dict[str, Any]]] = {
        "batch": ((5, 48, 35, 22), {"boundary": "periodic", "remove_mean": True}),
        "primes": ((19, 97, 331), {"boundary": [tk.Robin(1, 2, 3), "periodic", 1], "grid": "cell"}),
        "mixed": ((40, 37, 18), {"boundary": mixed, "screening": 0.25}),
        "radial": ((300, 129), {"spacing": [1 + np.arange(299) / 16, 2], "coordinates": "axisymmetric"}),
        "mild medium": ((60, 45), {"permittivity": 1 + integers((60, 45), 9) / 8, "grid": "cell"}),
        "slab": ((50, 64), {"boundary": ["open", "periodic"]}),
        "open plane": ((50, 37), {"boundary": "open"}),
        "open volume": ((12, 17, 25), {"spacing": (1, 2, 0.5), "boundary": "open"}),
    }
    results = {}
    for name, (shape, options) in problems.items():
        solved = tk.PoissonSolver(shape[-3:], **options, **where).solve(fractions(shape))
        results[name] = solved.potential
        results[f"{name} report"] = np.array([solved.residual, solved.imbalance, solved.error])
    return results


def _large_planes(**where: Any) -> Results:
    """From 500,000 points on, the GPU sweeps a plane in strips."""
    results = {}
    for dtype in ("float32", "float64"):
        f = fractions((640, 801), dtype)
        results[dtype] = tk.poisson(f, tol=0, max_iterations=2, **where).potential
        for spacing in ((1, 1), (1, 0.75)):
            swept = tk.poisson(f, spacing, method="jacobi", tol=0, max_iterations=13, **where)
            results[f"swept {dtype} {spacing}"] = swept.potential
    return results


def _electrostatics(**where: Any) -> Results:
    electrodes = [
        tk.Electrode(tk.Ball((0.3, 0.4), 0.1), 1),
        tk.Electrode(tk.Polygon([(0.6, 0.2), (0.8, 0.3), (0.7, 0.5)]), floating=True),
    ]
    lens = tk.Dielectric(tk.Ball((0.45, 0.75), 0.2), 4)
    rod = tk.Electrode(tk.Cylinder((0.2, 0.3, 0.2), (0.7, 0.6, 0.8), 0.01), 1)
    solved = {
        "graded": tk.electrostatics(
            (1, 1), electrodes, dielectrics=[lens], boundary=["open", 0], accuracy=0.01, **where
        ),
        "even": tk.electrostatics((1, 1, 1), [rod], points=(20, 21, 22), tol=0, max_iterations=12, **where),
    }
    results = {}
    for name, result in solved.items():
        results[name], results[f"{name} field"] = result.potential, np.asarray(result.field)
        results[f"{name} figures"] = np.append(np.asarray(result.capacitance_matrix), result.energy)
    return results


def _gravity(dtype: Any, **where: Any) -> Results:
    positions, _, masses = cluster(1500, dtype)
    accelerations, potentials = tk.gravity(positions, masses, potential=True, **where)
    many, _, weights = cluster(70000, dtype)
    with_potentials = tk.gravity(
        many[:2600], weights[:2600], softening=weights[:2600], potential=True, **where
    )
    tracers = weights[:9000] * (integers((9000,), 9) > 0)
    tree = tk.gravity(many[:9000], tracers, softening=0.01, method="tree", potential=True, **where)
    return {
        "pairs once": tk.gravity(many[:2300], weights[:2300], **where),
        "pairs with potentials": np.column_stack(with_potentials),
        "tree": np.column_stack(tree),
        "accelerations": accelerations,
        "potentials": potentials,
        "few targets": tk.gravity(many, weights, softening=0.01, targets=positions[:40] * 2, **where),
        "many targets": tk.gravity(positions[:40], masses[:40], softening=0.01, targets=many, **where),
    }


def _orbits(dtype: Any, damping: float, **where: Any) -> Results:
    simulation = tk.Simulation(*cluster(48, dtype), softening=0.05, damping=damping, **where)
    simulation.run(10000, 0.001)
    return {
        "positions": simulation.positions,
        "velocities": simulation.velocities,
        "energy": np.array(simulation.energy()),
    }


def _chosen_steps(**where: Any) -> Results:
    results = {}
    for name, model, until in (("radau", tk.colliding_discs(6), 2), ("hermite", tk.plummer_sphere(150), 0.2)):
        simulation = tk.Simulation(*model, integrator=name, softening=0.001 * (name == "hermite"), **where)
        simulation.run(until=until)
        results[name] = np.append(simulation.positions, [simulation.steps, *simulation.angular_momentum()])
    return results


def _close_groups(**where: Any) -> Results:
    """A cluster with binaries from 1/16 to 1/2048 across."""
    positions, velocities, masses = tk.plummer_sphere(64)
    sizes = 1 / (16 << np.arange(8))
    positions[8:16] = positions[:8] + np.outer(sizes, [1, 0, 0])
    velocities[8:16] = velocities[:8] + np.outer(np.sqrt(1 / 64 / sizes), [0.25, 1, 0])
    simulation = tk.Simulation(positions, velocities, masses, **where)
    simulation.run(until=0.25)
    return {"positions": simulation.positions, "steps": np.array(simulation.steps)}


def _individual_steps(**where: Any) -> Results:
    positions, velocities, masses = tk.colliding_discs(3000)
    simulation = tk.Simulation(
        positions.astype(np.float32), velocities, masses, softening=0.05, method="tree", **where
    )
    simulation.run(until=0.1)
    line = tk.gravity(positions * [1, 0, 0], np.ones(3000), softening=0.05, method="tree", **where)
    return {"positions": simulation.positions, "steps": np.array(simulation.steps), "line": line}


def _ensembles(**where: Any) -> Results:
    shape = (11, 5)
    bodies = tk.from_elements(
        [1, 2**-10, 2**-12, 2**-14, 0, 0],
        1 + integers(shape, 64) / 16,
        integers(shape, 61) / 128,
        0.125,
        M=integers(shape, 7),
    )
    added: dict[str, Any] = {
        "radii": 2**-4,
        "escape": 6,
        "relativity": 256,
        "external": [tk.NFW(0.125, 8), tk.MiyamotoNagai(0.125, 4, 1)],
    }
    results = {"elements": np.array(tk.Simulation(*bodies).elements())}
    for name, dt in (("wisdom-holman", 0.125), ("leapfrog", 0.03125), ("radau", None)):
        simulation = tk.Simulation(*bodies, integrator=name, **(added | where))
        simulation.run(until=10.1, dt=dt)
        measures = [
            simulation.energy(),
            simulation.times,
            *([] if name == "leapfrog" else [simulation.megno()]),
        ]
        results[name] = np.append(simulation.positions, measures)
    return results


CASES: dict[str, Case] = {
    "joint entropy": _joint_entropy,
    "entropy measures": _entropy_measures,
    **{
        f"rows {name}": partial(_rows, name)
        for name in ("int16", "int64", "float16", "float32", "float64", "complex64")
    },
    "rows with gaps": _rows_with_gaps,
    "rows with trends": _trends,
    "gemv sparse": _sparse_gemv,
    **{
        f"gemv {name}": partial(_gemv, name)
        for name in ("float16", "float32", "float64", "complex64", "complex128")
    },
    **{f"poisson {name}": partial(_poisson, name) for name in ("float32", "float64")},
    "poisson direct": _direct,
    "poisson media": _media,
    "poisson large planes": _large_planes,
    "electrostatics": _electrostatics,
    **{f"gravity {name}": partial(_gravity, name) for name in ("float32", "float64")},
    "hermite and radau": _chosen_steps,
    "regularised groups": _close_groups,
    "tree with individual steps": _individual_steps,
    "ensembles of planets": _ensembles,
    "euler float32, 10000 steps": partial(_orbits, "float32", 0.9999),
    "leapfrog float32, 10000 steps": partial(_orbits, "float32", 1),
    "leapfrog float64, 10000 steps": partial(_orbits, "float64", 1),
}


def recorded_digests() -> dict[str, str]:
    return dict(json.loads(Path(__file__).with_name("digests.json").read_text(encoding="utf-8")))


if __name__ == "__main__":
    print(json.dumps({name: digest(case(device="cpu")) for name, case in CASES.items()}, indent=2))

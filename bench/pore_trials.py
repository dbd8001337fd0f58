"""The conductance of porous cubes, beside PyAMG and, if it is installed, taufactor."""

import importlib
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from multiprocessing import get_context
from typing import Any

import numpy as np
import twinkern as tk
from trials import Experiment, Figures, added_memory, wait_for, wall_milliseconds

_FLUX_ERROR = 1e-3


def _pores(side: int, share: float, width: float, device: str = "cpu") -> Any:
    """True in that share of a cube."""
    on_gpu = device == "gpu"
    xp = importlib.import_module("cupy" if on_gpu else "numpy")
    filters = importlib.import_module("cupyx.scipy.ndimage" if on_gpu else "scipy.ndimage")
    field = filters.gaussian_filter(xp.asarray(np.random.default_rng(0).normal(size=(side,) * 3)), width)
    return field < xp.quantile(field, share)


def _options(permittivity: Any, device: str, gap: float = 0) -> dict[str, Any]:
    """A unit drop along axis 0, between walls that are `gap` cells further out than usual."""
    walls = (tk.Robin(1, gap, 0), tk.Robin(1, gap, 1))
    faces = [walls, "insulating", "insulating"]
    return {"boundary": faces, "grid": "cell", "permittivity": permittivity, "device": device, "threads": 1}


def _by_pyamg(pores: Any) -> tuple[Any, Any]:
    """Solves, set-up included, on the pores that join both walls; and the weights that give the flux."""
    import pyamg
    from scipy import ndimage, sparse

    labels = ndimage.label(pores)[0]
    joined = np.isin(labels, np.intersect1d(labels[0], labels[-1])) & pores
    number, count = np.cumsum(joined).reshape(joined.shape) - 1, int(joined.sum())
    ends = []
    for axis in range(3):
        inside, places = np.moveaxis(joined, axis, 0), np.moveaxis(number, axis, 0)
        both = inside[:-1] & inside[1:]
        ends.append([places[:-1][both], places[1:][both]])
    rows, columns = np.concatenate(ends, axis=1).astype(np.int32)
    links = sparse.coo_array((np.ones(len(rows)), (rows, columns)), (count, count))
    low, high = (2.0 * np.bincount(number[wall][joined[wall]], minlength=count) for wall in (0, -1))
    matrix = (sparse.diags_array((links + links.T).sum(axis=1) + low + high) - links - links.T).tocsr()

    def solve(coarsen: Any) -> Any:
        return coarsen(matrix, max_coarse=200).solve(high, tol=1e-10, maxiter=500, accel="cg")

    kinds = {"classical": pyamg.ruge_stuben_solver, "aggregation": pyamg.smoothed_aggregation_solver}
    kinds["two-pass classical"] = partial(pyamg.ruge_stuben_solver, CF=("RS", {"second_pass": True}))
    return {f"PyAMG's {name}": partial(solve, coarsen) for name, coarsen in kinds.items()}, low


def _beside_pyamg(side: int) -> Figures:
    pores = _pores(side, 0.17, 1.5)
    ours = partial(tk.poisson, np.zeros(pores.shape), **_options(pores, "cpu"))
    peers, weights = _by_pyamg(pores)
    flux = (result := ours()).wall_charges()[0][1]
    for name, solve in peers.items():
        if abs(flux / (expected := weights @ solve()) - 1) > 1e-6:
            raise AssertionError(f"the flux is {flux}, and by {name} {expected}")
    times = wall_milliseconds(ours, peers, wait_for("cpu"))
    ratios = {name: times[name] / times["twinkern"] for name in peers}
    return {"ms": times["twinkern"], "cycles": result.iterations}, ratios


def _arrays_held(side: int, device: str) -> float:
    xp = importlib.import_module("cupy" if device == "gpu" else "numpy")
    permittivity = xp.where(_pores(side, 0.5, 2, device), 1.0, 1e-4)
    f, out = xp.ones(permittivity.shape), xp.ones(permittivity.shape)
    tk.poisson(xp.ones((9, 9)), device=device)  # type: ignore[arg-type]
    solve = lambda: tk.PoissonSolver(f.shape, **_options(permittivity, device)).solve(f, out=out)  # noqa: E731
    # A solver keeps a copy of the permittivity, which is no working memory.
    return float(added_memory(device, solve) / f.nbytes - 1)


def _at_a_contrast(side: int, device: str, with_memory: bool) -> Figures:
    xp = importlib.import_module("cupy" if device == "gpu" else "numpy")
    permittivity = xp.where(_pores(side, 0.5, 2, device), 1.0, 1e-4)
    f, options = xp.zeros(permittivity.shape), _options(permittivity, device)
    solver = tk.PoissonSolver(f.shape, **options)
    low, high = (result := solver.solve(f)).wall_charges()[0]
    if abs(low / high + 1) > 1e-6:
        raise AssertionError(f"{high} enters and {-low} leaves")
    times = wall_milliseconds(
        partial(solver.solve, f), {"whole": partial(tk.poisson, f, **options)}, wait_for(device)
    )
    figures = {"ms": times["twinkern"], "ms with set-up": times["whole"], "cycles": result.iterations}
    if with_memory:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            figures["x arrays in memory"] = pool.submit(_arrays_held, side, device).result()
    return figures, {}


def _beside_taufactor(side: int) -> Figures:
    """Each with its set-up, and stopped as soon as its flux is within 0.1%. Its walls are a cell outside."""
    import cupy
    import taufactor

    pores = _pores(side, 0.5, 2, "gpu")
    options, f = _options(cupy.where(pores, 1.0, 1e-4), "gpu", 0.5), cupy.zeros(pores.shape)
    flux = tk.poisson(f, **options).wall_charges()[0][1]
    for cycles in range(1, 30):
        ours = partial(tk.poisson, f, tol=0, max_iterations=cycles, **options)
        if all(abs(abs(each) / flux - 1) < _FLUX_ERROR for each in ours().wall_charges()[0]):
            break
    phases = 2 - pores.get().astype(np.uint8)

    def by_taufactor() -> tuple[float, int]:
        start = time.perf_counter()
        peer = taufactor.MultiPhaseSolver(phases, {1: 1, 2: 1e-4})
        while peer.D_eff is None or abs(peer.D_eff[0] * side**2 / (side + 1) / flux - 1) > _FLUX_ERROR:
            if peer.iter >= 20_000:
                raise AssertionError(
                    f"taufactor's flux is {peer.D_eff[0] * side**2 / (side + 1)}, and ours {flux}"
                )
            peer.solve(peer.iter + 100, verbose=False, conv_crit=0)
        return 1000 * (time.perf_counter() - start), peer.iter

    theirs, sweeps = min(by_taufactor() for _ in range(3))
    taken = wall_milliseconds(ours, {}, wait_for("gpu"))["twinkern"]
    return {"ms": taken, "cycles": cycles, "sweeps of taufactor": sweeps}, {"taufactor": theirs / taken}


def cpu(with_peers: bool) -> Iterator[Experiment]:
    yield Experiment("pores in an insulator 80^3, with set-up", partial(_beside_pyamg, 80), {"best peer": 3})
    for side in (80, 172) if with_peers else (80,):
        yield Experiment(
            f"pores at 1e4 {side}^3", partial(_at_a_contrast, side, "cpu", True), {"x arrays in memory": 14}
        )


def gpu(with_peers: bool) -> Iterator[Experiment]:
    yield Experiment(
        "pores at 1e4 256^3", partial(_at_a_contrast, 256, "gpu", False), {"ms with set-up": 150}
    )
    if with_peers:
        yield Experiment(
            "pores at 1e4 552^3", partial(_at_a_contrast, 552, "gpu", True), {"x arrays in memory": 14}
        )
    if find_spec("taufactor"):
        yield Experiment(
            "pores at 1e4 256^3, flux to 0.1%", partial(_beside_taufactor, 256), {"taufactor": 10}
        )

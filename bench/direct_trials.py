"""The direct Poisson solver beside other transforms, its set-up and memory, and what it saves multigrid."""

from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from typing import Any

import arrays
import numpy as np
import scipy.ndimage
import twinkern as tk
from poisson_trials import working_arrays
from survey.case import Device, as_experiment
from survey.poisson import Poisson
from trials import Experiment, Figures, wait_for, wall_milliseconds


def _agree(found: Any, expected: Any, tolerance: float) -> None:
    if not (apart := arrays.difference(found, expected)) <= tolerance:
        raise AssertionError(f"the results differ by {apart:.1e}")


def _set_up(device: Device, shape: tuple[int, ...]) -> Figures:
    f = arrays.noise(shape, "float64", device)
    solver = tk.PoissonSolver(shape, device=device, threads=1)
    whole = partial(tk.poisson, f, device=device, threads=1)
    _agree(solver.solve(f).potential, whole(method="multigrid").potential, 1e-8)
    times = wall_milliseconds(whole, {"solve": partial(solver.solve, f)}, wait_for(device))
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        memory = fresh.submit(working_arrays, device, shape, False, "direct").result()
    figures = {"ms": times["twinkern"], "x arrays in memory": memory}
    return figures, {"solve alone": times["solve"] / times["twinkern"]}


def _beside_multigrid(device: Device, shape: tuple[int, ...], tolerance: float, **options: Any) -> Figures:
    f = arrays.noise(shape, "float64", device)
    ours, cycles = (
        partial(tk.PoissonSolver(shape, method=method, device=device, threads=1, **options).solve, f)
        for method in ("auto", "multigrid")
    )
    _agree(ours().potential, cycles().potential, tolerance)
    times = wall_milliseconds(ours, {"multigrid": cycles}, wait_for(device))
    return {"ms": times["twinkern"]}, {"multigrid": times["multigrid"] / times["twinkern"]}


def _two_fluids(device: Device, shape: tuple[int, ...], on_faces: bool) -> Figures:
    """Blobs of twice the density, in an insulated box."""
    blobs = 1.0 + (scipy.ndimage.gaussian_filter(np.random.default_rng(0).standard_normal(shape), 6) > 0)
    links = [arrays.put(np.delete(blobs, 0, axis), device) for axis in range(len(shape))]
    medium = tk.Faces(*links) if on_faces else arrays.put(blobs, device)
    options = {"boundary": "insulating", "grid": "cell", "remove_mean": True}
    return _beside_multigrid(device, shape, 1e-8, permittivity=medium, **options)


def _others(device: Device) -> Iterator[Experiment]:
    for shape in ((1025, 1025), (4097, 4097), (129, 129, 129)):
        name = f"direct {'x'.join(map(str, shape))} with set-up"
        targets = {"solve alone": 1 / 1.5, "x arrays in memory": 2}
        yield Experiment(name, partial(_set_up, device, shape), targets)
    for shape in ((512, 512), (96, 96, 96)):
        name = "x".join(map(str, shape))
        yield Experiment(f"open {name}", partial(_beside_multigrid, device, shape, 1e-3, boundary="open"))
        for on_faces in (False, True):
            label = f"two fluids {name}{' on faces' * on_faces}"
            yield Experiment(label, partial(_two_fluids, device, shape, on_faces), {"multigrid": 1})


def gpu(with_peers: bool) -> Iterator[Experiment]:
    box = partial(Poisson, device="gpu", dtype="float64")
    large = {
        "periodic": [(3000,) * 2, (4096,) * 2, (4099,) * 2, (256,) * 3, (512,) * 3, (2048, 2048, 3)],
        "grounded": [(4097,) * 2, (4098,) * 2, (257,) * 3, (502,) * 3, (513,) * 3],
        "insulated": [(4097,) * 2, (257,) * 3],
    }
    milliseconds = {(4096,) * 2: 0.30, (512,) * 3: 2.7, (513,) * 3: 3.5}
    for faces, shapes in large.items():
        for shape in shapes:
            trial = as_experiment(box(shape=shape, faces=faces), with_peers, 1.2)
            limit = {"ms": milliseconds[shape]} if shape in milliseconds else {}
            yield replace(trial, targets=trial.targets | limit)
    small = [(66,) * 2, (256,) * 2, (1024,) * 2, (32,) * 3, (64,) * 3, (128,) * 3]
    cases = [box(shape=shape, faces=faces) for shape in small for faces in ("periodic", "grounded")]
    cases += [box(shape=shape, faces="periodic", dtype="float32") for shape in ((4096,) * 2, (256,) * 3)]
    yield from (as_experiment(case, with_peers, 1) for case in cases)
    yield from _others("gpu")


def cpu(with_peers: bool) -> Iterator[Experiment]:
    box = partial(Poisson, device="cpu", dtype="float64")
    periodic = [(256, 256), (1024, 1024), (3000, 3000), (1031, 1021), (128,) * 3, (256,) * 3, (256, 256, 3)]
    cases = [
        *(box(shape=shape, faces="periodic") for shape in [*periodic, (3, 256, 256)]),
        box(shape=(1024, 1024), faces="periodic", dtype="float32"),
        *(box(shape=shape, faces="grounded") for shape in ((257,) * 2, (1025,) * 2, (129,) * 3, (257,) * 3)),
        *(box(shape=shape, faces="insulated", grid="cell") for shape in ((1024,) * 2, (128,) * 3)),
        box(shape=(1025, 1025), faces="insulated"),
    ]
    for case in [*(replace(case, threads=1) for case in cases), *cases]:
        trial = as_experiment(case, with_peers)
        yield replace(trial, targets={"scipy.fft": 1.5 if case.faces == "periodic" else 2})
    yield from _others("cpu")

"""Two processes at once on the same cores, beside one alone, with no setting that helps them share."""

import hashlib
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any
from unittest import mock

import arrays
import twinkern as tk
from trials import Experiment, Figures, Work

_SECONDS = 0.3
_ROUNDS = 3


def _noise(*shape: int, dtype: str = "float32") -> Any:
    return arrays.noise(shape, dtype, "cpu", 100, 16)


def _poisson() -> Work:
    f = _noise(513, 513, dtype="float64")
    return lambda: tk.poisson(f, device="cpu").potential


def _leapfrog() -> Work:
    bodies = tk.plummer_sphere(1024)

    def run() -> Any:
        simulation = tk.Simulation(*bodies, softening=0.01, device="cpu")
        simulation.run(20, 0.001)
        return simulation.positions

    return run


# Each has many short parallel regions, which suffer most from a thread that has lost its core.
_JOBS: dict[str, Callable[[], Work]] = {
    "entropy 512^2 9^2": lambda: partial(tk.local_entropy, _noise(512, 512, dtype="uint8"), 9, device="cpu"),
    "remove_dc 1024x1024": lambda: partial(tk.remove_dc, _noise(1024, 1024), device="cpu"),
    "gemv 2048x2048": lambda: partial(tk.gemv, _noise(2048, 2048), _noise(2048), device="cpu"),
    "poisson 513^2": _poisson,
    "leapfrog 1024": _leapfrog,
}


def _repeat(job: str, start_together: Any) -> tuple[float, str]:
    """The seconds of a call, and a digest of its result."""
    work = _JOBS[job]()
    digest = hashlib.sha256(work().tobytes()).hexdigest()
    start_together.wait(60)
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < _SECONDS:
        work()
        calls += 1
    return elapsed / calls, digest


def _slowdown(job: str, cores: list[int]) -> Figures:
    context, allowed = multiprocessing.get_context("spawn"), os.sched_getaffinity(0)
    unset = {
        name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "GOMP_", "KMP_"))
    }
    os.sched_setaffinity(0, cores)  # The workers inherit it.
    try:
        with (
            mock.patch.dict(os.environ, unset, clear=True),
            context.Manager() as manager,
            ProcessPoolExecutor(2, context) as pool,
        ):
            runs = [
                list(pool.map(_repeat, [job] * count, [manager.Barrier(count)] * count))
                for _ in range(_ROUNDS)
                for count in (2, 1)
            ]
    finally:
        os.sched_setaffinity(0, allowed)
    if len({digest for run in runs for _, digest in run}) != 1:
        raise AssertionError("the bits differ from run to run")
    together, alone = (statistics.median(max(run)[0] for run in runs[first::2]) for first in (0, 1))
    return {"ms alone": 1000 * alone, "x as long": together / alone}, {}


def cpu(with_peers: bool) -> Iterator[Experiment]:
    cores = sorted(os.sched_getaffinity(0))
    for count in sorted({min(2, len(cores)), len(cores)}):
        for job in _JOBS:
            yield Experiment(
                f"{job}, two at once on {count} cores",
                partial(_slowdown, job, cores[:count]),
                {"x as long": 2.5},
            )

"""A trial checks one result, and then times it beside its peers."""

from __future__ import annotations

import ctypes
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

Work = Callable[[], Any]
Result = dict[str, Any]


@dataclass
class Trial:
    name: str
    ours: Work
    error: Callable[[Any], float]
    """Of our result, against something that twinkern did not compute."""
    tolerance: float
    peers: dict[str, Work] = field(default_factory=dict)
    on_gpu: bool = True
    moved_bytes: float | None = None
    """That must move, where memory is the limit."""
    interactions: float | None = None
    with_transfers: Work | None = None
    working_memory: Callable[[], float] | None = None
    """Run in a new process."""
    memory_unit: str = "x arrays in memory"
    targets: dict[str, float] = field(default_factory=dict)
    """By figure, peer, "best peer" or "slowest peer". Time and memory are mosts; the others are leasts."""


def _median(sample: Callable[[], float]) -> float:
    """Of 3 to 25 samples, after one to warm up; of work that takes over a second, the better of two."""
    start = time.perf_counter()
    first = sample()
    if first > 1000:
        return min(first, sample())
    count = 50 / (1000 * (time.perf_counter() - start))
    return statistics.median(sample() for _ in range(int(min(max(count, 3 if first > 5 else 9), 25))))


def cpu_milliseconds(work: Work) -> float:
    def sample() -> float:
        start = time.perf_counter()
        work()
        return 1000 * (time.perf_counter() - start)

    time.sleep(0.1)  # The other library's idle threads spin for a while.
    return _median(sample)


@cache
def _cache_filler() -> Any:
    import torch

    return torch.zeros(1 << 27, device="cuda")


def gpu_milliseconds(work: Work) -> float:
    """Between events, with a cold L2 cache. The host queues the work while the cache is being read over."""
    import torch

    def sample() -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        _cache_filler().sum()
        start.record()
        work()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end))

    return _median(sample)


@cache
def copy_bandwidth() -> float:
    """In GB/s, read and written."""
    import torch

    source = torch.rand(1 << 28, device="cuda")
    target = torch.empty_like(source)
    return float(2e-6 * source.nbytes / gpu_milliseconds(lambda: target.copy_(source)))


def added_memory(device: str, work: Work) -> int:
    """The most bytes that the work adds. For a new process, since freed memory is kept for reuse."""
    if device == "cpu":

        def status(name: str) -> int:
            return 1024 * int(Path("/proc/self/status").read_text().split(f"{name}:")[1].split()[0])

        before = status("VmRSS")
        work()
        return status("VmHWM") - before
    from cupy.cuda import runtime

    runtime.deviceSynchronize()
    free = [runtime.memGetInfo()[0]]
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(work)
        while not running.done():
            free.append(runtime.memGetInfo()[0])
        running.result()
    return int(free[0] - min(*free, runtime.memGetInfo()[0]))


def native(name: str, *arguments: Any) -> None:
    """Calls a function of peers.cu or cpu_peers.cpp with tensors, NumPy arrays, whole numbers and floats."""
    converted = [
        ctypes.c_long(value)
        if isinstance(value, int)
        else ctypes.c_double(value)
        if isinstance(value, float)
        else ctypes.c_void_p(value.data_ptr() if hasattr(value, "data_ptr") else value.ctypes.data)
        for value in arguments
    ]
    if status := getattr(_peers(), name)(*converted):
        raise RuntimeError(f"{name} failed with status {status}")


@cache
def _peers() -> ctypes.CDLL:
    folder = os.environ.get("TWINKERN_PEERS", Path(__file__).parents[1] / "build/dev/bench")
    return ctypes.CDLL(f"{folder}/libtwinkern_peers.so")


def measure(trial: Trial, bandwidth: float | None) -> Result:
    error = float(trial.error(trial.ours()))
    if not error <= trial.tolerance:
        raise AssertionError(f"the error is {error:.3g}, over {trial.tolerance:.3g}")
    clock = gpu_milliseconds if trial.on_gpu else cpu_milliseconds
    works = {"ms": trial.ours, **trial.peers}
    times = {name: clock(work) for name, work in works.items()}
    # Other programs slow a CPU for seconds at a time, so short trials take a second turn and keep their best.
    if not trial.on_gpu and max(times.values()) < 60:
        times = {name: min(times[name], clock(work)) for name, work in works.items()}
    figures = {"ms": times.pop("ms")}
    if trial.moved_bytes and bandwidth:
        figures["% of copy"] = 1e-4 * trial.moved_bytes / figures["ms"] / bandwidth
    if trial.interactions:
        figures["G/s"] = 1e-6 * trial.interactions / figures["ms"]
    if trial.with_transfers:
        figures["ms with transfers"] = cpu_milliseconds(trial.with_transfers)
    if trial.working_memory:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            figures[trial.memory_unit] = pool.submit(trial.working_memory).result()
    speedups = {name: taken / figures["ms"] for name, taken in times.items()}
    return {**judged(trial.name, figures, speedups, trial.targets), "error": error}


def judged(
    title: str, figures: dict[str, float], speedups: dict[str, float], targets: dict[str, float]
) -> Result:
    reached = figures | speedups
    mosts = ("ms", "x arrays", "bytes", "MB")
    if speedups:
        reached |= {"best peer": min(speedups.values()), "slowest peer": max(speedups.values())}
    missed = {
        name: goal
        for name, goal in targets.items()
        if name in reached and (reached[name] > goal if name.startswith(mosts) else reached[name] < goal)
    }
    return {"name": title, "figures": figures, "speedups": speedups, "missed": missed}


def describe(result: Result) -> str:
    parts = [f"{value:.4g} {unit}" for unit, value in result["figures"].items()]
    parts += [f"{ratio:.3g}x {name}" for name, ratio in result["speedups"].items()]
    parts += [f"MISSED {goal:g} {name}" for name, goal in result["missed"].items()]
    return f"{result['name']:<44} {', '.join(parts)}"

"""A trial checks one result, and then times it beside its peers."""

from __future__ import annotations

import ctypes
import math
import multiprocessing
import os
import platform
import re
import statistics
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import twinkern as tk

Work = Callable[[], Any]
Result = dict[str, Any]
Figures = tuple[dict[str, float], dict[str, float]]
"""Measurements by unit, and the speedup over each peer."""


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
    """The bytes that must be read and written, for a memory-bound trial."""
    interactions: float | None = None
    with_transfers: Work | None = None
    working_memory: Callable[[], float] | None = None
    """Run in a new process."""
    memory_unit: str = "x arrays in memory"
    targets: dict[str, float] = field(default_factory=dict)
    """By figure, peer, "best peer" or "slowest peer". `judged` says which way each one bounds."""


@dataclass
class Experiment:
    """A trial that checks and times itself."""

    name: str
    run: Callable[[], Figures]
    targets: dict[str, float] = field(default_factory=dict)


@cache
def machine() -> dict[str, str | None]:
    """The hardware, as a record of results names it."""
    processor = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    found = tk.hardware()
    name = processor[1] if processor else platform.machine()
    return {"gpu": found.gpu, "cpu": name, "instruction_set": found.instruction_sets[-1]}


def _median(sample: Callable[[], float]) -> float:
    """The median of 3 to 25 samples after a warm-up. For work of over a second, the better of two."""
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


def wall_milliseconds(ours: Work, peers: dict[str, Work], wait: Work, pause: float = 0) -> dict[str, float]:
    """The time of a call in a run of calls that ends with `wait`: ours under "twinkern", and each peer's.

    All have been called before. Each takes two turns and keeps its better median, but a peer that needs over
    three times as long as another gets one turn. `pause` lets the last contender's threads stop spinning.
    """

    def seconds(work: Work, calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            work()
        wait()
        return (time.perf_counter() - start) / calls

    def turn(work: Work) -> float:
        wait()
        time.sleep(pause)
        once = seconds(work, 1)
        if once > 0.05:
            return once
        once = min(once, seconds(work, 1))
        calls = math.ceil(0.002 / once)
        return statistics.median(seconds(work, calls) for _ in range(5 if once < 0.005 else 3))

    works = {"twinkern": ours, **peers}
    times = {name: turn(work) for name, work in works.items()}
    best_peer = min((times[name] for name in peers), default=0)
    for name, work in works.items():
        if times[name] < 1 and (name not in peers or times[name] < 3 * best_peer):
            times[name] = min(times[name], turn(work))
    return {name: 1000 * taken for name, taken in times.items()}


def wait_for(device: str) -> Work:
    """A function that synchronises the device."""
    if device == "cpu":
        return lambda: None
    import torch

    wait: Work = torch.cuda.current_stream().synchronize
    return wait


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


def native(name: str, *arguments: Any) -> Work:
    """Binds a function of peers.cu or cpu_peers.cpp to tensors, NumPy arrays, whole numbers and floats."""
    converted = [
        ctypes.c_long(value)
        if isinstance(value, int)
        else ctypes.c_double(value)
        if isinstance(value, float)
        else ctypes.c_void_p(value.data_ptr() if hasattr(value, "data_ptr") else value.ctypes.data)
        for value in arguments
    ]
    function = getattr(_peers(), name)

    def call(_kept_alive: Any = arguments) -> None:
        if status := function(*converted):
            raise RuntimeError(f"{name} failed with status {status}")

    return call


@cache
def _peers() -> ctypes.CDLL:
    folder = os.environ.get("TWINKERN_PEERS", Path(__file__).parents[1] / "build/dev/bench")
    return ctypes.CDLL(f"{folder}/libtwinkern_peers.so")


@cache
def is_present(need: str) -> bool:
    """Whether there is a Python package of this name or, for "native:NAME", a function for `native`."""
    if not need.startswith("native:"):
        return find_spec(need) is not None
    try:
        return hasattr(_peers(), need.removeprefix("native:"))
    except OSError:
        return False


def compiled(function: Callable[..., Any], *arguments: Any) -> Work:
    """The call under torch.compile, specialised to these arguments."""
    import torch
    import torch._inductor.config

    # Guards left by earlier shapes would slow each call, and tuning saved from a busy card could be poor.
    torch.compiler.reset()
    torch._inductor.config.autotune_local_cache = False
    return partial(torch.compile(function, dynamic=False, fullgraph=True), *arguments)


def quieten_peers() -> None:
    """Stops their warnings, and the compiler's idle processes, which would take cores from what is timed."""
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    warnings.filterwarnings(
        "ignore", "Bad rank filter performance|.*is experimental|Sparse (CSR|invariant)|.*Grid size"
    )
    warnings.filterwarnings("ignore", module="torch")


def compiling_pool() -> ProcessPoolExecutor:
    """Processes for filling the compilers' caches on disk, which one process would take minutes to do."""
    found = tk.hardware()
    workers = min(found.threads, found.gpu_bytes // (5 << 30)) if found.gpu else found.threads
    return ProcessPoolExecutor(max(workers, 1), multiprocessing.get_context("spawn"))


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
    """Targets for time and memory are upper bounds; the others are lower bounds."""
    reached = figures | speedups
    upper = ("ms", "us", "x arrays", "x as long", "bytes", "MB")
    if speedups:
        reached |= {"best peer": min(speedups.values()), "slowest peer": max(speedups.values())}
    missed = {
        name: goal
        for name, goal in targets.items()
        if name in reached and (reached[name] > goal if name.startswith(upper) else reached[name] < goal)
    }
    return {"name": title, "figures": figures, "speedups": speedups, "missed": missed}


def describe(result: Result) -> str:
    parts = [f"{value:.4g} {unit}" for unit, value in result["figures"].items()]
    parts += [f"{ratio:.3g}x {name}" for name, ratio in result["speedups"].items()]
    parts += [f"MISSED {goal:g} {name}" for name, goal in result["missed"].items()]
    return f"{result['name']:<44} {', '.join(parts)}"

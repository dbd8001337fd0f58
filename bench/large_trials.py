"""Data larger than the GPU, than memory and than one process."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import twinkern as tk
from trials import Result, Trial, Work, judged


def _transfers(sent: Any, returned: Any) -> dict[str, Work]:
    """The same bytes between pinned memory and the card, both ways at once, and within the host."""
    import torch

    plain = [torch.from_numpy(np.ascontiguousarray(each).ravel().view(np.uint8)) for each in (sent, returned)]
    pinned, on_card = [each.pin_memory() for each in plain], [each.cuda() for each in plain]
    streams = [torch.cuda.Stream() for _ in plain]

    def over_the_bus() -> None:
        for stream, source, target in zip(
            streams, (pinned[0], on_card[1]), (on_card[0], pinned[1]), strict=True
        ):
            with torch.cuda.stream(stream):
                target.copy_(source, non_blocking=True)
        torch.cuda.synchronize()

    return {
        "pinned transfer": over_the_bus,
        "host copy": lambda: (pinned[0].copy_(plain[0]), plain[1].copy_(pinned[1])),
    }


def gpu(with_peers: bool) -> Iterator[Trial]:
    x = np.random.default_rng(0).random((131072, 4096), np.float32)
    image = x.view(np.uint8)[:32768]
    calls: dict[str, tuple[Callable[..., Any], Any]] = {
        "sum": (tk.sum, x),
        "mean of long columns": (partial(tk.mean, axis=0), x.reshape(-1, 64)),
        "gemv": (partial(tk.gemv, x=x[0]), x),
        "remove_dc": (tk.remove_dc, x),
        "entropy 3^2": (partial(tk.local_entropy, window=3), image),
    }
    for name, (function, values) in calls.items():
        expected = function(values, device="cpu")
        out = np.ones_like(expected)

        def streamed(function: Callable[..., Any] = function, values: Any = values, out: Any = out) -> Any:
            with tk.settings(gpu_memory=512 << 20):
                return function(values, out=out, device="gpu")

        def differences(found: Any, expected: Any = expected) -> float:
            return float(np.count_nonzero(found != expected))

        yield Trial(
            f"{name} of {values.nbytes / 2**30:g} GiB through 512 MiB",
            streamed,
            differences,
            0,
            _transfers(values, expected.copy()),
            on_gpu=False,
            targets={"slowest peer": 0.8},
        )


_PEAK = """
import os, sys
child = os.spawnvp(os.P_NOWAIT, sys.argv[1], sys.argv[1:])
print(1024 * os.wait4(child, 0)[2].ru_maxrss)
"""


def command(*arguments: Any) -> dict[str, Any]:
    """The command's summary and peak memory. A child inherits ru_maxrss, so a small process starts it."""
    line = [sys.executable, "-m", "twinkern", *map(str, arguments), "--json", "--device", "cpu"]
    summary, peak = subprocess.run(
        [sys.executable, "-c", _PEAK, *line], stdout=subprocess.PIPE, text=True, check=True
    ).stdout.splitlines()
    return {**json.loads(summary), "peak": int(peak)}


def files(with_peers: bool) -> Iterator[Result]:
    """The peak memory of each command on a file ten times its cap, beside that on a tiny file."""
    from twinkern.files.data import Data
    from twinkern.files.outputs import Output

    cap = 100_000_000
    volume = np.random.default_rng(0).integers(0, 4096, (500, 1000, 1000), np.uint16)
    lines = (
        ["entropy", "--window", "1,3,3", "--bins", 64],
        ["reduce", "--op", "std", "--axis", 0],
        ["detrend"],
        ["gemv", "x.npy"],
    )
    for suffix in (".npy", ".h5", ".zarr")[: 3 if find_spec("zarr") else 2]:
        with tempfile.TemporaryDirectory() as folder:
            np.save(vector := Path(folder, "x.npy"), np.ones(1000, np.float32))
            for name, values in (("tiny", volume[:3, :3]), ("large", volume)):
                Output(Path(folder, name + suffix)).save(Data(values))
            for job, *options in lines:
                options = [vector if option == "x.npy" else option for option in options]
                options += ["-o", Path(folder, "out" + suffix), "--max-memory", cap]
                tiny, large = (
                    command(job, Path(folder, name + suffix), *options) for name in ("tiny", "large")
                )
                figures = {
                    "s": large["seconds"],
                    "MB above start-up": (large["peak"] - tiny["peak"]) / 1e6,
                    "MB of start-up": tiny["peak"] / 1e6,
                }
                yield judged(f"{job} of 1 GB in {suffix}", figures, {}, {"MB above start-up": cap / 1e6})


_RANK = """
import hashlib, json, time, twinkern as tk
from mpi4py import MPI
comm, found = MPI.COMM_WORLD, {}

def seconds(bodies, **options):
    comm.Barrier()
    start = time.perf_counter()
    forces = tk.gravity(*bodies, softening=0.01, device="cpu", threads=1, **options)
    return time.perf_counter() - start, hashlib.sha256(forces).hexdigest()

def sphere(count):
    positions, _, masses = tk.plummer_sphere(count)
    return positions.astype("f4"), masses

for method, bodies in (("direct", sphere(131072)), ("tree", sphere(524288))):
    found[method] = min(seconds(bodies, method=method, comm=comm) for _ in range(3 if comm.size > 2 else 2))
bodies = sphere(32768)
found["rate"] = max(comm.allreduce(1 / seconds(bodies)[0]) for _ in range(3))
if comm.rank == 0:
    print(json.dumps(found))
"""


def ranks(with_peers: bool) -> Iterator[Result]:
    """The parallel efficiency on a core for each rank, beside that of processes that share nothing."""
    if not (shutil.which("mpirun") and find_spec("mpi4py")):
        print("ranks: needs mpirun and mpi4py")
        return
    cores = len(os.sched_getaffinity(0))
    runs = {}
    for count in sorted({1, min(4, cores), min(8, cores), cores}):
        launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", str(count)]
        line = [*launcher, sys.executable, "-c", _RANK]
        runs[count] = json.loads(subprocess.run(line, stdout=subprocess.PIPE, check=True).stdout)
        unshared = 100 * runs[count]["rate"] / count / runs[1]["rate"]
        for method, name, targets in (
            ("direct", "gravity 131072", {"% efficient": 0.85 * unshared}),
            ("tree", "tree 524288", {}),
        ):
            (seconds, digest), (alone, expected) = runs[count][method], runs[1][method]
            if digest != expected:
                raise AssertionError(f"{count} ranks give other bits than one")
            figures = {"s": seconds, "% efficient": 100 * alone / count / seconds, "% unshared": unshared}
            yield judged(f"{name} float32 on {count} ranks", figures, {}, targets)

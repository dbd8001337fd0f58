"""The wall time of calls so small that little else is timed, made as a user would make them."""

from collections.abc import Iterator

import arrays
import twinkern as tk
from trials import Experiment, Figures, Work, wait_for, wall_milliseconds


def _call(
    name: str, device: str, ours: Work, peers: dict[str, Work], targets: dict[str, float]
) -> Experiment:
    def run() -> Figures:
        for peer, work in peers.items():
            if not (apart := arrays.difference(ours(), work())) <= 1e-5:
                raise AssertionError(f"the result differs from {peer}'s by {apart:.3g}")
        rounds = [wall_milliseconds(ours, peers, wait_for(device)) for _ in range(5)]
        times = {each: min(found[each] for found in rounds) for each in rounds[0]}
        taken = times.pop("twinkern")
        return {"us": 1000 * taken}, {peer: theirs / taken for peer, theirs in times.items()}

    return Experiment(name, run, targets)


def cpu(with_peers: bool) -> Iterator[Experiment]:
    x, a, v = (arrays.noise(shape, "float64", "cpu") for shape in ((8, 100), (10, 10), (10,)))
    targets = {"us": 3, "NumPy": 0.5}
    yield _call("mean 8x100, NumPy", "cpu", lambda: tk.mean(x), {"NumPy": lambda: x.mean(-1)}, targets)
    yield _call("gemv 10x10, NumPy", "cpu", lambda: tk.gemv(a, v), {"NumPy": lambda: a @ v}, targets)


def gpu(with_peers: bool) -> Iterator[Experiment]:
    import torch

    x, a, v = (arrays.noise(shape, "float32", "gpu") for shape in ((32, 32), (700, 800), (800,)))
    targets = {"PyTorch": 1.0}
    yield _call("mean 32x32, tensors", "gpu", lambda: tk.mean(x), {"PyTorch": lambda: x.mean(-1)}, targets)
    yield _call(
        "gemv 700x800, tensors", "gpu", lambda: tk.gemv(a, v), {"PyTorch": lambda: torch.mv(a, v)}, targets
    )

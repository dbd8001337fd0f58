"""Showing that results have the same bits: digests, and comparisons between ways of running."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._devices import Device, hardware, settings
from ._stored import pieces_of

Results: TypeAlias = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Backend:
    """One way of running a job."""

    device: Device
    threads: int | None = None
    instruction_set: str | None = None
    small_card: bool = False

    def __str__(self) -> str:
        if self.device == "gpu":
            return "gpu with a small card's limits" if self.small_card else "gpu"
        threads = self.threads or hardware().threads
        instructions = self.instruction_set or hardware().instruction_sets[-1]
        return f"cpu ({instructions}, {threads} thread{'s' * (threads > 1)})"

    @property
    def arguments(self) -> dict[str, Any]:
        """For any of the library's functions."""
        return {"device": self.device, "threads": self.threads}

    def applied(self) -> AbstractContextManager[None]:
        if self.small_card:
            return settings(shared_bytes=48 * 1024, clusters=False, launch_seconds=1e-4)
        return settings(instruction_set=self.instruction_set)


def all_backends() -> list[Backend]:
    """Each instruction set, on various numbers of threads, and the GPU both as it is and as a small card."""
    found = hardware()
    *older, best = found.instruction_sets
    backends = [Backend("cpu", found.threads, best), Backend("cpu", 1 if found.threads > 1 else 2, best)]
    backends += [Backend("cpu", found.threads + 1, name) for name in reversed(older)]
    return backends + ([Backend("gpu"), Backend("gpu", small_card=True)] if found.gpu else [])


def _bits(array: NDArray[Any]) -> NDArray[np.uint8]:
    """The bytes of each element along a new last axis, with one pattern for every NaN."""
    values = np.array(array, order="C", ndmin=1)
    if values.dtype.kind in "fc":
        parts = values.view(values.real.dtype)
        parts[np.isnan(parts)] = np.nan
    return values.view(np.uint8).reshape(*values.shape, values.itemsize)


def digest(results: Results) -> str:
    summary = hashlib.sha256()
    for name, array in results.items():
        summary.update(f"{name} {array.dtype} {array.shape}".encode())
        summary.update(_bits(array).tobytes())
    return summary.hexdigest()[:16]


def first_difference(ours: Results, theirs: Results) -> str | None:
    """Names the first element whose bits differ."""
    for name, array in ours.items():
        mine, other = (each if each.ndim else np.atleast_1d(each) for each in (array, theirs[name]))
        if (mine.shape, mine.dtype) != (other.shape, other.dtype):
            return f"{name} is {mine.dtype} {mine.shape} against {other.dtype} {other.shape}"
        for piece in pieces_of(mine):
            left, right = mine[piece], other[piece]
            if (differs := (_bits(left) != _bits(right)).any(axis=-1)).any():
                within = np.unravel_index(differs.argmax(), differs.shape)
                index = [part.start + int(place) for part, place in zip(piece, within, strict=True)]
                return f"{name}{index} is {left[within]!s} against {right[within]!s}"
    return None


def first_differing_step(steps: int, compare_after: Callable[[int], str | None]) -> tuple[int, str | None]:
    """By bisection. The runs must differ after `steps`, and stay different once they have diverged."""
    same, differing = -1, steps
    while differing - same > 1:
        middle = (same + differing) // 2
        same, differing = (middle, differing) if compare_after(middle) is None else (same, middle)
    return differing, compare_after(differing)

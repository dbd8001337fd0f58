"""What every job's command does: check its outputs, run with progress, verify, write, and sum up."""

from __future__ import annotations

import ctypes
import json
import math
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import twinkern as tk

from .. import _core
from .._devices import Device
from .._stored import Stored
from ..files import arrays, outputs
from ..files.atomic import publish, writing
from ..files.data import Data
from ..files.requests import Request, locate
from ..plots import saving
from ..sameness import Backend, Results, all_backends, first_difference, first_differing_step
from .cluster import Cluster
from .options import DeviceName, Pieces, Running, flattened, memory_size

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_M_ARENA_MAX = -8  # From malloc.h.


class DifferenceError(Exception):
    """Two ways of running gave different bits."""


def describe(values: Any) -> str:
    return f"{'x'.join(map(str, values.shape)) or 'scalar'} {values.dtype.name}"


def _jsonable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _jsonable(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_jsonable(part) for part in value]
    if isinstance(value, complex):
        return _jsonable([value.real, value.imag])
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_json(summary: dict[str, Any]) -> None:
    print(json.dumps(_jsonable(summary)))


@contextmanager
def progress_bar(label: str) -> Iterator[None]:
    """On a terminal, and only once a call has lasted long enough to report."""
    with ExitStack() as stack:
        bars: list[Any] = []

        def show(fraction: float) -> None:
            if not bars:
                from rich.console import Console
                from rich.progress import Progress

                bars.append(stack.enter_context(Progress(console=Console(stderr=True), transient=True)))
                bars[0].add_task(label, total=1)
            bars[0].update(0, completed=fraction)

        stack.enter_context(tk.settings(progress=show if sys.stderr.isatty() else None))
        yield


_OPEN = ExitStack()


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Closes what a job has opened, which removes its drafts if it fails."""

    @wraps(function)
    def run(**arguments: Any) -> None:
        with _OPEN:
            function(**arguments)

    return flattened(run)


@dataclass
class Job:
    name: str
    inputs: Sequence[Path | None]
    path: Path | None
    """Of the output."""
    options: Running
    request: Request = field(default_factory=Request)
    writers: Mapping[str, arrays.Writer] = field(default_factory=lambda: arrays.WRITERS)
    plot_writers: Mapping[str, arrays.Writer] = field(default_factory=lambda: saving.WRITERS)
    summary: dict[str, Any] = field(default_factory=dict)
    ran_on: Device = None
    """The device to report, where that is not the device of the job's last call."""

    def __post_init__(self) -> None:
        """Checks the outputs before any work is done."""
        self.protect(self.inputs)
        self.output, self._plot = (
            None
            if path is None
            else _OPEN.enter_context(outputs.Output(path, self.options.overwrite, writers))
            for path, writers in ((self.path, self.writers), (self.options.plot, self.plot_writers))
        )
        self._cluster: Cluster | None = None

    def protect(self, inputs: Sequence[Path | None], written: Sequence[Path] = ()) -> None:
        """No input is ever replaced, not even with --overwrite."""
        taken = [
            file for path in inputs if path is not None for file in arrays.files_of(path) if file.exists()
        ]
        for path in (
            locate(each)[0] for each in (self.path, self.options.plot, *written) if each is not None
        ):
            place = Path(os.path.realpath(path))
            for other in taken:
                within = other.resolve() in place.parents or place in other.resolve().parents
                if within or (path.exists() and path.samefile(other)):
                    raise ValueError(f"cannot write {path}: it is an input; choose another name")

    def allow_pieces(self, pieces: Pieces) -> None:
        """Lets large inputs stay in their files."""
        most = _core.host_bytes() // 2 if pieces.max_memory is None else memory_size(pieces.max_memory)
        self.request = replace(
            self.request, most_bytes=most, stored_above=0 if pieces.scheduler else most / 16
        )
        _OPEN.enter_context(tk.settings(piece_memory=min(most // 2, 1 << 30)))
        # With a malloc arena each, Zarr's threads would keep the memory of chunks that they have freed.
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
        if pieces.scheduler and self.options.verify:
            raise ValueError("--verify compares the devices of this machine; leave out --scheduler")
        if pieces.scheduler:
            self._cluster = Cluster(pieces.scheduler, most, _OPEN)
            self.summary["scheduler"] = pieces.scheduler

    def _allocate(self, shape: Sequence[int], dtype: Any) -> Any:
        allocate = self.output.allocate if self.output else outputs.in_memory
        made = allocate(shape, dtype, self.request.most_bytes or 0)
        if isinstance(made, Stored):
            made.allocate = self._allocate
        return made

    def read(self, path: Path, role: str = "input", **changes: Any) -> Data:
        """--format applies to the inputs with an ambiguous extension or, if there are none, to the first."""
        ambiguous = [each for each in self.inputs if each and not arrays.tells_its_format(each)]
        named = self.request.format if path in (ambiguous or self.inputs[:1]) else None
        data = arrays.read(path, replace(self.request, format=named, **changes))
        axes = (
            " ".join(axis.name or "?" for axis in data.axes) if any(axis.name for axis in data.axes) else ""
        )
        notes = [
            describe(data.values),
            axes and f"axes {axes}",
            data.rate and f"{data.rate:g} Hz",
            *data.remarks,
        ]
        if isinstance(data.values, Stored):
            data.values.allocate = self._allocate
            notes.append("in pieces")
        self.summary[role] = ", ".join([str(path), *(note for note in notes if note)])
        return data

    def distribute(self, values: Any) -> Any:
        """As a Dask array, if there is a cluster."""
        return values if self._cluster is None or values is None else self._cluster.lazy(values)

    def run(
        self,
        compute: Callable[..., Results],
        steps: Callable[[Results], int] | None = None,
        like: Data | None = None,
    ) -> Results:
        """`compute` takes `device` and `threads` and, if it iterates, `stop`: the steps to take.

        `like` has the axes that the result will have.
        """
        chosen, threads = self.options.device, self.options.threads
        if self.output:
            self.output.like = like
        start = time.perf_counter()
        with progress_bar(self.name), writing(self.path or "the result", OSError):
            results = compute(device=None if chosen is DeviceName.auto else chosen.value, threads=threads)
            if self._cluster is not None:
                results = {name: self._cluster.gather(lazy, self.output) for name, lazy in results.items()}
        ours = Backend(self.ran_on or tk.last_device(), threads)
        self.summary.update(
            device=chosen.value if self._cluster else ours.device,
            seconds=round(time.perf_counter() - start, 6),
        )
        if self.options.verify:
            self.summary["verified"] = self._verify(compute, steps, ours, results)
        return results

    def _verify(
        self,
        compute: Callable[..., Results],
        steps: Callable[[Results], int] | None,
        ours: Backend,
        results: Results,
    ) -> str:
        def run_on(backend: Backend, **stop: int) -> Results:
            with backend.applied(), progress_bar(f"verify on {backend}"):
                return compute(**backend.arguments, **stop)

        has_gpu = tk.hardware().gpu is not None
        others = (
            [Backend("cpu" if ours.device == "gpu" else "gpu", self.options.threads)]
            if has_gpu
            else [each for each in all_backends() if str(each) != str(ours)]
        )
        for other in others:
            difference = first_difference(results, run_on(other))
            if difference is None:
                continue
            if steps is not None and steps(results) > 1:

                def compare_after(step: int, other: Backend = other) -> str | None:
                    return first_difference(run_on(ours, stop=step), run_on(other, stop=step))

                step, earliest = first_differing_step(steps(results), compare_after)
                difference = f"first at step {step}, where {earliest or difference}"
            raise DifferenceError(f"{ours} and {other} differ: {difference}")
        verdict = f"the same bits on {', '.join(map(str, [ours, *others]))}"
        return (
            verdict
            if has_gpu
            else f"there is no GPU, so instruction sets and thread counts were compared: {verdict}"
        )

    def finish(
        self,
        result: Any,
        draw: Callable[[Axes], None] | None = None,
        animate: Callable[[], list[Any]] | None = None,
    ) -> None:
        """Writes the output and the picture, both or neither, and prints the summary."""
        # The picture comes first, since it may read the result from a file that preparing the output moves.
        if self._plot is not None and draw is not None:
            self._plot.prepare(animate if self._plot.extension == ".gif" else partial(saving.drawn, draw))
        if self.output is not None:
            self.output.prepare(result)
            layout = f", {describe(result.values)}" if self.output.extension in arrays.RAW else ""
            self.summary["output"] = f"{self.path}{layout}"
        publish(*filter(None, (self.output, self._plot)))
        if self._plot is not None:
            self.summary["plot"] = str(self.options.plot)

        printed = result.values if self.output is None else None
        if self.options.as_json:
            return print_json(
                {
                    "job": self.name,
                    **self.summary,
                    **({} if printed is None else {"values": printed.tolist()}),
                }
            )
        # If the result goes to stdout, the summary goes to stderr.
        for key, value in self.summary.items():
            shown = (
                ", ".join(f"{name} {part}" for name, part in value.items())
                if isinstance(value, dict)
                else value
            )
            print(f"{key.replace('_', ' ')}: {shown}", file=sys.stdout if printed is None else sys.stderr)
        if printed is not None:
            for row in printed.reshape(len(printed) if printed.ndim else 1, -1 if printed.size else 0):
                print(*row.astype(str), sep="\t")
        return None

"""What every job's command does: check its outputs, run with progress, verify, write, and sum up."""

from __future__ import annotations

import json
import math
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import twinkern as tk

from .. import plots
from .._devices import Device
from ..files import arrays
from ..files.atomic import replacing
from ..sameness import Backend, Results, all_backends, first_difference, first_differing_step

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class DeviceName(str, Enum):
    auto = "auto"
    cpu = "cpu"
    gpu = "gpu"


Input = Annotated[Path, typer.Argument(metavar="IN", show_default=False)]
Output = Annotated[
    Path,
    typer.Option("-o", "--output", metavar="OUT", help="The file to write; its extension sets the format."),
]
OptionalOutput = Annotated[
    Path | None,
    typer.Option(
        "-o", "--output", metavar="OUT", help="The file to write; without it the result is printed."
    ),
]
DeviceOption = Annotated[DeviceName, typer.Option(help="auto takes whichever is faster.")]
Threads = Annotated[int | None, typer.Option(min=1, metavar="N", help="CPU threads; all cores by default.")]
Verify = Annotated[bool, typer.Option("--verify", help="Run on the other device too, and compare every bit.")]
Plot = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Draw the result (.png, .jpg, .svg or .pdf).")
]
Json = Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")]


class DifferenceError(Exception):
    """Two ways of running gave different bits."""


def describe(values: Any) -> str:
    return f"{'x'.join(map(str, values.shape)) or 'scalar'} {values.dtype.name}"


def numbers(option: str, text: str, kind: type) -> list[Any]:
    """From "13" or "1,5,5"."""
    try:
        return [kind(part) for part in text.split(",")]
    except ValueError:
        raise ValueError(
            f"{option} is {text!r}; give {'whole ' * (kind is int)}numbers separated by commas"
        ) from None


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


@dataclass
class Job:
    name: str
    inputs: Sequence[Path | None]
    output: Path | None
    device: DeviceName
    threads: int | None
    verify: bool
    plot: Path | None
    as_json: bool
    writers: dict[str, Any] = field(default_factory=lambda: arrays.WRITERS)
    plot_formats: Sequence[str] = plots.FORMATS
    summary: dict[str, Any] = field(default_factory=dict)
    ran_on: Device = None
    """For a job of several calls to set, if the last is not the one that counts."""

    def __post_init__(self) -> None:
        """Refuses, before any work, what would fail after it."""
        self.protect(self.inputs)
        for path, formats in ((self.output, self.writers), (self.plot, dict.fromkeys(self.plot_formats))):
            if path is None:
                continue
            arrays.by_extension(path, formats, "write")
            if path.is_dir():
                raise ValueError(f"cannot write {path}: it is a folder")
            if not os.access(path.resolve().parent, os.W_OK):
                raise ValueError(f"cannot write {path}: its folder does not exist or is read-only")

    def protect(self, inputs: Sequence[Path | None]) -> None:
        taken = [path for path in inputs if path is not None and path.exists()]
        for path in (self.output, self.plot):
            if path is not None and path.exists() and any(path.samefile(other) for other in taken):
                raise ValueError(f"cannot write {path}: it is an input; choose another name")

    def read(self, path: Path, role: str = "input") -> arrays.Data:
        data = arrays.read(path)
        self.summary[role] = f"{path}, {describe(data.values)}" + (f", {data.note}" if data.note else "")
        return data

    def run(self, compute: Callable[..., Results], steps: Callable[[Results], int] | None = None) -> Results:
        """`compute` takes `device` and `threads` and, if it iterates, `stop`: the steps to take."""
        device = None if self.device is DeviceName.auto else self.device.value
        start = time.perf_counter()
        with progress_bar(self.name):
            results = compute(device=device, threads=self.threads)
        ours = Backend(self.ran_on or tk.last_device(), self.threads)
        self.summary.update(device=ours.device, seconds=round(time.perf_counter() - start, 6))
        if self.verify:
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
            [Backend("cpu" if ours.device == "gpu" else "gpu", self.threads)]
            if has_gpu
            else [each for each in all_backends() if str(each) != str(ours)]
        )
        for other in others:
            difference = first_difference(results, run_on(other))
            if difference is None:
                continue
            if steps is not None:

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

    def finish(self, result: Any, draw: Callable[[Axes], None] | None = None, animate: Callable[[Path], None] | None = None) -> None:
        """Writes the output and the picture, both or neither, and prints the summary."""
        try:
            with ExitStack() as stack:
                if self.output is not None:
                    arrays.by_extension(self.output, self.writers, "write")(
                        stack.enter_context(replacing(self.output)), result
                    )
                    self.summary["output"] = str(self.output)
                if self.plot is not None and draw is not None:
                    draft = stack.enter_context(replacing(self.plot))
                    if animate is not None and self.plot.suffix.lower() == ".gif":
                        animate(draft)
                    else:
                        picture = plots.figure()
                        draw(picture.subplots())
                        plots.save(picture, draft)
                    self.summary["plot"] = str(self.plot)
        except (OSError, ValueError) as error:
            failed = self.output if self.output and "output" not in self.summary else self.plot or self.output
            raise ValueError(f"cannot write {failed}: {getattr(error, 'strerror', None) or error}") from error

        printed = result.values if self.output is None else None
        if self.as_json:
            return print_json(
                {
                    "job": self.name,
                    **self.summary,
                    **({} if printed is None else {"values": printed.tolist()}),
                }
            )
        # With the result on stdout, the summary is a message.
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

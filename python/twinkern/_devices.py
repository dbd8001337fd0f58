"""What there is to run on, and the settings that change how a call runs but never its result."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from . import _core
from ._arguments import choice, integer, real

Device: TypeAlias = Literal["cpu", "gpu"] | None


@dataclass(frozen=True)
class Hardware:
    threads: int
    instruction_sets: tuple[str, ...]
    """Those this CPU runs, the best last."""
    gpu: str | None
    gpu_bytes: int
    why_no_gpu: str | None
    gpus: int


def hardware() -> Hardware:
    """The CPU threads, instruction sets and GPU that twinkern can use. Starts CUDA if there is a GPU."""
    found = _core.hardware()
    sets = tuple(each.name for each in found.instruction_sets)
    return Hardware(
        found.threads, sets, found.gpu or None, found.gpu_bytes, found.why_no_gpu or None, found.gpus
    )


class HeldMemory(NamedTuple):
    host_bytes: int
    gpu_bytes: int


def held_memory() -> HeldMemory:
    """What twinkern keeps between calls, so that the next need not allocate it."""
    held = _core.held_memory()
    return HeldMemory(held.host_bytes, held.gpu_bytes)


def release_memory() -> None:
    """Frees what `held_memory` counts. A Simulation or a PoissonSolver keeps its own until it is deleted.

    >>> tk.release_memory()
    >>> tk.held_memory().gpu_bytes
    0
    """
    _core.release_memory()


def last_device() -> Literal["cpu", "gpu"]:
    """The device that this thread's latest call ran on."""
    return "gpu" if _core.last_device() is _core.Device.gpu else "cpu"


class Settings(NamedTuple):
    """As `settings` takes them. None leaves the library's default."""

    progress: Callable[[float], object] | None = None
    instruction_set: _core.InstructionSet | None = None
    shared_bytes: int | None = None
    clusters: bool | None = None
    launch_seconds: float | None = None
    gpu: int | None = None
    gpu_memory: int | None = None
    piece_memory: int | None = None


DEFAULT_SETTINGS = Settings()
current_settings = ContextVar("twinkern settings", default=DEFAULT_SETTINGS)


@contextmanager
def settings(
    *,
    progress: Callable[[float], object] | None = None,
    instruction_set: str | None = None,
    shared_bytes: int | None = None,
    clusters: bool | None = None,
    launch_seconds: float | None = None,
    gpu: int | None = None,
    gpu_memory: int | None = None,
    piece_memory: int | None = None,
) -> Iterator[None]:
    """Changes how the calls inside a `with` block run. What is left at None stays as it was.

    `progress` gets the fraction of a call that is done, about twenty times a second, and may raise to stop
    it. `instruction_set` is one of `hardware().instruction_sets`. `shared_bytes` (per block, 48 KiB or more)
    and `clusters=False` make a large GPU take the paths of a small one. `launch_seconds` bounds a GPU launch.
    `gpu` is the number of the card that host data goes to, and `gpu_memory` the bytes of it that a call may
    use. `piece_memory` is the bytes for the pieces of a file that the command goes through.
    """

    def whole(argument: str, value: int | None, bits: int) -> int | None:
        return None if value is None else integer("settings", argument, value, bits)

    given = Settings(
        progress,
        None
        if instruction_set is None
        else choice("settings", "instruction_set", instruction_set, _core.InstructionSet),
        whole("shared_bytes", shared_bytes, 31),
        None if clusters is None else bool(clusters),
        None if launch_seconds is None else real("settings", "launch_seconds", launch_seconds),
        whole("gpu", gpu, 31),
        whole("gpu_memory", gpu_memory, 63),
        whole("piece_memory", piece_memory, 63),
    )
    merged = Settings._make(
        old if new is None else new for old, new in zip(current_settings.get(), given, strict=True)
    )
    token = current_settings.set(merged)
    try:
        yield
    finally:
        current_settings.reset(token)

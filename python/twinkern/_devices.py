"""What there is to run on, and the settings that change how a call runs but never its result."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from . import _core

Device: TypeAlias = Literal["cpu", "gpu"] | None

INSTRUCTION_SETS = ("portable", "avx2", "avx512")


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
    threads, sets, gpu, gpu_bytes, why_no_gpu, gpus = _core.hardware()
    return Hardware(threads, INSTRUCTION_SETS[:sets], gpu or None, gpu_bytes, why_no_gpu or None, gpus)


def last_device() -> Literal["cpu", "gpu"]:
    """The device that this thread's latest call ran on."""
    return "gpu" if _core.ran_on_gpu() else "cpu"


class Settings(NamedTuple):
    """The GPU for host data, and the last arguments of a Context."""

    gpu: int | None = None
    progress: Callable[[float], object] | None = None
    instruction_set: int | None = None
    shared_bytes: int | None = None
    clusters: bool = True
    launch_seconds: float = 0.02
    gpu_memory: int | None = None
    piece_memory: int = 1 << 30


_DEFAULTS = Settings()
current_settings = ContextVar("twinkern settings", default=_DEFAULTS)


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
    if instruction_set not in (None, *INSTRUCTION_SETS):
        raise ValueError(
            f"settings: instruction_set is {instruction_set!r}; use {', '.join(INSTRUCTION_SETS)}"
        )
    number = None if instruction_set is None else INSTRUCTION_SETS.index(instruction_set)
    given = (gpu, progress, number, shared_bytes, clusters, launch_seconds, gpu_memory, piece_memory)
    merged = Settings._make(
        old if new is None else new for old, new in zip(current_settings.get(), given, strict=True)
    )
    token = current_settings.set(merged)
    try:
        yield
    finally:
        current_settings.reset(token)

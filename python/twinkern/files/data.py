"""What the readers and writers of all formats share."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from .. import _core
from .tables import Table

T = TypeVar("T")


@dataclass(frozen=True)
class Data:
    """An array, and what its file said of it that an output should keep."""

    values: Any
    """NumPy's, or a Stored one."""
    time_axis: int = -1
    nifti: Any = None
    sample_rate: float | None = None
    table: Table | None = None
    note: str | None = None
    """How the file was interpreted, where that is not obvious."""


@dataclass(frozen=True)
class Raw:
    """The layout of a file that does not state it."""

    dtype: str
    shape: tuple[int, ...]
    offset: int = 0


@dataclass(frozen=True)
class Request:
    """How to read."""

    name: str | None = None
    """Of one of several arrays in a file."""
    columns: list[str] | None = None
    raw: Raw | None = None
    most_bytes: int | None = None
    """For an array in memory."""
    stored_above: float = float("inf")
    """A larger array stays in its file if the format allows."""

    def check_fits(self, needed: float) -> None:
        check_fits("it", needed)
        if self.most_bytes is not None and needed > self.most_bytes:
            raise MemoryError(
                f"it needs {needed / 1e6:,.0f} MB, and this format is read whole; "
                "raise --max-memory, or convert it to .npy, HDF5 or Zarr"
            )


def check_fits(what: str, needed: float) -> None:
    """Refuses so many bytes before the system ends the process for trying."""
    if needed > (memory := _core.host_bytes()):
        raise MemoryError(f"{what} needs {needed / 1e9:,.1f} GB, and this machine has {memory / 1e9:,.1f} GB")


def check_holds(held: float, claimed: float) -> None:
    if claimed > held:
        raise ValueError(
            f"its header claims {claimed:,.0f} bytes, more than the file holds; it may be cut short"
        )


def locate(path: Path) -> tuple[Path, str | None]:
    """Splits file.h5:/name into the file and the name."""
    parts = re.fullmatch(r"(.*\.(?:h5|hdf5|npz|mat|zarr)):(.+)", str(path), re.IGNORECASE)
    return (Path(parts[1]), parts[2]) if parts else (path, None)


def choose(names: list[str], wanted: str | None, path: Path) -> str:
    """One of the arrays in a file."""
    if wanted is None and len(names) == 1:
        return names[0]
    if wanted is not None and wanted.strip("/") in names:
        return wanted.strip("/")
    if not names:
        raise ValueError("it holds no array of numbers")
    lack = "" if wanted is None else f"it has no array {wanted!r}; "
    listed = ", ".join(names[:30]) + f" and {len(names) - 30} more" * (len(names) > 30)
    raise ValueError(f"{lack}it holds {listed}; choose one, as in {path}:{names[0]}")


def by_extension(path: Path, formats: dict[str, T], verb: str, remark: str = "") -> T:
    for extension, handler in formats.items():
        if path.name.lower().endswith(extension):
            return handler
    raise ValueError(f"cannot {verb} {path}: the extension must be one of {' '.join(formats)}{remark}")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Names the file in whatever a format's library throws at a damaged one."""
    try:
        yield
    except MemoryError as error:
        raise MemoryError(f"cannot read {path}: {error or 'out of memory'}") from error
    except ModuleNotFoundError:
        raise
    except Exception as error:
        reason = error.strerror if isinstance(error, OSError) and error.strerror else error
        raise ValueError(f"cannot read {path}: {reason}") from error

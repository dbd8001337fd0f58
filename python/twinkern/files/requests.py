"""What a reader is asked, and the checks that all readers share."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import _core


@dataclass(frozen=True)
class Raw:
    """The layout of a file that does not state it."""

    dtype: str
    shape: tuple[int, ...]
    offset: int = 0
    record_header: int = 0
    """The bytes before each entry of the first axis."""


@dataclass(frozen=True)
class Dialect:
    """How a table is written. What is None is detected from the file."""

    delimiter: str | None = None
    """A blank stands for any run of blanks and tabs."""
    decimal: str | None = None
    header: bool | None = None
    skip: int = 0
    footer: int | None = None
    """Lines to skip at the end."""


@dataclass(frozen=True)
class Request:
    format: str | None = None
    name: str | None = None
    """Chooses one of several arrays in a file."""
    columns: list[str] | None = None
    raw: Raw | None = None
    dialect: Dialect = Dialect()
    as_stored: bool = False
    """Leaves packing and missing values undecoded."""
    all_numbers: bool = False
    """Takes the time and index columns of a table too."""
    sparse: bool = False
    """Leaves a sparse matrix sparse, as SciPy's compressed rows."""
    most_bytes: int | None = None
    """The largest array that may be read into memory."""
    stored_above: float = float("inf")
    """A larger array stays in its file if the format allows."""

    def sparse_or_dense(self, matrix: Any) -> Any:
        """A sparse matrix stays so if that is asked for."""
        if self.sparse:
            self.check_fits(8 * matrix.shape[0])
            return matrix.tocsr()
        self.check_fits(math.prod(matrix.shape) * matrix.dtype.itemsize)
        return matrix.toarray()

    def check_fits(self, needed: float) -> None:
        check_fits("it", needed)
        if self.most_bytes is not None and needed > self.most_bytes:
            raise MemoryError(
                f"it needs {needed / 1e6:,.0f} MB, and this format is read whole; "
                "raise --max-memory, or convert it to .npy, HDF5 or Zarr"
            )


def check_fits(what: str, needed: float) -> None:
    """Raises MemoryError for more bytes than the machine has, before the kernel would kill the process."""
    if needed > (memory := _core.host_bytes()):
        raise MemoryError(f"{what} needs {needed / 1e9:,.1f} GB, and this machine has {memory / 1e9:,.1f} GB")


def check_holds(held: float, claimed: float) -> None:
    if claimed > held:
        raise ValueError(
            f"its header claims {claimed:,.0f} bytes, more than the file holds; it may be cut short"
        )


def unapplied(what: str) -> ValueError:
    return ValueError(
        f"it has {what}, which twinkern does not apply; give --as-stored for the numbers as they are stored"
    )


def locate(given: Path) -> tuple[Path, str | None]:
    """Splits file.h5:/name into the file and the name."""
    parts = re.fullmatch(r"(.*\.(?:h5|hdf5|npz|mat|zarr))/?:(.+)", str(given), re.IGNORECASE)
    head, _, name = str(given).rpartition(":")
    if not parts and head and not given.exists() and Path(head).exists():
        return Path(head), name
    return (Path(parts[1]), parts[2]) if parts else (given, None)


def choose(names: list[str], wanted: str | None, path: Path, main: list[str] | None = None) -> str:
    """One of the arrays in a file. `main` are those that do not merely describe others."""
    offered = main or names
    if wanted is None and len(offered) == 1:
        return offered[0]
    if wanted is not None and wanted.strip("/") in names:
        return wanted.strip("/")
    if not names:
        raise ValueError("it holds no plain array of numbers; save one that is in no struct, cell or record")
    lack = "" if wanted is None else f"it has no array {wanted!r}; "
    listed = ", ".join(offered[:30]) + f" and {len(offered) - 30} more" * (len(offered) > 30)
    raise ValueError(f"{lack}it holds {listed}; choose one, as in {path}:{offered[0]}")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Names the file in whatever a format's library throws at a damaged one."""
    try:
        yield
    except MemoryError as error:
        raise MemoryError(f"cannot read {path}: {str(error) or 'out of memory'}") from error
    except ModuleNotFoundError:
        raise
    except Exception as error:
        reason = error.strerror if isinstance(error, OSError) and error.strerror else error
        raise ValueError(f"cannot read {path}: {reason}") from error

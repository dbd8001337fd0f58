"""A command's output, which may have to be written piece by piece while it is computed."""

import math
import os
import shutil
import uuid
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from .._extras import need
from .._stored import Stored
from . import arrays
from .atomic import replacing
from .containers import numeric_datasets
from .data import by_extension, locate


def check_writable(path: Path, formats: dict[str, Any]) -> None:
    by_extension(path, formats, "write")
    if path.suffix.lower() == ".zarr":
        need("zarr", "zarr")
    if path.is_dir():
        # A group, or any other folder, may hold more than one earlier result.
        listing = path / "zarr.json"
        is_array = (path / ".zarray").exists() or (
            listing.exists() and '"array"' in listing.read_text(encoding="utf-8")
        )
        if path.suffix.lower() != ".zarr" or not is_array:
            raise ValueError(f"cannot write {path}: it is a folder")
    if path.exists() and not path.stat().st_mode & 0o222:
        raise ValueError(f"cannot write {path}: it is read-only")
    if not os.access(path.resolve().parent, os.W_OK):
        raise ValueError(f"cannot write {path}: its folder does not exist or is read-only")


def _check_holds_no_more(path: Path) -> None:
    import h5py

    if h5py.is_hdf5(path) and (others := [name for name in numeric_datasets(path) if name != "data"]):
        raise ValueError(
            f"cannot replace {path}: it holds {others[0]}; add an array to it, as in {path}:/result"
        )


class Output:
    """Drafts last as long as `stack`, which puts the finished one in place unless it closes on an error."""

    def __init__(self, given: Path, writers: dict[str, Callable[..., None]], stack: ExitStack) -> None:
        self.path, self._name = locate(given)
        self.suffix = self.path.suffix.lower()
        if self._name and (self.suffix not in arrays.HDF5 or writers is not arrays.WRITERS):
            raise ValueError(f"cannot write {given}: only an array in HDF5 can be given a name")
        check_writable(self.path, writers)
        if self.suffix in arrays.HDF5 and writers is arrays.WRITERS and not self._name:
            _check_holds_no_more(self.path)
        self._writer, self._stack = by_extension(self.path, writers, "write"), stack
        self._draft: Path | None = None
        self._parts: list[tuple[Stored, Path]] = []
        self._most_bytes = 1 << 30

    @property
    def takes_pieces(self) -> bool:
        return self.suffix in arrays.CREATORS

    def _start(self, name: str | None = None) -> Path:
        self._draft = self._draft or self._stack.enter_context(replacing(self.path))
        path = self._draft.with_name(name) if name else self._draft
        # The other arrays of a file stay, if one is named.
        if self._name and self.path.exists():
            shutil.copyfile(self.path, path)
        return path

    def create(self, shape: Sequence[int], dtype: np.dtype[Any]) -> Stored:
        """Under a name that no one would take for the result."""
        path = self._start(f"{len(self._parts)}.partial")
        self._parts.append((arrays.create(path, self.suffix, shape, dtype, self._name), path))
        return self._parts[-1][0]

    def allocate(self, shape: Sequence[int], dtype: np.dtype[Any], most_bytes: int) -> Any:
        self._most_bytes = most_bytes
        if not self.takes_pieces or math.prod(shape) * dtype.itemsize <= most_bytes / 16:
            return in_memory(shape, dtype, most_bytes)
        if self.suffix == ".zarr":
            # Pieces cut across Zarr's chunks, each of which would be compressed again for every piece.
            return arrays.create(self._start(f"{uuid.uuid4().hex}.partial"), ".raw", shape, dtype, None)
        return self.create(shape, dtype)

    def write(self, result: Any) -> None:
        for stored, path in self._parts:
            if stored is result.values:
                arrays.complete(path, self.suffix, result, self._name)
                path.rename(path.with_name(self._draft.name if self._draft else ""))
                return
        if self.suffix == ".zarr":
            arrays.write_zarr(self._start(), result, min(self._most_bytes // 8, 1 << 26))
        else:
            self._writer(self._start(), result, *([self._name] if self._name else []))


def in_memory(shape: Sequence[int], dtype: np.dtype[Any], most_bytes: int) -> Any:
    if (needed := math.prod(shape) * dtype.itemsize) > most_bytes / 2:
        raise MemoryError(
            f"the result takes {needed / 1e6:,.0f} MB; raise --max-memory, "
            f"or write it to {', '.join(arrays.CREATORS)}"
        )
    return np.empty(shape, dtype)

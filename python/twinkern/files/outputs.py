"""A result on its way to a file, which may have to be written piece by piece while it is computed."""

import math
import shutil
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .._extras import need
from .._stored import Stored, pieces_of
from . import arrays, flat, hdf5
from .arrays import Writer
from .atomic import Destination, publish, writing
from .data import Data
from .requests import locate


class Output(Destination):
    """The format follows the extension of the given name, even if that is a symbolic link."""

    def __init__(
        self, given: Path, overwrite: bool = False, writers: Mapping[str, Writer] = arrays.WRITERS
    ) -> None:
        path, name = locate(given)
        if (extension := arrays.extension_of(path, writers)) is None:
            raise ValueError(f"cannot write {given}: the extension must be one of {' '.join(writers)}")
        self.extension, self.writer = extension, writers[extension]
        if name and self.writer.create is not hdf5.create:
            raise ValueError(f"cannot write {given}: only an array in HDF5 can be given a name")
        if self.writer.extra:
            need(*self.writer.extra)
        self._name = {"name": name} if name else {}
        self._parts: list[tuple[Stored, Path]] = []
        self._most_bytes = 1 << 29
        self.like: Data | None = None
        """Has the axes of the result, which Zarr must know before it is written."""
        super().__init__(path, partial(self.writer.obstacle, **self._name), overwrite, extension == ".zarr")

    def create(self, shape: Sequence[int], dtype: np.dtype[Any]) -> Stored:
        """An array in a file that can become the draft."""
        assert self.writer.create is not None
        path = self.scratch(str(len(self._parts)))
        if self._name:
            # The other arrays of the file stay, with any that have been added since the job began.
            self.check()
            if self.path.exists() and self.path.stat().st_size:
                shutil.copyfile(self.path, path)
        options = {"like": self.like} if self.extension == ".zarr" else self._name
        self._parts.append((self.writer.create(path, shape, dtype, **options), path))
        return self._parts[-1][0]

    def allocate(self, shape: Sequence[int], dtype: np.dtype[Any], most_bytes: int) -> Any:
        self._most_bytes = most_bytes
        is_small = math.prod(shape) * dtype.itemsize <= most_bytes / 16
        if is_small or not (self.writer.create or self.writer.takes_stored):
            return in_memory(shape, dtype, most_bytes)
        if self.writer.create and self.extension != ".zarr":
            return self.create(shape, dtype)
        # Pieces do not line up with a table's rows or Zarr's chunks, so they go to a raw file first.
        path = self.scratch(f"raw{len(self._parts)}")
        self._parts.append((stored := flat.create_raw(path, shape, dtype), Path()))
        return stored

    def prepare(self, result: Any) -> None:
        """Makes the draft."""
        if self.writer.write is not None:
            with self.stream() as file:
                self.writer.write(file, result)
            return
        with writing(self.given):
            path = next((path for stored, path in self._parts if stored is result.values and path.name), None)
            if path is None:
                self.like = result
                stored = self.create(result.values.shape, result.values.dtype.newbyteorder("="))
                # Written from a pool, so that Ctrl-C waits for the piece that Zarr's threads are writing.
                with ThreadPoolExecutor(1) as pool:
                    for index in pieces_of(stored, min(self._most_bytes // 8, 1 << 26)):
                        pool.submit(stored.__setitem__, index, result.values[index]).result()
                path, result = self._parts[-1][1], replace(result, values=stored)
            self.writer.complete(path, result, **self._name)
            path.rename(self.draft)

    def save(self, result: Any) -> None:
        with self:
            self.prepare(result)
            publish(self)


def in_memory(shape: Sequence[int], dtype: np.dtype[Any], most_bytes: int) -> Any:
    if (needed := math.prod(shape) * dtype.itemsize) > most_bytes / 2:
        in_pieces = (name for name, writer in arrays.WRITERS.items() if writer.create)
        raise MemoryError(
            f"the result takes {needed / 1e6:,.0f} MB; raise --max-memory, "
            f"or write it to {', '.join(in_pieces)}"
        )
    return np.empty(shape, dtype)

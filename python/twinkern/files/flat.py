"""Files that are an array's elements one after the other: .npy, .npz and raw binary.

A .npy file keeps its notes as JSON in a second array after the first, which `numpy.load` does not look at.
"""

import gzip
import io
import itertools
import json
import math
import os
import shutil
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from .._stored import Stored
from .data import MARKER, Data
from .requests import Raw, Request, check_holds, choose

_MARKER = MARKER.encode()


@dataclass(frozen=True)
class FlatFile:
    """Reads and writes slices. A memory map would count as resident memory, and crash on a full disk."""

    path: Path
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    offset: int
    chunks = None

    def _runs(self, region: tuple[slice, ...]) -> tuple[list[int], int, Iterator[int]]:
        """A region's shape, the bytes in each of its contiguous runs, and the file offsets of those."""
        ranges = [range(*part.indices(extent)) for part, extent in zip(region, self.shape, strict=True)]
        shape = [len(each) for each in ranges]
        cut = max((axis for axis, extent in enumerate(shape) if extent != self.shape[axis]), default=0)
        steps = [self.dtype.itemsize * math.prod(self.shape[axis + 1 :]) for axis in range(len(shape))]
        first = self.offset + sum(
            each.start * step for each, step in zip(ranges[cut:], steps[cut:], strict=True)
        )
        outer = [
            range(each.start * step, each.stop * step, step)
            for each, step in zip(ranges[:cut], steps, strict=False)
        ]
        return (
            shape,
            self.dtype.itemsize * math.prod(shape[cut:]),
            (first + sum(each) for each in itertools.product(*outer)),
        )

    def _transfer(
        self, move: Any, mode: str, values: NDArray[Any], length: int, starts: Iterator[int]
    ) -> None:
        memory = values.reshape(-1).view(np.uint8).data
        with self.path.open(mode, buffering=0) as file:
            for number, start in enumerate(starts):
                done = 0
                while done < length:
                    moved = move(
                        file.fileno(), [memory[number * length + done : (number + 1) * length]], start + done
                    )
                    if moved == 0:
                        raise ValueError("it has been cut short")
                    done += moved

    def __getitem__(self, region: tuple[slice, ...]) -> NDArray[Any]:
        shape, length, starts = self._runs(region)
        values = np.empty(shape, self.dtype)
        self._transfer(os.preadv, "rb", values, length, starts)
        return values

    def __setitem__(self, region: tuple[slice, ...], values: NDArray[Any]) -> None:
        self._transfer(os.pwritev, "r+b", np.ascontiguousarray(values, self.dtype), *self._runs(region)[1:])


def _open(
    path: Path, dtype: np.dtype[Any], shape: tuple[int, ...], offset: int, fortran: bool, request: Request
) -> Any:
    needed = dtype.itemsize * math.prod(shape)
    check_holds(path.stat().st_size - offset, needed)
    if shape and needed > request.stored_above:
        axes = tuple(range(len(shape))[:: -1 if fortran else 1])
        return Stored(
            partial(FlatFile, path.resolve(), dtype, shape[:: -1 if fortran else 1], offset),
            axes,
            origin=str(path),
        )
    request.check_fits(needed)
    return np.fromfile(path, dtype, math.prod(shape), offset=offset).reshape(
        shape, order="F" if fortran else "C"
    )


def _npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    formats = np.lib.format
    header = (
        formats.read_array_header_1_0 if formats.read_magic(file) == (1, 0) else formats.read_array_header_2_0
    )
    shape, fortran, dtype = header(file)
    if dtype.hasobject:
        raise ValueError("it holds pickled objects, which could run code; save an array of numbers")
    return shape, fortran, dtype


def _notes_in(file: IO[bytes]) -> bytes | None:
    """What follows an array: its notes, perhaps empty, or None if that is something else."""
    if not file.read(1):
        return b""
    file.seek(-1, os.SEEK_CUR)
    try:
        shape, _, dtype = _npy_header(file)
    except ValueError:
        return None
    is_notes = shape == () and dtype.kind == "S" and file.read(len(_MARKER)) == _MARKER
    notes = file.read(dtype.itemsize - len(_MARKER)) if is_notes else None
    return None if file.read(1) else notes


def _annotated(values: Any, rest: IO[bytes]) -> Data:
    if (notes := _notes_in(rest)) is None:
        return Data(values).remarking("only the first array of the file")
    return Data(values).with_notes(notes or None)


def _read_stream(file: Any, most_held: float, request: Request) -> Data:
    shape, _, dtype = _npy_header(file)
    check_holds(most_held, dtype.itemsize * math.prod(shape))
    request.check_fits(dtype.itemsize * math.prod(shape))
    file.seek(0)
    return _annotated(np.lib.format.read_array(file, allow_pickle=False), file)


def is_gzipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(3) == b"\x1f\x8b\x08"


def inflated(path: Path) -> Any:
    return gzip.open(path) if is_gzipped(path) else path.open("rb")


def most_inflated(path: Path) -> int:
    """An upper bound on the decompressed size. Deflate compresses by 1032 to 1 at most."""
    return path.stat().st_size * (1032 if is_gzipped(path) else 1)


def read_npy(path: Path, request: Request) -> Data:
    with inflated(path) as file:
        if is_gzipped(path):
            return _read_stream(file, most_inflated(path), request)
        shape, fortran, dtype = _npy_header(file)
        values = _open(path, dtype, shape, file.tell(), fortran, request)
        file.seek(dtype.itemsize * math.prod(shape), os.SEEK_CUR)
        return _annotated(values, file)


def npy_obstacle(path: Path) -> str | None:
    with inflated(path) as file:
        shape, _, dtype = _npy_header(file)
        if dtype.kind not in "biufc":
            return f"an array of {dtype}"
        file.seek(dtype.itemsize * math.prod(shape), os.SEEK_CUR)
        return "more than one array" if _notes_in(file) is None else None


def _write_notes(file: IO[bytes], data: Data) -> None:
    if notes := data.notes():
        packed = io.BytesIO()
        np.lib.format.write_array(packed, np.array(_MARKER + json.dumps(notes).encode()))
        file.write(packed.getvalue())


def write_npy(file: IO[bytes], data: Data) -> None:
    np.lib.format.write_array(file, np.asarray(data.values), allow_pickle=False)
    _write_notes(file, data)


def read_npz(path: Path, request: Request) -> Data:
    with zipfile.ZipFile(path) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
        if "format" in names and {"data", "shape"} <= set(names) and request.name is None:
            return _read_sparse(path, request)
        member = archive.getinfo(choose(names, request.name, path) + ".npy")
        with archive.open(member) as file:
            return _read_stream(file, member.file_size, request)


def _read_sparse(path: Path, request: Request) -> Data:
    from scipy.sparse import load_npz

    return Data(request.sparse_or_dense(load_npz(path)))


def npz_obstacle(path: Path) -> str | None:
    with zipfile.ZipFile(path) as archive:
        if others := [name.removesuffix(".npy") for name in archive.namelist() if name != "data.npy"]:
            return others[0]
        for name in archive.namelist():
            with archive.open(name) as file:
                return None if (dtype := _npy_header(file)[2]).kind in "biufc" else f"an array of {dtype}"
    return None


def write_npz(file: IO[bytes], data: Data) -> None:
    with zipfile.ZipFile(file, "w") as archive, archive.open("data.npy", "w", force_zip64=True) as member:
        write_npy(member, data)


def _read_records(path: Path, dtype: np.dtype[Any], raw: Raw, request: Request) -> Data:
    count, *shape = raw.shape
    if min(shape, default=0) < 1 or dtype.kind not in "biufc":
        raise ValueError(
            "--record-header needs a type of numbers and a --shape of records by samples, as in -1,1900"
        )
    held, size = path.stat().st_size - raw.offset, raw.record_header + dtype.itemsize * math.prod(shape)
    if held <= 0 or held % size or count not in (-1, held // size):
        raise ValueError(
            f"it holds {held:,} bytes, which {f'{count} ' * (count >= 0)}records of {size:,} do not make; "
            "check --dtype, --shape, --offset and --record-header"
        )
    request.check_fits(2 * held)
    record = np.dtype([("header", "u1", raw.record_header), ("samples", dtype, tuple(shape))])
    return Data(np.fromfile(path, record, offset=raw.offset)["samples"].copy())


def read_raw(path: Path, request: Request) -> Data:
    if (raw := request.raw) is None:
        raise ValueError("raw binary needs --dtype and --shape")
    try:
        dtype = np.dtype(raw.dtype)
    except TypeError:
        raise ValueError(
            f"--dtype is {raw.dtype!r}; give a type such as int16, float32, or >i2 if big-endian"
        ) from None
    held = path.stat().st_size - raw.offset
    known = dtype.itemsize * math.prod(extent for extent in raw.shape if extent != -1)
    if raw.record_header:
        return _read_records(path, dtype, raw, request)
    if raw.shape.count(-1) > 1 or min(raw.shape) < -1 or known == 0 or dtype.kind not in "biufc":
        raise ValueError("raw binary needs a type of numbers and positive extents, of which one may be -1")
    shape = tuple(held // known if extent == -1 else extent for extent in raw.shape)
    if held <= 0 or dtype.itemsize * math.prod(shape) != held:
        raise ValueError(
            f"it holds {held:,} bytes, which {'x'.join(map(str, raw.shape))} of {dtype} does not make; "
            "check --dtype, --shape and --offset"
        )
    return Data(_open(path, dtype, shape, raw.offset, False, request))


def raw_obstacle(path: Path) -> str | None:
    """Any file counts as raw binary, unless it has a detached header or another format's magic number."""
    if header := next((each for each in map(path.with_suffix, (".mhd", ".nhdr")) if each.exists()), None):
        return f"the values of {header.name}"
    with path.open("rb") as file:
        is_marked = file.read(8).startswith((b"\x89HDF", b"\x93NUMPY", b"PK\x03\x04", b"MATLAB", b"\x7fELF"))
    return "a file of another format" if is_marked else None


def check_room(path: Path, needed: int) -> None:
    if needed > (free := shutil.disk_usage(path.parent).free):
        raise OSError(f"the result needs {needed / 1e9:,.1f} GB, and its disk has {free / 1e9:,.1f} GB free")


def create_raw(path: Path, shape: Sequence[int], dtype: np.dtype[Any], offset: int = 0) -> Stored:
    check_room(path, offset + dtype.itemsize * math.prod(shape))
    path.touch()
    return Stored(partial(FlatFile, path, dtype, tuple(shape), offset))


def create_npy(path: Path, shape: Sequence[int], dtype: np.dtype[Any]) -> Stored:
    """The header stays blank until `complete_npy`."""
    return create_raw(path, shape, dtype, len(_header_for(shape, dtype)))


def _header_for(shape: Sequence[int], dtype: np.dtype[Any]) -> bytes:
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": dtype.str, "fortran_order": False, "shape": tuple(shape)}
    )
    return header.getvalue()


def complete_npy(path: Path, data: Data) -> None:
    with path.open("r+b") as file:
        file.write(_header_for(data.values.shape, data.values.dtype))
        file.seek(0, os.SEEK_END)
        _write_notes(file, data)

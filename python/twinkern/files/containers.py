"""Files that may hold several arrays: HDF5, Zarr, .npz and MATLAB's."""

import io
import math
import os
import zipfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .._extras import need
from .._stored import Stored, pieces_of
from .data import Data, Request, choose
from .flat import FlatFile, check_room, read_npy_stream

_CHUNK_BYTES = 1 << 21
_HDF5_OVERHEAD_BYTES = 1 << 18


def _open_dataset(path: Path, name: str) -> Any:
    import h5py

    dataset = h5py.File(path)[name]
    # What HDF5 does not find of a virtual dataset, it fills in.
    for source in dataset.virtual_sources() if dataset.is_virtual else ():
        if source.file_name != "." and not any(
            (base / source.file_name).exists() for base in (path.parent, Path())
        ):
            raise ValueError(f"part of {name} is in {source.file_name}, which is missing")
    return dataset


def linked_files(path: Path) -> list[Path]:
    """The other files that an HDF5 file takes arrays from."""
    import h5py

    names: list[str] = []
    found = []
    with h5py.File(path) as file:
        file.visit_links(names.append)
        for name in names:
            if isinstance(link := file.get(name, getlink=True), h5py.ExternalLink):
                found.append(link.filename)
            elif getattr(item := file.get(name), "is_virtual", False):
                found += [source.file_name for source in item.virtual_sources() if source.file_name != "."]
    return [path.parent / name for name in found]


def _open_zarr(path: Path, name: str, mode: str = "r") -> Any:
    return need("zarr", "zarr").open_array(path, path=name, mode=mode)


def _unpacking_bytes(stored: Stored) -> int:
    """However little is wanted of a chunk, all of it is held, both packed and unpacked."""
    return 2 * math.prod(stored.chunks or [1]) * stored.dtype.itemsize


def _loaded(stored: Stored, request: Request) -> Data:
    needed = stored.size * stored.dtype.itemsize
    rate = stored.source.attrs.get("sample_rate")
    if not stored.ndim or needed <= request.stored_above:
        request.check_fits(needed)
    # The pieces have the other half.
    unpacking = _unpacking_bytes(stored)
    if request.most_bytes and unpacking > max(request.most_bytes / 2, 4 * _CHUNK_BYTES):
        raise MemoryError(
            f"each of its chunks is unpacked whole; raise --max-memory to {math.ceil(unpacking / 5e5):,} MB, "
            "or store it in smaller chunks"
        )
    values = stored if stored.ndim and needed > request.stored_above else stored[()]
    return Data(values, sample_rate=float(rate) if isinstance(rate, int | float | np.number) else None)


def numeric_datasets(path: Path) -> list[str]:
    import h5py

    names: list[str] = []
    with h5py.File(path) as file:
        file.visit_links(names.append)
        return [
            name
            for name in names
            if isinstance(item := file.get(name), h5py.Dataset) and item.dtype.kind in "biufc"
        ]


def read_hdf5(path: Path, request: Request) -> Data:
    name = choose(numeric_datasets(path), request.name, path)
    return _loaded(Stored(partial(_open_dataset, path.resolve(), name), origin=str(path)), request)


def read_zarr(path: Path, request: Request) -> Data:
    zarr = need("zarr", "zarr")
    root, name = zarr.open(path, mode="r"), ""
    if isinstance(root, zarr.Group):
        name = choose(
            sorted(key for key, item in root.members(max_depth=None) if isinstance(item, zarr.Array)),
            request.name,
            path,
        )
    elif request.name and request.name.strip("/"):
        raise ValueError(f"it is one array, and has none named {request.name!r}")
    stored = Stored(partial(_open_zarr, path.resolve(), name), origin=str(path))
    if request.most_bytes:
        at_once = max(request.most_bytes // 4 // _unpacking_bytes(stored), 1)
        zarr.config.set({"async.concurrency": min(at_once, zarr.config.get("async.concurrency"))})
    return _loaded(stored, request)


def read_npz(path: Path, request: Request) -> Data:
    with zipfile.ZipFile(path) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
        member = archive.getinfo(choose(names, request.name, path) + ".npy")
        with archive.open(member) as file:
            return Data(read_npy_stream(file, member.file_size, request))


def _read_mat_7_3(path: Path, request: Request) -> Any:
    """It is HDF5, with the axes reversed."""
    import h5py

    with h5py.File(path) as file:
        held = {
            name: item
            for name, item in file.items()
            if isinstance(item, h5py.Dataset)
            and item.attrs.get("MATLAB_class") not in (b"char", b"cell")
            and not {"MATLAB_empty", "MATLAB_object_decode"} & set(item.attrs)
        }
        dataset = held[choose(list(held), request.name, path)]
        request.check_fits(dataset.nbytes)
        values = dataset[()].T
    return values["real"] + 1j * values["imag"] if values.dtype.names else values


def read_mat(path: Path, request: Request) -> Data:
    """MATLAB has no vectors, so a matrix of one row or one column is read as one."""
    import scipy.io

    if scipy.io.matlab.matfile_version(str(path))[0] == 2:
        values = _read_mat_7_3(path, request)
    else:
        unnumbered = ("char", "cell", "struct", "object", "function", "opaque")
        held = {name: (shape, kind) for name, shape, kind in scipy.io.whosmat(path) if kind not in unnumbered}
        name = choose(list(held), request.name, path)
        shape, kind = held[name]
        request.check_fits(
            math.prod(shape) * np.dtype({"sparse": float, "logical": bool}.get(kind, kind)).itemsize
        )
        values = scipy.io.loadmat(path, variable_names=[name])[name]
        values = values.toarray() if hasattr(values, "toarray") else values
        # Whole numbers are stored in the smallest type that holds them, whatever their class.
        if kind in ("double", "single") and values.dtype.kind in "iu":
            values = values.astype(kind)
    return Data(values.ravel() if values.ndim == 2 and 1 in values.shape else values)


def write_npz(path: Path, data: Data, name: str = "data") -> None:
    with path.open("wb") as file:
        np.savez(file, **{name: data.values})


def write_mat(path: Path, data: Data, name: str = "data") -> None:
    import scipy.io

    with path.open("wb") as file:
        scipy.io.savemat(file, {name: data.values}, oned_as="column")


@contextmanager
def _editing(path: Path, added_bytes: int = 0) -> Iterator[Any]:
    """HDF5 can crash the process after a write has failed, so the room is taken from the disk beforehand."""
    import h5py

    if not path.exists():
        h5py.File(empty := io.BytesIO(), "w").close()
        path.write_bytes(empty.getvalue())
    with path.open("r+b") as stream:
        os.posix_fallocate(stream.fileno(), path.stat().st_size, added_bytes + _HDF5_OVERHEAD_BYTES)
    with h5py.File(path, "r+") as file:
        yield file


def create_hdf5(path: Path, shape: Sequence[int], dtype: np.dtype[Any], name: str = "data") -> Stored:
    """Beside whatever else the file holds. Its elements lie in one run, which many processes may write."""
    import h5py

    layout = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    layout.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    layout.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
    check_room(path, needed := dtype.itemsize * math.prod(shape))
    with _editing(path, needed) as file:
        if isinstance(file.get(name), h5py.Group):
            raise ValueError(f"{name} is a group; choose another name")
        file.pop(name, None)
        dataset = file.create_dataset(name, tuple(shape), dtype, dcpl=layout)
        if not shape:
            dataset[()] = 0  # A scalar gets its place only when it is written.
        offset = dataset.id.get_offset() if needed else 0
    return Stored(partial(FlatFile, path, dtype, tuple(shape), offset))


def note_sample_rate(path: Path, rate: float, name: str = "data") -> None:
    with _editing(path) as file:
        file[name].attrs["sample_rate"] = rate


def create_zarr(path: Path, shape: Sequence[int], dtype: np.dtype[Any]) -> Stored:
    chunks = [max(extent, 1) for extent in shape]
    while math.prod(chunks) * dtype.itemsize > _CHUNK_BYTES:
        longest = int(np.argmax(chunks))
        chunks[longest] = 1 << (chunks[longest] - 1).bit_length() - 1
    need("zarr", "zarr").create_array(path, shape=tuple(shape), dtype=dtype, chunks=tuple(chunks))
    return Stored(partial(_open_zarr, path, "", "r+"))


def copy_to_zarr(values: Any, path: Path, most_bytes: int) -> Stored:
    """Whole chunks at a time, so that each is compressed once."""
    stored = create_zarr(path, values.shape, values.dtype)
    # Zarr's threads go on writing after an interruption, so that waits for the piece in hand.
    with ThreadPoolExecutor(1) as pool:
        for index in pieces_of(stored, most_bytes):
            pool.submit(stored.__setitem__, index, values[index]).result()
    return stored

"""Files that may hold several arrays: HDF5, Zarr, .npz and MATLAB's."""

import io
import math
import os
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .._extras import need
from .._stored import Stored
from .data import Data, Request, choose
from .flat import FlatFile, check_room, read_npy_stream

_CHUNK_BYTES = 1 << 21
_HDF5_OVERHEAD_BYTES = 1 << 18


def _open_dataset(path: Path, name: str) -> Any:
    import h5py

    return h5py.File(path)[name]


def _open_zarr(path: Path, name: str, mode: str = "r") -> Any:
    return need("zarr", "zarr").open_array(path, path=name, mode=mode)


def _loaded(stored: Stored, request: Request) -> Data:
    needed = stored.size * stored.dtype.itemsize
    rate = stored.source.attrs.get("sample_rate")
    if not stored.ndim or needed <= request.stored_above:
        request.check_fits(needed)
    values = stored if stored.ndim and needed > request.stored_above else stored[()]
    return Data(values, sample_rate=float(rate) if isinstance(rate, int | float | np.number) else None)


def _numeric_datasets(path: Path) -> list[str]:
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
    return _loaded(
        Stored(partial(_open_dataset, path.resolve(), choose(_numeric_datasets(path), request.name, path))),
        request,
    )


def read_zarr(path: Path, request: Request) -> Data:
    zarr = need("zarr", "zarr")
    root, name = zarr.open(path, mode="r"), ""
    if isinstance(root, zarr.Group):
        name = choose(
            sorted(key for key, item in root.members(max_depth=None) if isinstance(item, zarr.Array)),
            request.name,
            path,
        )
    return _loaded(Stored(partial(_open_zarr, path.resolve(), name)), request)


def read_npz(path: Path, request: Request) -> Data:
    with zipfile.ZipFile(path) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
        member = archive.getinfo(choose(names, request.name, path) + ".npy")
        with archive.open(member) as file:
            return Data(read_npy_stream(file, member.file_size, request))


def read_mat(path: Path, request: Request) -> Data:
    """MATLAB has no vectors, so a matrix of one row or one column is read as one."""
    import scipy.io

    if scipy.io.matlab.matfile_version(str(path))[0] == 2:
        # Version 7.3 is HDF5, with the axes reversed.
        values = read_hdf5(path, replace(request, stored_above=math.inf)).values.T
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
        offset = file.create_dataset(name, tuple(shape), dtype, dcpl=layout).id.get_offset()
    return Stored(partial(FlatFile, path, dtype, tuple(shape), offset or 0))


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

"""Arrays in HDF5 files, netCDF-4's among them."""

import io
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from .._stored import Stored
from . import attributes
from .data import Axis, Data
from .flat import FlatFile, check_room
from .requests import Request, choose

_OVERHEAD_BYTES = 1 << 18


def links(file: Any) -> list[str]:
    names: list[str] = []
    file.visit_links(names.append)
    return names


def _is_numeric(item: Any) -> bool:
    import h5py

    return isinstance(item, h5py.Dataset) and item.dtype.kind in "biufc" and item.shape is not None


def checked(dataset: Any) -> Any:
    """Refuses a virtual dataset with a missing source, which HDF5 would silently fill in."""
    import h5py

    own = Path(dataset.file.filename)
    for source in dataset.virtual_sources() if dataset.is_virtual else ():
        places = [own] if source.file_name == "." else [own.parent / source.file_name, Path(source.file_name)]
        if (place := next(filter(Path.exists, places), None)) is None:
            raise ValueError(f"part of {dataset.name} is in {source.file_name}, which is missing")
        with h5py.File(place) as file:
            if source.dset_name not in file:
                raise ValueError(f"part of {dataset.name} is {source.dset_name} in {place}, which is missing")
    return dataset


def _open_dataset(path: Path, name: str) -> Any:
    import h5py

    return checked(h5py.File(path)[name])


def linked_files(path: Path) -> list[Path]:
    """The other files that an HDF5 file takes arrays from."""
    import h5py

    found = []
    with h5py.File(path) as file:
        for name in links(file):
            if isinstance(link := file.get(name, getlink=True), h5py.ExternalLink):
                found.append(link.filename)
            elif getattr(item := file.get(name), "is_virtual", False):
                found += [source.file_name for source in item.virtual_sources() if source.file_name != "."]
    return [path.parent / name for name in found]


def _axis(dimension: Any) -> Axis:
    if not len(dimension):
        return Axis.named(dimension.label)
    scale = dimension[0]
    said = {name: attributes.plain(value) for name, value in scale.attrs.items() if name in ("units", "NAME")}
    axis = attributes.cf_axis(dimension.label or PurePosixPath(scale.name).name, said.get("units"))
    is_placeholder = "not a netCDF variable" in str(said.get("NAME"))
    if is_placeholder or scale.ndim != 1:
        return axis
    return axis.at(
        attributes.coordinates(scale) if _is_numeric(scale) else np.asarray(scale.asstr()[()], str)
    )


def read(path: Path, request: Request) -> Data:
    import h5py

    if not h5py.is_hdf5(path):
        raise ValueError("it is not HDF5; if it is netCDF-3, give --format nc")
    with h5py.File(path) as file:
        names = [name for name in links(file) if _is_numeric(file.get(name))]
        name = choose(names, request.name, path, [each for each in names if not file[each].is_scale])
        dataset = file[name]
        said = {key: dataset.attrs[key] for key in dataset.attrs if not key.endswith("_LIST")}
        axes = tuple(map(_axis, dataset.dims))
    stored = Stored(partial(_open_dataset, path.resolve(), name), origin=str(path))
    data = attributes.load(stored, said, axes if any(axis.name for axis in axes) else (), request)
    return data if request.name or name == "data" else data.remarking(f"the array {name}")


def obstacle(path: Path, name: str | None = None) -> str | None:
    """With a name, only that array is to be replaced."""
    import h5py

    with h5py.File(path) as file:
        others = [] if name else [each for each in links(file) if each != "data"] + list(file.attrs)
        if others or (file.userblock_size and not name):
            return f"{[*others, 'a user block'][0]} (to add an array to it, write to {path.name}:/result)"
        if file.get(name or "data", getlink=True) is None:
            return None
        item = file.get(name or "data")
        return None if _is_numeric(item) and not item.is_scale else f"{name or 'data'}, which is no result"


@contextmanager
def _editing(path: Path, added_bytes: int) -> Iterator[Any]:
    """HDF5 can crash the process after a write has failed, so the room is taken from the disk beforehand."""
    import h5py

    if not path.exists():
        h5py.File(empty := io.BytesIO(), "w").close()
        path.write_bytes(empty.getvalue())
    with path.open("r+b") as stream:
        os.posix_fallocate(stream.fileno(), path.stat().st_size, added_bytes + _OVERHEAD_BYTES)
    with h5py.File(path, "r+") as file:
        yield file


def create(path: Path, shape: Sequence[int], dtype: np.dtype[Any], name: str = "data") -> Stored:
    """Adds a dataset to the file. Its layout is contiguous, so that many processes may write to it."""
    import h5py

    layout = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    layout.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    layout.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
    check_room(path, needed := dtype.itemsize * math.prod(shape))
    with _editing(path, needed) as file:
        for group in map(str, reversed(PurePosixPath(name.strip("/")).parents[:-1])):
            if isinstance(file.get(group, getlink=True), h5py.ExternalLink | h5py.SoftLink):
                raise ValueError(f"{group} is a link; write to the place that it leads to")
        if isinstance(file.get(name), h5py.Group):
            raise ValueError(f"{name} is a group; choose another name")
        if file.get(name, getlink=True) is not None:
            del file[name]
        dataset = file.create_dataset(name, tuple(shape), dtype, dcpl=layout)
        if not shape:
            dataset[()] = 0  # A scalar gets its place only when it is written.
        offset = dataset.id.get_offset() if needed else 0
    return Stored(partial(FlatFile, path, dtype, tuple(shape), offset))


def complete(path: Path, data: Data, name: str = "data") -> None:
    if described := attributes.describing(data):
        with _editing(path, 2 * len(str(described))) as file:
            file[name].attrs.update(described)
            for dimension, axis in zip(file[name].dims, data.axes, strict=False):
                dimension.label = axis.name

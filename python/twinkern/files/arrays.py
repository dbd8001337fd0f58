"""Arrays in the formats of images, volumes, signals and matrices, chosen by a file's extension."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from .._stored import Stored
from . import containers, flat, images, signals
from .data import Data, Request, by_extension, locate, reading

TEXT = (".csv", ".tsv", ".txt", ".dat")
PICTURES = (".png", ".jpg", ".jpeg")
HDF5 = (".h5", ".hdf5")
NIFTI = (".nii", ".nii.gz")
RAW = (".raw", ".bin")

_READERS: dict[str, Callable[[Path, Request], Data]] = {
    **dict.fromkeys((".npy", ".npy.gz"), flat.read_npy),
    ".npz": containers.read_npz,
    **dict.fromkeys(HDF5, containers.read_hdf5),
    ".zarr": containers.read_zarr,
    ".mat": containers.read_mat,
    **dict.fromkeys((*NIFTI, ".hdr", ".img"), images.read_nifti),
    **dict.fromkeys((".tif", ".tiff"), images.read_tiff),
    **dict.fromkeys(PICTURES, images.read_picture),
    ".wav": signals.read_wav,
    ".mtx": signals.read_matrix_market,
    **dict.fromkeys(TEXT, signals.read_table),
    **dict.fromkeys(RAW, flat.read_raw),
}

CREATORS: dict[str, Callable[..., Stored]] = {
    ".npy": flat.create_npy,
    **dict.fromkeys(RAW, flat.create_raw),
    **dict.fromkeys(HDF5, containers.create_hdf5),
    ".zarr": containers.create_zarr,
}
"""Of the formats that can be written piece by piece."""


def create(path: Path, suffix: str, shape: Sequence[int], dtype: np.dtype[Any], name: str | None) -> Stored:
    return CREATORS[suffix](path, shape, dtype, *([name] if name else []))


def complete(path: Path, suffix: str, data: Data, name: str | None) -> None:
    """Ends what `create` began."""
    if suffix == ".npy":
        flat.complete_npy(path, data.values)
    if suffix == ".zarr" and data.sample_rate is not None:
        data.values.source.attrs["sample_rate"] = data.sample_rate
    if suffix in HDF5 and data.sample_rate is not None:
        containers.note_sample_rate(path, data.sample_rate, *([name] if name else []))


def _write_hdf5(path: Path, data: Data, name: str | None = None) -> None:
    stored = create(path, ".h5", data.values.shape, data.values.dtype, name)
    stored[()] = data.values
    complete(path, ".h5", replace(data, values=stored), name)


def write_zarr(path: Path, data: Data, most_bytes: int = 1 << 26) -> None:
    complete(
        path, ".zarr", replace(data, values=containers.copy_to_zarr(data.values, path, most_bytes)), None
    )


WRITERS: dict[str, Callable[..., None]] = {
    **dict.fromkeys((".npy", ".npy.gz"), flat.write_npy),
    ".npz": containers.write_npz,
    **dict.fromkeys(HDF5, _write_hdf5),
    ".zarr": write_zarr,
    ".mat": containers.write_mat,
    **dict.fromkeys(NIFTI, images.write_nifti),
    **dict.fromkeys((".tif", ".tiff"), images.write_tiff),
    ".wav": signals.write_wav,
    ".mtx": signals.write_matrix_market,
    **dict.fromkeys(TEXT, signals.write_table),
    **dict.fromkeys(RAW, flat.write_raw),
}


def _reader_for(path: Path, request: Request) -> Callable[[Path, Request], Data]:
    # Raw data goes by many extensions, .dat and .img among them.
    stating = tuple(extension for extension in _READERS if extension not in (*RAW, ".dat", ".img"))
    if request.raw is not None and not path.name.lower().endswith(stating):
        return flat.read_raw
    return by_extension(path, _READERS, "read", ", or give --dtype and --shape for raw binary")


def read(given: Path, request: Request | None = None) -> Data:
    path, name = locate(given)
    request = replace(request or Request(), name=name)
    reader = _reader_for(path, request)
    with reading(path):
        path.stat()
        data = reader(path, request)
        if data.values.dtype.kind not in "biufc":
            raise ValueError(f"it holds {data.values.dtype}, not numbers")
        return data


def check_mask(path: Path) -> None:
    if path.suffix.lower() in (".jpg", ".jpeg"):
        raise ValueError(f"the mask {path} is a JPEG, whose noise would count as inside; draw it as a PNG")


def files_of(given: Path) -> list[Path]:
    """Those that reading an input touches."""
    path = locate(given)[0]
    if path.suffix.lower() not in HDF5 or not path.exists():
        return [path]
    with reading(path):
        return [path, *containers.linked_files(path)]

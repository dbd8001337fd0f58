"""The formats of arrays, and which of them a file is in."""

import gzip
import stat
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, Any

from .._stored import Stored
from . import (
    flat,
    gadget,
    hdf5,
    itk,
    matlab,
    matrix_market,
    netcdf,
    nifti,
    pictures,
    recordings,
    tables,
    tiff,
    vtk_grids,
    wav,
    zarrs,
)
from .atomic import Obstacle
from .data import Data
from .requests import Request, locate, reading

TEXT = (".csv", ".tsv", ".txt", ".dat")
PICTURES = (".png", ".jpg", ".jpeg")
HDF5 = (".h5", ".hdf5")
RAW = (".raw", ".bin")
# Extensions that several formats use.
_AMBIGUOUS = (*RAW, ".dat", ".img", ".eeg")
_NRRD, _META = "NrrdImageIO", "MetaImageIO"
_FORMAT_NAMES = {
    "hdf": "h5",
    "netcdf": "nc",
    "dicom": "dcm",
    "brainvision": "vhdr",
    "matlab": "mat",
    "nifti": "nii",
    "table": "txt",
    "text": "txt",
}

READERS: dict[str, Callable[[Path, Request], Data]] = {
    **dict.fromkeys((".npy", ".npy.gz"), flat.read_npy),
    ".npz": flat.read_npz,
    **dict.fromkeys(HDF5, hdf5.read),
    ".zarr": zarrs.read,
    ".mat": matlab.read,
    **dict.fromkeys((".nii", ".nii.gz", ".hdr", ".img"), nifti.read),
    **dict.fromkeys((".tif", ".tiff"), tiff.read),
    **dict.fromkeys(PICTURES, pictures.read),
    ".dcm": itk.read_dicom,
    **dict.fromkeys((".nrrd", ".nhdr"), partial(itk.read, kind=_NRRD)),
    **dict.fromkeys((".mha", ".mhd"), partial(itk.read, kind=_META)),
    **dict.fromkeys((".vti", ".vtr", ".vts", ".vtk"), vtk_grids.read),
    ".nc": netcdf.read,
    **dict.fromkeys((".edf", ".bdf"), recordings.read_edf),
    **dict.fromkeys((".vhdr", ".eeg"), recordings.read_brainvision),
    ".wav": wav.read,
    ".mtx": matrix_market.read,
    **dict.fromkeys(TEXT, tables.read),
    **dict.fromkeys(RAW, flat.read_raw),
}


@dataclass(frozen=True)
class Writer:
    """A format is written either as a stream, or by making an array in the file and filling that."""

    obstacle: Obstacle
    write: Callable[[IO[bytes], Any], None] | None = None
    create: Callable[..., Stored] | None = None
    complete: Callable[..., None] = lambda path, data: None
    takes_stored: bool = False
    """Whether `write` goes through its array piece by piece."""
    has_axes: bool = False
    """Whether other programs find the spacing in it."""
    extra: tuple[str, str] | None = None
    """A module that it needs, and the optional extra that brings it."""


def _gzipped(write: Callable[[IO[bytes], Data], None], level: int) -> Callable[[IO[bytes], Data], None]:
    def packing(file: IO[bytes], data: Data) -> None:
        packed: Any
        with gzip.GzipFile("", "wb", level, file, mtime=0) as packed:
            write(packed, data)

    return packing


WRITERS: dict[str, Writer] = {
    ".npy": Writer(flat.npy_obstacle, create=flat.create_npy, complete=flat.complete_npy),
    ".npy.gz": Writer(flat.npy_obstacle, _gzipped(flat.write_npy, 6)),
    ".npz": Writer(flat.npz_obstacle, flat.write_npz),
    **dict.fromkeys(HDF5, Writer(hdf5.obstacle, create=hdf5.create, complete=hdf5.complete, has_axes=True)),
    ".zarr": Writer(
        zarrs.obstacle, create=zarrs.create, complete=zarrs.complete, has_axes=True, extra=("zarr", "zarr")
    ),
    ".mat": Writer(matlab.obstacle, matlab.write),
    ".nii": Writer(nifti.obstacle, nifti.write, has_axes=True),
    ".nii.gz": Writer(nifti.obstacle, _gzipped(nifti.write, 1), has_axes=True),
    **dict.fromkeys(
        (".ome.tif", ".ome.tiff"), Writer(tiff.obstacle, partial(tiff.write, ome=True), has_axes=True)
    ),
    **dict.fromkeys((".tif", ".tiff"), Writer(tiff.obstacle, tiff.write, has_axes=True)),
    **{
        extension: Writer(
            partial(itk.obstacle, kind=kind),
            partial(itk.write, extension=extension, kind=kind),
            has_axes=True,
            extra=("SimpleITK", "itk"),
        )
        for extension, kind in ((".nrrd", _NRRD), (".mha", _META))
    },
    **{
        extension: Writer(
            vtk_grids.obstacle,
            partial(vtk_grids.write, kind=kind),
            has_axes=True,
            extra=("vtkmodules", "vtk"),
        )
        for extension, kind in vtk_grids.KINDS.items()
    },
    ".nc": Writer(netcdf.obstacle, netcdf.write, has_axes=True, extra=("h5netcdf", "netcdf")),
    **{
        extension: Writer(
            recordings.obstacle, partial(recordings.write, is_bdf=extension == ".bdf"), extra=("edfio", "eeg")
        )
        for extension in (".edf", ".bdf")
    },
    ".wav": Writer(wav.obstacle, wav.write),
    ".mtx": Writer(matrix_market.obstacle, matrix_market.write),
    ".csv": Writer(tables.obstacle, partial(tables.write, delimiter=","), takes_stored=True),
    **dict.fromkeys(TEXT[1:], Writer(tables.obstacle, tables.write, takes_stored=True)),
    **dict.fromkeys(RAW, Writer(flat.raw_obstacle, create=flat.create_raw)),
}


def extension_of(path: Path, formats: Mapping[str, Any] | Sequence[str]) -> str | None:
    return next((extension for extension in formats if path.name.lower().endswith(extension)), None)


def tells_its_format(given: Path, formats: Mapping[str, Any] = READERS) -> bool:
    return extension_of(locate(given)[0], formats) not in (None, *_AMBIGUOUS)


def format_of(path: Path, name: str | None, formats: Mapping[str, Any], remark: str = "") -> str:
    """As an extension: that of the format `name`, or else the file's own."""
    if name is not None:
        name = name.lower().lstrip(".")
        if (extension := "." + _FORMAT_NAMES.get(name, name)) not in formats:
            raise ValueError(f"--format is {name!r}; give one of {' '.join(each[1:] for each in formats)}")
        return extension
    if (found := extension_of(path, formats)) is None:
        raise ValueError(
            f"cannot read {path}: the extension must be one of {' '.join(formats)}, or give --format{remark}"
        )
    return found


def read(given: Path, request: Request | None = None) -> Data:
    path, name = locate(given)
    request = replace(request or Request(), name=name)
    is_raw = request.raw is not None and request.format is None and not tells_its_format(path)
    remark = ", or --dtype and --shape for raw binary"
    is_series = path.is_dir() and request.format is None and extension_of(path, READERS) is None
    reader = READERS[
        ".dcm" if is_series else ".raw" if is_raw else format_of(path, request.format, READERS, remark)
    ]
    with reading(path):
        if stat.S_ISFIFO(mode := path.stat().st_mode) or stat.S_ISCHR(mode):
            raise ValueError("it is a pipe or a device, which cannot be read twice; save it to a file first")
        data = reader(path, request)
        if data.values.dtype.kind not in "biufc":
            raise ValueError(f"it holds {data.values.dtype}, not numbers")
        return data


def as_mask(path: Path, data: Data) -> Data:
    """A picture with a transparent part is inside where it is drawn."""
    if data.native.get("picture", "PNG") != "PNG":
        raise ValueError(f"the mask {path} is a JPEG, whose noise would count as inside; draw it as a PNG")
    return data if data.opaque is None else replace(data, values=data.opaque)


def files_of(given: Path) -> list[Path]:
    """All the files that an input is read from."""
    path = locate(given)[0]
    if not path.is_file():
        return [path]
    with reading(path):
        if path.suffix.lower() in (".hdr", ".img"):
            return list(nifti.pair(path).values())
        if path.suffix.lower() in (".mhd", ".nhdr"):
            return [path, *itk.linked_files(path)]
        if path.suffix.lower() in (".vhdr", ".eeg"):
            return [path, *recordings.linked_files(path)]
        with path.open("rb") as file:
            return [
                path,
                *gadget.parts_of(path),
                *(hdf5.linked_files(path) if file.read(4) == b"\x89HDF" else ()),
            ]

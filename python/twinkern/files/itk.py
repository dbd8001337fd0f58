"""DICOM series, NRRD and MetaImage, by SimpleITK. Their axes are x, y, z, with an affine as in NIfTI."""

import math
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote, unquote

import numpy as np

from .._extras import need
from . import grids
from .data import CHANNEL, NOTES, TIME, Axis, Data
from .pictures import luminance
from .requests import Request, choose


@contextmanager
def _itk() -> Iterator[Any]:
    sitk = need("SimpleITK", "itk")
    sitk.ProcessObject.SetGlobalWarningDisplay(False)
    try:
        yield sitk
    except RuntimeError as error:
        # What comes before is the place in ITK's source.
        raise ValueError(re.split(r"ERROR: (?:\w+\(0x\w+\): )?", str(error))[-1]) from error


def _header(sitk: Any, path: Path | str, kind: str) -> Any:
    reader = sitk.ImageFileReader()
    reader.SetImageIO(kind)
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    return reader


def _said(header: Any, key: str) -> str:
    return str(header.GetMetaData(key)).strip() if header.HasMetaDataKey(key) else ""


def _affine(image: Any) -> Any:
    rank, affine = image.GetDimension(), np.eye(4)
    kept = min(rank, 3)
    affine[:kept, :kept] = (np.reshape(image.GetDirection(), (rank, rank)) * image.GetSpacing())[:kept, :kept]
    affine[:kept, 3] = image.GetOrigin()[:kept]
    return affine


def _data(sitk: Any, image: Any, affine: Any, unit: str = "mm") -> Data:
    rank, values = image.GetDimension(), sitk.GetArrayFromImage(image)
    steps = [float(f"{step:.12g}") for step in np.linalg.norm(affine[:3, :3], axis=0)]
    axes = [Axis(name, "space", step, unit) for name, step in zip("xyz"[:rank], steps, strict=False)]
    axes += [replace(TIME, spacing=step) for step in image.GetSpacing()[3:4]]
    axes += [CHANNEL] * (values.ndim - len(axes))
    values = values.transpose(*range(rank)[::-1], *range(rank, values.ndim))
    return Data(values, tuple(axes), affine=grids.flipped(affine), native={"lps": True})


def _check_fits(request: Request, header: Any, copies: int = 1) -> None:
    request.check_fits(8 * copies * math.prod(header.GetSize()) * header.GetNumberOfComponents())


def read(path: Path, request: Request, kind: str) -> Data:
    with _itk() as sitk, path.open("rb"):
        _check_fits(request, header := _header(sitk, path, kind))
        image = header.Execute()
        units = re.search(rb'^space units: *"([^"]+)"', _text_of(path), re.MULTILINE)
        data = _data(sitk, image, _affine(image), units[1].decode() if units else "mm")
    return replace(grids.restored(data, unquote(_said(header, NOTES))) or data, native=data.native)


def _text_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return re.split(rb"\r?\n\r?\n", file.read(1 << 16))[0]


def linked_files(path: Path) -> list[Path]:
    """The file that holds the values of a detached header."""
    named = re.findall(rb"^(?:ElementDataFile *=|data ?file:) *(.+?)\s*$", _text_of(path), re.MULTILINE)
    return [path.parent / name.decode(errors="surrogateescape") for name in named]


def _files_of_series(sitk: Any, folder: Path, wanted: str | None) -> list[str]:
    """Sorted by position. A series is known by its number and description."""
    lister, found = sitk.ImageSeriesReader, {}
    for identifier in lister.GetGDCMSeriesIDs(str(folder)):
        files = lister.GetGDCMSeriesFileNames(str(folder), identifier)
        header = _header(sitk, files[0], "GDCMImageIO")
        name = re.sub(r"\W+", "-", f"{_said(header, '0020|0011')} {_said(header, '0008|103e')}").strip("-")
        found[identifier if name in found or not name else name] = files
    if not found:
        raise ValueError("it is a folder with no DICOM images in it; give the one that holds the slices")
    files = found[choose(list(found), wanted, folder)]
    # ITK passes over a file that it cannot read.
    series = _said(_header(sitk, files[0], "GDCMImageIO"), "0020|000e").strip("\0")
    listed = {Path(file).name for each in found.values() for file in each}
    for other in (each for each in folder.iterdir() if each.name not in listed and each.is_file()):
        with other.open("rb") as file:
            start = file.read(1 << 16)
        # The Series Instance UID element. A DICOMDIR index has it too, but is not a slice.
        tag = rb"\x20\0\x0e\0.{4}" + re.escape(series.encode()) + rb"(?![\d.])"
        if series and other.name.upper() != "DICOMDIR" and re.search(tag, start, re.DOTALL):
            raise ValueError(f"its slice {other.name} is damaged")
    return list(files)


def read_dicom(path: Path, request: Request) -> Data:
    """One file, or a series in a folder. Each slice is rescaled by its own slope and intercept."""
    with _itk() as sitk:
        path.stat()
        files = _files_of_series(sitk, path, request.name) if path.is_dir() else [str(path)]
        headers = [_header(sitk, file, "GDCMImageIO") for file in files]
        _check_fits(request, headers[0], len(files))
        affine = _affine(headers[0])
        if len(files) == 1:
            image = headers[0].Execute()
        else:
            # ITK takes the slices to be even and square to their planes. A tilted gantry makes a shear.
            steps = np.diff([each.GetOrigin() for each in headers], axis=0)
            affine[:3, 2] = mean = steps.mean(axis=0)
            lengths = np.linalg.norm(steps, axis=1)
            if not np.abs(steps - mean).max() < 0.02 * lengths.mean() or headers[0].GetSize()[2] > 1:
                raise ValueError(
                    f"its slices are from {lengths.min():.4g} to {lengths.max():.4g} mm apart, so they are "
                    "no one volume; some may be missing, or belong to other times or echoes"
                )
            is_uniform = len({each.GetPixelID() for each in headers}) == 1
            image = sitk.ReadImage(files, sitk.sitkUnknown if is_uniform else sitk.sitkFloat64, "GDCMImageIO")
        data = _data(sitk, image, affine)
    if scaling := _said(headers[0], "3004|000e"):
        data = replace(data, values=data.values * float(scaling)).remarking("scaled to a dose")
    if len(files) == 1 and (milliseconds := _said(headers[0], "0018|1063")):
        data = data.with_axis(2, replace(TIME, spacing=float(milliseconds), unit="ms"))
    if data.values.ndim == 4:
        data = replace(data, values=luminance(data.values), axes=data.axes[:3]).remarking(
            "colour turned to luminance"
        )
    return data


def obstacle(path: Path, kind: str) -> str | None:
    with _itk() as sitk:
        return None if _said(_header(sitk, path, kind), NOTES) else "another program's image"


def write(file: IO[bytes], given: Data, extension: str, kind: str) -> None:
    data, order = grids.x_first(given)
    values, axes, has_channels = grids.padded(data, 3 if given.affine else 2, 4)
    rank, notes = len(axes), quote(grids.notes_of(given, order), ' "{}[],')
    with _itk() as sitk, tempfile.TemporaryDirectory() as folder:
        stored = values.transpose(*range(rank)[::-1], *range(rank, values.ndim))
        image = sitk.GetImageFromArray(np.ascontiguousarray(stored), isVector=has_channels)
        steps, origin = np.diag([float(axis.spacing or 1) for axis in axes]), [axis.origin for axis in axes]
        if given.affine:
            affine = np.array(grids.flipped(given.affine))
            steps[:3, :3], origin[:3] = affine[:3, :3], affine[:3, 3]
        lengths = np.linalg.norm(steps, axis=0)
        image.SetSpacing(lengths.tolist())
        image.SetDirection((steps / lengths).ravel().tolist())
        image.SetOrigin([float(each) for each in origin])
        image.SetMetaData(NOTES, notes)
        # ITK writes only to a named file, and does not report every short write.
        sitk.WriteImage(image, draft := Path(folder, f"draft{extension}"), imageIO=kind)
        again = sitk.ReadImage(draft, imageIO=kind)
        if sitk.Hash(again) != sitk.Hash(image) or _said(again, NOTES) != notes:
            raise ValueError(
                "this format cannot hold all of the result, or the disk is full; use .npy or .h5"
            )
        with draft.open("rb") as written:
            shutil.copyfileobj(written, file)

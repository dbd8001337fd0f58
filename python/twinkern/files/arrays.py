"""Arrays in the formats of images, volumes, signals and matrices, chosen by a file's extension."""

import gzip
import struct
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from . import tables

T = TypeVar("T")


@dataclass(frozen=True)
class Data:
    """An array, and what its file said of it that an output should keep."""

    values: NDArray[Any]
    time_axis: int = -1
    nifti: Any = None
    sample_rate: int | None = None
    table: tables.Table | None = None
    note: str | None = None
    """How the file was interpreted, where that is not obvious."""


def _read_npy(path: Path) -> Data:
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        return Data(np.lib.format.read_array(file, allow_pickle=False))


def _read_nifti(path: Path) -> Data:
    import nibabel

    image: Any = nibabel.load(path)
    return Data(np.asarray(image.dataobj), nifti=image)


def _from_picture(values: NDArray[Any], colour: bool) -> Data:
    if not colour:
        return Data(values)
    if values.shape[-1] < 3:
        return Data(values[..., 0], note="transparency ignored")
    luminance = values[..., :3] @ np.array([0.2126, 0.7152, 0.0722])
    whole = values.dtype.kind in "iu"
    return Data(
        np.rint(luminance).astype(values.dtype) if whole else luminance, note="colour turned to luminance"
    )


def _read_picture(path: Path) -> Data:
    import imageio.v3

    mode = "RGB" if imageio.v3.immeta(path, plugin="pillow")["mode"] == "CMYK" else None
    values = imageio.v3.imread(path, plugin="pillow", index=0, mode=mode)
    return _from_picture(values, values.ndim == 3)


def _read_tiff(path: Path) -> Data:
    import tifffile

    with tifffile.TiffFile(path) as file:
        series = file.series
        # A stack that was saved a page at a time is a series for each.
        values = series[0].asarray() if len(series) == 1 else np.stack([each.asarray() for each in series])
        axes = series[0].axes
        page = file.pages.first
        # Planes of grey may be stored as the samples of a pixel too.
        grey = page.photometric <= tifffile.PHOTOMETRIC.MINISBLACK and not any(page.extrasamples)
    if "S" not in axes or grey:
        return Data(values)
    return _from_picture(np.moveaxis(values, axes.index("S") - len(axes), -1), True)


def _read_wav(path: Path) -> Data:
    from scipy.io import wavfile

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", wavfile.WavFileWarning)
        warnings.filterwarnings("error", "Reached EOF prematurely")
        rate, values = wavfile.read(path)
    # SciPy shifts 24-bit samples to the top of 32 bits, and does not say that it has.
    if values.dtype.kind == "i" and values.itemsize == 4:
        header = path.read_bytes()
        channels, frame_bytes = struct.unpack_from(
            f"{'>' if header.startswith(b'RIFX') else '<'}H8xH", header, header.index(b"fmt ") + 10
        )
        values = values >> 8 * (4 - frame_bytes // channels)
    return Data(values, time_axis=0, sample_rate=rate)


def _read_matrix_market(path: Path) -> Data:
    from scipy.io import mmread

    matrix = mmread(path, spmatrix=False)
    return Data(matrix if isinstance(matrix, np.ndarray) else matrix.toarray())


def _read_table(path: Path) -> Data:
    table = tables.read(path)
    skipped = [table.names[column] if table.names else str(column + 1) for column in table.text]
    return Data(
        table.values,
        time_axis=0,
        table=table,
        note=f"text columns set aside: {', '.join(skipped)}" if skipped else None,
    )


def _write_npy(path: Path, data: Data) -> None:
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "wb") as file:
        np.lib.format.write_array(file, np.asarray(data.values), allow_pickle=False)


def _write_nifti(path: Path, data: Data) -> None:
    import nibabel

    source = data.nifti
    # NIfTI has no scalars, bool or float16.
    stored = {"bool": "uint8", "float16": "float32"}.get(data.values.dtype.name, data.values.dtype.name)
    data = replace(data, values=np.atleast_1d(data.values).astype(stored, copy=False))
    wide = isinstance(source, nibabel.Nifti2Image) or max(data.values.shape) >= 2**15
    kind: Any = nibabel.Nifti2Image if wide else nibabel.Nifti1Image
    image = kind(data.values, np.eye(4) if source is None else source.affine, dtype=data.values.dtype)
    if isinstance(source, nibabel.Nifti1Pair):
        # Where the voxels are carries over; what their values mean does not.
        original: Any = source
        image.set_qform(*original.get_qform(coded=True))
        image.set_sform(*original.get_sform(coded=True))
        image.header["xyzt_units"] = original.header["xyzt_units"]
        image.header["pixdim"][1:] = original.header["pixdim"][1:]
    # nibabel would respell an extension of mixed case.
    with gzip.open(path, "wb", 1) if path.suffix.lower() == ".gz" else path.open("wb") as file:
        image.to_stream(file)


def _write_tiff(path: Path, data: Data) -> None:
    import tifffile

    tifffile.imwrite(path, np.atleast_2d(data.values), photometric="minisblack")


def _write_wav(path: Path, data: Data) -> None:
    from scipy.io import wavfile

    if data.sample_rate is None:
        raise ValueError("a WAV file needs a sample rate, which this result lacks; use another format")
    wavfile.write(path, data.sample_rate, data.values)


def _as_matrix(values: NDArray[Any]) -> NDArray[Any]:
    if values.ndim > 2:
        raise ValueError(f"the result has {values.ndim} axes and this format holds two; use .npy")
    return values if values.ndim == 2 else values.reshape(-1, 1)


def _write_matrix_market(path: Path, data: Data) -> None:
    from scipy.io import mmwrite

    with path.open("wb") as file:
        mmwrite(file, _as_matrix(data.values), symmetry="general")


def _write_table(path: Path, data: Data) -> None:
    if data.values.dtype.kind == "c":
        raise ValueError("the result is complex, which a table cannot hold; use .npy or .mtx")
    values = _as_matrix(data.values)
    table = tables.Table(values) if data.table is None else replace(data.table, values=values)
    tables.write(path, table, "," if path.suffix.lower() == ".csv" else "\t")


TEXT = (".csv", ".tsv", ".txt", ".dat")
PICTURES = (".png", ".jpg", ".jpeg")
HDF5 = (".h5", ".hdf5")
NIFTI = (".nii", ".nii.gz")

_READERS: dict[str, Callable[[Path], Data]] = {
    **dict.fromkeys((".npy", ".npy.gz"), _read_npy),
    **dict.fromkeys((*NIFTI, ".hdr", ".img"), _read_nifti),
    **dict.fromkeys((".tif", ".tiff"), _read_tiff),
    **dict.fromkeys(PICTURES, _read_picture),
    ".wav": _read_wav,
    ".mtx": _read_matrix_market,
    **dict.fromkeys(TEXT, _read_table),
}

WRITERS: dict[str, Callable[[Path, Data], None]] = {
    **dict.fromkeys((".npy", ".npy.gz"), _write_npy),
    **dict.fromkeys(NIFTI, _write_nifti),
    **dict.fromkeys((".tif", ".tiff"), _write_tiff),
    ".wav": _write_wav,
    ".mtx": _write_matrix_market,
    **dict.fromkeys(TEXT, _write_table),
}


def by_extension(path: Path, formats: dict[str, T], verb: str) -> T:
    for extension, handler in formats.items():
        if path.name.lower().endswith(extension):
            return handler
    raise ValueError(f"cannot {verb} {path}: the extension must be one of {' '.join(formats)}")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Names the file in whatever a format's library throws at a damaged one."""
    try:
        yield
    except MemoryError as error:
        raise MemoryError(f"cannot read {path}: {error or 'out of memory'}") from error
    except Exception as error:
        reason = error.strerror if isinstance(error, OSError) and error.strerror else error
        raise ValueError(f"cannot read {path}: {reason}") from error


def read(path: Path) -> Data:
    reader = by_extension(path, _READERS, "read")
    with reading(path):
        path.open("rb").close()
        return reader(path)

"""Images and volumes: NIfTI, TIFF, PNG and JPEG."""

import gzip
import logging
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .data import Data, Request, check_holds
from .flat import most_inflated


def read_nifti(path: Path, request: Request) -> Data:
    import nibabel

    # nibabel would respell an extension of mixed case, and read whatever file has that name.
    extension = (path.with_suffix("") if path.suffix.lower() == ".gz" else path).suffix
    if not (extension.islower() or extension.isupper()):
        raise ValueError(f"its extension {extension} is of mixed case; rename it to {extension.lower()}")
    image: Any = nibabel.load(path)
    stored = image.dataobj
    check_holds(
        most_inflated(Path(stored.file_like)) - stored.offset, math.prod(stored.shape) * stored.dtype.itemsize
    )
    request.check_fits(
        math.prod(stored.shape) * (stored.dtype.itemsize if (stored.slope, stored.inter) == (1, 0) else 8)
    )
    values = np.asarray(stored)
    if values.dtype.names:
        return replace(_from_picture(np.stack([values[name] for name in "RGB"], axis=-1), True), nifti=image)
    return Data(values, nifti=image)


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


def read_picture(path: Path, request: Request) -> Data:
    import imageio.v3

    # Pillow keeps 8 of the 16 bits of a PNG with several channels.
    with path.open("rb") as file:
        if re.fullmatch(rb"(?s)\x89PNG.{20}\x10[^\0]", file.read(26)):
            import imagecodecs

            return _from_picture(imagecodecs.png_decode(path.read_bytes()), True)
    mode = "RGB" if imageio.v3.immeta(path, plugin="pillow")["mode"] == "CMYK" else None
    values = imageio.v3.imread(path, plugin="pillow", index=0, mode=mode)
    return _from_picture(values, values.ndim == 3)


@contextmanager
def _refusing_damage() -> Iterator[None]:
    """tifffile logs what is damaged, and returns the pages that it could read."""
    complaints: list[str] = []

    def note(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR and "TiffTag" not in record.getMessage():
            complaints.append(record.getMessage())
        return False

    logging.getLogger("tifffile").addFilter(note)
    try:
        yield
    finally:
        logging.getLogger("tifffile").removeFilter(note)
    if complaints:
        raise ValueError(f"it is damaged or cut short: {complaints[0]}")


def read_tiff(path: Path, request: Request) -> Data:
    import tifffile

    with _refusing_damage(), tifffile.TiffFile(path) as file:
        series = [each for each in file.series if not each.keyframe.is_reduced] or file.series
        if len({each.shape for each in series}) > 1:
            shapes = ", ".join(dict.fromkeys("x".join(map(str, each.shape)) for each in series))
            raise ValueError(f"it holds images of several sizes ({shapes}); save one stack to a file")
        request.check_fits(sum(each.nbytes for each in series))
        if file.pages.first.compression == tifffile.COMPRESSION.NONE:
            check_holds(
                path.stat().st_size, sum(each.size for each in series) * file.pages.first.bitspersample / 8
            )
        # A stack that was saved a page at a time is a series for each.
        values = series[0].asarray() if len(series) == 1 else np.stack([each.asarray() for each in series])
        axes = series[0].axes
        page = file.pages.first
        # Planes of grey may be stored as the samples of a pixel too.
        grey = page.photometric <= tifffile.PHOTOMETRIC.MINISBLACK and not any(page.extrasamples)
        palette = (
            page.colormap if page.photometric == tifffile.PHOTOMETRIC.PALETTE and not file.is_imagej else None
        )
        decoded_to_rgb = page.photometric == tifffile.PHOTOMETRIC.YCBCR and page.compression in (6, 7)  # JPEG
        if page.photometric > tifffile.PHOTOMETRIC.MASK and not decoded_to_rgb:
            space = tifffile.PHOTOMETRIC(page.photometric).name.replace("SEPARATED", "CMYK")
            raise ValueError(f"its colours are {space}; save it as RGB or grey")
    if palette is not None:
        return _from_picture((palette.T >> 8).astype(np.uint8)[values], True)
    # tifffile calls the planes of a stack channels unless it is told otherwise.
    mislabelled = axes == "CYX" and len(values) > 4
    if "C" in axes and "S" not in axes and len(series) == 1 and not mislabelled:
        channels = np.moveaxis(values, axes.index("C"), 0)
        return Data(channels[:, None] if channels.ndim == 3 else channels, note="channels first, as frames")
    if "S" not in axes or grey:
        return Data(values)
    return _from_picture(np.moveaxis(values, axes.index("S") - len(axes), -1), True)


def write_nifti(path: Path, data: Data) -> None:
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


def write_tiff(path: Path, data: Data) -> None:
    import tifffile

    tifffile.imwrite(path, np.atleast_2d(data.values), photometric="minisblack")

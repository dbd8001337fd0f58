"""Images and volumes: NIfTI, TIFF, PNG and JPEG."""

import gzip
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .data import Data, Request, check_holds
from .flat import most_inflated


def read_nifti(path: Path, request: Request) -> Data:
    import nibabel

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

    mode = "RGB" if imageio.v3.immeta(path, plugin="pillow")["mode"] == "CMYK" else None
    values = imageio.v3.imread(path, plugin="pillow", index=0, mode=mode)
    return _from_picture(values, values.ndim == 3)


def read_tiff(path: Path, request: Request) -> Data:
    import tifffile

    with tifffile.TiffFile(path) as file:
        series = file.series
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
        if page.photometric == tifffile.PHOTOMETRIC.SEPARATED:
            raise ValueError("its colours are CMYK; save it as RGB or grey")
    if palette is not None:
        return _from_picture((palette.T >> 8).astype(np.uint8)[values], True)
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

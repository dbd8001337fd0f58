"""PNG and JPEG pictures, as they are displayed."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .data import TIME, Axis, Data
from .requests import Request

_ORIENTATION = 274  # The tag in EXIF and TIFF.


def luminance(colours: NDArray[Any]) -> NDArray[Any]:
    values = colours[..., :3] @ np.array([0.2126, 0.7152, 0.0722])
    return np.asarray(np.rint(values).astype(colours.dtype) if colours.dtype.kind in "iu" else values)


def from_samples(data: Data, samples: NDArray[Any]) -> Data:
    """The last axis of `samples` holds grey or RGB, and perhaps alpha. What is transparent is missing."""
    colour = samples.shape[-1] > 2
    data = replace(data, values=luminance(samples) if colour else samples[..., 0])
    data = data.remarking("colour turned to luminance") if colour else data
    if samples.shape[-1] % 2 or (opaque := samples[..., -1] != 0).all():
        return data
    values = data.values.astype(np.result_type(data.values, np.float32))
    values[~opaque] = np.nan
    return replace(data, values=values, opaque=opaque).remarking("transparent pixels are NaN")


def oriented(data: Data, orientation: int) -> Data:
    """Applies a TIFF or EXIF orientation to the axes y and x."""
    names = [axis.name for axis in data.axes]
    if orientation not in range(2, 9) or not {"y", "x"} <= set(names):
        return data
    y, x = names.index("y"), names.index("x")
    flipped = [(), (x,), (y, x), (y,)][(orientation - 1) % 4]

    def turned(values: Any) -> Any:
        return (
            None if values is None else np.flip(values.swapaxes(y, x) if orientation > 4 else values, flipped)
        )

    if orientation > 4:
        across, down = data.axes[x], data.axes[y]
        data = data.with_axis(y, replace(across, name="y")).with_axis(x, replace(down, name="x"))
    return replace(data, values=turned(data.values), opaque=turned(data.opaque)).remarking("turned upright")


def read(path: Path, request: Request) -> Data:
    from PIL import Image, ImageSequence

    with Image.open(path, formats=["PNG", "JPEG"]) as image:
        count = getattr(image, "n_frames", 1) if image.format == "PNG" else 1
        request.check_fits(math.prod(image.size) * count * 4 * len(image.getbands()))
        axes = (TIME,) * (count > 1) + (Axis.named("y"), Axis.named("x"))
        data = Data(None, axes, native={"picture": image.format})
        is_keyed = "transparency" in image.info
        with path.open("rb") as file:
            # Pillow keeps 8 of the 16 bits of a PNG with several channels.
            is_deep = image.format == "PNG" and file.read(25)[-1] == 16 and count == 1
        if is_deep:
            import imagecodecs

            data = from_samples(data, np.atleast_3d(imagecodecs.png_decode(path.read_bytes())))
        else:
            mode = {"CMYK": "RGB", "1": "L"}.get(image.mode)
            mode = {"1": "LA", "L": "LA", "RGB": "RGBA"}.get(image.mode, mode) if is_keyed else mode
            frames = zip(range(count), ImageSequence.Iterator(image), strict=False)
            samples = np.stack(
                [np.atleast_3d(np.asarray(each.convert(mode) if mode else each)) for _, each in frames]
            )
            samples = samples // 255 if image.mode == "1" else samples
            data = from_samples(data, samples if count > 1 else samples[0])
            if image.mode == "1" and data.opaque is None:
                data = replace(data, values=data.values.astype(bool))
        if image.mode == "P":
            opaque = np.asarray(image.convert("RGBA"))[..., 3] != 0
            data = replace(data, opaque=None if opaque.all() or count > 1 else opaque).remarking(
                "palette indices"
            )
        return data if request.as_stored else oriented(data, image.getexif().get(_ORIENTATION, 1))

"""TIFF images and stacks: plain, ImageJ's, OME-TIFF and GeoTIFF."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from . import attributes
from .data import MARKER, Axis, Data, Kind, squeezed
from .pictures import from_samples, oriented
from .requests import Request, check_holds, unapplied

_KINDS: dict[str, Kind] = {
    "T": "time",
    **dict.fromkeys("CSERMAPH", "channel"),
    **dict.fromkeys("ZYX", "space"),
}
_GEO_TAGS = (33550, 33922, 34264, 34735, 34736, 34737)
_GDAL_METADATA, _GDAL_NODATA = 42112, 42113
_UNITS = {"micron": "µm", "microns": "µm", "um": "µm", "\\u00B5m": "µm", "sec": "s", "pixel": None}


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """tifffile logs what is damaged, and returns the pages that it could read."""
    import tifffile

    complaints: list[str] = []

    def note(record: logging.LogRecord) -> bool:
        message = record.getMessage()
        if (record.levelno >= logging.ERROR and "TiffTag" not in message) or "Missing data" in message:
            complaints.append(message)
        return False

    logging.getLogger("tifffile").addFilter(note)
    try:
        with tifffile.TiffFile(path) as file:
            yield file
    finally:
        logging.getLogger("tifffile").removeFilter(note)
    if complaints:
        raise ValueError(f"it is damaged or cut short: {complaints[0]}")


def _scales(file: Any) -> dict[str, dict[str, Any]]:
    """The spacing, unit and labels of each axis, by tifffile's letter for it."""
    import tifffile

    page = file.pages.first
    sizes: dict[str, tuple[Any, Any]] = {}
    labels = []
    if file.is_ome:
        image = tifffile.xml2dict(file.ome_metadata)["OME"].get("Image", {})
        said = (image[0] if isinstance(image, list) else image).get("Pixels", {})
        sizes = {a: (said.get(f"PhysicalSize{a}"), said.get(f"PhysicalSize{a}Unit", "µm")) for a in "XYZ"}
        sizes["T"] = said.get("TimeIncrement"), said.get("TimeIncrementUnit", "s")
        labels = [each.get("Name") for each in np.ravel(said.get("Channel", []))]
    elif file.is_imagej:
        said = file.imagej_metadata
        unit, across = said.get("unit"), [1 / each if each else None for each in page.resolution]
        if unit or across != [1, 1]:
            sizes = {"X": (across[0], unit), "Y": (across[1], said.get("yunit", unit))}
        sizes["Z"] = said.get("spacing", 1 if unit else None), said.get("zunit", unit)
        sizes["T"] = said.get("finterval"), said.get("tunit", "s")
    elif (scale := page.tags.valueof(_GEO_TAGS[0])) is not None:
        sizes = {"X": (scale[0], None), "Y": (scale[1], None)}
    scales = {
        letter: {"spacing": float(f"{size:.12g}"), "unit": _UNITS.get(unit, unit)}
        for letter, (size, unit) in sizes.items()
        if size
    }
    return scales | ({"C": {"labels": list(map(str, labels))}} if labels and all(labels) else {})


def _packing(file: Any) -> dict[str, Any]:
    """ImageJ's calibration and GDAL's, in the words of the CF conventions."""
    tags = file.pages.first.tags
    packing: dict[str, Any] = {}
    if "cf" in (said := file.imagej_metadata or {}):
        if said["cf"] != 0:
            raise unapplied("an ImageJ calibration that is not a straight line")
        packing.update(add_offset=float(said["c0"]), scale_factor=float(said["c1"]))
    for role, name in (("scale", "scale_factor"), ("offset", "add_offset")):
        stated = re.findall(f'role="{role}"[^>]*>([^<]+)', tags.valueof(_GDAL_METADATA, ""))
        if len(values := set(map(float, stated))) > 1 or 0 < len(stated) < file.pages.first.samplesperpixel:
            raise unapplied(f"a {role} for each band")
        packing.update(dict.fromkeys([name] * len(values), min(values, default=0.0)))
    if _GDAL_NODATA in tags and not np.isnan(float(tags.valueof(_GDAL_NODATA))):
        packing["_FillValue"] = file.pages.first.nodata
    return packing


def _decoded(file: Any, data: Data) -> Data:
    """Applies what the first page says of the values."""
    from tifffile import PHOTOMETRIC

    page, values = file.pages.first, data.values
    # In ImageJ, MINISWHITE affects only the display, and tifffile sets it on every array of bool.
    if (
        page.photometric == PHOTOMETRIC.MINISWHITE
        and not file.is_imagej
        and not (file.is_shaped and values.dtype == bool)
    ):
        if values.dtype.kind not in "bu":
            raise unapplied("white for zero")
        data = replace(data, values=~values if values.dtype == bool else 2**page.bitspersample - 1 - values)
        data = data.remarking("inverted, since it stores white as zero")
    if packing := _packing(file):
        data = replace(data, values=attributes.decode(data.values, packing))
        data = data.remarking(f"decoded by {' and '.join(packing)}")
    return oriented(data, int(page.tags.valueof("Orientation", 1)))


def _with_colours(page: Any, data: Data) -> Data:
    """The samples of a pixel are colours or, where the file does not say so, bands."""
    from tifffile import PHOTOMETRIC

    decoded_to_rgb = page.photometric == PHOTOMETRIC.YCBCR and page.compression in (6, 7)  # JPEG
    if page.photometric > PHOTOMETRIC.MASK and not decoded_to_rgb:
        space = PHOTOMETRIC(page.photometric).name.replace("SEPARATED", "CMYK")
        raise ValueError(f"its colours are {space}; save it as RGB or grey")
    if page.photometric == PHOTOMETRIC.PALETTE:
        return data.remarking("palette indices")
    names = [axis.name for axis in data.axes]
    colours = 3 if page.photometric == PHOTOMETRIC.RGB or decoded_to_rgb else 1
    has_alpha = len(page.extrasamples) == 1 and bool(page.extrasamples[0])
    if "s" not in names or page.samplesperpixel != colours + has_alpha:
        return data
    place = names.index("s")
    without = replace(data, axes=data.axes[:place] + data.axes[place + 1 :])
    return from_samples(without, np.moveaxis(data.values, place, -1))


def read(path: Path, request: Request) -> Data:
    import tifffile

    with _opened(path) as file:
        page = file.pages.first
        series = [each for each in file.series if not each.keyframe.is_reduced] or file.series
        if len({each.shape for each in series}) > 1:
            shapes = ", ".join(dict.fromkeys("x".join(map(str, each.shape)) for each in series))
            raise ValueError(f"it holds images of several sizes ({shapes}); save one stack to a file")
        request.check_fits(sum(each.nbytes for each in series))
        if page.compression == tifffile.COMPRESSION.NONE and not file.is_ome:
            check_holds(path.stat().st_size, sum(each.size for each in series) * page.bitspersample / 8)
        # A stack that was saved a page at a time is a series for each, as is each position on a stage.
        values = series[0].asarray() if len(series) == 1 else np.stack([each.asarray() for each in series])
        letters = ("R" if file.is_ome else "Q") * (len(series) > 1) + series[0].axes
        if page.software.startswith(MARKER):
            notes = json.loads(page.software.removeprefix(MARKER))
            if squeezed(notes["shape"]) == squeezed(values.shape):
                return Data(values.reshape(notes["shape"]), native=_native(page)).with_notes(notes)
        scales = _scales(file)
        axes = [
            Axis(letter.lower(), _KINDS[letter], **scales.get(letter, {})) if letter in _KINDS else Axis()
            for letter in letters
        ]
        convention: Any = "ome" if file.is_ome else "imagej" if file.is_imagej else None
        data = _with_colours(page, Data(values, tuple(axes), convention=convention, native=_native(page)))
        return data if request.as_stored else _decoded(file, data)


def _native(page: Any) -> dict[str, Any]:
    tags = [tag for tag in page.tags if tag.code in _GEO_TAGS]
    options: dict[str, Any] = {
        "extratags": [(tag.code, tag.dtype, tag.count, tag.value, True) for tag in tags]
    }
    if all(page.resolution):
        options.update(resolution=page.resolution, resolutionunit=page.resolutionunit)
    place = [tag.value for tag in tags if tag.code in _GEO_TAGS[:3]]
    return {"tiff": options, "place": place} if page.tags.valueof("Orientation", 1) == 1 else {}


def obstacle(path: Path) -> str | None:
    with _opened(path) as file:
        return f"{len(file.series)} series of images" if len(file.series) > 1 else None


def _options(data: Data, letters: str, ome: bool) -> dict[str, Any]:
    """tifffile's options for describing the axes, in the input's convention if that can hold them."""
    axes = dict(zip(letters, data.axes, strict=False))
    sizes = {letter: abs(axis.spacing) for letter, axis in axes.items() if axis.spacing}
    metadata: dict[str, Any] = {"axes": letters}
    is_image = re.fullmatch("[TZCR]*YX", letters) and len(set(letters)) == len(letters)
    fits_imagej = re.fullmatch("T?Z?C?YX", letters) and data.values.dtype.char in "BHf"
    if fits_imagej and not ome and data.convention in ("imagej", None) and (sizes or data.convention):
        keys = {
            "X": (None, "unit"),
            "Y": (None, "yunit"),
            "Z": ("spacing", "zunit"),
            "T": ("finterval", "tunit"),
        }
        for letter, (size_key, unit_key) in ((each, keys[each]) for each in "XYZT" if each in sizes):
            unit = (axes[letter].unit or "").replace("µ", "u").encode("ascii", "replace").decode()
            metadata.update({size_key: sizes[letter]} if size_key else {})
            metadata.update({unit_key: unit} if unit and unit != metadata.get("unit") else {})
        resolution = [1 / sizes.get(letter, 1) for letter in "XY"]
        return {"imagej": True, "resolution": resolution, "metadata": metadata}
    if (
        is_image
        and "R" not in letters
        and (ome or data.convention or sizes)
        and data.values.dtype.name not in ("int64", "uint64", "float16")
    ):
        for letter, size in sizes.items():
            key = "TimeIncrement" if letter == "T" else f"PhysicalSize{letter}"
            metadata.update(
                {key: size, f"{key}Unit": axes[letter].unit} if axes[letter].unit else {key: size}
            )
        if "C" in axes and axes["C"].labels:
            metadata["Channel"] = {"Name": list(map(str, axes["C"].labels))}
        return {"ome": True, "metadata": metadata}
    return {"metadata": metadata if len(letters) > 1 else {}, **data.native.get("tiff", {})}


def write(file: IO[bytes], data: Data, ome: bool = False) -> None:
    import tifffile

    if not data.values.size:
        raise ValueError("the result is empty, which a TIFF file cannot be; use .npy")
    letters = "".join(
        axis.name.upper()
        if _KINDS.get(axis.name.upper()) == axis.kind
        else {"time": "T", "channel": "C"}.get(axis.kind, "Q")
        for axis in data.all_axes
    )
    geo = data.native.get("tiff", {})
    options = {"metadata": {"axes": letters}, **geo} if geo.get("extratags") else _options(data, letters, ome)
    if (letters.endswith("YXS") or letters == "SYX") and data.values.shape[letters.index("S")] > 1:
        options["planarconfig"] = "separate" if letters == "SYX" else "contig"
    notes = data.notes()
    if notes or data.values.ndim < 2:
        options["software"] = MARKER + json.dumps({**notes, "shape": data.values.shape})
    tifffile.imwrite(file, np.atleast_2d(data.values), photometric="minisblack", **{"ome": False, **options})

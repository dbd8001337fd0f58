"""Zarr arrays: alone, in xarray's groups, and as OME-Zarr images."""

import asyncio
import base64
import math
import re
import struct
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._extras import need
from .._stored import Stored
from . import attributes
from .data import NOTES, Axis, Convention, Data
from .requests import Request, choose

_ARRAY_FILES = re.compile(r"zarr\.json|\.zarray|\.zattrs|c|(c\.)?[\d.]+")
_GROUP_FILES = {"zarr.json", ".zgroup", ".zattrs", ".zmetadata"}
_NOT_COPIED = ("_ARRAY_DIMENSIONS", "_FillValue", "bounds")
_OME_UNITS = {
    **{"µm": "micrometer", "nm": "nanometer", "mm": "millimeter", "cm": "centimeter", "m": "meter"},
    **{"s": "second", "ms": "millisecond", "min": "minute", "h": "hour"},
}


def _open(path: Path, name: str, mode: str = "r") -> Any:
    return need("zarr", "zarr").open_array(path, path=name, mode=mode)


def _ome(group: Any) -> dict[str, Any]:
    said = dict(group.attrs)
    return dict(said.get("ome", said))


def _image_axes(ome: dict[str, Any], level: dict[str, Any], shape: Sequence[int]) -> tuple[Axis, ...]:
    image = ome["multiscales"][0]
    scale, origin = np.ones(len(shape)), np.zeros(len(shape))
    steps = [*level.get("coordinateTransformations", []), *image.get("coordinateTransformations", [])]
    for step in steps:
        factors = step.get("scale", 1)
        scale, origin = scale * factors, origin * factors + step.get("translation", 0)
    labels = [channel.get("label") for channel in ome.get("omero", {}).get("channels", [])]
    short = {name: symbol for symbol, name in _OME_UNITS.items()}
    axes = []
    # Early versions give only the names, or imply them.
    for said, extent, size, start in zip(image.get("axes", "tczyx"), shape, scale, origin, strict=True):
        said = said if isinstance(said, dict) else {"name": said}
        axis = Axis.named(said["name"], unit=short.get(said.get("unit", ""), said.get("unit")))
        axis = replace(axis, kind=said["type"]) if said.get("type") in ("time", "channel", "space") else axis
        if axis.kind == "channel":
            axes.append(replace(axis, labels=labels if len(labels) == extent and all(labels) else None))
        else:
            axes.append(replace(axis, spacing=float(size) if steps else None, origin=float(start)))
    return tuple(axes)


def _dimensions(array: Any) -> list[str]:
    named = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS") or ()
    return [name or "" for name in named]


def _named_axes(name: str, arrays: dict[str, Any]) -> tuple[Axis, ...]:
    """xarray keeps each dimension's coordinates in an array of that name."""
    axes = []
    for dimension, extent in zip(_dimensions(arrays[name]), arrays[name].shape, strict=False):
        axis, scale = Axis.named(dimension), arrays.get(str(PurePosixPath(name).parent / dimension))
        if scale is not None and scale.shape == (extent,):
            axis = attributes.cf_axis(dimension, scale.attrs.get("units"))
            is_numeric = scale.dtype.kind in "iuf"
            axis = axis.at(attributes.coordinates(scale) if is_numeric else np.array(scale[:].tolist(), str))
        axes.append(axis)
    return tuple(axes)


def _attributes(array: Any) -> dict[str, Any]:
    """With the missing value, which xarray stores in its own way in each version of the format."""
    said = dict(array.attrs)
    if array.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in said and array.fill_value is not None:
        said.setdefault("_FillValue", array.fill_value)
    if isinstance(said.get("_FillValue"), str) and array.dtype.kind == "f":
        said["_FillValue"] = struct.unpack("<d", base64.b64decode(said["_FillValue"]))[0]
    elif array.dtype.kind in "bc":
        said.pop("_FillValue", None)
    return said


def _is_group(path: Path) -> bool:
    return ((path / "zarr.json").exists() or (path / ".zgroup").exists()) and not _is_array(path)


def _is_array(path: Path) -> bool:
    return isinstance(need("zarr", "zarr").open(path, mode="r"), need("zarr", "zarr").Array)


def read(path: Path, request: Request) -> Data:
    zarr = need("zarr", "zarr")
    # An array in a group is described by that group.
    if _is_group(group := path.absolute().parent) and not request.name and _is_array(path):
        return read(group, replace(request, name=path.name))
    root = zarr.open(path, mode="r")
    members = {"": root}
    if isinstance(root, zarr.Group):
        members |= dict(zarr.open_group(path, mode="r", use_consolidated=False).members(max_depth=None))
    arrays = {key: item for key, item in sorted(members.items()) if isinstance(item, zarr.Array)}
    levels = {
        str(PurePosixPath(key, level["path"])): (ome, level, number)
        for key, item in members.items()
        if "multiscales" in (ome := _ome(item))
        for number, level in enumerate(ome["multiscales"][0]["datasets"])
    }
    names = [key for key, item in arrays.items() if item.dtype.kind in "biufc"]
    images = [key for key, (ome, _, number) in levels.items() if number == 0 and "image-label" not in ome]
    auxiliary = " ".join(
        str(item.attrs.get(key, ""))
        for item in members.values()
        for key in ("coordinates", "bounds", "grid_mapping")
    ).split()
    variables = [
        key for key in names if PurePosixPath(key).name not in (*_dimensions(arrays[key]), *auxiliary)
    ]
    if "" in arrays and request.name and request.name.strip("/"):
        raise ValueError(f"it is one array, and has none named {request.name!r}")
    name = choose(names, request.name, path, images or variables)
    array, stored = arrays[name], Stored(partial(_open, path.resolve(), name), origin=str(path))
    if request.most_bytes:
        at_once = max(request.most_bytes // 4 // attributes.unpacking_bytes(stored), 1)
        zarr.config.set({"async.concurrency": min(at_once, zarr.config.get("async.concurrency"))})
    axes = _image_axes(*levels[name][:2], array.shape) if name in levels else _named_axes(name, arrays)
    data = attributes.load(stored, _attributes(array), axes, request)
    if name in levels:
        data = replace(data, convention="ome" if array.metadata.zarr_format == 3 else "ome-0.4")
    elif name and all(_dimensions(array) or [""]):
        scales = {each: arrays.get(str(PurePosixPath(name).parent / each)) for each in _dimensions(array)}
        kept = {each: scale for each, scale in scales.items() if scale is not None and scale.ndim == 1}
        data = replace(data, native={"xarray": (PurePosixPath(name).name, kept)})
    return data if request.name or not name else data.remarking(f"the array {name}")


def obstacle(path: Path) -> str | None:
    zarr = need("zarr", "zarr")
    root = zarr.open(path, mode="r")
    if isinstance(root, zarr.Group):
        written = root.attrs.get(NOTES, {}).get("arrays", ["0"] if "multiscales" in _ome(root) else [])
        if others := sorted({each.name for each in path.iterdir()} - _GROUP_FILES - set(written)):
            return others[0]
        return obstacle(path / written[0]) if written else "a group"
    if root.dtype.kind not in "biufc":
        return f"an array of {root.dtype}"
    return next((each.name for each in path.iterdir() if not _ARRAY_FILES.fullmatch(each.name)), None)


def _image_convention(data: Data) -> Convention | None:
    """OME-Zarr takes time, channels and two or three axes of space, in that order."""
    kinds = "".join(axis.kind[0] for axis in data.axes)
    return data.convention if re.fullmatch("t?c?s{2,3}|t?sc?ss", kinds) else None


def _place_of(data: Data | None) -> str:
    """The result's path in its store. Like the input, that is an image, a dataset or a bare array."""
    return "" if data is None else "0" if _image_convention(data) else str(data.native.get("xarray", [""])[0])


def _complete_dataset(path: Path, data: Data) -> None:
    """With the coordinates of the dimensions that are left, and consolidated, as xarray expects."""
    zarr, (name, scales) = need("zarr", "zarr"), data.native["xarray"]
    group, kept = zarr.open_group(path, mode="r+"), [axis.name for axis in data.axes if axis.name in scales]
    with warnings.catch_warnings():
        # Zarr warns that version 3 of the format does not yet specify strings or consolidated metadata.
        warnings.simplefilter("ignore")
        for each in kept:
            said = {key: value for key, value in scales[each].attrs.items() if key not in _NOT_COPIED}
            group.create_array(each, data=scales[each][:], dimension_names=[each], attributes=said)
        group.attrs[NOTES] = {"arrays": [name, *kept]}
        zarr.consolidate_metadata(path)


class _Draft(Stored):
    def _write(self, region: tuple[slice, ...], values: NDArray[Any]) -> None:
        """In a new event loop, since Zarr's own would go on writing other chunks after one has failed."""
        asyncio.run(self.source.async_array.setitem(region, values))


def create(path: Path, shape: Sequence[int], dtype: np.dtype[Any], like: Data | None = None) -> Stored:
    """`like` has the axes that the array is to have."""
    chunks = [max(extent, 1) for extent in shape]
    while math.prod(chunks) * dtype.itemsize > attributes.CHUNK_BYTES:
        longest = int(np.argmax(chunks))
        chunks[longest] = 1 << (chunks[longest] - 1).bit_length() - 1
    options: dict[str, Any] = {"shape": tuple(shape), "dtype": dtype, "chunks": tuple(chunks)}
    convention = like and _image_convention(like)
    if convention == "ome-0.4":
        options.update(zarr_format=2, chunk_key_encoding={"name": "v2", "separator": "/"})
    elif like and any(axis.name for axis in like.axes):
        options["dimension_names"] = [axis.name or None for axis in like.axes]
    name = _place_of(like)
    need("zarr", "zarr").create_array(path, name=name or None, **options)
    return _Draft(partial(_open, path, name, "r+"))


def complete(path: Path, data: Data) -> None:
    convention = _image_convention(data)
    _open(path, _place_of(data), "r+").attrs.update(attributes.describing(data))
    if not convention:
        return _complete_dataset(path, data) if _place_of(data) else None
    axes = [
        {"name": axis.name, "type": axis.kind}
        | ({"unit": _OME_UNITS.get(axis.unit, axis.unit)} if axis.unit else {})
        for axis in data.axes
    ]
    steps = [
        {"type": "scale", "scale": [axis.spacing or 1.0 for axis in data.axes]},
        {"type": "translation", "translation": [axis.origin for axis in data.axes]},
    ]
    moved = any(axis.origin for axis in data.axes)
    image = {"axes": axes, "datasets": [{"path": "0", "coordinateTransformations": steps[: 1 + moved]}]}
    need("zarr", "zarr").open_group(path, mode="r+").attrs.update(
        {"multiscales": [{"version": "0.4", **image}]}
        if convention == "ome-0.4"
        else {"ome": {"version": "0.5", "multiscales": [image]}}
    )

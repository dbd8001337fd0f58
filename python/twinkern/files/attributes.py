"""What the attributes of an HDF5 or Zarr array say: packing, missing values, units and axes."""

import json
import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._stored import Stored
from .data import NOTES, Axis, Data
from .requests import Request, unapplied

CHUNK_BYTES = 1 << 21

_CF = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")
_LIMITS = ("valid_range", "valid_min", "valid_max")
# Packing attributes of other conventions, with their neutral values. Their formulas vary, so any other
# value is refused.
_UNAPPLIED = {
    **dict.fromkeys(("slope", "rescaleslope", "sclslope", "gain", "conversion", "scale", "scalefactor"), 1),
    **dict.fromkeys(("intercept", "rescaleintercept", "sclinter", "offset", "addoffset"), 0),
    **dict.fromkeys(("nodata", "nodatavalue", "fillvalue", "missingvalue"), math.nan),
}


def plain(value: Any) -> Any:
    """An attribute as Python's own text or number, if it is only one."""
    value = value.item() if np.size(value) == 1 and hasattr(value, "item") else value
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def cf_axis(name: str, unit: str | None) -> Axis:
    """By the CF conventions, a unit such as "days since 2000-01-01" marks time, whatever the name."""
    axis = Axis.named(name, unit=unit)
    return replace(axis, kind="time") if " since " in str(unit) else axis


def decode(values: NDArray[Any], attributes: Mapping[str, Any]) -> NDArray[Any]:
    """By the CF conventions, with NaN for missing values."""
    import xarray

    flat = np.ravel(values)
    packed = xarray.Dataset(
        {"a": ("i", flat, {name: attributes[name] for name in _CF if name in attributes})}
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", xarray.SerializationWarning)
        decoded = xarray.decode_cf(packed, decode_times=False)["a"].to_numpy()
    if any(name in attributes for name in _LIMITS):
        # xarray does not apply the valid range. It refers to the stored values, except that float limits on
        # integer data refer to the decoded ones.
        ends = attributes.get("valid_range", [attributes.get(name) for name in _LIMITS[1:]])
        decoded = decoded.astype(np.result_type(decoded, np.float32))
        stored = (
            flat.astype(flat.dtype.str.replace("i", "u")) if attributes.get("_Unsigned") == "true" else flat
        )
        for end, beyond in zip(ends, (np.less, np.greater), strict=True):
            if end is not None:
                is_unpacked = np.asarray(end).dtype.kind == "f" and flat.dtype.kind != "f"
                limit = end if is_unpacked or stored is flat else np.asarray(end).astype(stored.dtype)
                decoded[beyond(decoded if is_unpacked else stored, limit)] = np.nan
    return decoded.reshape(np.shape(values))


def coordinates(scale: Any) -> NDArray[Any]:
    """The numbers of an axis's HDF5 or Zarr array, unpacked."""
    packing = {
        name: plain(scale.attrs[name]) for name in ("scale_factor", "add_offset") if name in scale.attrs
    }
    return decode(scale[:], packing) if packing else np.asarray(scale[:])


@dataclass(frozen=True)
class _Decoded:
    """Stands for an array in a file, and decodes each piece that is read."""

    opener: Callable[[], Any]
    attributes: dict[str, Any]

    @cached_property
    def _source(self) -> Any:
        return self.opener()

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return decode(np.zeros(1, self._source.dtype), self.attributes).dtype

    @property
    def shape(self) -> Any:
        return self._source.shape

    @property
    def chunks(self) -> Any:
        return self._source.chunks

    def __getitem__(self, region: Any) -> NDArray[Any]:
        return decode(self._source[region], self.attributes)


def _packing(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes that decoding needs, with their types, which set that of the result."""
    for name, value in attributes.items():
        neutral = _UNAPPLIED.get(name.lower().replace("_", "")) if name not in _CF else None
        is_number = neutral is not None and np.asarray(value).dtype.kind in "iuf"
        if is_number and not np.allclose(value, float(neutral or 0), 0, 0, equal_nan=True):
            raise unapplied(f"the attribute {name} = {plain(value)}")
        if name in _CF + _LIMITS and name != "_Unsigned" and np.asarray(value).dtype.kind not in "biufc":
            raise unapplied(f"the attribute {name} = {plain(value)!r}")
    if plain(attributes.get("IMAGE_WHITE_IS_ZERO", 0)):
        raise unapplied("the attribute IMAGE_WHITE_IS_ZERO")
    return {
        name: plain(value) if name == "_Unsigned" else np.ravel(value)[0] if np.size(value) == 1 else value
        for name, value in attributes.items()
        if name in _CF + _LIMITS and (name == "_Unsigned" or not np.isnan(value).all())
    }


def unpacking_bytes(stored: Stored) -> int:
    """The memory for reading any part of a chunk: all of it, both compressed and decompressed."""
    return 2 * math.prod(stored.chunks or [1]) * stored.dtype.itemsize


def load(stored: Stored, attributes: Mapping[str, Any], axes: tuple[Axis, ...], request: Request) -> Data:
    """A large array stays in its file."""
    packing = {} if request.as_stored else _packing(attributes)
    if packing:
        stored = replace(stored, opener=partial(_Decoded, stored.opener, packing))
    needed = stored.size * stored.dtype.itemsize
    stays = stored.ndim and needed > request.stored_above
    if not stays:
        request.check_fits(needed)
    # A chunk may take half of the limit. The other half is for the pieces being computed.
    unpacking = unpacking_bytes(stored)
    if request.most_bytes and unpacking > max(request.most_bytes / 2, 4 * CHUNK_BYTES):
        raise MemoryError(
            f"each of its chunks is unpacked whole; raise --max-memory to {math.ceil(unpacking / 5e5):,} MB, "
            "or store it in smaller chunks"
        )
    if not axes and np.shape(sizes := attributes.get("element_size_um", ())) == (3,) and stored.ndim == 3:
        axes = tuple(Axis(name, "space", float(size), "µm") for name, size in zip("zyx", sizes, strict=True))
    rate, unit = plain(attributes.get("sample_rate")), plain(attributes.get("units"))
    data = Data(
        stored if stays else stored[()],
        axes,
        unit=unit if isinstance(unit, str) and not request.as_stored else None,
        sample_rate=float(rate) if isinstance(rate, int | float) else None,
        remarks=(f"decoded by {' and '.join(packing)}",) if packing else (),
    )
    return data.with_notes(plain(attributes.get(NOTES)))


def describing(data: Data) -> dict[str, Any]:
    """The attributes for a result."""
    notes = data.notes(without=("unit", "sample_rate"))
    known = {"units": data.unit, "sample_rate": data.sample_rate, NOTES: json.dumps(notes) if notes else None}
    return {name: value for name, value in known.items() if value is not None}

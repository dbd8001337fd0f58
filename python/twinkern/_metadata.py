"""Refuses the masks and units that numpy.asarray and float() would drop, without importing their library."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

_MOST_AXES = 64  # NumPy's limit. It also ends the search of a list that holds itself.
_PLAIN = (bool, int, float, complex, str, bytes, range, memoryview, type(None), np.generic)


class UnsuitableError(TypeError):
    """Completes a sentence that starts with the argument's name."""


def _own_attribute(value: Any, name: str) -> Any:
    """Bypasses __getattr__, through which a table would offer a column of that name."""
    own = hasattr(type(value), name) or name in getattr(value, "__dict__", ())
    return getattr(value, name, None) if own else None


def _is_plain(kind: type) -> bool:
    return kind is np.ndarray or issubclass(kind, _PLAIN) or kind.__module__ == "torch"


def require_plain(value: Any, depth: int = 0) -> None:
    """Raises if a number, an array or anything in a nested list has a unit or a masked value."""
    if _is_plain(type(value)) or depth > _MOST_AXES:
        return
    if isinstance(value, Sequence):
        if not all(map(_is_plain, set(map(type, value)))):
            for item in value:
                require_plain(item, depth + 1)
        return
    for name, remedy in (("unit", ".to_value(unit)"), ("units", ".to(unit).magnitude or .to_value(unit)")):
        unit = _own_attribute(value, name)
        if unit is not None and str(unit) not in ("", "dimensionless"):
            raise UnsuitableError(
                f"has the unit {unit}, which would be dropped; pass plain numbers in one system of units, "
                f"as {remedy} gives"
            )
    mask = _own_attribute(value, "mask")
    if isinstance(mask, bool | np.bool_ | np.ndarray) and np.asarray(mask).dtype == bool and np.any(mask):
        raise UnsuitableError(
            "has masked values, which would be counted; fill them with NaN, as .filled(np.nan) does"
        )
    # Containers whose array may have either. That of a Dask array is an empty sample of its chunks.
    library = type(value).__module__.partition(".")[0]
    if inner := {"dask": "_meta", "pint": "magnitude", "xarray": "data"}.get(library):
        require_plain(_own_attribute(value, inner), depth + 1)


def plain_array(value: Any) -> np.ndarray[Any, Any]:
    """numpy.asarray, for what loses nothing by it."""
    require_plain(value)
    if type(value).__module__.startswith("dask.array"):
        value = value.map_blocks(plain_array, meta=np.empty((0,) * value.ndim, value.dtype))
    array = np.asanyarray(value)
    require_plain(array)
    return np.asarray(array)

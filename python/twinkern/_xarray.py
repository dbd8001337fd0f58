"""The operations on DataArrays: axes are matched by the names of dimensions, and results get labels."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import xarray as xr

from . import _operations
from ._arrays import Array, rank_of
from ._operations import Arrays, Axes, Operation, Options, Reduced, Signature, as_tuple, one_or_all

# In these, a DataArray with no dimensions is one number for all points.
_NOT_BROADCAST = ("permittivity", "softening", "low_", "high_")


def _labelled(arrays: Arrays) -> dict[str, xr.DataArray]:
    return {argument: array for argument, array in arrays.items() if isinstance(array, xr.DataArray)}


def _require_aligned(name: str, labelled: Mapping[str, xr.DataArray]) -> None:
    try:
        xr.align(*labelled.values(), join="exact", copy=False)
    except ValueError as error:
        raise ValueError(
            f"{name}: the coordinates or sizes of {' and '.join(labelled)} differ; "
            f"match them with xarray.align ({error})"
        ) from None


class Labels:
    """Names the axes of a signature after dimensions. The first array to have an axis names it."""

    def __init__(self, name: str, arrays: Arrays, signature: Signature) -> None:
        labelled = _labelled(arrays)
        self.sources = {argument: labelled[argument] for argument in labelled if argument in signature.arrays}
        _require_aligned(name, self.sources)
        self.sizes = {dim: size for array in self.sources.values() for dim, size in array.sizes.items()}
        self.dims: dict[Hashable, Hashable] = {}
        self.arrays = arrays | {argument: array.data for argument, array in labelled.items()}
        """Without labels, and with their axes in the signature's order."""
        for argument, axes in signature.arrays.items():
            array = labelled.get(argument)
            if array is not None and (array.ndim or not argument.startswith(_NOT_BROADCAST)):
                self.arrays[argument] = self._matched(name, argument, array, axes)

    def _matched(self, name: str, argument: str, array: xr.DataArray, axes: Axes) -> Array:
        known = [self.dims[axis] for axis in axes if axis in self.dims]
        unknown = [axis for axis in axes if axis not in self.dims]
        new = [dim for dim in array.dims if dim not in known]
        if not known and len(new) != len(unknown):
            return array.data  # The call says what is wrong with its rank.
        if len(new) != len(unknown):
            raise ValueError(
                f"{name}: {argument} has the dimensions {array.dims}, but those of the other arrays call for "
                f"{(*known, *['...'] * bool(unknown))}; rename them"
            )
        self.dims.update(zip(unknown, new, strict=True))
        wanted = [self.dims[axis] for axis in axes]
        if set(wanted) == set(array.dims):
            return array.variable.transpose(*wanted).data
        return array.variable.set_dims({dim: self.sizes[dim] for dim in wanted}).data

    def dims_of(self, axes: Axes) -> list[Hashable]:
        named = [axis.axis if isinstance(axis, Reduced) else axis for axis in axes]
        return [
            self.dims.get(axis, axis if isinstance(axis, str) else f"dim_{place}")
            for place, axis in enumerate(named)
        ]

    def label(self, array: Array, axes: Axes) -> Array:
        dims = self.dims_of(axes)
        result = xr.DataArray(array, dims=dims)
        # Not `dims`: a new axis, such as "component", may have the name of an input's dimension.
        kept = {self.dims[axis] for axis in axes if axis in self.dims}
        offered = [
            source.drop_vars(
                [name for name, coord in source.coords.items() if not kept.issuperset(coord.dims)]
            )
            for source in self.sources.values()
        ]
        for source in reversed(offered):
            result = result.assign_coords(source.coords)
        return result.drop_vars([name for source in offered for name in _conflicting(source, result)])


def _conflicting(first: xr.DataArray, second: xr.DataArray) -> list[Hashable]:
    """The coordinates that differ, which xarray's arithmetic would drop. Lazy ones are not compared."""
    pairs = {name: (coord, second.coords[name]) for name, coord in first.coords.items()}
    return [
        name
        for name, (ours, theirs) in pairs.items()
        if name not in second.xindexes
        and not (ours.chunks or theirs.chunks or ours.variable.broadcast_equals(theirs.variable))
    ]


def _position(name: str, x: Array, axis: Any) -> Any:
    if isinstance(axis, (tuple, list)):
        return tuple(_position(name, x, each) for each in axis)
    if not isinstance(x, xr.DataArray) or not isinstance(axis, Hashable):
        return axis
    if hasattr(axis, "__index__") or axis is None:
        return axis
    if axis not in x.dims:
        raise ValueError(f"{name}: axis is {axis!r} but x has the dimensions {x.dims}; use one of those")
    return x.dims.index(axis)


def _gemv_arrays(arrays: Arrays) -> Arrays:
    """The matrix is a's last two dimensions, and x has the one that is summed. All the others are a batch."""
    labelled = _labelled(arrays)
    _require_aligned("gemv", labelled)
    a, x = labelled.get("a"), labelled.get("x")
    if a is not None and x is not None and a.ndim >= 2:
        shared = [dim for dim in a.dims[-2:] if dim in x.dims]
        if len(shared) != 1:
            raise ValueError(
                f"gemv: x has the dimensions {x.dims}, and exactly one of them must be among a's last two, "
                f"{a.dims[-2:]}; rename it, or transpose a"
            )
        labelled["a"] = a.transpose(..., *shared)
    own = (
        set(a.dims[-2:]) if a is not None else {dim for array in labelled.values() for dim in array.dims[-1:]}
    )
    batch = {dim: size for array in labelled.values() for dim, size in array.sizes.items() if dim not in own}
    return arrays | {
        argument: _expanded(array, batch).transpose(*batch, ...) for argument, array in labelled.items()
    }


def _dot_arrays(arrays: Arrays, axis: Any) -> tuple[Arrays, Any]:
    """Two DataArrays get the same dimensions. Also gives the position of the one that is summed."""
    x, y = arrays["x"], arrays["y"]
    if not (isinstance(x, xr.DataArray) and isinstance(y, xr.DataArray)):
        position = _position("dot", x, axis)
        # Counted from the last, as arrays without labels broadcast.
        return arrays, position - rank_of(x) if isinstance(x, xr.DataArray) and axis in x.dims else position
    _require_aligned("dot", _labelled(arrays))
    position = _position("dot", x, axis)
    if not hasattr(position, "__index__") or not -x.ndim <= position < x.ndim:
        return arrays, position  # The call says what is wrong with it.
    if (summed := x.dims[position]) not in y.dims:
        raise ValueError(
            f"dot: y has the dimensions {y.dims}, and lacks {summed!r}, which is summed; rename one"
        )
    sizes = {**x.sizes, **y.sizes}
    order = [*(dim for dim in sizes if dim != summed), summed]
    return {"x": _expanded(x, sizes).transpose(*order), "y": _expanded(y, sizes).transpose(*order)}, -1


def _expanded(array: xr.DataArray, sizes: Mapping[Hashable, int]) -> xr.DataArray:
    """Broadcast along the dimensions that it lacks, after dropping scalar coordinates of those names."""
    missing = {dim: size for dim, size in sizes.items() if dim not in array.dims}
    return array.drop_vars(list(missing), errors="ignore").expand_dims(missing)


def _footprint(name: str, window: xr.DataArray, dims: list[Hashable]) -> Array:
    if not set(window.dims) <= set(dims):
        raise ValueError(
            f"{name}: window has the dimensions {window.dims}, but the image has {tuple(dims)}; rename them"
        )
    return window.variable.set_dims(dims).data


def apply(operation: Operation, arrays: Arrays, options: Options, out: Array | None) -> Any:
    name, first = operation.name, arrays[operation.arrays[0]]
    if operation.family == "rows":
        options = options | {"axis": _position(name, first, options["axis"])}
    if operation.family == "gemv":
        arrays = _gemv_arrays(arrays)
    if operation.family == "dot":
        arrays, axis = _dot_arrays(arrays, options["axis"])
        options = options | {"axis": axis}
    ranks = {argument: rank_of(array) for argument, array in arrays.items() if array is not None}
    signature = operation.signature(ranks, options)
    # With keepdims, out differs from x in size along dimensions of the same name.
    if isinstance(out, xr.DataArray) and not options.get("keepdims"):
        signature = Signature({**signature.arrays, "out": signature.results[0]}, signature.results)
    labels = Labels(name, arrays | {"out": out}, signature)
    bare = labels.arrays
    bare_out = bare.pop("out")
    if isinstance(out, xr.DataArray) and isinstance(first, xr.DataArray) and options.get("keepdims"):
        bare_out = out.variable.transpose(*first.dims).data
    if isinstance(first, xr.DataArray) and isinstance(window := arrays.get("window"), xr.DataArray):
        bare["window"] = _footprint(name, window, list(first.dims))

    results = list(as_tuple(_operations.apply(operation, bare, options, bare_out)))
    for place, axes in enumerate(signature.results):
        if place == 0 and out is not None:
            results[place] = out
        elif isinstance(first, xr.DataArray):
            result = results[place] = labels.label(results[place], axes)
            result.name = first.name
            # Attributes such as units describe the quantity, which only these keep.
            if operation.family == "rows" and name != "var":
                result.attrs = dict(first.attrs)
            if name == "field":
                result.coords[result.dims[-1]] = list(first.dims[-result.shape[-1] :])
    return one_or_all(results)

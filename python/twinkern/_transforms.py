"""What PyTorch's operators and JAX's share: plain options, results' shapes without running, and batching."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from types import NoneType, UnionType
from typing import Any, Protocol, get_args

from . import _arguments, _core
from ._arrays import Array, Shape, element_type
from ._metadata import UnsuitableError
from ._operations import OPERATIONS, Arrays, Operation, Options, as_tuple


class Framework(Protocol):
    np: Any
    """torch or jax.numpy, for the functions that both have."""

    def apply(self, operation: Operation, arrays: Arrays, options: Options) -> tuple[Array, ...]:
        """All its results as arrays, which can be differentiated again."""

    def map(self, function: Callable[[Arrays], tuple[Array, ...]], arrays: Arrays) -> tuple[Array, ...]:
        """The stacked results for each item along the arrays' first axis."""

    def cast(self, array: Array, dtype: Any) -> Array: ...

    def is_complex(self, dtype: Any) -> bool: ...

    def beside(self, array: Array, other: Array) -> Array:
        """On the other's device."""


def _text(name: str, argument: str, value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{name}: {argument} is {value!r}; it must be a string")
    return value


def _flag(name: str, argument: str, value: Any) -> bool:
    return bool(value)


_CONVERTERS: dict[type, Callable[[str, str, Any], Any]] = {
    bool: _flag,
    int: _arguments.integer,
    float: _arguments.real,
    complex: _arguments.complex_number,
    str: _text,
}


def _parse(kind: Any) -> tuple[type, bool, bool]:
    """The type of one value, whether there is a list of them, and whether there may be None."""
    optional = isinstance(kind, UnionType)
    if optional:
        (kind,) = set(get_args(kind)) - {NoneType}
    items = get_args(kind)
    return items[0] if items else kind, bool(items), optional


OPTION_TYPES = {
    name: {
        option: _parse(kind)
        for option, kind in (operation.options | {"device": str | None, "threads": int | None}).items()
    }
    for name, operation in OPERATIONS.items()
}


def plain_options(operation: Operation, options: Options) -> Options:
    """As Python's own numbers and strings and tuples of them, in the operation's order."""
    name, converted = operation.name, {}
    for option in options:
        if option not in OPTION_TYPES[name]:
            raise TypeError(f"{name}: {option} cannot be traced; leave it out, or make the call outside")
    for option, (kind, listed, optional) in OPTION_TYPES[name].items():
        value, convert = options[option], _CONVERTERS[kind]
        if value is not None or not optional:
            value = (
                tuple(convert(name, option, each) for each in value)
                if listed
                else convert(name, option, value)
            )
        converted[option] = value
    return converted


def spec_of(
    name: str, argument: str, shape: Sequence[int], dtype: Any, strides: Sequence[int] = ()
) -> _core.ArraySpec:
    try:
        return _core.ArraySpec(shape, element_type(dtype), strides)
    except UnsuitableError as error:
        raise TypeError(f"{name}: {argument} {error}") from None


def infer(
    operation: Operation, specs: Mapping[str, _core.ArraySpec], options: Options
) -> list[_core.ArraySpec]:
    """The specs of the array results. Raises the errors that the call would, except those about values."""
    if not operation.array_results:
        return []
    arrays = {argument: specs.get(argument) for argument in operation.arrays}
    return list(as_tuple(operation.run(**arrays | options, out=None))[: operation.array_results])


def symbolic_shapes(
    operation: Operation, shapes: Mapping[str, Shape], options: Options, inferred: Sequence[_core.ArraySpec]
) -> list[Shape]:
    """The results' shapes in terms of the arrays' extents, which may be symbols."""
    signature = operation.signature({argument: len(shape) for argument, shape in shapes.items()}, options)
    extents: dict[Any, int] = {}
    for argument, axes in signature.arrays.items():
        for axis, extent in zip(axes, shapes.get(argument, ()), strict=False):
            # An extent of 1 may be broadcast.
            if axis not in extents or (isinstance(extents[axis], int) and extents[axis] == 1):
                extents[axis] = extent
    return [
        tuple(extents.get(axis, known) for axis, known in zip(axes, spec.shape, strict=True))
        for axes, spec in zip(signature.results, inferred, strict=True)
    ]


def _in_one_batch(
    framework: Framework,
    operation: Operation,
    arrays: Arrays,
    options: Options,
    mapped: set[str],
    ranks: Mapping[str, int],
) -> tuple[Array, ...]:
    """For calls that broadcast. The mapped axis comes before the longest batch, which `ranks` tell."""
    aligned = {
        argument: array[(slice(None), *[None] * (max(ranks.values()) - ranks[argument]))]
        for argument, array in arrays.items()
        if argument in mapped and array is not None
    }
    return framework.apply(operation, arrays | aligned, options)


def batched(
    framework: Framework, operation: Operation, arrays: Arrays, options: Options, mapped: set[str]
) -> tuple[Array, ...]:
    """The results for each item along the first axis of the arrays in `mapped`, on their own first axis."""
    given = {argument: array for argument, array in arrays.items() if array is not None}
    ranks = {argument: array.ndim - (argument in mapped) for argument, array in given.items()}
    # Where an item has too few axes, the call must fail rather than take the batch's for one of them.
    if operation.family == "rows" and mapped == {"x"}:
        rank, axis = ranks["x"], options["axis"]
        axes = range(rank) if axis is None else [axis] if isinstance(axis, int) else axis
        if all(-rank <= each < rank for each in axes):
            shifted = [each % rank + 1 for each in axes]
            axis = shifted[0] if isinstance(axis, int) else shifted
            return framework.apply(operation, arrays, options | {"axis": axis})
    if operation.family == "directions" and ranks["vectors"] > 0:
        return framework.apply(operation, arrays, options)
    if operation.family == "dot" and all(-rank <= options["axis"] < rank for rank in ranks.values()):
        places = {argument: options["axis"] % rank - rank for argument, rank in ranks.items()}
        given = {
            argument: framework.np.moveaxis(array, places[argument], -1) for argument, array in given.items()
        }
        return _in_one_batch(framework, operation, given, options | {"axis": -1}, mapped, ranks)
    if operation.family in ("gemv", "sparse", "operator") and mapped <= {"a", "x", "y"}:
        ranks = {argument: rank - (argument == "a") for argument, rank in ranks.items()}
        if min(ranks.values()) >= 1:
            return _in_one_batch(framework, operation, arrays, options, mapped, ranks)
    return framework.map(
        lambda item: framework.apply(operation, arrays | item, options),
        {argument: given[argument] for argument in given if argument in mapped},
    )

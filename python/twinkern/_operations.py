"""The calls as functions of arrays, and how each kind of array is dispatched to them.

Most arrays go directly to the extension. The others go through `apply`: xarray's lose their labels and get
them back, Dask's make a call for each chunk, and those that PyTorch or JAX follows make one of its operators.
All of those end in `Operation.run` on direct arrays.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from . import _call, _core  # noqa: F401  (No call works before _call is imported.)
from ._arguments import readable
from ._arrays import Array, Dask, Jax, Torch, Xarray, is_tensor, library_of

Arrays: TypeAlias = dict[str, Array | None]
Options: TypeAlias = dict[str, Any]
Axes: TypeAlias = tuple[Hashable, ...]


class Reduced(NamedTuple):
    """The label of an axis of length 1 that stands where `axis` was."""

    axis: Hashable


class Signature(NamedTuple):
    """A label for each axis of the arrays and the results, as in einsum: axes with one label are one."""

    arrays: Mapping[str, Axes]
    results: Sequence[Axes]


@dataclass(frozen=True, eq=False)
class Operation:
    name: str
    family: Literal[
        "rows", "gemv", "sparse", "operator", "dot", "entropy", "directions", "poisson", "gravity"
    ]
    run: Callable[..., Any]
    """Takes the arrays, the options, `device`, `threads` and `out` by keyword. Gives a result or a tuple."""
    signature: Callable[[Mapping[str, int], Options], Signature]
    """From the ranks of the arrays that are given."""
    options: dict[str, Any]
    """The type of each."""
    required: tuple[str, ...]
    """The arrays that must be given. The results are of the first one's kind."""
    optional: tuple[str, ...] = ()
    array_results: int = 1
    scalar_results: tuple[type, ...] = ()
    """The types of the Python numbers that follow the arrays."""

    @property
    def arrays(self) -> tuple[str, ...]:
        return self.required + self.optional


OPERATIONS: dict[str, Operation] = {}


def register(operation: Operation) -> Operation:
    OPERATIONS[operation.name] = operation
    return operation


def reduced_axes(axis: Sequence[int] | None, rank: int) -> list[int]:
    """In rising order and counted from 0. Those that the call would refuse are left out."""
    return [each for each in range(rank) if axis is None or each in axis or each - rank in axis]


def as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def one_or_all(results: Any) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


def is_compiling() -> bool:
    """Whether torch.compile is reading this code rather than Python running it."""
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_dynamo_compiling()


def is_direct(*arrays: Array | None) -> bool:
    """Whether the extension can take all of them. Every small call pays for this."""
    for array in arrays:
        if array is not None and type(array) is not np.ndarray:
            return not is_compiling() and _core.are_direct(arrays)
    return True


def apply(operation: Operation, arrays: Arrays, options: Options, out: Array | None = None) -> Any:
    given = [array for array in (*arrays.values(), out) if array is not None]
    if is_compiling() and any(is_tensor(array) for array in given):
        indirect: set[type] = {Torch}
    else:
        indirect = {type(library_of(array)) for array in given if not is_direct(array)}

    if Xarray in indirect:
        from . import _xarray

        return _xarray.apply(operation, arrays, options, out)
    if Torch in indirect:
        from . import _torch

        return _torch.apply(operation, arrays, options, out)
    if Jax in indirect:
        from . import _jax

        return _jax.apply(operation, arrays, options, out)
    if Dask in indirect:
        from . import _dask

        return _dask.apply(operation, arrays, options, out)
    return operation.run(**arrays, **options, out=out)


def unfollowed(
    name: str, arrays: Arrays, signature: Signature
) -> tuple[Arrays, Callable[[Array, Axes], Array]]:
    """Prepares the arrays of a call that PyTorch and JAX cannot trace, and refuses those that they do trace.

    Gives them without labels and in the signature's order, and a function that labels a result.
    """

    def label(array: Array, axes: Axes) -> Array:
        return array

    labelling: Callable[[Array, Axes], Array] = label
    if any(isinstance(library_of(array), Xarray) for array in arrays.values()):
        from . import _xarray

        labels = _xarray.Labels(name, arrays, signature)
        arrays, labelling = labels.arrays, labels.label
    for argument, array in arrays.items():
        if not is_direct(array):
            readable(name, argument, array)
    return arrays, labelling

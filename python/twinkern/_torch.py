"""Registers each operation as torch.ops.twinkern.NAME, with its shapes, its derivative and its batching."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from ._arguments import plain
from ._arrays import NUMPY, Array, library_of
from ._derivatives import Backward, kept_for_backward, require_derivative
from ._operations import OPERATIONS, Arrays, Operation, Options, as_tuple, is_compiling, one_or_all
from ._poisson import PoissonResult, flatten_result, unflatten_result
from ._sparse import OPERATOR_KEYS
from ._transforms import OPTION_TYPES, batched, infer, plain_options, spec_of, symbolic_shapes

_SCHEMA_TYPES = {bool: "bool", int: "int", float: "float", complex: "Scalar", str: "str"}
_SCALAR_TYPES = {bool: torch.bool, int: torch.int64, float: torch.float64}
# These families read values back from the GPU, which a CUDA graph cannot capture.
_NOT_CAPTURED = ("sparse", "entropy", "poisson", "gravity")
_SAME_AS_NUMPY = (
    "complex128",
    "conj",
    "flip",
    "float64",
    "int64",
    "isnan",
    "ones_like",
    "roll",
    "searchsorted",
    "stack",
    "where",
)


class _Torch:
    # vmap has no rules for some of the functions that PyTorch offers under NumPy's names.
    np = SimpleNamespace(
        **{name: getattr(torch, name) for name in _SAME_AS_NUMPY},
        broadcast_to=torch.Tensor.expand,
        concatenate=torch.cat,
        moveaxis=torch.movedim,
        swapaxes=torch.transpose,
    )

    def apply(self, operation: Operation, arrays: Arrays, options: Options) -> tuple[Array, ...]:
        tensors = [_as_tensor(operation.name, argument, arrays[argument]) for argument in operation.arrays]
        given: list[Array] = [each for each in arrays.values() if isinstance(each, torch.Tensor)]
        if given and not isinstance(arrays[operation.arrays[0]], torch.Tensor):
            tensors[0] = tensors[0].to(given[0].device)
        return call(operation.name, *tensors, *plain_options(operation, options).values())

    def map(self, function: Callable[[Arrays], tuple[Array, ...]], arrays: Arrays) -> tuple[Array, ...]:
        items = zip(*(array.unbind() for array in arrays.values() if array is not None), strict=True)
        results = [function(dict(zip(arrays, item, strict=True))) for item in items]
        return tuple(torch.stack(parts) for parts in zip(*results, strict=True))

    def cast(self, array: Array, dtype: Any) -> Array:
        return array.to(dtype)

    def is_complex(self, dtype: Any) -> bool:
        return bool(dtype.is_complex)

    def beside(self, array: Array, other: Array) -> Array:
        return array.to(other.device)


_TORCH = _Torch()


def _as_tensor(name: str, argument: str, array: Array | None) -> Array:
    if array is None or isinstance(array, torch.Tensor):
        return array
    if type(array) in (float, int):
        return torch.scalar_tensor(array, dtype=torch.float64, device="cpu")
    plain(name, argument, array)
    if is_compiling():
        return torch.as_tensor(np.asarray(array))
    # A copy, since a tensor is writable and has no negative strides.
    return torch.from_numpy(np.array(NUMPY.readable(array)))


def apply(operation: Operation, arrays: Arrays, options: Options, out: Array | None) -> Any:
    name = operation.name
    if is_compiling():
        from . import _torch_compile  # noqa: F401
    if out is not None:
        if not isinstance(out, torch.Tensor):
            raise TypeError(f"{name}: out must be a tensor where PyTorch follows the call; or leave it out")
        given = [each for each in (*arrays.values(), out) if isinstance(each, torch.Tensor)]
        if torch.is_grad_enabled() and any(each.requires_grad for each in given):
            raise TypeError(f"{name}: out cannot carry a gradient; leave it out, or use torch.no_grad()")
    results = list(_TORCH.apply(operation, arrays, options))
    if out is not None:
        if out.dtype != results[0].dtype:
            raise TypeError(f"{name}: out is {out.dtype} but the result is {results[0].dtype}")
        if out.shape != results[0].shape:
            raise ValueError(f"{name}: out is {tuple(out.shape)} but the result is {tuple(results[0].shape)}")
        results[0] = out.copy_(results[0])
    for place in range(operation.array_results, len(results)):
        if not is_compiling() and library_of(results[place]).is_direct(results[place]):
            results[place] = results[place].item()
    return one_or_all(results)


def _split(operation: Operation, inputs: Sequence[Any]) -> tuple[Arrays, Options]:
    count = len(operation.arrays)
    return (
        dict(zip(operation.arrays, inputs[:count], strict=True)),
        dict(zip(OPTION_TYPES[operation.name], inputs[count:], strict=True)),
    )


def call(name: str, *inputs: Any) -> tuple[Array, ...]:
    """The operator, in a way that also suits torch.func and forward mode."""
    operation = OPERATIONS[name]
    arrays, options = _split(operation, inputs)
    if torch.is_grad_enabled():
        wanted = [argument for argument, array in arrays.items() if array is not None and array.requires_grad]
        require_derivative(operation, options, wanted)
    # torch.func.grad refuses a custom operator's derivative, and forward mode would silently give zero.
    if torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0:
        return as_tuple(_Transformed.apply(name, *inputs))
    return as_tuple(getattr(torch.ops.twinkern, name).default(*inputs))


def _run(operation: Operation, *inputs: Any) -> Any:
    arrays, options = _split(operation, inputs)
    results = as_tuple(operation.run(**arrays, **options, out=None))
    numbers = zip(results[operation.array_results :], operation.scalar_results, strict=True)
    scalars = [torch.tensor(value, dtype=_SCALAR_TYPES[kind], device="cpu") for value, kind in numbers]
    return one_or_all([*results[: operation.array_results], *scalars])


def _examples(sizes: Sequence[Any]) -> list[int]:
    """The values that symbols had when they were traced, without tying the graph to them."""
    known = [size if isinstance(size, int) else size.node.hint for size in sizes]
    return [2 if size is None else int(size) for size in known]


def _fake(operation: Operation, *inputs: Any) -> Any:
    arrays, options = _split(operation, inputs)
    given = {argument: array for argument, array in arrays.items() if array is not None}
    specs = {
        argument: spec_of(
            operation.name, argument, _examples(array.shape), array.dtype, _examples(array.stride())
        )
        for argument, array in given.items()
    }
    inferred = infer(operation, specs, options)
    shapes = symbolic_shapes(
        operation, {argument: array.shape for argument, array in given.items()}, options, inferred
    )
    results = [
        torch.empty_permuted(
            shape,
            sorted(range(spec.ndim), key=spec.strides.__getitem__, reverse=True),
            dtype=getattr(torch, spec.dtype.name),
            device=inputs[0].device,
        )
        for shape, spec in zip(shapes, inferred, strict=True)
    ]
    return one_or_all(
        results
        + [torch.empty((), dtype=_SCALAR_TYPES[kind], device="cpu") for kind in operation.scalar_results]
    )


def _setup_context(operation: Operation, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    arrays, ctx.options = _split(operation, inputs)
    results = as_tuple(output)
    kept = kept_for_backward(operation, arrays, ctx.options, results[0])
    given = {argument: array for argument, array in arrays.items() if array is not None}
    ctx.operation, ctx.kept = operation, list(kept)
    ctx.kept_alive = OPERATOR_KEYS.get(ctx.options.get("operator", ""))
    ctx.shapes = {argument: tuple(array.shape) for argument, array in given.items()}
    ctx.dtypes = {argument: array.dtype for argument, array in given.items()}
    ctx.devices = {argument: array.device for argument, array in given.items()}
    ctx.save_for_backward(*kept.values())
    if operation.array_results:
        ctx.mark_non_differentiable(*results[operation.array_results :])


def _backward(ctx: Any, g: Array, needed: Sequence[bool]) -> tuple[Array | None, ...]:
    operation = ctx.operation
    wanted = [argument for argument, need in zip(operation.arrays, needed, strict=False) if need]
    kept = dict(zip(ctx.kept, ctx.saved_tensors, strict=True))
    found = Backward(_TORCH, operation, ctx.options, ctx.shapes, ctx.dtypes, kept, wanted).gradients(g)
    moved = {
        argument: array.to(ctx.devices[argument]) for argument, array in found.items() if array is not None
    }
    return (*map(moved.get, operation.arrays), *[None] * len(ctx.options))


def _vmap(operation: Operation, info: Any, in_dims: Sequence[Any], *inputs: Any) -> tuple[Any, Any]:
    arrays, options = _split(operation, inputs)
    axes = {
        argument: axis for argument, axis in zip(operation.arrays, in_dims, strict=False) if axis is not None
    }
    in_front = {argument: torch.movedim(arrays[argument], axis, 0) for argument, axis in axes.items()}
    results = batched(_TORCH, operation, arrays | in_front, options, set(axes))
    return one_or_all(results), one_or_all([0] * len(results))


class _Transformed(torch.autograd.Function):  # type: ignore[misc]
    """Any of the operators, whose name is the first argument."""

    @staticmethod
    def forward(name: str, *inputs: Any) -> Any:
        return getattr(torch.ops.twinkern, name).default(*inputs)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        _setup_context(OPERATIONS[inputs[0]], ctx, inputs[1:], output)

    @staticmethod
    def backward(ctx: Any, g: Array, *others: Array) -> tuple[Array | None, ...]:
        return None, *_backward(ctx, g, ctx.needs_input_grad[1:])

    @staticmethod
    def jvp(ctx: Any, *tangents: Array) -> Any:
        raise TypeError(
            f"{ctx.operation.name}: an array has a tangent, but there is no forward-mode derivative; "
            "use backward, torch.func.grad, vjp or jacrev"
        )

    @staticmethod
    def vmap(info: Any, in_dims: Sequence[Any], name: str, *inputs: Any) -> tuple[Any, Any]:
        return _vmap(OPERATIONS[name], info, in_dims[1:], *inputs)


def _schema(operation: Operation) -> str:
    parameters = [f"Tensor {argument}" for argument in operation.required]
    parameters += [f"Tensor? {argument}" for argument in operation.optional]
    for option, (kind, listed, optional) in OPTION_TYPES[operation.name].items():
        parameters.append(f"{_SCHEMA_TYPES[kind]}{'[]' * listed}{'?' * optional} {option}")
    count = operation.array_results + len(operation.scalar_results)
    return f"({', '.join(parameters)}) -> ({', '.join(['Tensor'] * count)})"


def _register(operation: Operation) -> None:
    operator = torch.library.custom_op(
        f"twinkern::{operation.name}",
        partial(_run, operation),
        mutates_args=(),
        schema=_schema(operation),
        tags=[torch.Tag.cudagraph_unsafe] if operation.family in _NOT_CAPTURED else [],
    )
    operator.register_fake(partial(_fake, operation))
    operator.register_autograd(
        lambda ctx, g, *others: _backward(ctx, g, ctx.needs_input_grad),
        setup_context=partial(_setup_context, operation),
    )
    operator.register_vmap(partial(_vmap, operation))


for _operation in OPERATIONS.values():
    _register(_operation)
torch.utils._pytree.register_pytree_node(
    PoissonResult, flatten_result, lambda arrays, rest: unflatten_result(rest, arrays)
)

"""The operations on JAX's tracers.

Each is a custom_vjp round a custom_vmap round a buffer callback. That gets XLA's own buffers and stream, so
GPU data stays where it is.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from . import _core
from ._arguments import plain
from ._arrays import NUMPY, Array, Lent
from ._derivatives import Backward, kept_for_backward, require_derivative
from ._operations import OPERATIONS, Arrays, Operation, Options, as_tuple, one_or_all
from ._poisson import PoissonResult, flatten_result, unflatten_result
from ._transforms import batched, infer, plain_options, spec_of


class _Jax:
    np: Any = jnp

    def __init__(self) -> None:
        # Results and rules use 64 bits whatever the program has set, but reports keep to its types.
        self.scalar_types: dict[type, Any] = {
            kind: jax.dtypes.canonicalize_dtype(kind) for kind in (bool, int, float)
        }

    def apply(self, operation: Operation, arrays: Arrays, options: Options) -> tuple[Array, ...]:
        options = plain_options(operation, options)
        with jax.enable_x64(True):
            given = {
                argument: _as_jax(operation.name, argument, array)
                for argument, array in arrays.items()
                if array is not None
            }
            # Under shard_map, the gradient of an array that shards share is summed by this cast's transpose.
            axes = _varying_axes(*given.values())
            given = {argument: _varying(array, axes) for argument, array in given.items()}
            return self._differentiable(OPERATIONS[operation.name], given, options)

    def map(self, function: Callable[[Arrays], tuple[Array, ...]], arrays: Arrays) -> tuple[Array, ...]:
        return tuple(jax.lax.map(function, arrays))

    def cast(self, array: Array, dtype: Any) -> Array:
        return array.astype(dtype)

    def is_complex(self, dtype: Any) -> bool:
        return bool(jnp.issubdtype(dtype, jnp.complexfloating))

    def beside(self, array: Array, other: Array) -> Array:
        return array

    def _differentiable(self, operation: Operation, given: Arrays, options: Options) -> tuple[Array, ...]:
        shapes = {argument: jax.typeof(array).shape for argument, array in given.items()}
        dtypes = {argument: jax.typeof(array).dtype for argument, array in given.items()}
        absent: Arrays = dict.fromkeys(operation.arrays)

        def forward(primals: dict[str, Any]) -> tuple[Any, Any]:
            wanted = {argument: None for argument, primal in primals.items() if primal.perturbed}
            require_derivative(operation, options, wanted)
            arrays = absent | {argument: primal.value for argument, primal in primals.items()}
            results = self.apply(operation, arrays, options)
            return results, (kept_for_backward(operation, arrays, options, results[0]), wanted)

        def backward(residuals: tuple[Arrays, Arrays], cotangents: tuple[Array, ...]) -> tuple[Arrays]:
            kept, wanted = residuals
            if isinstance(cotangents[0], jax.custom_derivatives.SymbolicZero):
                return (dict.fromkeys(given),)
            # JAX's cotangents are the complex conjugates of the rules' gradients.
            with jax.enable_x64(True):
                kept = jax.tree.map(jnp.asarray, kept)
                found = Backward(self, operation, options, shapes, dtypes, kept, wanted).gradients(
                    jnp.conj(cotangents[0])
                )
                return (dict.fromkeys(given) | jax.tree.map(jnp.conj, found),)

        function = jax.custom_vjp(partial(self._batchable, operation, options))
        function.defvjp(forward, backward, symbolic_zeros=True)
        return tuple(function(given))

    def _batchable(self, operation: Operation, options: Options, given: Arrays) -> tuple[Array, ...]:
        absent: Arrays = dict.fromkeys(operation.arrays)
        scalar_types = [self.scalar_types[kind] for kind in operation.scalar_results]
        if not any(isinstance(array, jax.core.Tracer) for array in given.values()):
            results = as_tuple(operation.run(**absent | given, **options, out=None))
            scalars = map(jnp.asarray, results[operation.array_results :], scalar_types)
            return (*results[: operation.array_results], *scalars)

        def staged(arrays: dict[str, Array]) -> tuple[Array, ...]:
            specs = {
                name: spec_of(operation.name, name, array.shape, array.dtype)
                for name, array in arrays.items()
            }
            outputs = [
                jax.ShapeDtypeStruct(spec.shape, jnp.dtype(spec.dtype.name))
                for spec in infer(operation, specs, options)
            ]
            outputs += [jax.ShapeDtypeStruct((), dtype) for dtype in scalar_types]
            return tuple(buffer_callback(partial(_on_buffers, operation, options), outputs)(arrays))

        def rule(size: int, in_batched: list[dict[str, bool]], arrays: Arrays) -> tuple[Any, Any]:
            mapped = {argument for argument, is_mapped in in_batched[0].items() if is_mapped}
            with jax.enable_x64(True):
                results = batched(self, operation, absent | arrays, options, mapped)
            return results, (True,) * len(results)

        function = jax.custom_batching.custom_vmap(staged)
        function.def_vmap(rule)
        return tuple(_varying(result, _varying_axes(*given.values())) for result in function(given))


def _varying_axes(*arrays: Array) -> frozenset[Any]:
    """The axes of shard_map's mesh along which any of the arrays differs from shard to shard."""
    return frozenset().union(*(jax.typeof(array).manual_axis_type.varying for array in arrays))


def _varying(array: Array, axes: frozenset[Any]) -> Array:
    missing = axes - _varying_axes(array)
    return jax.lax.pcast(array, tuple(missing), to="varying") if missing else array


def _as_jax(name: str, argument: str, array: Array) -> Array:
    if isinstance(array, jax.Array):
        return array
    return jnp.asarray(NUMPY.readable(plain(name, argument, array)))


def _on_buffers(
    operation: Operation, options: Options, context: Any, outputs: list[Any], inputs: dict[str, Any]
) -> None:
    on_gpu = outputs[0].__dlpack_device__()[0] != 1  # kDLCPU
    stream = context.stream if on_gpu else 0

    def lent(buffer: Any) -> Lent:
        return Lent(_core.View.of_dlpack(buffer.__dlpack__()), tuple(buffer.shape), stream)

    arrays = {
        argument: lent(inputs[argument]) if argument in inputs else None for argument in operation.arrays
    }
    first = arrays[operation.arrays[0]] = lent(inputs[operation.arrays[0]])
    first.results = [lent(buffer) for buffer in outputs[: operation.array_results]]
    results = as_tuple(operation.run(**arrays, **options, out=None))
    for value, buffer in list(zip(results, outputs, strict=True))[operation.array_results :]:
        _core.copy(
            _core.Call(operation.name, "out", first, None, None), np.array(value, buffer.dtype), lent(buffer)
        )


def apply(operation: Operation, arrays: Arrays, options: Options, out: Array | None) -> Any:
    if out is not None:
        raise TypeError(f"{operation.name}: JAX's arrays cannot be written; leave out `out`")
    results = list(_Jax().apply(operation, arrays, options))
    for place in range(operation.array_results, len(results)):
        value = jax.lax.stop_gradient(results[place])
        results[place] = value if isinstance(value, jax.core.Tracer) else value.item()
    return one_or_all(results)


jax.tree_util.register_pytree_node(PoissonResult, flatten_result, unflatten_result)

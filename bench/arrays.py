"""Inputs for the benchmarks: NumPy arrays on the CPU, and PyTorch tensors on the GPU."""

import math
from typing import Any

import numpy as np

LAYOUTS = ("C", "F", "rotated", "padded", "stepped", "alternate")
"""The order of the axes in memory is as given, reversed, or with the last first. The others are the slices
x[..., 1:-2], x[..., ::2] and x[::2] of a larger array."""

_DISTINCT_VALUES = 1_000_003


def put(values: Any, device: str, dtype: str | None = None) -> Any:
    if device == "cpu":
        return np.ascontiguousarray(values, dtype)
    import torch

    tensor = torch.from_numpy(np.ascontiguousarray(values)).cuda()
    return tensor if dtype is None else tensor.to(getattr(torch, dtype))


def device_of(x: Any) -> str:
    return "cpu" if isinstance(x, np.ndarray) else "gpu"


def type_name(x: Any) -> str:
    return str(x.dtype).removeprefix("torch.")


def converted(x: Any, dtype: str) -> Any:
    if isinstance(x, np.ndarray):
        return x.astype(dtype, copy=False)
    import torch

    return x.to(getattr(torch, dtype))


def widened(x: Any) -> Any:
    return converted(x, "complex128" if "complex" in type_name(x) else "float64")


def as_tensor(x: Any) -> Any:
    """Shares its memory."""
    import torch

    return torch.from_numpy(x) if isinstance(x, np.ndarray) else x


def as_ndarray(x: Any) -> Any:
    """NumPy's or CuPy's. Shares its memory."""
    if isinstance(x, np.ndarray):
        return x
    import cupy

    return cupy.from_dlpack(x)


def beside(x: Any, like: Any) -> Any:
    """Any library's array or scalar, as the kind of array that `like` is."""
    if isinstance(like, np.ndarray | np.generic):
        return np.asarray(x)
    import torch

    return torch.as_tensor(x, device=like.device)


def difference(found: Any, expected: Any, least_scale: float = 0) -> float:
    """The largest, over the largest magnitude in `expected`. A NaN or a wrong shape gives infinity."""
    expected = widened(beside(expected, expected))
    found = widened(beside(found, expected))
    if found.shape != expected.shape:
        return math.inf
    largest = float(abs(found - expected).max())
    return math.inf if math.isnan(largest) else largest / (max(float(abs(expected).max()), least_scale) or 1)


def zeros(shape: tuple[int, ...], dtype: str, device: str) -> Any:
    if device == "cpu":
        return np.zeros(shape, dtype)
    import torch

    return torch.zeros(shape, dtype=getattr(torch, dtype), device="cuda")


def laid_out(x: Any, layout: str) -> Any:
    """The same values in one of LAYOUTS."""
    if layout == "C":
        return x
    shape, kind = tuple(x.shape), (type_name(x), device_of(x))
    if layout in ("F", "rotated"):
        order = [*range(x.ndim)][::-1] if layout == "F" else [x.ndim - 1, *range(x.ndim - 1)]
        stored, back = zeros(tuple(shape[axis] for axis in order), *kind), np.argsort(order).tolist()
        view = stored.transpose(back) if isinstance(x, np.ndarray) else stored.permute(back)
    elif layout == "padded":
        view = zeros((*shape[:-1], shape[-1] + 3), *kind)[..., 1:-2]
    elif layout == "stepped":
        view = zeros((*shape[:-1], 2 * shape[-1]), *kind)[..., ::2]
    else:
        view = zeros((2 * shape[0], *shape[1:]), *kind)[::2]
    view[...] = x
    return view


def noise(
    shape: tuple[int, ...],
    dtype: str,
    device: str,
    mean: float = 0,
    spread: float = 1,
    gaps: float = 0,
    seed: int = 0,
) -> Any:
    """Normal deviates, of which the share `gaps` are NaN. They repeat after a million, for speed."""
    random, size = np.random.default_rng(seed), math.prod(shape)
    count = min(size, _DISTINCT_VALUES)
    values = mean + spread * random.standard_normal(count)
    if gaps:
        values[random.random(count) < gaps] = np.nan
    period = put(values + 1j * values[::-1] if "complex" in dtype else values, device, dtype)
    repeats = -(-size // count)
    whole = np.tile(period, repeats) if device == "cpu" else period.repeat(repeats)
    return whole[:size].reshape(shape)

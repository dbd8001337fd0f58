"""Row reductions and trend removal beside NumPy, CuPy, CUB, and PyTorch, eager and compiled."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import arrays
import numpy as np
import twinkern as tk
from trials import Work, compiled, native

from .case import Case, Contest, Device, Peer
from .draw import Draw

_OPERATIONS = {"sum": 3, "mean": 3, "var": 1, "std": 1, "min": 1, "max": 2, "remove_dc": 3, "detrend": 2}
_TYPES = {"float32": 8, "float64": 4, "int16": 2, "uint8": 1, "int32": 1, "float16": 1}
CUB_SUMS = {"CUB": "cub_row_sums", "CUB of one size": "cub_fixed_size_row_sums"}

Formula = Callable[..., Any]


def cub_sums(function: str, x: Any) -> Work:
    """Along the last axis of a contiguous float32 tensor, by one of CUB_SUMS."""
    sums, scratch = x.new_empty(x.shape[:-1]), x.new_empty(1 << 22)
    call = native(function, x, sums, sums.numel(), x.shape[-1], scratch, scratch.nbytes)
    return lambda: call() or sums


@dataclass(frozen=True, kw_only=True)
class Rows(Case):
    has_compiled_peers = True
    operation: str
    shape: tuple[int, ...]
    dtype: str
    axis: int
    layout: str = "C"
    skipna: bool = False
    segments: int = 1
    """Of equal length, for detrend."""

    @classmethod
    def drawn(cls, draw: Draw, device: Device) -> Self:
        operation = draw.choice("operation", _OPERATIONS)
        types = _TYPES | {"bfloat16": int(device == "gpu"), "complex64": int(operation not in ("min", "max"))}
        dtype = draw.choice("dtype", {name: weight for name, weight in types.items() if weight})
        rank = draw.choice("rank", {1: 1, 2: 6, 3: 3, 4: 1})
        size = draw.size("size", 100, 2**28 if device == "gpu" else 2**25)
        shape, axis = list(draw.rounded(draw.shape(size, rank))), draw.choice("axis", range(rank))
        segments = 1
        if operation == "detrend" and draw.chance("breaks", 30):
            segments = draw.size("segments", 1, min(max(shape[axis] // 8, 1), 4096))
            shape[axis] -= shape[axis] % segments
        return cls(
            device=device,
            threads=cls.drawn_threads(draw, device),
            operation=operation,
            shape=tuple(shape),
            dtype=dtype,
            axis=axis,
            layout=draw.choice("layout", dict.fromkeys(arrays.LAYOUTS, 1) | {"C": 6, "F": 2}),
            skipna=draw.chance("skipna", 15) and "float" in dtype and operation != "detrend",
            segments=segments,
        )

    @property
    def working_type(self) -> str:
        """That of twinkern's mean. Peers give results of the same types as it does."""
        if self.dtype in ("float64", "int32"):
            return "float64"
        return "complex64" if self.dtype == "complex64" else "float32"

    def _split(self) -> tuple[tuple[int, ...], int]:
        """The shape with each segment as a row of its own, and the axis of those rows."""
        if self.segments == 1:
            return self.shape, self.axis
        before, length, after = self.shape[: self.axis], self.shape[self.axis], self.shape[self.axis + 1 :]
        return (*before, self.segments, length // self.segments, *after), self.axis + 1

    def _ramp(self, dtype: str) -> Any:
        """A straight line along each row, with zero mean and unit length."""
        shape, axis = self._split()
        line = np.arange(shape[axis]) - (shape[axis] - 1) / 2
        line = (line / math.sqrt((line**2).sum())).reshape(-1, *[1] * (len(shape) - 1 - axis))
        return arrays.put(line, self.device, dtype)

    def _numpy_formula(self, xp: Any, dtype: str, ramp: Any) -> Formula:
        """For NumPy or CuPy."""
        (shape, axis), operation = self._split(), self.operation
        if operation == "detrend":

            def detrend(x: Any) -> Any:
                x = x.reshape(shape)
                rest = x - x.mean(axis, dtype, keepdims=True)
                rest -= (rest * ramp).sum(axis, keepdims=True) * ramp
                return rest.reshape(self.shape)

            return detrend
        name = "mean" if operation == "remove_dc" else operation
        function = getattr(xp, f"nan{name}") if self.skipna else getattr(xp.ndarray, name)
        if operation == "remove_dc":
            return lambda x: x - function(x, axis, dtype, keepdims=True)
        if operation in ("min", "max") or self.dtype == dtype or (operation == "sum" and "int" in self.dtype):
            return partial(function, axis=axis)
        return partial(function, axis=axis, dtype=dtype)

    def _torch_formula(self, type_name: str, ramp: Any) -> Formula:
        import torch

        (shape, axis), operation, dtype = self._split(), self.operation, getattr(torch, type_name)
        mean = torch.nanmean if self.skipna else torch.mean
        if operation in ("min", "max"):
            extreme, blank = (torch.amin, math.inf) if operation == "min" else (torch.amax, -math.inf)
            if self.skipna:
                return lambda x: extreme(x.nan_to_num(blank), axis)
            return partial(extreme, dim=axis)
        if operation == "sum":
            total = torch.nansum if self.skipna else torch.sum
            return partial(total, dim=axis, dtype=torch.int64 if "int" in self.dtype else dtype)
        if operation == "mean":
            return partial(mean, dim=axis, dtype=dtype)
        if operation == "remove_dc":
            return lambda x: x - mean(x, axis, keepdim=True, dtype=dtype)
        if operation == "detrend":

            def detrend(x: Any) -> Any:
                x = x.reshape(shape)
                rest = x - x.mean(axis, keepdim=True, dtype=dtype)
                return rest.addcmul_((x * ramp).sum(axis, keepdim=True), ramp, value=-1).reshape(self.shape)

            return detrend
        if self.skipna:

            def variance(x: Any) -> Any:
                return mean((x - mean(x, axis, keepdim=True, dtype=dtype)).square(), axis)

            return variance if operation == "var" else lambda x: variance(x).sqrt()
        spread = partial(getattr(torch, operation), dim=axis, correction=0)
        return spread if self.dtype == type_name else lambda x: spread(x.to(dtype))

    def _input(self) -> Any:
        x = arrays.noise(self.shape, self.dtype, self.device, 100, 16, gaps=0.05 * self.skipna)
        if self.skipna:
            x[(slice(None),) * self.axis + (0,)] = 90  # No row is all NaN.
        return arrays.laid_out(x, self.layout)

    def contest(self) -> Contest:
        x, dtype = self._input(), self.working_type
        on_gpu, detrends = self.device == "gpu", self.operation == "detrend"
        ramp = self._ramp(dtype) if detrends else None
        options = self.where | ({"skipna": True} if self.skipna else {})
        if self.segments > 1:
            options["bp"] = list(range(0, self.shape[self.axis], self.shape[self.axis] // self.segments))

        def compared(found: Any, expected: Any) -> float:
            if self.skipna and self.operation == "remove_dc":
                # Gaps stay NaN. Any other NaN, and any gap that was filled, is a difference.
                found, expected = (arrays.widened(arrays.beside(each, x)) + 0 for each in (found, expected))
                gaps = x != x
                found[gaps], expected[gaps] = arrays.widened(found[gaps] == found[gaps]) * 1e9, 0
            return arrays.difference(found, expected, least_scale=100)

        def error(found: Any) -> float:
            wide = arrays.widened(x)
            wide_type = arrays.type_name(wide)
            wide_ramp = self._ramp(wide_type) if detrends else None
            if on_gpu:
                return compared(found, self._torch_formula(wide_type, wide_ramp)(wide))
            return compared(found, self._numpy_formula(np, wide_type, wide_ramp)(wide))

        def by_numpy(library: str) -> Work:
            line = arrays.as_ndarray(ramp) if detrends else None
            formula = self._numpy_formula(importlib.import_module(library), dtype, line)
            return partial(formula, arrays.as_ndarray(x))

        def by_torch(bind: Callable[..., Work]) -> Work:
            formula = self._torch_formula(dtype, arrays.as_tensor(ramp) if detrends else None)
            return bind(formula, arrays.as_tensor(x))

        peers = [Peer("PyTorch", partial(by_torch, partial), ("torch",))]
        if not on_gpu:
            peers.append(Peer("NumPy", partial(by_numpy, "numpy")))
        elif self.dtype != "bfloat16":
            peers.append(Peer("CuPy", partial(by_numpy, "cupy"), ("cupy",), compiles=True))
        # A compiled call costs tens of microseconds, more than one or two small eager kernels.
        if self.dtype != "complex64" and (math.prod(self.shape) >= 1 << 16 or detrends or self.skipna):
            prepare = partial(by_torch, compiled)
            peers.append(Peer("torch.compile", prepare, ("torch",), slow=True, compiles=True))
        plain_sum = (self.operation, self.dtype, self.layout, self.skipna) == ("sum", "float32", "C", False)
        if on_gpu and plain_sum and self.axis == x.ndim - 1:
            peers += [
                Peer(name, partial(cub_sums, function, x), (f"native:{function}",))
                for name, function in CUB_SUMS.items()
            ]
        exact = self.operation in ("min", "max") or (self.operation == "sum" and "int" in self.dtype)
        tolerance = 0 if exact else 1e-10 if dtype == "float64" else 2e-7
        ours = partial(getattr(tk, self.operation), x, self.axis, **options)
        return Contest(ours, error, tolerance, peers, compared, peer_tolerance=0 if exact else 1e-2)

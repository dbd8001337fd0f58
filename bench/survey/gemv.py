"""Matrix-vector products beside OpenBLAS, einsum, cuBLAS and compiled PyTorch."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import arrays
import numpy as np
import scipy.linalg
import twinkern as tk
from trials import Work, compiled

from .case import Case, Contest, Device, Peer
from .draw import Draw

_TYPES = {"float32": 8, "float64": 4, "float16": 1, "complex64": 1, "complex128": 1}
_TOLERANCES = {"float16": 1e-3, "bfloat16": 8e-3, "float32": 1e-5, "complex64": 1e-5}
_ALPHA, _BETA = 0.5, -2.0


@dataclass(frozen=True, kw_only=True)
class Gemv(Case):
    has_compiled_peers = True
    shape: tuple[int, ...]
    """Of the matrix, or of a batch of them, each with its own vector."""
    dtype: str
    layout: str = "C"
    vectors: int = 1
    """For one matrix."""
    update: bool = False
    """Whether it is alpha a x + beta y."""

    @classmethod
    def drawn(cls, draw: Draw, device: Device) -> Self:
        form = draw.choice("form", {"single": 7, "vectors": 2, "batch": 2})
        size = draw.size("size", 100, 2**28 if device == "gpu" else 2**25)
        skew = draw.choice("skew", (16, math.inf))
        if form == "batch":
            count = draw.size("matrices", 2, max(size // 9, 2))
            shape = (count, *draw.rounded(draw.shape(size // count or 1, 2, skew=16)))
        else:
            shape = draw.rounded(draw.shape(size, 2, skew=skew))
        layouts = {"C": 6, "F": 4 * (form != "batch"), "padded": 2, "stepped": 1, "alternate": 1}
        return cls(
            device=device,
            threads=cls.drawn_threads(draw, device),
            shape=shape,
            dtype=draw.choice("dtype", _TYPES | ({"bfloat16": 2} if device == "gpu" else {})),
            layout=draw.choice("layout", {name: weight for name, weight in layouts.items() if weight}),
            vectors=draw.size("vectors", 2, min(32, max(min(shape), 2))) if form == "vectors" else 1,
            update=draw.chance("update", 20),
        )

    def _by_matmul(self, a: Any, x: Any, y: Any) -> Work:
        """For arrays of any library."""
        if a.ndim == 3:
            columns = x[..., None]
            return self._updated(lambda: (a @ columns)[..., 0], y)
        left, right = (a, x) if x.ndim == 1 else (x, a.T)
        return self._updated(partial(type(left).__matmul__, left, right), y)

    def _updated(self, product: Work, y: Any) -> Work:
        return (lambda: _ALPHA * product() + _BETA * y) if self.update else product

    def _by_torch(self, *given: Any) -> Work:
        import torch

        a, x, y = map(arrays.as_tensor, given)
        if a.ndim == 3:
            if not self.update:
                return self._by_matmul(a, x, y)
            batched = partial(torch.baddbmm, y[..., None], a, x[..., None], alpha=_ALPHA, beta=_BETA)
            return lambda: batched()[..., 0]
        plain, added, operands = (
            (torch.mv, torch.addmv, (a, x)) if x.ndim == 1 else (torch.mm, torch.addmm, (x, a.T))
        )
        return (
            partial(added, y, *operands, alpha=_ALPHA, beta=_BETA)
            if self.update
            else partial(plain, *operands)
        )

    def _by_compiler(self, *given: Any) -> Work:
        import torch

        wide = torch.float64 if self.dtype == "float64" else torch.float32

        def product(a: Any, x: Any, y: Any) -> Any:
            sums = (a.to(wide) * x[..., None, :].to(wide)).sum(-1)
            return (_ALPHA * sums + _BETA * y if self.update else sums).to(a.dtype)

        return compiled(product, *map(arrays.as_tensor, given))

    def _by_blas(self, a: Any, x: Any, y: Any) -> Work:
        by_rows = self.layout == "C"
        gemv = scipy.linalg.get_blas_funcs("gemv", (a,))
        return partial(gemv, _ALPHA, a.T if by_rows else a, x, _BETA, y, trans=int(by_rows))

    def contest(self) -> Contest:
        *batch, rows, columns = self.shape
        batch = batch or [self.vectors] * (self.vectors > 1)
        a = arrays.laid_out(arrays.noise(self.shape, self.dtype, self.device), self.layout)
        x = arrays.noise((*batch, columns), self.dtype, self.device, spread=columns**-0.5, seed=1)
        y = arrays.noise((*batch, rows), self.dtype, self.device, seed=2)
        compared = partial(arrays.difference, least_scale=1)

        def error(found: Any) -> float:
            return compared(found, self._by_matmul(*map(arrays.widened, (a, x, y)))())

        def by_cupy() -> Work:
            return self._by_matmul(*map(arrays.as_ndarray, (a, x, y)))

        peers = [
            Peer(
                "PyTorch" if self.device == "cpu" else "cuBLAS", partial(self._by_torch, a, x, y), ("torch",)
            )
        ]
        if self.device == "cpu":
            peers.append(Peer("NumPy", partial(self._by_matmul, a, x, y)))
            if self.vectors == 1 and self.dtype != "float16":
                peers.append(Peer("einsum", lambda: self._updated(partial(np.einsum, "...ij,...j", a, x), y)))
                if self.update and not batch and self.layout in ("C", "F"):
                    peers.append(Peer("SciPy's BLAS", partial(self._by_blas, a, x, y)))
        elif self.dtype != "bfloat16":
            peers.append(Peer("CuPy", by_cupy, ("cupy",), compiles=True))
        if "complex" not in self.dtype and math.prod(self.shape) >= 1 << 16:
            prepare = partial(self._by_compiler, a, x, y)
            peers.append(Peer("torch.compile", prepare, ("torch",), slow=True, compiles=True))
        options: dict[str, Any] = self.where | (
            {"y": y, "alpha": _ALPHA, "beta": _BETA} if self.update else {}
        )
        tolerance = _TOLERANCES.get(self.dtype, 1e-11)
        return Contest(partial(tk.gemv, a, x, **options), error, tolerance, peers, compared, 5e-2)

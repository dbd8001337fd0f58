"""`PoissonSolver.solve` beside transforms, dense bases, algebraic multigrid and a sparse factorisation."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Self

import arrays
import numpy as np
import scipy.ndimage
import twinkern as tk
from poisson_peers import Axis, SparseSystem, by_dense_basis, by_scipy_fft, by_torch_fft, unknowns

from .case import Case, Contest, Device, Peer
from .draw import Draw

_FACES = {"periodic": "periodic", "grounded": 0.0, "insulated": tk.Neumann()}
_TOL = 1e-10


def capacitor(xp: Any, shape: tuple[int, ...]) -> dict[str, Any]:
    """Two thin plates and a wire in a grounded box, with a slab and a rod of dielectric."""
    y, x = xp.linspace(0, 1, shape[-2])[:, None], xp.linspace(0, 1, shape[-1])
    fixed, permittivity = xp.full(shape, xp.nan), xp.ones(shape)
    for row, potential in ((2 * shape[-2] // 5, -1), (3 * shape[-2] // 5, 1)):
        fixed[..., row, shape[-1] // 5 : -shape[-1] // 5] = potential
    fixed[..., (x - 0.8) ** 2 + (y - 0.8) ** 2 < 0.002] = 0.5
    permittivity[..., (abs(y - 0.5) < 0.07) & (abs(x - 0.6) < 0.25)] = 5
    permittivity[..., (x - 0.25) ** 2 + (y - 0.2) ** 2 < 0.01] = 80
    return {"fixed": fixed, "permittivity": permittivity}


def _pores(shape: tuple[int, ...]) -> dict[str, Any]:
    """Half the box, in random channels a few points wide, at a contrast of 1e4."""
    field = scipy.ndimage.gaussian_filter(np.random.default_rng(0).standard_normal(shape), 2)
    return {"permittivity": np.where(field > 0, 1, 1e-4)}


@dataclass(frozen=True, kw_only=True)
class Poisson(Case):
    shape: tuple[int, ...]
    dtype: str
    faces: str
    """One kind for all axes, or a kind for each, between commas."""
    grid: str = "node"
    layout: str = "C"
    stretch: int = 1
    """The first axis's spacing. The others' is 1."""
    medium: str = "uniform"
    """The others, "electrodes" and "pores", are in float64 on a grounded grid of nodes."""

    @classmethod
    def drawn(cls, draw: Draw, device: Device) -> Self:
        threads, rank = cls.drawn_threads(draw, device), draw.choice("rank", (2, 3))
        medium = draw.choice("medium", {"uniform": 8, "electrodes": 1, "pores": 1})
        if medium != "uniform":
            # PyAMG's set-up takes seconds for each million points.
            shape = draw.shape(draw.size("size", 1000, 1e6 if rank == 2 else 3e5), rank, least=8, skew=4)
            return cls(
                device=device, threads=threads, shape=shape, dtype="float64", faces="grounded", medium=medium
            )
        size = draw.size("size", 256, 2**27 if device == "gpu" else 2**23)
        form = draw.choice("form", {"cube": 4, "box": 4, "thin": 1})
        if form == "thin":
            thickness, place = draw.size("thickness", 3, 8), int(rank * draw.fraction("thin axis"))
            rest = draw.shape(size // thickness, rank - 1, least=4, skew=4)
            shape = (*rest[:place], thickness, *rest[place:])
        else:
            shape = draw.shape(size, rank, least=4, skew=1 if form == "cube" else 16)
        faces, grid = [draw.choice("faces", (*_FACES, "mixed"))] * rank, draw.choice("grid", ("node", "cell"))
        if faces[0] == "mixed":
            faces = [[*_FACES][int(3 * draw.fraction(f"faces {axis}"))] for axis in range(rank)]
        # Round numbers count the intervals, and between walls there is one node more.
        shape = tuple(
            intervals + (grid == "node" and kind != "periodic")
            for intervals, kind in zip(draw.rounded(shape), faces, strict=True)
        )
        return cls(
            device=device,
            threads=threads,
            shape=shape,
            dtype=draw.choice("dtype", {"float64": 3, "float32": 1}),
            faces=",".join(faces) if len(set(faces)) > 1 else faces[0],
            grid=grid,
            layout=draw.choice("layout", {"C": 8, "F": 1, "padded": 1}),
            stretch=draw.choice("stretch", {1: 6, 2: 1, 10: 1}),
        )

    @property
    def axes(self) -> list[Axis]:
        faces = self.faces.split(",") if "," in self.faces else [self.faces] * len(self.shape)
        return [
            Axis(points, kind, self.grid, self.stretch if index == 0 else 1)
            for index, (points, kind) in enumerate(zip(self.shape, faces, strict=True))
        ]

    def contest(self) -> Contest:
        f = arrays.laid_out(arrays.noise(self.shape, self.dtype, self.device), self.layout)
        medium = {}
        if self.medium != "uniform":
            medium = _pores(self.shape) if self.medium == "pores" else capacitor(np, self.shape)
        options: dict[str, Any] = (
            self.where
            | {"device": self.device}
            | {name: arrays.put(values, self.device) for name, values in medium.items()}
        )
        solver = tk.PoissonSolver(
            self.shape,
            [axis.spacing for axis in self.axes],
            boundary=[_FACES[axis.faces] for axis in self.axes],
            grid="node" if self.grid == "node" else "cell",
            remove_mean="grounded" not in self.faces,
            **options,
        )
        contest = (self._in_medium(medium) if medium else self._uniform(f))(partial(solver.solve, f))
        contest.read, contest.wait_each_call = lambda result: result.potential, True
        return contest

    def _uniform(self, f: Any) -> partial[Contest]:
        axes, on_gpu = self.axes, self.device == "gpu"
        transforms = by_torch_fft if on_gpu else partial(by_scipy_fft, workers=self.cores)

        def error(found: Any) -> float:
            expected = arrays.zeros(self.shape, "float64", self.device)
            unknowns(expected, axes)[...] = transforms(arrays.widened(f), axes)()
            return arrays.difference(found, expected)

        peers = [Peer("cuFFT" if on_gpu else "scipy.fft", partial(transforms, f, axes))]
        if not on_gpu:
            peers.append(Peer("PyTorch's FFT", partial(by_torch_fft, f, axes), ("torch",)))
        # A dense basis costs the length of an axis for each point, and is far behind beyond these.
        if max(self.shape) <= (4200 if on_gpu else 1100):
            peers.append(
                Peer(f"{'cuBLAS' if on_gpu else 'OpenBLAS'} basis", partial(by_dense_basis, f, axes))
            )
        return partial(
            Contest,
            error=error,
            tolerance=1e-6,
            peers=peers,
            disagreement=lambda theirs, ours: arrays.difference(theirs, unknowns(ours, axes)),
            peer_tolerance=1e-2 if self.dtype == "float32" else 2e-6,
        )

    def _in_medium(self, medium: dict[str, Any]) -> partial[Contest]:
        @cache
        def system() -> SparseSystem:
            return SparseSystem(arrays.noise(self.shape, self.dtype, "cpu"), **medium)

        def on_host(values: Any) -> Any:
            return values if self.device == "cpu" else values.cpu().numpy()

        if self.device == "gpu":
            peers = [Peer("AMG on cuSPARSE", lambda: system().by_gpu_multigrid(_TOL), ("pyamg",))]
        else:
            peers = [Peer("PyAMG", lambda: system().by_pyamg(_TOL), ("pyamg",))]
            # Larger factors take many seconds to find.
            if math.prod(self.shape) <= (1.1e6 if len(self.shape) == 2 else 4e4):
                peers.append(Peer("SuperLU", lambda: system().by_superlu()))
        return partial(
            Contest,
            error=lambda found: system().residual(on_host(found)),
            tolerance=10 * _TOL,
            peers=peers,
            disagreement=lambda theirs, ours: arrays.difference(
                on_host(theirs), on_host(ours)[system().free]
            ),
            peer_tolerance=1e-6,
        )

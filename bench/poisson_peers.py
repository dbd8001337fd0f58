"""Poisson solvers by transforms, for a uniform box, and by sparse matrices, for any medium.

Each does its set-up at once, takes its input in the layout that suits it, and returns the solve.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import arrays
import numpy as np
import scipy.fft
import scipy.sparse
import scipy.sparse.linalg
from trials import Work

Transform = Callable[[Any], Any]


@dataclass(frozen=True)
class Axis:
    points: int
    faces: str
    """Both are "periodic", "grounded" or "insulated"."""
    grid: str
    spacing: float

    @property
    def unknowns(self) -> slice:
        return slice(1, -1) if (self.faces, self.grid) == ("grounded", "node") else slice(None)

    @property
    def count(self) -> int:
        return len(range(self.points)[self.unknowns])

    def eigenvalues(self, modes: Any) -> Any:
        """Of the second difference. A mode is numbered as in the FFT, DST or DCT that makes it diagonal."""
        if self.faces == "periodic":
            angles = 2 * np.pi * modes / self.points
        else:
            angles = np.pi * (modes + (self.faces == "grounded")) / (self.points - (self.grid == "node"))
        return (2 * np.sin(angles / 2) / self.spacing) ** 2

    def scipy_transforms(self, **options: Any) -> tuple[Transform, Transform]:
        """Forward and inverse, between walls."""
        name = "dstn" if self.faces == "grounded" else "dctn"
        options["type"] = 1 if self.grid == "node" else 2
        return partial(getattr(scipy.fft, name), **options), partial(
            getattr(scipy.fft, f"i{name}"), **options
        )


def unknowns(u: Any, axes: list[Axis]) -> Any:
    return u[tuple(axis.unknowns for axis in axes)]


def _packed(f: Any, shape: tuple[int, ...]) -> Any:
    """A contiguous copy, padded with zeros."""
    packed = arrays.zeros(shape, arrays.type_name(f), arrays.device_of(f))
    packed[tuple(map(slice, f.shape))] = f
    return packed


def _inverse_of_sum(eigenvalues: list[Any], like: Any, scale: float = 1) -> Any:
    """On the grid of all the axes' modes. The constant mode, if there is one, gets 0."""
    total: Any = 0
    for later_axes, line in enumerate(reversed(eigenvalues)):
        total = total + arrays.put(line.reshape(-1, *[1] * later_axes), arrays.device_of(like))
    total[total == 0] = math.inf
    return arrays.converted(scale / total, arrays.type_name(like))


def _modes(axes: list[Axis]) -> tuple[list[int], list[Any]]:
    """The periodic axes, and each axis's modes, of which a real FFT keeps half on the last periodic one."""
    periodic = [index for index, axis in enumerate(axes) if axis.faces == "periodic"]
    counts = [axis.count // 2 + 1 if [i] == periodic[-1:] else axis.count for i, axis in enumerate(axes)]
    return periodic, [np.arange(count) for count in counts]


def by_scipy_fft(f: Any, axes: list[Axis], workers: int) -> Work:
    source = np.ascontiguousarray(unknowns(f, axes))
    periodic, modes = _modes(axes)
    inverse = _inverse_of_sum([axis.eigenvalues(each) for axis, each in zip(axes, modes, strict=True)], f)
    pairs = []
    for faces in ("grounded", "insulated"):
        if alike := [index for index, axis in enumerate(axes) if axis.faces == faces]:
            pairs.append(axes[alike[0]].scipy_transforms(axes=alike, workers=workers))
    if periodic:
        options = {"s": [source.shape[index] for index in periodic], "axes": periodic, "workers": workers}
        pairs.append((partial(scipy.fft.rfftn, **options), partial(scipy.fft.irfftn, **options)))
    steps: list[tuple[Any, Any]] = list(pairs)

    def solve() -> Any:
        values = source
        for forward, _ in steps:
            values = forward(values, overwrite_x=values is not source)
        values *= inverse
        for _, backward in reversed(steps):
            values = backward(values, overwrite_x=True)
        return values

    return solve


def _basis(axis: Axis) -> tuple[Any, Any]:
    """The matrices that take a row of values to its modes, and back."""
    identity = np.eye(axis.count)
    if axis.faces != "periodic":
        forward, backward = axis.scipy_transforms(axes=1, workers=-1)
        return forward(identity), backward(identity)
    waves = scipy.fft.fft(identity, workers=-1)
    hartley = waves.real - waves.imag
    return hartley, hartley / axis.count


def by_dense_basis(f: Any, axes: list[Axis]) -> Work:
    """A matrix product for each axis and direction, by cuBLAS or OpenBLAS. Each moves its axis to the end."""
    device, dtype, counts = arrays.device_of(f), arrays.type_name(f), [axis.count for axis in axes]
    # cuBLAS takes its fastest kernels on aligned rows.
    shape = tuple(count + -count % 8 * (device == "gpu" and count > 24) for count in counts)
    source = _packed(unknowns(f, axes), shape)
    sides = dict(zip(axes, shape, strict=True))
    bases = {
        axis: [_packed(arrays.put(matrix, device, dtype), (side, side)) for matrix in _basis(axis)]
        for axis, side in sides.items()
    }
    forward, backward = ([bases[axis][direction] for axis in axes] for direction in (0, 1))
    inverse = _inverse_of_sum([axis.eigenvalues(np.arange(sides[axis])) for axis in axes], f)
    unpadded = tuple(map(slice, counts))

    def transformed(values: Any, matrices: list[Any]) -> Any:
        for side, matrix in zip(shape, matrices, strict=True):
            values = values.reshape(side, -1).T @ matrix
        return values.reshape(shape)

    def solve() -> Any:
        modes = transformed(source, forward)
        modes *= inverse
        return transformed(modes, backward)[unpadded]

    return solve


def _node_transform(
    axis: Axis, other_extents: list[int], like: Any
) -> tuple[Transform, Transform, Any, float]:
    """A DST-I or DCT-I along the last axis: one copy into rows padded with zeros, and a real FFT."""
    import torch

    intervals = axis.points - 1
    padded = like.new_zeros(*other_extents, 2 * intervals)
    slots = padded[..., : axis.points][..., axis.unknowns]
    weights = like.new_ones(axis.points)
    weights[0] = weights[-1] = 0.5

    def sines(values: Any) -> Any:
        slots.copy_(values)
        return torch.fft.rfft(padded).imag[..., 1:-1]

    def cosines(values: Any) -> Any:
        torch.mul(values, weights, out=slots)
        return torch.fft.rfft(padded).real

    transform = sines if axis.faces == "grounded" else cosines
    return transform, transform, np.arange(axis.count), 2 / intervals


def _cell_transform(
    axis: Axis, other_extents: list[int], like: Any
) -> tuple[Transform, Transform, Any, float]:
    """A DCT-II or DST-II along the last axis, by Makhoul's reordering and a real FFT of the same length.

    The real and imaginary parts of the k-th term are the cosine modes k and n - k, and are left side by side.
    Changing the sign of every other value turns cosine mode k into sine mode n - 1 - k.
    """
    import torch

    count, terms = axis.count, np.arange(axis.count // 2 + 1)
    evens, sines = (count + 1) // 2, axis.faces == "grounded"
    turns = torch.from_numpy(np.exp(-0.5j * np.pi * terms / count)).to(like.device, like.dtype.to_complex())
    turns_back = turns.conj().resolve_conj()
    reordered, restored = (like.new_empty(*other_extents, count) for _ in range(2))
    sign = -1 if sines else 1

    def forward(values: Any) -> Any:
        reordered[..., :evens] = values[..., ::2]
        torch.mul(values[..., 1::2].flip(-1), sign, out=reordered[..., evens:])
        return torch.view_as_real(torch.fft.rfft(reordered).mul_(turns)).flatten(-2)

    def backward(modes: Any) -> Any:
        spectrum = torch.view_as_complex(modes.contiguous().unflatten(-1, (-1, 2))).mul_(turns_back)
        values = torch.fft.irfft(spectrum, count, norm="forward")
        restored[..., ::2] = values[..., :evens]
        torch.mul(values[..., evens:].flip(-1), sign, out=restored[..., 1::2])
        return restored

    modes = np.column_stack([terms, count - terms]).ravel()
    return forward, backward, count - 1 - modes if sines else modes, 1 / count


def by_torch_fft(f: Any, axes: list[Axis]) -> Work:
    """On cuFFT for a GPU tensor, and on MKL for a NumPy array."""
    import torch

    source = arrays.as_tensor(unknowns(f, axes)).contiguous()
    periodic, modes = _modes(axes)
    lengths = [source.shape[index] for index in periodic]
    extents, steps, scale = list(source.shape), [], 1 / math.prod(lengths)
    for index, axis in reversed(list(enumerate(axes))):
        if axis.faces != "periodic":
            make = _node_transform if axis.grid == "node" else _cell_transform
            forward, backward, modes[index], factor = make(
                axis, extents[:index] + extents[index + 1 :], source
            )
            extents[index], scale = len(modes[index]), scale * factor
            steps.append((index, forward, backward))

    def spectrum() -> Any:
        values = source
        for index, forward, _ in steps:
            values = forward(values.movedim(index, -1)).movedim(-1, index)
        return torch.fft.rfftn(values, dim=periodic) if periodic else values

    eigenvalues = [axis.eigenvalues(each) for axis, each in zip(axes, modes, strict=True)]
    # The table has the spectrum's order in memory.
    inverse = torch.empty_like(spectrum().real).copy_(
        arrays.as_tensor(_inverse_of_sum(eigenvalues, f, scale))
    )

    def solve() -> Any:
        values = spectrum().mul_(inverse)
        if periodic:
            values = torch.fft.irfftn(values, lengths, periodic, norm="forward")
        for index, _, backward in reversed(steps):
            values = backward(values.movedim(index, -1)).movedim(-1, index)
        return values

    return solve


class SparseSystem:
    """The equations of the free nodes in a grounded box of unit spacing. The arguments are NumPy arrays."""

    def __init__(self, f: Any, permittivity: Any, fixed: Any = None) -> None:
        inner = (slice(1, -1),) * f.ndim
        known = np.pad(np.full(f[inner].shape, np.nan), 1)
        if fixed is not None:
            known = np.where(np.isnan(fixed), known, fixed)
        self.free, self._known = np.isnan(known), np.nan_to_num(known)
        # Links that wrap round from one row to the next join walls, and drop out with them.
        resistivity, steps = 1 / permittivity.ravel(), [math.prod(f.shape[i + 1 :]) for i in range(f.ndim)]
        # A link into an electrode takes the resistivity of its other end alone.
        is_metal = np.zeros(f.size, bool) if fixed is None else ~np.isnan(fixed.ravel())
        ends = [(slice(step, None), slice(-step)) for step in steps]
        links = [
            2
            / sum(
                np.where(is_metal[one], resistivity[other], resistivity[one])
                for one, other in (pair, pair[::-1])
            )
            for pair in ends
        ]
        neighbours = scipy.sparse.diags_array(links * 2, offsets=steps + [-step for step in steps]).tocsr()
        rows = (scipy.sparse.diags_array(neighbours.sum(axis=1)) - neighbours).tocsr()[self.free.ravel()]
        self.matrix = rows[:, self.free.ravel()].tocsr()
        self.load = f[self.free] - rows @ self._known.ravel()

    def residual(self, u: Any) -> float:
        """Relative to that of a zero guess, plus the largest error of a prescribed potential."""
        left = np.linalg.norm(self.load - self.matrix @ u[self.free]) / np.linalg.norm(self.load)
        return float(left + np.abs(u - self._known)[~self.free].max())

    def by_superlu(self) -> Work:
        factors = scipy.sparse.linalg.splu(
            self.matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}
        )
        return partial(factors.solve, self.load)

    def by_pyamg(self, tol: float) -> Work:
        import pyamg

        solver = pyamg.ruge_stuben_solver(self.matrix, max_coarse=200)
        return partial(solver.solve, self.load, tol=tol, maxiter=500, accel="cg")

    def by_gpu_multigrid(self, tol: float) -> Work:
        """Conjugate gradients round a V-cycle on cuSPARSE, with PyAMG's levels and weighted Jacobi sweeps."""
        import pyamg
        import torch

        def sparse(matrix: Any) -> Any:
            matrix = matrix.tocsr().sorted_indices()
            parts = (arrays.put(part, "gpu") for part in (matrix.indptr, matrix.indices, matrix.data))
            return torch.sparse_csr_tensor(*parts, matrix.shape, check_invariants=False)

        *finer, coarsest = pyamg.ruge_stuben_solver(self.matrix, max_coarse=2000).levels
        # The sum of a row's magnitudes bounds its eigenvalues, so these weights converge on every level.
        levels = [
            (sparse(each.A), sparse(each.R), sparse(each.P), arrays.put(1.6 / abs(each.A).sum(axis=1), "gpu"))
            for each in finer
        ]
        inverse = torch.linalg.inv(arrays.put(coarsest.A.toarray(), "gpu"))
        matrix, load = sparse(self.matrix), arrays.put(self.load, "gpu")

        def cycle(right: Any, depth: int = 0) -> Any:
            if depth == len(levels):
                return inverse @ right
            operator, restriction, prolongation, weights = levels[depth]
            u = weights * right
            coarse = cycle(torch.mv(restriction, torch.addmv(right, operator, u, alpha=-1)), depth + 1)
            u = torch.addmv(u, prolongation, coarse)
            return u.addcmul_(weights, torch.addmv(right, operator, u, alpha=-1))

        def solve() -> Any:
            u, residual, direction = torch.zeros_like(load), load.clone(), torch.zeros_like(load)
            goal, last = tol * float(load.norm()), 1.0
            for _ in range(1000):
                correction = cycle(residual)
                product = residual @ correction
                direction, last = correction.addcmul_(direction, product / last), product
                image = torch.mv(matrix, direction)
                step = product / (direction @ image)
                u.addcmul_(direction, step)
                if float(residual.addcmul_(image, step, value=-1).norm()) <= goal:
                    return u
            raise RuntimeError("1,000 cycles were not enough")

        return solve

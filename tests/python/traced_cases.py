"""Calls that PyTorch and JAX must both follow. Each is a function, and NumPy's values for its arrays."""

from functools import partial

import numpy as np
import scipy.sparse
import twinkern as tk

_random = np.random.default_rng(0)


def normal(*shape):
    return _random.normal(size=shape)


def complex_normal(*shape):
    return normal(*shape) + 1j * normal(*shape)


def positive(*shape):
    return np.exp(normal(*shape))[...]


def with_gaps(x):
    x[0, 1] = x[2, 0] = x[2, 4] = np.nan
    return x


def without_nan(function):
    """Leaves out the gaps, which stay NaN and so have no finite difference."""

    def filled(x):
        return function(x, skipna=True)[np.nonzero(~np.isnan(with_gaps(np.zeros(x.shape))))]

    return filled


def _rows():
    for function in (tk.sum, tk.mean, tk.var, tk.std, tk.min, tk.max, tk.remove_dc, tk.detrend):
        name = function.__name__
        yield name, function, [normal(3, 5)]
        yield f"{name} of complex columns", partial(function, axis=0), [complex_normal(4, 2)]
        gapped = without_nan(function) if name in ("remove_dc", "detrend") else partial(function, skipna=True)
        yield f"{name} with gaps", gapped, [with_gaps(normal(4, 6))]
    for function in (tk.sum, tk.mean, tk.std, tk.max):
        name = function.__name__
        yield f"{name} of all", partial(function, axis=None, skipna=True), [with_gaps(normal(3, 5))]
        yield f"{name} of two axes, kept", partial(function, axis=(-1, 0), keepdims=True), [normal(2, 3, 4)]
    yield "var of one axis, kept", partial(tk.var, axis=0, keepdims=True), [normal(3, 2)]
    yield "mean of a vector", tk.mean, [normal(5)]
    yield "std with ddof", partial(tk.std, axis=-2, ddof=1.5), [normal(2, 4, 3)]
    yield "max with two that tie", tk.max, [np.array([[1.0, 3, 3], [2, 0, 1]])]
    yield "means of remove_dc", lambda x: tk.remove_dc(x, return_mean=True)[1], [normal(2, 4)]
    yield "detrend in pieces", partial(tk.detrend, bp=[3, 7]), [normal(2, 10)]
    yield "detrend by a cubic", partial(tk.detrend, order=3, bp=[5]), [normal(2, 11)]
    uneven = partial(tk.detrend, order=2, times=normal(6))
    yield "detrend at times", uneven, [complex_normal(2, 6)]
    yield "detrend at times with gaps", without_nan(uneven), [with_gaps(normal(3, 6))]
    for window in (3, 4, 20):
        moving = partial(tk.remove_dc, window=window)
        yield f"moving mean of {window}", partial(moving, axis=0), [complex_normal(7, 2)]
        yield f"moving mean of {window} with gaps", without_nan(moving), [with_gaps(normal(3, 6))]
    yield "detrend by a constant", partial(tk.detrend, type="c"), [normal(2, 4)]


def _gemv():
    yield "gemv", tk.gemv, [normal(3, 4), normal(4)]
    yield "gemv with y", partial(tk.gemv, alpha=-0.7, beta=1.3), [normal(3, 4), normal(4), normal(3)]
    yield "gemv of one matrix and many vectors", tk.gemv, [normal(3, 4), normal(2, 2, 4)]
    yield (
        "gemv of batches that broadcast",
        partial(tk.gemv, beta=2),
        [normal(2, 1, 3, 2), normal(3, 2), normal(1, 3)],
    )
    yield "gemv with a batch of y alone", partial(tk.gemv, beta=1), [normal(3, 2), normal(2), normal(4, 3)]
    for conjugate in (False, True):
        function = partial(tk.gemv, alpha=1 - 2j, beta=0.5j, conjugate=conjugate)
        arrays = [complex_normal(3, 2), complex_normal(2, 2), complex_normal(3)]
        yield f"complex gemv with conjugate={conjugate}", function, arrays
    yield "gemv of real and complex", partial(tk.gemv, alpha=2j), [normal(3, 2), complex_normal(2)]
    yield "gemv of NumPy's matrix", partial(tk.gemv, normal(3, 2)), [normal(2)]
    sparse = scipy.sparse.csr_array(complex_normal(4, 3) * (normal(4, 3) > 0), dtype=np.complex64)
    yield "gemv of a sparse matrix", partial(tk.gemv, sparse.real), [normal(3)]
    function = partial(tk.gemv, sparse.T, alpha=1 - 2j, beta=0.5j, conjugate=True)
    yield "gemv of a transposed sparse matrix", function, [complex_normal(2, 4), complex_normal(3)]
    yield "gemv of an operator", partial(tk.gemv, tk.SparseOperator(sparse.real)), [normal(3)]
    function = partial(tk.gemv, tk.SparseOperator(sparse).T, alpha=1 - 2j, beta=0.5j, conjugate=True)
    yield "gemv of a transposed operator", function, [complex_normal(2, 4), complex_normal(3)]
    yield "dot", tk.dot, [normal(3, 4), normal(4)]
    yield "dot of two vectors", tk.dot, [normal(4), normal(4)]
    yield (
        "dot of columns that broadcast",
        partial(tk.dot, axis=0, conjugate=True),
        [complex_normal(3, 2, 1), complex_normal(3, 4)],
    )


def _poisson():
    def potential(f, permittivity, **options):
        return tk.poisson(
            f, (0.5, 0.8, 1.1)[: f.ndim], permittivity=permittivity, tol=1e-13, **options
        ).potential

    fixed = np.full((4, 5), np.nan)
    fixed[1, 2], fixed[0, 4] = 2, -1
    problems = {
        "walls": {"boundary": [(1, tk.Dirichlet(normal(5))), (-2, 0.5)]},
        "fluxes": {"boundary": [(tk.Neumann(normal(5)), 1), (tk.Neumann(0.7), tk.Neumann(-0.2))]},
        "a period": {"boundary": ["periodic", (1, tk.Neumann(0.3))]},
        "electrodes": {"boundary": tk.Neumann(0.2), "fixed": fixed},
        "no potential given": {"boundary": [tk.Neumann(0.4), "periodic"], "remove_mean": True},
    }
    for grid in ("node", "cell"):
        for name, options in problems.items():
            yield (
                f"poisson on {grid}s with {name}",
                partial(potential, grid=grid, **options),
                [normal(4, 5), positive(4, 5)],
            )
        faces = ["periodic", (tk.Neumann(1), 2), tk.Neumann(normal(2, 3))]
        solve = partial(potential, grid=grid, boundary=faces)
        yield f"poisson on {grid}s in 3D", solve, [normal(2, 3, 3), positive(2, 3, 3)]
        yield f"poisson on {grid}s with one permittivity", solve, [normal(2, 3, 3), np.array(1.7)]
    solver = tk.PoissonSolver((4, 5), fixed=fixed, permittivity=positive(4, 5), tol=1e-13)
    yield "PoissonSolver", lambda f: solver.solve(f).potential, [normal(4, 5)]
    plain = tk.PoissonSolver((3, 4), boundary=[(tk.Neumann(1), 2), "insulating"])
    yield "a batch of sources", lambda f: plain.solve(f).potential, [normal(2, 3, 4)]


def _others():
    yield "local_entropy", partial(tk.local_entropy, window=3, bins=4), [normal(5, 6)]
    yield (
        "entropy with a mask",
        lambda x: tk.local_entropy(x, (3, 1), bins=4, range=(-1, 1), mask=x > 0),
        [normal(5, 6)],
    )
    yield "entropy with a footprint", partial(tk.local_entropy, window=np.eye(3), bins=4), [normal(5, 6)]
    for function in (tk.local_joint_entropy, tk.local_conditional_entropy, tk.local_mutual_information):
        yield (
            function.__name__,
            partial(function, window=3, bins=(2, 3), border="wrap"),
            [normal(5, 6), normal(5, 6)],
        )
    yield "direction_bins", partial(tk.direction_bins, bins=8), [normal(4, 2)]
    yield "gravity", partial(tk.gravity, softening=0.1, G=2), [normal(6, 3), positive(6)]
    yield (
        "potentials at targets",
        lambda x, m, at: tk.gravity(x, m, targets=at, potential=True)[1],
        [normal(6, 3), positive(6), normal(2, 3)],
    )
    yield "a footprint of the image's kind", lambda x: tk.local_entropy(x, x[:3, :3] > -1), [normal(5, 6)]
    yield (
        "a wall's potential from an array",
        lambda f: tk.poisson(f, boundary=f[0, 0]).potential,
        [normal(4, 5)],
    )
    yield "field", lambda f: tk.poisson(f, boundary=1).field(), [normal(4, 5)]


DIFFERENTIABLE = {name: case for cases in (_rows, _gemv, _poisson) for name, *case in cases()}
NOT_DIFFERENTIABLE = {name: case for name, *case in _others()}
CASES = DIFFERENTIABLE | NOT_DIFFERENTIABLE


def single(array):
    return array.astype(np.complex64 if array.dtype.kind == "c" else np.float32)


def weights_for(result):
    """For a loss in which each element of the result counts differently."""
    steps = np.arange(result.size).reshape(result.shape)
    return (np.cos(steps) + (1j * np.sin(2 * steps) if result.dtype.kind == "c" else 0)).astype(result.dtype)[
        ...
    ]


def batches(arrays):
    """Which arrays to map, with their values: each alone, and then all. The batch is the last axis."""
    for mapped in dict.fromkeys([*[(place,) for place in range(len(arrays))], tuple(range(len(arrays)))]):
        items = [
            [array * scale if place in mapped else array for place, array in enumerate(arrays)]
            for scale in (1, 0.3, 2)
        ]
        stacked = [
            np.stack(each, -1) if place in mapped else each[0]
            for place, each in enumerate(zip(*items, strict=True))
        ]
        yield tuple(-1 if place in mapped else None for place in range(len(arrays))), stacked, items

"""Trends, moving means, gaps, break points and sparse products on one core, beside their peers."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.ndimage
import scipy.sparse
import twinkern as tk
from threadpoolctl import threadpool_limits
from trials import Experiment, Work, is_present, wall_milliseconds

_ONE_CORE: dict[str, Any] = {"device": "cpu", "threads": 1}
_SIGNALS = (((4096, 1000), 1), ((32, 131072), 1), ((131072, 32), 0), ((4194304,), 0))

Figures = tuple[dict[str, float], dict[str, float]]


def _timed(ours: Work, peers: dict[str, Work]) -> Figures:
    with threadpool_limits(1):
        times = wall_milliseconds(ours, peers, lambda: None)
    return {"ms": times["twinkern"]}, {name: times[name] / times["twinkern"] for name in peers}


def _signal(shape: tuple[int, ...]) -> Any:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def _moving_mean(shape: tuple[int, ...], axis: int, window: int) -> Figures:
    x = _signal(shape)
    ours = partial(tk.remove_dc, x, axis, window=window, **_ONE_CORE)

    def peer() -> Any:
        return x - scipy.ndimage.uniform_filter1d(x, window, axis)

    inside = (*[slice(None)] * axis, slice(window // 2, -window // 2))
    np.testing.assert_allclose(ours()[inside], peer()[inside], atol=1e-5)
    return _timed(ours, {"uniform_filter1d": peer})


def _polynomial(shape: tuple[int, ...], axis: int, uneven: bool) -> Figures:
    x, length = _signal(shape), shape[axis]
    times = np.sort(np.random.default_rng(1).uniform(-1, 1, length)) if uneven else np.linspace(-1, 1, length)
    ours = partial(tk.detrend, x, axis, order=5, times=times if uneven else None, **_ONE_CORE)

    def peer() -> Any:
        columns = x.swapaxes(0, axis)
        return (columns - np.vander(times, 6) @ np.polyfit(times, columns, 5)).swapaxes(0, axis)

    np.testing.assert_allclose(ours(), peer(), atol=1e-5)
    return _timed(ours, {"polyfit": peer})


def _with_gaps(function: Callable[..., Any], shape: tuple[int, ...], axis: int) -> Figures:
    x = _signal(shape)
    gapped = np.where(x > 1.64, np.nan, x)
    plain = partial(function, axis=axis, **_ONE_CORE)
    np.testing.assert_allclose(plain(x, skipna=True), plain(x), atol=1e-5)
    return _timed(partial(plain, gapped, skipna=True), {"the plain call": partial(plain, x)})


def _break_points(even: bool) -> Figures:
    x = _signal((16, 1 << 20))
    points = np.arange(0, 1 << 20, 256) + (0 if even else np.random.default_rng(1).integers(0, 200, 4096))
    plain = partial(tk.detrend, x, **_ONE_CORE)
    piece = np.s_[:, points[7] : points[8]]
    np.testing.assert_array_equal(plain(bp=points.tolist())[piece], tk.detrend(x[piece]))
    return _timed(partial(plain, bp=points.tolist()), {"the plain call": plain})


def _sparse_matrix(kind: str, entries: int) -> Any:
    random = np.random.default_rng(0)
    if kind == "stencil":
        side = int((entries / 5) ** 0.5)
        line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
        return scipy.sparse.kronsum(line, line, "csr")
    size = entries // 16
    rows = (size * random.random(entries) ** (1 if kind == "random" else 4)).astype(np.int32)
    places = random.permutation(size).astype(np.int32)[rows], random.integers(0, size, entries, np.int32)
    return scipy.sparse.csr_array((random.standard_normal(entries), places), (size, size))


def _sparse(kind: str, entries: int, transposed: bool) -> Figures:
    a = _sparse_matrix(kind, entries)
    a = a.T if transposed else a
    x = np.random.default_rng(1).standard_normal(a.shape[1])
    ours = partial(tk.gemv, a, x, **_ONE_CORE)
    np.testing.assert_allclose(ours(), a @ x, atol=1e-9)
    peers: dict[str, Work] = {"SciPy": lambda: a @ x}
    if is_present("torch") and not transposed:
        import torch

        tensor = torch.sparse_csr_tensor(a.indptr, a.indices, a.data, a.shape, check_invariants=False)
        peers["PyTorch"] = partial(torch.mv, tensor, torch.from_numpy(x))
    return _timed(ours, peers)


def cpu_signals(with_peers: bool) -> Iterator[Experiment]:
    for shape, axis in _SIGNALS:
        rows = f"{'x'.join(map(str, shape))} axis={axis}"
        for window in (11, 501):
            run = partial(_moving_mean, shape, axis, window)
            yield Experiment(f"window={window} {rows}", run, {"uniform_filter1d": 5})
        for uneven in (False, True):
            run = partial(_polynomial, shape, axis, uneven)
            yield Experiment(f"order=5{' times' * uneven} {rows}", run, {"polyfit": 10})
        for function in (tk.mean, tk.std, tk.remove_dc, tk.detrend):
            run = partial(_with_gaps, function, shape, axis)
            yield Experiment(f"{function.__name__} skipna {rows}", run, {"the plain call": 1 / 1.3})
    for even in (True, False):
        name = f"4096 {'even' if even else 'uneven'} break points"
        yield Experiment(name, partial(_break_points, even), {"the plain call": 1 / 1.3})


def cpu_sparse(with_peers: bool) -> Iterator[Experiment]:
    for kind in ("stencil", "random", "power law"):
        for entries in (10**5, 10**6, 10**7):
            for transposed in (False, True):
                name = f"{kind}, {entries:.0e} entries{', transposed' * transposed}"
                yield Experiment(name, partial(_sparse, kind, entries, transposed), {"SciPy": 1})
